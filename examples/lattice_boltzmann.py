"""Draw the vortices behind a cylinder: python examples/lattice_boltzmann.py OUT.png

The method is lattice Boltzmann, with nine velocities in each cell and one relaxation time.
"""

import argparse

import numpy as np
from PIL import Image

import cubelet as cb

# The nine velocities, their weights, and the index of each one's reverse.
C = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
W = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, np.float32)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]
INFLOW, REYNOLDS = (0.1, 0.0), 150


@cb.func
def equilibrium(density: float, u: np.ndarray) -> np.ndarray:
    cu = C @ u
    return W * density * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u @ u))


@cb.kernel
def step(before: cb.Array[cb.f32], after: cb.Array[cb.f32], solid: cb.Array, omega: float) -> None:
    y, x = cb.grid_index()
    height, width = solid.shape
    f = np.array([before[q, (y - cy) % height, (x - cx) % width] for q, (cx, cy) in enumerate(C)])
    if solid[y, x]:
        after[:, y, x] = f[OPPOSITE]
    elif x == 0:
        after[:, y, x] = equilibrium(1, np.array(INFLOW))
    else:
        density = f.sum()
        after[:, y, x] = f + omega * (equilibrium(density, f @ C / density) - f)


def channel(height: int, width: int) -> tuple[np.ndarray, np.ndarray, float]:
    """A uniform flow, a cylinder in it, and the rate of relaxation."""
    y, x = np.ogrid[:height, :width]
    radius = height / 10
    solid = np.hypot(y - height / 2, x - width / 5) < radius
    # The flow starts at a slant. A symmetric wake would stay so for long, and shed no vortices.
    slanted = equilibrium(1, np.array([INFLOW[0], INFLOW[0] / 4]))
    f = np.tile(slanted[:, None, None], (1, height, width))
    viscosity = max(INFLOW[0] * 2 * radius / REYNOLDS, 0.015)  # Any less is unstable.
    return f.astype(np.float32), solid, 1 / (3 * viscosity + 0.5)


def flow(
    height: int, width: int, steps: int, device: str | cb.ComputeClient | None = None
) -> np.ndarray:
    """The populations after some steps, of shape `(9, height, width)`."""
    start, solid, omega = channel(height, width)
    f, spare = cb.asarray(start, device=device), cb.empty(start.shape, device=device)
    mask = cb.asarray(solid, device=device)
    for _ in range(steps):
        step.forall(solid.shape)(f, spare, mask, omega)
        f, spare = spare, f
    return f.numpy()


def colour(f: np.ndarray) -> np.ndarray:
    """Clockwise vorticity in red and the other in blue, with the cylinder in grey."""
    u, v = np.tensordot(C.T, f, 1) / f.sum(axis=0)
    curl = np.gradient(v, axis=1) - np.gradient(u, axis=0)
    curl[:, -2:] = 0  # The outlet wraps round to the inlet, which is no real vortex.
    spin = np.tanh(curl * len(curl) / INFLOW[0] / 15)[..., None]
    rgb = 255 - abs(spin) * np.where(spin > 0, (40, 215, 215), (225, 165, 40))
    rgb[channel(*curl.shape)[1]] = 90
    return rgb.astype(np.uint8)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", default="vortices.png")
    parser.add_argument("--height", type=int, default=160, help="the width is four times this")
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--device")
    args = parser.parse_args(argv)
    if args.height < 2 or args.steps < 0:
        parser.error("--height must be at least 2, and --steps at least 0")

    picture = colour(flow(args.height, 4 * args.height, args.steps, args.device))
    try:
        Image.fromarray(picture).save(args.out)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {args.out}: {error}")
    print(f"wrote {args.out}, {4 * args.height} x {args.height}")


if __name__ == "__main__":
    main()
