"""A tuple that is indexed at run time: a constant table if it can be, and else selects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.frontend.aligner import Aligner, Mismatch
from cubelet.frontend.effects import nested_values
from cubelet.frontend.frame import Flow, PickedCopy
from cubelet.frontend.values import Path, is_run_time, same_number
from cubelet.ir import Space
from cubelet.language.arithmetic import select
from cubelet.language.array import Array
from cubelet.language.context import index_type
from cubelet.language.memory import dense
from cubelet.language.scalar import (
    Scalar,
    cast,
    common_type,
    is_number,
    joined,
    jump_argument,
    kind_of,
)
from cubelet.language.structs import is_struct_type, struct_parts
from cubelet.language.tables import checked_index, constant_buffer


def pick(flow: Flow, choices: Sequence[Any], index: Scalar) -> Any:
    """`choices[index]`. A list within it is a copy, which is made again once it is out of date."""
    choices = tuple(choices)
    result = _choose(choices, index)
    lists = [
        part for part in nested_values(choices) if type(part) is list and id(part) in flow.serials
    ]
    if isinstance(result, Array) and result.buffer.space is Space.CONSTANT:
        flow.expansion.identities.note_copy(result)
    if lists:
        _follow(
            flow, result, [(one, one.copy()) for one in lists], lambda: pick(flow, choices, index)
        )
    return result


def part_of(flow: Flow, table: Array, index: Any) -> Any:
    """`table[index]`, where the table may be a copy of nested lists."""
    result, copy = table[index], flow.picks.get(id(table))
    if copy is not None and not isinstance(index, slice):

        def again() -> Any:
            rows = copy.again()
            if isinstance(rows, Array):
                return part_of(flow, rows, index)
            return pick(flow, rows, index) if is_run_time(index) else rows[index]

        _follow(flow, result, copy.sources, again)
    return result


def _follow(flow: Flow, value: Any, sources: Any, again: Callable[[], Any]) -> None:
    if is_number(value):
        return
    flow.picks[id(value)] = PickedCopy(value, sources, again)
    for k, part in enumerate(_parts(value)):
        _follow(flow, part, sources, lambda k=k: _parts(again())[k])  # type: ignore[misc]


def _parts(value: Any) -> Sequence[Any]:
    return (
        struct_parts(value) if is_struct_type(type(value)) else value if type(value) is list else ()
    )


def _choose(choices: Sequence[Any], index: Scalar) -> Any:
    if not choices:
        raise KernelCompileError("This is empty, so no index is in bounds.")
    if index.dtype.is_bool:
        index = cast(index, index_type())
    shape, numbers = [len(choices)], list(choices)
    while all(type(row) in (tuple, list) and len(row) == len(numbers[0]) > 0 for row in numbers):
        shape.append(len(numbers[0]))
        numbers = [number for row in numbers for number in row]
    known = all(is_number(number) and not is_run_time(number) for number in numbers)
    # In a tuple of (int, float) pairs, each column keeps its own type.
    if known and (len(shape) == 1 or len(set(map(kind_of, numbers))) == 1):
        return _table(numbers, shape)[index]
    position = checked_index(index, len(choices), "the tuple")

    def leaf(column: Sequence[Any], path: Path, keep_known: bool) -> Any:
        if all(same_number(column[0], number) for number in column):
            return column[0]
        if not any(map(is_run_time, column)):
            return _table(column, [len(column)])[position]
        dtype, wrap = joined(column)
        chosen = cast(0, dtype)
        for k, number in enumerate(column):
            chosen = select(position == k, Scalar(jump_argument(number, dtype)), chosen)
        return wrap(chosen.value)

    try:
        return Aligner(leaf).align(choices)
    except Mismatch:
        raise KernelCompileError(
            "A run-time index can choose among numbers, or among tuples and structs of one "
            "structure, but these items differ in more than their numbers.\n"
            "Use `if`, or loop over them, which is unrolled."
        ) from None


def _table(numbers: Sequence[Any], shape: Sequence[int]) -> Any:
    return dense(constant_buffer(common_type(numbers)[0], numbers), shape)
