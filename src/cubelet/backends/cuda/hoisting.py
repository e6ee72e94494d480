"""Test an innermost loop's bounds once, and run a copy without the checks if they all hold.

A check is a branch, and NVRTC neither unrolls a loop across one nor starts its loads together.
Needs `run_late_passes`. Only accesses that every iteration makes count, so a unit seldom takes
the checked loop unless it is going to fault.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from cubelet.ir import (
    Access,
    Builder,
    Const,
    Construct,
    Form,
    Inst,
    Jump,
    Loop,
    Op,
    Program,
    Statement,
    TargetProperties,
    Value,
    exits_of,
    results_of,
    walk,
)
from cubelet.ir.rewrite import Copier, rewrite
from cubelet.passes.bounds_checks import drop_check
from cubelet.passes.dead_code import remove_dead_code
from cubelet.passes.intervals import Interval, contains, evaluate, full_range
from cubelet.passes.pipeline import run_passes
from cubelet.passes.ranges import Ranges
from cubelet.passes.simplify import simplify

_LONGEST_BODY = 400
_DEEPEST_INDEX = 32
_MONOTONIC = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.RAW_SHR})
# These may be computed before the loop, whatever guards them inside it.
_HARMLESS = _MONOTONIC | {Op.NEG, Op.AND, Op.OR, Op.XOR, Op.CAST}


def hoist_bounds_checks(program: Program, target: TargetProperties) -> Program:
    candidates = set(filter(_is_candidate, program.statements()))
    if not candidates:
        return program
    ranges = Ranges(program, target)

    def rule(builder: Builder, loop: Statement) -> list[Value] | None:
        rising = loop in candidates and ranges.operands[loop][2][0] > 0
        return _version(builder, loop, ranges) if rising and isinstance(loop, Loop) else None

    return run_passes(rewrite(program, rule), simplify, remove_dead_code)


def _is_candidate(loop: Statement) -> bool:
    """The units of a plane may take different copies, so there must be nothing collective."""
    if not isinstance(loop, Loop) or loop.counter is None:
        return False
    inside = list(walk(loop.body))
    return (
        len(inside) <= _LONGEST_BODY
        and any(isinstance(s, Access) and s.rank for s in loop.body)
        and not any(
            isinstance(s, Loop) or (isinstance(s, Inst) and s.op.collective) for s in inside
        )
        and loop.end not in [s.label for s in inside if isinstance(s, Jump)]
    )


def _version(b: Builder, loop: Loop, ranges: Ranges) -> list[Value] | None:
    extremes = _IndexExtremes(b, loop, ranges)
    conditions, places = [], []
    for place, statement in enumerate(loop.body):
        if isinstance(statement, Construct) and exits_of([statement]):
            break
        if isinstance(statement, Access) and (found := extremes.conditions(statement)):
            conditions += found
            places.append(place)
    if not places:
        return None
    unchecked = Copier().statement(loop)
    assert isinstance(unchecked, Loop)
    for place in places:
        access = unchecked.body[place]
        assert isinstance(access, Access)
        drop_check(access)
    holds = functools.reduce(functools.partial(b.op, Op.AND), conditions)
    branch = b.branch(holds, [value.type for value in loop.end.values])
    for block, version in ((branch.then, unchecked), (branch.orelse, loop)):
        block += [version, Jump(branch.end, version.end.values[:], loop.location)]
    return branch.end.values


@dataclass(frozen=True)
class _Extremes:
    """The least and the greatest that a value is in any iteration, computed before the loop."""

    low: Value
    high: Value
    interval: Interval

    @property
    def is_fixed(self) -> bool:
        return self.low is self.high


class _IndexExtremes:
    """Emits extremes. They mean nothing if the loop does not run, and then either copy will do."""

    def __init__(self, builder: Builder, loop: Loop, ranges: Ranges) -> None:
        self._b, self._ranges = builder, ranges
        self._inside = {v for s in walk(loop.body) for v in results_of(s)} | {*loop.head.values}
        assert loop.counter is not None
        self._found: dict[Value, _Extremes | None] = {
            loop.counter: self._counter(loop, loop.counter)
        }

    def conditions(self, access: Access) -> list[Value]:
        """What makes the access safe in every iteration; nothing if that cannot be said."""
        conditions = []
        for pair, safe in zip(access.bounds, self._ranges.in_bounds[access], strict=True):
            if not safe:
                index, extent = (self._of(value, 0) for value in pair)
                if index is None or extent is None:
                    return []
                conditions.append(self._b.op(Op.LT, index.high, extent.low))
                if index.interval[0] < 0:
                    conditions.append(self._b.op(Op.GE, index.low, self._b.index(0)))
        return conditions

    def _counter(self, loop: Loop, counter: Value) -> _Extremes | None:
        b, (start, stop, step) = self._b, loop.span
        starts, stops = self._ranges.operands[loop][:2]
        if stops[1] - starts[0] > counter.type.max:
            return None
        last = b.op(Op.SUB, stop, b.index(1))
        if not (isinstance(step, Const) and step.value == 1):
            distance = b.op(Op.MAX, b.op(Op.SUB, last, start), b.index(0))
            last = b.op(Op.SUB, last, b.op(Op.REM, distance, step))
        return _Extremes(start, last, self._ranges.of(counter))

    def _of(self, value: Value, depth: int) -> _Extremes | None:
        if value not in self._found:
            if value not in self._inside:
                self._found[value] = _Extremes(value, value, self._ranges.of(value))
            elif value.source is None or depth > _DEEPEST_INDEX:
                return None
            else:
                self._found[value] = self._result(value.source, depth + 1)
        return self._found[value]

    def _result(self, inst: Inst, depth: int) -> _Extremes | None:
        op, dtype, b = inst.op, inst.results[0].type, self._b
        if op.form is Form.POSITION:
            position = b.op(op)
            return _Extremes(position, position, self._ranges.of(inst.results[0]))
        if op not in _HARMLESS or not all(v.type.is_integer for v in inst.args + inst.results):
            return None
        operands = [found for arg in inst.args if (found := self._of(arg, depth))]
        if len(operands) < len(inst.args):
            return None
        intervals = [operand.interval for operand in operands]
        interval = intervals[0] if op is Op.CAST else evaluate(op, dtype, intervals)
        exact = interval is not None and contains(full_range(dtype), interval)
        if all(operand.is_fixed for operand in operands):
            fixed = b.op(op, *(operand.low for operand in operands), to=dtype)
            return _Extremes(fixed, fixed, interval if interval and exact else full_range(dtype))
        if interval is None or not exact or op not in _MONOTONIC:
            return None
        x, y = operands
        if op is Op.MUL and min(x.interval[0], y.interval[0]) < 0:
            return None
        if op is Op.RAW_SHR and not (y.is_fixed and isinstance(y.low, Const)):
            return None
        first, second = (y.high, y.low) if op is Op.SUB else (y.low, y.high)
        return _Extremes(b.op(op, x.low, first), b.op(op, x.high, second), interval)
