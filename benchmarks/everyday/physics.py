"""Fields and particles: each problem's inputs, and the check of its result."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.harness import close_to
from benchmarks.workloads import Problem

CUTOFF = 2.5
CELL_CAPACITY = 32
VELOCITIES = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1))
WEIGHTS = (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4)
"""With `VELOCITIES`, the D2Q9 lattice."""


def fdtd(rng: Generator, shape: tuple[int, int], steps: int, order: Any) -> Problem:
    """Maxwell's equations in two dimensions, on Yee's grid."""
    start = np.asarray(rng.standard_normal(shape), order=order)
    medium = np.asarray(rng.uniform(0.2, 0.5, shape), order=order)
    ez, hx, hy = start.copy(), np.zeros(shape), np.zeros(shape)
    for _ in range(steps):
        hx[:-1, :-1] -= 0.5 * np.diff(ez[:-1], axis=1)
        hy[:-1, :-1] += 0.5 * np.diff(ez[:, :-1], axis=0)
        curl = np.diff(hy[:-1, 1:-1], axis=0) - np.diff(hx[1:-1, :-1], axis=1)
        ez[1:-1, 1:-1] += medium[1:-1, 1:-1] * curl
    return (start, medium, steps), close_to(ez, atol=1e-10)


def _bounced(position: Any, velocity: Any, dt: float) -> Any:
    """The positions after one step under gravity and drag, in a unit box."""
    speed = np.linalg.norm(velocity, axis=1, keepdims=True)
    moved = position + dt * (velocity - dt * (0.1 * speed * velocity + [0, 0, 9.8]))
    return np.clip(moved, 0, 1)


def particle_rows(rng: Generator, count: int) -> Problem:
    position, velocity, dt = rng.random((count, 3)), rng.standard_normal((count, 3)), 0.001
    return (position, velocity, dt), close_to(_bounced(position, velocity, dt), atol=1e-12)


def particle_records(rng: Generator, count: int) -> Problem:
    (position, velocity, dt), check = particle_rows(rng, count)
    names = ["x", "y", "z", "vx", "vy", "vz", "mass"]
    table = np.column_stack([position, velocity, np.ones(count)])
    records = table.view([(name, "f8") for name in names])[:, 0]
    return (records, dt), lambda moved: check(np.stack([moved[name] for name in "xyz"], 1))


def gravity(rng: Generator, count: int) -> Problem:
    position, mass, softening = rng.random((count, 3)), rng.random(count), 0.01
    expected = np.empty_like(position)
    for i, here in enumerate(position):
        offset = position - here
        expected[i] = mass * (np.einsum("jk,jk->j", offset, offset) + softening) ** -1.5 @ offset
    return (position, mass, softening), close_to(expected, atol=1e-10 * count)


def _liquid(rng: Generator, cells: int) -> tuple[Any, Any]:
    """Atoms near the points of a lattice, in no order, and the flat number of each one's cell."""
    side = int(cells * CUTOFF / 1.08)
    lattice = rng.permutation(np.indices((side,) * 3).reshape(3, -1).T)
    position = (lattice + rng.uniform(0.4, 0.6, lattice.shape)) * (cells * CUTOFF / side)
    cell = np.ravel_multi_index(tuple((position / CUTOFF).astype(int).T), (cells,) * 3)
    return np.ascontiguousarray(position), cell


def cell_binning(rng: Generator, cells: int) -> Problem:
    position, cell = _liquid(rng, cells)

    def check(result: Any) -> None:
        # The atoms of one cell may come in any order.
        counts, members = result[0].ravel(), result[1].reshape(-1, CELL_CAPACITY)
        listed = members[np.arange(CELL_CAPACITY) < counts[:, None]]
        np.testing.assert_array_equal(np.sort(listed), np.arange(len(position)))
        np.testing.assert_array_equal(cell[listed], np.repeat(np.arange(cells**3), counts))

    return (position, cells), check


def lennard_jones(rng: Generator, cells: int) -> Problem:
    from scipy.spatial import KDTree

    (position, cell), box = _liquid(rng, cells), cells * CUTOFF
    counts = np.bincount(cell, minlength=cells**3).astype(np.int32)
    members = np.zeros((cells**3, CELL_CAPACITY), np.int32)
    members[np.arange(CELL_CAPACITY) < counts[:, None]] = np.argsort(cell)
    i, j = KDTree(position, boxsize=box).query_pairs(CUTOFF, output_type="ndarray").T
    offset = (position[i] - position[j] + box / 2) % box - box / 2
    r2 = (offset**2).sum(1, keepdims=True)
    push, expected = (48 / r2**7 - 24 / r2**4) * offset, np.zeros_like(position)
    np.add.at(expected, i, push)
    np.add.at(expected, j, -push)
    grid = (cells,) * 3
    return (position, counts.reshape(grid), members.reshape(*grid, -1)), close_to(expected, 0, 1e-8)


def lattice_boltzmann(rng: Generator, shape: tuple[int, int]) -> Problem:
    """One step of streaming and BGK collision, in a periodic box."""
    f, omega = np.array(WEIGHTS) * rng.uniform(0.9, 1.1, (*shape, 9)), 1.2
    streamed = np.stack([np.roll(f[..., k], c, (0, 1)) for k, c in enumerate(VELOCITIES)], -1)
    density = streamed.sum(-1, keepdims=True)
    u = np.einsum("ijk,kd->ijd", streamed, VELOCITIES) / density
    cu, uu = np.einsum("ijd,kd->ijk", u, VELOCITIES), (u * u).sum(-1, keepdims=True)
    equilibrium = density * WEIGHTS * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * uu)
    return (f, omega), close_to(streamed + omega * (equilibrium - streamed), atol=1e-12)


def cloud_in_cell(rng: Generator, count: int, side: int) -> Problem:
    """Each particle shares its charge among the four grid points around it."""
    position, charge = rng.uniform(0, side - 1, (count, 2)), rng.random(count)
    fraction, corner = np.modf(position)
    expected = np.zeros(side * side)
    for step in itertools.product((0, 1), repeat=2):
        share = np.where(step, fraction, 1 - fraction).prod(1)
        point = np.ravel_multi_index(tuple((corner + step).astype(int).T), (side, side))
        expected += np.bincount(point, charge * share, side * side)
    return (position, charge, side), close_to(expected.reshape(side, side), atol=1e-10)


def springs(rng: Generator, side: int) -> Problem:
    """The forces in a square of cloth, from a list of its springs."""
    number = np.arange(side * side, dtype=np.int32).reshape(side, side)
    pairs = [(number[1:], number[:-1]), (number[:, 1:], number[:, :-1])]
    pairs.append((number[1:, 1:], number[:-1, :-1]))
    ends = np.concatenate([np.stack([a.ravel(), b.ravel()], 1) for a, b in pairs])
    flat = np.stack([*np.divmod(number.ravel(), side), np.zeros(side * side)], 1)
    position = (flat + rng.uniform(-0.2, 0.2, flat.shape)).astype(np.float32)
    rest = rng.uniform(0.9, 1.4, len(ends)).astype(np.float32)
    offset = position[ends[:, 1]].astype(np.float64) - position[ends[:, 0]]
    pull, expected = offset * (1 - rest / np.linalg.norm(offset, axis=1))[:, None], flat * 0
    np.add.at(expected, ends[:, 0], pull)
    np.add.at(expected, ends[:, 1], -pull)
    return (position, ends, rest), close_to(expected, atol=1e-4)
