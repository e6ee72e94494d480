"""Constant memory: a captured NumPy array, or a tuple of numbers that is indexed at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cubelet.dtypes import DType, as_dtype, i32, u32
from cubelet.errors import KernelCompileError
from cubelet.ir import Buffer, Op, Space, Value
from cubelet.language.context import current, emitter
from cubelet.language.guards import same
from cubelet.language.indexing import index_const, report_true_indices, to_position
from cubelet.language.scalar import Constant, Scalar, cast

MAX_TABLE = 4096


def constant_buffer(dtype: DType, numbers: Sequence[Any]) -> Buffer:
    """A table of these numbers, shared with an earlier one that holds the same."""
    return _shared_buffer(dtype, tuple(cast(item, dtype).known() for item in numbers))


def captured_table(array: np.ndarray[Any, Any]) -> tuple[Buffer, tuple[int, ...]]:
    """The buffer and the shape of a NumPy array from outside the kernel, which is then guarded."""
    # A masked array or an `np.matrix` has arithmetic of its own, which a table would lose.
    if array.size > MAX_TABLE or type(array).__mul__ is not np.ndarray.__mul__ or array.dtype.names:
        raise KernelCompileError(
            "A kernel cannot use an array that it was not given, unless that is a plain table of "
            f"up to {MAX_TABLE:,} numbers.\n"
            "Pass it as an argument. Scratch memory comes from cb.local."
        )
    expansion = current()
    expansion.captures.contents(array)
    values, target = np.asarray(array, array.dtype.newbyteorder("=")), expansion.target
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], -1)
    # NumPy's default types serve on a device that lacks them, as a literal's would.
    if values.dtype == np.float64 and not target.has_f64:
        values = values.astype(np.float32)
    if values.dtype == np.int64 and target.index_bits == 32 and (abs(values) <= i32.max).all():
        values = values.astype(np.int32)
    data = tuple(values.ravel().tolist() or [values.dtype.type(0).item()])
    return _shared_buffer(as_dtype(values.dtype), data), array.shape


def _shared_buffer(dtype: DType, data: tuple[Any, ...]) -> Buffer:
    buffers = emitter().program.buffers
    for buffer in buffers:
        if buffer.space is Space.CONSTANT and buffer.type is dtype and same(buffer.data, data):
            return buffer
    buffers.append(Buffer("the table", dtype, Space.CONSTANT, len(data), data))
    return buffers[-1]


def check_index(index: Scalar, length: int | Value, name: str) -> Scalar:
    """`index` in the index type, checked at run time against a length that is not in memory."""
    value = to_position(index)
    bounds = [(value, index_const(length) if isinstance(length, int) else length)]
    # A check names a buffer, though it touches none.
    emitter().access(Op.CHECK, constant_buffer(u32, [0]), index_const(0), bounds, name=name)
    report_true_indices(bounds)
    return Scalar(value)


def checked_index(index: Any, length: int, name: str) -> int | Scalar:
    """An index into `length` values that are not in memory, checked now or at run time."""
    if isinstance(index, Scalar) and not isinstance(index, Constant):
        return check_index(index, length, name)
    to_position(index)  # Refuses what is not an integer.
    if not -length <= int(index) < length:
        raise KernelCompileError(f"Index {index} is out of bounds for {name} of length {length}.")
    return int(index) % length
