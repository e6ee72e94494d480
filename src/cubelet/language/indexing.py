"""Arithmetic in the index type: indices, offsets, slices and the lengths of ranges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cubelet.dtypes import DType, integer_type
from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Op, Site, Value, const
from cubelet.language.arithmetic import apply, select
from cubelet.language.constant_folding import fold
from cubelet.language.context import current, emitter, index_type
from cubelet.language.operands import as_number
from cubelet.language.scalar import (
    Constant,
    Scalar,
    cast,
    describe,
    is_number,
    kind_of,
    require_whole,
)


def to_index(value: Any, role: str = "An index") -> Value:
    """An integer in the index type. One that does not fit is clamped, so it stays out of bounds."""
    value = as_number(value)
    kind = kind_of(value) if is_number(value) else float
    if not (kind.is_integer if isinstance(kind, DType) else kind is int):
        raise KernelCompileError(
            f"{role} must be an integer, but this is {describe(value)}."
            + ("\nConvert it with int(...)." if is_number(value) else "")
        )
    index, value = index_type(), require_whole(value)
    if not isinstance(value, Scalar) or isinstance(value, Constant):
        return const(index, min(max(int(value), index.min), index.max))
    if value.dtype.max > index.max:
        value = apply(Op.MIN, value, index.max)
    if value.dtype.min < index.min:
        value = apply(Op.MAX, value, index.min)
    return cast(value, index).value  # type: ignore[no-any-return]


def index_op(op: Op, a: Value, b: Value) -> Value:
    """`a op b`, with nothing emitted for constants, `* 1` or `+ 0`."""
    if isinstance(b, Const):
        folded = fold(op, [a, b]) if isinstance(a, Const) else None
        if folded is not None:
            return folded
        if b.value == {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1, Op.FLOOR_DIV: 1}.get(op):
            return a
        if op is Op.MUL and b.value == 0:
            return b
    elif isinstance(a, Const) and op in (Op.ADD, Op.MUL):
        return index_op(op, b, a)
    return emitter().op(op, a, b)


def index_const(value: int) -> Const:
    return const(index_type(), value)


def from_the_end(index: Any, extent: Value) -> Value:
    """An index on an axis of length `extent`, where a negative literal counts from the end."""
    value = to_position(index)
    is_from_end = isinstance(index, int) and index_type().min <= index < 0
    return index_op(Op.ADD, extent, value) if is_from_end else value


def to_position(index: Any) -> Value:
    """An index to check. One that `isize` cannot hold becomes negative, and is remembered."""
    limits, wrapped = index_type(), current().wrapped_indices
    if isinstance(index, Scalar) and not isinstance(index, Constant):
        if index.dtype is not integer_type(limits.bits, False):
            return to_index(index)
        position: Value = cast(index, limits).value
        wrapped[position] = 1 << limits.bits
        return position
    position = to_index(index)
    if not limits.min <= int(index) <= limits.max and abs(int(index)) < 1 << 128:
        position = index_const(-1)
        wrapped[position] = int(index) + 1
    return position


def report_true_indices(bounds: Sequence[tuple[Value, Value]]) -> None:
    """Have the access just emitted, which checks these, give an index as the kernel wrote it."""
    expansion = current()
    offsets = tuple(expansion.wrapped_indices.get(index, 0) for index, _ in bounds)
    if any(offsets):
        sites = expansion.builder.program.sites
        sites[-1] = replace(sites[-1], wrapped=offsets)


def require(condition: Value, message: str) -> None:
    """Raise `KernelAssertionError` at run time unless `condition` holds."""
    if not (isinstance(condition, Const) and condition.value):
        builder = emitter()
        builder.effect(Op.ASSERT, condition, site=builder.site(Site(builder.location, message)))


def to_step(step: Any, of: str) -> Value:
    value = to_index(step, f"The step of a {of}")
    if isinstance(value, Const) and value.value == 0 and type(step) is not Scalar:
        raise KernelCompileError(f"The step of a {of} must not be zero.")
    require(index_op(Op.NE, value, index_const(0)), f"{of} step must not be zero")
    return value


def choose(condition: Value, a: Value, b: Value) -> Value:
    if isinstance(condition, Const):
        return a if condition.value else b
    return emitter().op(Op.SELECT, condition, a, b)


def range_length(start: Value, stop: Value, step: Value) -> Value:
    """`len(range(start, stop, step))`."""
    rounded_up = index_op(Op.SUB, stop, start)
    if not (isinstance(step, Const) and step.value == 1):
        rounded_down = index_op(Op.FLOOR_DIV, index_op(Op.SUB, start, stop), step)
        rounded_up = index_op(Op.SUB, index_const(0), rounded_down)
    return index_op(Op.MAX, rounded_up, index_const(0))


def wide_range_length(start: Value, stop: Value, step: Value) -> Value:
    """As `range_length`, for ends that may be further apart than `isize` can say."""
    if (
        isinstance(start, Const)
        and start.value == 0
        and isinstance(step, Const)
        and step.value == 1
    ):
        return range_length(start, stop, step)
    signed = index_type()
    unsigned = integer_type(signed.bits, False)
    backwards = index_op(Op.LT, step, index_const(0))
    low, high = choose(backwards, stop, start), choose(backwards, start, stop)
    length = index_op(Op.SUB, index_op(Op.MAX, high, low), low)
    if not (isinstance(step, Const) and abs(step.value) == 1):
        distance, size = (cast(Scalar(v), unsigned) for v in (length, step))
        size = select(Scalar(backwards), 0 - size, size)
        length = cast(select(distance == 0, 0, (distance - 1) // size + 1), signed).value
    require(index_op(Op.GE, length, index_const(0)), "the length of this range does not fit isize")
    return index_op(Op.MAX, length, index_const(0))


def resolve_slice(part: slice, extent: Value) -> tuple[Value, Value, Value]:
    """The start, length and step of a slice of an axis, clamped as Python does."""
    zero = index_const(0)
    step = index_const(1) if part.step is None else to_step(part.step, "slice")
    backwards = index_op(Op.LT, step, zero)
    if part.start is None and part.stop is None and part.step is None:
        return zero, extent, step
    lowest = choose(backwards, index_const(-1), zero)
    highest = index_op(Op.ADD, extent, lowest)

    def clamp(bound: Any, default: Value) -> Value:
        if bound is None:
            return default
        value = to_index(bound, "A slice's bound")
        negative = index_op(Op.LT, value, zero)
        if isinstance(negative, Const) and not negative.value:
            return index_op(Op.MIN, value, highest)
        wrapped = index_op(Op.MAX, index_op(Op.ADD, value, extent), lowest)
        return choose(negative, wrapped, index_op(Op.MIN, value, highest))

    start = clamp(part.start, choose(backwards, highest, lowest))
    stop = clamp(part.stop, choose(backwards, lowest, highest))
    return start, range_length(start, stop, step), step
