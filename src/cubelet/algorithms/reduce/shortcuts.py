"""Repeat a call on NumPy arrays of a known layout with no planning, through a native entry.

The second call of each kind is recorded. The entry itself checks all that the key leaves out:
alignment, the default device, forks and profiles. If it declines, the call takes the long way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.algorithms.elementwise import Source, is_plain
from cubelet.algorithms.reduce.execution import Job, numpy_maker
from cubelet.algorithms.reduce.memo import Memo
from cubelet.algorithms.reduce.requests import Result
from cubelet.runtime import BufferView
from cubelet.runtime.graph.recording import record
from cubelet.runtime.memory.host import view_of_numpy


class Caller(NamedTuple):
    """The arguments of a public function, as they came."""

    x: Any
    out: Any
    options: tuple[Any, ...]


class _Shortcut(NamedTuple):
    replay: Callable[..., bool]
    makers: list[Callable[[], Any]]
    """Of the results that `out` does not stand for, and then of the scratch."""
    results: int


_shortcuts: Memo[_Shortcut] = Memo(1024)


def _key(x: Any, out: Any, options: tuple[Any, ...]) -> Any:
    if type(x) is not np.ndarray:
        return None
    if out is None:
        return x.shape, x.strides, x.dtype, options
    if type(out) is not np.ndarray or np.may_share_memory(x, out):
        return None
    return x.shape, x.strides, x.dtype, options, out.shape, out.strides, out.dtype


def take(x: Any, out: Any, options: tuple[Any, ...]) -> list[Any] | None:
    """The results, if there is a shortcut for this call."""
    try:
        replay, makers, results = _shortcuts[_key(x, out, options)]
    except (KeyError, TypeError):  # The checks will say what is wrong with an unhashable option.
        return None
    arrays = [] if out is None else [out]
    for make in makers:
        arrays.append(make())
    return arrays[:results] if replay(x, *arrays) else None


def make(job: Job, source: Source, caller: Caller | None) -> list[Any]:
    """`job.make`, recorded if it is time."""
    return _recorded(job, source, caller) or job.make(source)


def fill(job: Job, source: Source, outputs: Sequence[BufferView], caller: Caller | None) -> None:
    """`job.run`, recorded if it is time."""
    if not _recorded(job, source, caller):
        job.run(source, outputs)


def _recorded(job: Job, source: Source, caller: Caller | None) -> list[Any] | None:
    key = _key(*caller) if caller and job.runs else None
    if caller is None or key is None or not is_plain(caller.x) or not caller.x.size:
        return None
    try:
        hash(key)
    except TypeError:
        return None
    given = [] if caller.out is None else [caller.out]
    scratch = [Result(dtype, (length,), (0,)) for dtype, length in job.plan.scratch]
    makers = [numpy_maker(result) for result in (*job.results[len(given) :], *scratch)]
    arrays = given + [make() for make in makers]
    replay = record(lambda: job.run(source, [*map(view_of_numpy, arrays)]), caller.x, *arrays)
    if replay is not None:
        _shortcuts.put(key, _Shortcut(replay, makers, len(job.results)))
    return arrays[: len(job.results)]
