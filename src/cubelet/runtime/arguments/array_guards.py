"""The guards of each kind of array: `locate`, as steps that a dispatcher can repeat."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cubelet.runtime.arguments import pytorch
from cubelet.runtime.arguments.interop import ResidentArray, locate
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.graph.dispatch import is_watched
from cubelet.runtime.memory import host
from cubelet.runtime.memory.dlpack import Tensor
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, Memory
from cubelet.runtime.trace import UNBOUNDED, StepOp, Symbol, example


def guard_array(array: Symbol) -> tuple[ComputeClient | None, BufferView]:
    """The client, and a view whose numbers are symbols. It raises what `locate` does."""
    cls, trace = array.exact_type(), array.trace
    if issubclass(cls, ResidentArray):
        return array.attribute("client").fixed(), guard_view(array.attribute("_view"))
    # Where the guards below say all that this call would, native code leaves it out.
    located = trace.call(locate, array)
    origin, view = located.item(1), None
    if not is_watched(trace) and located.example[0] is None:
        if cls in (np.ndarray, np.memmap) and host.has_known_layout():
            view = _guard_numpy(array, origin.example)
        elif exporter := pytorch.exporter(array):
            view = _guard_tensor(array, exporter, origin.example)
    if view is None:
        return located.item(0).fixed(), guard_view(origin)
    return None, _with_origin(origin, view)


def guard_view(view: Symbol) -> BufferView:
    """A `BufferView` of this type and rank."""
    dtype, memory = view.attribute("dtype").fixed(), view.attribute("memory")
    shape, strides = (
        tuple([number.integer(low) for number in view.attribute(name).items()])
        for name, low in (("shape", 0), ("strides", -UNBOUNDED))
    )
    offset, writable = view.attribute("offset").integer(), view.attribute("writable")
    return _with_origin(
        view, BufferView(guard_memory(memory), offset, dtype, shape, strides, writable)
    )


def guard_memory(memory: Symbol) -> Memory:
    def on_write() -> None:
        callback = memory.attribute("on_write")
        if callback.exact_type() is not type(None):
            memory.trace.call(operator.call, callback).fixed()

    handle = memory.attribute("handle")
    if isinstance(handle.example, int):  # All of one client's handles are of one type.
        handle = handle.integer()
    found = Memory(handle, memory.attribute("size").integer(), memory.attribute("owner"), on_write)
    memory.trace.origins[id(found)] = found, memory
    return found


def new_numpy_memory(array: Symbol, size: int) -> Memory:
    """The memory of a dense array that a step has just made, and so needs no guard."""
    trace = array.trace
    if host.has_known_layout():
        address = trace.number(
            StepOp.WORD, trace.number(StepOp.ADDRESS, array), host.NumpyArray.data.offset
        )
    else:
        address = trace.call(host.address_of, array).integer()
    found = Memory(address, size, array)
    trace.origins[id(found)] = found, trace.call(Memory, address, size, array)
    return found


def _with_origin(origin: Symbol, view: BufferView) -> BufferView:
    origin.trace.origins[id(view)] = view, origin
    origin.trace.origins[id(view.memory)] = view.memory, origin.attribute("memory")
    return view


def _guard_numpy(array: Symbol, like: BufferView) -> BufferView | None:
    trace, fields = array.trace, host.NumpyArray
    start = trace.number(StepOp.ADDRESS, array)
    flags = trace.number(StepOp.HALF_WORD, start, fields.flags.offset)
    if flags < 0:  # NumPy warns of a write to it.
        return None
    if (dtype := array.example.dtype) is like.dtype.dtype:
        trace.number(
            StepOp.WORD, start, fields.dtype.offset
        ).fixed()  # Its address is never reused.
    else:
        array.attribute("dtype").require(dtype, dtype.__eq__)
    rank = int(trace.number(StepOp.HALF_WORD, start, fields.rank.offset))
    shape, strides = _layout(start, fields, rank)
    address = trace.number(StepOp.WORD, start, fields.data.offset)
    strides = host.element_strides(like.dtype, address, shape, strides)
    return _view(array, like, address, shape, strides, flags // host.WRITEABLE % 2)


def _guard_tensor(tensor: Symbol, exporter: int, like: BufferView) -> BufferView | None:
    trace = tensor.trace
    start = trace.number(StepOp.EXPORT, tensor, exporter)
    *_, rank = [
        int(trace.number(StepOp.HALF_WORD, start, field.offset))
        for field in (Tensor.device_type, Tensor.code, Tensor.ndim)  # `code` begins the type.
    ]
    data, offset = (
        trace.number(StepOp.WORD, start, f.offset) for f in (Tensor.data, Tensor.byte_offset)
    )
    # A tensor with no memory lies at address 0, plus its offset.
    if data < 1 << 20 or (data + offset) % like.dtype.itemsize:
        return None
    shape, strides = _layout(start, Tensor, rank)
    view = _view(tensor, like, data + offset, shape, strides, True)
    view.memory.on_write = lambda: pytorch.raise_version(tensor)
    return view


def _layout(record: Any, fields: Any, rank: int) -> Iterator[tuple[int, ...]]:
    """The shape and then the strides that a C struct points to."""
    for field, low in ((fields.shape, 0), (fields.strides, -UNBOUNDED)):
        first = record.trace.number(StepOp.WORD, record, field.offset)
        yield tuple([record.trace.number(StepOp.WORD, first, 8 * k, low=low) for k in range(rank)])


def _view(
    owner: Symbol,
    like: BufferView,
    address: int,
    shape: tuple[int, ...],
    strides: Sequence[int],
    writable: Any,
) -> BufferView:
    below, span = (count * like.dtype.itemsize for count in span_of(shape, strides))
    assert example(address) - example(below) == like.memory.handle
    memory = Memory(address - below, span, owner)
    return BufferView(memory, below, like.dtype, shape, tuple(strides), writable)
