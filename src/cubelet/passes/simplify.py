"""Fold constants, share repeated work, and flatten control flow that decides nothing.

Afterwards no branch has a constant condition, every `Scope` but the root is left early, and work
that follows `if ...: return` stands after the branch and not inside it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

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
    Space,
    Statement,
    Value,
    bits_of,
    results_of,
    walk,
)
from cubelet.passes.folding import fold


def simplify(program: Program) -> Program:
    program.root.body = Simplifier(program).block(program.root.body)
    return program


def _key(value: Value) -> Hashable:
    return (value.type, bits_of(value)) if isinstance(value, Const) else value


def _structural_key(branch: If) -> Hashable | None:
    """Equal for two branches that compute the same values. None if it does more than compute."""
    inner: dict[Value | Label, int] = {}
    parts: list[Hashable] = []
    for statement in walk([branch]):
        match statement:
            case Inst(op=op) if op.pure:
                parts.append((op, statement.relaxed, statement.results[0].type))
            case Access(op=Op.LOAD, rank=0, buffer=table) if table.space is Space.CONSTANT:
                parts.append((table.type, *(bits_of(Const(table.type, x)) for x in table.data)))
            case Jump(label) if label in inner:
                parts.append((Jump, inner[label]))
            case If():
                inner[statement.end] = len(inner)
                parts.append((If, len(statement.then), len(statement.orelse)))
            case _:
                return None
        parts += [inner[arg] if arg in inner else _key(arg) for arg in statement.args]
        for result in results_of(statement):
            inner[result] = len(inner)
    return tuple(parts)


class Simplifier:
    def __init__(self, program: Program) -> None:
        self.builder = Builder(program)
        self.replaced: dict[Value, Value] = {}
        self.available: dict[Hashable, Value] = {}
        self.arrivals: Counter[Label] = Counter()

    def block(self, block: Block) -> Block:
        out: Block = []
        outer = len(self.available)
        for statement in block:
            statement.args = [self.replaced.get(arg, arg) for arg in statement.args]
            if not self.statement(statement, out):
                break
        while len(self.available) > outer:
            self.available.popitem()
        return out

    def statement(self, statement: Statement, out: Block) -> bool:
        """Append what `statement` becomes, and say whether control can pass beyond it."""
        match statement:
            case Inst():
                self.inst(statement, out)
                return True
            case Access():
                if statement.op is not Op.CHECK or statement.rank:
                    out.append(statement)
                return True
            case Jump():
                self.arrivals[statement.label] += 1
                out.append(statement)
                return False
            case If(args=[Const(value=taken)]):
                body = statement.then if taken else statement.orelse
                return self.statement(Scope(body, statement.end, statement.location), out)
            case If():
                self.branch(statement, out)
            case Scope():
                statement.body = self.block(statement.body)
                if self.leads_straight_to(statement.body, statement.end):
                    self.splice(statement.body, statement.end, out)
                else:
                    out.append(statement)
            case Loop():
                statement.body = self.block(statement.body)
                self.arrivals[statement.end] += statement.counter is not None
                out.append(statement)
        return self.arrivals[statement.end] > 0

    def inst(self, inst: Inst, out: Block) -> None:
        if not inst.op.pure:
            condition = inst.args[0] if inst.op is Op.ASSERT else None
            if not (isinstance(condition, Const) and condition.value):
                out.append(inst)
            return
        emitted: Block = []
        self.builder.block, self.builder.location = emitted, inst.location
        result = inst.results[0]
        simpler = fold(self.builder, inst)
        for statement in emitted:
            statement.args = [self.replaced.get(arg, arg) for arg in statement.args]
            self.statement(statement, out)
        if simpler is None:
            key = (inst.op, inst.relaxed, result.type, *map(_key, inst.args))
            simpler = self.available.setdefault(key, result)
        if simpler is result:
            out.append(inst)
        else:
            self.replaced[result] = self.replaced.get(simpler, simpler)

    def branch(self, branch: If, out: Block) -> None:
        branch.then, branch.orelse = self.block(branch.then), self.block(branch.orelse)
        if (
            branch.end.values
            and self.arrivals[branch.end] > 1
            and (key := _structural_key(branch)) is not None
        ):
            # The sine and the cosine of one angle, for one, reduce it by the same branch.
            earlier = [
                self.available.setdefault((key, k), v) for k, v in enumerate(branch.end.values)
            ]
            if earlier != branch.end.values:
                self.replaced.update(zip(branch.end.values, earlier, strict=True))
                return
        out.append(branch)
        for side in (branch.then, branch.orelse):
            if self.leads_straight_to(side, branch.end):
                self.splice(side, branch.end, out)
                branch.end.values = []
                side[:] = [Jump(branch.end, [], side[-1].location)]
                break

    def leads_straight_to(self, block: Block, end: Label) -> bool:
        """Whether the block's last statement is the only jump to `end`."""
        last = block[-1]
        return isinstance(last, Jump) and last.label is end and self.arrivals[end] == 1

    def splice(self, block: Block, end: Label, out: Block) -> None:
        out.extend(block[:-1])
        self.replaced.update(zip(end.values, block[-1].args, strict=True))
