"""Run an algorithm as a launch graph, which is scheduled once for a whole class of layouts.

The scheduler runs on symbols. So the class is every input that would answer its questions alike,
and a new length within it only fills in the graph's numbers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cubelet.algorithms.elementwise import Inputs, Mapped, Source, source_of, sources_of
from cubelet.algorithms.layout import restrided
from cubelet.algorithms.memo import Memo
from cubelet.array import DeviceArray
from cubelet.dtypes import DType
from cubelet.kernel import Launch, node_of
from cubelet.runtime import BufferView
from cubelet.runtime.arguments import pytorch
from cubelet.runtime.arguments.array import WIDEST_ALIGNMENT
from cubelet.runtime.arguments.array_guards import guard_memory, new_numpy_memory
from cubelet.runtime.arguments.comptime import freeze
from cubelet.runtime.graph.dispatch import Call, Dispatcher, is_watched, make_dispatcher
from cubelet.runtime.graph.graph import Graph, as_object
from cubelet.runtime.memory.layout import contiguous_strides
from cubelet.runtime.trace import Trace, example

_MOST_CLASSES = 64
_dispatchers: Memo[tuple[Dispatcher, ...]] = Memo(1024)
"""By `_key`, about in order of last use. A key only keeps each list short: the guards decide."""


class ResultLayout(NamedTuple):
    """An array that an algorithm makes."""

    dtype: DType
    shape: tuple[int, ...]
    order: tuple[int, ...]
    """Its axes, from the outermost in memory to the innermost."""


def result_like(dtype: DType, source: Source, extents: dict[int, int]) -> ResultLayout:
    """A result with some of the source's axes, which lie in the same order, as NumPy's do."""
    shape, order = tuple(extents.values()), list(range(len(extents)))
    for view in source.views:
        long = {k: abs(view.strides[axis]) for k, axis in enumerate(extents) if shape[k] > 1}
        if all(long.values()):
            for place, k in zip(long, sorted(long, key=lambda k: -long[k]), strict=True):
                order[place] = k
            break
    return ResultLayout(dtype, shape, tuple(order))


class GraphBuilder:
    """Adds the arrays and the launches of one call to a graph."""

    def __init__(self, trace: Trace, source: Source) -> None:
        self.trace = trace
        self.graph = Graph(source.client)
        self._is_numpy = source.is_numpy

    def allocate(self, result: ResultLayout) -> tuple[Any, BufferView]:
        """An array of the input's kind, which is new in each call, and its view."""
        trace, client, (dtype, shape, order) = self.trace, self.graph.client, result
        ordered, size = tuple([shape[axis] for axis in order]), math.prod(shape) * dtype.itemsize
        steps, inverse = contiguous_strides(ordered), tuple(map(order.index, range(len(order))))
        strides = tuple([steps[k] for k in inverse])
        if not self._is_numpy:
            memory = guard_memory(trace.call(client.reserve, size))
            view = BufferView(memory, 0, dtype, shape, strides)
            return trace.call(DeviceArray, client, as_object(trace, view)), view
        array = trace.call(np.empty, as_object(trace, ordered), dtype.dtype)
        view = BufferView(new_numpy_memory(array, size), 0, dtype, shape, strides)
        if list(order) != sorted(order):
            array = trace.call(np.ndarray.transpose, array, inverse)
        return array, view

    def temporaries(self, dtypes: Sequence[DType], shape: Sequence[int]) -> list[BufferView]:
        """An array in C order for each type. Those of one type share a buffer, to save bindings."""
        length = -(-math.prod(shape) // WIDEST_ALIGNMENT) * WIDEST_ALIGNMENT
        blocks = {
            dtype: self.allocate(ResultLayout(dtype, (length * dtypes.count(dtype),), (0,)))[1]
            for dtype in dict.fromkeys(dtypes)
        }
        strides = contiguous_strides(shape)
        return [
            restrided(blocks[dtype], shape, strides, dtypes[:k].count(dtype) * length)
            for k, dtype in enumerate(dtypes)
        ]

    def add(self, launch: Launch, *arguments: Any) -> None:
        """Launch a kernel after those so far."""
        self.graph.nodes.append(node_of(launch, *arguments))

    def run(self, finish: Call, keeps: bool) -> tuple[Callable[[], Any], Dispatcher | None]:
        """Make the launches. Gives what makes the result, and if `keeps`, a dispatcher."""
        self.graph.run(self.trace)
        # With no kernel, nothing would notice a change in the code that decides a result's type.
        keeps = keeps and bool(self.graph.nodes)
        made = make_dispatcher(self.trace, self.graph, finish) if keeps else None
        return partial(example(finish[0]), *map(example, finish[1:])), made


def repeat(name: Hashable, options: tuple[Any, ...], x: Any, out: Any) -> Any:
    """The result of a call like an earlier one, or `None`."""
    known = _dispatchers.get(key := _key(name, x), ())
    for dispatcher in known:
        if (result := dispatcher(options, x, out)) is not None:
            if dispatcher is not known[0] and (place := known.index(dispatcher)) > 1:
                _dispatchers[key] = (dispatcher, *known[:place], *known[place + 1 :])
            return result
    return None


def run(
    name: Hashable,
    options: tuple[Any, ...],
    x: Any,
    out: Any,
    schedule: Callable[[GraphBuilder, Any, Any, Any], Call],
) -> Any:
    """Run an algorithm on `x`, which needs no copy. `options` has all else that `schedule` reads.

    That is given a builder, the source (a list of them, if `x` is `Inputs`), and symbols for `x`
    and `out`. It gives the call that makes the result, once the launches are queued.
    """
    if (result := repeat(name, options, x, out)) is not None:
        return result
    key = _key(name, x)
    with Trace(options, x, out) as trace:
        is_watched(trace)
        # Nothing is kept from a first call, which may well be the only one.
        keeps = key in _dispatchers and guard_options(trace.arguments[0])
        source: Any
        if type(x) is Inputs:
            source = sources_of(trace.arguments[1].attribute("arrays").items())
            builder = GraphBuilder(trace, source[0])
        else:
            builder = GraphBuilder(trace, source := source_of(trace.arguments[1]))
        finish, made = builder.run(schedule(builder, source, *trace.arguments[1:]), keeps)
        known = _dispatchers.get(key, ())
        _dispatchers.put(key, (made, *known[:_MOST_CLASSES]) if made else known)
    return finish()


def returning(*arrays: Any, container: Any = None) -> Call:
    """The call that gives new arrays in a tuple of the class `container`, or else the one array.

    That becomes a scalar where NumPy's would.
    """
    if container is not None:
        return partial(_packed, container), *arrays
    (array,) = arrays
    is_scalar = isinstance(array.example, np.ndarray) and not array.example.ndim
    return (operator.getitem, array, ()) if is_scalar else (unchanged, array)


def _packed(container: Any, *arrays: Any) -> Any:
    return tuple.__new__(container, arrays)


def unchanged(array: Any) -> Any:
    return array


def results_as_tensors(finish: Callable[..., Any], *arrays: Any) -> Any:
    return each_result(pytorch.from_numpy, finish(*arrays))


def each_result(convert: Callable[[Any], Any], result: Any) -> Any:
    if not isinstance(result, tuple):
        return convert(result)
    return tuple.__new__(type(result), map(convert, result))


def _key(name: Hashable, x: Any) -> tuple[Any, ...]:
    cls = type(x)
    if cls is np.ndarray:
        return name, x.dtype, x.ndim
    if cls is DeviceArray:
        return name, x._view.dtype, len(x._view.shape)
    if cls is Inputs:
        return Inputs, _key(name, x.arrays[0])
    return name, id(getattr(x.function, "__code__", None)) if cls is Mapped else cls


def guard_options(options: Any) -> bool:
    try:
        freeze(options)
    except TypeError:  # Such as an axis that is a 0-d array.
        return False
    return True
