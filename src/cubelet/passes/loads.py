"""Merge repeated loads and repeated checks, and forward what a unit has stored to its later loads.

It does all that `simplify` does as it goes, since one merged load makes the next index repeat.
Only a unit's own writes and barriers make it forget what memory holds: any other change is a race.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from cubelet.ir import (
    WRITES,
    Access,
    Block,
    Buffer,
    Inst,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    Value,
    walk,
)
from cubelet.passes.addresses import Addresses
from cubelet.passes.simplify import Simplifier

BARRIERS = (Op.SYNC_CUBE, Op.SYNC_PLANE)


def merge_loads(program: Program) -> Program:
    program.root.body = _Merger(program).block(program.root.body)
    return program


@dataclass
class _Region:
    """A block. What it defines can be used for as long as it is open."""

    is_open: bool = True


class _Merger(Simplifier):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.addresses = Addresses(program)
        self.region = _Region()
        self.checked: dict[Hashable, _Region] = {}
        self.held: defaultdict[Buffer, dict[int, dict[int, tuple[Value, _Region]]]]
        self.held = defaultdict(dict)
        """What each buffer is known to hold, by base and displacement."""

    def block(self, block: Block) -> Block:
        outer, self.region = self.region, _Region()
        block = super().block(block)
        self.region.is_open, self.region = False, outer
        return block

    def statement(self, statement: Statement, out: Block) -> bool:
        if isinstance(statement, Access):
            if not self.access(statement):
                return True
        elif isinstance(statement, Loop):
            for later in walk(statement.body):
                self.forget(later)
        else:
            self.forget(statement)
        return super().statement(statement, out)

    def forget(self, statement: Statement) -> None:
        """Drop all that `statement` may change."""
        if isinstance(statement, Access) and statement.op in WRITES:
            stale = [b for b in self.held if self.addresses.may_overlap(b, statement.buffer)]
        elif isinstance(statement, Inst) and statement.op in BARRIERS:
            stale = [b for b in self.held if b.space in (Space.GLOBAL, Space.SHARED)]
        else:
            return
        for buffer in stale:
            del self.held[buffer]

    def access(self, access: Access) -> bool:
        """Note what `access` shows of memory, and say whether it is still needed."""
        buffer, (base, first), region = access.buffer, self.addresses.of(access.offset), self.region
        places = range(first, first + access.width)
        held = self.held[buffer].setdefault(base, {})
        if access.op is Op.STORE:
            self.forget(access)
            self.held[buffer][base] = held
            held.update((k, (v, region)) for k, v in zip(places, access.operands, strict=True))
        elif access.op is not Op.LOAD:
            self.forget(access)
        elif all(k in held and held[k][1].is_open for k in places):
            self.replaced.update(zip(access.results, (held[k][0] for k in places), strict=True))
            access.op, access.results = Op.CHECK, []
        else:
            held.update((k, (v, region)) for k, v in zip(places, access.results, strict=True))
        # A unit may go on after a fault, so only a bare check can rest on an earlier one.
        bounds = self.addresses.bounds_of(access)
        if bounds in self.checked and self.checked[bounds].is_open:
            return access.op is not Op.CHECK
        self.checked[bounds] = region
        return True
