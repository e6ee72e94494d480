"""What a caller may ask for, and how each request becomes a problem and then launches."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cubelet.algorithms.elementwise import Source
from cubelet.algorithms.graphs import ResultLayout, result_like
from cubelet.algorithms.layout import Problem, index_strides, index_view, restrided
from cubelet.algorithms.reduce import heuristics
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.operations import ReduceOperationConfig
from cubelet.algorithms.reduce.recipe import Recipe, recipe_for, widest_index
from cubelet.algorithms.reduce.schedule import Scheduler, Strategy
from cubelet.algorithms.scan import schedule_scan
from cubelet.algorithms.topk.rows import schedule_rows
from cubelet.algorithms.topk.selection import Selection
from cubelet.dtypes import DType, f32, f64, i32
from cubelet.runtime import BufferView
from cubelet.runtime.memory.layout import contiguous_strides


@dataclass(frozen=True)
class ReduceRequest(ABC):
    config: ReduceOperationConfig
    axes: tuple[int, ...]
    """In ascending order."""
    dtype: DType | None = None
    is_masked: bool = field(default=False, kw_only=True)
    """The source gives tuples, whose last item says whether the element counts."""

    def recipe(self, source: Source, out: DType | None) -> Recipe:
        count = math.prod(source.shape[axis] for axis in self.axes)
        inputs = source.function, source.dtypes, count
        return recipe_for(source.client, self.config, *inputs, self.dtype, out, self.is_masked)

    @abstractmethod
    def results(self, source: Source, recipe: Recipe) -> list[ResultLayout]: ...

    @abstractmethod
    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        """Add the launches that fill `outputs`, which have the shapes of the `results`."""

    def alternatives(self, source: Source, recipe: Recipe) -> Sequence[Strategy]:
        """What tuning tries beside the heuristic."""
        return heuristics.alternatives(self.problem(source, []).simplified(), recipe)

    def index(self, shape: tuple[int, ...]) -> BufferView:
        return index_view(shape, index_strides(shape, self.axes))

    def problem(self, source: Source, outputs: Sequence[BufferView]) -> Problem:
        return Problem.over(self.axes, source.views, outputs, self.index(source.shape))

    def repeat_output(self, output: BufferView, shape: tuple[int, ...]) -> BufferView:
        """An output, with or without the reduced axes, repeated along them."""
        strides = list(output.strides)
        for axis in self.axes:
            strides[axis : axis + (len(output.shape) == len(shape))] = [0]
        return restrided(output, shape, strides)


@dataclass(frozen=True)
class Reduce(ReduceRequest):
    keepdims: bool = False

    def extents(self, source: Source) -> dict[int, int]:
        axes = [a for a in range(len(source.shape)) if self.keepdims or a not in self.axes]
        return {a: 1 if a in self.axes else source.shape[a] for a in axes}

    def results(self, source: Source, recipe: Recipe) -> list[ResultLayout]:
        return [result_like(dtype, source, self.extents(source)) for dtype in recipe.result_types]

    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        problem = self.problem(source, [self.repeat_output(view, source.shape) for view in outputs])
        scheduler.reduce(problem, ReduceArgs(), strategy)


@dataclass(frozen=True)
class Scan(ReduceRequest):
    flat: bool = False
    """The axes are all of them, and the result has one."""

    def recipe(self, source: Source, out: DType | None) -> Recipe:
        recipe = super().recipe(source, out)
        # Memory is slower than f64 lanes, which spare a long sum a second pass to stay accurate.
        widens = self.config.name == "cumsum" and source.client.target.planes_run_in_turn
        widens = widens and recipe.count > 64 and recipe.types.output is f32
        return recipe.with_accumulator(f64) if widens else recipe

    def results(self, source: Source, recipe: Recipe) -> list[ResultLayout]:
        (dtype,) = recipe.result_types
        if self.flat:
            return [ResultLayout(dtype, (source.size,), (0,))]
        return [result_like(dtype, source, dict(enumerate(source.shape)))]

    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        if self.flat:
            steps = contiguous_strides(source.shape)
            outputs = [
                restrided(v, source.shape, [s * v.strides[0] for s in steps]) for v in outputs
            ]
        schedule_scan(scheduler, self.problem(source, outputs), ReduceArgs(), strategy)

    def alternatives(self, source: Source, recipe: Recipe) -> Sequence[Strategy]:
        return ["unit", "plane", "split"]


@dataclass(frozen=True)
class TopFew(ReduceRequest):
    """`topk` as a reduction whose accumulator is the best `k`."""

    def results(self, source: Source, recipe: Recipe) -> list[ResultLayout]:
        extents = dict(enumerate(source.shape)) | {self.axes[0]: self.config.k}
        dtypes = (*recipe.result_types, widest_index(source.client))
        return [result_like(dtype, source, extents) for dtype in dtypes]

    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        (axis,) = self.axes
        ranks = [
            self.repeat_output(
                restrided(v, v.shape, v.strides, rank * v.strides[axis]), source.shape
            )
            for v in outputs
            for rank in range(self.config.k)
        ]
        scheduler.reduce(self.problem(source, ranks), ReduceArgs(), strategy)


@dataclass(frozen=True)
class TopOfRows(TopFew):
    """`topk` by threads that each take whole rows."""

    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        views = [restrided(view, source.shape, view.strides) for view in outputs]
        schedule_rows(scheduler, self.problem(source, views))


@dataclass(frozen=True)
class TopMany(TopFew):
    """`topk` by selection. A third result has the `capacity` that a row needed, if more."""

    capacity: int = 0

    def results(self, source: Source, recipe: Recipe) -> list[ResultLayout]:
        extents = dict(enumerate(source.shape)) | {self.axes[0]: 1}
        return [*super().results(source, recipe), result_like(i32, source, extents)]

    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        if not self.config.k or not source.size:
            return
        leaders = replace(scheduler.recipe, config=replace(self.config, k=1))
        selection = Selection(
            Scheduler(scheduler.builder, leaders), self.config.k, self.capacity, strategy
        )
        views = [restrided(view, source.shape, view.strides) for view in outputs[:2]]
        selection.schedule(
            self.problem(source, [*views, self.repeat_output(outputs[2], source.shape)])
        )

    def alternatives(self, source: Source, recipe: Recipe) -> Sequence[Any]:
        return ["unit", "cube"]
