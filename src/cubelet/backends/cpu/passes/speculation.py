"""Speculate that the floats which a plane converts to 64-bit integers are small.

The integers then stay in 32-bit lanes, and the conversions need not saturate. A plane that fails
the test has written nothing yet, so the general loop runs it from its start.
"""

from __future__ import annotations

from collections.abc import Iterator

from cubelet.dtypes import i32, i64
from cubelet.ir import (
    WRITES,
    Access,
    Block,
    Builder,
    Inst,
    Label,
    Loop,
    Op,
    Scope,
    Space,
    Statement,
    Value,
    blocks_of,
    const,
    walk,
)
from cubelet.passes.lanes import Lanes

_SMALL = 2.0**30
"""Below this an integer fits 32 bits, with room to add to it."""


def early_conversions(block: Block, is_whole_unit: bool) -> Iterator[Inst]:
    """The conversions before any effect. A unit that starts again may rewrite its local memory."""

    def has_effect(statement: Statement) -> bool:
        if isinstance(statement, Access):
            is_private = is_whole_unit and statement.buffer.space is Space.LOCAL
            return statement.op in WRITES and not is_private
        if isinstance(statement, Loop):
            return any(has_effect(inner) for inner in walk(statement.body) if not blocks_of(inner))
        return isinstance(statement, Inst) and statement.op is Op.PRINT

    for statement in walk(block):
        if has_effect(statement):
            return
        if isinstance(statement, Inst) and statement.op is Op.CAST:
            operand, result = statement.args[0].type, statement.results[0].type
            if operand.is_float and not operand.is_half and result is i64:
                yield statement


def speculate(b: Builder, loop: Loop, conversions: set[Inst], lanes: Lanes) -> None:
    """Guard the conversions. The layout loop gets one result: the first count it has not run."""

    def visit(block: Block) -> None:
        statements = block[:]
        block.clear()
        for statement in statements:
            if isinstance(statement, Inst) and statement in conversions:
                with b.inside(block):
                    (x,) = statement.args
                    b.effect(Op.SPECULATE, b.op(Op.LT, b.op(Op.ABS, x), const(x.type, _SMALL)))
                    statement.args = [b.op(Op.RAW_CAST, x, to=i32)]
                    lanes.shapes[statement.args[0]] = lanes.of(x)  # For the loops inside.
            for inner in blocks_of(statement):
                visit(inner)
            block.append(statement)

    assert loop.counter is not None
    visit(loop.body)
    loop.body = [Scope(loop.body, loop.head, loop.location)]
    loop.head, loop.end = Label([Value(i64)]), Label([Value(i64)])
    with b.inside(loop.body):
        b.jump(loop.head, [b.op(Op.ADD, loop.counter, b.index(1))])
