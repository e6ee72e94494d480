"""Sparse matrices, tables and signals: each problem's inputs, and the check of its result."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.harness import close_to
from benchmarks.workloads import Problem


def csr_product(rng: Generator, rows: int, entries: int | None) -> Problem:
    """Each row has `entries` entries. With `None`, their number follows a power law."""
    lengths = np.full(rows, entries) if entries else np.minimum(rng.zipf(1.9, rows), rows // 20)
    starts = np.cumulative_sum(lengths, include_initial=True).astype(np.int32)
    # The entries lie near the diagonal, as those of a mesh do.
    columns = (np.repeat(np.arange(rows), lengths) + rng.integers(-5000, 5000, starts[-1])) % rows
    values, x = rng.random(starts[-1]), rng.random(rows)
    expected = np.add.reduceat(values * x[columns], starts[:-1])
    return (starts, columns.astype(np.int32), values, x), close_to(expected, rtol=1e-11)


def conjugate_gradients(rng: Generator, side: int, steps: int) -> Problem:
    """Poisson's equation on a square, with its matrix in CSR form."""
    from scipy import sparse

    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix, b = sparse.kronsum(line, line, format="csr"), rng.standard_normal(side * side)
    x, r, p = np.zeros_like(b), b, b
    for _ in range(steps):
        q = matrix @ p
        before = (r * r).sum()
        alpha = before / (p * q).sum()
        x, r = x + alpha * p, r - alpha * q
        p = r + (r * r).sum() / before * p
    return (matrix.indptr, matrix.indices, matrix.data, b, steps), close_to(x, atol=1e-6)


def kmeans_assign(rng: Generator, count: int, clusters: int) -> Problem:
    points, centres = rng.random((count, 64), np.float32), rng.random((clusters, 64), np.float32)
    distances = np.stack([((points - c) ** 2).sum(1, np.float64) for c in centres], 1)

    def check(labels: Any) -> None:
        # Rounding decides between two centres that are equally near.
        np.testing.assert_allclose(distances[np.arange(count), labels], distances.min(1), 1e-5)

    return (points, centres), check


def kmeans_update(rng: Generator, count: int, clusters: int) -> Problem:
    points = rng.random((count, 64), np.float32)
    labels = rng.permutation(np.arange(count, dtype=np.int32) % clusters)
    expected = [points[labels == k].mean(0, np.float64) for k in range(clusters)]
    return (points, labels, clusters), close_to(expected, rtol=1e-4)


def biquad(rng: Generator, channels: int, samples: int) -> Problem:
    from scipy import signal

    b, a = signal.butter(2, 0.2)
    x = rng.standard_normal((channels, samples))
    return (x, b, a), close_to(signal.lfilter(b, a, x), atol=1e-10)


def time_warping(rng: Generator, length: int) -> Problem:
    a, b = rng.standard_normal((2, length)).cumsum(1)
    cost = np.full((length + 1, length + 1), np.inf)
    cost[0, 0] = 0
    for diagonal in range(2, 2 * length + 1):
        i = np.arange(max(1, diagonal - length), min(length, diagonal - 1) + 1)
        j = diagonal - i
        best = np.minimum(np.minimum(cost[i - 1, j], cost[i, j - 1]), cost[i - 1, j - 1])
        cost[i, j] = abs(a[i - 1] - b[j - 1]) + best
    return (a, b), close_to(cost[1:, 1:], rtol=1e-11)


def group_mean(rng: Generator, count: int, groups: int) -> Problem:
    keys, values = rng.integers(0, groups, count), rng.random(count)
    expected = np.bincount(keys, values, groups) / np.maximum(np.bincount(keys, None, groups), 1)
    return (keys, values, groups), close_to(expected, rtol=1e-10)


def rolling_mean(rng: Generator, shape: tuple[int, int], axis: int) -> Problem:
    """The first `window - 1` means are of the values so far."""
    x, window = rng.random(shape), 20
    totals = np.moveaxis(x, axis, -1).cumsum(-1)
    totals[:, window:] -= totals[:, :-window].copy()
    expected = totals / np.minimum(np.arange(1, shape[axis] + 1), window)
    return (x, window, axis), close_to(np.moveaxis(expected, -1, axis), atol=1e-9)


