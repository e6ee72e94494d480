"""Choose the mapping for one class of a kernel's launches: by the cost model, then by measurement.

Once the launches have taken ten times what it costs, a rival mapping takes turns with the one in
use. Every launch is the user's own, and runs once. The winner is kept on disk.
"""

from __future__ import annotations

import dataclasses
import logging
import math
import statistics
import time
from dataclasses import dataclass, field

from cubelet import config
from cubelet.backends.cpu.mapping import MANY_PER_THREAD, Mapping, situation_of
from cubelet.backends.cpu.mapping.variants import Variant, Variants
from cubelet.backends.cpu.rows import Row
from cubelet.backends.cpu.scatter import atomics_of
from cubelet.ir import Program
from cubelet.runtime.cache.disk import keep_note, read_note
from cubelet.runtime.threads import thread_count

SHARE = 0.1
"""Of the launches' time, the most that measurement may add."""
FOREVER = 1e9
_WORTH_A_REVIEW = 1e-3
_WORTH_A_COMPILE = 1.15
_WORTH_A_CHANGE = 1.05
_HOPELESS = 1.5
_RIVALS = 2
_FEWEST_TURNS, _MOST_TURNS, _ENOUGH_SECONDS = 3, 40, 0.02
_log = logging.getLogger("cubelet")


@dataclass
class _Trial:
    rival: Variant
    times: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    """For each unit, under the rival and under the mapping in use."""
    seconds: float = 0


class Contest:
    """Times are in seconds. A race between threads can only spoil a measurement."""

    def __init__(self, variants: Variants, first: Program, name: object) -> None:
        """`first` is the program as it was first compiled. `name` tells this class from others."""
        self._variants, self._first = variants, first
        self._key = "mapping", variants.metadata["digest"], repr(name)
        self.variant = variants.first
        self.reason = "the cost model chose it"
        self.unit_nanoseconds: float = variants.metadata["unit_nanoseconds"]
        self._is_reviewed = not variants.metadata["has_rivals"]
        self._spent = 0.0
        self._due = FOREVER if self._is_reviewed else _WORTH_A_REVIEW
        """How long the launches must have taken before the next review or trial."""
        self._rivals: list[Mapping] | None = None
        self._turns = 0
        self._trial: _Trial | None = None

    @property
    def budget(self) -> float:
        """For how much longer launches may use `variant` without asking."""
        return 0 if self._trial else self._due - self._spent

    def spend(self, seconds: float) -> None:
        self._spent += seconds

    @property
    def is_new(self) -> bool:
        return not self._spent

    def choose(self, row: Row) -> Variant:
        """The variant for a launch."""
        if not self._is_reviewed:
            is_large = row.units >= MANY_PER_THREAD * thread_count()
            if is_large or self._spent >= self._due:
                self._review(row.program)
        elif self._trial is None and self._spent >= self._due:
            self._challenge(row.program)
        trial = self._trial
        return trial.rival if trial and len(trial.times[0]) <= len(trial.times[1]) else self.variant

    def record(self, chosen: Variant, seconds: float, units: int) -> None:
        """Note what a launch of the variant that `choose` gave has taken."""
        self._spent += seconds
        if (trial := self._trial) is None:
            return
        trial.times[chosen is not trial.rival].append(seconds / units)
        trial.seconds += seconds
        turns = min(map(len, trial.times))
        if turns and len(trial.times[0]) == len(trial.times[1]):
            is_hopeless = min(trial.times[0]) > _HOPELESS * max(trial.times[1])
            is_enough = turns >= _FEWEST_TURNS and trial.seconds >= _ENOUGH_SECONDS
            if is_hopeless or is_enough or turns >= _MOST_TURNS:
                self._judge(trial)

    def _review(self, launch: Program) -> None:
        """The first variant may have been made for another kind of launch."""
        self._is_reviewed, threads = True, thread_count()
        self._due = self._spent + self._variants.compile_seconds / SHARE
        if not config.autotune():
            self._due = FOREVER
        elif (note := read_note(self._note_key)) is not None:
            self._due *= 10  # The data may differ, so it is measured again, but seldom.
            self._adopt(Mapping(**note["mapping"]), launch, note["reason"])
            return
        is_like_first = situation_of(launch, threads) == situation_of(self._first, threads)
        if atomics_of(launch) or not is_like_first:  # No situation has the sizes of arrays.
            estimates = self._variants.compiler.rank(launch).estimates
            times = {estimate.mapping: estimate.nanoseconds for estimate in estimates}
            best = estimates[0]
            if times.get(self.variant.mapping, math.inf) > _WORTH_A_COMPILE * best.nanoseconds:
                self._adopt(best.mapping, launch, self.reason)
                self.unit_nanoseconds = best.unit_nanoseconds

    def _challenge(self, launch: Program) -> None:
        start = time.perf_counter()
        if not config.autotune():
            self._due = FOREVER
            return
        if self._rivals is None:
            ranked = [e.mapping for e in self._variants.compiler.rank(launch).estimates]
            self._rivals = _rivals(ranked, self.variant.mapping)
        rival = self._rivals[self._turns % len(self._rivals)] if self._rivals else None
        self._turns += 1
        if rival is None:
            self._due = FOREVER
            return
        self._trial = _Trial(self._variants.get(rival, launch))
        self._due = self._spent + (time.perf_counter() - start) / SHARE

    def _judge(self, trial: _Trial) -> None:
        assert self._rivals is not None
        self._trial = None
        rival, held = map(statistics.median, trial.times)
        lost = trial.seconds * abs(rival - held) / (rival + held)
        self._due = max(self._due, self._spent + lost / SHARE)
        if self._turns >= len(self._rivals):
            self._due = max(self._due, 4 * self._spent)  # Data may change, so they try again.
        loser = trial.rival.mapping
        if rival * _WORTH_A_CHANGE < held:
            loser, self.variant = self.variant.mapping, trial.rival
            self._rivals = [loser if m == trial.rival.mapping else m for m in self._rivals]
            rival, held = held, rival
        self.reason = f"it was measured at {rival / held:.2f} times the speed of {loser}"
        _log.info("%s runs with %s: %s", self._first.name, self.variant.mapping, self.reason)
        note = {"mapping": dataclasses.asdict(self.variant.mapping), "reason": self.reason}
        keep_note(self._note_key, note)

    @property
    def _note_key(self) -> tuple[str, ...]:
        return *self._key, str(thread_count())

    def _adopt(self, mapping: Mapping, launch: Program, reason: str) -> None:
        if mapping != self.variant.mapping:
            _log.info("%s runs with %s: %s", launch.name, mapping, reason)
        self.variant, self.reason = self._variants.get(mapping, launch), reason


def _rivals(ranked: list[Mapping], held: Mapping) -> list[Mapping]:
    """The next best, and the best that works in another way, since there the model errs most."""

    def kind(mapping: Mapping) -> object:
        return mapping.lanes == 1, mapping.locked

    others = [mapping for mapping in ranked if mapping != held]
    unlike = [mapping for mapping in others if kind(mapping) != kind(held)]
    return list(dict.fromkeys([*others[:1], *unlike[:1], *others]))[:_RIVALS]
