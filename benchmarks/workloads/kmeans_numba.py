"""`examples/kmeans.py` in Numba. Like the example, it has no `fastmath`."""

import math

import numpy as np
from numba import prange

from benchmarks.workloads.jit import jit, parallel
from examples.kmeans import first_centres


@parallel(fastmath=False)
def assign(points, centres, labels):
    for i in prange(len(points)):
        best, least = 0, math.inf
        for k in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[k, d]) ** 2
            if distance < least:
                best, least = k, distance
        labels[i] = best


@jit(fastmath=False)
def accumulate(points, labels, sums, counts):
    for i in range(len(points)):
        k = labels[i]
        for d in range(points.shape[1]):
            sums[k, d] += points[i, d]
        counts[k] += 1


def kmeans(points, clusters, steps):
    centres, labels = first_centres(points, clusters), np.empty(len(points), np.int32)
    for _ in range(steps):
        sums, counts = np.zeros_like(centres), np.zeros(clusters, np.int64)
        assign(points, centres, labels)
        accumulate(points, labels, sums, counts)
        used = counts > 0
        centres[used] = sums[used] / counts[used, None]
    return labels, centres
