"""Operations across a plane. Each acts over the units of the plane that reach it together."""

from __future__ import annotations

from typing import Any

from cubelet.dtypes import f32
from cubelet.ir import Op
from cubelet.language.arithmetic import apply, nonzero
from cubelet.language.context import emitter
from cubelet.language.indexing import to_index
from cubelet.language.operands import by_component
from cubelet.language.scalar import Scalar, cast, kind_of, typed
from cubelet.language.vector import Vector


def _shuffle(op: Op, value: Any, lane: Any) -> Any:
    source = to_index(lane, "A lane")

    def one(scalar: Scalar) -> Any:
        wide = cast(scalar, f32) if scalar.dtype.is_half else scalar
        return cast(Scalar(emitter().op(op, wide.value, source)), scalar.dtype)

    return by_component(one, [typed(value)])


def plane_elect() -> Any:
    """True in the lowest active lane alone.

    Examples
    --------
    >>> @cb.kernel
    ... def elect(x):
    ...     x[cb.UNIT_POS] = cb.plane_elect()
    >>> x = np.int32([1, 2, 3, 4])
    >>> elect[1, 4](x)
    >>> x.tolist()
    [1, 0, 0, 0]
    """
    return Scalar(emitter().op(Op.PLANE_ELECT))


def plane_ballot(predicate: Any) -> Any:
    """A `Vector[u32, 4]` with a bit set for each active lane where `predicate` holds.

    Parameters
    ----------
    predicate : bool
        This unit's condition. Any number but 0 is true.

    Examples
    --------
    >>> @cb.kernel
    ... def vote(x):
    ...     x[cb.UNIT_POS] = cb.plane_ballot(x[cb.UNIT_POS] > 2)[0]
    >>> x = np.int32([1, 2, 3, 4])
    >>> vote[1, 4](x)
    >>> x.tolist()
    [12, 12, 12, 12]
    """
    kind_of(predicate)  # Refuses a vector.
    return Vector(*map(Scalar, emitter().ballot(nonzero(predicate).value)))


def plane_all(predicate: Any) -> Any:
    """Whether `predicate` holds in every active lane.

    Parameters
    ----------
    predicate : bool
        This unit's condition. Any number but 0 is true.

    Examples
    --------
    >>> @cb.kernel
    ... def vote(x):
    ...     x[cb.UNIT_POS] = cb.plane_all(x[cb.UNIT_POS] > 2)
    >>> x = np.int32([1, 2, 3, 4])
    >>> vote[1, 4](x)
    >>> x.tolist()
    [0, 0, 0, 0]
    """
    return apply(Op.PLANE_ALL, nonzero(predicate))


def plane_any(predicate: Any) -> Any:
    """Whether `predicate` holds in any active lane.

    Parameters
    ----------
    predicate : bool
        This unit's condition. Any number but 0 is true.

    Examples
    --------
    >>> @cb.kernel
    ... def vote(x):
    ...     x[cb.UNIT_POS] = cb.plane_any(x[cb.UNIT_POS] > 2)
    >>> x = np.int32([1, 2, 3, 4])
    >>> vote[1, 4](x)
    >>> x.tolist()
    [1, 1, 1, 1]
    """
    return apply(Op.PLANE_ANY, nonzero(predicate))


def plane_sum(value: Any) -> Any:
    """The sum of `value` over the active lanes.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def total(x):
    ...     x[cb.UNIT_POS] = cb.plane_sum(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> total[1, 4](x)
    >>> x.tolist()
    [10, 10, 10, 10]
    """
    return apply(Op.PLANE_SUM, typed(value))


def plane_prod(value: Any) -> Any:
    """The product of `value` over the active lanes.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def product(x):
    ...     x[cb.UNIT_POS] = cb.plane_prod(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> product[1, 4](x)
    >>> x.tolist()
    [24, 24, 24, 24]
    """
    return apply(Op.PLANE_PROD, typed(value))


def plane_min(value: Any) -> Any:
    """The least `value` of the active lanes, or NaN if one is.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def least(x):
    ...     x[cb.UNIT_POS] = cb.plane_min(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> least[1, 4](x)
    >>> x.tolist()
    [1, 1, 1, 1]
    """
    return apply(Op.PLANE_MIN, typed(value))


def plane_max(value: Any) -> Any:
    """The greatest `value` of the active lanes, or NaN if one is.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def greatest(x):
    ...     x[cb.UNIT_POS] = cb.plane_max(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> greatest[1, 4](x)
    >>> x.tolist()
    [4, 4, 4, 4]
    """
    return apply(Op.PLANE_MAX, typed(value))


def plane_inclusive_sum(value: Any) -> Any:
    """The sum of `value` over the active lanes up to and including this one.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def scan(x):
    ...     x[cb.UNIT_POS] = cb.plane_inclusive_sum(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> scan[1, 4](x)
    >>> x.tolist()
    [1, 3, 6, 10]
    """
    return apply(Op.PLANE_INCLUSIVE_SUM, typed(value))


