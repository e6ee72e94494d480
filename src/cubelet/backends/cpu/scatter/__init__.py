"""Whether a kernel's atomics on arguments can do without locks, and what that would cost.

The launch first claims its arrays (`claims.py`), which keeps the atomics of other threads' launches
away from them. Its caller then updates them plainly. Each other thread that takes part updates a
private copy, and those are merged at the end (`copies.py`). Where that cannot be done, or costs too
much, the caller runs alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from cubelet.ir import (
    ATOMICS,
    Access,
    Buffer,
    Loop,
    Op,
    Product,
    Program,
    Space,
    Value,
    exits_of,
    walk,
)
from cubelet.runtime.memory.layout import span_of

_COPY_NANOSECONDS, _BYTE_NANOSECONDS = 60_000, 0.12
"""The time to make one thread's copies and merge them: a fixed part, and one for each byte."""
_MERGES = {
    **{Op[f"ATOMIC_{name}"]: Op[name] for name in ("ADD", "MIN", "MAX", "AND", "OR", "XOR")},
    Op.ATOMIC_SUB: Op.ADD,
}


def atomics_of(program: Program) -> list[Access]:
    accesses = (s for s in program.statements() if isinstance(s, Access) and s.op in ATOMICS)
    return [access for access in accesses if access.buffer.space is Space.GLOBAL]


def can_unlock(program: Program) -> bool:
    """Whether it may drop its locks. If it may wait for another launch, a claim could deadlock."""
    atomics = set(atomics_of(program))
    if program.shared or any(a.op is Op.ATOMIC_LOAD or a.buffer.axes is None for a in atomics):
        return False
    used = {arg for statement in program.statements() for arg in statement.args}
    loops = (s for s in program.statements() if isinstance(s, Loop) and _may_wait(s))
    polled = (
        s for loop in loops for s in walk(loop.body) if isinstance(s, Access) and s in atomics
    )
    return bool(atomics) and all(used.isdisjoint(access.results) for access in polled)


def _may_wait(loop: Loop) -> bool:
    return loop.counter is None or bool(set(exits_of(loop.body)) - {loop.head})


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


def bytes_in(program: Program, number: Callable[[Value], int | None]) -> int:
    """The size of the arrays that have atomics, given the values of their extents and strides."""
    total = 0
    for buffer in {access.buffer for access in atomics_of(program)}:
        shape, strides = ([number(axis[k]) or 0 for axis in buffer.axes or ()] for k in (0, 1))
        total += span_of(shape, strides)[1] * buffer.type.itemsize
    return total


def divide_work(nanoseconds: float, size: int, most: int) -> tuple[float, int]:
    """The least time for work on arrays of `size` bytes, and the threads that it takes."""
    copy = _COPY_NANOSECONDS + size * _BYTE_NANOSECONDS
    ideal = math.sqrt(nanoseconds / copy)
    counts = {min(max(count, 1), most) for count in (math.floor(ideal), math.ceil(ideal))}
    return min((nanoseconds / count + (count - 1) * copy, count) for count in counts)
