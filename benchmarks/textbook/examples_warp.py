"""The programs of `examples`, in Warp, which runs a CPU launch on one thread."""

import numpy as np
import warp as wp

from examples import lattice_boltzmann, mpm
from examples.mpm import DT, HARDENING, LAMBDA, MU, WALL
from examples.newton import CORNER, SIDE, TOLERANCE

wp.config.log_level = wp.LOG_ERROR
wp.set_module_options({"enable_backward": False, "fast_math": True})

Vectors, Matrices = wp.array(dtype=wp.vec3), wp.array(dtype=wp.mat33)
Field, Density = wp.array3d(dtype=wp.vec3), wp.array3d(dtype=float)
Populations = wp.types.vector(9, float)
LEAST, MOST = mpm.STRETCH
GRAVITY = wp.vec3(*mpm.GRAVITY)
CX, CY = (wp.types.vector(9, int)(*column) for column in lattice_boltzmann.C.T.tolist())
BACK = wp.types.vector(9, int)(*lattice_boltzmann.OPPOSITE)
W, INFLOW = Populations(*lattice_boltzmann.W.tolist()), wp.vec2(*lattice_boltzmann.INFLOW)
LEFT, TOP = CORNER.real, CORNER.imag


def shared(array, dtype=None):
    return wp.array(array, dtype=dtype, device="cpu", copy=False)


@wp.func
def weights(d: wp.vec3):
    a, b, c = wp.vec3(1.5) - d, d - wp.vec3(1.0), d - wp.vec3(0.5)
    middle = wp.vec3(0.75) - wp.cw_mul(b, b)
    return wp.matrix_from_rows(0.5 * wp.cw_mul(a, a), middle, 0.5 * wp.cw_mul(c, c))


@wp.kernel
def to_grid(
    x: Vectors, v: Vectors, C: Matrices, F: Matrices, packing: wp.array(dtype=float),
    momentum: Field, mass: Density,
):  # fmt: skip
    p = wp.tid()
    n, one = float(mass.shape[0]), wp.identity(3, dtype=float)
    U, trial, V = wp.svd3((one + DT * C[p]) * F[p])
    s = wp.min(wp.max(trial, wp.vec3(LEAST)), wp.vec3(MOST))
    J = s[0] * s[1] * s[2]
    elastic = U * wp.diag(s) * wp.transpose(V)
    F[p] = elastic
    packing[p] = wp.clamp(packing[p] * trial[0] * trial[1] * trial[2] / J, 0.6, 20.0)
    shear = (elastic - U * wp.transpose(V)) * wp.transpose(elastic)
    stress = wp.exp(HARDENING * (1.0 - packing[p])) * (
        2.0 * MU * shear + LAMBDA * J * (J - 1.0) * one
    )
    affine = C[p] / n - 4.0 * DT * n * stress
    base = wp.vec3i(x[p] * n - wp.vec3(0.5))
    d = x[p] * n - wp.vec3(base)
    w = weights(d)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight = w[i, 0] * w[j, 1] * w[k, 2]
                push = v[p] + affine * (wp.vec3(float(i), float(j), float(k)) - d)
                wp.atomic_add(momentum, base[0] + i, base[1] + j, base[2] + k, weight * push)
                wp.atomic_add(mass, base[0] + i, base[1] + j, base[2] + k, weight)


@wp.kernel
def on_grid(momentum: Field, mass: Density, velocity: Field):
    i, j, k = wp.tid()
    u, place = momentum[i, j, k] / wp.max(mass[i, j, k], 1e-20) + DT * GRAVITY, wp.vec3i(i, j, k)
    for a in range(3):
        if (place[a] < WALL and u[a] < 0.0) or (place[a] >= mass.shape[0] - WALL and u[a] > 0.0):
            u[a] = 0.0
    velocity[i, j, k] = u
    momentum[i, j, k] = wp.vec3()
    mass[i, j, k] = 0.0


