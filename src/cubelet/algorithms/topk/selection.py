"""`topk` for any `k`, in two reads of the input and a sort of about `2 * k` entries a row.

A row is split into about `2 * k` interleaved groups, whose best entries are its *leaders*. At
least `k` entries are as good as the `k`th leader, and seldom many more: those are collected and
sorted. A row that is hardly longer than `k` is sorted whole.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.layout import Problem, index_view, restrided
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.args import ReduceArgs, for_kernel
from cubelet.algorithms.reduce.lowering import operand_of, stage_of
from cubelet.algorithms.reduce.schedule import Scheduler, Strategy, halves
from cubelet.algorithms.reduce.work import Stage, read, unravel
from cubelet.algorithms.topk.ranking import element_of, entry_of, precedes
from cubelet.array import DeviceArray
from cubelet.dtypes import f32, i32
from cubelet.runtime import BufferView

_TILE = 256
"""How many entries are sorted by counting, before sorted runs are merged."""
_SCRATCH_ALLOWANCE = 768 << 10
_MOST_BATCHES = 64


@dataclass(frozen=True)
class Entries:
    """Arrays of shape (rows, capacity)."""

    keys: Any
    tags: Any

    def load(self, row: Any, i: Any) -> Any:
        return self.keys[row, i], self.tags[row, i]

    def store(self, row: Any, i: Any, entry: Any) -> None:
        self.keys[row, i], self.tags[row, i] = entry


@dataclass(frozen=True)
class Sweep:
    """A launch over rows of `length`. A cube takes `span` positions of one row."""

    step: cb.Comptime[Callable[..., None]]
    length: Any
    span: Any
    operands: Any


def topk(sweep: Sweep) -> None:
    span = max(sweep.span, 1)
    row, block = unravel(cb.CUBE_POS, (0, (sweep.length + span - 1) // span))
    sweep.step(row, block * span, min(block * span + span, sweep.length), *sweep.operands)


def _number(
    row: Any, start: Any, stop: Any, leaders: Any, groups: Any, counts: Any, sizes: Any
) -> None:
    """Turn each leader's index in its group into its index in the row."""
    for i in range(start + cb.UNIT_POS, stop, cb.CUBE_DIM):
        tag = leaders.tags[row, i]
        leaders.tags[row, i] = ((tag >> 1) * groups + i) * 2 + 1
        if i == 0:
            counts[row], sizes[row] = 0, groups


@dataclass(frozen=True)
class EntryReader:
    stage: cb.Comptime[Stage]
    largest: cb.Comptime[bool]
    args: Any
    inputs: Any
    kept: Any
    first: Any

    def entry(self, place: Any, i: Any) -> Any:
        element = self.stage.element(self.args.read(read(self.inputs, (*place, i), 1)[0], ()))
        return entry_of(element, self.stage.index_type(self.first + i), self.largest)


def _copy(row: Any, start: Any, stop: Any, reader: Any, into: Any, counts: Any) -> None:
    place = unravel(row, reader.kept)
    for i in range(start + cb.UNIT_POS, stop, cb.CUBE_DIM):
        into.store(row, reader.first + i, reader.entry(place, i))
    if reader.first + start + cb.UNIT_POS == 0:
        counts[row] = into.keys.shape[1]


def _collect(
    row: Any, start: Any, stop: Any, reader: Any, into: Any, counts: Any, leaders: Any, k: Any
) -> None:
    place, threshold = unravel(row, reader.kept), leaders.load(row, k - 1)
    for i in range(start + cb.UNIT_POS, stop, cb.CUBE_DIM):
        if reader.entry(place, i)[0] >= threshold[0]:  # noqa: SIM102 - most stop at the cheaper test
            if not precedes(threshold, entry := reader.entry(place, i)):
                slot = cb.atomic_add(counts, row, 1)
                if slot < into.keys.shape[1]:
                    into.store(row, slot, entry)


def _filled(entries: Any, counts: Any, row: Any) -> Any:
    return min(counts[row], entries.keys.shape[1])


