"""From a public function's arguments to its result, in the kind of array that came in."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from cubelet.algorithms import containers
from cubelet.algorithms.calls import call, integration_for
from cubelet.algorithms.elementwise import Inputs, Mapped, Source, shape_of
from cubelet.algorithms.graphs import GraphBuilder, repeat
from cubelet.algorithms.reduce import checks
from cubelet.algorithms.reduce.execution import deliver, make
from cubelet.algorithms.reduce.operations import OPERATIONS, ReduceOperationConfig
from cubelet.algorithms.reduce.requests import Reduce, Scan, TopFew, TopMany, TopOfRows
from cubelet.algorithms.topk.ranking import MOST_IN_REGISTERS
from cubelet.algorithms.topk.rows import suits_rows
from cubelet.algorithms.topk.selection import usual_capacity
from cubelet.runtime.contract.watchers import WATCHERS, is_deferred, taping
from cubelet.runtime.graph.dispatch import Call
from cubelet.runtime.trace import greatest, least


def reduce(
    operation: Any,
    x: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    strategy: Any,
    ddof: float = 0,
    initial: Any = None,
    where: Any = True,
) -> Any:
    # A `Reduction` of the user's has no rule: its kernels are differentiated.
    if WATCHERS and type(operation) is str and (tape := taping()):
        arguments = (operation, x, axis, dtype, out, keepdims, strategy, ddof, initial, where)
        return tape.apply("reduce", reduce, *arguments)
    if where is not True or initial is not None:
        return _reduce_some(
            operation, x, axis, dtype, out, keepdims, strategy, ddof, initial, where
        )
    name = operation if type(operation) is str else "reduce"
    options = (operation, axis, dtype, keepdims, strategy, ddof)
    result = repeat(name, options, x, out)
    return _reduce(options, x, out) if result is None else result


def _reduce(options: tuple[Any, ...], x: Any, out: Any) -> Any:
    operation, axis, dtype, keepdims, strategy, ddof = options
    if integration := integration_for(x):
        return integration.reduce(operation, x, axis, dtype, out, keepdims, strategy, ddof)
    config = ReduceOperationConfig(operation, float(ddof))

    def schedule(builder: GraphBuilder, source: Source, x: Any, out: Any) -> Call:
        axes = reduced_axes(config, axis, source.shape)
        request = Reduce(config, axes, checks.dtype_of(dtype, source), bool(keepdims))
        return deliver(builder, request, source, strategy, x, out)

    return call(config.name, options, x, out, schedule, axis)


def _reduce_some(
    operation: Any,
    x: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    strategy: Any,
    ddof: float,
    initial: Any,
    where: Any,
) -> Any:
    """`reduce` of the elements `where` a mask holds, with an `initial` one unless it is `None`."""
    name, is_masked = operation if type(operation) is str else "reduce", where is not True
    masked = Mapped(_with_mask, (x, as_mask(where))) if is_masked else x
    given = masked if initial is None else Inputs((masked,), (initial,))
    options = (operation, axis, dtype, keepdims, strategy, ddof, is_masked)
    if (result := repeat(name, options, given, out)) is not None:
        return result
    config = ReduceOperationConfig(operation, float(ddof))
    if initial is None and name in ("min", "max", "nanmin", "nanmax"):
        OPERATIONS[name].numpy_function(np.ones(1), where=[True])  # NumPy asks for `initial`.
    if np.ndim(initial):
        raise ValueError("initial must be one number")
    if integration := integration_for(masked):
        checks.require_mask_fits(*[integration.shape_of(of) for of in (x, masked)])
        arguments = (operation, masked, axis, dtype, out, keepdims, strategy, ddof)
        return integration.reduce(*arguments, initial, is_masked)
    if type(x) is not Mapped:
        containers.check_operands(name, [x], mapped=False)

    def schedule(builder: GraphBuilder, source: Any, x: Any, out: Any) -> Call:
        whole = x
        if initial is not None:
            (source,), (whole,) = source, x.attribute("arrays").items()
        if is_masked:
            checks.require_mask_fits(shape_of(whole.attribute("operands").item(0)), source.shape)
        axes = reduced_axes(config, axis, source.shape, has_initial=initial is not None)
        asked = checks.dtype_of(dtype, source)
        request = Reduce(config, axes, asked, bool(keepdims), is_masked=is_masked)
        return deliver(builder, request, source, strategy, x, out)

    return call(name, options, given, out, schedule, axis)


def as_mask(where: Any) -> Any:
    """As in NumPy, Python's own numbers count by their truth, though an array must hold bools."""
    is_python = isinstance(where, (list, tuple, int)) and not isinstance(where, bool)
    return np.asarray(where, bool) if is_python else where


