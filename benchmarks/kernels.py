"""Kernels on the CPU: each row's data, its reference in `float64`, its peers and its targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks import settings
from benchmarks.harness import (
    OURS,
    Case,
    Group,
    Result,
    Row,
    Target,
    Verdict,
    close_to,
    mean_verdict,
)
from benchmarks.workloads import Problem, contender, in_cubelet
from examples.mandelbrot import LEFT, SIDE, TOP

UNCHECKED = "Unchecked"
PEERS = {
    "Numba": "in_numba",
    "Warp": "in_warp",
    "PoCL": "in_pocl",
    "JAX": "in_jax",
    "PyTorch": "in_torch",
}
COOPERATING = ("matmul", "transpose", "histogram")


def mandelbrot(rng: np.random.Generator, size: int = 1024) -> Problem:
    limit = 256
    rows, cols = rng.integers(0, size, (2, 20_000))
    c = LEFT + cols * SIDE / size + 1j * (TOP - rows * SIDE / size)
    z, expected = np.zeros_like(c), np.zeros(len(c), int)
    for _ in range(limit):
        inside = abs(z) <= 2
        z = np.where(inside, z * z + c, z)
        expected += inside

    def check(counts: Any) -> None:
        # An orbit near the edge is chaotic, so rounding changes a few counts.
        wrong = np.mean(counts[rows, cols] != expected)
        assert wrong < 0.005, f"{wrong:.1%} of the sampled pixels differ"

    return (size, limit), check


def black_scholes(rng: np.random.Generator, count: int = 4 << 20, atol: float = 1e-4) -> Problem:
    from scipy.special import ndtr

    inputs = [
        rng.uniform(*span, count).astype(np.float32) for span in ((5, 30), (1, 100), (0.25, 10))
    ]
    spot, strike, years = (x.astype(np.float64) for x in inputs)
    rate, volatility = 0.02, 0.3
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * ndtr(d1) - discounted * ndtr(d1 - spread)
    return (*inputs, rate, volatility), close_to([call, call - spot + discounted], atol=atol)


def n_body(rng: np.random.Generator, count: int = 8192) -> Problem:
    bodies, softening = rng.random((4, count), np.float32), 0.01
    position, mass = bodies[:3].astype(np.float64), bodies[3]
    expected = np.empty_like(position)
    for i, here in enumerate(position.T):
        offset = position - here[:, None]
        square = np.einsum("kj,kj->j", offset, offset) + softening
        expected[:, i] = offset @ (mass / (square * np.sqrt(square)))
    return (*bodies, softening), close_to(expected, atol=1e-4 * abs(expected).max())


def saxpy(rng: np.random.Generator) -> Problem:
    x, y = rng.random((2, 64 << 20), np.float32)
    return (2.0, x, y), close_to(2.0 * x.astype(np.float64) + y, rtol=1e-6)


def stencil(rng: np.random.Generator) -> Problem:
    grid = rng.random((4096, 4096), np.float32)
    x = grid.astype(np.float64)
    total = x[:-2, 1:-1] + x[1:-1, :-2] + x[1:-1, 1:-1] + x[1:-1, 2:] + x[2:, 1:-1]
    return (grid,), close_to(total / 5, rtol=1e-5)


def matmul(rng: np.random.Generator) -> Problem:
    a, b = rng.random((2, 1024, 1024), np.float32)
    return (a, b), close_to(a.astype(np.float64) @ b, rtol=1e-4)


def transpose(rng: np.random.Generator) -> Problem:
    x = rng.random((4096, 4096), np.float32)
    return (x,), close_to(x.T.copy())


def histogram(rng: np.random.Generator) -> Problem:
    data = rng.integers(0, 256, 64 << 20, np.uint8)
    return (data,), close_to(np.bincount(data))


def softmax(rng: np.random.Generator) -> Problem:
    x = rng.standard_normal((4096, 4096), np.float32)
    weights = np.exp(x, dtype=np.float64)
    return (x,), close_to(weights / weights.sum(1, keepdims=True), rtol=1e-4)


def layer_norm(rng: np.random.Generator) -> Problem:
    x, epsilon = rng.standard_normal((4096, 4096), np.float32), 1e-5
    gain, shift = rng.random((2, 4096), np.float32)
    centred = x - x.mean(1, np.float64, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + epsilon) * gain + shift
    return (x, gain, shift, epsilon), close_to(expected, atol=1e-4)


def row(problem: Callable[..., Problem], title: str, peers: str, *targets: Target) -> Row:
    name = problem.__name__

    def case(rng: np.random.Generator) -> Case:
        inputs, check = problem(rng)
        unchecked = (*inputs, in_cubelet.without_checks)
        contenders = [
            contender(OURS, "in_cubelet", name, *inputs),
            contender(UNCHECKED, "in_cubelet", name, *unchecked, yardstick=True),
            *(contender(peer, PEERS[peer], name, *inputs) for peer in peers.split()),
        ]
        return Case(contenders, check)

    return Row(name, title, case, targets)


def summary(results: Sequence[Result]) -> list[Verdict]:
    cooperating = [result for result in results if result.row.name in COOPERATING]
    return [
        *mean_verdict("Matmul, transpose and histogram, 5x PoCL in geometric mean", cooperating, 5),
        *mean_verdict(
            "Bounds checks cost at most 10% in geometric mean (0.91x the unchecked speed)",
            results,
            1 / 1.1,
            UNCHECKED,
        ),
    ]


ROWS = [
    row(
        mandelbrot,
        "Mandelbrot 1024², 256 steps",
        "Numba Warp PoCL",
        Target(8 if settings.has_feature("avx512f") else 4),
    ),
    row(
        black_scholes,
        "Black-Scholes, 4M options",
        "Numba Warp JAX",
        Target(4, "Numba"),
        Target(1, "JAX"),
    ),
    row(n_body, "N-body forces, 8,192 bodies", "Numba Warp", Target(1)),
    row(saxpy, "saxpy, 64M", "Numba JAX", Target(0.95)),
    row(stencil, "5-point stencil, 4096²", "Numba JAX", Target(0.95)),
    row(matmul, "Tiled matmul, 1024³", "PoCL", Target(1)),
    row(transpose, "Tiled transpose, 4096²", "PoCL", Target(1)),
    row(histogram, "Histogram, 64M bytes", "PoCL", Target(1)),
    row(softmax, "Softmax, 4096²", "PyTorch", Target(1)),
    row(layer_norm, "Layer norm, 4096²", "PyTorch", Target(1)),
]
GROUPS = [Group("kernels", "Kernels on the CPU", ROWS, summary)]
