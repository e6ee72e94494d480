"""The three examples' inputs, and what plain NumPy makes of them in 64 bits."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.harness import close_to
from benchmarks.workloads import Problem


def snow_in_numpy(start: Any, n: int, steps: int) -> Any:
    from examples import mpm

    x, v, C, F, packing = (field.astype(float) for field in start)
    offsets = np.indices((3, 3, 3)).reshape(3, -1).T
    for _ in range(steps):
        U, trial, Vt = np.linalg.svd((np.eye(3) + mpm.DT * C) @ F)
        s = np.clip(trial, *mpm.STRETCH)
        F, J = U * s[:, None] @ Vt, s.prod(1)
        packing = np.clip(packing * trial.prod(1) / J, 0.6, 20)
        stress = 2 * mpm.MU * (F - U @ Vt) @ F.mT + np.multiply.outer(
            mpm.LAMBDA * J * (J - 1), np.eye(3)
        )
        stress *= np.exp(mpm.HARDENING * (1 - packing))[:, None, None]

        nodes = np.floor(x * n - 0.5).astype(int)[:, None] + offsets
        arms = nodes - x[:, None] * n
        spline = np.where(abs(arms) < 0.5, 0.75 - arms**2, 0.5 * (1.5 - abs(arms)) ** 2)
        weights, index = spline.prod(2, keepdims=True), tuple(np.moveaxis(nodes, 2, 0))
        momentum, mass = np.zeros((n, n, n, 3)), np.zeros((n, n, n, 1))
        affine = C / n - 4 * mpm.DT * n * stress
        np.add.at(momentum, index, weights * (v[:, None] + arms @ affine.mT))
        np.add.at(mass, index, weights)

        u = momentum / np.maximum(mass, 1e-20) + mpm.DT * np.array(mpm.GRAVITY)
        place = np.moveaxis(np.indices((n, n, n)), 0, 3)
        u[((place < mpm.WALL) & (u < 0)) | ((place >= n - mpm.WALL) & (u > 0))] = 0
        shares = weights * u[index]
        v, C = shares.sum(1), 4 * n * shares.mT @ arms
        x = x + mpm.DT * v
    return mpm.Snow(x, v, C, F, packing)


def strained_snow(rng: Generator, count: int) -> Any:
    """The snowballs, deformed at random as they would be in mid-collision."""
    from examples import mpm

    start = mpm.snowballs(count)
    start.F[:] += 0.01 * rng.standard_normal(start.F.shape)
    start.C[:] = 20 * rng.standard_normal(start.C.shape)
    return start


def snow(rng: Generator, count: int, n: int, steps: int) -> Problem:
    start = strained_snow(rng, count)
    return (start, n, steps), close_to(snow_in_numpy(start, n, steps).v, atol=1e-3)


def vortices_in_numpy(f: Any, solid: Any, omega: float, steps: int) -> Any:
    from examples.lattice_boltzmann import INFLOW, OPPOSITE, C, W

    def equilibrium(density: Any, u: Any) -> Any:
        cu = np.tensordot(C, u, 1)
        return W[:, None, None] * density * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u**2).sum(0))

    f = f.astype(float)
    for _ in range(steps):
        moved = np.array([np.roll(layer, c, (1, 0)) for layer, c in zip(f, C, strict=True)])
        density = moved.sum(0)
        f = moved + omega * (equilibrium(density, np.tensordot(C.T, moved, 1) / density) - moved)
        f[:, :, :1] = equilibrium(1, np.reshape(INFLOW, (2, 1, 1)))
        f[:, solid] = moved[OPPOSITE][:, solid]
    return f


def vortices(rng: Generator, height: int, width: int, steps: int) -> Problem:
    from examples.lattice_boltzmann import channel

    inputs = (*channel(height, width), steps)
    return inputs, close_to(vortices_in_numpy(*inputs), atol=1e-5)


def newton_in_numpy(size: int, limit: int) -> tuple[Any, Any]:
    from examples.newton import CORNER, SIDE, TOLERANCE

    row, col = np.indices((size, size)) + 0.5
    z, counts = CORNER + (col - 1j * row) * SIDE / size, np.zeros((size, size), int)
    with np.errstate(all="ignore"):
        for _ in range(limit):
            goes_on = abs(z**3 - 1) > TOLERANCE
            z = np.where(goes_on, z - (z**3 - 1) / (3 * z**2), z)
            counts += goes_on
    return z, counts


def newton(rng: Generator, size: int, limit: int) -> Problem:
    expected, _ = newton_in_numpy(size, limit)

    def check(roots: Any) -> None:
        # Near the boundary, 32 and 64 bits may part ways.
        assert np.isclose(roots, expected, 0, 1e-3).mean() > 0.995

    return (size, limit), check
