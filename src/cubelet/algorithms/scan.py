"""Scans in linear time: reduce each part of the axis, scan those totals, then scan each part."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.layout import Problem, index_view, repeated
from cubelet.algorithms.reduce import heuristics
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.lowering import lower, operand_of
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.algorithms.reduce.routines import powers_of_two_below
from cubelet.algorithms.reduce.schedule import Scheduler, Strategy, halves
from cubelet.algorithms.reduce.work import Work
from cubelet.runtime import BufferView

_STEPS_IF_DRIFTING = 256
_STEPS_IN_LOCKSTEP = 2048


@dataclass(frozen=True)
class Scan:
    """The kernel's argument. Its methods are kernel code."""

    work: Work
    before: Any
    """For each place, the accumulator of elements that come before this launch's."""
    totals: Any
    """For each place and part, the accumulator of everything up to that part's end."""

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


def scan(job: Scan) -> None:
    if job.work.blueprint.tile:
        _by_tiles(job)
    elif job.work.blueprint.owner == "unit":
        _by_units(job)
    else:
        _by_planes(job)


def _by_units(job: Scan) -> None:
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


def _by_tiles(job: Scan) -> None:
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


def _scan_plane(job: Scan, mine: Any) -> Any:
    for distance in powers_of_two_below(cb.PLANE_DIM_MAX):
        if distance < cb.PLANE_DIM_MIN or distance < cb.PLANE_DIM:
            below = tuple([cb.plane_shuffle_up(scalar, distance) for scalar in mine])
            both = job.work.stage.accumulation.combine(below, mine)
            has_source = distance <= cb.UNIT_POS_PLANE
            mine = tuple([cb.where(has_source, both[k], mine[k]) for k in range(len(mine))])
    return mine


