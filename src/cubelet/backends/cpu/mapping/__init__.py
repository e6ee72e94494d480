"""How a kernel's units meet the processor's lanes. No mapping changes a bit of a result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from cubelet.ir import Const, Loop, Program, Value

MANY_PER_THREAD = 256
FEWEST_TO_SHAPE = 4096
"""A launch of fewer units, none of which has a loop, is quick under any mapping."""
_LONG = 64


@dataclass(frozen=True)
class Mapping:
    lanes: int
    """How many units run side by side. At 1, LLVM may vectorise a unit's own loops instead."""
    axis: int | None = None
    """The axis of a `forall` that the lanes follow. With None, units stay in their cubes."""
    locked: bool = True
    """Whether atomics on arguments are locked instructions. See `scatter/` for the other way."""
    short_rows: bool = False
    """Whether the steady loop takes planes that are not full too, since most are so."""
    overlapping: bool = False
    """Whether the code must allow for arrays that overlap."""

    def __str__(self) -> str:
        text = "1 lane" if self.lanes == 1 else f"{self.lanes} lanes"
        text += "" if self.axis is None else f" along axis {self.axis}"
        text += ", for short rows" * self.short_rows
        text += "" if self.locked else ", with no locked atomics"
        return text + ", for arrays that overlap" * self.overlapping


class Situation(NamedTuple):
    """The kind of launch that the cost model's choice is for. Each number is a count of bits."""

    units: int = MANY_PER_THREAD.bit_length()
    """For each thread."""
    extents: tuple[int, ...] = ()
    """Empty if all are long."""

    @property
    def is_typical(self) -> bool:
        return self == Situation()


def _number_in(program: Program, value: Value) -> int:
    """A constant, or a parameter's value in the program's example."""
    if isinstance(value, Const):
        return int(value.value)
    pairs = zip(program.parameters, program.example, strict=False)
    return next((int(number) for parameter, number in pairs if parameter.value is value), _LONG)


def _shape_in(program: Program) -> list[int]:
    """The shape of the example's `forall`, if it is one."""
    return (
        [_number_in(program, extent) for extent in program.forall.shape] if program.forall else []
    )


def situation_of(program: Program, threads: int) -> Situation:
    """That of the program's example. Launches that no mapping tells apart share one."""
    shape = _shape_in(program)
    if not shape:
        return Situation()
    each = -(-math.prod(shape) // threads)
    if not _has_long_loops(program):
        if math.prod(shape) < FEWEST_TO_SHAPE:
            return Situation()
        each = MANY_PER_THREAD
    extents = tuple(min(n, _LONG).bit_length() for n in shape) if min(shape) < _LONG else ()
    return Situation(min(each, MANY_PER_THREAD).bit_length(), extents if len(shape) > 1 else ())


def _has_long_loops(program: Program) -> bool:
    counts = (loop.constant_range for loop in program.statements() if isinstance(loop, Loop))
    return any(count is None or count[_LONG:] for count in counts)
