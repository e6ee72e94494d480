"""The exponent of a float, scaling by a power of two, and the step to the next float."""

from __future__ import annotations

from typing import Any

from cubelet.dtypes import i32
from cubelet.frontend import func
from cubelet.language import bitcast, clip, isfinite, isnan, where
from cubelet.stdlib.exponentials import power_of_two
from cubelet.stdlib.floats import bias, bits, magnitude_bits, sign_mask, signed


@func
def exponent(x: Any) -> Any:
    dtype, places = x.dtype, x.dtype.mantissa_bits
    is_subnormal = magnitude_bits(x) < 1 << places
    normal = magnitude_bits(where(is_subnormal, x * 2.0**places, x))
    found = i32(normal >> places) - (bias(dtype) - 1) - i32(is_subnormal) * places
    return where(isfinite(x) & (normal != 0), dtype(found), 0.0)


@func
def ldexp(x: Any, n: Any) -> Any:
    """Three factors reach from any float to any other.

    A step down stops a whole mantissa short of the subnormals, so only the last product rounds.
    """
    dtype, top = x.dtype, bias(x.dtype)
    left = signed(dtype)(i32(clip(n, -4.0 * top, 4.0 * top)))
    for _ in (0, 1):
        down = where(left < 1 - top, signed(dtype)(2 - top + dtype.mantissa_bits), 0)
        step = where(left > top, top, down)
        x *= power_of_two(step + top, dtype)
        left -= step
    return x * power_of_two(clip(left, 1 - top, top) + top, dtype)


@func
def nextafter(x: Any, y: Any) -> Any:
    same_sign = (bits(x) ^ bits(y)) & sign_mask(x.dtype) == 0
    grows = same_sign & (magnitude_bits(y) > magnitude_bits(x))
    from_zero = bits(y) & sign_mask(x.dtype) | 1
    moved = where(magnitude_bits(x) == 0, from_zero, where(grows, bits(x) + 1, bits(x) - 1))
    is_there = (bits(x) == bits(y)) | (magnitude_bits(x) | magnitude_bits(y) == 0)
    return where(isnan(x), x, where(isnan(y) | is_there, y, bitcast(moved, x.dtype)))
