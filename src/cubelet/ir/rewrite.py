"""Copy IR, and replace statements in it: the two things that every pass is made of."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from cubelet.ir.builder import Builder
from cubelet.ir.nodes import (
    Access,
    Block,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Product,
    Scope,
    Statement,
    Value,
    blocks_of,
    results_of,
    walk,
)
from cubelet.ir.program import Program

RewriteRule = Callable[[Builder, Statement], Sequence[Value] | None]


def rewrite(program: Program, rule: RewriteRule) -> Program:
    """Offer each statement to `rule`, in place and in order, a construct after its inside.

    The rule may emit statements, which go before the one offered. It returns the values that
    replace that statement's results, or `None` to keep the statement.
    """
    builder = Builder(program)
    replaced: dict[Value, Value] = {}

    def visit(block: Block) -> None:
        statements = block[:]
        block.clear()
        for statement in statements:
            if replaced:
                statement.args = [replaced.get(arg, arg) for arg in statement.args]
            for inner in blocks_of(statement):
                visit(inner)
            builder.block, builder.location = block, statement.location
            results = rule(builder, statement)
            if results is None:
                block.append(statement)
            else:
                replaced.update(zip(results_of(statement), results, strict=True))

    visit(program.root.body)
    return program


def substitute(block: Block, replaced: Mapping[Value, Value]) -> None:
    """Make the statements in `block`, at any depth, use other values."""
    for statement in walk(block):
        statement.args = [replaced.get(arg, arg) for arg in statement.args]


def redefine(old: Value, computed: Value) -> None:
    """Make the operation that has just given `computed` give `old` instead."""
    inst = computed.source
    assert inst is not None
    inst.results, old.source = [old], inst


def copy_program(program: Program) -> Program:
    """A program that passes may change without touching `program`. Buffers are shared."""
    root = Copier().statement(program.root)
    assert isinstance(root, Scope)
    return dataclasses.replace(
        program, root=root, buffers=program.buffers[:], sites=program.sites[:]
    )


class Copier:
    """Copies statements with fresh values and labels. `values` maps those defined elsewhere."""

    def __init__(self, values: dict[Value, Value] | None = None) -> None:
        self.values = {} if values is None else values
        self.labels: dict[Label, Label] = {}

    def block(self, block: Block) -> Block:
        return [self.statement(statement) for statement in block]

    def statement(self, old: Statement) -> Statement:
        args = [self.values.get(arg, arg) for arg in old.args]
        match old:
            case Product():
                return dataclasses.replace(old, args=args)
            case Inst():
                inst = Inst(old.op, args, [], old.location, old.site, old.relaxed)
                inst.results = self._fresh(old.results, inst)
                return inst
            case Access():
                results = self._fresh(old.results)
                return Access(old.op, old.buffer, args, old.rank, results, old.location, old.site)
            case Jump():
                return Jump(self.labels.get(old.label, old.label), args, old.location)
            case If():
                end = self._label(old.end)
                return If(args, self.block(old.then), self.block(old.orelse), end, old.location)
            case Loop():
                head, end = self._label(old.head), self._label(old.end)
                counter = old.counter and self._fresh([old.counter])[0]
                body = self.block(old.body)
                return dataclasses.replace(
                    old, args=args, counter=counter, body=body, head=head, end=end
                )
            case Scope():
                end = self._label(old.end)
                return Scope(self.block(old.body), end, old.location)

    def _fresh(self, olds: list[Value], source: Inst | None = None) -> list[Value]:
        news = [Value(old.type, source) for old in olds]
        self.values.update(zip(olds, news, strict=True))
        return news

    def _label(self, old: Label) -> Label:
        self.labels[old] = Label(self._fresh(old.values))
        return self.labels[old]
