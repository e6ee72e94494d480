"""`cb.reduce`, which runs a user's own `Reduction`."""

from __future__ import annotations

from typing import Any

from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.checks import Axes
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.reduce.schedule import Strategy


def reduce(
    op: Reduction,
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """Reduce an array with an operation of your own.

    Parameters
    ----------
    op : cb.Reduction
        The operation.
    x : array or cb.map
        A map may give a tuple, which `op.lift` then takes as its value.
    axis : int or tuple of ints, optional
        The axes to reduce. By default, all of them.
    dtype : dtype, optional
        The type that the elements are cast to, before `op.lift` sees them.
    out : array or tuple of arrays, optional
        One for each result.
    keepdims, where, strategy
        As for `sum`.

    Returns
    -------
    array or scalar, or a tuple of them
        What `op.finish` gives, in the input's kind.

    Raises
    ------
    TypeError
        If `op` is no `Reduction`, or its identity has another length than its accumulator.
    KernelCompileError
        If one of its functions is not valid kernel code.

    Examples
    --------
    >>> norm = cb.Reduction(
    ...     identity=0,
    ...     combine=lambda a, b: a + b,
    ...     lift=lambda value, index: value * value,
    ...     finish=lambda total, count: cb.sqrt(total),
    ... )
    >>> cb.reduce(norm, np.float32([[3, 4], [5, 12]]), axis=1)
    array([ 5., 13.], dtype=float32)
    """
    if not isinstance(op, Reduction):
        raise TypeError(
            f"cb.reduce takes a cb.Reduction and then an array, not a {type(op).__name__}"
        )
    return calls.reduce(op, x, axis, dtype, out, keepdims, strategy, 0, None, where)
