"""The programs of `physics`, in Cubelet."""

import math

import numpy as np

import cubelet as cb
from benchmarks.everyday.physics import CELL_CAPACITY, CUTOFF, VELOCITIES, WEIGHTS
from benchmarks.workloads.program import Program, kernel


@kernel
def update_h(ez, hx, hy):
    i, j = cb.grid_index()
    hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
    hy[i, j] += 0.5 * (ez[i + 1, j] - ez[i, j])


@kernel
def update_e(ez, hx, hy, medium):
    i, j = cb.grid_index()
    i, j = i + 1, j + 1
    ez[i, j] += medium[i, j] * ((hy[i, j] - hy[i - 1, j]) - (hx[i, j] - hx[i, j - 1]))


def fdtd(start, medium, steps):
    ez, hx, hy = start.copy("K"), np.zeros_like(start), np.zeros_like(start)
    rows, cols = ez.shape
    step = [
        (update_h.forall((rows - 1, cols - 1)), ez, hx, hy),
        (update_e.forall((rows - 2, cols - 2)), ez, hx, hy, medium),
    ]
    return Program(ez, *step * steps)


@kernel
def move_rows(position, velocity, dt):
    i = cb.ABSOLUTE_POS
    speed = math.sqrt(velocity[i, 0] ** 2 + velocity[i, 1] ** 2 + velocity[i, 2] ** 2)
    for d in range(3):
        v = velocity[i, d] - dt * (0.1 * speed * velocity[i, d] + (9.8 if d == 2 else 0.0))
        x = position[i, d] + dt * v
        if x < 0 or x > 1:
            x, v = min(max(x, 0.0), 1.0), -v
        position[i, d], velocity[i, d] = x, v


def particle_rows(position, velocity, dt):
    position, velocity = position.copy(), velocity.copy()
    return Program(position, (move_rows.forall(len(position)), position, velocity, dt))


def bounce(x, v, dt):
    x += dt * v
    if x < 0 or x > 1:
        return min(max(x, 0.0), 1.0), -v
    return x, v


@kernel
def move_fields(x, y, z, vx, vy, vz, dt):
    i = cb.ABSOLUTE_POS
    kept = 1 - dt * 0.1 * math.sqrt(vx[i] ** 2 + vy[i] ** 2 + vz[i] ** 2)
    x[i], vx[i] = bounce(x[i], kept * vx[i], dt)
    y[i], vy[i] = bounce(y[i], kept * vy[i], dt)
    z[i], vz[i] = bounce(z[i], kept * vz[i] - 9.8 * dt, dt)


def particle_records(records, dt):
    records = records.copy()
    fields = [records[name] for name in ("x", "y", "z", "vx", "vy", "vz")]
    return Program(records, (move_fields.forall(len(records)), *fields, dt))


@kernel
def attract(position, mass, softening, out):
    i = cb.ABSOLUTE_POS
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
    return Program(out, (attract.forall(len(out)), position, mass, softening, out))


def cell_of(position, i):
    return int(position[i, 0] / CUTOFF), int(position[i, 1] / CUTOFF), int(position[i, 2] / CUTOFF)


@kernel
def fill_cells(position, counts, members):
    i = cb.ABSOLUTE_POS
    a, b, c = cell_of(position, i)
    members[a, b, c, cb.atomic_add(counts, (a, b, c), 1)] = i


def cell_binning(position, cells):
    counts = np.empty((cells,) * 3, np.int32)
    members = np.empty((*counts.shape, CELL_CAPACITY), np.int32)
    fill = (fill_cells.forall(len(position)), position, counts, members)
    return Program((counts, members), (counts.fill, 0), fill)


def nearest_image(offset, box):
    return offset - box * np.rint(offset / box)


@kernel
def pair_forces(position, counts, members, out):
    i = cb.ABSOLUTE_POS
    cells = len(counts)
    box = cells * CUTOFF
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
    return Program(out, (pair_forces.forall(len(out)), position, counts, members, out))


@kernel
def stream_and_collide(f, omega, out):
    i, j = cb.grid_index()
    rows, cols, _ = f.shape
    density, ux, uy = 0.0, 0.0, 0.0
    for k in range(9):
        cx, cy = VELOCITIES[k]
        arrived = f[(i - cx) % rows, (j - cy) % cols, k]
        out[i, j, k] = arrived
        density, ux, uy = density + arrived, ux + cx * arrived, uy + cy * arrived
    ux, uy = ux / density, uy / density
    for k in range(9):
        cx, cy = VELOCITIES[k]
        cu = cx * ux + cy * uy
        equilibrium = density * WEIGHTS[k] * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        out[i, j, k] += omega * (equilibrium - out[i, j, k])


def lattice_boltzmann(f, omega):
    out = np.empty_like(f)
    return Program(out, (stream_and_collide.forall(f.shape[:2]), f, omega, out))


@kernel
def deposit(position, charge, grid):
    p = cb.ABSOLUTE_POS
    i, j = int(position[p, 0]), int(position[p, 1])
    u, v = position[p, 0] - i, position[p, 1] - j
    grid[i, j] += charge[p] * (1 - u) * (1 - v)
    grid[i, j + 1] += charge[p] * (1 - u) * v
    grid[i + 1, j] += charge[p] * u * (1 - v)
    grid[i + 1, j + 1] += charge[p] * u * v


def cloud_in_cell(position, charge, side):
    grid = np.empty((side, side))
    return Program(grid, (grid.fill, 0), (deposit.forall(len(charge)), position, charge, grid))


@kernel
def pull_ends(position, ends, rest, force):
    s = cb.ABSOLUTE_POS
    a, b = ends[s, 0], ends[s, 1]
    square = 0.0
    for d in range(3):
        square += (position[b, d] - position[a, d]) ** 2
    stretch = 1 - rest[s] / math.sqrt(square)
    for d in range(3):
        pull = stretch * (position[b, d] - position[a, d])
        cb.atomic_add(force, (a, d), pull)
        cb.atomic_sub(force, (b, d), pull)


def springs(position, ends, rest):
    force = np.empty_like(position)
    pull = (pull_ends.forall(len(ends)), position, ends, rest, force)
    return Program(force, (force.fill, 0), pull)
