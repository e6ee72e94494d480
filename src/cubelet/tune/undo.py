"""Copies of views, and the log that puts back what launches wrote."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cubelet.array import DeviceArray
from cubelet.dtypes import DType, u8
from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.contract.watchers import Watcher, unwatched
from cubelet.runtime.memory.host import address_of, numpy_of_view
from cubelet.runtime.memory.layout import contiguous_strides, span_of
from cubelet.runtime.memory.views import BufferView, Memory, first_byte

ALIGNMENT = 256
"""A scratch copy starts where its original does, modulo this, so that it runs alike."""


class Place(NamedTuple):
    """A view's elements, by the bytes that they span among addresses or within one buffer."""

    space: Hashable
    start: int
    stop: int
    layout: tuple[DType, tuple[int, ...], tuple[int, ...]]

    def overlaps(self, other: Place) -> bool:
        return self.space == other.space and self.start < other.stop and other.start < self.stop


def place_of(client: ComputeClient, view: BufferView) -> Place:
    handle, size = view.memory.handle, view.dtype.itemsize
    device = None if client.properties.uses_host_memory else client.identity
    below, span = span_of(view.shape, view.strides)
    start = first_byte(view) - below * size
    space = (device, isinstance(handle, int) or id(handle))
    return Place(space, start, start + span * size, (view.dtype, view.shape, view.strides))


def allocate(client: ComputeClient, size: int) -> Memory:
    if not client.properties.uses_host_memory:
        return client.empty((size,), u8).memory
    # The pool would keep it afterwards, and `sim` would count it as undefined.
    block = np.empty(size + ALIGNMENT, np.uint8)
    return Memory(address_of(block) + -address_of(block) % ALIGNMENT, size, block)


def copy(client: ComputeClient, source: BufferView, target: BufferView) -> None:
    target = replace(target, writable=True)
    if client.properties.uses_host_memory:
        np.copyto(numpy_of_view(target), numpy_of_view(source))
    else:
        with unwatched():
            DeviceArray(client, target)[...] = DeviceArray(client, source)


def to_host(client: ComputeClient, view: BufferView) -> np.ndarray[Any, Any]:
    if client.properties.uses_host_memory:
        return numpy_of_view(view).copy()
    return DeviceArray(client, view).numpy()


class Undo(Watcher):
    """Saves what each kernel is about to write. It keeps those arrays alive, and so in place."""

    def __init__(self) -> None:
        self.saved: dict[
            tuple[str | None, Place], tuple[ComputeClient, BufferView, BufferView]
        ] = {}

    def prepare(
        self, client: ComputeClient, kernel: LoadedKernel, arrays: Sequence[BufferView]
    ) -> None:
        for index in kernel.written:
            self.save(client, arrays[index], kernel.name)

    def launched(
        self, client: ComputeClient, kernel: LoadedKernel, start: float, took: Callable[[], float]
    ) -> None:
        client.sync()  # A fault must come while it can still be undone.

    def save(self, client: ComputeClient, view: BufferView, writer: str | None = None) -> None:
        """With no `writer`, the copy serves for every kernel that follows."""
        place = place_of(client, view)
        known = (writer, place) in self.saved or (None, place) in self.saved
        if view.writable and 0 not in view.shape and not known:
            memory = allocate(client, math.prod(view.shape) * view.dtype.itemsize)
            backup = BufferView(memory, 0, view.dtype, view.shape, contiguous_strides(view.shape))
            copy(client, view, backup)
            self.saved[writer, place] = client, view, backup

    def restore(self) -> None:
        while self.saved:
            client, view, backup = self.saved.popitem()[1]
            copy(client, backup, view)
