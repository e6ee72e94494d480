"""Keep the values that the backward pass will read.

An array is not copied when it is saved, but only if something is about to overwrite it. Memory that
another library can write is copied at once, unless the last copy of it is still the same.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from cubelet.array import DeviceArray
from cubelet.autodiff.regions import Allocation, Region, bytes_of, phase_of
from cubelet.errors import OutOfMemoryError
from cubelet.runtime import BufferView, ComputeClient
from cubelet.runtime.arguments.array import WIDEST_ALIGNMENT
from cubelet.runtime.contract.watchers import unwatched
from cubelet.runtime.memory.views import Memory

BYTES_BETWEEN_CHECKS = 256 << 20
"""How much a tape grows before it asks what memory the host has left."""


class SavedArray:
    """An array's elements as they were at one moment, with the same strides."""

    __slots__ = ("view",)

    view: BufferView


class _Unchanged:
    """What is saved of one allocation and still lies there, within the bytes `low` to `high`."""

    __slots__ = ("high", "low", "saved")

    def __init__(self, region: Region) -> None:
        self.low, self.high = region.low, region.high
        self.saved: dict[Region, list[SavedArray]] = {}


class Saver:
    def __init__(self) -> None:
        self._unchanged: dict[Allocation, _Unchanged] = {}
        self._constants: dict[tuple[int, int], tuple[Memory, int]] = {}
        self._unchecked = 0

    def save(self, region: Region, view: BufferView, saved: SavedArray | None = None) -> SavedArray:
        """Keep `view` as it is now. `overwriting` must be told of each later write."""
        allocation, saved = region.allocation, saved or SavedArray()
        saved.view = view
        held = self._unchanged.get(allocation)
        if held is None:
            held = self._unchanged[allocation] = _Unchanged(region)
            self.spend(allocation.client, allocation.size)
        elif region.low < held.low or held.high < region.high:
            held.low, held.high = min(held.low, region.low), max(held.high, region.high)
        held.saved.setdefault(region, []).append(saved)
        return saved

    def overwriting(self, region: Region) -> None:
        held = self._unchanged.get(region.allocation)
        if held is not None and region.low < held.high and held.low < region.high:
            for other in [other for other in held.saved if region.overlaps(other)]:
                self._move(other, held.saved[other])
                del held.saved[other]

    def detach(self) -> None:
        """Copy all that still lies in the arrays, since no later write will be announced."""
        for held in self._unchanged.values():
            for region, waiting in held.saved.items():
                self._move(region, waiting)
        self._unchanged.clear()

    def forget(self) -> None:
        """Nothing more will be written, so each `SavedArray` alone keeps its memory alive."""
        self._unchanged.clear()
        self._constants.clear()

    def save_shared(self, client: ComputeClient, view: BufferView) -> SavedArray:
        """Keep a view of memory that may change unannounced."""
        low, high = bytes_of(view)
        if client.properties.uses_host_memory:
            key = view.memory.handle + low, high - low
            last = self._constants.get(key)
            if last is None or not _same_bytes(last[0].handle + last[1], *key):
                last = self._constants[key] = self._copy(client, view, low, high)
        else:
            last = self._copy(client, view, low, high)
        saved = SavedArray()
        saved.view = _rebased(view, *last, low)
        return saved

    def spend(self, client: ComputeClient, size: int) -> None:
        """Count bytes that the tape holds. A host kills a process before an allocation fails."""
        self._unchecked += size
        if self._unchecked >= BYTES_BETWEEN_CHECKS and client.properties.uses_host_memory:
            self._unchecked, needed = 0, 2 * max(size, BYTES_BETWEEN_CHECKS)
            if available_memory() < needed:
                client.memory_cleanup()
                if (left := available_memory()) < needed:
                    raise OutOfMemoryError(f"the host has only {left:,} bytes of memory left")

    def _move(self, region: Region, waiting: list[SavedArray]) -> None:
        view = waiting[0].view
        memory, start = self._copy(region.allocation.client, view, region.low, region.high)
        moved = _rebased(view, memory, start, region.low)
        for saved in waiting:
            saved.view = moved

    def _copy(
        self, client: ComputeClient, view: BufferView, low: int, high: int
    ) -> tuple[Memory, int]:
        """New memory with the bytes from `low` to `high`, and where they start in it."""
        start, size = (phase_of(view.memory) + low) % WIDEST_ALIGNMENT, high - low
        self.spend(client, size)
        memory = client.reserve(start + size)
        if client.properties.uses_host_memory:
            # Some of the bytes may be undefined, which `sim` would not let a kernel read.
            ctypes.memmove(memory.handle + start, view.memory.handle + low, size)
        else:
            flat = view.dtype, (size // view.dtype.itemsize,), (1,)
            with unwatched():
                source = DeviceArray(client, BufferView(view.memory, low, *flat))
                DeviceArray(client, BufferView(memory, start, *flat))[...] = source
        return memory, start


def available_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().available)


def _rebased(view: BufferView, memory: Memory, start: int, low: int) -> BufferView:
    return BufferView(memory, start + view.offset - low, view.dtype, view.shape, view.strides)


def _same_bytes(first: int, second: int, size: int) -> bool:
    return not size or bool((_bytes_at(first, size) == _bytes_at(second, size)).all())


def _bytes_at(address: int, size: int) -> np.ndarray[Any, Any]:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)
