"""Images and volumes: each problem's inputs, and the check of its result."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from benchmarks.harness import close_to
from benchmarks.workloads import Problem


def game_of_life(rng: Generator, shape: tuple[int, int]) -> Problem:
    board = rng.integers(0, 2, shape, np.uint8)
    block = sum(np.roll(board, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1))
    return (board,), close_to((block == 3) | (block == 4) & (board == 1))


def convolution(rng: Generator, shape: tuple[int, int]) -> Problem:
    from scipy import ndimage

    image, weights = rng.random(shape, np.float32), rng.random((7, 7), np.float32)
    expected = ndimage.correlate(image, weights, np.float64)[3:-3, 3:-3]
    return (image, weights), close_to(expected, rtol=1e-5)


def grey_levels(rng: Generator, shape: tuple[int, int]) -> Problem:
    image = rng.integers(0, 256, (*shape, 3), np.uint8)
    # A level is truncated, so rounding can move it by one.
    return (image,), close_to(np.floor((image * [0.299, 0.587, 0.114]).sum(-1)), atol=1)


def rotation(rng: Generator, shape: tuple[int, int]) -> Problem:
    """A turn about the middle, with bilinear interpolation."""
    from scipy import ndimage

    image, angle = rng.integers(0, 256, (*shape, 3), np.uint8), 0.3
    expected = ndimage.rotate(image, np.degrees(angle), (0, 1), False, np.float64, order=1)
    return (image, angle), close_to(expected, atol=1.001)


def volume_rendering(rng: Generator, side: int, size: int) -> Problem:
    """Slanted rays march through a cube of fog, until they leave it or little light is left."""
    from scipy import ndimage

    volume = rng.random((side,) * 3, np.float32) * np.float32(8 / side)
    y, x = np.indices((size, size)) * (side / 2 / size)
    light, through = np.zeros((size, size)), np.ones((size, size))
    for step in range(side - 1):
        at = [np.full_like(x, 0.9 * step), y + 0.3 * step, x + 0.4 * step]
        density = ndimage.map_coordinates(volume, at, np.float64, order=1) * (through >= 0.05)
        light, through = light + through * density * step / side, through * (1 - density)
    # Rounding decides at which step a few rays stop.
    return (volume, size), close_to(light, atol=0.5 / side)
