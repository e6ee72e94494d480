"""How a kernel's units meet the processor's lanes. No mapping changes a bit of a result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from cubelet.ir import Const, Loop, Program, Value

MANY_UNITS_PER_THREAD = 256
SMALL_LAUNCH_UNITS = 4096
"""A launch of fewer units, none of which has a loop, is quick under any mapping."""
SHORT_ROW = 256
"""Starting and ending a row that is shorter takes a noticeable part of its time."""
_LONG_EXTENT = 64


@dataclass(frozen=True)
class Mapping:
    lanes: int
    """How many units run side by side. At 1, LLVM may vectorise a unit's own loops instead."""
    axis: int | None = None
    """The axis of a `forall` that the lanes follow. With None, units stay in their cubes."""
    locked: bool = True
    """Whether atomics on arguments are locked instructions. See `scatter/` for the other way."""
    short_rows: bool = False
    """Whether rows are so short that the steady loop should take partly filled planes too."""
    overlapping: bool = False
    """Whether the code must allow for arrays that overlap."""
    whole_rows: bool = False
    """Whether threads share out rows and not planes, which suits many short rows."""

    def __str__(self) -> str:
        text = "1 lane" if self.lanes == 1 else f"{self.lanes} lanes"
        text += "" if self.axis is None else f" along axis {self.axis}"
        text += ", for short rows" * self.short_rows
        text += ", a row at a time" * self.whole_rows
        text += "" if self.locked else ", with no locked atomics"
        return text + ", for arrays that overlap" * self.overlapping


class ShapeBucket(NamedTuple):
    """The launches for which the cost model makes one choice. Each number is a bit length."""

    units: int = MANY_UNITS_PER_THREAD.bit_length()
    """Of the number of units that each thread gets."""
    extents: tuple[int, ...] = ()
    """Of each extent. It is empty if all the extents are long."""

    @property
    def is_typical(self) -> bool:
        return self == ShapeBucket()


def _number_in(program: Program, value: Value) -> int:
    """A constant, or a parameter's value in the program's example."""
    if isinstance(value, Const):
        return int(value.value)
    pairs = zip(program.parameters, program.example, strict=False)
    return next(
        (int(number) for parameter, number in pairs if parameter.value is value), _LONG_EXTENT
    )


def _shape_in(program: Program) -> list[int]:
    """The shape of the example's `forall`, if it is one."""
    return (
        [_number_in(program, extent) for extent in program.forall.shape] if program.forall else []
    )


def shape_bucket_of(program: Program, threads: int) -> ShapeBucket:
    """The bucket of the program's example launch."""
    shape = _shape_in(program)
    if not shape:
        return ShapeBucket()
    each = -(-math.prod(shape) // threads)
    if not _has_long_loops(program):
        if math.prod(shape) < SMALL_LAUNCH_UNITS:
            return ShapeBucket()
        each = MANY_UNITS_PER_THREAD
    extents = tuple(min(n, SHORT_ROW).bit_length() for n in shape) if min(shape) < SHORT_ROW else ()
    return ShapeBucket(
        min(each, MANY_UNITS_PER_THREAD).bit_length(), extents if len(shape) > 1 else ()
    )


def _has_long_loops(program: Program) -> bool:
    counts = (loop.constant_range for loop in program.statements() if isinstance(loop, Loop))
    return any(count is None or count[_LONG_EXTENT:] for count in counts)
