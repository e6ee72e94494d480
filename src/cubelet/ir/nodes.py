"""The statements of the IR: SSA values under structured control flow.

A block is a list of statements. It ends with a `Jump`, or else with a construct that never
completes. A jump goes to a label of a construct around it, at any depth, and gives that label's
values, as a phi would. A value is visible to later statements of its block and those inside them.

Units that part ways within a construct rejoin at its `end`; in a loop, also at its `head`.

After a fault (a bad index or a failed `ASSERT`) the launch raises, and a back end may cut any unit
short, but the launch must end: a loop may not spin on the zeros that bad loads give.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cubelet.dtypes import DType, f32, f64, i32, i64
from cubelet.errors import Location
from cubelet.ir.ops import Op


class Value:
    """A scalar that is defined once. `source` is the `Inst` that computes it, if one does."""

    __slots__ = ("source", "type")

    def __init__(self, type: DType, source: Inst | None = None) -> None:
        self.type = type
        self.source = source


class Const(Value):
    """A Python `bool`, `int` or `float` that its type holds exactly. Visible everywhere."""

    __slots__ = ("value",)

    def __init__(self, type: DType, value: Any) -> None:
        self.type = type
        self.source = None
        self.value = value


class Space(enum.Enum):
    GLOBAL = "global"  # an argument
    SHARED = "shared"  # one for each cube, undefined at first
    LOCAL = "local"  # one for each unit, undefined at first
    CONSTANT = "constant"  # a table of `data`


@dataclass(eq=False, slots=True)
class Buffer:
    """Flat memory. Shapes and strides are the front end's business, and reach the IR as offsets.

    Offset 0 of a global buffer is its array's first element, so offsets may be negative. Global
    buffers may overlap one another.
    """

    name: str
    """For messages only: never an identifier in generated code."""
    type: DType
    space: Space
    length: int = 0
    """The number of elements; 0 for a global buffer."""
    data: tuple[Any, ...] = ()
    alignment: int = 0
    """If not 0, every access of several elements starts on a multiple of this many bytes."""
    axes: tuple[tuple[Value, Value], ...] | None = None
    """For an argument, the extent and the stride of each axis, which say what memory it spans."""


@dataclass(eq=False, slots=True)
class Label:
    """Where jumps arrive."""

    values: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Inst:
    op: Op
    args: list[Value]
    results: list[Value]
    location: Location | None = None
    site: int = -1
    """For `ASSERT` and `PRINT`, an index into `Program.sites`."""
    relaxed: bool = False
    """It is the user's own float arithmetic under `fastmath`, and so may be regrouped with other
    such operations, or approximated. That of `stdlib` never is: it relies on its roundings."""


class Matrix(NamedTuple):
    """An operand of a `Product`. Its element `[i, j]` is at `offset + i * down + j * across`."""

    buffer: Buffer
    offset: Value
    down: Value
    across: Value


@dataclass(eq=False, slots=True, kw_only=True)
class Product(Inst):
    """`CUBE_MATMUL`: the cube sets `out` to `a @ b`, or adds that to it. It never faults.

    `args` is `rows, columns, depth`; the offset and the two strides of `a`, `b` and `out`; and a
    bool that says to add. All are the same in every unit. It stands between two `SYNC_CUBE`s, so a
    pass that respects those need know nothing of the memory that it touches.

    Elements are cast to `accumulator`, summed in any order, and cast once to the type of `out`.
    """

    buffers: tuple[Buffer, ...]
    """Those of `a`, `b` and `out`; then any shared memory that a back end has given it."""

    @property
    def sizes(self) -> list[Value]:
        return self.args[:3]

    @property
    def matrices(self) -> list[Matrix]:
        return [Matrix(self.buffers[k], *self.args[3 + 3 * k : 6 + 3 * k]) for k in range(3)]

    @property
    def adds(self) -> Value:
        return self.args[12]

    @property
    def most_outputs(self) -> float:
        """A bound on the size of `out`, which guides guesses at speed."""
        rows, columns = (v.value if isinstance(v, Const) else math.inf for v in self.args[:2])
        return float(
            min(rows * columns if rows and columns else 0, self.buffers[2].length or math.inf)
        )

    @property
    def accumulator(self) -> DType:
        return accumulator_of(*[buffer.type for buffer in self.buffers[:3]])


def accumulator_of(*types: DType) -> DType:
    """What a matrix product sums in, given the types of its operands and its result."""
    if any(dtype.is_float for dtype in types):
        return f64 if f64 in types else f32
    return i64 if any(dtype.bits == 64 for dtype in types) else i32


@dataclass(eq=False, slots=True)
class Access:
    """A load, store or atomic at `offset` elements into `buffer`.

    It happens only if `0 <= index < extent` on each of `rank` axes. If not, it touches nothing,
    gives zeros and faults at `site`, reporting the indices and then the extents.
    """

    op: Op
    buffer: Buffer
    args: list[Value]
    """The offset, the indices and the extents, all of the index type; then the operands."""
    rank: int
    results: list[Value]
    location: Location | None = None
    site: int = -1

    @property
    def offset(self) -> Value:
        return self.args[0]

    @property
    def bounds(self) -> list[tuple[Value, Value]]:
        """`(index, extent)` for each checked axis. An extent is never negative."""
        return [(self.args[1 + k], self.args[1 + self.rank + k]) for k in range(self.rank)]

    @property
    def reported(self) -> list[Value]:
        """What a fault reports: the indices, and then the extents."""
        return self.args[1 : 1 + 2 * self.rank]

    @property
    def operands(self) -> list[Value]:
        return self.args[1 + 2 * self.rank :]

    @property
    def width(self) -> int:
        """How many consecutive elements it covers."""
        return len(self.operands) if self.op is Op.STORE else max(len(self.results), 1)


@dataclass(eq=False, slots=True)
class Jump:
    label: Label
    args: list[Value]
    location: Location | None = None


@dataclass(eq=False, slots=True)
class If:
    args: list[Value]
    """The condition, alone."""
    then: Block = field(default_factory=list)
    orelse: Block = field(default_factory=list)
    end: Label = field(default_factory=Label)
    location: Location | None = None

    @property
    def condition(self) -> Value:
        return self.args[0]


@dataclass(eq=False, slots=True, kw_only=True)
class Update(If):
    """`a[i] += v` or `-=` under `forall`: `then` is its plain form, and `orelse` its atomic one.

    Only the front end emits it, and `passes/updates.py` at once replaces it by one of the two.
    """

    load: Access
    """Has read the element, for the plain form alone."""
    steps: tuple[Value, ...]
    """What each of the load's indices is multiplied by in its offset."""


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` again at each jump to `head`, whose values start as `inits`.

    `head` and `end` have the same types. With a `counter`, the loop walks Python's
    `range(start, stop, step)` in the index type, with no overflow and no iteration for a step of
    zero; when that runs out, the values of `head` go to `end`.
    """

    args: list[Value]
    """`start, stop, step` if there is a counter; then the initial values."""
    counter: Value | None = None
    body: Block = field(default_factory=list)
    head: Label = field(default_factory=Label)
    end: Label = field(default_factory=Label)
    location: Location | None = None
    is_layout: bool = False
    """A back end has added it, to go through the units."""
    is_edge: bool = False
    """It runs the few iterations that a faster copy of it leaves, so small code suits it best."""

    @property
    def span(self) -> list[Value]:
        return [] if self.counter is None else self.args[:3]

    @property
    def constant_range(self) -> range | None:
        """The counter's values, if they are fixed and the step is not zero."""
        numbers = [arg.value for arg in self.span if isinstance(arg, Const)]
        return range(*numbers) if len(numbers) == 3 and numbers[2] else None

    @property
    def inits(self) -> list[Value]:
        return self.args[len(self.span) :]


@dataclass(eq=False, slots=True)
class Scope:
    """A block that can be left early: a kernel's body, or a helper's that has a `return` inside."""

    body: Block = field(default_factory=list)
    end: Label = field(default_factory=Label)
    location: Location | None = None
    args: list[Value] = field(default_factory=list)
    """Always empty."""


Construct = If | Loop | Scope
Statement = Inst | Access | Jump | If | Loop | Scope
Block = list[Statement]


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    """The blocks directly inside `statement`."""
    if isinstance(statement, (Inst, Access, Jump)):
        return ()
    if isinstance(statement, If):
        return (statement.then, statement.orelse)
    return (statement.body,)


def buffers_of(statement: Statement) -> tuple[Buffer, ...]:
    """The buffers that `statement` itself touches or checks."""
    if isinstance(statement, Access):
        return (statement.buffer,)
    return statement.buffers if isinstance(statement, Product) else ()


def labels_of(construct: Construct) -> list[Label]:
    """The labels that `construct` owns."""
    return [construct.head, construct.end] if isinstance(construct, Loop) else [construct.end]


def results_of(statement: Statement) -> list[Value]:
    """The values that `statement` defines for the rest of its block."""
    if isinstance(statement, (Inst, Access)):
        return statement.results
    return [] if isinstance(statement, Jump) else statement.end.values


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in `block` at any depth, in program order, a construct before its inside."""
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks_of(statement)):
            pending.extend(reversed(inner))


def exits_of(block: Block) -> list[Label]:
    """The labels of the constructs around `block` that its jumps go to, in program order."""
    statements = list(walk(block))
    inner = {label for s in statements if isinstance(s, Construct) for label in labels_of(s)}
    return [s.label for s in statements if isinstance(s, Jump) and s.label not in inner]
