"""Sums and other reductions of an array in a kernel, with NumPy's names and arguments.

The order is fixed, and the same on every device. A row is taken in blocks, with one partial result
for each place in a block, so that a processor can work along it in SIMD. Those are combined by
halves, and what is left of the row is then taken one element at a time.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from cubelet.dtypes import DType, bool_
from cubelet.errors import KernelCompileError
from cubelet.ir import Op, Value
from cubelet.language.arithmetic import apply, nonzero, select
from cubelet.language.complex_numbers import Complex, split
from cubelet.language.context import concrete, current, emitter, index_type
from cubelet.language.elementwise import as_operand, source_of
from cubelet.language.extents import (
    Extent,
    Shape,
    as_value,
    extent_op,
    kernel_integer,
    known_integer,
    size_of,
    small_shape,
)
from cubelet.language.indexing import index_const, index_op, require
from cubelet.language.long import array_from, dtype_of
from cubelet.language.promotion import accumulator
from cubelet.language.scalar import Scalar, cast
from cubelet.language.shaped import ElementSource, unaligned

_BLOCK_BYTES = 64
_LONGEST_BLOCK = 16

ElementAt = Callable[[Shape], Any]
State = list[Any]
"""The numbers that a loop carries."""


def _carry(span: Sequence[Extent], state: State, step: Callable[[Extent, State], State]) -> State:
    """Emit a loop over `range(*span)`."""

    def flat(numbers: State) -> list[Value]:
        typed = [cast(new, old.dtype) for new, old in zip(numbers, state, strict=True)]
        return [part.value for n in typed for part in (split(n) if n.dtype.is_complex else [n])]

    def rebuilt(values: Sequence[Value]) -> State:
        parts = map(Scalar, values)
        return [
            Complex(next(parts), next(parts)) if n.dtype.is_complex else next(parts) for n in state
        ]

    builder = emitter()
    loop = builder.loop(flat(state), list(map(as_value, span)))
    assert loop.counter is not None
    with builder.inside(loop.body):
        builder.jump(loop.head, flat(step(loop.counter, rebuilt(loop.head.values))))
    return rebuilt(loop.end.values)


def _walk(shape: Shape, state: State, step: Callable[[Shape, State], State]) -> State:
    """Take `step` at each index, in C order."""
    known = small_shape(shape)
    if known is not None:
        for index in np.ndindex(known):
            state = step(index, state)
        return state
    return _carry(
        (0, shape[0], 1),
        state,
        lambda k, held: _walk(shape[1:], held, partial(_with_outer_index, step, k)),
    )


def _with_outer_index(
    step: Callable[[Shape, State], State], k: Extent, index: Shape, state: State
) -> State:
    return step((k, *index), state)


def _by_halves(op: Op, partials: State) -> Any:
    while (half := len(partials) // 2) > 0:
        partials = [apply(op, a, b) for a, b in zip(partials[:half], partials[half:], strict=True)]
    return partials[0]


def reduce_elements(op: Op, shape: Shape, element: ElementAt, start: Any) -> Any:
    """Combine the elements at every index. `start` is the identity, in the type to work in."""
    block = builtins.min(_LONGEST_BLOCK, _BLOCK_BYTES // start.dtype.itemsize)
    known = small_shape(shape)
    if known is not None:
        values = [cast(element(index), start.dtype) for index in np.ndindex(known)]
        whole = len(values) - len(values) % block
        for k in range(block, whole):
            values[k % block] = apply(op, values[k % block], values[k])
        total, *rest = (
            [_by_halves(op, values[:block]), *values[whole:]] if whole else values or [start]
        )
        for value in rest:
            total = apply(op, total, value)
        return total

    def row(outer: Shape, state: State) -> State:
        def one(k: Extent, total: Any) -> Any:
            return apply(op, total, cast(element((*outer, k)), start.dtype))

        def several(first: Extent, partials: State) -> State:
            return [one(extent_op(Op.ADD, first, k), total) for k, total in enumerate(partials)]

        if small_shape(shape[-1:]) is not None:
            return [
                apply(
                    op,
                    state[0],
                    reduce_elements(op, shape[-1:], lambda k: element(outer + k), start),
                )
            ]
        whole = extent_op(Op.MUL, extent_op(Op.FLOOR_DIV, shape[-1], block), block)
        total = _by_halves(op, _carry((0, whole, block), [start] * block, several))
        total = apply(op, state[0], total) if outer else total
        return _carry((whole, shape[-1], 1), [total], lambda k, held: [one(k, held[0])])

    if len(shape) == 1:
        return row((), [start])[0]
    return _carry((0, shape[0], 1), [start], partial(_rows, row, shape[1:-1]))[0]


def _rows(row: Callable[[Shape, State], State], middle: Shape, k: Extent, state: State) -> State:
    return _walk(middle, state, partial(_with_outer_index, row, k))


def reduced(
    a: Any, axis: Any, keepdims: bool, rule: Callable[[Shape, ElementAt, DType], Any]
) -> Any:
    """A new array of `rule(shape, element, dtype)` over `axis`, at each place on the others."""
    source = source_of(a)
    rank, dtype = len(source.shape), dtype_of(source)
    chosen = range(rank) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = sorted(normalize_axis_tuple([known_integer(k, "An axis") for k in chosen], rank))
    kept = [k for k in range(rank) if keepdims or k not in axes]

    def at(outer: Shape) -> Any:
        def element(inner: Shape) -> Any:
            index = dict(zip(kept, outer, strict=True)) | dict(zip(axes, inner, strict=True))
            return source.at(tuple(index[k] for k in range(rank)))

        return rule(tuple(source.shape[k] for k in axes), element, dtype)

    shape = tuple(1 if k in axes else source.shape[k] for k in kept)
    return array_from(ElementSource(shape, at, unaligned(source.pending_reads)))


def total_type(dtype: DType) -> DType:
    """What elements of this type are summed in."""
    return index_type() if dtype.is_bool else accumulator(dtype)


def _total(op: Op, wanted: Any, shape: Shape, element: ElementAt, dtype: DType) -> Any:
    dtype = dtype if wanted is None else concrete(wanted)
    result = reduce_elements(op, shape, element, cast(int(op is Op.MUL), total_type(dtype)))
    return cast(result, dtype) if dtype.is_half or wanted is not None else result


def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_total, Op.ADD, dtype))


def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_total, Op.MUL, dtype))


def inexact(dtype: DType) -> DType:
    """`dtype` if it is a float or a complex type, and otherwise the working float."""
    return dtype if dtype.part.is_float else current().working_float


def _mean(shape: Shape, element: ElementAt, dtype: DType) -> Any:
    total = reduce_elements(Op.ADD, shape, element, cast(0, accumulator(dtype)))
    return cast(total / kernel_integer(size_of(shape)), dtype)


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    def rule(shape: Shape, element: ElementAt, own: DType) -> Any:
        mean = _mean(shape, element, inexact(own if dtype is None else concrete(dtype)))
        return mean if dtype is None else cast(mean, concrete(dtype))

    return reduced(a, axis, keepdims, rule)


def squared_magnitude(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if isinstance(x, Complex) else x * x


def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    def rule(shape: Shape, element: ElementAt, own: DType) -> Any:
        centre = _mean(shape, element, wide := accumulator(inexact(own)))
        start = cast(0, wide.part)
        total = reduce_elements(
            Op.ADD, shape, lambda k: squared_magnitude(element(k) - centre), start
        )
        return cast(
            total / apply(Op.MAX, kernel_integer(size_of(shape)) - ddof, 0), inexact(own).part
        )

    return reduced(a, axis, keepdims, rule)


def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return apply(Op.SQRT, var(a, axis, ddof=ddof, keepdims=keepdims))


def _require_elements(shape: Shape, dtype: DType) -> None:
    if dtype.is_complex:
        raise KernelCompileError("Complex numbers have no order.\nCompare `abs(...)` or `.real`.")
    size = as_value(size_of(shape))
    require(
        index_op(Op.GT, size, index_const(0)), "an empty array has no least or greatest element"
    )


def _identity_of(op: Op, dtype: DType) -> Any:
    """The identity of `MIN` or `MAX`."""
    low, high = (-np.inf, np.inf) if dtype.is_float else (dtype.min, dtype.max)
    return cast(high if op is Op.MIN else low, dtype)


def _extreme(op: Op, shape: Shape, element: ElementAt, dtype: DType) -> Any:
    _require_elements(shape, dtype)
    return reduce_elements(op, shape, element, _identity_of(op, dtype))


def amin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_extreme, Op.MIN))


def amax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_extreme, Op.MAX))


def _quantify(op: Op, shape: Shape, element: ElementAt, dtype: DType) -> Any:
    return reduce_elements(
        op, shape, lambda index: nonzero(element(index)), cast(op is Op.AND, bool_)
    )


def any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_quantify, Op.OR))


def all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_quantify, Op.AND))


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(nonzero(array_from(source_of(a))), axis, keepdims=keepdims)


def _place_of_extreme(op: Op, shape: Shape, element: ElementAt, dtype: DType) -> Any:
    """The first NaN if there is one, as in NumPy, and otherwise the first of the extreme values."""
    _require_elements(shape, dtype)

    def step(index: Shape, state: State) -> State:
        best, place, count = state
        value = cast(element(index), dtype)
        is_better = value < best if op is Op.MIN else value > best
        if dtype.is_float:
            is_better |= (value != value) & (best == best)
        return [select(is_better, value, best), select(is_better, count, place), count + 1]

    zero = cast(0, index_type())
    return _walk(shape, [_identity_of(op, dtype), zero, zero], step)[1]


def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_place_of_extreme, Op.MIN))


def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(a, axis, keepdims, partial(_place_of_extreme, Op.MAX))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_operand(x)

    def rule(shape: Shape, element: ElementAt, own: DType) -> Any:
        real = inexact(own).part
        zero = cast(0, accumulator(real))

        def size(index: Shape) -> Any:
            return cast(abs(cast(element(index), accumulator(inexact(own)))), zero.dtype)

        def square(index: Shape) -> Any:
            return squared_magnitude(cast(element(index), accumulator(inexact(own))))

        if ord is None or (ord == 2 and len(shape) == 1) or (ord == "fro" and len(shape) == 2):
            return cast(apply(Op.SQRT, reduce_elements(Op.ADD, shape, square, zero)), real)
        if len(shape) == 2 and ord in (1, np.inf):
            is_transposed = axis is not None and axis[0] % x.ndim > axis[1] % x.ndim
            lines, along = (shape[::-1], -1) if (ord == 1) != is_transposed else (shape, 1)

            def line(k: Shape) -> Any:
                return reduce_elements(Op.ADD, lines[1:], lambda n: size((k + n)[::along]), zero)

            return cast(reduce_elements(Op.MAX, lines[:1], line, zero), real)
        if len(shape) != 1 or not isinstance(ord, (int, float)):
            raise KernelCompileError(
                "In a kernel, `norm` takes any constant `ord` of a vector, and 'fro', 1 or inf of "
                "a matrix.\nFor a matrix's 2-norm, take np.linalg.svd(a, compute_uv=False)[0]."
            )
        if abs(ord) == np.inf:
            op = Op.MAX if ord > 0 else Op.MIN
            return cast(
                reduce_elements(op, shape, size, zero if ord > 0 else _identity_of(op, zero.dtype)),
                real,
            )
        total = reduce_elements(
            Op.ADD, shape, lambda k: size(k) ** ord if ord else nonzero(size(k)), zero
        )
        return cast(total ** (1 / ord) if ord else total, real)

    return reduced(x, axis, keepdims, rule)
