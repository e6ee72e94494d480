"""Sorting on threads. Each takes whole rows, or else the buckets that a long row is split into.

A sample of a long row shows how its keys are spread. That gives a table from a key's leading bits
to a bucket, under which the buckets are of about one size and fit a cache.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.layout import Problem
from cubelet.algorithms.reduce.work import unravel
from cubelet.algorithms.sort.keys import Items, Order
from cubelet.algorithms.sort.radix import Scratch, bit_length, distance, sort_segment
from cubelet.algorithms.sort.sorter import Sorter
from cubelet.dtypes import i64, u16, u32
from cubelet.runtime.trace import greatest, least

BUCKET_LENGTH = 1 << 14
LONGEST_WHOLE_ROW = 1 << 18
_MOST_BUCKETS = 1024
_SAMPLES_PER_BUCKET = 16
_BINS_PER_BUCKET = 64
_TASKS_PER_THREAD = 8
_FEWEST_IN_A_TASK = 2048
_BATCH = 256
"""So many keys are made at once, in a loop that can be vectorised."""


@dataclass(frozen=True)
class Bucketing:
    """How rows are split into buckets. Each of its arrays has a row for each input row."""

    order: cb.Comptime[Order]
    source: Items
    kept: Any
    length: Any
    ranges: Any
    """The lowest and highest keys that have bins of their own, and the log of a bin's width."""
    table: Any
    """The bucket of each bin."""
    cursors: Any
    """For each chunk of the row and each bucket: a count, and then where the next element goes."""
    bounds: Any

    def bin_of(self, value: Any, low: Any, high: Any, shift: Any) -> Any:
        far = distance(low, min(max(self.order.key(value), low), high))
        return cb.u32(far >> (far.dtype(shift) & (far.dtype.bits - 1)))

    def visit_chunk(self, visit: Any) -> None:
        """Call `visit(cursors, bucket, place, i)` for each element of this cube's chunk."""
        chunks = self.cursors.shape[1]
        row, chunk = unravel(cb.CUBE_POS, (0, chunks))
        place, size = unravel(row, self.kept), (self.length + chunks - 1) // chunks
        low, high, shift = self.ranges[row, 0], self.ranges[row, 1], self.ranges[row, 2]
        table, cursors = self.table[row], self.cursors[row, chunk]
        bins, stop = cb.local(u32, _BATCH), min(chunk * size + size, self.length)
        for first in range(chunk * size, stop, _BATCH):
            count = min(stop - first, _BATCH)
            for k in range(count):
                bins[k] = self.bin_of(self.source.value(place, first + k), low, high, shift)
            for k in range(count):
                visit(cursors, table[bins[k]], place, first + k)


