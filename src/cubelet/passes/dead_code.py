"""Remove the values that nothing needs, the label slots that carry them, and unused memory."""

from __future__ import annotations

from collections import defaultdict

from cubelet.ir import (
    Access,
    Block,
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
    buffers_of,
)


def remove_dead_code(program: Program) -> Program:
    _sweep(program.root.body, _live_values(program), {})
    used = {buffer for s in program.statements() for buffer in buffers_of(s)}
    program.buffers = [b for b in program.buffers if b.space is Space.GLOBAL or b in used]
    return program


def _is_removable(statement: Statement) -> bool:
    if isinstance(statement, Access):
        return statement.op is Op.LOAD and not statement.rank
    return isinstance(statement, Inst) and bool(statement.results)


def _live_values(program: Program) -> set[Value]:
    needs: defaultdict[Value, list[Value]] = defaultdict(list)
    pending = program.root.end.values[:]
    for statement in program.statements():
        if isinstance(statement, Jump):
            for slot, arg in zip(statement.label.values, statement.args, strict=True):
                needs[slot].append(arg)
        elif isinstance(statement, Loop):
            pending += statement.span
            slots = zip(statement.head.values, statement.end.values, statement.inits, strict=True)
            for head, end, init in slots:
                needs[head] += [init, end]
                needs[end].append(head)
        elif isinstance(statement, (Inst, Access)) and _is_removable(statement):
            for result in statement.results:
                needs[result] = statement.args
        else:
            pending += statement.args
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += needs.get(value, ())
    return live


def _sweep(block: Block, live: set[Value], kept: dict[Label, list[int]]) -> None:
    def trim(label: Label) -> None:
        kept[label] = [k for k, value in enumerate(label.values) if value in live]
        label.values = [label.values[k] for k in kept[label]]

    statements = block[:]
    block.clear()
    for statement in statements:
        if isinstance(statement, (Inst, Access)):
            if live.isdisjoint(statement.results):
                if _is_removable(statement):
                    continue
                if statement.op is Op.LOAD:
                    statement.op, statement.results = Op.CHECK, []
        elif isinstance(statement, Jump):
            if statement.label in kept:
                statement.args = [statement.args[k] for k in kept[statement.label]]
        else:
            trim(statement.end)
            if isinstance(statement, Loop):
                trim(statement.head)
                inits = statement.inits
                statement.args = statement.span + [inits[k] for k in kept[statement.head]]
            for inner in blocks_of(statement):
                _sweep(inner, live, kept)
        block.append(statement)