def nan_statistics(rng: Generator, shape: tuple[int, int]) -> Problem:
    x = rng.standard_normal(shape)
    x[:, 1:][rng.random(shape)[:, 1:] < 0.05] = np.nan
    return (x,), close_to(np.stack([np.nanmean(x, 1), np.nanstd(x, 1)], 1), atol=1e-11)


def decision_forest(rng: Generator, samples: int, trees: int) -> Problem:
    """The trees are stored as scikit-learn stores them: a leaf's left child is -1."""
    nodes, features = 511, 20
    x, inner = rng.random((samples, features), np.float32), np.arange(nodes) < nodes // 2
    splits = inner & (rng.random((trees, nodes)) > 0.1)
    left = np.where(splits, 2 * np.arange(nodes) + 1, -1).astype(np.int32)
    right = np.where(splits, left + 1, -1)
    feature = rng.integers(0, features, (trees, nodes), np.int32)
    threshold, value = rng.random((2, trees, nodes), np.float32)
    tree, at = np.arange(trees), np.zeros((samples, trees), int)
    while (moves := splits[tree, at]).any():
        goes_left = np.take_along_axis(x, feature[tree, at], 1) <= threshold[tree, at]
        at = np.where(moves, np.where(goes_left, left[tree, at], right[tree, at]), at)
    expected = value[tree, at].mean(1, np.float64)
    return (x, left, right, feature, threshold, value), close_to(expected, rtol=1e-5)


def edit_distance(rng: Generator, count: int) -> Problem:
    """Levenshtein's distance from one word to each of many, of 4 to 24 letters."""
    words, lengths = rng.integers(97, 105, (count, 24), np.uint8), rng.integers(4, 25, count)
    query = rng.integers(97, 105, 16, np.uint8)
    row = np.tile(np.arange(25), (count, 1))
    for i, letter in enumerate(query):
        above, row = row, np.full_like(row, i + 1)
        kept = np.minimum(above[:, 1:] + 1, above[:, :-1] + (words != letter))
        for j in range(24):
            row[:, j + 1] = np.minimum(kept[:, j], row[:, j] + 1)
    return (words, lengths, query), close_to(row[np.arange(count), lengths])


def binomial_tree(rng: Generator, options: int, steps: int) -> Problem:
    """American puts, by the tree of Cox, Ross and Rubinstein."""
    spot, strike = rng.uniform(80, 120, (2, options))
    up, discount = np.exp(0.3 / steps**0.5), np.exp(-0.02 / steps)
    p = (1 / discount - 1 / up) / (up - 1 / up)

    def payoff(step: int) -> Any:
        return strike[:, None] - spot[:, None] * up ** np.arange(-step, step + 1, 2)

    value = np.maximum(payoff(steps), 0)
    for step in reversed(range(steps)):
        value = np.maximum(discount * (p * value[:, 1:] + (1 - p) * value[:, :-1]), payoff(step))
    inputs = (spot, strike, float(up), float(p), float(discount), steps)
    return inputs, close_to(value[:, 0], atol=1e-9)


def haversine(rng: Generator, count: int) -> Problem:
    latitude, longitude = rng.uniform(-1.4, 1.4, count), rng.uniform(-3.1, 3.1, count)
    across = np.sin((longitude[:, None] - longitude) / 2) ** 2
    h = np.sin((latitude[:, None] - latitude) / 2) ** 2
    h += np.outer(np.cos(latitude), np.cos(latitude)) * across
    return (latitude, longitude), close_to(12742 * np.arcsin(np.sqrt(h)), atol=1e-4)


def point_in_polygon(rng: Generator, count: int, corners: int) -> Problem:
    angle, radius = np.linspace(0, 2 * np.pi, corners, False), rng.uniform(0.7, 1, corners)
    polygon = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)
    points = rng.uniform(-1, 1, (count, 2))
    # The polygon is a star about the origin, so one edge decides for each point.
    edge = np.searchsorted(angle, np.arctan2(points[:, 1], points[:, 0]) % (2 * np.pi)) - 1
    along, offset = polygon[(edge + 1) % corners] - polygon[edge], points - polygon[edge]
    return (points, polygon), close_to(along[:, 0] * offset[:, 1] > along[:, 1] * offset[:, 0])
