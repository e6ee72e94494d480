"""Iterators whose items are computed as they are drawn, as in Python.

That matters when computing an item has an effect, or reads what the consumer writes. A
`LazyIterator` lives only from the expression that makes it to the one that takes it. Anywhere else,
as in a variable, it is drained: all its items are drawn at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from cubelet.frontend.calls import call
from cubelet.frontend.effects import made_within
from cubelet.frontend.frame import Flow
from cubelet.frontend.iteration import IndexedIterator, RunTimeRange, indexed, items
from cubelet.frontend.python_calls import Args, Keywords
from cubelet.frontend.values import (
    DrainedGenerator,
    DrainedIterator,
    StandIn,
    is_run_time,
    is_static,
)
from cubelet.language.shaped import Shaped
from cubelet.language.unrolling import unroll

Lazy = Callable[[], Any]


@dataclass(eq=False, repr=False)
class LazyIterator(StandIn):
    steps: Iterator[Lazy]
    """A function for each item, which a consumer may call under a condition."""
    is_generator: bool = False
    """It is a generator or a `map`, or draws from one."""

    def __iter__(self) -> Iterator[Any]:
        return (step() for step in self.steps)


def drained(flow: Flow, value: Any) -> Any:
    """`value`; or if it is a lazy iterator, all its items."""
    if not isinstance(value, LazyIterator):
        return value
    if not value.is_generator:
        return DrainedIterator(unroll(value))
    reads, writes = flow.expansion.reads, flow.expansion.writes
    first_read, first_write, depth, made = len(reads), len(writes), len(flow.calls), len(flow.made)
    buffers = set(map(id, flow.builder.program.buffers))
    generated = DrainedGenerator(unroll(value))
    read, last_write = set(map(id, reads[first_read:])), len(writes)

    def changes(written: list[Any], watched: set[int]) -> bool:
        return any(id(w) in watched or flow.serials.get(id(w), made) < made for w in written)

    def is_too_early() -> bool:
        # A helper may stop early, or work between the items. A built-in takes them all at once.
        has_effects = len(flow.calls) > depth and changes(writes[first_write:last_write], buffers)
        return has_effects or changes(writes[last_write:], read)

    generated.is_too_early = is_too_early
    return generated


def counted_as_unrolled(flow: Flow, iterable: Iterable[Any]) -> Iterator[Any]:
    """The items, each of which counts as an unrolled iteration."""
    for item in iterable:
        flow.unroll(1)
        yield item


def makes_iterator(callee: Any) -> bool:
    if any(callee is maker for maker in (map, filter, zip, enumerate)):
        return True
    maker = callee if isinstance(callee, type) else getattr(callee, "__self__", None)
    return isinstance(maker, type) and maker.__module__ == itertools.__name__


def make_iterator(flow: Flow, callee: Any, args: Args, kwargs: Keywords) -> Any:
    """Call something that `makes_iterator`. Its arguments may be lazy iterators too."""
    is_generator = any(isinstance(arg, LazyIterator) and arg.is_generator for arg in args)
    if callee is map and len(args) > 1 and not kwargs:
        rows = walk_lazily(flow, make_iterator(flow, zip, args[1:], {}))
        return LazyIterator((partial(call, flow, args[0], row, {}) for row in rows), True)
    if callee is itertools.starmap and len(args) == 2 and not kwargs:
        rows = walk_lazily(flow, args[1])
        return LazyIterator(
            (partial(call, flow, args[0], items(flow, row), {}) for row in rows), True
        )
    if callee is zip or callee is enumerate:
        count = None if callee is zip else 1
        parts = args[:count]
        if not any(isinstance(part, LazyIterator) for part in parts) or any(
            _is_counted_at_run_time(flow, part) for part in parts
        ):
            return call(flow, callee, [drained(flow, arg) for arg in args], kwargs)
        if callee is enumerate:
            start = [*args[1:], kwargs.get("start", 0)][0]
            iterator: Iterable[Any] = ((start + k, item) for k, item in enumerate(parts[0]))
        else:
            iterator = zip(*[walk_lazily(flow, part) for part in parts], **kwargs)  # noqa: B905
    elif is_static((args, kwargs)) and not made_within(flow, args):
        return call(flow, callee, args, kwargs)  # Nothing can change it, and it may be endless.
    else:
        flow.expose(*args, *kwargs.values())
        iterator = callee(*args, **kwargs)
        is_generator = False
    return LazyIterator(
        (partial(flow.admit, flow.claim_containers(item)) for item in iterator), is_generator
    )


def _is_counted_at_run_time(flow: Flow, iterable: Any) -> bool:
    sequence = indexed(flow, iterable) if isinstance(iterable, (Shaped, RunTimeRange)) else iterable
    return isinstance(sequence, IndexedIterator) and is_run_time(sequence.length)


def walk_lazily(flow: Flow, iterable: Any) -> Iterator[Any]:
    """The items of anything whose length is known now, each read when it is asked for."""
    if isinstance(iterable, LazyIterator):
        return iter(iterable)
    if isinstance(iterable, range):
        return iter(unroll(iterable))
    return iter(indexed(flow, iterable))


def extend(flow: Flow, container: list[Any], iterable: Any) -> None:
    """As `list.extend`, so that a generator sees the items that it has added so far."""
    flow.changing(container, container)
    for item in iterable if isinstance(iterable, LazyIterator) else list(items(flow, iterable)):
        container.append(item)
