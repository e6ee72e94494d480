"""Show the compilers that every unit of a cube reaches each barrier.

The kernel was checked for that. But a condition that comes back from the log, or that stands for
several jumps, no longer looks the same in every unit. Here the first unit passes it to the rest.
"""

from __future__ import annotations

from cubelet.autodiff.transform.exits import exit_test
from cubelet.ir import Buffer, Builder, If, Loop, Op, Program, Space, Statement, Value, walk
from cubelet.ir.rewrite import rewrite
from cubelet.passes.uniformity import Uniformity, is_barrier


def agree_on_barriers(program: Program) -> Program:
    """Needs single exits."""
    constructs = [s for s in program.statements() if isinstance(s, (If, Loop))]
    around = [s for s in constructs if any(map(is_barrier, walk([s])))]
    if not around:
        return program
    deciding = {*around, *(exit_test(s) for s in around if isinstance(s, Loop))}
    uniformity, cell = (
        Uniformity(program),
        Buffer("a condition", program.index_type, Space.SHARED, 1),
    )

    def agreed(b: Builder, value: Value) -> Value:
        if uniformity.is_uniform(value):
            return value
        if cell not in program.buffers:
            program.buffers.append(cell)
        with b.when(b.op(Op.EQ, b.op(Op.UNIT_POS), b.index(0))):
            b.access(Op.STORE, cell, b.index(0), operands=[b.cast(value, cell.type)])
        b.effect(Op.SYNC_CUBE)
        (common,) = b.access(Op.LOAD, cell, b.index(0))
        b.effect(Op.SYNC_CUBE)
        return b.cast(common, value.type)

    def rule(b: Builder, s: Statement) -> None:
        if s in deciding:
            count = len(s.span) if isinstance(s, Loop) else 1
            s.args[:count] = [agreed(b, arg) for arg in s.args[:count]]

    return rewrite(program, rule)
