"""Find the loops whose adjoints may run forwards, and the stores whose gradients need no clearing.

Compilers and caches both do better on a loop that counts up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from cubelet.autodiff.transform.activity import Activity
from cubelet.autodiff.transform.exits import exit_test
from cubelet.ir import WRITES, Access, Buffer, Inst, Loop, Op, Product, Program, results_of, walk
from cubelet.passes.polynomials import Polynomials


class Orders:
    def __init__(self, program: Program, activity: Activity, known: Polynomials) -> None:
        self._program, self._activity, self._known = program, activity, known

    def commutes(self, loop: Loop, has_adjoint: Callable[[Access], bool]) -> bool:
        """Whether the adjoints of its iterations' accesses may come in any order."""
        statements = list(walk(loop.body))
        if loop.counter is None or exit_test(loop):
            return False
        if any(isinstance(s, Inst) and s.op.collective for s in statements):
            return False
        groups: defaultdict[frozenset[Buffer], list[Access]] = defaultdict(list)
        for s in statements:
            if isinstance(s, Access) and has_adjoint(s):
                groups[frozenset(self._activity.aliases[s.buffer])].append(s)
        return all(
            {a.op for a in group} in ({Op.LOAD}, {Op.ATOMIC_ADD}) or self._move_on(group, loop)
            for group in groups.values()
        )

    def is_only_write(self, store: Access) -> bool:
        """Whether a unit makes this store once for an element, and does nothing else to it."""
        statements = list(self._program.statements())
        aliases = self._activity.aliases[store.buffer]
        others = [s for s in statements if isinstance(s, Access) and s.buffer in aliases]
        loops = [s for s in statements if isinstance(s, Loop) and store in walk(s.body)]
        if any(s is not store and (s.op in WRITES or s.results) for s in others):
            return False
        if any(isinstance(s, Product) and not aliases.isdisjoint(s.buffers) for s in statements):
            return False
        return not loops or (len(loops) == 1 and self._move_on([store], loops[0]))

    def _move_on(self, accesses: list[Access], loop: Loop) -> bool:
        """Whether they share one offset, which each iteration takes to elements of its own."""
        known, first = self._known, accesses[0]
        offset = known.of(first.offset)
        if loop.counter is None or any(
            a.buffer is not first.buffer or known.of(a.offset) != offset for a in accesses
        ):
            return False
        inside = {*loop.head.values, loop.counter}
        for s in walk(loop.body):
            inside.update(results_of(s), s.head.values if isinstance(s, Loop) else ())
            inside.update([s.counter] if isinstance(s, Loop) and s.counter else ())
        counts = known.of(loop.counter).variables - known.of(loop.span[0]).variables
        counts = {n for n in counts if known.variables[n].value is None}
        if len(counts) != 1:
            return False
        step, rest = offset.split(*counts)
        held = {known.variables[n].value for n in rest.variables}
        is_fixed = held.isdisjoint(inside) and (None not in held or not _has_loops(loop))
        return is_fixed and abs(step.constant or 0) >= max(a.width for a in accesses)


def _has_loops(loop: Loop) -> bool:
    return any(isinstance(s, Loop) for s in walk(loop.body))
