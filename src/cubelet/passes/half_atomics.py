"""Turn each atomic sum of halves into a loop around a compare-and-swap.

Afterwards a back end needs no arithmetic on `f16` or `bf16`, and the casts are lowered as usual.
"""

from __future__ import annotations

from cubelet.dtypes import f32
from cubelet.ir import Access, Builder, Op, Program, Statement, Value
from cubelet.ir.exchange import update_by_exchange
from cubelet.ir.rewrite import rewrite

_SUMS = {Op.ATOMIC_ADD: Op.ADD, Op.ATOMIC_SUB: Op.SUB}


def lower_half_atomics(program: Program) -> Program:
    def rule(b: Builder, access: Statement) -> list[Value] | None:
        if not (isinstance(access, Access) and access.op in _SUMS and access.buffer.type.is_half):
            return None
        op, operand = _SUMS[access.op], b.cast(access.operands[0], f32)

        def change(old: Value) -> Value:
            return b.cast(b.op(op, b.cast(old, f32), operand), old.type)

        return [update_by_exchange(b, access, change)]

    has_halves = any(buffer.type.is_half for buffer in program.buffers)
    return rewrite(program, rule) if has_halves else program
