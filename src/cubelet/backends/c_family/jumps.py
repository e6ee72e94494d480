"""Decide how each jump is made in a language that has only `break`, `continue` and `return`.

A jump that none of those can make sets its label's flag and breaks. After each construct that it
leaves, a test of the flag sends it on. An `If` or a `Scope` that must be left early is printed
inside a `switch`, which `break` can leave.

Where a dialect names the active lanes in its plane operations, the lanes that stay must learn which
ones have left. So a lane that leaves goes first to a place that all reach, and there all vote.
"""

from __future__ import annotations

from cubelet.ir import Block, Construct, Inst, Jump, Label, Loop, Op, Program, Statement, blocks_of
from cubelet.passes.lanes import Lanes
from cubelet.passes.ranges import Ranges


def is_plane_operation(statement: Statement) -> bool:
    return isinstance(statement, Inst) and statement.op.collective and statement.op != Op.SYNC_CUBE


class JumpRoutes:
    def __init__(self, program: Program, ranges: Ranges | None) -> None:
        """With `ranges`, it also plans the votes of planes of 32 lanes."""
        self.falling_through: set[Jump] = set()
        """The jumps that arrive by running off the end of their block."""
        self.breakable: set[Construct] = set()
        """The constructs that `break` leaves: every loop, and those printed in a `switch`."""
        self.votes_before: set[Construct] = set()
        """The branches and loops whose condition decides the lanes of a plane operation inside."""
        self.votes_after: set[Construct] = set()
        """The constructs from which lanes may jump past a plane operation."""
        self._owners: dict[Label, Construct] = {}
        self._cooperating: set[Statement] = set()
        if ranges is not None and self._find_plane_operations([program.root]):
            self._find_votes(program.root.body, Lanes(program, ranges))
        self._route(program.root.body, program.root.end)

    def _find_plane_operations(self, block: Block) -> bool:
        for statement in block:
            inside = [self._find_plane_operations(inner) for inner in blocks_of(statement)]
            if any(inside) or is_plane_operation(statement):
                self._cooperating.add(statement)
        return not self._cooperating.isdisjoint(block)

    def _find_votes(self, block: Block, lanes: Lanes) -> None:
        needed_later = False
        for statement in reversed(block):
            if isinstance(statement, Construct):
                if needed_later and lanes.has_divergent_exit(statement):
                    self.votes_after.add(statement)
                if statement in self._cooperating:
                    if _diverges(statement, lanes):
                        self.votes_before.add(statement)
                    for inner in blocks_of(statement):
                        self._find_votes(inner, lanes)
            needed_later |= statement in self._cooperating

    def _route(self, block: Block, next_label: Label | None) -> None:
        """`next_label` is where running off the end of `block` arrives."""
        for statement in block:
            if isinstance(statement, Jump):
                owner = self._owners.get(statement.label)
                if statement.label is next_label:
                    self.falling_through.add(statement)
                elif owner is not None:
                    self.breakable.add(owner)
            elif isinstance(statement, Loop):
                self.breakable.add(statement)
                self._route(statement.body, statement.head)
            elif isinstance(statement, Construct):
                self._owners[statement.end] = statement
                if statement in self.votes_after:
                    self.breakable.add(statement)
                # A construct that stands last never completes, so its end is its block's.
                after = next_label if statement is block[-1] else statement.end
                for inner in blocks_of(statement):
                    self._route(inner, after)


def _diverges(construct: Construct, lanes: Lanes) -> bool:
    if isinstance(construct, Loop):
        return bool(lanes.escapes.get(construct))
    return not all(map(lanes.is_uniform, construct.args))
