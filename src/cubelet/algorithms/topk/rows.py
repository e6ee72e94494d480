"""`topk` in one launch, where threads take whole rows and `k` is a fair share of each.

As in `selection.py`, the `k`th best of a row's leaders is a threshold, and what reaches it is
collected and sorted. Should the collection fill up, its best `k` are kept and raise the threshold.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.elementwise import Source
from cubelet.algorithms.layout import Problem
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.schedule import Scheduler
from cubelet.algorithms.reduce.work import unravel
from cubelet.algorithms.sort.buckets import allocate_scratch, tasks_for
from cubelet.algorithms.sort.keys import Items, Order
from cubelet.algorithms.sort.radix import Scratch, sort_keys
from cubelet.algorithms.sort.sorter import Sorter
from cubelet.algorithms.stages import Elements
from cubelet.algorithms.topk.selection import group_count
from cubelet.runtime.trace import least

_LEAST_K = 16
_LONGEST_FOR_EACH = 128
"""The longest row, for each of the `k`."""
_BLOCK = 64
"""So many keys are tested at once, in a loop that can be vectorised."""


@dataclass(frozen=True)
class TopkRows:
    """The kernel's argument. A better element has a lower key."""

    scratch: Scratch
    elements: Elements
    best: Items
    kept: Any
    count: Any
    length: Any
    k: Any
    groups: Any
    """0 if a row is too short for leaders to pay."""
    capacity: Any

    def value(self, place: Any, i: Any) -> Any:
        return self.scratch.order.dtype(self.elements.load((*place, i)))

    def key(self, place: Any, i: Any) -> Any:
        return self.scratch.order.key(self.value(place, i))


def topk_of_rows(rows: TopkRows) -> None:
    task, tasks, keys = cb.CUBE_POS, cb.CUBE_COUNT, rows.scratch.keys
    base = 2 * rows.capacity * task
    for row in range(rows.count * task // tasks, rows.count * (task + 1) // tasks):
        place, filled, i = unravel(row, rows.kept), rows.groups, 0
        _find_leaders(rows, place, base)
        while True:
            # One call sorts both the leaders and the collection, so that it is compiled once.
            sort_keys(rows.scratch, base, base + filled, rows.capacity)
            threshold = keys[base + rows.k - 1] if filled else keys.dtype(keys.dtype.max)
            if i == rows.length or (i > 0 and threshold == keys.dtype.min):
                break
            # An element that only ties with the `k`th so far comes after it.
            threshold, filled = (threshold - 1, rows.k) if i > 0 else (threshold, 0)
            i, filled = _collect(rows, place, base, threshold, i, filled)
        for rank in range(rows.k):
            # Another thread may have changed the input since the leaders were found.
            index = min(cb.usize(rows.scratch.indices[base + rank]), cb.usize(rows.length - 1))
            rows.best.store(place, rank, rows.value(place, cb.isize(index)), index)


def _find_leaders(rows: TopkRows, place: Any, base: Any) -> None:
    keys = rows.scratch.keys
    for group in range(rows.groups):
        keys[base + group] = keys.dtype.max
    for first in range(0, rows.length if rows.groups else 0, max(rows.groups, 1)):
        for group in range(min(rows.groups, rows.length - first)):
            keys[base + group] = min(keys[base + group], rows.key(place, first + group))


def _collect(rows: TopkRows, place: Any, base: Any, threshold: Any, i: Any, filled: Any) -> Any:
    """Add what reaches the threshold, from `i` until the row ends or a block would not fit."""
    while i < rows.length and filled + _BLOCK <= rows.capacity:
        stop, found = min(i + _BLOCK, rows.length), cb.u64(0)
        for j in range(stop - i):
            found |= cb.u64(rows.key(place, i + j) <= threshold) << cb.u64(j & 63)
        while found != 0:
            j = i + cb.isize(cb.trailing_zeros(found))
            rows.scratch.store(base + filled, (rows.key(place, j), j))
            filled, found = filled + 1, found & (found - 1)
        i = stop
    return i, filled


def suits_rows(source: Source, length: int, k: int) -> bool:
    """Whether to use this method. A selection is faster for longer rows, and a smaller `k`."""
    client = source.client
    if not (client.target.planes_run_in_turn and k >= _LEAST_K):
        return False
    return length <= _LONGEST_FOR_EACH * k and source.size >= client.properties.processors * length


def schedule_rows(scheduler: Scheduler, problem: Problem) -> None:
    """The outputs are the values and the indices."""
    recipe, problem = scheduler.recipe, problem.simplified(in_order=True)
    k, rows, length = recipe.config.k, math.prod(problem.kept), problem.count
    sorter = Sorter(scheduler.builder, Order(recipe.types.input, recipe.config.largest), True)
    groups = group_count(k)
    capacity, tasks = least(groups + k, length) + _BLOCK, tasks_for(sorter, rows, length)
    job = TopkRows(
        allocate_scratch(sorter, capacity, tasks, length),
        Elements(recipe.function, sorter.operands(problem.inputs)),
        Items(*sorter.operands(problem.outputs)),
        problem.kept,
        rows,
        length,
        k,
        groups if length >= 2 * groups else 0,
        capacity,
    )
    kernel = kernel_of(topk_of_rows, recipe.float_type, recipe.runs_users_code, lanes=1)
    scheduler.builder.add(kernel[tasks, 1], job)
