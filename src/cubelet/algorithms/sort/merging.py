"""Sorting where units are many: short tiles by counting, and then runs merged in pairs."""

from __future__ import annotations

from typing import Any

from cubelet import language as cb
from cubelet.algorithms.layout import Problem
from cubelet.algorithms.sort.keys import Items, Order
from cubelet.algorithms.sort.sorter import Sorter

TILE = 64
_OUTPUTS_PER_UNIT = 8


def sort_tiles(
    order: cb.Comptime[Order], source: Items, target: Items, length: Any, is_one: cb.Comptime[bool]
) -> None:
    """An element's place in its tile is the number of those that come before it."""
    *place, i = cb.grid_index()
    start = 0 if is_one else i // TILE * TILE
    value, rank = source.value(place, i), cb.i32(0)
    mine, own = order.key(value), cb.i32(i - start)
    for j in range(min(length - start, TILE)):
        other = order.key(source.value(place, start + j))
        rank += cb.i32((other < mine) | ((other == mine) & (cb.i32(j) < own)))
    # Another thread may have changed the source since it was read.
    target.store(place, min(start + rank, length - 1), value, i)


def merge_runs(
    order: cb.Comptime[Order], source: Items, target: Items, length: Any, width: Any
) -> None:
    """A unit bisects for how much of each run comes before its outputs, and merges from there."""
    *place, unit = cb.grid_index()
    first = unit * _OUTPUTS_PER_UNIT
    start = first // width // 2 * 2 * width
    middle = start + min(width, length - start)
    stop = middle + min(width, length - middle)

    def comes_first(left: Any, right: Any) -> Any:
        return order.key(source.value(place, left)) <= order.key(source.value(place, right))

    left, high = max(start, first - (stop - middle)), min(first, middle)
    while left < high:
        probe = left + (high - left) // 2
        if comes_first(probe, middle + (first - probe) - 1):
            left = probe + 1
        else:
            high = probe
    right = middle + (first - left)
    for i in range(first, first + min(_OUTPUTS_PER_UNIT, stop - first)):
        takes_left = right == stop or (left < middle and comes_first(left, right))
        taken = cb.where(takes_left, left, right)
        target.store(place, i, source.value(place, taken), source.index(place, taken))
        left, right = left + cb.isize(takes_left), right + cb.isize(not takes_left)


def schedule_merges(sorter: Sorter, problem: Problem) -> None:
    """The problem has one input, one output, and one axis to sort."""
    order, length = sorter.order, problem.count
    merges = ((length - 1) // TILE).bit_length()
    # The passes take turns to write these, so that the last writes the output.
    buffers = [output := sorter.output_items(problem)]
    if merges:
        indices = output.indices and sorter.like(problem, problem.outputs[0].dtype)
        buffers = [
            Items(output.values or sorter.like(problem, order.dtype), output.indices),
            Items(sorter.like(problem, order.dtype), indices),
        ]
    source, target = sorter.input_items(problem), buffers[merges % 2]
    sorter.add_forall(sort_tiles, problem.shape, order, source, target, length, not merges)
    units = (*problem.kept, -(-length // _OUTPUTS_PER_UNIT))
    for done in range(merges):
        source, target = target, buffers[(merges - done - 1) % 2]
        sorter.add_forall(merge_runs, units, order, source, target, length, TILE << done)
