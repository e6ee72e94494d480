"""Split a counted loop into the iterations that are all alike, and those at its edges.

The *steady* iterations get a copy of the loop with no bounds checks, no guards against the ends of
an array or a row, no clamps and no wrapping around. They are found before the loop, by solving each
of those conditions for the counter. The *general* loop runs the others, in order, and so it is the
one that reports a fault.

Needs `reduce_strength`, and a program that runs one plane at a time.
"""

from __future__ import annotations

from collections.abc import Iterator

from cubelet.backends.cpu.passes.assumptions import Assumptions, RowEnd
from cubelet.backends.cpu.passes.example import ExampleValues
from cubelet.backends.cpu.passes.loop_bounds import Unbounded
from cubelet.backends.cpu.passes.speculation import early_conversions, speculate
from cubelet.ir import Block, Builder, Inst, Label, Loop, Op, Program, Statement, Value, blocks_of
from cubelet.ir.rewrite import Copier
from cubelet.passes.lanes import Lanes
from cubelet.passes.ranges import Ranges
from cubelet.passes.selects import CHEAP

_LONGEST_COPIED = 1500
_TRIPS = 8
"""How much more a statement counts for each loop around it."""
_MATHS_FUNCTION_SIZE = 40
"""How many statements a maths function comes to."""
_STATEMENTS_PER_GAIN = 20
"""Saving one test among more statements than this does not pay for a copy of them."""


def partition_loops(
    program: Program, ranges: Ranges, lanes: Lanes, example: ExampleValues, row_end: RowEnd | None
) -> Program:
    """`row_end` is that of a `forall`'s steps."""

    def partition(loop: Loop) -> Block:
        statements, b = list(_with_weights(loop.body)), Builder(program, [])
        if len(statements) > _LONGEST_COPIED or not all(map(lanes.is_uniform, loop.span)):
            return [loop]
        b.location = loop.location
        try:
            assumed = Assumptions(
                b, loop, ranges, lanes, example, row_end if loop.is_layout else None
            )
            steady = assumed.choose(statements)
        except Unbounded:
            return [loop]
        may_restart = loop.is_layout and not _is_over_rows(loop)
        conversions = set(early_conversions(loop.body, bool(row_end)) if may_restart else ())
        gain = assumed.gain + sum(4 * weight for s, weight in statements if s in conversions)
        if gain * _STATEMENTS_PER_GAIN < sum(weight * _size(s) for s, weight in statements):
            return [loop]
        _split(assumed, conversions, *steady)
        return b.block

    def visit(block: Block) -> None:
        statements = block[:]
        block.clear()
        for statement in statements:
            made = [statement]
            if isinstance(statement, Loop) and statement.counter:
                is_over_steps = (
                    statement is row_end.steps if row_end else not _is_over_rows(statement)
                )
                made = partition(statement) if is_over_steps or not statement.is_layout else made
            for inner in blocks_of(statement):
                visit(inner)
            block += made

    visit(program.root.body)
    return program


def _size(statement: Statement) -> int:
    if not isinstance(statement, Inst) or not (statement.op.pure and statement.args):
        return 1
    is_plain = statement.op in CHEAP or statement.op in (Op.DIV, Op.SQRT, Op.RSQRT, Op.FMA)
    return 1 if is_plain or not statement.args[0].type.is_float else _MATHS_FUNCTION_SIZE


def _is_over_rows(loop: Loop) -> bool:
    return loop.is_layout and any(isinstance(s, Loop) and s.is_layout for s in loop.body)


def _with_weights(block: Block, weight: int = 1) -> Iterator[tuple[Statement, int]]:
    for statement in block:
        yield statement, weight
        for inner in blocks_of(statement):
            yield from _with_weights(inner, weight * (_TRIPS if isinstance(statement, Loop) else 1))


def _split(
    assumed: Assumptions, conversions: set[Inst], first: Value, last: Value, holds: Value
) -> None:
    b, loop = assumed.b, assumed.loop
    (start, stop, step), inits, finish = loop.span, loop.inits, loop.end
    copier = Copier()
    copier.labels[finish] = finish
    general = Loop([], None, [], Label(), Label(), loop.location, loop.is_layout, True)
    general.head.values = [Value(value.type) for value in inits]
    general.end.values = [Value(value.type) for value in inits]
    general.counter = Value(start.type)
    assert loop.counter is not None
    copier.values.update(zip(loop.head.values, general.head.values, strict=True))
    copier.values[loop.counter], copier.labels[loop.head] = general.counter, general.head
    general.body = copier.block(loop.body)
    for change in assumed.changes:
        change()
    loop.end = Label([Value(value.type) for value in inits])
    if conversions:
        speculate(b, loop, conversions, assumed.lanes)
    whole = b.scope()
    whole.end = finish

    def run(part: Loop, begin: Value, end: Value, carried: list[Value]) -> list[Value]:
        part.args = [begin, end, step, *carried]
        b.block.append(part)
        return part.end.values

    with b.inside(whole.body):
        if not assumed.can_solve:
            branch = b.branch(holds)
            for side, part in ((branch.then, loop), (branch.orelse, general)):
                with b.inside(side):
                    b.jump(finish, run(part, start, stop, inits))
            return
        never = b.index(assumed.ranges.operands[loop][0][0])
        last = b.op(Op.SELECT, holds, last, never)

        def run_steady(last: Value, carried: list[Value]) -> list[Value]:
            """Gives where the general loop takes over, and then the carried values."""
            if conversions:
                return run(loop, first, last, [first])
            return [b.op(Op.MAX, first, last), *run(loop, first, last, carried)]

        if not assumed.has_first_edge:
            resume, *carried = run_steady(last, inits)
            b.jump(finish, run(general, b.op(Op.MAX, resume, start), stop, carried))
            return
        # One general loop serves both edges.
        sides = b.loop([start, *inits], [b.index(0), b.index(2), b.index(1)])
        sides.is_layout = loop.is_layout
        b.jump(finish, sides.end.values[1:])
        assert sides.counter is not None
        b.block, (begin, *carried) = sides.body, sides.head.values
        is_before = b.op(Op.EQ, sides.counter, b.index(0))
        end = b.op(Op.SELECT, is_before, b.op(Op.MIN, first, stop), stop)
        carried = run(general, b.op(Op.MAX, begin, start), end, carried)
        b.jump(sides.head, run_steady(b.op(Op.SELECT, is_before, last, never), carried))
