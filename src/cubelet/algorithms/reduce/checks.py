"""Refuse a bad axis, `dtype` or `out` before anything runs, as NumPy would and in its words.

NumPy's own function is called on a stand-in of one element, so the wording follows its version.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from cubelet.algorithms.elementwise import Source, is_native
from cubelet.algorithms.graphs import ResultLayout
from cubelet.algorithms.reduce.operations import OPERATIONS
from cubelet.algorithms.reduce.requests import Reduce, ReduceRequest
from cubelet.array import DeviceArray
from cubelet.dtypes import DType, as_dtype, resolve
from cubelet.runtime import BufferView, KernelLauncher
from cubelet.runtime.arguments.array_guards import guard_array
from cubelet.runtime.arguments.interop import import_array, is_array
from cubelet.runtime.trace import Symbol, apply

Axes = int | tuple[int, ...] | None


def axes_of(
    axis: Any, shape: tuple[int, ...], numpy_function: Callable[..., Any], needs_elements: bool
) -> tuple[int, ...]:
    """`axis` as ascending positions."""
    rank, lacks = len(shape), needs_elements and 0 in shape
    if type(axis) is int and -rank <= axis < rank and not lacks:
        return (axis % rank,)
    if axis is not None or lacks:
        numpy_function(np.ones([min(n, 1) if lacks else 1 for n in shape]), axis=axis)
    if axis is None or not rank:
        return tuple(range(rank))
    return tuple(sorted(normalize_axis_tuple(axis, rank)))


def dtype_of(dtype: Any, source: Source) -> DType | None:
    return None if dtype is None else resolve(as_dtype(dtype), source.client.target.index_bits)


def require_mask_fits(shape: tuple[int, ...], with_mask: tuple[int, ...]) -> None:
    """A mask is repeated to fit the input, but never the other way round."""
    if shape != with_mask:
        shape, with_mask = tuple(map(int, shape)), tuple(map(int, with_mask))
        raise ValueError(f"where would broadcast the input from shape {shape} to {with_mask}")


def k_of(k: Any, length: int) -> int:
    k = operator.index(k)
    if not 0 <= k <= length:
        raise ValueError(f"k(={k}) out of bounds ({length})")
    return int(k)


def require_inexact(name: str, element: DType, dtype: DType | None, out: DType | None) -> None:
    if name in ("nanmean", "nanvar", "nanstd") and element.is_float:
        for what, given in (("dtype", dtype), ("out", out)):
            if given is not None and not given.is_float:
                raise TypeError(f"If a is inexact, then {what} must be inexact")
    if name in ("std", "nanstd") and out is not None and not out.is_float:
        np.sqrt(np.ones(1), out=np.ones(1, out.dtype))


def _finds_positions(request: ReduceRequest) -> bool:
    operation = OPERATIONS.get(request.config.name)
    return operation is not None and operation.gives_indices and not operation.adds


def is_swapped_or_misaligned(out: Any) -> bool:
    """Whether it is a NumPy array that kernels cannot write in place."""
    return isinstance(out, np.ndarray) and not is_native(out)


def _stand_in(out: np.ndarray[Any, Any]) -> Any:
    if not is_swapped_or_misaligned(out):
        return None
    element = np.empty(1, out.dtype.newbyteorder("="))
    return as_strided(element, out.shape, [0] * out.ndim, writeable=out.flags.writeable)


def resident(out: Any) -> DeviceArray:
    return DeviceArray(*import_array(out)[:2])


def view_of_out(out: Symbol, request: ReduceRequest, source: Source) -> tuple[BufferView, bool]:
    """Where `out` lies, and whether it must be written by a copy. If so, this views a stand-in."""
    positions = _finds_positions(request)
    if not is_array(out.example):
        raise TypeError(
            "output must be an array" if positions else "return arrays must be of ArrayType"
        )
    needs_copy = is_swapped_or_misaligned(out.example)
    client, view = guard_array(apply(_stand_in, out) if needs_copy else out)
    launcher = KernelLauncher()
    launcher.follow(source.client)
    launcher.follow(client)
    launcher.client()
    if positions and not np.can_cast(view.dtype.dtype, np.intp):
        rank = len(view.shape)
        np.argmax(np.ones((1,) * (rank + 1)), 0, out=np.ones((1,) * rank, view.dtype.dtype))
    if not view.writable:
        raise ValueError(
            "WRITEBACKIFCOPY base is read-only" if positions else "output array is read-only"
        )
    return view, needs_copy


def require_shapes(
    views: Sequence[BufferView],
    results: Sequence[ResultLayout],
    request: ReduceRequest,
    source: Source,
) -> None:
    if len(views) != len(results):
        raise ValueError(f"out must be {len(results)} arrays, not {len(views)}")
    for view, result in zip(views, results, strict=True):
        if view.shape != result.shape:
            given, needed, shape = (tuple(map(int, of.shape)) for of in (view, result, source))
            _refuse_shape(given, needed, request, shape)


def _refuse_shape(
    given: tuple[int, ...], needed: tuple[int, ...], request: ReduceRequest, shape: tuple[int, ...]
) -> NoReturn:
    name = request.config.name
    if _finds_positions(request):
        raise ValueError(f"output array does not match result of np.{name.removeprefix('nan')}.")
    out = as_strided(np.ones(1), given, [0] * len(given))
    names: dict[str, Any] = {
        "prod": np.multiply,
        "max": np.maximum,
        "min": np.minimum,
        "nanmax": np.fmax,
    }
    names |= {"nanmin": np.fmin, "any": np.logical_or, "all": np.logical_and}
    ufunc = names.get(name, np.add)
    if isinstance(request, Reduce):
        ufunc.reduce(np.broadcast_to(1.0, shape), request.axes, out=out, keepdims=request.keepdims)
    else:
        ufunc.accumulate(
            np.broadcast_to(1.0, needed), request.axes[0] if needed[1:] else 0, out=out
        )
    raise ValueError(f"out has shape {given}, but the result has shape {needed}")