def _rank(row: Any, start: Any, stop: Any, source: Any, target: Any, counts: Any, k: Any) -> None:
    """Sort a tile by counting the entries ahead of each. Only the first `k` are kept."""
    stop = min(stop, _filled(source, counts, row))
    for i in range(start + cb.UNIT_POS, stop, cb.CUBE_DIM):
        mine, rank = source.load(row, i), i32(0)
        for j in range(start, stop):
            rank += i32(precedes(source.load(row, j), mine))
        if rank < k:
            target.store(row, start + rank, mine)


def _merge(
    row: Any, start: Any, stop: Any, source: Any, target: Any, counts: Any, k: Any, width: Any
) -> None:
    """Merge sorted runs of `width` in pairs. An entry bisects the other run for its rank."""
    filled = _filled(source, counts, row)
    run = start // max(width, 1)
    own, other = run * width, (run ^ 1) * width
    size = i32(cb.clip(filled - other, 0, min(width, k)))
    for i in range(start + cb.UNIT_POS, min(stop, filled, own + k), cb.CUBE_DIM):
        mine, ahead, step = source.load(row, i), i32(0), i32(width)
        while step > 0:
            if ahead + step <= size and precedes(
                source.load(row, other + (ahead + step - 1)), mine
            ):
                ahead += step
            step >>= 1
        if i - own + ahead < k:
            target.store(row, min(own, other) + i - own + ahead, mine)


def _emit(
    row: Any, start: Any, stop: Any, best: Any, reader: Any, outputs: Any, counts: Any, needed: Any
) -> None:
    place = unravel(row, reader.kept)
    if start + cb.UNIT_POS == 0:
        needed.store(place, counts[row] if counts[row] > best.keys.shape[1] else 0)
    for i in range(start + cb.UNIT_POS, stop, cb.CUBE_DIM):
        element = element_of(best.load(row, i), reader.stage.casts[-1], reader.largest)
        for part, output in enumerate(outputs):
            output.store((*place, i), element[part])


def group_count(k: int) -> int:
    """About `2 * k`, with no small factor, so that periodic data spread over all the groups."""
    return next(n for n in itertools.count(max(2 * k, 31)) if math.gcd(n, 210) == 1)


def usual_capacity(k: int, length: int) -> int:
    """Entries enough for a shuffled, sorted or constant row. With `length`, it is sorted whole."""
    return group_count(k) + k + 32 if length >= 3 * group_count(k) else length