def plane_exclusive_sum(value: Any) -> Any:
    """The sum of `value` over the active lanes before this one.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def scan(x):
    ...     x[cb.UNIT_POS] = cb.plane_exclusive_sum(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> scan[1, 4](x)
    >>> x.tolist()
    [0, 1, 3, 6]
    """
    return apply(Op.PLANE_EXCLUSIVE_SUM, typed(value))


def plane_inclusive_prod(value: Any) -> Any:
    """The product of `value` over the active lanes up to and including this one.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def scan(x):
    ...     x[cb.UNIT_POS] = cb.plane_inclusive_prod(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> scan[1, 4](x)
    >>> x.tolist()
    [1, 2, 6, 24]
    """
    return apply(Op.PLANE_INCLUSIVE_PROD, typed(value))


def plane_exclusive_prod(value: Any) -> Any:
    """The product of `value` over the active lanes before this one.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.

    Examples
    --------
    >>> @cb.kernel
    ... def scan(x):
    ...     x[cb.UNIT_POS] = cb.plane_exclusive_prod(x[cb.UNIT_POS])
    >>> x = np.int32([1, 2, 3, 4])
    >>> scan[1, 4](x)
    >>> x.tolist()
    [1, 1, 2, 6]
    """
    return apply(Op.PLANE_EXCLUSIVE_PROD, typed(value))


def plane_broadcast(value: Any, lane: Any) -> Any:
    """The `value` of `lane`, which is active and the same for every unit.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.
    lane : int
        The lane to read. The result is undefined if it is inactive.

    Examples
    --------
    >>> @cb.kernel
    ... def spread(x):
    ...     x[cb.UNIT_POS] = cb.plane_broadcast(x[cb.UNIT_POS], 2)
    >>> x = np.int32([1, 2, 3, 4])
    >>> spread[1, 4](x)
    >>> x.tolist()
    [3, 3, 3, 3]
    """
    return _shuffle(Op.PLANE_BROADCAST, value, lane)


def plane_shuffle(value: Any, lane: Any) -> Any:
    """The `value` of `lane`, which is active and may differ from unit to unit.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.
    lane : int
        The lane to read. The result is undefined if it is inactive.

    Examples
    --------
    >>> @cb.kernel
    ... def reverse(x):
    ...     x[cb.UNIT_POS] = cb.plane_shuffle(x[cb.UNIT_POS], 3 - cb.UNIT_POS)
    >>> x = np.int32([1, 2, 3, 4])
    >>> reverse[1, 4](x)
    >>> x.tolist()
    [4, 3, 2, 1]
    """
    return _shuffle(Op.PLANE_SHUFFLE, value, lane)


def plane_shuffle_xor(value: Any, mask: Any) -> Any:
    """The `value` of the lane whose number is this one's xor `mask`.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.
    mask : int
        The bits of the lane's number to flip. The result is undefined if that lane is inactive.

    Examples
    --------
    >>> @cb.kernel
    ... def swap_pairs(x):
    ...     x[cb.UNIT_POS] = cb.plane_shuffle_xor(x[cb.UNIT_POS], 1)
    >>> x = np.int32([1, 2, 3, 4])
    >>> swap_pairs[1, 4](x)
    >>> x.tolist()
    [2, 1, 4, 3]
    """
    return _shuffle(Op.PLANE_SHUFFLE_XOR, value, mask)


def plane_shuffle_up(value: Any, delta: Any) -> Any:
    """The `value` of the lane `delta` below this one, or its own if there is none.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.
    delta : int
        The distance. The result is undefined if that lane is inactive.

    Examples
    --------
    >>> @cb.kernel
    ... def shift(x):
    ...     x[cb.UNIT_POS] = cb.plane_shuffle_up(x[cb.UNIT_POS], 1)
    >>> x = np.int32([1, 2, 3, 4])
    >>> shift[1, 4](x)
    >>> x.tolist()
    [1, 1, 2, 3]
    """
    return _shuffle(Op.PLANE_SHUFFLE_UP, value, delta)


def plane_shuffle_down(value: Any, delta: Any) -> Any:
    """The `value` of the lane `delta` above this one, or its own if there is none.

    Parameters
    ----------
    value : number or Vector
        This unit's value. A vector is taken by component.
    delta : int
        The distance. The result is undefined if that lane is inactive.

    Examples
    --------
    >>> @cb.kernel
    ... def shift(x):
    ...     x[cb.UNIT_POS] = cb.plane_shuffle_down(x[cb.UNIT_POS], 1)
    >>> x = np.int32([1, 2, 3, 4])
    >>> shift[1, 4](x)
    >>> x[:3].tolist()
    [2, 3, 4]
    """
    return _shuffle(Op.PLANE_SHUFFLE_DOWN, value, delta)
