"""The parts of a float, and the few steps that every maths function is built from.

The functions of `stdlib` are accurate whether or not `MUL_ADD` fuses. They rely on its result being
rounded where it stands: a target may not merge it with the sums around it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cubelet.dtypes import DType, integer_type
from cubelet.frontend import func
from cubelet.ir import Op
from cubelet.language import bitcast, intrinsic, isnan, where
from cubelet.language.context import current


def unsigned(dtype: DType) -> DType:
    return integer_type(dtype.bits, signed=False)


def signed(dtype: DType) -> DType:
    return integer_type(dtype.bits, signed=True)


def bias(dtype: DType) -> int:
    """The exponent field of 1.0, which is also the largest exponent."""
    return (1 << (dtype.bits - dtype.mantissa_bits - 2)) - 1


def sign_mask(dtype: DType) -> int:
    return 1 << (dtype.bits - 1)


def fraction_mask(dtype: DType) -> int:
    return (1 << dtype.mantissa_bits) - 1


def infinity_bits(dtype: DType) -> int:
    return (2 * bias(dtype) + 1) << dtype.mantissa_bits


def is_relaxed() -> bool:
    """Whether `fastmath` allows an error of about 1e-5 in `f32`, and of 1e-13 in `f64`."""
    return current().builder.program.fastmath


@func
def bits(x: Any) -> Any:
    return bitcast(x, unsigned(x.dtype))


@func
def magnitude_bits(x: Any) -> Any:
    """The bits of `abs(x)`. They are ordered as the floats are, with NaN above infinity."""
    return bits(x) & (sign_mask(x.dtype) - 1)


@func
def sign_bit(x: Any) -> Any:
    """Whether `x` is negative, counting -0.0."""
    return bitcast(x, signed(x.dtype)) < 0


@func
def times_sign(x: Any, other: Any) -> Any:
    """`x`, negated if the top bit of `other` is set."""
    return bitcast(bits(x) ^ (bits(other) & sign_mask(x.dtype)), x.dtype)


@func
def head(x: Any) -> Any:
    """The leading half of the digits of `x`. The product of two heads is exact."""
    dropped = x.dtype.mantissa_bits // 2 + 1
    return bitcast(bits(x) >> dropped << dropped, x.dtype)


@func
def mad(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused if that is fast."""
    return intrinsic(Op.MUL_ADD, a, b, c)


@func
def rounded_sum(a: Any, b: Any) -> Any:
    """`a + b`, for use where its rounding is the point."""
    return intrinsic(Op.MUL_ADD, a, 1.0, b)


@func
def polynomial(coefficients: Mapping[Any, tuple[float, ...]], x: Any, full: bool = False) -> Any:
    """Under `fastmath` it has fewer terms, unless it must be `full`."""
    key = (x.dtype, "short")
    terms = coefficients[key if key in coefficients and is_relaxed() and not full else x.dtype]
    return _pairwise(terms, x)


@func
def _pairwise(terms: Any, x: Any) -> Any:
    """Estrin's scheme. Horner's saves a few products, but each of its steps waits for the last."""
    if len(terms) <= 3:
        total = terms[-1]
        for term in terms[-2::-1]:
            total = mad(total, x, term)
        return total
    pairs = [mad(terms[k + 1], x, terms[k]) for k in range(0, len(terms) - 1, 2)]
    return _pairwise((*pairs, *terms[2 * len(pairs) :]), x * x)


@func
def nearest_whole(x: Any, factor: Any, offset: int = 0) -> tuple[Any, Any]:
    """The whole `n` nearest `x * factor`, and an integer whose low bits are `n + offset`."""
    # Floats of this size are one apart, so the sum rounds and leaves the answer in its low bits.
    shifter = 1.5 / x.dtype.eps + offset
    shifted = mad(x, factor, shifter)
    return shifted - shifter, bits(shifted)


@func
def at_most(x: Any, limit: Any) -> Any:
    """The lesser of the two, keeping a NaN in `x`. Unlike `min`, it is one instruction."""
    return where(x > limit, limit, x)


@func
def at_least(x: Any, limit: Any) -> Any:
    return where(x < limit, limit, x)


@func
def copysign(x: Any, y: Any) -> Any:
    return bitcast(magnitude_bits(x) | (bits(y) & sign_mask(y.dtype)), x.dtype)


@func
def is_inf(x: Any) -> Any:
    return magnitude_bits(x) == infinity_bits(x.dtype)


@func
def is_finite(x: Any) -> Any:
    return magnitude_bits(x) < infinity_bits(x.dtype)


@func
def sign(x: Any) -> Any:
    unit = where(magnitude_bits(x) == 0, 0.0, times_sign(x.dtype(1), x))
    return where(isnan(x), x, unit)
