"""Turn a `forall` into loops over its rows and its planes, of which a thread runs a part.

A *step* is one plane. The lanes follow one axis, which makes the *row*, and steps are numbered row
by row. A fixed innermost axis makes one row together with the axis before it, as an image's
channels do with its width. Further axes join the row in a launch whose arrays are dense along them.

With `Mapping.whole_rows`, whoever has a row's first step runs all of it. Every row runs the same
full planes, and then its partly filled one. All that is not an address is then worked out once,
before the rows.

Afterwards `Program.forall` is None, and the program runs the steps from `first` up to `stop`.
"""

from __future__ import annotations

from cubelet.backends.cpu.mapping import Mapping
from cubelet.backends.cpu.passes.assumptions import RowEnd
from cubelet.backends.cpu.passes.dense_axes import merge_dense_axes
from cubelet.backends.cpu.passes.row_loads import hoist_row_loads
from cubelet.ir import Builder, Const, Label, Loop, Op, Program, Scope, Value
from cubelet.ir.rewrite import Copier, substitute
from cubelet.passes.forall import ceil_div, go_on_if, product, unravel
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

    def __init__(self, b: Builder, program: Program, mapping: Mapping) -> None:
        assert program.forall is not None and mapping.axis is not None
        self.forall, self.lanes = program.forall, mapping.lanes
        self.outer, self.inner = axis_order(program, mapping.axis)
        merging = [] if mapping.whole_rows else self.outer
        self.extents, self.checks = merge_dense_axes(b, program, merging, self.inner[0])

        def size(axes: list[int]) -> Value:
            # The range analysis cannot see that a product of extents is within the launch's limit.
            limited = b.op(Op.MIN, product(b, self.along(axes)), b.index(largest_extent(program)))
            return b.op(Op.MAX, limited, b.index(0))

        self.count, self.length = size(self.outer), size(self.inner)
        self.planes = ceil_div(b, self.length, b.index(self.lanes))
        """How many there are in a row."""
        self.slabs = size(self.outer[:-1]) if mapping.whole_rows else self.count
        """How many times the loop over steps runs: once for each row, or for each slab of rows."""

    def along(self, axes: list[int]) -> list[Value]:
        return [self.extents[axis] for axis in axes]

    def index(self, b: Builder, axes: list[int], number: Value) -> dict[int, Value]:
        extents = [b.op(Op.MAX, extent, b.index(1)) for extent in self.along(axes)]
        return dict(zip(axes, unravel(b, number, extents), strict=True))

    def column(self, b: Builder, plane: Value) -> Value:
        if self.lanes == 1:
            return plane
        return b.op(Op.ADD, b.op(Op.MUL, plane, b.index(self.lanes)), b.op(Op.UNIT_POS_PLANE))

    def values(self, b: Builder, outer: dict[int, Value], column: Value) -> dict[Value, Value]:
        """What each of the `forall`'s values is at a column of a row."""
        index = outer | self.index(b, self.inner, column)
        position = index[0]
        for axis, extent in enumerate(self.forall.shape[1:], 1):
            position = b.op(Op.ADD, b.op(Op.MUL, position, extent), index[axis])
        given = {value: index[axis] for axis, value in enumerate(self.forall.index)}
        return {self.forall.position: position, **given}


def loop_over_steps(program: Program, mapping: Mapping, first: Value, stop: Value) -> RowEnd:
    body, root = program.root, Scope()
    b = Builder(program, root.body)
    b.location = program.forall.location if program.forall else None
    rows = Rows(b, program, mapping)
    for access, place, extent in rows.checks:
        access.args[place] = extent
    one, outer, each = b.index(1), rows.outer, rows.planes
    if mapping.whole_rows:
        assert outer, "a launch of one row has no use for whole rows"
        first, stop = (ceil_div(b, end, b.op(Op.MAX, each, one)) for end in (first, stop))
        outer, each = outer[:-1], rows.extents[outer[-1]]
    done, index = root.end, {}
    if outer:
        size = b.op(Op.MAX, each, one)
        last = b.op(Op.MIN, ceil_div(b, stop, size), rows.slabs)
        slabs, slab = _layout_loop(b, b.op(Op.FLOOR_DIV, first, size), last, done)
        done, index, before = slabs.head, rows.index(b, outer, slab), b.op(Op.MUL, slab, size)
        first = b.op(Op.MAX, b.op(Op.SUB, first, before), b.index(0))
        stop = b.op(Op.SUB, stop, before)
    around = b.block
    steps, step = planes, plane = _layout_loop(b, first, b.op(Op.MIN, stop, each), done)
    if mapping.whole_rows:
        index[rows.outer[-1]], around = step, b.block
        full = b.op(Op.FLOOR_DIV, rows.length, b.index(rows.lanes))
        planes, plane = _layout_loop(b, b.index(0), full, steps.head)
    planes.head, column = body.end, rows.column(b, plane)
    inside = b.op(Op.LT, column, rows.length)
    if rows.lanes > 1 and not mapping.whole_rows:
        go_on_if(b, inside, planes.head)
    substitute(body.body, rows.values(b, index, column))
    planes.body += body.body
    hoisted, b.block = hoist_row_loads(program, planes), []
    if rows.lanes > 1 and mapping.whole_rows:
        inside = _run_last_plane(b, rows, planes, full)
    place = around.index(planes)
    around[place : place + 1] = [*hoisted, planes, *b.block]
    program.root, program.forall = root, None
    return RowEnd(inside, mapping.short_rows or mapping.whole_rows, steps)


def _layout_loop(b: Builder, first: Value, stop: Value, done: Label) -> tuple[Loop, Value]:
    """End the builder's block with a loop, and go on inside that. Also gives its counter."""
    loop = b.loop([], [first, stop, b.index(1)])
    b.jump(done)
    assert loop.counter is not None
    b.block, loop.is_layout = loop.body, True
    return loop, loop.counter


def _run_last_plane(b: Builder, rows: Rows, full: Loop, plane: Value) -> Value:
    """Emit the loop's body for the plane after its last. Gives which units are within the row."""
    assert full.counter is not None
    scope = b.scope()
    with b.inside(scope.body):
        go_on_if(b, b.op(Op.LT, b.op(Op.MUL, plane, b.index(rows.lanes)), rows.length), scope.end)
        inside = b.op(Op.LT, rows.column(b, plane), rows.length)
        go_on_if(b, inside, scope.end)
    copier = Copier({full.counter: plane})
    copier.labels[full.head] = scope.end
    scope.body += copier.block(full.body)
    return inside
