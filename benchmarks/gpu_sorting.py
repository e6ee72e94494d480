"""Sorting, grouping and `cb.scan` on an NVIDIA GPU, beside PyTorch. No row has a target."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import cubelet as cb
from benchmarks import gpu
from benchmarks.harness import OURS, Case, Group, Row, close_to

COUNT = 1 << 24
Function = Callable[[Any, Any], Any]


def case(groups: int, ours: Function, torchs: Function, numpys: Function, rng: Any) -> Case:
    """Each function takes floats and labels. The floats are whole, so that their sums are exact."""
    x = rng.integers(-8, 9, COUNT).astype(np.float32)
    labels = rng.integers(0, groups, COUNT, np.int32)
    arrays = [cb.asarray(array, device=gpu.DEVICE) for array in (x, labels)]
    check = close_to(numpys(x, labels))
    return Case(
        [
            gpu.timed(OURS, lambda: partial(ours, *arrays), check),
            gpu.timed("PyTorch", lambda: partial(torchs, *map(gpu.in_torch, arrays)), check),
        ]
    )


def sum_row(groups: int) -> Row:
    functions = (
        lambda x, k: cb.reduce_by("sum", x, k, groups),
        lambda x, k: x.new_zeros(groups).index_add_(0, k, x),
        lambda x, k: np.bincount(k, x, groups),
    )
    return Row(
        f"gpu-sum-by-{groups}", f"Sums into {groups:,} groups", partial(case, groups, *functions)
    )


SORT = lambda x, k: cb.sort(k), lambda x, k: k.sort().values, lambda x, k: np.sort(k)
ARGSORT = (
    lambda x, k: cb.argsort(x),
    lambda x, k: x.argsort(stable=True),
    lambda x, k: np.argsort(x.astype(np.int8), kind="stable"),
)
SCAN = lambda x, k: cb.scan(operator.add, x), lambda x, k: x.cumsum(0), lambda x, k: x.cumsum()
ROWS = [
    Row("gpu-sort", "`sort` of `i32`", partial(case, 2**31, *SORT)),
    Row("gpu-argsort", "`argsort` of `f32`", partial(case, 1, *ARGSORT)),
    sum_row(12),
    sum_row(1_000_000),
    Row("gpu-scan", "A running sum by `cb.scan`", partial(case, 1, *SCAN)),
]
GROUPS = [Group("gpu-sorting", "Sorting and grouping 16M on an NVIDIA GPU", ROWS, by_default=False)]
