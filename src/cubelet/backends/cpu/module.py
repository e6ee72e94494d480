"""A compiled kernel in memory: how its arguments are passed, its launches made, its faults told."""

from __future__ import annotations

import ctypes
import dataclasses
import math
import struct
import time
import weakref
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any, NoReturn

import numpy as np

from cubelet.backends.cpu import abi, scatter
from cubelet.backends.cpu.compiler import CpuCompiler
from cubelet.backends.cpu.contest import Contest
from cubelet.backends.cpu.mapping import number_in, shape_in
from cubelet.backends.cpu.pool import MAX_THREADS, PRINTER, Code, Pool
from cubelet.backends.cpu.variants import Variant, Variants
from cubelet.dtypes import DType, bf16
from cubelet.errors import OutOfMemoryError
from cubelet.ir import Buffer, Op, Program
from cubelet.runtime.cache.disk import build_cached
from cubelet.runtime.contract.compiler import CompiledKernel
from cubelet.runtime.forks import SETUP_LOCK

# A slot holds a scalar in its low bytes. A `bf16` is the upper half of an `f32`: see `row`.
_SLOT_FORMATS = {"f16": "e6x", "bf16": "f4x", "f32": "f4x", "f64": "d", "u64": "Q"}
_ONE_CUBE = (1, 1, 1)


