"""Unroll the short loops whose ranges are constant, such as those over a pixel's neighbours.

Their indices then become constants, and the range analysis sees how far their sums can grow. A
small array that a counter indexes is a chain of selects, which then folds away.
"""

from __future__ import annotations

from cubelet.ir import (
    Access,
    Block,
    Builder,
    Const,
    Inst,
    Loop,
    Op,
    Program,
    Statement,
    Value,
    walk,
)
from cubelet.ir.rewrite import Copier, rewrite
from cubelet.passes.selects import CHEAP
from cubelet.passes.simplify import simplify
from cubelet.passes.uniformity import is_barrier

_BUDGET = 320
"""Roughly the operations that one unrolled loop may come to."""
_SELECTING_BUDGET = 1500
"""The same, for a loop whose counter picks among registers."""
_FOLDED = 1 / 16
"""What a statement that will fold away counts for, since it still has to be copied."""


def unroll_short_loops(program: Program) -> Program:
    if not any(isinstance(s, Loop) and s.constant_range is not None for s in program.statements()):
        return program
    # An iteration that never completes leaves statements after it, which `simplify` removes.
    return simplify(rewrite(program, _unroll))


def _unroll(b: Builder, loop: Statement) -> list[Value] | None:
    if not isinstance(loop, Loop) or loop.counter is None or loop.constant_range is None:
        return None
    counts = loop.constant_range[: _BUDGET + 1]
    fits = len(counts) < 2 or _fits(loop.body, _BUDGET // len(counts))
    if not (fits or (len(counts) <= _BUDGET and _folds_to_fit(loop, len(counts)))):
        return None
    types, carried = [value.type for value in loop.inits], loop.inits
    whole = b.scope(types)
    with b.inside(whole.body):
        for count in counts:
            copier = Copier(dict(zip(loop.head.values, carried, strict=True)))
            copier.values[loop.counter] = b.index(count)
            iteration = b.scope(types)
            copier.labels = {loop.head: iteration.end, loop.end: whole.end}
            iteration.body, carried = copier.block(loop.body), iteration.end.values
        b.jump(whole.end, carried)
    return whole.end.values


def _fits(body: Block, room: int) -> bool:
    for statement in walk(body):
        room -= _size(statement)
        if room < 0:
            return False
    return True


def _folds_to_fit(loop: Loop, count: int) -> bool:
    """Whether its counter picks among registers, and little is left once that has been decided."""
    known: set[Value | None] = {loop.counter}
    picks: set[Value] = set()
    size, selects = 0.0, 0
    for statement in walk(loop.body):
        is_pick = False
        if isinstance(statement, Inst) and statement.op.pure and statement.args:
            op, args = statement.op, statement.args
            if not known.isdisjoint(args) and all(a in known or isinstance(a, Const) for a in args):
                known.update(statement.results)
            elif op is Op.AND and not known.isdisjoint(args):
                known.update(result for result in statement.results if result.type.is_bool)
            # The counters of the loops around this one are likely to be decided in their turn.
            is_test = op is Op.EQ and isinstance(args[1], Const) and args[0].type.is_integer
            is_pick = is_test or (op in (Op.AND, Op.SELECT) and args[0] in picks)
            picks.update(statement.results if is_pick and op is not Op.SELECT else ())
            selects += is_pick and op is Op.SELECT and args[0] in known
        size += _FOLDED if is_pick else _size(statement)
    return selects >= count - 1 and size * count <= _SELECTING_BUDGET


def _size(statement: Statement) -> int:
    if isinstance(statement, Access):
        return 3 * statement.width if statement.op in (Op.LOAD, Op.STORE, Op.CHECK) else 30
    if isinstance(statement, Loop) or is_barrier(statement):
        return _SELECTING_BUDGET
    return 20 if isinstance(statement, Inst) and statement.args and statement.op not in CHEAP else 1
