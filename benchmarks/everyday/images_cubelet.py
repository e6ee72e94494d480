"""The programs of `images`, in Cubelet."""

import math

import numpy as np

import cubelet as cb
from benchmarks.workloads.program import Program, kernel


@kernel
def live(board, out):
    y, x = cb.grid_index()
    height, width = board.shape
    neighbours = 0
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            if dy != 0 or dx != 0:
                neighbours += board[(y + dy) % height, (x + dx) % width]
    out[y, x] = 1 if neighbours == 3 or (neighbours == 2 and board[y, x] == 1) else 0


def game_of_life(board):
    out = np.empty_like(board)
    return Program(out, (live.forall(board.shape), board, out))


@kernel
def correlate(image, weights, out):
    y, x = cb.grid_index()
    total = 0.0
    for dy in range(weights.shape[0]):
        for dx in range(weights.shape[1]):
            total += weights[dy, dx] * image[y + dy, x + dx]
    out[y, x] = total


def convolution(image, weights):
    out = np.empty(np.subtract(image.shape, weights.shape) + 1, image.dtype)
    return Program(out, (correlate.forall(out.shape), image, weights, out))


@kernel
def luminance(image, out):
    y, x = cb.grid_index()
    out[y, x] = 0.299 * image[y, x, 0] + 0.587 * image[y, x, 1] + 0.114 * image[y, x, 2]


def grey_levels(image):
    out = np.empty(image.shape[:2], np.uint8)
    return Program(out, (luminance.forall(out.shape), image, out))


def lerp(a, b, t):
    return a * (1 - t) + b * t


@kernel
def rotate(image, cos, sin, out):
    y, x = cb.grid_index()
    height, width, channels = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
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
    turn = (rotate.forall(image.shape[:2]), image, math.cos(angle), math.sin(angle), out)
    return Program(out, turn)


def trilinear(volume, z, y, x):
    i, j, k = int(z), int(y), int(x)
    w, v, u = z - i, y - j, x - k
    a = lerp(volume[i, j, k], volume[i, j, k + 1], u)
    b = lerp(volume[i, j + 1, k], volume[i, j + 1, k + 1], u)
    c = lerp(volume[i + 1, j, k], volume[i + 1, j, k + 1], u)
    d = lerp(volume[i + 1, j + 1, k], volume[i + 1, j + 1, k + 1], u)
    return lerp(lerp(a, b, v), lerp(c, d, v), w)


@kernel
def march(volume, out):
    row, col = cb.grid_index()
    side = len(volume)
    scale = side / 2 / len(out)
    light, through = 0.0, 1.0
    for step in range(side - 1):
        density = trilinear(volume, 0.9 * step, row * scale + 0.3 * step, col * scale + 0.4 * step)
        light += through * density * step / side
        through *= 1 - density
        if through < 0.05:
            break
    out[row, col] = light


def volume_rendering(volume, size):
    out = np.empty((size, size), np.float32)
    return Program(out, (march.forall(out.shape), volume, out))
