"""What loops walk over: items that are known now, or a count that is known at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.frontend.frame import Flow
from cubelet.frontend.lookups import pick
from cubelet.frontend.values import Dynamic, OneShot, is_run_time
from cubelet.ir import Value
from cubelet.language.array import Array
from cubelet.language.indexing import number, range_length, require, to_index, to_step
from cubelet.language.maths import minimum
from cubelet.language.scalar import Scalar, describe, nonzero
from cubelet.language.unrolling import unroll
from cubelet.language.vector import Vector


@dataclass(eq=False, repr=False)
class Span(Dynamic):
    """A `range` with a run-time argument."""

    values: tuple[Value, Value, Value]

    def __iter__(self) -> Iterator[Any]:
        raise _needs_length()


@dataclass(eq=False, repr=False)
class Counted(Dynamic):
    """`item(k)` for each `k` below `length`: what `enumerate`, `zip` and `reversed` give."""

    length: int | Scalar
    item: Callable[[Any], Any]
    unrolled: bool = False
    """A `for` over it runs at compile time."""
    sources: tuple[Any, ...] = ()
    """The tuples, lists and iterators that it draws from."""

    def __iter__(self) -> Iterator[Any]:
        if is_run_time(self.length):
            raise _needs_length()
        return map(self.item, range(self.length))


def runs_at_run_time(iterable: Any) -> bool:
    if isinstance(iterable, Counted):
        return not iterable.unrolled
    return isinstance(iterable, (range, Span, Array))


def make_range(*args: Any) -> range | Span:
    if not 1 <= len(args) <= 3:
        raise KernelCompileError(f"range takes 1 to 3 arguments, not {len(args)}.")
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    role = "An argument of range"
    span = Span((to_index(start, role), to_index(stop, role), to_step(step, "range")))
    return span if any(map(is_run_time, args)) else range(start, stop, step)


def counted(flow: Flow, iterable: Any) -> Counted:
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, Array):
        return Counted(iterable.length(), iterable.__getitem__)
    if isinstance(iterable, range):
        return Counted(len(iterable), lambda k: iterable.start + k * iterable.step)
    if isinstance(iterable, Span):
        start, _, step = map(Scalar, iterable.values)
        return Counted(Scalar(range_length(*iterable.values)), lambda k: start + k * step)
    # Python reads a list as it goes, and so sees what earlier iterations assigned.
    known = iterable if type(iterable) is list else items(flow, iterable)

    def item(k: Any) -> Any:
        return pick(known, k) if is_run_time(k) else flow.admit(known[k])

    return Counted(len(known), item, unrolled=True, sources=(iterable,))


def loop_span(flow: Flow, iterable: Any) -> tuple[Sequence[Value], Callable[[Any], Any]]:
    """The range that a run-time loop counts over, and the item for each value of its counter."""
    if isinstance(iterable, range):
        ends = (iterable.start, iterable.stop, iterable.step)
        return [to_index(end) for end in ends], lambda counter: counter
    if isinstance(iterable, Span):
        return iterable.values, lambda counter: counter
    sequence = counted(flow, iterable)
    return (number(0), to_index(sequence.length), number(1)), sequence.item


def items(flow: Flow, iterable: Any) -> Sequence[Any]:
    """Each item, now."""
    if type(iterable) is tuple or type(iterable) is Vector:
        return [flow.admit(item) for item in iterable]
    if isinstance(iterable, Array):
        iterable = counted(flow, iterable)
    elif isinstance(iterable, Iterator):
        raise KernelCompileError(
            "An iterator from outside the kernel would be used up by compiling it.\n"
            "Make it a tuple."
        )
    elif not isinstance(iterable, (tuple, list, dict, range, Dynamic)):
        if isinstance(iterable, Scalar) or not hasattr(iterable, "__iter__"):
            raise KernelCompileError(
                f"A sequence is needed here, but this is {describe(iterable)}.\n"
                "Use a range, an array or a tuple."
            )
        if isinstance(iterable, (set, frozenset)) and not all(type(v) is int for v in iterable):
            raise KernelCompileError("A set has no fixed order.\nUse a tuple, or sorted(...).")
        flow.expose(iterable)
    return [flow.admit(item) for item in unroll(iterable)]


def enumerated(flow: Flow, iterable: Any, start: Any = 0) -> Counted:
    sequence = counted(flow, iterable)
    return replace(sequence, item=lambda k: (start + k, sequence.item(k)))


def backwards(flow: Flow, iterable: Any) -> Counted:
    if isinstance(iterable, (OneShot, Counted)):
        raise KernelCompileError("An iterator cannot be reversed.\nReverse what it is made from.")
    sequence = counted(flow, iterable)
    last = sequence.length - 1
    return replace(sequence, item=lambda k: sequence.item(last - k))


def zipped(flow: Flow, *iterables: Any, strict: bool = False) -> Counted:
    """It is unrolled if it takes a tuple or a list, and every length is known."""
    parts = [counted(flow, iterable) for iterable in iterables]
    for part in parts[1:] if strict else ():
        equal, message = parts[0].length == part.length, "the arguments of zip differ in length"
        if equal is False:
            raise KernelCompileError(f"With strict=True, {message}.")
        require(nonzero(equal).value, message)
    length = reduce(minimum, [part.length for part in parts] or [0])
    return Counted(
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
