"""Expressions on views that are too long for registers, or whose length is data.

There is no temporary: the loop that consumes one computes each element. `aliasing.py` sees to it
that the views have not changed by then.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Op, Value
from cubelet.language.complex_numbers import element_type
from cubelet.language.context import current, emitter, index_type
from cubelet.language.extents import (
    MOST_ELEMENTS,
    Extent,
    Shape,
    as_value,
    extent_op,
    resolved,
    show_shape,
    small_shape,
)
from cubelet.language.indexing import from_the_end, resolve_slice
from cubelet.language.scalar import Scalar, cast
from cubelet.language.shaped import ElementSource, Shaped, index_parts
from cubelet.language.small import new_array
from cubelet.language.tables import check_index


class LongArray(Shaped):
    """An array whose elements are computed only where they are used."""

    __slots__ = ("_dtype", "_source", "block", "is_viewed")

    def __init__(self, source: ElementSource) -> None:
        self._dtype = dtype_of(source)
        self.block = emitter().block
        self.is_viewed = False
        """It is a view of another, or has one, which would not follow a change."""
        self.define(source)

    def define(self, source: ElementSource) -> None:
        """Stand for this expression from now on."""
        latest: list[Any] = [None, None, None]

        def at(index: Shape) -> Any:
            # An expression that is used twice in another is computed once.
            block = emitter().block
            if latest[0] is not block or latest[1] != index or not _has_counter(index):
                latest[:] = block, index, cast(source.at(index), self._dtype)
            return latest[2]

        self._source = source._replace(at=at)

    @property
    def lengths(self) -> Shape:
        return self._source.shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    def source(self) -> ElementSource:
        return self._source

    def viewed(self, source: ElementSource) -> Any:
        """A view of this array."""
        if source.shape:
            view = LongArray(source)
            view.is_viewed = self.is_viewed = True
            return view
        return array_from(source)

    def transposed(self, axes: Sequence[int]) -> Any:
        order = list(axes)
        shape = tuple(self.lengths[axis] for axis in order)
        places = [order.index(axis) for axis in range(self.ndim)]
        return self.viewed(self._source.rearranged(shape, lambda k: tuple(k[p] for p in places)))

    def __getitem__(self, index: Any) -> Any:
        shape: list[Extent] = []
        axes: list[tuple[Extent, Extent, int | None]] = []
        lengths = iter(self.lengths)
        for part in index_parts(index, self.ndim, "This array"):
            if part is None:
                shape.append(1)
                continue
            extent = as_value(next(lengths))
            if isinstance(part, slice):
                first, length, step = resolve_slice(part, extent)
                axes.append((first, step, len(shape)))
                shape.append(resolved(length))
            else:
                position = from_the_end(part, extent)
                check_index(Scalar(position), extent, "the array")
                # A GPU goes on after a fault, and must then read nothing outside the views.
                last = extent_op(Op.SUB, extent, 1)
                inside = extent_op(Op.MAX, extent_op(Op.MIN, position, last), 0)
                axes.append((inside, 0, None))

        def place(index: Shape) -> Shape:
            return tuple(
                _step(first, step, 0 if k is None else index[k]) for first, step, k in axes
            )

        source = self._source.rearranged(tuple(shape), place)
        picks = any(k is None and isinstance(first, Value) for first, _, k in axes)
        return self.viewed(source._replace(at=partial(_pick, source.at)) if picks else source)

    def description(self) -> str:
        return f"a long array of shape {show_shape(self.lengths)}"


def _pick(at: Callable[[Shape], Any], index: Shape) -> Any:
    expansion = current()
    outer, expansion.is_picking = expansion.is_picking, True
    try:
        return at(index)
    finally:
        expansion.is_picking = outer


def _step(first: Extent, step: Extent, k: Extent) -> Extent:
    return extent_op(Op.ADD, first, extent_op(Op.MUL, step, k))


def _has_counter(index: Shape) -> bool:
    return any(isinstance(k, Value) for k in index)


def dtype_of(source: ElementSource) -> DType:
    """The type of its elements. One is computed to find that, and thrown away."""
    with emitter().inside([]):
        return element_type([source.at(tuple(Value(index_type()) for _ in source.shape))])


def consume(source: ElementSource) -> None:
    """Note that the elements of `source` are about to be computed."""
    for pending_read in source.pending_reads:
        current().aliasing.read(pending_read.storage)


def elements_of(source: ElementSource, shape: tuple[int, ...]) -> list[Any]:
    """Compute them all, in C order."""
    consume(source)
    return list(map(source.at, np.ndindex(shape)))


def array_from(source: ElementSource) -> Any:
    """A new array with these elements: in registers if they fit, and otherwise not yet computed."""
    shape = small_shape(source.shape)
    if shape is None:
        return LongArray(source)
    elements = elements_of(source, shape)
    if not shape:
        return elements[0]
    return new_array(shape, elements, None if elements else dtype_of(source))


def cannot_change() -> KernelCompileError:
    return KernelCompileError(
        f"This array has over {MOST_ELEMENTS} elements, or a length that is data, so it is not "
        "stored anywhere, and cannot be changed here.\nAssign a new one, as in a = a + b, or "
        "store it in cb.local or in an argument."
    )
