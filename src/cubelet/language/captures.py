"""The one place through which an expansion reads from outside its arguments, and which guards it.

What the front end reads itself is guarded by reading it again. What Python code reads while it
runs is guarded in whichever way is quicker: by all that the code can reach, or by running it again.
"""

from __future__ import annotations

import enum
import functools
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from cubelet.errors import Location
from cubelet.language.guards import (
    COLLECTIONS,
    MISSING,
    Guard,
    Read,
    all_hold,
    contents_guard,
    contents_of,
    fingerprint,
    is_atom,
    same,
)
from cubelet.language.libraries import builtins_of, package_of
from cubelet.language.reach import METHOD_TYPES, Reach, namespaces_of

_ALWAYS_RERUN_SECONDS = 10e-6
"""Calls this quick are guarded by running them again, which ignores changes that do not matter."""
_MOST_RERUN_SECONDS = 1e-3
"""The time for which calls may run again at each launch, if nothing else can guard them."""
_SECONDS_PER_ELEMENT = 1e-9
"""The least that comparing a large container costs."""
_HIDDEN_STATE = (
    "This reads a `{}` object that keeps its state to itself, so later launches will not notice "
    "if it changes.\nRead the value outside the kernel, and pass it as an argument."
)
_MUTATES = (
    "`{}` changes something that the kernel reads. Its arguments are compile-time values, so "
    "Python runs it once, and not for each unit or launch.\nKeep that state in an array argument."
)


@dataclass(eq=False)
class Exposure:
    """Objects that were passed to code which Python ran, with the two ways to guard them."""

    reach: Reach
    location: Location | None
    calls: list[Guard] | None = field(default_factory=list)
    """Guards that make each call again; or `None` if that would not do for one of them."""

    def add(self, repeat: Callable[[], Any] | None, result: Any = None) -> None:
        if repeat is None or self.calls is None:
            self.calls = None
        else:
            self.calls.append(Guard(Read.CALL, repeat, operator.call, result))


