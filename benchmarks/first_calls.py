"""The first call of each program of `everyday` and `best`, with an empty cache, beside Numba's."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import best, everyday
from benchmarks.harness import OURS, Case, Contender, Group, Result, Row, Verdict, floor_verdict
from benchmarks.workloads import Race

REPEATS = {
    *("csr_50", "csr_power_law", "best_csr", "cg_160000", "biquad_2", "biquad_8"),
    *("group_10000", "group_million", "rolling_4"),
}
"""Rows that run the kernels of another row on other data."""


def first_call(race: Race, library: str, inputs: Sequence[Any]) -> tuple[float, Any]:
    """The seconds of one call, which leave out importing the library, and its result."""
    run = race.workload(library)(*inputs)
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, CUBELET_CACHE_DIR=cache, NUMBA_CACHE_DIR=cache),
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        return process.submit(function, *arguments).result()


def row(race: Race) -> Row:
    def case(rng: np.random.Generator) -> Case:
        inputs, check = race.problem(rng, *race.sizes)

        def contender(name: str) -> Contender:
            def sample() -> float:
                seconds, result = in_new_process(first_call, race, name.lower(), inputs)
                check(result)
                return seconds

            def prepare() -> Callable[[], float]:
                import_module(name.lower())  # Reports a missing library.
                return sample

            return Contender(name, prepare, self_timed=True)

        return Case([contender(OURS), contender("Numba")])

    return Row(f"first_{race.name}", race.title, case, most_rounds=1)


def summary(results: Sequence[Result]) -> list[Verdict]:
    return floor_verdict(results, 3)


GROUPS = [
    Group(
        f"first-{name}",
        f"First calls of `{name}`, with an empty cache",
        [row(race) for race in races if race.name not in REPEATS],
        summary,
    )
    for name, races in {"everyday": everyday.RACES, "best": best.RACES}.items()
]
