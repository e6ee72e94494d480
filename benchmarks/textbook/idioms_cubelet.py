"""The programs of `idioms`, with arrays."""

import math

import numpy as np

import cubelet as cb
from benchmarks.textbook.idioms import DT, SOFTENING, TURNS


def workload(kernel, shape_of=lambda *inputs: inputs[-1].shape):
    def prepare(*inputs):
        out = np.empty(shape_of(*inputs), np.float32)

        def run():
            kernel.forall(len(out))(*inputs, out)
            return out

        return run

    return prepare


@workload
@cb.kernel
def deform(F, C, v, out):
    p = cb.ABSOLUTE_POS
    out[p] = (np.eye(3) + DT * C[p]) @ F[p] @ (v[p] / max(np.linalg.norm(v[p]), 1))


@workload
@cb.kernel
def gravity(x, out):
    i = cb.ABSOLUTE_POS
    pull = np.zeros(3)
    for j in range(len(x)):
        d = x[j] - x[i]
        pull += d * (d @ d + SOFTENING) ** -1.5
    out[i] = pull


@workload
@cb.kernel
def spin(A, x, out):
    p = cb.ABSOLUTE_POS
    a, v = A[p].copy(), x[p].copy()
    for _ in range(TURNS):
        turned = np.zeros(4)
        for i in range(4):
            for j in range(4):
                turned[i] += a[i, j] * v[j]
        v = turned
    out[p] = v


@cb.kernel
def least_distance(x, centres, out):
    i, least = cb.ABSOLUTE_POS, math.inf
    for centre in centres:
        least = min(least, ((x[i] - centre) ** 2).sum())
    out[i] = least


nearest = workload(least_distance, lambda x, centres: len(x))
