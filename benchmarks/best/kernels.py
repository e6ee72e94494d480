"""Each kernel's inputs, and the check of its result.

The last input has the shape and type of the output. At the timed sizes its rows are multiples of 64
long, so that the C versions need no code for a remainder.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks import kernels
from benchmarks.harness import close_to
from benchmarks.workloads import Problem
from examples.mandelbrot import LEFT, SIDE, TOP

TAPS = 9
OCTAVES = 4
FORCING = 8.0
LEAF_SIZE = 4
FAR = 1e30
"""The distance of a ray that hits nothing."""


def mandelbrot(rng: Generator, size: int) -> Problem:
    (_, limit), check = kernels.mandelbrot(rng, size)
    return (LEFT, TOP, SIDE / size, limit, np.empty((size, size), np.int32)), check


def black_scholes(rng: Generator, count: int) -> Problem:
    # Every contender uses approximate exponentials and logarithms.
    inputs, check = kernels.black_scholes(rng, count, atol=2e-3)
    return (*inputs, np.empty((2, count), np.float32)), check


def n_body(rng: Generator, count: int) -> Problem:
    inputs, check = kernels.n_body(rng, count)
    return (*inputs, np.empty((3, count), np.float32)), check


def blur(rng: Generator, height: int, width: int) -> Problem:
    from scipy.ndimage import correlate1d

    image = rng.random((height + TAPS - 1, width + TAPS - 1), np.float32)
    weights, inside = rng.random(TAPS, np.float32), slice(TAPS // 2, -(TAPS // 2))
    expected = correlate1d(correlate1d(image, weights, 0, np.float64), weights, 1)[inside, inside]
    return (image, weights, np.empty((height, width), np.float32)), close_to(expected, rtol=1e-5)


def csr_product(rng: Generator, rows: int) -> Problem:
    lengths = np.ceil(rng.lognormal(2, 1, rows)).astype(int)
    starts = np.cumulative_sum(lengths, include_initial=True).astype(np.int32)
    columns = (np.repeat(np.arange(rows), lengths) + rng.integers(-5000, 5000, starts[-1])) % rows
    values, x = rng.random(starts[-1], np.float32), rng.random(rows, np.float32)
    expected = np.add.reduceat(values.astype(np.float64) * x[columns], starts[:-1])
    inputs = (starts, columns.astype(np.int32), values, x, np.empty(rows, np.float32))
    return inputs, close_to(expected, rtol=1e-4)


def stencil(rng: Generator, shape: tuple[int, int, int]) -> Problem:
    """A star of radius 3, with a weight for each distance."""
    grid, weights = rng.random(np.add(shape, 6), np.float32), rng.random(4, np.float32)
    inside = (slice(3, -3),) * 3
    expected = weights[0] * grid[inside].astype(np.float64)
    for axis, step in itertools.product(range(3), (-3, -2, -1, 1, 2, 3)):
        expected += weights[abs(step)] * np.roll(grid, step, axis)[inside]
    return (grid, weights, np.empty(shape, np.float32)), close_to(expected, rtol=1e-5)


def perlin_noise(rng: Generator, size: int) -> Problem:
    """A slice of Perlin's improved noise in three dimensions, summed over octaves."""
    table, spacing, depth = np.tile(rng.permutation(256).astype(np.int32), 2), 1 / 64, 0.6
    y, x = np.indices((size, size)) * spacing
    expected = np.zeros((size, size))
    for scale in 2 ** np.arange(OCTAVES):
        fraction, cell = np.modf(np.stack([x, y, np.full_like(x, depth)]) * scale)
        fade = fraction**3 * (fraction * (6 * fraction - 15) + 10)
        for corner in np.indices((2, 2, 2)).reshape(3, -1).T[:, :, None, None]:
            (i, j, k), (u, v, w) = cell.astype(int) % 256 + corner, fraction - corner
            h = table[table[table[i] + j] + k] & 15
            a, b = np.where(h < 8, u, v), np.where(h < 4, v, np.where((h == 12) | (h == 14), u, w))
            slope = np.where(h & 1, -a, a) + np.where(h & 2, -b, b)
            expected += np.where(corner, fade, 1 - fade).prod(0) * slope / scale
    return (table, spacing, depth, np.empty((size, size), np.float32)), close_to(expected, 0, 1e-4)


