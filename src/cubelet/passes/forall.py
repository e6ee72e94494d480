"""Lay a `forall`'s shape over cubes, and return early from the units past its end.

Afterwards `Program.forall` is None, and a unit computes its index from its position.

Each row is padded to whole segments of 32 units. The units of a plane then share their outer
indices, and their columns are consecutive. A last axis that is fixed, and so short, makes one row
together with the axis before it, as an image's channels do with its width.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from cubelet.ir import Builder, Const, Jump, Label, Op, Program, Value
from cubelet.ir.program import Forall
from cubelet.ir.rewrite import substitute

FORALL_CUBE_DIM = 256
SEGMENT = 32
LONGEST_FLAT_ROW = 4


def forall_units(shape: Sequence[int]) -> int:
    """How many units a launch over `shape` needs, padding included."""
    outer = len(shape) - (2 if shape[-1] <= LONGEST_FLAT_ROW else 1)
    if outer <= 0:
        return math.prod(shape)
    return math.prod(shape[:outer]) * -(-math.prod(shape[outer:]) // SEGMENT) * SEGMENT


def lay_over_cubes(program: Program) -> Program:
    if program.forall is None:
        return program
    forall, b = program.forall, Builder(program, [])
    b.location = forall.location
    first = b.op(Op.MUL, b.op(Op.CUBE_POS), b.index(program.units))
    position = b.op(Op.ADD, first, b.op(Op.UNIT_POS))
    substitute(program.root.body, values_at_position(b, forall, position, None, program.root.end))
    program.root.body[:0] = b.block
    program.forall = None
    return program


def values_at_position(
    b: Builder,
    forall: Forall,
    position: Value,
    unit: Value | None,
    end: Label,
    args: Sequence[Value] = (),
) -> dict[Value, Value]:
    """The `forall`'s values at a position in the grid. Where that is padding, jump to `end`.

    `unit` has the same place in a segment as `position`. `None` stands for `UNIT_POS`.
    """
    shape = forall.shape
    split = max(len(shape) - (2 if isinstance(shape[-1], Const) else 1), 0)
    outer, inner = shape[:split], shape[split:]
    width = product(b, inner)
    if not outer:
        go_on_if(b, b.op(Op.LT, position, width), end, args)
        index = unravel(b, position, shape)
    else:
        size = b.index(SEGMENT)
        segments = ceil_div(b, width, size)
        row, segment = unravel(b, b.op(Op.FLOOR_DIV, position, size), [size, segments])
        lane = b.op(Op.MOD, unit or b.op(Op.UNIT_POS), size)
        column = b.op(Op.ADD, b.op(Op.MUL, segment, size), lane)
        go_on_if(b, b.op(Op.LT, row, product(b, outer)), end, args)
        go_on_if(b, b.op(Op.LT, column, width), end, args)
        position = b.op(Op.ADD, b.op(Op.MUL, row, width), column)
        index = [*unravel(b, row, outer), *unravel(b, column, inner)]
    return {forall.position: position, **dict(zip(forall.index, index, strict=True))}


def product(b: Builder, extents: Sequence[Value]) -> Value:
    return reduce(partial(b.op, Op.MUL), extents) if extents else b.index(1)


def ceil_div(b: Builder, count: Value, size: Value) -> Value:
    return b.op(Op.FLOOR_DIV, b.op(Op.ADD, count, b.op(Op.SUB, size, b.index(1))), size)


def unravel(b: Builder, position: Value, extents: Sequence[Value]) -> list[Value]:
    """The index of a flat position, in C order. The first extent is not read."""
    index = []
    for extent in reversed(extents[1:]):
        index.append(b.op(Op.MOD, position, extent))
        position = b.op(Op.FLOOR_DIV, position, extent)
    return [position, *reversed(index)] if extents else []


def go_on_if(b: Builder, condition: Value, otherwise: Label, args: Sequence[Value] = ()) -> None:
    guard = b.branch(condition)
    guard.then = [Jump(guard.end, [], b.location)]
    guard.orelse = [Jump(otherwise, list(args), b.location)]
