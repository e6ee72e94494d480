"""The public reductions that add, multiply or count."""

from __future__ import annotations

from typing import Any

from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.checks import Axes
from cubelet.algorithms.reduce.schedule import Strategy


def sum(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    strategy: Strategy = None,
) -> Any:
    """The sum of an array's elements, computed on the device that holds it.

    Halves are accumulated in `f32`. A sum of `f32` is within `1e-5 * sum(abs(a))` of the exact one,
    at any length.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex. Any strides are read in place.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    dtype : dtype, optional
        The type that the elements are cast to, and that the result has.
    out : array, optional
        Where to put the result. It may overlap `a`.
    keepdims : bool
        Keeps each reduced axis, with a length of 1.
    initial : number, optional
        One more element for each output. It is cast to the result's type.
    where : array or cb.map of bools, optional
        Which elements count. It broadcasts to the shape of `a`.
    strategy : str or cubelet.reductions.ReduceBlueprint, optional
        How the work is shared out: `"unit"`, `"plane"`, `"cube"`, `"split"`, a blueprint, or
        `"autotune"` to time the candidates. By default a heuristic picks.

    Returns
    -------
    array or scalar
        `out`, or else a result of the input's kind. Floats keep their type, and integers and
        booleans are widened to 64 bits.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only, `where` does not broadcast to `a`, or
        `strategy` does not suit the device. Nothing is written.
    KernelCompileError
        If the device lacks the result's type. Pass a narrower `dtype`.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.sum(x)
    np.float32(21.0)
    >>> cb.sum(x, axis=1)
    array([ 9., 12.], dtype=float32)
    >>> cb.sum(x, axis=1, where=x > 2, initial=100)
    array([108., 110.], dtype=float32)
    """
    return calls.reduce("sum", a, axis, dtype, out, keepdims, strategy, 0, initial, where)


def nansum(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    strategy: Strategy = None,
) -> Any:
    """The sum of the elements that are not NaN, or 0 if there are none.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    dtype, out, keepdims, initial, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind, in the type that `sum` gives.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only, or `where` does not broadcast to `a`.

    Examples
    --------
    >>> x = np.float32([[1, np.nan, 3], [4, 2, 6]])
    >>> cb.nansum(x, axis=1)
    array([ 4., 12.], dtype=float32)
    """
    return calls.reduce("nansum", a, axis, dtype, out, keepdims, strategy, 0, initial, where)


def prod(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    strategy: Strategy = None,
) -> Any:
    """The product of an array's elements, or 1 if there are none.

    A product of floats overflows or underflows only if the exact product does. Integers wrap.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    dtype, out, keepdims, initial, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind, in the type that `sum` gives.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only, or `where` does not broadcast to `a`.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.prod(x, axis=1)
    array([15., 48.], dtype=float32)
    """
    return calls.reduce("prod", a, axis, dtype, out, keepdims, strategy, 0, initial, where)


def logsumexp(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """`log(sum(exp(a)))`, computed without overflow. It is `-inf` for no elements.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    dtype, out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind. Floats keep their type, and integers and booleans give `f64`.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only, or `where` does not broadcast to `a`.

    Examples
    --------
    >>> cb.logsumexp(np.float32([[1000, 1000], [0, -np.inf]]), axis=1).round(2)
    array([1000.69,    0.  ], dtype=float32)
    """
    return calls.reduce("logsumexp", a, axis, dtype, out, keepdims, strategy, 0, None, where)


def count_nonzero(
    a: Any, axis: Axes = None, *, keepdims: bool = False, strategy: Strategy = None
) -> Any:
    """How many elements are not zero. NaN is not zero.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    keepdims, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind. It holds `i64`, or `i32` on a device with no 64-bit types.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.count_nonzero(cb.map(lambda a: a > 3, x), axis=1)
    array([1, 2])
    """
    return calls.reduce("count_nonzero", a, axis, None, None, keepdims, strategy)


def any(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """Whether any element is not zero. It is false for no elements.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Booleans, of the input's kind.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only, or `where` does not broadcast to `a`.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.any(x > 5, axis=1)
    array([False,  True])
    """
    return calls.reduce("any", a, axis, None, out, keepdims, strategy, 0, None, where)


def all(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """Whether no element is zero. It is true for no elements.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Booleans, of the input's kind.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only, or `where` does not broadcast to `a`.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.all(x > 1, axis=1)
    array([False,  True])
    """
    return calls.reduce("all", a, axis, None, out, keepdims, strategy, 0, None, where)
