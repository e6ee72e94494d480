"""The adjoint of each operation across a plane, written in the language.

The same lanes reach the adjoint together as reached the operation. Any others may be inactive, so
a lane's value is used only if that lane is known to take part.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cubelet import language as cb
from cubelet.frontend import func
from cubelet.frontend.entry import inline
from cubelet.ir import Builder, Inst, Op, Value


@func
def _from_each(term: Callable[[Any], Any], zero: Any) -> Any:
    """For each lane, the sum over the plane of `term(that lane)`. It is slow, and always right."""
    own = zero
    for lane in range(cb.PLANE_DIM):
        total = cb.plane_sum(term(lane))
        own = cb.where(lane == cb.UNIT_POS_PLANE, total, own)
    return own


@func
def _from_lane(g: Any, lane: Any) -> Any:
    """The `g` of that lane, or zero if there is no such active lane."""
    words, place = cb.plane_ballot(True), lane & (cb.PLANE_DIM - 1)
    low = cb.where(place < 32, words[0], words[1])
    word = cb.where(place < 64, low, cb.where(place < 96, words[2], words[3]))
    is_active = (lane == place) & ((word >> cb.u32(place & 31)) & 1 == 1)
    return cb.where(
        is_active, cb.plane_shuffle(g, cb.where(is_active, place, cb.UNIT_POS_PLANE)), 0
    )


@func
def _sum(g: Any) -> Any:
    return cb.plane_sum(g)


@func
def _shared_among(g: Any, is_chosen: Any) -> Any:
    return cb.where(is_chosen, cb.plane_sum(g) / cb.plane_sum(g.dtype(is_chosen)), 0)


@func
def _least(g: Any, x: Any) -> Any:
    return _shared_among(g, x == cb.plane_min(x))


@func
def _greatest(g: Any, x: Any) -> Any:
    return _shared_among(g, x == cb.plane_max(x))


def _sum_scan(scan: Callable[[Any], Any], skipped: int) -> Any:
    @func
    def adjoint(g: Any) -> Any:
        own, opposite = cb.UNIT_POS_PLANE, cb.PLANE_DIM - 1 - cb.UNIT_POS_PLANE
        if cb.plane_sum(cb.i32(1)) == cb.PLANE_DIM:
            return cb.plane_shuffle(scan(cb.plane_shuffle(g, opposite)), opposite)
        return _from_each(lambda lane: cb.where(own >= lane + skipped, g, 0), g.dtype(0))

    return adjoint


def _product(multiply: Callable[[Any], Any], skipped: int | None) -> Any:
    """It leaves each factor out in turn, since dividing by it would fail for a zero."""

    @func
    def adjoint(g: Any, x: Any) -> Any:
        def term(lane: Any) -> Any:
            others = multiply(cb.where(lane == cb.UNIT_POS_PLANE, 1, x))
            has_it = True if skipped is None else lane + skipped <= cb.UNIT_POS_PLANE
            return cb.where((g != 0) & has_it, g * others, 0)

        return _from_each(term, g.dtype(0))

    return adjoint


@func
def _broadcast(g: Any, source: Any) -> Any:
    return cb.where(source == cb.UNIT_POS_PLANE, cb.plane_sum(g), 0)


@func
def _shuffle(g: Any, source: Any) -> Any:
    return _from_each(lambda lane: cb.where(source == lane, g, 0), g.dtype(0))


@func
def _xor(g: Any, mask: Any) -> Any:
    return _shuffle(g, cb.UNIT_POS_PLANE ^ mask)


@func
def _uniform_xor(g: Any, mask: Any) -> Any:
    return _from_lane(g, cb.UNIT_POS_PLANE ^ mask)


@func
def _is_outside(lane: Any) -> Any:
    return (lane < 0) | (lane >= cb.PLANE_DIM)


def _shift(sign: int, is_uniform: bool) -> Any:
    @func
    def adjoint(g: Any, delta: Any) -> Any:
        own = cb.UNIT_POS_PLANE
        source = own + sign * delta
        if is_uniform:
            return _from_lane(g, own - sign * delta) + cb.where(_is_outside(source), g, 0)
        return _shuffle(g, cb.where(_is_outside(source), own, source))

    return adjoint


_ADJOINTS: dict[Op, Any] = {
    Op.PLANE_SUM: _sum,
    Op.PLANE_INCLUSIVE_SUM: _sum_scan(cb.plane_inclusive_sum, 0),
    Op.PLANE_EXCLUSIVE_SUM: _sum_scan(cb.plane_exclusive_sum, 1),
    Op.PLANE_MIN: _least,
    Op.PLANE_MAX: _greatest,
    Op.PLANE_PROD: _product(cb.plane_prod, None),
    Op.PLANE_INCLUSIVE_PROD: _product(cb.plane_inclusive_prod, 0),
    Op.PLANE_EXCLUSIVE_PROD: _product(cb.plane_exclusive_prod, 1),
    Op.PLANE_BROADCAST: _broadcast,
    Op.PLANE_SHUFFLE: _shuffle,
    Op.PLANE_SHUFFLE_XOR: _xor,
    Op.PLANE_SHUFFLE_UP: _shift(-1, False),
    Op.PLANE_SHUFFLE_DOWN: _shift(1, False),
}
"""Each takes the cotangent, and then the operation's last operand unless it is a sum."""
_IF_UNIFORM: dict[Op, Any] = {
    Op.PLANE_SHUFFLE: _broadcast,
    Op.PLANE_SHUFFLE_XOR: _uniform_xor,
    Op.PLANE_SHUFFLE_UP: _shift(-1, True),
    Op.PLANE_SHUFFLE_DOWN: _shift(1, True),
}


def pull_back_across(
    b: Builder, inst: Inst, cotangent: Value, primal: Callable[[Value], Value], is_uniform: bool
) -> Value:
    """The cotangent of the first operand. `is_uniform` is said of the last."""
    adjoint = (_IF_UNIFORM.get(inst.op) if is_uniform else None) or _ADJOINTS[inst.op]
    needed = [primal(inst.args[-1])] if len(adjoint.signature.parameters) > 1 else []
    result = inline(b, adjoint, [cotangent, *needed])
    b.location = inst.location
    return result
