"""Assignment: to variables, to elements, and by unpacking."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cubelet.errors import KernelCompileError
from cubelet.frontend.aligner import Aligner, Mismatch
from cubelet.frontend.calls import call, user_method
from cubelet.frontend.frame import Frame, picked_row_error
from cubelet.frontend.iteration import IndexedIterator, items
from cubelet.frontend.operators import attribute, subscript
from cubelet.frontend.values import LITERALS, DrainedIterator, conform, is_run_time
from cubelet.language import elementwise
from cubelet.language.arithmetic import select
from cubelet.language.array import Array
from cubelet.language.long import cannot_change
from cubelet.language.memory import named
from cubelet.language.operands import Compound, as_number
from cubelet.language.promotion import accumulator
from cubelet.language.records import Records, store
from cubelet.language.scalar import (
    Constant,
    IntegerPower,
    Scalar,
    StartingFloat,
    StartingInt,
    as_float,
    cast,
    describe,
)
from cubelet.language.shaped import Shaped, is_advanced
from cubelet.language.small import SmallArray
from cubelet.language.tables import checked_index

_UNMARKED_LITERALS: dict[type, type] = {StartingInt: int, StartingFloat: float}


class AssignmentTarget(NamedTuple):
    """A target whose own expressions have been evaluated, once."""

    read: Callable[[], Any]
    write: Callable[[Any], None]
    view: Array | None = None
    """Set if it is part of an array in memory."""
    gives_copy: bool = False
    """An array that is read from it may be a new one, so that changing that changes nothing."""


def assign(frame: Frame, target: ast.expr, value: Any) -> None:
    if type(target) is ast.Name:
        set_variable(frame, target.id, value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        for inner, item in _unpack(frame, target, value):
            assign(frame, inner, item)
    else:
        evaluate_target(frame, target).write(value)


def bind_target(frame: Frame, target: ast.expr, value: Any) -> None:
    """Assign a loop's item. Its type does not depend on that of the item before."""
    if type(target) is ast.Name:
        frame.variables.pop(target.id, None)
        frame.accumulators.discard(target.id)
    if isinstance(target, (ast.Tuple, ast.List)):
        for inner, item in _unpack(frame, target, value):
            bind_target(frame, inner, item)
    else:
        assign(frame, target, value)


def set_variable(frame: Frame, name: str, value: Any) -> None:
    if type(value) is IntegerPower and value.is_negated:
        value = as_float(value)
    cls = type(value)
    if name in frame.declared:
        value = conform(value, frame.declared[name], f"`{name}`")
    elif cls is Constant:
        frame.accumulators.discard(name)
    elif isinstance(value, Scalar):
        if type(frame.variables.get(name)) in LITERALS:
            frame.accumulators.add(name)
        if name in frame.accumulators and accumulator(value.dtype) is not value.dtype:
            value = cast(value, accumulator(value.dtype))
    elif cls is Array:
        value = named(value, name)
    elif cls in _UNMARKED_LITERALS:
        value = _UNMARKED_LITERALS[cls](value)
    elif isinstance(value, (DrainedIterator, IndexedIterator)):
        raise KernelCompileError(
            "An iterator cannot be kept in a variable.\n"
            "Loop over it where it is made, or keep its items with tuple(...)."
        )
    frame.variables[name] = value


def _unpack(frame: Frame, target: ast.Tuple | ast.List, value: Any) -> list[tuple[ast.expr, Any]]:
    frame.at(target)
    targets = list(target.elts)
    stars = [k for k, inner in enumerate(targets) if isinstance(inner, ast.Starred)]
    if isinstance(value, Array) and not stars:
        value = value.unpacked(len(targets))
    values = list(items(frame.flow, value))
    if len(values) < len(targets) - 1 if stars else len(values) != len(targets):
        raise KernelCompileError(f"There are {len(values)} values for {len(targets)} targets.")
    for k in stars:
        rest = slice(k, k + len(values) - len(targets) + 1)
        values[rest] = [frame.flow.make(values[rest])]
        targets[k] = targets[k].value  # type: ignore[attr-defined]
    return list(zip(targets, values, strict=True))


