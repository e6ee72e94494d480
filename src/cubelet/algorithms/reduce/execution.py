"""Carry out a request: find or make its plan, allocate the results, and run it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cubelet.algorithms.elementwise import Source
from cubelet.algorithms.layout import restrided
from cubelet.algorithms.reduce.blueprint import ROUTINES, ReduceBlueprint
from cubelet.algorithms.reduce.memo import Memo
from cubelet.algorithms.reduce.plan import Layout, Plan, layout_of
from cubelet.algorithms.reduce.requests import Request, Result
from cubelet.algorithms.reduce.schedule import Scheduler, Strategy
from cubelet.array import DeviceArray
from cubelet.runtime import BufferView
from cubelet.runtime.arguments.comptime import freeze
from cubelet.runtime.memory.host import view_of_numpy

_STRATEGIES = (None, "autotune", *ROUTINES)


@dataclass(eq=False)
class Job:
    """A request, planned for inputs and outputs of certain layouts."""

    plan: Plan
    results: list[Result]
    container: Any
    """The class of tuple that the results are given in, or `None` for a lone one."""
    runs: int = 0

    def run(self, source: Source, outputs: Sequence[BufferView]) -> None:
        self.plan.run(source.client, [*source.views, *outputs])
        self.runs += 1

    def make(self, source: Source) -> list[Any]:
        """Run it into new arrays: NumPy's for NumPy input, and otherwise `DeviceArray`s."""
        if source.in_kind is None:
            arrays = [numpy_maker(result)() for result in self.results]
            self.run(source, [view_of_numpy(array) for array in arrays])
            return arrays
        client = source.client
        views = [
            restrided(client.empty(r.shape, r.dtype), r.shape, r.strides) for r in self.results
        ]
        self.run(source, views)
        return [DeviceArray(client, view) for view in views]


def numpy_maker(result: Result) -> Callable[[], np.ndarray[Any, Any]]:
    make = partial(np.empty, tuple(result.shape[axis] for axis in result.order), result.dtype.dtype)
    if list(result.order) == sorted(result.order):
        return make
    inverse = tuple(result.order.index(axis) for axis in range(len(result.order)))
    return lambda: make().transpose(inverse)


_jobs: Memo[Job] = Memo(1024)


def job_for(
    request: Request, source: Source, strategy: Any, outputs: Sequence[BufferView] = ()
) -> Job:
    """The job that fills `outputs`, or else arrays of its own."""
    if not isinstance(strategy, ReduceBlueprint) and strategy not in _STRATEGIES:
        raise ValueError(
            f"strategy must be one of {_STRATEGIES} or a ReduceBlueprint, not {strategy!r}"
        )
    layouts = tuple([layout_of(view) for view in (*source.views, *outputs)])
    is_users = source.function is not None or not isinstance(request.config.operation, str)
    what: Hashable = (freeze(source.function), freeze(request)) if is_users else request
    key = (what, source.client.identity, strategy, layouts)
    job = _jobs.get(key)
    if job is None or (is_users and not job.plan.is_current()):
        given = layouts[len(source.views) :]
        tuned = strategy == "autotune"
        job = (
            _tuned(request, source, given) if tuned else _planned(request, source, given, strategy)
        )
        _jobs.put(key, job)
    return job


def _planned(
    request: Request, source: Source, outputs: Sequence[Layout], strategy: Strategy
) -> Job:
    recipe = request.recipe(source, outputs[0].dtype if outputs else None)
    results, plan = request.results(source, recipe), Plan()
    source = source._replace(views=tuple(plan.expect(layout_of(view)) for view in source.views))
    layouts = outputs or [Layout(result.dtype, result.shape, result.strides) for result in results]
    request.schedule(Scheduler(plan, recipe), source, [*map(plan.expect, layouts)], strategy)
    is_users = not isinstance(request.config.operation, str)
    return Job(plan, results, recipe.accumulation.results.container if is_users else None)


def _tuned(request: Request, source: Source, outputs: Sequence[Layout]) -> Job:
    from cubelet.tune import bucket
    from cubelet.tune.ranking import rank

    recipe = request.recipe(source, None)
    problem = request.problem(source, []).simplified()
    ranking: list[Strategy] = [None]
    if math.prod(problem.shape):
        layout = [tuple(min(abs(stride), 2) for stride in view.strides) for view in problem.inputs]
        sizes = tuple(map(bucket, problem.kept)), tuple(map(bucket, problem.reduced))
        kind = type(request).__name__
        key = (kind, request.config, source.function, source.dtypes, recipe.types, *layout, *sizes)
        ranking = rank(
            f"cubelet.{request.config.name}",
            key,
            source.client,
            lambda: [None, *request.alternatives(source, recipe)],
            lambda strategy: job_for(request, source, strategy).make(source),
        )
    for strategy in ranking:
        if strategy is not None:
            try:
                return _planned(request, source, outputs, strategy)
            except ValueError:
                continue  # It won on another input with the same key, and does not fit this one.
        break
    return _planned(request, source, outputs, None)
