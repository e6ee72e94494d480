"""Which elements a reduction combines: those along some axes, or the rows that share a label.

A rule is written once for both. Whatever these give broadcasts against the elements.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from cubelet import language as cb
from cubelet import reductions
from cubelet.algorithms.elementwise import map
from cubelet.algorithms.group.functions import group_rows
from cubelet.algorithms.reduce import calls
from cubelet.algorithms.ufuncs.ufunc import ufunc
from cubelet.array import DeviceArray
from cubelet.constructors import empty_like, ones_like
from cubelet.frontend import func
from cubelet.kernel import kernel

_EXTREMA = ("min", "max", "nanmin", "nanmax")


@func
def _one(x: Any) -> Any:
    return x.dtype(1)


@ufunc
def _where(mask: Any, x: Any, other: Any) -> Any:
    return x if mask else x.dtype(other)


class Axes:
    """The elements along some axes, `where` a mask holds, and perhaps an `initial` one."""

    def __init__(self, like: DeviceArray, axis: Any, initial: Any, where: Any = True) -> None:
        rank = like.ndim
        self._axes = normalize_axis_tuple(range(rank) if axis is None or not rank else axis, rank)
        self._shape, self._initial, self._where = like.shape, initial, where

    def spread(self, result: DeviceArray) -> Any:
        """Each element's result, or zero if the element did not count."""
        result = result.reshape([1 if k in self._axes else n for k, n in enumerate(self._shape)])
        return result if self._where is True else _where(self._where, result, 0)

    def reduce(self, name: str, x: Any, ddof: float = 0) -> Any:
        initial = self._initial if name in _EXTREMA else None
        if name == "max" and initial is None and self._where is not True:
            initial = -math.inf  # It serves another operation, and NumPy's rule asks for one.
        return calls.reduce(name, x, self._axes, None, None, True, None, ddof, initial, self._where)

    def count(self, like: DeviceArray) -> Any:
        if self._where is True:
            return float(math.prod(self._shape[axis] for axis in self._axes))
        return self.reduce("sum", map(_one, like))

    def product_of_others(self, x: DeviceArray) -> DeviceArray:
        """That of the elements before, times that of those after, which needs no division."""
        order = [*[k for k in range(x.ndim) if k not in self._axes], *self._axes]
        moved = (x if self._where is True else _where(self._where, x, 1)).transpose(order)
        rows = moved.reshape(-1, math.prod(self._shape[axis] for axis in self._axes))
        before, after = ones_like(rows), ones_like(rows)
        reductions.cumprod(rows[:, :-1], 1, out=before[:, 1:])
        reductions.cumprod(rows[:, :0:-1], 1, out=after[:, ::-1][:, 1:])
        before *= after
        if self._initial is not None:
            before *= float(self._initial)
        restored: DeviceArray = before.reshape(moved.shape)
        return restored.transpose([order.index(k) for k in range(x.ndim)])


@dataclass(frozen=True)
class Labels:
    """The rows that share a label. A row with a negative one is in no group."""

    labels: DeviceArray
    size: int

    def spread(self, result: DeviceArray) -> Any:
        rows = empty_like(result, shape=(len(self.labels), *result.shape[1:]))
        look_up.forall(rows.shape)(result, self.labels, rows)
        return rows

    def reduce(self, name: str, x: Any, ddof: float = 0) -> Any:
        return self.spread(group_rows(name, x, self.labels, self.size, None, ddof))

    def count(self, like: DeviceArray) -> Any:
        return self.reduce("sum", map(_one, like[(slice(None), *[slice(1)] * (like.ndim - 1))]))

    def product_of_others(self, x: DeviceArray) -> DeviceArray:
        zeros = self.reduce("sum", map(_is_zero, x))
        return _without(x, self.reduce("prod", map(_unless_zero, x)), zeros)  # type: ignore[no-any-return]


Groups = Axes | Labels


@kernel
def look_up(table: Any, labels: Any, rows: Any) -> None:
    index = cb.grid_index()
    label = cb.isize(labels[index[0]])
    rows[index] = table[(label, *index[1:])] if label >= 0 else rows.dtype(0)


@func
def _is_zero(x: Any) -> Any:
    return x.dtype(x == 0)


@func
def _unless_zero(x: Any) -> Any:
    return x if x != 0 else x.dtype(1)


@ufunc
def _without(x: Any, product: Any, zeros: Any) -> Any:
    """`product` is of the group's elements that are not zero, and `zeros` counts the rest."""
    return product / _unless_zero(x) if zeros == _is_zero(x) else x.dtype(0)
