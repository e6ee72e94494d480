"""Gamma functions, the parts of a float, and other maths. Of literals, each gives a literal.

Each is one operation of the IR or plain arithmetic on such, so none hides a value in a bitcast.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubelet.dtypes import DType, f32, i32
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language import maths, transcendental
from cubelet.language.arithmetic import apply, select
from cubelet.language.complex_numbers import is_complex
from cubelet.language.host_arrays import also_on_host
from cubelet.language.indexing import require
from cubelet.language.operands import dispatch_class
from cubelet.language.scalar import cast, common_kind, is_literal


def _on_elements(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Spread over vectors and arrays. The parts of a complex number are not taken one by one."""
    cls = dispatch_class(args)
    if cls is None or not cls.is_sequence:
        return function(*args)
    return cls.spread(lambda *row: _on_elements(function, row), args)


def _each(function: Callable[..., Any], on_literals: Callable[..., Any], *args: Any) -> Any:
    if not all(map(is_literal, args)):
        return _on_elements(function, args)
    with np.errstate(all="ignore"):
        result = on_literals(*args)
    return result.item() if isinstance(result, np.generic) else result


def _are_floats(*args: Any) -> bool:
    kind = common_kind(args)
    return kind.is_float if isinstance(kind, DType) else kind is not int


def _half_type(*args: Any) -> DType | None:
    kind = common_kind(args)
    return kind if isinstance(kind, DType) and kind.is_half else None


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """Integers become floats. Halves are computed in `f32`, and only a float result is rounded."""

    def promoted(*args: Any) -> Any:
        if any(map(is_complex, args)):
            return function(*args)
        half = _half_type(*args)
        if half is None:
            return function(*(args if _are_floats(*args) else [arg * 1.0 for arg in args]))
        result = function(*[cast(arg, f32) for arg in args])
        return cast(result, half) if result.dtype.is_float else result

    return promoted


def _gamma_of_literal(x: float) -> float:
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return math.nan if x else math.copysign(math.inf, x)


@also_on_host
def gamma(x: Any) -> Any:
    """The gamma function: infinite at 0, and NaN at the negative integers.

    Parameters
    ----------
    x : number, Vector or array
        The operand. For a whole number, the result is the factorial of `x - 1`.

    Examples
    --------
    >>> cb.gamma(5)
    24.0
    """
    return _each(functools.partial(apply, Op.GAMMA), _gamma_of_literal, x)


