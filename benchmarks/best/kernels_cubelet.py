"""The kernels in Cubelet, written plainly. They have `fastmath`, as their peers do."""

import math

import numpy as np

import cubelet as cb
from benchmarks.best.kernels import FAR, FORCING, OCTAVES, TAPS
from benchmarks.workloads.in_cubelet import accelerate
from benchmarks.workloads.program import Program

kernel = cb.kernel(fastmath=True)


def launched(kernel, axes=slice(None)):
    """The workload that runs `kernel` with a unit for each index of those axes of its output."""

    def workload(*inputs):
        out = np.zeros_like(inputs[-1])
        return Program(out, (kernel.forall(out.shape[axes]), *inputs[:-1], out))

    return workload


@kernel
def escape_times(left: cb.f32, top: cb.f32, spacing: cb.f32, limit, counts):
    row, col = cb.grid_index()
    cx, cy = left + col * spacing, top - row * spacing
    x, y, steps = 0.0, 0.0, 0
    while steps < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        steps += 1
    counts[row, col] = steps


def normal_cdf(x):
    """Formula 26.2.17 of Abramowitz and Stegun, which the peers use too."""
    t = 1 / (1 + 0.2316419 * abs(x))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    tail = 0.39894228 * math.exp(-0.5 * x * x) * t * series
    return 1 - tail if x > 0 else tail


@kernel
def price_options(spot, strike, years, rate, volatility, prices):
    i = cb.ABSOLUTE_POS
    spread = volatility * math.sqrt(years[i])
    d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
    discounted = strike[i] * math.exp(-rate * years[i])
    call = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    prices[0, i] = call
    prices[1, i] = call - spot[i] + discounted


@kernel
def blur_row(image, weights, out, width: cb.Comptime[int]):
    """A cube blurs one row, down and then across, as each task of the peers does."""
    y, line = cb.CUBE_POS, cb.shared(cb.f32, width + TAPS - 1)
    for x in range(cb.UNIT_POS, width + TAPS - 1, cb.CUBE_DIM):
        total = 0.0
        for k in range(TAPS):
            total += weights[k] * image[y + k, x]
        line[x] = total
    cb.sync_cube()
    for x in range(cb.UNIT_POS, width, cb.CUBE_DIM):
        total = 0.0
        for k in range(TAPS):
            total += weights[k] * line[x + k]
        out[y, x] = total


def blur(image, weights, out):
    out = np.zeros_like(out)
    return Program(out, (blur_row[len(out), 32], image, weights, out, out.shape[1]))


@kernel
def multiply_rows(starts, columns, values, x, out):
    row = cb.ABSOLUTE_POS
    total = 0.0
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    out[row] = total


@kernel
def star(grid, weights, out):
    i, j, k = cb.grid_index()
    z, y, x = i + 3, j + 3, k + 3
    total = weights[0] * grid[z, y, x]
    for r in range(1, 4):
        ring = grid[z, y, x - r] + grid[z, y, x + r] + grid[z, y - r, x] + grid[z, y + r, x]
        total += weights[r] * (ring + grid[z - r, y, x] + grid[z + r, y, x])
    out[i, j, k] = total


def gradient(table, i, j, k, u, v, w):
    h = table[table[table[i] + j] + k] & 15
    a = u if h < 8 else v
    b = v if h < 4 else u if h == 12 or h == 14 else w
    return (-a if h & 1 else a) + (-b if h & 2 else b)


def blend(t, a, b):
    return a + t * t * t * (t * (6 * t - 15) + 10) * (b - a)


def noise(table, x, y, z):
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    u, v, w = x - i, y - j, z - k
    i, j, k = i & 255, j & 255, k & 255

    def edge(dj, dk):
        near = gradient(table, i, j + dj, k + dk, u, v - dj, w - dk)
        return blend(u, near, gradient(table, i + 1, j + dj, k + dk, u - 1, v - dj, w - dk))

    return blend(w, blend(v, edge(0, 0), edge(1, 0)), blend(v, edge(0, 1), edge(1, 1)))


@kernel
def octaves(table, spacing, depth, out):
    row, col = cb.grid_index()
    total, scale = 0.0, 1.0
    for _ in range(OCTAVES):
        total += noise(table, col * spacing * scale, row * spacing * scale, depth * scale) / scale
        scale *= 2
    out[row, col] = total


def lorenz(x):
    return [(x[(v + 1) % 8] - x[v - 2]) * x[v - 1] - x[v] + FORCING for v in range(8)]


@kernel
def integrate(start, dt, steps, out):
    i = cb.ABSOLUTE_POS
    x = [start[v, i] for v in range(8)]
    for _ in range(steps):
        k1 = lorenz(x)
        k2 = lorenz([x[v] + dt / 2 * k1[v] for v in range(8)])
        k3 = lorenz([x[v] + dt / 2 * k2[v] for v in range(8)])
        k4 = lorenz([x[v] + dt * k3[v] for v in range(8)])
        x = [x[v] + dt / 6 * (k1[v] + 2 * k2[v] + 2 * k3[v] + k4[v]) for v in range(8)]
    for v in range(8):
        out[v, i] = x[v]


@kernel
def sharpen_bytes(image, out):
    y, x, channel = cb.grid_index()
    block = 0
    for dy in range(3):
        for dx in range(3):
            block += image[y + dy, x + dx, channel]
    out[y, x, channel] = min(max(10 * int(image[y + 1, x + 1, channel]) - block, 0), 255)


def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def distance_to(triangle, ray):
    """The test of Möller and Trumbore, for a ray from the origin."""
    offset = [-triangle[0, d] for d in range(3)]
    side1 = [triangle[1, d] + offset[d] for d in range(3)]
    side2 = [triangle[2, d] + offset[d] for d in range(3)]
    p, q = cross(ray, side2), cross(offset, side1)
    scale = 1 / dot(side1, p)
    u, v, distance = dot(offset, p) * scale, dot(ray, q) * scale, dot(side2, q) * scale
    return distance if u >= 0 and v >= 0 and u + v <= 1 and distance > 0 else FAR


@kernel
def traverse(boxes, links, triangles, out):
    row, col = cb.grid_index()
    ray = (col + 0.5) / len(out) - 0.5, (row + 0.5) / len(out) - 0.5, 1.0
    inverse = [1 / component for component in ray]
    stack = cb.local(cb.i32, 32)
    stack[0], depth, nearest = 0, 1, FAR
    while depth > 0:
        depth -= 1
        node = stack[depth]
        enter, leave = 0.0, nearest
        for d in range(3):
            low, high = boxes[node, 0, d] * inverse[d], boxes[node, 1, d] * inverse[d]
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


LAST = slice(-1, None)
mandelbrot = launched(escape_times)
black_scholes = launched(price_options, LAST)
n_body = launched(kernel(accelerate.__wrapped__), LAST)
csr_product = launched(multiply_rows)
stencil = launched(star)
perlin_noise = launched(octaves)
runge_kutta = launched(integrate, LAST)
sharpen = launched(sharpen_bytes)
bvh_traversal = launched(traverse)
