"""Where paths meet: variables that differ become the values of a label.

A path that reaches a join is left open, with a copy of its variables. Only when all have arrived
are the types known, and then each path gets its casts and its jump.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError, Location
from cubelet.frontend.aligner import Aligner, Mismatch
from cubelet.frontend.frame import UNSET, Frame
from cubelet.frontend.values import Path, Unusable, is_static, same_number
from cubelet.ir import Block, Construct, If, Label, Loop, Scope, Value, results_of, walk
from cubelet.language.scalar import Scalar, joined, jump_argument
from cubelet.language.small import SmallArray


@dataclass(eq=False, repr=False)
class Arrival:
    """A path that has reached a join, and waits for its jump."""

    block: Block
    location: Location | None
    variables: dict[str, Any]
    lists: dict[int, tuple[Any, ...]]
    """What each list that has changed holds now, by its serial."""
    value: Any
    made: int
    """How many things the kernel had made by then."""
    cells: dict[int, tuple[Any, ...]]
    """By `id`, what the storage of each small array holds now, if it has ever been written."""
    args: list[Value] = field(default_factory=list)


class Join:
    """A place ahead where paths will meet, with those that have arrived so far."""

    def __init__(self, frame: Frame, *, conditional: bool = False) -> None:
        self.frame = frame
        self.flow = frame.flow
        self.conditional = conditional
        self.first_serial = len(self.flow.made)
        self.entry = frame.variables.copy()
        self.lists: dict[int, tuple[Any, ...]] = {}
        """What each list that has changed held on entry, by its serial."""
        self.arrivals: list[Arrival] = []
        self.outdated: set[int] = set()
        """The lists made since entry that have changed after some path arrived."""

    @property
    def is_run_time(self) -> bool:
        """Whether some units may be on another path to here."""
        return self.conditional or bool(self.arrivals)

    def arrive(self, value: Any = None) -> bool:
        """End the current path here. Gives false, as any statement that does not complete."""
        builder, made = self.flow.builder, self.flow.made
        lists = {serial: tuple(made[serial]) for serial in self.lists}
        variables = self.frame.variables.copy()
        cells = cells_now(self.frame)
        arrival = Arrival(
            builder.block, builder.location, variables, lists, value, len(made), cells
        )
        self.arrivals.append(arrival)
        return False

    def copy(self, container: Any) -> None:
        """Allow a list to be merged by its items, as they are now."""
        serial = self.flow.serials.get(id(container))
        if serial in self.outdated or serial in self.lists:
            raise Mismatch(
                "is a list that is both changed and chosen at run time.\nMake it a tuple first."
            )
        self.flow.freeze(container)

    def rewind(self, to: Arrival | None = None) -> None:
        """Put the variables and lists back as they were on entry, or at an arrival."""
        self.frame.variables = (to.variables if to else self.entry).copy()
        for serial, contents in self.lists.items():
            self.flow.made[serial][:] = to.lists.get(serial, contents) if to else contents

    def contents(self, serial: int, arrival: Arrival) -> tuple[Any, ...]:
        return arrival.lists.get(serial, self.lists[serial])

    def close(self, construct: Construct, *, variables: bool = True) -> Any:
        """Merge the paths at the end of `construct`. Gives the merge of their values."""
        merger = PhiBuilder(self, construct, self.arrivals)
        if variables:
            self.frame.variables = merger.variables()
        for serial in self.lists:
            contents = merger.merge([self.contents(serial, a) for a in self.arrivals])
            self.flow.made[serial][:] = usable_list(contents)
        value = merger.merge([arrival.value for arrival in self.arrivals])
        construct.end.values += merger.values
        emit_jumps(self.frame, self.arrivals, construct.end)
        return value


class PhiBuilder:
    """Gives each of `arrivals` the arguments for `values`, which are to be a label's."""

    def __init__(self, join: Join, construct: Construct, arrivals: Sequence[Arrival]) -> None:
        self.join = join
        self.construct = construct
        self.arrivals = arrivals
        self.values: list[Value] = []
        self._pending: list[tuple[Value, Sequence[Any]]] = []
        self._inside: set[Value] | None = None
        self._aligner = Aligner(self._leaf, self._keeps, self._predates, join.copy, self._on_path)

    def variables(self, settled: dict[str, Any] | None = None) -> dict[str, Any]:
        merged, entry = dict(settled or {}), self.join.entry
        for arrival in self.arrivals:
            for name, value in arrival.variables.items():
                if name not in merged:
                    column = [other.variables.get(name, UNSET) for other in self.arrivals]
                    untouched = value is entry.get(name, UNSET) and all(v is value for v in column)
                    merged[name] = value if untouched else self.merge(column)
        return merged

    def merge(self, column: Sequence[Any]) -> Any:
        self._pending = []
        for value in column:
            if type(value) is Unusable:
                return value
        try:
            merged = self._aligner.align(column)
        except Mismatch as mismatch:
            return Unusable(str(mismatch))
        for value, numbers in self._pending:
            self.values.append(value)
            for arrival, number in zip(self.arrivals, numbers, strict=True):
                add_jump_argument(self.join.frame, arrival, number, value.type)
        return merged

    def _on_path(self, k: int) -> AbstractContextManager[None]:
        self._inside = None  # Reading a view emits into the path.
        return on_path(self.join.frame, self.arrivals[k].block, self.arrivals[k].cells)

    def _leaf(self, numbers: Sequence[Any], path: Path, keep_known: bool) -> Any:
        first = numbers[0]
        if all(same_number(first, number) for number in numbers) and self._is_visible(first):
            return first
        with mismatch_on_error():
            dtype, wrap = joined(numbers)
        self._pending.append((Value(dtype), numbers))
        return wrap(self._pending[-1][0])

    def _is_visible(self, number: Any) -> bool:
        if not isinstance(number, Scalar) or isinstance(self.construct, If):
            return True
        if self._inside is None:
            self._inside = set()
            for statement in walk([self.construct]):
                self._inside.update(results_of(statement))
                if isinstance(statement, Loop):
                    self._inside.update(filter(None, [statement.counter, *statement.head.values]))
        return number.stored not in self._inside

    def _keeps(self, value: Any) -> bool:
        if isinstance(value, SmallArray):
            is_visible = isinstance(self.construct, If) or value.choices[0].condition is None
            return is_visible and self._keeps(value.cells)
        serial = self.join.flow.serials.get(id(value))
        if serial is not None:
            return serial < self.join.first_serial
        return isinstance(self.construct, If) or self.join.flow.captures.holds(value)

    def _predates(self, value: Any) -> bool:
        known = any(value is earlier for earlier in self.join.entry.values())
        return known or self._keeps(value) or is_static(value)


