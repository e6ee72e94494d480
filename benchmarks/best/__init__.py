"""Kernels written plainly in Cubelet, beside the fastest of ISPC, C with intrinsics and Halide."""

from __future__ import annotations

from collections.abc import Sequence

from benchmarks.best import kernels, native
from benchmarks.harness import Group, Result, Row, Verdict, floor_verdict, mean_verdict
from benchmarks.workloads import Race

# fmt: off
RACES = [
    Race("best_mandelbrot", "Mandelbrot 1024², 256 steps", kernels.mandelbrot, (1024,), (88,)),
    Race("best_black_scholes", "Black-Scholes, 1M options",
         kernels.black_scholes, (1 << 20,), (70,)),
    Race("best_n_body", "N-body forces, 4,096 bodies", kernels.n_body, (4096,), (70,)),
    Race("best_blur", "Separable blur of 9 taps, 1080p `f32`", kernels.blur, (1080, 1920), (9, 70)),
    Race("best_csr", "CSR product, log-normal rows", kernels.csr_product, (1 << 17,), (70,)),
    Race("best_stencil", "3-D stencil of radius 3, 128x128x192",
         kernels.stencil, ((128, 128, 192),), ((3, 5, 41),)),
    Race("best_perlin", "Perlin noise 512², 4 octaves", kernels.perlin_noise, (512,), (70,)),
    Race("best_rk4", "RK4 of an 8-variable system in `f64`",
         kernels.runge_kutta, (4096, 100), (70, 5)),
    Race("best_sharpen", "3x3 sharpen of a 4K `(h, w, 3)` `u8` image",
         kernels.sharpen, (2160, 3840), (9, 41)),
    Race("best_bvh", "BVH traversal, ray by ray", kernels.bvh_traversal, (4096, 128), (64, 20)),
]
# fmt: on
NOT_IN_C = (kernels.perlin_noise,)
IN_HALIDE = (kernels.blur, kernels.stencil, kernels.sharpen)


def row(race: Race) -> Row:
    peers = {"ISPC": native.in_ispc}
    if race.problem not in NOT_IN_C:
        peers["C"] = native.in_c
    if race.problem in IN_HALIDE:
        peers["Halide"] = lambda race: race.workload("halide")
    return race.row(peers)


def summary(results: Sequence[Result]) -> list[Verdict]:
    return [
        *mean_verdict("1.0x the fastest peer in geometric mean", results, 1),
        *floor_verdict(results, 0.7),
    ]


GROUPS = [Group("best", "Beside ISPC, C intrinsics and Halide", [*map(row, RACES)], summary)]
