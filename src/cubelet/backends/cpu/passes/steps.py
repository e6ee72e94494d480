"""Turn a `forall` into loops over its rows and its planes, of which a thread runs a part.

A *step* is one plane. The lanes follow one axis, which makes the *row*, and steps are numbered row
by row. A fixed innermost axis makes one row together with the axis before it, as an image's
channels do with its width. Further axes join the row in a launch whose arrays are dense along them.

With `Mapping.whole_rows` a step is a row. Every row runs the same full planes, and then its partly
filled one. All that is not an address is then worked out once, before the rows.

Afterwards `Program.forall` is None, and the program runs the steps from `first` up to `stop`.
"""

from __future__ import annotations

from cubelet.backends.cpu.mapping import Mapping
from cubelet.backends.cpu.passes.assumptions import RowEnd
from cubelet.backends.cpu.passes.dense_axes import merge_dense_axes
from cubelet.backends.cpu.passes.example import ExampleValues
from cubelet.backends.cpu.passes.row_loads import hoist_row_loads
from cubelet.ir import Builder, Const, Label, Loop, Op, Program, Scope, Value
from cubelet.ir.rewrite import Copier, substitute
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
        padded = b.op(Op.ADD, self.length, b.index(self.lanes - 1))
        self.steps = b.op(Op.FLOOR_DIV, padded, b.index(self.lanes))
        """How many there are for each index of the outer axes."""
        self.units = b.op(Op.MUL, self.count, self.length)
        if mapping.whole_rows:
            *self.outer, self.stepped = self.outer
            self.count, self.steps = size(self.outer), size([self.stepped])

    def along(self, axes: list[int]) -> list[Value]:
        return [self.extents[axis] for axis in axes]

    def outer_index(self, b: Builder, row: Value) -> dict[int, Value]:
        extents = [b.op(Op.MAX, extent, b.index(1)) for extent in self.along(self.outer)]
        return dict(zip(self.outer, unravel(b, row, extents), strict=True))

    def column(self, b: Builder, plane: Value) -> Value:
        if self.lanes == 1:
            return plane
        return b.op(Op.ADD, b.op(Op.MUL, plane, b.index(self.lanes)), b.op(Op.UNIT_POS_PLANE))

    def values(self, b: Builder, outer: dict[int, Value], column: Value) -> dict[Value, Value]:
        """What each of the `forall`'s values is at a column of a row."""
        inner = unravel(b, column, self.along(self.inner))
        index = outer | dict(zip(self.inner, inner, strict=True))
        position = index[0]
        for axis, extent in enumerate(self.forall.shape[1:], 1):
            position = b.op(Op.ADD, b.op(Op.MUL, position, extent), index[axis])
        given = {value: index[axis] for axis, value in enumerate(self.forall.index)}
        return {self.forall.position: position, **given}


def example_layout(program: Program, example: ExampleValues, axis: int | None) -> tuple[int, int]:
    """How many rows the example has, and their length. Each is 0 if it is unknown."""
    rows = Rows(Builder(program, []), program, Mapping(1, axis))
    return example.of(rows.count) or 0, example.of(rows.length) or 0


def loop_over_steps(program: Program, mapping: Mapping, first: Value, stop: Value) -> RowEnd:
    body, root = program.root, Scope()
    b = Builder(program, root.body)
    b.location = program.forall.location if program.forall else None
    rows = Rows(b, program, mapping)
    for access, place, extent in rows.checks:
        access.args[place] = extent
    done, index = root.end, {}
    if rows.outer:
        one = b.index(1)
        steps = b.op(Op.MAX, rows.steps, one)
        last = b.op(Op.FLOOR_DIV, b.op(Op.ADD, stop, b.op(Op.SUB, steps, one)), steps)
        outer, row = _layout_loop(b, b.op(Op.FLOOR_DIV, first, steps), last, rows.count, done)
        done, index, before = outer.head, rows.outer_index(b, row), b.op(Op.MUL, row, steps)
        first = b.op(Op.MAX, b.op(Op.SUB, first, before), b.index(0))
        stop = b.op(Op.SUB, stop, before)
    around = b.block
    loop, plane = over_steps, _ = _layout_loop(b, first, stop, rows.steps, done)
    if mapping.whole_rows:
        index[rows.stepped], around = plane, b.block
        full = b.op(Op.FLOOR_DIV, rows.length, b.index(rows.lanes))
        loop, plane = _layout_loop(b, b.index(0), full, full, loop.head)
    loop.head, column = body.end, rows.column(b, plane)
    inside = b.op(Op.LT, column, rows.length)
    if rows.lanes > 1 and not mapping.whole_rows:
        go_on_if(b, inside, loop.head)
    substitute(body.body, rows.values(b, index, column))
    loop.body += body.body
    around[-2:-2] = hoist_row_loads(program, loop)
    program.root, program.forall = root, None
    if rows.lanes > 1 and mapping.whole_rows:
        b.block = []
        inside = _run_last_plane(b, rows, loop, full)
        around[-1:-1] = b.block
    return RowEnd(inside, mapping.short_rows or mapping.whole_rows, over_steps)


def _layout_loop(
    b: Builder, first: Value, stop: Value, most: Value, done: Label
) -> tuple[Loop, Value]:
    """End the builder's block with a loop, and go on inside that. Also gives its counter."""
    loop = b.loop([], [first, b.op(Op.MIN, stop, most), b.index(1)])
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
