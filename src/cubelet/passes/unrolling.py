"""Unroll the short loops whose ranges are constant, such as those over a pixel's neighbours.

Their indices then become constants, and the range analysis sees how far their sums can grow.
"""

from __future__ import annotations

from cubelet.ir import (
    Access,
    Block,
    Builder,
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


def unroll_short_loops(program: Program) -> Program:
    if not any(isinstance(s, Loop) and s.constant_range is not None for s in program.statements()):
        return program
    # An iteration that never completes leaves statements after it, which `simplify` removes.
    return simplify(rewrite(program, _unroll))


def _unroll(b: Builder, loop: Statement) -> list[Value] | None:
    if not isinstance(loop, Loop) or loop.counter is None or loop.constant_range is None:
        return None
    counts = loop.constant_range[: _BUDGET + 1]
    if len(counts) > 1 and not _fits(loop.body, _BUDGET // len(counts)):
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


def _size(statement: Statement) -> int:
    if isinstance(statement, Access):
        return 3 * statement.width if statement.op in (Op.LOAD, Op.STORE, Op.CHECK) else 30
    if isinstance(statement, Loop) or is_barrier(statement):
        return _BUDGET
    return 20 if isinstance(statement, Inst) and statement.args and statement.op not in CHEAP else 1