@wp.kernel
def to_particles(x: Vectors, v: Vectors, C: Matrices, velocity: Field):
    p = wp.tid()
    n = float(velocity.shape[0])
    base = wp.vec3i(x[p] * n - wp.vec3(0.5))
    d = x[p] * n - wp.vec3(base)
    w, total, B = weights(d), wp.vec3(), wp.mat33()
    for i in range(3):
        for j in range(3):
            for k in range(3):
                share = (
                    w[i, 0] * w[j, 1] * w[k, 2] * velocity[base[0] + i, base[1] + j, base[2] + k]
                )
                total += share
                B += wp.outer(share, wp.vec3(float(i), float(j), float(k)) - d)
    v[p] = total
    C[p] = 4.0 * n * B
    x[p] = x[p] + DT * total


def snow(start, n, steps):
    state = [field.copy() for field in start]
    x, v, C, F, packing = map(shared, state, (wp.vec3, wp.vec3, wp.mat33, wp.mat33, float))
    momentum, velocity = (wp.zeros((n, n, n), wp.vec3, device="cpu") for _ in range(2))
    mass = wp.zeros((n, n, n), float, device="cpu")

    def run():
        for field, first in zip(state, start, strict=True):
            field[:] = first
        for _ in range(steps):
            wp.launch(to_grid, len(x), [x, v, C, F, packing, momentum, mass], device="cpu")
            wp.launch(on_grid, mass.shape, [momentum, mass, velocity], device="cpu")
            wp.launch(to_particles, len(x), [x, v, C, velocity], device="cpu")
        return state[1]

    return run


@wp.func
def equilibrium(density: float, u: wp.vec2):
    f = Populations()
    for q in range(9):
        cu = float(CX[q]) * u[0] + float(CY[q]) * u[1]
        f[q] = W[q] * density * (1.0 + 3.0 * cu + 4.5 * cu * cu - 1.5 * wp.dot(u, u))
    return f


@wp.kernel
def step(before: Density, after: Density, solid: wp.array2d(dtype=wp.bool), omega: float):
    y, x = wp.tid()
    height, width = solid.shape[0], solid.shape[1]
    f, density, u = Populations(), 0.0, wp.vec2()
    for q in range(9):
        f[q] = before[q, (y - CY[q] + height) % height, (x - CX[q] + width) % width]
        density += f[q]
        u += f[q] * wp.vec2(float(CX[q]), float(CY[q]))
    new = f + omega * (equilibrium(density, u / density) - f)
    if solid[y, x]:
        for q in range(9):
            new[q] = f[BACK[q]]
    elif x == 0:
        new = equilibrium(1.0, INFLOW)
    for q in range(9):
        after[q, y, x] = new[q]


def vortices(start, solid, omega, steps):
    first, mask = shared(start, float), shared(solid, wp.bool)
    buffers = [wp.empty_like(first) for _ in range(2)]

    def run():
        f = first
        for k in range(steps):
            wp.launch(step, solid.shape, [f, f := buffers[k % 2], mask, omega], device="cpu")
        return f.numpy()

    return run


@wp.func
def times(a: wp.vec2, b: wp.vec2):
    """Warp has no complex numbers."""
    return wp.vec2(a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])


@wp.kernel
def iterate(roots: wp.array2d(dtype=wp.vec2), counts: wp.array2d(dtype=int), limit: int):
    row, col = wp.tid()
    z = wp.vec2(LEFT, TOP) + wp.vec2(float(col) + 0.5, -0.5 - float(row)) * (
        SIDE / float(roots.shape[0])
    )
    steps = int(0)  # noqa: RUF046, UP018 - a bare literal is a constant, which a loop may not assign
    while steps < limit:
        square = times(z, z)
        residual = times(square, z) - wp.vec2(1.0, 0.0)
        if not wp.length(residual) > TOLERANCE:
            break
        z -= times(residual, wp.vec2(square[0], -square[1])) / (3.0 * wp.length_sq(square))
        steps += 1
    roots[row, col] = z
    counts[row, col] = steps


def newton(size, limit):
    roots, counts = (wp.empty((size, size), dtype, device="cpu") for dtype in (wp.vec2, int))

    def run():
        wp.launch(iterate, roots.shape, [roots, counts, limit], device="cpu")
        return roots.numpy().view(np.complex64)[..., 0]

    return run
