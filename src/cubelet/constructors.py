"""The functions that make a `DeviceArray` of a given shape, or like an array of any kind."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cubelet.array import DeviceArray, allocate, empty_in_order_of, memory_order
from cubelet.dtypes import as_dtype, f32
from cubelet.runtime import BufferView, ComputeClient, Memory
from cubelet.runtime.arguments import pytorch
from cubelet.runtime.arguments.interop import as_array, locate
from cubelet.runtime.contract import registry
from cubelet.runtime.contract.registry import Device
from cubelet.runtime.contract.watchers import unwatched


def empty(shape: int | Sequence[int], dtype: Any = f32, *, device: Device = None) -> DeviceArray:
    """A `DeviceArray` in C order, whose contents are undefined.

    Parameters
    ----------
    shape : int or sequence of int
    dtype : data-type
        Cubelet's, NumPy's or PyTorch's. The default is `cb.f32`, where NumPy's is `float64`.
    device : str or ComputeClient, optional
        By default, `CUBELET_DEVICE` or else `"cpu"`.

    Raises
    ------
    ValueError
        If an extent is negative.
    OutOfMemoryError
        If the device has no room for it.

    Examples
    --------
    >>> cb.empty((2, 3), cb.i32).shape
    (2, 3)
    """
    sizes: Any = shape if np.iterable(shape) else (shape,)
    extents = tuple(map(operator.index, sizes))
    if any(extent < 0 for extent in extents):
        raise ValueError(f"a shape cannot be negative: {extents}")
    return allocate(extents, dtype, registry.client(device))


def zeros(shape: int | Sequence[int], dtype: Any = f32, *, device: Device = None) -> DeviceArray:
    """A `DeviceArray` of zeros, in C order. The parameters and errors are those of `empty`.

    Examples
    --------
    >>> cb.zeros(3)
    DeviceArray([0., 0., 0.], shape=(3,), dtype=f32, device='cpu')
    """
    return full(shape, _zero(dtype), dtype, device=device)


def full(
    shape: int | Sequence[int], value: Any, dtype: Any = f32, *, device: Device = None
) -> DeviceArray:
    """A `DeviceArray` in C order, with `value` in every element.

    Parameters
    ----------
    shape, dtype, device
        As for `empty`. The type is `cb.f32` by default, whatever `value` is.
    value : number or array_like
        An array is broadcast to `shape`.

    Raises
    ------
    OverflowError
        If `value` is a Python integer that `dtype` cannot hold.

    Examples
    --------
    >>> cb.full(3, 7, cb.u8).numpy().tolist()
    [7, 7, 7]
    """
    array = empty(shape, dtype, device=device)
    array[...] = value
    return array


def ones(shape: int | Sequence[int], dtype: Any = f32, *, device: Device = None) -> DeviceArray:
    """A `DeviceArray` of ones, in C order. The parameters and errors are those of `empty`.

    Examples
    --------
    >>> cb.ones(3, cb.i32).numpy().tolist()
    [1, 1, 1]
    """
    return full(shape, 1, dtype, device=device)


def empty_like(
    like: Any, dtype: Any = None, *, shape: int | Sequence[int] | None = None, device: Device = None
) -> DeviceArray:
    """An array whose contents are undefined, with the shape, type and memory order of another.

    Parameters
    ----------
    like : array
        Of any kind. Its elements are not read.
    dtype, shape : optional
        In place of `like`'s. With a `shape`, the result is in C order.
    device : optional
        By default, the one where `asarray` would put `like`.

    Examples
    --------
    >>> cb.empty_like(np.zeros((2, 3), order="F")).strides
    (1, 2)
    """
    client, view = _layout_of(like)
    client = registry.client(client if device is None else device)
    dtype = view.dtype if dtype is None else dtype
    if shape is not None:
        return empty(shape, dtype, device=client)
    return empty_in_order_of(view, dtype, client)


def zeros_like(
    like: Any, dtype: Any = None, *, shape: int | Sequence[int] | None = None, device: Device = None
) -> DeviceArray:
    """An array of zeros. The parameters are those of `empty_like`.

    Examples
    --------
    >>> cb.zeros_like([1, 2]).numpy().tolist()
    [0, 0]
    """
    array = empty_like(like, dtype, shape=shape, device=device)
    return _filled(array, _zero(array.dtype))


def ones_like(
    like: Any, dtype: Any = None, *, shape: int | Sequence[int] | None = None, device: Device = None
) -> DeviceArray:
    """An array of ones. The parameters are those of `empty_like`.

    Examples
    --------
    >>> cb.ones_like([0.5, 2.0]).numpy().tolist()
    [1.0, 1.0]
    """
    return full_like(like, 1, dtype, shape=shape, device=device)


def full_like(
    like: Any,
    value: Any,
    dtype: Any = None,
    *,
    shape: int | Sequence[int] | None = None,
    device: Device = None,
) -> DeviceArray:
    """An array with `value` in every element. The other parameters are those of `empty_like`.

    Examples
    --------
    >>> cb.full_like(cb.zeros(2), 7).numpy().tolist()
    [7.0, 7.0]
    """
    return _filled(empty_like(like, dtype, shape=shape, device=device), value)


def _filled(array: DeviceArray, value: Any) -> DeviceArray:
    if getattr(value, "ndim", np.iterable(value)):
        array[...] = value
    else:  # One number can be written in the order of memory.
        array.transpose(memory_order(array.strides))[...] = value
    return array


def _zero(dtype: Any) -> Any:
    """NumPy would turn the number into "0" in a record's text field."""
    dtype = as_dtype(dtype)
    return np.zeros((), dtype.dtype) if dtype.is_record else 0


def _layout_of(like: Any) -> tuple[ComputeClient | None, BufferView]:
    """The view is never read, so it serves for arrays that no kernel could take."""
    like = like.detach() if pytorch.is_tensor(like) else as_array(like)
    if isinstance(like, np.ndarray):
        dtype = as_dtype(like.dtype.newbyteorder("="))
        return None, BufferView(Memory(0, 0), 0, dtype, like.shape, like.strides)
    with unwatched():
        return locate(like)
