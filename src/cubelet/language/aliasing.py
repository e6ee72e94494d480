"""Refuse a kernel in which a copy that NumPy would not make could change the answer.

There are two such copies. Where paths meet, a variable that may be one of several arrays gets
registers of its own. And a long expression is not computed where it is written, but where it is
used. Either is right unless one side is written and the other is read afterwards. So an expansion
logs its reads and writes, and `Aliasing.check` looks for that at the end.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cubelet.errors import KernelCompileError, Location
from cubelet.ir import Buffer, Builder, Space

_CHOSEN = (
    "This array was chosen at run time among several, so it is a copy, and in NumPy it might have "
    "seen the write at {}.\nAdd .copy() where it is chosen, or update it in place, as in a[:] = b."
)
_ORIGINAL = (
    "This array may be the one that is written at {}, but that was chosen at run time among "
    "several, so it is a copy.\nAdd .copy() where it is chosen, or update it in place, as in "
    "a[:] = b."
)
_DEFERRED = (
    "This array is too long for registers, so it is computed here, from {name}, which is written "
    "at {}.\nUse it before that write, or store it in cb.local or in an argument."
)
_VIEW = (
    "This array is a view of {} on some paths and a new array on others, so it cannot be changed."
    "\nStart from a copy, as in v = x[i].copy(), or assign a new array, as in v = v + 1."
)


@dataclass(eq=False)
class ArrayStorage:
    """The registers of one small array, or what a long expression means to read of a view."""

    created_at: int
    """The length of the log when it was made."""
    serial: int
    sources: list[ArrayStorage | Buffer | None] = field(default_factory=list)
    """If it is a copy, what it stands for on each path."""
    join: object = None
    """The same for all the copies that were made where those paths meet."""
    views: list[Any] = field(default_factory=list)
    """The views of memory among its sources."""
    is_deferred: bool = False
    on_entry: ArrayStorage | None = None
    """For the copy at a loop's head, itself as it was before the first iteration."""


class Event(NamedTuple):
    kind: Literal["read", "write", "enter", "leave"]
    subject: Any
    location: Location | None
    other: ArrayStorage | None = None
    """For a read, the copy that it fills. For a write, a copy that it cannot make out of date."""


