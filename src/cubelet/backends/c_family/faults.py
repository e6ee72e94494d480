"""Give a kernel a fault record, and make its loops end once anything has faulted.

A unit goes on after a fault, so a loop could spin on the zeros that bad loads give, its own or
another unit's. Each loop that might therefore looks at the record now and then. This runs before
`optimize`, so that no bounds check is dropped by a proof that assumes the loop's usual exit.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cubelet.dtypes import ExecutionMode, u32
from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Builder,
    Const,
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
    const,
    exits_of,
    walk,
)
from cubelet.ir.rewrite import copy_program
from cubelet.passes.uniformity import Uniformity, is_barrier

POLL_PERIOD = 1024


def add_fault_record(program: Program) -> Program:
    """A copy of `program` with one more argument: words of which the first is 0 until a fault."""
    program = copy_program(program)
    record = Buffer("fault record", u32, Space.GLOBAL)
    program.buffers.append(record)
    found: list[tuple[Loop, Block]] = []
    _find_loops(program, program.root.body, False, found)
    if not found:
        return program
    # Units that run a loop together must leave it together, if a barrier may depend on that.
    has_barriers = any(map(is_barrier, program.statements()))
    divergent = Uniformity(program).divergent if has_barriers else {}
    verdict = Buffer("fault verdict", u32, Space.SHARED, 1)
    program.buffers.append(verdict)
    for loop, block in found:
        together = has_barriers and loop.body[0] not in divergent
        if block[-1] is loop:
            label = next(iter(_exits(loop)), program.root.end)
            block.append(Jump(label, [const(v.type, 0) for v in label.values], loop.location))
        _poll(program, loop, record, verdict if together else None)
    return program


def can_fault(program: Program, statement: Statement) -> bool:
    if isinstance(statement, Access):
        return statement.rank > 0 and program.mode is ExecutionMode.CHECKED
    return isinstance(statement, Inst) and statement.op is Op.ASSERT


def _find_loops(
    program: Program, block: Block, may_have_faulted: bool, found: list[tuple[Loop, Block]]
) -> bool:
    """Collect the loops that a fault may come before, and say whether one may by the end."""
    for statement in block:
        may_have_faulted = may_have_faulted or can_fault(program, statement)
        if isinstance(statement, Loop):
            may_have_faulted = may_have_faulted or any(
                can_fault(program, inner) for inner in walk(statement.body)
            )
            if may_have_faulted and _is_open_ended(statement):
                found.append((statement, block))
        for inner in blocks_of(statement):
            may_have_faulted = _find_loops(program, inner, may_have_faulted, found)
    return may_have_faulted


def _is_open_ended(loop: Loop) -> bool:
    if loop.counter is None:
        return True
    fixed = [bound.value for bound in loop.span[:2] if isinstance(bound, Const)]
    short = len(fixed) == 2 and abs(fixed[1] - fixed[0]) <= POLL_PERIOD
    return not short and bool(_exits(loop))


def _exits(loop: Loop) -> list[Label]:
    """The labels that jumps leave `loop` for."""
    return [label for label in exits_of(loop.body) if label is not loop.head]


def _poll(program: Program, loop: Loop, record: Buffer, verdict: Buffer | None) -> None:
    body, loop.body = loop.body, []
    b = Builder(program, loop.body)
    b.location = loop.location
    zero, ticks = const(u32, 0), Value(u32)
    loop.args.append(zero)
    loop.head.values.append(ticks)
    loop.end.values.append(Value(u32))
    later = b.op(Op.AND, b.op(Op.ADD, ticks, const(u32, 1)), const(u32, POLL_PERIOD - 1))
    for jump in walk(body):
        if isinstance(jump, Jump) and jump.label in (loop.head, loop.end):
            jump.args.append(later)

    with _when(b, b.op(Op.EQ, later, zero)):
        start = b.index(0)
        (state,) = b.access(Op.ATOMIC_LOAD, record, start)
        if verdict is not None:
            with _when(b, b.op(Op.EQ, b.op(Op.UNIT_POS), start)):
                b.access(Op.STORE, verdict, start, operands=[state])
            b.effect(Op.SYNC_CUBE)
            (state,) = b.access(Op.LOAD, verdict, start)
            b.effect(Op.SYNC_CUBE)
        with _when(b, b.op(Op.NE, state, zero)):
            b.jump(loop.end, loop.head.values)
    loop.body += body


@contextmanager
def _when(b: Builder, condition: Value) -> Iterator[None]:
    branch = b.branch(condition)
    with b.inside(branch.orelse):
        b.jump(branch.end)
    with b.inside(branch.then):
        yield
        if not isinstance(b.block[-1], Jump):
            b.jump(branch.end)
