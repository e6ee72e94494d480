"""Scans in linear time: reduce each part of the axis, scan those totals, then scan each part."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.layout import Problem, index_view, repeated
from cubelet.algorithms.reduce import heuristics
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.alignment import widest_vector
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.lowering import lower, operand_of, vectors_of
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.algorithms.reduce.routines import powers_of_two_below
from cubelet.algorithms.reduce.schedule import Scheduler, Strategy, halves
from cubelet.algorithms.reduce.work import Work
from cubelet.runtime import BufferView, ComputeClient

_STEPS_IF_ROUNDING = 256
_STEPS_IN_LOCKSTEP = 2048
_WIDEST_VECTOR = 8


@dataclass(frozen=True)
class ScanJob:
    """The kernel's argument. Its methods are kernel code."""

    work: Work
    before: Any
    """For each place, the accumulator of elements that come before this launch's."""
    totals: Any
    """For each place and part, the accumulator of everything up to that part's end."""
    vectors: Any
    """The outputs again, as vectors that lie as the inputs' do."""
    is_ragged: cb.Comptime[bool]
    """Whether a run may have elements outside its whole vectors."""

    def start(self, place: Any, part: Any) -> Any:
        accumulator = self.work.stage.accumulation.identity
        if self.before is not None:
            accumulator = tuple([operand.load(place) for operand in self.before])
        if self.totals is not None and part > 0:
            accumulator = tuple([operand.load((*place, part - 1)) for operand in self.totals])
        return accumulator

    def lift(self, place: Any, row: Any, i: Any) -> Any:
        return self.work.stage.lift(self.work.load(self.work.inputs, (*place, *row, i), 1, 0)[0], 0)

    def advance(self, accumulator: Any, place: Any, row: Any, i: Any) -> Any:
        accumulator = self.work.stage.accumulation.combine(accumulator, self.lift(place, row, i))
        self.work.write(place, (*row, i), (accumulator,))
        return accumulator


def scan(job: ScanJob) -> None:
    if job.work.blueprint.tile:
        _by_tiles(job)
    elif job.work.blueprint.owner == "unit":
        _by_units(job)
    else:
        _by_planes(job)


def _by_units(job: ScanJob) -> None:
    grid = job.work.grid
    outer, part, first, last = grid.claim()
    first_run, last_run = grid.runs_of(part)
    for column in range(first + cb.UNIT_POS, last, cb.CUBE_DIM):
        place = grid.place(outer, column)
        accumulator = job.start(place, part)
        for run in range(first_run, last_run):
            row, start, stop = grid.locate(run)
            for i in (
                cb.unroll(range(grid.short_length)) if grid.short_length else range(start, stop)
            ):
                accumulator = job.advance(accumulator, place, row, i)


def _by_tiles(job: ScanJob) -> None:
    grid, tile = job.work.grid, job.work.blueprint.tile
    outer, part, first, last = grid.claim()
    slots, width = job.work.slots(tile), min(last - first, tile)
    for slot in range(cb.UNIT_POS, width, cb.CUBE_DIM):
        slots.store(slot, (job.start(grid.place(outer, first + slot), part),))
    first_run, last_run = grid.runs_of(part)
    for run in range(first_run, last_run):
        row, start, stop = grid.locate(run)
        for i in range(start, stop):
            for slot in range(cb.UNIT_POS, width, cb.CUBE_DIM):
                place = grid.place(outer, first + slot)
                slots.store(slot, (job.advance(slots.load(slot)[0], place, row, i),))


def _scan_plane(job: ScanJob, mine: Any) -> Any:
    for distance in powers_of_two_below(cb.PLANE_DIM_MAX):
        if distance < cb.PLANE_DIM_MIN or distance < cb.PLANE_DIM:
            below = tuple([cb.plane_shuffle_up(scalar, distance) for scalar in mine])
            both = job.work.stage.accumulation.combine(below, mine)
            has_source = distance <= cb.UNIT_POS_PLANE
            mine = tuple([cb.where(has_source, both[k], mine[k]) for k in range(len(mine))])
    return mine


def _from_last_lane(accumulator: Any) -> Any:
    return tuple([cb.plane_broadcast(scalar, cb.PLANE_DIM - 1) for scalar in accumulator])


def _scan_step(job: ScanJob, carry: Any, place: Any, row: Any, base: Any, stop: Any) -> Any:
    """One element for each unit, from `base`."""
    accumulation = job.work.stage.accumulation
    i, mine = base + cb.UNIT_POS_PLANE, accumulation.identity
    if i < stop:
        mine = job.lift(place, row, i)
    mine = accumulation.combine(carry, _scan_plane(job, mine))
    if i < stop:
        job.work.write(place, (*row, i), (mine,))
    return _from_last_lane(mine)


