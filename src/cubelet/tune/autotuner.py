"""`@autotune`, and the path that a tuned call takes.

A *problem* is a key with the arguments' types and device, and is tuned once. A *layout* adds the
exact shapes and strides. The first call with each layout can be undone, in case the winner cannot
take it. After that the call is a look-up.
"""

from __future__ import annotations

import functools
import logging
import pkgutil
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import MethodType
from typing import Any, Generic, TypeVar

from numpy import ndarray

from cubelet import config as settings
from cubelet.errors import warn
from cubelet.kernel import Kernel
from cubelet.language.annotations import signature_of
from cubelet.language.guards import Guard, all_hold
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.watchers import unwatched
from cubelet.runtime.tables import format_seconds, format_table
from cubelet.tune.agreement import Tolerance
from cubelet.tune.arguments import CallArguments, layout_of
from cubelet.tune.failures import Writes, may_have_written
from cubelet.tune.keys import CodeDigest, bucket
from cubelet.tune.ranking import OnceTable, Tuning, subject_of, tune
from cubelet.tune.sandbox import Sandbox
from cubelet.tune.snapshot import CannotSave, Snapshot
from cubelet.tune.store import Outcome
from cubelet.tune.timing import BUDGET, Search, label, nothing_works, reason_for
from cubelet.tune.trial import Trial

R = TypeVar("R")
Config = dict[str, Any]
MOST_LAYOUTS = 4096
_NO_RETRY_NOTE = "No other config was tried: this one may have changed arrays."

_log = logging.getLogger("cubelet")


@dataclass(frozen=True)
class _Problem:
    tuning: Tuning
    writes: dict[int, Writes] | None
    """By the `id` of each config that had a trial, or `None` if none could."""


_Chosen = tuple[Config, _Problem]


class Report(str):
    """A table for each problem that a function has met. `tunings` holds the same as data."""

    tunings: list[Tuning]

    def __repr__(self) -> str:
        return str(self)


