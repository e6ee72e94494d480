"""Specialising a kernel on the extents that it uses whole.

An argument's extents are run-time values, but the launch that asked for the kernel shows what they
are now. Relying on one adds a `Fact` to the program, and a launch that breaks it gets another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Op, Update, Value
from cubelet.ir.facts import MEANINGS, Fact, Formula, evaluate
from cubelet.ir.rewrite import substitute
from cubelet.language.context import current
from cubelet.language.indexing import index_const, index_op
from cubelet.language.scalar import Constant, Scalar, describe, is_number

MOST_ELEMENTS = 64
"""The size of the largest array that lives in registers."""
_DEEPEST_FORMULA = 24

Extent = int | Value
"""A length or an index: Python's if it is known, and otherwise of the index type."""
Shape = tuple[Extent, ...]


def as_value(extent: Extent) -> Value:
    return index_const(extent) if isinstance(extent, int) else extent


def resolved(extent: Extent) -> Extent:
    """An extent as Python's integer, if it is a constant or the kernel is specialised on it."""
    if isinstance(extent, int):
        return extent
    known = extent if isinstance(extent, Const) else current().pinned.get(extent)
    return extent if known is None else int(known.value)


def extent_op(op: Op, a: Extent, b: Extent) -> Extent:
    return resolved(index_op(op, as_value(resolved(a)), as_value(resolved(b))))


def size_of(shape: Sequence[Extent]) -> Extent:
    size: Extent = 1
    for extent in shape:
        size = extent_op(Op.MUL, size, extent)
    return size


def kernel_integer(extent: Extent) -> Any:
    """An extent as a kernel sees it."""
    return extent if isinstance(extent, int) else Scalar(extent)


def _formula(extent: Extent, depth: int = 0) -> Formula | None:
    """How `extent` follows from the arguments' layouts alone, if it does."""
    extent = resolved(extent)
    if isinstance(extent, int):
        return extent
    inst, program = extent.source, current().builder.program
    if inst is None:
        known = enumerate(program.parameters[: len(program.example)])
        return next(((k,) for k, p in known if p.value is extent and p.is_extent_or_stride), None)
    if inst.op not in MEANINGS or depth > _DEEPEST_FORMULA:
        return None
    operands = []
    for arg in inst.args:
        operands.append(_formula(arg, depth + 1))
        if operands[-1] is None:
            return None
    return inst.op, *operands


def example(extent: Extent) -> int | None:
    """What `extent` is in the launch that asked for the kernel, or `None` if it is data."""
    formula = _formula(extent)
    return None if formula is None else int(evaluate(formula, current().builder.program.example))


def _assume(formula: Formula | None, low: float, high: float) -> None:
    program = current().builder.program
    if isinstance(formula, tuple) and Fact(formula, low, high) not in program.facts:
        program.facts += (Fact(formula, low, high),)


def pin(extent: Extent) -> int:
    """Specialise the kernel on an extent or a stride that has an `example`."""
    found = example(extent)
    assert found is not None
    if isinstance(extent := resolved(extent), Value):
        _assume(_formula(extent), found, found)
        current().pinned[extent] = index_const(found)
    return found


def small_shape(shape: Sequence[Extent]) -> tuple[int, ...] | None:
    """The shape as integers if an array of it fits in registers. The kernel relies on either."""
    examples = [n for n in map(example, shape) if n is not None]
    if len(examples) < len(shape):
        return None
    if math.prod(examples) <= MOST_ELEMENTS:
        return tuple(map(pin, shape))
    assume_size(shape, MOST_ELEMENTS + 1, math.inf)
    return None


def assume_size(shape: Sequence[Extent], low: float, high: float) -> None:
    """Specialise the kernel on bounds for the size of a shape whose extents have an `example`."""
    size: Any = 1
    for extent in shape:
        size = Op.MUL, size, _formula(extent)
    if not all(isinstance(resolved(extent), int) for extent in shape):
        _assume(size, low, high)


def is_one(extent: Extent) -> bool:
    """Whether an axis broadcasts. One whose length is data never does."""
    found = example(extent)
    if found is not None and found != 1:
        _assume(_formula(extent), *((2, math.inf) if found else (0, 0)))
    return found == 1 and pin(extent) == 1


def known_integer(value: Any, role: str, advice: str = "") -> int:
    """An integer that must be known now. It may be an argument's extent."""
    if isinstance(value, Scalar) and not isinstance(value, Constant):
        if value.dtype.is_integer and example(value.value) is not None:
            return pin(value.value)
        raise KernelCompileError(
            f"{role} must be known at compile time, but this is known only at run time.\n"
            f"Use a literal, an argument's extent, or a parameter annotated cb.Comptime.{advice}"
        )
    known = value.known() if isinstance(value, Constant) else value
    if not (is_number(known) and hasattr(known, "__index__")):
        raise KernelCompileError(f"{role} must be an integer, but this is {describe(value)}.")
    return int(known)


def scratch_length(value: Any) -> int:
    """A length of an array that a unit makes for itself."""
    advice = (
        " For a size that is data, slice an array of the largest size, or allocate "
        "work = cb.empty((units, largest), dtype) on the host and give each unit work[i, :n]."
    )
    return known_integer(value, "The shape of an array that a kernel makes", advice)


def is_same_value(a: Extent, b: Extent, depth: int = 0) -> bool:
    """Whether two integers are computed in the same way from the same values."""
    a, b = resolved(a), resolved(b)
    if isinstance(a, int) or isinstance(b, int) or a is b:
        return a == b
    x, y = a.source, b.source
    if x is None or y is None or x.op is not y.op or not x.op.pure or depth > _DEEPEST_FORMULA:
        return False
    if a.type is not b.type or not a.type.is_integer:
        return False
    pairs = zip(x.args, y.args, strict=True)
    return all(p is q or (p.type.is_integer and is_same_value(p, q, depth + 1)) for p, q in pairs)


def show_shape(shape: Sequence[Extent]) -> str:
    """A shape for a message, with `n` for a length that is data."""
    lengths = [str("n" if n is None else n) for n in map(example, shape)]
    return f"({', '.join(lengths)}{',' * (len(lengths) == 1)})"


def apply_pins() -> None:
    """End an expansion by making constants of the values that it was specialised on."""
    expansion = current()
    if expansion.pinned:
        program = expansion.builder.program
        substitute(program.root.body, expansion.pinned)
        for update in program.statements():
            if isinstance(update, Update):
                update.steps = tuple(expansion.pinned.get(step, step) for step in update.steps)
