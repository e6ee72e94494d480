"""Decide which part of which buffer each array argument is bound as.

wgpu refuses a buffer that one dispatch binds both read-only and writable, even in disjoint ranges,
and a driver may assume that two bindings do not overlap. So all the arguments in a written buffer
are bound writable, and those that overlap share a binding.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView

WORD = 8
"""The widest word that a shader reads. A window holds whole ones."""


class Slot(NamedTuple):
    """Where a shader finds an argument."""

    binding: int
    writable: bool


class BufferWindow(NamedTuple):
    """A range of bytes in a buffer."""

    buffer: Any
    start: int
    size: int


def separate_slots(written: Sequence[bool]) -> tuple[Slot, ...]:
    """The slots of arguments that share no buffer."""
    return tuple(map(Slot._make, enumerate(written)))


def bind(
    views: Sequence[BufferView], written: Sequence[bool], alignment: int
) -> tuple[tuple[Slot, ...], list[BufferWindow]]:
    """Each argument's slot, and each binding's window, which starts on an `alignment`."""
    changed = {view.memory.handle for view, writes in zip(views, written, strict=True) if writes}
    extents = [_extent(view) for view in views]
    groups = list(range(len(views)))
    for k, view in enumerate(views):
        for j, other in enumerate(views[:k]):
            buffer = view.memory.handle
            together = buffer is other.memory.handle and view.dtype is other.dtype
            overlap = extents[j][0] < extents[k][1] and extents[k][0] < extents[j][1]
            if together and overlap and buffer in changed:
                merged = groups[k]
                groups = [groups[j] if group == merged else group for group in groups]
    windows: list[BufferWindow] = []
    bindings = {}
    for group in dict.fromkeys(groups):
        starts, stops = zip(
            *(e for e, g in zip(extents, groups, strict=True) if g == group), strict=True
        )
        start = min(starts) // alignment * alignment
        size = max(-(-(max(stops) - start) // WORD), 1) * WORD
        bindings[group] = len(windows)
        windows.append(BufferWindow(views[group].memory.handle, start, size))
    slots = (Slot(bindings[group], views[group].memory.handle in changed) for group in groups)
    return tuple(slots), windows


def _extent(view: BufferView) -> tuple[int, int]:
    """The first byte that a view spans, and the one after its last."""
    below, span = span_of(view.shape, view.strides)
    start = view.offset - below * view.dtype.itemsize if span else 0
    return start, start + span * view.dtype.itemsize