class Autotuned(Generic[R]):
    """What `cb.autotune` makes: a function that is called without its configs' keywords.

    `__wrapped__` is the original function, which takes them.
    """

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Callable[..., R],
        configs: list[Config],
        key: Callable[..., Hashable] | None,
        tolerance: Tolerance,
        budget: float,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._configs = configs
        self._variants = {id(config): partial(function, **config) for config in configs}
        self._key = key
        self._tolerance = tolerance
        self._budget = budget
        self._signature = signature_of(function)
        self._keywords = {name for config in configs for name in config}
        self._problems: OnceTable[_Problem] = OnceTable()
        self._by_layout: dict[Hashable, _Chosen | None] = {}
        """By layout. `None` marks one whose calls a config has sometimes failed."""
        self._code: str | None = None
        self._guards: list[Guard] = []
        for config in configs:
            try:
                self._signature.bind_partial(**config)
            except TypeError as error:
                raise TypeError(f"{self.__name__}() cannot take {config}: {error}") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        # This runs at every call: hence nested tuples, and no empty `**kwargs` passed on.
        key: Any = self._key
        if key is not None:
            key = key(*args, **kwargs) if kwargs else key(*args)
        layout = key
        for value in args:
            if type(value) is ndarray:
                layout = layout, value.shape, value.strides, value.dtype
            else:
                layout = layout, layout_of(value)
        if kwargs:
            for name, value in kwargs.items():
                layout = layout, name, layout_of(value)
        if not all_hold(self._guards):
            self._code = None
            self._by_layout.clear()
        try:
            chosen = self._by_layout.get(layout)
        except TypeError as error:
            raise TypeError(f"the key of {self.__name__!r} must be hashable ({error})") from None
        if chosen is not None:
            config = chosen[0]
            try:
                return self._function(*args, **(kwargs | config if kwargs else config))
            except Exception as error:
                self._by_layout[layout] = None
                if self._has_written(chosen, self._bind(args, kwargs), error):
                    error.add_note(_NO_RETRY_NOTE)
                    raise
        chosen, result = self._first_call(key, self._bind(args, kwargs))
        if len(self._by_layout) >= MOST_LAYOUTS:
            self._by_layout.clear()
        self._by_layout.setdefault(layout, chosen)
        return result

    def report(self) -> Report:
        """Each config's time, or why it was dropped, for every key so far.

        Returns
        -------
        str
            A table for each key. Its attribute `tunings` holds the same as data.

        Examples
        --------
        >>> @cb.autotune([{"parts": 0}, {"parts": 2}])
        ... def share(total, *, parts):
        ...     return total // parts
        >>> share(8)
        4
        >>> share.report()
        share for key () on cpu (...)
          parts=2 ... chosen
          parts=0 - ZeroDivisionError: ...
        """
        tunings = [problem.tuning for problem in list(self._problems.values())]
        report = Report("\n\n".join(map(_table, tunings)) or f"{self.__name__} has not been called")
        report.tunings = tunings
        return report

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallArguments:
        if given := self._keywords & kwargs.keys():
            raise TypeError(
                f"{self.__name__}() gets {', '.join(sorted(given))} from its configs; "
                f"to choose by hand, call {self.__name__}.__wrapped__"
            )
        try:
            named = self._signature.bind(*args, **kwargs, **self._configs[0]).arguments
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        return CallArguments(
            args, kwargs, {n: v for n, v in named.items() if n not in self._keywords}
        )

    def _first_call(self, key: Hashable, call: CallArguments) -> tuple[_Chosen, R]:
        code = self._code
        if code is None:
            found = CodeDigest(
                self._function, *(v for c in self._configs for v in c.values() if callable(v))
            )
            code, self._code, self._guards = found.digest, found.digest, found.guards
        client, types = call.client(), call.types()
        if self._key is None:
            key = tuple(tuple(map(bucket, array.view.shape)) for array in call.arrays)
        facts = {"types": types, "code": code, "tolerance": vars(self._tolerance)}
        problem = self._problems.once(
            (code, key, types, client.identity), lambda: self._tune(call, client, key, facts)
        )
        config, result = self._run_best(problem, call)
        return (config, problem), result

    def _sandbox(self, call: CallArguments, written: set[str] | None = None) -> Sandbox:
        return Sandbox(call, Snapshot(self._function, self._configs, call, written))

    def _tune(
        self, call: CallArguments, client: ComputeClient, key: Any, facts: Config
    ) -> _Problem:
        try:
            sandbox = self._sandbox(call)
        except CannotSave as reason:
            if settings.autotune():
                warn(f"{self.__name__}() runs its first config, untuned: {reason}.")
            subject = subject_of(self.__qualname__, key, client)
            outcomes = [Outcome(config) for config in self._configs]
            return _Problem(Tuning(subject, f"not tuned: {reason}", outcomes), None)

        def run(config: Config, keep_outputs: bool) -> Trial:
            trial = sandbox.run(self._variants[id(config)], keep_outputs)
            if trial.error is not None:
                raise trial.error
            return trial

        def difference(first: Trial, other: Trial) -> str | None:
            assert first.outputs and other.outputs
            return self._tolerance.difference(first.outputs, other.outputs)

        search = Search(self.__qualname__, self._configs, run, difference, self._budget)
        tuning = tune(search, client, key, facts)
        tried = {k: sandbox.writes[f] for k, f in self._variants.items() if f in sandbox.writes}
        return _Problem(tuning, tried)

    def _run_best(self, problem: _Problem, call: CallArguments) -> tuple[Config, R]:
        """Run the best config that takes these arguments, undoing those that fail on them."""
        failures, first_error = [], None
        call.client().sync()
        for outcome in problem.tuning.outcomes:
            if outcome.wrong:
                failures.append(outcome)
                continue
            variant = self._variants[id(outcome.config)]
            sandbox = self._sandbox_for(problem, outcome.config, call)
            try:
                if sandbox is None:
                    return outcome.config, variant(*call.args, **call.kwargs)
                return outcome.config, sandbox.attempt(variant)
            except Exception as error:
                if sandbox is None:
                    error.add_note(_NO_RETRY_NOTE)
                    raise
                first_error = first_error or error
                failures.append(replace(outcome, reason=reason_for(error)))
                _log.info(
                    "%s: %s failed, so the next config runs: %s",
                    problem.tuning.subject,
                    label(outcome.config),
                    error,
                )
        raise nothing_works(self.__qualname__, failures) from first_error

    def _sandbox_for(
        self, problem: _Problem, config: Config, call: CallArguments
    ) -> Sandbox | None:
        """One that saves what the config is known to write, if that can be saved."""
        if problem.writes is not None:
            writes = problem.writes.get(id(config))
            with suppress(CannotSave):
                return self._sandbox(call, writes.by_host if writes else None)
        return None

    def _has_written(self, chosen: _Chosen, call: CallArguments, error: Exception) -> bool:
        """Whether a repeated call may have changed the caller's data before it raised."""
        config, problem = chosen
        if problem.writes is None or (writes := problem.writes.get(id(config))) is None:
            return True
        try:
            sandbox, variant = self._sandbox(call), self._variants[id(config)]
        except CannotSave:
            return True
        with unwatched():
            replayed = sandbox.run(variant, keep_outputs=False).error
        replay = sandbox.writes[variant]
        return bool(replay.positions or replay.by_host) or may_have_written(error, replayed, writes)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        with suppress(ImportError, AttributeError, ValueError):
            module, name = self.__module__, str(self.__qualname__)
            if module != "__main__" and pkgutil.resolve_name(f"{module}:{name}") is self:
                return name
        return Autotuned, (self._function, self._configs, self._key, self._tolerance, self._budget)

    def __repr__(self) -> str:
        return f"<autotuned {self.__qualname__} with {len(self._configs)} configs>"


