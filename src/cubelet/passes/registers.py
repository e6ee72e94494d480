"""Keep in a register each element that a loop reads or updates at an index that it never changes.

Needs `simplify`. The element is loaded before the loop if it is in bounds, and stored after it if
the loop changed it. Each access leaves its check behind, so the same launches fault, with the same
error. Nothing else in the loop may reach the element: see `Program.apart`.

Where `+=` has become atomic, the register holds the sum of the operands, and one atomic adds that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from cubelet.dtypes import bool_
from cubelet.ir import (
    WRITES,
    Access,
    Block,
    Builder,
    Construct,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Program,
    Space,
    Value,
    blocks_of,
    const,
    exits_of,
    labels_of,
    walk,
)
from cubelet.passes.addresses import Addresses
from cubelet.passes.invariants import Invariants
from cubelet.passes.loads import BARRIERS, merge_loads

_MOST_ELEMENTS = 16
"""For one loop. More would only move from the array to the stack."""
_SUMS = {Op.ATOMIC_ADD: Op.ADD, Op.ATOMIC_SUB: Op.SUB}


def keep_in_registers(program: Program) -> Program:
    promoter = _Promoter(program)
    promoter.block(program.root.body)
    return merge_loads(program) if promoter.has_changed else program


class _Promoter:
    def __init__(self, program: Program) -> None:
        self.builder = Builder(program)
        self.addresses = Addresses(program)
        self.has_changed = False
        self.updated = {program.arguments[place] for place in program.updated}

    def block(self, block: Block) -> None:
        statements = block[:]
        block.clear()
        for statement in statements:
            after: Block = []
            if isinstance(statement, Loop):
                self.loop(statement, block, after)
            for inner in blocks_of(statement):
                self.block(inner)
            block += [statement, *after]

    def loop(self, loop: Loop, before: Block, after: Block) -> None:
        inside = list(walk(loop.body))
        if any(isinstance(s, Inst) and s.op in BARRIERS for s in inside):
            return
        invariants = Invariants(loop, self.builder)
        accesses = [s for s in inside if isinstance(s, Access) and s.op is not Op.CHECK]
        writes = [access for access in accesses if access.op in WRITES]
        sums = {a for a in writes if a.op in _SUMS and a.buffer in self.updated}
        groups: defaultdict[object, list[Access]] = defaultdict(list)
        for access in accesses:
            plain = access.op in (Op.LOAD, Op.STORE) and access.buffer.space is Space.GLOBAL
            is_sum = access in sums and not access.buffer.type.is_half
            if (plain or is_sum) and all(
                map(invariants.is_invariant, [access.offset, *access.reported])
            ):
                place = self.addresses.of(access.offset), self.addresses.bounds_of(access)
                groups[access.buffer, place, access.width, is_sum].append(access)
        # A changed element is stored after the loop, so every exit must lead there.
        exits = set(exits_of(loop.body)) - {loop.head}
        ends_plainly = exits <= {loop.end} and bool(exits or loop.counter)
        replaced: dict[Value, Value] = {}
        for group in list(groups.values())[:_MOST_ELEMENTS]:
            changes = any(access.op in WRITES for access in group)
            if all(access.op is Op.STORE for access in group) or (changes and not ends_plainly):
                continue
            others = set(accesses if changes else writes).difference(group)
            if group[0] in sums:  # Sums may pass one another, if their elements have one type.
                others -= {other for other in sums if other.buffer.type is group[0].buffer.type}
            if not any(self.addresses.may_meet(group[0], other) for other in others):
                self.builder.block, self.builder.location = before, group[0].location
                self.promote(loop, group, invariants, after, replaced)
                self.has_changed = True
        for statement in walk(loop.body) if replaced else ():
            statement.args = [_latest(arg, replaced) for arg in statement.args]

    def promote(
        self,
        loop: Loop,
        group: list[Access],
        invariants: Invariants,
        after: Block,
        replaced: dict[Value, Value],
    ) -> None:
        b, buffer, width = self.builder, group[0].buffer, group[0].width
        is_sum = group[0].op in _SUMS
        nothing: list[Value] = [const(buffer.type, -0.0)] * width
        element = nothing if is_sum else load_if_in_bounds(group[0], invariants)
        offset, inside = invariants.hoisted(group[0].offset), _is_in_bounds(group[0], invariants)
        rewriter = _StateRewriter(b, group, replaced)
        *element, changed = rewriter.construct(loop, [*element, const(bool_, False)])
        if rewriter.stores:
            with b.inside(after), _when(b, b.op(Op.AND, inside, changed), []) as end:
                b.access(Op.ATOMIC_ADD if is_sum else Op.STORE, buffer, offset, operands=element)
                b.jump(end)


def load_if_in_bounds(access: Access, invariants: Invariants) -> list[Value]:
    """Before a loop, the element that an access inside it reaches, or zeros if there is none."""
    b, offset = invariants.builder, invariants.hoisted(access.offset)
    zeros = [const(access.buffer.type, 0)] * access.width
    with _when(b, _is_in_bounds(access, invariants), zeros) as end:
        b.jump(end, b.access(Op.LOAD, access.buffer, offset, width=access.width))
    return end.values


def _is_in_bounds(access: Access, invariants: Invariants) -> Value:
    b = invariants.builder
    tests: list[Value] = [const(bool_, True)]
    for index, extent in access.bounds:
        index, extent = invariants.hoisted(index), invariants.hoisted(extent)
        tests += [b.op(Op.GE, index, b.index(0)), b.op(Op.LT, index, extent)]
    return reduce(partial(b.op, Op.AND), tests)


def _latest(value: Value, replaced: dict[Value, Value]) -> Value:
    while value in replaced:
        value = replaced[value]
    return value


@contextmanager
def _when(b: Builder, condition: Value, otherwise: Sequence[Value]) -> Iterator[Label]:
    branch = b.branch(condition, [value.type for value in otherwise])
    with b.inside(branch.orelse):
        b.jump(branch.end, otherwise)
    with b.inside(branch.then):
        yield branch.end


class _StateRewriter:
    """Passes the *state*, an element's components and whether it has changed, along each path."""

    def __init__(self, builder: Builder, group: list[Access], replaced: dict[Value, Value]) -> None:
        self.builder = builder
        self.group = set(group)
        self.stores = {access for access in group if access.op in WRITES}
        self.replaced = replaced
        self.extended_labels: set[Label] = set()

    def construct(self, construct: Construct, state: list[Value]) -> list[Value]:
        """Gives the state after it."""
        entry = after = state
        if self.stores and not self.stores.isdisjoint(walk([construct])):
            for label in labels_of(construct):
                label.values += [Value(value.type) for value in state]
                self.extended_labels.add(label)
            after = construct.end.values[-len(state) :]
            if isinstance(construct, Loop):
                construct.args += state
                entry = construct.head.values[-len(state) :]
        for block in blocks_of(construct):
            self.block(block, entry)
        return after

    def block(self, block: Block, state: list[Value]) -> None:
        statements = block[:]
        block.clear()
        for statement in statements:
            if isinstance(statement, Access):
                if statement in self.group:
                    with self.builder.inside(block):
                        state = self.access(statement, state)
            elif isinstance(statement, Jump):
                if statement.label in self.extended_labels:
                    statement.args += state
            elif not isinstance(statement, Inst):
                state = self.construct(statement, state)
            block.append(statement)

    def access(self, access: Access, state: list[Value]) -> list[Value]:
        if access.op is Op.LOAD:
            self.replaced.update(zip(access.results, state, strict=False))
        elif access.op is Op.STORE:
            state = [*access.operands, const(bool_, True)]
        else:
            total = self.builder.op(_SUMS[access.op], state[0], access.operands[0])
            state = [total, const(bool_, True)]
        access.args = [access.offset, *access.reported]
        access.op, access.results = Op.CHECK, []
        return state
