"""The programs of `physics`, in Numba."""

import math

import numpy as np
from numba import prange

from benchmarks.everyday.physics import CELL_CAPACITY, CUTOFF, VELOCITIES, WEIGHTS
from benchmarks.workloads.jit import jit, parallel
from benchmarks.workloads.program import Program

CX, CY = np.array(VELOCITIES).T.copy()
W = np.array(WEIGHTS)


@parallel
def propagate(ez, hx, hy, medium, steps):
    rows, cols = ez.shape
    for _ in range(steps):
        for i in prange(rows - 1):
            for j in range(cols - 1):
                hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
                hy[i, j] += 0.5 * (ez[i + 1, j] - ez[i, j])
        for i in prange(1, rows - 1):
            for j in range(1, cols - 1):
                ez[i, j] += medium[i, j] * ((hy[i, j] - hy[i - 1, j]) - (hx[i, j] - hx[i, j - 1]))


@parallel
def propagate_by_columns(ez, hx, hy, medium, steps):
    rows, cols = ez.shape
    for _ in range(steps):
        for j in prange(cols - 1):
            for i in range(rows - 1):
                hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
                hy[i, j] += 0.5 * (ez[i + 1, j] - ez[i, j])
        for j in prange(1, cols - 1):
            for i in range(1, rows - 1):
                ez[i, j] += medium[i, j] * ((hy[i, j] - hy[i - 1, j]) - (hx[i, j] - hx[i, j - 1]))


def fdtd(start, medium, steps):
    ez, hx, hy = start.copy("K"), np.zeros_like(start), np.zeros_like(start)
    in_memory_order = propagate_by_columns if np.isfortran(ez) else propagate
    return Program(ez, (in_memory_order, ez, hx, hy, medium, steps))


@parallel
def move_rows(position, velocity, dt):
    for i in prange(len(position)):
        speed = math.sqrt(velocity[i, 0] ** 2 + velocity[i, 1] ** 2 + velocity[i, 2] ** 2)
        for d in range(3):
            v = velocity[i, d] - dt * (0.1 * speed * velocity[i, d] + (9.8 if d == 2 else 0.0))
            x = position[i, d] + dt * v
            if x < 0 or x > 1:
                x, v = min(max(x, 0.0), 1.0), -v
            position[i, d], velocity[i, d] = x, v


def particle_rows(position, velocity, dt):
    position, velocity = position.copy(), velocity.copy()
    return Program(position, (move_rows, position, velocity, dt))


@jit
def bounce(x, v, dt):
    x += dt * v
    if x < 0 or x > 1:
        return min(max(x, 0.0), 1.0), -v
    return x, v


@parallel
def move_records(records, dt):
    for i in prange(len(records)):
        p = records[i]
        kept = 1 - dt * 0.1 * math.sqrt(p.vx**2 + p.vy**2 + p.vz**2)
        p.x, p.vx = bounce(p.x, kept * p.vx, dt)
        p.y, p.vy = bounce(p.y, kept * p.vy, dt)
        p.z, p.vz = bounce(p.z, kept * p.vz - 9.8 * dt, dt)


def particle_records(records, dt):
    records = records.copy()
    return Program(records, (move_records, records, dt))


@parallel
def attract(position, mass, softening, out):
    for i in prange(len(position)):
        ax, ay, az = 0.0, 0.0, 0.0
        for j in range(len(position)):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            pull = mass[j] * (dx**2 + dy**2 + dz**2 + softening) ** -1.5
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def gravity(position, mass, softening):
    out = np.empty_like(position)
    return Program(out, (attract, position, mass, softening, out))


@jit
def cell_of(position, i):
    return int(position[i, 0] / CUTOFF), int(position[i, 1] / CUTOFF), int(position[i, 2] / CUTOFF)


@jit
def fill_cells(position, counts, members):
    for i in range(len(position)):
        a, b, c = cell_of(position, i)
        members[a, b, c, counts[a, b, c]] = i
        counts[a, b, c] += 1


def cell_binning(position, cells):
    counts = np.empty((cells,) * 3, np.int32)
    members = np.empty((*counts.shape, CELL_CAPACITY), np.int32)
    return Program((counts, members), (counts.fill, 0), (fill_cells, position, counts, members))


@jit
def nearest_image(offset, box):
    return offset - box * np.rint(offset / box)


@parallel
def pair_forces(position, counts, members, out):
    cells = len(counts)
    box = cells * CUTOFF
    for i in prange(len(position)):
        home = cell_of(position, i)
        fx, fy, fz = 0.0, 0.0, 0.0
        for da in range(-1, 2):
            for db in range(-1, 2):
                for dc in range(-1, 2):
                    a, b, c = (home[0] + da) % cells, (home[1] + db) % cells, (home[2] + dc) % cells
                    for slot in range(counts[a, b, c]):
                        j = members[a, b, c, slot]
                        dx = nearest_image(position[i, 0] - position[j, 0], box)
                        dy = nearest_image(position[i, 1] - position[j, 1], box)
                        dz = nearest_image(position[i, 2] - position[j, 2], box)
                        r2 = dx * dx + dy * dy + dz * dz
                        if j != i and r2 < CUTOFF**2:
                            inverse = 1 / r2
                            push = 24 * inverse**4 * (2 * inverse**3 - 1)
                            fx, fy, fz = fx + push * dx, fy + push * dy, fz + push * dz
        out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz


def lennard_jones(position, counts, members):
    out = np.empty_like(position)
    return Program(out, (pair_forces, position, counts, members, out))


@parallel
def stream_and_collide(f, omega, out):
    rows, cols, _ = f.shape
    for i in prange(rows):
        for j in range(cols):
            density, ux, uy = 0.0, 0.0, 0.0
            for k in range(9):
                arrived = f[(i - CX[k]) % rows, (j - CY[k]) % cols, k]
                out[i, j, k] = arrived
                density, ux, uy = density + arrived, ux + CX[k] * arrived, uy + CY[k] * arrived
            ux, uy = ux / density, uy / density
            for k in range(9):
                cu = CX[k] * ux + CY[k] * uy
                equilibrium = density * W[k] * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
                out[i, j, k] += omega * (equilibrium - out[i, j, k])


def lattice_boltzmann(f, omega):
    out = np.empty_like(f)
    return Program(out, (stream_and_collide, f, omega, out))


@jit
def deposit(position, charge, grid):
    for p in range(len(charge)):
        i, j = int(position[p, 0]), int(position[p, 1])
        u, v = position[p, 0] - i, position[p, 1] - j
        grid[i, j] += charge[p] * (1 - u) * (1 - v)
        grid[i, j + 1] += charge[p] * (1 - u) * v
        grid[i + 1, j] += charge[p] * u * (1 - v)
        grid[i + 1, j + 1] += charge[p] * u * v


def cloud_in_cell(position, charge, side):
    grid = np.empty((side, side))
    return Program(grid, (grid.fill, 0), (deposit, position, charge, grid))


@jit
def pull_ends(position, ends, rest, force):
    for s in range(len(ends)):
        a, b = ends[s, 0], ends[s, 1]
        square = np.float32(0)
        for d in range(3):
            square += (position[b, d] - position[a, d]) ** 2
        stretch = np.float32(1) - rest[s] / np.sqrt(square)
        for d in range(3):
            pull = stretch * (position[b, d] - position[a, d])
            force[a, d] += pull
            force[b, d] -= pull


def springs(position, ends, rest):
    force = np.empty_like(position)
    return Program(force, (force.fill, 0), (pull_ends, position, ends, rest, force))
