"""Borrow other libraries' GPU arrays, with no copy."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from cubelet.backends.cuda.lenders import LEGACY, CurrentStream, Loan, cupy_stream, torch_stream
from cubelet.dtypes import DType, as_dtype, bf16
from cubelet.runtime.memory import dlpack
from cubelet.runtime.memory.host import misaligned
from cubelet.runtime.memory.layout import contiguous_strides, span_of
from cubelet.runtime.memory.views import BufferView, Memory

_CUDA_MANAGED = 13


def borrow(array: Any, ordinal_at: Callable[[int], int]) -> tuple[int, BufferView] | None:
    """The number of an array's GPU and a view whose owner is a `Loan`; `None` if it is not CUDA's.

    `ordinal_at` finds the GPU of an address.
    """
    if hasattr(array, "__dlpack__"):
        device_type, ordinal = array.__dlpack_device__()
        if device_type not in (dlpack.CUDA, _CUDA_MANAGED):
            return None
        if _is_instance(array, "torch", "Tensor"):
            return ordinal, _borrow_tensor(array, ordinal)
        if _is_instance(array, "cupy", "ndarray"):
            # Its DLPack export would order two streams, which a capture forbids.
            return ordinal, _borrow_by_interface(array, cupy_stream(ordinal))
        view = dlpack.consume(array, LEGACY)
        loan = Loan(view.memory.owner, view.memory.size)
        return ordinal, replace(view, memory=replace(view.memory, owner=loan))
    view = _borrow_by_interface(array, lambda: array.__cuda_array_interface__.get("stream"))
    return ordinal_at(view.memory.handle) if view.memory.size else 0, view


def _is_instance(array: Any, library: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(library), name, ()))


def _borrow_tensor(tensor: Any, ordinal: int) -> BufferView:
    """PyTorch's DLPack export is slow, and refuses a tensor that is not on its current GPU."""
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided:
        raise TypeError(f"a tensor with layout {tensor.layout} has no strides; pass x.to_dense()")
    dtype, shape = _tensor_dtype(tensor.dtype), tuple(tensor.shape)
    address = tensor.data_ptr()
    if not address and 0 not in shape:
        raise TypeError(f"this {type(tensor).__name__} has no memory of its own")
    return _view(
        address,
        dtype,
        shape,
        tensor.stride(),
        True,
        tensor.untyped_storage(),
        torch_stream(ordinal),
    )


@cache
def _tensor_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return bf16
    if name not in np.sctypeDict:
        raise TypeError(f"unsupported dtype {dtype}")
    return as_dtype(name)


def _borrow_by_interface(array: Any, current_stream: CurrentStream) -> BufferView:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("this array's mask would be ignored; pass its data")
    # The interface has no name for bf16.
    declared = getattr(array, "dtype", None)
    dtype = as_dtype(declared if isinstance(declared, np.dtype) else interface["typestr"])
    shape, byte_strides = tuple(interface["shape"]), interface.get("strides")
    if byte_strides is None:
        strides = contiguous_strides(shape)
    elif any(n > 1 and s % dtype.itemsize for n, s in zip(shape, byte_strides, strict=True)):
        raise misaligned(dtype)
    else:
        strides = tuple(stride // dtype.itemsize for stride in byte_strides)
    address, read_only = interface["data"]
    return _view(address or 0, dtype, shape, strides, not read_only, array, current_stream)


def _view(
    address: int,
    dtype: DType,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    writable: bool,
    owner: Any,
    current_stream: CurrentStream,
) -> BufferView:
    below, span = (count * dtype.itemsize for count in span_of(shape, strides))
    if address % dtype.itemsize and span:
        raise misaligned(dtype)
    memory = Memory(address - below, span, Loan(owner, span, current_stream))
    return BufferView(memory, below, dtype, shape, strides, writable)
