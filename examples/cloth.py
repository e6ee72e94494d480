"""Recover a cloth's stiffness from its motion: python examples/cloth.py loss.png

A square of springs hangs from two corners. Its threads along each direction, and its diagonals,
have a stiffness each. Gradient descent through the whole simulation, which updates its arrays in
place, finds the three from a few frames of the motion. Needs Matplotlib.
"""

import argparse
import math
from typing import NamedTuple

import numpy as np

import cubelet as cb

STEP, GRAVITY, DRAG = 0.004, (0.0, 0.0, -9.8), 0.5
TRUE_STIFFNESS = np.array([9000.0, 4000.0, 1500.0], np.float32)
NAMES = ("warp", "weft", "shear")


class Cloth(NamedTuple):
    """The first two fields have a row for each particle, and the rest one for each spring."""

    start: cb.DeviceArray
    is_free: cb.DeviceArray
    ends: cb.DeviceArray
    kind: cb.DeviceArray
    rest: cb.DeviceArray


def make_cloth(side: int) -> Cloth:
    number = np.arange(side * side, dtype=np.int32).reshape(side, side)
    start = np.zeros((side * side, 3), np.float32)
    start[:, :2] = np.argwhere(number >= 0) / (side - 1)
    pairs = [
        (number[1:], number[:-1]),
        (number[:, 1:], number[:, :-1]),
        (number[1:, 1:], number[:-1, :-1]),
        (number[1:, :-1], number[:-1, 1:]),
    ]
    ends = np.concatenate([np.stack([a.ravel(), b.ravel()], axis=1) for a, b in pairs])
    kind = np.repeat(np.array([0, 1, 2, 2], np.int32), [a.size for a, _ in pairs])
    rest = np.linalg.norm(start[ends[:, 0]] - start[ends[:, 1]], axis=1)
    is_free = np.ones(side * side, np.float32)
    is_free[[0, side - 1]] = 0
    return Cloth(*[cb.asarray(x).copy() for x in (start, is_free, ends, kind, rest)])


@cb.kernel
def pull(x, v, cloth, stiffness):
    spring = cb.ABSOLUTE_POS
    a, b = cloth.ends[spring]
    gap = x[b] - x[a]
    stretch = 1 - cloth.rest[spring] / np.linalg.norm(gap)
    impulse = STEP * stiffness[cloth.kind[spring]] * stretch * gap
    v[a] += impulse  # Several springs pull on each particle, and no update is lost.
    v[b] -= impulse


@cb.kernel
def drift(x, v, is_free):
    i = cb.ABSOLUTE_POS
    v[i] = is_free[i] * (v[i] + STEP * (np.array(GRAVITY) - DRAG * v[i]))
    x[i] += STEP * v[i]


@cb.checkpoint
def advance(x, v, cloth, stiffness, steps):
    for _ in range(steps):
        pull.forall(len(cloth.ends))(x, v, cloth, stiffness)
        drift.forall(len(x))(x, v, cloth.is_free)


def film(cloth: Cloth, stiffness, frames: int = 8, steps: int = 25) -> cb.DeviceArray:
    """The positions after each run of `steps` steps."""
    x, v = cloth.start.copy(), cb.zeros_like(cloth.start)
    positions = cb.empty((frames, *x.shape))
    for frame in range(frames):
        advance(x, v, cloth, stiffness, steps)
        positions[frame] = x
    return positions


def recover(side: int, iterations: int) -> tuple[np.ndarray, list[float]]:
    """The fitted stiffness, and each loss. Adam steps in logarithms, to keep it positive."""
    cloth = make_cloth(side)
    observed = film(cloth, cb.asarray(TRUE_STIFFNESS))

    @cb.value_and_grad
    def loss(stiffness):
        return cb.mean((film(cloth, stiffness) - observed) ** 2)

    stiffness = np.full(3, 3000, np.float32)
    mean, square, losses = np.zeros(3), np.zeros(3), []
    for step in range(1, iterations + 1):
        value, gradient = loss(stiffness)
        # The chain rule gives the slope of the loss's square root, by the stiffness's logarithm.
        gradient *= stiffness / (2 * math.sqrt(value + 1e-30))
        mean, square = 0.7 * mean + 0.3 * gradient, 0.9 * square + 0.1 * gradient**2
        rate = 0.2 * 0.01 ** (step / iterations)
        stiffness *= np.exp(-rate * mean / np.sqrt(square / (1 - 0.9**step) + 1e-30))
        losses.append(float(value))
    return stiffness, losses


def main(argv: list[str] | None = None) -> None:
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", help="where to draw the loss, as .png, .svg or .pdf")
    parser.add_argument("--side", type=int, default=12, help="particles along each edge")
    parser.add_argument("--iterations", type=int, default=100)
    args = parser.parse_args(argv)
    if args.side < 2 or args.iterations < 1:
        parser.error("--side must be at least 2, and --iterations at least 1")

    stiffness, losses = recover(args.side, args.iterations)
    for name, found, true in zip(NAMES, stiffness, TRUE_STIFFNESS, strict=True):
        print(f"{name}: {found:.0f}, truly {true:.0f}")

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="iteration", ylabel="mean squared error in position")
    axes.semilogy(losses)
    try:
        figure.savefig(args.plot)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {args.plot}: {error}")
    print(f"wrote {args.plot}")


if __name__ == "__main__":
    main()
