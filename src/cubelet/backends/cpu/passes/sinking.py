"""Where both sides of a branch end by storing to one element, store once, after the branch.

A store under a mask is slow, and for bytes it goes lane by lane. A side that stores nothing counts
too, if the unit has just stored to that element. Each store leaves its check behind, so a fault
names the same line. Needs `simplify`.
"""

from __future__ import annotations

from cubelet.ir import (
    Access,
    Block,
    Builder,
    If,
    Inst,
    Jump,
    Op,
    Program,
    Space,
    Statement,
    Value,
    blocks_of,
    walk,
)
from cubelet.ir.rewrite import rewrite
from cubelet.passes.addresses import Addresses
from cubelet.passes.invariants import Invariants
from cubelet.passes.loads import merge_loads

_MOST_STORES = 12
"""For one branch. Each is a value to blend, and a long run is better rolled into a loop."""


def sink_stores(program: Program) -> Program:
    addresses, sunk = Addresses(program), Block()

    def place(store: Access) -> object:
        return store.buffer, addresses.of(store.offset), store.width

    def rule(b: Builder, branch: Statement) -> list[Value] | None:
        if not isinstance(branch, If):
            return None
        if not (
            any(_last_store(side[:-1]) for side in blocks_of(branch)) and _only_rejoins(branch)
        ):
            return None
        after: Block = []
        invariants = Invariants(branch, b)
        while len(after) < _MOST_STORES:
            found = [_last_store(side[:-1]) for side in blocks_of(branch)]
            own = [store for store in found if store]
            if len(own) == 1 and not after and sum(map(_writes, walk([branch]))) == 1:
                found = [store or _last_store(b.block, past_loads=True) for store in found]
            yes, no = found
            if not (yes and no and place(yes) == place(no)):
                break
            if not invariants.is_invariant(own[0].offset):
                break
            offset, values = (
                invariants.hoisted(own[0].offset),
                [Value(v.type) for v in yes.operands],
            )
            branch.end.values += values
            branch.then[-1].args += yes.operands
            branch.orelse[-1].args += no.operands
            after.insert(0, Access(Op.STORE, yes.buffer, [offset, *values], 0, [], yes.location))
            for store in own:
                store.op, store.args = Op.CHECK, [store.offset, *store.reported]
        if not after:
            return None
        b.block += [branch, *after]
        sunk.extend(after)
        return branch.end.values

    program = rewrite(program, rule)
    return merge_loads(program) if sunk else program  # Only those may have kept two loads apart.


def _only_rejoins(branch: If) -> bool:
    """Whether the branch's end is reached from the end of each side, and from nowhere else."""
    last = [side[-1] for side in blocks_of(branch)]
    if not all(isinstance(jump, Jump) and jump.label is branch.end for jump in last):
        return False
    return sum(isinstance(s, Jump) and s.label is branch.end for s in walk([branch])) == 2


def _writes(statement: Statement) -> bool:
    """Whether it may change memory, or let another unit do so."""
    if isinstance(statement, Access):
        return statement.op not in (Op.LOAD, Op.CHECK)
    return isinstance(statement, Inst) and not statement.op.pure


def _last_store(block: Block, past_loads: bool = False) -> Access | None:
    """The store to an argument that ends a block, but for arithmetic and checks."""
    for statement in reversed(block):
        if not isinstance(statement, (Inst, Access)):
            return None
        if isinstance(statement, Access) and statement.op is Op.STORE:
            return statement if statement.buffer.space is Space.GLOBAL else None
        if _writes(statement) or (statement.op is Op.LOAD and not past_loads):
            return None
    return None
