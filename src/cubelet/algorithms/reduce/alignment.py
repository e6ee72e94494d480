"""How wide a vector can be, and still lie on an aligned address in each of some views."""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.runtime import BufferView
from cubelet.runtime.memory.views import first_byte

SHORTEST_TO_PEEL = 32
"""In a shorter row, the elements before and after the aligned vectors would be most of the work."""


def first_element(view: BufferView) -> int:
    """The address of the element at index 0, counted in elements."""
    return first_byte(view) // view.dtype.itemsize


def _phases(views: Sequence[BufferView], axis: int) -> list[tuple[int, ...]]:
    """For each view that varies along `axis`, the numbers that decide where its rows start."""
    return [
        (first_element(view), *view.strides[:axis], *view.strides[axis + 1 :])
        for view in views
        if view.strides[axis]
    ]


def is_aligned(views: Sequence[BufferView], axis: int, size: int) -> bool:
    """Whether every row along `axis` starts on a multiple of `size` elements."""
    return not any(number % size for phase in _phases(views, axis) for number in phase)


def can_peel(views: Sequence[BufferView], axis: int, size: int) -> bool:
    """Whether, in each row, one count of leading elements brings every view to such a multiple."""
    first, *others = _phases(views, axis) or [()]
    return views[0].shape[axis] >= SHORTEST_TO_PEEL and not any(
        a % size != b % size for other in others for a, b in zip(first, other, strict=True)
    )


def widest_vector(views: Sequence[BufferView], axis: int, most: int, *, peels: bool) -> int:
    """At most `most`, which is a power of two. With `peels`, a row may start inside a vector."""
    strides = [view.strides[axis] for view in views if view.strides[axis]]
    if not strides or any(stride != 1 for stride in strides):
        return 1
    size = max(most, 1)
    while not (is_aligned(views, axis, size) or (peels and can_peel(views, axis, size))):
        size //= 2
    return size
