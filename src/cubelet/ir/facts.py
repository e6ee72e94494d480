"""What a program takes for granted of a launch's extents and strides."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cubelet.ir.ops import Op

Formula = int | tuple[Any, ...]
"""A constant; `(k,)` for the parameter at that place; or an operation and its operands."""

MEANINGS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.FLOOR_DIV: lambda a, b: a // b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
    Op.LT: operator.lt,
    Op.SELECT: lambda condition, a, b: a if condition else b,
}
"""The operations that a formula may have: those that slices and shapes are worked out with."""


class Fact(NamedTuple):
    """A formula of the parameters lies between `low` and `high`."""

    formula: Formula
    low: float
    high: float

    def holds(self, parameters: Sequence[Any]) -> bool:
        return bool(self.low <= evaluate(self.formula, parameters) <= self.high)


def evaluate(formula: Formula, parameters: Sequence[Any]) -> Any:
    if isinstance(formula, int):
        return formula
    first, *operands = formula
    if not operands:
        return parameters[first]
    return MEANINGS[first](*(evaluate(operand, parameters) for operand in operands))
