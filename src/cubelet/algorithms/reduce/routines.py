"""The body of `ReduceKernel`: who reads which elements, and how their accumulators meet.

No routine knows an operation, and none uses an atomic, so the order of every `combine` is fixed.
"""

from __future__ import annotations

from typing import Any

from cubelet import language as cb
from cubelet.algorithms.reduce.work import Work


def reduce(work: Work) -> None:
    if work.blueprint.tile:
        _by_tiles(work)
    elif work.blueprint.owner == "unit":
        _by_units(work)
    elif work.blueprint.lanes:
        _by_teams(work)
    elif work.blueprint.owner == "plane":
        _by_planes(work)
    else:
        _by_cubes(work)


def powers_of_two_below(limit: int) -> tuple[int, ...]:
    return tuple(1 << k for k in range((limit - 1).bit_length()))


def _read_steps(
    work: Work, head: Any, place: Any, row: Any, first: Any, steps: Any, member: Any, team: Any
) -> Any:
    """The part of a run in which every member makes `unroll` loads a step."""
    unroll = work.blueprint.unroll
    gap, stride = (steps * team, team) if work.spreads_loads else (team, unroll * team)
    # To meet its indices in order, an accumulator that absorbs must keep to one stretch.
    chains = unroll if work.spreads_loads and work.stage.absorbs else 1
    each = (head,) + (work.identities(),) * (chains - 1)
    for i in range(first, first + steps * stride, stride):
        positions = [i + u * gap + member for u in range(unroll)]
        shares = [positions[k::chains] for k in range(chains)]
        each = tuple([work.take_vectors(each[k], place, row, shares[k]) for k in range(chains)])
    accumulators = each[0]
    for others in each[1:]:
        accumulators = work.combine(accumulators, others)
    return accumulators


