"""Keep the planes of a cube in step through a loop that strides over all of them.

When planes run in turn, `for i in range(ABSOLUTE_POS, n, step)` would walk the whole array once for
each plane. Afterwards such a loop is one that the whole cube takes, with a guard and a barrier
inside, so `plane_loops.py` puts it outside the loop over planes and memory is read in order.
"""

from __future__ import annotations

from cubelet.ir import (
    Access,
    Builder,
    Jump,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    TargetProperties,
    Value,
    exits_of,
    walk,
)
from cubelet.ir.rewrite import redefine, rewrite
from cubelet.passes.intervals import contains
from cubelet.passes.ranges import MAX_UNITS, Ranges
from cubelet.passes.uniformity import Uniformity

_MOST_CARRIED = 16
"""Each carried value goes through memory in every iteration."""


def run_strided_loops_in_step(program: Program, target: TargetProperties, lanes: int) -> Program:
    if program.units <= lanes or not any(_is_counted(s) for s in program.statements()):
        return program
    uniformity, ranges = Uniformity(program), Ranges(program, target)

    def rule(builder: Builder, loop: Statement) -> None:
        if not isinstance(loop, Loop) or not loop.span or loop in uniformity.divergent:
            return
        start, stop, step = loop.span
        starts, stops, steps = ranges.operands[loop][:3]
        terms = _beside_unit_pos(start, uniformity)
        if terms is None or not (uniformity.of(stop) and uniformity.of(step)):
            return
        if steps[1] <= lanes or not all(
            contains((-MAX_UNITS, MAX_UNITS), i) for i in (starts, stops)
        ):
            return
        if len(loop.inits) <= _MOST_CARRIED and _only_streams(loop):
            _take_together(builder, loop, terms)

    return rewrite(program, rule)


def _is_counted(statement: Statement) -> bool:
    return isinstance(statement, Loop) and statement.counter is not None


def _beside_unit_pos(value: Value, uniformity: Uniformity) -> list[Value] | None:
    """The cube-uniform terms that `value` adds to `UNIT_POS`, if it is such a sum."""
    terms: list[Value] = []
    while (inst := value.source) and inst.op is Op.ADD:
        same, value = inst.args if uniformity.of(inst.args[0]) else inst.args[::-1]
        if not uniformity.of(same):
            return None
        terms.append(same)
    return terms if inst and inst.op is Op.UNIT_POS else None


def _only_streams(loop: Loop) -> bool:
    """Whether it touches global memory, and is left only when its range runs out."""
    if set(exits_of(loop.body)) - {loop.head}:
        return False
    return any(isinstance(s, Access) and s.buffer.space is Space.GLOBAL for s in walk(loop.body))


def _take_together(b: Builder, loop: Loop, terms: list[Value]) -> None:
    first: Value = b.index(0)
    for term in terms:
        first = b.op(Op.ADD, first, term)
    loop.args[0], old_counter, body = first, loop.counter, loop.body
    assert old_counter is not None
    loop.counter, loop.body = Value(old_counter.type), []
    with b.inside(loop.body):
        b.effect(Op.SYNC_CUBE)
        redefine(old_counter, b.op(Op.ADD, loop.counter, b.op(Op.UNIT_POS)))
        guard = b.branch(b.op(Op.LT, old_counter, loop.args[1]))
    guard.then = body
    guard.orelse = [Jump(loop.head, loop.head.values[:], loop.location)]
