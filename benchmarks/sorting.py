"""Sorting, grouping and `cb.scan` beside their specialists, and how their time grows.

Every contender allocates its result. The floats are normal, and the integers span their type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import cubelet as cb
from benchmarks.harness import (
    OURS,
    Case,
    Contender,
    Group,
    Result,
    Row,
    Target,
    Verdict,
    close_to,
    mean_verdict,
)

COUNT = 1 << 24
ROW = 4096
GROUP_COUNTS = (12, 10_000, 1_000_000)
POLE = 0.99
Run = Callable[[], Any]


def keys(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    if dtype == "f32":
        return rng.standard_normal(shape, np.float32)
    return rng.integers(-(2**63), 2**63 - 1, shape)


def equal_to(expected: np.ndarray) -> Callable[[Any], None]:
    def check(result: Any) -> None:
        assert np.array_equal(result, expected), "the order differs"

    return check


def orders(x: np.ndarray) -> Callable[[Any], None]:
    """A check of a stable `argsort`. Ties must ascend, so no index can come twice."""

    def check(result: Any) -> None:
        order = np.asarray(result)
        taken = np.take_along_axis(x, order, -1)
        low, high = taken[..., :-1], taken[..., 1:]
        assert ((low < high) | ((low == high) & (np.diff(order) > 0))).all(), "the order is wrong"

    return check


def in_torch(name: str, x: np.ndarray, **options: Any) -> Run:
    import torch

    run = partial(getattr(torch, name), torch.from_numpy(x), **options)
    return run if name == "argsort" else lambda: run().values


def sort_case(dtype: str, shape: tuple[int, ...], rng: np.random.Generator) -> Case:
    x = keys(rng, dtype, shape)
    contenders = [
        Contender(OURS, lambda: partial(cb.sort, x)),
        Contender("NumPy", lambda: partial(np.sort, x)),
        Contender("PyTorch", partial(in_torch, "sort", x)),
    ]
    return Case(contenders, equal_to(np.sort(x)))


def argsort_case(dtype: str, shape: tuple[int, ...], rng: np.random.Generator) -> Case:
    x = keys(rng, dtype, shape)
    contenders = [
        Contender(OURS, lambda: partial(cb.argsort, x)),
        Contender("NumPy", lambda: partial(np.argsort, x, kind="stable")),
        Contender("PyTorch", partial(in_torch, "argsort", x, stable=True)),
    ]
    return Case(contenders, orders(x))


def mean_case(groups: int, rng: np.random.Generator, count: int = COUNT) -> Case:
    """Each is told the number of groups. pandas gets it with the categories."""
    x, labels = rng.random(count), rng.integers(0, groups, count)

    def in_numpy() -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.bincount(labels, x, groups) / np.bincount(labels, minlength=groups)

    def in_pandas() -> Run:
        import pandas as pd

        values, by = pd.Series(x), pd.Categorical.from_codes(labels, range(groups))
        return lambda: values.groupby(by, observed=False).mean()

    def in_numbagg() -> Run:
        import numbagg

        return partial(numbagg.group_nanmean, x, labels, num_labels=groups)

    contenders = [
        Contender(OURS, lambda: partial(cb.reduce_by, "mean", x, labels, groups)),
        Contender("NumPy", lambda: in_numpy),
        Contender("pandas", in_pandas),
        Contender("numbagg", in_numbagg),
    ]
    return Case(contenders, close_to(in_numpy(), rtol=1e-9))


def bincount_case(groups: int, rng: np.random.Generator, count: int = COUNT) -> Case:
    labels = rng.integers(0, groups, count)
    contenders = [
        Contender(OURS, lambda: partial(cb.bincount, labels)),
        Contender("NumPy", lambda: partial(np.bincount, labels)),
    ]
    return Case(contenders, equal_to(np.bincount(labels)))


def compose(f: Any, g: Any) -> Any:
    return f[0] * g[0], f[1] * g[0] + g[1]


def recurs(x: np.ndarray) -> Callable[[Any], None]:
    """A check of `y[i] = POLE * y[i - 1] + x[i]`."""

    def check(result: Any) -> None:
        y = np.asarray(result)
        close_to(x[:1])(y[:1])
        close_to(x[1:], atol=1e-9)(y[1:] - POLE * y[:-1])

    return check


def recurrence_case(shape: tuple[int, ...], rng: np.random.Generator) -> Case:
    x = rng.standard_normal(shape)

    def in_scipy() -> Run:
        import scipy.signal

        return partial(scipy.signal.lfilter, [1.0], [1.0, -POLE], x, axis=0)

    def in_jax(is_associative: bool) -> Run:
        import jax

        def solve(b: Any) -> Any:
            if is_associative:
                return jax.lax.associative_scan(compose, (jax.numpy.full_like(b, POLE), b))[1]
            return jax.lax.scan(lambda y, b: (POLE * y + b,) * 2, 0 * b[0], b)[1]

        with jax.enable_x64():
            b = jax.device_put(x, jax.devices("cpu")[0])
            compiled = jax.jit(solve).lower(b).compile()

        def run() -> Any:
            with jax.enable_x64():
                return compiled(b).block_until_ready()

        return run

    contenders = [
        Contender(OURS, lambda: lambda: cb.scan(compose, (POLE, x))[1]),
        Contender("SciPy", in_scipy),
        Contender("JAX", partial(in_jax, True)),
        Contender("JAX serial", partial(in_jax, False)),
    ]
    return Case(contenders, recurs(x))


def searchsorted_case(rng: np.random.Generator, count: int = COUNT // 4) -> Case:
    edges, x = np.sort(rng.random(1000)), rng.random(count)
    contenders = [
        Contender(OURS, lambda: partial(cb.searchsorted, edges, x)),
        Contender("NumPy", lambda: partial(np.searchsorted, edges, x)),
    ]
    return Case(contenders, equal_to(np.searchsorted(edges, x)))


def flatnonzero_case(rng: np.random.Generator, count: int = COUNT) -> Case:
    mask = rng.random(count, np.float32) < 0.3
    contenders = [
        Contender(OURS, lambda: partial(cb.flatnonzero, mask)),
        Contender("NumPy", lambda: partial(np.flatnonzero, mask)),
    ]
    return Case(contenders, equal_to(np.flatnonzero(mask)))


def clustered_case(rng: np.random.Generator, count: int) -> Case:
    """Clusters at every scale, which send a radix sort to its deepest."""
    x = rng.integers(0, 2**62, count) >> rng.integers(0, 62, count)
    return Case([Contender(OURS, lambda: partial(cb.argsort, x))], orders(x))


GROWING: dict[str, Callable[[np.random.Generator, int], Case]] = {
    "sort": lambda rng, n: sort_case("f32", (n,), rng),
    "argsort": lambda rng, n: argsort_case("i64", (n,), rng),
    "argsort-clustered": clustered_case,
    "reduce_by": partial(mean_case, 10_000),
    "bincount": partial(bincount_case, 10_000),
    "searchsorted": searchsorted_case,
    "flatnonzero": flatnonzero_case,
    "scan": lambda rng, n: recurrence_case((n,), rng),
}
SIZES = (10_000_000, 100_000_000)
"""Both are too large for a cache, which would flatter the smaller."""


def alone(name: str, count: int, rng: np.random.Generator) -> Case:
    case = GROWING[name](rng, count)
    return Case(case.contenders[:1], case.check)


def growth_summary(results: Sequence[Result]) -> list[Verdict]:
    """Each is linear in what grows. The allowance is for caches and the TLB."""
    times = np.reshape([result.ours for result in results], (len(GROWING), len(SIZES))) / SIZES
    ratios = dict(zip(GROWING, times[:, 1] / times[:, 0], strict=True))
    worst = max(ratios, key=ratios.__getitem__)
    target = "At ten times the size, an element takes no longer, within 50%"
    return [
        Verdict(target, f"{ratios[worst]:.2f}x at worst (`{worst}`)", bool(ratios[worst] <= 1.5))
    ]


LAYOUTS = {"": ("16M", (COUNT,)), "_rows": ("4,096 rows of 4,096", (COUNT // ROW, ROW))}
SORTS = [
    Row(
        f"{name}_{dtype}{suffix}",
        f"`{name}` of {title} `{dtype}`",
        partial(case, dtype, shape),
        targets,
    )
    for name, case, targets in (
        ("sort", sort_case, [Target(2, "PyTorch"), Target(0.8, "NumPy")]),
        ("argsort", argsort_case, [Target(2)]),
    )
    for suffix, (title, shape) in LAYOUTS.items()
    for dtype in ("f32", "i64")
]
GROUPINGS = [
    Row(f"{name}_{groups}", f"{title} into {groups:,} groups", partial(case, groups))
    for name, title, case in (
        ("mean_by", "`reduce_by` mean of 16M `f64`", mean_case),
        ("bincount", "`bincount` of 16M `i64`", bincount_case),
    )
    for groups in GROUP_COUNTS
]
OTHERS = [
    Row(
        "recurrence",
        "`y[i] = a * y[i - 1] + x[i]` over 4M `f64`",
        partial(recurrence_case, (COUNT // 4,)),
        [Target(1)],
    ),
    Row(
        "recurrence_64",
        "The same down 64 columns of 65,536",
        partial(recurrence_case, (COUNT // 256, 64)),
        [Target(1)],
    ),
    Row("searchsorted", "`searchsorted` of 4M `f64` among 1,000", searchsorted_case),
    Row("flatnonzero", "`flatnonzero` of 16M booleans, 30% true", flatnonzero_case),
]
GROUPS = [
    Group("sorting", "Sorting", SORTS),
    Group(
        "grouping",
        "Grouping",
        GROUPINGS,
        lambda results: mean_verdict("1.5x the fastest peer in geometric mean", results, 1.5),
    ),
    Group("scanning", "Scans and searches", OTHERS),
    Group(
        "sorting-growth",
        "Sorting, grouping and scans by size",
        [
            Row(f"growth-{name}-{n // 10**6}M", f"{name}, {n:,}", partial(alone, name, n), (), 3)
            for name in GROWING
            for n in SIZES
        ],
        growth_summary,
        by_default=False,
    ),
]
