"""The reductions that add and multiply. Each takes elements in its accumulator's type."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from cubelet import language as cb
from cubelet.algorithms.reduce.reduction import HintedReduction, Hints
from cubelet.dtypes import DType
from cubelet.stdlib.floats import bias, rounded_sum, signed

_PLAIN = Hints(reads_index=False)
AVERAGING = Hints(reads_index=False, reads_count=True)
_COSTLY = Hints(reads_index=False, unroll=2)
_LARGEST_EXPONENT = 1 << 29
_HEADROOM = 8


def _add(a: Any, b: Any) -> Any:
    return a + b


def divide(total: Any, count: Any) -> Any:
    return cb.where(count == 0, math.nan, total / total.dtype(count))


def _zero_nan(value: Any, index: Any) -> Any:
    return cb.where(cb.isnan(value), 0, value)


def _is_nonzero_number(value: Any, index: Any) -> Any:
    return _zero_nan(value, index) != 0


def _counted(value: Any, index: Any) -> Any:
    return _zero_nan(value, index), value.dtype(not cb.isnan(value))


def _add_counted(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


def _divide_counted(counted: Any, count: Any) -> Any:
    return divide(*counted)


def _multiply(a: Any, b: Any) -> Any:
    return a * b


SUM = HintedReduction(0, _add, hints=_PLAIN)
CUMSUM = HintedReduction(-0.0, _add, hints=_PLAIN)  # The first element keeps even its sign.
# As in NumPy, an initial value of NaN is not skipped.
NANSUM = HintedReduction(0, _add, _zero_nan, hints=Hints(reads_index=False, lifts_initial=False))
NANSUM_OF_BOOLS = HintedReduction(False, cb.maximum, _is_nonzero_number, hints=_PLAIN)
NANMEAN = HintedReduction((0, 0), _add_counted, _counted, _divide_counted, _PLAIN)
INTEGER_PROD = HintedReduction(1, _multiply, hints=_PLAIN)


def mean(real: DType) -> HintedReduction:
    """`real` is the type in which a sum of integers is divided."""

    def finish(total: Any, count: Any) -> Any:
        return divide(total if total.dtype.is_float else real(total), count)

    return HintedReduction(0, _add, finish=finish, hints=AVERAGING)


def power_of_two(exponent: Any, dtype: Any) -> Any:
    return cb.bitcast(signed(dtype)(exponent + bias(dtype)) << dtype.mantissa_bits, dtype)


def scaled(value: Any, index: Any) -> Any:
    """`(m, e)` with `value == m * 2**e`, and `m` near 1 unless it is zero or not finite."""
    dtype = value.dtype
    field = cb.i32(cb.bitcast(value, signed(dtype)) >> dtype.mantissa_bits)
    exponent = min((field & (2 * bias(dtype) + 1)) - bias(dtype), bias(dtype) - 1)
    return value * power_of_two(-exponent, dtype), exponent


def bounded_exponent(exponent: Any) -> Any:
    return cb.clip(exponent, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)


def _multiply_scaled(a: Any, b: Any) -> Any:
    mantissa, carry = scaled(a[0] * b[0], None)
    return mantissa, bounded_exponent(a[1] + b[1] + carry)


def unscaled(pair: Any, count: Any) -> Any:
    mantissa, exponent = pair
    dtype = mantissa.dtype
    limit = bias(dtype) - 1
    half = cb.clip(exponent >> 1, -limit, limit)
    rest = cb.clip(exponent - half, -limit, limit)
    return mantissa * power_of_two(half, dtype) * power_of_two(rest, dtype)


# Plain partial products would overflow in one lane and be zero in another, and meet as NaN.
FLOAT_PROD = HintedReduction((1, 0), _multiply_scaled, scaled, unscaled, _COSTLY)


class Moments(NamedTuple):
    """The mean is `pivot + shift`. The pivot is an element, so differences from it are exact.

    Both are divided by `_HEADROOM`. So only `squares` can overflow, and they are finite unless an
    element is not.
    """

    size: Any
    pivot: Any
    shift: Any
    squares: Any
    """The sum of squared distances from the mean."""


def _moments(value: Any, index: Any) -> Moments:
    nothing = value.dtype(-0.0)  # Adding this changes no number, so compilers drop the addition.
    return Moments(value.dtype(1), value * (1 / _HEADROOM), nothing, nothing)


def _moments_unless_nan(value: Any, index: Any) -> Moments:
    pivot, size = _counted(value, index)
    return Moments(size, pivot * (1 / _HEADROOM), value.dtype(-0.0), value.dtype(-0.0))


def _merge_moments(a: Moments, b: Moments) -> Moments:
    size = a.size + b.size
    pivot = cb.where(a.size == 0, b.pivot, a.pivot)
    # A WebGPU driver would regroup a plain difference, and lose the shifts beside a pivot.
    gap = rounded_sum(b.pivot, -pivot) - (a.shift - b.shift)
    move = gap * (b.size / max(size, 1))
    spread = move * (a.size * _HEADROOM**2) * gap
    return Moments(size, pivot, a.shift + move, a.squares + b.squares + spread)


def variance(ddof: float, root: bool, skip_nan: bool) -> HintedReduction:
    def finish(moments: Moments, count: Any) -> Any:
        freedom = max(moments.size - ddof, 0)
        undefined = freedom == 0 and (skip_nan or moments.squares == 0)
        defined = cb.isfinite(moments.pivot + moments.shift) and not undefined
        result = cb.where(defined, moments.squares / freedom, math.nan)
        return cb.sqrt(result) if root else result

    lift = _moments_unless_nan if skip_nan else _moments
    return HintedReduction(Moments(0, 0, 0, 0), _merge_moments, lift, finish, _PLAIN)


def _exponential(value: Any, index: Any) -> Any:
    """`(m, s)` stands for `(1 + s) * exp(m)`. The 1 is kept apart, or a small `s` would be lost."""
    return value, value.dtype(0)


def _add_exponentials(a: Any, b: Any) -> Any:
    scale = cb.exp(cb.where(a[0] == b[0], 0, -abs(a[0] - b[0])))
    larger, smaller = cb.where(a[0] > b[0], a[1], b[1]), cb.where(a[0] > b[0], b[1], a[1])
    return max(a[0], b[0]), larger + (1 + smaller) * scale


def _logarithm(exponential: Any, count: Any) -> Any:
    return exponential[0] + cb.log1p(max(exponential[1], 0))


LOGSUMEXP = HintedReduction((-math.inf, -1), _add_exponentials, _exponential, _logarithm, _COSTLY)
