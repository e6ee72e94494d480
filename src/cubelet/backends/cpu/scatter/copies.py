"""Private copies of the arrays that a launch scatters to, one for each thread but the caller."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from cubelet.backends.cpu import abi
from cubelet.backends.cpu.packing import PackedLaunch
from cubelet.dtypes import DType, ExecutionMode, i64, integer_type
from cubelet.ir import (
    Buffer,
    Builder,
    Const,
    Forall,
    Op,
    Parameter,
    Program,
    Space,
    Value,
    bits_of,
    const,
)
from cubelet.passes.forall import FORALL_CUBE_DIM, go_on_if

Merge = Callable[[int, int, int], None]
"""Takes the address of an array, that of a copy, and the number of elements."""
_GAP_BYTES = 128
"""The padding between two copies, so that they share no cache line."""


class PrivateCopies:
    def __init__(self, launch: PackedLaunch, operations: Mapping[int, Op], threads: int) -> None:
        """`operations` says how each argument's copies are merged."""
        self._parts = []
        packed = np.frombuffer(launch.data * threads, np.int64).reshape(threads, -1).copy()
        for (place, op), (low, high) in zip(
            operations.items(), launch.spans([*operations]), strict=True
        ):
            dtype = launch.format.arguments[place].type
            count = (high - low) // dtype.itemsize
            shape = threads - 1, count + _GAP_BYTES // dtype.itemsize
            copies = np.full(shape, identity(op, dtype).value, dtype.dtype)
            addresses = range(copies.ctypes.data, 1 << 63, copies.strides[0])[: threads - 1]
            packed[1:, abi.FIRST_ARRAY_SLOT + place] += [address - low for address in addresses]
            self._parts.append((op, dtype, low, addresses, count, copies))
        self.packed = packed.tobytes()
        """The packed arguments of each thread, end to end."""

    def merge(self, find: Callable[[Op, DType], Merge]) -> None:
        for op, dtype, array, addresses, count, _ in self._parts:
            for address in addresses:
                find(op, dtype)(array, address, count)


def identity(op: Op, dtype: DType) -> Const:
    if op in (Op.MIN, Op.MAX):
        extreme = math.inf if dtype.is_float else dtype.max if op is Op.MIN else -dtype.min
        return const(dtype, extreme if op is Op.MIN else -extreme)
    return const(dtype, -1 if op is Op.AND else -0.0 if dtype.is_float else 0)


def merge_program(op: Op, dtype: DType) -> Program:
    """Merges a copy into an array. An element that no unit touched may be another thread's."""
    buffers = [Buffer(name, dtype, Space.GLOBAL) for name in ("array", "copy")]
    count, index = Value(i64), Value(i64)
    program = Program(
        "merge", (FORALL_CUBE_DIM, 1, 1), mode=ExecutionMode.UNCHECKED, buffers=buffers
    )
    program.parameters = [Parameter("count", count, (0, program.address_type.limit))]
    program.forall = Forall((count,), (index,), index)
    b, word = Builder(program), integer_type(dtype.bits, signed=False)
    (part,) = b.access(Op.LOAD, buffers[1], index)
    untouched = const(word, bits_of(identity(op, dtype)))
    go_on_if(b, b.op(Op.NE, b.op(Op.BITCAST, part, to=word), untouched), program.root.end)
    (whole,) = b.access(Op.LOAD, buffers[0], index)
    b.access(Op.STORE, buffers[0], index, operands=[b.op(op, whole, part)])
    b.jump(program.root.end)
    return program
