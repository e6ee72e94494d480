"""`@cb.ufunc` beside `numba.vectorize`, `numba.guvectorize` and NumPy.

Each library compiles the same Python function, without `fastmath`, and allocates its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import cubelet as cb
from benchmarks.harness import OURS, Case, Contender, Group, Row, Target, close_to

ORBITS = 1_000_000
WINDOW = 20
TINY = 16


def kepler(mean_anomaly, eccentricity):
    anomaly = mean_anomaly + eccentricity * math.sin(mean_anomaly)
    for _ in range(30):
        error = anomaly - eccentricity * math.sin(anomaly) - mean_anomaly
        step = error / (1 - eccentricity * math.cos(anomaly))
        anomaly -= step
        if abs(step) < 1e-12:
            break
    return anomaly


def moving_mean(a, window, out):
    total = 0.0
    for i in range(min(window, len(a))):
        total += a[i]
        out[i] = total / (i + 1)
    for i in range(window, len(a)):
        total += a[i] - a[i - window]
        out[i] = total / window


def add(x, y):
    return x + y


def kepler_case(rng: np.random.Generator) -> Case:
    mean, eccentricity = rng.uniform(0, 2 * np.pi, ORBITS), rng.uniform(0, 0.9, ORBITS)

    def in_numba() -> Callable[[], Any]:
        import numba

        solve = numba.vectorize(["f8(f8, f8)"], target="parallel")(kepler)
        return partial(solve, mean, eccentricity)

    def check(anomaly: np.ndarray) -> None:
        close_to(mean, atol=1e-11)(anomaly - eccentricity * np.sin(anomaly))

    ours = Contender(OURS, lambda: partial(cb.ufunc(kepler), mean, eccentricity))
    return Case([ours, Contender("Numba", in_numba)], check)


def moving_mean_case(shape: tuple[int, int], rng: np.random.Generator) -> Case:
    a, signature = rng.random(shape), "(n),()->(n)"
    sums = np.cumsum(a, axis=1)
    sums[:, WINDOW:] -= sums[:, :-WINDOW].copy()
    expected = sums / np.minimum(np.arange(1, shape[1] + 1), WINDOW)

    def in_numba(target: str) -> Callable[[], Any]:
        import numba

        types = ["void(f8[:], i8, f8[:])"]
        return partial(numba.guvectorize(types, signature, target=target)(moving_mean), a, WINDOW)

    contenders = [
        Contender(OURS, lambda: partial(cb.ufunc(moving_mean, signature=signature), a, WINDOW)),
        Contender("Numba", partial(in_numba, "parallel")),
        Contender("Numba, serial", partial(in_numba, "cpu")),
    ]
    return Case(contenders, close_to(expected, atol=1e-9))


def small_case(rng: np.random.Generator) -> Case:
    x, y = rng.random((2, TINY))
    contenders = [
        Contender(OURS, lambda: partial(cb.ufunc(add), x, y)),
        Contender("NumPy", lambda: partial(np.add, x, y)),
    ]
    return Case(contenders, close_to(x + y))


ROWS = [
    Row("ufunc_kepler", "Kepler's equation, a million `f64`", kepler_case, [Target(2.0)]),
    *(
        Row(
            f"ufunc_mean_{name}",
            f"Moving mean of {shape[0]:,} rows of {shape[1]:,}",
            partial(moving_mean_case, shape),
            [Target(1.0)],
        )
        for name, shape in (("square", (1000, 2000)), ("long", (8, 250_000)))
    ),
    Row("ufunc_small", f"`x + y` on {TINY} elements", small_case, [Target(1 / 4)]),
]
GROUPS = [Group("ufuncs", "Ufuncs", ROWS)]
