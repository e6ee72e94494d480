"""Draw two snowballs as they collide: python examples/mpm.py OUT.png

This is the moving-least-squares material point method in three dimensions. Snow is elastic until
a singular value of its deformation leaves a narrow range, and hardens as it is packed.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import cubelet as cb

YOUNG, POISSON, HARDENING, STRETCH = 1000.0, 0.2, 10.0, (1 - 2.5e-2, 1 + 7.5e-3)
MU, LAMBDA = YOUNG / (2 * (1 + POISSON)), YOUNG * POISSON / ((1 + POISSON) * (1 - 2 * POISSON))
GRAVITY, DT, WALL = (0.0, -9.8, 0.0), 1e-4, 3
# A node's weight is the product of one weight for each axis, which `w[offset, AXES]` picks.
AXES, OFFSETS = (0, 1, 2), np.array(list(np.ndindex(3, 3, 3)), np.int32)


class Snow(NamedTuple):
    """The particles, each of mass and volume 1."""

    x: Any
    v: Any
    C: Any
    """The velocity's gradient."""
    F: Any
    """The elastic part of the deformation."""
    packing: Any
    """The determinant of its plastic part."""


@cb.func
def stencil(x: Any, n: int) -> Any:
    """The first of the 3x3x3 nodes around a particle, its distance in cells, and their weights."""
    base = (x * n - 0.5).astype(cb.i32)
    d = x * n - base
    return base, d, np.array([0.5 * (1.5 - d) ** 2, 0.75 - (d - 1) ** 2, 0.5 * (d - 0.5) ** 2])


@cb.kernel
def to_grid(snow: Snow, momentum: cb.Array, mass: cb.Array) -> None:
    x, v, C, F, packing = snow
    p, n = cb.ABSOLUTE_POS, len(mass)
    U, trial, Vt = np.linalg.svd((np.eye(3) + DT * C[p]) @ F[p])
    s = np.clip(trial, *STRETCH)
    J = s.prod()
    F[p] = U @ np.diag(s) @ Vt
    packing[p] = np.clip(packing[p] * trial.prod() / J, 0.6, 20)

    hardness = np.exp(HARDENING * (1 - packing[p]))
    stress = hardness * (2 * MU * (F[p] - U @ Vt) @ F[p].T + LAMBDA * J * (J - 1) * np.eye(3))
    affine = C[p] / n - 4 * DT * n * stress
    base, d, w = stencil(x[p], n)
    for offset in OFFSETS:
        node, weight = tuple(base + offset), w[offset, AXES].prod()
        momentum[node] += weight * (v[p] + affine @ (offset - d))
        mass[node] += weight


@cb.kernel
def on_grid(momentum: cb.Array, mass: cb.Array, velocity: cb.Array) -> None:
    node = cb.grid_index()
    u = momentum[node] / max(mass[node], 1e-20) + DT * np.array(GRAVITY)
    place = np.array(node)
    into_wall = ((place < WALL) & (u < 0)) | ((place >= len(mass) - WALL) & (u > 0))
    velocity[node] = np.where(into_wall, 0, u)
    momentum[node] = mass[node] = 0


@cb.kernel
def to_particles(snow: Snow, velocity: cb.Array) -> None:
    p, n = cb.ABSOLUTE_POS, len(velocity)
    base, d, w = stencil(snow.x[p], n)
    v, B = np.zeros(3), np.zeros((3, 3))
    for offset in np.ndindex(3, 3, 3):
        share = w[offset, AXES].prod() * velocity[tuple(base + offset)]
        v += share
        B += np.outer(share, offset - d)
    snow.v[p], snow.C[p] = v, 4 * n * B
    snow.x[p] += DT * v


def snowballs(count: int) -> Snow:
    """Two balls in the unit cube, on their way to a glancing blow."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((count, 3))
    radii = 0.13 * np.cbrt(rng.random((count, 1)))
    side = np.where(np.arange(count) < count // 2, -1, 1)[:, None]
    x = (
        0.5
        + side * (0.15, 0.05, 0)
        + radii * directions / np.linalg.norm(directions, axis=1)[:, None]
    )
    fields = x, side * (-4, 0, 0), np.zeros((count, 3, 3)), [np.eye(3)] * count, np.ones(count)
    return Snow(*(np.array(field, np.float32) for field in fields))


def advance(snow: Snow, n: int, steps: int, device: str | cb.ComputeClient | None = None) -> Snow:
    """The particles after some steps on a grid of `n` cubed nodes."""
    snow = Snow(*(cb.asarray(field, device=device).copy() for field in snow))
    momentum, velocity = (cb.zeros((n, n, n, 3), device=device) for _ in range(2))
    mass = cb.zeros((n, n, n), device=device)
    for _ in range(steps):
        to_grid.forall(len(snow.x))(snow, momentum, mass)
        on_grid.forall(mass.shape)(momentum, mass, velocity)
        to_particles.forall(len(snow.x))(snow, velocity)
    return Snow(*(field.numpy() for field in snow))


def draw(snow: Snow, size: int) -> np.ndarray:
    """The view from the front. Each ball has its own tint, and is brighter where it is nearer."""
    tints = np.where(
        np.arange(len(snow.x))[:, None] < len(snow.x) // 2, (1, 0.9, 0.7), (0.7, 0.85, 1)
    )
    order = np.argsort(snow.x[:, 2])
    across, up, near = snow.x[order].T
    picture = np.full((size, size, 3), 16, np.uint8)
    rows, cols = (np.clip(t * size, 0, size - 1).astype(int) for t in (1 - up, across))
    picture[rows, cols] = tints[order] * np.clip(700 * near - 170, 60, 255)[:, None]
    return picture


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", default="snow.png")
    parser.add_argument("--particles", type=int, default=30_000)
    parser.add_argument("--grid", type=int, default=64)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--device")
    args = parser.parse_args(argv)
    if args.particles < 1 or args.steps < 0 or not 8 <= args.grid <= 96:
        parser.error("--particles must be positive, --steps at least 0, and --grid from 8 to 96")

    snow = advance(snowballs(args.particles), args.grid, args.steps, args.device)
    try:
        Image.fromarray(draw(snow, 400)).save(args.out)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {args.out}: {error}")
    print(f"wrote {args.out}, 400 x 400")


if __name__ == "__main__":
    main()
