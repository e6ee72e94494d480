"""Operations on whole arrays, element by element: broadcasting, assignment and updates."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Op, Space, Value
from cubelet.language.arithmetic import apply, select
from cubelet.language.array import Array
from cubelet.language.complex_numbers import element_type
from cubelet.language.context import current, emitter
from cubelet.language.extents import (
    MOST_ELEMENTS,
    Extent,
    Shape,
    as_value,
    example,
    extent_op,
    is_one,
    is_same_value,
    pin,
    resolved,
    show_shape,
    small_shape,
)
from cubelet.language.indexing import index_const, index_op, require
from cubelet.language.long import LongArray, array_from, cannot_change, consume, elements_of
from cubelet.language.operands import is_operand
from cubelet.language.scalar import Scalar, cast, describe
from cubelet.language.shaped import ElementSource, Shaped
from cubelet.language.small import SmallArray, new_array
from cubelet.language.updates import begin_update
from cubelet.language.vector import Vector

SEQUENCES = (tuple, list, range, Vector)
_OF_BOOLS = {Op.ADD: Op.OR, Op.MUL: Op.AND}
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def nested(value: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape and the elements of a number, a small array, or sequences of them."""
    if isinstance(value, Shaped):
        shape = require_small(value)
        return shape, elements_of(value.source(), shape)
    if not isinstance(value, SEQUENCES):
        return (), [value]
    if len(value) > MOST_ELEMENTS:
        return (len(value),), [0] * (MOST_ELEMENTS + 1)  # No array can be made of it.
    rows = list(map(nested, value))
    shapes = dict.fromkeys(shape for shape, _ in rows)
    if len(shapes) > 1:
        first, second, *_ = shapes
        raise KernelCompileError(f"These rows have the shapes {first} and {second}, not one.")
    return (len(rows), *next(iter(shapes), ())), [x for _, row in rows for x in row]


def require_small(array: Shaped) -> tuple[int, ...]:
    shape = small_shape(array.lengths)
    if shape is None:
        raise KernelCompileError(
            f"This needs an array of at most {MOST_ELEMENTS} elements, whose shape is not data, "
            f"but is given one of shape {show_shape(array.lengths)}.\n"
            "Index or slice it with constants, or write a loop."
        )
    return shape


def as_operand(value: Any) -> Any:
    """A sequence as the array that NumPy would make of it; an array or a number as it is."""
    if isinstance(value, SEQUENCES):
        return new_array(*nested(value))
    if not is_operand(value):
        raise KernelCompileError(f"An array is needed here, but this is {describe(value)}.")
    return value


def source_of(value: Any) -> ElementSource:
    value = as_operand(value)
    return value.source() if isinstance(value, Shaped) else ElementSource((), lambda index: value)


def agree(a: Extent, b: Extent, problem: str) -> Extent:
    """The length of two axes that must be equal, which is checked now or at run time."""
    a, b = sorted((resolved(a), resolved(b)), key=lambda extent: not isinstance(extent, int))
    is_short = isinstance(a, int) and a <= MOST_ELEMENTS
    b = pin(b) if is_short and example(b) is not None else b
    if is_same_value(a, b):
        return a
    if isinstance(b, int):
        raise KernelCompileError(f"{problem[0].upper()}{problem[1:]}.")
    require(index_op(Op.EQ, as_value(a), b), problem.partition(":")[0])
    return a if is_short else extent_op(Op.MIN, a, b)


def _clamped_to(shape: Sequence[Extent], others: Sequence[Shape]) -> Shape:
    """`shape`, cut to fit each of the others, since a GPU goes on after their lengths disagree.

    A small shape needs no cutting: a view checks a constant index on a run-time axis.
    """
    lengths = list(shape)
    if not all(isinstance(n, int) for n in lengths) or small_shape(lengths) is None:
        for other in others:
            for axis in range(-len(other), 0):
                if isinstance(lengths[axis], int) and isinstance(resolved(other[axis]), Value):
                    lengths[axis] = extent_op(Op.MIN, lengths[axis], other[axis])
    return tuple(lengths)


def broadcast(sources: Sequence[ElementSource]) -> list[ElementSource]:
    """The same operands, all of one shape."""
    shapes = " and ".join(show_shape(source.shape) for source in sources if source.shape)
    problem = f"the shapes of these arrays do not broadcast: they are {shapes}"
    columns = itertools.zip_longest(*(source.shape[::-1] for source in sources), fillvalue=1)
    shape: list[Extent] = []
    for column in columns:
        extents = [extent for extent in column if not (isinstance(extent, int) and extent == 1)]
        if len(extents) > 1:
            extents = [extent for extent in extents if not is_one(extent)]
        found = extents[0] if extents else 1
        for extent in extents[1:]:
            found = agree(found, extent, problem)
        shape.insert(0, found)
    common = _clamped_to(shape, [source.shape for source in sources])
    return [_stretched(source, common) for source in sources]


