"""What loops walk over: items that are known now, or a count that is known at run time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, MappingView, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from types import GeneratorType
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.frontend.calls import call, user_method
from cubelet.frontend.frame import Flow
from cubelet.frontend.lookups import pick
from cubelet.frontend.values import (
    DrainedGenerator,
    DrainedIterator,
    StandIn,
    as_scalar,
    is_run_time,
)
from cubelet.ir import Value
from cubelet.language.arithmetic import nonzero
from cubelet.language.context import index_type
from cubelet.language.extents import small_shape
from cubelet.language.indexing import index_const, require, to_index, to_step, wide_range_length
from cubelet.language.maths import minimum, where
from cubelet.language.operands import as_number
from cubelet.language.scalar import Constant, Scalar, describe
from cubelet.language.shaped import Shaped
from cubelet.language.small import SmallArray
from cubelet.language.unrolling import unroll

_TOO_WIDE = "an end of this range does not fit isize; count with a smaller range, or use `while`"


@dataclass(eq=False, repr=False)
class RunTimeRange(StandIn):
    """A `range` with a run-time argument."""

    stands_for = range

    values: tuple[Value, Value, Value]
    stop_fits: Value
    """If not, the stop has been clamped, and is too far off for any loop to reach."""

    def __iter__(self) -> Iterator[Any]:
        raise _needs_length()


@dataclass(eq=False, repr=False)
class IndexedIterator(StandIn):
    """`item(k)` for each `k` below `length`: what `enumerate`, `zip` and `reversed` give."""

    stands_for = GeneratorType

    length: int | Scalar
    item: Callable[[Any], Any]
    unrolled: bool = False
    """A `for` over it runs at compile time."""
    sources: tuple[Any, ...] = ()
    """The tuples, lists and iterators that it draws from."""

    def __iter__(self) -> Iterator[Any]:
        length = self.length
        if isinstance(length, Scalar) and is_run_time(length):
            shape = small_shape([length.value])  # It may follow from an argument's short axis.
            if shape is None:
                raise _needs_length()
            (length,) = shape
        return map(self.item, unroll(range(length)))


def runs_at_run_time(iterable: Any) -> bool:
    if isinstance(iterable, IndexedIterator):
        return not iterable.unrolled
    return isinstance(iterable, (range, RunTimeRange, Shaped)) and not isinstance(
        iterable, SmallArray
    )


def make_range(*args: Any) -> range | RunTimeRange:
    if not 1 <= len(args) <= 3:
        raise KernelCompileError(f"range takes 1 to 3 arguments, not {len(args)}.")
    args = tuple(map(as_number, args))
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    role = "An argument of range"
    values = to_index(start, role), to_index(stop, role), to_step(step, "range")
    if not any(map(is_run_time, args)):
        return range(start, stop, step)
    start_fits, stop_fits = _fits(start), _fits(stop)
    if not all(isinstance(fits, Constant) and fits for fits in (start_fits, stop_fits)):
        first, last, stride = map(as_scalar, values)
        is_endless = abs(last // stride - first // stride) >= _unreachable_count()
        is_empty = where(stride > 0, first > last, first < last)
        require((is_empty | (start_fits & (stop_fits | is_endless))).value, _TOO_WIDE)
    return RunTimeRange(values, stop_fits.value)


def _fits(end: Any) -> Scalar:
    """Whether `isize` holds it."""
    limits = index_type()
    if not is_run_time(end):
        return nonzero(limits.min <= int(end) <= limits.max)  # type: ignore[no-any-return]
    fits: Scalar = nonzero(True)
    if end.dtype.max > limits.max:
        fits &= end <= limits.max
    if end.dtype.min < limits.min:
        fits &= end >= limits.min
    return fits


def _unreachable_count() -> int:
    """More iterations than any loop gets through."""
    return 1 << (40 if index_type().bits == 64 else 30)


def _clamped(span: range) -> range:
    """A range within `isize` that a loop cannot tell from `span`."""
    limits = index_type()
    fitted = range(
        *(min(max(n, limits.min), limits.max) for n in (span.start, span.stop, span.step))
    )
    if fitted[: _unreachable_count()] != span[: _unreachable_count()]:
        raise KernelCompileError(
            f"The items of {span} do not fit isize, which has {limits.bits} bits here.\n"
            "Count with a smaller range, and compute each value in a wider type."
        )
    return fitted


def indexed(flow: Flow, iterable: Any) -> IndexedIterator:
    if isinstance(iterable, IndexedIterator):
        _note_walk(flow, iterable)
        return iterable
    if isinstance(iterable, Shaped):
        return IndexedIterator(
            iterable.length(), iterable.__getitem__, isinstance(iterable, SmallArray)
        )
    if isinstance(iterable, range):
        return IndexedIterator(len(iterable), lambda k: iterable.start + k * iterable.step)
    if isinstance(iterable, RunTimeRange):
        start, _, step = map(Scalar, iterable.values)
        require(iterable.stop_fits, _TOO_WIDE)
        return IndexedIterator(
            Scalar(wide_range_length(*iterable.values)), lambda k: start + k * step
        )
    # Python reads a list as it goes, and so sees what earlier iterations assigned.
    known = iterable if type(iterable) is list else items(flow, iterable)
    is_live = isinstance(iterable, (MappingView, deque))

    def item(k: Any) -> Any:
        now = list(iterable) if is_live else flow.latest(known)
        return pick(flow, now, k) if is_run_time(k) else flow.admit(now[k])

    return IndexedIterator(len(known), item, unrolled=True, sources=(iterable,))


def loop_span(flow: Flow, iterable: Any) -> tuple[Sequence[Value], Callable[[Any], Any]]:
    """The range that a run-time loop counts over, and the item for each value of its counter."""
    if isinstance(iterable, range):
        fitted = _clamped(iterable)
        return [
            index_const(n) for n in (fitted.start, fitted.stop, fitted.step)
        ], lambda counter: counter
    if isinstance(iterable, RunTimeRange):
        return iterable.values, lambda counter: counter
    sequence = indexed(flow, iterable)
    return (index_const(0), to_index(sequence.length), index_const(1)), sequence.item


def items(flow: Flow, iterable: Any) -> Sequence[Any]:
    """Each item, now."""
    iterable = flow.latest(iterable)
    if isinstance(iterable, DrainedIterator):
        _note_walk(flow, iterable)
    if type(iterable) is tuple:
        return [flow.admit(item) for item in iterable]
    if isinstance(iterable, (Shaped, IndexedIterator)):
        iterable = indexed(flow, iterable)
    elif isinstance(iterable, Iterator):
        raise KernelCompileError(
            "An iterator from outside the kernel would be used up by compiling it.\n"
            "Make it a tuple."
        )
    elif not isinstance(iterable, (tuple, list, dict, range, StandIn)):
        if isinstance(iterable, Scalar) or not hasattr(iterable, "__iter__"):
            raise KernelCompileError(
                f"A sequence is needed here, but this is {describe(iterable)}.\n"
                "Use a range, an array or a tuple."
            )
        if isinstance(iterable, (set, frozenset)) and not all(type(v) is int for v in iterable):
            raise KernelCompileError("A set has no fixed order.\nUse a tuple, or sorted(...).")
        flow.expose(iterable)
    return [flow.admit(item) for item in unroll(iterable)]


def _note_walk(flow: Flow, iterator: Any) -> None:
    """A helper may walk an iterator that it was given, but only once."""
    block = flow.builder.block
    if id(iterator) in flow.walked and flow.walked[id(iterator)][1] is block:
        flow.expansion.warn(
            "This iterator has been walked already. In Python it would now be empty, but here it "
            "starts again.\nMake it a tuple."
        )
    flow.walked[id(iterator)] = iterator, block
    if isinstance(iterator, DrainedGenerator) and iterator.is_too_early and iterator.is_too_early():
        flow.expansion.warn(
            "This generator's items were all computed where it was made, but Python would compute "
            "each as it is drawn, and the order matters here.\nMake it a list, or write a loop."
        )


def enumerated(flow: Flow, iterable: Any, start: Any = 0) -> IndexedIterator:
    sequence = indexed(flow, iterable)
    return replace(sequence, item=lambda k: (start + k, sequence.item(k)))


def backwards(flow: Flow, iterable: Any) -> IndexedIterator:
    if isinstance(iterable, (DrainedIterator, IndexedIterator)):
        raise KernelCompileError("An iterator cannot be reversed.\nReverse what it is made from.")
    if (method := user_method(flow, iterable, "__reversed__")) is not None:
        return indexed(flow, call(flow, method, (iterable,), {}))
    sequence = indexed(flow, iterable)
    last = sequence.length - 1
    return replace(sequence, item=lambda k: sequence.item(last - k))


def zipped(flow: Flow, *iterables: Any, strict: bool = False) -> IndexedIterator:
    """It is unrolled if it takes a tuple or a list, and every length is known."""
    parts = [indexed(flow, iterable) for iterable in iterables]
    for part in parts[1:] if strict else ():
        equal, message = parts[0].length == part.length, "the arguments of zip differ in length"
        if equal is False:
            raise KernelCompileError(f"With strict=True, {message}.")
        require(nonzero(equal).value, message)
    length = reduce(minimum, [part.length for part in parts] or [0])
    return IndexedIterator(
        length,
        lambda k: tuple([part.item(k) for part in parts]),
        unrolled=not is_run_time(length) and (not parts or any(part.unrolled for part in parts)),
        sources=tuple(source for part in parts for source in part.sources),
    )


def _needs_length() -> KernelCompileError:
    return KernelCompileError(
        "The number of items must be known at compile time here.\n"
        "Use a `for` statement, which runs at run time, or a cb.Comptime length."
    )
