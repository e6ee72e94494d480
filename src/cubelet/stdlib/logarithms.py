"""`log` and the functions that are built on it."""

from __future__ import annotations

import math
from typing import Any

from cubelet.dtypes import f32, i32
from cubelet.frontend import func
from cubelet.language import bitcast, copysign, sqrt, where
from cubelet.stdlib.coefficients import (
    LN2,
    LOG1P,
    LOG2_E,
    LOG10_2_PARTS,
    LOG10_E,
    LOG_RATIO,
    SQRT_HALF,
)
from cubelet.stdlib.floats import (
    bias,
    bits,
    fraction_mask,
    infinity_bits,
    mad,
    magnitude_bits,
    polynomial,
    rounded_sum,
    signed,
)


@func
def _split_normal(x: Any) -> tuple[Any, Any]:
    dtype, places = x.dtype, x.dtype.mantissa_bits
    lowest = ((bias(dtype) - 2) << places) + int(2 * SQRT_HALF / dtype.eps)
    above = bitcast(x, signed(dtype)) - lowest
    return bitcast((above & fraction_mask(dtype)) + lowest, dtype), dtype(i32(above >> places))


@func
def split(x: Any) -> tuple[Any, Any]:
    """The `m` within a factor `sqrt(2)` of 1, and the whole `e`, for which `x = m * 2^e`.

    If `x` is not positive and finite, `e` is its logarithm, so special values need no other test.
    """
    dtype, smallest = x.dtype, 1 << x.dtype.mantissa_bits
    m, e = _split_normal(x)
    if bits(x) - smallest >= infinity_bits(dtype) - smallest:
        m, e = _split_normal(x * float(smallest))
        e = where(bits(x) < smallest, e - dtype.mantissa_bits, math.nan)
        e = where(bits(x) == infinity_bits(dtype), math.inf, e)
        e = where(magnitude_bits(x) == 0, -math.inf, e)
    return m, e


@func
def log_near_one(m: Any, full: bool = False) -> Any:
    f = m - 1.0
    if m.dtype is f32:
        return mad(f * f, polynomial(LOG1P, f, full), f)
    # Without the division, f64 would need three times the terms. Note that 2 s = f - s f.
    s = f / (m + 1.0)
    square = s * s
    return mad(s, mad(square, polynomial(LOG_RATIO, square, full), -f), f)


@func
def log(x: Any) -> Any:
    m, e = split(x)
    return mad(e, LN2, log_near_one(m))


@func
def log2(x: Any) -> Any:
    m, e = split(x)
    return mad(log_near_one(m), LOG2_E, e)


@func
def log10(x: Any) -> Any:
    m, e = split(x)
    # In two parts, so that a power of ten gives a whole number.
    high, low = LOG10_2_PARTS[x.dtype]
    return mad(e, high, mad(e, low, log_near_one(m) * LOG10_E))


@func
def log1p(x: Any) -> Any:
    total = rounded_sum(x, 1.0)
    lost = x - rounded_sum(total, -1.0)
    m, e = split(total)
    correction = where(abs(e) < x.dtype.mantissa_bits, lost / total, 0.0)
    return copysign(mad(e, LN2, log_near_one(m) + correction), x)


@func
def _log1p_or_log_of_twice(x: Any, a: Any) -> Any:
    """`log1p(x)`, where `x` nears `2 a` as `a` grows, and may have overflowed on the way."""
    huge = a > 1 / x.dtype.eps
    return log1p(where(huge, a, x)) + where(huge, x.dtype(LN2), 0.0)


@func
def asinh(x: Any) -> Any:
    a = abs(x)
    return copysign(_log1p_or_log_of_twice(a + a * a / (1.0 + sqrt(mad(a, a, 1.0))), a), x)


@func
def acosh(x: Any) -> Any:
    excess = where(x < 1.0, math.nan, x - 1.0)
    return _log1p_or_log_of_twice(excess + sqrt(mad(excess, excess, excess + excess)), x)


@func
def atanh(x: Any) -> Any:
    a = abs(x)
    return copysign(0.5 * log1p((a + a) / (1.0 - a)), x)
