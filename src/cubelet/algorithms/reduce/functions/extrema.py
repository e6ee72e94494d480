"""The public reductions that find the least or greatest elements, or their indices."""

from __future__ import annotations

from typing import Any

from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.checks import Axes
from cubelet.algorithms.reduce.schedule import Strategy


def min(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    strategy: Strategy = None,
) -> Any:
    """The least element, or NaN if any element is NaN.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    initial : number, optional
        One more element for each output. An empty axis needs it, and so does `where`.
    out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind and type.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `initial` is needed and not given, or `out` or `where` does not fit.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.min(x, axis=1)
    array([1., 2.], dtype=float32)
    """
    return calls.reduce("min", a, axis, None, out, keepdims, strategy, 0, initial, where)


def max(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    strategy: Strategy = None,
) -> Any:
    """The greatest element, or NaN if any element is NaN.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    initial : number, optional
        One more element for each output. An empty axis needs it, and so does `where`.
    out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind and type.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `initial` is needed and not given, or `out` or `where` does not fit.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.max(x, axis=1)
    array([5., 6.], dtype=float32)
    """
    return calls.reduce("max", a, axis, None, out, keepdims, strategy, 0, initial, where)


def nanmin(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    strategy: Strategy = None,
) -> Any:
    """The least element that is not NaN, or NaN if there is none.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    initial : number, optional
        One more element for each output. An empty axis needs it, and so does `where`.
    out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind and type.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `initial` is needed and not given, or `out` or `where` does not fit.

    Examples
    --------
    >>> x = np.float32([[1, np.nan, 3], [4, 2, 6]])
    >>> cb.nanmin(x, axis=1)
    array([1., 2.], dtype=float32)
    """
    return calls.reduce("nanmin", a, axis, None, out, keepdims, strategy, 0, initial, where)


def nanmax(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    strategy: Strategy = None,
) -> Any:
    """The greatest element that is not NaN, or NaN if there is none.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    initial : number, optional
        One more element for each output. An empty axis needs it, and so does `where`.
    out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind and type.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `initial` is needed and not given, or `out` or `where` does not fit.

    Examples
    --------
    >>> x = np.float32([[1, np.nan, 3], [4, 2, 6]])
    >>> cb.nanmax(x, axis=1)
    array([3., 6.], dtype=float32)
    """
    return calls.reduce("nanmax", a, axis, None, out, keepdims, strategy, 0, initial, where)


def max_abs(
    a: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """The greatest magnitude, or NaN if any element is NaN. It is 0 if `where` picks none.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    out, keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind and type, but signed integers give unsigned ones, so that -128 gives
        128.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If an axis to reduce is empty, or `out` or `where` does not fit.

    Examples
    --------
    >>> cb.max_abs(np.float32([[1, -5, 3], [4, 2, -1]]), axis=1)
    array([5., 4.], dtype=float32)
    """
    return calls.reduce("max_abs", a, axis, None, out, keepdims, strategy, 0, None, where)


def argmin(
    a: Any,
    axis: int | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    strategy: Strategy = None,
) -> Any:
    """The index of the first least element, or of the first NaN if there is one.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int, optional
        The axis to search along. By default, the index is into the array flattened in C order.
    out, keepdims, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind. It holds `i64`, or `i32` on a device with no 64-bit types.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If the axis is empty, or `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.argmin(x, axis=1)
    array([0, 1])
    """
    return calls.reduce("argmin", a, axis, None, out, keepdims, strategy)


def argmax(
    a: Any,
    axis: int | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    strategy: Strategy = None,
) -> Any:
    """The index of the first greatest element, or of the first NaN if there is one.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int, optional
        The axis to search along. By default, the index is into the array flattened in C order.
    out, keepdims, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind. It holds `i64`, or `i32` on a device with no 64-bit types.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If the axis is empty, or `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> x = np.float32([[1, 5, 3], [4, 2, 6]])
    >>> cb.argmax(x, axis=1)
    array([1, 2])
    """
    return calls.reduce("argmax", a, axis, None, out, keepdims, strategy)


def nanargmin(
    a: Any,
    axis: int | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    strategy: Strategy = None,
) -> Any:
    """The index of the first least element that is not NaN. It waits for the device.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int, optional
        The axis to search along. By default, the index is into the array flattened in C order.
    out, keepdims, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind. It holds `i64`, or `i32` on a device with no 64-bit types.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If a slice is empty or holds only NaN, or `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> x = np.float32([[1, np.nan, 3], [4, 2, 6]])
    >>> cb.nanargmin(x, axis=1)
    array([0, 1])
    """
    return calls.reduce("nanargmin", a, axis, None, out, keepdims, strategy)


def nanargmax(
    a: Any,
    axis: int | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    strategy: Strategy = None,
) -> Any:
    """The index of the first greatest element that is not NaN. It waits for the device.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int, optional
        The axis to search along. By default, the index is into the array flattened in C order.
    out, keepdims, strategy
        As for `sum`.

    Returns
    -------
    array or scalar
        Of the input's kind. It holds `i64`, or `i32` on a device with no 64-bit types.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If a slice is empty or holds only NaN, or `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> x = np.float32([[1, np.nan, 3], [4, 2, 6]])
    >>> cb.nanargmax(x, axis=1)
    array([2, 2])
    """
    return calls.reduce("nanargmax", a, axis, None, out, keepdims, strategy)


def topk(
    x: Any, k: int, axis: int = -1, largest: bool = True, *, strategy: Strategy = None
) -> tuple[Any, Any]:
    """The `k` greatest or least elements along an axis, best first, and their indices.

    NaN ranks above every number. Of equal elements, the one with the lowest index comes first.

    Parameters
    ----------
    x : array or cb.map
        Real numbers or booleans.
    k : int
        How many to keep, from 0 to the length of the axis.
    axis : int
        The axis to select along.
    largest : bool
        If false, the least elements are the best.
    strategy
        As for `sum`.

    Returns
    -------
    values : array
        Of the input's kind and type, with `k` elements along `axis`.
    indices : array
        Where each lies along `axis`, as `i64`, or `i32` on a device with no 64-bit types.

    Raises
    ------
    numpy.exceptions.AxisError
        If `x` has no such axis.
    ValueError
        If `k` is negative, or more than the length of the axis.

    Examples
    --------
    >>> cb.topk(np.float32([3, 9, 1, 9, 4]), 2)
    (array([9., 9.], dtype=float32), array([1, 3]))
    """
    values, indices = calls.topk(x, k, axis, largest, strategy)
    return values, indices