class Aliasing:
    """The log of one expansion's reads and writes."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.log: list[Event] = []
        self.exempt: ArrayStorage | None = None
        """What is being stored back into the view that it may be."""
        self._serials = itertools.count()
        self._unrelated: set[tuple[Any, Any]] = set()

    def new(self) -> ArrayStorage:
        return ArrayStorage(len(self.log), next(self._serials))

    def read(self, storage: ArrayStorage, into: ArrayStorage | None = None) -> None:
        self.log.append(Event("read", storage, self.builder.location, into))

    def write(self, subject: ArrayStorage | Buffer) -> None:
        self.log.append(Event("write", subject, self.builder.location, self.exempt))

    def enter_loop(self, carried: Sequence[ArrayStorage]) -> None:
        """`carried` are the copies at its head, which each iteration makes anew."""
        self.log.append(Event("enter", None, None))
        for storage in carried:
            storage.created_at, storage.on_entry = len(self.log), self.new()
            self.read(storage, into=storage.on_entry)

    def leave_loop(self) -> None:
        self.log.append(Event("leave", None, None))

    def keep_apart(self, a: Buffer, b: Buffer, may_coincide: bool, at: Location | None) -> None:
        """Have each launch test that two arguments share no element, or else are one array."""
        program = self.builder.program
        first, second = sorted(program.arguments.index(buffer) for buffer in (a, b))
        earlier = program.separate.get((first, second))
        if earlier is None or (earlier[0] and not may_coincide):
            program.separate[first, second] = may_coincide, at

    def check(self) -> None:
        reads: defaultdict[ArrayStorage, list[int]] = defaultdict(list)
        writes: defaultdict[ArrayStorage | Buffer, list[int]] = defaultdict(list)
        for time, event in enumerate(self.log):
            if event.subject is not None:
                (reads if event.kind == "read" else writes)[event.subject].append(time)
        copies = [s for s in dict.fromkeys([*reads, *writes]) if getattr(s, "sources", None)]
        if not copies:
            return
        related = _ancestors(copies)
        written = [s for s in writes if s in related or isinstance(s, Buffer)]
        for storage in written:
            memory = [s for s in _ancestors([storage]) if isinstance(s, Buffer)]
            if isinstance(storage, ArrayStorage) and memory:
                at = self.log[writes[storage][0]].location
                raise KernelCompileError(_VIEW.format(memory[0].name), at)
        loops = _loops(self.log)
        stale: defaultdict[ArrayStorage, list[tuple[Event, Buffer | None]]] = defaultdict(list)
        misses: list[tuple[Event, Event, Buffer | None]] = []
        for storage, other in itertools.product([s for s in reads if s in related], written):
            behind = [s for s in _ancestors([storage]) if _may_overlap(s, other)]
            if other is not storage and (behind or self._may_alias(storage, other)):
                through = None if other in behind or not behind else behind
                for read, write in self._conflicts(storage, reads[storage], writes[other], loops):
                    misses += [(read, write, buffer) for buffer in through or [None]]
        for read, write, buffer in misses:  # It grows, as stale copies are copied again.
            if read.other is None:
                self._refuse(read, write, buffer)
            elif not any(w is write and b is buffer for w, b in stale[read.other]):
                stale[read.other].append((write, buffer))
                misses += [(self.log[time], write, buffer) for time in reads.get(read.other, ())]

    def _conflicts(
        self, storage: ArrayStorage, reads: list[int], writes: list[int], loops: list[range]
    ) -> Iterator[tuple[Event, Event]]:
        """Each read of `storage` that may follow one of these writes, with that write."""
        later = [t for t in writes if t >= storage.created_at and self.log[t].other is not storage]
        for time in reads if later else ():
            around = [
                loop.stop for loop in loops if time in loop and loop.start >= storage.created_at
            ]
            if later[0] < max([time, *around]):
                yield self.log[time], self.log[later[0]]

    def _refuse(self, read: Event, write: Event, through: Buffer | None) -> None:
        if through is not None:  # Two arguments, which are seldom one array.
            return self.keep_apart(through, write.subject, False, read.location)
        storage = read.subject
        message = _DEFERRED if storage.is_deferred else _CHOSEN if storage.sources else _ORIGINAL
        name = getattr(write.subject, "name", None)
        raise KernelCompileError(message.format(write.location, name=name), read.location)

    def _may_alias(self, first: ArrayStorage, second: ArrayStorage | Buffer) -> bool:
        """Whether NumPy could have one array for both. Copies of one join go path by path."""
        pending: list[tuple[Any, Any]] = [(first, second)]
        seen = set(pending)
        while pending:
            a, b = pending.pop()
            if a is b:
                return True
            if getattr(a, "serial", -1) < getattr(b, "serial", -1):
                a, b = b, a
            sources = getattr(a, "sources", [])
            are_siblings = sources and a.join and getattr(b, "join", None) is a.join
            others = b.sources if are_siblings else [b] * len(sources)
            for pair in zip(sources, others, strict=False):
                if None not in pair and pair not in seen and pair not in self._unrelated:
                    seen.add(pair)
                    pending.append(pair)
        self._unrelated |= seen
        return False


def _ancestors(storages: Sequence[Any]) -> dict[Any, None]:
    """These, and all that they may stand for."""
    found, pending = dict.fromkeys(storages), list(storages)
    while pending:
        for source in getattr(pending.pop(), "sources", ()):
            if source is not None and source not in found:
                found[source] = None
                pending.append(source)
    return found


def _may_overlap(a: Any, b: Any) -> bool:
    are_buffers = isinstance(a, Buffer) and isinstance(b, Buffer)
    return are_buffers and (a is b or a.space is b.space is Space.GLOBAL)


def _loops(log: Sequence[Event]) -> list[range]:
    """The part of the log that each loop covers."""
    loops, starts = [], []
    for time, event in enumerate(log):
        if event.kind == "enter":
            starts.append(time)
        elif event.kind == "leave":
            loops.append(range(starts.pop(), time))
    return loops
