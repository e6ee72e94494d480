"""A loaded kernel: it packs arguments, picks a variant for each launch, and reports faults."""

from __future__ import annotations

import ctypes
import dataclasses
import time
import weakref
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, NoReturn

import numpy as np

from cubelet.backends.cpu import abi, scatter
from cubelet.backends.cpu.compiler import CpuCompiler
from cubelet.backends.cpu.mapping import Mapping
from cubelet.backends.cpu.mapping.selection import MappingSelector
from cubelet.backends.cpu.mapping.variants import Variant, Variants
from cubelet.backends.cpu.packing import LaunchFormat, PackedLaunch
from cubelet.backends.cpu.pool import MAX_THREADS, PRINTER, KernelRecord, Pool
from cubelet.backends.cpu.scatter.claims import spans_overlap
from cubelet.backends.cpu.scatter.copies import Merge, PrivateCopies, merge_program
from cubelet.dtypes import AddressType, DType
from cubelet.errors import OutOfMemoryError
from cubelet.ir import Op, Program
from cubelet.runtime.cache.disk import build_cached
from cubelet.runtime.contract.compiler import CompiledKernel
from cubelet.runtime.forks import SETUP_LOCK

_MERGE_COMPILE_NANOSECONDS = 50e6


class CpuModule:
    def __init__(
        self, compiler: CpuCompiler, compiled: CompiledKernel, program: Program, pool: Pool
    ) -> None:
        self._pool, self._program = pool, program
        self._print_address = pool.library["print"]
        self._variants = Variants(compiler, compiled, program)
        self._selectors: dict[object, MappingSelector] = {}
        self._delegated: dict[int, tuple[MappingSelector, int]] = {}
        """For each size class, the selector whose choice the pool holds, and its budget."""
        self.prints = any(site.pieces for site in program.sites)
        self._format = LaunchFormat(program)
        self.first_scalar_slot = self._format.first_scalar_slot
        self._claimed = program.explicit_atomics()
        self._code = KernelRecord(
            plan=self._variants.first.record.plan,
            fault_bytes=8 * abi.fault_slots(program.sites),
            max_threads=1 if self.prints else MAX_THREADS,  # Lines then come out in order.
            decide=partial(CpuModule._decide, weakref.proxy(self)),
            fail=partial(_fail, program),
        )
        self.code_address = ctypes.addressof(self._code)

    def pack(
        self, cube_count: tuple[int, int, int], addresses: Sequence[int], scalars: Sequence[Any]
    ) -> bytes:
        """Pack the arguments of a launch into slots."""
        return self._format.pack(*cube_count, self._print_address, *addresses, *scalars)

    def run(self, packed: bytes, cubes: int) -> None:
        if not self.prints:
            self._pool.run(self.code_address, packed, cubes)
            return
        token = PRINTER.set(self._print)
        try:
            self._pool.run(self.code_address, packed, cubes)
        finally:
            PRINTER.reset(token)

    def explain(self, data: bytes, cubes: int) -> str:
        """The mapping that a launch would get, and why."""
        launch = PackedLaunch(self._format, data, cubes)
        selector = self._selector(launch, self._pool.plan(self._code.plan, data, cubes)[1])
        selector.choose(launch)
        mapping = self._planned_variant(selector.variant, launch)[0].mapping
        ranking = self._variants.compiler.rank(launch.program)
        lines = [f"{mapping}, because {selector.reason}."]
        lines += [f"- {f'{where}: ' if where else ''}{note}" for where, note in ranking.notes]
        if len(ranking.estimates) > 1:
            least = ranking.estimates[0].nanoseconds
            lines.append("The model's times, relative to the least:")
            lines += [f"  {e.nanoseconds / least:6.2f}  {e.mapping}" for e in ranking.estimates]
        return "\n".join(lines)

    @cached_property
    def _scattered(self) -> list[int]:
        """The places of the arguments that have atomics."""
        buffers = {access.buffer for access in scatter.atomics_of(self._program)}
        return sorted(map(self._format.arguments.index, buffers))

    @cached_property
    def _merges(self) -> dict[int, Op]:
        operations = scatter.private_operations(self._program).items()
        return {self._format.arguments.index(buffer): op for buffer, op in operations}

    def _selector(self, launch: PackedLaunch, size_class: int) -> MappingSelector:
        name: tuple[int, ...] = (size_class,)
        if self._scattered:  # Whether copies pay depends on their size beside the work.
            size = sum(high - low for low, high in launch.spans(self._scattered))
            name += (launch.units.bit_length(), size.bit_length() // 2)
        if name not in self._selectors:
            self._selectors[name] = MappingSelector(self._variants, self._program, name)
        return self._selectors[name]

    def _decide(self, address: int, cubes: int, size_class: int) -> None:
        """Make a launch that the pool cannot make alone, and tell it what to do with the next."""
        launch = PackedLaunch(
            self._format, ctypes.string_at(address, self._format.slots.size), cubes
        )
        choice = self._code.choices[size_class]
        if delegated := self._delegated.pop(size_class, None):
            delegated[0].spend((delegated[1] - choice.budget) / 1e9)
        choice.budget = 0
        selector = self._selector(launch, size_class)
        chosen = selector.choose(launch)
        variant, steps = self._planned_variant(chosen, launch)
        start = time.perf_counter()
        if variant.record.has_atomics:
            self._scatter(variant, launch, steps, selector)
        else:
            self._execute(variant, launch.data, steps, self._code.max_threads)
        selector.record(chosen, time.perf_counter() - start, launch.units)
        choice.variant, choice.budget = selector.variant.address, int(selector.budget * 1e9)
        self._delegated[size_class] = selector, choice.budget

    def _planned_variant(self, variant: Variant, launch: PackedLaunch) -> tuple[Variant, int]:
        """The variant, or its fallback if the arrays overlap, and the number of steps."""
        while (steps := self._pool.plan(variant.record.plan, launch.data, launch.cubes)[0]) < 0:
            variant = self._variants.fallback(variant, launch.program)
        return variant, steps

    def _execute(self, variant: Variant, packed: bytes, steps: int, threads: int) -> None:
        size = self._format.slots.size
        stride = size if len(packed) > size else 0
        self._pool.execute(self.code_address, variant.address, packed, stride, steps, threads)

    def _scatter(
        self, variant: Variant, launch: PackedLaunch, steps: int, selector: MappingSelector
    ) -> None:
        unlocked = not variant.mapping.locked
        with self._pool.claims.holding(launch.spans(self._claimed), unlocked) as is_exclusive:
            if not is_exclusive:
                if unlocked:
                    locked = dataclasses.replace(variant.mapping, locked=True)
                    variant, steps = self._planned_variant(
                        self._variants.get(locked, launch.program), launch
                    )
                return self._execute(variant, launch.data, steps, self._code.max_threads)
            threads = self._threads_with_copies(launch, steps, selector)
            copies = PrivateCopies(launch, self._merges, threads) if threads > 1 else None
            start = time.perf_counter()
            try:
                self._execute(variant, copies.packed if copies else launch.data, steps, threads)
                seconds = time.perf_counter() - start
                selector.unit_nanoseconds = seconds * 1e9 * threads / launch.units
            finally:  # What was added before a fault or Ctrl-C is kept too.
                if copies:
                    copies.merge(partial(_merger, self._variants.compiler, self._pool))

    def _threads_with_copies(
        self, launch: PackedLaunch, steps: int, selector: MappingSelector
    ) -> int:
        most = min(self._pool.state.threads, self._code.max_threads, steps) if self._merges else 1
        sizes = [high - low for low, high in launch.spans([*self._merges])]
        work = launch.units * selector.unit_nanoseconds
        if most == 1 or max(sizes) > AddressType.U32.limit:
            return 1
        if selector.is_new and work < 2 * _MERGE_COMPILE_NANOSECONDS:
            return 1  # The code that merges would take longer to compile than it saves.
        threads = scatter.divide_work(work, sum(sizes), most)[1]
        spans = launch.spans(range(len(self._format.arguments))) if threads > 1 else []
        others = (
            (place, span) for place in self._merges for k, span in enumerate(spans) if k != place
        )
        return 1 if any(spans_overlap(spans[place], span) for place, span in others) else threads

    def _print(self, number: int, address: int) -> None:
        site = self._program.sites[number]
        types = site.operand_types
        print(site.format([_read(t, address + 8 * k) for k, t in enumerate(types)]), end="")


@cache
def _merger(compiler: CpuCompiler, pool: Pool, op: Op, dtype: DType) -> Merge:
    program, key = merge_program(op, dtype), ("merge", str(compiler.machine), op.name, dtype.name)
    with SETUP_LOCK:
        compiled = build_cached(key, lambda: compiler.compile_program(program, Mapping(1, 0)))
        module = CpuModule(compiler, compiled, program, pool)
    return lambda array, copy, count: module.run(module.pack((1, 1, 1), (array, copy), [count]), 1)


def _read(dtype: DType, address: int) -> Any:
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype.dtype)[0]


def _fail(program: Program, address: int, scratch_bytes: int) -> NoReturn:
    slots = (ctypes.c_int64 * abi.fault_slots(program.sites)).from_address(address)
    if not slots[0]:
        raise OutOfMemoryError(
            f"cannot allocate {scratch_bytes:,} bytes for a cube of kernel {program.name!r}"
        )
    raise abi.read_fault(slots[:], program.sites, program.name)
