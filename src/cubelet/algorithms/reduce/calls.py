"""From a public function's arguments to its result, in the kind of array that came in."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from cubelet.algorithms import containers
from cubelet.algorithms.elementwise import Source, flatten, is_plain, source_of
from cubelet.algorithms.reduce import checks, shortcuts
from cubelet.algorithms.reduce.execution import Job, job_for
from cubelet.algorithms.reduce.extrema import ALL_NAN
from cubelet.algorithms.reduce.operations import OPERATIONS, ReduceOperationConfig
from cubelet.algorithms.reduce.requests import Reduce, Request, Scan, TopFew, TopMany
from cubelet.algorithms.reduce.shortcuts import Caller
from cubelet.algorithms.topk.ranking import MOST_IN_REGISTERS
from cubelet.algorithms.topk.selection import usual_capacity
from cubelet.array import DeviceArray, asarray
from cubelet.runtime.memory.views import may_overlap

TAKEN_OVER = {"dask": "cubelet.integrations.dask"}
"""By the package that defines an array's type, the module whose `reduce`, `scan` and `topk` serve
it. They take the arguments that this module's do."""

_SKIP_NAN_OR_RAISE = ("nanargmin", "nanargmax")


def _taker(x: Any) -> Any:
    for operand in flatten(x)[1]:
        if module := TAKEN_OVER.get(type(operand).__module__.partition(".")[0]):
            return importlib.import_module(module)
    return None


def _checked_source(name: str, x: Any) -> Source:
    function, operands = flatten(x)
    containers.check_operands(name, operands, mapped=function is not None)
    return source_of(x)


def _types_in(axis: Any) -> Any:
    """`(0, 1)` equals `(0.0, 1.0)`, which must not find its shortcut."""
    return tuple(map(type, axis)) if isinstance(axis, tuple) else type(axis)


def reduce(
    operation: Any,
    x: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    strategy: Any,
    ddof: float = 0,
) -> Any:
    options = (operation, axis, _types_in(axis), dtype, keepdims, strategy, ddof, type(ddof))
    if type(operation) is str and (arrays := shortcuts.take(x, out, options)):
        result = arrays[0]
        return result if result.ndim or out is not None else result[()]
    if taker := _taker(x):
        return taker.reduce(operation, x, axis, dtype, out, keepdims, strategy, ddof)
    config = ReduceOperationConfig(operation, float(ddof))
    source = _checked_source(config.name, x)
    axes = reduced_axes(config, axis, source.shape)
    request = Reduce(config, axes, checks.dtype_of(dtype, source), bool(keepdims))
    caller = Caller(x, out, options) if type(operation) is str else None
    result = _deliver(request, source, strategy, out, caller)
    return result if out is not None else containers.as_matrix(result, flatten(x)[1], axis)


def reduced_axes(
    config: ReduceOperationConfig, axis: Any, shape: tuple[int, ...]
) -> tuple[int, ...]:
    operation = OPERATIONS.get(config.name, OPERATIONS["sum"])
    return checks.axes_of(axis, shape, operation.twin, operation.needs_elements)


def scan(operation: str, x: Any, axis: Any, dtype: Any, out: Any, strategy: Any) -> Any:
    options = (Scan, operation, axis, type(axis), dtype, strategy)
    if arrays := shortcuts.take(x, out, options):
        return arrays[0]
    if taker := _taker(x):
        return taker.scan(operation, x, axis, dtype, out, strategy)
    source = _checked_source(operation, x)
    axes = checks.axes_of(axis, source.shape, np.cumsum, needs_elements=False)
    flat = axis is None or not source.shape
    config = ReduceOperationConfig("cumsum" if operation == "sum" else operation)
    request = Scan(config, axes, checks.dtype_of(dtype, source), flat)
    result = _deliver(request, source, strategy, out, Caller(x, out, options))
    return result if out is not None else containers.as_matrix(result, flatten(x)[1], axis)


