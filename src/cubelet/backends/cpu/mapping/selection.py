"""Choose the mapping for one class of a kernel's launches: by the cost model, then by measurement.

Once the launches have taken ten times as long as a compile, a *trial* starts: launches alternate
between a candidate mapping and the current one, and are timed. Every launch is the user's own, and
runs once. The faster mapping is kept on disk.
"""

from __future__ import annotations

import dataclasses
import logging
import math
import statistics
import time
from dataclasses import dataclass, field

from cubelet import config
from cubelet.backends.cpu.mapping import MANY_UNITS_PER_THREAD, Mapping, shape_bucket_of
from cubelet.backends.cpu.mapping.variants import Variant, Variants
from cubelet.backends.cpu.packing import PackedLaunch
from cubelet.backends.cpu.scatter import atomics_of
from cubelet.ir import Program
from cubelet.runtime.cache.disk import keep_note, read_note
from cubelet.runtime.threads import thread_count

MEASUREMENT_SHARE = 0.1
"""The most that measurement may add, as a share of the launches' own time."""
_NEVER = 1e9
_RERANK_AFTER_SECONDS = 1e-3
_SPEEDUP_TO_COMPILE = 1.15
_SPEEDUP_TO_SWITCH = 1.05
_SLOWDOWN_TO_STOP = 1.5
_MOST_CANDIDATES = 2
_FEWEST_SAMPLES, _MOST_SAMPLES, _ENOUGH_SECONDS = 3, 40, 0.02
_log = logging.getLogger("cubelet")


@dataclass
class _MappingTrial:
    candidate: Variant
    times: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    """The seconds per unit of each launch, under the candidate and under the current mapping."""
    seconds: float = 0


