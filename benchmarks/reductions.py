"""Reductions on the CPU: beside the peers, on shapes drawn at random, by size, and by strategy."""

from __future__ import annotations

import itertools
import math
import os
import random
import statistics
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks import reductions_peers as peers
from benchmarks.harness import (
    OURS,
    Case,
    Contender,
    Group,
    Result,
    Row,
    Target,
    Verdict,
    mean_verdict,
)

ROOF = "Read roof"
TUNED = "Tuned"
MIB = 1 << 20
NUMPY_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
NUMPY_NAMES |= {"u8": "uint8", "i16": "int16", "i32": "int32"}
VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda x: x,
    "transposed": lambda x: x.T,
    "cropped": lambda x: x[..., 1:-1],
    "every other row": lambda x: x[::2],
    "every other column": lambda x: x[..., ::2],
    "reversed": lambda x: x[..., ::-1],
}

extra_memory: dict[str, float] = {}
"""By row, what a call allocated beside its result, as a share of what it may."""


@dataclass(frozen=True)
class Workload:
    op: str
    shape: tuple[int, ...]
    axis: Any
    dtype: str = "f32"
    view: str = ""

    @property
    def name(self) -> str:
        axis = "all" if self.axis is None else "".join(map(str, np.atleast_1d(self.axis)))
        parts = [self.op, self.dtype, "x".join(map(str, self.shape)), axis, self.view]
        return "-".join(filter(None, parts)).replace(" ", "-")

    @property
    def title(self) -> str:
        shape = "x".join(f"{n >> 20}M" if n % MIB == 0 else str(n) for n in self.shape)
        axis = "all axes" if self.axis is None else f"axis {self.axis}"
        return ", ".join(filter(None, [self.op, self.dtype, shape, self.view, axis]))

    def data(self, rng: np.random.Generator) -> np.ndarray:
        import ml_dtypes  # noqa: F401 - it teaches NumPy the name of bf16

        dtype = np.dtype(NUMPY_NAMES[self.dtype])
        if dtype.kind in "iu":
            return VIEWS[self.view](rng.integers(0, 250, self.shape, dtype))
        x = rng.random(self.shape, np.float32)
        x -= 0.45
        return VIEWS[self.view](x.astype(dtype, copy=False))

    def check(self, x: np.ndarray, loosely: bool) -> Callable[[Any], None]:
        """Against float64. A peer passes if it is near, since some add long chains of f32."""
        exact = x.dtype.kind in "iu" and self.op not in ("mean", "var")
        exact |= self.op in ("max", "min", "max_abs", "argmax", "argmin", "topk")
        wide = x if exact and x.itemsize != 2 else x.astype(np.float64)
        expected = np.asarray(peers.in_numpy(self.op, wide, self.axis)())
        precision = 1e-2 if x.itemsize == 2 or loosely else 1e-5
        scale = x.size / expected.size if self.op == "sum" else 1
        scale = x.shape[self.axis] if self.op == "cumsum" else scale

        def check(result: Any) -> None:
            actual = np.asarray(result)
            assert actual.shape == expected.shape, f"shape {actual.shape}"
            error = np.max(abs(actual.astype(np.float64) - expected))
            allowed = 0 if exact else precision * max(scale / 4, np.max(abs(expected)))
            assert error <= allowed, f"off by {error:.3g}"

        return check

    def measure_memory(self, x: np.ndarray) -> None:
        run = peers.ours(self.op, x, self.axis)
        self.check(x, loosely=False)(run())
        run()
        tracemalloc.start()
        result = np.asarray(run())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        output = result.nbytes + (8 * result.size if self.op == "topk" else 0)
        extra_memory[self.title] = (peak - output) / max(x.nbytes / 50, MIB)

    def beside_peers(self, rng: np.random.Generator) -> Case:
        x = self.data(rng)
        self.measure_memory(x)
        libraries = {OURS: peers.ours, "NumPy": peers.in_numpy, "PyTorch": peers.in_torch}
        libraries["JAX"] = partial(peers.in_jax, view=VIEWS[self.view])
        contenders = [
            # NumPy adds bf16 in bf16, and is timed although its answer is far out.
            Contender(name, partial(make, self.op, x, self.axis), checked=name != "NumPy")
            for name, make in libraries.items()
        ]
        if not self.view:
            contenders.append(Contender(ROOF, partial(peers.roof, x), True, checked=False))
        return Case(contenders, self.check(x, loosely=True))

    def beside_strategies(self, rng: np.random.Generator) -> Case:
        from cubelet.algorithms.elementwise import source_of
        from cubelet.algorithms.reduce.calls import reduced_axes
        from cubelet.algorithms.reduce.operations import ReduceOperationConfig
        from cubelet.algorithms.reduce.requests import Reduce

        x = self.data(rng)
        strategies: dict[str, Any] = {OURS: None, TUNED: "autotune"}
        if self.op in ("cumsum", "topk"):
            strategies |= {name: name for name in ("unit", "plane", "split")}
        else:
            config, source = ReduceOperationConfig(self.op), source_of(x)
            request = Reduce(config, reduced_axes(config, self.axis, x.shape))
            for blueprint in request.alternatives(source, request.recipe(source, None)):
                tile = f" tile {blueprint.tile}" if blueprint.tile else ""
                strategies[f"{blueprint.routine}{tile} x{blueprint.unroll}"] = blueprint
        contenders = [
            Contender(name, partial(peers.ours, self.op, x, self.axis, strategy), name == TUNED)
            for name, strategy in strategies.items()
        ]
        return Case(contenders, self.check(x, loosely=False))


