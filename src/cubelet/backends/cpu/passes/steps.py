"""Turn a `forall` into loops over its rows and its planes, of which a thread runs a part.

A *step* is one plane. The lanes follow one axis, which makes the *row*, and steps are numbered row
by row. A fixed innermost axis makes one row together with the axis before it, as an image's
channels do with its width. Further axes join the row in a launch whose arrays are dense along them.

Afterwards `Program.forall` is None, and the program runs the steps from `first` up to `stop`.
"""

from __future__ import annotations

from cubelet.backends.cpu.passes.dense_axes import merge_dense_axes
from cubelet.ir import Builder, Const, Op, Program, Scope, Value
from cubelet.ir.rewrite import substitute
from cubelet.passes.forall import go_on_if, product, unravel
from cubelet.passes.ranges import largest_extent


def axis_order(program: Program, axis: int) -> tuple[list[int], list[int]]:
    """The axes that number the rows, and those that make a row. Each has the outermost first."""
    assert program.forall is not None
    shape = program.forall.shape
    others = [other for other in range(len(shape)) if other != axis]
    order = [*(others[::-1] if axis == 0 else others), axis]
    split = -2 if isinstance(shape[axis], Const) and others else -1
    return order[:split], order[split:]


class Rows:
    """Emits the arithmetic that lays a `forall` out."""

    def __init__(self, b: Builder, program: Program, lanes: int, axis: int) -> None:
        assert program.forall is not None
        self.outer, self.inner = axis_order(program, axis)
        self.extents, self.checks = merge_dense_axes(b, program, self.outer, self.inner[0])
        # The range analysis cannot see that a product of extents is within the launch's limit.
        limit = b.index(largest_extent(program))
        self.count, self.length = (
            b.op(Op.MAX, b.op(Op.MIN, product(b, self.along(axes)), limit), b.index(0))
            for axes in (self.outer, self.inner)
        )
        padded = b.op(Op.ADD, self.length, b.index(lanes - 1))
        self.planes = b.op(Op.FLOOR_DIV, padded, b.index(lanes))
        """How many there are in a row."""

    def along(self, axes: list[int]) -> list[Value]:
        return [self.extents[axis] for axis in axes]


def loop_over_steps(program: Program, lanes: int, axis: int, first: Value, stop: Value) -> Value:
    """Gives the condition that a unit is within its row."""
    forall, body, root = program.forall, program.root, Scope()
    assert forall is not None
    b = Builder(program, root.body)
    b.location = forall.location
    rows, zero, one = Rows(b, program, lanes, axis), b.index(0), b.index(1)
    for access, place, extent in rows.checks:
        access.args[place] = extent
    index: dict[int, Value] = {}
    done = root.end
    if rows.outer:
        planes = b.op(Op.MAX, rows.planes, one)
        last = b.op(Op.FLOOR_DIV, b.op(Op.ADD, stop, b.op(Op.SUB, planes, one)), planes)
        outer = b.loop([], [b.op(Op.FLOOR_DIV, first, planes), b.op(Op.MIN, last, rows.count), one])
        b.jump(root.end)
        assert outer.counter is not None
        b.block, done, outer.is_layout = outer.body, outer.head, True
        extents = [b.op(Op.MAX, extent, one) for extent in rows.along(rows.outer)]
        index.update(zip(rows.outer, unravel(b, outer.counter, extents), strict=True))
        before = b.op(Op.MUL, outer.counter, planes)
        first, stop = b.op(Op.MAX, b.op(Op.SUB, first, before), zero), b.op(Op.SUB, stop, before)
    loop = b.loop([], [first, b.op(Op.MIN, stop, rows.planes), one])
    b.jump(done)
    assert loop.counter is not None
    b.block, loop.head, loop.is_layout = loop.body, body.end, True
    column = loop.counter
    inside: Value = b.op(Op.EQ, zero, zero)
    if lanes > 1:
        column = b.op(Op.ADD, b.op(Op.MUL, column, b.index(lanes)), b.op(Op.UNIT_POS_PLANE))
        inside = b.op(Op.LT, column, rows.length)
        go_on_if(b, inside, loop.head)
    index.update(zip(rows.inner, unravel(b, column, rows.along(rows.inner)), strict=True))
    position = index[0]
    for other, extent in enumerate(forall.shape[1:], 1):
        position = b.op(Op.ADD, b.op(Op.MUL, position, extent), index[other])
    replaced = {forall.position: position, **{v: index[k] for k, v in enumerate(forall.index)}}
    substitute(body.body, replaced)
    loop.body += body.body
    program.root, program.forall = root, None
    return inside