class Captures:
    """Collects the guards of one expansion."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        """All of them, once the expansion has ended. If one fails, ask `unchanged`."""
        self._groups: list[tuple[Sequence[Guard], Sequence[Guard]]] = []
        """The same guards, with any calls that would show that a change made no difference."""
        self._warnings: list[tuple[str, Location | None]] = []
        self._mutated: dict[tuple[int, Any], tuple[str, Location | None]] = {}
        self._guards: dict[tuple[int, Any], Guard] = {}
        self._exposures: dict[tuple[int, ...], Exposure] = {}
        self._own: dict[int, Any] = {}

    def unchanged(self) -> bool:
        """Whether an expansion would read now what this one read."""
        return all_hold(self.guards) or all(
            all_hold(guards) or (bool(calls) and all_hold(calls)) for guards, calls in self._groups
        )

    def entry(self, namespace: dict[str, Any], name: str) -> Any:
        """`namespace[name]`, or `MISSING`."""
        return self._keep(Guard(Read.ENTRY, namespace, name).renewed())

    def cell(self, cell: CellType) -> Any:
        """A closure variable, or `MISSING`."""
        return self._keep(Guard(Read.ATTRIBUTE, cell, "cell_contents").renewed())

    def read_global(self, function: FunctionType, name: str) -> Any:
        builtins = builtins_of(function)
        if package_of(function.__globals__.get("__name__")) == "cubelet":
            return function.__globals__.get(name, builtins.get(name, MISSING))
        value = self.entry(function.__globals__, name)
        return self.entry(builtins, name) if value is MISSING else value

    def attribute(self, owner: Any, name: str, *default: Any) -> Any:
        """As `getattr`."""
        value = getattr(owner, name, *default)
        if id(owner) in self._own or _is_fixed(owner, name):
            return self.watch(value)
        guard = Guard(Read.ATTRIBUTE, owner, name, getattr(owner, name, MISSING))
        is_method = isinstance(value, METHOD_TYPES) and guard.value is not value
        if is_method or (type(owner) is ModuleType and name in vars(owner)):
            self.look_up(owner, name)
        elif guard.value is MISSING or same(guard.value, value):
            self._keep(guard)
        else:  # It is made anew each time, from something that the owner holds.
            self.expose(owner)
        return value

    def look_up(self, owner: Any, name: str) -> None:
        """Guard each namespace in which `owner` could have a member of this name."""
        for namespace, _ in namespaces_of(owner):
            self.entry(namespace, name)

    def watch(self, value: Any) -> Any:
        """Guard the containers within `value`, whose items the front end reads freely."""
        if isinstance(value, tuple):
            for item in value:
                self.watch(item)
        elif isinstance(value, functools.partial):
            self.watch((value.func, value.args, value.keywords or None))
        elif is_atom(value) or id(value) in self._own or self.holds(value):
            pass
        elif isinstance(value, (*COLLECTIONS, np.void)):
            guard = contents_guard(value)
            self._guards[guard.place] = guard
            self.watch(tuple(guard.value))
        return value

    def contents(self, array: np.ndarray[Any, Any]) -> None:
        """Guard the elements of a NumPy array that has been read whole."""
        if not self.holds(array):
            guard = contents_guard(array)
            self._guards[guard.place] = guard

    def holds(self, container: Any) -> bool:
        """Whether this container belongs to the program around the kernel."""
        return (id(container), contents_of) in self._guards

    def note_mutations(
        self, reach: Reach, guards: Iterable[Guard], name: str, at: Location | None
    ) -> None:
        """Note the places that the function `name` changes each time that it is called."""
        for guard in guards:
            for holder in (guard.holder, reach.owner_of(guard.holder)):
                self._mutated[id(holder), guard.key] = name, at

    def own(self, value: Any) -> None:
        """Note that the expansion has made `value`, so that nothing else can change it."""
        self._own[id(value)] = value

    def expose(self, value: Any, location: Location | None = None) -> None:
        """Note that Python code which the front end cannot follow has been given `value`."""
        if not is_atom(value):
            self.exposure([value], location).add(None)

    def exposure(self, roots: Sequence[Any], location: Location | None) -> Exposure:
        """The record for calls on `roots`, the first of which is the callee. It is up to date."""
        # A bound method is a new object at each call.
        key = tuple(hash(root) if isinstance(root, METHOD_TYPES) else id(root) for root in roots)
        if key not in self._exposures:
            self._exposures[key] = Exposure(Reach(roots), location)
        elif not self._exposures[key].reach.unchanged():
            self._exposures[key].reach.retrace()
        return self._exposures[key]

    def seal(self) -> list[tuple[str, Location | None]]:
        """End the expansion, and give a warning for each thing that cannot be guarded.

        This waits until now since Python code may fill its own caches.
        """
        guards = self._guards
        for place, (name, location) in self._mutated.items():
            if place in guards:
                self._warnings.append((_MUTATES.format(name), location))
        if self._exposures:
            guards = {place: g if g.holds() else g.renewed() for place, g in guards.items()}
        self._groups = [(list(guards.values()), ())]
        for exposure in self._exposures.values():
            found, calls = self._guards_for(exposure), exposure.calls or ()
            guards.update((guard.place, guard) for guard in found)
            if found:
                self._groups.append((found, () if found is calls else calls))
        self.guards = list(guards.values())
        self._guards, self._exposures, self._own = {}, {}, {}
        return self._warnings

    def _keep(self, guard: Guard) -> Any:
        self._guards.setdefault(guard.place, guard)
        return self.watch(guard.value)

    def _guards_for(self, exposure: Exposure) -> list[Guard]:
        reach = exposure.reach
        if not reach.unchanged():
            reach.retrace()
        guards = list(reach.guards.values())
        opaque = [value for value in reach.opaque if id(value) not in self._own]
        if not (reach.large or opaque or any(guard.read is Read.CALL for guard in guards)):
            return guards
        calls = exposure.calls or []
        seconds = _time_of(calls) if calls else float("inf")
        elements = sum(map(_elements, [*reach.large, *opaque]))
        if seconds < _ALWAYS_RERUN_SECONDS + elements * _SECONDS_PER_ELEMENT:
            return calls
        guards += map(contents_guard, reach.large)
        fingerprints = [Guard(Read.CALL, value, fingerprint).renewed() for value in opaque]
        guards += [guard for guard in fingerprints if guard.value is not None and guard.holds()]
        hidden = [
            guard.holder for guard in fingerprints if not any(guard is kept for kept in guards)
        ]
        if seconds < max(_time_of(guards), _MOST_RERUN_SECONDS if hidden else 0) < float("inf"):
            return calls
        if not reach.has_output:
            self._warnings += [
                (_HIDDEN_STATE.format(type(v).__name__), exposure.location) for v in hidden
            ]
        return guards


def _is_fixed(owner: Any, name: str) -> bool:
    """Whether nothing changes this attribute, so that it needs no guard."""
    if isinstance(owner, ModuleType):
        return package_of(owner.__name__) == "cubelet"
    if isinstance(owner, enum.Enum):
        return name in ("name", "value")
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return True
    source = owner if isinstance(owner, (type, FunctionType)) else type(owner)
    is_ours = package_of(source.__module__) == "cubelet" and not hasattr(source, "__dlpack__")
    return is_ours or (is_atom(owner) and not hasattr(owner, "__dict__"))


def _elements(value: Any) -> int:
    nbytes = getattr(value, "nbytes", None)
    return nbytes // 8 if type(nbytes) is int else len(value) if isinstance(value, list) else 0


def _time_of(guards: Sequence[Guard]) -> float:
    """The seconds that checking takes, or infinity if it fails."""
    times: list[float] = []
    while len(times) < 3 and sum(times[1:]) < _MOST_RERUN_SECONDS and min(times, default=0) < 0.1:
        start = time.perf_counter()
        if not all_hold(guards):
            return float("inf")
        times.append(time.perf_counter() - start)
    return min(times)
