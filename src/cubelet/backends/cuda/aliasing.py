"""Use the fact that a launch's arrays seldom overlap, so that loads need not wait for stores.

A kernel is compiled for arrays that are apart. The server checks that at each launch, and compiles
a second version for a launch where it does not hold.
"""

from __future__ import annotations

import functools
import itertools

from cubelet.ir import (
    ATOMICS,
    WRITES,
    Access,
    Block,
    Buffer,
    Builder,
    Inst,
    Op,
    Program,
    Space,
    Statement,
    Value,
    blocks_of,
    buffers_of,
    const,
    exits_of,
    results_of,
    walk,
)
from cubelet.passes.bounds_checks import check_of

_MOST_EARLY_ELEMENTS = 16
"""In one stretch. Each takes a register until it is used."""


def pairs_apart(program: Program) -> list[tuple[int, int]]:
    """The places of the arguments that must not overlap: each written one, and each other."""
    written = program.written()
    used = {buffer for s in program.statements() for buffer in buffers_of(s)}
    arrays = [(k, buffer) for k, buffer in enumerate(program.arguments) if buffer in used]
    return [(i, j) for (i, a), (j, b) in itertools.combinations(arrays, 2) if {a, b} & written]


def restrictable(program: Program) -> set[Buffer]:
    """The arguments that may be `__restrict__`, if they are apart.

    NVRTC takes that to mean that no other thread changes them either, even across a barrier.
    """
    statements = list(program.statements())
    shared = {s.buffer for s in statements if isinstance(s, Access) and s.op in ATOMICS}
    if any(isinstance(s, Inst) and s.op in (Op.SYNC_CUBE, Op.SYNC_PLANE) for s in statements):
        shared |= program.written()
    return set(program.arguments) - shared


def start_loads_early(program: Program) -> Program:
    """Move loads to the top of their straight stretch of code. The arguments must be apart.

    A bounds check is a branch, and NVRTC moves no load above one. So a moved load tests its bounds
    without faulting, and its check stays behind: faults still come in the kernel's own order.
    """
    blocks = [program.root.body, *(b for s in program.statements() for b in blocks_of(s))]
    for block in blocks:
        stretches = itertools.groupby(block[:], _is_straight)
        block[:] = [
            statement
            for straight, stretch in stretches
            for statement in (_loads_first(program, list(stretch)) if straight else stretch)
        ]
    return program


def _is_straight(statement: Statement) -> bool:
    """Whether a later load may go before it, unless it writes that load's array."""
    for inner in walk([statement]):
        if isinstance(inner, Inst) and not inner.op.pure:
            return False
        if isinstance(inner, Access) and inner.op not in (Op.LOAD, Op.STORE):
            return False
    return not exits_of([statement])


def _loads_first(program: Program, stretch: Block) -> Block:
    early: Block = []
    late: Block = []
    pending: set[Value] = set()  # The results of what is late.
    written: set[Buffer] = set()
    budget, helps, has_branched = _MOST_EARLY_ELEMENTS, False, False
    for statement in stretch:
        is_ready = pending.isdisjoint(statement.args)
        is_load = isinstance(statement, Access) and statement.op is Op.LOAD
        if is_ready and isinstance(statement, Inst) and _is_index_arithmetic(statement):
            early.append(statement)
            continue
        inside = [s for s in walk([statement]) if isinstance(s, Access)]
        written.update(access.buffer for access in inside if access.op in WRITES)
        pending.update(results_of(statement))
        if is_ready and is_load and isinstance(statement, Access):
            buffer = statement.buffer
            if buffer.space is Space.GLOBAL and buffer not in written and budget >= statement.width:
                budget -= statement.width
                early.append(statement)
                helps |= has_branched
                has_branched |= statement.rank > 0
                if statement.rank:
                    late.append(check_of(statement))
                continue
        late.append(statement)
        has_branched |= any(access.rank for access in inside)
    if not helps:
        return stretch
    builder = Builder(program, [])
    for statement in early:
        if isinstance(statement, Access) and statement.rank:
            _load_if_inside(builder, statement)
        else:
            builder.block.append(statement)
    return builder.block + late


def _is_index_arithmetic(inst: Inst) -> bool:
    return not any(value.type.is_float for value in (*inst.args, *inst.results))


def _load_if_inside(b: Builder, load: Access) -> None:
    b.location = load.location
    tests = [
        test
        for index, extent in load.bounds
        for test in (b.op(Op.GE, index, b.index(0)), b.op(Op.LT, index, extent))
    ]
    branch = b.branch(functools.reduce(functools.partial(b.op, Op.AND), tests))
    branch.end.values = load.results
    with b.inside(branch.then):
        b.jump(branch.end, b.access(Op.LOAD, load.buffer, load.offset, width=load.width))
    with b.inside(branch.orelse):
        b.jump(branch.end, [const(value.type, 0) for value in load.results])
