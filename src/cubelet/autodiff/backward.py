"""The entries of a tape, and the gradient buffers that they update, last entry first."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cubelet import language as cb
from cubelet import reductions
from cubelet.array import DeviceArray
from cubelet.autodiff.launches import Derivative, gradient_type
from cubelet.autodiff.regions import Allocation, Region
from cubelet.autodiff.saving import SavedArray
from cubelet.dtypes import DType
from cubelet.kernel import kernel
from cubelet.runtime import BufferView, ComputeClient
from cubelet.runtime.memory.views import Memory


class Gradients:
    """One buffer for each allocation, laid out as it is, so that gradients alias as arrays do."""

    def __init__(self) -> None:
        self._buffers: dict[Allocation, dict[DType, Memory]] = {}
        self._views: dict[Allocation, dict[Region, DeviceArray]] = {}

    def __contains__(self, region: Region) -> bool:
        """False if the gradient is surely zero."""
        return region.allocation in self._buffers

    def __getitem__(self, region: Region) -> DeviceArray:
        views = self._views.get(region.allocation)
        if views is None:
            views = self._views[region.allocation] = {}
        found = views.get(region)
        if found is None:
            found = views[region] = self._view(region)
        return found

    def place(self, region: Region, memory: Memory) -> None:
        """Use this memory for the gradient of a region that is the whole of its allocation."""
        _zero(region.allocation.client, memory, region.layout.dtype, region.high)
        self._buffers[region.allocation] = {region.layout.dtype: memory}

    def release(self, allocation: Allocation) -> None:
        self._buffers.pop(allocation, None)
        self._views.pop(allocation, None)

    def _view(self, region: Region) -> DeviceArray:
        allocation, layout = region.allocation, region.layout
        client, dtype = allocation.client, gradient_type(layout.dtype)
        scale = dtype.itemsize // layout.dtype.itemsize
        buffers = self._buffers.setdefault(allocation, {})
        if layout.dtype not in buffers:
            size = (allocation.phase + allocation.size) * scale
            buffers[layout.dtype] = client.reserve(size)
            _zero(client, buffers[layout.dtype], dtype, size)
        offset = (allocation.phase + layout.offset) * scale
        view = BufferView(buffers[layout.dtype], offset, dtype, layout.shape, layout.strides)
        return DeviceArray(client, view)


def _zero(client: ComputeClient, memory: Memory, dtype: DType, size: int) -> None:
    flat = BufferView(memory, 0, dtype, (size // dtype.itemsize,), (1,))
    clear(DeviceArray(client, flat), size)


_MOST_BYTES_FOR_ONE_THREAD = 1 << 20


def clear(array: DeviceArray, dense_bytes: int = 0) -> None:
    """Set it to zero. `dense_bytes`, if given, is how many it fills from its first element on."""
    view = array._view
    if 0 < dense_bytes <= _MOST_BYTES_FOR_ONE_THREAD and array.client.properties.uses_host_memory:
        ctypes.memset(view.memory.handle + view.offset, 0, dense_bytes)
    else:
        clear_gradient.forall(view.shape)(array)


@kernel
def clear_gradient(gradient: Any) -> None:
    gradient[cb.grid_index()] = 0


@kernel
def move_gradient(source: Any, target: Any) -> None:
    index = cb.grid_index()
    target[index] = target[index] + target.dtype(source[index])
    source[index] = 0


class TapeEntry(Protocol):
    def pull(self, gradients: Gradients) -> None:
        """Turn the gradients of what this wrote into those of what it read."""


def pull_all(entries: list[TapeEntry], gradients: Gradients, *, keep: bool) -> None:
    """Without `keep`, each entry is dropped once it has run, which frees what it saved."""
    remaining = entries.copy() if keep else entries
    while remaining:
        remaining.pop().pull(gradients)


@dataclass(eq=False, slots=True)
class Release:
    """Frees an allocation's gradient. Before this entry, nothing in it carried one."""

    allocation: Allocation

    def pull(self, gradients: Gradients) -> None:
        gradients.release(self.allocation)


@dataclass(eq=False, slots=True)
class Overwrite:
    """Constants have replaced values that carried gradients."""

    region: Region

    def pull(self, gradients: Gradients) -> None:
        region = self.region
        if region in gradients:
            gradient = gradients[region]
            is_flat = region.is_dense and region.low == region.layout.offset
            clear(gradient, gradient.size * gradient.dtype.itemsize if is_flat else 0)


@dataclass(eq=False, slots=True)
class Copy:
    """`target[...] = source`, where the source may be broadcast and may have another type."""

    source: Region
    target: Region

    def pull(self, gradients: Gradients) -> None:
        if self.target not in gradients:
            return
        written, read = gradients[self.target], gradients[self.source]
        steps = zip(read.shape, read.strides, strict=True)
        repeated = tuple([axis for axis, (n, stride) in enumerate(steps) if n > 1 and not stride])
        if repeated:
            total = reductions.sum(written, repeated, keepdims=True)
            clear(written)
            written, read = total, read[tuple([slice(n) for n in total.shape])]
        move_gradient.forall(read.shape)(written, read)


@dataclass(eq=False, slots=True)
class Adjoint:
    """A launch, which has been or will be made by `derivative.forward`."""

    derivative: Derivative
    reads: dict[int, SavedArray]
    regions: dict[int, Region]
    """Of the arrays whose gradients it uses."""
    written: list[Region]
    """Those of them that the launch writes."""
    state: Any = None
    """What `derivative.forward` gave."""

    def pull(self, gradients: Gradients) -> None:
        if any(map(gradients.__contains__, self.written)):
            arrays = {place: saved.view for place, saved in self.reads.items()}
            views = {place: gradients[region]._view for place, region in self.regions.items()}
            self.derivative.backward(self.state, arrays, views)


Pull = Callable[..., None]
"""`pull(cotangent, *gradients, *saved)` adds to each input's gradient that is not `None`."""


@dataclass(eq=False, slots=True)
class Rule:
    """A call of an algorithm that has a hand-written gradient."""

    rule: Pull
    inputs: Sequence[Region | None]
    output: Region
    saved: Sequence[SavedArray]
    is_new: bool
    """Nothing in the output's allocation carried a gradient before."""

    def pull(self, gradients: Gradients) -> None:
        if self.output not in gradients:
            return
        cotangent = gradients[self.output]
        if not self.is_new:  # It may overlap an input.
            cotangent = cotangent.astype(cotangent.dtype)
            Overwrite(self.output).pull(gradients)
        client = self.output.allocation.client
        self.rule(
            cotangent,
            *[None if region is None else gradients[region] for region in self.inputs],
            *[DeviceArray(client, saved.view) for saved in self.saved],
        )
