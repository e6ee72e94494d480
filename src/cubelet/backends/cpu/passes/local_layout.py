"""Lay each local array out as `[element][lane]`, so that a uniform index is one vector.

Needs a program that runs one plane at a time. Afterwards a local buffer belongs to the whole plane,
and each access covers one element.
"""

from __future__ import annotations

import dataclasses

from cubelet.ir import Access, Builder, Op, Program, Space, Statement, Value
from cubelet.ir.rewrite import rewrite


def interleave_local_memory(program: Program, lanes: int) -> Program:
    widened = {
        buffer: dataclasses.replace(buffer, length=buffer.length * lanes)
        for buffer in program.buffers_in(Space.LOCAL)
    }
    if not widened or lanes == 1:
        return program
    program.buffers = [widened.get(buffer, buffer) for buffer in program.buffers]

    def rule(b: Builder, access: Statement) -> list[Value] | None:
        if not isinstance(access, Access) or access.buffer not in widened:
            return None
        row = b.op(Op.MUL, access.offset, b.index(lanes))
        first = b.op(Op.ADD, row, b.op(Op.UNIT_POS_PLANE))
        bounds, results = access.reported, []
        for k in range(access.width):
            args = [b.op(Op.ADD, first, b.index(k * lanes)), *bounds, *access.operands[k : k + 1]]
            loaded = [Value(result.type) for result in access.results[k : k + 1]]
            buffer = widened[access.buffer]
            b.block.append(dataclasses.replace(access, buffer=buffer, args=args, results=loaded))
            results += loaded
        return results

    return rewrite(program, rule)
