"""The public means, variances and standard deviations."""

from __future__ import annotations

from typing import Any

from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.checks import Axes
from cubelet.algorithms.reduce.schedule import Strategy


def mean(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """The arithmetic mean, or NaN for no elements.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex.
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
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.mean(x, axis=1)
    array([3., 4.], dtype=float32)
    """
    return calls.reduce("mean", a, axis, dtype, out, keepdims, strategy, 0, None, where)


def nanmean(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """The mean of the elements that are not NaN, or NaN if there are none.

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
    TypeError
        If `a` holds floats, and `dtype` or `out` does not.

    Examples
    --------
    >>> x = np.float32([[1, np.nan, 3], [4, 2, 6]])
    >>> cb.nanmean(x, axis=1)
    array([2., 4.], dtype=float32)
    """
    return calls.reduce("nanmean", a, axis, dtype, out, keepdims, strategy, 0, None, where)


def var(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """The variance, in one pass. A mean that dwarfs the spread costs no accuracy.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    ddof : float
        The squared distances from the mean are divided by `count - ddof`. Pass 1 for a sample's
        unbiased variance.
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
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.var(x + 1e6, axis=1, ddof=1)
    array([4., 4.], dtype=float32)
    """
    return calls.reduce("var", a, axis, dtype, out, keepdims, strategy, ddof, None, where)


def std(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """The standard deviation, which is the square root of `var`.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    ddof : float
        The squared distances from the mean are divided by `count - ddof`. Pass 1 for a sample's
        unbiased variance.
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
    TypeError
        If `out` does not hold floats.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.std(x, axis=1, ddof=1)
    array([2., 2.], dtype=float32)
    """
    return calls.reduce("std", a, axis, dtype, out, keepdims, strategy, ddof, None, where)


def nanvar(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """The variance of the elements that are not NaN, or NaN if there are `ddof` or fewer.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    ddof : float
        The squared distances from the mean are divided by `count - ddof`. Pass 1 for a sample's
        unbiased variance.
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
    TypeError
        If `a` holds floats, and `dtype` or `out` does not.

    Examples
    --------
    >>> x = np.float32([[1, np.nan, 3], [4, 2, 6]])
    >>> cb.nanvar(x, axis=1, ddof=1)
    array([2., 4.], dtype=float32)
    """
    return calls.reduce("nanvar", a, axis, dtype, out, keepdims, strategy, ddof, None, where)


def nanstd(
    a: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """The standard deviation of the elements that are not NaN: the square root of `nanvar`.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    ddof : float
        The squared distances from the mean are divided by `count - ddof`. Pass 1 for a sample's
        unbiased variance.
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
    TypeError
        If `a` holds floats, and `dtype` or `out` does not.

    Examples
    --------
    >>> cb.nanstd(np.float32([[1, np.nan, 3], [2, 8, np.nan]]), axis=1)
    array([1., 3.], dtype=float32)
    """
    return calls.reduce("nanstd", a, axis, dtype, out, keepdims, strategy, ddof, None, where)