def choose_buckets(bucketing: Bucketing) -> None:
    row, order, buckets = cb.CUBE_POS, bucketing.order, bucketing.cursors.shape[2]
    place, table, samples = (
        unravel(row, bucketing.kept),
        bucketing.table[row],
        buckets * _SAMPLES_PER_BUCKET,
    )
    step = bucketing.length // samples

    def sample(k: Any) -> Any:
        # The jitter keeps data with a period from showing only one of its phases.
        return bucketing.source.value(place, k * step + (k * 40503 & 65535) * step // 65536)

    low, high = order.key_type(order.key_type.max), order.key_type(order.key_type.min)
    for k in range(samples):
        if not order.is_extreme(value := sample(k)):
            low, high = min(low, order.key(value)), max(high, order.key(value))
    low = min(low, high)
    shift = max(bit_length(distance(low, high)) - bit_length(cb.u32(len(table))) + 1, 0)
    bucketing.ranges[row, 0], bucketing.ranges[row, 1], bucketing.ranges[row, 2] = low, high, shift
    for k in range(len(table)):
        table[k] = 0
    for k in range(samples):
        table[bucketing.bin_of(sample(k), low, high, shift)] += 1
    seen = 0
    for k in range(len(table)):
        table[k], seen = min(seen // _SAMPLES_PER_BUCKET, buckets - 1), seen + table[k]
    for chunk in range(bucketing.cursors.shape[1]):
        for bucket in range(buckets):
            bucketing.cursors[row, chunk, bucket] = 0


def count_buckets(bucketing: Bucketing) -> None:
    def count(cursors: Any, bucket: Any, place: Any, i: Any) -> None:
        cursors[bucket] += 1

    bucketing.visit_chunk(count)


def place_buckets(cursors: Any, bounds: Any) -> None:
    row, total = cb.CUBE_POS, 0
    bounds[row, 0] = 0
    for bucket in range(cursors.shape[2]):
        for chunk in range(cursors.shape[1]):
            cursors[row, chunk, bucket], total = total, total + cursors[row, chunk, bucket]
        bounds[row, bucket + 1] = total


def fill_buckets(bucketing: Bucketing, target: Items) -> None:
    def move(cursors: Any, bucket: Any, place: Any, i: Any) -> None:
        at = cursors[bucket]
        cursors[bucket] = at + 1
        # Another thread may have changed the source since it was counted.
        target.store(place, min(at, bucketing.length - 1), bucketing.source.value(place, i), i)

    bucketing.visit_chunk(move)


def sort_buckets(
    scratch: Scratch, source: Items, target: Items, kept: Any, bounds: Any, tasks: Any
) -> None:
    """A task's buckets all use the scratch of its first, which so stays in the cache."""
    row, task = unravel(cb.CUBE_POS, (0, tasks))
    buckets, place = bounds.shape[1] - 1, unravel(row, kept)
    first, last = buckets * task // tasks, buckets * (task + 1) // tasks
    base = 2 * (row * bounds[row, buckets] + bounds[row, first])
    for bucket in range(first, last):
        start, stop = bounds[row, bucket], bounds[row, bucket + 1]
        sort_segment(scratch, base, source, target, place, start, stop)


def sort_rows(
    scratch: Scratch, source: Items, target: Items, kept: Any, rows: Any, length: Any
) -> None:
    task, tasks = cb.CUBE_POS, cb.CUBE_COUNT
    for row in range(rows * task // tasks, rows * (task + 1) // tasks):
        sort_segment(scratch, 2 * length * task, source, target, unravel(row, kept), 0, length)


def schedule_buckets(sorter: Sorter, problem: Problem) -> None:
    """The problem has one input, one output, and one axis to sort."""
    rows, length = math.prod(problem.kept), problem.count
    threads = sorter.client.properties.processors
    source, target = sorter.input_items(problem), sorter.output_items(problem)
    if length < 4 * BUCKET_LENGTH or (length <= LONGEST_WHOLE_ROW and rows >= threads):
        tasks = tasks_for(sorter, rows, length)
        scratch = allocate_scratch(sorter, length, tasks, length)
        sorter.add_threads(sort_rows, tasks, scratch, source, target, problem.kept, rows, length)
        return
    tasks = -(-threads * _TASKS_PER_THREAD // rows)
    buckets = least(length // BUCKET_LENGTH, _MOST_BUCKETS)
    tasks, bins = least(tasks, buckets), _BINS_PER_BUCKET << (buckets - 1).bit_length()
    bucketing = Bucketing(
        sorter.order,
        source,
        problem.kept,
        length,
        ranges=sorter.temporary(sorter.order.key_type, (rows, 8)),
        table=sorter.temporary(u16, (rows, bins)),
        cursors=sorter.temporary(i64, (rows, tasks, buckets)),
        bounds=sorter.temporary(i64, (rows, buckets + 1)),
    )
    bucketed = Items(target.values or sorter.like(problem, sorter.order.dtype), target.indices)
    sorter.add_threads(choose_buckets, rows, bucketing)
    sorter.add_threads(count_buckets, rows * tasks, bucketing)
    sorter.add_threads(place_buckets, rows, bucketing.cursors, bucketing.bounds)
    sorter.add_threads(fill_buckets, rows * tasks, bucketing, bucketed)
    scratch = allocate_scratch(sorter, length, rows, length)
    arguments = scratch, bucketed, target, problem.kept, bucketing.bounds, tasks
    sorter.add_threads(sort_buckets, rows * tasks, *arguments)


def tasks_for(sorter: Sorter, rows: int, length: int) -> int:
    """How many cubes share out whole rows."""
    most = sorter.client.properties.processors * _TASKS_PER_THREAD
    return greatest(least(rows, most, rows * length // _FEWEST_IN_A_TASK), 1)


def allocate_scratch(sorter: Sorter, length: int, segments: int, row_length: int) -> Scratch:
    """Room to sort several segments of `length` at once."""
    counter_type, shape = u32 if row_length < 1 << 31 else i64, (2 * length * segments,)
    indices = sorter.temporary(counter_type, shape) if sorter.gives_indices else None
    keys = sorter.temporary(sorter.order.key_type, shape)
    return Scratch(sorter.order, counter_type, keys, indices)
