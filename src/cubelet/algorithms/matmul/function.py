"""The public matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.algorithms import graphs
from cubelet.algorithms.calls import call, integration_for
from cubelet.algorithms.elementwise import Inputs, Source, locate_operand
from cubelet.algorithms.graphs import GraphBuilder, ResultLayout
from cubelet.algorithms.matmul.problem import check_call
from cubelet.algorithms.matmul.schedule import MatmulScheduler
from cubelet.algorithms.reduce.checks import is_swapped_or_misaligned
from cubelet.runtime import KernelLauncher
from cubelet.runtime.arguments.interop import is_array
from cubelet.runtime.contract.watchers import WATCHERS, taping
from cubelet.runtime.graph.dispatch import Call


def matmul(a: Any, b: Any, out: Any = None, *, dtype: Any = None) -> Any:
    """The matrix product, as `np.matmul` gives it, on the device that holds the operands.

    Parameters
    ----------
    a, b : array or cb.map
        Stacks of matrices in the last two axes, whose other axes broadcast. A 1-D `a` is a row,
        and a 1-D `b` is a column. A `cb.map` is computed as it is read, and is never stored whole.
    out : array, optional
        Where to put the result. It may overlap the operands.
    dtype : optional
        The type that the operands are cast to, and that the result has. By default it is their
        common type. Halves are summed in `f32`, and integers wrap.

    Returns
    -------
    array
        `out`, or else a new array of the operands' kind.

    Raises
    ------
    ValueError
        If the shapes do not line up, or `out` is read-only. `out` is then left as it was.
    TypeError
        If a cast to `dtype`, or to the type of `out`, breaks NumPy's `same_kind` rule.

    Examples
    --------
    >>> weights = np.array([[1, 2], [3, -4]], np.int8)
    >>> scales = np.array([[0.5], [0.25]], np.float32)
    >>> x = np.array([10, 1], np.float32)
    >>> cb.matmul(cb.map(lambda w, s: w * s, weights, scales), x)
    array([6. , 6.5], dtype=float32)
    """
    return product(a, b, out, dtype)


def product(a: Any, b: Any, out: Any, dtype: Any) -> Any:
    """What `matmul` and the `@` of a `DeviceArray` both call."""
    if WATCHERS and (tape := taping()):
        return tape.apply("matmul", product, a, b, out, dtype)
    inputs, options = tuple.__new__(Inputs, ((a, b), ())), (dtype,)
    if (result := graphs.repeat("matmul", options, inputs, out)) is not None:
        return result
    if isinstance(out, tuple) and len(out) == 1:
        return product(a, b, out[0], dtype)
    if out is not None and not is_array(out):
        raise TypeError("return arrays must be of ArrayType")
    if isinstance(out, np.ndarray) and is_swapped_or_misaligned(out) and out.flags.writeable:
        native = np.empty(out.shape, out.dtype.newbyteorder("="))
        np.copyto(out, product(a, b, native, dtype))
        return out
    if integration := integration_for(a, b):
        return integration.matmul(a, b, out, dtype)

    def schedule(builder: GraphBuilder, sources: list[Source], x: Any, out: Any) -> Call:
        return _schedule(builder, sources, out, dtype)

    return call("matmul", options, inputs, out, schedule)


def _schedule(builder: GraphBuilder, sources: list[Source], out: Any, dtype: Any) -> Call:
    given = None
    if out.example is None:
        out.fixed()
    else:
        owner, given = locate_operand(out)
        launcher = KernelLauncher()
        launcher.follow(sources[0].client)
        launcher.follow(owner)
        launcher.client()
    checked = check_call(sources[0], sources[1], given, dtype)
    finish: Call = graphs.unchanged, out
    if given is None:
        order = tuple(range(len(checked.shape)))
        array, given = builder.allocate(ResultLayout(checked.dtype, checked.shape, order))
        finish = graphs.returning(array)
    if 0 not in checked.shape:
        MatmulScheduler(builder, checked.dtype, checked.float_type).add(checked.problem(given))
    return finish
