"""Arithmetic on typed constants, so that `cb.i32(4) * 2` stays a compile-time value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from cubelet.dtypes import bool_
from cubelet.ir import Const, Form, Op, const

# Python's floats have over twice the digits of an f32, so rounding their result again is exact.
_ANY: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.ABS: abs,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
}
_INTEGER: dict[Op, Callable[..., Any]] = _ANY | {
    Op.FLOOR_DIV: lambda a, b: a // b if b else 0,
    Op.MOD: lambda a, b: a % b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.NOT: lambda a: not a if isinstance(a, bool) else ~a,
    Op.SHL: lambda a, n: a << n if 0 <= n < 64 else 0,
    Op.SHR: lambda a, n: a >> (n if 0 <= n < 64 else 64),
}


def fold(op: Op, operands: Sequence[Const]) -> Const | None:
    """The result of `op`, or `None` if it is left to the device."""
    dtype, numbers = operands[0].type, [operand.value for operand in operands]
    rule = (_ANY if dtype.is_float else _INTEGER).get(op)
    if op is Op.DIV and numbers[1]:
        rule = operator.truediv
    return None if rule is None else const(bool_ if op.form is Form.TEST else dtype, rule(*numbers))
