"""Programs that are written twice in Cubelet, with arrays and with scalars: inputs and checks."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from benchmarks.harness import close_to
from benchmarks.workloads import Problem

DT, SOFTENING, TURNS = 0.01, 0.01, 8


def deform(rng: Generator, count: int) -> Problem:
    F, C = rng.standard_normal((2, count, 3, 3), np.float32)
    v = rng.standard_normal((count, 3), np.float32)
    direction = v / np.maximum(np.linalg.norm(v, axis=1, keepdims=True), 1)
    return (F, C, v), close_to(((np.eye(3) + DT * C) @ F @ direction[..., None])[..., 0], atol=1e-5)


def gravity(rng: Generator, count: int) -> Problem:
    x = rng.standard_normal((count, 3), np.float32)
    d = x.astype(float) - x[:, None]
    pull = (d * ((d * d).sum(2, keepdims=True) + SOFTENING) ** -1.5).sum(1)
    return (x,), close_to(pull, atol=1e-4 * abs(pull).max())


def spin(rng: Generator, count: int) -> Problem:
    A, x = (
        rng.standard_normal((count, 4, 4), np.float32),
        rng.standard_normal((count, 4), np.float32),
    )
    expected = (np.linalg.matrix_power(A.astype(float), TURNS) @ x[..., None])[..., 0]
    return (A, x), close_to(expected, atol=1e-5 * abs(expected).max())


def nearest(rng: Generator, count: int, width: int) -> Problem:
    x, centres = (rng.standard_normal((n, width), np.float32) for n in (count, 16))
    return (x, centres), close_to(((x[:, None] - centres) ** 2.0).sum(2).min(1), rtol=1e-5)
