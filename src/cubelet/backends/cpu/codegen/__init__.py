"""The CPU code generator: steps go to threads, and the units of a plane to SIMD lanes."""

from __future__ import annotations

from dataclasses import replace

from cubelet.backends.cpu import abi, llvm
from cubelet.backends.cpu.abi import CpuFeatures, GeneratedModule
from cubelet.backends.cpu.codegen.arithmetic import NativeOperations
from cubelet.backends.cpu.codegen.entry import emit_kernel, emit_plan
from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.codegen.text import Assembler
from cubelet.backends.cpu.mapping import Mapping
from cubelet.backends.cpu.passes.assumptions import RowEnd
from cubelet.backends.cpu.passes.channels import unroll_channels
from cubelet.backends.cpu.passes.coalescing import Pair, coalesce_accesses
from cubelet.backends.cpu.passes.example import ExampleValues, length
from cubelet.backends.cpu.passes.local_layout import interleave_local_memory
from cubelet.backends.cpu.passes.partition import partition_loops
from cubelet.backends.cpu.passes.plan import plan_program
from cubelet.backends.cpu.passes.plane_loops import loop_over_planes
from cubelet.backends.cpu.passes.steps import loop_over_steps
from cubelet.backends.cpu.passes.strided_loops import run_strided_loops_in_step
from cubelet.backends.cpu.passes.tiles import unroll_row_walks
from cubelet.ir import (
    ATOMICS,
    Access,
    Block,
    Inst,
    Loop,
    Parameter,
    Product,
    Program,
    TargetProperties,
    Value,
    blocks_of,
)
from cubelet.ir.rewrite import copy_program
from cubelet.passes.dead_code import remove_dead_code
from cubelet.passes.divisions import recombine_divisions
from cubelet.passes.forall import lay_over_cubes
from cubelet.passes.lanes import LANES, Lanes
from cubelet.passes.pipeline import lower, run_late_passes, run_passes, use_ranges
from cubelet.passes.ranges import MAX_UNITS, Ranges, largest_extent
from cubelet.passes.selects import CHEAP, convert_branches_to_selects
from cubelet.passes.simplify import simplify


def generate(
    optimized: Program, target: TargetProperties, features: CpuFeatures, mapping: Mapping
) -> GeneratedModule:
    """`optimized` has been through `run_early_passes`, and is left as it is."""
    optimized = unroll_channels(optimized, mapping.axis)
    is_native, width = NativeOperations(features, optimized.fastmath), mapping.lanes
    first_slot = abi.FIRST_ARRAY_SLOT + len(optimized.arguments)
    slots = {p.value: slot for slot, p in enumerate(optimized.parameters, first_slot)}
    general, target = target, replace(target, plane_dim_min=width, plane_dim_max=width)
    program, steps, row_end = _lay_out(copy_program(optimized), target, mapping)
    known = ExampleValues(program, dict(zip(steps or (), (0, MAX_UNITS), strict=False)))
    ranges = Ranges(program, target)
    lanes = Lanes(program, ranges, width)
    program = run_passes(
        program,
        lambda program: partition_loops(program, ranges, lanes, known, row_end),
        simplify,
        recombine_divisions,  # A clamp may have stood between a quotient and its remainder.
        remove_dead_code,
        convert_branches_to_selects,  # A check may have been all that kept a branch.
    )
    apart = _move_tiles(program, target, mapping) if width > 1 else set()
    program = run_passes(
        lower(program, general, is_native),
        lambda program: interleave_local_memory(program, width),
        simplify,
        remove_dead_code,
    )
    asm = Assembler()
    scratch_bytes = emit_kernel(Plane(program, target, features, mapping, asm), slots, steps)
    if has_plan := bool(steps or apart):
        plan, added = plan_program(optimized, mapping, apart)
        plan = run_late_passes(plan, general, is_native)
        emit_plan(Plane(plan, target, features, Mapping(1), asm), slots | added)
    cost = _cost(optimized.root.body, 100 if mapping.locked else 12)
    if cost is not None:
        cost = cost * 1000 * max(width, 4) // LANES * (1 if steps else -(-optimized.units // width))
    return GeneratedModule(llvm.SCALAR * (width == 1) + asm.module(), scratch_bytes, cost, has_plan)


def _lay_out(
    program: Program, target: TargetProperties, mapping: Mapping
) -> tuple[Program, tuple[Value, Value] | None, RowEnd | None]:
    """Add the loops over planes. Also gives the range of steps, and the guard of a row's end."""
    width, steps, row_end = mapping.lanes, None, None
    if mapping.axis is None:
        program = lay_over_cubes(program)
    else:
        steps = Value(program.index_type), Value(program.index_type)
        limits = 0, largest_extent(program) + 1
        program.parameters = [*program.parameters, *(Parameter("step", v, limits) for v in steps)]
        row_end = loop_over_steps(program, mapping, *steps)
    program = use_ranges(run_passes(program, simplify, recombine_divisions), target)
    if steps:
        return run_passes(program, simplify, remove_dead_code), steps, row_end
    program = run_passes(
        program,
        simplify,
        remove_dead_code,
        lambda program: run_strided_loops_in_step(program, target, width),
        lambda program: loop_over_planes(program, target, width),
    )
    return program, None, None


def _move_tiles(program: Program, target: TargetProperties, mapping: Mapping) -> set[Pair]:
    ranges = Ranges(program, target)
    lanes = Lanes(program, ranges, mapping.lanes)
    if unroll_row_walks(program, lanes, ExampleValues(program)):
        ranges = Ranges(run_passes(program, simplify), target)
        lanes = Lanes(program, ranges, mapping.lanes)
    apart = coalesce_accesses(program, ranges, lanes, mapping.overlapping)
    run_passes(program, remove_dead_code)
    return apart


def _cost(block: Block, atomic: int) -> int | None:
    """Roughly the nanoseconds that 32 lanes take for a block, if its loops have fixed lengths."""
    total = 0
    for statement in block:
        repeats = 1
        if isinstance(statement, Loop):
            if (counts := statement.constant_range) is None:
                return None
            repeats = length(counts)
        elif isinstance(statement, Product):
            return None
        elif isinstance(statement, Access):
            total += atomic if statement.op in ATOMICS else 3 * statement.width
        else:
            is_costly = isinstance(statement, Inst) and statement.args and statement.op not in CHEAP
            total += 16 if is_costly else 1
        for inner in blocks_of(statement):
            cost = _cost(inner, atomic)
            if cost is None:
                return None
            total += repeats * cost
    return min(total, 1 << 40)
