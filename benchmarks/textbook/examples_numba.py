"""The programs of `examples`, in Numba. Its small arrays are on the heap, so few loops use any."""

import numpy as np
from numba import prange

from benchmarks.workloads.jit import jit, parallel
from examples.lattice_boltzmann import INFLOW, OPPOSITE, C, W
from examples.mpm import DT, GRAVITY, HARDENING, LAMBDA, MU, STRETCH, WALL
from examples.newton import CORNER, SIDE, TOLERANCE

F32 = np.float32
CX, CY = C.T.copy()
BACK = np.array(OPPOSITE)


@parallel
def stresses(C, F, packing, n, affine):
    for p in prange(len(F)):
        U, trial, Vt = np.linalg.svd(F[p] + F32(DT) * (C[p] @ F[p]))
        s = np.minimum(np.maximum(trial, F32(STRETCH[0])), F32(STRETCH[1]))
        J = s[0] * s[1] * s[2]
        packing[p] = min(max(packing[p] * trial[0] * trial[1] * trial[2] / J, 0.6), 20)
        scale = 4 * DT * n * np.exp(HARDENING * (1 - packing[p]))
        F[p] = (U * s) @ Vt
        shear = (F[p] - U @ Vt) @ F[p].T
        for a in range(3):
            for b in range(3):
                stress = 2 * MU * shear[a, b] + (a == b) * LAMBDA * J * (J - 1)
                affine[p, a, b] = C[p, a, b] / n - scale * stress


@jit
def spline(x, n):
    base = int(x * F32(n) - F32(0.5))
    d = x * F32(n) - F32(base)
    half = F32(0.5)
    return (
        base,
        d,
        (half * (F32(1.5) - d) ** 2, F32(0.75) - (d - F32(1)) ** 2, half * (d - half) ** 2),
    )


@jit
def scatter(x, v, affine, momentum, mass):
    """On one thread, since Numba has no atomics on the CPU."""
    n = len(mass)
    for p in range(len(x)):
        (bx, dx, wx), (by, dy, wy) = spline(x[p, 0], n), spline(x[p, 1], n)
        bz, dz, wz = spline(x[p, 2], n)
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    weight = wx[i] * wy[j] * wz[k]
                    for a in range(3):
                        pull = affine[p, a, 0] * (F32(i) - dx) + affine[p, a, 1] * (F32(j) - dy)
                        pull += affine[p, a, 2] * (F32(k) - dz)
                        momentum[bx + i, by + j, bz + k, a] += weight * (v[p, a] + pull)
                    mass[bx + i, by + j, bz + k] += weight


@parallel
def on_grid(momentum, mass, velocity):
    n = len(mass)
    for i in prange(n):
        for j in range(n):
            for k in range(n):
                for a, place in enumerate((np.int64(i), j, k)):
                    u = momentum[i, j, k, a] / max(mass[i, j, k], F32(1e-20)) + F32(DT * GRAVITY[a])
                    stops = (place < WALL and u < 0) or (place >= n - WALL and u > 0)
                    velocity[i, j, k, a] = 0 if stops else u
                    momentum[i, j, k, a] = 0
                mass[i, j, k] = 0


@parallel
def to_particles(x, v, C, velocity):
    n = len(velocity)
    for p in prange(len(x)):
        (bx, dx, wx), (by, dy, wy) = spline(x[p, 0], n), spline(x[p, 1], n)
        bz, dz, wz = spline(x[p, 2], n)
        for a in range(3):
            total = along_x = along_y = along_z = F32(0)
            for i in range(3):
                for j in range(3):
                    for k in range(3):
                        share = wx[i] * wy[j] * wz[k] * velocity[bx + i, by + j, bz + k, a]
                        total += share
                        along_x += share * (F32(i) - dx)
                        along_y += share * (F32(j) - dy)
                        along_z += share * (F32(k) - dz)
            v[p, a] = total
            C[p, a, 0], C[p, a, 1], C[p, a, 2] = 4 * n * along_x, 4 * n * along_y, 4 * n * along_z
            x[p, a] += F32(DT) * total


def snow(start, n, steps):
    x, v, C, F, packing = state = [field.copy() for field in start]
    momentum, velocity = np.zeros((2, n, n, n, 3), F32)
    mass, affine = np.zeros((n, n, n), F32), np.empty_like(F)

    def run():
        for field, first in zip(state, start, strict=True):
            field[:] = first
        for _ in range(steps):
            stresses(C, F, packing, n, affine)
            scatter(x, v, affine, momentum, mass)
            on_grid(momentum, mass, velocity)
            to_particles(x, v, C, velocity)
        return v

    return run


@jit
def equilibrium(q, density, ux, uy):
    cu = F32(CX[q]) * ux + F32(CY[q]) * uy
    square = F32(1.5) * (ux * ux + uy * uy)
    return W[q] * density * (F32(1) + F32(3) * cu + F32(4.5) * cu * cu - square)


@jit
def stream_and_collide_row(before, after, solid, omega, y):
    height, width = solid.shape
    f = np.empty(9, F32)
    for x in range(width):
        density = ux = uy = F32(0)
        for q in range(9):
            row, col = y - CY[q], x - CX[q]  # An index of -1 wraps by itself.
            f[q] = before[q, 0 if row == height else row, 0 if col == width else col]
            density += f[q]
            ux += f[q] * F32(CX[q])
            uy += f[q] * F32(CY[q])
        if solid[y, x]:
            for q in range(9):
                after[q, y, x] = f[BACK[q]]
        elif x == 0:
            for q in range(9):
                after[q, y, x] = equilibrium(q, F32(1), F32(INFLOW[0]), F32(INFLOW[1]))
        else:
            ux, uy = ux / density, uy / density
            for q in range(9):
                after[q, y, x] = f[q] + omega * (equilibrium(q, density, ux, uy) - f[q])


@parallel
def stream_and_collide(before, after, solid, omega):
    for y in prange(len(solid)):
        stream_and_collide_row(before, after, solid, omega, np.int64(y))


def vortices(start, solid, omega, steps):
    buffers = np.empty((2, *start.shape), F32)

    def run():
        f = start
        for k in range(steps):
            stream_and_collide(f, f := buffers[k % 2], solid, F32(omega))
        return f

    return run


@parallel
def iterate(roots, counts, limit):
    size = len(roots)
    for row in prange(size):
        for col in range(size):
            z = np.complex64(CORNER + complex(col + 0.5, -0.5 - row) * (SIDE / size))
            steps = 0
            while steps < limit and abs(z * z * z - F32(1)) > F32(TOLERANCE):
                z -= (z * z * z - F32(1)) / (F32(3) * z * z)
                steps += 1
            roots[row, col], counts[row, col] = z, steps


def newton(size, limit):
    roots, counts = np.empty((size, size), np.complex64), np.empty((size, size), np.int32)

    def run():
        iterate(roots, counts, limit)
        return roots

    return run
