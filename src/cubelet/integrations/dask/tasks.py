"""What workers do with chunks.

Between tasks, accumulators travel as NumPy records with a field for each of their parts. Those
keep every axis, so Dask can join them, weigh them and spill them as it does any chunk.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubelet import language as cb
from cubelet.algorithms.elementwise import Mapped, Source, source_of
from cubelet.algorithms.graphs import ResultLayout
from cubelet.algorithms.layout import index_strides, index_view
from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.arithmetic import FLOAT_PROD
from cubelet.algorithms.reduce.execution import compute
from cubelet.algorithms.reduce.extrema import ALL_NAN
from cubelet.algorithms.reduce.operations import ReduceOperationConfig, Types
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.algorithms.reduce.requests import Reduce, Scan
from cubelet.algorithms.reduce.schedule import Scheduler, Strategy
from cubelet.algorithms.scan import schedule_scan
from cubelet.dtypes import DType
from cubelet.integrations.dask.chunks import Chunk, as_declared, check_shapes, warn_if_emptied
from cubelet.integrations.dask.parcel import Parcel
from cubelet.kernel import kernel
from cubelet.runtime import BufferView


@dataclass(frozen=True)
class Input:
    """An array, or a `cb.map` of several, less the arrays themselves."""

    function: Callable[..., Any] | None
    numbers: tuple[Any, ...]
    """For each operand, the number that it is, or `None` for an array."""
    dtypes: tuple[np.dtype[Any], ...]
    """What each array declares."""
    counted: tuple[int, ...] = ()
    """The axes whose declared lengths go into the result."""
    filled: tuple[int, ...] = ()
    """The axes along which the result needs an element of each chunk that is said to have one."""
    needs_elements: bool = False
    """The result needs an element of some chunk."""

    def of(self, chunks: Sequence[Chunk]) -> Any:
        arrays = iter(chunks)
        operands = tuple(next(arrays) if n is None else n for n in self.numbers)
        return operands[0] if self.function is None else Mapped(self.function, operands)


def record_type(dtypes: Sequence[DType]) -> np.dtype[Any]:
    return np.dtype([(f"f{k}", dtype.dtype) for k, dtype in enumerate(dtypes)], align=True)


def records(fields: Sequence[Chunk]) -> Chunk:
    dtype = np.dtype([(f"f{k}", field.dtype) for k, field in enumerate(fields)], align=True)
    joined = np.empty(fields[0].shape, dtype)
    for k, field in enumerate(fields):
        joined[f"f{k}"] = field
    return joined


def field(chunk: Chunk, number: int) -> Any:
    return np.asarray(chunk)[f"f{number}"].copy()[()]


def _together(*parts: Any) -> Any:
    return parts


@dataclass(frozen=True, kw_only=True)
class Step(Reduce):
    """One task's share of the reduction of an array that has `shape` in all."""

    shape: tuple[int, ...]
    count: int
    types: Types
    float_type: DType
    args: ReduceArgs
    reads_index: bool
    """If not, chunks of one shape can share a dispatcher."""
    first_index: int = 0

    def recipe(self, source: Source, out: DType | None) -> Recipe:
        function = None if self.args.reads_accumulators else source.function
        arguments = self.types, function, self.float_type, self.count, self.is_masked
        return Recipe(source.client, self.config, *arguments)

    def results(self, source: Source, recipe: Recipe) -> list[ResultLayout]:
        if not self.args.writes_accumulators:
            return super().results(source, recipe)
        like = super().results(source, recipe)[0]
        return [like._replace(dtype=dtype) for dtype in recipe.accumulation.form.dtypes]

    def index(self, shape: tuple[int, ...]) -> BufferView:
        if self.args.reads_accumulators:
            return index_view(shape, (0,) * len(shape))
        return index_view(shape, index_strides(self.shape, self.axes), self.first_index)

    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        problem = self.problem(source, [self.repeat_output(view, source.shape) for view in outputs])
        scheduler.reduce(problem, self.args, strategy)

    def run(self, x: Any, strategy: Strategy = None) -> Chunk:
        fields = compute(self, x, strategy)
        finds = self.config.name.startswith("nanarg") and not self.args.writes_accumulators
        if finds and (fields[0] == ALL_NAN).any():
            raise ValueError("All-NaN slice encountered")
        return records(fields)


