"""Kernels in other styles, which the compiler was not designed around, beside Numba."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import (
    OURS,
    Case,
    Group,
    Result,
    Row,
    Target,
    Verdict,
    close_to,
    mean_verdict,
)
from benchmarks.workloads import Problem, contender


def sparse_product(rng: np.random.Generator) -> Problem:
    size = 500_000
    lengths = rng.integers(4, 29, size)
    starts = np.cumulative_sum(lengths, include_initial=True).astype(np.int32)
    # The entries lie near the diagonal, as those of a mesh do.
    columns = (np.repeat(np.arange(size), lengths) + rng.integers(-5000, 5000, starts[-1])) % size
    values, x = rng.random(starts[-1]), rng.random(size)
    expected = np.add.reduceat(values * x[columns], starts[:-1])
    return (starts, columns.astype(np.int32), values, x), close_to(expected, rtol=1e-12)


def ray_tracing(rng: np.random.Generator) -> Problem:
    size, bounces = 1024, 3
    spheres = rng.uniform((-4, -4, 7, 0.3), (4, 4, 12, 0.9), (32, 4)).astype(np.float32)
    centres, radii = spheres[:, :3].astype(np.float64), spheres[:, 3].astype(np.float64)
    rows, cols = rng.integers(0, size, (2, 10_000))
    direction = np.stack([cols / size - 0.5, rows / size - 0.5, np.ones(len(rows))], 1)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    origin, light, weight = np.zeros_like(direction), 0.0, 1.0
    for _ in range(bounces):
        offset = centres - origin[:, None]
        along = np.vecdot(offset, direction[:, None])
        inside = along**2 - np.vecdot(offset, offset) + radii**2
        distances = along - np.sqrt(abs(inside))
        distances[(inside <= 0) | (distances <= 0.01)] = np.inf
        k, hit = distances.argmin(1), np.isfinite(distances.min(1))
        origin = origin + direction * np.where(hit, distances.min(1), 0)[:, None]
        normal = (origin - centres[k]) / radii[k, None] * hit[:, None]
        light, weight = light + weight * np.maximum(normal[:, 1], 0), weight / 2
        direction = direction - 2 * normal * np.vecdot(direction, normal)[:, None]

    def check(image: Any) -> None:
        # Rounding decides whether a grazing ray hits.
        wrong = np.mean(abs(image[rows, cols] - light) > 0.01)
        assert wrong < 0.01, f"{wrong:.1%} of the sampled pixels differ"

    return (spheres, size, bounces), check


def image_filter(rng: np.random.Generator) -> Problem:
    height, width = 1080, 1920
    image = rng.integers(0, 256, (height, width, 3), np.uint8)
    padded = np.pad(image.astype(np.int32), ((1, 1), (1, 1), (0, 0)), "edge")
    total = sum(padded[y : y + height, x : x + width] for y in range(3) for x in range(3))
    return (image,), close_to(np.clip(2 * padded[1:-1, 1:-1] - total // 9, 0, 255))


def ode_ensemble(rng: np.random.Generator) -> Problem:
    start, damping, dt, steps = rng.uniform(-3, 3, 16_384), rng.random(16_384), 0.02, 200

    def slope(state: Any) -> Any:
        return np.stack([state[1], -np.sin(state[0]) - damping * state[1]])

    state = np.stack([start, np.zeros_like(start)])
    for _ in range(steps):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        state += dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + dt * k3))
    return (start, damping, dt, steps), close_to(state[0], atol=1e-9)


def monte_carlo(rng: np.random.Generator) -> Problem:
    paths, drift, spread, steps = 65_536, 0.001, 0.02, 64
    time = np.arange(1, steps + 1)
    means = np.exp((drift + spread**2 / 2) * time)
    covariance = np.outer(means, means) * np.expm1(spread**2 * np.minimum.outer(time, time))
    deviation = np.sqrt(covariance.mean())

    def check(averages: Any) -> None:
        np.testing.assert_allclose(averages.mean(), means.mean(), 0, 5 * deviation / paths**0.5)
        np.testing.assert_allclose(averages.std(), deviation, rtol=0.02)

    return (int(rng.integers(1 << 31)), paths, drift, spread, steps), check


def binary_search(rng: np.random.Generator) -> Problem:
    table, keys = np.sort(rng.random(1 << 20, np.float32)), rng.random(1 << 20, np.float32)
    return (table, keys), close_to(np.searchsorted(table, keys))


def row(problem: Callable[..., Problem], title: str) -> Row:
    def case(rng: np.random.Generator) -> Case:
        inputs, check = problem(rng)
        modules = {OURS: "untuned_cubelet", "Numba": "untuned_numba"}
        return Case(
            [contender(*pair, problem.__name__, *inputs) for pair in modules.items()], check
        )

    return Row(problem.__name__, title, case, [Target(1, "Numba")])


def summary(results: Sequence[Result]) -> list[Verdict]:
    return mean_verdict("3x Numba in geometric mean", results, 3)


ROWS = [
    row(sparse_product, "Sparse matrix times vector, 8M `f64` entries"),
    row(ray_tracing, "Ray tracing 1024², 32 spheres"),
    row(image_filter, "Sharpening a 1080p `u8` image"),
    row(ode_ensemble, "16,384 pendulums in `f64`, 200 steps"),
    row(monte_carlo, "Monte Carlo in `f64`, 4M normal steps"),
    row(binary_search, "Binary search, 1M keys in 1M"),
]
GROUPS = [Group("untuned", "Six kernels that suit SIMD", ROWS, summary)]
