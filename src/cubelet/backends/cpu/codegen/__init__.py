"""The CPU code generator: cubes go to threads, and the 32 units of a plane to SIMD lanes."""

from __future__ import annotations

from cubelet.backends.cpu.abi import Features, Generated
from cubelet.backends.cpu.codegen.arithmetic import NativeOperations
from cubelet.backends.cpu.codegen.entry import emit_kernel
from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.passes.local_layout import interleave_local_memory
from cubelet.backends.cpu.passes.plane_loops import loop_over_planes
from cubelet.backends.cpu.passes.strided_loops import run_strided_loops_in_step
from cubelet.ir import ATOMICS, Access, Block, Loop, Program, TargetProperties, blocks_of
from cubelet.passes.dead_code import remove_dead_code
from cubelet.passes.pipeline import optimize, run_passes
from cubelet.passes.simplify import simplify


def generate(program: Program, target: TargetProperties, features: Features) -> Generated:
    program = optimize(program, target, NativeOperations(features))
    program = run_passes(
        program,
        lambda program: run_strided_loops_in_step(program, target),
        lambda program: loop_over_planes(program, target),
        interleave_local_memory,
        simplify,
        remove_dead_code,
    )
    text, scratch_bytes = emit_kernel(Plane(program, target, features))
    return Generated(text, scratch_bytes, _cost(program.root.body))


def _cost(block: Block) -> int | None:
    """Roughly the nanoseconds that a block takes, if its loops have fixed lengths."""
    total = 0
    for statement in block:
        repeats = 1
        if isinstance(statement, Loop):
            counts = statement.constant_range
            if counts is None:
                return None
            repeats = max(0, (counts.stop - counts.start) // counts.step + 1)
        elif isinstance(statement, Access):
            total += 100 if statement.op in ATOMICS else 3 * statement.width
        else:
            total += 1
        for inner in blocks_of(statement):
            cost = _cost(inner)
            if cost is None:
                return None
            total += repeats * cost
    return min(total, 1 << 40)
