"""Copies of views, and the log that puts back what launches wrote."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cubelet import language
from cubelet.array import DeviceArray
from cubelet.constructors import zeros
from cubelet.copying import as_words
from cubelet.dtypes import DType, u32
from cubelet.kernel import kernel
from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.contract.watchers import Watcher, unwatched
from cubelet.runtime.memory.host import numpy_of_view, view_of_numpy
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, first_byte


class Footprint(NamedTuple):
    """A view's elements, by the bytes that they span among addresses or within one buffer."""

    space: Hashable
    start: int
    stop: int
    layout: tuple[DType, tuple[int, ...], tuple[int, ...]] | None

    @classmethod
    def on_host(cls, start: int, stop: int) -> Footprint:
        return cls((None, True), start, stop, None)

    def overlaps(self, other: Footprint) -> bool:
        return self.space == other.space and self.start < other.stop and other.start < self.stop


def footprint_of(client: ComputeClient, view: BufferView) -> Footprint:
    handle, size = view.memory.handle, view.dtype.itemsize
    device = None if client.properties.uses_host_memory else client.identity
    below, span = span_of(view.shape, view.strides)
    start = first_byte(view) - below * size
    space = (device, isinstance(handle, int) or id(handle))
    return Footprint(space, start, start + span * size, (view.dtype, view.shape, view.strides))


def backup_of(client: ComputeClient, view: BufferView) -> BufferView:
    """A copy of a view, on its device."""
    if client.properties.uses_host_memory:
        # The pool would keep its memory afterwards, and `sim` would count that as undefined.
        return view_of_numpy(numpy_of_view(view).copy("K"))
    backup = client.empty(view.shape, view.dtype)
    copy(client, view, backup)
    return backup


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
    with unwatched():
        return DeviceArray(client, view).numpy()


@kernel
def note_difference(first: Any, second: Any, found: Any) -> None:
    index = language.grid_index()
    if first[index] != second[index]:
        language.atomic_or(found, 0, 1)


def differ(client: ComputeClient, first: BufferView, second: BufferView) -> bool:
    """Whether two views of one shape and type differ in any bit."""
    words = as_words([first, second])
    if words[0].dtype not in client.properties.element_types:
        return to_host(client, first).tobytes() != to_host(client, second).tobytes()
    arrays = [DeviceArray(client, view) for view in words]
    with unwatched():
        found = zeros(1, u32, device=client)
        note_difference.forall(words[0].shape)(*arrays, found)
        return bool(found)


class Undo(Watcher):
    """Saves what kernels are about to write. It keeps the arrays alive, so no address recurs."""

    def __init__(self) -> None:
        self.saved: dict[tuple[str, Footprint], tuple[ComputeClient, BufferView, BufferView]] = {}

    def prepare(
        self, client: ComputeClient, kernel: LoadedKernel, arrays: Sequence[BufferView]
    ) -> None:
        for index in kernel.written:
            self.save(client, arrays[index], kernel.name)

    def launched(
        self, client: ComputeClient, kernel: LoadedKernel, start: float, took: Callable[[], float]
    ) -> None:
        client.sync()  # A fault must come while it can still be undone.

    def save(self, client: ComputeClient, view: BufferView, writer: str) -> None:
        footprint = footprint_of(client, view)
        if view.writable and 0 not in view.shape and (writer, footprint) not in self.saved:
            self.saved[writer, footprint] = client, view, backup_of(client, view)

    def restore(self, chosen: Callable[[Footprint], bool] = lambda footprint: True) -> None:
        """Undo the writes to the chosen footprints, the latest first, and forget them."""
        for write in reversed(list(self.saved)):
            if chosen(write[1]):
                client, view, backup = self.saved.pop(write)
                copy(client, backup, view)
