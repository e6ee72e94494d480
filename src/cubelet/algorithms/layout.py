"""Which elements go to which output, as strided views that are cut and reordered together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cubelet.dtypes import u8
from cubelet.runtime import BufferView, Memory
from cubelet.runtime.memory.layout import contiguous_strides

_NOWHERE = Memory(0, 0)


def restrided(
    view: BufferView, shape: Sequence[int], strides: Sequence[int], skip: int = 0
) -> BufferView:
    """Another view of the same memory, which starts `skip` elements further on."""
    offset = view.offset + skip * view.dtype.itemsize
    return BufferView(view.memory, offset, view.dtype, tuple(shape), tuple(strides), view.writable)


def repeated(views: Sequence[BufferView], shape: Sequence[int], rank_kept: int) -> list[BufferView]:
    """Views of the kept axes, repeated along the others."""
    repeat = (0,) * (len(shape) - rank_kept)
    return [restrided(view, shape, view.strides[:rank_kept] + repeat) for view in views]


def index_view(shape: Sequence[int], strides: Sequence[int], first: int = 0) -> BufferView:
    """A view that is never read: an element's offset in it is that element's index."""
    return BufferView(_NOWHERE, first, u8, tuple(shape), tuple(strides))


def index_strides(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """For each axis, its stride in C order over `axes` alone."""
    strides = dict(zip(axes, contiguous_strides([shape[axis] for axis in axes]), strict=True))
    return tuple(strides.get(axis, 0) for axis in range(len(shape)))


@dataclass(frozen=True)
class Problem:
    """Views of one shape, with the kept axes first. An output repeats along what it reduces."""

    inputs: tuple[BufferView, ...]
    outputs: tuple[BufferView, ...]
    index: BufferView
    rank_kept: int

    @classmethod
    def over(
        cls,
        axes: Sequence[int],
        inputs: Sequence[BufferView],
        outputs: Sequence[BufferView],
        index: BufferView,
    ) -> Problem:
        """The reduction of `axes`, from views whose axes are in any one order."""
        kept = [axis for axis in range(len(index.shape)) if axis not in axes]
        return cls(tuple(inputs), tuple(outputs), index, len(kept)).transposed([*kept, *axes])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def kept(self) -> tuple[int, ...]:
        return self.shape[: self.rank_kept]

    @property
    def reduced(self) -> tuple[int, ...]:
        return self.shape[self.rank_kept :]

    @property
    def count(self) -> int:
        """How many elements make one output."""
        return math.prod(self.reduced)

    @property
    def element_size(self) -> int:
        """About how many bytes are read for each element."""
        sizes = [view.dtype.itemsize for view in self.inputs]
        whole = [s for s, v in zip(sizes, self.inputs, strict=True) if self._is_whole(v)]
        return sum(whole) or max(sizes, default=1)

    def _is_whole(self, view: BufferView) -> bool:
        return all(s or n == 1 for n, s in zip(view.shape, view.strides, strict=True))

    def spacing(self, axis: int) -> float:
        """How far apart in memory neighbours on an axis lie. Infinite if it reads nothing new."""
        steps = [abs(view.strides[axis]) * view.dtype.itemsize for view in self.inputs]
        return (max(steps, default=0) if self.shape[axis] > 1 else 0) or math.inf

    def _each(self, change: Callable[[BufferView], BufferView]) -> Problem:
        inputs, outputs = tuple(map(change, self.inputs)), tuple(map(change, self.outputs))
        return Problem(inputs, outputs, change(self.index), self.rank_kept)

    def transposed(self, order: Sequence[int]) -> Problem:
        if list(order) == list(range(len(self.shape))):
            return self
        return self._each(
            lambda v: restrided(v, [v.shape[a] for a in order], [v.strides[a] for a in order])
        )

    def with_longest_last(self, kept: bool) -> Problem:
        """The same, with the longest of the kept, or of the reduced, axes after the others."""
        order = list(range(len(self.shape)))
        group = order[: self.rank_kept] if kept else order[self.rank_kept :]
        order.insert(group[-1], order.pop(max(reversed(group), key=self.shape.__getitem__)))
        return self.transposed(order)

    def cut(self, axis: int, start: int, stop: int) -> Problem:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self._each(lambda v: restrided(v, shape, v.strides, start * v.strides[axis]))

    def into(self, outputs: Sequence[BufferView]) -> Problem:
        """The same reduction into other outputs, of which only the kept axes are looked at."""
        return replace(self, outputs=tuple(repeated(outputs, self.shape, self.rank_kept)))

    def merging(self, partials: Sequence[BufferView]) -> Problem:
        """The reduction to these outputs of views that have the kept axes and one more."""
        shape = partials[0].shape
        index = index_view(shape, (0,) * len(shape))
        return Problem(tuple(partials), (), index, self.rank_kept).into(self.outputs)

    def simplified(self, in_order: bool = False) -> Problem:
        """The same with as few axes as can be, but one of each kind, the densest last.

        Axes that run backwards are turned round. `in_order` spares the reduced axes, for a scan.
        """
        views = (*self.inputs, *self.outputs, self.index)
        skips = [0] * len(views)
        groups: list[list[tuple[int, list[int]]]] = []
        for group in (range(self.rank_kept), range(self.rank_kept, len(self.shape))):
            free = not (in_order and groups)
            axes: list[tuple[int, list[int]]] = []
            for axis in sorted(group, key=self.spacing, reverse=True) if free else group:
                extent, strides = self.shape[axis], [view.strides[axis] for view in views]
                if extent == 1:
                    continue
                if free and sum(strides[: len(self.inputs)]) < 0:
                    skips = [at + (extent - 1) * s for at, s in zip(skips, strides, strict=True)]
                    strides = [-stride for stride in strides]
                if axes and axes[-1][1] == [extent * stride for stride in strides]:
                    extent *= axes.pop()[0]
                axes.append((extent, strides))
            groups.append(axes or [(1, [0] * len(views))])
        shape, columns = zip(*groups[0], *groups[1], strict=True)
        *new, index = map(restrided, views, [shape] * len(views), zip(*columns, strict=True), skips)
        split = len(self.inputs)
        return Problem(tuple(new[:split]), tuple(new[split:]), index, len(groups[0]))