class MappingSelector:
    """The choice for one class of launches. A race between threads can only spoil a sample."""

    def __init__(self, variants: Variants, first: Program, name: object) -> None:
        """`first` is the program as it was first compiled. `name` tells this class from others."""
        self._variants, self._first = variants, first
        self._key = "mapping", variants.metadata["digest"], repr(name)
        self.variant = variants.first
        self.reason = "the cost model chose it"
        self.unit_nanoseconds: float = variants.metadata["unit_nanoseconds"]
        self._is_reranked = not variants.metadata["has_alternatives"]
        self._spent = 0.0
        self._next_check = _NEVER if self._is_reranked else _RERANK_AFTER_SECONDS
        """The seconds that the launches must have taken before the next reranking or trial."""
        self._candidates: list[Mapping] | None = None
        self._trial_count = 0
        self._trial: _MappingTrial | None = None

    @property
    def budget(self) -> float:
        """For how many more seconds the pool may use `variant` without calling `choose`."""
        return 0 if self._trial else self._next_check - self._spent

    def spend(self, seconds: float) -> None:
        self._spent += seconds

    @property
    def is_new(self) -> bool:
        return not self._spent

    def choose(self, launch: PackedLaunch) -> Variant:
        """The variant for a launch."""
        if not self._is_reranked:
            is_large = launch.units >= MANY_UNITS_PER_THREAD * thread_count()
            if is_large or self._spent >= self._next_check:
                self._rerank(launch.program)
        elif self._trial is None and self._spent >= self._next_check:
            self._start_trial(launch.program)
        trial = self._trial
        return (
            trial.candidate
            if trial and len(trial.times[0]) <= len(trial.times[1])
            else self.variant
        )

    def record(self, chosen: Variant, seconds: float, units: int) -> None:
        """Note what a launch of the variant that `choose` gave has taken."""
        self._spent += seconds
        if (trial := self._trial) is None:
            return
        trial.times[chosen is not trial.candidate].append(seconds / units)
        trial.seconds += seconds
        samples = min(map(len, trial.times))
        if samples and len(trial.times[0]) == len(trial.times[1]):
            is_far_slower = min(trial.times[0]) > _SLOWDOWN_TO_STOP * max(trial.times[1])
            is_enough = samples >= _FEWEST_SAMPLES and trial.seconds >= _ENOUGH_SECONDS
            if is_far_slower or is_enough or samples >= _MOST_SAMPLES:
                self._finish_trial(trial)

    def _rerank(self, program: Program) -> None:
        """Ask the model again, since the first variant may have been made for another shape."""
        self._is_reranked, threads = True, thread_count()
        self._next_check = self._spent + self._variants.compile_seconds / MEASUREMENT_SHARE
        if not config.autotune():
            self._next_check = _NEVER
        elif (note := read_note(self._note_key)) is not None:
            self._next_check *= 10  # The data may differ, so it is measured again, but seldom.
            self._adopt(Mapping(**note["mapping"]), program, note["reason"])
            return
        is_like_first = shape_bucket_of(program, threads) == shape_bucket_of(self._first, threads)
        if atomics_of(program) or not is_like_first:  # A bucket omits the arrays' sizes.
            estimates = self._variants.compiler.rank(program).estimates
            times = {estimate.mapping: estimate.nanoseconds for estimate in estimates}
            best = estimates[0]
            if times.get(self.variant.mapping, math.inf) > _SPEEDUP_TO_COMPILE * best.nanoseconds:
                self._adopt(best.mapping, program, self.reason)
                self.unit_nanoseconds = best.unit_nanoseconds

    def _start_trial(self, program: Program) -> None:
        start = time.perf_counter()
        if not config.autotune():
            self._next_check = _NEVER
            return
        if self._candidates is None:
            ranked = [e.mapping for e in self._variants.compiler.rank(program).estimates]
            self._candidates = _candidates(ranked, self.variant.mapping)
        candidate = (
            self._candidates[self._trial_count % len(self._candidates)]
            if self._candidates
            else None
        )
        self._trial_count += 1
        if candidate is None:
            self._next_check = _NEVER
            return
        self._trial = _MappingTrial(self._variants.get(candidate, program))
        self._next_check = self._spent + (time.perf_counter() - start) / MEASUREMENT_SHARE

    def _finish_trial(self, trial: _MappingTrial) -> None:
        assert self._candidates is not None
        self._trial = None
        candidate, current = map(statistics.median, trial.times)
        overhead = trial.seconds * abs(candidate - current) / (candidate + current)
        self._next_check = max(self._next_check, self._spent + overhead / MEASUREMENT_SHARE)
        if self._trial_count >= len(self._candidates):
            self._next_check = max(self._next_check, 4 * self._spent)  # The data may change.
        loser = trial.candidate.mapping
        if candidate * _SPEEDUP_TO_SWITCH < current:
            loser, self.variant = self.variant.mapping, trial.candidate
            self._candidates = [
                loser if m == trial.candidate.mapping else m for m in self._candidates
            ]
            candidate, current = current, candidate
        self.reason = f"it was measured at {candidate / current:.2f} times the speed of {loser}"
        _log.info("%s runs with %s: %s", self._first.name, self.variant.mapping, self.reason)
        note = {"mapping": dataclasses.asdict(self.variant.mapping), "reason": self.reason}
        keep_note(self._note_key, note)

    @property
    def _note_key(self) -> tuple[str, ...]:
        return *self._key, str(thread_count())

    def _adopt(self, mapping: Mapping, program: Program, reason: str) -> None:
        if mapping != self.variant.mapping:
            _log.info("%s runs with %s: %s", program.name, mapping, reason)
        self.variant, self.reason = self._variants.get(mapping, program), reason


def _candidates(ranked: list[Mapping], current: Mapping) -> list[Mapping]:
    """The next best, and the best of another kind, since the model errs most between kinds."""

    def kind(mapping: Mapping) -> object:
        return mapping.lanes == 1, mapping.locked

    others = [mapping for mapping in ranked if mapping != current]
    different = [mapping for mapping in others if kind(mapping) != kind(current)]
    return list(dict.fromkeys([*others[:1], *different[:1], *others]))[:_MOST_CANDIDATES]
