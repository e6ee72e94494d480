"""The public running sum, product, minimum and maximum."""

from __future__ import annotations

from typing import Any

from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.schedule import Strategy


def cumsum(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    strategy: Strategy = None,
) -> Any:
    """The running sum.

    Floats are added in a tree, so the result may step down by a rounding error where NumPy's stays
    level.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex.
    axis : int, optional
        The axis to run along. By default the array is flattened in C order.
    dtype, out, strategy
        As for `sum`.

    Returns
    -------
    array
        Of the input's kind, in the type that `sum` gives.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> cb.cumsum(np.float32([3, 1, 4, 2]))
    array([ 3.,  4.,  8., 10.], dtype=float32)
    """
    return calls.scan("sum", a, axis, dtype, out, strategy)


def cumprod(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    strategy: Strategy = None,
) -> Any:
    """The running product. Floats overflow or underflow only where the exact product does.

    Parameters
    ----------
    a : array or cb.map
        Numbers, which may be complex.
    axis : int, optional
        The axis to run along. By default the array is flattened in C order.
    dtype, out, strategy
        As for `sum`.

    Returns
    -------
    array
        Of the input's kind, in the type that `sum` gives.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> cb.cumprod(np.float32([3, 1, 4, 2]))
    array([ 3.,  3., 12., 24.], dtype=float32)
    """
    return calls.scan("prod", a, axis, dtype, out, strategy)


def cummin(a: Any, axis: int | None = None, out: Any = None, *, strategy: Strategy = None) -> Any:
    """The running minimum, which is NaN from the first NaN on.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int, optional
        The axis to run along. By default the array is flattened in C order.
    out, strategy
        As for `sum`.

    Returns
    -------
    array
        Of the input's kind and type.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> cb.cummin(np.float32([3, 1, 4, 2]))
    array([3., 1., 1., 1.], dtype=float32)
    """
    return calls.scan("min", a, axis, None, out, strategy)


def cummax(a: Any, axis: int | None = None, out: Any = None, *, strategy: Strategy = None) -> Any:
    """The running maximum, which is NaN from the first NaN on.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int, optional
        The axis to run along. By default the array is flattened in C order.
    out, strategy
        As for `sum`.

    Returns
    -------
    array
        Of the input's kind and type.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    ValueError
        If `out` has the wrong shape or is read-only.

    Examples
    --------
    >>> cb.cummax(np.float32([3, 1, 4, 2]))
    array([3., 3., 4., 4.], dtype=float32)
    """
    return calls.scan("max", a, axis, None, out, strategy)
