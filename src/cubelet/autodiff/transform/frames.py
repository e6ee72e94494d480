"""Give each saved value a place, store it there in the forward kernel, and load it in the adjoint.

All share one array of words, the *log*. A unit has a *frame* for the values outside its loops, and
one for each iteration of a loop that saves anything.

A loop whose length the launch's numbers bound has its frames within the frame around it. The words
of 32 neighbouring units are interleaved there, so that a plane stores a vector. Any other loop
takes its frames from the *heap*, the rest of the log: all at once if its range is known on entry,
and otherwise in linked chunks. When the heap is full, the kernel only counts what it needs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from cubelet.autodiff.transform.exits import exit_test
from cubelet.autodiff.transform.grid import (
    Bound,
    Numbers,
    compute,
    count_trips,
    number_of,
)
from cubelet.autodiff.transform.reverse import Reversal
from cubelet.dtypes import DType, f64, integer_type, u32, u64
from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Builder,
    If,
    Loop,
    Op,
    Parameter,
    Program,
    Space,
    Value,
    blocks_of,
    const,
    results_of,
)
from cubelet.ir.rewrite import substitute

TILE = 32
_CHUNK = 8
"""How many frames a loop takes from the heap at a time, if it cannot know how many it needs."""
_LONGEST_BOUND_WITH_BREAK = 32


@dataclass(eq=False)
class LogFrame:
    slots: dict[Value | Loop, int] = field(default_factory=dict)
    """The first word of each value. A loop on the heap has one for where its last frames are."""
    words: int = 0
    inner: dict[Loop, LogFrame] = field(default_factory=dict)
    count: Value | None = None
    """How many of these follow the words of the frame around it. None on the heap."""
    is_loose: bool = False
    """Many of those may go unused."""

    def size(self, numbers: Numbers) -> int:
        nested = ((f.count, f) for f in self.inner.values() if f.count is not None)
        return self.words + sum(number_of(n, numbers) * f.size(numbers) for n, f in nested)

    def walk(self) -> Iterator[LogFrame]:
        yield self
        for frame in self.inner.values():
            yield from frame.walk()


class _Address(NamedTuple):
    """Where a frame lies in the log."""

    frame: LogFrame
    start: Value
    stride: Value
    exists: Value | None = None
    """On the heap, whether there was room for it."""


class Log:
    """With `is_tight`, a loop that might leave many frames unused goes on the heap."""

    def __init__(
        self, program: Program, saved: set[Value], bounds: dict[Loop, Bound], is_tight: bool
    ) -> None:
        self._saved, self._bounds, self._is_tight = saved, bounds, is_tight
        self._index = index = program.index_type
        self.word = u64 if any(value.type is f64 for value in saved) else u32
        self.root = LogFrame()
        self._lay_out(program.root.body, self.root, False)
        self.has_heap = any(frame.count is None for frame in list(self.root.walk())[1:])
        self.is_loose = any(frame.is_loose for frame in self.root.walk())
        self._length, self._depth, self._width, self._heap = (Value(index) for _ in range(4))
        limit = (0, min(program.address_type.limit, index.max))
        self.parameters = [
            Parameter("the log's length", self._length, limit),
            Parameter("a unit's words in the log", self._depth, limit),
            Parameter("the log's interleaved units", self._width, limit),
            Parameter("the heap's start", self._heap, limit),
        ]
        one = const(index, 1)
        self.buffer = Buffer("the log", self.word, Space.GLOBAL, axes=((self._length, one),))
        self.usage = Buffer("the heap's use", index, Space.GLOBAL, axes=((const(index, 2), one),))
        """How many words were asked of the heap, and whether it ran out."""

    def _lay_out(self, block: Block, frame: LogFrame, in_branch: bool) -> None:
        for s in block:
            self._reserve(frame, results_of(s))
            if isinstance(s, If):
                for side in blocks_of(s):
                    self._lay_out(side, frame, True)
            elif isinstance(s, Loop):
                inner = LogFrame()
                self._reserve(inner, s.head.values)
                self._lay_out(s.body, inner, False)
                if inner.words or inner.inner:
                    frame.inner[s] = inner
                    self._place(s, inner, in_branch)
                    if inner.count is None:
                        frame.slots[s] = frame.words
                        frame.words += self._words_of(self._index)

    def _reserve(self, frame: LogFrame, values: Sequence[Value]) -> None:
        for value in values:
            if value in self._saved:
                frame.slots[value] = frame.words
                frame.words += self._words_of(value.type)

    def _place(self, loop: Loop, frame: LogFrame, in_branch: bool) -> None:
        bound = self._bounds.get(loop)
        if bound is None:
            return
        if exit_test(loop) is not None:
            counts = loop.constant_range
            if counts is None or counts[_LONGEST_BOUND_WITH_BREAK:]:
                return
        is_loose = in_branch or not (bound.is_exact or bound.is_strided)
        if not (is_loose and self._is_tight):
            frame.count, frame.is_loose = bound.trips, is_loose

    def _words_of(self, dtype: DType) -> int:
        return -(-dtype.bits // self.word.bits)

    def measure(self, numbers: Numbers, units: int) -> tuple[int, int, int]:
        """The last three of `parameters`."""
        depth = self.root.size(numbers)
        width = min(units, TILE) if self.root.inner else units
        return depth, width, -(-units // width) * width * depth

    # Addresses

    def _enter(self, b: Builder) -> _Address:
        if b.program.forall is not None:
            unit = b.program.forall.position
        else:
            first = b.op(Op.MUL, b.op(Op.CUBE_POS), b.index(b.program.units))
            unit = b.op(Op.ADD, first, b.op(Op.UNIT_POS))
        if self.root.inner:  # A plane's frames then lie together, and it walks through them.
            lane = b.op(Op.MOD, unit, b.index(TILE))
            tile = b.op(Op.MUL, b.op(Op.FLOOR_DIV, unit, b.index(TILE)), b.index(TILE))
            unit = b.op(Op.ADD, b.op(Op.MUL, tile, self._depth), lane)
        return _Address(self.root, unit, self._width)

    def _size(self, b: Builder, frame: LogFrame, before: LogFrame | None = None) -> Value:
        """Its words with those of the frames within it, as far as one of them."""
        size: Value = b.index(frame.words)
        for inner in frame.inner.values():
            if inner is before:
                break
            if inner.count is not None:
                size = b.op(
                    Op.ADD, size, b.op(Op.MUL, compute(b, inner.count), self._size(b, inner))
                )
        return size

    def _run(self, b: Builder, outer: _Address, frame: LogFrame) -> _Address:
        """The first of a loop's frames within the frame around it."""
        skipped = b.op(Op.MUL, self._size(b, outer.frame, frame), outer.stride)
        return outer._replace(frame=frame, start=b.op(Op.ADD, outer.start, skipped))

    def _nth(self, b: Builder, first: _Address, number: Value) -> _Address:
        step = b.op(Op.MUL, self._size(b, first.frame), first.stride)
        return first._replace(start=b.op(Op.ADD, first.start, b.op(Op.MUL, number, step)))

    def _in_chunk(self, b: Builder, frame: LogFrame, chunk: Value, place: Value) -> _Address:
        """A chunk starts with the address of the one before it."""
        start = b.op(Op.ADD, chunk, b.index(self._words_of(self._index)))
        return self._nth(b, _Address(frame, start, b.index(1)), place)

    def _allocate(self, b: Builder, size: Value) -> Value:
        """Where `size` words of the heap start, or -1."""
        (used,) = b.access(Op.ATOMIC_ADD, self.usage, b.index(0), operands=[size])
        room = b.op(Op.SUB, b.op(Op.SUB, self._length, self._heap), size)
        is_natural = b.op(Op.GE, b.op(Op.MIN, used, size), b.index(0))  # Either may have wrapped.
        fits = b.op(Op.AND, is_natural, b.op(Op.LE, used, room))
        with b.when(b.op(Op.NOT, fits)):
            b.access(Op.ATOMIC_MAX, self.usage, b.index(1), operands=[b.index(1)])
        return b.op(Op.SELECT, fits, b.op(Op.ADD, self._heap, used), b.index(-1))

    # Words

    def _offsets(self, b: Builder, at: _Address, slot: int, dtype: DType) -> list[Value]:
        rows = range(slot, slot + self._words_of(dtype))
        return [b.op(Op.ADD, at.start, b.op(Op.MUL, b.index(row), at.stride)) for row in rows]

    def _store(self, b: Builder, at: _Address, slot: int, value: Value) -> None:
        bits = integer_type(max(value.type.bits, 8), signed=False)
        word = b.op(Op.BITCAST if value.type.is_float else Op.CAST, value, to=bits)
        with nullcontext() if at.exists is None else b.when(at.exists):
            for k, offset in enumerate(self._offsets(b, at, slot, value.type)):
                part = b.op(Op.SHR, word, const(bits, self.word.bits)) if k else word
                b.access(Op.STORE, self.buffer, offset, operands=[b.cast(part, self.word)])

    def _load(self, b: Builder, at: _Address, slot: int, dtype: DType) -> Value:
        bits = integer_type(max(dtype.bits, 8), signed=False)
        low, *high = (
            b.cast(b.access(Op.LOAD, self.buffer, offset, [(offset, self._length)])[0], bits)
            for offset in self._offsets(b, at, slot, dtype)
        )
        if high:
            low = b.op(Op.OR, low, b.op(Op.SHL, high[0], const(bits, self.word.bits)))
        return b.op(Op.BITCAST if dtype.is_float else Op.CAST, low, to=dtype)

    # The forward kernel

    def write(self, program: Program) -> None:
        b = Builder(program, [])
        self._write(b, program.root.body, self._enter(b))
        program.root.body, own = b.block, len(program.arguments)
        program.parameters = [*program.parameters, *self.parameters]
        program.buffers += [self.buffer, *([self.usage] if self.has_heap else [])]
        program.apart |= {(j, k) for k in range(own, len(program.arguments)) for j in range(k + 1)}

    def _write(self, b: Builder, block: Block, at: _Address, entry: Sequence[Value] = ()) -> None:
        def save(values: Sequence[Value]) -> None:
            for value in values:
                if value in at.frame.slots:
                    self._store(b, at, at.frame.slots[value], value)

        save(entry)
        for s in block:
            b.location = s.location
            if isinstance(s, Loop) and s in at.frame.inner:
                self._write_loop(b, s, at)
            else:
                if isinstance(s, If):
                    for side in blocks_of(s):
                        statements, side[:] = side[:], []
                        with b.inside(side):
                            self._write(b, statements, at)
                b.block.append(s)
            save(results_of(s))

    def _write_loop(self, b: Builder, loop: Loop, outer: _Address) -> None:
        frame, number, test = outer.frame.inner[loop], loop.head.values[0], exit_test(loop)
        statements, loop.body = loop.body, []
        if frame.count is not None:
            first = self._run(b, outer, frame)
        elif test is None:
            start, stop, step = loop.span
            trips = count_trips(b, b.op(Op.SUB, stop, start), step)
            last = self._allocate(b, b.op(Op.MUL, trips, self._size(b, frame)))
            first = _Address(frame, last, b.index(1), b.op(Op.GE, last, b.index(0)))
        with b.inside(loop.body):
            if frame.count is not None or test is None:
                at = self._nth(b, first, number)
            else:
                place = b.op(Op.MOD, number, b.index(_CHUNK))
                chunk = self._next_chunk(b, frame, _carry(loop, b.index(0)), place)
                for jump in (test.then[-1], statements[-1]):
                    jump.args.append(chunk)
                at = self._in_chunk(b, frame, chunk, place)
                at, last = at._replace(exists=b.op(Op.GE, chunk, b.index(0))), loop.end.values[-1]
            self._write(b, statements, at, loop.head.values)
        b.block.append(loop)
        if frame.count is None:
            self._store(b, outer, outer.frame.slots[loop], last)

    def _next_chunk(self, b: Builder, frame: LogFrame, chunk: Value, place: Value) -> Value:
        branch = b.branch(b.op(Op.EQ, place, b.index(0)), [self._index])
        with b.inside(branch.then):
            size = self._in_chunk(b, frame, b.index(0), b.index(_CHUNK)).start
            new = self._allocate(b, size)
            self._store(b, _Address(frame, new, b.index(1), b.op(Op.GE, new, b.index(0))), 0, chunk)
            b.jump(branch.end, [new])
        with b.inside(branch.orelse):
            b.jump(branch.end, [chunk])
        return branch.end.values[0]

    # The adjoint

    def read(
        self, adjoint: Program, requests: dict[Access, Value], reversals: dict[Loop, Reversal]
    ) -> None:
        b, loaded = Builder(adjoint, []), dict[Value, Value]()

        def visit(block: Block, at: _Address) -> None:
            for s in block:
                b.location = s.location
                if isinstance(s, Access) and s in requests:
                    value = requests[s]
                    loaded[s.results[0]] = self._load(b, at, at.frame.slots[value], value.type)
                    continue
                for inner in blocks_of(s):
                    statements, inner[:], within = inner[:], [], at
                    if (
                        isinstance(s, Loop)
                        and s in reversals
                        and reversals[s].loop in at.frame.inner
                    ):
                        within = self._read_loop(b, s, statements, reversals[s], at)
                    with b.inside(inner):
                        visit(statements, within)
                b.block.append(s)

        visit(adjoint.root.body, self._enter(b))
        adjoint.root.body, adjoint.parameters = b.block, [*adjoint.parameters, *self.parameters]
        substitute(b.block, loaded)

    def _read_loop(
        self, b: Builder, loop: Loop, statements: Block, reversal: Reversal, outer: _Address
    ) -> _Address:
        """Emit what finds an iteration's frame, before the loop and at the top of its body."""
        old, number = reversal.loop, loop.counter
        frame = outer.frame.inner[old]
        assert number is not None
        if frame.count is not None:
            first = self._run(b, outer, frame)
        else:
            last = self._load(b, outer, outer.frame.slots[old], self._index)
            first = _Address(frame, last, b.index(1))
        with b.inside(loop.body):
            if frame.count is not None or exit_test(old) is None:
                return self._nth(b, first, number)
            chunk, place = _carry(loop, last), b.op(Op.MOD, number, b.index(_CHUNK))
            at = self._in_chunk(b, frame, chunk, place)
        jump = statements.pop()
        with b.inside(statements):
            is_done = b.op(Op.EQ, place, b.index(0))
            if reversal.runs is not None:
                is_done = b.op(Op.AND, is_done, reversal.runs)
            branch = b.branch(is_done, [self._index])
            with b.inside(branch.then):
                link = self._load(b, _Address(frame, chunk, b.index(1)), 0, self._index)
                b.jump(branch.end, [link])
            with b.inside(branch.orelse):
                b.jump(branch.end, [chunk])
            b.jump(loop.head, [*jump.args, *branch.end.values])
        return at


def _carry(loop: Loop, first: Value) -> Value:
    """One more value at the loop's head. The caller adds it to the jumps."""
    loop.args.append(first)
    for label in (loop.head, loop.end):
        label.values.append(Value(first.type))
    return loop.head.values[-1]
