"""Where jumps leave their values: stack cells, which LLVM turns into registers."""

from __future__ import annotations

from cubelet.backends.cpu.codegen.plane import Affine, LaneBits, Plane, element_of
from cubelet.backends.cpu.codegen.text import LlvmValue, constant
from cubelet.ir import Label, Value
from cubelet.passes.intervals import Interval


class Cell:
    """Holds one value, in the form that the lane analysis chose for it."""

    def __init__(self, plane: Plane, value: Value, interval: Interval | None = None) -> None:
        self.plane, self.value = plane, value
        self.shape = shape = plane.lanes.of(value)
        if shape.is_uniform:
            self.zeros = [constant(element_of(value.type), 0)]
        elif shape.is_affine:
            self.zeros = [constant("i64", 0)] * (1 + len(shape.scaled))
        elif value.type.is_bool:
            self.zeros = [constant(plane.word, 0)]
        else:
            element = plane.lane_element(value.type, interval or plane.ranges.of(value))
            self.zeros = [constant(element, 0, plane.width)]
        self.pointers = [plane.asm.alloca(zero.type) for zero in self.zeros]

    def parts_of(self, value: Value) -> list[LlvmValue]:
        plane = self.plane
        if self.shape.is_uniform:
            return [plane.scalar(value)]
        if self.shape.is_affine:
            form = plane.affine(value)
            assert form is not None
            return [form.base, *(form.factors[pattern] for pattern in self.shape.scaled)]
        if value.type.is_bool:
            return [plane.bits(value).bits]
        return [plane.vector(value, self.zeros[0].element)]

    def load(self) -> list[LlvmValue]:
        pairs = zip(self.pointers, self.zeros, strict=True)
        return [self.plane.asm.load(pointer, zero.element, zero.lanes) for pointer, zero in pairs]

    def store(self, parts: list[LlvmValue]) -> None:
        for part, pointer in zip(parts, self.pointers, strict=True):
            self.plane.asm.store(part, pointer)

    def write(self, value: Value, blend: bool = False) -> None:
        """With `blend`, the inactive lanes keep what they have."""
        plane, asm, parts = self.plane, self.plane.asm, self.parts_of(value)
        if blend:
            (new,), (old,) = parts, self.load()
            if new.lanes:
                parts = [plane.blend(new, old)]
            else:
                parts = [asm.binary("xor", plane.among_active(asm.binary("xor", new, old)), old)]
        self.store(parts)

    def read(self) -> None:
        """Make the cell's contents the form of its value."""
        first, *factors = self.load()
        shape, forms = self.shape, self.plane.forms
        if shape.pattern is not None and shape.is_affine:
            scaled = dict(zip(shape.scaled, factors, strict=True))
            forms[self.value] = Affine(first, shape.pattern, scaled)
        else:
            forms[self.value] = LaneBits(first) if shape.is_varying and not first.lanes else first


class LabelState:
    """A label: its block, its values, and the lanes that have come."""

    def __init__(self, plane: Plane, label: Label, hint: str, loop_depth: int) -> None:
        self.plane = plane
        self.block = plane.asm.label(hint)
        self.cells = [Cell(plane, value) for value in label.values]
        self.split = label in plane.lanes.split
        self.lanes = plane.asm.alloca(plane.word)
        self.loop_depth = loop_depth
        self.expect()
        for cell in self.cells:
            cell.store(cell.zeros)

    def expect(self) -> None:
        """Start with no lanes here."""
        self.plane.asm.store(constant(self.plane.word, 0), self.lanes)
        self.untouched = True

    def arrive(self, args: list[Value], loop_depth: int) -> None:
        plane, asm = self.plane, self.plane.asm
        first = self.untouched and loop_depth == self.loop_depth
        joining = self.split and not first and not plane.mask.is_full
        self.untouched = False
        for cell, arg in zip(self.cells, args, strict=True):
            cell.write(arg, blend=joining)
        bits = plane.mask.bits
        asm.store(asm.binary("or", self.arrived(), bits) if joining else bits, self.lanes)

    def arrived(self) -> LlvmValue:
        return self.plane.asm.load(self.lanes, self.plane.word)

    def read(self) -> None:
        for cell in self.cells:
            cell.read()
