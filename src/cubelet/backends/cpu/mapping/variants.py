"""A kernel's code for each mapping that its launches have needed."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Mapping as Metadata
from dataclasses import dataclass
from typing import Any

from cubelet.backends.cpu import abi, pool
from cubelet.backends.cpu.compiler import CpuCompiler
from cubelet.backends.cpu.jit import Library
from cubelet.backends.cpu.mapping import Mapping
from cubelet.ir import Program
from cubelet.runtime.cache.disk import build_cached
from cubelet.runtime.contract.compiler import CompiledKernel
from cubelet.runtime.forks import SETUP_LOCK


@dataclass(eq=False)
class Variant:
    mapping: Mapping
    record: pool.VariantRecord
    library: Library

    @property
    def address(self) -> int:
        return ctypes.addressof(self.record)


def step_cost(picoseconds: int | None) -> int:
    """A step's cost in the range that the pool takes. `None` means that it is unknown."""
    return pool.UNKNOWN_COST if picoseconds is None else min(picoseconds or 1, pool.UNKNOWN_COST)


class Variants:
    """No variant is unloaded before its kernel is, so native code may keep their addresses."""

    def __init__(self, compiler: CpuCompiler, compiled: CompiledKernel, program: Program) -> None:
        self.compiler, self._program = compiler, program
        self._prints = any(site.pieces for site in program.sites)
        self._has_atomics = bool(program.explicit_atomics())
        self.metadata: Metadata[str, Any] = compiled.metadata
        """The metadata of the first variant."""
        self.compile_seconds = 0.02 + 3e-6 * len(compiled.source)
        """Roughly how long another variant would take to compile."""
        self._loaded: dict[Mapping, Variant] = {}
        self.first = self._load(compiled)

    def get(self, mapping: Mapping, program: Program) -> Variant:
        """The code for a mapping. The example of `program` is the launch that needs it."""
        if mapping not in self._loaded:
            with SETUP_LOCK:
                if mapping not in self._loaded:
                    key = "variant", self.metadata["digest"], repr(mapping)
                    self._load(
                        build_cached(key, lambda: self.compiler.compile_program(program, mapping))
                    )
        return self._loaded[mapping]

    def fallback(self, variant: Variant, program: Program) -> Variant:
        """The same mapping, compiled for arrays that overlap."""
        fallback = self.get(dataclasses.replace(variant.mapping, overlapping=True), program)
        variant.record.fallback = fallback.address
        return fallback

    def _load(self, compiled: CompiledKernel) -> Variant:
        assert compiled.binary is not None
        metadata = compiled.metadata
        mapping, cost = Mapping(**metadata["mapping"]), metadata["step_cost"]
        library = Library(compiled.binary, [abi.ENTRY, *[abi.PLAN] * metadata["has_plan"]], {})
        units = self._program.units if mapping.axis is None else mapping.lanes
        record = pool.VariantRecord(
            entry=library[abi.ENTRY],
            plan=library[abi.PLAN] if metadata["has_plan"] else 0,
            scratch_bytes=metadata["scratch_bytes"],
            step_cost=step_cost(None if self._prints else cost),
            inline_limit=pool.INLINE_NANOSECONDS
            if mapping.locked
            else pool.INLINE_NANOSECONDS_UNLOCKED,
            longest_chunk=pool.CHUNK_UNITS // max(units, 1 if mapping.axis is not None else 256),
            has_atomics=self._has_atomics or not mapping.locked,
        )
        variant = self._loaded[mapping] = Variant(mapping, record, library)
        return variant
