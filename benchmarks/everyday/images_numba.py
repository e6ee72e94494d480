"""The programs of `images`, in Numba."""

import math

import numpy as np
from numba import prange

from benchmarks.workloads.jit import jit, parallel
from benchmarks.workloads.program import Program


@parallel
def live(board, out):
    height, width = board.shape
    for y in prange(height):
        for x in range(width):
            neighbours = 0
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    if dy != 0 or dx != 0:
                        neighbours += board[(y + dy) % height, (x + dx) % width]
            out[y, x] = 1 if neighbours == 3 or (neighbours == 2 and board[y, x] == 1) else 0


def game_of_life(board):
    out = np.empty_like(board)
    return Program(out, (live, board, out))


@parallel
def correlate(image, weights, out):
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            total = np.float32(0)
            for dy in range(weights.shape[0]):
                for dx in range(weights.shape[1]):
                    total += weights[dy, dx] * image[y + dy, x + dx]
            out[y, x] = total


def convolution(image, weights):
    out = np.empty(np.subtract(image.shape, weights.shape) + 1, image.dtype)
    return Program(out, (correlate, image, weights, out))


@parallel
def luminance(image, out):
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = 0.299 * image[y, x, 0] + 0.587 * image[y, x, 1] + 0.114 * image[y, x, 2]


def grey_levels(image):
    out = np.empty(image.shape[:2], np.uint8)
    return Program(out, (luminance, image, out))


@jit
def lerp(a, b, t):
    return a * (1 - t) + b * t


@parallel
def rotate(image, cos, sin, out):
    height, width, channels = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    for y in prange(height):
        for x in range(width):
            v = middle_y + cos * (y - middle_y) + sin * (x - middle_x)
            u = middle_x - sin * (y - middle_y) + cos * (x - middle_x)
            if 0 <= v < height - 1 and 0 <= u < width - 1:
                i, j = int(v), int(u)
                for c in range(channels):
                    above = lerp(image[i, j, c], image[i, j + 1, c], u - j)
                    below = lerp(image[i + 1, j, c], image[i + 1, j + 1, c], u - j)
                    out[y, x, c] = lerp(above, below, v - i)


def rotation(image, angle):
    out = np.zeros_like(image)
    return Program(out, (rotate, image, math.cos(angle), math.sin(angle), out))


@jit(inline="always")
def trilinear(volume, z, y, x):
    i, j, k = int(z), int(y), int(x)
    w, v, u = z - i, y - j, x - k
    a = lerp(volume[i, j, k], volume[i, j, k + 1], u)
    b = lerp(volume[i, j + 1, k], volume[i, j + 1, k + 1], u)
    c = lerp(volume[i + 1, j, k], volume[i + 1, j, k + 1], u)
    d = lerp(volume[i + 1, j + 1, k], volume[i + 1, j + 1, k + 1], u)
    return lerp(lerp(a, b, v), lerp(c, d, v), w)


@parallel
def march(volume, out):
    side = len(volume)
    scale = side / 2 / len(out)
    for row in prange(out.shape[0]):
        for col in range(out.shape[1]):
            light, through = 0.0, 1.0
            for step in range(side - 1):
                y, x = row * scale + 0.3 * step, col * scale + 0.4 * step
                density = trilinear(volume, 0.9 * step, y, x)
                light += through * density * step / side
                through *= 1 - density
                if through < 0.05:
                    break
            out[row, col] = light


def volume_rendering(volume, size):
    out = np.empty((size, size), np.float32)
    return Program(out, (march, volume, out))
