"""The program behind `abi.PLAN`, which the pool runs before each launch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from cubelet.backends.cpu import abi
from cubelet.backends.cpu.mapping import Mapping
from cubelet.backends.cpu.passes.steps import Rows
from cubelet.dtypes import i64
from cubelet.ir import Buffer, Builder, Op, Parameter, Program, Scope, Space, Value
from cubelet.passes.forall import product

_SHORTEST_ROW_BITS = 3


def plan_program(
    kernel: Program, mapping: Mapping, apart: Iterable[tuple[Buffer, Buffer]]
) -> tuple[Program, dict[Value, int]]:
    """`kernel` is not laid out. Gives the slot of each parameter that is added."""
    out = Buffer("plan", i64, Space.GLOBAL)
    program = replace(kernel, root=Scope(), buffers=[out], parameters=kernel.parameters[:])
    program.forall, program.apart = None, frozenset()
    b = Builder(program)
    slots: dict[Value, int] = {}

    def read(slot: int) -> Value:
        value = Value(i64)
        slots[value] = slot
        program.parameters.append(Parameter("slot", value))
        return value

    def bit_length(value: Value, most: int) -> Value:
        bits = b.op(Op.SUB, b.index(64), b.op(Op.LEADING_ZEROS, value))
        return b.op(Op.MIN, bits, b.index(most))

    def span(buffer: Buffer) -> tuple[Value, Value]:
        """Its first byte, and the one past its last."""
        low = read(abi.FIRST_ARRAY_SLOT + kernel.arguments.index(buffer))
        size = b.index(buffer.type.itemsize)
        high = b.op(Op.ADD, low, size)
        for extent, stride in buffer.axes or ():
            reach = product(b, [b.op(Op.SUB, extent, b.index(1)), stride, size])
            low = b.op(Op.ADD, low, b.op(Op.MIN, reach, b.index(0)))
            high = b.op(Op.ADD, high, b.op(Op.MAX, reach, b.index(0)))
        return low, high

    size_class: Value = b.index(0)
    if mapping.axis is None:
        steps = product(b, [read(abi.COUNT_SLOT + axis) for axis in range(3)])
    else:
        rows = Rows(b, kernel, mapping)
        steps = b.op(Op.MUL, rows.count, rows.planes)
        units = bit_length(b.op(Op.MUL, rows.count, rows.length), abi.UNIT_CLASSES - 1)
        row = bit_length(
            b.op(Op.SHR, rows.length, b.index(_SHORTEST_ROW_BITS)), abi.ROW_CLASSES - 1
        )
        size_class = b.op(Op.ADD, b.op(Op.MUL, units, b.index(abi.ROW_CLASSES)), row)
    pairs = sorted(sorted(map(kernel.arguments.index, pair)) for pair in apart)
    spans = {k: span(kernel.arguments[k]) for k in sorted({k for pair in pairs for k in pair})}
    for (low, high), (other_low, other_high) in ((spans[i], spans[j]) for i, j in pairs):
        overlap = b.op(Op.AND, b.op(Op.LT, low, other_high), b.op(Op.LT, other_low, high))
        steps = b.op(Op.SELECT, overlap, b.index(-1), steps)
    b.access(Op.STORE, out, b.index(0), operands=[steps, size_class])
    b.jump(program.root.end)
    return program, slots
