"""Rewrite a `stdlib` definition so that a driver's fast maths cannot change its results.

Needs every rounding to be decided. Afterwards each float sum and product is a `MUL_ADD`, which no
target may regroup, and each ordered comparison tests its operands for NaN.
"""

from __future__ import annotations

from cubelet.ir import Builder, Const, Inst, Op, Program, Statement, Value, const
from cubelet.ir.rewrite import rewrite

_ORDERED = frozenset({Op.LT, Op.LE, Op.GT, Op.GE})


def harden_floats(program: Program) -> Program:
    return rewrite(program, _harden)


def _harden(b: Builder, inst: Statement) -> list[Value] | None:
    if not isinstance(inst, Inst) or len(inst.args) != 2 or not inst.args[0].type.is_float:
        return None
    x, y = inst.args
    if inst.op is Op.ADD:
        return [b.op(Op.MUL_ADD, x, const(x.type, 1.0), y)]
    if inst.op is Op.SUB:
        return [b.op(Op.MUL_ADD, y, const(x.type, -1.0), x)]
    if inst.op is Op.MUL:
        return [b.op(Op.MUL_ADD, x, y, const(x.type, -0.0))]
    if inst.op not in _ORDERED:
        return None
    holds = b.op(inst.op, x, y)
    for operand in inst.args:
        if not isinstance(operand, Const):
            holds = b.op(Op.AND, holds, b.op(Op.NOT, b.op(Op.IS_NAN, operand)))
    return [holds]
