"""Exponentials, logarithms, and circular, hyperbolic and error functions.

Each takes scalars, vectors or arrays. Of Python's numbers it gives one, outside a kernel too.
On the host, each is a ufunc of `DeviceArray`s.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cubelet.ir import Op
from cubelet.language.host_arrays import also_on_host
from cubelet.language.maths import evaluate


@also_on_host
def exp(x: Any) -> Any:
    """`e ** x`.

    Parameters
    ----------
    x : number, Vector or array
        The exponent.

    Examples
    --------
    >>> round(cb.exp(1), 6)
    2.718282
    """
    return evaluate(Op.EXP, np.exp, x)


@also_on_host
def exp2(x: Any) -> Any:
    """`2 ** x`.

    Parameters
    ----------
    x : number, Vector or array
        The exponent.

    Examples
    --------
    >>> cb.exp2(3)
    8.0
    """
    return evaluate(Op.EXP2, np.exp2, x)


@also_on_host
def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate near 0.

    Parameters
    ----------
    x : number, Vector or array
        The exponent.

    Examples
    --------
    >>> cb.expm1(1e-20)
    1e-20
    """
    return evaluate(Op.EXPM1, np.expm1, x)


@also_on_host
def log(x: Any) -> Any:
    """The natural logarithm of `x`.

    Parameters
    ----------
    x : number, Vector or array
        A negative one gives NaN, and 0 minus infinity.

    Examples
    --------
    >>> round(cb.log(10), 6)
    2.302585
    """
    return evaluate(Op.LOG, np.log, x)


@also_on_host
def log2(x: Any) -> Any:
    """The logarithm of `x` to base 2.

    Parameters
    ----------
    x : number, Vector or array
        A negative one gives NaN, and 0 minus infinity.

    Examples
    --------
    >>> cb.log2(8)
    3.0
    """
    return evaluate(Op.LOG2, np.log2, x)


@also_on_host
def log10(x: Any) -> Any:
    """The logarithm of `x` to base 10.

    Parameters
    ----------
    x : number, Vector or array
        A negative one gives NaN, and 0 minus infinity.

    Examples
    --------
    >>> cb.log10(100)
    2.0
    """
    return evaluate(Op.LOG10, np.log10, x)


@also_on_host
def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near 0.

    Parameters
    ----------
    x : number, Vector or array
        One below -1 gives NaN.

    Examples
    --------
    >>> cb.log1p(1e-20)
    1e-20
    """
    return evaluate(Op.LOG1P, np.log1p, x)


@also_on_host
def sin(x: Any) -> Any:
    """The sine of `x` radians.

    Parameters
    ----------
    x : number, Vector or array
        The angle, in radians.

    Examples
    --------
    >>> round(cb.sin(np.pi / 6), 6)
    0.5
    """
    return evaluate(Op.SIN, np.sin, x)


@also_on_host
def cos(x: Any) -> Any:
    """The cosine of `x` radians.

    Parameters
    ----------
    x : number, Vector or array
        The angle, in radians.

    Examples
    --------
    >>> round(cb.cos(np.pi / 3), 6)
    0.5
    """
    return evaluate(Op.COS, np.cos, x)


@also_on_host
def tan(x: Any) -> Any:
    """The tangent of `x` radians.

    Parameters
    ----------
    x : number, Vector or array
        The angle, in radians.

    Examples
    --------
    >>> round(cb.tan(np.pi / 4), 6)
    1.0
    """
    return evaluate(Op.TAN, np.tan, x)


@also_on_host
def asin(x: Any) -> Any:
    """The angle in radians whose sine is `x`.

    Parameters
    ----------
    x : number, Vector or array
        One outside `[-1, 1]` gives NaN.

    Examples
    --------
    >>> round(cb.asin(1), 6)
    1.570796
    """
    return evaluate(Op.ASIN, np.arcsin, x)


@also_on_host
def acos(x: Any) -> Any:
    """The angle in radians whose cosine is `x`.

    Parameters
    ----------
    x : number, Vector or array
        One outside `[-1, 1]` gives NaN.

    Examples
    --------
    >>> round(cb.acos(-1), 6)
    3.141593
    """
    return evaluate(Op.ACOS, np.arccos, x)


@also_on_host
def atan(x: Any) -> Any:
    """The angle in radians whose tangent is `x`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> round(cb.atan(1), 6)
    0.785398
    """
    return evaluate(Op.ATAN, np.arctan, x)


@also_on_host
def atan2(y: Any, x: Any) -> Any:
    """The angle in radians from the x axis to the point `(x, y)`.

    Parameters
    ----------
    y, x : number, Vector or array
        The coordinates. The result lies in `[-pi, pi]`.

    Examples
    --------
    >>> round(cb.atan2(0, -1), 6)
    3.141593
    """
    return evaluate(Op.ATAN2, np.arctan2, y, x)


@also_on_host
def sinh(x: Any) -> Any:
    """The hyperbolic sine of `x`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> round(cb.sinh(1), 6)
    1.175201
    """
    return evaluate(Op.SINH, np.sinh, x)


@also_on_host
def cosh(x: Any) -> Any:
    """The hyperbolic cosine of `x`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> round(cb.cosh(1), 6)
    1.543081
    """
    return evaluate(Op.COSH, np.cosh, x)


@also_on_host
def tanh(x: Any) -> Any:
    """The hyperbolic tangent of `x`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> round(cb.tanh(1), 6)
    0.761594
    """
    return evaluate(Op.TANH, np.tanh, x)


@also_on_host
def asinh(x: Any) -> Any:
    """The inverse of `sinh`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> round(cb.asinh(1), 6)
    0.881374
    """
    return evaluate(Op.ASINH, np.arcsinh, x)


@also_on_host
def acosh(x: Any) -> Any:
    """The inverse of `cosh`.

    Parameters
    ----------
    x : number, Vector or array
        One below 1 gives NaN.

    Examples
    --------
    >>> cb.acosh(1)
    0.0
    """
    return evaluate(Op.ACOSH, np.arccosh, x)


@also_on_host
def atanh(x: Any) -> Any:
    """The inverse of `tanh`.

    Parameters
    ----------
    x : number, Vector or array
        One outside `[-1, 1]` gives NaN.

    Examples
    --------
    >>> round(cb.atanh(0.5), 6)
    0.549306
    """
    return evaluate(Op.ATANH, np.arctanh, x)


@also_on_host
def erf(x: Any) -> Any:
    """The error function of `x`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> round(cb.erf(1), 6)
    0.842701
    """
    return evaluate(Op.ERF, math.erf, x)


@also_on_host
def erfc(x: Any) -> Any:
    """`1 - erf(x)`, accurate for large `x`.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> round(cb.erfc(1), 6)
    0.157299
    """
    return evaluate(Op.ERFC, math.erfc, x)
