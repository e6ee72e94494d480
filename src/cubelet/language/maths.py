"""Choices, roundings, roots and tests of numbers.

Each takes scalars, vectors or arrays. Of Python's numbers it gives one, outside a kernel too.
On the host, each is a ufunc of `DeviceArray`s.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.ir import Op
from cubelet.language.arithmetic import apply, select
from cubelet.language.host_arrays import also_on_host
from cubelet.language.operands import by_component
from cubelet.language.scalar import is_literal


def evaluate(op: Op, on_literals: Callable[..., Any], *args: Any) -> Any:
    """Emit `op`; or if every argument is a literal, compute it now as a float function."""
    if not all(map(is_literal, args)):
        return apply(op, *args)
    with np.errstate(all="ignore"):
        result = on_literals(*map(float, args))
    return result.item() if isinstance(result, np.generic) else result


def _exact(op: Op, on_floats: Callable[..., Any], on_ints: Callable[..., Any], *args: Any) -> Any:
    """As `evaluate`, for a function that gives an integer of integers."""
    if all(isinstance(arg, int) for arg in args):
        return on_ints(*args)
    return evaluate(op, on_floats, *args)


def _fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    (n, d), (m, e), (k, f) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
    numerator = n * m * f + k * d * e
    try:
        return numerator / (d * e * f) if numerator else a * b + c  # That gives a zero its sign.
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


@also_on_host
def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once.

    Parameters
    ----------
    a, b, c : number, Vector or array
        The two factors, and what is added to their product.

    Examples
    --------
    >>> cb.fma(0.1, 10.0, -1.0)  # Rounding the product first gives 0.
    5.551115123125783e-17
    """
    return evaluate(Op.FMA, _fma, a, b, c)


@also_on_host
def minimum(a: Any, b: Any) -> Any:
    """The lesser of `a` and `b`, or NaN if either is.

    Parameters
    ----------
    a, b : number, Vector or array
        They are promoted to one type.

    Examples
    --------
    >>> cb.minimum(3, 2)
    2
    """
    return _exact(Op.MIN, np.minimum, min, a, b)


@also_on_host
def maximum(a: Any, b: Any) -> Any:
    """The greater of `a` and `b`, or NaN if either is.

    Parameters
    ----------
    a, b : number, Vector or array
        They are promoted to one type.

    Examples
    --------
    >>> cb.maximum(3, 2)
    3
    """
    return _exact(Op.MAX, np.maximum, max, a, b)


def clip(x: Any, low: Any, high: Any) -> Any:
    """`x`, moved into `[low, high]`. Either bound may be `None`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.
    low, high : number, Vector or array, or None
        The bounds. If `low` is above `high`, the result is `high`.

    Examples
    --------
    >>> cb.clip(7, 0, 5), cb.clip(-1, 0, None)
    (5, 0)
    """
    if low is None and high is None:
        return by_component(lambda part: part, [x])  # An array is copied.
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@also_on_host
def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where `condition` holds, and `b` elsewhere. Unlike `if`, this evaluates both.

    Parameters
    ----------
    condition : bool, Vector or array
        Any number but 0 is true.
    a, b : number, Vector or array
        They are promoted to one type.

    Examples
    --------
    >>> cb.where(2 > 1, 10, 0.5)
    10.0
    """
    if is_literal(condition) and is_literal(a) and is_literal(b):
        chosen = a if condition else b
        return float(chosen) if isinstance(a, float) or isinstance(b, float) else chosen
    return select(condition, a, b)


@also_on_host
def sign(x: Any) -> Any:
    """-1, 0 or 1 in the type of `x`, or NaN.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.sign(-2.5)
    -1.0
    """
    return _exact(Op.SIGN, np.sign, lambda n: (n > 0) - (n < 0), x)


@also_on_host
def floor(x: Any) -> Any:
    """`x` rounded down, in its own type.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.floor(-2.5)
    -3.0
    """
    return _exact(Op.FLOOR, np.floor, int, x)


@also_on_host
def ceil(x: Any) -> Any:
    """`x` rounded up, in its own type.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.ceil(-2.5)
    -2.0
    """
    return _exact(Op.CEIL, np.ceil, int, x)


@also_on_host
def trunc(x: Any) -> Any:
    """`x` rounded towards zero, in its own type.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.trunc(-2.75)
    -2.0
    """
    return _exact(Op.TRUNC, np.trunc, int, x)


@also_on_host
def rint(x: Any) -> Any:
    """`x` rounded to the nearest whole number, ties to even, in its own type.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.rint(2.5), cb.rint(3.5)
    (2.0, 4.0)
    """
    return _exact(Op.RINT, np.rint, int, x)


@also_on_host
def sqrt(x: Any) -> Any:
    """The square root of `x`.

    Parameters
    ----------
    x : number, Vector or array
        A negative one gives NaN.

    Examples
    --------
    >>> cb.sqrt(9)
    3.0
    """
    return evaluate(Op.SQRT, np.sqrt, x)


@also_on_host
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`.

    Parameters
    ----------
    x : number, Vector or array
        A negative one gives NaN, and 0 infinity.

    Examples
    --------
    >>> cb.rsqrt(4)
    0.5
    """
    return evaluate(Op.RSQRT, lambda v: 1 / np.sqrt(v), x)


@also_on_host
def cbrt(x: Any) -> Any:
    """The cube root of `x`.

    Parameters
    ----------
    x : number, Vector or array
        It may be negative.

    Examples
    --------
    >>> round(cb.cbrt(-8), 6)
    -2.0
    """
    return evaluate(Op.CBRT, np.cbrt, x)


@also_on_host
def isnan(x: Any) -> Any:
    """Whether `x` is NaN.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.isnan(np.nan)
    True
    """
    return evaluate(Op.IS_NAN, np.isnan, x)


@also_on_host
def isinf(x: Any) -> Any:
    """Whether `x` is infinite.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.isinf(-np.inf)
    True
    """
    return evaluate(Op.IS_INF, np.isinf, x)


@also_on_host
def isfinite(x: Any) -> Any:
    """Whether `x` is neither infinite nor NaN.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.isfinite(np.nan)
    False
    """
    return evaluate(Op.IS_FINITE, np.isfinite, x)


@also_on_host
def hypot(x: Any, y: Any) -> Any:
    """`sqrt(x * x + y * y)`, with no overflow on the way.

    Parameters
    ----------
    x, y : number, Vector or array
        The two sides.

    Examples
    --------
    >>> cb.hypot(3, 4)
    5.0
    """
    return evaluate(Op.HYPOT, np.hypot, x, y)


@also_on_host
def copysign(x: Any, y: Any) -> Any:
    """The magnitude of `x` with the sign of `y`.

    Parameters
    ----------
    x, y : number, Vector or array
        The sign of a zero or a NaN in `y` counts too.

    Examples
    --------
    >>> cb.copysign(3, -0.0)
    -3.0
    """
    return evaluate(Op.COPYSIGN, np.copysign, x, y)
