"""Run atomics on arguments with no locked instruction.

The launch first *claims* its arrays, which keeps the atomics of other threads' launches away from
them. Its caller then updates them plainly. Each other thread that takes part updates a private
copy, and those are merged at the end. Where that cannot be done, or costs too much, the caller
runs alone.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.dtypes import DType, ExecutionMode, i64, integer_type
from cubelet.ir import (
    ATOMICS,
    Access,
    Buffer,
    Builder,
    Const,
    Forall,
    Loop,
    Op,
    Parameter,
    Product,
    Program,
    Space,
    Value,
    bits_of,
    const,
    walk,
)
from cubelet.passes.forall import FORALL_CUBE_DIM, go_on_if
from cubelet.runtime.forks import in_forked_child
from cubelet.runtime.memory.layout import span_of

if TYPE_CHECKING:
    from cubelet.backends.cpu.pool import Pool

Span = tuple[int, int]
"""The first byte, and the one past the last."""

_COPY_NANOSECONDS, _BYTE_NANOSECONDS = 15_000, 0.12
"""To make one thread's copies, and merge them."""
_MERGES = {
    **{Op[f"ATOMIC_{name}"]: Op[name] for name in ("ADD", "MIN", "MAX", "AND", "OR", "XOR")},
    Op.ATOMIC_SUB: Op.ADD,
}


def atomics_of(program: Program) -> list[Access]:
    accesses = (s for s in program.statements() if isinstance(s, Access) and s.op in ATOMICS)
    return [access for access in accesses if access.buffer.space is Space.GLOBAL]


def can_unlock(program: Program) -> bool:
    """A kernel that may wait for another launch through its atomics must not keep that away."""
    atomics = set(atomics_of(program))
    if program.shared or not all(a.op in _MERGES and a.buffer.axes is not None for a in atomics):
        return False
    used = {arg for statement in program.statements() for arg in statement.args}
    loops = (s for s in program.statements() if isinstance(s, Loop) and s.counter is None)
    polled = (
        s for loop in loops for s in walk(loop.body) if isinstance(s, Access) and s in atomics
    )
    return bool(atomics) and all(used.isdisjoint(access.results) for access in polled)


def private_operations(program: Program) -> dict[Buffer, Op]:
    """How to merge copies of each array that has atomics. Empty unless all can have copies."""
    merges = {access.buffer: _MERGES.get(access.op) for access in atomics_of(program)}
    used = {arg for statement in program.statements() for arg in statement.args}
    for access in program.statements():
        if isinstance(access, Product) and not merges.keys().isdisjoint(access.buffers):
            return {}
        if isinstance(access, Access) and access.buffer in merges and access.op is not Op.CHECK:
            differs = access.op not in _MERGES or _MERGES[access.op] is not merges[access.buffer]
            if differs or access.buffer.type.is_half or not used.isdisjoint(access.results):
                return {}
    return {buffer: op for buffer, op in merges.items() if op is not None}


def extent_of(buffer: Buffer, number: Callable[[Value], int | None]) -> tuple[int, int]:
    """How many bytes lie below its first element, and how many it spans."""
    axes = [(number(extent) or 0, number(stride) or 0) for extent, stride in buffer.axes or ()]
    below, count = span_of([n for n, _ in axes], [stride for _, stride in axes])
    return below * buffer.type.itemsize, count * buffer.type.itemsize


def bytes_in(program: Program, number: Callable[[Value], int | None]) -> int:
    """The size of the arrays that have atomics."""
    return sum(extent_of(buffer, number)[1] for buffer in {a.buffer for a in atomics_of(program)})


def divide_work(nanoseconds: float, size: int, most: int) -> tuple[float, int]:
    """The least time for work on arrays of `size` bytes, and the threads that it takes."""
    copy = _COPY_NANOSECONDS + size * _BYTE_NANOSECONDS
    ideal = math.sqrt(nanoseconds / copy)
    counts = {min(max(count, 1), most) for count in (math.floor(ideal), math.ceil(ideal))}
    return min((nanoseconds / count + (count - 1) * copy, count) for count in counts)


def meet(a: Span, b: Span) -> bool:
    return a[0] < b[1] and b[0] < a[1]


def identity(op: Op, dtype: DType) -> Const:
    if op in (Op.MIN, Op.MAX):
        extreme = math.inf if dtype.is_float else dtype.max if op is Op.MIN else -dtype.min
        return const(dtype, extreme if op is Op.MIN else -extreme)
    return const(dtype, -1 if op is Op.AND else -0.0 if dtype.is_float else 0)


def new_copies(op: Op, dtype: DType, copies: int, size: int) -> np.ndarray[Any, Any]:
    """A row for each thread, of at least `size` bytes. No two share a cache line."""
    return np.full((copies, (size + 128) // dtype.itemsize), identity(op, dtype).value, dtype.dtype)


def merge_program(op: Op, dtype: DType) -> Program:
    """Merges a copy into an array. An element that no unit touched may be another thread's."""
    buffers = [Buffer(name, dtype, Space.GLOBAL) for name in ("array", "copy")]
    count, index = Value(i64), Value(i64)
    program = Program(
        "merge", (FORALL_CUBE_DIM, 1, 1), mode=ExecutionMode.UNCHECKED, buffers=buffers
    )
    program.parameters = [Parameter("count", count, (0, program.address_type.limit))]
    program.forall = Forall((count,), (index,), index)
    b, word = Builder(program), integer_type(dtype.bits, signed=False)
    (part,) = b.access(Op.LOAD, buffers[1], index)
    untouched = const(word, bits_of(identity(op, dtype)))
    go_on_if(b, b.op(Op.NE, b.op(Op.BITCAST, part, to=word), untouched), program.root.end)
    (whole,) = b.access(Op.LOAD, buffers[0], index)
    b.access(Op.STORE, buffers[0], index, operands=[b.op(op, whole, part)])
    b.jump(program.root.end)
    return program


@dataclass(eq=False)
class _Claim:
    spans: Sequence[Span]
    thread: int
    is_exclusive: bool = False


class Claims:
    """The launches with atomics that are under way in this process."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._reset()
        in_forked_child(self._reset)

    def _reset(self) -> None:
        self._held: list[_Claim] = []
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, spans: Sequence[Span], exclusive: bool) -> Iterator[bool]:
        """Gives whether the claim is exclusive, which it cannot be beside another's.

        It waits only for exclusive claims, whose launches wait for nothing.
        """
        claim = _Claim(spans, threading.get_ident())
        try:
            with self._changed:
                self._changed.wait_for(lambda: not any(c.is_exclusive for c in self._rivals(claim)))
                claim.is_exclusive = exclusive and not self._rivals(claim)
                self._held.append(claim)
                self._publish()
            yield claim.is_exclusive
        finally:
            with self._changed:
                self._held[:] = [other for other in self._held if other is not claim]
                self._publish()
                self._changed.notify_all()

    def _rivals(self, claim: _Claim) -> list[_Claim]:
        """A claim of this thread's own is that of a launch which a signal handler interrupted."""
        return [
            other
            for other in self._held
            if any(meet(a, b) for a in claim.spans for b in other.spans)
            and not (other.is_exclusive and other.thread == claim.thread)
        ]

    def _publish(self) -> None:
        self._pool.state.claims = len(self._held) + self._pool.least_claims
