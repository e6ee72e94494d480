"""`cb.sort` and `cb.argsort`."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from cubelet.algorithms.calls import call
from cubelet.algorithms.elementwise import Source
from cubelet.algorithms.graphs import GraphBuilder, ResultLayout, repeat, result_like, returning
from cubelet.algorithms.layout import restrided
from cubelet.algorithms.reduce.recipe import widest_index
from cubelet.algorithms.sort.buckets import schedule_buckets
from cubelet.algorithms.sort.keys import Order
from cubelet.algorithms.sort.merging import TILE, schedule_merges
from cubelet.algorithms.sort.sorter import Sorter
from cubelet.algorithms.stages import problem_of, real_type
from cubelet.runtime import BufferView
from cubelet.runtime.contract.watchers import WATCHERS, taping
from cubelet.runtime.graph.dispatch import Call


def sort(a: Any, axis: int | None = -1, *, descending: bool = False) -> Any:
    """A sorted copy. NaN ranks above every number, and equal elements keep their order.

    Parameters
    ----------
    a : array or cb.map
        Real numbers or booleans.
    axis : int or None
        The axis to sort along. `None` sorts the flattened array.
    descending : bool
        Puts the highest first. Equal elements still keep their order.

    Returns
    -------
    array
        Of the input's kind and type.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    TypeError
        If `a` holds complex numbers or records, or is a Dask array.

    Examples
    --------
    >>> cb.sort(np.array([3.0, np.nan, -1.0]))
    array([-1.,  3., nan])
    """
    return sort_along("sort", a, axis, descending)


def argsort(a: Any, axis: int | None = -1, *, descending: bool = False) -> Any:
    """The indices that `cb.sort` would take its elements from. Of equal ones, the lowest is first.

    Parameters
    ----------
    a, axis, descending
        As for `cb.sort`.

    Returns
    -------
    array
        Of the input's kind. It holds `i64`, or `i32` on a device with no 64-bit types.

    Raises
    ------
    numpy.exceptions.AxisError
        If `a` has no such axis.
    TypeError
        If `a` holds complex numbers or records, or is a Dask array.

    Examples
    --------
    >>> cb.argsort(np.array([2, 7, 2]), descending=True)
    array([1, 0, 2])
    """
    return sort_along("argsort", a, axis, descending)


def sort_along(name: str, x: Any, axis: Any, descending: bool) -> Any:
    """`sort` or `argsort`, by name."""
    if WATCHERS and (tape := taping()):
        return tape.apply("sort", sort_along, name, x, axis, descending)
    options = (descending, axis)
    if (result := repeat(name, options, x, None)) is not None:
        return result

    def schedule(builder: GraphBuilder, source: Source, x: Any, out: None) -> Call:
        order, gives_indices = Order(real_type(name, source), bool(descending)), name == "argsort"
        dtype = widest_index(source.client) if gives_indices else order.dtype
        # NumPy's `argsort` takes a 0-d array for one of a single element.
        is_flat = axis is None or (gives_indices and not source.shape)
        along = 0 if axis is None else normalize_axis_index(axis, len(source.shape) or is_flat)
        result = ResultLayout(dtype, (source.size,), (0,))
        if not is_flat:
            result = result_like(dtype, source, dict(enumerate(source.shape)))
        array, output = builder.allocate(result)
        if source.size:
            sorter = Sorter(builder, order, gives_indices)
            schedule_sort(sorter, source, None if is_flat else along, output)
        return returning(array)

    return call(name, options, x, None, schedule, axis)


def schedule_sort(sorter: Sorter, source: Source, axis: int | None, output: BufferView) -> None:
    """Sort a source that has elements. With no `axis`, the output is flat."""
    view = source.views[0]
    if axis is None:
        flat = problem_of(range(len(view.shape)), [view], [])
        (view,) = flat.inputs
    # A sort reads an element several times, and at a place that takes one stride to find.
    if source.function is not None or (axis is None and len(flat.reduced) > 1):
        view = sorter.evaluated(source, sorter.order.dtype)
    if axis is None:
        view, axis = restrided(view, (source.size,), view.strides[-1:] or (1,)), 0
    problem = problem_of((axis,), [view], [output])
    if sorter.client.target.planes_run_in_turn and problem.count > TILE:
        schedule_buckets(sorter, problem)
    else:
        schedule_merges(sorter, problem)