class Module:
    def __init__(
        self, compiler: CpuCompiler, compiled: CompiledKernel, program: Program, pool: Pool
    ) -> None:
        self._pool, self._program = pool, program
        self._print_address = pool.library["print"]
        self._variants = Variants(compiler, compiled, program)
        self._contests: dict[object, Contest] = {}
        self._lent: dict[int, tuple[Contest, int]] = {}
        """For each size class, whose choice the pool has, and the budget that it was given."""
        self.prints = any(site.pieces for site in program.sites)
        types = [parameter.value.type for parameter in program.parameters]
        self.first_scalar_slot = abi.FIRST_ARRAY_SLOT + len(program.arguments)
        formats = "".join(_SLOT_FORMATS.get(dtype.name, "q") for dtype in types)
        self._slots = struct.Struct(f"<{self.first_scalar_slot}q{formats}")
        self._bfloats = [k for k, dtype in enumerate(types) if dtype is bf16]
        self._code = Code(
            plan=self._variants.first.record.plan,
            fault_bytes=8 * abi.fault_slots(program.sites),
            max_threads=1 if self.prints else MAX_THREADS,  # Lines then come out in order.
            decide=partial(Module._decide, weakref.proxy(self)),
            fail=partial(_fail, program),
        )
        self.code_address = ctypes.addressof(self._code)

    def row(
        self, cube_count: tuple[int, int, int], addresses: Sequence[int], scalars: Sequence[Any]
    ) -> bytes:
        """The arguments of a launch, in their slots."""
        row = self._slots.pack(*cube_count, self._print_address, *addresses, *scalars)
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

    def explain(self, row: bytes, cubes: int) -> str:
        """The mapping that a launch would get, and why."""
        launch = _Launch(self, row, cubes)
        contest = self._contest(launch, self._pool.plan(self._code.plan, row, cubes)[1])
        contest.choose(launch.program, bool(self._scattered))
        mapping = self._suiting(contest.variant, launch)[0].mapping
        ranking = self._variants.compiler.rank(launch.program)
        lines = [f"{mapping}, because {contest.reason}."]
        lines += [f"- {f'{where}: ' if where else ''}{note}" for where, note in ranking.notes]
        if len(ranking.estimates) > 1:
            least = ranking.estimates[0].nanoseconds
            lines.append("The model's times, relative to the least:")
            lines += [f"  {e.nanoseconds / least:6.2f}  {e.mapping}" for e in ranking.estimates]
        return "\n".join(lines)

    @cached_property
    def _scattered(self) -> list[Buffer]:
        return list(dict.fromkeys(access.buffer for access in scatter.atomics_of(self._program)))

    @cached_property
    def _merges(self) -> dict[Buffer, Op]:
        return scatter.private_operations(self._program)

    def _contest(self, launch: _Launch, size_class: int) -> Contest:
        name: tuple[int, ...] = (size_class,)
        if self._scattered:  # Whether copies pay depends on their size beside the work.
            size = sum(high - low for low, high in map(launch.span, self._scattered))
            name += (launch.units.bit_length(), size.bit_length() // 2)
        if name not in self._contests:
            self._contests[name] = Contest(self._variants, self._program, name)
        return self._contests[name]

    def _decide(self, address: int, cubes: int, size_class: int) -> None:
        """Make a launch that is not routine, and tell the pool what to do with the next."""
        launch = _Launch(self, ctypes.string_at(address, self._slots.size), cubes)
        choice = self._code.choices[size_class]
        if lent := self._lent.pop(size_class, None):
            lent[0].spend((lent[1] - choice.budget) / 1e9)
        choice.budget = 0
        contest = self._contest(launch, size_class)
        chosen = contest.choose(launch.program, bool(self._scattered) and len(self._contests) > 1)
        variant, steps = self._suiting(chosen, launch)
        start = time.perf_counter()
        if variant.record.has_atomics:
            self._scatter(variant, launch, steps, contest)
        else:
            self._execute(variant, launch.row, steps, self._code.max_threads)
        contest.record(chosen, time.perf_counter() - start, launch.units)
        choice.variant, choice.budget = contest.variant.address, int(contest.budget * 1e9)
        self._lent[size_class] = contest, choice.budget

    def _suiting(self, variant: Variant, launch: _Launch) -> tuple[Variant, int]:
        """The variant, or its twin if the arrays overlap. Also gives the number of steps."""
        steps = self._pool.plan(variant.record.plan, launch.row, launch.cubes)[0]
        if steps >= 0:
            return variant, steps
        return self._suiting(self._variants.fallback(variant, launch.program), launch)

    def _execute(self, variant: Variant, rows: bytes, steps: int, threads: int) -> None:
        gap = self._slots.size if len(rows) > self._slots.size else 0
        self._pool.execute(self.code_address, variant.address, rows, gap, steps, threads)

    def _scatter(self, variant: Variant, launch: _Launch, steps: int, contest: Contest) -> None:
        arguments = self._program.arguments
        claimed = [launch.span(arguments[place]) for place in self._program.explicit_atomics()]
        with self._pool.claims.holding(claimed, not variant.mapping.locked) as is_exclusive:
            if is_exclusive:
                return self._run_unlocked(variant, launch, steps, contest)
            locked = dataclasses.replace(variant.mapping, locked=True)
            variant, steps = self._suiting(self._variants.get(locked, launch.program), launch)
            self._execute(variant, launch.row, steps, self._code.max_threads)

    def _run_unlocked(
        self, variant: Variant, launch: _Launch, steps: int, contest: Contest
    ) -> None:
        spans = {buffer: launch.span(buffer) for buffer in self._program.arguments}
        most = min(self._pool.state.threads, self._code.max_threads, steps) if self._merges else 1
        if any(
            a is not b and scatter.meet(spans[a], spans[b]) for a in self._merges for b in spans
        ):
            most = 1
        sizes = {buffer: spans[buffer][1] - spans[buffer][0] for buffer in self._merges}
        if max(sizes.values(), default=0) >= 1 << 31:
            most = 1
        threads = scatter.divide_work(steps * contest.step_nanoseconds, sum(sizes.values()), most)[
            1
        ]
        copies = {
            buffer: scatter.new_copies(self._merges[buffer], buffer.type, threads - 1, size)
            for buffer, size in sizes.items()
            if threads > 1
        }
        rows = np.frombuffer(launch.row * threads, np.int64).reshape(threads, -1).copy()
        for buffer, copy in copies.items():
            slot = abi.FIRST_ARRAY_SLOT + self._program.arguments.index(buffer)
            rows[1:, slot] += [own.ctypes.data - spans[buffer][0] for own in copy]
        start = time.perf_counter()
        self._execute(variant, rows.tobytes(), steps, threads)
        if variant.mapping == contest.variant.mapping:
            contest.step_nanoseconds = (time.perf_counter() - start) * 1e9 * threads / steps
        for buffer, copy in copies.items():
            merge = _merger(self._variants.compiler, self._pool, self._merges[buffer], buffer.type)
            for own in copy:
                addresses, count = (
                    (spans[buffer][0], own.ctypes.data),
                    sizes[buffer] // own.itemsize,
                )
                merge.run(merge.row(_ONE_CUBE, addresses, [count]), 1)

    def _print(self, number: int, address: int) -> None:
        site = self._program.sites[number]
        types = site.operand_types
        print(site.format([_read(t, address + 8 * k) for k, t in enumerate(types)]), end="")


class _Launch:
    """A row of arguments, read back."""

    def __init__(self, module: Module, row: bytes, cubes: int) -> None:
        self.row, self.cubes = row, cubes
        self._slots = module._slots.unpack(row)
        scalars = self._slots[module.first_scalar_slot :]
        self.program = dataclasses.replace(module._program, example=scalars, example_cubes=cubes)
        """The kernel, with this launch for its example."""
        self.units = max(math.prod(shape_in(self.program)) if self.program.forall else cubes, 1)

    def span(self, buffer: Buffer) -> scatter.Span:
        if buffer.axes is None:
            return 0, 1 << 64
        below, size = scatter.extent_of(buffer, partial(number_in, self.program))
        first = self._slots[abi.FIRST_ARRAY_SLOT + self.program.arguments.index(buffer)] - below
        return first, first + size


@cache
def _merger(compiler: CpuCompiler, pool: Pool, op: Op, dtype: DType) -> Module:
    program = scatter.merge_program(op, dtype)
    with SETUP_LOCK:
        key = "merge", str(compiler.machine), op.name, dtype.name
        return Module(
            compiler, build_cached(key, lambda: compiler.compile_program(program)), program, pool
        )


def _read(dtype: DType, address: int) -> Any:
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype.dtype)[0]


def _fail(program: Program, address: int, scratch_bytes: int) -> NoReturn:
    slots = (ctypes.c_int64 * abi.fault_slots(program.sites)).from_address(address)
    if not slots[0]:
        raise OutOfMemoryError(
            f"cannot allocate {scratch_bytes:,} bytes for a cube of kernel {program.name!r}"
        )
    raise abi.read_fault(slots[:], program.sites, program.name)
