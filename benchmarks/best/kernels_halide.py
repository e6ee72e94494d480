"""The kernels that suit Halide, with schedules written by hand.

Halide numbers axes from the innermost, so `image[x, y]` is NumPy's `image[y, x]`.
"""

import halide as hl
import numpy as np

from benchmarks import settings
from benchmarks.best.kernels import TAPS
from benchmarks.best.native import fastest
from benchmarks.workloads.program import Program

HASWELL = "x86-64-linux-sse41-avx-f16c-fma-avx2"
TARGET = hl.Target(f"{HASWELL if settings.haswell() else 'host'}-no_asserts-no_bounds_query")
LANES = TARGET.natural_vector_size(hl.Float(32))
x, y, z, strip = hl.Var("x"), hl.Var("y"), hl.Var("z"), hl.Var("strip")


def compiled(func, out):
    out = np.zeros_like(out)
    return Program(out, (func.compile_to_callable([], TARGET), hl.Buffer(out)))


def blur(image, weights, out):
    source = hl.Buffer(image)

    def scheduled(lanes):
        down, across = hl.Func(), hl.Func()
        down[x, y] = sum(hl.f32(float(weights[k])) * source[x, y + k] for k in range(TAPS))
        across[x, y] = sum(hl.f32(float(weights[k])) * down[x + k, y] for k in range(TAPS))
        across.split(y, strip, y, 32).parallel(strip).vectorize(x, lanes)
        down.store_at(across, strip).compute_at(across, y).vectorize(x, lanes)
        return compiled(across, out)

    return fastest([scheduled(LANES), scheduled(4 * LANES)])


def stencil(grid, weights, out):
    source = hl.Buffer(grid)

    def pair(dx, dy, dz):
        before = source[x + (3 - dx), y + (3 - dy), z + (3 - dz)]
        return before + source[x + (3 + dx), y + (3 + dy), z + (3 + dz)]

    def scheduled(rows):
        star = hl.Func()
        star[x, y, z] = hl.f32(float(weights[0])) * source[x + 3, y + 3, z + 3] + sum(
            hl.f32(float(weights[r])) * (pair(r, 0, 0) + pair(0, r, 0) + pair(0, 0, r))
            for r in (1, 2, 3)
        )
        lane, row = hl.Var(), hl.Var()
        star.tile(x, y, lane, row, LANES, rows).vectorize(lane).unroll(row).parallel(z, 4)
        return compiled(star, out)

    return fastest([scheduled(1), scheduled(4)])


def sharpen(image, out):
    # As rows of bytes, where a pixel's neighbour is three further on.
    source, sharp = hl.Buffer(image.reshape(len(image), -1)), hl.Func()
    block = sum(hl.i16(source[x + 3 * dx, y + dy]) for dy in range(3) for dx in range(3))
    sharp[x, y] = hl.u8_sat(10 * hl.i16(source[x + 3, y + 1]) - block)
    sharp.vectorize(x, 4 * LANES).parallel(y, 32)
    program = compiled(sharp, out.reshape(len(out), -1))
    program.result = program.result.reshape(out.shape)
    return program
