"""Write LLVM functions as text, which is many times faster than building it through llvmlite."""

from __future__ import annotations

import enum
import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_FLOATS = {"half": "f16", "float": "f32", "double": "f64"}


class Odds(enum.Enum):
    """How often a condition holds, to how often it fails."""

    UNKNOWN = 1, 1
    LIKELY = 2000, 1
    SELDOM = 1, 30


class LlvmValue(NamedTuple):
    element: str
    lanes: int
    """0 for a scalar."""
    name: str

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def bits(self) -> int:
        """The width of an element."""
        return int(_FLOATS.get(self.element, self.element)[1:])

    @property
    def is_float(self) -> bool:
        return self.element in _FLOATS

    @property
    def suffix(self) -> str:
        """The type as it is spelt in the name of an intrinsic."""
        element = "p0" if self.element == "ptr" else _FLOATS.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def like(self, number: float) -> LlvmValue:
        return constant(self.element, number, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(element: str, number: float, lanes: int = 0) -> LlvmValue:
    if element in _FLOATS:
        text = "0x" + struct.pack(">d", number).hex()
    elif element == "i1":
        text = "true" if number else "false"
    else:
        half = 1 << (int(element[1:]) - 1)
        text = str((int(number) + half) % (2 * half) - half)
    return LlvmValue(element, lanes, f"splat ({element} {text})" if lanes else text)


def constants(element: str, numbers: Sequence[float]) -> LlvmValue:
    items = ", ".join(str(constant(element, number)) for number in numbers)
    return LlvmValue(element, len(numbers), f"<{items}>")


class Assembler:
    def __init__(self) -> None:
        self.functions: list[str] = []
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.globals: dict[str, str] = {}
        self.outlined: dict[str, str] = {}
        """The name of each function that `outlining.py` has made, by its text."""
        self.types: dict[str, str] = {}
        """Of each value that is not a pointer from the start."""
        self.compared_bits: dict[str, int] = {}
        """For a vector of bools, the width of what was compared. AVX2 holds each bool as wide."""
        self.current = "entry"
        self._numbers = itertools.count()

    def emit(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def define(self, element: str, lanes: int, text: str) -> LlvmValue:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"  {name} = {text}")
        value = LlvmValue(element, lanes, name)
        self.types[name] = value.type
        return value

    def binary(self, op: str, a: LlvmValue, b: LlvmValue | float) -> LlvmValue:
        b = b if isinstance(b, LlvmValue) else a.like(b)
        result = self.define(a.element, a.lanes, f"{op} {a}, {b.name}")
        if a.name in self.compared_bits:
            self.compared_bits[result.name] = self.compared_bits[a.name]
        return result

    def compare(self, predicate: str, a: LlvmValue, b: LlvmValue | float) -> LlvmValue:
        b = b if isinstance(b, LlvmValue) else a.like(b)
        op = "fcmp" if a.is_float else "icmp"
        result = self.define("i1", a.lanes, f"{op} {predicate} {a}, {b.name}")
        if a.lanes and a.element != "ptr":
            self.compared_bits[result.name] = a.bits
        return result

    def select(self, condition: LlvmValue, yes: LlvmValue, no: LlvmValue) -> LlvmValue:
        return self.define(yes.element, yes.lanes, f"select {condition}, {yes}, {no}")

    def convert(
        self, op: str, value: LlvmValue, element: str, lanes: int | None = None
    ) -> LlvmValue:
        to = LlvmValue(element, value.lanes if lanes is None else lanes, "")
        if to.type == value.type:
            return value
        return self.define(element, to.lanes, f"{op} {value} to {to.type}")

    def resize(self, value: LlvmValue, element: str, signed: bool = True) -> LlvmValue:
        """An integer in another width."""
        op = "trunc" if int(element[1:]) < value.bits else "sext" if signed else "zext"
        return self.convert(op, value, element)

    def freeze(self, value: LlvmValue) -> LlvmValue:
        return self.define(value.element, value.lanes, f"freeze {value}")

    def call(
        self, name: str, like: LlvmValue | None, *args: LlvmValue, flags: str = ""
    ) -> LlvmValue:
        """Call an intrinsic whose result has the type of `like`, or is void."""
        result = like.type if like else "void"
        self.globals[name] = f"declare {result} @{name}({', '.join(arg.type for arg in args)})"
        text = f"call {flags}{result} @{name}({', '.join(map(str, args))})"
        if like:
            return self.define(like.element, like.lanes, text)
        self.emit(text)
        return LlvmValue("void", 0, "")

    def intrinsic(
        self, name: str, first: LlvmValue, *rest: LlvmValue, flags: str = ""
    ) -> LlvmValue:
        """Call an intrinsic that is overloaded on its first operand, and gives that type."""
        return self.call(f"llvm.{name}.{first.suffix}", first, first, *rest, flags=flags)

    def extract(self, vector: LlvmValue, lane: LlvmValue | int) -> LlvmValue:
        lane = lane if isinstance(lane, LlvmValue) else constant("i32", lane)
        return self.define(vector.element, 0, f"extractelement {vector}, {lane}")

    def splat(self, value: LlvmValue, lanes: int) -> LlvmValue:
        if not value.name.startswith("%"):
            return LlvmValue(value.element, lanes, f"splat ({value})")
        to = LlvmValue(value.element, lanes, "poison")
        one = self.define(value.element, lanes, f"insertelement {to}, {value}, i32 0")
        text = f"shufflevector {one}, {to}, <{lanes} x i32> zeroinitializer"
        return self.define(value.element, lanes, text)

    def shuffle(self, a: LlvmValue, picks: Iterable[int], b: LlvmValue | None = None) -> LlvmValue:
        """The picked elements of `a` followed by `b`."""
        picks = list(picks)
        if picks == list(range(a.lanes)):
            return a
        items = ", ".join(f"i32 {pick}" for pick in picks)
        text = f"shufflevector {a}, {b or a}, <{len(picks)} x i32> <{items}>"
        return self.define(a.element, len(picks), text)

    def concatenate(self, parts: Sequence[LlvmValue]) -> LlvmValue:
        """Vectors of one type end to end. The last is repeated up to a power of two."""
        while len(parts) > 1:
            pairs = itertools.zip_longest(parts[::2], parts[1::2])
            parts = [self.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
        return parts[0]

    def alloca(self, type: str, align: int = 0) -> LlvmValue:
        name = f"%v{next(self._numbers)}"
        self.prologue.append(f"  {name} = alloca {type}" + (f", align {align}" if align else ""))
        return LlvmValue("ptr", 0, name)

    def variable(self, initial: LlvmValue) -> LlvmValue:
        """A cell that is set once, when the function starts."""
        cell = self.alloca(initial.type)
        self.prologue.append(f"  store {initial}, {cell}")
        return cell

    def address(
        self, base: LlvmValue, element: str, offset: LlvmValue | int, inside: bool = False
    ) -> LlvmValue:
        """With `inside`, the address is surely within the base's own allocation."""
        if offset == 0:
            return base
        offset = offset if isinstance(offset, LlvmValue) else constant("i64", offset)
        return self.define(
            "ptr", offset.lanes, f"getelementptr {'inbounds ' * inside}{element}, {base}, {offset}"
        )

    def load(self, pointer: LlvmValue, element: str, lanes: int = 0, align: int = 1) -> LlvmValue:
        type = LlvmValue(element, lanes, "").type
        return self.define(element, lanes, f"load {type}, {pointer}, align {align}")

    def store(self, value: LlvmValue, pointer: LlvmValue, align: int = 1) -> None:
        self.emit(f"store {value}, {pointer}, align {align}")

    def label(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.current = label

    def jump(self, label: str, unroll: bool = True) -> None:
        if unroll:
            self.emit(f"br label %{label}")
            return
        loop = f"!{next(self._numbers) + 3}"
        self.globals["!1"] = '!1 = !{!"llvm.loop.unroll.disable"}'
        self.globals["!2"] = '!2 = !{!"llvm.loop.isvectorized", i32 1}'
        self.globals[loop] = f"{loop} = distinct !{{{loop}, !1, !2}}"
        self.emit(f"br label %{label}, !llvm.loop {loop}")

    def enter(self, hint: str) -> str:
        """Go on in a new block, which can be jumped back to."""
        label = self.label(hint)
        self.jump(label)
        self.start(label)
        return label

    def branch(self, condition: LlvmValue, yes: str, no: str, odds: Odds = Odds.UNKNOWN) -> None:
        weights = ""
        if odds is not Odds.UNKNOWN:
            weights = ', !prof !{{!"branch_weights", i32 {}, i32 {}}}'.format(*odds.value)
        self.emit(f"br {condition}, label %{yes}, label %{no}{weights}")

    def go_on_if(self, condition: LlvmValue, otherwise: str, odds: Odds = Odds.UNKNOWN) -> None:
        label = self.label("on")
        self.branch(condition, label, otherwise, odds)
        self.start(label)

    def either(
        self,
        condition: LlvmValue,
        usual: Callable[[], list[LlvmValue]],
        other: Callable[[], list[LlvmValue]],
    ) -> list[LlvmValue]:
        """The results of `usual` if the condition holds, and else those of `other`."""
        labels = self.label("usual"), self.label("other")
        join = self.label("join")
        self.branch(condition, *labels, Odds.LIKELY)
        sides = []
        for label, side in zip(labels, (usual, other), strict=True):
            self.start(label)
            sides.append([(value, self.current) for value in side()])
            self.jump(join)
        self.start(join)
        return [
            self.define(a.element, a.lanes, f"phi {a.type} [{a.name}, %{x}], [{b.name}, %{y}]")
            for (a, x), (b, y) in zip(*sides, strict=True)
        ]

    def finish(self, signature: str) -> None:
        """End the function, and begin another."""
        self.functions += [f"define {signature} {{", "entry:", *self.prologue, *self.lines, "}"]
        self.prologue, self.lines, self.current = [], [], "entry"

    def module(self) -> str:
        return "\n".join([*self.functions, *self.globals.values(), ""])
