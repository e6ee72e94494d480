"""A problem's configs in order: from memory, from the disk, or by timing them."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from cubelet import config as settings
from cubelet.runtime.cache.disk import COUNTS
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.watchers import launch_watchers, unwatched, watchers_of
from cubelet.runtime.forks import in_forked_child
from cubelet.runtime.tables import format_seconds
from cubelet.tune import store
from cubelet.tune.keys import canonical, is_stable, to_plain
from cubelet.tune.store import Outcome, Result
from cubelet.tune.timing import Search, label, time_configs
from cubelet.tune.trial import Trial

T = TypeVar("T")
_log = logging.getLogger("cubelet")


@dataclass(frozen=True)
class Tuning:
    """How the configs of one problem fared."""

    subject: str
    """The function, the key and the device."""
    origin: str
    outcomes: list[Outcome]
    """The winner, the others that work in order of speed, and then the dropped."""


class OnceTable(dict[Hashable, T]):
    """A dict whose entries are made once, however many threads ask."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        with _making.setdefault((id(self), key), threading.RLock()):
            if key not in self:
                self[key] = make()
            _making.pop((id(self), key), None)
            return self[key]


_making: dict[Hashable, threading.RLock] = {}
in_forked_child(_making.clear)


def subject_of(name: str, key: Any, client: ComputeClient) -> str:
    return f"{name} for key {key!r} on {client.device}"


def tune(search: Search, client: ComputeClient, key: Any, facts: dict[str, Any]) -> Tuning:
    """Find the order. `facts` are whatever else a stored result depends on."""
    subject = subject_of(search.name, key, client)
    for watcher in launch_watchers(client):
        watcher.tuning(search.name)
    client.sync()  # An earlier launch's fault is not the first config's.
    start = time.perf_counter()
    with unwatched():
        if settings.autotune():
            tuning = _load_or_time(search, client, subject, {"key": key, **facts})
        else:
            outcomes, _ = time_configs(replace(search, budget=0.0))
            tuning = Tuning(subject, "the first that works, since CUBELET_AUTOTUNE=off", outcomes)
    for watcher in watchers_of(client):
        watcher.tuned(search.name, time.perf_counter() - start)
    _log.info("%s: using %s (%s)", subject, label(tuning.outcomes[0].config), tuning.origin)
    for outcome in tuning.outcomes:
        verdict = outcome.reason or format_seconds(outcome.seconds or 0)
        _log.debug("%s: %s: %s", subject, label(outcome.config), verdict)
    return tuning


def _load_or_time(
    search: Search, client: ComputeClient, subject: str, facts: dict[str, Any]
) -> Tuning:
    plain = [to_plain(config) for config in search.configs]
    by_text = dict(zip(map(canonical, plain), search.configs, strict=True))
    fingerprint = client.runtime.autotune_driver_fingerprint(client)
    problem = {
        "function": search.name,
        "fingerprint": fingerprint,
        **to_plain(facts),
        "configs": sorted(plain, key=canonical),
    }
    can_store = fingerprint is not None and is_stable(problem) and len(by_text) == len(plain)
    if can_store:
        stored = store.find(problem)
        outcomes = _still_valid(search, stored, by_text)
        if outcomes is not None:
            return Tuning(subject, "from the cache", outcomes)
        why = "nothing is stored for this code, config list and driver"
        if stored:
            why = "the stored winner fails, or launches other kernels"
    elif fingerprint is None:
        why = "the runtime has no fingerprint, so nothing is stored"
    else:
        why = "a key or config has no repr that tells it from others, so nothing is stored"
    _log.info("tuning %s: %s", subject, why)
    start = time.perf_counter()
    outcomes, winner = time_configs(search)
    COUNTS.tunes += 1
    if can_store and (kernels := winner.kernels()) is not None:
        by_value = [replace(outcome, config=to_plain(outcome.config)) for outcome in outcomes]
        try:
            store.save(Result(problem, kernels, by_value))
        except OSError as error:
            _log.info("cannot store the tuning of %s: %s", subject, error)
    return Tuning(subject, f"tuned in {format_seconds(time.perf_counter() - start)}", outcomes)


def _still_valid(
    search: Search, stored: list[Result], by_text: dict[str, Any]
) -> list[Outcome] | None:
    """The stored outcomes whose winner launches the same kernels now as it did then."""
    launches: dict[str, str | None] = {}
    for result in stored:
        named = {canonical(outcome.config): outcome for outcome in result.outcomes}
        if named.keys() != by_text.keys():
            continue
        # The list may be in a new order, and the first config that works decides what is right.
        if next(named[t] for t in by_text if named[t].wrong or not named[t].reason).wrong:
            continue
        winner = next(iter(named))
        if winner not in launches:
            try:
                launches[winner] = search.trial(by_text[winner], False).kernels()
            except Exception:
                launches[winner] = None
        if launches[winner] == result.kernels:
            return [replace(outcome, config=by_text[text]) for text, outcome in named.items()]
    return None


_rankings: OnceTable[list[Any]] = OnceTable()


def rank(
    name: str,
    key: Hashable,
    client: ComputeClient,
    candidates: Callable[[], Sequence[T]],
    trial: Callable[[T], object],
) -> list[T]:
    """The candidates that work, the fastest first, for Cubelet's own routines.

    They must all be right, since outputs are not compared, and `trial` must write only to arrays
    of its own.
    """
    problem = (name, key, client.identity)
    if (ranking := _rankings.get(problem)) is not None:
        return ranking

    def run(candidate: T, keep_outputs: bool) -> Trial:
        timer = Trial()
        timer.run(trial, candidate)
        return timer

    def make() -> list[T]:
        tuning = tune(Search(name, candidates(), run), client, key, {})
        return [outcome.config for outcome in tuning.outcomes if outcome.reason is None]

    return _rankings.once(problem, make)
