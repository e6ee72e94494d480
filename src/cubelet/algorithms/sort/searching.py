"""`cb.searchsorted`: one bisection for each value."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet import language as cb
from cubelet.algorithms.calls import call, waited_for
from cubelet.algorithms.elementwise import Inputs, Source, is_host_number, working_float
from cubelet.algorithms.graphs import GraphBuilder, repeat, result_like, returning
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.recipe import widest_index
from cubelet.algorithms.reduce.work import KernelArray
from cubelet.algorithms.sort.keys import Order
from cubelet.algorithms.stages import Elements, Stages, problem_of, real_type
from cubelet.dtypes import DType, as_dtype, bf16, f32
from cubelet.errors import KernelAssertionError
from cubelet.runtime import ComputeClient
from cubelet.runtime.contract.watchers import WATCHERS, taping
from cubelet.runtime.graph.dispatch import Call
from cubelet.runtime.trace import exact_type

_BAD_SORTER = "Sorter index out of range."
_NARROWER = {"f": np.float32, "i": np.int32, "u": np.uint32}


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """Where each of `v` would go in the sorted array `a`, to keep it sorted.

    Parameters
    ----------
    a : array or cb.map
        One axis, ascending as `cb.sort` leaves it: NaN is last.
    v : number, array or cb.map
        It is compared with `a` in their common type.
    side : {"left", "right"}
        Whether a value goes before or after those that equal it.
    sorter : array of integers, optional
        Indices that sort `a`, if it is not sorted itself.

    Returns
    -------
    array
        Indices, in the shape of `v` and of the inputs' kind.

    Raises
    ------
    ValueError
        If `a` has not one axis, `side` is neither word, or `sorter` does not fit `a`.

    Examples
    --------
    >>> cb.searchsorted(np.array([1, 3, 3, 8]), np.array([3, 9]), side="right")
    array([3, 4])
    """
    if WATCHERS and (tape := taping()):
        return tape.apply("indices", searchsorted, a, v, side, sorter)
    if type(v) is int and v >> 63 == 1:  # Too large for an `i64`, so NumPy makes it a `u64`.
        v = np.uint64(v)
    arrays = (a,) if sorter is None else (a, sorter)
    x = Inputs(arrays, (v,)) if is_host_number(v) else Inputs((v, *arrays), ())

    def schedule(builder: GraphBuilder, sources: list[Source], x: Any, out: None) -> Call:
        if side not in ("left", "right"):
            np.searchsorted([0], 0, side)  # type: ignore[call-overload]
        if is_host_number(v):
            (number,) = x.attribute("numbers").items()
            dtype = as_dtype(np.result_type(exact_type(number)))
            dtype = _common_type(real_type("searchsorted", sources[0]), dtype, sources[0].client)
            sources = [sources[0].of_number(number, dtype), *sources]
        return _schedule(Stages(builder), side == "right", *sources)

    options = (side, sorter is None, is_host_number(v))
    try:
        result = repeat("searchsorted", options, x, None)
        if result is None:
            result = call("searchsorted", options, x, None, schedule)
        return result if sorter is None else waited_for(result)
    except KernelAssertionError as error:
        if _BAD_SORTER not in error.message:
            raise
        raise ValueError(_BAD_SORTER) from None


def _common_type(first: DType, second: DType, client: ComputeClient) -> DType:
    if second.is_complex:
        raise TypeError(f"searchsorted takes real numbers, not {second}")
    common = as_dtype(np.result_type(*[(f32 if t is bf16 else t).dtype for t in (first, second)]))
    has_it = common in client.properties.element_types
    return common if has_it else as_dtype(_NARROWER[common.kind])


def bisect(
    order: cb.Comptime[Order],
    is_right: cb.Comptime[bool],
    values: Elements,
    a: Elements,
    sorter: Any,
    length: Any,
    output: KernelArray,
) -> None:
    """Every unit takes the same number of steps, so none waits for another."""
    key = order.key(order.dtype(values.load(cb.grid_index())))

    def is_passed(i: Any) -> Any:
        if sorter is not None:
            i = sorter.load((i,))
            assert 0 <= i < length, _BAD_SORTER
        other = order.key(order.dtype(a.load((i,))))
        return other <= key if is_right else other < key

    first, size = 0, length
    while size > 0:
        half = (size + 1) >> 1
        first += cb.where(is_passed(first + half - 1), half, 0)
        size >>= 1
    output.store(cb.grid_index(), first)


def _schedule(
    stages: Stages, is_right: bool, values: Source, a: Source, sorter: Source | None = None
) -> Call:
    client = stages.client
    if len(a.shape) != 1:
        np.searchsorted(np.ones((1,) * len(a.shape)), 0)
    if sorter is not None:
        kind = real_type("searchsorted", sorter).dtype
        np.searchsorted([0], 0, sorter=np.zeros((1,) * len(sorter.shape), kind))
        if sorter.shape != a.shape:
            raise ValueError("sorter.size must equal a.size")
    common = _common_type(real_type("searchsorted", a), real_type("searchsorted", values), client)
    result = result_like(widest_index(client), values, dict(enumerate(values.shape)))
    array, output = stages.builder.allocate(result)
    if values.size:
        problem = problem_of((), values.views, [output])
        kernel = kernel_of(
            bisect,
            working_float((*values.dtypes, *a.dtypes), client.target),
            bool(sorter or values.function or a.function),
        )
        stages.builder.add(
            kernel.forall(problem.kept),
            Order(common),
            is_right,
            stages.elements(values, problem.inputs),
            stages.elements(a, a.views),
            sorter and stages.elements(sorter, sorter.views),
            a.size,
            *stages.operands(problem.outputs),
        )
    return returning(array)
