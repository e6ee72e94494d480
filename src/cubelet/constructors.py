"""`ones`, and the functions that make a `DeviceArray` like an array of any kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cubelet.array import DeviceArray, empty, empty_in_order_of, full, memory_order
from cubelet.dtypes import as_dtype, f32
from cubelet.runtime import BufferView, ComputeClient, Memory
from cubelet.runtime.arguments import pytorch
from cubelet.runtime.arguments.interop import as_array, locate
from cubelet.runtime.contract import registry
from cubelet.runtime.contract.registry import Device
from cubelet.runtime.contract.watchers import unwatched


def ones(shape: int | Sequence[int], dtype: Any = f32, *, device: Device = None) -> DeviceArray:
    """An array of ones, in C order.

    Examples
    --------
    >>> import cubelet as cb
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
    >>> import numpy as np, cubelet as cb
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
    >>> import cubelet as cb
    >>> cb.zeros_like([1, 2]).numpy().tolist()
    [0, 0]
    """
    return full_like(like, 0, dtype, shape=shape, device=device)


def ones_like(
    like: Any, dtype: Any = None, *, shape: int | Sequence[int] | None = None, device: Device = None
) -> DeviceArray:
    """An array of ones. The parameters are those of `empty_like`.

    Examples
    --------
    >>> import cubelet as cb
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
    >>> import cubelet as cb
    >>> cb.full_like(cb.zeros(2), 7).numpy().tolist()
    [7.0, 7.0]
    """
    array = empty_like(like, dtype, shape=shape, device=device)
    (
        array
        if getattr(value, "ndim", np.iterable(value))
        else array.transpose(memory_order(array.strides))
    )[...] = value
    return array


def _layout_of(like: Any) -> tuple[ComputeClient | None, BufferView]:
    """The view is never read, so it serves for arrays that no kernel could take."""
    like = like.detach() if pytorch.is_tensor(like) else as_array(like)
    if isinstance(like, np.ndarray):
        dtype = as_dtype(like.dtype.newbyteorder("="))
        return None, BufferView(Memory(0, 0), 0, dtype, like.shape, like.strides)
    with unwatched():
        return locate(like)
