"""Choose the form of each `+=` and `-=` on an argument under `forall`.

Needs a program fresh from the front end. Afterwards there is no `Update`: an array's are all plain
loads and stores if each element is provably one unit's, and otherwise all atomic. `Program.apart`
then says what the proof assumes of the arrays.

Every device runs the outcome, so the race detector of `sim` tests the proof.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cubelet.errors import warn
from cubelet.ir import (
    ATOMICS,
    Access,
    Buffer,
    Builder,
    If,
    Loop,
    Op,
    Program,
    Statement,
    TargetProperties,
    Update,
    Value,
    const,
    walk,
)
from cubelet.ir.rewrite import rewrite
from cubelet.passes.bounds_checks import check_of
from cubelet.passes.ownership import Ownership


def resolve_updates(program: Program, target: TargetProperties, overlapping: bool) -> None:
    """With `overlapping`, any arrays may share elements."""
    updates: defaultdict[Buffer, list[Update]] = defaultdict(list)
    atomics: set[Access] = set()
    for statement in program.statements():
        if isinstance(statement, Update):
            updates[statement.load.buffer].append(statement)
        elif isinstance(statement, Access) and statement.op in ATOMICS:
            atomics.add(statement)
    if not updates:
        return
    atomics.difference_update(s for us in updates.values() for u in us for s in walk(u.orelse))
    explicit = {access.buffer for access in atomics}

    ownership = Ownership(program)
    preamble = Builder(program, [])
    plain: dict[Buffer, Value | bool] = {}
    owned = []
    for buffer, its_updates in updates.items():
        needs = None if overlapping or buffer in explicit else ownership.conditions(its_updates)
        if needs is not None:
            owned.append(buffer)
        plain[buffer] = needs is not None
        if needs != [] and buffer.type.bits > target.atomic_bits:
            plain[buffer] = True
            _warn_of_lost_updates(program, its_updates[0])
        elif needs:
            numbers = [ownership.polynomials.emit(preamble, need) for need in needs]
            for number in numbers[1:]:
                numbers[0] = preamble.op(Op.MIN, numbers[0], number)
            plain[buffer] = preamble.op(Op.GE, numbers[0], preamble.index(0))

    places = {buffer: place for place, buffer in enumerate(program.arguments)}
    pairs = {(a, b) for a in owned for b in [*updates, *explicit] if b in places}
    if not overlapping:
        pairs |= {(a, b) for a, b in _neighbours_in_loops(program) if a is not b and b in places}
    program.apart |= frozenset((min(p), max(p)) for p in ((places[a], places[b]) for a, b in pairs))
    atomic = [buffer for buffer in updates if plain[buffer] is not True and buffer not in explicit]
    program.updated = frozenset(places[buffer] for buffer in atomic)
    program.root.body[:0] = preamble.block
    _choose(program, {u: plain[buffer] for buffer, us in updates.items() for u in us})


def _neighbours_in_loops(program: Program) -> set[tuple[Buffer, Buffer]]:
    """Each array that a loop updates, with the others there. If apart, a register can hold it."""
    pairs = set()
    for loop in program.statements():
        if isinstance(loop, Loop):
            inside = list(walk(loop.body))
            updated = {s.load.buffer for s in inside if isinstance(s, Update)}
            used = {s.buffer for s in inside if isinstance(s, Access)}
            pairs |= {(a, b) for a in updated for b in used}
    return pairs


def _warn_of_lost_updates(program: Program, update: Update) -> None:
    buffer = update.load.buffer
    warn(
        f"This device has no atomics on {buffer.type}, so if two units update one element of "
        f"{buffer.name}, one update may be lost.\nUse a 32-bit array.",
        update.location,
        program.name,
    )


def _choose(program: Program, plain: dict[Update, Value | bool]) -> None:
    loads = {update.load: choice for update, choice in plain.items()}

    def rule(b: Builder, statement: Statement) -> Sequence[Value] | None:
        if isinstance(statement, Update):
            choice = plain[statement]
            if isinstance(choice, bool):
                b.block += (statement.then if choice else statement.orelse)[:-1]
            else:
                sides = statement.then, statement.orelse
                b.block.append(If([choice], *sides, statement.end, statement.location))
            return []
        if not isinstance(statement, Access) or (choice := loads.get(statement, True)) is True:
            return None
        # The atomic form needs no load, but a bad index must fault before the operand is computed.
        load, buffer = statement, statement.buffer
        check = check_of(load)
        zeros = [const(buffer.type, 0)] * load.width
        if choice is False:
            b.block.append(check)
            return zeros
        branch = b.branch(choice, [buffer.type] * load.width)
        for side, access, values in ((branch.then, load, None), (branch.orelse, check, zeros)):
            with b.inside(side):
                side.append(access)
                b.jump(branch.end, values or load.results)
        return branch.end.values

    rewrite(program, rule)
