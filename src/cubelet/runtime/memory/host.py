"""Host memory: NumPy arrays as views and back."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from cubelet.dtypes import DType, as_dtype
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, Memory

# NumPy's C ABI puts the data pointer straight after the object header. Reading it there is ten
# times faster than `array.ctypes.data`, and every launch does so for every array.
_DATA_POINTER = object.__basicsize__
_WRITEABLE, _WARN_ON_WRITE = 1 << 10, 1 << 31
_word_at = ctypes.c_size_t.from_address


def address_of(array: np.ndarray[Any, Any]) -> int:
    return _word_at(id(array) + _DATA_POINTER).value


@lru_cache(maxsize=1024)
def _measure(
    numpy_dtype: np.dtype[Any], shape: tuple[int, ...], byte_strides: tuple[int, ...]
) -> tuple[DType, tuple[int, ...], int, int]:
    """The element type, the strides in elements, and `span_of` in bytes."""
    dtype = as_dtype(numpy_dtype)
    size = dtype.itemsize
    if 0 not in shape and any(n > 1 and s % size for n, s in zip(shape, byte_strides, strict=True)):
        raise misaligned(dtype)
    strides = tuple(stride // size for stride in byte_strides)
    below, span = span_of(shape, strides)
    return dtype, strides, below * size, span * size


def misaligned(dtype: DType) -> ValueError:
    return ValueError(
        f"the array is misaligned: its {dtype} elements must lie on multiples of "
        f"{dtype.itemsize} bytes; pass a copy"
    )


def view_of_numpy(array: np.ndarray[Any, Any]) -> BufferView:
    """The array where it lies."""
    shape = array.shape
    dtype, strides, below, span = _measure(array.dtype, shape, array.strides)
    address = address_of(array)
    if address % dtype.itemsize and span:
        raise misaligned(dtype)
    memory = Memory(address - below, span, array)
    flags = array.flags.num
    if flags & _WARN_ON_WRITE:
        # NumPy warns whoever asks this of a broadcast array, so only a writer may.
        memory.on_write = lambda: array.flags.writeable
    return BufferView(memory, below, dtype, shape, strides, bool(flags & _WRITEABLE))


def numpy_of_view(view: BufferView) -> np.ndarray[Any, Any]:
    """A view of host memory as a NumPy array, which keeps that memory alive."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype.dtype)
    size = view.dtype.itemsize
    interface = {
        "version": 3,
        "data": (view.memory.handle + view.offset, not view.writable),
        "typestr": f"=u{size}",  # The interface has no name for bf16.
        "shape": view.shape,
        "strides": tuple(stride * size for stride in view.strides),
    }
    holder = SimpleNamespace(__array_interface__=interface, memory=view.memory)
    return np.asarray(holder).view(view.dtype.dtype)
