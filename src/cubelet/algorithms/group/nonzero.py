"""`cb.flatnonzero`: count in each block, scan the counts, and then write each block's indices."""

from __future__ import annotations

from typing import Any

from cubelet import language as cb
from cubelet.algorithms.associative_scan import scan_counts
from cubelet.algorithms.calls import call
from cubelet.algorithms.elementwise import Inputs, Source
from cubelet.algorithms.graphs import GraphBuilder, ResultLayout, repeat, returning
from cubelet.algorithms.reduce.recipe import widest_index
from cubelet.algorithms.reduce.work import unravel
from cubelet.algorithms.stages import Elements, Stages, elements_type, problem_of
from cubelet.runtime.contract.watchers import WATCHERS, taping
from cubelet.runtime.graph.dispatch import Call

_BLOCK_OF_A_THREAD = 1 << 14
_BLOCK_OF_A_UNIT = 32
_STRETCH = 128
"""A stretch of this many elements is skipped if a vectorised test finds only zeros."""


def flatnonzero(a: Any) -> Any:
    """The indices of the elements that are not zero, in the flattened array. NaN is not zero.

    Parameters
    ----------
    a : array or cb.map
        It is flattened in C order.

    Returns
    -------
    array
        Ascending indices, of the input's kind.

    Raises
    ------
    CubeletError
        Inside `cb.capture`, since the result's length has to be read from the device.

    Examples
    --------
    >>> cb.flatnonzero(cb.map(lambda x: x > 2, np.array([[5, 1], [0, 3]])))
    array([0, 3])
    """
    if WATCHERS and (tape := taping()):
        return tape.apply("indices", flatnonzero, a)
    ends = _run("flatnonzero", a, _schedule_counts)
    total = int(ends[-1]) if len(ends) else 0
    return _run("flatnonzero", Inputs((a, ends), (total,)), _schedule_indices)


def _run(name: str, x: Any, schedule: Any) -> Any:
    result = repeat(name, (), x, None)
    return call(name, (), x, None, schedule) if result is None else result


def _is_set(elements: Elements, extents: Any, i: Any) -> Any:
    return elements.load((0, *unravel(i, extents))) != 0


def _count(elements: Elements, extents: Any, start: Any, stop: Any) -> Any:
    count = cb.i32(0)
    for i in range(start, stop):
        count += cb.i32(_is_set(elements, extents, i))
    return count


def count_blocks(elements: Elements, extents: Any, block: Any, length: Any, counts: Any) -> None:
    start = cb.ABSOLUTE_POS * block
    counts[cb.ABSOLUTE_POS] = _count(elements, extents, start, start + min(block, length - start))


def write_indices(
    elements: Elements, extents: Any, block: Any, length: Any, ends: Any, indices: Any
) -> None:
    """Each index is written, and kept only by moving on, since a branch would be mispredicted."""
    unit = cb.ABSOLUTE_POS
    at, end = cb.isize(ends[unit - 1]) if unit else 0, cb.isize(ends[unit])
    stop = unit * block + min(block, length - unit * block)
    for first in range(unit * block, stop, _STRETCH):
        last = first + min(_STRETCH, stop - first)
        if _count(elements, extents, first, last):
            for i in range(first, last):
                if at >= end:
                    return
                indices[at] = i
                at += cb.isize(_is_set(elements, extents, i))


def _block_of(source: Source) -> int:
    return _BLOCK_OF_A_THREAD if source.client.target.planes_run_in_turn else _BLOCK_OF_A_UNIT


def _add_blocks(stages: Stages, body: Any, source: Source, *arguments: Any) -> None:
    problem, block = problem_of(range(len(source.shape)), source.views, []), _block_of(source)
    flat = stages.elements(source, problem.inputs), problem.reduced, block, source.size
    stages.add_forall(body, (-(-source.size // block),), *flat, *arguments, reads=source, lanes=1)


def _schedule_counts(builder: GraphBuilder, source: Source, x: Any, out: None) -> Call:
    dtype = elements_type(source)
    if isinstance(dtype, tuple) or dtype.is_record:
        raise TypeError("flatnonzero takes numbers, not tuples or records")
    stages, blocks = Stages(builder), -(-source.size // _block_of(source))
    array, ends = builder.allocate(ResultLayout(widest_index(source.client), (blocks,), (0,)))
    if blocks > 0:
        _add_blocks(stages, count_blocks, source, stages.array(ends))
    if blocks > 1:
        scan_counts(stages, ends)
    return returning(array)


def _schedule_indices(builder: GraphBuilder, sources: list[Source], x: Any, out: None) -> Call:
    stages, (source, ends) = Stages(builder), sources
    total = x.attribute("numbers").items()[0].integer(low=0)
    array, indices = builder.allocate(ResultLayout(ends.dtypes[0], (total,), (0,)))
    if total > 0:
        _add_blocks(stages, write_indices, source, *map(stages.array, (*ends.views, indices)))
    return returning(array)
