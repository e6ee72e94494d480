"""Powers and roots of floats."""

from __future__ import annotations

import math
from typing import Any

from cubelet.dtypes import f32
from cubelet.frontend import func
from cubelet.language import isfinite, isinf, rint, sqrt, unroll, where
from cubelet.stdlib.coefficients import (
    CBRT2,
    LN2,
    LOG2_E,
    POW_EXP2,
    POW_LOG,
    POW_LOG_PARTS,
    POW_LOG_WORDS,
    RCBRT,
)
from cubelet.stdlib.exponentials import (
    exp2,
    highest_power,
    lowest_power,
    power_of_two,
    scaled_series,
)
from cubelet.stdlib.floats import (
    bias,
    head,
    is_relaxed,
    mad,
    nearest_whole,
    polynomial,
    rounded_sum,
    sign_bit,
    times_sign,
)
from cubelet.stdlib.logarithms import log_near_one, split


@func
def _add_up(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """The head of a sum whose terms shrink, and the rest of it."""
    leading = head(a + b + c)
    return leading, rounded_sum(rounded_sum(a, -leading), b) + c


@func
def _precise_log2(m: Any) -> tuple[Any, Any]:
    """Two floats whose sum is `log2(m)` to a dozen more bits than one holds, for `m` near 1.

    It is a multiple of `3 atanh(s) = 3 s + s^3 + ...`, where `s = (m - 1) / (m + 1)`. The leading
    terms are products of heads, which are exact without a fused multiply.
    """
    f = rounded_sum(m, -1.0)
    inverse = 1.0 / (m + 1.0)
    s = f * inverse
    s_head, f_head = head(s), head(f)
    s_tail = mad(s_head, f_head - f, mad(s_head, -f_head, mad(s_head, -2.0, f))) * inverse
    square_head = head(s_head * s_head)
    cube_tail = mad(s_head, s_head, -square_head) * s_head + 3.0 * s_tail * s_head * s
    square = s * s
    rest = mad(square * square * s, polynomial(POW_LOG, square), mad(s_tail, 3.0, cube_tail))
    leading, tail = _add_up(3.0 * s_head, square_head * s_head, rest)
    high, low = POW_LOG_PARTS[m.dtype]
    return leading * high, mad(leading, low, tail * (high + low))


@func
def power(x: Any, y: Any) -> Any:
    if is_relaxed():
        return _relaxed_power(x, y)
    m, e = split(abs(x))
    log_high, log_low = _precise_log2(m)
    log_head, log_tail = _add_up(e, log_high, log_low)
    y_head = head(y)
    estimate = y * (e + log_high + log_low)
    n, exponent = nearest_whole(estimate, 1.0, 2 * bias(x.dtype))
    r = mad(y_head, log_head, -n) + mad(y - y_head, log_head, y * log_tail)
    return _of_any_base(_exp2_in_parts(estimate, r, exponent), x, y)


@func
def fused_power(x: Any, y: Any) -> Any:
    """`power` where `mad` fuses, and so gives the rounding error of a product in one step."""
    if is_relaxed():
        return _relaxed_power(x, y)
    m, e = split(abs(x))
    f, inverse = m - 1.0, 1.0 / (m + 1.0)
    s = f * inverse
    s_tail = mad(-s, f, mad(s, -2.0, f)) * inverse
    square = s * s
    cube = square * s
    # The series of `_precise_log2`: its leading part, and all that this leaves out.
    leading = mad(s, 3.0, cube)
    lost = mad(mad(s, s, -square), s, mad(square, s, -cube)) + (mad(s, 3.0, -leading) + cube)
    lost = mad(s_tail, mad(square, 3.0, 3.0), lost)
    tail = mad(square * cube, polynomial(POW_LOG, square), lost)
    high, low = POW_LOG_WORDS[x.dtype]
    log_head = mad(leading, high, e)
    log_tail = mad(tail, high, mad(leading, low, mad(leading, high, e - log_head)))
    log = mad(tail, high, log_head)
    n, exponent = nearest_whole(y, log, 2 * bias(x.dtype))
    r = mad(y, log_tail, mad(y, log_head, -n))
    return _of_any_base(_exp2_in_parts(y * log, r, exponent), x, y)


@func
def _relaxed_power(x: Any, y: Any) -> Any:
    m, e = split(abs(x))
    return _of_any_base(exp2(y * mad(log_near_one(m, full=True), LOG2_E, e)), x, y)


@func
def _exp2_in_parts(estimate: Any, r: Any, exponent: Any) -> Any:
    """`2^(n + r)`, where `estimate` is about `n + r`, and `exponent` is as for `scaled`."""
    result = scaled_series(mad(polynomial(POW_EXP2, r), r, LN2), r, exponent)
    result = where(estimate > highest_power(r.dtype), math.inf, result)
    return where(estimate < lowest_power(r.dtype), 0.0, result)


@func
def _of_any_base(result: Any, x: Any, y: Any) -> Any:
    """`x ** y`, given 2 to the power of `y * log2(abs(x))`."""
    if sign_bit(x):
        a = abs(x)
        whole = rint(y) == y
        result = where(whole & (a == 1.0), 1.0, result)
        result = where(whole & (rint(0.5 * y) != 0.5 * y), -result, result)
        result = where(~whole & (a > 0) & isfinite(a), math.nan, result)
    return where((y == 0) | (x == 1.0), 1.0, result)


@func
def rsqrt(x: Any) -> Any:
    return 1.0 / sqrt(x)


@func
def cbrt(x: Any) -> Any:
    dtype = x.dtype
    m, e = split(abs(x))
    third, exponent = nearest_whole(e, 1 / 3, bias(dtype))
    spare = mad(third, -3.0, e)
    cube = where(spare > 0, 2.0 * m, where(spare < 0, 0.5 * m, m))
    inverse = polynomial(RCBRT, m)
    inverse = where(spare > 0, inverse * (1 / CBRT2), where(spare < 0, inverse * CBRT2, inverse))
    root, slope = cube * inverse * inverse, inverse * inverse * (1 / 3)
    for _ in unroll(range(2 if dtype is f32 else 3)):  # Newton's method, keeping the first slope.
        root = mad(mad(root * root, -root, cube), slope, root)
    return where(isfinite(e), times_sign(root * power_of_two(exponent, dtype), x), x)


@func
def hypot(x: Any, y: Any) -> Any:
    dtype = x.dtype
    size = abs(x) + abs(y)
    limit, step = 2.0 ** (bias(dtype) * 3 // 8), dtype(2.0 ** (bias(dtype) * 3 // 4))
    huge, tiny = size > limit, size < 1 / limit
    scale = where(huge, 1 / step, where(tiny, step, 1.0))
    a, b = x * scale, y * scale
    length = sqrt(mad(a, a, b * b)) * where(huge, step, where(tiny, 1 / step, 1.0))
    return where(isinf(x) | isinf(y), math.inf, length)
