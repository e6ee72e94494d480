"""Run a function of arrays with no values, to see what it gives and what it writes."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cubelet.array import DeviceArray
from cubelet.autodiff import refusals
from cubelet.autodiff.regions import bytes_of, is_dense, phase_of
from cubelet.dtypes import DType
from cubelet.errors import GradientError
from cubelet.runtime import BufferView, ComputeClient
from cubelet.runtime.contract.client import Dim3, LoadedKernel
from cubelet.runtime.contract.watchers import Watcher, watching
from cubelet.runtime.memory.layout import contiguous_strides
from cubelet.runtime.memory.pool import Lease
from cubelet.runtime.memory.views import Memory

_EMPTY: weakref.WeakSet[Memory] = weakref.WeakSet()
"""What dry runs have made and their functions have kept. It holds no values."""


class Layout(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: DeviceArray) -> Layout:
        view = array._view
        return cls(view.dtype, view.shape, view.strides)

    def allocate(self, client: ComputeClient) -> DeviceArray:
        view = BufferView(Memory(0, 0), 0, *self)
        low, high = bytes_of(view)
        return DeviceArray(client, replace(view, memory=client.reserve(high - low), offset=-low))


class Outline(NamedTuple):
    """What a dry run shows."""

    results: tuple[Layout, ...]
    """Each is dense, with no negative stride."""
    is_tuple: bool
    written: frozenset[int]
    """The places of the arrays that the function writes to."""
    sources: tuple[int | None, ...]
    """For each result that is the whole of a new allocation, how many allocations precede that."""
    has_fixed_grids: bool
    """No launch reads its cube count from an array."""


class UntunedError(GradientError):
    """A dry run has met a tuned function that has had no trials."""


def dry_run(
    function: Callable[[list[DeviceArray]], tuple[list[DeviceArray], bool]],
    client: ComputeClient,
    layouts: Sequence[Layout],
) -> Outline:
    """`function` gives its results, and whether they were a tuple."""
    arrays = [layout.allocate(client) for layout in layouts]
    run = _DryRun()
    try:
        with watching(run):
            results, is_tuple = function(arrays)
        sources = tuple([run.take(result) for result in results])
        found = tuple(
            Layout(x.dtype, x.shape, contiguous_strides(x.shape) if source is None else x.strides)
            for x, source in zip(results, sources, strict=True)
        )
        written = frozenset(k for k, x in enumerate(arrays) if x._view.memory in run.written)
        is_empty = any(x._view.memory in _EMPTY for x in results)
        del results
    finally:
        _EMPTY.update(run.made)
    if run.made:
        gc.collect()
    if run.made or is_empty:
        raise refusals.kept_by_operator()
    return Outline(found, is_tuple, written, sources, run.has_fixed_grids)


class NewAllocations(Watcher):
    skips_launch_events = True

    def __init__(self) -> None:
        self.made: weakref.WeakKeyDictionary[Memory, tuple[int, int]] = weakref.WeakKeyDictionary()
        """For each, how many came before it, and the bytes that were asked for."""
        self._count = 0
        self._taken: set[int] = set()

    def allocated(self, client: ComputeClient, size: int, memory: Memory) -> Memory:
        self.made[memory] = self._count, size
        self._count += 1
        return memory

    def take(self, array: DeviceArray) -> int | None:
        """The number of the new allocation that an array fills, unless another has taken it."""
        view = array._view
        number, size = self.made.get(view.memory, (None, 0))
        is_whole = is_dense(view) and not view.offset and bytes_of(view) == (0, size)
        if number is None or number in self._taken or not is_whole:
            return None
        self._taken.add(number)
        return number


class _DryRun(NewAllocations):
    records = defers = True

    def __init__(self) -> None:
        super().__init__()
        self.has_fixed_grids = True
        self.written: weakref.WeakSet[Memory] = weakref.WeakSet()

    def intercept(
        self,
        client: ComputeClient,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> bool:
        client.check(kernel, cube_count, arrays, scalars)
        self.has_fixed_grids &= not isinstance(cube_count, BufferView)
        if any(view.memory in _EMPTY for view in arrays):
            raise refusals.kept_by_operator()
        for place in kernel.written:
            memory = arrays[place].memory
            if type(memory.owner) is not Lease or memory.exported:
                raise refusals.side_effect(kernel.arguments[place].name, kernel.name)
            self.written.add(memory)
        return True

    def borrowing(self, array: object) -> None:
        if getattr(array, "requires_grad", False):
            raise refusals.hidden_parameter()

    def reading(self, view: BufferView) -> None:
        raise refusals.read_in_operator()

    def tuning(self, name: str) -> None:
        raise UntunedError(
            f"{name} is not tuned for these arguments, and a tracer has no values to time it on.\n"
            "Call the function once on real arrays first.",
            refusals.callers_line(),
        )


class Placer(Watcher):
    """Hands out a framework's own buffers for the allocations that become the results.

    If this run allocates otherwise than the dry one, a buffer serves as a temporary at worst.
    """

    skips_launch_events = True

    def __init__(self, outline: Outline, buffers: Sequence[DeviceArray]) -> None:
        self._count = -1
        self._buffers = {
            source: x._view.memory
            for source, layout, x in zip(outline.sources, outline.results, buffers, strict=True)
            if layout == Layout.of(x) and x.size and not phase_of(x._view.memory)
        }

    def allocated(self, client: ComputeClient, size: int, memory: Memory) -> Memory:
        self._count += 1
        buffer = self._buffers.get(self._count)
        return buffer if buffer is not None and buffer.size == size else memory
