"""Give the adjoint the values that the kernel computed: again if it can, and otherwise saved.

Arithmetic, loads from arrays that the kernel leaves alone, and branches and inner loops made of
those are computed again. What a loop carries, what a collective or an atomic gave, and loads from
memory that changes are saved. A value is fetched once, in the reverse of the block that defined
it, and so outside any loop that it does not change in.

A saved value starts as a *request*: a load from nowhere, which `frames.py` gives a place if the
adjoint turns out to use it.
"""

from __future__ import annotations

from collections.abc import Iterable

from cubelet.autodiff.transform.exits import exit_test
from cubelet.autodiff.transform.partials import STEPS
from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Builder,
    Construct,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    Value,
    blocks_of,
    labels_of,
    results_of,
    walk,
)
from cubelet.ir.rewrite import Copier

_Part = Value | Construct


def decides(inst: Inst) -> bool:
    """Whether the last bit of a float operand can change its result by a step."""
    if not inst.results or not any(arg.type.is_float for arg in inst.args):
        return False
    return inst.op in (*STEPS, Op.MOD, Op.FMOD) or not inst.results[0].type.is_float


class Primals:
    """Needs single exits. Unless `is_exact`, a float may come out differently the second time."""

    def __init__(self, program: Program, changing: set[Buffer], is_exact: bool) -> None:
        self._b = Builder(program, [])
        self._changing, self._is_exact = changing, is_exact
        self.requests: dict[Access, Value] = {}
        self.loop_of: dict[Value, Loop | None] = {}
        """The innermost loop in which each value is defined."""
        self._definers: dict[Value, Statement] = {}
        self._homes: dict[Value, int] = {}
        self._reversed: dict[int, Block] = {}
        self._known: dict[Value, Value] = {}
        self._needs: dict[_Part, list[_Part]] = {}
        """What it takes to compute each value again. One that cannot be is absent."""
        self._read(program.root.body, None)

    def open(self, block: Block, reverse: Block, known: Iterable[tuple[Value, Value]] = ()) -> None:
        """Say where the values of `block` are to be fetched, and which are there already."""
        self._reversed[id(block)] = reverse
        self._known.update(known)

    def __call__(self, wanted: Value) -> Value:
        pending = [wanted]
        while pending:
            value = pending[-1]
            if not self._is_known(value):
                missing = [need for need in self._fetch(value) if not self._is_known(need)]
                pending += missing
                if missing:
                    continue
            pending.pop()
        return self._known.get(wanted, wanted)

    def exactly(self, value: Value) -> Value:
        """The very bits that the kernel had."""
        is_copied = isinstance(self._definers.get(value), Access) or value not in self._homes
        return self(value) if is_copied else self._request(value)

    def _is_known(self, value: Value) -> bool:
        return value in self._known or value not in self._homes

    def _fetch(self, value: Value) -> list[Value]:
        """Emit it. Or else give the values that it waits for, of which some are not known yet."""
        definer, home = self._definers.get(value), self._reversed[self._homes[value]]
        parts: set[_Part] = set()
        if isinstance(definer, (Inst, Access)) and value in self._needs:
            inputs = [need for need in self._needs[value] if isinstance(need, Value)]
        elif isinstance(definer, (If, Loop)) and (found := self._slice(definer, value)):
            parts, inputs = found
        else:
            self._known[value] = self._request(value)
            return []
        if not all(map(self._is_known, inputs)):
            return inputs
        if isinstance(definer, Inst) and definer.op is Op.MARK:
            self._known[value] = self._known.get(inputs[0], inputs[0])
        elif isinstance(definer, (Inst, Access)):
            home.append(Copier(self._known).statement(definer))
        else:
            copier = Copier({need: self._known.get(need, need) for need in inputs})
            home += _copy_parts([definer], parts, copier)
            for result in parts.intersection(definer.end.values):
                assert isinstance(result, Value)
                self._known.setdefault(result, copier.values[result])
        return []

    def _request(self, value: Value) -> Value:
        nowhere = Buffer("a saved value", value.type, Space.LOCAL)
        request = Access(Op.LOAD, nowhere, [self._b.index(0)], 0, [Value(value.type)])
        self._reversed[self._homes[value]].append(request)
        self.requests[request] = value
        return request.results[0]

    def _slice(self, construct: If | Loop, wanted: Value) -> tuple[set[_Part], list[Value]] | None:
        """The parts of a construct that give those of its results that can be computed again,
        and the values from outside that they use. None unless `wanted` is such a result."""
        statements = list(walk([construct]))
        has_loop = any(isinstance(s, Loop) for s in statements)
        if has_loop and self.loop_of[wanted] is None:
            return None  # One word for each unit costs less than running a loop twice.
        inside: set[_Part] = {s for s in statements if isinstance(s, (If, Loop))}
        inside.update(value for s in statements for value in _defined_by(s))
        parts: dict[_Part, None] = {}
        for result in (wanted, *construct.end.values):
            found: dict[_Part, None] = {}
            pending: list[_Part] = [result]
            while pending and (pending[-1] in self._needs or pending[-1] not in inside):
                part = pending.pop()
                if part not in found and part not in parts:
                    found[part] = None
                    pending += self._needs[part] if part in inside else ()
            if not pending:
                parts |= found
            elif result is wanted:
                return None
        inputs = [part for part in parts if part not in inside and isinstance(part, Value)]
        return set(parts), inputs

    def _read(self, block: Block, loop: Loop | None) -> None:
        for s in block:
            for value in results_of(s):
                self._definers[value], self._homes[value] = s, id(block)
                self.loop_of[value] = loop
            if isinstance(s, Loop):
                self._read_loop(s)
            elif isinstance(s, If):
                self._needs[s] = [s.condition]
                for k, value in enumerate(s.end.values):
                    self._needs[value] = [s, s.then[-1].args[k], s.orelse[-1].args[k]]
            elif isinstance(s, Inst) and s.op is Op.MARK:
                self._needs.update((r, [arg]) for r, arg in zip(s.results, s.args, strict=False))
            elif isinstance(s, (Inst, Access)) and self._can_repeat(s):
                self._needs.update((result, [*s.args]) for result in s.results)
            for inner in blocks_of(s):
                self._read(inner, s if isinstance(s, Loop) else loop)

    def _read_loop(self, loop: Loop) -> None:
        test = exit_test(loop)
        self._needs[loop] = [*loop.span, *([test] if test else [])]
        slots = zip(loop.head.values, loop.end.values, loop.inits, loop.body[-1].args, strict=True)
        for head, end, first, following in slots:
            self._needs[head], self._needs[end] = [loop, end, first, following], [head]
        if loop.counter is not None:
            self._needs[loop.counter] = [loop]
        for value in _entering(loop):
            self._homes[value], self.loop_of[value] = id(loop.body), loop

    def _can_repeat(self, s: Inst | Access) -> bool:
        if isinstance(s, Access):
            return (
                s.op is Op.LOAD
                and s.buffer.space is not Space.LOCAL
                and s.buffer not in self._changing
            )
        return s.op.pure and (self._is_exact or not decides(s))


