"""Time configs in turn, and order them."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cubelet.errors import CubeletError
from cubelet.tune.store import Outcome
from cubelet.tune.trial import Trial

BUDGET = 30.0
"""The seconds after which no trial starts, once a config works."""
FEWEST_ROUNDS, MOST_ROUNDS = 5, 30
ENOUGH_SECONDS = 1.0
"""Rounds past the fewest are run until they have all taken this long."""
CUTOFF_RATIO = 1.1
"""Timing stops for a config this many times slower than the best. Early rounds allow more."""
NOISE_SECONDS = 0.05
"""A few trials that took less than this in all may have been slowed by noise alone."""
BAR_DELAY = 2.0
"""The seconds before a progress bar appears."""


@dataclass(frozen=True)
class Search:
    """The configs of one problem, and how to try one."""

    name: str
    configs: Sequence[Any]
    trial: Callable[[Any, bool], Trial]
    """Runs a config. The flag asks it to keep its outputs."""
    difference: Callable[[Trial, Trial], str | None] = lambda first, other: None
    budget: float = BUDGET


@dataclass(eq=False)
class _Candidate:
    config: Any
    times: list[float] = field(default_factory=list)
    first: Trial | None = None
    reason: str | None = None
    wrong: bool = False
    error: Exception | None = None

    @property
    def best(self) -> float:
        """Noise only ever adds time."""
        return min(self.times)

    def attempt(self, search: Search) -> Trial | None:
        try:
            trial = search.trial(self.config, not self.times)
        except Exception as error:
            self.reason, self.error = reason_for(error), error
            return None
        self.times.append(trial.seconds)
        return trial


def time_configs(search: Search) -> tuple[list[Outcome], Trial]:
    """Each config's outcome, the fastest first and the dropped last; and a trial of the winner."""
    deadline = time.perf_counter() + search.budget
    candidates = [_Candidate(config) for config in search.configs]
    with _bar_class()(
        desc=f"cubelet: tuning {search.name}",
        total=len(candidates),
        unit="trial",
        delay=BAR_DELAY,
        leave=False,
        disable=not _is_terminal(sys.stderr),
    ) as bar:
        _check_outputs(search, candidates, deadline, bar)
        _time_in_rounds(search, candidates, deadline, bar)
    working = sorted(
        (r for r in candidates if r.reason is None), key=lambda candidate: candidate.best
    )
    dropped = [
        Outcome(r.config, None, r.reason, r.wrong) for r in candidates if r.reason is not None
    ]
    if not working:
        raise nothing_works(search.name, dropped) from candidates[0].error
    assert working[0].first is not None
    return [Outcome(r.config, r.best) for r in working] + dropped, working[0].first


def _check_outputs(search: Search, candidates: list[_Candidate], deadline: float, bar: Any) -> None:
    """Run each config once, which compiles it, and compare it with the first that works."""
    reference = None
    for candidate in candidates:
        if reference is not None and time.perf_counter() >= deadline:
            candidate.reason = "not tried: tuning is off, or its time budget was spent"
            continue
        trial = candidate.first = candidate.attempt(search)
        if reference is None:
            reference = trial
        elif trial is not None:
            candidate.reason = search.difference(reference, trial)
            candidate.wrong = candidate.reason is not None
            trial.outputs = None
        bar.update()
    if reference is not None:
        reference.outputs = None


def _time_in_rounds(
    search: Search, candidates: list[_Candidate], deadline: float, bar: Any
) -> None:
    """Take the configs in turn, so that a drift in the machine's speed falls on all alike."""
    start = time.perf_counter()
    candidates = [candidate for candidate in candidates if candidate.reason is None]
    for round_number in range(1, MOST_ROUNDS + 1):
        if len(candidates) < 2 or (
            round_number > FEWEST_ROUNDS and time.perf_counter() > start + ENOUGH_SECONDS
        ):
            return
        bar.total = bar.n + len(candidates) * max(FEWEST_ROUNDS - round_number + 1, 1)
        for candidate in candidates:
            if time.perf_counter() >= deadline:
                return
            candidate.attempt(search)
            bar.update()
        candidates = [candidate for candidate in candidates if candidate.reason is None]
        best = min((candidate.best for candidate in candidates), default=0.0)
        candidates = [
            candidate
            for candidate in candidates
            if candidate.best <= best * (CUTOFF_RATIO + 2 / round_number)
            or (round_number < FEWEST_ROUNDS and sum(candidate.times) < NOISE_SECONDS)
        ]


def _is_terminal(stream: Any) -> bool:
    """tqdm would take `None`, or a stream that cannot say, for a terminal."""
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):  # A closed file raises the second.
        return False


@functools.cache
def _bar_class() -> Any:
    from tqdm import tqdm  # Slow to import, so it waits for the first tuning.

    # As it comes, tqdm would leave a thread and a semaphore in the user's process.
    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})


def reason_for(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def label(config: Any) -> str:
    if isinstance(config, dict):
        return ", ".join(f"{name}={value!r}" for name, value in config.items()) or "(defaults)"
    return repr(config)


def nothing_works(name: str, outcomes: Sequence[Outcome]) -> CubeletError:
    reasons = [f"{label(o.config)}: {o.reason}".replace("\n", "\n    ") for o in outcomes]
    return CubeletError(
        "\n  ".join([f"no config of {name!r} works for these arguments:", *reasons])
    )
