"""The greatest common divisor and the integer square root. Neither divides."""

from __future__ import annotations

from typing import Any

from cubelet.dtypes import f32, i32
from cubelet.frontend import func
from cubelet.language import bitcast, sqrt, trailing_zeros, where
from cubelet.stdlib.floats import bits, signed, unsigned


@func
def gcd(a: Any, b: Any) -> Any:
    """Stein's binary method."""
    low, high = bits(abs(a)), bits(abs(b))
    twos = trailing_zeros(low | high)
    low, high = where(low == 0, high, low), where(low == 0, 0, high)
    low >>= trailing_zeros(low)
    while high != 0:
        high >>= trailing_zeros(high)
        low, high = min(low, high), max(low, high) - min(low, high)
    return a.dtype(low << twos)


@func
def isqrt(x: Any) -> Any:
    """A guess in `f32`, which every device has, and then an exact correction."""
    word = unsigned(x.dtype)
    n, largest = word(max(x, 0)), (1 << word.bits // 2) - 1
    guess = sqrt(f32(n))
    root = min(word(guess), largest)
    if word.bits == 64:  # A step of Newton's method finds the bits that `f32` lacks.
        excess = f32(bitcast(n - root * root, signed(word)))
        root = min(root + word(i32(excess / (2.0 * max(guess, 1.0)))), largest)
    for _ in (0, 1):
        root -= word(root * root > n)
        root += word((root < largest) & ((root + 1) * (root + 1) <= n))
    return x.dtype(root)
