"""The conversions that hardware lacks, or defines otherwise."""

from __future__ import annotations

import functools
from typing import Any

from cubelet.dtypes import DType, bf16, f16, f32, i32, u16, u32
from cubelet.frontend import func
from cubelet.ir import Op
from cubelet.language import bitcast, intrinsic, isnan, where
from cubelet.stdlib.floats import (
    bias,
    bits,
    infinity_bits,
    magnitude_bits,
    rounded_sum,
    sign_mask,
)

_F16_STEP = 2.0**-24
"""The gap between subnormal halves."""


@functools.cache
def saturating(to: DType) -> Any:
    @func
    def to_integer(x: Any) -> Any:
        # Both limits are 0 or a power of two, so the float holds them exactly.
        low, high = float(to.min), float(to.max + 1)
        above = where(x > low, x, low)  # That is `low` for NaN.
        if to.bits <= x.dtype.mantissa_bits:
            inside = intrinsic(Op.RAW_CAST, where(above < to.max, above, to.max), to=to)
            return where(isnan(x), 0, inside) if to.is_signed else inside
        inside = intrinsic(Op.RAW_CAST, above, to=to)
        return where(isnan(x), 0, where(x >= high, to.max, inside))

    return to_integer


@func
def _round_off(word: Any, places: int) -> Any:
    """`word >> places`, to the nearest with ties to even."""
    return (word + ((1 << (places - 1)) - 1) + (word >> places & 1)) >> places


@func
def from_bf16(x: Any) -> Any:
    return bitcast(u32(bits(x)) << 16, f32)


@func
def to_bf16(x: Any) -> Any:
    # Rounding a NaN could carry it into the sign, or leave an infinity.
    quiet = bits(x) >> 16 | 1 << (bf16.mantissa_bits - 1)
    return bitcast(u16(where(isnan(x), quiet, _round_off(bits(x), 16))), bf16)


@func
def from_f16(x: Any) -> Any:
    word = u32(bits(x))
    magnitude = word & (sign_mask(f16) - 1)
    shifted = magnitude << (f32.mantissa_bits - f16.mantissa_bits)
    normal = shifted + ((bias(f32) - bias(f16)) << f32.mantissa_bits)
    subnormal = bits(f32(i32(magnitude)) * _F16_STEP)
    wide = where(magnitude < 1 << f16.mantissa_bits, subnormal, normal)
    wide = where(magnitude >= infinity_bits(f16), shifted | infinity_bits(f32), wide)
    return bitcast(wide | (word & sign_mask(f16)) << 16, f32)


@func
def to_f16(x: Any) -> Any:
    dtype, magnitude = x.dtype, magnitude_bits(x)
    rebias = (bias(dtype) - bias(f16)) << dtype.mantissa_bits
    normal = _round_off(magnitude - rebias, dtype.mantissa_bits - f16.mantissa_bits)
    # Floats of this size are one step apart, so the sum does the rounding.
    subnormal = bits(rounded_sum(abs(x), _F16_STEP / dtype.eps)) & (sign_mask(f16) - 1)
    is_subnormal = magnitude < rebias + (1 << dtype.mantissa_bits)
    half = where(is_subnormal, subnormal, min(normal, infinity_bits(f16)))
    half = where(isnan(x), infinity_bits(f16) | 1 << (f16.mantissa_bits - 1), half)
    return bitcast(u16(half | bits(x) >> (dtype.bits - 16) & sign_mask(f16)), f16)
