"""Constant memory: what a tuple of numbers becomes when it is indexed at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cubelet.dtypes import DType, u32
from cubelet.errors import KernelCompileError
from cubelet.ir import Buffer, Op, Space
from cubelet.language.context import emitter
from cubelet.language.guards import same
from cubelet.language.indexing import number, report_true_indices, to_position
from cubelet.language.scalar import Constant, Scalar, cast


def constant_buffer(dtype: DType, numbers: Sequence[Any]) -> Buffer:
    """A table of these numbers, shared with an earlier one that holds the same."""
    buffers = emitter().program.buffers
    data = tuple(cast(item, dtype).known() for item in numbers)
    for buffer in buffers:
        if buffer.space is Space.CONSTANT and buffer.type is dtype and same(buffer.data, data):
            return buffer
    buffers.append(Buffer("the table", dtype, Space.CONSTANT, len(data), data))
    return buffers[-1]


def checked_index(index: Any, length: int, name: str) -> int | Scalar:
    """An index into `length` values that are not in memory, checked now or at run time."""
    value = to_position(index)
    if isinstance(index, Scalar) and not isinstance(index, Constant):
        # A check names a buffer, though it touches none.
        bounds = [(value, number(length))]
        emitter().access(Op.CHECK, constant_buffer(u32, [0]), number(0), bounds, name=name)
        report_true_indices(bounds)
        return Scalar(value)
    if not -length <= int(index) < length:
        raise KernelCompileError(f"Index {index} is out of bounds for {name} of length {length}.")
    return int(index) % length
