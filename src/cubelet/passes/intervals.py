"""Interval arithmetic: the least and greatest results of each integer operation."""

from __future__ import annotations

from collections.abc import Callable

from cubelet.dtypes import DType
from cubelet.ir import Op

Interval = tuple[int, int]


def full_range(dtype: DType) -> Interval:
    return int(dtype.min), int(dtype.max)


def union(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def contains(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def evaluate(op: Op, dtype: DType, args: list[Interval]) -> Interval | None:
    """What `op` can give on integers or bools of `dtype`, before wrapping; `None` if unknown."""
    if op in (Op.SHL, Op.SHR, Op.RAW_SHL, Op.RAW_SHR) and not contains(
        (0, dtype.bits - 1), args[1]
    ):
        return None
    if op in (Op.POPCOUNT, Op.LEADING_ZEROS, Op.TRAILING_ZEROS):
        return 0, dtype.bits
    if op is Op.NOT:
        ones = -1 if dtype.is_signed else int(dtype.max)
        return ones - args[0][1], ones - args[0][0]
    rule = _RULES.get(op)
    return rule(*args) if rule else None


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    results = [function(x, y) for x in a for y in b]
    return min(results), max(results)


def _floor_div(a: Interval, b: Interval) -> Interval | None:
    if b[0] > 0:
        return _corners(int.__floordiv__, a, b)
    largest = max(-a[0], a[1])
    return (0 if a[0] >= 0 and b[0] >= 0 else -largest), largest


def _mod(a: Interval, b: Interval) -> Interval:
    high = max(b[1] - 1, 0)
    return min(b[0] + 1, 0), min(high, a[1]) if a[0] >= 0 else high


def _within_magnitude(a: Interval) -> Interval:
    largest = max(-a[0], a[1])
    return -largest, largest


def _and(a: Interval, b: Interval) -> Interval | None:
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else _bitwise(a, b)


def _bitwise(a: Interval, b: Interval) -> Interval:
    low, high = union(a, b)
    limit = 1 << max(high, ~low, 0).bit_length()
    return (0 if low >= 0 else -limit), limit - 1


def _less(a: Interval, b: Interval) -> Interval:
    return int(a[1] < b[0]), int(a[0] < b[1])


def _negated(truth: Interval) -> Interval:
    return 1 - truth[1], 1 - truth[0]


def _equal(a: Interval, b: Interval) -> Interval:
    return int(a == b and a[0] == a[1]), int(a[0] <= b[1] and b[0] <= a[1])


_RULES: dict[Op, Callable[..., Interval | None]] = {
    Op.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    Op.SUB: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    Op.MUL: lambda a, b: _corners(int.__mul__, a, b),
    Op.FLOOR_DIV: _floor_div,
    Op.MOD: _mod,
    Op.QUOT: lambda a, b: _floor_div(a, b) if a[0] >= 0 and b[0] > 0 else _within_magnitude(a),
    Op.REM: lambda a, b: _mod(a, b) if a[0] >= 0 and b[0] > 0 else _within_magnitude(a),
    Op.NEG: lambda a: (-a[1], -a[0]),
    Op.ABS: lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    Op.SIGN: lambda a: (-(a[0] < 0), 1),
    Op.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    Op.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    Op.AND: _and,
    Op.OR: _bitwise,
    Op.XOR: _bitwise,
    Op.SHL: lambda a, b: _corners(int.__lshift__, a, b),
    Op.RAW_SHL: lambda a, b: _corners(int.__lshift__, a, b),
    Op.SHR: lambda a, b: _corners(int.__rshift__, a, b),
    Op.RAW_SHR: lambda a, b: _corners(int.__rshift__, a, b),
    Op.LT: _less,
    Op.GT: lambda a, b: _less(b, a),
    Op.GE: lambda a, b: _negated(_less(a, b)),
    Op.LE: lambda a, b: _negated(_less(b, a)),
    Op.EQ: _equal,
    Op.NE: lambda a, b: _negated(_equal(a, b)),
    Op.PLANE_MIN: lambda a: a,
    Op.PLANE_MAX: lambda a: a,
}
