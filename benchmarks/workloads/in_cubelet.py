"""The kernel rows in Cubelet. Those that are also examples use the example's kernel."""

import math

import numpy as np

import cubelet as cb
from examples.histogram import BINS, BYTES_PER_CUBE, count_bytes
from examples.mandelbrot import SIDE, escape_times
from examples.matmul import TILE, tiled_matmul
from examples.softmax import UNITS, softmax_rows


def _as_written(kernel):
    return kernel


def without_checks(kernel):
    return cb.kernel(checked=False)(kernel.__wrapped__)


def launcher(launch, result, *args):
    def run():
        launch(*args)
        return result

    return run


def mandelbrot(size, limit, variant=_as_written):
    counts = np.empty((size, size), np.int32)
    return launcher(variant(escape_times).forall(counts.shape), counts, counts, SIDE / size, limit)


def normal_cdf(x):
    return 0.5 + 0.5 * math.erf(x * math.sqrt(0.5))


@cb.kernel
def price_options(spot, strike, years, rate, volatility, prices):
    i = cb.ABSOLUTE_POS
    spread = volatility * math.sqrt(years[i])
    d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
    discounted = strike[i] * math.exp(-rate * years[i])
    call = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    prices[0, i] = call
    prices[1, i] = call - spot[i] + discounted


def black_scholes(spot, strike, years, rate, volatility, variant=_as_written):
    prices = np.empty((2, len(spot)), np.float32)
    launch = variant(price_options).forall(len(spot))
    return launcher(launch, prices, spot, strike, years, rate, volatility, prices)


@cb.kernel
def accelerate(x, y, z, mass, softening, out):
    i = cb.ABSOLUTE_POS
    ax = ay = az = 0.0
    for j in range(len(mass)):
        dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
        inverse = cb.rsqrt(dx * dx + dy * dy + dz * dz + softening)
        pull = mass[j] * inverse**3
        ax += dx * pull
        ay += dy * pull
        az += dz * pull
    out[0, i], out[1, i], out[2, i] = ax, ay, az


def n_body(x, y, z, mass, softening, variant=_as_written):
    out = np.empty((3, len(mass)), np.float32)
    return launcher(variant(accelerate).forall(len(mass)), out, x, y, z, mass, softening, out)


@cb.kernel
def scale_and_add(a, x, y):
    i = cb.ABSOLUTE_POS
    y[i] = a * x[i] + y[i]


def saxpy(a, x, y, variant=_as_written):
    y = y.copy()
    return launcher(variant(scale_and_add).forall(len(x)), y, a, x, y)


@cb.kernel
def smooth(x, out):
    i, j = cb.grid_index()
    out[i, j] = 0.2 * (
        x[i, j + 1] + x[i + 1, j] + x[i + 1, j + 1] + x[i + 1, j + 2] + x[i + 2, j + 1]
    )


def stencil(x, variant=_as_written):
    out = np.empty_like(x[1:-1, 1:-1])
    return launcher(variant(smooth).forall(out.shape), out, x, out)


def matmul(a, b, variant=_as_written):
    out = np.empty_like(a)
    cubes = len(a) // TILE
    return launcher(variant(tiled_matmul)[(cubes, cubes), (TILE, TILE)], out, a, b, out)


@cb.kernel
def tiled_transpose(source, out):
    tile = cb.shared(cb.f32, (TILE, TILE + 1))
    x, y = cb.UNIT_POS_X, cb.UNIT_POS_Y
    left, top = cb.CUBE_POS_X * TILE, cb.CUBE_POS_Y * TILE
    tile[y, x] = source[top + y, left + x]
    cb.sync_cube()
    out[left + y, top + x] = tile[x, y]


def transpose(x, variant=_as_written):
    out = np.empty_like(x)
    cubes = len(x) // TILE
    return launcher(variant(tiled_transpose)[(cubes, cubes), (TILE, TILE)], out, x, out)


def histogram(data, variant=_as_written):
    launch = variant(count_bytes)[len(data) // BYTES_PER_CUBE, BINS]

    def run():
        counts = np.zeros(BINS, np.uint32)
        launch(data, counts)
        return counts

    return run


def _plane_for_each_row(kernel, x):
    return kernel[len(x) * cb.client("cpu").properties.plane_dim_max // UNITS, UNITS]


def softmax(x, variant=_as_written):
    out = np.empty_like(x)
    return launcher(_plane_for_each_row(variant(softmax_rows), x), out, x, out)


@cb.kernel
def normalize_rows(x, gain, shift, epsilon, out):
    row, cols = cb.CUBE_POS * (cb.CUBE_DIM // cb.PLANE_DIM) + cb.PLANE_POS, x.shape[1]
    total = 0.0
    for col in range(cb.UNIT_POS_PLANE, cols, cb.PLANE_DIM):
        total += x[row, col]
    mean = cb.plane_sum(total) / cols
    squares = 0.0
    for col in range(cb.UNIT_POS_PLANE, cols, cb.PLANE_DIM):
        squares += (x[row, col] - mean) ** 2
    scale = cb.rsqrt(cb.plane_sum(squares) / cols + epsilon)
    for col in range(cb.UNIT_POS_PLANE, cols, cb.PLANE_DIM):
        out[row, col] = (x[row, col] - mean) * scale * gain[col] + shift[col]


def layer_norm(x, gain, shift, epsilon, variant=_as_written):
    """It allocates its result in every call, because PyTorch's has no `out`."""
    launch = _plane_for_each_row(variant(normalize_rows), x)

    def run():
        out = np.empty_like(x)
        launch(x, gain, shift, epsilon, out)
        return out

    return run
