"""What sorting, grouping and `cb.scan` share: reading an input, and adding plain launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.elementwise import Source, working_float
from cubelet.algorithms.graphs import GraphBuilder
from cubelet.algorithms.layout import Problem, index_view, restrided
from cubelet.algorithms.reduce.accumulation import element_type, kernel_of
from cubelet.algorithms.reduce.lowering import operand_of
from cubelet.algorithms.reduce.work import KernelArray
from cubelet.array import DeviceArray
from cubelet.dtypes import DType, f32
from cubelet.runtime import BufferView, ComputeClient


@dataclass(frozen=True)
class Elements:
    """An array, or a `cb.map` of several, as a kernel's argument."""

    function: cb.Comptime[Callable[..., Any] | None]
    operands: tuple[KernelArray, ...]

    def load(self, point: Any) -> Any:
        values = [operand.load(point) for operand in self.operands]
        return values[0] if self.function is None else self.function(*values)


def float_type_of(source: Source) -> DType:
    return working_float(source.dtypes, source.client.target)


def elements_type(source: Source) -> Any:
    """The type of an element, or a tuple of types if a map gives tuples."""
    if source.function is None:
        return source.dtypes[0]
    target = source.client.target
    return element_type(source.function, source.dtypes, target, float_type_of(source))


def real_type(name: str, source: Source) -> DType:
    """The type of an element, which the function `name` needs to be one real number."""
    dtype: DType = elements_type(source)
    if isinstance(dtype, tuple):
        raise TypeError(f"{name} takes numbers, but the mapped function gives a tuple")
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} takes real numbers, not {dtype}")
    return dtype


def problem_of(
    axes: Sequence[int], inputs: Sequence[BufferView], outputs: Sequence[BufferView]
) -> Problem:
    """Rows that run through `axes` in C order, with as few axes as can be."""
    shape = inputs[0].shape
    problem = Problem.over(axes, inputs, outputs, index_view(shape, (0,) * len(shape)))
    return problem.simplified(in_order=True)


def evaluate(elements: Elements, output: KernelArray) -> None:
    output.store(cb.grid_index(), elements.load(cb.grid_index()))


@dataclass(frozen=True)
class Stages:
    """Adds an algorithm's temporaries and launches to a graph."""

    builder: GraphBuilder

    @property
    def client(self) -> ComputeClient:
        return self.builder.graph.client

    def array(self, view: BufferView) -> DeviceArray:
        return DeviceArray(self.client, view)

    def temporary(self, dtype: DType, shape: Sequence[int]) -> DeviceArray:
        return self.array(self.builder.temporaries([dtype], shape)[0])

    def operands(self, views: Sequence[BufferView]) -> tuple[KernelArray, ...]:
        return tuple([operand_of(self.client, view) for view in views])

    def elements(self, source: Source, views: Sequence[BufferView]) -> Elements:
        """The source, once its views have been rearranged."""
        return Elements(source.function, self.operands(views))

    def repeated(self, dtype: DType, shape: Sequence[int]) -> BufferView:
        """A temporary of one element, repeated to fill a shape."""
        return restrided(self.builder.temporaries([dtype], (1,))[0], shape, [0] * len(shape))

    def add_forall(
        self,
        body: Any,
        shape: tuple[int, ...],
        *arguments: Any,
        reads: Source | None = None,
        **options: Any,
    ) -> None:
        """Only a kernel that `reads` a user's `cb.map` needs bounds checks, or a working float."""
        is_mapped = reads is not None and reads.function is not None
        float_type = float_type_of(reads) if reads and is_mapped else f32
        self.builder.add(
            kernel_of(body, float_type, is_mapped, **options).forall(shape), *arguments
        )

    def add_threads(self, body: Any, count: int, *arguments: Any) -> None:
        """Launch cubes of one unit, each of which is an ordinary loop on one thread."""
        self.builder.add(kernel_of(body, f32, False, lanes=1)[count, 1], *arguments)

    def evaluated(self, source: Source, dtype: DType) -> BufferView:
        """The source's elements, in a temporary in C order."""
        (output,) = self.builder.temporaries([dtype], source.shape)
        problem = problem_of((), source.views, [output])
        arguments = self.elements(source, problem.inputs), *self.operands(problem.outputs)
        self.add_forall(evaluate, problem.kept, *arguments, reads=source)
        return output