def _read_vectors(
    work: Work, place: Any, row: Any, start: Any, stop: Any, member: Any, team: Any
) -> Any:
    """A run as whole vectors, but for the elements before the first and after the last."""
    size, unroll, shift = work.input_vector_size, work.blueprint.unroll, work.shift(place, row)
    first, last = work.whole_vectors(start, stop, shift)
    turns = -(-(size - 1) // work.blueprint.team(cb.PLANE_DIM_MIN))

    def read_few(take: Any, accumulators: Any, begin: Any, end: Any, most: int) -> Any:
        # A GPU's compiler unrolls a loop of unknown length many times, at a cost to every row.
        for turn in cb.unroll(range(most)):
            if turn * team + member < end - begin:
                accumulators = take(accumulators, place, row, [begin + turn * team + member])
        return accumulators

    accumulators = work.identities()
    if work.peeled is not None:
        head = min(first * size - shift, stop)
        accumulators = read_few(work.take, accumulators, start, head, turns)
    steps = max(last - first, 0) // (unroll * team)
    accumulators = _read_steps(work, accumulators, place, row, first, steps, member, team)
    done = first + steps * unroll * team
    accumulators = read_few(work.take_vectors, accumulators, done, last, unroll)
    return read_few(work.take, accumulators, last * size - shift, stop, turns)


def _read_run(work: Work, place: Any, run: Any, member: Any, team: Any) -> Any:
    """What one member of a team accumulates of a run. Neighbours read neighbouring elements."""
    row, start, stop = work.grid.locate(run)
    accumulators = work.identities()
    size, unroll = work.input_vector_size, work.blueprint.unroll
    if work.grid.short_length:
        return work.take_vectors(accumulators, place, row, range(work.grid.short_length // size))
    if work.has_vector_tail:
        return _read_vectors(work, place, row, start, stop, member, team)
    if size * unroll > 1:
        first, steps = start // size, max(stop - start, 0) // (size * unroll * team)
        accumulators = _read_steps(work, accumulators, place, row, first, steps, member, team)
        start = (first + steps * unroll * team) * size
    for i in range(start + member, stop, team):
        accumulators = work.take(accumulators, place, row, [i])
    return accumulators


def _read_part(work: Work, place: Any, part: Any, member: Any, team: Any) -> Any:
    if work.grid.has_one_run:
        return _read_run(work, place, part, member, team)
    totals = work.identities()
    first, last = work.grid.runs_of(part)
    for run in range(first, last):
        totals = work.combine(totals, _read_run(work, place, run, member, team))
    return totals


def _write(work: Work, place: Any, part: Any, accumulators: Any) -> None:
    work.write(place, (*[0 for _ in work.grid.rows], part), accumulators)


def _merge_plane(work: Work, accumulators: Any) -> Any:
    """Combine the accumulators across a plane, or across each team if the blueprint has teams."""
    lanes = min(work.blueprint.lanes or cb.PLANE_DIM_MAX, cb.PLANE_DIM_MAX)
    for distance in powers_of_two_below(lanes)[::-1]:
        if distance < cb.PLANE_DIM_MIN or distance < cb.PLANE_DIM:
            others = [tuple([cb.plane_shuffle_xor(x, distance) for x in a]) for a in accumulators]
            accumulators = work.combine(accumulators, others)
    return accumulators


def _by_units(work: Work) -> None:
    outer, part, first, last = work.grid.claim()
    for column in range(first + cb.UNIT_POS, last, cb.CUBE_DIM):
        place = work.grid.place(outer, column)
        _write(work, place, part, _read_part(work, place, part, 0, 1))


def _by_tiles(work: Work) -> None:
    """Units own many outputs each, so that memory is read along its rows."""
    grid, unroll = work.grid, work.blueprint.unroll
    outer, part, first, last = grid.claim()
    slots, width = work.slots(work.blueprint.tile), min(last - first, work.blueprint.tile)

    def sweep(row: Any, positions: Any) -> None:
        for slot in range(cb.UNIT_POS, width, cb.CUBE_DIM):
            place = grid.place(outer, first + slot)
            slots.store(slot, work.take(slots.load(slot), place, row, positions))

    for base in range(0, width, cb.CUBE_DIM):
        slots.store(base + cb.UNIT_POS, work.identities())
    first_run, last_run = grid.runs_of(part)
    for run in range(first_run, last_run):
        row, start, stop = grid.locate(run)
        whole = stop - max(stop - start, 0) % unroll
        for i in range(start, whole, unroll):
            sweep(row, [i + u for u in range(unroll)])
        if unroll > 1:
            for i in range(whole, stop):
                sweep(row, [i])
    for slot in range(cb.UNIT_POS, width, cb.CUBE_DIM):
        _write(work, grid.place(outer, first + slot), part, slots.load(slot))


def _by_planes(work: Work) -> None:
    outer, part, first, last = work.grid.claim()
    for column in range(first + cb.PLANE_POS, last, cb.CUBE_DIM // cb.PLANE_DIM):
        place = work.grid.place(outer, column)
        mine = _read_part(work, place, part, cb.UNIT_POS_PLANE, cb.PLANE_DIM)
        merged = _merge_plane(work, mine)
        if cb.UNIT_POS_PLANE == 0:
            _write(work, place, part, merged)


def _by_teams(work: Work) -> None:
    """A team with no output left repeats the last one, so that its plane shuffles as a whole."""
    outer, part, first, last = work.grid.claim()
    team = min(work.blueprint.lanes, cb.PLANE_DIM)
    member = cb.UNIT_POS_PLANE % team
    for base in range(first + cb.PLANE_POS * (cb.PLANE_DIM // team), last, cb.CUBE_DIM // team):
        column = base + cb.UNIT_POS_PLANE // team
        place = work.grid.place(outer, min(column, last - 1))
        merged = _merge_plane(work, _read_part(work, place, part, member, team))
        if member == 0 and column < last:
            _write(work, place, part, merged)


def _by_cubes(work: Work) -> None:
    """A strip is as wide as the cube, so no unit has a second output."""
    outer, part, first, last = work.grid.claim()
    across = work.blueprint.outputs_per_cube
    column, member, team = (
        first + cb.UNIT_POS % across,
        cb.UNIT_POS // across,
        cb.CUBE_DIM // across,
    )
    place = work.grid.place(outer, min(column, last - 1))
    accumulators = _read_part(work, place, part, member, team)

    slot, leads, most = cb.UNIT_POS, True, team
    if work.merges_planes:
        accumulators = _merge_plane(work, accumulators)
        slot, leads, most = cb.PLANE_POS, cb.UNIT_POS_PLANE == 0, team // cb.PLANE_DIM_MIN
        member, team = cb.PLANE_POS, cb.CUBE_DIM // cb.PLANE_DIM
    slots = work.slots(most * across)
    distance = most // 2
    while distance > 0:
        if leads and distance <= member < 2 * distance:
            slots.store(slot, accumulators)
        cb.sync_cube()
        if leads and member < distance and member + distance < team:
            accumulators = work.combine(accumulators, slots.load(slot + distance * across))
        distance //= 2
    if leads and member == 0 and column < last:
        _write(work, place, part, accumulators)
