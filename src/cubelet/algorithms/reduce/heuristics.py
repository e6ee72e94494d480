"""Choose a blueprint and settings from a problem's layout and a device's properties.

Where planes run in turn, nothing here reads the number of processors, so a result is the same bit
for bit on any number of threads.
"""

from __future__ import annotations

import math
from dataclasses import replace

from cubelet.algorithms.layout import Problem
from cubelet.algorithms.reduce.alignment import widest_vector
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.lowering import (
    LONGEST_FIXED_STRIDE,
    kept_in_a_strip,
    owners_per_cube,
)
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.runtime import ComputeClient
from cubelet.runtime.arguments.array import LONGEST_FIXED_EXTENT, common_power_of_two
from cubelet.runtime.trace import greatest, least

# Each link in a chain of f32 additions may lose 6e-8, and a sum has 1e-5 to spend on all passes.
_STEPS_IN_A_RUN = 32
_LONGEST_CHAIN = 64
_STEPS_IN_A_PART = 4096  # Some drivers stop a unit after 65,535 iterations.
_PARTIALS_SHARE = 1 / 100
_PARTIALS_ALLOWANCE = 256 << 10

_THREAD_BYTES = 128 << 10
"""Less than this is not worth another thread."""
_MOST_THREAD_TASKS = 128
_TILE_BYTES = 16 << 10
"""A tile of this many bytes of accumulators stays in the first-level cache."""
TRANSPOSED_ROWS = 8
"""The units of a cube that each load a row. The addresses of more would outnumber the registers."""
_CUBES_PER_PROCESSOR = 32
"""So many that the last wave of them, which leaves the device part idle, is a small share."""
_ELEMENTS_PER_UNIT = 16
_FEWEST_LANES = 4
"""The smallest team. Its vectors fill two of a GPU's 32-byte sectors."""


