"""A compiled kernel in memory, with what it takes to pass its arguments and report its faults."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from cubelet.backends.cpu import abi
from cubelet.backends.cpu.jit import Library
from cubelet.backends.cpu.pool import MAX_THREADS, PRINTER, UNKNOWN_COST, Code, Pool
from cubelet.dtypes import DType, bf16
from cubelet.errors import OutOfMemoryError
from cubelet.ir import Program
from cubelet.runtime.contract.compiler import CompiledKernel

# A slot holds a scalar in its low bytes. A `bf16` is the upper half of an `f32`: see `row`.
_SLOT_FORMATS = {"f16": "e6x", "bf16": "f4x", "f32": "f4x", "f64": "d", "u64": "Q"}


class Module:
    def __init__(self, compiled: CompiledKernel, program: Program, pool: Pool) -> None:
        assert compiled.binary is not None
        self._pool = pool
        self._print_address = pool.library["print"]
        self._library = Library(compiled.binary, [abi.ENTRY], {})
        self._sites = program.sites
        self.prints = any(site.pieces for site in program.sites)
        types = [parameter.value.type for parameter in program.parameters]
        self.first_scalar_slot = abi.FIRST_ARRAY_SLOT + len(program.arguments)
        formats = "".join(_SLOT_FORMATS.get(dtype.name, "q") for dtype in types)
        self._pack = struct.Struct(f"<{self.first_scalar_slot}q{formats}").pack
        self._bfloats = [k for k, dtype in enumerate(types) if dtype is bf16]
        cost, scratch_bytes = compiled.metadata["cube_cost"], compiled.metadata["scratch_bytes"]
        self._code = Code(
            entry=self._library[abi.ENTRY],
            scratch_bytes=scratch_bytes,
            fault_bytes=8 * abi.fault_slots(program.sites),
            cube_cost=UNKNOWN_COST if cost is None or self.prints else min(cost or 1, UNKNOWN_COST),
            max_threads=1 if self.prints else MAX_THREADS,  # Lines then come out in order.
            fail=partial(_fail, program, scratch_bytes),
        )
        self.code_address = ctypes.addressof(self._code)

    def row(
        self, cube_count: tuple[int, int, int], addresses: Sequence[int], scalars: Sequence[Any]
    ) -> bytes:
        """The arguments of a launch, in their slots."""
        row = self._pack(*cube_count, self._print_address, *addresses, *scalars)
        for index in self._bfloats:
            start = 8 * (self.first_scalar_slot + index)
            row = row[:start] + row[start + 2 : start + 4] + bytes(2) + row[start + 4 :]
        return row

    def run(self, row: bytes, cubes: int) -> None:
        if not self.prints:
            self._pool.run(self.code_address, row, cubes)
            return
        token = PRINTER.set(self._print)
        try:
            self._pool.run(self.code_address, row, cubes)
        finally:
            PRINTER.reset(token)

    def _print(self, number: int, address: int) -> None:
        site = self._sites[number]
        types = site.operand_types
        print(site.format([_read(t, address + 8 * k) for k, t in enumerate(types)]), end="")


def _read(dtype: DType, address: int) -> Any:
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype.dtype)[0]


def _fail(program: Program, scratch_bytes: int, address: int) -> NoReturn:
    slots = (ctypes.c_int64 * abi.fault_slots(program.sites)).from_address(address)
    if not slots[0]:
        raise OutOfMemoryError(
            f"cannot allocate {scratch_bytes:,} bytes for a cube of kernel {program.name!r}"
        )
    raise abi.read_fault(slots[:], program.sites, program.name)
