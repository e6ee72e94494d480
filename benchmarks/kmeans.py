"""The k-means example on a photograph's patches, beside the same program in Numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Case, Contender, Group, Row, Target
from examples import kmeans

CLUSTERS, STEPS = 16, 10


def in_numpy(points: np.ndarray, clusters: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    centres = kmeans.first_centres(points, clusters)
    for _ in range(steps):
        labels = np.argmin([((points - centre) ** 2).sum(1) for centre in centres], 0)
        for k in np.unique(labels):
            centres[k] = points[labels == k].mean(0)
    return labels, centres


def in_numba(points: np.ndarray) -> Callable[[], Any]:
    from benchmarks.workloads import kmeans_numba

    return partial(kmeans_numba.kmeans, points, CLUSTERS, STEPS)


def case(order: Any, rng: np.random.Generator) -> Case:
    patches = kmeans.read_patches(str(files("skimage.data") / "motorcycle_left.png"))
    points = np.asarray(patches.reshape(-1, kmeans.SIDE**2), order=order)
    labels, _ = in_numpy(points, CLUSTERS, STEPS)
    contenders = [
        Contender(OURS, lambda: partial(kmeans.kmeans, points, CLUSTERS, STEPS)),
        Contender("Numba", partial(in_numba, points)),
    ]
    return Case(contenders, lambda result: np.testing.assert_array_equal(result[0], labels))


ROWS = [
    Row(f"kmeans_{name.lower()}", f"{name} order", partial(case, name[0]), [Target(1, "Numba")])
    for name in ("C", "Fortran")
]
GROUPS = [Group("kmeans", f"k-means of a photograph's patches, {STEPS} steps", ROWS)]
