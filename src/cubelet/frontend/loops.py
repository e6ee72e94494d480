"""Run-time loops, and type inference for the variables that they carry.

A variable's type at the head of a loop depends on the body, which depends on that type. So the
outermost loop is expanded again until the types reach a fixed point. Each expansion is a *trial*,
and only the last one's IR is kept. The inner loops are expanded once in each trial, and keep their
types in `TypeInference`, so nesting does not multiply the work.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

from cubelet.dtypes import DType, f64
from cubelet.errors import KernelCompileError
from cubelet.frontend.aligner import Aligner, Mismatch, are_used_as_numbers, model_of
from cubelet.frontend.effects import nested_values
from cubelet.frontend.frame import UNSET, Frame
from cubelet.frontend.joins import (
    Join,
    PhiBuilder,
    add_jump_argument,
    cells_now,
    emit_jumps,
    mismatch_on_error,
    on_path,
    usable_list,
)
from cubelet.frontend.names import assigned_in
from cubelet.frontend.values import (
    LITERALS,
    Path,
    Unusable,
    identity_of,
    same_number,
)
from cubelet.ir import Const, Value, const
from cubelet.language.operands import Compound, as_number, has_no_axes
from cubelet.language.promotion import (
    Kind,
    WeakFloat,
    accumulator,
    dtype_for,
    holding,
    is_settled,
    promote,
)
from cubelet.language.scalar import (
    Scalar,
    Weak,
    as_element,
    cast,
    common_kind,
    has_data,
    is_numeric,
    jump_argument,
    kind_of,
    literal_integers,
)
from cubelet.language.small import Cells, SmallArray

MAX_TRIALS = 256

Slot = str | int
"""A variable's name, or a list's serial."""
Body = Callable[[Scalar | None, Join, Join], bool]
"""Expands one iteration, given the counter and the joins that end the loop and the iteration."""


@dataclass(eq=False, repr=False)
class CarriedTypes:
    """What the trials so far have inferred about the values that one loop carries."""

    kinds: dict[tuple[Path, Kind], Kind] = field(default_factory=dict)
    """For each number, and the kind that it enters with, the kind that it needs."""
    unusable: dict[Slot, Unusable] = field(default_factory=dict)
    lists: dict[int, type] = field(default_factory=dict)
    """The type of each list that the loop changes, by its serial."""
    models: dict[Path, Compound] = field(default_factory=dict)
    """For each value that the loop gives parts to, or replaces by another array, one like that."""
    numbers: set[Path] = field(default_factory=set)
    """The arrays with no axes that the loop replaces by numbers."""


@dataclass(eq=False, repr=False)
class TypeInference:
    """The state of the inference for an outermost loop and every loop inside it."""

    carried: dict[Hashable, CarriedTypes] = field(default_factory=dict)
    visits: Counter[Hashable] = field(default_factory=Counter)
    has_provisional_types: bool = True
    """Whether variables that have met only literals so far may still take another type."""
    needs_another_trial: bool = False
    """This trial assumed a type that has since changed, so its IR must be thrown away."""
    has_widened: bool = False
    """A variable took a type that a literal would not, which may spread to others."""


def run_time_loop(
    frame: Frame, node: ast.For | ast.While, span: Sequence[Value], body: Body
) -> bool:
    """Emit a loop, and say whether control can pass beyond it."""
    flow, builder = frame.flow, frame.builder
    if flow.inference is not None:
        return _LoopExpansion(frame, node, flow.inference).expand(span, body)
    inference = flow.inference = TypeInference()
    flow.expansion.identities.note_all(nested_values(frame.variables.values()))
    flow.expansion.in_loop = True
    start = Join(frame)
    flow.joins.append(start)
    growing: list[list[Any]] = [builder.block, builder.program.sites, builder.program.buffers]
    growing += [flow.expansion.warnings, flow.expansion.aliasing.log, flow.made]
    growing += [join.arrivals for join in flow.joins]
    lengths = [len(items) for items in growing]
    unrolled, frozen, accumulators = flow.unrolled, flow.frozen.copy(), frame.accumulators.copy()
    for _ in range(MAX_TRIALS):
        completes = _LoopExpansion(frame, node, inference).expand(span, body)
        flow.expansion.trial = None
        if not inference.needs_another_trial:
            flow.inference, flow.expansion.in_loop = None, False
            flow.joins.pop()
            return completes
        inference.has_provisional_types = inference.has_widened
        inference.needs_another_trial = inference.has_widened = False
        inference.visits.clear()
        start.rewind()
        for made in flow.made[start.first_serial :]:
            del flow.serials[id(made)]
            flow.expansion.changed_cells.pop(id(made), None)
        for items, length in zip(growing, lengths, strict=True):
            del items[length:]
        flow.unrolled, flow.frozen = unrolled, frozen.copy()
        flow.walked.clear()
        frame.accumulators = accumulators.copy()
    raise KernelCompileError(
        "The types of this loop's variables do not settle.\nAnnotate them, as in `s: cb.f32 = 0`."
    )


class _LoopExpansion:
    """One expansion of a loop."""

    def __init__(self, frame: Frame, node: ast.For | ast.While, inference: TypeInference) -> None:
        self.frame, self.flow, self.node, self.inference = frame, frame.flow, node, inference
        frame.at(node)
        place = (node, frame.builder.location)
        inference.visits[place] += 1
        self.carried = inference.carried.setdefault(
            (place, inference.visits[place]), CarriedTypes()
        )
        self.entering: dict[Path, Any] = {}
        """Each number that the loop might carry, as it is on entry."""
        self.heads: dict[Path, Scalar] = {}
        """Those that it does carry, as they are at its head."""
        self.columns: dict[Path, Sequence[Any]] = {}
        """And as they are on each path that goes round or leaves."""
        self.ends: dict[Path, Value] = {}
        self.first_serial = len(self.flow.made)

    def expand(self, span: Sequence[Value], body: Body) -> bool:
        frame, flow, builder = self.frame, self.flow, self.frame.builder
        outer = builder.block
        slots = self._open()
        aliasing = flow.expansion.aliasing
        aliasing.enter_loop(
            [made.storage for made in flow.made[self.first_serial :] if type(made) is Cells]
        )
        inits = [
            jump_argument(self.entering[path], head.stored.type)
            for path, head in self.heads.items()
        ]
        loop = builder.loop(inits, span)
        loop.head.values = [head.stored for head in self.heads.values()]

        flow.descend()
        escapes = sum(len(join.arrivals) for join in flow.joins)
        has_returned, flow.has_returned = flow.has_returned, False
        exits, repeats = Join(frame, conditional=True), Join(frame, conditional=True)
        flow.joins += [exits, repeats]
        builder.block = loop.body
        if body(None if loop.counter is None else Scalar(loop.counter), exits, repeats):
            repeats.arrive()
        del flow.joins[-2:]
        flow.depth -= 1
        builder.block = outer
        frame.at(self.node)
        escaped = flow.has_returned or escapes < sum(len(join.arrivals) for join in flow.joins)
        flow.has_returned |= has_returned

        after = self._close(slots, exits, repeats, bool(span) and not _surely_runs(span))
        # A condition on a list's items is known only until a trial has seen them change.
        if not (span or exits.arrivals or escaped or self.inference.needs_another_trial):
            raise KernelCompileError("This loop never ends.\nGive it a `break` or a `return`.")
        loop.end.values = [self.ends[path] for path in self.heads]
        arrivals = exits.arrivals + repeats.arrivals
        for path, head in self.heads.items():
            for arrival, number in zip(arrivals, self.columns[path], strict=True):
                add_jump_argument(frame, arrival, number, head.stored.type)

        # What is first set in the loop is usable after it, if every way out has set it.
        last = exits.arrivals + repeats.arrivals if span else exits.arrivals
        if span and not _surely_runs(span):
            frame.variables = exits.entry | after
        else:
            merger = PhiBuilder(exits, loop, last)
            frame.variables = exits.entry | merger.variables(after)
            for value in merger.values:
                loop.args.append(const(value.type, 0))
                loop.head.values.append(Value(value.type))
                loop.end.values.append(value)
                for arrival in arrivals[len(last) :]:
                    arrival.args.append(const(value.type, 0))
        aliasing.leave_loop()
        emit_jumps(frame, exits.arrivals, loop.end)
        emit_jumps(frame, repeats.arrivals, loop.head)
        return bool(span or exits.arrivals)

    def _open(self) -> dict[Slot, Any]:
        """Give what the loop assigns its values at the head."""
        variables, flow, assigned = self.frame.variables, self.flow, assigned_in(self.node)
        indexed = [(name, variables.get(name)) for name in assigned.indexed]
        replaced = [name for name, v in indexed if isinstance(v, Compound) and not v.is_mutable]
        block, cells = flow.builder.block, cells_now(self.frame)
        aligner = _HeadAligner(self._open_number, copied=flow.freeze, carried=self.carried)
        aligner.on_path = lambda k: on_path(self.frame, block, cells)
        slots: dict[Slot, Any] = {}
        for name in {**assigned.names, **dict.fromkeys(replaced)}:
            value = self.carried.unusable.get(name, variables.get(name, UNSET))
            if type(value) is not Unusable:
                if type(value) in LITERALS:
                    self.frame.accumulators.add(name)
                value = slots[name] = aligner.align([value], (name,))
            variables[name] = value
        for serial, cls in self.carried.lists.items():
            container: Any = flow.made[serial] if serial < self.first_serial else None
            if isinstance(container, list) and type(container) is cls:
                flow.changing(container, container)
                container[:] = slots[serial] = aligner.align([tuple(container)], (serial,), True)
        return slots

    def _open_number(self, numbers: Sequence[Any], path: Path, keep_known: bool) -> Any:
        number = self.entering[path] = numbers[0]
        kind = kind_of(number)
        inferred = self.carried.kinds.get((path, kind))
        if inferred is None and keep_known:
            return number
        kind, trial = inferred or kind, None
        if kind is WeakFloat:
            self.heads[path] = Weak(Value(f64))
            return self.heads[path]
        if not isinstance(kind, DType) and (
            inferred is None or self.inference.has_provisional_types
        ):
            expansion = self.flow.expansion
            trial = expansion.trial = expansion.trial or object()
            self.inference.needs_another_trial = True
        head = self.heads[path] = _like(numbers, dtype_for(kind, literal_integers(numbers)), trial)
        return head

    def _close(
        self, slots: dict[Slot, Any], exits: Join, repeats: Join, may_skip: bool
    ) -> dict[str, Any]:
        """Infer types from what reaches the head and the end. Gives the variables afterwards."""
        arrivals = exits.arrivals + repeats.arrivals
        for path, head in self.heads.items():
            self.ends[path], self.columns[path] = Value(head.stored.type), [head] * len(arrivals)
        for serial in exits.lists:
            if serial not in slots and serial < self.first_serial:
                self.carried.lists[serial] = type(self.flow.made[serial])
                slots[serial] = Aligner(self._open_known).align([exits.lists[serial]], (serial,))

        def copied(container: Any) -> None:
            exits.copy(container)
            repeats.copy(container)

        def at_arrival(k: int) -> AbstractContextManager[None]:
            block, cells = (arrivals[k - 1].block, arrivals[k - 1].cells) if k else ([], {})
            return on_path(self.frame, block, cells)

        aligner = _ExitAligner(
            self._close_number, copied=copied, on_path=at_arrival, loop=self, may_skip=may_skip
        )
        after: dict[str, Any] = {}
        for slot, head in slots.items():
            if isinstance(slot, str):
                column = [arrival.variables[slot] for arrival in arrivals]
            else:
                column = [a.lists.get(slot, exits.lists.get(slot, head)) for a in arrivals]
            identities = self.flow.expansion.identities
            if identities.are_tracked and isinstance(slot, str):
                objects = [v for v in nested_values(column) if not is_numeric(v)]
                identities.are_in_doubt |= any(identity_of(v).is_from_loop for v in objects)
            try:
                value = aligner.align([head, *column], (slot,))
            except Mismatch as mismatch:
                value = self.carried.unusable[slot] = Unusable(str(mismatch))
                self.inference.needs_another_trial = True
            if isinstance(slot, str):
                after[slot] = value
            else:
                self.flow.made[slot][:] = usable_list(value)
        return after

    def _open_known(self, numbers: Sequence[Any], path: Path, keep_known: bool) -> Any:
        self.entering[path] = numbers[0]
        return numbers[0]

    def _close_number(self, numbers: Sequence[Any], path: Path, keep_known: bool) -> Any:
        head, entering, inference = self.heads.get(path), self.entering[path], self.inference
        if head is None and all(same_number(entering, number) for number in numbers):
            return entering
        before, integers = kind_of(numbers[0]), literal_integers([entering, *numbers])
        with mismatch_on_error():
            kind = common_kind(numbers)
            if isinstance(before, DType):
                kind = dtype_for(kind)
            elif isinstance(kind, DType):
                kind = promote(accumulator(kind), before)
            kind = holding(kind, integers)
            dtype = f64 if kind is WeakFloat else dtype_for(kind, integers)
        if kind is not before or not is_settled(kind) or head is None:
            self.carried.kinds[path, kind_of(entering)] = kind
            inference.needs_another_trial = True
            inference.has_widened |= (
                head is None or dtype is not head.stored.type or kind is WeakFloat
            )
        trial = None if isinstance(kind, DType) else self.flow.expansion.trial
        end = Weak(Value(dtype)) if kind is WeakFloat else _like(numbers, dtype, trial)
        if head is not None:
            self.ends[path], self.columns[path] = end.stored, numbers[1:]
        return end


@dataclass(eq=False, repr=False, kw_only=True)
class _HeadAligner(Aligner):
    """Makes the values at a loop's head. A small array stays itself unless the loop replaces it."""

    carried: CarriedTypes

    def align(self, values: Sequence[Any], path: Path = (), keep_known: bool = False) -> Any:
        if path in self.carried.numbers:
            values = [as_number(values[0])]
        (value,), model = values, self.carried.models.get(path)
        if model is not None:
            with suppress(Mismatch):  # The loop's end reports it.
                return self.compound(model, values, path, keep_known)
        return value if isinstance(value, SmallArray) else super().align(values, path, keep_known)


