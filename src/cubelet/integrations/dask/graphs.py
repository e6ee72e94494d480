"""The task graphs. Arguments are checked here, and no chunk is computed."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.reductions import cumreduction
from dask.layers import ArraySliceDep
from numpy.lib.array_utils import normalize_axis_index

from cubelet.algorithms.elementwise import Source, flatten, source_of
from cubelet.algorithms.reduce import calls, checks
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.complex_pairs import OnParts
from cubelet.algorithms.reduce.operations import OPERATIONS, ReduceOperationConfig
from cubelet.algorithms.reduce.recipe import Recipe, recipe_for
from cubelet.dtypes import f32, i64
from cubelet.integrations.dask import tasks
from cubelet.integrations.dask.frozen import frozen_map, frozen_reduction, reads_lengths
from cubelet.integrations.dask.parcel import Parcel
from cubelet.integrations.dask.tree import merge_in_a_tree
from cubelet.language.scalar import is_literal


class _Lazy(NamedTuple):
    input: tasks.Input
    arrays: list[Any]
    """The Dask operands, broadcast to one shape and chunked alike."""
    sample: Source
    """A source of one element, which gives the types."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.arrays[0].shape)

    def each(self, name: str, work: Parcel[Any], dtype: Any, sizes: dict[int, int]) -> Any:
        """Call `work` on each chunk. `sizes` are the lengths of the axes that it changes."""
        axes = tuple(range(len(self.shape)))
        operands = [ArraySliceDep(self.arrays[0].chunks), *self.arrays]
        return da.blockwise(
            partial(tasks.start, work),
            axes,
            *[item for operand in operands for item in (operand, axes)],
            token=f"cubelet-{name}",
            adjust_chunks=sizes,
            align_arrays=False,
            meta=np.empty((0,) * len(axes), dtype),
        )


def require_numpy_chunks(array: Any) -> None:
    if type(array._meta) not in (np.ndarray, np.memmap):
        raise TypeError(f"chunks must be NumPy arrays, not {type(array._meta).__name__}")


def _lazy(x: Any, out: Any = None) -> _Lazy:
    if out is not None:
        raise TypeError("the result for a Dask array is lazy, so it cannot be written to `out`")
    formula, operands = flatten(x)
    numbers = tuple(n if is_literal(n) or isinstance(n, np.generic) else None for n in operands)
    arrays = [
        da.asanyarray(a) for a, number in zip(operands, numbers, strict=True) if number is None
    ]
    for array in arrays:
        require_numpy_chunks(array)
        if any(map(math.isnan, array.shape)):
            raise ValueError("the array's chunk sizes are unknown; call its compute_chunk_sizes()")
    given = tasks.Input(formula, numbers, tuple(array.dtype for array in arrays))
    sample = source_of(given.of([np.zeros(1, array.dtype) for array in arrays]))
    given = replace(given, function=frozen_map(sample))
    return _Lazy(given, list(da.broadcast_arrays(*arrays)), sample)


def _field(results: Any, number: int) -> Any:
    meta = np.empty((0,) * results.ndim, results.dtype[number])
    return results.map_blocks(tasks.field, number, meta=meta)


def reduce(
    operation: Any,
    x: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    strategy: Any,
    ddof: float,
    initial: Any = None,
    is_masked: bool = False,
) -> Any:
    lazy, config = _lazy(x, out), ReduceOperationConfig(operation, float(ddof))
    sample, chunks = lazy.sample, lazy.arrays[0].chunks
    axes = calls.reduced_axes(config, axis, lazy.shape, has_initial=initial is not None)
    dtype = checks.dtype_of(dtype, sample)
    checks.require_inexact(config.name, sample.dtypes[0], dtype, None)
    count = math.prod(lazy.shape[axis] for axis in axes)
    recipe = _recipe(sample, config, count, dtype, is_masked)
    accumulation, result_type = recipe.accumulation, tasks.record_type(recipe.result_types)

    merges = any(len(chunks[axis]) > 1 for axis in axes)
    is_built_in = isinstance(operation, str)
    unmasked = replace(recipe, is_masked=False)
    step = tasks.Step(
        config if is_built_in else replace(config, operation=frozen_reduction(unmasked)),
        axes,
        is_masked=is_masked,
        keepdims=True,
        shape=lazy.shape,
        count=count,
        types=recipe.types,
        float_type=recipe.float_type,
        args=ReduceArgs(writes_accumulators=merges),
        reads_index=accumulation.hints.reads_index,
    )
    given = replace(
        lazy.input,
        counted=axes if reads_lengths(recipe) else (),
        needs_elements=is_built_in and OPERATIONS[operation].needs_elements and initial is None,
    )
    work = Parcel(tasks.Reducing(given, step, strategy))
    first_type = tasks.record_type(accumulation.form.dtypes) if merges else result_type
    results = lazy.each(config.name, work, first_type, dict.fromkeys(axes, 1))
    if merges:
        results = merge_in_a_tree(results, axes, partial(tasks.merge, work), result_type)

    results = results if keepdims else results.squeeze(axes)
    fields = [_field(results, number) for number in range(len(recipe.result_types))]
    if initial is not None:
        first = np.array(initial, fields[0].dtype)[()]
        return fields[0].map_blocks(partial(_quietly, _WITH_INITIAL[operation], first))
    return fields[0] if is_built_in else accumulation.results.pack(fields)


