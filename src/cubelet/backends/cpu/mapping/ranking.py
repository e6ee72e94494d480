"""The cost model: rank the mappings that a kernel allows, by their time in its example launch."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from cubelet.backends.cpu import scatter
from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.backends.cpu.mapping import SHORT_ROW, SMALL_LAUNCH_UNITS, Mapping
from cubelet.backends.cpu.mapping.cycles import CycleModel
from cubelet.backends.cpu.passes.channels import unroll_channels
from cubelet.backends.cpu.passes.example import ExampleValues
from cubelet.backends.cpu.passes.steps import Rows
from cubelet.errors import Location
from cubelet.ir import Builder, Form, Inst, Op, Program, Space, TargetProperties
from cubelet.ir.program import LANE_COUNTS
from cubelet.passes.lanes import LANES
from cubelet.passes.plane_use import first_use_of_plane
from cubelet.passes.ranges import Ranges
from cubelet.passes.uniformity import is_barrier

_CYCLES_PER_NANOSECOND = 3
_LOCK_CYCLES, _CONTENDED_LOCK_CYCLES = 14, 60
_STEP_CYCLES, _CUBE_CYCLES, _ROW_CYCLES, _WHOLE_ROW_CYCLES = 1.0, 12.0, 35.0, 5.0
_MANY_ROWS = 16
"""For each thread."""
_WORTH_WHOLE_ROWS = 0.08
"""The share of a row's time that it must save, since its last plane is more code to compile."""
_BORDER_PLANES = 3
"""What the gathers of a plane that clamps or wraps add, in planes."""
_FIRST_LEVEL_CACHE = 32768
_SPARE_INSTRUCTIONS = 800
"""What a plane of several registers may add to a kernel's code. Beyond that it outgrows the
processor's caches of instructions, and LLVM takes seconds to allocate its registers."""
_TYPICAL_EXTENT, _TYPICAL_CUBES = 1024, 1024
_CUBE_BIAS = 2
"""A kernel with cubes of its own is most likely written for planes of 32."""


@dataclass(frozen=True)
class Estimate:
    mapping: Mapping
    nanoseconds: float
    unit_nanoseconds: float
    """What one thread takes for a unit of a `forall`, or otherwise for a cube."""


@dataclass(frozen=True)
class MappingRanking:
    estimates: list[Estimate]
    """The fastest first."""
    notes: list[tuple[Location | None, str]]
    """The facts that influence the choice, each with its source line."""


def rank_mappings(
    program: Program,
    target: TargetProperties,
    features: CpuFeatures,
    threads: int,
    is_typical: bool,
    every_axis: bool = False,
) -> MappingRanking:
    """Needs `run_early_passes`. With `is_typical`, a small example stands for a large launch."""
    widths, notes = _widths(program)
    if len(widths) == 1 and program.forall is None and not scatter.can_unlock(program):
        return MappingRanking([Estimate(Mapping(widths[0]), 0, 0)], notes)
    shape = program.forall.shape if program.forall else ()
    units = math.prod(extent or 0 for extent in map(ExampleValues(program).of, shape))
    is_small = is_typical and units < SMALL_LAUNCH_UNITS
    found: list[tuple[Estimate, CycleModel]] = []
    for axis in reversed(range(len(shape))) if _ignores_cubes(program) else [None]:
        mapped = unroll_channels(program, axis)
        example = ExampleValues(mapped)
        if is_small and mapped.forall:
            example.forget(mapped.forall.index)
        cycles = CycleModel(mapped, Ranges(mapped, target), features, example, axis)
        rows, length = _layout(mapped, example, axis)
        if is_small and axis is not None:
            rows, length = _TYPICAL_EXTENT ** (len(shape) > 1), _TYPICAL_EXTENT
        for width in widths:
            found += [
                (e, cycles) for e in _estimates(cycles, Mapping(width, axis), rows, length, threads)
            ]
        if length >= 2 * LANES and not (cycles.notes or every_axis):
            break  # No other axis can do better.
    found.sort(key=lambda pair: pair[0].nanoseconds)
    return MappingRanking([estimate for estimate, _ in found], [*notes, *found[0][1].notes])


