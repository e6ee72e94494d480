"""Carry out a request: allocate or check its results, choose a strategy, and add the launches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cubelet.algorithms import graphs
from cubelet.algorithms.elementwise import Inputs, Source, as_native
from cubelet.algorithms.graphs import GraphBuilder
from cubelet.algorithms.reduce import checks
from cubelet.algorithms.reduce.blueprint import ROUTINES, ReduceBlueprint
from cubelet.algorithms.reduce.complex_pairs import split_views
from cubelet.algorithms.reduce.extrema import ALL_NAN
from cubelet.algorithms.reduce.requests import ReduceRequest
from cubelet.algorithms.reduce.schedule import Scheduler, Strategy
from cubelet.array import asarray
from cubelet.runtime import BufferView
from cubelet.runtime.graph.dispatch import Call
from cubelet.runtime.memory.views import may_overlap

_STRATEGIES = (None, "autotune", *ROUTINES)
_SKIP_NAN_OR_RAISE = ("nanargmin", "nanargmax")


def compute(request: ReduceRequest, x: Any, strategy: Any) -> tuple[Any, ...]:
    """Each of a request's results, as a new NumPy array or `DeviceArray`."""

    def schedule(builder: GraphBuilder, source: Source, x: Any, out: None) -> Call:
        return (lambda *arrays: arrays), *make(builder, request, source, strategy, x)

    name = (type(request), request.config.name)
    return graphs.run(name, (request, strategy), as_native(x)[0], None, schedule)  # type: ignore[no-any-return]


def make(
    builder: GraphBuilder, request: ReduceRequest, source: Source, strategy: Any, x: Any
) -> Sequence[Any]:
    """Add the launches that fill new arrays, and give those."""
    results = request.results(source, request.recipe(source, None))
    arrays, views = zip(*map(builder.allocate, results), strict=True)
    _schedule(builder, request, source, strategy, x, views, None)
    return list(arrays)


def deliver(
    builder: GraphBuilder, request: ReduceRequest, source: Source, strategy: Any, x: Any, out: Any
) -> Call:
    """Add a request's launches, and give the call that returns its results, new or in `out`.

    If `x` stands for `Inputs`, their one number is the initial value.
    """
    name = request.config.name
    if out.exact_type() is type(None):
        checks.require_inexact(name, source.dtypes[0], request.dtype, None)
        arrays, container = make(builder, request, source, strategy, x), None
        if not isinstance(request.config.operation, str):
            container = request.recipe(source, None).accumulation.results.container
        if container is None and name not in _SKIP_NAN_OR_RAISE:
            return graphs.returning(*arrays)
        return partial(_new_results, name, container), *arrays

    outs = out.items() if isinstance(out.example, tuple) else [out]
    views, needs_copy = zip(
        *[checks.view_of_out(array, request, source) for array in outs], strict=True
    )
    out_type = views[0].dtype
    checks.require_inexact(name, source.dtypes[0], request.dtype, out_type)
    recipe = request.recipe(source, out_type)
    checks.require_shapes(views, request.results(source, recipe), request, source)
    overlaps = any(may_overlap(a, b) for a in views for b in source.views)
    if not (overlaps or any(needs_copy) or name in _SKIP_NAN_OR_RAISE):
        _schedule(builder, request, source, strategy, x, views, out_type)
        return _unwrapped, out
    if recipe.types != request.recipe(source, None).types:
        request = replace(request, dtype=out_type)
    return partial(_copy_results, name), out, *make(builder, request, source, strategy, x)


def _new_results(name: str, container: Any, *arrays: Any) -> Any:
    _refuse_all_nan(name, arrays[0])
    results = [a[()] if isinstance(a, np.ndarray) and not a.ndim else a for a in arrays]
    if container is None:
        return results[0]
    return tuple(results) if container is tuple else container(*results)


def _copy_results(name: str, out: Any, *arrays: Any) -> Any:
    _refuse_all_nan(name, arrays[0])
    for target, array in zip(out if isinstance(out, tuple) else (out,), arrays, strict=True):
        if checks.is_swapped_or_misaligned(target):
            np.copyto(target, array, casting="unsafe")
        else:
            where = checks.resident(target)
            where[...] = asarray(array, device=where.client)
    return _unwrapped(out)


def _unwrapped(out: Any) -> Any:
    return out[0] if isinstance(out, tuple) and len(out) == 1 else out


def _refuse_all_nan(name: str, indices: Any) -> None:
    if name in _SKIP_NAN_OR_RAISE and ALL_NAN in np.asarray(indices):
        raise ValueError("All-NaN slice encountered")


def _schedule(
    builder: GraphBuilder,
    request: ReduceRequest,
    source: Source,
    strategy: Any,
    x: Any,
    outputs: Sequence[BufferView],
    out_type: Any,
) -> None:
    if not isinstance(strategy, ReduceBlueprint) and strategy not in _STRATEGIES:
        raise ValueError(
            f"strategy must be one of {_STRATEGIES} or a ReduceBlueprint, not {strategy!r}"
        )
    recipe, given = request.recipe(source, out_type), x.example
    if type(given) is Inputs:
        (initial,), (given,) = x.attribute("numbers").items(), given.arrays
        parts = split_views(source.of_number(initial, *recipe.result_types).views)
        recipe = replace(recipe, initial=tuple(parts))
    scheduler = Scheduler(builder, recipe)
    ranking = _ranking(request, source, given) if strategy == "autotune" else ()
    source, outputs = source._replace(views=tuple(split_views(source.views))), split_views(outputs)
    if strategy == "autotune":
        for strategy in ranking:
            try:
                return request.schedule(scheduler, source, list(outputs), strategy)
            except ValueError:  # It won on another input with the same key, and does not fit this.
                builder.graph.nodes.clear()
        strategy = None
    return request.schedule(scheduler, source, list(outputs), strategy)


def _ranking(request: ReduceRequest, source: Source, x: Any) -> Sequence[Strategy]:
    from cubelet.tune.ranking import rank

    recipe = request.recipe(source, None)
    source = source._replace(views=tuple(split_views(source.views)))
    problem = request.problem(source, []).simplified()
    if not math.prod(problem.shape):
        return ()
    layout = [tuple(int(min(abs(s), 2)) for s in view.strides) for view in problem.inputs]
    # These are `tune.bucket`s, in a form that leaves each length free within its own.
    sizes = [tuple(1 << (n - 1).bit_length() for n in of) for of in (problem.kept, problem.reduced)]
    kind = type(request).__name__
    return rank(
        f"cubelet.{request.config.name}",
        (kind, request.config, source.function, source.dtypes, recipe.types, *layout, *sizes),
        source.client,
        lambda: [None, *request.alternatives(source, recipe)],
        lambda strategy: compute(request, x, strategy),
    )
