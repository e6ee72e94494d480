"""The programs of `idioms`, in scalars. Tuples and comprehensions are unrolled, at no cost."""

import math

import cubelet as cb
from benchmarks.textbook.idioms import DT, SOFTENING, TURNS
from benchmarks.textbook.idioms_cubelet import workload

THREE, FOUR = (0, 1, 2), (0, 1, 2, 3)


@cb.func
def dot(a, b):
    return sum([p * q for p, q in zip(a[1:], b[1:], strict=True)], a[0] * b[0])


@workload
@cb.kernel
def deform(F, C, v, out):
    p = cb.ABSOLUTE_POS
    step = [[float(i == j) + DT * C[p, i, j] for j in THREE] for i in THREE]
    new = [[dot(step[i], [F[p, k, j] for k in THREE]) for j in THREE] for i in THREE]
    u = v[p, 0], v[p, 1], v[p, 2]
    length = max(math.sqrt(dot(u, u)), 1)
    for i, result in enumerate([dot(row, [c / length for c in u]) for row in new]):
        out[p, i] = result


@workload
@cb.kernel
def gravity(x, out):
    i = cb.ABSOLUTE_POS
    ax = ay = az = 0.0
    for j in range(len(x)):
        dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
        strength = (dx * dx + dy * dy + dz * dz + SOFTENING) ** -1.5
        ax, ay, az = ax + dx * strength, ay + dy * strength, az + dz * strength
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@workload
@cb.kernel
def spin(A, x, out):
    p = cb.ABSOLUTE_POS
    a, v = [[A[p, i, j] for j in FOUR] for i in FOUR], tuple([x[p, i] for i in FOUR])
    for _ in range(TURNS):
        v = tuple([sum([a[i][j] * v[j] for j in FOUR]) for i in FOUR])
    for i in FOUR:
        out[p, i] = v[i]


@cb.kernel
def least_distance(x, centres, out):
    i, least = cb.ABSOLUTE_POS, math.inf
    for k in range(len(centres)):
        total = 0.0
        for d in range(x.shape[1]):
            total += (x[i, d] - centres[k, d]) ** 2
        least = min(least, total)
    out[i] = least


nearest = workload(least_distance, lambda x, centres: len(x))
