"""The counter of a loop, and the tests that say which lanes go on."""

from __future__ import annotations

from cubelet.backends.cpu.codegen import affine
from cubelet.backends.cpu.codegen.arithmetic import apply
from cubelet.backends.cpu.codegen.labels import Cell
from cubelet.backends.cpu.codegen.plane import LaneBits, Plane
from cubelet.backends.cpu.codegen.text import LlvmValue
from cubelet.dtypes import i64
from cubelet.ir import Const, Loop, Op
from cubelet.passes.intervals import Interval, union


class Counter:
    """The counter of a loop, from its start to one step past its last value."""

    def __init__(self, plane: Plane, loop: Loop) -> None:
        assert loop.counter is not None
        self.plane, self.value = plane, loop.counter
        start, self.stop, self.step = loop.span
        starts, self.stops, steps = plane.ranges.operands[loop][:3]
        low, high = plane.ranges.of(self.value)
        self.interval: Interval = union(starts, (low + min(steps[0], 0), high + max(steps[1], 0)))
        self.order = Op.GT if isinstance(self.step, Const) and self.step.value < 0 else Op.LT
        self.cell = Cell(plane, self.value, self.interval)
        self.cell.write(start)
        self.ragged = not all(map(plane.lanes.is_uniform, loop.span))
        """Lanes may finish at different times."""
        shape = self.cell.shape
        self.is_linear = (
            shape.is_affine
            and not shape.scaled
            and plane.lanes.is_uniform(self.stop)
            and affine.is_far_from_wrapping(self.interval)
        )

    def furthest(self) -> LlvmValue:
        """The count of the lane that finishes first."""
        form = self.plane.affine(self.value)
        assert form is not None
        lead = max(form.pattern) if self.order is Op.LT else min(form.pattern)
        return self.plane.asm.binary("add", form.base, lead)

    def all_go_on(self) -> LlvmValue:
        stop = self.plane.scalar(self.stop)
        return apply(self.plane.asm, self.order, i64, self.furthest(), stop)

    def going_on(self) -> LaneBits:
        plane = self.plane
        a, b = plane.affine(self.value), plane.affine(self.stop)
        if found := affine.compare(plane, self.order, a, b, self.interval, self.stops):
            return found
        element = plane.lane_element(i64, union(self.interval, self.stops))
        vectors = plane.vector(self.value, element), plane.vector(self.stop, element)
        return LaneBits(plane.pack(apply(plane.asm, self.order, i64, *vectors)))

    def advance(self) -> None:
        plane = self.plane
        first, *factors = self.cell.load()
        step = plane.vector(self.step, first.element) if first.lanes else plane.scalar(self.step)
        self.cell.store(
            [plane.asm.binary("add" if self.ragged else "add nsw", first, step), *factors]
        )
