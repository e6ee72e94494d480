"""The adjoint of each operation on one unit's floats.

A cotangent of zero gives zero, even where the derivative is infinite or NaN. That is what keeps a
value that a `where` or a branch has dropped out of the gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from cubelet.frontend.entry import inline
from cubelet.ir import Builder, Const, Inst, Op, Value, const
from cubelet.ir.marks import gradient_type
from cubelet.stdlib.digamma import digamma

STEPS = frozenset({Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.FLOOR_DIV, Op.SIGN, Op.EXPONENT})
"""The operations whose results are floats that change only in steps."""
_PRODUCTS = (Op.MUL, Op.FMA, Op.MUL_ADD)


@dataclass(frozen=True)
class Term:
    """A value with Python's operators, which emit IR."""

    b: Builder
    value: Value
    relaxed: bool

    def of(self, op: Op, *operands: Term | float) -> Term:
        """`op` of this and the operands."""
        values = [self.like(operand).value for operand in operands]
        relaxed = self.relaxed and op not in (Op.EQ, Op.LT)
        return Term(self.b, self.b.op(op, self.value, *values, relaxed=relaxed), self.relaxed)

    def like(self, number: Term | float) -> Term:
        if isinstance(number, Term):
            return number
        return Term(self.b, const(self.value.type, number), self.relaxed)

    def unless(self, condition: Term, otherwise: Term | float = 0) -> Term:
        chosen = self.b.op(Op.SELECT, condition.value, self.like(otherwise).value, self.value)
        return Term(self.b, chosen, self.relaxed)

    @property
    def is_zero(self) -> Term:
        return self.of(Op.EQ, 0)

    def __add__(self, other: Term | float) -> Term:
        return self.of(Op.ADD, other)

    def __sub__(self, other: Term | float) -> Term:
        return self.of(Op.SUB, other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.of(Op.MUL, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.of(Op.DIV, other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.of(Op.NEG)


@dataclass(frozen=True)
class _Primal:
    """An operation's operands `x` and `y`, and its result `r`. Each is fetched only if used."""

    inst: Inst
    fetch: Callable[[Value], Term]

    @property
    def x(self) -> Term:
        return self.fetch(self.inst.args[0])

    @property
    def y(self) -> Term:
        return self.fetch(self.inst.args[1])

    @property
    def r(self) -> Term:
        return self.fetch(self.inst.results[0])


def _power_by_base(p: _Primal) -> Term:
    if not isinstance(exponent := p.y.value, Const):
        return (p.y * p.x.of(Op.POW, p.y - 1)).unless(p.y.is_zero)
    if exponent.value in (0, 1):
        return p.y
    return p.y * (p.x if exponent.value == 2 else p.x.of(Op.POW, exponent.value - 1))


def _angle_by(leg: Term, p: _Primal) -> Term:
    length = p.x.of(Op.HYPOT, p.y)
    return (leg / length / length).unless(length.is_zero)


def _root_of_complement(x: Term) -> Term:
    return ((1 - x) * (x + 1)).of(Op.SQRT)


def _gaussian(x: Term) -> Term:
    return (-(x * x)).of(Op.EXP) * (2 / math.sqrt(math.pi))


def _digamma(x: Term) -> Term:
    return Term(x.b, inline(x.b, digamma, [x.value]), x.relaxed)


def _sign_bit(x: Term) -> Term:
    return x.like(1).of(Op.COPYSIGN, x)


_PARTIALS: dict[Op, tuple[Callable[[_Primal], Term], ...]] = {
    **dict.fromkeys(_PRODUCTS, (lambda p: p.y, lambda p: p.x)),
    Op.DIV: (lambda p: 1 / p.y, lambda p: -(p.r * (1 / p.y))),
    Op.MOD: (lambda p: p.y.like(1), lambda p: -p.x.of(Op.FLOOR_DIV, p.y)),
    Op.FMOD: (lambda p: p.y.like(1), lambda p: ((p.r - p.x) / p.y).of(Op.RINT)),
    Op.POW: (_power_by_base, lambda p: (p.r * p.x.of(Op.LOG)).unless(p.x.is_zero)),
    Op.ABS: (lambda p: p.x.of(Op.SIGN),),
    Op.COPYSIGN: (lambda p: _sign_bit(p.x) * _sign_bit(p.y),),
    Op.SQRT: (lambda p: 0.5 / p.r,),
    Op.RSQRT: (lambda p: p.r * p.r * p.r * -0.5,),
    Op.CBRT: (lambda p: (1 / 3) / (p.r * p.r),),
    Op.HYPOT: (
        lambda p: (p.x / p.r).unless(p.r.is_zero),
        lambda p: (p.y / p.r).unless(p.r.is_zero),
    ),
    Op.EXP: (lambda p: p.r,),
    Op.EXP2: (lambda p: p.r * math.log(2),),
    Op.EXPM1: (lambda p: p.x.of(Op.EXP),),
    Op.LOG: (lambda p: 1 / p.x,),
    Op.LOG2: (lambda p: (1 / math.log(2)) / p.x,),
    Op.LOG10: (lambda p: (1 / math.log(10)) / p.x,),
    Op.LOG1P: (lambda p: 1 / (p.x + 1),),
    Op.SIN: (lambda p: p.x.of(Op.COS),),
    Op.COS: (lambda p: -p.x.of(Op.SIN),),
    Op.TAN: (lambda p: p.r * p.r + 1,),
    Op.ASIN: (lambda p: 1 / _root_of_complement(p.x),),
    Op.ACOS: (lambda p: -1 / _root_of_complement(p.x),),
    Op.ATAN: (lambda p: 1 / (p.x * p.x + 1),),
    Op.ATAN2: (lambda p: _angle_by(p.y, p), lambda p: _angle_by(-p.x, p)),
    Op.SINH: (lambda p: p.x.of(Op.COSH),),
    Op.COSH: (lambda p: p.x.of(Op.SINH),),
    Op.TANH: (lambda p: (1 - p.r) * (p.r + 1),),
    Op.ASINH: (lambda p: 1 / p.x.of(Op.HYPOT, 1),),
    Op.ACOSH: (lambda p: 1 / ((p.x - 1).of(Op.SQRT) * (p.x + 1).of(Op.SQRT)),),
    Op.ATANH: (lambda p: 1 / ((1 - p.x) * (p.x + 1)),),
    Op.ERF: (lambda p: _gaussian(p.x),),
    Op.ERFC: (lambda p: -_gaussian(p.x),),
    Op.GAMMA: (lambda p: p.r * _digamma(p.x),),
    Op.LGAMMA: (lambda p: _digamma(p.x),),
}
"""The derivative by each operand, unless `pull_back` has a shorter way."""


def pull_back(
    b: Builder, inst: Inst, place: int, cotangent: Value, primal: Callable[[Value], Value]
) -> Value | None:
    """What the result's cotangent adds to that of the operand at `place`. None for zero."""

    def fetch(value: Value) -> Term:
        return Term(b, primal(value), inst.relaxed)

    op, g, p = inst.op, Term(b, cotangent, inst.relaxed), _Primal(inst, fetch)
    match op, place:
        case (Op.ADD, _) | (Op.SUB | Op.NEXTAFTER, 0) | (Op.FMA | Op.MUL_ADD, 2):
            return cotangent
        case (Op.SUB | Op.NEG, _):
            return (-g).value
        case (Op.CAST, _):
            return b.cast(cotangent, gradient_type(inst.args[0].type))
        case (Op.SELECT, _):
            return (g.like(0).unless(p.x, g) if place == 1 else g.unless(p.x)).value
        case (Op.MIN | Op.MAX, _):
            low, high = (p.x, p.y) if (op is Op.MIN) == (place == 0) else (p.y, p.x)
            tied = g.like(0).unless(low.of(Op.EQ, high), g * 0.5)
            return tied.unless(low.of(Op.LT, high), g).value
        case (Op.LDEXP, 0):
            return g.of(Op.LDEXP, p.y).value
        case (Op.LDEXP | Op.NEXTAFTER | Op.COPYSIGN, 1):
            return None
        case (Op.DIV, 0) if _is_ordinary(inst.args[1]):
            return (g / p.y).value
    partial = _PARTIALS[op][place](p)
    if _is_ordinary(partial.value):
        return (g * partial).value
    if _is_square(inst):  # So that a length has the subgradient 0 at the origin, and not NaN.
        return (g.unless(p.x.is_zero) * partial.unless(g.is_zero)).value
    return (g * partial.unless(g.is_zero)).value


def _is_ordinary(value: Value) -> bool:
    return isinstance(value, Const) and 0 < abs(value.value) < math.inf


def _is_square(inst: Inst) -> bool:
    if inst.op is Op.POW:
        return isinstance(inst.args[1], Const) and inst.args[1].value > 1
    return inst.op in _PRODUCTS and inst.args[0] is inst.args[1]
