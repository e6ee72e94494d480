"""The gamma function and its logarithm.

A small argument is moved to within a half of 2 by `gamma(x + 1) = x gamma(x)`, a large one goes to
Stirling's series, and a negative one is reflected.
"""

from __future__ import annotations

import math
from typing import Any

from cubelet.dtypes import f32, f64
from cubelet.frontend import func
from cubelet.language import exp, floor, isinf, log, rint, sin, where
from cubelet.stdlib.coefficients import GAMMA, LGAMMA, STIRLING
from cubelet.stdlib.floats import at_most, mad, polynomial

_STIRLING_FROM = 8.0
_EXACT_FACTORIALS = {f32: 14.5, f64: 23.5}
"""Up to here the recurrence gives each factorial exactly."""
_OUT_OF_RANGE = {f32: 46.0, f64: 200.0}
"""Here both `gamma(x)` and its reflection have left the type's range."""


@func
def _near_two(a: Any) -> tuple[Any, Any]:
    """`t` and a product. `gamma(a)` is `gamma(2 + t)` times that, or over it if `a < 1.5`."""
    t = a - rint(a)
    product = where(a - t == 0, mad(a, a, a), where(a - t == 1, a, 1.0))
    while a - t > 2.0:
        a -= 1.0
        product *= a
    return t, product


@func
def _stirlings_remainder(a: Any) -> Any:
    inverse = 1.0 / a
    return inverse * polynomial(STIRLING, inverse * inverse)


@func
def _sin_of_pi_times(a: Any) -> Any:
    """It is exactly 0 at a whole number."""
    n = rint(a)
    sine = sin((a - n) * math.pi)
    return where(floor(0.5 * n) == 0.5 * n, sine, -sine)


@func
def gamma(x: Any) -> Any:
    a = abs(x)
    # The result is `core * scale`, which may overflow where its reflection does not underflow.
    if a < _EXACT_FACTORIALS[x.dtype]:
        t, product = _near_two(a)
        core, scale = mad(t, polynomial(GAMMA, t), 1.0), x.dtype(1)
        core = where(a < 1.5, core / product, core * product)
    else:
        b = at_most(a, _OUT_OF_RANGE[x.dtype])
        scale = b ** mad(b, 0.5, -0.25)
        core = scale * exp(-b) * (exp(_stirlings_remainder(b)) * math.sqrt(2 * math.pi))
    result = core * scale
    if x < 0:
        sine = _sin_of_pi_times(a)
        result = where(sine == 0, math.nan, -math.pi / (a * core * sine) / scale)
    return where(a < x.dtype.eps / 4, 1.0 / x, result)


@func
def lgamma(x: Any) -> Any:
    a = abs(x)
    t, product = _near_two(where(a < _STIRLING_FROM, a, 2.0))
    logarithm = log(where(a < _STIRLING_FROM, product, a))
    near = mad(t, polynomial(LGAMMA, t), where(a < 1.5, 0.0 - logarithm, logarithm))
    rest = _stirlings_remainder(a) + (math.log(2 * math.pi) - 1) / 2
    result = where(a < _STIRLING_FROM, near, mad(a - 0.5, logarithm - 1.0, rest))
    if x < -x.dtype.eps:
        sine = _sin_of_pi_times(a)
        reflected = -log(abs(a * sine) / math.pi) - result
        result = where((sine == 0) | isinf(x), math.inf, reflected)
    return result