def _by_planes(job: Scan) -> None:
    grid, accumulation = job.work.grid, job.work.stage.accumulation
    outer, part, first, last = grid.claim()
    first_run, last_run = grid.runs_of(part)
    for column in range(first + cb.PLANE_POS, last, cb.CUBE_DIM // cb.PLANE_DIM):
        place = grid.place(outer, column)
        carry = job.start(place, part)
        for run in range(first_run, last_run):
            row, start, stop = grid.locate(run)
            for base in range(start, stop, cb.PLANE_DIM):
                i, mine = base + cb.UNIT_POS_PLANE, accumulation.identity
                if i < stop:
                    mine = job.lift(place, row, i)
                mine = accumulation.combine(carry, _scan_plane(job, mine))
                if i < stop:
                    job.work.write(place, (*row, i), (mine,))
                carry = tuple([cb.plane_broadcast(scalar, cb.PLANE_DIM - 1) for scalar in mine])


def _choose(problem: Problem, recipe: Recipe, routine: str | None) -> ReduceBlueprint:
    client = recipe.client
    properties, in_turn = client.properties, client.target.planes_run_in_turn
    across = heuristics.is_perpendicular(problem)
    if routine not in ("unit", "plane"):
        wide = problem.kept[-1] >= 8 if across else problem.reduced[-1] <= 12 <= max(problem.kept)
        routine = "unit" if wide or not properties.has_plane_ops else "plane"
    cube_dim = properties.plane_dim_max if in_turn else min(256, properties.max_units_per_cube)
    tiled = in_turn and routine == "unit" and across and problem.kept[-1] > cube_dim
    blueprint = ReduceBlueprint(routine, across, cube_dim, tile=1024 if tiled else 0)
    blueprint.check_device(client)
    return blueprint


def _settle(
    problem: Problem, recipe: Recipe, blueprint: ReduceBlueprint, split: bool
) -> ReduceSettings:
    client, length, count = recipe.client, problem.reduced[-1], problem.count
    strip, cubes = heuristics.strips_of(problem, blueprint, client)
    team, wanted = blueprint.team(32), heuristics.cubes_wanted(problem, blueprint, client)
    in_turn = client.target.planes_run_in_turn
    # A split reads everything twice, so it pays only if most of the device would stand idle.
    part = -(-count * cubes // wanted) if 16 * cubes <= wanted else count
    if recipe.drifts or not in_turn:
        steps = _STEPS_IF_DRIFTING if recipe.drifts else _STEPS_IN_LOCKSTEP
        part = min(part, steps * min(blueprint.team(client.properties.plane_dim_min), length))
    part = max(part, heuristics.shortest_part(problem, recipe))
    if split:
        part = min(part, -(-count // 2))
    if part >= length:
        return ReduceSettings(length, min(part // length, count // length), strip)
    return ReduceSettings(heuristics.ceil_to(part, team) if part > team else part, 1, strip)


def schedule_scan(
    scheduler: Scheduler, problem: Problem, steps: ReduceArgs, strategy: Strategy = None
) -> None:
    """Outputs past those that are written hold the accumulators that the scan starts from."""
    if not math.prod(problem.shape):
        return
    recipe, client = scheduler.recipe, scheduler.recipe.client
    problem = problem.simplified(in_order=True)
    if (axis := scheduler.axis_to_cut(problem)) is not None:
        _in_halves(scheduler, problem, steps, strategy, axis)
        return
    routine = strategy.routine if isinstance(strategy, ReduceBlueprint) else strategy
    blueprint = _choose(problem, recipe, routine)
    if blueprint.owner == "unit":
        problem = heuristics.arrange(problem, blueprint, client)
    settings = _settle(problem, recipe, blueprint, split=routine in ("cube", "split"))
    written, before = _outputs(recipe, problem, steps)
    totals = None
    if (parts := settings.parts(problem.reduced)) > 1:
        sums = scheduler.partials(problem, parts, blueprint.perpendicular)
        reducer = replace(blueprint, unroll=recipe.accumulation.hints.unroll)
        scheduler.launch(problem, sums, replace(steps, writes_accumulators=True), reducer, settings)
        totals = scheduler.partials(problem, parts, blueprint.perpendicular)
        _scan_accumulators(scheduler, problem, sums, totals, before)
    work, cube_count = lower(recipe, replace(problem, outputs=written), steps, blueprint, settings)
    job = Scan(
        replace(work, grid=replace(work.grid, has_one_run=False)),
        tuple(operand_of(client, view) for view in before) or None,
        totals and tuple(operand_of(client, view) for view in totals),
    )
    kernel = kernel_of(scan, recipe.float_type, recipe.runs_users_code)
    scheduler.builder.add(kernel[cube_count, blueprint.cube_dim], job)


def _outputs(recipe: Recipe, problem: Problem, steps: ReduceArgs) -> tuple[Any, list[BufferView]]:
    written = len(recipe.accumulation.form.dtypes) if steps.writes_accumulators else 1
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
    few = scheduler.recipe.client.target.planes_run_in_turn and shape[-1] <= _STEPS_IF_DRIFTING
    totalling = Problem(tuple(sums), outputs, index, kept)
    schedule_scan(
        scheduler,
        totalling,
        ReduceArgs(reads_accumulators=True, writes_accumulators=True),
        "unit" if few else None,
    )


def _in_halves(
    scheduler: Scheduler, problem: Problem, steps: ReduceArgs, strategy: Strategy, axis: int
) -> None:
    kept = problem.rank_kept
    first, second = halves(problem, min(axis, kept))  # Only the outermost keeps a scan's order.
    schedule_scan(scheduler, first, steps, strategy)
    if axis >= kept:
        written, before = _outputs(scheduler.recipe, second, steps)
        sums = totals = scheduler.partials(problem, 1, outermost=True)
        scheduler.reduce(first.into(sums), replace(steps, writes_accumulators=True))
        if before:
            totals = scheduler.partials(problem, 1, outermost=True)
            _scan_accumulators(scheduler, problem, sums, totals, before)
        second = replace(second, outputs=(*written, *repeated(totals, second.shape, kept)))
    schedule_scan(scheduler, second, steps, strategy)
