"""What a tape knows of each allocation: the views of it that were used, and which carry gradients.

None of it keeps the memory alive, so an array that the backward pass will not read is freed as
usual.
"""

from __future__ import annotations

import weakref
from typing import Any

from cubelet.dtypes import DType
from cubelet.runtime import BufferView, ComputeClient
from cubelet.runtime.arguments.array import WIDEST_ALIGNMENT
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.overlap import are_apart
from cubelet.runtime.memory.pool import Lease
from cubelet.runtime.memory.views import Memory, is_address

_NOWHERE = Memory(0, 0)


def bytes_of(view: BufferView) -> tuple[int, int]:
    """Where a view's elements start and stop within its memory."""
    below, span = span_of(view.shape, view.strides)
    start = view.offset - below * view.dtype.itemsize
    return start, start + span * view.dtype.itemsize


def phase_of(memory: Memory) -> int:
    """How far it starts past a multiple of the widest alignment that a kernel can rely on."""
    return int(memory.handle % WIDEST_ALIGNMENT) if is_address(memory.handle) else 0


class Allocation:
    """Memory that only launches can change."""

    __slots__ = ("active", "client", "high", "low", "phase", "regions", "size", "was_active")

    def __init__(self, client: ComputeClient, memory: Memory) -> None:
        self.client, self.size, self.phase = client, memory.size, phase_of(memory)
        self.regions: dict[tuple[Any, ...], Region] = {}
        self.active: dict[DType, set[Region]] = {}
        """By their type, the regions that have been given values with gradients."""
        self.low, self.high = memory.size, 0
        """The bytes that those span."""
        self.was_active = False

    def region(self, view: BufferView) -> Region:
        key = view.offset, view.dtype, view.shape, view.strides
        found = self.regions.get(key)
        if found is None:
            found = self.regions[key] = Region(self, BufferView(_NOWHERE, *key))
        return found


class Region:
    """A view of an allocation. Equal views have the same region."""

    __slots__ = ("allocation", "high", "is_dense", "layout", "low")

    def __init__(self, allocation: Allocation, layout: BufferView) -> None:
        self.allocation, self.layout = allocation, layout
        self.low, self.high = bytes_of(layout)
        self.is_dense = is_dense(layout)

    def within(self, memory: Memory) -> BufferView:
        """The same view of other memory, which stands in for the allocation."""
        layout = self.layout
        return BufferView(memory, layout.offset, layout.dtype, layout.shape, layout.strides)

    def overlaps(self, other: Region) -> bool:
        """Whether they may share a byte. In doubt, they do."""
        if self is other or max(self.low, other.low) >= min(self.high, other.high):
            return self is other
        return not are_apart((self.layout, other.layout), [(0, 1)])

    def active_type(self) -> DType | None:
        """The type of the values here that may carry gradients, if any may."""
        allocation = self.allocation
        if self.high <= allocation.low or allocation.high <= self.low or self.low == self.high:
            return None
        if self.layout.dtype in allocation.active:
            return self.layout.dtype
        # This is another field of the same records, or the same numbers as bits.
        for dtype, regions in allocation.active.items():
            if any(map(self.overlaps, regions)):
                return dtype
        return None

    def activate(self) -> None:
        allocation = self.allocation
        if self in allocation.active.get(self.layout.dtype, ()):
            return
        allocation.was_active = True
        allocation.active.setdefault(self.layout.dtype, set()).add(self)
        if self.low < self.high:
            allocation.low = min(allocation.low, self.low)
            allocation.high = max(allocation.high, self.high)

    def deactivate(self) -> None:
        """Every element here has been given a constant."""
        allocation = self.allocation
        if self.is_dense and self.low <= allocation.low and allocation.high <= self.high:
            allocation.active = {}
            allocation.low, allocation.high = allocation.size, 0


def is_dense(view: BufferView) -> bool:
    """Whether its elements fill the bytes that it spans, once each."""
    step = 1
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if extent > 1 and stride != step:
            return 0 in view.shape
        step *= extent
    return True


class Allocations:
    """Finds the allocation of a view."""

    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[Memory, Allocation] = weakref.WeakKeyDictionary()

    def of(self, client: ComputeClient, memory: Memory) -> Allocation | None:
        """`None` for memory that is borrowed from another library."""
        found = self._known.get(memory)
        if found is None and type(memory.owner) is Lease:
            found = self.adopt(client, memory)
        return found

    def adopt(self, client: ComputeClient, memory: Memory) -> Allocation:
        """Track this memory. The caller promises that only launches will change it."""
        return self._known.setdefault(memory, Allocation(client, memory))

    def region(self, client: ComputeClient, view: BufferView) -> Region | None:
        allocation = self._known.get(view.memory) or self.of(client, view.memory)
        return None if allocation is None else allocation.region(view)

    def known_region(self, view: BufferView) -> Region | None:
        """As `region`, but only in an allocation that has been asked about before."""
        allocation = self._known.get(view.memory)
        return None if allocation is None else allocation.region(view)