def _table(tuning: Tuning) -> str:
    rows = [
        (f"  {label(o.config)}", format_seconds(o.seconds or 0), " ".join((o.reason or "").split()))
        for o in tuning.outcomes
    ]
    rows[0] = (*rows[0][:2], "chosen")
    return f"{tuning.subject} ({tuning.origin})\n{format_table(rows, '<><')}"


def autotune(
    configs: Iterable[Mapping[str, Any]],
    key: Callable[..., Hashable] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    budget: float = BUDGET,
) -> Callable[[Callable[..., R]], Autotuned[R]]:
    """Call a function that launches kernels with the fastest of some sets of keywords.

    The first call for each key, element types and device times the configs, and undoes each trial,
    so the caller's arrays change once. The result is kept on disk for later processes.

    Parameters
    ----------
    configs : iterable of dict
        Keywords for the function. One is dropped if it raises, or if its outputs differ from
        those of the first that works.
    key : callable, optional
        It is called with each call's arguments, and gives something hashable. The default is the
        arrays' shapes, rounded up by `cb.bucket`.
    rtol, atol : float, optional
        How far outputs may differ, as in `np.isclose`. By default integers must be equal, and
        floats may differ as sums in another order do.
    budget : float
        The seconds after which no trial starts, once a config works.

    Raises
    ------
    TypeError
        If the function cannot take a config's keywords, or is a kernel itself.
    CubeletError
        At a call for which no config works. It gives each one's reason.

    Examples
    --------
    >>> @cb.kernel
    ... def double(x):
    ...     x[cb.ABSOLUTE_POS] *= 2
    >>> @cb.autotune([{"units": 32}, {"units": 64}])
    ... def double_all(x, *, units):
    ...     double[len(x) // units, units](x)
    >>> x = np.ones(128)
    >>> double_all(x)
    >>> x[:3]
    array([2., 2., 2.])
    """
    listed = list(configs) if isinstance(configs, Iterable) else [configs]
    if not all(isinstance(config, Mapping) for config in listed):
        raise TypeError(f"configs must be a list of dicts of keywords, not {configs!r}")
    if not listed:
        raise ValueError("autotune needs at least one config")
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function of the call's arguments, not {key!r}")
    for name, number in (("rtol", rtol), ("atol", atol), ("budget", budget)):
        if number is not None and not number >= 0:
            raise ValueError(f"{name} must be 0 or more, not {number}")

    def decorate(function: Callable[..., R]) -> Autotuned[R]:
        if isinstance(function, Kernel):
            raise TypeError(
                f"@cb.autotune goes on a function that launches {function.name!r}, not on it"
            )
        if not (callable(function) and hasattr(function, "__qualname__")):
            raise TypeError(f"@cb.autotune takes a function, not {function!r}")
        return Autotuned(function, [dict(c) for c in listed], key, Tolerance(rtol, atol), budget)

    return decorate
