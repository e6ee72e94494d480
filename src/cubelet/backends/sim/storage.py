"""What lies behind each buffer: its data, which of it is defined, and its shadow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubelet.backends.sim.lanes import Batch, Column, Grid
from cubelet.backends.sim.prepared import PreparedProgram
from cubelet.backends.sim.races import Shadow
from cubelet.backends.sim.undefined import Allocation
from cubelet.ir import Buffer, Space
from cubelet.runtime.memory.host import address_of, numpy_of_view
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView


@dataclass
class Storage:
    """A *position* is an index into `data`."""

    data: Column
    offsets: range
    """The offsets that stay inside the buffer."""
    origin: Column
    """The position of offset 0, for each lane."""
    written: Column | None = None
    """For each position, a 1 in each byte that has been written; `None` if all have."""
    allocation: Allocation | None = None
    allocation_offset: int = 0
    shadow: Shadow | None = None
    first_cell: int = 0
    cells_per_item: int = 1

    def cells(self, positions: Column) -> Any:
        """The shadow's cells under `positions`, those of each in turn."""
        if self.cells_per_item == 1:
            return positions + self.first_cell
        first = positions * self.cells_per_item + self.first_cell
        return np.add.outer(first, np.arange(self.cells_per_item)).ravel()

    def mark_written(self, positions: Column) -> None:
        if self.written is not None:
            self.written[positions] = _ones(self.written)

    def undefined(self, positions: Column) -> Any:
        """Whether nothing has written each of `positions`, or some part of it."""
        if self.written is None:
            return np.False_
        undefined = self.written[positions] != _ones(self.written)
        if self.allocation is not None and undefined.any():
            addresses = self.allocation_offset + positions * self.data.itemsize
            undefined &= ~self.allocation.changed_by_host(addresses)
        return undefined


def _ones(written: Column) -> int:
    return 0x0101_0101_0101_0101 >> (64 - 8 * written.itemsize)


def batch_storage(prepared: PreparedProgram, buffer: Buffer, batch: Batch) -> Storage:
    """Fresh shared or local memory for one batch."""
    shared = buffer.space is Space.SHARED
    size = buffer.length * (batch.cubes if shared else batch.size)
    origin = buffer.length * (batch.cube if shared else np.arange(batch.size))
    data, written = np.empty(size, buffer.type.dtype), np.zeros(size, np.uint8)
    shadow = prepared.shadow([buffer], size, batch.grid) if shared else None
    return Storage(data, range(buffer.length), origin, written, shadow=shadow)


def launch_storage(
    prepared: PreparedProgram,
    grid: Grid,
    views: Sequence[BufferView],
    allocations: Mapping[int, Allocation],
) -> dict[Buffer, Storage]:
    """The buffers that last through a launch: arguments and constant tables."""
    storages = {
        table: Storage(np.array(table.data, table.type.dtype), range(len(table.data)), _single(0))
        for table in prepared.program.buffers_in(Space.CONSTANT)
    }
    arguments = prepared.program.arguments
    for buffer, view in zip(arguments, views, strict=True):
        storages[buffer] = _argument(view, allocations.get(view.memory.handle))

    # Arguments that overlap share one shadow, with cells as small as their smallest element.
    starts = {buffer: address_of(storages[buffer].data) for buffer in arguments}
    spans = {b: range(starts[b], starts[b] + storages[b].data.nbytes) for b in arguments}
    for span, group in _overlapping(spans):
        cell = math.gcd(*(n for b in group for n in (b.type.itemsize, starts[b] - span.start)))
        shadow = prepared.shadow(group, len(span) // cell, grid)
        for buffer in group:
            storage = storages[buffer]
            storage.shadow = shadow
            storage.first_cell = (starts[buffer] - span.start) // cell
            storage.cells_per_item = buffer.type.itemsize // cell
    return storages


def _argument(view: BufferView, allocation: Allocation | None) -> Storage:
    below, span = span_of(view.shape, view.strides)
    offsets, start = range(-below, span - below), view.offset - below * view.dtype.itemsize
    data = numpy_of_view(BufferView(view.memory, start, view.dtype, (span,), (1,), view.writable))
    if allocation is None:
        return Storage(data, offsets, _single(below))
    written = allocation.written[start : start + data.nbytes].view(f"u{data.itemsize}")
    return Storage(data, offsets, _single(below), written, allocation, start)


def _overlapping(spans: Mapping[Buffer, range]) -> list[tuple[range, list[Buffer]]]:
    groups: list[tuple[range, list[Buffer]]] = []
    for buffer, span in sorted(spans.items(), key=lambda item: item[1].start):
        if groups and span.start < groups[-1][0].stop:
            whole, group = groups.pop()
            groups.append((range(whole.start, max(whole.stop, span.stop)), [*group, buffer]))
        else:
            groups.append((span, [buffer]))
    return groups


def _single(number: int) -> Column:
    return np.array([number], np.int64)