@dataclass(frozen=True)
class Reducing:
    input: Input
    step: Step
    """The step that reduces one chunk of the input."""
    strategy: Strategy

    def start(self, x: Any, corner: Sequence[int]) -> Chunk:
        step = self.step
        if step.reads_index:
            strides = index_strides(step.shape, step.axes)
            step = replace(step, first_index=sum(map(operator.mul, corner, strides)))
        return step.run(x, self.strategy)

    def merge(self, accumulators: Chunk, last: bool) -> Chunk:
        step = replace(
            self.step, args=ReduceArgs(reads_accumulators=True, writes_accumulators=not last)
        )
        names = accumulators.dtype.names or ()
        return step.run(Mapped(_together, tuple(accumulators[name] for name in names)))


@dataclass(frozen=True)
class Ranking:
    """A record is a value and its index. A chunk that has fewer than `k` gives all it has."""

    input: Input
    k: int
    axis: int
    largest: bool
    strategy: Strategy

    def start(self, x: Any, corner: Sequence[int]) -> Chunk:
        values, indices = self._best(x, self.strategy)
        return records([values, indices + corner[self.axis]])

    def merge(self, candidates: Chunk, last: bool) -> Chunk:
        """Equal candidates lie in the order of their indices, so ties still go to the lowest."""
        return np.take_along_axis(candidates, self._best(candidates["f0"], None)[1], self.axis)

    def _best(self, x: Any, strategy: Strategy) -> tuple[Chunk, Chunk]:
        k = min(self.k, source_of(x).shape[self.axis])
        values, indices = calls.topk(x, k, self.axis, self.largest, strategy)
        return values, indices


@dataclass(frozen=True)
class UnfinishedScan(Scan):
    """A scan that gives its accumulators."""

    def results(self, source: Source, recipe: Recipe) -> list[ResultLayout]:
        (like,) = super().results(source, recipe)
        return [like._replace(dtype=dtype) for dtype in recipe.accumulation.form.dtypes]

    def schedule(
        self, scheduler: Scheduler, source: Source, outputs: list[BufferView], strategy: Strategy
    ) -> None:
        args = ReduceArgs(writes_accumulators=True)
        schedule_scan(scheduler, self.problem(source, outputs), args, strategy)


@kernel
def _multiply(a: Any, b: Any, out: Any) -> None:
    i = cb.grid_index()
    out[0][i], out[1][i] = FLOAT_PROD.combine((a[0][i], a[1][i]), (b[0][i], b[1][i]))


@kernel
def _unscale(products: Any, out: Any) -> None:
    finish: Any = FLOAT_PROD.finish
    i = cb.grid_index()
    out[i] = finish((products[0][i], products[1][i]), 0)


def multiply_scaled(carry: Chunk, products: Chunk) -> Chunk:
    out = np.empty(products.shape, products.dtype)
    operands: list[Chunk] = [np.broadcast_to(carry, out.shape), products, out]
    _multiply.forall(out.shape)(*[(operand["f0"], operand["f1"]) for operand in operands])
    return out


def unscaled(products: Chunk, result_type: np.dtype[Any]) -> Chunk:
    out = np.empty(products.shape, result_type)
    _unscale.forall(out.shape)((products["f0"], products["f1"]), out)
    return out


@dataclass(frozen=True)
class Scanning:
    input: Input
    operation: str
    axis: int
    dtype: DType | None
    strategy: Strategy
    scaled: bool
    """It gives products as records of a mantissa and an exponent, which cannot overflow."""

    def start(self, x: Any, corner: Sequence[int]) -> Any:
        if self.scaled:
            request = UnfinishedScan(ReduceOperationConfig("prod"), (self.axis,), self.dtype)
            return records(compute(request, x, self.strategy))
        return calls.scan(self.operation, x, self.axis, self.dtype, None, self.strategy)


def start(work: Parcel[Reducing | Ranking | Scanning], place: Sequence[slice], *chunks: Any) -> Any:
    """The task for one chunk of each operand, which lie at `place` in the whole."""
    given = work.contents.input
    checked = list(map(as_declared, chunks, given.dtypes))
    check_shapes(checked, place, given.counted, given.filled)
    if given.needs_elements:
        warn_if_emptied(checked[0], place)
    return work.contents.start(given.of(checked), [part.start for part in place])


def merge(work: Parcel[Reducing | Ranking], joined: Chunk, last: bool) -> Chunk:
    return work.contents.merge(joined, last)
