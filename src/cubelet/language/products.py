"""Products of arrays in a kernel: `@`, `dot`, `outer` and `cross`."""

from __future__ import annotations

from typing import Any

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language.complex_numbers import promote_types
from cubelet.language.elementwise import (
    agree,
    broadcast,
    combined,
    nested,
    operation,
    source_of,
)
from cubelet.language.extents import Shape, show_shape
from cubelet.language.folds import reduce_elements
from cubelet.language.long import array_from, dtype_of
from cubelet.language.promotion import accumulator
from cubelet.language.scalar import cast
from cubelet.language.shaped import ElementSource, unaligned
from cubelet.language.small import new_array


def _contract(a: ElementSource, b: ElementSource, axis: int, shape: Shape, split: Any) -> Any:
    """Sum over the last axis of `a` and one of `b`. `split` gives each one's other indices."""
    problem = (
        "the inner lengths of this product differ: "
        f"the shapes are {show_shape(a.shape)} and {show_shape(b.shape)}"
    )
    inner = agree(a.shape[-1], b.shape[axis], problem)
    dtype = promote_types(dtype_of(a), dtype_of(b))
    wide: DType = accumulator(dtype) if dtype.is_half else dtype
    multiply, add = operation(Op.MUL), Op.OR if dtype.is_bool else Op.ADD

    def at(index: Shape) -> Any:
        left, right = split(index)

        def product(k: Shape) -> Any:
            x, y = a.at(left + k), b.at(right[:axis] + k + right[axis:])
            return multiply(cast(x, wide), cast(y, wide)) if dtype.is_half else multiply(x, y)

        return cast(reduce_elements(add, (inner,), product, cast(0, wide)), dtype)

    return array_from(ElementSource(shape, at, unaligned(a.pending_reads + b.pending_reads)))


def matmul(a: Any, b: Any) -> Any:
    left, right = source_of(a), source_of(b)
    if not (left.shape and right.shape):
        raise KernelCompileError("`@` takes arrays, and not a number.\nUse `*`.")
    rows, columns = left.shape[-2:-1], right.shape[-1:] if len(right.shape) > 1 else ()
    stacks = broadcast(
        [ElementSource(side.shape[:-2], lambda index: index) for side in (left, right)]
    )
    count = len(stacks[0].shape)

    def split(index: Shape) -> tuple[Shape, Shape]:
        first, second = (stack.at(index[:count]) for stack in stacks)
        return first + index[count : count + len(rows)], second + index[count + len(rows) :]

    return _contract(
        left, right, max(len(right.shape) - 2, 0), stacks[0].shape + rows + columns, split
    )


def _inner(left: ElementSource, right: ElementSource, axis: int) -> Any:
    if not (left.shape and right.shape):
        return array_from(combined(operation(Op.MUL), [left, right]))
    count = len(left.shape) - 1
    shape = left.shape[:-1] + right.shape[:axis] + right.shape[axis + 1 :]
    return _contract(left, right, axis, shape, lambda index: (index[:count], index[count:]))


def dot(a: Any, b: Any) -> Any:
    left, right = source_of(a), source_of(b)
    return _inner(left, right, max(len(right.shape) - 2, 0))


def inner(a: Any, b: Any) -> Any:
    left, right = source_of(a), source_of(b)
    return _inner(left, right, len(right.shape) - 1)


def _flat(value: Any) -> ElementSource:
    source = source_of(value)
    if len(source.shape) == 1:
        return source
    elements = nested(value)[1]
    return source_of(new_array((len(elements),), elements))


def outer(a: Any, b: Any) -> Any:
    left, right = _flat(a), _flat(b)
    column = left.rearranged((*left.shape, 1), lambda index: index[:1])
    return array_from(combined(operation(Op.MUL), [column, right]))


def cross(a: Any, b: Any) -> Any:
    left, right = source_of(a), source_of(b)
    problem = (
        "`cross` takes vectors of 3: "
        f"the shapes are {show_shape(left.shape)} and {show_shape(right.shape)}"
    )

    def rotated(source: ElementSource, by: int) -> ElementSource:
        length = agree(3, source.shape[-1] if source.shape else 0, problem)

        def place(index: Shape) -> Shape:
            k = index[-1]
            if not isinstance(k, int):
                raise KernelCompileError("`cross` takes small arrays.\nTake one vector at a time.")
            return *index[:-1], (k + by) % 3

        return source.rearranged((*source.shape[:-1], length), place)

    sides = [rotated(left, 1), rotated(right, 2), rotated(left, 2), rotated(right, 1)]
    return array_from(combined(lambda p, q, r, s: p * q - r * s, sides))
