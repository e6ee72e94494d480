"""Operations across a cube. Each is a barrier, so every unit of the cube must reach it.

Every plane leaves its own result in shared memory, and each unit then combines those in order.
The loads are at indices that are the same for all units, which is how the uniformity analysis
knows that a cube's sum may decide whether to reach a barrier.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from cubelet import language as cb
from cubelet.frontend import func
from cubelet.language.arithmetic import nonzero
from cubelet.language.memory import refuse_under_forall
from cubelet.language.scalar import typed

Combine = Callable[[Any, Any], Any]


@func
def _share(partial: Any) -> Any:
    """An array of each plane's `partial`. A barrier must follow the last read of it."""
    refuse_under_forall("A cube collective")
    is_vector = isinstance(partial, cb.Vector)
    element = cb.Vector[partial.dtype, len(partial)] if is_vector else partial.dtype
    partials = cb.shared(element, -(-cb.CUBE_DIM // cb.PLANE_DIM_MIN))
    if cb.UNIT_POS_PLANE == 0:
        partials[cb.PLANE_POS] = partial
    cb.sync_cube()
    return partials


@func
def _widened(value: Any) -> Any:
    return cb.f32(value) if value.dtype.is_half else value


@func
def _reduce(value: Any, over_plane: Callable[[Any], Any], combine: Combine) -> Any:
    partials = _share(over_plane(_widened(value)))
    result = partials[0]
    for plane in range(1, (cb.CUBE_DIM + cb.PLANE_DIM - 1) // cb.PLANE_DIM):
        result = combine(result, partials[plane])
    cb.sync_cube()
    return value.dtype(result) if value.dtype.is_half else result


@func
def _scan(value: Any, over_plane: Callable[[Any], Any]) -> Any:
    partials = _share(cb.plane_sum(_widened(value)))
    result = over_plane(_widened(value))
    for plane in range(cb.PLANE_POS):
        result += partials[plane]
    cb.sync_cube()
    return value.dtype(result) if value.dtype.is_half else result


@func
def cube_sum(value: Any) -> Any:
    """The sum of `value` over the cube.

    It is a barrier.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def total(x):
    ...     x[cb.UNIT_POS] = cb.cube_sum(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> total[1, 4](x)
    >>> x.tolist()
    [10, 10, 10, 10]
    """
    return _reduce(typed(value), cb.plane_sum, operator.add)


@func
def cube_min(value: Any) -> Any:
    """The least `value` in the cube, or NaN if one is.

    It is a barrier.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def least(x):
    ...     x[cb.UNIT_POS] = cb.cube_min(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> least[1, 4](x)
    >>> x.tolist()
    [1, 1, 1, 1]
    """
    return _reduce(typed(value), cb.plane_min, cb.minimum)


@func
def cube_max(value: Any) -> Any:
    """The greatest `value` in the cube, or NaN if one is.

    It is a barrier.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def greatest(x):
    ...     x[cb.UNIT_POS] = cb.cube_max(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> greatest[1, 4](x)
    >>> x.tolist()
    [4, 4, 4, 4]
    """
    return _reduce(typed(value), cb.plane_max, cb.maximum)


@func
def cube_any(predicate: Any) -> Any:
    """Whether `predicate` holds in any unit of the cube.

    It is a barrier.

    Parameters
    ----------
    predicate : bool
        This unit's condition. Any number but 0 is true.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def vote(x):
    ...     x[cb.UNIT_POS] = cb.cube_any(x[cb.UNIT_POS] > 2)
    >>> x = np.int32([1, 2, 3, 4])
    >>> vote[1, 4](x)
    >>> x.tolist()
    [1, 1, 1, 1]
    """
    return _reduce(nonzero(predicate), cb.plane_any, operator.or_)


@func
def cube_all(predicate: Any) -> Any:
    """Whether `predicate` holds in every unit of the cube.

    It is a barrier.

    Parameters
    ----------
    predicate : bool
        This unit's condition. Any number but 0 is true.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def vote(x):
    ...     x[cb.UNIT_POS] = cb.cube_all(x[cb.UNIT_POS] > 2)
    >>> x = np.int32([1, 2, 3, 4])
    >>> vote[1, 4](x)
    >>> x.tolist()
    [0, 0, 0, 0]
    """
    return _reduce(nonzero(predicate), cb.plane_all, operator.and_)


@func
def cube_inclusive_sum(value: Any) -> Any:
    """The sum of `value` over the cube's units up to and including this one.

    It is a barrier.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def scan(x):
    ...     x[cb.UNIT_POS] = cb.cube_inclusive_sum(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> scan[1, 4](x)
    >>> x.tolist()
    [1, 3, 6, 10]
    """
    return _scan(typed(value), cb.plane_inclusive_sum)


@func
def cube_exclusive_sum(value: Any) -> Any:
    """The sum of `value` over the cube's units before this one.

    It is a barrier.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def scan(x):
    ...     x[cb.UNIT_POS] = cb.cube_exclusive_sum(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> scan[1, 4](x)
    >>> x.tolist()
    [0, 1, 3, 6]
    """
    return _scan(typed(value), cb.plane_exclusive_sum)
