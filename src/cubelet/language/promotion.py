"""Which type a result has. These rules know types only, and emit nothing.

A *kind* is an element type, or Python's `int` or `float` for a literal, which has no type yet.
"""

from __future__ import annotations

from collections.abc import Iterable

from cubelet.dtypes import DType, f32, i64, integer_type, u32, u64
from cubelet.errors import KernelCompileError
from cubelet.language.context import current, index_type

Kind = DType | type[int] | type[float]


class WeakFloat(float):
    """The kind of a run-time float that is Python's. It promotes as a literal does."""


def is_settled(kind: Kind) -> bool:
    """Whether a loop's variable of this kind needs no more trials to find its type."""
    return isinstance(kind, DType) or kind is WeakFloat


def promote(a: Kind, b: Kind) -> Kind:
    """NumPy 2's rule, except that an integer never widens a float."""
    if a is b:
        return a
    if not isinstance(a, DType):
        return promote(b, a) if isinstance(b, DType) else float
    if not isinstance(b, DType):
        if a.is_float:
            return a
        return float if b is not int else index_type() if a.is_bool else a
    if a.is_float or b.is_float:
        if not (a.is_float and b.is_float):
            return a if a.is_float else b
        return f32 if a.bits == b.bits else a if a.bits > b.bits else b
    if a.is_bool or b.is_bool:
        return b if a.is_bool else a
    if a.is_signed == b.is_signed:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if unsigned is u64:
        raise KernelCompileError(
            f"No integer type holds both u64 and {signed}.\n"
            "Cast one of them, with cb.u64(...) or cb.i64(...)."
        )
    return integer_type(max(signed.bits, 2 * unsigned.bits), True)


def dtype_for(kind: Kind, integers: Iterable[int] = ()) -> DType:
    """The type of a value of this kind, given that it has to hold these literals."""
    if isinstance(kind, DType):
        return kind
    if kind is not int:
        return current().working_float
    integers = list(integers)
    index = index_type()
    for dtype in (index, integer_type(index.bits, False), i64, u64):
        if all(dtype.min <= number <= dtype.max for number in integers):
            return dtype
    raise KernelCompileError(f"No integer type holds {show(max(integers, key=abs))}.")


def holding(kind: Kind, integers: list[int]) -> Kind:
    """`kind`, widened if it is an integer type that one of these literals does not fit."""
    if not isinstance(kind, DType) or not kind.is_integer:
        return kind
    if all(kind.min <= number <= kind.max for number in integers):
        return kind
    return promote(kind, dtype_for(int, integers))


def accumulator(dtype: DType) -> DType:
    """The type of a variable that starts as a literal and is then given a `dtype`."""
    if dtype.is_half:
        return f32
    return index_type() if dtype.is_integer and dtype not in (u32, u64, i64) else dtype


def show(number: int) -> str:
    """An integer for a message. Python refuses to print a very long one."""
    return str(number) if abs(number) < 1 << 128 else f"an integer of {number.bit_length()} bits"
