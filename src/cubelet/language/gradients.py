"""What a kernel can say about its own gradient: see `ir/marks.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cubelet.ir.marks import Refusal, Stop
from cubelet.language.context import active, current, emitter
from cubelet.language.operands import Compound, Operand, by_component
from cubelet.language.scalar import Scalar
from cubelet.language.structs import build_struct, extra_attributes, is_struct_type, struct_values


def stop_gradient(value: Any) -> Any:
    """The same value, as a constant. A view of memory is read."""

    def stop(part: Any) -> Any:
        if isinstance(part, Operand) and not isinstance(part, Scalar):
            return by_component(stop, [part])
        return stopped(part)

    return each_leaf(stop, value)


def stopped(number: Any) -> Any:
    if not (may_carry_gradient(number) and current().keeps_marks):
        return number
    return Scalar(emitter().mark(Stop(), [number.value], 1)[0])


def refuse_gradients(numbers: Sequence[Any], reason: str) -> None:
    """Make it an error to differentiate the kernel where one of these carries a gradient."""
    values = [number.value for number in numbers if may_carry_gradient(number)]
    if values and (expansion := active()) and expansion.keeps_marks:
        emitter().mark(Refusal(reason), values, 0)


def may_carry_gradient(value: Any) -> bool:
    """Constants cannot, nor Python's floats, nor what has met only literals in a loop's trial."""
    if type(value) is not Scalar or not value.dtype.is_float:
        return False
    return value.trial is None or value.trial is not current().trial


def parts_of(value: Any) -> Sequence[Any] | None:
    """The items or the fields of anything that has a fixed number of them."""
    if isinstance(value, Compound):
        return value.parts_of(value)
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, (tuple, list)):
        return value
    return struct_values(value) if is_struct_type(type(value)) else None


def each_leaf(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with each thing in it that has no parts changed. Only what changes is copied."""
    olds = parts_of(value)
    if olds is None:
        return change(value)
    news = [each_leaf(change, old) for old in olds]
    if all(new is old for new, old in zip(news, olds, strict=True)):
        return value
    if isinstance(value, Compound):
        return value.rebuilt(news)
    if isinstance(value, (dict, list)):
        copy = dict(zip(value, news, strict=True)) if isinstance(value, dict) else news
        current().captures.own(copy)
        return copy
    return build_struct(type(value), news, extra_attributes(value))
