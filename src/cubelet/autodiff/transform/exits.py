"""Give every block one exit, so that it can be run backwards.

Needs `simplify`. Afterwards there is no `Scope` but the root, and each block ends with a jump to
the construct that holds it: to the `end` of a branch, or to the `head` of a loop. The only other
jump is a loop's *exit test*, just before that one, which gives the same values to its `end`.
The first value that a loop carries counts its iterations.

A jump that left several constructs becomes a code, which each construct on its way passes on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cubelet.dtypes import bool_, i32
from cubelet.ir import (
    Access,
    Block,
    Builder,
    Const,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Program,
    Scope,
    Value,
    const,
    walk,
)


def with_single_exits(program: Program) -> Program:
    statements, program.root.body = program.root.body, []
    flattener = _Flattener(program)
    flattener.block(statements)
    flattener.b.jump(program.root.end)
    return program


def exit_test(loop: Loop) -> If | None:
    """The branch that leaves the loop when its condition holds, if the loop has one."""
    test = loop.body[-2] if len(loop.body) > 1 else None
    if isinstance(test, If) and isinstance(last := test.then[-1], Jump) and last.label is loop.end:
        return test
    return None


@dataclass
class _Outcome:
    """Where control goes once a run of statements is done."""

    labels: list[Label]
    code: Value
    """Says which of the labels."""
    values: dict[Label, list[Value]]
    """What each would be given. Those for a loop's `end` stand under its `head`."""


class _Flattener:
    def __init__(self, program: Program) -> None:
        self.b = Builder(program)
        self.replaced: dict[Value, Value] = {}
        self.codes: dict[Label, Const] = {}
        self.heads: dict[Label, Label] = {}
        """For each loop's `end`."""

    def code(self, label: Label) -> Const:
        return self.codes.setdefault(label, const(i32, len(self.codes)))

    def key(self, label: Label) -> Label:
        return self.heads.get(label, label)

    def block(self, block: Block) -> _Outcome:
        for place, statement in enumerate(block):
            statement.args = [self.replaced.get(arg, arg) for arg in statement.args]
            self.b.location = statement.location
            match statement:
                case Inst() | Access():
                    self.b.block.append(statement)
                    continue
                case Jump(label, args):
                    return _Outcome([label], self.code(label), {self.key(label): args})
                case If():
                    sides = [statement.then, statement.orelse]
                    staying = [side for side in sides if _reaches(side, statement.end)]
                    if len(staying) == 1:  # What follows belongs to that side, and needs no code.
                        staying[0][:] = [Scope(staying[0][:], statement.end), *block[place + 1 :]]
                        return self.branch(statement)
                    outcome = self.branch(statement)
                case Loop():
                    outcome = self.loop(statement)
                case Scope():
                    outcome = self.block(statement.body)
            end = statement.end
            if end not in outcome.labels:
                return outcome
            self.replaced.update(zip(end.values, outcome.values.pop(self.key(end)), strict=True))
            outcome.labels.remove(end)
            if outcome.labels:
                self.b.location = statement.location
                return self.go_on(end, outcome, block[place + 1 :])
        raise AssertionError("a block must end with a jump")

    def go_on(self, end: Label, others: _Outcome, rest: Block) -> _Outcome:
        """Run `rest` only if control came to `end`, and not to one of the `others`."""
        arrived = self.b.op(Op.EQ, others.code, self.code(end))
        if len(others.labels) == 1:
            others.code = self.code(others.labels[0])
        return self.merge(arrived, lambda: self.block(rest), lambda: others)

    def branch(self, old: If) -> _Outcome:
        return self.merge(
            old.condition, lambda: self.block(old.then), lambda: self.block(old.orelse)
        )

    def merge(self, condition: Value, *sides: Callable[[], _Outcome]) -> _Outcome:
        branch, outcomes = self.b.branch(condition), []
        jumps = [Jump(branch.end, [], branch.location) for _ in sides]
        for block, side, jump in zip((branch.then, branch.orelse), sides, jumps, strict=True):
            with self.b.inside(block):
                outcomes.append(side())
            block.append(jump)

        def join(yes: Value | None, no: Value | None) -> Value:
            some = yes or no
            assert some is not None
            if yes is no or (isinstance(some, Const) and None in (yes, no)):
                return some
            for jump, value in zip(jumps, (yes, no), strict=True):
                jump.args.append(value or const(some.type, 0))
            branch.end.values.append(Value(some.type))
            return branch.end.values[-1]

        first, second = outcomes
        values = {}
        for key, some in (first.values | second.values).items():
            absent = [None] * len(some)
            values[key] = list(
                map(join, first.values.get(key, absent), second.values.get(key, absent))
            )
        labels = list(dict.fromkeys(first.labels + second.labels))
        return _Outcome(labels, join(first.code, second.code), values)

    def loop(self, old: Loop) -> _Outcome:
        b = self.b
        self.heads[old.end] = old.head
        loop = b.loop([b.index(0), *old.inits], old.span)
        loop.counter, loop.head.values[1:] = old.counter, old.head.values
        result = _Outcome([old.end], self.code(old.end), {old.head: loop.end.values[1:]})
        with b.inside(loop.body):
            outcome = self.block(old.body)
            b.location = old.location
            carried = [b.op(Op.ADD, loop.head.values[0], b.index(1))]
            carried += outcome.values.pop(old.head, old.head.values)

            def carry_out(value: Value, otherwise: Value) -> Value:
                carried.append(value)
                loop.args.append(otherwise)
                for label in (loop.head, loop.end):
                    label.values.append(Value(value.type))
                return loop.end.values[-1]

            leaves = [label for label in outcome.labels if label is not old.head]
            stop: Value = const(bool_, bool(leaves))
            if leaves and old.head in outcome.labels:
                stop = b.op(Op.NE, outcome.code, self.code(old.head))
            if outer := [label for label in leaves if label is not old.end]:
                result.labels += outer
                code = b.op(Op.SELECT, stop, outcome.code, result.code)
                result.code = carry_out(code, result.code)
                for key, values in outcome.values.items():
                    result.values[key] = [carry_out(v, const(v.type, 0)) for v in values]
                if old.counter is None and old.end not in leaves:
                    result.labels.remove(old.end)
                    del result.values[old.head]
            if leaves or old.counter is None:
                test = b.branch(stop)
                test.then = [Jump(loop.end, carried[:], old.location)]
                test.orelse = [Jump(test.end, [], old.location)]
            b.jump(loop.head, carried)
        return result


def _reaches(block: Block, label: Label) -> bool:
    return any(isinstance(s, Jump) and s.label is label for s in walk(block))
