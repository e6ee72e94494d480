"""The maths functions. Each takes scalars, vectors or arrays, and of literals gives a literal."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.ir import Op
from cubelet.language.arithmetic import apply, select
from cubelet.language.operands import by_component
from cubelet.language.scalar import is_literal


def _maths(op: Op, on_literals: Callable[..., Any], *args: Any) -> Any:
    if not all(map(is_literal, args)):
        return apply(op, *args)
    with np.errstate(all="ignore"):
        result = on_literals(*map(float, args))
    return result.item() if isinstance(result, np.generic) else result


def _exact(op: Op, on_floats: Callable[..., Any], on_ints: Callable[..., Any], *args: Any) -> Any:
    """As `_maths`, for a function that gives an integer of integers."""
    if all(isinstance(arg, int) for arg in args):
        return on_ints(*args)
    return _maths(op, on_floats, *args)


def _fma(a: float, b: float, c: float) -> float:
    if not math.isfinite(a * b + c):
        return a * b + c
    (n, d), (m, e), (k, f) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
    return (n * m * f + k * d * e) / (d * e * f) or a * b + c


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    return _maths(Op.FMA, _fma, a, b, c)


def minimum(a: Any, b: Any) -> Any:
    """The lesser of `a` and `b`, or NaN if either is."""
    return _exact(Op.MIN, np.minimum, min, a, b)


def maximum(a: Any, b: Any) -> Any:
    """The greater of `a` and `b`, or NaN if either is."""
    return _exact(Op.MAX, np.maximum, max, a, b)


def clip(x: Any, low: Any, high: Any) -> Any:
    """`x`, moved into `[low, high]`. Either bound may be `None`."""
    if low is None and high is None:
        return by_component(lambda part: part, [x])  # An array is copied.
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where `condition` holds, and `b` elsewhere. Unlike `if`, this evaluates both."""
    if is_literal(condition) and is_literal(a) and is_literal(b):
        chosen = a if condition else b
        return float(chosen) if isinstance(a, float) or isinstance(b, float) else chosen
    return select(condition, a, b)


def sign(x: Any) -> Any:
    """-1, 0 or 1 in the type of `x`, or NaN."""
    return _exact(Op.SIGN, np.sign, lambda n: (n > 0) - (n < 0), x)


def floor(x: Any) -> Any:
    """`x` rounded down, in its own type."""
    return _exact(Op.FLOOR, np.floor, int, x)


def ceil(x: Any) -> Any:
    """`x` rounded up, in its own type."""
    return _exact(Op.CEIL, np.ceil, int, x)


def trunc(x: Any) -> Any:
    """`x` rounded towards zero, in its own type."""
    return _exact(Op.TRUNC, np.trunc, int, x)


def rint(x: Any) -> Any:
    """`x` rounded to the nearest whole number, ties to even, in its own type."""
    return _exact(Op.RINT, np.rint, int, x)


def sqrt(x: Any) -> Any:
    """The square root of `x`."""
    return _maths(Op.SQRT, np.sqrt, x)


def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return _maths(Op.RSQRT, lambda v: 1 / np.sqrt(v), x)


def cbrt(x: Any) -> Any:
    """The cube root of `x`."""
    return _maths(Op.CBRT, np.cbrt, x)


def exp(x: Any) -> Any:
    """`e ** x`."""
    return _maths(Op.EXP, np.exp, x)


def exp2(x: Any) -> Any:
    """`2 ** x`."""
    return _maths(Op.EXP2, np.exp2, x)


def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate near 0."""
    return _maths(Op.EXPM1, np.expm1, x)


def log(x: Any) -> Any:
    """The natural logarithm of `x`."""
    return _maths(Op.LOG, np.log, x)


def log2(x: Any) -> Any:
    """The logarithm of `x` to base 2."""
    return _maths(Op.LOG2, np.log2, x)


def log10(x: Any) -> Any:
    """The logarithm of `x` to base 10."""
    return _maths(Op.LOG10, np.log10, x)


def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near 0."""
    return _maths(Op.LOG1P, np.log1p, x)


def sin(x: Any) -> Any:
    """The sine of `x` radians."""
    return _maths(Op.SIN, np.sin, x)


def cos(x: Any) -> Any:
    """The cosine of `x` radians."""
    return _maths(Op.COS, np.cos, x)


def tan(x: Any) -> Any:
    """The tangent of `x` radians."""
    return _maths(Op.TAN, np.tan, x)


def asin(x: Any) -> Any:
    """The angle in radians whose sine is `x`."""
    return _maths(Op.ASIN, np.arcsin, x)


def acos(x: Any) -> Any:
    """The angle in radians whose cosine is `x`."""
    return _maths(Op.ACOS, np.arccos, x)


def atan(x: Any) -> Any:
    """The angle in radians whose tangent is `x`."""
    return _maths(Op.ATAN, np.arctan, x)


def sinh(x: Any) -> Any:
    """The hyperbolic sine of `x`."""
    return _maths(Op.SINH, np.sinh, x)


def cosh(x: Any) -> Any:
    """The hyperbolic cosine of `x`."""
    return _maths(Op.COSH, np.cosh, x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent of `x`."""
    return _maths(Op.TANH, np.tanh, x)


def asinh(x: Any) -> Any:
    """The inverse of `sinh`."""
    return _maths(Op.ASINH, np.arcsinh, x)


def acosh(x: Any) -> Any:
    """The inverse of `cosh`."""
    return _maths(Op.ACOSH, np.arccosh, x)


def atanh(x: Any) -> Any:
    """The inverse of `tanh`."""
    return _maths(Op.ATANH, np.arctanh, x)


def erf(x: Any) -> Any:
    """The error function of `x`."""
    return _maths(Op.ERF, math.erf, x)


def erfc(x: Any) -> Any:
    """`1 - erf(x)`, accurate for large `x`."""
    return _maths(Op.ERFC, math.erfc, x)


def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
    return _maths(Op.IS_NAN, np.isnan, x)


def isinf(x: Any) -> Any:
    """Whether `x` is infinite."""
    return _maths(Op.IS_INF, np.isinf, x)


def isfinite(x: Any) -> Any:
    """Whether `x` is neither infinite nor NaN."""
    return _maths(Op.IS_FINITE, np.isfinite, x)


def atan2(y: Any, x: Any) -> Any:
    """The angle in radians from the x axis to the point `(x, y)`."""
    return _maths(Op.ATAN2, np.arctan2, y, x)


def hypot(x: Any, y: Any) -> Any:
    """`sqrt(x * x + y * y)`, with no overflow on the way."""
    return _maths(Op.HYPOT, np.hypot, x, y)


def copysign(x: Any, y: Any) -> Any:
    """The magnitude of `x` with the sign of `y`."""
    return _maths(Op.COPYSIGN, np.copysign, x, y)
