"""Whether arrays share elements, among themselves or with one another.

Every answer errs on the side of overlap, but is exact for what slicing one array can give:
disjoint ranges, columns, and the fields of records.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, first_byte


def are_apart(arrays: Sequence[BufferView], pairs: Iterable[tuple[int, int]]) -> bool:
    """Whether no pair shares an element. An array paired with itself must repeat none."""
    for i, j in pairs:
        if not (_are_nested(_axes(arrays[i]), 1) if i == j else _disjoint(arrays[i], arrays[j])):
            return False
    return True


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


def _bytes_of(view: BufferView) -> range:
    below, span = span_of(view.shape, view.strides)
    start = first_byte(view) - below * view.dtype.itemsize
    return range(start, start + span * view.dtype.itemsize)


def _disjoint(a: BufferView, b: BufferView) -> bool:
    handle, other = a.memory.handle, b.memory.handle
    if not (isinstance(handle, int) and isinstance(other, int)) and handle is not other:
        return True
    first, second = _bytes_of(a), _bytes_of(b)
    if max(first.start, second.start) >= min(first.stop, second.stop):
        return True
    # Interleaved arrays are apart if, modulo some stride, they cover different bytes.
    axes = _axes(a, a.dtype.itemsize), _axes(b, b.dtype.itemsize)
    for period, _ in axes[0] + axes[1]:
        if period:
            width, other_width = (
                view.dtype.itemsize + sum(step % period * (n - 1) for step, n in own)
                for view, own in zip((a, b), axes, strict=True)
            )
            if width <= (second.start - first.start) % period <= period - other_width:
                return True
    return False