@contextmanager
def mismatch_on_error() -> Iterator[None]:
    try:
        yield
    except KernelCompileError as error:
        raise Mismatch(f"has no one type where paths meet. {error.message}") from None


def cells_now(frame: Frame) -> dict[int, tuple[Any, ...]]:
    return {key: tuple(held) for key, held in frame.flow.expansion.changed_cells.items()}


@contextmanager
def on_path(frame: Frame, block: Block, cells: dict[int, tuple[Any, ...]]) -> Iterator[None]:
    """Read values at the end of a path, where small arrays held `cells` or were as first made."""
    expansion = frame.flow.expansion
    expansion.earlier_cells = cells
    try:
        with frame.builder.inside(block):
            yield
    finally:
        expansion.earlier_cells = None


def add_jump_argument(frame: Frame, arrival: Arrival, number: Any, dtype: DType) -> None:
    """Add `number` to the arguments of a path's jump."""
    builder = frame.builder
    block, builder.block = builder.block, arrival.block
    arrival.args.append(jump_argument(number, dtype))
    builder.block = block


def emit_jumps(frame: Frame, arrivals: Sequence[Arrival], label: Label) -> None:
    builder = frame.builder
    block, location = builder.block, builder.location
    for arrival in arrivals:
        builder.block, builder.location = arrival.block, arrival.location
        builder.jump(label, arrival.args)
    builder.block, builder.location = block, location


def usable(value: Any, subject: str) -> Any:
    if type(value) is Unusable:
        raise KernelCompileError(f"{subject} {value.reason}")
    return value


def usable_list(contents: Any) -> Any:
    if type(contents) is Unusable:
        raise KernelCompileError(
            "A list that changes in a run-time branch or loop must keep its length, and the "
            "structure of each item.\nMake it at full length beforehand, or use cb.local; for a "
            "stack, keep its height in a variable."
        )
    return contents


PathResult = tuple[bool, Any]
"""Whether a path completes, and its value."""


def branch(
    frame: Frame,
    condition: Scalar,
    then: Callable[[], PathResult],
    orelse: Callable[[], PathResult],
) -> PathResult:
    """Expand both sides of a run-time condition."""
    flow, builder = frame.flow, frame.builder
    outer, location = builder.block, builder.location
    flow.descend()
    construct, join = builder.branch(condition.value), Join(frame, conditional=True)
    flow.joins.append(join)
    for block, side in ((construct.then, then), (construct.orelse, orelse)):
        builder.block = block
        completes, value = side()
        builder.location = location
        if completes:
            join.arrive(value)
        join.rewind()
    flow.joins.pop()
    flow.depth -= 1
    builder.block = outer
    if len(join.arrivals) != 1:
        return bool(join.arrivals), join.close(construct) if join.arrivals else None
    # Nothing meets, so the side that goes on moves after the branch, with all its values in view.
    (only,) = join.arrivals
    outer += only.block
    only.block.clear()
    emit_jumps(frame, [only], construct.end)
    join.rewind(only)
    return True, only.value


def with_early_exit(
    frame: Frame, body: Callable[[Join], bool], *, variables: bool = True
) -> PathResult:
    """Expand `body`, which may leave early by the join it is given, in a `Scope` if need be."""
    flow, builder = frame.flow, frame.builder
    outer, start, location = builder.block, len(builder.block), builder.location
    join = Join(frame)
    flow.joins.append(join)
    completes = body(join)
    flow.joins.pop()
    builder.location = location
    if not join.arrivals:
        return completes, None
    if completes:
        join.arrive()
    if len(join.arrivals) == 1 and join.arrivals[0].block is outer:
        return True, join.arrivals[0].value
    scope = Scope(outer[start:], location=location)
    outer[start:] = [scope]
    for open_join in (*flow.joins, join):
        for arrival in open_join.arrivals:
            if arrival.block is outer:
                arrival.block = scope.body
    return True, join.close(scope, variables=variables)