@dataclass(frozen=True)
class Selection:
    """Schedules a `topk`. The scheduler's recipe is for a `k` of 1, which finds the leaders."""

    scheduler: Scheduler
    k: int
    capacity: int
    strategy: Strategy

    def schedule(self, problem: Problem) -> None:
        """The outputs are the values, the indices, and for each row that overflowed its count."""
        problem = problem.simplified(in_order=True)
        accumulation = self.scheduler.recipe.accumulation
        rows = math.prod(problem.kept)
        each = 2 * self.capacity * accumulation.size
        allowed = max(_SCRATCH_ALLOWANCE, rows * problem.count * problem.element_size // 70)
        limit = self.scheduler.recipe.client.properties.max_buffer_size or sys.maxsize
        most = max(min(max(allowed // each, -(-rows // _MOST_BATCHES)), limit // (2 * each)), 1)
        batches = list(self._batches(problem, most))
        shape = (max(math.prod(batch.kept) for batch in batches), self.capacity)
        temporaries = self.scheduler.builder.temporaries
        buffers = [temporaries(accumulation.form.dtypes, shape) for _ in range(2)]
        tallies = temporaries([i32, i32], shape[:1])
        for batch in batches:
            self._select(batch, buffers, tallies)

    def _batches(self, problem: Problem, most_rows: int) -> Iterator[Problem]:
        axis = self.scheduler.axis_to_cut(replace(problem, outputs=()))
        if math.prod(problem.kept) == 1 or (axis is None and math.prod(problem.kept) <= most_rows):
            yield problem
            return
        for half in halves(problem, next(a for a, n in enumerate(problem.kept) if n > 1)):
            yield from self._batches(half, most_rows)

    def _pieces(self, problem: Problem) -> Iterator[Problem]:
        """One row may be longer than the device can bind."""
        if self.scheduler.axis_to_cut(problem) is None:
            yield problem
        else:
            for half in halves(problem, problem.rank_kept):
                yield from self._pieces(half)

    def _select(
        self, problem: Problem, buffers: list[list[BufferView]], tallies: list[BufferView]
    ) -> None:
        client, k, rows = self.scheduler.recipe.client, self.k, math.prod(problem.kept)
        counts, sizes = (DeviceArray(client, view) for view in tallies)

        def entries(which: int, capacity: int) -> Entries:
            views = [restrided(view, (rows, capacity), view.strides) for view in buffers[which]]
            return Entries(*[DeviceArray(client, view) for view in views])

        step: Callable[..., None] = _copy
        threshold: tuple[Any, ...] = ()
        free = 0
        if self.capacity < problem.count:
            groups = group_count(k)
            self._find_leaders(problem, groups, buffers[0])
            self._sweep(_number, rows, groups, entries(0, groups), groups, counts, sizes)
            held = self._sort(rows, groups, entries, 0, sizes)
            step, threshold, free = _collect, (entries(held, groups), k), 1 - held
        into = entries(free, self.capacity)
        for piece in self._pieces(replace(problem, outputs=())):
            self._sweep(step, rows, piece.count, self._reader(piece), into, counts, *threshold)
        best = entries(self._sort(rows, self.capacity, entries, free, counts), self.capacity)
        *results, needed = [restrided(v, (*problem.kept, k), v.strides) for v in problem.outputs]
        outputs = tuple(operand_of(client, view) for view in results)
        reader = replace(self._reader(problem), inputs=())
        self._sweep(_emit, rows, k, best, reader, outputs, counts, operand_of(client, needed))

    def _reader(self, problem: Problem) -> EntryReader:
        recipe = self.scheduler.recipe
        inputs = tuple(operand_of(recipe.client, view, -1) for view in problem.inputs)
        stage = stage_of(recipe, ReduceArgs(), absorbs=False)
        args = for_kernel(ReduceArgs(), recipe.function)
        return EntryReader(
            stage, recipe.config.largest, args, inputs, problem.kept, problem.index.offset
        )

    def _find_leaders(self, problem: Problem, groups: int, into: list[BufferView]) -> None:
        shape, kept = (*problem.kept, groups, problem.count // groups), problem.rank_kept + 1
        inputs = [restrided(v, shape, (*v.strides, groups * v.strides[-1])) for v in problem.inputs]
        rows = [math.prod(problem.kept[a + 1 :]) * self.capacity for a in range(kept - 1)]
        outputs = [restrided(view, shape, (*rows, 1, 0)) for view in into]
        grouped = Problem(tuple(inputs), tuple(outputs), index_view(shape, [0] * kept + [1]), kept)
        self.scheduler.reduce(grouped, ReduceArgs(writes_accumulators=True), self.strategy)

    def _sort(
        self, rows: int, length: int, entries: Callable[[int, int], Entries], held: int, counts: Any
    ) -> int:
        """Sort the buffer numbered `held`, and give the number of the one that has the result."""
        widths = [_TILE << n for n in range(((length - 1) // _TILE).bit_length())]
        for step, *width in [(_rank,), *[(_merge, width) for width in widths]]:
            source, target = entries(held, length), entries(1 - held, length)
            self._sweep(step, rows, length, source, target, counts, self.k, *width)
            held = 1 - held
        return held

    def _sweep(self, step: Any, rows: int, length: int, *operands: Any) -> None:
        recipe = self.scheduler.recipe
        client, reads_input = recipe.client, step in (_copy, _collect)
        span = 32 * _TILE if reads_input else _TILE
        in_turn = client.target.planes_run_in_turn
        cube_dim = client.properties.plane_dim_max if in_turn else _TILE // 2
        kernel = kernel_of(topk, recipe.float_type if reads_input else f32, recipe.runs_users_code)
        launch = kernel[rows * -(-length // span), cube_dim]
        self.scheduler.builder.add(launch, Sweep(step, length, span, operands))