_WITH_INITIAL: dict[str, np.ufunc] = {
    "sum": np.add,
    "nansum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "nanmin": np.fmin,
    "nanmax": np.fmax,
}


def shape_of(x: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*[np.shape(operand) for operand in flatten(x)[1]])


def _recipe(
    sample: Source,
    config: ReduceOperationConfig,
    count: int,
    dtype: Any = None,
    is_masked: bool = False,
) -> Recipe:
    inputs = sample.function, sample.dtypes, count
    recipe = recipe_for(sample.client, config, *inputs, dtype, is_masked=is_masked)
    if isinstance(recipe.function, OnParts):
        raise TypeError(
            "a Dask array of complex numbers is not supported; reduce x.real and x.imag"
        )
    return recipe


def topk(x: Any, k: Any, axis: Any, largest: bool, strategy: Any) -> tuple[Any, Any]:
    lazy = _lazy(x)
    sample, axis = lazy.sample, normalize_axis_index(axis, len(lazy.shape))
    k, config = checks.k_of(k, lazy.shape[axis]), ReduceOperationConfig("topk")
    recipe = _recipe(sample, config, 1)
    dtype = tasks.record_type([*recipe.result_types, i64])

    given = replace(lazy.input, counted=(axis,))
    work = Parcel(tasks.Ranking(given, k, axis, bool(largest), strategy))
    results = lazy.each("topk", work, dtype, {axis: k})
    if results.numblocks[axis] > 1:
        results = merge_in_a_tree(results, [axis], partial(tasks.merge, work), dtype)
    return _field(results, 0), _field(results, 1)


_CARRIES: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, -0.0),
    "prod": (np.multiply, 1),
    "min": (np.minimum, math.inf),
    "max": (np.maximum, -math.inf),
}
"""What carries each scan between chunks, and its identity, which an integer cast saturates."""


def scan(operation: str, x: Any, axis: Any, dtype: Any, out: Any, strategy: Any) -> Any:
    """Each chunk is scanned alone, and then takes in the last results of the one before."""
    lazy, config = _lazy(x, out), ReduceOperationConfig(operation)
    axes = checks.axes_of(axis, lazy.shape, np.cumsum, needs_elements=False)
    arrays = [array.ravel() for array in lazy.arrays] if len(axes) != 1 else lazy.arrays
    axis = axes[0] if len(axes) == 1 else 0
    sizes = tuple(filter(None, arrays[0].chunks[axis])) or (0,)
    lazy, sample = lazy._replace(arrays=[a.rechunk({axis: sizes}) for a in arrays]), lazy.sample

    dtype = checks.dtype_of(dtype, sample)
    recipe = _recipe(sample, config, 1, dtype)
    (result_type,) = recipe.result_types
    if result_type.is_half and operation in ("sum", "prod"):
        dtype = f32  # So that each result is rounded once.
    carried = dtype or result_type
    # A chunk's own products may overflow or vanish where those of the whole array do not.
    scaled = operation == "prod" and carried.is_float and len(sizes) > 1
    given = replace(lazy.input, filled=(axis,) if len(sizes) > 1 else ())
    work = Parcel(tasks.Scanning(given, operation, axis, dtype, strategy, scaled))
    if scaled:
        record = tasks.record_type(recipe.accumulation.form.dtypes)
        scanned, one = lazy.each("cumprod", work, record, {}), np.array((1, 0), record)[()]
        products = cumreduction(_unchanged, tasks.multiply_scaled, one, scanned, axis, record)
        meta = np.empty((0,) * products.ndim, result_type.dtype)
        return products.map_blocks(tasks.unscaled, meta.dtype, meta=meta)
    scanned = lazy.each(f"cum{operation}", work, carried.dtype, {})
    combine, identity = _CARRIES[operation]
    carry = partial(_quietly, combine)
    start = identity > 0 if carried.is_bool else carried(identity)
    results = cumreduction(_unchanged, carry, start, scanned, axis, carried.dtype)
    return results.astype(result_type.dtype)


def _unchanged(chunk: Any, axis: int) -> Any:
    return chunk


def _quietly(combine: np.ufunc, a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        return combine(a, b)
