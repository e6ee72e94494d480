"""`//`, `%` and `fmod` on floats, with NumPy's results to the bit."""

from __future__ import annotations

import math
from typing import Any

from cubelet.frontend import func
from cubelet.language import copysign, floor, isfinite, isnan, where
from cubelet.stdlib.floats import head, mad, times_sign


@func
def _short_remainder(r: Any, step: Any) -> Any:
    """The exact remainder of positive floats whose quotient has under half a float's digits."""
    quotient, leading = floor(r / step), head(step)
    rest = mad(quotient, leading - step, mad(quotient, -leading, r))
    # The division rounds, so the quotient can be one off.
    return where(r < step, r, where(rest < 0, rest + step, where(rest >= step, rest - step, rest)))


@func
def fmod(a: Any, b: Any) -> Any:
    """C's `fmod`, by long division."""
    base = 2.0 ** (a.dtype.mantissa_bits // 2 - 1)
    defined = isfinite(a) & ~isnan(b) & (b != 0)
    r, divisor = where(defined, abs(a), 0.0), where(defined, abs(b), 1.0)
    if divisor * base <= r:
        step = divisor
        while step * base <= r:
            step *= base
        while step > divisor:
            r = _short_remainder(r, step)
            step *= 1 / base
    return where(defined, copysign(_short_remainder(r, divisor), a), math.nan)


@func
def mod(a: Any, b: Any) -> Any:
    r = fmod(a, b)
    return copysign(where((r != 0) & ((r < 0) != (b < 0)), r + b, r), b)


@func
def floor_div(a: Any, b: Any) -> Any:
    r = fmod(a, b)
    nearly = (a - r) / b - a.dtype((r != 0) & ((r < 0) != (b < 0)))
    whole = floor(nearly)
    whole = where(nearly - whole > 0.5, whole + 1.0, whole)
    return where(b == 0, a / b, times_sign(copysign(whole, a), b))
