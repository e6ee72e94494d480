"""Arrays with rules of their own: missing values, labels, units, and always having two axes.

Algorithms read bare values. Where a container's own library would give another answer from those,
this gives that answer, refuses or warns. It asks for common attributes, and imports no library.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.errors import warn
from cubelet.runtime.arguments.interop import count_nulls

_EXACT_INTEGERS = 2**53
"""A float64 holds every integer below this."""


def check_operands(name: str, operands: Sequence[Any], mapped: bool) -> None:
    """Check the arrays that the function `name` is to read, through a `cb.map` if `mapped`."""
    unusual = [x for x in operands if not isinstance(x, (int, float)) and type(x) is not np.ndarray]
    for array in unusual:
        _check_arithmetic(array)
        for column in _columns(array):
            _check_missing(name, column, type(array).__name__, mapped)
            _check_order(column)
    for first, second in itertools.combinations(unusual, 2):
        _check_alignment(first, second)


def as_matrix(result: Any, operands: Sequence[Any], axis: Any) -> Any:
    """A result with the two axes that NumPy keeps if an operand is an `np.matrix`."""
    matrix = next((x for x in operands if isinstance(x, np.matrix)), None)
    if matrix is None or type(result) is not np.ndarray or result.ndim > 2:
        return result
    is_column = result.ndim == 1 and axis is not None and np.ravel(axis).tolist() in ([1], [-1])
    return (result[:, None] if is_column else result).view(type(matrix))


def _check_arithmetic(array: Any) -> None:
    if isinstance(array, np.ndarray) and type(array).__array_ufunc__ is not _NUMPYS_ARITHMETIC:
        warn(
            f"A {type(array).__name__} has arithmetic of its own, such as units, but Cubelet reads "
            "its bare values.\nConvert it as you need, and pass np.asarray(x)."
        )


_NUMPYS_ARITHMETIC = np.ndarray.__array_ufunc__


def _columns(array: Any) -> list[Any]:
    """The parts of a table, each of which has its own type, or else the array itself."""
    if not hasattr(type(array), "columns"):
        return [array]
    if hasattr(array, "items"):
        return [column for _, column in array.items()]
    return [array[name] for name in getattr(array, "column_names", array.columns)]


def _check_missing(name: str, column: Any, kind: str, mapped: bool) -> None:
    """A null is skipped by its library, and becomes NaN as a bare value."""
    if not count_nulls(column):
        return
    values = np.asarray(column)
    if values.dtype.kind == "O":
        raise TypeError(
            f"this {kind} has missing values, and no NaN in its type; drop or fill the missing ones"
        )
    holds_integers = "int" in str(getattr(column, "type", None) or column.dtype).lower()
    if holds_integers and values.dtype.kind == "f" and (abs(values) >= _EXACT_INTEGERS).any():
        raise TypeError(
            f"this {kind} has missing values, and integers that a float would round; "
            "drop or fill the missing ones"
        )
    if name.startswith("nan"):
        return
    problem = f"this {kind} has missing values, which would be read as NaN"
    remedy = "Drop or fill them, skip them with a function like cb.nansum, or pass np.asarray(x)"
    if not mapped:
        raise TypeError(f"{problem}. {remedy}")
    warn(f"In cb.map or a ufunc, {problem}.\n{remedy}.")


def _check_order(column: Any) -> None:
    dtype: Any = getattr(column, "dtype", None)
    if getattr(dtype, "ordered", False) is True and not dtype.categories.is_monotonic_increasing:
        warn(
            "These categories have an order of their own, but Cubelet compares their values.\n"
            "Pass their codes for that order, or np.asarray(x) for the values."
        )


class _Axis(NamedTuple):
    name: Any
    labels: Any


def _axes(array: Any) -> list[_Axis]:
    """Empty for an array that has neither names nor labels."""
    if hasattr(type(array), "dims"):
        indexes = getattr(array, "indexes", {})
        return [_Axis(name, indexes.get(name)) for name in array.dims]
    if hasattr(type(array), "axes"):
        return [_Axis(None, labels) for labels in array.axes]
    return []


def _check_alignment(first: Any, second: Any) -> None:
    """Broadcasting pairs axes from the last, and elements by position."""
    for one, other in zip(reversed(_axes(first)), reversed(_axes(second)), strict=False):
        if one.name is not None and other.name is not None and one.name != other.name:
            problem = f"dimensions of these inputs disagree ({first.dims} and {second.dims})"
        elif hasattr(one.labels, "equals") and hasattr(other.labels, "equals"):
            if one.labels.equals(other.labels):
                continue
            problem = "labels of these inputs disagree"
        else:
            continue
        warn(
            f"The {problem}, and their elements are paired by position.\nAlign them first, with "
            "a.align(b) or xarray.broadcast(*xarray.align(a, b)), or pass np.asarray(x)."
        )
        return
