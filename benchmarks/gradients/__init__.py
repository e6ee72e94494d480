"""Value and gradient together, beside Warp, Dr.Jit and JAX, and beside the forward pass alone.

Every result is checked against gradients that NumPy computes in float64 from hand-written adjoints.
Each peer has the fastest form that gives the right answer. Warp also has the natural one.
"""

from __future__ import annotations

import importlib
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.gradients import problems
from benchmarks.harness import OURS, Case, Contender, Group, Result, Row, Target, Verdict

FORWARD = "Forward pass"
LONG_RUN, RUN = 10_000, 100


def _from(module: str, name: str, *data: Any) -> Callable[[], Callable[[], Any]]:
    return lambda: getattr(importlib.import_module(f"{__name__}.{module}"), name)(*data)


def _agrees(expected: Sequence[Any], tolerance: float) -> Callable[[Any], None]:
    def check(found: Sequence[Any]) -> None:
        for part, wanted in zip(found, expected, strict=True):
            error = np.linalg.norm(np.asarray(part) - wanted) / np.linalg.norm(wanted)
            assert error < tolerance, f"relative error {error:.2g}"

    return check


def simulation_case(name: str, natural: str | None, rng: np.random.Generator) -> Case:
    data = getattr(problems, name)(rng)
    contenders = [
        Contender(OURS, _from("in_cubelet", name, data, True)),
        Contender(FORWARD, _from("in_cubelet", name, data, False), yardstick=True, checked=False),
        Contender("Warp", _from("in_warp", name, data)),
        Contender("Dr.Jit", _from("in_drjit", name, data)),
        Contender("JAX", _from("in_jax", name, data)),
    ]
    if natural is not None:
        contenders.append(Contender(f"Warp, {natural}", _from("in_warp", name, data, True)))
    return Case(contenders, _agrees(data.value_and_gradient(), 2e-3))


def norm_case(rng: np.random.Generator) -> Case:
    data = problems.norm(rng)
    contenders = [
        Contender(OURS, _from("in_torch", "norm", data, True)),
        Contender("PyTorch", _from("in_torch", "norm", data, False)),
    ]
    return Case(contenders, _agrees(data.value_and_gradient(), 1e-4))


def long_case(rng: np.random.Generator) -> Case:
    data = problems.cloth(rng, LONG_RUN)
    return Case(
        [
            Contender(OURS, _from("in_cubelet", "cloth", data, True, RUN)),
            Contender(FORWARD, _from("in_cubelet", "cloth", data, False), yardstick=True),
        ]
    )


def memory_verdict(results: Sequence[Result]) -> list[Verdict]:
    """The peak of all that Python and NumPy allocate, which includes the arrays on `cpu`."""
    import cubelet as cb

    data = problems.cloth(np.random.default_rng(0), LONG_RUN)
    run = _from("in_cubelet", "cloth", data, True, RUN)()
    cb.client().memory_cleanup()
    tracemalloc.start()
    try:
        run()
        states = tracemalloc.get_traced_memory()[1] / (2 * data.start.nbytes)
    finally:
        tracemalloc.stop()
    return [Verdict("Memory within 3x of 200 states", f"{states:.0f} states", states <= 600)]


def _row(name: str, title: str, natural: str | None, passes: int) -> Row:
    case = partial(simulation_case, name, natural)
    return Row(f"grad-{name}", title, case, [Target(1 / passes, FORWARD), Target(1)])


GROUPS = [
    Group(
        "gradients",
        "Value and gradient",
        [
            _row("pendulums", "65,536 damped pendulums, 64 steps in a loop", "run-time loop", 4),
            _row("cloth", "A 64x64 cloth of springs, 500 steps in place", "in place", 5),
            _row("gathers", "262,144 loops of 16 gathers from 65,536 values", None, 5),
            Row("grad-norm", "RMS norm as a torch_op, 4096x1024", norm_case, [Target(1)]),
        ],
    ),
    Group(
        "gradients-memory",
        "Checkpoints",
        [Row("grad-long", "The cloth for 10,000 steps, in runs of 100", long_case, most_rounds=3)],
        memory_verdict,
        by_default=False,
    ),
]
