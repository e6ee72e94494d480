"""`exp` and the functions that are built on it.

Each writes its argument as `n log(2) + r` with `n` whole, evaluates a polynomial in the small `r`,
and builds `2^n` from bits. NaN passes through the polynomial, so it needs no test.
"""

from __future__ import annotations

import math
from typing import Any

from cubelet.dtypes import DType, f32, f64
from cubelet.frontend import func
from cubelet.language import bitcast, copysign, where
from cubelet.stdlib.coefficients import (
    COSH,
    ERF,
    ERFC,
    EXP,
    EXP2,
    EXPM1,
    LN2,
    LN2_PARTS,
    LOG2_E,
    SINH,
)
from cubelet.stdlib.floats import (
    at_least,
    at_most,
    bias,
    head,
    is_relaxed,
    mad,
    nearest_whole,
    polynomial,
    rounded_sum,
    times_sign,
)

_ERF_IS_ONE = {f32: 4.0, f64: 6.0}
_ERFC_IS_ZERO = {f32: 10.1, f64: 27.3}


def highest_power(dtype: DType) -> float:
    """A power of two that just overflows."""
    return bias(dtype) + 1.25


def lowest_power(dtype: DType) -> float:
    """The power of two below which a result rounds to 0."""
    return -float(bias(dtype) + dtype.mantissa_bits)


@func
def power_of_two(biased: Any, dtype: DType) -> Any:
    """`2^n`, given an integer whose low bits are `n + bias`."""
    return bitcast(biased << dtype.mantissa_bits, dtype)


@func
def scaled(x: Any, twice_biased: Any) -> Any:
    """`x * 2^n`, given `n + 2 bias`. Two steps reach both infinity and the subnormals."""
    half = twice_biased >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(twice_biased - half, x.dtype)


@func
def _remainder(x: Any, n: Any) -> Any:
    high, low = LN2_PARTS[x.dtype]
    return mad(n, -low, mad(n, -high, x))


@func
def scaled_series(slope: Any, r: Any, twice_biased: Any) -> Any:
    """`scaled(1 + slope * r, ...)`, with a shorter wait for `slope`."""
    half = twice_biased >> 1
    first = power_of_two(half, r.dtype)
    return mad(slope, r * first, first) * power_of_two(twice_biased - half, r.dtype)


@func
def _relaxed_exp(x: Any, series: Any, log_of_two: float) -> Any:
    """A power, given the logarithm of 2 in its base. The smallest results become 0."""
    top = bias(x.dtype)
    clamped = at_least(at_most(x, highest_power(x.dtype) * log_of_two), (1 - top) * log_of_two)
    n, exponent = nearest_whole(clamped, 1 / log_of_two, top - 1)
    r = mad(n, -log_of_two, clamped)
    # 2^n itself can overflow where the result does not.
    return mad(polynomial(series, r), r + r, 2.0) * power_of_two(exponent, x.dtype)


@func
def exp(x: Any) -> Any:
    if is_relaxed():
        return _relaxed_exp(x, EXP, LN2)
    clamped = at_most(x, highest_power(x.dtype) * LN2)
    n, exponent = nearest_whole(clamped, LOG2_E, 2 * bias(x.dtype))
    r = _remainder(clamped, n)
    result = scaled_series(polynomial(EXP, r), r, exponent)
    # A clamp would make -inf underflow in the multiplier, which costs x86 a hundred cycles.
    return where(x < lowest_power(x.dtype) * LN2, 0.0, result)


@func
def exp2(x: Any) -> Any:
    if is_relaxed():
        return _relaxed_exp(x, EXP2, 1.0)
    clamped = at_most(x, highest_power(x.dtype))
    n, exponent = nearest_whole(clamped, 1.0, 2 * bias(x.dtype))
    r = clamped - n
    result = scaled_series(polynomial(EXP2, r), r, exponent)
    return where(x < lowest_power(x.dtype), 0.0, result)


@func
def _small_expm1(r: Any) -> Any:
    return mad(r * r, polynomial(EXPM1, r), r)


@func
def expm1(x: Any) -> Any:
    dtype = x.dtype
    clamped = at_least(at_most(x, highest_power(dtype) * LN2), math.log(dtype.eps / 16))
    n, exponent = nearest_whole(clamped, LOG2_E, bias(dtype) - 1)
    half = power_of_two(exponent, dtype)  # 2^n itself can overflow where the result does not.
    result = 2.0 * mad(half, _small_expm1(_remainder(clamped, n)), rounded_sum(half, -0.5))
    return where(abs(x) < dtype.eps / 4, x, result)


@func
def _saturating_expm1(x: Any) -> Any:
    """`expm1` of a moderate `x`, for callers whose result hardly depends on it once it is large."""
    n, exponent = nearest_whole(x, LOG2_E, bias(x.dtype))
    power = power_of_two(exponent, x.dtype)
    return mad(power, _small_expm1(mad(n, -LN2, x)), rounded_sum(power, -1.0))


@func
def tanh(x: Any) -> Any:
    a = at_most(abs(x), math.log(16 / x.dtype.eps) / 2)
    grown = _saturating_expm1(a + a)
    return times_sign(grown / (grown + 2.0), x)


@func
def erf(x: Any) -> Any:
    a = at_most(abs(x), _ERF_IS_ONE[x.dtype])
    return copysign(_saturating_expm1(-mad(a, polynomial(ERF, a), a)), x)


@func
def erfc(x: Any) -> Any:
    dtype = x.dtype
    a = at_most(abs(x), _ERFC_IS_ZERO[dtype])
    # Rounding a * a would cost hundreds of ulp, so the exponent is kept in two parts.
    leading = head(a)
    high, low = -leading * leading, (leading - a) * (leading + a)
    n, exponent = nearest_whole(high + low, LOG2_E, 2 * bias(dtype))
    r = _remainder(high, n) + low
    inverse = 1.0 / (a + 3.0)
    factor = polynomial(ERFC, (a - 3.0) * inverse) * inverse
    tail = scaled(mad(factor * r, polynomial(EXP, r), factor), exponent)
    tail = where(a >= _ERFC_IS_ZERO[dtype], 0.0, where(a < dtype.eps / 8, 1.0, tail))
    return where(x < 0, 2.0 - tail, tail)


@func
def _hyperbolic(x: Any, sign: float) -> Any:
    """`(exp(a) + sign * exp(-a)) / 2` for `a = abs(x)`, by the addition formulas."""
    dtype = x.dtype
    a = at_most(abs(x), (highest_power(dtype) + 1) * LN2)
    n, exponent = nearest_whole(a, LOG2_E, 2 * bias(dtype))
    r = _remainder(a, n)
    square = r * r
    sinh_r = mad(r * square, polynomial(SINH, square), r)
    cosh_r_less_one = square * polynomial(COSH, square)
    _, decay = nearest_whole(at_most(n, dtype.mantissa_bits), -2.0, bias(dtype) - 1)
    mirror = sign * power_of_two(decay, dtype)
    even, odd = 0.5 + mirror, 0.5 - mirror
    return scaled(mad(odd, sinh_r, even * cosh_r_less_one) + even, exponent)


@func
def sinh(x: Any) -> Any:
    return where(abs(x) < x.dtype.eps, x, times_sign(_hyperbolic(x, -1.0), x))


@func
def cosh(x: Any) -> Any:
    return _hyperbolic(x, 1.0)
