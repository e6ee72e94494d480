"""Division and the elementary functions of complex numbers.

Branch cuts are `cmath`'s: the sign of a zero picks the side. Nothing overflows on the way to a
result that is in range. Where `cmath` would raise, the result is NumPy's infinity or NaN.
"""

from __future__ import annotations

import math
from typing import Any

from cubelet import language as cb
from cubelet.frontend import func
from cubelet.ir import Op
from cubelet.language.complex_numbers import RULES


@func
def _scale(z: Any) -> Any:
    """An even power of two that takes `z` away from both ends of the range, or else 1."""
    real = z.real.dtype
    size = max(abs(z.real), abs(z.imag))
    up = real(1 / real.eps**2)
    return cb.where(size > real.max / 8, 0.0625, cb.where(size < 8 / real.max / real.eps, up, 1))


@func
def divide(z: Any, w: Any) -> Any:
    """Smith's method: both are first divided by the larger part of `w`."""
    above, below = _scale(z), _scale(w)
    a, b, c, d = z.real * above, z.imag * above, w.real * below, w.imag * below
    swaps = abs(c) < abs(d)
    a, b = cb.where(swaps, b, a), cb.where(swaps, -a, b)
    c, d = cb.where(swaps, d, c), cb.where(swaps, -c, d)
    ratio = cb.where(c == 0, 0, d / c)
    length, back = cb.where(c == 0, 0, c + d * ratio), below / above
    return complex((a + b * ratio) / length * back, (b - a * ratio) / length * back)


@func
def sqrt(z: Any) -> Any:
    scale = _scale(z)
    x, y = z.real * scale, z.imag * scale
    large = cb.sqrt((abs(x) + cb.hypot(x, y)) * 0.5) / cb.sqrt(scale)
    small = cb.where(large == 0, 0, abs(z.imag) / (2 * large))
    if cb.isinf(z.imag):
        large = small = abs(z.imag)
    return complex(cb.where(x < 0, small, large), cb.copysign(cb.where(x < 0, large, small), y))


@func
def _times_exp(x: Any, p: Any, q: Any) -> Any:
    """`exp(x) * (p + qj)`, which may be in range though `exp(x)` is not. A zero stays one."""
    is_large = x > math.log(x.dtype.max) - 1
    first = cb.exp(cb.where(is_large, x / 4, x))
    rest = cb.where(is_large, first, 1)
    real, imag = p * first * rest * rest * rest, q * first * rest * rest * rest
    return complex(cb.where(p == 0, p, real), cb.where(q == 0, q, imag))


@func
def exp(z: Any) -> Any:
    angle = cb.where((z.real == -math.inf) & ~cb.isfinite(z.imag), 0, z.imag)
    return _times_exp(z.real, cb.cos(angle), cb.sin(angle))


@func
def log(z: Any) -> Any:
    scale = _scale(z)
    x, y = abs(z.real) * scale, abs(z.imag) * scale
    length = cb.hypot(x, y)
    if length > 0.71 and length < 1.73 and scale == 1:  # Rounding the length would cancel here.
        large, small = max(x, y), min(x, y)
        real = cb.log1p((large - 1) * (large + 1) + small * small) / 2
    else:
        shift = cb.where(scale < 1, math.log(16), cb.where(scale > 1, 2 * math.log(x.dtype.eps), 0))
        real = cb.log(length) + x.dtype(shift)
    return complex(real, cb.atan2(z.imag, z.real))


@func
def _hyperbolic(z: Any, is_sine: cb.Comptime[bool]) -> Any:
    x, cos, sin = z.real, cb.cos(z.imag), cb.sin(z.imag)
    if abs(x) > 20:  # Both sinh and cosh are now half of exp.
        half = cb.copysign(0.5, x)
        return _times_exp(abs(x), *((half * cos, sin / 2) if is_sine else (cos / 2, half * sin)))
    sinh, cosh = cb.sinh(x), cb.cosh(x)
    return complex(sinh * cos, cosh * sin) if is_sine else complex(cosh * cos, sinh * sin)


@func
def tanh(z: Any) -> Any:
    """Kahan's formula, on a real part that is held where its square cannot overflow."""
    x = cb.clip(z.real, -20, 20)
    tan, sinh = cb.tan(z.imag), cb.sinh(x)
    secant2 = 1 + tan * tan
    below = 1 + secant2 * sinh * sinh
    decay = cb.exp(2 * (abs(x) - abs(z.real)))
    return complex(secant2 * cb.sqrt(1 + sinh * sinh) * sinh / below, tan / below * decay)


@func
def power(z: Any, w: Any) -> Any:
    result = exp(w * log(z))
    return cb.where(w == 0, 1, cb.where((z == 0) & (w.real > 0), 0, result))


@func
def _times_i(z: Any) -> Any:
    """`z * 1j`, exactly."""
    return complex(-z.imag, z.real)


@func
def _over_i(z: Any) -> Any:
    """`z / 1j`, exactly."""
    return complex(z.imag, -z.real)


RULES.update(
    {
        Op.DIV: divide,
        Op.SQRT: sqrt,
        Op.EXP: exp,
        Op.LOG: log,
        Op.POW: power,
        Op.TANH: tanh,
        Op.LOG2: func(lambda z: log(z) / math.log(2)),
        Op.LOG10: func(lambda z: log(z) / math.log(10)),
        Op.SINH: func(lambda z: _hyperbolic(z, True)),
        Op.COSH: func(lambda z: _hyperbolic(z, False)),
        Op.SIN: func(lambda z: _over_i(_hyperbolic(_times_i(z), True))),
        Op.COS: func(lambda z: _hyperbolic(_times_i(z), False)),
        Op.TAN: func(lambda z: _over_i(tanh(_times_i(z)))),
    }
)
