"""A grouped reduction, as `tables.py` and `ranges.py` both take it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.elementwise import Source
from cubelet.algorithms.layout import Problem
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.lowering import stage_of
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.algorithms.reduce.work import Stage
from cubelet.algorithms.stages import Elements, Stages
from cubelet.dtypes import DType, i32, integer_type
from cubelet.kernel import Kernel
from cubelet.runtime import BufferView


@dataclass(frozen=True)
class LabelledRows:
    """The labelled rows. Its methods are kernel code, and a *place* is a position in a row."""

    stage: cb.Comptime[Stage]
    index_type: cb.Comptime[DType]
    skips_negative: cb.Comptime[bool]
    elements: Elements
    labels: Elements
    length: Any
    groups: Any
    """It has an element for each group, and is there only to be indexed out of bounds."""

    def label(self, i: Any) -> Any:
        """A label that no index could hold becomes the nearest that one can."""
        label, index_type = self.labels.load((i,)), self.index_type
        if label.dtype.max > index_type.max:
            label = min(label, index_type.max)
        if label.dtype.min < index_type.min:
            label = max(label, index_type.min)
        return index_type(label)

    def check(self, label: Any) -> None:
        """Fault if the label is an error."""
        groups = self.groups
        if label >= len(groups) or (label < 0 and not self.skips_negative):
            groups[label] = 0

    def lift(self, place: Any, i: Any) -> Any:
        return self.stage.lift(self.elements.load((*place, i)), i)


@dataclass(frozen=True)
class Grouper(Stages):
    recipe: Recipe
    problem: Problem
    """Its one reduced axis is that of the rows. It has no outputs."""
    labels: Source
    outputs: tuple[BufferView, ...]
    """These have an axis for the groups, and then the problem's kept axes."""
    skips_negative: bool

    @property
    def size(self) -> int:
        return self.outputs[0].shape[0]

    def rows(self) -> LabelledRows:
        return LabelledRows(
            stage_of(self.recipe, ReduceArgs(), absorbs=False),
            integer_type(self.client.target.index_bits, signed=True),
            self.skips_negative,
            Elements(self.recipe.function, self.operands(self.problem.inputs)),
            self.elements(self.labels, self.labels.views),
            self.problem.count,
            self.array(self.repeated(i32, (self.size,))),
        )

    def kernel(self, body: Any, **options: Any) -> Kernel:
        return kernel_of(body, self.recipe.float_type, True, **options)