def _entering(loop: Loop) -> list[Value]:
    return [*([loop.counter] if loop.counter else []), *loop.head.values]


def _defined_by(s: Statement) -> list[Value]:
    return [*results_of(s), *(_entering(s) if isinstance(s, Loop) else [])]


def _copy_parts(block: Block, parts: set[_Part], copier: Copier) -> Block:
    """A copy with only the statements, and only the values of labels, that are among `parts`."""

    def kept(label: Label, values: list[Value]) -> list[Value]:
        pairs = zip(label.values, values, strict=True)
        return [copier.values.get(value, value) for slot, value in pairs if slot in parts]

    copy: Block = []
    for s in block:
        if isinstance(s, Jump):
            copy.append(Jump(copier.labels[s.label], kept(s.label, s.args), s.location))
        elif isinstance(s, Inst) and s.op is Op.MARK:
            pairs = zip(s.results, s.args, strict=False)
            copier.values.update([(result, copier.values.get(arg, arg)) for result, arg in pairs])
        elif isinstance(s, (Inst, Access)):
            if not parts.isdisjoint(s.results):
                copy.append(copier.statement(s))
        elif s in parts:
            args = [copier.values.get(a, a) for a in (s.span if isinstance(s, Loop) else s.args)]
            copier.values.update((value, Value(value.type)) for value in _defined_by(s))
            for label in labels_of(s):
                copier.labels[label] = Label(kept(label, label.values))
            sides = [_copy_parts(inner, parts, copier) for inner in blocks_of(s)]
            end = copier.labels[s.end]
            if isinstance(s, Loop):
                args += kept(s.head, s.inits)
                counter, head = s.counter and copier.values[s.counter], copier.labels[s.head]
                copy.append(Loop(args, counter, sides[0], head, end, s.location))
            else:
                copy.append(If(args, sides[0], sides[1], end, s.location))
    return copy