def _scan_part_of_a_vector(
    job: ScanJob, carry: Any, place: Any, row: Any, start: Any, stop: Any
) -> Any:
    for turn in range(-(-job.work.input_vector_size // cb.PLANE_DIM_MIN)):
        carry = _scan_step(job, carry, place, row, start + turn * cb.PLANE_DIM, stop)
    return carry


def _scan_vectors(job: ScanJob, carry: Any, place: Any, row: Any, first: Any, last: Any) -> Any:
    """Each unit scans its own vector, so the plane has only their totals to shuffle."""
    work, size = job.work, job.work.input_vector_size
    accumulation = work.stage.accumulation
    for base in range(first, last, cb.PLANE_DIM):
        point = (*place, *row, base + cb.UNIT_POS_PLANE)
        mine = (accumulation.identity,) * size
        if point[-1] < last:
            loaded = work.load(work.vectors, point, size, len(point) - 1)
            mine = _running(job, [work.stage.lift(values, 0) for values in loaded])
        through = accumulation.combine(carry, _scan_plane(job, mine[-1]))
        below = [cb.plane_shuffle_up(scalar, 1) for scalar in through]
        leads = cb.UNIT_POS_PLANE == 0
        before = tuple([cb.where(leads, carry[k], below[k]) for k in range(len(below))])
        if point[-1] < last:
            each = [*[accumulation.combine(before, own) for own in mine[:-1]], through]
            results = [work.results(point, accumulator) for accumulator in each]
            for j, output in enumerate(job.vectors):
                output.store(point, cb.Vector(*[result[j] for result in results]))
        carry = _from_last_lane(through)
    return carry


def _running(job: ScanJob, accumulators: Any) -> Any:
    if len(accumulators) == 1:
        return tuple(accumulators)
    earlier = _running(job, accumulators[:-1])
    return (*earlier, job.work.stage.accumulation.combine(earlier[-1], accumulators[-1]))


def _scan_run(job: ScanJob, carry: Any, place: Any, run: Any) -> Any:
    (row, start, stop), size = job.work.grid.locate(run), job.work.input_vector_size
    if size == 1:
        for base in range(start, stop, cb.PLANE_DIM):
            carry = _scan_step(job, carry, place, row, base, stop)
        return carry
    shift = job.work.shift(place, row)
    first, last = job.work.whole_vectors(start, stop, shift)
    if job.work.peeled is not None:
        head = min(first * size - shift, stop)
        carry = _scan_part_of_a_vector(job, carry, place, row, start, head)
    carry = _scan_vectors(job, carry, place, row, first, last)
    if job.is_ragged:
        carry = _scan_part_of_a_vector(job, carry, place, row, last * size - shift, stop)
    return carry


def _by_planes(job: ScanJob) -> None:
    grid = job.work.grid
    outer, part, first, last = grid.claim()
    first_run, last_run = grid.runs_of(part)
    for column in range(first + cb.PLANE_POS, last, cb.CUBE_DIM // cb.PLANE_DIM):
        place = grid.place(outer, column)
        carry = job.start(place, part)
        for run in range(first_run, last_run):
            carry = _scan_run(job, carry, place, run)


def _choose(problem: Problem, recipe: Recipe, routine: str | None) -> ReduceBlueprint:
    client = recipe.client
    properties, in_turn = client.properties, client.target.planes_run_in_turn
    across = heuristics.is_perpendicular(problem)
    transposes = in_turn and not across and heuristics.has_dense_rows(problem)
    if routine not in ("unit", "plane"):
        is_short = problem.reduced[-1] <= (31 if transposes else 12) and max(problem.kept) >= 12
        wide = problem.kept[-1] >= 8 if across else is_short
        routine = "unit" if wide or not properties.has_plane_ops else "plane"
    cube_dim = properties.plane_dim_max if in_turn else min(256, properties.max_units_per_cube)
    if transposes and routine == "unit":
        cube_dim = heuristics.TRANSPOSED_ROWS
    tiled = in_turn and routine == "unit" and across and problem.kept[-1] > cube_dim
    blueprint = ReduceBlueprint(routine, across, cube_dim, tile=1024 if tiled else 0)
    blueprint.check_device(client)
    return blueprint


def _vector_size(problem: Problem, client: ComputeClient, written: Sequence[BufferView]) -> int:
    """Vectors pay where a row has enough of them for most of a plane."""
    axis = len(problem.shape) - 1
    most = min(heuristics.widest_load(problem, client, axis), _WIDEST_VECTOR)
    if most == 1 or problem.spacing(axis) == math.inf or problem.reduced[-1] < 24 * most:
        return 1
    return widest_vector((*problem.inputs, *written), axis, most, peels=True)


def _settings_for(
    problem: Problem, recipe: Recipe, blueprint: ReduceBlueprint, split: bool
) -> ReduceSettings:
    client, length, count = recipe.client, problem.reduced[-1], problem.count
    strip, cubes = heuristics.strips_of(problem, blueprint, client)
    team, wanted = blueprint.team(32), heuristics.cubes_wanted(problem, blueprint, client)
    in_turn, size = client.target.planes_run_in_turn, blueprint.vector_size
    # A split reads everything twice, so it pays only if most of the device would stand idle.
    part = -(-count * cubes // wanted) if 16 * cubes <= wanted else count
    if recipe.accumulates_error or not in_turn:
        steps = _STEPS_IF_ROUNDING if recipe.accumulates_error else _STEPS_IN_LOCKSTEP
        step = blueprint.team(client.properties.plane_dim_min) * size
        part = min(part, steps * min(step, length))
    part = max(part, heuristics.shortest_part(problem, recipe))
    if split:
        part = min(part, -(-count // 2))
    if part >= length:
        return ReduceSettings(length, min(part // length, count // length), strip)
    return ReduceSettings(heuristics.ceil_to(part, team * size if part > team else size), 1, strip)


def schedule_scan(
    scheduler: Scheduler, problem: Problem, args: ReduceArgs, strategy: Strategy = None
) -> None:
    """Outputs past those that are written hold the accumulators that the scan starts from."""
    if not math.prod(problem.shape):
        return
    recipe, client = scheduler.recipe, scheduler.recipe.client
    problem = problem.simplified(in_order=True)
    if (axis := scheduler.axis_to_cut(problem)) is not None:
        _in_halves(scheduler, problem, args, strategy, axis)
        return
    routine = strategy.routine if isinstance(strategy, ReduceBlueprint) else strategy
    blueprint = _choose(problem, recipe, routine)
    if blueprint.owner == "unit":
        problem = heuristics.arrange(problem, blueprint, client)
    written, before = _outputs(recipe, problem, args)
    size = 1
    if blueprint.owner == "plane" and not (blueprint.perpendicular or args.reads_accumulators):
        size = _vector_size(problem, client, written)
    blueprint = replace(blueprint, vector_size=size)
    settings = _settings_for(problem, recipe, blueprint, split=routine in ("cube", "split"))
    totals = None
    if (parts := settings.parts(problem.reduced)) > 1:
        sums = scheduler.partials(problem, parts, blueprint.perpendicular)
        reducer = replace(blueprint, unroll=min(recipe.accumulation.hints.unroll, 16 // size))
        scheduler.launch(problem, sums, replace(args, writes_accumulators=True), reducer, settings)
        totals = scheduler.partials(problem, parts, blueprint.perpendicular)
        _scan_accumulators(scheduler, problem, sums, totals, before)
    problem = replace(problem, outputs=written)
    work, cube_count = lower(recipe, problem, args, blueprint, settings, size)
    vectors = vectors_of(client, written, len(problem.shape) - 1, size) if size > 1 else ()
    job = ScanJob(
        replace(work, grid=replace(work.grid, has_one_run=False)),
        tuple(operand_of(client, view) for view in before) or None,
        totals and tuple(operand_of(client, view) for view in totals),
        vectors,
        work.peeled is not None or bool(problem.reduced[-1] % size),
    )
    kernel = kernel_of(scan, recipe.float_type, recipe.runs_users_code)
    scheduler.builder.add(kernel[cube_count, blueprint.cube_dim], job)


def _outputs(recipe: Recipe, problem: Problem, args: ReduceArgs) -> tuple[Any, list[BufferView]]:
    accumulation = recipe.accumulation
    written = len((accumulation.form if args.writes_accumulators else accumulation.results).dtypes)
    return problem.outputs[:written], list(problem.outputs[written:])


def _scan_accumulators(
    scheduler: Scheduler,
    problem: Problem,
    sums: list[BufferView],
    totals: list[BufferView],
    before: list[BufferView],
) -> None:
    shape, kept = sums[0].shape, problem.rank_kept
    outputs = (*totals, *repeated(before, shape, kept))
    index = index_view(shape, [0] * len(shape))
    # On threads, a few totals are not worth the time that the plane routine takes to compile.
    few = scheduler.recipe.client.target.planes_run_in_turn and shape[-1] <= _STEPS_IF_ROUNDING
    totalling = Problem(tuple(sums), outputs, index, kept)
    schedule_scan(
        scheduler,
        totalling,
        ReduceArgs(reads_accumulators=True, writes_accumulators=True),
        "unit" if few else None,
    )


def _in_halves(
    scheduler: Scheduler, problem: Problem, args: ReduceArgs, strategy: Strategy, axis: int
) -> None:
    kept = problem.rank_kept
    first, second = halves(problem, min(axis, kept))  # Only the outermost keeps a scan's order.
    schedule_scan(scheduler, first, args, strategy)
    if axis >= kept:
        written, before = _outputs(scheduler.recipe, second, args)
        sums = totals = scheduler.partials(problem, 1, outermost=True)
        scheduler.reduce(first.into(sums), replace(args, writes_accumulators=True))
        if before:
            totals = scheduler.partials(problem, 1, outermost=True)
            _scan_accumulators(scheduler, problem, sums, totals, before)
        second = replace(second, outputs=(*written, *repeated(totals, second.shape, kept)))
    schedule_scan(scheduler, second, args, strategy)
