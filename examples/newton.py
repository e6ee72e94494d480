"""Draw the basins of Newton's method for z**3 = 1: python examples/newton.py OUT.png"""

import argparse

import numpy as np
from PIL import Image

import cubelet as cb

CORNER, SIDE, TOLERANCE = -1.5 + 1.5j, 3.0, 1e-4


@cb.kernel
def newton(roots: cb.Array[cb.c64], counts: cb.Array[cb.i32], limit: int) -> None:
    row, col = cb.grid_index()
    z = CORNER + complex(col + 0.5, -row - 0.5) * (SIDE / len(roots))
    steps = 0
    while steps < limit and abs(z**3 - 1) > TOLERANCE:
        z -= (z**3 - 1) / (3 * z**2)
        steps += 1
    roots[row, col], counts[row, col] = z, steps


def fractal(
    size: int, limit: int, device: str | cb.ComputeClient | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of a square, where the method ends, and after how many steps."""
    roots, counts = (cb.empty((size, size), dtype, device=device) for dtype in (cb.c64, cb.i32))
    newton.forall(roots.shape)(roots, counts, limit)
    return roots.numpy(), counts.numpy()


def colour(roots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One hue for each root, which darkens with the number of steps."""
    hues = np.array([(250, 190, 40), (50, 150, 250), (235, 70, 110)])
    which = np.rint(np.angle(np.nan_to_num(roots)) * 3 / (2 * np.pi)).astype(int) % 3
    return (hues[which] * 0.92 ** counts[..., None]).astype(np.uint8)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", default="newton.png")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device")
    args = parser.parse_args(argv)
    if min(args.size, args.steps) < 1:
        parser.error("--size and --steps must be at least 1")

    picture = colour(*fractal(args.size, args.steps, args.device))
    try:
        Image.fromarray(picture).save(args.out)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {args.out}: {error}")
    print(f"wrote {args.out}, {args.size} x {args.size}")


if __name__ == "__main__":
    main()
