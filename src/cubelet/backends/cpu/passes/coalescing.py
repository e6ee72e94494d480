"""Merge a unit's loads, or stores, of consecutive elements into one access of them all.

Where lanes lie far apart, that turns several gathers into plain loads and a transpose. A merged
load stands where the first stood, and a merged store where the last did. To pass an access of
another argument, it takes the two to be apart, and the launch has to test that.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from cubelet.ir import (
    WRITES,
    Access,
    Block,
    Buffer,
    Builder,
    If,
    Inst,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    Value,
    blocks_of,
    exits_of,
    walk,
)
from cubelet.ir.rewrite import substitute
from cubelet.passes.addresses import Addresses
from cubelet.passes.lanes import Lanes
from cubelet.passes.ranges import Ranges

_WIDEST = 16
Pair = tuple[Buffer, Buffer]


def coalesce_accesses(
    program: Program, ranges: Ranges, lanes: Lanes, overlapping: bool
) -> set[Pair]:
    """Gives the pairs of arguments that must be apart, of which there are none if `overlapping`."""
    merger = _Coalescer(program, ranges, lanes, overlapping)
    merger.block(program.root.body)
    substitute(program.root.body, merger.forwarded)
    return merger.apart


@dataclass
class _Group:
    """Accesses of one kind to one base, by displacement."""

    buffer: Buffer
    base: int
    is_store: bool
    members: dict[int, Access] = field(default_factory=dict)
    passed: set[Buffer] = field(default_factory=set)
    """The other arguments that have come between its members."""
    since: set[Buffer] = field(default_factory=set)
    """Those that have come after the first."""


class _Coalescer:
    def __init__(self, program: Program, ranges: Ranges, lanes: Lanes, overlapping: bool) -> None:
        self.program, self.ranges, self.lanes = program, ranges, lanes
        self.overlapping = overlapping
        self.addresses = Addresses(program)
        self.apart: set[Pair] = set()
        self.forwarded: dict[Value, Value] = {}

    def block(self, block: Block) -> None:
        groups: list[_Group] = []
        growing: dict[Hashable, _Group] = {}
        stored: set[tuple[Buffer, int, int]] = set()
        for statement in block:
            if isinstance(statement, Inst):
                if not statement.op.pure:
                    growing.clear()
                continue
            if not isinstance(statement, Access):
                if not (isinstance(statement, Loop) and statement.is_edge):
                    for inner in blocks_of(statement):
                        self.block(inner)
                if not _only_computes(statement):
                    growing.clear()
                continue
            base, place = self.addresses.of(statement.offset)
            self.forward(statement, growing.values())
            for key in [key for key, group in growing.items() if not self.passes(group, statement)]:
                del growing[key]
            if self.is_candidate(statement) and (statement.buffer, base, place) not in stored:
                key = statement.op, statement.buffer, base, self.unproven(statement)
                if key not in growing:
                    growing[key] = _Group(statement.buffer, base, statement.op is Op.STORE)
                    groups.append(growing[key])
                group = growing[key]
                group.members.setdefault(place, statement)
                group.passed |= group.since
            if statement.op in WRITES:
                stored.update((statement.buffer, base, place + k) for k in range(statement.width))
        order = {statement: k for k, statement in enumerate(block)}
        replaced: dict[Statement, Block] = {}
        for group in groups:
            for run in self.runs(group):
                self.apart.update((group.buffer, other) for other in group.passed)
                anchor = (max if group.is_store else min)(run, key=order.__getitem__)
                replaced.update({access: [] for access in run})
                replaced[anchor] = self.merged(run, anchor)
        block[:] = [new for old in block for new in replaced.get(old, [old])]

    def forward(self, load: Access, groups: Iterable[_Group]) -> None:
        """Give a load the value that one of the groups' stores has left, as in a running sum."""
        base, place = self.addresses.of(load.offset)
        for group in groups if load.op is Op.LOAD and load.width == 1 else ():
            is_same = group.is_store and (group.buffer, group.base) == (load.buffer, base)
            if is_same and place in group.members:
                self.apart.update((group.buffer, other) for other in group.since)
                value = group.members[place].operands[0]
                self.forwarded[load.results[0]] = self.forwarded.get(value, value)
                load.op, load.results = Op.CHECK, []
                return

    def is_candidate(self, access: Access) -> bool:
        if access.op not in (Op.LOAD, Op.STORE) or access.width > 1:
            return False
        return access.buffer.space is Space.GLOBAL and self.room(access) > 1

    def room(self, access: Access) -> int:
        """How many elements a lane can take before it meets the next lane's."""
        shape = self.lanes.of(access.offset)
        if shape.pattern is None or shape.scaled:
            return _WIDEST
        return min(abs(shape.pattern[1]), _WIDEST)

    def unproven(self, access: Access) -> Hashable:
        pairs = zip(access.bounds, self.ranges.in_bounds[access], strict=True)
        return frozenset(pair for pair, proven in pairs if not proven)

    def passes(self, group: _Group, access: Access) -> bool:
        """Whether the group's members may move past an access."""
        if access.op is Op.CHECK or not (group.is_store or access.op in WRITES):
            return True
        if access.buffer is group.buffer:
            base, place = self.addresses.of(access.offset)
            places = range(place, place + access.width)
            return base == group.base and not (group.is_store and group.members.keys() & places)
        if not self.addresses.may_overlap(group.buffer, access.buffer):
            return True
        group.since.add(access.buffer)
        return not self.overlapping and None not in (group.buffer.axes, access.buffer.axes)

    def runs(self, group: _Group) -> list[list[Access]]:
        runs: list[list[Access]] = []
        for place, access in sorted(group.members.items()):
            if place - 1 not in group.members or len(runs[-1]) == self.room(access):
                runs.append([])
            runs[-1].append(access)
        return [run for run in runs if len(run) > 1]

    def merged(self, run: list[Access], anchor: Access) -> Block:
        b = Builder(self.program, [])
        b.location = anchor.location
        offset = b.op(Op.SUB, anchor.offset, b.index(run.index(anchor)))
        args = [offset, *anchor.reported, *(value for access in run for value in access.operands)]
        results = [value for access in run for value in access.results]
        whole = Access(
            anchor.op, anchor.buffer, args, anchor.rank, results, b.location, anchor.site
        )
        return [*b.block, whole]


def _only_computes(statement: Statement) -> bool:
    if not isinstance(statement, If) or exits_of([statement]):
        return False
    return not any(
        (isinstance(s, Access) and s.buffer.space is Space.GLOBAL)
        or (isinstance(s, Inst) and not s.op.pure)
        for s in walk([statement])
    )
