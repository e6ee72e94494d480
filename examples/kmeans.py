"""Redraw a photograph from a few patches, by k-means: python examples/kmeans.py PHOTO OUT.png"""

import argparse
import math

import numpy as np
from PIL import Image, ImageOps

import cubelet as cb

SIDE = 8


@cb.kernel
def assign(points, centres, labels):
    i = cb.ABSOLUTE_POS
    best, least = 0, math.inf
    for k in range(len(centres)):
        distance = 0.0
        for d in range(points.shape[1]):
            distance += (points[i, d] - centres[k, d]) ** 2
        if distance < least:
            best, least = k, distance
    labels[i] = best


@cb.kernel
def accumulate(points, labels, sums, counts):
    i = cb.ABSOLUTE_POS
    k = labels[i]
    for d in range(points.shape[1]):
        sums[k, d] += points[i, d]  # Many units add to one element, and no update is lost.
    counts[k] += 1


def first_centres(points: np.ndarray, clusters: int) -> np.ndarray:
    """Points spread evenly through the list, so that every run gives the same answer."""
    return points[np.linspace(0, len(points) - 1, clusters).astype(int)]


def kmeans(points: np.ndarray, clusters: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's algorithm, on rows in any memory order: each point's label, and the centres."""
    centres, labels = first_centres(points, clusters), np.empty(len(points), np.int32)
    for _ in range(steps):
        sums, counts = np.zeros_like(centres), np.zeros(clusters, np.int64)
        assign.forall(len(points))(points, centres, labels)
        accumulate.forall(len(points))(points, labels, sums, counts)
        used = counts > 0  # A centre that has no points stays where it is.
        centres[used] = sums[used] / counts[used, None]
    return labels, centres


def read_patches(path: str) -> np.ndarray:
    """A picture's grey levels, as `(rows, columns, SIDE * SIDE)`. Partial patches are left out."""
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
    # Pillow's own conversion would clip 16 bits to 8.
    is_deep = picture.mode.startswith("I")
    grey = np.asarray(picture) // 257 if is_deep else np.asarray(picture.convert("L"))
    rows, cols = grey.shape[0] // SIDE, grey.shape[1] // SIDE
    patches = grey[: rows * SIDE, : cols * SIDE].reshape(rows, SIDE, cols, SIDE).swapaxes(1, 2)
    return patches.reshape(rows, cols, SIDE * SIDE).astype(np.float64)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("out")
    parser.add_argument("--clusters", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--order", choices=["C", "F"], default="C", help="the patches' layout")
    args = parser.parse_args(argv)
    if min(args.clusters, args.steps) < 1:
        parser.error("--clusters and --steps must be at least 1")
    try:
        patches = read_patches(args.photo)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        parser.error(f"cannot read {args.photo} as a picture: {error}")
    rows, cols, size = patches.shape
    if rows * cols < args.clusters:
        parser.error(f"{args.photo} has {rows * cols} patches, fewer than the clusters")

    points = np.asarray(patches.reshape(-1, size), order=args.order)
    labels, centres = kmeans(points, args.clusters, args.steps)

    redrawn = centres[labels].reshape(rows, cols, SIDE, SIDE).swapaxes(1, 2)
    try:
        Image.fromarray(redrawn.reshape(rows * SIDE, -1).round().astype(np.uint8)).save(args.out)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {args.out}: {error}")
    print(f"wrote {args.out}: {len(points):,} patches, drawn with {args.clusters}")


if __name__ == "__main__":
    main()