def _with_mask(element: Any, counts: Any) -> Any:
    return (*element, counts) if isinstance(element, tuple) else (element, counts)


def reduced_axes(
    config: ReduceOperationConfig, axis: Any, shape: tuple[int, ...], has_initial: bool = False
) -> tuple[int, ...]:
    operation = OPERATIONS.get(config.name, OPERATIONS["sum"])
    return checks.axes_of(
        axis, shape, operation.numpy_function, operation.needs_elements and not has_initial
    )


def scan(operation: str, x: Any, axis: Any, dtype: Any, out: Any, strategy: Any) -> Any:
    if WATCHERS and (tape := taping()):
        return tape.apply("cumulate", scan, operation, x, axis, dtype, out, strategy)
    name, options = "cum" + operation, (operation, axis, dtype, strategy)
    if (result := repeat(name, options, x, out)) is not None:
        return result
    if integration := integration_for(x):
        return integration.scan(operation, x, axis, dtype, out, strategy)

    def schedule(builder: GraphBuilder, source: Source, x: Any, out: Any) -> Call:
        axes = checks.axes_of(axis, source.shape, np.cumsum, needs_elements=False)
        flat = axis is None or not source.shape
        config = ReduceOperationConfig("cumsum" if operation == "sum" else operation)
        request = Scan(config, axes, checks.dtype_of(dtype, source), flat)
        return deliver(builder, request, source, strategy, x, out)

    return call(name, options, x, out, schedule, axis)


def topk(x: Any, k: Any, axis: Any, largest: bool, strategy: Any, capacity: int = 0) -> Any:
    """`capacity` is the fewest entries that a selection has room for in each row."""
    if WATCHERS and (tape := taping()):
        return tape.apply("topk", topk, x, k, axis, largest, strategy, capacity)
    if is_deferred():
        capacity = sys.maxsize  # An overflow could not be read back, so rows are sorted whole.
    options = (k, axis, largest, strategy, capacity)
    if (result := repeat("topk", options, x, None)) is not None:
        return result
    if integration := integration_for(x):
        return integration.topk(x, k, axis, largest, strategy)

    def schedule(builder: GraphBuilder, source: Source, x: Any, out: None) -> Call:
        along = normalize_axis_index(axis, len(source.shape))
        length = source.shape[along]
        config = ReduceOperationConfig("topk", k=checks.k_of(k, length), largest=bool(largest))
        request, room = TopFew(config, (along,)), length
        if strategy is None and suits_rows(source, length, config.k):
            request = TopOfRows(config, (along,))
        elif not _keeps_best_in_registers(source, along, config.k, strategy):
            room = least(greatest(usual_capacity(config.k, length), capacity), length)
            room = int(room) if strategy == "autotune" else room
            request = TopMany(config, (along,), capacity=room)
        arrays = make(builder, request, source, strategy, x)
        return partial(_best, options), x, *arrays[: 2 + (room < length)]

    return call("topk", options, x, None, schedule, axis)


def _best(options: tuple[Any, ...], x: Any, values: Any, indices: Any, needed: Any = None) -> Any:
    """The results of `topk`. If a row `needed` more room, the selection is made again."""
    if needed is not None and values.size and (most := int(np.asarray(needed).max())):
        k, axis, largest, strategy, _ = options
        return topk(x, k, axis, largest, strategy, 1 << most.bit_length())
    return values, indices


def _keeps_best_in_registers(source: Source, axis: int, k: int, strategy: Any) -> bool:
    """Whether `topk` runs as a reduction, at `k` steps an element, and not as a selection."""
    if not 1 <= k <= MOST_IN_REGISTERS:
        return False
    if not source.client.target.planes_run_in_turn:
        return True  # There, a selection's dozen launches and its read-back cost more.
    view = source.views[0]
    densest = min(
        (abs(s) for n, s in zip(view.shape, view.strides, strict=True) if n > 1), default=0
    )
    along = abs(view.strides[axis]) <= densest and view.shape[axis] >= 448
    return k <= 2 or not along or strategy not in (None, "autotune")
