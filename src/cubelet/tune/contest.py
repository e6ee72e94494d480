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
CLEAR_LOSS = 1.1
"""A config leaves when it is this many times slower than the best, or more in the early rounds."""
HICCUP_SECONDS = 0.05
"""A few trials that took less than this in all may only have been unlucky."""
QUIET_SECONDS = 2.0
"""How long before a progress bar appears."""


@dataclass(frozen=True)
class Entry:
    """The configs of one problem, and how to try one."""

    name: str
    configs: Sequence[Any]
    trial: Callable[[Any, bool], Trial]
    """Runs a config. The flag asks it to keep its outputs."""
    difference: Callable[[Trial, Trial], str | None] = lambda first, other: None
    budget: float = BUDGET


@dataclass(eq=False)
class _Runner:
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

    def attempt(self, entry: Entry) -> Trial | None:
        try:
            trial = entry.trial(self.config, not self.times)
        except Exception as error:
            self.reason, self.error = reason_for(error), error
            return None
        self.times.append(trial.seconds)
        return trial


def hold(entry: Entry) -> tuple[list[Outcome], Trial]:
    """Each config's outcome, the fastest first and the dropped last; and a trial of the winner."""
    deadline = time.perf_counter() + entry.budget
    runners = [_Runner(config) for config in entry.configs]
    with _bar_class()(
        desc=f"cubelet: tuning {entry.name}",
        total=len(runners),
        unit="trial",
        delay=QUIET_SECONDS,
        leave=False,
        disable=not _is_terminal(sys.stderr),
    ) as bar:
        _qualify(entry, runners, deadline, bar)
        _race(entry, runners, deadline, bar)
    working = sorted((r for r in runners if r.reason is None), key=lambda runner: runner.best)
    dropped = [Outcome(r.config, None, r.reason, r.wrong) for r in runners if r.reason is not None]
    if not working:
        raise nothing_works(entry.name, dropped) from runners[0].error
    assert working[0].first is not None
    return [Outcome(r.config, r.best) for r in working] + dropped, working[0].first


def _qualify(entry: Entry, runners: list[_Runner], deadline: float, bar: Any) -> None:
    """Run each config once, which compiles it, and compare it with the first that works."""
    reference = None
    for runner in runners:
        if reference is not None and time.perf_counter() >= deadline:
            runner.reason = "not tried: tuning is off, or its time budget was spent"
            continue
        trial = runner.first = runner.attempt(entry)
        if reference is None:
            reference = trial
        elif trial is not None:
            runner.reason = entry.difference(reference, trial)
            runner.wrong = runner.reason is not None
            trial.outputs = None
        bar.update()
    if reference is not None:
        reference.outputs = None


def _race(entry: Entry, runners: list[_Runner], deadline: float, bar: Any) -> None:
    """Take the configs in turn, so that a drift in the machine's speed falls on all alike."""
    start = time.perf_counter()
    runners = [runner for runner in runners if runner.reason is None]
    for lap in range(1, MOST_ROUNDS + 1):
        if len(runners) < 2 or (
            lap > FEWEST_ROUNDS and time.perf_counter() > start + ENOUGH_SECONDS
        ):
            return
        bar.total = bar.n + len(runners) * max(FEWEST_ROUNDS - lap + 1, 1)
        for runner in runners:
            if time.perf_counter() >= deadline:
                return
            runner.attempt(entry)
            bar.update()
        runners = [runner for runner in runners if runner.reason is None]
        best = min((runner.best for runner in runners), default=0.0)
        runners = [
            runner
            for runner in runners
            if runner.best <= best * (CLEAR_LOSS + 2 / lap)
            or (lap < FEWEST_ROUNDS and sum(runner.times) < HICCUP_SECONDS)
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
