"""Memory, views of it, and new views of the same memory by NumPy's rules."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.runtime.trace import Integer, greatest, is_same


@dataclass(eq=False, slots=True, weakref_slot=True)
class Memory:
    """A run of bytes on a device. `ComputeServer` has an example."""

    handle: Any
    """The server's name for it: an address, or a driver's buffer object."""
    size: int
    owner: Any = None
    """Whatever must stay alive while the bytes are in use."""
    on_write: Callable[[], object] | None = None
    """Tells the library that lent the bytes that they are about to be written."""
    exported: bool = False
    """Another library has been given the bytes, and may read or write them unseen."""


@dataclass(frozen=True, slots=True)
class BufferView:
    """A strided array within a `Memory`. Every element lies inside that memory.

    Examples
    --------
    >>> view = cb.client("cpu").empty((2, 3), cb.f32)
    >>> view.offset, view.shape, view.strides
    (0, (2, 3), (3, 1))
    """

    memory: Memory
    offset: int
    """From the start of the memory to the element at index 0 of every axis, in bytes."""
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    writable: bool = True


def is_address(handle: Any) -> bool:
    return isinstance(handle, (int, Integer))


def first_byte(view: BufferView) -> int:
    """The address of the element at index 0, or its offset where a handle names a whole buffer."""
    handle = view.memory.handle
    return view.offset + (handle if is_address(handle) else 0)


def as_parts(view: BufferView) -> BufferView:
    """Complex numbers as floats, with a last axis for the real and the imaginary part."""
    strides = (*[2 * stride for stride in view.strides], 1)
    return replace(view, dtype=view.dtype.part, shape=(*view.shape, 2), strides=strides)


def subscript(view: BufferView, index: Any) -> BufferView:
    """`view[index]`, for integers, slices, `None` and `...`."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(view.shape):
        raise IndexError(f"too many indices: {used} for an array of shape {view.shape}")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (len(view.shape) - used)
    axes = enumerate(zip(view.shape, view.strides, strict=True))
    shape, strides, start = [], [], 0
    for item in items:
        if item is None:
            shape.append(1)
            strides.append(0)
            continue
        axis, (extent, stride) = next(axes)
        if isinstance(item, slice):
            chosen = range(extent)[item]
            shape.append(len(chosen))
            strides.append(stride * chosen.step if len(chosen) > 1 else stride)
            start += chosen.start * stride
        else:
            start += _position(item, axis, extent) * stride
    offset = view.offset + (0 if 0 in shape else start * view.dtype.itemsize)
    return replace(view, offset=offset, shape=tuple(shape), strides=tuple(strides))


def _position(item: Any, axis: int, extent: int) -> int:
    if isinstance(item, bool) or not isinstance(item, (int, np.integer)):
        raise IndexError(
            f"a DeviceArray takes integers, slices, None and ... as indices, "
            f"not a {type(item).__name__}"
        )
    position = operator.index(item)
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {extent}")
    return position % extent


def broadcast(view: BufferView, shape: tuple[int, ...]) -> BufferView:
    """`view` repeated to fill `shape`, as the right side of an assignment is."""
    axes = list(zip(view.shape, view.strides, strict=True))
    while len(axes) > len(shape) and axes[0][0] == 1:
        del axes[0]
    axes[:0] = [(1, 0)] * (len(shape) - len(axes))
    if len(axes) > len(shape) or any(
        n not in (1, m) for (n, _), m in zip(axes, shape, strict=True)
    ):
        raise ValueError(f"could not broadcast input array from shape {view.shape} into {shape}")
    return replace(view, shape=shape, strides=tuple(0 if n == 1 else s for n, s in axes))


def may_overlap(first: BufferView, second: BufferView) -> bool:
    """Whether two views on one device could share an element."""
    a, b = first.memory, second.memory
    if is_address(a.handle) and is_address(b.handle):
        return bool(greatest(a.handle - b.handle - b.size, b.handle - a.handle - a.size) < 0)
    return is_same(a.handle, b.handle)
