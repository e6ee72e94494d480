"""Replace integer operations by cheaper ones, where the ranges show that no result changes.

This is where `//`, `%` and the shifts lose the fix-ups that Python's meaning needs in general.
"""

from __future__ import annotations

from cubelet.ir import Builder, Inst, Op, Program, Statement, Value, const
from cubelet.ir.rewrite import rewrite
from cubelet.passes.intervals import Interval, contains
from cubelet.passes.ranges import Ranges

_RAW_SHIFTS = {Op.SHL: Op.RAW_SHL, Op.SHR: Op.RAW_SHR}


def reduce_strength(program: Program, ranges: Ranges) -> Program:
    def rule(builder: Builder, inst: Statement) -> list[Value] | None:
        if not isinstance(inst, Inst) or not inst.op.pure or inst not in ranges.operands:
            return None
        result = inst.results[0]
        if result.type.is_float:
            return None
        low, high = ranges.of(result)
        if low == high:
            return [const(result.type, low)]
        if len(inst.args) != 2 or not result.type.is_integer:
            return None
        cheaper = _cheaper(builder, inst, *ranges.operands[inst])
        return None if cheaper is None else [cheaper]

    return rewrite(program, rule)


def _cheaper(b: Builder, inst: Inst, left: Interval, right: Interval) -> Value | None:
    op, (x, y) = inst.op, inst.args
    if op in _RAW_SHIFTS and contains((0, x.type.bits - 1), right):
        return b.op(_RAW_SHIFTS[op], x, y)
    if op in (Op.MIN, Op.MAX) and (left[1] <= right[0] or right[1] <= left[0]):
        return x if (left[1] <= right[0]) == (op is Op.MIN) else y
    if op not in (Op.FLOOR_DIV, Op.MOD) or right[0] < 0:
        return None
    if op is Op.MOD and contains((0, right[0] - 1), left):
        return x
    if right[0] == right[1] and right[0].bit_count() == 1:
        if op is Op.MOD:
            return b.op(Op.AND, x, const(x.type, right[0] - 1))
        return b.op(Op.RAW_SHR, x, const(x.type, right[0].bit_length() - 1))
    if left[0] < 0:
        return None
    truncating = Op.REM if op is Op.MOD else Op.QUOT
    if right[0] > 0:
        return b.op(truncating, x, y)
    zero = const(x.type, 0)
    safe = b.op(truncating, x, b.op(Op.MAX, y, const(x.type, 1)))
    return safe if op is Op.MOD else b.op(Op.SELECT, b.op(Op.EQ, y, zero), zero, safe)
