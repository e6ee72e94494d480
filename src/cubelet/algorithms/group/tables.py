"""Group by tables: each part of the rows is reduced into a table of its own, and those are merged.

No atomic is needed, so this serves any reduction, and the order of every `combine` is fixed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.group.job import Grouper, LabelledRows
from cubelet.algorithms.layout import Problem, index_view, repeated, restrided
from cubelet.algorithms.reduce import heuristics
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.schedule import Scheduler
from cubelet.runtime import BufferView
from cubelet.runtime.trace import greatest, least

MOST_GROUPS_IN_LOCKSTEP = 64
_ROWS_PER_UNIT = 256
"""The rows in a GPU's part. A longer chain of `f32` additions could miss the accuracy of a sum."""
_ROWS_PER_GROUP = 8
"""A thread's table pays for being cleared and merged once it takes this many rows a group."""
_ELEMENTS_PER_THREAD = 1 << 15
_MOST_THREAD_PARTS = 32
_STRIP = 256
_GAP_BYTES = 128
"""The gap between tables, so that no two threads write one cache line."""


@dataclass(frozen=True)
class Tables:
    """An accumulator's scalars of one type lie side by side, so that they share a cache line."""

    arrays: Any
    fields: cb.Comptime[tuple[tuple[int, int], ...]]
    """For each scalar: its array, and its position on that array's last axis, or -1 if none."""

    def _index(self, point: Any, position: int) -> Any:
        return point if position < 0 else (*point, position)

    def load(self, point: Any) -> Any:
        return tuple([self.arrays[k][self._index(point, at)] for k, at in self.fields])

    def store(self, point: Any, accumulator: Any) -> None:
        for scalar, (k, at) in enumerate(self.fields):
            self.arrays[k][self._index(point, at)] = accumulator[scalar]


def fill_tables(rows: LabelledRows, tables: Tables, parts: Any, columns: Any) -> None:
    """A unit clears and fills one table, or its strip of one.

    `columns` is the last kept axis's length and a strip's, if a table has that axis. `parts` is the
    number of parts, and the rows in each; or `None` for those, if they take the rows in turn.
    """
    part, *outer = cb.grid_index()
    accumulation, (count, span) = rows.stage.accumulation, parts
    kept = outer if columns is None else outer[:-1]

    def for_each_column(visit: Any) -> None:
        if columns is None:
            visit(())
        else:
            width, strip = columns
            for column in range(outer[-1] * strip, min(outer[-1] * strip + strip, width)):
                visit((column,))

    def clear(label: Any) -> None:
        for_each_column(lambda at: tables.store((part, *kept, label, *at), accumulation.identity))

    def add(label: Any, i: Any) -> None:
        def update(at: Any) -> None:
            point = (part, *kept, label, *at)
            lifted = rows.lift((*kept, *at), i)
            tables.store(point, accumulation.combine(tables.load(point), lifted))

        for_each_column(update)

    for label in range(len(rows.groups)):
        clear(label)
    first, last, step = part, rows.length, count
    if span is not None:
        first, last = part * span, min(part * span + span, rows.length)
    for i in range(first, last) if span is not None else range(first, last, step):
        label = rows.label(i)
        if cb.usize(label) < cb.usize(len(rows.groups)):
            add(label, i)
        else:
            rows.check(label)


def schedule_tables(grouper: Grouper) -> None:
    problem, size = grouper.problem, grouper.size
    length, in_turn = problem.count, grouper.client.target.planes_run_in_turn
    outer, inner, columns = problem.kept, problem.kept[:0], None
    if heuristics.is_perpendicular(problem):
        outer, inner = problem.kept[:-1], problem.kept[-1:]
        columns = (*inner, _STRIP if in_turn else 1)
    parts, span = -(-length // _ROWS_PER_UNIT), None
    if in_turn:  # The parts ignore the number of threads, so that it changes no result.
        fewest = greatest(_ROWS_PER_GROUP * size, -(-_ELEMENTS_PER_THREAD // math.prod(inner)))
        parts = greatest(least(length // fewest, _MOST_THREAD_PARTS), 1)
        span = -(-length // parts)
    scheduler = Scheduler(grouper.builder, grouper.recipe)
    if not grouper.recipe.accumulation.hints.reads_count:  # A narrower table misses the cache less.
        grouper = replace(grouper, recipe=grouper.recipe.for_parts_of(span or _ROWS_PER_UNIT))
    tables, partials = _allocate(grouper, (parts, *outer), inner)
    units = (parts, *outer, *([-(-columns[0] // columns[1])] if columns else []))
    launch = grouper.kernel(fill_tables, lanes=1).forall(units)
    grouper.builder.add(launch, grouper.rows(), tables, (parts, span), columns)

    # The partials' axes go in the outputs' order, with the parts last.
    rank = len(outer) + 1
    order = [rank, *range(1, rank), *range(rank + 1, rank + 1 + len(inner)), 0]
    shape = (size, *problem.kept, parts)
    inputs = [restrided(view, shape, [view.strides[a] for a in order]) for view in partials]
    outputs = repeated(grouper.outputs, shape, len(shape) - 1)
    merge = Problem(
        tuple(inputs), tuple(outputs), index_view(shape, [0] * len(shape)), len(shape) - 1
    )
    scheduler.reduce(merge, ReduceArgs(reads_accumulators=True))


def _allocate(
    grouper: Grouper, tables: tuple[int, ...], inner: tuple[int, ...]
) -> tuple[Tables, list[BufferView]]:
    """The tables as the kernel takes them, and a view for each scalar of the accumulator."""
    dtypes, shape = grouper.recipe.accumulation.form.dtypes, (*tables, grouper.size, *inner)
    kinds, blocks = list(dict.fromkeys(dtypes)), []
    for dtype in kinds:
        scalars = (dtypes.count(dtype),) if dtypes.count(dtype) > 1 else ()
        gap = 0
        if grouper.client.target.planes_run_in_turn:
            gap = -(-_GAP_BYTES // (dtype.itemsize * math.prod((*inner, *scalars))))
        padded = (*tables, grouper.size + gap, *inner, *scalars)
        (block,) = grouper.builder.temporaries([dtype], padded)
        blocks.append(restrided(block, (*shape, *scalars), block.strides))
    fields = [
        (kinds.index(dtype), dtypes[:k].count(dtype) if dtypes.count(dtype) > 1 else -1)
        for k, dtype in enumerate(dtypes)
    ]
    views = [restrided(blocks[k], shape, blocks[k].strides, max(at, 0)) for k, at in fields]
    return Tables(tuple(map(grouper.array, blocks)), tuple(fields)), views
