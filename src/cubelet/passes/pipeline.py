"""The passes that every compiling back end runs, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable

from cubelet import config
from cubelet.dtypes import DType, f32
from cubelet.ir import Op, Program, TargetProperties
from cubelet.ir.rewrite import copy_program
from cubelet.ir.verifier import verify
from cubelet.passes.bounds_checks import drop_bounds_checks
from cubelet.passes.counted_loops import normalize_counted_loops
from cubelet.passes.dead_code import remove_dead_code
from cubelet.passes.divisions import recombine_divisions
from cubelet.passes.fastmath import regroup, relax
from cubelet.passes.forall import lay_over_cubes
from cubelet.passes.fusing import fuse_products
from cubelet.passes.half_atomics import lower_half_atomics
from cubelet.passes.hardening import harden_floats
from cubelet.passes.loads import merge_loads
from cubelet.passes.lower_operations import IsNative, define, lower_operations
from cubelet.passes.powers import expand_constant_powers
from cubelet.passes.ranges import Ranges
from cubelet.passes.registers import keep_in_registers
from cubelet.passes.selects import convert_branches_to_selects
from cubelet.passes.simplify import simplify
from cubelet.passes.strength import reduce_strength
from cubelet.passes.unrolling import unroll_short_loops

Pass = Callable[[Program], Program]


def optimize(program: Program, target: TargetProperties, is_native: IsNative) -> Program:
    """A copy of `program` that uses only native operations, with the checks that it still needs.

    `is_native` keys a cache, so it should be the same object, or an equal one, for each kernel.
    """
    return run_late_passes(run_early_passes(program, is_native), target, is_native)


def run_early_passes(program: Program, is_native: IsNative) -> Program:
    """The first half of `optimize`: a copy of `program` in which every rounding is decided.

    It knows nothing of how units are laid out, and no later pass changes a float's bits.
    """
    passes: list[Pass] = [relax] if program.fastmath else []
    passes += [simplify, convert_branches_to_selects, unroll_short_loops, merge_loads]
    passes += [keep_in_registers, expand_constant_powers]
    if program.fastmath:
        has_rsqrt = is_native(Op.RSQRT, f32, f32)
        passes += [simplify, lambda program: regroup(program, has_rsqrt), simplify]
    if program.fuse and is_native(Op.FMA, f32, f32):
        passes += [remove_dead_code, fuse_products]
    return run_passes(copy_program(program), *passes)


def run_late_passes(program: Program, target: TargetProperties, is_native: IsNative) -> Program:
    """The second half of `optimize`: lay out the units, drop checks and lower, all in place."""
    program = use_ranges(run_passes(program, lay_over_cubes, simplify, recombine_divisions), target)
    return run_passes(lower(program, target, is_native), simplify, remove_dead_code)


def run_passes(program: Program, *passes: Pass) -> Program:
    checking = config.verify_ir()
    for run in passes:
        program = run(program)
        if checking:
            verify(program)
    return program


def use_ranges(program: Program, target: TargetProperties) -> Program:
    """Drop the checks and the fix-ups that the ranges of integers make needless."""

    def narrow(program: Program) -> Program:
        ranges = Ranges(program, target)
        program = drop_bounds_checks(program, ranges)
        program = normalize_counted_loops(program, ranges)
        return reduce_strength(program, ranges)

    return run_passes(program, lower_half_atomics, narrow)


def lower(program: Program, target: TargetProperties, is_native: IsNative) -> Program:
    """Spell out each operation that the target lacks."""
    template = functools.partial(_template, target, is_native)
    return run_passes(program, lambda program: lower_operations(program, is_native, template))


@functools.lru_cache(maxsize=1024)
def _template(
    target: TargetProperties,
    is_native: IsNative,
    op: Op,
    operand: DType,
    result: DType,
    index_type: DType,
    relaxed: bool,
) -> Program:
    has_fma = is_native(Op.FMA, f32, f32)
    program = run_early_passes(define(op, operand, result, index_type, relaxed, has_fma), is_native)
    if not target.strict_floats:
        program = run_passes(program, harden_floats)
    return lower(use_ranges(program, target), target, is_native)
