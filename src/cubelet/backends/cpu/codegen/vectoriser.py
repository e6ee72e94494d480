"""Keep from LLVM's loop vectoriser the loops that it would never finish with.

It asks whether a value is the same in every iteration by following every path to its operands, with
no memory of those it has seen. Only values that come from a load are still inside the loop by then.
"""

from __future__ import annotations

from cubelet.ir import Access, Builder, If, Inst, Jump, Loop, Op, Program, Value, walk
from cubelet.passes.invariants import Invariants

_MOST_PATHS = 100_000
_EXTREMUM_READS = 3
"""How often `min` and `max` read an operand, with their test for NaN."""


def may_vectorise(program: Program, loop: Loop) -> bool:
    statements = list(walk(loop.body))
    if any(isinstance(statement, Loop) for statement in statements):
        return True  # It looks only at innermost loops.
    invariants = Invariants(loop, Builder(program, []))
    paths: dict[Value, int] = {}
    """For each value that no iteration changes, how many paths lead from it to a load."""

    def count(values: list[Value]) -> int | None:
        is_same = all(value in paths or invariants.is_invariant(value) for value in values)
        return sum(paths.get(value, 0) for value in values) if is_same else None

    for statement in statements:
        if isinstance(statement, If):
            paths.update(dict.fromkeys(statement.end.values, count(statement.args) or 0))
        elif isinstance(statement, Jump):
            for value, arg in zip(statement.label.values, statement.args, strict=True):
                if value in paths and (found := count([arg])) is not None:
                    paths[value] += found
        elif isinstance(statement, Access):
            if (found := count([statement.offset])) is not None:
                paths.update(dict.fromkeys(statement.results, found + 1))
        elif isinstance(statement, Inst) and (found := count(statement.args)) is not None:
            reads = _EXTREMUM_READS if statement.op in (Op.MIN, Op.MAX) else 1
            paths.update(dict.fromkeys(statement.results, found * reads))
    return max(paths.values(), default=0) <= _MOST_PATHS
