"""`cb.reduce_by` and `cb.bincount`."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cubelet.algorithms.calls import call, integration_for, waited_for
from cubelet.algorithms.elementwise import Inputs, Source
from cubelet.algorithms.graphs import GraphBuilder, ResultLayout, repeat, result_like, returning
from cubelet.algorithms.group.job import Grouper
from cubelet.algorithms.group.nonzero import flatnonzero
from cubelet.algorithms.group.ranges import schedule_ranges
from cubelet.algorithms.group.tables import MOST_GROUPS_IN_LOCKSTEP, schedule_tables
from cubelet.algorithms.layout import repeated, restrided
from cubelet.algorithms.reduce import calls as reductions
from cubelet.algorithms.reduce import checks
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.complex_pairs import split_views
from cubelet.algorithms.reduce.operations import OPERATIONS, ReduceOperationConfig
from cubelet.algorithms.reduce.recipe import Recipe, recipe_for
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.reduce.schedule import Scheduler
from cubelet.algorithms.stages import problem_of, real_type
from cubelet.dtypes import DType, f32, f64
from cubelet.errors import KernelIndexError
from cubelet.runtime.contract.watchers import WATCHERS, is_deferred, taping
from cubelet.runtime.graph.dispatch import Call

_FEWEST_TO_SAMPLE = 1 << 20
_SAMPLES = 1024
_NAMES = tuple(n for n in OPERATIONS if "arg" not in n and n not in ("cumsum", "topk"))


def reduce_by(
    op: str | Reduction,
    x: Any,
    labels: Any,
    size: int | None = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
) -> Any:
    """Reduce the rows of `x` that share a label, into one row for each label.

    Parameters
    ----------
    op : str or cb.Reduction
        `"sum"`, `"mean"`, `"min"`, `"max"`, `"var"`, `"std"`, their `nan` forms, `"prod"`,
        `"any"`, `"all"`, `"count_nonzero"`, `"max_abs"` or `"logsumexp"`. A `Reduction`'s `lift`
        is given the row's index, and its `finish` the size of the group.
    x : array or cb.map
        It is reduced along axis 0.
    labels : array or cb.map of integers
        One for each row. A row with a negative label is skipped.
    size : int, optional
        The number of groups. By default it is one more than the highest label.
    dtype, ddof
        As for `cb.sum` and `cb.var`.

    Returns
    -------
    array
        Of the inputs' kind, with `size` rows. An empty group has the operation's result for no
        elements: 0, NaN, or for `min` and `max` the identity.

    Raises
    ------
    IndexError
        If a label is `size` or more.
    ValueError
        If `op` is unknown, `size` is negative, or there is not one label for each row.
    TypeError
        If the labels are not integers.

    Examples
    --------
    >>> cb.reduce_by("mean", np.array([1.0, 2.0, 4.0, 8.0]), np.array([2, 0, 2, -1]))
    array([2. , nan, 2.5])
    """
    if not isinstance(op, Reduction) and not (isinstance(op, str) and op in _NAMES):
        error = ValueError if isinstance(op, str) else TypeError
        raise error(f"op must be a cb.Reduction or one of {', '.join(_NAMES)}; not {op!r}")
    size = _groups_in(labels) if size is None else _checked_length("size", size)
    return group_rows(op, x, labels, size, dtype, ddof)


def group_rows(op: str | Reduction, x: Any, labels: Any, size: int, dtype: Any, ddof: float) -> Any:
    """`reduce_by`, once its size is known."""
    if WATCHERS and isinstance(op, str) and (tape := taping()):
        return tape.apply("reduce_by", group_rows, op, x, labels, size, dtype, ddof)

    def schedule(builder: GraphBuilder, sources: list[Source], x: Any, out: None) -> Call:
        values, labels = sources
        if not values.shape or labels.shape != values.shape[:1]:
            given, rows = (tuple(map(int, source.shape)) for source in (labels, values))
            raise ValueError(
                f"labels must have one axis, as long as the first of x; they have shape {given}, "
                f"and x has {rows}"
            )
        if labels.size and (kind := real_type("labels", labels)).is_float:
            raise TypeError(f"labels must be integers, not {kind}")
        config, asked = ReduceOperationConfig(op, float(ddof)), checks.dtype_of(dtype, values)
        checks.require_inexact(config.name, values.dtypes[0], asked, None)
        return _schedule(builder, _recipe(config, values, asked), values, labels, _size_of(x), True)

    name = f"{op} by label" if isinstance(op, str) else "reduce_by"
    try:
        return _run(name, (op, dtype, ddof), Inputs((x, labels), (size,)), schedule)
    except KernelIndexError as error:
        if not _is_about_labels(error):
            raise
    raise IndexError(f"label {_groups_in(labels) - 1} is out of bounds for {size} groups")


def bincount(labels: Any, weights: Any = None, minlength: int = 0) -> Any:
    """How often each integer from 0 up occurs in `labels`, or the sum of its `weights`.

    Parameters
    ----------
    labels : array or cb.map
        One axis of integers, none of them negative.
    weights : array or cb.map, optional
        One for each label.
    minlength : int
        The fewest elements in the result. Inside `cb.capture`, it is the result's length.

    Returns
    -------
    array
        Of the inputs' kind. Counts are `i64` and sums `f64`, or of 32 bits on a device with no
        wider types.

    Raises
    ------
    ValueError
        If a label or `minlength` is negative, or the shapes are wrong.
    TypeError
        If the labels are not integers.

    Examples
    --------
    >>> cb.bincount(np.array([3, 1, 3]))
    array([0, 1, 0, 2])
    """
    size = _checked_length("'minlength'", minlength)
    if weights is None and type(labels) is np.ndarray and labels.size >= _FEWEST_TO_SAMPLE:
        # If a label is past the guess or is bad, the two-pass method below deals with it.
        with contextlib.suppress(ValueError):
            return _count_in_one_read(labels, size)
    if not (size and is_deferred()):
        size = max(size, _groups_in(labels))
    return count_labels(labels, weights, size)


def _count_in_one_read(labels: np.ndarray[Any, Any], minlength: int) -> Any:
    """Guess the size from a sample, with room to spare, and drop the zeros at the end."""
    seen = max(_groups_in(labels[:: -max(len(labels) // _SAMPLES, 1)]), 1)
    counts = count_labels(labels, None, max(seen + seen // 16 + 16, minlength))
    size = seen + int(flatnonzero(counts[seen - 1 :])[-1])
    return counts[: max(size, minlength)].copy()


def count_labels(labels: Any, weights: Any, size: int) -> Any:
    """`bincount`, once its size is known."""
    if WATCHERS and (tape := taping()):
        return tape.apply("bincount", count_labels, labels, weights, size)

    def schedule(builder: GraphBuilder, sources: list[Source], x: Any, out: None) -> Call:
        labels, values = sources[0], sources[-1]
        # NumPy words the errors, from stand-ins of one element.
        kinds = [real_type("bincount", source).dtype for source in sources]
        kinds[0] = kinds[0] if labels.size and kinds[0].kind not in "iu" else np.dtype(int)
        np.bincount(np.zeros((1,) * len(labels.shape), kinds[0]), np.ones((1,) * len(values.shape)))
        if labels.shape != values.shape:
            raise ValueError("The weights and list don't have the same length.")
        if weights is None:
            values = labels._replace(function=_one)  # type: ignore[arg-type]
            recipe = _recipe(ReduceOperationConfig("count_nonzero"), values, None)
        else:
            widest = f64 if f64 in labels.client.properties.element_types else f32
            recipe = _recipe(ReduceOperationConfig("sum"), values, widest)
        return _schedule(builder, recipe, values, labels, _size_of(x), False)

    x = Inputs((labels,) if weights is None else (labels, weights), (size,))
    try:
        return _run("bincount", (), x, schedule)
    except KernelIndexError as error:
        if not _is_about_labels(error):
            raise
    raise ValueError("'list' argument must have no negative elements")


def _one(*values: Any) -> Any:
    return True


def _checked_length(name: str, length: Any) -> int:
    if (length := operator.index(length)) < 0:
        raise ValueError(f"{name} must not be negative")
    return int(length)


def _groups_in(labels: Any) -> int:
    """One more than the highest label. It is 0 for labels that the schedule will refuse."""
    if integration_for(labels):
        return 0
    try:
        highest = reductions.reduce("max", labels, None, None, None, False, None).item()
    except ValueError:  # There are none.
        return 0
    return max(highest + 1, 0) if isinstance(highest, int) else 0


def _size_of(x: Any) -> int:
    size: int = x.attribute("numbers").items()[0].integer(low=0)
    return size


def _run(name: str, options: tuple[Any, ...], x: Inputs, schedule: Callable[..., Call]) -> Any:
    result = repeat(name, options, x, None)
    return waited_for(call(name, options, x, None, schedule) if result is None else result)


def _is_about_labels(error: KernelIndexError) -> bool:
    """Whether it comes from `LabelledRows.check`, and not from a user's function."""
    return error.location is not None and error.location.file == Grouper.rows.__code__.co_filename


