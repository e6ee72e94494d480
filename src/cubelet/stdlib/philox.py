"""Random numbers by Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

A number depends on its seed and counter alone, so there is no state to keep or to race on.
"""

from __future__ import annotations

import math
from typing import Any

from cubelet.dtypes import DType, f32, f64, i32, i64, u32, u64
from cubelet.errors import KernelCompileError
from cubelet.frontend import func
from cubelet.language import cos, log, mul_hi, sqrt, unroll
from cubelet.language.context import concrete
from cubelet.language.operands import as_number
from cubelet.language.promotion import show
from cubelet.language.scalar import describe, is_literal, kind_of

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _check(number: Any, name: str) -> None:
    kind = kind_of(number)
    if not (kind.is_integer if isinstance(kind, DType) else kind is int):
        raise KernelCompileError(f"The {name} must be an integer, not {describe(number)}.")
    if is_literal(number) and not i64.min <= number <= u64.max:
        raise KernelCompileError(f"The {name} has at most 64 bits, but this is {show(number)}.")


@func
def _words(number: Any, name: str) -> tuple[Any, Any]:
    """The low and high words of an integer as 64 bits, whatever the width of its type."""
    number = as_number(number)
    _check(number, name)
    return u32(number), u32(number >> 32)


@func
def philox(seed: Any, counter: Any) -> tuple[Any, Any, Any, Any]:
    """The four words of one block."""
    parts = tuple(counter) if isinstance(counter, (tuple, list)) else (counter,)
    key = _words(seed, "seed")
    # A block takes two parts. Those of a longer counter choose the key for the parts after them.
    for k in unroll(range(0, len(parts) - 2, 2)):
        key = _block(key, parts[k], parts[k + 1])[:2]
    first, second = (*parts[max(len(parts) - 1, 0) // 2 * 2 :], 0, 0)[:2]
    return _block(key, first, second)


@func
def _block(key: tuple[Any, Any], first: Any, second: Any) -> tuple[Any, Any, Any, Any]:
    (a, b), (c, d) = _words(first, "counter"), _words(second, "counter")
    key_low, key_high = key
    m, n = _MULTIPLIERS
    for _ in unroll(range(_ROUNDS)):
        a, b, c, d = mul_hi(c, n) ^ b ^ key_low, c * n, mul_hi(a, m) ^ d ^ key_high, a * m
        key_low, key_high = key_low + _KEY_STEPS[0], key_high + _KEY_STEPS[1]
    return a, b, c, d


def _float_type(dtype: Any) -> Any:
    chosen = concrete(dtype)
    if chosen not in (f32, f64):
        raise KernelCompileError(f"Random floats are f32 or f64, not {chosen}.\nCast the result.")
    return chosen


@func
def _fraction(high: Any, low: Any, dtype: Any) -> Any:
    """The leading bits of two words, as many as `dtype` holds exactly, as a number in [0, 1)."""
    leading = dtype(i32(high >> 8)) * 2.0**-24
    if dtype is f32:
        return leading
    return leading + f64(i32((high << 24 | low >> 8) >> 3)) * 2.0**-53


@func
def random_u32(seed: Any, counter: Any) -> Any:
    """32 random bits from Philox4x32-10, the same on every device.

    Parameters
    ----------
    seed : int
        Up to 64 bits.
    counter : int or tuple of int
        Such as `(cb.ABSOLUTE_POS, step)` or `cb.grid_index()`. One seed and counter always give the
        same number, so each draw needs a new counter.

    Raises
    ------
    KernelCompileError
        If the seed or a part of the counter is no integer of up to 64 bits.

    Examples
    --------
    >>> @cb.kernel
    ... def draw(x):
    ...     x[cb.ABSOLUTE_POS] = cb.random_u32(0, cb.ABSOLUTE_POS)
    >>> x = np.empty(2, np.uint32)
    >>> draw.forall(len(x))(x)
    >>> hex(x[0])
    '0x6627e8d5'
    """
    return philox(seed, counter)[0]


@func
def random_uniform(seed: Any, counter: Any, dtype: Any = float) -> Any:
    """A random number, uniform in `[0, 1)`.

    Parameters
    ----------
    seed : int
        Up to 64 bits.
    counter : int or tuple of int
        Such as `(cb.ABSOLUTE_POS, step)` or `cb.grid_index()`. One seed and counter always give the
        same number, so each draw needs a new counter.
    dtype : dtype
        `cb.f32` or `cb.f64`. The default is the working float.

    Raises
    ------
    KernelCompileError
        If the seed or a part of the counter is no integer of up to 64 bits.

    Examples
    --------
    >>> @cb.kernel
    ... def draw(x):
    ...     x[cb.ABSOLUTE_POS] = cb.random_uniform(0, cb.ABSOLUTE_POS)
    >>> x = np.empty(10_000, np.float32)
    >>> draw.forall(len(x))(x)
    >>> round(float(x.mean()), 1)
    0.5
    """
    high, low, _, _ = philox(seed, counter)
    return _fraction(high, low, _float_type(dtype))


@func
def random_normal(seed: Any, counter: Any, dtype: Any = float) -> Any:
    """A random number from the normal distribution with mean 0 and variance 1.

    Parameters
    ----------
    seed : int
        Up to 64 bits.
    counter : int or tuple of int
        Such as `(cb.ABSOLUTE_POS, step)` or `cb.grid_index()`. One seed and counter always give the
        same number, so each draw needs a new counter.
    dtype : dtype
        `cb.f32` or `cb.f64`. The default is the working float.

    Raises
    ------
    KernelCompileError
        If the seed or a part of the counter is no integer of up to 64 bits.

    Examples
    --------
    >>> @cb.kernel
    ... def draw(x):
    ...     x[cb.ABSOLUTE_POS] = cb.random_normal(0, cb.ABSOLUTE_POS)
    >>> x = np.empty(10_000, np.float32)
    >>> draw.forall(len(x))(x)
    >>> round(float(x.std()), 1)
    1.0
    """
    a, b, c, d = philox(seed, counter)
    dtype = _float_type(dtype)
    # Box and Muller's method. The small values of `u` make the tails, so they keep all their bits.
    u = (dtype(a) + (dtype(b) + 0.5) * 2.0**-32) * 2.0**-32
    return sqrt(-2.0 * log(u)) * cos(2 * math.pi * _fraction(c, d, dtype))