@dataclass(eq=False, repr=False, kw_only=True)
class _ExitAligner(Aligner):
    """Merges a value at a loop's head, which comes first, with those that go round or leave."""

    loop: _LoopExpansion
    may_skip: bool
    """Whether the loop may end before its first iteration."""

    def align(self, values: Sequence[Any], path: Path = (), keep_known: bool = False) -> Any:
        if has_no_axes(values[0]) and are_used_as_numbers(values):
            self.loop.carried.numbers.add(path)
            self.loop.inference.needs_another_trial = self.loop.inference.has_widened = True
            return values[0]
        return super().align(values, path, keep_known)

    def compound(self, model: Compound, values: Sequence[Any], path: Path, keep_known: bool) -> Any:
        head, models, inference = values[0], self.loop.carried.models, self.loop.inference
        is_array = isinstance(head, SmallArray)
        is_carried = is_array and self.loop.flow.serials[id(head.cells)] >= self.loop.first_serial
        if is_array and not is_carried and all(map(head.is_same_view, values)):
            return head
        entering = model_of([head])
        if entering is None or entering.form != model.form or (is_array and not is_carried):
            with self.on_path(0):
                if path in self.loop.heads and self.loop.heads[path].trial is not None:
                    model = _accumulating(model)
                fits = model.parts_of(head) is not None
            if fits:
                models[path] = model
                inference.needs_another_trial = inference.has_widened = True
                return next(
                    v for v in values if (m := model_of([v])) is not None and m.form == model.form
                )
        return super().compound(model, values, path, keep_known)

    def relate(self, copy: SmallArray, values: Sequence[Any]) -> None:
        head, storage = values[0].cells.storage, copy.cells.storage
        values[0].stand_for(values[1:])
        copy.stand_for(values[1:], self)
        if self.may_skip:
            storage.sources.append(head)
            storage.views += head.views
            self.loop.flow.expansion.aliasing.read(head.on_entry, into=storage)


def _accumulating(model: Compound) -> Compound:
    """`model` in the type that a variable which starts as a literal takes from it."""
    dtype = accumulator(model.dtype)
    parts = model.parts_of(model) or ()
    return model if dtype is model.dtype else model.rebuilt([cast(0, dtype)] * len(parts))


def _like(numbers: Sequence[Any], dtype: DType, trial: object | None) -> Scalar:
    """A new scalar to carry `numbers`. If one of them is 64-bit data, so is it."""
    is_data = trial is None and has_data(numbers)
    return as_element(Value(dtype)) if is_data else Scalar(Value(dtype), trial)


def _surely_runs(span: Sequence[Value]) -> bool:
    known = [value.value for value in span if isinstance(value, Const)]
    return len(known) == 3 and known[2] != 0 and bool(range(*known))