def evaluate_target(frame: Frame, target: ast.expr) -> AssignmentTarget:
    if type(target) is ast.Name:
        return AssignmentTarget(partial(frame.evaluate, target), partial(_rebind, frame, target.id))
    if isinstance(target, ast.Attribute):
        return _attribute_target(frame, target)
    if not isinstance(target, ast.Subscript):
        return AssignmentTarget(
            partial(frame.evaluate, target), partial(_refuse_attribute, frame, target)
        )
    outer = evaluate_target(frame, target.value)
    if outer.view is not None and outer.view.vector_size and not outer.view.ndim:
        base: Any = outer.view.scalars()  # Other units may be writing the other components.
    else:
        base = outer.read()
    index = as_number(frame.evaluate(target.slice))
    frame.at(target)
    if isinstance(base, (Array, SmallArray, Records)) and not is_advanced(index):
        return _view_target(frame, target, base, base.locate(index))

    def read() -> Any:
        frame.at(target)
        return subscript(frame.flow, base, index)

    def write(value: Any) -> None:
        frame.at(target)
        _refuse_picked(frame, base)
        if isinstance(base, Shaped):
            _set_selection(base, index, value)
        elif isinstance(base, Compound) and base.is_sequence:
            outer.write(base.replaced(index, value))  # type: ignore[attr-defined]
        else:
            _set_item(frame, base, index, value)

    return AssignmentTarget(read, write, gives_copy=not isinstance(base, (list, dict)))


def _view_target(frame: Frame, target: ast.expr, base: Any, view: Any) -> AssignmentTarget:
    def read() -> Any:
        frame.at(target)
        return view if view.ndim else view[()]

    def write(value: Any) -> None:
        frame.at(target)
        _refuse_picked(frame, base)
        store(view, value)

    return AssignmentTarget(read, write, view if isinstance(view, Array) else None)


def _attribute_target(frame: Frame, target: ast.Attribute) -> AssignmentTarget:
    owner, name = frame.evaluate(target.value), target.attr
    frame.at(target)
    if isinstance(owner, Records) and name in owner.fields and name not in owner.attributes:
        return _view_target(frame, target, owner, owner.locate(name))
    if isinstance(owner, Shaped) and name in ("real", "imag") and owner.dtype.is_complex:
        return _view_target(frame, target, owner, getattr(owner, name))

    def read() -> Any:
        frame.at(target)
        return attribute(frame.flow, owner, name)

    return AssignmentTarget(read, partial(_refuse_attribute, frame, target))


def _refuse_picked(frame: Frame, base: Any) -> None:
    if id(base) in frame.flow.picks and not isinstance(base, (tuple, SmallArray)):
        raise picked_row_error()


def _set_selection(base: Shaped, index: Any, value: Any) -> None:
    if not is_advanced(index):
        raise cannot_change()
    if not (isinstance(index, Shaped) and index.dtype.is_bool):
        raise KernelCompileError(
            "Elements that an array of indices selects cannot be assigned at once.\n"
            "Write a loop over the indices; for one element, write a[tuple(index)]."
        )
    elementwise.assign_where(base, index, value)


def _rebind(frame: Frame, name: str, value: Any) -> None:
    if name not in frame.variables:
        raise KernelCompileError(
            f"`{name}` belongs to an outer scope, and a vector is a value, like a number.\n"
            "Copy it to a variable of this function, and return that."
        )
    set_variable(frame, name, value)


def _refuse_attribute(frame: Frame, target: ast.expr, value: Any) -> None:
    frame.at(target)
    raise KernelCompileError(
        "A field cannot be assigned: structs are immutable in a kernel.\n"
        "Build a new one, with dataclasses.replace(s, field=value) or s._replace(field=value)."
    )


def _set_item(frame: Frame, base: Any, index: Any, value: Any) -> None:
    flow = frame.flow
    method = user_method(flow, base, "__setitem__")
    if method is not None:
        call(flow, method, (base, index, value), {})
        return
    if not isinstance(base, (list, dict)):
        raise KernelCompileError(
            f"This is {describe(base)}, whose items cannot be assigned.\n"
            "Use an array, a list or cb.local."
        )
    flow.changing(base, base)
    if isinstance(base, dict) or not is_run_time(index):
        base[index] = value
        return
    position = checked_index(index, len(base), "the list")
    for k, old in enumerate(base):
        chosen = position == k
        aligner = Aligner(lambda pair, *_, chosen=chosen: select(chosen, *pair), copied=flow.freeze)
        try:
            base[k] = aligner.align([value, old])
        except Mismatch as mismatch:
            raise KernelCompileError(f"An item of this list {mismatch}") from None
