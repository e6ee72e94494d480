"""The first call of a kernel, with nothing cached, against the kernel's size."""

from __future__ import annotations

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from unittest import mock

import numpy as np

import cubelet as cb
from benchmarks.harness import OURS, Case, Contender, Group, Result, Row, Verdict

STAGES = (2, 6, 20, 60)
"""Two stages make about as many operations as the largest example."""
ALLOWANCE = 1.5
"""How much dearer a stage may be in the largest kernel than where it is cheapest."""
FEW, MANY = 100, 1000


def stages(x, out, count: cb.Comptime[int]):
    """Each stage has checked loads, a divergent branch, a divergent loop, maths and a store."""
    i = cb.ABSOLUTE_POS
    value = x[i]
    for stage in cb.unroll(range(count)):
        value += x[i + stage] * x[i + stage + 1]
        if value > 1.0:
            value = math.exp(-value) + x[i + stage + 2]
        while value < 0.5:
            value = 2.0 * value + 0.125
        out[stage, i] = value


def first_stage(x: np.ndarray) -> np.ndarray:
    value = x[:-2] + x[:-2] * x[1:-1]
    value = np.where(value > 1, np.exp(-value) + x[2:], value)
    while (value < 0.5).any():
        value = np.where(value < 0.5, 2 * value + 0.125, value)
    return value


def first_call(
    function: Callable[..., None], units: int, arrays: Sequence[np.ndarray], count: int
) -> tuple[float, np.ndarray]:
    """The seconds of a launch that compiles `function`, and what it leaves in its last array."""
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, CUBELET_CACHE_DIR=cache),
    ):
        client = cb.client("cpu", shared=False)
        copies = [cb.asarray(array.copy(), device=client) for array in arrays]
        compiles, start = cb.cache_info().compiles, time.perf_counter()
        cb.kernel(function).forall(units)(*copies, count)
        elapsed = time.perf_counter() - start
    assert cb.cache_info().compiles == compiles + 1
    return elapsed, copies[-1].numpy()


def row(count: int) -> Row:
    def case(rng: np.random.Generator) -> Case:
        units = 64
        x, out = rng.random(units + count + 2, np.float32), np.empty((count, units), np.float32)

        def sample() -> float:
            elapsed, result = first_call(stages, units, (x, out), count)
            expected = first_stage(x.astype(np.float64))[:units]
            np.testing.assert_allclose(result[0], expected, rtol=1e-5)
            return elapsed

        return Case([Contender(OURS, lambda: sample, self_timed=True)])

    return Row(f"compile_{count}", f"{count} stages", case)


def summary(results: Sequence[Result]) -> list[Verdict]:
    costs = [result.ours / count for result, count in zip(results, STAGES, strict=True)]
    growth = costs[-1] / min(costs)
    target = f"About linear: a stage of the largest kernel costs at most {ALLOWANCE}x the cheapest"
    return [Verdict(target, f"{growth:.2f}x", growth <= ALLOWANCE)]


def loads(x, index, out, count: cb.Comptime[int]):
    i = cb.ABSOLUTE_POS
    total = 0.0
    for k in cb.unroll(range(count)):
        total += x[i + k]
    out[i] = total


def gathers(x, index, out, count: cb.Comptime[int]):
    i = cb.ABSOLUTE_POS
    total = 0.0
    for k in cb.unroll(range(count)):
        total += x[index[k, i]]
    out[i] = total


def scatters(x, index, out, count: cb.Comptime[int]):
    i = cb.ABSOLUTE_POS
    for k in cb.unroll(range(count)):
        out[index[k, i]] = x[i]


def atomics(x, index, out, count: cb.Comptime[int]):
    i = cb.ABSOLUTE_POS
    for k in cb.unroll(range(count)):
        cb.atomic_add(out, index[k, i], x[i])


ACCESSES = (loads, gathers, scatters, atomics)


def unrolled_case(function: Callable[..., None], count: int, rng: np.random.Generator) -> Case:
    units = 1024
    index = rng.permutation(count * units).astype(np.int32).reshape(count, units)
    x, expected = rng.random(index.size, np.float32), np.zeros(index.size)
    if function in (loads, gathers):
        read = index if function is gathers else np.add.outer(range(count), range(units))
        expected[:units] = x[read].sum(0, np.float64)
    else:
        expected[index] = x[:units]

    def sample() -> float:
        elapsed, result = first_call(function, units, (x, index, np.zeros_like(x)), count)
        np.testing.assert_allclose(result, expected, rtol=1e-4)
        return elapsed

    return Case([Contender(OURS, lambda: sample, self_timed=True)])


def unrolled_summary(results: Sequence[Result]) -> Iterator[Verdict]:
    for few, many in zip(results[::2], results[1::2], strict=True):
        growth = many.ours / few.ours
        target = f"{many.row.title} within 3 s, and within 15x the time of {FEW}"
        yield Verdict(target, f"{many.ours:.2f} s, {growth:.1f}x", many.ours <= 3 and growth <= 15)


UNROLLED = [
    Row(f"{f.__name__}_{count}", f"{count:,} {f.__name__}", partial(unrolled_case, f, count))
    for f in ACCESSES
    for count in (FEW, MANY)
]
GROUPS = [
    Group("compile", "Compile time against size", [row(n) for n in STAGES], summary),
    Group("unrolled", "Compile time of unrolled accesses", UNROLLED, unrolled_summary),
]
