"""Break a reduction into launches of `ReduceKernel`, and add them to a graph.

A problem may be cut into pieces that the device can bind, have narrow rows folded into wide ones,
and be split along its reduced axes. Each of these leaves accumulators in temporary arrays, and
merging those is one more problem.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cubelet.algorithms.graphs import GraphBuilder
from cubelet.algorithms.layout import Problem, index_view, restrided
from cubelet.algorithms.reduce import heuristics
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.kernel import launch_of
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.runtime import BufferView
from cubelet.runtime.memory.layout import span_of

Strategy = str | ReduceBlueprint | None

_BINDING_SLACK = 4096  # A binding starts at an aligned offset, and may serve several views.
_MOST_ELEMENTS_IN_32_BITS = 1 << 30


@dataclass(frozen=True)
class Scheduler:
    builder: GraphBuilder
    recipe: Recipe

    def reduce(self, problem: Problem, args: ReduceArgs, strategy: Strategy = None) -> None:
        if not math.prod(problem.kept):
            return
        if not problem.count:
            problem, strategy = self._over_nothing(problem), None
        if not self.recipe.accumulation.hints.reads_index:
            problem = replace(problem, index=index_view(problem.shape, [0] * len(problem.shape)))
        problem = problem.simplified()
        if (axis := self.axis_to_cut(problem)) is not None:
            self._in_halves(problem, args, strategy, axis)
        elif (fold := self._fold(problem, args, strategy)) > 1:
            self._folded(problem, args, strategy, fold)
        elif args.reads_accumulators and strategy is None:
            self._directly(problem, args, heuristics.choose_for_merging(problem, self.recipe))
        else:
            self._directly(problem, args, self._blueprint(problem, strategy))

    def _over_nothing(self, problem: Problem) -> Problem:
        """An empty array has no memory to bind, so a temporary that is never read stands in."""
        shape = (*problem.kept, 0)
        unread = self.builder.temporaries([view.dtype for view in problem.inputs], (1,))
        return problem.merging([restrided(view, shape, [0] * len(shape)) for view in unread])

    def _blueprint(self, problem: Problem, strategy: Strategy) -> ReduceBlueprint:
        if isinstance(strategy, ReduceBlueprint):
            return strategy
        return heuristics.choose(problem, self.recipe, strategy)

    def partials(self, problem: Problem, parts: int, outermost: bool) -> list[BufferView]:
        """Accumulators with the kept axes and then one of `parts`, which may lie outermost."""
        dtypes, shape = self.recipe.accumulation.form.dtypes, (*problem.kept, parts)
        if not outermost:
            return self.builder.temporaries(dtypes, shape)
        views = self.builder.temporaries(dtypes, (parts, *problem.kept))
        return [restrided(view, shape, (*view.strides[1:], view.strides[0])) for view in views]

    def _merge(self, problem: Problem, partials: Sequence[BufferView], args: ReduceArgs) -> None:
        self.reduce(problem.merging(partials), replace(args, reads_accumulators=True))

    def _directly(self, problem: Problem, args: ReduceArgs, blueprint: ReduceBlueprint) -> None:
        width = problem.kept[-1]
        if blueprint.perpendicular and (tail := width % blueprint.vector_size):
            axis = problem.rank_kept - 1
            if width > tail:
                self._directly(problem.cut(axis, 0, width - tail), args, blueprint)
            problem = problem.cut(axis, width - tail, width)
            blueprint = replace(blueprint, vector_size=1)
        problem = heuristics.arrange(problem, blueprint, self.recipe.client)
        settings = heuristics.settings_for(problem, self.recipe, blueprint)
        parts = settings.parts(problem.reduced)
        if parts == 1:
            shape = (*problem.kept, 1)
            outputs = [
                restrided(v, shape, (*v.strides[: len(shape) - 1], 0)) for v in problem.outputs
            ]
            self.launch(problem, outputs, args, blueprint, settings)
        else:
            partials = self.partials(problem, parts, blueprint.perpendicular)
            self.launch(
                problem, partials, replace(args, writes_accumulators=True), blueprint, settings
            )
            self._merge(problem, partials, args)

    def launch(
        self,
        problem: Problem,
        outputs: Sequence[BufferView],
        args: ReduceArgs,
        blueprint: ReduceBlueprint,
        settings: ReduceSettings,
    ) -> None:
        """Add one launch. `outputs` have the kept axes and then one for the parts."""
        recipe, size = self.recipe, blueprint.vector_size
        if not args.reads_accumulators:
            longest = (settings.run_length or 0) * (settings.runs_per_part or 0)
            recipe = recipe.for_parts_of(longest or problem.count)
        rows = len(problem.reduced) - 1
        written = [
            restrided(
                view,
                (*view.shape[:-1], *[1] * rows, view.shape[-1]),
                (*view.strides[:-1], *[0] * rows, view.strides[-1]),
            )
            for view in outputs
        ]
        vectors = (1, size) if blueprint.perpendicular else (size, 1)
        problem = replace(problem, outputs=tuple(written))
        self.builder.add(*launch_of(recipe, problem, args, blueprint, settings, vectors)[:2])

    def _fold(self, problem: Problem, args: ReduceArgs, strategy: Strategy) -> int:
        routine = strategy.routine if isinstance(strategy, ReduceBlueprint) else strategy
        scalar = not isinstance(strategy, ReduceBlueprint) or strategy.vector_size == 1
        if args.reads_accumulators or routine == "plane" or not scalar:
            return 1
        return heuristics.rows_to_fold(problem, self.recipe)

    def _folded(self, problem: Problem, args: ReduceArgs, strategy: Strategy, fold: int) -> None:
        """Read `fold` rows as one. Each row of the result is then `fold` rows of partials."""
        *outer, width = problem.kept
        whole, left = divmod(problem.count, fold)

        def wide(rows: int, count: int, skip: int) -> Problem:
            shape = (*outer, rows * width, count)
            inputs = [
                restrided(v, shape, (*v.strides[:-1], fold * v.strides[-1]), skip * v.strides[-1])
                for v in problem.inputs
            ]
            return Problem(tuple(inputs), (), index_view(shape, [0] * len(shape)), len(shape) - 1)

        main = wide(fold, whole, 0)
        blueprint = self._blueprint(main, strategy)
        settings = heuristics.settings_for(main, self.recipe, blueprint)
        parts = settings.parts(main.reduced)
        dtypes = self.recipe.accumulation.form.dtypes
        block = self.builder.temporaries(dtypes, (*outer, parts * fold + left, width))

        def launch(piece: Problem, blueprint: ReduceBlueprint, skip: int) -> None:
            shape = (*piece.kept, settings.parts(piece.reduced))
            outputs = [restrided(v, shape, (*v.strides[:-2], 1, fold * width), skip) for v in block]
            self.launch(
                piece, outputs, replace(args, writes_accumulators=True), blueprint, settings
            )

        launch(main, blueprint, 0)
        if left:
            launch(
                wide(left, 1, whole * fold), replace(blueprint, vector_size=1), parts * fold * width
            )
        shape = (*problem.kept, parts * fold + left)
        self._merge(
            problem, [restrided(v, shape, (*v.strides[:-2], 1, width)) for v in block], args
        )

    def axis_to_cut(self, problem: Problem) -> int | None:
        """An axis to halve, if the device cannot bind the problem's arrays or number them."""
        client, shape = self.recipe.client, problem.shape
        if (limit := client.properties.max_buffer_size) is not None:
            limit -= _BINDING_SLACK
            if 4 * math.prod(problem.kept) * self.recipe.accumulation.size > limit:
                return problem.kept.index(max(problem.kept))
            for view in (*problem.inputs, *problem.outputs):
                if span_of(shape, view.strides)[1] * view.dtype.itemsize > limit:
                    spans = [(n - 1) * abs(s) for n, s in zip(shape, view.strides, strict=True)]
                    return spans.index(max(spans))
        if client.target.index_bits < 64 and math.prod(shape) > _MOST_ELEMENTS_IN_32_BITS:
            return shape.index(max(shape))
        return None

    def _in_halves(self, problem: Problem, args: ReduceArgs, strategy: Strategy, axis: int) -> None:
        if axis < problem.rank_kept:
            for half in halves(problem, axis):
                self.reduce(half, args, strategy)
            return
        partials = self.partials(problem, 2, outermost=True)
        for k, half in enumerate(halves(problem, axis)):
            into = [
                restrided(view, view.shape, view.strides, k * view.strides[-1]) for view in partials
            ]
            self.reduce(half.into(into), replace(args, writes_accumulators=True), strategy)
        self._merge(problem, partials, args)


def halves(problem: Problem, axis: int) -> tuple[Problem, Problem]:
    extent = problem.shape[axis]
    middle = extent // 2 if extent < 128 else extent // 128 * 64  # Vectors stay aligned.
    return problem.cut(axis, 0, middle), problem.cut(axis, middle, extent)
