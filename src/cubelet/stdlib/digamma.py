"""The derivative of `lgamma`, for gradients."""

from __future__ import annotations

import math
from typing import Any

from cubelet import language as cb
from cubelet.frontend import func

_SHIFT = 10
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""From B2 to B14. With these, the asymptotic series is good to an `f64` from `_SHIFT` on."""


@func
def digamma(x: Any) -> Any:
    shifted, total = x, x.dtype(0)
    if x < 0:
        shifted, total = 1 - x, -math.pi / cb.tan(math.pi * (x - cb.rint(x)))
    for _ in range(_SHIFT):
        total -= 1 / shifted
        shifted += 1
    square, series = 1 / (shifted * shifted), x.dtype(0)
    for k in cb.unroll(range(len(_BERNOULLI), 0, -1)):
        series = (series + _BERNOULLI[k - 1] / (2 * k)) * square
    return total + (cb.log(shifted) - 0.5 / shifted - series)