def _stretched(source: ElementSource, shape: Shape) -> ElementSource:
    extra = len(shape) - len(source.shape)
    repeats = [
        resolved(own) == 1 and resolved(new) != 1
        for own, new in zip(source.shape, shape[extra:], strict=True)
    ]
    if not extra and not any(repeats):
        return source._replace(shape=shape)
    return source.rearranged(
        shape, lambda k: tuple(0 if r else n for r, n in zip(repeats, k[extra:], strict=True))
    )


def combined(function: Callable[..., Any], sources: Sequence[ElementSource]) -> ElementSource:
    sources = broadcast(sources)
    pending_reads = dict.fromkeys(
        pending_read for source in sources for pending_read in source.pending_reads
    )
    builder, location = emitter(), emitter().location

    def at(index: Shape) -> Any:
        operands = [source.at(index) for source in sources]
        now, builder.location = builder.location, location
        result = function(*operands)
        builder.location = now
        return result

    return ElementSource(sources[0].shape, at, tuple(pending_reads))


def elementwise(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """A new array of `function` on each element, with NumPy's broadcasting."""
    return array_from(combined(function, list(map(source_of, args))))


def operation(op: Op) -> Callable[..., Any]:
    """`op` on elements. NumPy does not count two `bool`s as integers, as Python does."""

    def on_elements(*args: Any) -> Any:
        are_bools = op in _OF_BOOLS and all(map(_is_bool, args))
        return apply(_OF_BOOLS[op] if are_bools else op, *args)

    return on_elements


def _is_bool(value: Any) -> bool:
    return isinstance(value, (bool, np.bool_)) or (
        isinstance(value, Scalar) and value.dtype.is_bool
    )


@contextmanager
def _counted_loop(start: Extent, stop: Extent) -> Iterator[Extent]:
    """Emit a loop that carries nothing."""
    builder = emitter()
    loop = builder.loop([], [as_value(start), as_value(stop), index_const(1)])
    with builder.inside(loop.body):
        assert loop.counter is not None
        yield loop.counter
        builder.jump(loop.head)


def _broadcast_to(target: Shaped, value: Any) -> ElementSource:
    """`value`, broadcast to the shape of `target`."""
    source, shape = source_of(value), small_shape(target.lengths) or target.lengths
    problem = (
        "this value does not broadcast to the shape of its target: "
        f"they are {show_shape(source.shape)} and {show_shape(shape)}"
    )
    extra = len(source.shape) - len(shape)
    if extra > 0:
        if not all(map(is_one, source.shape[:extra])):
            raise KernelCompileError(f"{problem[0].upper()}{problem[1:]}.")
        source = source.rearranged(source.shape[extra:], lambda index: (0,) * extra + index)
    lengths = list(shape)
    for axis in range(-len(source.shape), 0):
        own = source.shape[axis]
        if not (is_same_value(own, lengths[axis]) or is_one(own)):
            lengths[axis] = agree(lengths[axis], own, problem)
    return _stretched(source, _clamped_to(lengths, [source.shape]))


def for_each(target: Array, value: Any, write: Callable[[Array, Any], Any]) -> list[Any] | None:
    """Call `write` on each element of a view, with that of `value`. Gives a small view's results.

    As in NumPy, the outcome is as if all of `value` had been read first.
    """
    source = _broadcast_to(target, value)
    target.prefer_dense()
    shape = small_shape(source.shape)
    if shape is not None:
        pairs = zip(np.ndindex(shape), elements_of(source, shape), strict=True)
        return [write(target.element_at(index, True), element) for index, element in pairs]
    consume(source)
    for pending_read in source.pending_reads:
        _refuse_overlap(target, pending_read.view, pending_read.is_aligned)

    def walk(index: Shape) -> None:
        if len(index) == target.ndim:
            write(target.element_at(index, True), source.at(index))
        else:
            with _counted_loop(0, source.shape[len(index)]) as counter:
                walk((*index, counter))

    walk(())
    return None


def _refuse_overlap(target: Array, view: Array, is_aligned: bool) -> None:
    """A loop may not write an element that it has yet to read."""
    in_step = is_aligned and target.is_parallel_to(view)
    if target.buffer is view.buffer and not in_step:
        problem = (
            f"writes a long view of {target.name} while it reads elements that may lie in it, "
            "and there is no temporary"
        )
        rows = [
            index_op(Op.NE, a, b)
            for a, b in target.leading_indices(view)
            if not is_same_value(a, b)
        ]
        if not rows:
            raise KernelCompileError(f"This {problem}.\nWrite a loop, or go through cb.local.")
        require(reduce(partial(index_op, Op.OR), rows), f"this {problem}")
    if (
        target.buffer is not view.buffer
        and target.buffer.space is view.buffer.space is Space.GLOBAL
    ):
        expansion = current()
        expansion.aliasing.keep_apart(
            target.buffer, view.buffer, in_step, expansion.builder.location
        )


def assign(target: Shaped, value: Any) -> None:
    """`target[...] = value`."""
    if isinstance(target, SmallArray):
        return target.assign(elements_of(_broadcast_to(target, value), target.lengths))
    if not isinstance(target, Array):
        raise cannot_change()
    if not target.ndim and not isinstance(value, Shaped):
        return target.store(value)
    if isinstance(value, Array) and target.is_same_view(value):
        return None
    aliasing = current().aliasing
    if isinstance(value, SmallArray) and value.is_whole:
        storage = value.cells.storage
        if storage.views and all(v is not None and target.is_same_view(v) for v in storage.views):
            aliasing.exempt = storage
    for_each(target, value, lambda element, new: element.store(new))
    aliasing.exempt = None
    return None


def assign_where(target: Shaped, mask: Any, value: Any) -> None:
    """`target[mask] = value`, for one number."""
    if source_of(value).shape or len(source_of(mask).shape) != target.ndim:
        raise KernelCompileError(
            "A mask must have the array's shape, and be given one number.\nUse np.where."
        )
    if isinstance(target, Array):  # Other units may own the elements that the mask leaves out.
        for_each(target, mask, partial(_store_if, source_of(value).at(())))
    else:
        assign(target, select(mask, cast(value, target.dtype), target))


def _store_if(value: Any, element: Array, condition: Scalar) -> None:
    with emitter().when(condition.value):
        element.store(value)


def update(target: Shaped, op: Op, operand: Any) -> None:
    """`target += operand`, and the like."""
    function, dtype = operation(op), target.dtype

    def changed(old: Any, other: Any) -> Any:
        new = function(old, other)
        _refuse_wider(new, dtype)
        return new

    def write(element: Array, other: Any) -> None:
        old = element.load()
        shared = begin_update(element, op)
        if shared is None or _is_bool(old):
            element.store(changed(old, other))
        else:
            with emitter().inside([]):
                changed(old, other)
            shared(old, other)

    if isinstance(target, Array):
        for_each(target, operand, write)
        return
    result = combined(changed, [target.source(), _broadcast_to(target, operand)])
    if isinstance(target, SmallArray):
        target.assign(elements_of(result, target.lengths))
    elif isinstance(target, LongArray) and target.block is emitter().block and not target.is_viewed:
        target.define(result)
    else:
        raise cannot_change()


def _refuse_wider(value: Any, dtype: DType) -> None:
    found = value.dtype if hasattr(value, "dtype") else element_type([value])
    if _KINDS[found.kind] > _KINDS[dtype.kind]:
        raise KernelCompileError(
            f"The result is {found}, which NumPy does not cast to {dtype} in place.\n"
            "Make the array of that kind, as with np.zeros(3) or .astype(float), or assign a new "
            "one."
        )


def gather(array: Shaped, index: Any) -> Any:
    """`array[index]`, where one part of the index is a small array or a list of integers."""
    parts = list(index) if isinstance(index, tuple) else [index]
    places = [k for k, part in enumerate(parts) if isinstance(part, (Shaped, tuple, list))]
    taken = [nested(parts[k]) for k in places]
    if any(_is_bool(element) for _, elements in taken for element in elements):
        raise KernelCompileError(
            "A mask selects a number of elements that is known only at run time.\n"
            "Use np.where, as in np.where(mask, a, 0).sum()."
        )
    last = places[-1]
    if len({shape for shape, _ in taken}) > 1 or not all(
        k in places or is_operand(part) for k, part in enumerate(parts[:last])
    ):
        raise KernelCompileError(
            "Arrays in an index must have one shape, and come before any slice.\n"
            "Index in two steps, or transpose first."
        )
    rows = []
    for chosen in zip(*(elements for _, elements in taken), strict=True):
        for k, element in zip(places, chosen, strict=True):
            parts[k] = element
        rows.append(array[tuple(parts)])
    shape, elements = nested(rows)
    return new_array((*taken[0][0], *shape[1:]), elements, array.dtype)
