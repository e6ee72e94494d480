"""Host memory: NumPy arrays as views and back."""

from __future__ import annotations

import ctypes
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from cubelet.dtypes import DType, as_dtype
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, Memory

WRITEABLE, _WARN_ON_WRITE = 1 << 10, 1 << 31


class NumpyArray(ctypes.Structure):
    """An `ndarray`, as NumPy's C ABI lays it out."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("data", ctypes.c_size_t),
        ("rank", ctypes.c_int),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("base", ctypes.c_size_t),
        ("dtype", ctypes.c_size_t),
        ("flags", ctypes.c_int),
    )


@cache
def has_known_layout() -> bool:
    """Whether this NumPy's arrays are as `NumpyArray` says. Pointers are followed last."""
    probe = np.empty((3, 5), np.int16)[::2, 1:]
    found = NumpyArray.from_address(id(probe))
    expected = (probe.ctypes.data, 2, id(probe.base), id(probe.dtype), probe.flags.num)
    return (found.data, found.rank, found.base, found.dtype, found.flags) == expected and (
        (*found.shape[:2], *found.strides[:2]) == (*probe.shape, *probe.strides)
    )


def address_of(array: np.ndarray[Any, Any]) -> int:
    """Reading the struct is ten times faster than `array.ctypes.data`."""
    return int(NumpyArray.from_address(id(array)).data if has_known_layout() else array.ctypes.data)


def element_strides(
    dtype: DType, address: int, shape: tuple[int, ...], byte_strides: tuple[int, ...]
) -> tuple[int, ...]:
    """The strides in elements. An array with an element that is misaligned is refused."""
    size = dtype.itemsize
    # A record may start anywhere, and a complex number wherever its parts can.
    is_off = address % (1 if dtype.is_record else dtype.part.itemsize)
    steps = zip(shape, byte_strides, strict=True)
    if (is_off or any(step % size and extent > 1 for extent, step in steps)) and 0 not in shape:
        raise misaligned(dtype)
    return tuple([stride // size for stride in byte_strides])


def misaligned(dtype: DType) -> ValueError:
    return ValueError(
        f"the array is misaligned: its {dtype} elements must lie on multiples of "
        f"{dtype.itemsize} bytes; pass a copy"
    )


def view_of_numpy(array: np.ndarray[Any, Any]) -> BufferView:
    """The array where it lies."""
    shape, dtype, address = array.shape, as_dtype(array.dtype), address_of(array)
    strides = element_strides(dtype, address, shape, array.strides)
    below, span = (count * dtype.itemsize for count in span_of(shape, strides))
    memory = Memory(address - below, span, array)
    flags = array.flags.num
    if flags & _WARN_ON_WRITE:
        # NumPy warns whoever asks this of a broadcast array, so only a writer may.
        memory.on_write = lambda: array.flags.writeable
    return BufferView(memory, below, dtype, shape, strides, bool(flags & WRITEABLE))


def numpy_of_view(view: BufferView) -> np.ndarray[Any, Any]:
    """A view of host memory as a NumPy array, which keeps that memory alive."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype.dtype)
    size = view.dtype.itemsize
    interface = {
        "version": 3,
        "data": (view.memory.handle + view.offset, not view.writable),
        "typestr": f"=u{size}" if size in (1, 2, 4, 8) else f"|V{size}",  # It has no name for bf16.
        "shape": view.shape,
        "strides": tuple(stride * size for stride in view.strides),
    }
    holder = SimpleNamespace(__array_interface__=interface, memory=view.memory)
    return np.asarray(holder).view(view.dtype.dtype)
