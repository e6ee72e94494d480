"""Which values are the same across a cube, and the check that every unit reaches each barrier."""

from __future__ import annotations

from cubelet.errors import KernelCompileError
from cubelet.ir import Access, Inst, Loop, Op, Product, Program, Space, Statement, Value
from cubelet.passes.divergence import Divergence, DivergenceCause

_PER_UNIT = frozenset({Op.UNIT_POS, Op.UNIT_POS_PLANE, Op.PLANE_POS})


class Uniformity(Divergence[bool]):
    varying = False

    def of(self, value: Value) -> bool:
        return self.shapes.get(value, True)

    def is_uniform(self, value: Value) -> bool:
        return self.of(value)

    def _result(self, statement: Inst | Access) -> bool:
        if isinstance(statement, Access):
            same = statement.op is Op.LOAD and statement.buffer.space is not Space.LOCAL
        else:
            same = statement.op.pure and statement.op not in _PER_UNIT
        return same and all(map(self.of, statement.args))

    def _counter(self, start: Value, step: Value) -> bool:
        return self.of(start) and self.of(step)

    def _join(self, a: bool, b: bool) -> bool:
        return a and b


def is_barrier(statement: Statement) -> bool:
    return isinstance(statement, Inst) and statement.op is Op.SYNC_CUBE


def check_barriers(program: Program) -> None:
    """Refuse a `sync_cube` that some units of a cube might not reach, and a product of views
    that they might not agree on."""
    barriers = list(filter(is_barrier, program.statements()))
    if not barriers:
        return
    uniformity = Uniformity(program)
    divergent = uniformity.divergent
    for barrier in barriers:
        if barrier in divergent:
            raise KernelCompileError(
                _explain(divergent[barrier], program), barrier.location, program.name
            )
    for product in program.statements():
        if isinstance(product, Product) and not all(map(uniformity.of, product.args)):
            raise KernelCompileError(
                "The whole cube computes one cube_matmul, but these arguments can differ from unit "
                "to unit.\nCut its views with constants, scalar arguments, shapes, CUBE_*, cube "
                "collectives, and loads at such indices.",
                product.location,
                program.name,
            )


def _explain(cause: DivergenceCause, program: Program) -> str:
    decision, jump = cause.decision, cause.jump
    what = "the loop's range" if isinstance(decision, Loop) else "the condition"
    reason = f"{what} {_at(decision)} can differ from unit to unit"
    if jump is not None and _at(jump) != _at(decision):
        verb = "return" if jump.label is program.root.end else "leave early"
        reason = f"some {verb} {_at(jump)}, because {reason}"
    excerpt = f":\n{decision.location.excerpt()}" if decision.location else "."
    return (
        f"Every unit of a cube must reach this barrier, but {reason}{excerpt}\n"
        "Guard the work with `if`, and keep the barrier outside it. A condition around a barrier "
        "may use constants, scalar arguments, shapes, CUBE_*, cube collectives, and loads at "
        "such indices."
    )


def _at(statement: Statement) -> str:
    location = statement.location
    return f"at line {location.line} ({location})" if location else "above"