def ceil_to(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def is_perpendicular(problem: Problem) -> bool:
    """Whether neighbouring outputs' elements lie closer than one output's do."""
    return problem.spacing(problem.rank_kept - 1) < problem.spacing(-1)


def choose(problem: Problem, recipe: Recipe, routine: str | None = None) -> ReduceBlueprint:
    """The blueprint for a simplified problem; with `routine`, the best that has that routine."""
    in_turn = recipe.client.target.planes_run_in_turn
    return (_for_threads if in_turn else _for_lockstep)(problem, recipe, routine)


def choose_for_merging(problem: Problem, recipe: Recipe) -> ReduceBlueprint:
    """Partial results are few, so on threads the kernel that compiles soonest will do."""
    blueprint = choose(problem, recipe)
    if recipe.client.target.planes_run_in_turn:
        return replace(blueprint, unroll=1, vector_size=1, tile=0)
    return blueprint


def _for_threads(problem: Problem, recipe: Recipe, routine: str | None) -> ReduceBlueprint:
    """A cube is one plane, which reads memory in the order that it lies."""
    lanes = recipe.client.properties.plane_dim_max
    accumulation = recipe.accumulation
    width, length, count = problem.kept[-1], problem.reduced[-1], problem.count
    across = is_perpendicular(problem)
    transposes = not across and accumulation.hints.unroll > 1 and has_dense_rows(problem)
    if routine is None:
        if across:
            by_units = width >= 8 or (max(problem.reduced) < lanes and max(problem.kept) >= 8)
        else:
            # A plane spends five combines on each row; a unit spends more on each load.
            scalars = len(accumulation.form.dtypes)
            gathered, transposed = (12, 64) if scalars == 1 else (28 * scalars, 112)
            transposed = transposed if length == count else max(gathered, lanes)
            by_units = length < (transposed if transposes else gathered) and max(problem.kept) >= 8
        routine = "unit" if by_units else "plane"
    # Eight-byte lanes fill twice the registers, so half the copies hide as much latency.
    unroll = accumulation.hints.unroll
    if len(accumulation.form.dtypes) > 1 and accumulation.form.dtypes[0].bits == 64:
        unroll = max(unroll // 2, 1)
    blueprint = ReduceBlueprint(routine, across, lanes, unroll)
    if blueprint.owner == "cube":
        return replace(blueprint, cube_dim=2 * lanes)
    if blueprint.owner == "plane":
        return blueprint
    if (across and count > 8 and width > lanes) or (count > 16 * length and length < 8):
        tile = min(max(_TILE_BYTES // accumulation.size, 128), 4096)
        return replace(blueprint, tile=1 << (tile.bit_length() - 1))
    if not transposes or length <= LONGEST_FIXED_EXTENT:
        return blueprint
    # The widest step, of up to 128 bits, that leaves fewer than four elements to be gathered.
    steps = (16, 8, 4) if problem.element_size < 4 else (4,)
    step = next(size for size in steps if size <= length and length % size < 4)
    return ReduceBlueprint(routine, across, TRANSPOSED_ROWS, max(step // 8, 1), min(step, 8))


def has_dense_rows(problem: Problem) -> bool:
    """Whether each unit can load vectors from its own row, to be transposed into lanes."""
    size, spacing = problem.element_size, problem.spacing(problem.rank_kept - 1)
    if size < 4 and spacing <= LONGEST_FIXED_STRIDE * size:
        return False  # So few bytes a row are quicker to shuffle apart than to load row by row.
    return all(view.strides[-1] in (0, 1) for view in problem.inputs)


def _for_lockstep(problem: Problem, recipe: Recipe, routine: str | None) -> ReduceBlueprint:
    """Neighbouring units read neighbouring vectors, and teams grow until the device is full."""
    client, accumulation = recipe.client, recipe.accumulation
    properties = client.properties
    outputs, count = math.prod(problem.kept), problem.count
    fills = outputs >= properties.processors * 8192
    across = is_perpendicular(problem) and (problem.kept[-1] >= 8 or count <= 32 or fills)
    cube_dim = min(256, properties.max_units_per_cube)
    if routine is None:
        if count <= 32 or (across and (fills or count < 128)):
            routine = "unit"
        elif not across and count <= 4096 and properties.has_plane_ops:
            routine = "plane"
        else:
            routine = "cube"
    unroll = accumulation.hints.unroll
    axis = problem.rank_kept - 1 if across else len(problem.shape) - 1
    # Absorbing an element takes far less code than a `combine` does.
    absorbs = accumulation.hints.absorb is not None and len(problem.inputs) == 1 and not across
    most = min(widest_load(problem, client, axis), max(unroll * unroll, 4 if absorbs else 1))
    size = widest_vector(problem.inputs, axis, most, peels=not across)
    if routine != "unit" and problem.reduced[-1] < 16 and not across:
        size = 1
    blueprint = ReduceBlueprint(routine, across, cube_dim, min(unroll, 16 // size), size)
    if blueprint.owner == "plane" and not across:
        return replace(blueprint, lanes=_team(problem, recipe, blueprint.unroll * size))
    if blueprint.owner == "cube":
        held = accumulation.size * (size if across else 1)
        most = properties.max_shared_memory // held
        if not across:
            most = min(most, max(max(problem.reduced) // 8, 32))
        blueprint = replace(blueprint, cube_dim=min(cube_dim, 1 << (most.bit_length() - 1)))
    return blueprint


def _team(problem: Problem, recipe: Recipe, step: int) -> int:
    """The most lanes that each get a whole step of a row; 0 if a whole plane does."""
    length = problem.reduced[-1] if problem.reduced[-1] >= 8 else max(problem.reduced)
    # A large accumulator takes as long to merge as many elements take to read.
    share = max(step, recipe.accumulation.size)
    if length >= share * recipe.client.properties.plane_dim_max:
        return 0
    return 1 << (greatest(length // share, _FEWEST_LANES).bit_length() - 1)


def widest_load(problem: Problem, client: ComputeClient, axis: int) -> int:
    """The most elements in one load along an axis, if it is aligned."""
    sizes = [view.dtype.itemsize for view in problem.inputs if view.strides[axis]]
    size = 16 if problem.shape[axis] >= 16 else int(problem.shape[axis])
    return math.gcd(size, max(client.target.load_bytes // max(sizes, default=1), 1))


def arrange(problem: Problem, blueprint: ReduceBlueprint, client: ComputeClient) -> Problem:
    """Spread the units along a longer axis if the densest would leave most of them idle."""
    if blueprint.vector_size > 1 and blueprint.perpendicular == (blueprint.owner == "unit"):
        return problem
    if blueprint.owner == "unit":
        narrow = client.target.planes_run_in_turn and problem.kept[-1] < 8
        return problem.with_longest_last(kept=True) if narrow else problem
    return problem.with_longest_last(kept=False) if problem.reduced[-1] < 8 else problem


def cubes_wanted(problem: Problem, blueprint: ReduceBlueprint, client: ComputeClient) -> int:
    elements = math.prod(problem.shape)
    if client.target.planes_run_in_turn:
        wanted = least(elements * problem.element_size // _THREAD_BYTES, _MOST_THREAD_TASKS)
    else:
        worthwhile = elements // (blueprint.cube_dim * _ELEMENTS_PER_UNIT)
        wanted = least(worthwhile, client.properties.processors * _CUBES_PER_PROCESSOR)
    return greatest(wanted, 1)


def strips_of(
    problem: Problem, blueprint: ReduceBlueprint, client: ComputeClient
) -> tuple[int, int]:
    """The width of a strip, and how many cubes one part then takes."""
    inner = kept_in_a_strip(problem, client)
    columns = math.prod(problem.kept[-inner:])
    if blueprint.perpendicular:
        columns //= blueprint.vector_size
    strip = owners_per_cube(blueprint, client)
    if blueprint.tile:
        strip = ceil_to(-(-columns // -(-columns // strip)), blueprint.cube_dim)
    elif client.target.planes_run_in_turn and blueprint.owner != "cube":
        bytes_each = greatest(problem.count, 1) * problem.element_size
        strip = ceil_to(greatest(_THREAD_BYTES // 4 // bytes_each, 1), strip)
        if blueprint.owner == "plane" and blueprint.perpendicular:
            strip = greatest(strip, least(columns, 8))  # They share cache lines.
    elif blueprint.owner == "unit" and problem.count <= 8:
        strip *= 4  # Finding its place would otherwise be most of a unit's work.
    return strip, math.prod(problem.kept[:-inner]) * -(-columns // strip)


def shortest_part(problem: Problem, recipe: Recipe) -> int:
    """The fewest elements in a part that keep the partial results small beside the input."""
    size = recipe.accumulation.size
    by_share = size / (problem.element_size * _PARTIALS_SHARE)
    by_allowance = -(-math.prod(problem.shape) * size // _PARTIALS_ALLOWANCE)
    return greatest(least(math.ceil(by_share), by_allowance), 16)


def settings_for(problem: Problem, recipe: Recipe, blueprint: ReduceBlueprint) -> ReduceSettings:
    """Split the reduced axes as far as it takes to fill the device, and to keep chains short."""
    client, length, count = recipe.client, problem.reduced[-1], problem.count
    strip, cubes = strips_of(problem, blueprint, client)
    if not count:
        return ReduceSettings(strip=strip)
    team = blueprint.team(client.properties.plane_dim_min)
    vector = 1 if blueprint.perpendicular else blueprint.vector_size
    step, shortest = team * blueprint.unroll * vector, shortest_part(problem, recipe)
    wanted = cubes_wanted(problem, blueprint, client)
    parts = least(wanted // cubes if 4 * cubes <= wanted or cubes < 8 else 1, count // shortest)
    if cubes >= 8 and parts < 4:
        parts = 1  # Not worth a second kernel.
    parts = greatest(parts, 2 if blueprint.routine == "split" else 1)

    longest = _STEPS_IN_A_RUN * step * (1 if recipe.accumulates_error else 4)
    if blueprint.tile:
        longest = (
            greatest(_LONGEST_CHAIN * step, shortest)
            if recipe.accumulates_error
            else _STEPS_IN_A_PART * step
        )
    runs_per_row = -(-length // least(longest, -(-count // parts)))
    run = -(-length // runs_per_row)
    run = ceil_to(run, step if run > step else vector)
    runs = ReduceSettings(run).runs(problem.reduced)
    chain = run // step + -(-least(length % step, run) // team) + (run < step)
    most = _STEPS_IN_A_PART // (chain + 1)
    if recipe.accumulates_error:
        most = least(most, _LONGEST_CHAIN // chain if blueprint.tile else _LONGEST_CHAIN - chain)
    most = greatest(most, -(-shortest // run))
    parts = greatest(parts, -(-runs // most))
    return ReduceSettings(run, -(-runs // parts), strip)


def rows_to_fold(problem: Problem, recipe: Recipe) -> int:
    """How many narrow rows that lie end to end should be read as one. 1 if they should not."""
    kept = problem.rank_kept - 1
    width, rows = problem.kept[-1], problem.count
    if len(problem.reduced) > 1 or recipe.accumulation.hints.reads_index or not 1 < width < 64:
        return 1
    if any(view.strides[-1] != width * view.strides[kept] for view in problem.inputs):
        return 1
    # Too small to fold. Returning early adds no guards, so all such shapes share one dispatcher.
    if rows * width < 8 * 256:
        return 1
    fold = ceil_to(-(-256 // width), 32 // common_power_of_two(32, width))
    pays = rows // fold >= greatest(2 * shortest_part(problem, recipe) - 32, 8)
    return fold if pays and is_perpendicular(problem) else 1


def alternatives(problem: Problem, recipe: Recipe) -> list[ReduceBlueprint]:
    """What tuning tries beside the heuristic's choice."""
    planes = recipe.client.properties.has_plane_ops
    found = [
        choose(problem, recipe, r) for r in ("unit", "plane", "cube") if planes or r != "plane"
    ]
    usual = choose(problem, recipe)
    found += [replace(usual, unroll=u) for u in (usual.unroll // 2, usual.unroll * 2) if u]
    if recipe.client.target.planes_run_in_turn:
        unit = found[0]
        tiles = (0, unit.tile // 2, unit.tile * 2) if unit.tile else (1024,)
        found += [replace(unit, tile=tile, vector_size=1) for tile in tiles]
    else:
        found += [replace(usual, vector_size=1), replace(usual, cube_dim=usual.cube_dim // 2)]
        found += [replace(usual, lanes=n) for n in (usual.lanes // 2, usual.lanes * 2) if n]
    return list(dict.fromkeys(found))
