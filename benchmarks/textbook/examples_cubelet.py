"""The programs of `examples`: the examples' own kernels."""

import numpy as np

from examples import lattice_boltzmann, mpm
from examples import newton as fractal


def snow(start, n, steps):
    state = mpm.Snow(*map(np.copy, start))
    momentum, velocity = np.zeros((2, n, n, n, 3), np.float32)
    mass = np.zeros((n, n, n), np.float32)

    def run():
        for field, first in zip(state, start, strict=True):
            field[:] = first
        for _ in range(steps):
            mpm.to_grid.forall(len(state.x))(state, momentum, mass)
            mpm.on_grid.forall(mass.shape)(momentum, mass, velocity)
            mpm.to_particles.forall(len(state.x))(state, velocity)
        return state.v

    return run


def vortices(start, solid, omega, steps):
    buffers = np.empty((2, *start.shape), np.float32)

    def run():
        f = start
        for k in range(steps):
            lattice_boltzmann.step.forall(solid.shape)(f, f := buffers[k % 2], solid, omega)
        return f

    return run


def newton(size, limit):
    roots, counts = np.empty((size, size), np.complex64), np.empty((size, size), np.int32)

    def run():
        fractal.newton.forall(roots.shape)(roots, counts, limit)
        return roots

    return run
