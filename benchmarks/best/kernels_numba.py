"""The kernels in Numba. Only their first calls are timed, so they are not held to `float32`."""

import math

import numpy as np
from numba import prange

from benchmarks.best.kernels import FAR, FORCING, OCTAVES, TAPS
from benchmarks.workloads import jit as decorators
from benchmarks.workloads.program import Program

jit, parallel = decorators.jit(fastmath=True), decorators.parallel(fastmath=True)


def called(function):
    def workload(*inputs):
        out = np.zeros_like(inputs[-1])
        return Program(out, (function, *inputs[:-1], out))

    return workload


@called
@parallel
def mandelbrot(left, top, spacing, limit, counts):
    for row in prange(counts.shape[0]):
        for col in range(counts.shape[1]):
            c, z, steps = complex(left + col * spacing, top - row * spacing), 0j, 0
            while steps < limit and z.real**2 + z.imag**2 <= 4:
                z, steps = z * z + c, steps + 1
            counts[row, col] = steps


@called
@parallel
def black_scholes(spot, strike, years, rate, volatility, prices):
    for i in prange(len(spot)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        twice = spot[i] * math.erfc(-d1 / 2**0.5) - discounted * math.erfc((spread - d1) / 2**0.5)
        prices[0, i], prices[1, i] = twice / 2, twice / 2 - spot[i] + discounted


@called
@parallel
def n_body(x, y, z, mass, softening, out):
    for i in prange(len(mass)):
        ax, ay, az = 0.0, 0.0, 0.0
        for j in range(len(mass)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            pull = mass[j] / math.sqrt(dx * dx + dy * dy + dz * dz + softening) ** 3
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[0, i], out[1, i], out[2, i] = ax, ay, az


@called
@parallel
def blur(image, weights, out):
    across = np.empty((len(image), out.shape[1]), np.float32)
    for y in prange(len(across)):
        for x in range(out.shape[1]):
            total = 0.0
            for k in range(TAPS):
                total += weights[k] * image[y, x + k]
            across[y, x] = total
    for y in prange(len(out)):
        for x in range(out.shape[1]):
            total = 0.0
            for k in range(TAPS):
                total += weights[k] * across[y + k, x]
            out[y, x] = total


@called
@parallel
def stencil(grid, weights, out):
    for z in prange(3, grid.shape[0] - 3):
        for y in range(3, grid.shape[1] - 3):
            for x in range(3, grid.shape[2] - 3):
                total = weights[0] * grid[z, y, x]
                for r in range(1, 4):
                    ring = grid[z, y, x - r] + grid[z, y, x + r] + grid[z, y - r, x]
                    ring += grid[z, y + r, x] + grid[z - r, y, x] + grid[z + r, y, x]
                    total += weights[r] * ring
                out[z - 3, y - 3, x - 3] = total


@jit
def gradient(table, i, j, k, u, v, w):
    h = table[table[table[i] + j] + k] & 15
    a = u if h < 8 else v
    b = v if h < 4 else u if h == 12 or h == 14 else w
    return (-a if h & 1 else a) + (-b if h & 2 else b)


@jit
def blend(t, a, b):
    return a + t * t * t * (t * (6 * t - 15) + 10) * (b - a)


@jit
def noise(table, x, y, z):
    i, j, k = math.floor(x) & 255, math.floor(y) & 255, math.floor(z) & 255
    u, v, w = x % 1, y % 1, z % 1

    def edge(dj, dk):
        near = gradient(table, i, j + dj, k + dk, u, v - dj, w - dk)
        return blend(u, near, gradient(table, i + 1, j + dj, k + dk, u - 1, v - dj, w - dk))

    return blend(w, blend(v, edge(0, 0), edge(1, 0)), blend(v, edge(0, 1), edge(1, 1)))


@called
@parallel
def perlin_noise(table, spacing, depth, out):
    for row in prange(out.shape[0]):
        for col in range(out.shape[1]):
            for octave in range(OCTAVES):
                scale = 2.0**octave
                x, y = col * spacing * scale, row * spacing * scale
                out[row, col] += noise(table, x, y, depth * scale) / scale


@jit
def lorenz(x, previous, reach, out):
    """The slope at `x + reach * previous`."""

    def at(v):
        return x[v % 8] + reach * previous[v % 8]

    for v in range(8):
        out[v] = (at(v + 1) - at(v - 2)) * at(v - 1) - at(v) + FORCING


@called
@parallel
def runge_kutta(start, dt, steps, out):
    for i in prange(out.shape[1]):
        x, k = start[:, i].copy(), np.empty((4, 8))
        for _ in range(steps):
            lorenz(x, x, 0.0, k[0])
            lorenz(x, k[0], dt / 2, k[1])
            lorenz(x, k[1], dt / 2, k[2])
            lorenz(x, k[2], dt, k[3])
            for v in range(8):
                x[v] += dt / 6 * (k[0, v] + 2 * k[1, v] + 2 * k[2, v] + k[3, v])
        for v in range(8):
            out[v, i] = x[v]


@called
@parallel
def sharpen(image, out):
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            for channel in range(3):
                sharp = 10 * np.int64(image[y + 1, x + 1, channel])
                for dy in range(3):
                    for dx in range(3):
                        sharp -= image[y + dy, x + dx, channel]
                out[y, x, channel] = min(max(sharp, 0), 255)


@jit
def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit
def distance_to(triangle, ray):
    x, y, z = -float(triangle[0, 0]), -float(triangle[0, 1]), -float(triangle[0, 2])
    side1 = triangle[1, 0] + x, triangle[1, 1] + y, triangle[1, 2] + z
    side2 = triangle[2, 0] + x, triangle[2, 1] + y, triangle[2, 2] + z
    p, q = cross(ray, side2), cross((x, y, z), side1)
    scale = 1 / dot(side1, p)
    u, v, distance = dot((x, y, z), p) * scale, dot(ray, q) * scale, dot(side2, q) * scale
    return distance if u >= 0 and v >= 0 and u + v <= 1 and distance > 0 else FAR


@called
@parallel
def bvh_traversal(boxes, links, triangles, out):
    for row in prange(len(out)):
        stack = np.empty(32, np.int32)
        for col in range(len(out)):
            ray = (col + 0.5) / len(out) - 0.5, (row + 0.5) / len(out) - 0.5, 1.0
            stack[0], depth, nearest = 0, 1, FAR
            while depth > 0:
                depth -= 1
                node = stack[depth]
                enter, leave = 0.0, nearest
                for d in range(3):
                    low, high = boxes[node, 0, d] / ray[d], boxes[node, 1, d] / ray[d]
                    enter, leave = max(enter, min(low, high)), min(leave, max(low, high))
                if enter <= leave:
                    first, count = links[node, 0], links[node, 1]
                    if count == 0:
                        backward = 1 if ray[links[node, 2]] < 0 else 0
                        stack[depth], stack[depth + 1] = first + 1 - backward, first + backward
                        depth += 2
                    for t in range(first, first + count):
                        nearest = min(nearest, distance_to(triangles[t], ray))
            out[row, col] = nearest
