"""What the two ways of sorting share on the host."""

from __future__ import annotations

from dataclasses import dataclass

from cubelet.algorithms.layout import Problem
from cubelet.algorithms.reduce.lowering import operand_of
from cubelet.algorithms.reduce.work import KernelArray
from cubelet.algorithms.sort.keys import Items, Order
from cubelet.algorithms.stages import Stages
from cubelet.dtypes import DType


@dataclass(frozen=True)
class Sorter(Stages):
    order: Order
    gives_indices: bool

    def input_items(self, problem: Problem) -> Items:
        return Items(operand_of(self.client, problem.inputs[0]), None)

    def output_items(self, problem: Problem) -> Items:
        output = operand_of(self.client, problem.outputs[0])
        return Items(None, output) if self.gives_indices else Items(output, None)

    def like(self, problem: Problem, dtype: DType) -> KernelArray:
        """A temporary of the problem's shape."""
        return operand_of(self.client, self.builder.temporaries([dtype], problem.shape)[0])
