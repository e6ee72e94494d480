"""Which elements a reduction combines: those along some axes, or the rows that share a label.

A rule is written once for both. Whatever these give broadcasts against the elements.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from cubelet import language as cb
from cubelet.algorithms.elementwise import map
from cubelet.algorithms.graphs import each_result
from cubelet.algorithms.group.functions import group_rows
from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.ufuncs.ufunc import ufunc
from cubelet.array import DeviceArray
from cubelet.constructors import empty_like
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
        self._shape, self.initial, self._where = like.shape, initial, where

    def to_elements(self, result: DeviceArray) -> Any:
        """Each element's result, or zero if the element did not count."""
        result = result.reshape([1 if k in self._axes else n for k, n in enumerate(self._shape)])
        return result if self._where is True else _where(self._where, result, 0)

    def reduce(self, op: str | Reduction, x: Any, ddof: float = 0) -> Any:
        initial = self.initial if op in _EXTREMA else None
        if op == "max" and initial is None and self._where is not True:
            initial = -math.inf  # It serves another operation, and NumPy's rule asks for one.
        return calls.reduce(op, x, self._axes, None, None, True, None, ddof, initial, self._where)

    def count(self, like: DeviceArray) -> Any:
        if self._where is True:
            return float(math.prod(self._shape[axis] for axis in self._axes))
        return self.reduce("sum", map(_one, like))


@dataclass(frozen=True)
class Labels:
    """The rows that share a label. A row with a negative one is in no group."""

    labels: DeviceArray
    size: int
    initial = None

    def to_elements(self, result: DeviceArray) -> Any:
        rows = empty_like(result, shape=(len(self.labels), *result.shape[1:]))
        look_up.forall(rows.shape)(result, self.labels, rows)
        return rows

    def reduce(self, op: str | Reduction, x: Any, ddof: float = 0) -> Any:
        return each_result(self.to_elements, group_rows(op, x, self.labels, self.size, None, ddof))

    def count(self, like: DeviceArray) -> Any:
        return self.reduce("sum", map(_one, like[(slice(None), *[slice(1)] * (like.ndim - 1))]))


Groups = Axes | Labels


@kernel
def look_up(table: Any, labels: Any, rows: Any) -> None:
    index = cb.grid_index()
    label = cb.isize(labels[index[0]])
    rows[index] = table[(label, *index[1:])] if label >= 0 else rows.dtype(0)