def topk(x: Any, k: Any, axis: Any, largest: bool, strategy: Any) -> tuple[Any, Any]:
    options = (TopFew, k, type(k), axis, type(axis), largest, strategy)
    if (arrays := shortcuts.take(x, None, options)) and not _overflow(arrays):
        return arrays[0], arrays[1]
    if taker := _taker(x):
        return taker.topk(x, k, axis, largest, strategy)  # type: ignore[no-any-return]
    source = _checked_source("topk", x)
    axis = normalize_axis_index(axis, len(source.shape))
    length = source.shape[axis]
    config = ReduceOperationConfig("topk", k=checks.k_of(k, length), largest=bool(largest))
    capacity = usual_capacity(config.k, length)
    request = TopFew(config, (axis,))
    if not _keeps_best_in_registers(source, axis, config.k, strategy):
        request = TopMany(config, (axis,), capacity=capacity)
    arrays = shortcuts.make(job_for(request, source, strategy), source, Caller(x, None, options))
    if capacity < length and (needed := _overflow(arrays)):
        request = TopMany(config, (axis,), capacity=min(1 << needed.bit_length(), length))
        arrays = job_for(request, source, strategy).make(source)
    return _in_kind(arrays[0], source), _in_kind(arrays[1], source)


def _overflow(results: list[Any]) -> int:
    """The capacity that a selection would have needed, or 0 if it had enough."""
    return int(np.asarray(results[2]).max()) if len(results) > 2 and results[0].size else 0


def _keeps_best_in_registers(source: Source, axis: int, k: int, strategy: Any) -> bool:
    """Each element then costs about `k` steps, against the two reads of a selection."""
    if not 1 <= k <= MOST_IN_REGISTERS:
        return False
    view = source.views[0]
    densest = min(
        (abs(s) for n, s in zip(view.shape, view.strides, strict=True) if n > 1), default=0
    )
    along = abs(view.strides[axis]) <= densest and view.shape[axis] >= 448
    return k <= 2 or not along or strategy not in (None, "autotune")


def _in_kind(array: Any, source: Source) -> Any:
    if source.in_kind is not None:
        return source.in_kind(array)
    return array if array.ndim else array[()]


def _deliver(
    request: Request, source: Source, strategy: Any, out: Any, caller: Caller | None = None
) -> Any:
    """The results, new or in `out`."""
    if out is not None:
        _fill(request, source, strategy, out if isinstance(out, tuple) else (out,), caller)
        return out[0] if isinstance(out, tuple) and len(out) == 1 else out
    checks.require_inexact(request.config.name, source.dtypes[0], request.dtype, None)
    job = job_for(request, source, strategy)
    results = [_in_kind(array, source) for array in _make(job, request, source, caller)]
    if job.container is None:
        return results[0]
    return tuple(results) if job.container is tuple else job.container(*results)


def _make(job: Job, request: Request, source: Source, caller: Caller | None) -> list[Any]:
    if request.config.name not in _SKIP_NAN_OR_RAISE:
        return shortcuts.make(job, source, caller)
    arrays = job.make(source)
    if ALL_NAN in np.asarray(arrays[0]):
        raise ValueError("All-NaN slice encountered")
    return arrays


def _fill(
    request: Request, source: Source, strategy: Any, outs: tuple[Any, ...], caller: Caller | None
) -> None:
    views = [checks.view_of_out(array, request, source) for array in outs]
    name, out_type = request.config.name, views[0].dtype if views else None
    checks.require_inexact(name, source.dtypes[0], request.dtype, out_type)
    recipe = request.recipe(source, out_type)
    checks.require_shapes(views, request.results(source, recipe), request, source)
    awkward = [isinstance(array, np.ndarray) and not is_plain(array) for array in outs]
    overlaps = any(may_overlap(a, b) for a in views for b in source.views)
    if not (overlaps or any(awkward) or name in _SKIP_NAN_OR_RAISE):
        shortcuts.fill(job_for(request, source, strategy, views), source, views, caller)
        return
    if recipe.types != request.recipe(source, None).types:
        request = replace(request, dtype=out_type)
    for k, array in enumerate(_make(job_for(request, source, strategy), request, source, None)):
        if awkward[k]:
            np.copyto(outs[k], array, casting="unsafe")
        else:
            DeviceArray(source.client, views[k])[...] = asarray(array, device=source.client)