def _lgamma_of_literal(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


@also_on_host
def lgamma(x: Any) -> Any:
    """`log(abs(gamma(x)))`, with no overflow on the way.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.lgamma(2)
    0.0
    """
    return _each(functools.partial(apply, Op.LGAMMA), _lgamma_of_literal, x)


def _fmod(a: Any, b: Any) -> Any:
    if _are_floats(a, b):
        return apply(Op.FMOD, a, b)
    floored = a % b
    return select((floored != 0) & ((a < 0) != (b < 0)), floored - b, floored)


@also_on_host
def fmod(a: Any, b: Any) -> Any:
    """The remainder of `a / b` with the sign of `a`, where `%` has the sign of `b`.

    Parameters
    ----------
    a, b : number, Vector or array
        The dividend and the divisor.

    Examples
    --------
    >>> cb.fmod(-7.0, 3)
    -1.0
    """
    return _each(_fmod, np.fmod, a, b)


@also_on_host
def frexp(x: Any) -> tuple[Any, Any]:
    """`m` and the `i32` `e` for which `x = m * 2**e`, with `0.5 <= abs(m) < 1`.

    A zero, an infinity or NaN gives itself and 0.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.frexp(12.0)
    (0.75, 4)
    """
    mantissa = _on_floats(lambda v: apply(Op.LDEXP, v, -apply(Op.EXPONENT, v)))
    return (
        _each(mantissa, lambda v: math.frexp(v)[0], x),
        _each(lambda v: cast(apply(Op.EXPONENT, v), i32), lambda v: math.frexp(v)[1], x),
    )


def _ldexp(x: Any, n: Any) -> Any:
    if _are_floats(n):
        raise KernelCompileError("`ldexp` takes an integer exponent.\nConvert it with int(...).")
    return apply(Op.LDEXP, x, n)


@also_on_host
def ldexp(x: Any, n: Any) -> Any:
    """`x * 2**n` for an integer `n`, with no overflow or rounding on the way.

    Parameters
    ----------
    x : number, Vector or array
        The number to scale.
    n : integer, or Vector or array of integers
        The exponent.

    Examples
    --------
    >>> cb.ldexp(0.75, 4)
    12.0
    """
    return _each(_ldexp, lambda v, k: np.ldexp(float(v), k), x, n)


@also_on_host
def modf(x: Any) -> tuple[Any, Any]:
    """The fractional and the whole part of `x`, as floats with its sign.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.modf(-2.5)
    (-0.5, -2.0)
    """

    def fraction(v: Any) -> Any:
        return maths.copysign(select(maths.isinf(v), 0.0, v - maths.trunc(v)), v)

    return (
        _each(_on_floats(fraction), lambda v: math.modf(v)[0], x),
        _each(_on_floats(maths.trunc), lambda v: math.modf(v)[1], x),
    )


@also_on_host
def gcd(*integers: Any) -> Any:
    """The greatest common divisor of some integers. That of 0 and 0 is 0.

    Parameters
    ----------
    *integers : integer, or Vector or array of integers
        They are promoted to one type.

    Examples
    --------
    >>> cb.gcd(12, -18)
    6
    """

    def of_all(first: Any, *others: Any) -> Any:
        return functools.reduce(functools.partial(apply, Op.GCD), others or [0], first)

    return _each(of_all, math.gcd, *integers)


def _isqrt(n: Any) -> Any:
    root = apply(Op.ISQRT, n)
    if root.dtype.is_signed:
        require(apply(Op.GE, n, 0).value, "isqrt() argument must be nonnegative")
    return root


@also_on_host
def isqrt(n: Any) -> Any:
    """The square root of an integer, rounded down.

    Parameters
    ----------
    n : integer, or Vector or array of integers
        The operand.

    Raises
    ------
    KernelAssertionError
        If `n` is negative in a kernel. A negative Python number is a `ValueError`.

    Examples
    --------
    >>> cb.isqrt(99)
    9
    """
    return _each(_isqrt, math.isqrt, n)


def _isclose(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: Any) -> Any:
    near = (abs(a - b) <= atol + rtol * abs(b)) & maths.isfinite(b)
    return near | (a == b) | (maths.isnan(a) & maths.isnan(b) & (equal_nan != 0))


@also_on_host
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, as `numpy.isclose`.

    An infinity is close only to itself, and NaN to nothing unless `equal_nan`. In a kernel,
    `math.isclose` keeps its own rule and defaults.

    Parameters
    ----------
    a, b : number, Vector or array
        The value, and the reference to compare it with.
    rtol, atol : float
        The relative and the absolute tolerance.
    equal_nan : bool
        Whether two NaNs are close.

    Examples
    --------
    >>> cb.isclose(1.0, 1.000001)
    True
    """

    def one(a: Any, b: Any, *tolerances: Any) -> Any:
        return _on_floats(lambda x, y: _isclose(x, y, *tolerances))(a, b)

    return _each(one, np.isclose, a, b, rtol, atol, equal_nan)


def is_close_as_in_math(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    """`math.isclose`, whose tolerance is relative to the larger of the two."""

    def one(x: Any, y: Any) -> Any:
        bound = maths.maximum(rel_tol * maths.maximum(abs(x), abs(y)), abs_tol)
        return (x == y) | ((abs(x - y) <= bound) & maths.isfinite(x) & maths.isfinite(y))

    return _on_elements(_on_floats(one), [a, b])


def _nextafter(x: Any, toward: Any) -> Any:
    half = _half_type(x, toward)
    if half is None:
        return apply(Op.NEXTAFTER, x, toward)
    # Take the step in `f32`, and then round away from `x` to a whole number of the half's ulp.
    x, toward = (cast(cast(value, half), f32) for value in (x, toward))
    moved = apply(Op.NEXTAFTER, x, toward)
    moved = select(maths.isinf(x) & (x != toward), maths.clip(moved, half.min, half.max), moved)
    lowest = 3 - math.frexp(half.max)[1]
    ulp = maths.maximum(apply(Op.EXPONENT, moved), lowest) - (half.mantissa_bits + 1)
    count = apply(Op.LDEXP, moved, -ulp)
    whole = select(moved > x, maths.ceil(count), maths.floor(count))
    return cast(apply(Op.LDEXP, whole, ulp), half)


@also_on_host
def nextafter(x: Any, toward: Any) -> Any:
    """The next float after `x` in the direction of `toward`, in their common type.

    Parameters
    ----------
    x, toward : number, Vector or array
        Where to start, and the direction to step in.

    Examples
    --------
    >>> cb.nextafter(1.0, 2.0)
    1.0000000000000002
    """
    return _each(_nextafter, math.nextafter, x, toward)


def _logaddexp(a: Any, b: Any) -> Any:
    # `maximum` and `abs` would put a kink at `a == b`, where the function is smooth.
    high, low = select(a > b, a, b), select(a > b, b, a)
    gap = select(maths.isinf(high) & (a == b), 0.0, low - high)
    return high + transcendental.log1p(transcendental.exp(gap))


@also_on_host
def logaddexp(a: Any, b: Any) -> Any:
    """`log(exp(a) + exp(b))`, with no overflow on the way.

    Parameters
    ----------
    a, b : number, Vector or array
        The two logarithms.

    Examples
    --------
    >>> cb.logaddexp(1000.0, 0.0)
    1000.0
    """
    return _each(_on_floats(_logaddexp), np.logaddexp, a, b)


def _skipping_nan(op: Op, a: Any, b: Any) -> Any:
    if not _are_floats(a, b):
        return apply(op, a, b)
    return apply(op, select(maths.isnan(a), b, a), select(maths.isnan(b), a, b))


@also_on_host
def fmin(a: Any, b: Any) -> Any:
    """The lesser of `a` and `b`. If one is NaN, it is the other.

    Parameters
    ----------
    a, b : number, Vector or array
        They are promoted to one type.

    Examples
    --------
    >>> cb.fmin(float("nan"), 2.0)
    2.0
    """
    return _each(functools.partial(_skipping_nan, Op.MIN), np.fmin, a, b)


@also_on_host
def fmax(a: Any, b: Any) -> Any:
    """The greater of `a` and `b`. If one is NaN, it is the other.

    Parameters
    ----------
    a, b : number, Vector or array
        They are promoted to one type.

    Examples
    --------
    >>> cb.fmax(1.0, float("nan"))
    1.0
    """
    return _each(functools.partial(_skipping_nan, Op.MAX), np.fmax, a, b)


def _sinc(x: Any) -> Any:
    angle = math.pi * select(x == 0, 1.0, x)
    return select(x == 0, 1.0, transcendental.sin(angle) / angle)


@also_on_host
def sinc(x: Any) -> Any:
    """`sin(pi * x) / (pi * x)`, and 1 at 0.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.sinc(0)
    1.0
    """
    return _each(_on_floats(_sinc), np.sinc, x)


@also_on_host
def signbit(x: Any) -> Any:
    """Whether `x` is negative, counting -0.0.

    Parameters
    ----------
    x : number, Vector or array
        The operand.

    Examples
    --------
    >>> cb.signbit(-0.0)
    True
    """
    return _each(lambda v: maths.copysign(1.0, v) < 0, np.signbit, x)
