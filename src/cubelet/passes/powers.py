"""Replace float powers with a constant exponent by products and square roots.

Afterwards `POW` is left only where those would lose more than `pow` does. Zeros, infinities and
negative bases give what `pow` gives.
"""

from __future__ import annotations

import math
from functools import partial

from cubelet.ir import Builder, Const, Inst, Op, Program, Statement, Value, const
from cubelet.ir.rewrite import rewrite

_LARGEST = 14
"""A product of n factors can be n - 1 ulp out, and `pow` is within 16."""
_LARGEST_RELAXED = 64


def expand_constant_powers(program: Program) -> Program:
    def rule(builder: Builder, inst: Statement) -> list[Value] | None:
        if not (isinstance(inst, Inst) and inst.op is Op.POW and inst.args[0].type.is_float):
            return None
        base, exponent = inst.args
        if isinstance(base, Const) and base.value == 2:
            return [builder.op(Op.EXP2, exponent, relaxed=inst.relaxed)]
        largest = _LARGEST_RELAXED if inst.relaxed else _LARGEST
        y = exponent.value if isinstance(exponent, Const) else math.nan
        if abs(y) <= largest and (4 * y).is_integer():
            return [_Power(builder, base, inst.relaxed).to(y)]
        return None

    return rewrite(program, rule)


class _Power:
    def __init__(self, builder: Builder, base: Value, relaxed: bool) -> None:
        self.op = partial(builder.op, relaxed=relaxed)
        self.number = partial(const, base.type)
        self.base = base
        self.relaxed = relaxed

    def to(self, exponent: float) -> Value:
        op, base = self.op, self.base
        whole, quarters = divmod(int(4 * abs(exponent)), 4)
        roots = []
        if quarters:
            if not _cannot_be_negative(base):
                # A root of -0.0 is 0.0 and one of -inf is inf, unlike what `sqrt` gives.
                is_special = op(Op.EQ, base, self.number(-math.inf))
                is_special = op(Op.OR, is_special, op(Op.EQ, base, self.number(0)))
                base = op(Op.SELECT, is_special, op(Op.ABS, base), base)
            half = op(Op.SQRT, base)
            roots = [half] * (quarters >> 1) + ([op(Op.SQRT, half)] if quarters & 1 else [])
        # The two factors are about equal, so that neither overflows before the result does.
        upper = [self.whole(base, whole - whole // 2)] if whole else []
        lower = ([self.whole(base, whole // 2)] if whole > 1 else []) + roots
        if exponent >= 0:
            return self.product(upper + lower)
        if not upper or not lower or self.relaxed:
            return op(Op.DIV, self.number(1), self.product(upper + lower))
        # Scaling keeps the divisor finite and normal wherever its reciprocal is.
        is_large = op(Op.GT, op(Op.ABS, base), self.number(1))
        scale = op(Op.SELECT, is_large, self.number(base.type.eps / 4), self.number(4))
        return op(Op.DIV, scale, self.product([*upper, scale, self.product(lower)]))

    def whole(self, base: Value, count: int) -> Value:
        if count == 1:
            return base
        half = self.whole(base, count // 2)
        return self.product([half, half, base][: 2 + count % 2])

    def product(self, factors: list[Value]) -> Value:
        result = factors[0] if factors else self.number(1)
        for factor in factors[1:]:
            result = self.op(Op.MUL, result, factor)
        return result


def _cannot_be_negative(value: Value, depth: int = 6) -> bool:
    """Whether it is 0.0 or more, or NaN, as a sum of squares is."""
    if isinstance(value, Const):
        return math.copysign(1, value.value) > 0
    inst = value.source
    if inst is None or not depth:
        return False
    if inst.op in (Op.ABS, Op.EXP, Op.HYPOT) or (inst.op is Op.MUL and len(set(inst.args)) == 1):
        return True
    combines = inst.op in (Op.ADD, Op.MUL, Op.DIV, Op.SQRT)
    return combines and all(_cannot_be_negative(arg, depth - 1) for arg in inst.args)
