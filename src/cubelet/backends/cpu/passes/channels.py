"""Let one lane run all of a pixel's channels: a `forall`'s last axis, where it is fixed and short.

Otherwise neighbouring lanes take neighbouring channels, and an index such as `[2 * x, c]` or `[c]`
is a gather. Here each channel is a copy of the body, in which lanes follow the pixels at a constant
stride, and `coalesce_accesses` merges the copies' accesses.
"""

from __future__ import annotations

from dataclasses import replace

from cubelet.ir import Builder, Const, Op, Program, Scope, Value
from cubelet.ir.program import Forall
from cubelet.ir.rewrite import Copier
from cubelet.passes.simplify import simplify

_MOST_STATEMENTS = 400
"""In all the copies together."""


def unroll_channels(program: Program, axis: int | None) -> Program:
    """The program to lay out for lanes that follow `axis`. The one given is left as it is."""
    forall = program.forall
    if forall is None or axis != len(forall.shape) - 2:
        return program
    channels = forall.shape[-1]
    size = sum(1 for _ in program.statements())
    if not isinstance(channels, Const) or channels.value * size > _MOST_STATEMENTS:
        return program
    index = forall.index[:-1]
    pixel = Value(program.index_type) if axis else index[0]
    pixels = Forall(forall.shape[:-1], index, pixel, forall.location)
    unrolled = replace(program, root=Scope(), forall=pixels)
    b = Builder(unrolled)
    b.location = forall.location
    for channel in map(b.index, range(channels.value)):
        position = b.op(Op.ADD, b.op(Op.MUL, pixel, channels), channel)
        copier = Copier({forall.index[-1]: channel, forall.position: position})
        b.block.append(copier.statement(program.root))
    b.jump(unrolled.root.end)
    return simplify(unrolled)
