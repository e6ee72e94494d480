"""Load once for a row what each of its units would load alike, such as `x[i]` at `(i, j)`.

Units run in no order, so all may load before any stores, even if the arrays overlap. Only a unit's
own earlier stores are in the way. Each load leaves its check behind, for `partition_loops`.

Needs accesses that still have their bounds.
"""

from __future__ import annotations

from cubelet.ir import WRITES, Access, Block, Builder, Loop, Op, Program, Space, Value, walk
from cubelet.ir.rewrite import substitute
from cubelet.passes.addresses import Addresses
from cubelet.passes.invariants import Invariants
from cubelet.passes.registers import load_if_in_bounds

_MOST_LOADS = 16
"""More would only move from the array to the stack."""


def hoist_row_loads(program: Program, steps: Loop) -> Block:
    """`steps` is the loop over a row's planes. Gives the statements to run before it."""
    b, addresses, written = Builder(program, []), Addresses(program), program.written()
    invariants = Invariants(steps, b)
    accesses = [s for s in walk(steps.body) if isinstance(s, Access)]
    looped = {inner for s in walk(steps.body) if isinstance(s, Loop) for inner in walk(s.body)}
    loaded: dict[Value, Value] = {}
    stored = set()
    for access in accesses:
        if access.op in WRITES:
            stored.add(access.buffer)
        elif (
            access.op is Op.LOAD
            and access.buffer.space is Space.GLOBAL
            and access.rank
            and len(loaded) < _MOST_LOADS
            and access not in looped
            # Units that watch an element, to save themselves an update of it, should see it change.
            and access.buffer not in written
            and all(map(invariants.is_invariant, [access.offset, *access.reported]))
            and not any(addresses.may_overlap(access.buffer, other) for other in stored)
        ):
            b.location = access.location
            loaded.update(zip(access.results, load_if_in_bounds(access, invariants), strict=True))
            access.op, access.results = Op.CHECK, []
    substitute(steps.body, loaded)
    return b.block
