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
    """True in the lowest active lane alone."""
    return Scalar(emitter().op(Op.PLANE_ELECT))


def plane_ballot(predicate: Any) -> Any:
    """A `Vector[u32, 4]` with a bit set for each active lane where `predicate` holds."""
    kind_of(predicate)  # Refuses a vector.
    return Vector(*map(Scalar, emitter().ballot(nonzero(predicate).value)))


def plane_all(predicate: Any) -> Any:
    """Whether `predicate` holds in every active lane."""
    return apply(Op.PLANE_ALL, nonzero(predicate))


def plane_any(predicate: Any) -> Any:
    """Whether `predicate` holds in any active lane."""
    return apply(Op.PLANE_ANY, nonzero(predicate))


def plane_sum(value: Any) -> Any:
    """The sum of `value` over the active lanes."""
    return apply(Op.PLANE_SUM, typed(value))


def plane_prod(value: Any) -> Any:
    """The product of `value` over the active lanes."""
    return apply(Op.PLANE_PROD, typed(value))


def plane_min(value: Any) -> Any:
    """The least `value` of the active lanes, or NaN if one is."""
    return apply(Op.PLANE_MIN, typed(value))


def plane_max(value: Any) -> Any:
    """The greatest `value` of the active lanes, or NaN if one is."""
    return apply(Op.PLANE_MAX, typed(value))


def plane_inclusive_sum(value: Any) -> Any:
    """The sum of `value` over the active lanes up to and including this one."""
    return apply(Op.PLANE_INCLUSIVE_SUM, typed(value))


def plane_exclusive_sum(value: Any) -> Any:
    """The sum of `value` over the active lanes before this one."""
    return apply(Op.PLANE_EXCLUSIVE_SUM, typed(value))


def plane_inclusive_prod(value: Any) -> Any:
    """The product of `value` over the active lanes up to and including this one."""
    return apply(Op.PLANE_INCLUSIVE_PROD, typed(value))


def plane_exclusive_prod(value: Any) -> Any:
    """The product of `value` over the active lanes before this one."""
    return apply(Op.PLANE_EXCLUSIVE_PROD, typed(value))


def plane_broadcast(value: Any, lane: Any) -> Any:
    """The `value` of `lane`, which is active and the same for every unit."""
    return _shuffle(Op.PLANE_BROADCAST, value, lane)


def plane_shuffle(value: Any, lane: Any) -> Any:
    """The `value` of `lane`, which is active and may differ from unit to unit."""
    return _shuffle(Op.PLANE_SHUFFLE, value, lane)


def plane_shuffle_xor(value: Any, mask: Any) -> Any:
    """The `value` of the lane whose number is this one's xor `mask`."""
    return _shuffle(Op.PLANE_SHUFFLE_XOR, value, mask)


def plane_shuffle_up(value: Any, delta: Any) -> Any:
    """The `value` of the lane `delta` below this one, or its own if there is none."""
    return _shuffle(Op.PLANE_SHUFFLE_UP, value, delta)


def plane_shuffle_down(value: Any, delta: Any) -> Any:
    """The `value` of the lane `delta` above this one, or its own if there is none."""
    return _shuffle(Op.PLANE_SHUFFLE_DOWN, value, delta)
