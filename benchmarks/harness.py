"""What a benchmark is, and how it is timed.

A module offers `GROUPS`, each of which prints as one table. Importing it must be quick: a row makes
its data in `Row.case`, and a contender imports its library in `Contender.prepare`.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS = "Cubelet"
PAUSE = 0.06
"""Seconds between contenders, since one's spinning threads slow the next."""
SAMPLE = 0.03
"""A sample repeats a quick call until it has lasted this many seconds."""
SLOW = 0.25
"""A contender that takes longer than this is sampled only `FEWEST_ROUNDS` times."""
FEWEST_ROUNDS = 3


class MissingPeer(ImportError):
    """A peer that is not a Python package cannot be found or built."""


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[], Callable[[], Any]]
    """Gives the function to time, which finishes its work and returns the result to check."""
    yardstick: bool = False
    """Shown for comparison, like a roof, but never counted as the fastest peer."""
    checked: bool = True
    self_timed: bool = False
    """The function checks its own work and returns the seconds that count."""


@dataclass(frozen=True)
class Case:
    contenders: Sequence[Contender]
    """Cubelet's comes first."""
    check: Callable[[Any], None] | None = None
    """Raises `AssertionError` unless a contender's first result is right."""


@dataclass(frozen=True)
class Target:
    """Cubelet should be `speedup` times as fast as `over`, by default the fastest peer."""

    speedup: float
    over: str | None = None


@dataclass(frozen=True)
class Row:
    name: str
    """What selects it on the command line: short, with no spaces."""
    title: str
    case: Callable[[np.random.Generator], Case]
    targets: Sequence[Target] = ()
    most_rounds: int | None = None
    """Fewer samples than usual, where each one takes seconds."""


@dataclass(frozen=True)
class Result:
    row: Row
    seconds: dict[str, float]
    """Each contender's median, Cubelet's first."""
    peers: Sequence[str]
    missing: dict[str, str] = field(default_factory=dict)
    """Why each of the other contenders has no time."""

    @property
    def ours(self) -> float:
        return next(iter(self.seconds.values()))

    def speedup(self, over: str | None = None) -> float | None:
        """Cubelet's speed as a multiple of that of `over`, by default the fastest peer."""
        names = self.peers if over is None else [over]
        times = [self.seconds[name] for name in names if name in self.seconds]
        return min(times) / self.ours if times else None


@dataclass(frozen=True)
class Verdict:
    """How a target that spans several rows came out."""

    target: str
    measured: str
    met: bool


@dataclass(frozen=True)
class Group:
    name: str
    title: str
    rows: Sequence[Row]
    summary: Callable[[Sequence[Result]], Iterable[Verdict]] = lambda results: ()
    """Called only when every row has run."""
    by_default: bool = True
    """Whether it runs when the command line names nothing."""


def mean_verdict(
    target: str, results: Sequence[Result], speedup: float, over: str | None = None
) -> list[Verdict]:
    """Whether the geometric mean of the speedups reaches `speedup`. Empty if a row has none."""
    ratios = [ratio for result in results if (ratio := result.speedup(over)) is not None]
    if len(ratios) < len(results):
        return []
    mean = statistics.geometric_mean(ratios)
    return [Verdict(target, f"{mean:.2f}x", mean >= speedup)]


def floor_verdict(results: Sequence[Result], floor: float) -> list[Verdict]:
    """Whether every row's speedup reaches `floor`. Empty if a row has none."""
    ratios = {r.row.name: ratio for r in results if (ratio := r.speedup()) is not None}
    if len(ratios) < len(results):
        return []
    ranked = sorted(ratios, key=ratios.__getitem__)
    under = [name for name in ranked if ratios[name] < floor]
    slowest = ", ".join(f"`{name}` {ratios[name]:.2f}x" for name in under or ranked[:1])
    return [Verdict(f"No row under {floor}x", slowest, not under)]


def close_to(expected: Any, rtol: float = 0.0, atol: float = 0.0) -> Callable[[Any], None]:
    """A `Case.check` that compares with `expected`."""

    def check(result: Any) -> None:
        actual = np.asarray(result)
        assert actual.shape == np.shape(expected), f"shape {actual.shape}"
        if not np.allclose(actual, expected, rtol, atol, equal_nan=True):
            np.testing.assert_allclose(actual, expected, rtol, atol)

    return check


def measure(
    row: Row, rounds: int, wanted: Callable[[str], bool] = lambda name: True, warm_up: float = 0
) -> Result:
    """Check Cubelet and each `wanted` contender on fresh data, then time them in turn.

    Cubelet first runs for `warm_up` seconds, in which it may find a faster mapping.
    """
    case = row.case(np.random.default_rng())
    ours = case.contenders[0]
    samplers, missing = {}, {}
    for contender in case.contenders:
        if contender is ours or wanted(contender.name):
            try:
                samplers[contender.name] = _sampler(contender, case)
            except (ImportError, AssertionError) as error:
                if contender is ours:
                    raise
                cause = "cannot run" if isinstance(error, ImportError) else "gave a wrong result"
                missing[contender.name] = f"{cause}: {' '.join(str(error).split())[:200]}"

    warm = time.perf_counter() + warm_up
    while time.perf_counter() < warm and not ours.self_timed:
        samplers[ours.name]()
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    for turn in range(min(rounds, row.most_rounds or rounds)):
        for name, sample in samplers.items():
            if turn < FEWEST_ROUNDS or min(samples[name]) < SLOW:
                time.sleep(PAUSE)
                samples[name].append(sample())
    medians = {name: statistics.median(times) for name, times in samples.items()}
    return Result(row, medians, [c.name for c in case.contenders[1:] if not c.yardstick], missing)


def _sampler(contender: Contender, case: Case) -> Callable[[], float]:
    run = contender.prepare()
    if contender.self_timed:
        return run
    first = run()
    if contender.checked and case.check is not None:
        case.check(first)
    calls = 1

    def sample() -> float:
        nonlocal calls
        while True:
            start = time.perf_counter()
            for _ in range(calls):
                run()
            elapsed = time.perf_counter() - start
            if elapsed >= SAMPLE / 2:
                return elapsed / calls
            calls = int(calls * SAMPLE / elapsed)

    return sample
