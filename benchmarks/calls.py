"""What a warm call costs, for each kind of argument, after PyTorch, and in a captured graph."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import cubelet as cb
from benchmarks.harness import OURS, Case, Contender, Group, Row, Target, close_to
from benchmarks.latency import TINY, add

ON_NUMPY, ALONE = "On NumPy arrays", "Alone"
SMALL = 1000
SIDE, STEPS = 32, 10_000


@dataclass
class Operands:
    x: Any
    y: Any
    out: Any


@cb.kernel
def add_fields(operands):
    i = cb.ABSOLUTE_POS
    operands.out[i] = operands.x[i] + operands.y[i]


class Column:
    def __init__(self, values: np.ndarray) -> None:
        self.values = values


class GuardedColumn(Column):
    pass


@cb.launch_arg(Column)
class ColumnArg:
    def register(self, column, launcher):
        return launcher.register(column.values)

    def expand(self, part, builder):
        return builder.expand(part)


@cb.launch_arg(GuardedColumn)
class GuardedColumnArg(ColumnArg):
    def guards(self, column):
        return ["values"], []


def tensor(array: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(array)


def launch_on(wrap: Callable[[np.ndarray], Any] | None, units: int, rng: Any) -> Case:
    """With no `wrap`, the arrays are the fields of one dataclass."""
    x, y = rng.random((2, TINY), np.float32)

    def prepare(wrap: Any, units: int) -> Callable[[], Any]:
        out = np.zeros_like(x)
        if wrap is None:
            operands = Operands(x, y, out)
            return lambda: add_fields.forall(units)(operands) or out
        a, b, c = map(wrap, (x, y, out))
        return lambda: add.forall(units)(a, b, c) or out

    contenders = [
        Contender(OURS, partial(prepare, wrap, units)),
        Contender(ON_NUMPY, partial(prepare, np.asarray, TINY)),
    ]
    return Case(contenders, close_to(x.astype(np.float64) + y, rtol=1e-6))


def reduction_of(name: str, wrap: Callable[[np.ndarray], Any], rng: Any) -> Case:
    x = rng.random(SMALL, np.float32)
    contenders = [
        Contender(OURS, lambda: partial(getattr(cb, name), wrap(x))),
        Contender("NumPy", lambda: partial(getattr(np, name), x)),
    ]
    return Case(contenders, close_to(getattr(np, name)(x.astype(np.float64)), rtol=1e-5))


def new_lengths(rng: np.random.Generator) -> Case:
    """No length comes twice, so the time includes the scheduling of each new class of them."""
    x = rng.random(20 * SMALL, np.float32)

    def prepare(total: Callable[[np.ndarray], Any]) -> Callable[[], float]:
        pieces = (x[:length] for length in rng.permutation(np.arange(100, len(x))))

        def seconds() -> float:
            batch = list(itertools.islice(pieces, SMALL))
            start = time.perf_counter()
            sums = [total(piece) for piece in batch]
            elapsed = time.perf_counter() - start
            close_to([piece.sum(dtype=np.float64) for piece in batch], rtol=1e-5)(sums)
            return elapsed / len(batch)

        seconds()
        return seconds

    named = {OURS: cb.sum, "NumPy": np.sum}
    return Case([Contender(n, partial(prepare, f), self_timed=True) for n, f in named.items()])


def mapped(rng: np.random.Generator) -> Case:
    x, y = rng.random((2, 4096))
    contenders = [
        Contender(OURS, lambda: lambda: cb.sum(cb.map(lambda a, b: a * b, x, y))),
        Contender("NumPy", lambda: lambda: np.sum(x * y)),
    ]
    return Case(contenders, close_to(x @ y, rtol=1e-12))


@cb.kernel
def sines(x, out):
    value = x[cb.ABSOLUTE_POS]
    for _ in range(8):
        value = cb.sin(value) + 1
    out[cb.ABSOLUTE_POS] = value


def after_pytorch(size: int, rng: np.random.Generator) -> Case:
    x, out = rng.random((2, size), np.float32)
    expected = x.astype(np.float64)
    for _ in range(8):
        expected = np.sin(expected) + 1

    def prepare(with_product: bool) -> Callable[[], float]:
        matrix = tensor(rng.random((256, 256), np.float32))

        def seconds() -> float:
            times = []
            for _ in range(30):
                if with_product:
                    matrix @ matrix
                start = time.perf_counter()
                sines.forall(size)(x, out)
                times.append(time.perf_counter() - start)
            close_to(expected, rtol=1e-5)(out)
            return statistics.median(times)

        return seconds

    named = {OURS: True, ALONE: False}
    return Case([Contender(n, partial(prepare, p), self_timed=True) for n, p in named.items()])


@cb.kernel
def diffuse(u, v, rate):
    i, j = cb.grid_index()
    around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
    v[i + 1, j + 1] = u[i + 1, j + 1] + rate * (around - 4 * u[i + 1, j + 1])


def captured(rng: np.random.Generator) -> Case:
    start, rate = rng.random((SIDE + 2, SIDE + 2)), 0.1
    expected = start.copy()
    for _ in range(STEPS):
        u, middle = expected, expected[1:-1, 1:-1]
        middle += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * middle)

    def ours() -> Callable[[], Any]:
        host = start.copy()
        u, v = cb.asarray(host), cb.asarray(start.copy())
        with cb.capture() as two_steps:
            diffuse.forall((SIDE, SIDE))(u, v, rate)
            diffuse.forall((SIDE, SIDE))(v, u, rate)
        return lambda: two_steps.run(STEPS // 2) or host

    def in_numba() -> Callable[[], Any]:
        import numba

        @numba.njit
        def simulate(u, v, rate, steps):
            for _ in range(steps):
                for i in range(u.shape[0] - 2):
                    for j in range(u.shape[1] - 2):
                        around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
                        v[i + 1, j + 1] = u[i + 1, j + 1] + rate * (around - 4 * u[i + 1, j + 1])
                u, v = v, u
            return u

        return partial(simulate, start.copy(), start.copy(), rate, STEPS)

    return Case([Contender(OURS, ours), Contender("Numba", in_numba)], close_to(expected, 1e-9))


WITHIN_3X = [Target(1 / 3)]
LAUNCHES = {
    "tensors": ("tensors", tensor, TINY),
    "device": ("`DeviceArray`s", cb.asarray, TINY),
    "vectorized": ("`cb.vectorized` arrays", partial(cb.vectorized, size=4), TINY // 4),
    "dataclass": ("the fields of a dataclass", None, TINY),
    "launch_arg": ("a user's `LaunchArg`", Column, TINY),
    "guards": ("a user's `LaunchArg` with `guards`", GuardedColumn, TINY),
}
ROWS = [
    *(
        Row(f"on_{name}", f"A launch on {what}", partial(launch_on, wrap, units), WITHIN_3X)
        for name, (what, wrap, units) in LAUNCHES.items()
    ),
    Row("new_lengths", "Sum of a new length, from 100 to 20,000", new_lengths, WITHIN_3X),
    Row(
        "small_device_sum",
        "Sum of a `DeviceArray` of 1,000 `f32`",
        partial(reduction_of, "sum", cb.asarray),
        WITHIN_3X,
    ),
    Row(
        "small_tensor_sum", "The same of a tensor", partial(reduction_of, "sum", tensor), WITHIN_3X
    ),
    Row("small_map", "Sum of a `cb.map` of an inline lambda, 4,096 `f64`", mapped, WITHIN_3X),
    Row("small_max", "Max of 1,000 `f32`", partial(reduction_of, "max", np.asarray), [Target(1)]),
    *(
        Row(
            f"after_pytorch_{size}",
            f"8 sines each of {size:,} `f32`, just after a PyTorch product",
            partial(after_pytorch, size),
            [Target(1 / 1.3)],
        )
        for size in (20_000, 200_000, 2_000_000)
    ),
    Row("captured", "10,000 captured steps on a 32x32 grid", captured, [Target(1 / 1.5)]),
]
GROUPS = [Group("calls", "Warm calls", ROWS)]