def runge_kutta(rng: Generator, count: int, steps: int) -> Problem:
    """An ensemble of Lorenz-96 systems of 8 variables."""
    start, dt = rng.uniform(-4, 8, (8, count)), 0.005

    def slope(x: Any) -> Any:
        return (np.roll(x, -1, 0) - np.roll(x, 2, 0)) * np.roll(x, 1, 0) - x + FORCING

    x = start
    for _ in range(steps):
        k1 = slope(x)
        k2 = slope(x + dt / 2 * k1)
        k3 = slope(x + dt / 2 * k2)
        x = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(x + dt * k3))
    return (start, dt, steps, np.empty_like(start)), close_to(x, atol=1e-9)


def sharpen(rng: Generator, height: int, width: int) -> Problem:
    """Nine times a pixel, less its eight neighbours."""
    image = rng.integers(0, 256, (height + 2, width + 2, 3), np.uint8)
    wide = image.astype(np.int16)
    block = sum(wide[y : y + height, x : x + width] for y in range(3) for x in range(3))
    expected = np.clip(10 * wide[1:-1, 1:-1] - block, 0, 255)
    return (image, np.empty((height, width, 3), np.uint8)), close_to(expected)


def _hierarchy(triangles: Any) -> tuple[Any, Any, Any]:
    """Split at the median of the longest axis, level by level.

    Gives the sorted triangles, each node's two corners, and each node's `(first, count, axis)`.
    A leaf has `count` triangles from `first`. Any other node has the children `first` and
    `first + 1`, and a count of 0.
    """
    boxes, links = [], []
    for level in itertools.count():
        groups, number = triangles.reshape(2**level, -1, 3, 3), np.arange(2**level)
        low, high = groups.min((1, 2)), groups.max((1, 2))
        boxes.append(np.stack([low, high], 1))
        if groups.shape[1] <= LEAF_SIZE:
            links.append(np.outer(number, [LEAF_SIZE, 0, 0]) + np.array([0, LEAF_SIZE, 0]))
            break
        axis = (high - low).argmax(1)
        links.append(np.stack([2 ** (level + 1) - 1 + 2 * number, 0 * number, axis], 1))
        order = groups.sum(2)[number, :, axis].argsort(1)
        triangles = groups[number[:, None], order].reshape(-1, 3, 3)
    return triangles, np.concatenate(boxes), np.concatenate(links).astype(np.int32)


def bvh_traversal(rng: Generator, count: int, size: int) -> Problem:
    """The distance along each pixel's ray, from the origin, to a cloud of `count` triangles."""
    middles = rng.uniform((-2, -2, 3), (2, 2, 7), (count, 3))
    corners = middles[:, None] + rng.normal(0, 4 / count**0.5, (count, 3, 3))
    triangles, boxes, links = _hierarchy(corners.astype(np.float32))
    a, b, c = triangles.astype(np.float64).transpose(1, 0, 2)
    rows, cols = rng.integers(0, size, (2, 200))
    rays = np.stack([(cols + 0.5) / size - 0.5, (rows + 0.5) / size - 0.5, np.ones(len(rows))], 1)
    # A ray hits where it is a sum of the corners with no negative weight.
    weights = np.einsum("tij,rj->rti", np.linalg.inv(np.stack([a, b, c], 2)), rays)
    expected = np.where((weights >= 0).all(2), 1 / weights.sum(2), FAR).min(1)

    def check(distances: Any) -> None:
        # Rounding decides whether a ray through an edge hits.
        wrong = np.sum(~np.isclose(distances[rows, cols], expected, rtol=1e-3))
        assert wrong <= 2, f"{wrong} of the {len(rows)} sampled pixels differ"

    return (boxes, links, triangles, np.empty((size, size), np.float32)), check
