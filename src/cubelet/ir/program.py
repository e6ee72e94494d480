"""A whole kernel in IR: its parameters, its memory and its body."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cubelet.dtypes import AddressType, DType, ExecutionMode, i32, i64
from cubelet.errors import KernelAssertionError, KernelIndexError, LocatedError, Location
from cubelet.ir.facts import Fact
from cubelet.ir.marks import Mark
from cubelet.ir.nodes import Access, Buffer, Product, Scope, Space, Statement, Value, walk
from cubelet.ir.ops import ATOMICS, WRITES

LANE_COUNTS = (1, 4, 8, 16, 32)
"""What `Program.lanes` may be."""


@dataclass(frozen=True, slots=True)
class Parameter:
    """A run-time scalar: an argument, or an array's extent or stride."""

    name: str
    """For messages only."""
    value: Value
    bounds: tuple[int, int] | None = None
    """The least and greatest values that a launch can pass, if narrower than the type."""
    is_extent_or_stride: bool = False
    """A kernel may be specialised on such a parameter."""


@dataclass(frozen=True, slots=True)
class Site:
    """What the host needs to report a fault or a `print`; compiled code knows only its number."""

    location: Location | None
    text: str = ""
    """The indexed array's name, or an assertion's message."""
    rank: int | None = None
    """For an access, the number of checked axes."""
    pieces: tuple[str | tuple[DType, str], ...] = ()
    """For a `print`, literal text (with its newline), and each operand's type and format spec."""
    wrapped: tuple[int, ...] = ()
    """For each axis, what to add to a negative index, which then stands for one past `isize`."""

    @property
    def operand_types(self) -> list[DType]:
        """Of a `print`."""
        return [piece[0] for piece in self.pieces if not isinstance(piece, str)]

    def error(self, kernel: str, reported: Sequence[int] = ()) -> LocatedError:
        """The exception for a fault here. `reported` holds the indices and then the extents."""
        if self.rank is None:
            return KernelAssertionError(self.text or "assertion failed", self.location, kernel)
        index, shape = tuple(reported[: self.rank]), tuple(reported[self.rank : 2 * self.rank])
        if self.wrapped:
            index = tuple(
                int(i) + n if i < 0 else i for i, n in zip(index, self.wrapped, strict=True)
            )
        shown = index[0] if self.rank == 1 else index
        message = f"index {shown} is out of bounds for {self.text} with shape {shape}"
        if any(i in (i32.min, i32.max, i64.min, i64.max) for i in index):
            message += "; an index past the limits of isize is shown as that limit"
        elif min(index) < 0:
            message += "; only a negative literal counts from the end"
        return KernelIndexError(message, self.location, kernel)

    def format(self, operands: Sequence[Any]) -> str:
        """The text that a `print` of these NumPy scalars writes."""
        remaining = iter(operands)
        return "".join(
            piece if isinstance(piece, str) else _format(next(remaining), piece[1])
            for piece in self.pieces
        )


def _format(operand: Any, spec: str) -> str:
    return format(operand.item(), spec) if spec else str(operand)


@dataclass(frozen=True, slots=True)
class Forall:
    """A launch of one unit for each index in a shape. Its values are visible everywhere."""

    shape: tuple[Value, ...]
    """Parameters and constants."""
    index: tuple[Value, ...]
    position: Value
    """The index as one number, in C order. With one axis, it is that axis's index itself."""
    location: Location | None = None

    @property
    def values(self) -> list[Value]:
        """Those that differ from unit to unit."""
        return list(dict.fromkeys([*self.index, self.position]))


@dataclass(eq=False)
class Program:
    """One specialisation of a kernel.

    A launch passes one array for each of `arguments` and one number for each of `parameters`.
    Under `AddressType.U32`, every in-bounds offset and the number of units in the grid fit `i32`.
    """

    name: str
    cube_dim: tuple[int, int, int] = (1, 1, 1)
    index_type: DType = i64
    """What `isize` is on the target."""
    address_type: AddressType = AddressType.U32
    mode: ExecutionMode = ExecutionMode.CHECKED
    buffers: list[Buffer] = field(default_factory=list)
    parameters: list[Parameter] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    root: Scope = field(default_factory=Scope)
    """A `return` from the kernel is a jump to its end."""
    forall: Forall | None = None
    """Set until a back end lays the units out: see `passes/forall.py`."""
    example: tuple[Any, ...] = ()
    """The parameters' values in the launch that asked for it. They guide guesses at speed, and
    decide no result."""
    example_cubes: int = 0
    """The number of cubes in that launch, or 0 if it is unknown."""
    lanes: int | None = None
    """How many units must run side by side on `cpu`, or None to let the compiler choose."""
    fastmath: bool = False
    """Whether float arithmetic may be regrouped and approximated."""
    fuse: bool = True
    """Whether a product may be added without being rounded first."""
    apart: frozenset[tuple[int, int]] = frozenset()
    """Pairs of places in `arguments`, the lower first, whose arrays share no element. An array that
    is paired with itself repeats none. A launch whose arrays break this gets another program."""
    updated: frozenset[int] = frozenset()
    """The places in `arguments` whose atomics all stand for `+=` and `-=`. Those need to be atomic
    only among the units of one launch."""
    shared: bool = False
    """Whether another process may map an array of `explicit_atomics`, and race for its elements."""
    facts: tuple[Fact, ...] = ()
    """What it was specialised on. A launch that breaks one gets another program."""
    separate: dict[tuple[int, int], tuple[bool, Location | None]] = field(default_factory=dict)
    """Pairs of places in `arguments` that a launch must keep apart. For each, whether the two may
    be the very same array instead, and the line that needs this."""
    marks: list[Mark] = field(default_factory=list)
    marked: Program | None = None
    """The same kernel with its marks, if it has any: see `passes/marks.py`."""

    @property
    def units(self) -> int:
        """The number of units in a cube."""
        return math.prod(self.cube_dim)

    @property
    def arguments(self) -> list[Buffer]:
        return self.buffers_in(Space.GLOBAL)

    def buffers_in(self, space: Space) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.space is space]

    def bytes_in(self, space: Space) -> int:
        return sum(buffer.length * buffer.type.itemsize for buffer in self.buffers_in(space))

    def statements(self) -> Iterator[Statement]:
        return walk(self.root.body)

    def explicit_atomics(self) -> tuple[int, ...]:
        """The places in `arguments` with atomics that do not stand for `+=` or `-=`."""
        found = {s.buffer for s in self.statements() if isinstance(s, Access) and s.op in ATOMICS}
        places = enumerate(self.arguments)
        return tuple(k for k, buffer in places if buffer in found and k not in self.updated)

    def written(self) -> set[Buffer]:
        """The buffers that the kernel may change."""
        stored = {s.buffer for s in self.statements() if isinstance(s, Access) and s.op in WRITES}
        return stored | {s.buffers[2] for s in self.statements() if isinstance(s, Product)}