def _widths(program: Program) -> tuple[list[int], list[tuple[Location | None, str]]]:
    if program.lanes:
        return [program.lanes], [(None, f"the kernel asks for lanes={program.lanes}")]
    if use := first_use_of_plane(program):
        return [LANES], [(use.location, "the kernel sees its plane")]
    for statement in program.statements():
        if isinstance(statement, Inst) and statement.op is Op.PRINT:
            return [LANES], [(statement.location, "the kernel prints")]
        if is_barrier(statement):
            widths = [next(n for n in LANE_COUNTS if n >= min(program.units, LANES))]
            return widths, [(statement.location, "a barrier costs more with each extra plane")]
    return list(reversed(LANE_COUNTS)), []


def _ignores_cubes(program: Program) -> bool:
    """Whether it is a `forall` that cannot tell how its units are laid out."""
    return program.forall is not None and not any(
        isinstance(s, Inst) and (s.op.form is Form.POSITION or s.op.collective or s.op is Op.PRINT)
        for s in program.statements()
    )


def _layout(program: Program, example: ExampleValues, axis: int | None) -> tuple[int, int]:
    """How many rows, or cubes, the launch has, and how many units are in each."""
    if axis is None:
        return program.example_cubes or _TYPICAL_CUBES, program.units
    rows = Rows(Builder(program, []), program, Mapping(1, axis))
    return example.of(rows.count) or 1, example.of(rows.length) or _TYPICAL_EXTENT


def _estimates(
    cycles: CycleModel, mapping: Mapping, rows: int, length: int, threads: int
) -> list[Estimate]:
    """The estimate with locked atomics, and one without locks if the kernel allows that."""
    program, width, in_cubes = cycles.program, mapping.lanes, mapping.axis is None
    full, rest = divmod(length, width)
    planes = full + bool(rest)
    mapping = replace(mapping, short_rows=bool(rest) and full < 2 and not in_cubes)
    shares_lines = min(rows * planes, threads) > 1 and length <= 16
    edge = cycles.of_plane(width, True, shares_lines) if rest or cycles.has_borders else 0
    row = full * (cycles.of_plane(width, False, shares_lines) + _STEP_CYCLES)
    if cycles.has_borders and width > 1 and not in_cubes:
        row += min(planes, 2) * _BORDER_PLANES * edge
    setup = _CUBE_CYCLES if in_cubes else _ROW_CYCLES
    if rest and full < 64:
        row += edge + 4 + width / 2
        setup += edge * (0.1 if mapping.short_rows else 0.25)  # For its checks.
    are_many = length < SHORT_ROW and rows >= _MANY_ROWS * threads and not in_cubes
    if are_many and cycles.suits_whole_rows and setup > _WORTH_WHOLE_ROWS * row:
        mapping, setup = replace(mapping, short_rows=False, whole_rows=True), _WHOLE_ROW_CYCLES
    row += setup
    steps = rows if in_cubes or mapping.whole_rows else rows * planes
    # Code for many registers at once is long, and is scheduled less well.
    registers = 32 * width / cycles.features.vector_bits
    row *= 1 + 0.03 * max(0, registers * max(cycles.widest_float / 32, 1) - 4)
    extra_code = (registers - 1) * cycles.statement_count + 3 * width * len(cycles.spelt_out)
    row *= 1 + max(0, extra_code / _SPARE_INSTRUCTIONS - 1) / 6
    row *= 1.3 if program.bytes_in(Space.LOCAL) * width > _FIRST_LEVEL_CACHE else 1
    row *= _CUBE_BIAS if in_cubes and width < min(LANES, length) else 1
    work = rows * row / _CYCLES_PER_NANOSECOND
    each = work / rows / (1 if in_cubes and program.forall is None else length)
    share = math.ceil(steps / threads) / steps
    if not cycles.locks:
        return [Estimate(mapping, work * share, each)]
    size = scatter.bytes_in(program, cycles.example.of)
    locks = cycles.locks * rows * length / width
    is_contended = threads > 1 and size < 1024 * threads
    lock_time = locks * (_CONTENDED_LOCK_CYCLES if is_contended else _LOCK_CYCLES * share)
    found = [Estimate(mapping, work * share + lock_time / _CYCLES_PER_NANOSECOND, each)]
    if scatter.can_unlock(program):
        most = min(steps, threads) if scatter.private_operations(program) else 1
        time = scatter.divide_work(work, size, most)[0]
        found.append(Estimate(replace(mapping, locked=False), time, each))
    return found
