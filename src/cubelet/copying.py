"""Copy and fill views on their device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cubelet import language
from cubelet.dtypes import as_dtype, integer_type
from cubelet.kernel import kernel
from cubelet.runtime.arguments.array import common_power_of_two
from cubelet.runtime.arguments.interop import ResidentArray
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.watchers import is_recorded
from cubelet.runtime.memory.layout import is_contiguous, reshaped_strides
from cubelet.runtime.memory.views import BufferView, first_byte, subscript

_FILL_CHUNK = 1 << 18


@kernel
def copy_elements(source: Any, target: Any) -> None:
    index = language.grid_index()
    target[index] = source[index]


@kernel
def fill_elements(value: Any, target: Any) -> None:
    target[language.grid_index()] = value


def copy_view(client: ComputeClient, source: BufferView, target: BufferView) -> None:
    """Copy between two views of one shape, casting as a kernel does."""
    if 0 in target.shape:
        return
    views: Sequence[BufferView] = source, target
    if source.dtype is target.dtype:
        if target.dtype.is_record and not _holds_only_numbers(target.dtype.dtype):
            views = as_words(views)
        else:
            views = [_as_bits(client, view) for view in views]
    source, target = _flat_if_possible(views)
    copy_elements.forall(target.shape)(ResidentArray(client, source), ResidentArray(client, target))


def fill_view(client: ComputeClient, target: BufferView, value: np.ndarray[Any, Any]) -> None:
    """Set each element to a number, which is given as a 0-d array of the view's type."""
    if 0 in target.shape:
        return
    (target,) = _flat_if_possible([_as_bits(client, target)])
    element = value.view(target.dtype.dtype)[()]
    on_host = client.properties.uses_host_memory
    if on_host and is_contiguous(target.shape, target.strides) and not is_recorded():
        # Writing host memory directly needs no compiler, and is as fast.
        (size,) = target.shape
        chunk = np.full(min(size, _FILL_CHUNK), element)
        for start in range(0, size, _FILL_CHUNK):
            piece = subscript(target, slice(start, start + _FILL_CHUNK))
            client.write(piece, chunk[: piece.shape[0]])
    else:
        fill_elements.forall(target.shape)(element, ResidentArray(client, target))


def as_words(views: Sequence[BufferView]) -> list[BufferView]:
    """Views of one type as unsigned integers, with a last axis for the words of an element."""
    size = views[0].dtype.itemsize
    width = common_power_of_two(4, size, *map(first_byte, views))
    word, count = integer_type(8 * width, signed=False), size // width
    return [
        replace(
            v, dtype=word, shape=(*v.shape, count), strides=(*[s * count for s in v.strides], 1)
        )
        for v in views
    ]


def _holds_only_numbers(dtype: np.dtype[Any]) -> bool:
    """Whether a kernel can assign each field. It cannot assign text or dates."""
    if dtype.base.names:
        return all(_holds_only_numbers(dtype.base[name]) for name in dtype.base.names)
    try:
        as_dtype(dtype.base)
    except TypeError:
        return False
    return True


def _as_bits(client: ComputeClient, view: BufferView) -> BufferView:
    """The same bytes as unsigned integers: one kernel then serves every type of that width."""
    if view.dtype.is_complex or view.dtype.is_record:
        return view
    bits = integer_type(view.dtype.bits, signed=False)
    return replace(view, dtype=bits) if bits in client.properties.element_types else view


def _flat_if_possible(views: Sequence[BufferView]) -> Sequence[BufferView]:
    flat = []
    for view in views:
        shape = (math.prod(view.shape),)
        strides = reshaped_strides(view.shape, view.strides, shape)
        if strides is None:
            return views
        flat.append(replace(view, shape=shape, strides=strides))
    return flat