SQUARE = (8192, 8192)
TABLE = [
    Workload("sum", (64 * MIB,), None),
    Workload("sum", SQUARE, 1),
    Workload("sum", SQUARE, 0),
    Workload("sum", (16 * MIB, 4), 1),
    Workload("sum", (16 * MIB, 4), 0),
    Workload("sum", (256, 512, 512), 1),
    Workload("max", SQUARE, 1),
    Workload("max", SQUARE, 0),
    Workload("argmax", (64 * MIB,), None),
    Workload("argmax", SQUARE, 1),
    Workload("argmax", SQUARE, 0),
    Workload("argmax", (4 * MIB, 16), 1),
    Workload("max_abs", SQUARE, 1),
    Workload("var", SQUARE, 1),
    Workload("topk", SQUARE, 1),
    Workload("sum", SQUARE, 1, "f16"),
    Workload("sum", SQUARE, 0, "bf16"),
    Workload("sum", SQUARE, 1, "u8"),
    Workload("cumsum", SQUARE, 1),
]


def draw(choice: random.Random) -> Workload:
    """An operation on 1 to 64 MiB, with lengths that are as often short as long."""
    op = choice.choice(
        [
            "sum",
            "sum",
            "mean",
            "max",
            "min",
            "argmax",
            "argmin",
            "var",
            "max_abs",
            "logsumexp",
            "topk",
            "cumsum",
        ]
    )
    integers = ["u8", "i16", "i32"] if op in ("sum", "max", "min", "argmax", "argmin") else []
    dtype = choice.choice(["f32"] * 5 + ["f64", *integers])
    size = choice.choice([1, 1, 4, 16, 16, 64]) * MIB * 8 // int(dtype[1:])
    rank = choice.choice([1, 2, 2, 2, 3, 3])
    cuts = sorted([0, 1, *(choice.random() for _ in range(rank - 1))])
    shape = [max(round(size ** (b - a)), 3) for a, b in itertools.pairwise(cuts)]
    shape[shape.index(max(shape))] = size * max(shape) // math.prod(shape) + choice.randrange(3)
    view = choice.choice(["", "", "", *VIEWS])
    seen = VIEWS[view](np.broadcast_to(0, shape)).shape
    axes: list[Any] = [a for a, n in enumerate(seen) if n >= (peers.K if op == "topk" else 2)]
    if op not in ("topk", "cumsum"):
        axes += [None, (0, 2)] if rank == 3 and not op.startswith("arg") else [None]
    return Workload(op, tuple(shape), choice.choice(axes), dtype, view)


