"""Record arrays as arguments. Each field is a buffer of its own, over the same memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cubelet.dtypes import DType, as_dtype
from cubelet.ir import Const, Op, Value
from cubelet.language.array import Array
from cubelet.language.elements import field_layout
from cubelet.language.indexing import index_const, index_op
from cubelet.language.records import Records
from cubelet.runtime.arguments.launch_arg import KernelBuilder, KernelLauncher
from cubelet.runtime.memory.views import BufferView, first_byte


class Field(NamedTuple):
    """A number within a record, or a sub-array of them. Distances are in bytes."""

    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    members: dict[str, Field] | None = None
    """If it is a record itself, those of its fields that a kernel can use."""


def _field(dtype: np.dtype[Any], outer: Field, offset: int) -> Field | None:
    try:
        held = as_dtype(dtype.base)
    except TypeError:  # Text, dates or the wrong byte order.
        return None
    strides = np.empty(dtype.shape, dtype.base).strides
    field = Field(held, outer.offset + offset, outer.shape + dtype.shape, outer.strides + strides)
    if not held.is_record:
        return field
    fields: Any = dtype.base.fields
    found = {
        name: _field(fields[name][0], field, fields[name][1]) for name in dtype.base.names or ()
    }
    members = {name: member for name, member in found.items() if member is not None}
    return field._replace(members=members) if members else None


def _whole(dtype: DType) -> Field:
    found = _field(dtype.dtype, Field(dtype, 0, (), ()), 0)
    if found is None:
        raise TypeError(f"no field of {dtype} holds numbers that a kernel can use")
    return found


def _leaves(field: Field) -> Iterator[Field]:
    if field.members is None:
        yield field
    for member in (field.members or {}).values():
        yield from _leaves(member)


def register_fields(view: BufferView, launcher: KernelLauncher) -> tuple[bool, ...]:
    """Give the launcher a view of each field, and say which of them are aligned."""
    record, are_aligned = view.dtype.itemsize, []
    for field in _leaves(_whole(view.dtype)):
        distances = (first_byte(view) + field.offset, record, *field.strides)
        are_aligned.append(not any(n % field.dtype.part.itemsize for n in distances))
        stored, layout = field_layout(field.dtype, are_aligned[-1])
        size = stored.itemsize
        strides = [s * (record // size) for s in view.strides] + [s // size for s in field.strides]
        shape = (*view.shape, *field.shape, layout.width)
        offset = view.offset + (0 if 0 in view.shape else field.offset)
        launcher.arrays.append(
            replace(view, offset=offset, dtype=stored, shape=shape, strides=(*strides, 1))
        )
        if field.dtype.part.is_float:
            launcher.float_bits = max(launcher.float_bits, field.dtype.part.bits)
    return tuple(are_aligned)


def expand_records(
    dtype: DType,
    are_aligned: Sequence[bool],
    shape: tuple[Value, ...],
    strides: tuple[Value, ...],
    builder: KernelBuilder,
) -> Any:
    """What a kernel sees of records that have this shape, and these strides in records."""
    remaining = iter(are_aligned)

    def build(field: Field, name: str) -> Any:
        if field.members is not None:
            views = {key: build(member, f"{name}.{key}") for key, member in field.members.items()}
            return Records(name, field.dtype, len(shape) + len(field.shape), views)
        stored, layout = field_layout(field.dtype, next(remaining))
        buffer = builder.buffer(stored)
        scale = index_const(dtype.itemsize // stored.itemsize)
        extents = (*shape, *map(index_const, field.shape))
        steps = [index_op(Op.MUL, stride, scale) for stride in strides]
        steps += [index_const(stride // stored.itemsize) for stride in field.strides]
        buffer.name = name
        if all(isinstance(step, Const) for step in steps):
            buffer.axes = (
                *zip(extents, steps, strict=True),
                (index_const(layout.width), index_const(1)),
            )
        return Array(buffer, name, extents, tuple(steps), layout)

    return build(_whole(dtype), builder.name)
