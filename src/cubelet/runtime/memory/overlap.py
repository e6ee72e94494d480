"""Whether arrays share elements, among themselves or with one another.

Every answer errs on the side of overlap, but is exact for what slicing one array can give:
disjoint ranges, columns, and the fields of records.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, first_byte, is_address
from cubelet.runtime.trace import greatest, is_same, least


def are_apart(arrays: Sequence[BufferView], pairs: Iterable[tuple[int, int]]) -> bool:
    """Whether no pair shares an element. An array paired with itself must repeat none."""
    for i, j in pairs:
        if not (_are_nested(_axes(arrays[i]), 1) if i == j else _disjoint(arrays[i], arrays[j])):
            return False
    return True


def coincide(a: BufferView, b: BufferView) -> bool:
    """Whether two views that overlap have the same element at each index."""
    return (
        first_byte(a) == first_byte(b) and a.dtype.bits == b.dtype.bits and a.strides == b.strides
    )


def _axes(view: BufferView, scale: int = 1) -> list[tuple[int, int]]:
    """The distance and the extent of each axis that is stepped along."""
    if 0 in view.shape:
        return []
    return [(abs(s) * scale, n) for s, n in zip(view.strides, view.shape, strict=True) if n > 1]


def _are_nested(axes: list[tuple[int, int]], span: int) -> bool:
    """Whether each axis steps over all that the shorter steps cover, starting from `span`."""
    for step, extent in sorted(axes):
        if step < span:
            return False
        span += step * (extent - 1)
    return True


def _bytes_of(view: BufferView) -> tuple[int, int]:
    below, span = span_of(view.shape, view.strides)
    start = first_byte(view) - below * view.dtype.itemsize
    return start, start + span * view.dtype.itemsize


def _disjoint(a: BufferView, b: BufferView) -> bool:
    handle, other = a.memory.handle, b.memory.handle
    if not (is_address(handle) and is_address(other)) and not is_same(handle, other):
        return True
    (first, first_stop), (second, second_stop) = _bytes_of(a), _bytes_of(b)
    if greatest(first, second) >= least(first_stop, second_stop):
        return True
    # Interleaved arrays are apart if, modulo some stride, they cover different bytes.
    axes = _axes(a, a.dtype.itemsize), _axes(b, b.dtype.itemsize)
    for period, _ in axes[0] + axes[1]:
        if period:
            width, other_width = (
                view.dtype.itemsize + sum(step % period * (n - 1) for step, n in own)
                for view, own in zip((a, b), axes, strict=True)
            )
            if width <= (second - first) % period <= period - other_width:
                return True
    return False