def _memory_verdict(results: Sequence[Result]) -> Verdict:
    worst = max((result.row.title for result in results), key=extra_memory.__getitem__)
    share = max(extra_memory[worst], 0)
    measured = f"at most {share:.0%} of that ({worst})"
    return Verdict("Extra memory within 2% of the input, or 1 MiB", measured, share <= 1)


def _table_summary(results: Sequence[Result]) -> list[Verdict]:
    verdicts = mean_verdict("2x the fastest peer in geometric mean", results, 2)
    if all(ROOF in result.seconds for result in results):
        ratio = statistics.median(result.ours / result.seconds[ROOF] for result in results)
        verdicts.append(
            Verdict("The median row within 1.25x of the roof", f"{ratio:.2f}x", ratio <= 1.25)
        )
    return [*verdicts, _memory_verdict(results)]


def _search_summary(results: Sequence[Result]) -> list[Verdict]:
    heuristic = max(result.ours / min(result.seconds.values()) for result in results)
    verdicts = [
        Verdict(
            "The heuristic within 20% of the best", f"{heuristic:.2f}x at worst", heuristic <= 1.2
        )
    ]
    if all(TUNED in result.seconds for result in results):
        tuned = max(result.seconds[TUNED] / min(result.seconds.values()) for result in results)
        verdicts.append(
            Verdict("The tuned pick within 10%", f"{tuned:.2f}x at worst", tuned <= 1.1)
        )
    return verdicts


GROWING = [("sum", None), ("argmax", 0), ("var", 1), ("topk", 1), ("cumsum", 0)]
SIZES = (160, 640, 2560)


def _growing(op: str, axis: Any, mebibytes: int, rng: np.random.Generator) -> Case:
    """Rows of 8,192 f32 that repeat, so that the answer follows from a small block's."""
    small = Workload(op, (32, 8192), axis)
    block = small.data(rng)
    x, check = np.tile(block, (mebibytes, 1)), small.check(block, loosely=False)
    part = {"sum": lambda r: r / mebibytes, "argmax": lambda r: r}.get(op, lambda r: r[:32])
    contender = Contender(OURS, partial(peers.ours, op, x, axis))
    return Case([contender], lambda result: check(part(result)))


def _growth_summary(results: Sequence[Result]) -> list[Verdict]:
    times = np.reshape([result.ours for result in results], (len(GROWING), len(SIZES))) / SIZES
    worst = float(np.max(times[:, -1] / times[:, 0]))
    target = f"A byte of {SIZES[-1]} MiB takes no longer than one of {SIZES[0]}, within 25%"
    return [Verdict(target, f"{worst:.2f}x at worst", worst <= 1.25)]


SEED = int(os.environ.get("BENCHMARK_SEED", "0"))
_choice = random.Random(SEED)
DRAWN = [draw(_choice) for _ in range(30)]

GROUPS = [
    Group(
        "reductions",
        "Reductions",
        [Row(w.name, w.title, w.beside_peers, [Target(0.9)]) for w in TABLE],
        _table_summary,
    ),
    Group(
        "reductions-random",
        f"Reductions drawn at random (BENCHMARK_SEED={SEED})",
        [Row(f"random-{w.name}", w.title, w.beside_peers, [Target(0.9)]) for w in DRAWN],
        lambda results: [_memory_verdict(results)],
    ),
    Group(
        "reductions-growth",
        "Reductions by size",
        [
            Row(f"growth-{op}-{n}", f"{op}, axis {axis}, {n} MiB", partial(_growing, op, axis, n))
            for op, axis in GROWING
            for n in SIZES
        ],
        _growth_summary,
        by_default=False,
    ),
    Group(
        "reductions-search",
        "The reduction heuristic beside tuning and every other blueprint",
        [Row(f"search-{w.name}", w.title, w.beside_strategies) for w in TABLE],
        _search_summary,
        by_default=False,
    ),
]
