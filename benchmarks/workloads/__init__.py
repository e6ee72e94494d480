"""The kernel rows' workloads, in one module for each library.

A workload is a function of NumPy inputs, which it leaves unchanged. It makes its own outputs and
returns the function to time. That returns the result.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Case, Contender, Row

Problem = tuple[Sequence[Any], Callable[[Any], None]]
"""A workload's inputs, and the check of its result."""
Workload = Callable[..., Callable[[], Any]]


def contender(name: str, module: str, workload: str, *inputs: Any, **options: Any) -> Contender:
    def prepare() -> Any:
        return getattr(importlib.import_module(f"{__name__}.{module}"), workload)(*inputs)

    return Contender(name, prepare, **options)


@dataclass(frozen=True)
class Race:
    """A problem, and the sizes at which it is timed and tested.

    For the problem `name` in `module`, a library's workload is `name` in `module_library`.
    """

    name: str
    title: str
    problem: Callable[..., Problem]
    sizes: tuple[Any, ...]
    tiny_sizes: tuple[Any, ...]

    def workload(self, library: str = "cubelet") -> Workload:
        module = importlib.import_module(f"{self.problem.__module__}_{library}")
        return getattr(module, self.problem.__name__)

    def row(self, peers: Mapping[str, Callable[[Race], Workload]]) -> Row:
        """The row that times Cubelet beside `peers`, which finds each one's workload."""

        def case(rng: np.random.Generator) -> Case:
            inputs, check = self.problem(rng, *self.sizes)
            contenders = [
                Contender(name, lambda find=find: find(self)(*inputs))
                for name, find in {OURS: Race.workload, **peers}.items()
            ]
            return Case(contenders, check)

        return Row(self.name, self.title, case)