def _recipe(config: ReduceOperationConfig, values: Source, dtype: DType | None) -> Recipe:
    client, length = values.client, values.shape[0]
    recipe = recipe_for(client, config, values.function, values.dtypes, length, dtype)
    if not client.target.planes_run_in_turn:
        return replace(recipe, count_type=recipe.index_type)
    # A thread adds in one long chain, which `f32` could not keep accurate.
    if recipe.accumulates_error and isinstance(config.operation, str):
        is_pair = isinstance(recipe.types.accumulator, tuple)
        recipe = recipe.with_accumulator((f64, f64) if is_pair else f64)
    # A count of the same type as the rest of its accumulator shares a cache line with it.
    has_f64 = f64 in recipe.accumulation.form.dtypes
    return replace(recipe, count_type=f64 if has_f64 else recipe.index_type)


def _schedule(
    builder: GraphBuilder,
    recipe: Recipe,
    values: Source,
    labels: Source,
    size: int,
    skips_negative: bool,
) -> Call:
    extents = dict(enumerate(values.shape))
    results = [
        ResultLayout(dtype, (size, *values.shape[1:]), result_like(dtype, values, extents).order)
        for dtype in recipe.result_types
    ]
    arrays, views = zip(*map(builder.allocate, results), strict=True)
    inputs, outputs = split_views(values.views), split_views(views)
    if not labels.size:
        shape = (*results[0].shape, 0)
        nothing = [restrided(view, shape, [0] * len(shape)) for view in inputs]
        problem = problem_of([len(shape) - 1], nothing, repeated(outputs, shape, len(shape) - 1))
        Scheduler(builder, recipe).reduce(problem, ReduceArgs())
    elif math.prod(values.shape[1:]):
        spread = [restrided(view, values.shape, (0, *view.strides[1:])) for view in outputs]
        problem = problem_of((0,), inputs, spread)
        shape = (size, *problem.kept)
        outputs = [
            restrided(view, shape, (whole.strides[0], *view.strides[:-1]))
            for view, whole in zip(problem.outputs, outputs, strict=True)
        ]
        problem = replace(problem, outputs=())
        grouper = Grouper(builder, recipe, problem, labels, tuple(outputs), skips_negative)
        if recipe.client.target.planes_run_in_turn or size <= MOST_GROUPS_IN_LOCKSTEP:
            schedule_tables(grouper)
        else:
            schedule_ranges(grouper)
    is_built_in = isinstance(recipe.config.operation, str)
    container = None if is_built_in else recipe.accumulation.results.container
    return returning(*arrays, container=container)
