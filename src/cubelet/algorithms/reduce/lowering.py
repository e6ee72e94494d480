"""Turn a problem, a blueprint and settings into the one argument that the routines take."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cubelet.algorithms.layout import Problem, restrided
from cubelet.algorithms.reduce.alignment import can_peel, first_element, is_aligned
from cubelet.algorithms.reduce.args import ReduceArgs, for_kernel
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.algorithms.reduce.work import Indexing, KernelArray, PeeledArray, Stage, Work, WorkGrid
from cubelet.array import DeviceArray
from cubelet.runtime import BufferView, ComputeClient
from cubelet.runtime.arguments.array import LONGEST_FIXED_EXTENT, vectorized
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.trace import least

LONGEST_FIXED_STRIDE = 8
_MOST_OF_A_PAGE = 2500
_MANY_ROWS, _LONGEST_UNROLLED = 1 << 18, 32


def operand_of(
    client: ComputeClient, view: BufferView, lanes: int | None = None, axis: int = 0, size: int = 1
) -> KernelArray:
    """`view`, for units that are neighbours along `lanes` and read whole vectors along `axis`."""
    axes = [a for a, stride in enumerate(view.strides) if stride]
    is_vector = size > 1 and axis in axes
    axes.sort(key=lambda a: (is_vector and a == axis, -abs(view.strides[a])))
    shape = [view.shape[a] for a in axes]
    strides = [view.strides[a] for a in axes]
    if is_vector:
        shape[-1] -= shape[-1] % size
        array = DeviceArray(client, restrided(view, shape, strides))
        return KernelArray(vectorized(array, size), tuple(axes), is_vector=True)
    # SIMD lanes read a short stride that is compiled in by shuffles, and any other by gathers.
    step = 0 if lanes is None else view.strides[lanes]
    spaced = step != 1 and 0 < abs(step) <= LONGEST_FIXED_STRIDE
    if not (spaced and client.target.planes_run_in_turn):
        return KernelArray(DeviceArray(client, restrided(view, shape, strides)), tuple(axes))
    steps = tuple(int(stride) for stride in strides if abs(stride) <= LONGEST_FIXED_STRIDE)
    outer = len(axes) - len(steps)
    below, span = span_of(shape[outer:], steps)
    flat = restrided(view, (*shape[:outer], span), (*strides[:outer], 1), -below)
    return KernelArray(DeviceArray(client, flat), tuple(axes), False, steps, below or None)


def _peeled(client: ComputeClient, view: BufferView, size: int) -> PeeledArray:
    below, span = span_of(view.shape, view.strides)
    skip = (size - (first_element(view) - below) % size) % size
    flat = restrided(view, ((span - skip) // size * size,), (1,), skip - below)
    axes = tuple(a for a, stride in enumerate(view.strides[:-1]) if stride)
    array, strides = vectorized(DeviceArray(client, flat), size), [view.strides[a] for a in axes]
    return PeeledArray(array, axes, True, (), below - skip, tuple(strides), size)


def vectors_of(
    client: ComputeClient, views: Sequence[BufferView], lanes: int, size: int
) -> tuple[KernelArray, ...]:
    """Vectors along the last axis. Where wide loads must be aligned, rows are peeled to suit."""
    last = len(views[0].shape) - 1 if views else 0
    peels = bool(client.target.load_bytes) and not is_aligned(views, last, size)
    peels = peels and can_peel(views, last, size)
    return tuple(
        _peeled(client, view, size)
        if peels and view.strides[last]
        else operand_of(client, view, lanes, last, size)
        for view in views
    )


def stage_of(recipe: Recipe, args: ReduceArgs, absorbs: bool) -> Stage:
    return Stage(
        recipe.accumulation,
        (recipe.types.input, recipe.types.accumulator),
        recipe.index_type,
        args.reads_accumulators,
        args.writes_accumulators,
        absorbs,
        recipe.is_masked,
    )


def kept_in_a_strip(problem: Problem, client: ComputeClient) -> int:
    """How many kept axes a strip runs over. SIMD lanes need theirs to be evenly spaced."""
    return 1 if client.target.planes_run_in_turn else problem.rank_kept


def owners_per_cube(blueprint: ReduceBlueprint, client: ComputeClient) -> int:
    return blueprint.tile or blueprint.cube_dim // blueprint.team(client.properties.plane_dim_min)


def _is_worth_unrolling(
    problem: Problem, client: ComputeClient, blueprint: ReduceBlueprint
) -> bool:
    """Whether so many rows of a few vectors repay a compile for their own length."""
    length, size = problem.reduced[-1], blueprint.vector_size
    if size == 1 or blueprint.perpendicular or not client.target.planes_run_in_turn:
        return False
    return problem.kept[-1] >= _MANY_ROWS and length <= _LONGEST_UNROLLED and length % size == 0


def _grid(
    problem: Problem,
    client: ComputeClient,
    blueprint: ReduceBlueprint,
    settings: ReduceSettings,
    vector_size: int,
) -> WorkGrid:
    kept = (*problem.kept[:-1], problem.kept[-1] // vector_size)
    inner = kept_in_a_strip(problem, client)
    *rows, length = problem.reduced
    columns, widest = math.prod(kept[-inner:]), owners_per_cube(blueprint, client)
    strip = settings.strip or widest
    if strip > widest and (blueprint.tile or blueprint.owner == "cube"):
        raise ValueError(f"a strip of {strip} is wider than the {widest} that {blueprint} takes")
    runs, runs_per_row = settings.runs(problem.reduced), settings.runs((length,))
    runs_per_part = settings.runs_per_part or runs
    by_units = blueprint.owner == "unit" and not blueprint.tile and runs_per_row == 1
    is_short = by_units and (
        length <= LONGEST_FIXED_EXTENT or _is_worth_unrolling(problem, client, blueprint)
    )
    return WorkGrid(
        outer=kept[:-inner],
        across=kept[-inner:],
        columns=columns,
        strip=strip,
        strips=-(-columns // strip),
        parts=settings.parts(problem.reduced),
        rows=tuple(rows),
        length=length,
        run_length=least(settings.run_length or length, length),
        runs_per_row=runs_per_row,
        runs_per_part=runs_per_part,
        runs=runs,
        has_one_run=runs_per_part == 1 and not blueprint.tile,
        short_length=int(length) if is_short else 0,
    )


def lower(
    recipe: Recipe,
    problem: Problem,
    args: ReduceArgs,
    blueprint: ReduceBlueprint,
    settings: ReduceSettings,
    input_vector_size: int = 1,
    output_vector_size: int = 1,
    axes: tuple[int, ...] = (),
) -> tuple[Work, int]:
    """The argument and the cube count. The problem's outputs have the shape that is written."""
    client, accumulation = recipe.client, recipe.accumulation
    last_kept, last = problem.rank_kept - 1, len(problem.shape) - 1
    lanes, written_by = (last_kept, last_kept) if blueprint.owner == "unit" else (last, None)
    strides = problem.index.strides[problem.rank_kept :]
    indexed = accumulation.hints.reads_index and not args.reads_accumulators
    ascending = strides[-1] >= 0 and not (blueprint.tile and len(strides) > 1)
    stage = stage_of(recipe, args, indexed and ascending and accumulation.hints.absorb is not None)
    grid = _grid(problem, client, blueprint, settings, output_vector_size)
    if grid.short_length % input_vector_size:
        input_vector_size = 1
    vectors: tuple[KernelArray, ...] = ()
    if input_vector_size > 1:
        vectors = vectors_of(client, problem.inputs, lanes, input_vector_size)
    indexing = None
    if indexed:
        indexing = Indexing(problem.index.offset, tuple(None if s == 1 else s for s in strides))
    properties = client.properties
    whole_planes = properties.has_plane_ops and blueprint.cube_dim >= properties.plane_dim_max
    # A processor fetches ahead within each page, so several pages at once arrive sooner.
    spreads = (
        client.target.planes_run_in_turn and blueprint.owner == "plane" and blueprint.unroll > 1
    )
    spreads = (
        spreads and grid.run_length * problem.element_size >= blueprint.unroll * _MOST_OF_A_PAGE
    )
    work = Work(
        stage,
        blueprint,
        input_vector_size,
        output_vector_size,
        whole_planes and not blueprint.perpendicular,
        spreads,
        not client.target.planes_run_in_turn and input_vector_size > 1,
        next((k for k, operand in enumerate(vectors) if type(operand) is PeeledArray), None),
        axes,
        for_kernel(args, recipe.function),
        grid,
        tuple(operand_of(client, v, lanes, last_kept, output_vector_size) for v in problem.inputs),
        vectors,
        tuple(operand_of(client, view, written_by) for view in problem.outputs),
        indexing,
        recipe.count
        if recipe.count >> (client.target.index_bits - 1) == 0
        else float(recipe.count),
        tuple(operand_of(client, view) for view in recipe.initial),
    )
    return work, math.prod(grid.outer) * grid.parts * grid.strips
