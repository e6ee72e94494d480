"""A launch's arguments packed into 8-byte slots: see `abi.py`."""

from __future__ import annotations

import dataclasses
import math
import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cubelet.backends.cpu import abi
from cubelet.backends.cpu.scatter.claims import ByteRange
from cubelet.dtypes import bf16
from cubelet.ir import Const, Program, Value

# A slot holds a scalar in its low bytes. A `bf16` is the upper half of an `f32`: see `pack`.
_SLOT_FORMATS = {"f16": "e6x", "bf16": "f4x", "f32": "f4x", "f64": "d", "u64": "Q"}


class LaunchFormat:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.arguments = program.arguments
        self.first_scalar_slot = abi.FIRST_ARRAY_SLOT + len(self.arguments)
        types = [parameter.value.type for parameter in program.parameters]
        formats = "".join(_SLOT_FORMATS.get(dtype.name, "q") for dtype in types)
        self.slots = struct.Struct(f"<{self.first_scalar_slot}q{formats}")
        self.places = {p.value: k for k, p in enumerate(program.parameters, self.first_scalar_slot)}
        self._bfloats = [k for k, dtype in enumerate(types) if dtype is bf16]

    def pack(self, *values: Any) -> bytes:
        packed = self.slots.pack(*values)
        for index in self._bfloats:
            start = 8 * (self.first_scalar_slot + index)
            packed = packed[:start] + packed[start + 2 : start + 4] + bytes(2) + packed[start + 4 :]
        return packed


class PackedLaunch:
    """A launch, read back from its packed arguments."""

    def __init__(self, format: LaunchFormat, data: bytes, cubes: int) -> None:
        self.format, self.data, self.cubes = format, data, cubes
        self._slots = format.slots.unpack(data)
        forall = format.program.forall
        self.units = max(math.prod(map(self._number, forall.shape)) if forall else cubes, 1)
        """The number of units of a `forall`, and otherwise the number of cubes."""

    @cached_property
    def program(self) -> Program:
        """The kernel, with this launch for its example."""
        scalars = self._slots[self.format.first_scalar_slot :]
        return dataclasses.replace(self.format.program, example=scalars, example_cubes=self.cubes)

    def spans(self, places: Sequence[int]) -> list[ByteRange]:
        """The bytes that each of these array arguments spans."""
        return [self._spans[place] for place in places]

    @cached_property
    def _spans(self) -> list[ByteRange]:
        return [self._span(place) for place in range(len(self.format.arguments))]

    def _span(self, place: int) -> ByteRange:
        buffer = self.format.arguments[place]
        if buffer.axes is None:
            return 0, 1 << 64
        low, size = self._slots[abi.FIRST_ARRAY_SLOT + place], buffer.type.itemsize
        high = low + size
        for extent, stride in buffer.axes:
            if not (count := self._number(extent)):
                return low, low
            reach = (count - 1) * self._number(stride) * size
            low, high = low + min(reach, 0), high + max(reach, 0)
        return low, high

    def _number(self, value: Value) -> int:
        number: int = (
            value.value if isinstance(value, Const) else self._slots[self.format.places[value]]
        )
        return number
