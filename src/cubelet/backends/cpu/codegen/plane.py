"""The state of the plane that is being compiled: its active lanes, and the form of each value.

A value is held as a scalar if it is the same in every lane, as scalars and a pattern if it is
affine, and otherwise as a vector. An integer whose range allows is held in narrower, signed lanes,
a half is an `i16`, and a bool may be a bit of an integer. Inactive lanes hold anything but poison.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.backends.cpu.codegen import x86
from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue, constant, constants
from cubelet.backends.cpu.mapping import Mapping
from cubelet.dtypes import DType, f32, f64, i32
from cubelet.ir import Buffer, Const, Op, Program, TargetProperties, Value, bits_of
from cubelet.passes.intervals import Interval, contains, full_range
from cubelet.passes.lanes import FLAT, Lanes, Pattern
from cubelet.passes.ranges import Ranges

_WRAPPING = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul"}
_I32 = full_range(i32)
_MOST_UNPACKED = 8


@dataclass(frozen=True, slots=True)
class Affine:
    """The run-time parts of a `lanes.LaneShape`, all `i64`."""

    base: LlvmValue
    pattern: Pattern = FLAT
    factors: dict[Pattern, LlvmValue] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class LaneBits:
    """A bool for each lane."""

    bits: LlvmValue
    regular: bool = False
    """It comes from comparing positions, so most planes are all true or all false."""


Representation = LlvmValue | Affine | LaneBits


class Fill(enum.IntEnum):
    """What is known of a mask, from best to worst."""

    FULL = enum.auto()
    USUALLY_FULL = enum.auto()
    MIXED = enum.auto()
    PARTIAL = enum.auto()


@dataclass(frozen=True, slots=True)
class Mask:
    """The active lanes. Only a lone jump ever runs with none."""

    bits: LlvmValue
    fill: Fill
    is_edge: bool = False
    """A partial mask that comes from comparing positions, and so is the same in row after row."""

    @property
    def is_full(self) -> bool:
        return self.fill is Fill.FULL


class _Unpacked(NamedTuple):
    emit: Callable[[], LlvmValue]
    size: int
    """How many comparisons it reads. That doubles with each `elif`."""


def element_of(dtype: DType) -> str:
    return {f32: "float", f64: "double"}.get(dtype) or ("i1" if dtype.is_bool else f"i{dtype.bits}")


def stored_element(dtype: DType) -> str:
    return "i8" if dtype.is_bool else element_of(dtype)


def fits_i32(interval: Interval) -> bool:
    return contains(_I32, interval)


def lane_bits(dtype: DType, interval: Interval) -> int:
    """The width of the narrowest element that a vector of this type and range is held in."""
    if dtype.is_bool:
        return 8
    return 32 if dtype.is_integer and dtype.bits == 64 and fits_i32(interval) else dtype.bits


def literal(value: Const) -> LlvmValue:
    return constant(element_of(value.type), bits_of(value) if value.type.is_half else value.value)


class Plane:
    def __init__(
        self,
        program: Program,
        target: TargetProperties,
        features: CpuFeatures,
        mapping: Mapping,
        asm: Assembler,
    ) -> None:
        self.program = program
        self.features = features
        self.mapping = mapping
        self.width = mapping.lanes
        self.ranges = Ranges(program, target)
        self.lanes = Lanes(program, self.ranges, self.width)
        self.iota = self.lanes.iota
        self.asm = asm
        self.word = f"i{self.width}"
        """The type that has a bit for each lane."""
        self.mask = self.full = Mask(constant(self.word, -1), Fill.FULL)
        self.forms: dict[Value, Representation] = {}
        self.positions: dict[Op, Representation] = {}
        self.pointers: dict[Buffer, LlvmValue] = {}
        self.unpacked: dict[LlvmValue, _Unpacked] = {}
        """For the bits of a mask, a way to its vector that is quicker than through an integer."""
        self.edge_stores = 0
        """How many parts the stores at the ends of rows have been split into so far."""
        self.checked: dict[tuple[Value, Value], None] = {}
        """The `(index, extent)` pairs that every active lane has passed already, oldest first."""

    def form(self, value: Value) -> Representation:
        return literal(value) if isinstance(value, Const) else self.forms[value]

    def scalar(self, value: Value) -> LlvmValue:
        form = self.form(value)
        assert isinstance(form, LlvmValue) and not form.lanes
        return form

    def affine(self, value: Value) -> Affine | None:
        """A uniform or affine integer, or `None` for any other."""
        form = self.form(value)
        if isinstance(form, LlvmValue) and not form.lanes:
            return Affine(self.asm.resize(form, "i64", value.type.is_signed))
        return form if isinstance(form, Affine) else None

    def lane_element(self, dtype: DType, interval: Interval) -> str:
        """The narrowest element that a vector of this type and range is held in."""
        return "i32" if lane_bits(dtype, interval) < dtype.bits else element_of(dtype)

    def vector(self, value: Value, element: str | None = None, depth: int = 0) -> LlvmValue:
        """Every lane of `value`; with a narrower `element`, the low bits of each."""
        asm, form = self.asm, self.form(value)
        element = element or element_of(value.type)
        if isinstance(form, LaneBits):
            return self.expand(form.bits)
        if isinstance(form, Affine):
            return self.spread(form, element)
        if not form.lanes:
            if form.element != element:
                narrowed = isinstance(value, Const) and constant(element, value.value)
                form = narrowed or asm.resize(form, element)
            return asm.splat(form, self.width)
        if form.element == element:
            return form
        inst = value.source
        if form.bits == 64 and inst and inst.op in _WRAPPING and depth < 4:
            a, b = (self.vector(arg, element, depth + 1) for arg in inst.args)
            return asm.binary(_WRAPPING[inst.op], a, b)
        return asm.resize(form, element)

    def spread(self, form: Affine, element: str) -> LlvmValue:
        asm = self.asm
        total = asm.splat(asm.resize(form.base, element), self.width)
        if form.pattern != FLAT:
            total = asm.binary("add", total, self.steps(element, form.pattern))
        for pattern, factor in form.factors.items():
            scale = asm.splat(asm.resize(factor, element), self.width)
            total = asm.binary("add", total, asm.binary("mul", scale, self.steps(element, pattern)))
        return total

    def steps(self, element: str, pattern: Pattern) -> LlvmValue:
        return constants(element, pattern[: self.width])

    def bits(self, value: Value) -> LaneBits:
        form = self.form(value)
        if isinstance(form, LaneBits):
            return form
        assert isinstance(form, LlvmValue)
        if form.lanes:
            bits = self.asm.compared_bits.get(form.name, 0)
            if bits >= 32 and bits * form.lanes > self.features.vector_bits == 256:
                packed = self.asm.resize(x86.sign_bits(self.asm, form, bits), self.word)
            else:
                packed = self.pack(form)
            if bits:
                self.unpacked[packed] = _Unpacked(lambda: form, 1)
            return LaneBits(packed)
        return LaneBits(self.asm.resize(form, self.word), regular=True)

    def pack(self, truths: LlvmValue) -> LlvmValue:
        return self.asm.convert("bitcast", truths, self.word, 0)

    def expand(self, bits: LlvmValue) -> LlvmValue:
        """The bits of an integer as a vector of bools."""
        asm = self.asm
        if bits == self.full.bits:
            return constant("i1", True, self.width)
        if bits in self.unpacked:
            return self.unpacked[bits].emit()
        if self.features.has_mask_registers:
            return asm.convert("bitcast", bits, "i1", self.width)
        # Left to itself, LLVM would go through a vector of bytes.
        own = constants("i32", [1 << lane for lane in range(self.width)])
        every = asm.splat(asm.resize(bits, "i32", signed=False), self.width)
        return asm.compare("ne", asm.binary("and", every, own), 0)

    def blend(self, active: LlvmValue, inactive: LlvmValue) -> LlvmValue:
        if self.mask.is_full:
            return active
        return self.asm.select(self.expand(self.mask.bits), active, inactive)

    def among_active(self, bits: LlvmValue) -> LlvmValue:
        return bits if self.mask.is_full else self.combine("and", bits, self.mask.bits)

    def combine(self, op: str, bits: LlvmValue, others: LlvmValue) -> LlvmValue:
        """A logical operation on two masks' bits."""
        result = self.asm.binary(op, bits, others)
        masks = [mask for mask in (bits, others) if mask != self.full.bits]
        if all(mask in self.unpacked for mask in masks):
            size = sum(self.unpacked[mask].size for mask in masks)
            if size <= _MOST_UNPACKED:
                self.unpacked[result] = _Unpacked(
                    lambda: self.asm.binary(op, self.expand(bits), self.expand(others)), size
                )
        return result

    def first_lane(self) -> LlvmValue:
        if self.mask.is_full:
            return constant("i32", 0)
        return self.asm.intrinsic("cttz", self.mask_word(), constant("i1", True))

    def last_lane(self) -> LlvmValue:
        if self.mask.is_full:
            return constant("i32", self.width - 1)
        leading = self.asm.intrinsic("ctlz", self.mask_word(), constant("i1", True))
        return self.asm.binary("xor", leading, 31)

    def mask_word(self) -> LlvmValue:
        return self.asm.resize(self.mask.bits, "i32", signed=False)

    def in_lane(self, value: Value, lane: Callable[[], LlvmValue]) -> LlvmValue:
        if self.lanes.is_uniform(value):
            return self.scalar(value)
        return self.asm.extract(self.vector(value), lane())

    def is_full(self) -> LlvmValue:
        return self.asm.compare("eq", self.mask.bits, -1)

    @contextmanager
    def under(self, mask: Mask) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def full_or_masked(self, emit: Callable[[], list[LlvmValue]]) -> list[LlvmValue]:
        """Emit an operation under the mask, after an unmasked copy where that would pay."""
        mask = self.mask
        worst = Fill.USUALLY_FULL if self.features.has_mask_registers else Fill.MIXED
        if mask.is_full or mask.fill > worst:
            return emit()
        partial = Mask(mask.bits, Fill.PARTIAL, mask.fill is Fill.USUALLY_FULL)
        return self.asm.either(
            self.is_full(), self.using(self.full, emit), self.using(partial, emit)
        )

    def using(
        self, mask: Mask, emit: Callable[[], list[LlvmValue]]
    ) -> Callable[[], list[LlvmValue]]:
        def masked() -> list[LlvmValue]:
            with self.under(mask):
                return emit()

        return masked
