"""Calls that Python makes while a kernel is expanded.

The result of such a call stands for every unit and every launch. So the call is repeated, to check
that it gives the same each time, and what the repeats change in Python's objects is undone.
"""

from __future__ import annotations

import io
import math
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import BuiltinMethodType, ModuleType
from typing import Any

import numpy as np

from cubelet.errors import KernelCompileError
from cubelet.frontend.effects import (
    deep_state,
    made_within,
    nested_values,
    note_objects,
    numbers_in,
)
from cubelet.frontend.frame import CONTAINERS, Flow
from cubelet.frontend.values import ATOMS, DrainedIterator, is_static
from cubelet.language.captures import Exposure
from cubelet.language.extents import MOST_ELEMENTS
from cubelet.language.guards import Guard, fingerprint, same
from cubelet.language.numpy_functions import from_numpy
from cubelet.language.reach import Reach, is_opaque
from cubelet.language.unrolling import unroll

Args = Sequence[Any]
Keywords = Mapping[str, Any]

_USE_PHILOX = "Use cb.random_uniform(seed, counter), cb.random_normal or cb.random_u32."
# A random result with few values often agrees twice by chance, so a quick call is made many times.
_MOST_REPEATS, _REPEAT_SECONDS = 24, 2e-3


@dataclass(eq=False)
class _PythonCall:
    callee: Any
    args: Args
    kwargs: Keywords

    def __call__(self) -> Any:
        with np.errstate(all="ignore"):
            result = self.callee(*self.args, **self.kwargs)
            return DrainedIterator(unroll(result)) if isinstance(result, Iterator) else result

    @property
    def name(self) -> str:
        return str(getattr(self.callee, "__name__", type(self.callee).__name__))

    @property
    def given(self) -> list[Any]:
        """The arguments, and the container whose method this is."""
        owner = self.callee.__self__ if isinstance(self.callee, BuiltinMethodType) else None
        return [*self.args, *self.kwargs.values(), None if isinstance(owner, ModuleType) else owner]

    def on_copies(self, made: Container[int]) -> tuple[_PythonCall, set[int]]:
        """The same call on copies of the containers with these ids, and the ids of the copies."""
        copies: dict[int, Any] = {}

        def copy(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(copy, value))
            if type(value) in CONTAINERS and id(value) in made and id(value) not in copies:
                new = copies[id(value)] = value.copy()
                if type(new) is not set:
                    for key in new if type(new) is dict else range(len(new)):
                        new[key] = copy(new[key])
            return copies.get(id(value), value)

        callee = self.callee
        if isinstance(callee, BuiltinMethodType) and type(callee.__self__) in CONTAINERS:
            callee = getattr(copy(callee.__self__), callee.__name__)
        call = _PythonCall(
            callee, copy(tuple(self.args)), {k: copy(v) for k, v in self.kwargs.items()}
        )
        return call, set(map(id, copies.values()))


def run_python(flow: Flow, callee: Any, args: Args, kwargs: Keywords) -> Any:
    """Have Python make a call whose arguments are all compile-time values."""
    refuse_impure(callee)
    call, expansion = _PythonCall(callee, args, kwargs), flow.expansion
    owner = getattr(callee, "__self__", None)
    is_container_method = isinstance(callee, BuiltinMethodType) and type(owner) in CONTAINERS
    roots = [type(owner) if is_container_method else callee, *flow.from_outside(call.given)]
    exposure = flow.captures.exposure(roots, flow.builder.location)
    outer, expansion.run_by_python = expansion.run_by_python, call.name
    try:
        (repeat, copies), known = call.on_copies(flow.serials), exposure.reach.objects
        result, is_repeatable = _call_and_track_changes(flow, call)
        again = _check_repeatable(
            flow, exposure, call, result, repeat if is_repeatable else None, copies
        )
    finally:
        expansion.run_by_python = outer
    is_for_output = result is None or isinstance(owner, io.IOBase)
    if flow.depth and is_for_output and exposure.reach.has_output:
        expansion.warn(
            f"`{call.name}` has only compile-time arguments, so Python runs it while the kernel is "
            "compiled, whatever this branch or loop does as it runs.\nTo write from a unit, call "
            "`print` here or in a @cb.func."
        )
    # What existed before, was kept by the call, or comes back twice is not the kernel's to change.
    known = known | exposure.reach.objects | {id(value): value for value in nested_values([again])}
    outside = {
        id(v): v for v in nested_values([result]) if id(v) in known and id(v) not in flow.serials
    }
    if type(result) is tuple and any(type(value) is np.ndarray for value in result):
        parts = enumerate(result)
        result = tuple(
            [_own_array(v, [*known.values(), *result[:k], *result[k + 1 :]]) for k, v in parts]
        )
    result = _own_array(result, known.values())
    if isinstance(result, np.ndarray):
        return flow.admit(result)
    for value in result if isinstance(result, tuple) else [result]:
        flow.admit(value)
    flow.captures.watch(tuple(outside.values()))
    return note_objects(flow, flow.claim_containers(result), outside)


def _own_array(value: Any, others: Iterable[Any]) -> Any:
    """A small NumPy array that a call has made becomes the kernel's own, unless others share it."""
    if (
        type(value) is not np.ndarray
        or value.size > MOST_ELEMENTS
        or value.dtype.kind not in "biufc"
    ):
        return value
    arrays = (other for other in others if isinstance(other, np.ndarray))
    return (
        value if any(np.may_share_memory(value, other) for other in arrays) else from_numpy(value)
    )


def run_operator(flow: Flow, function: Any, *operands: Any) -> Any:
    """One of Python's operators, on values that may come from outside the kernel."""
    if is_static(operands) and any(type(v) not in CONTAINERS for v in flow.from_outside(operands)):
        return run_python(flow, function, operands, {})
    flow.expose(*operands)
    return flow.claim_containers(function(*operands))


def run_structural(flow: Flow, callee: Any, args: Args, kwargs: Keywords) -> Any:
    """Call a function that only moves its arguments about, some of which are run-time values."""
    flow.expose(*args, *kwargs.values())
    return flow.claim_containers(
        _call_and_track_changes(flow, _PythonCall(callee, args, kwargs))[0]
    )


def refuse_impure(callee: Any) -> None:
    """These would be called once, at compile time, and give every unit and launch that result."""
    owner = getattr(callee, "__self__", None)
    named = callee if owner is None or isinstance(owner, ModuleType) else type(owner)
    module = str(getattr(named, "__module__", None))
    if module in ("random", "secrets") or module.startswith("numpy.random"):
        raise KernelCompileError(
            f"Python's and NumPy's random numbers do not work in a kernel.\n{_USE_PHILOX}"
        )
    if module == "time":
        raise KernelCompileError("A kernel has no clock.\nTime the launch, with client.profile().")


def _call_and_track_changes(flow: Flow, call: _PythonCall) -> tuple[Any, bool]:
    """Make a call, and account for what it does to the containers and objects that it is given.

    Gives its result, and whether it can be made again without harm to the kernel's objects.
    """
    given = call.given
    made = made_within(flow, [call.callee, *given])
    before = {id(v): (v, v.copy()) for v in (*given, *made) if type(v) in CONTAINERS}
    objects = [(value, deep_state(flow, value)) for value in made if type(value) not in CONTAINERS]
    result = call()
    is_repeatable = not any(is_opaque(v) and fingerprint(v) is None for v, _ in objects)
    copied = {id(value) for value in nested_values(given, structs=False)}
    for container, old in before.values():
        if not (container == old if isinstance(old, set) else same(container, old)):
            is_repeatable &= id(container) in copied
            try:
                flow.changing(container, old)
            except KernelCompileError:
                container.clear()
                (container.extend if isinstance(old, list) else container.update)(old)
                raise
    for value, state in objects:
        if not same(deep_state(flow, value), state):
            is_repeatable = False
            flow.changing(value, ())
    return result, is_repeatable


def _check_repeatable(
    flow: Flow,
    exposure: Exposure,
    call: _PythonCall,
    result: Any,
    repeat: _PythonCall | None,
    copies: set[int],
) -> Any:
    """Make a call again if that is harmless, and object if it differs. Gives the second result."""
    reach, is_first = exposure.reach, exposure.calls == []
    changed = _changes(flow, reach)
    if changed:
        reach.retrace()
    has_changed_copies = repeat is not None and not same(call.given, repeat.given)

    def outcome(made: _PythonCall, value: Any) -> list[Any]:
        return numbers_in([value, *(made.given if has_changed_copies else ())], reach.objects)

    first = outcome(call, result)
    is_harmless = not reach.has_output and all(map(reach.can_restore, changed))
    if repeat is None or not is_harmless or (result is None and not (first or changed)):
        exposure.add(None)
        return None
    again, mutated = None, []
    deadline = time.perf_counter() + _REPEAT_SECONDS
    for _ in range(_MOST_REPEATS if is_first and not changed and not reach.opaque else 1):
        trial, _ = repeat.on_copies(copies)
        try:
            again = trial()
        except Exception:
            exposure.add(None)
            return None
        finally:
            mutated = _changes(flow, reach)
            for guard in filter(reach.can_restore, mutated):
                reach.restore(guard)
        second = outcome(trial, again)
        if not same(first, second):
            _report_varying_result(flow, call.name, first, second, keeps_state=bool(changed))
            exposure.add(None)
            return again
        if time.perf_counter() > deadline:
            break
    flow.captures.note_mutations(reach, mutated, call.name, flow.builder.location)
    exposure.add(None if mutated or has_changed_copies else repeat, again)
    return again


def _changes(flow: Flow, reach: Reach) -> list[Guard]:
    """The guards that no longer hold, less those on the kernel's own containers."""
    if reach.unchanged():
        return []
    return [g for g in reach.guards.values() if not g.holds() and id(g.holder) not in flow.serials]


def _report_varying_result(
    flow: Flow, name: str, first: list[Any], second: list[Any], keeps_state: bool
) -> None:
    problem = (
        f"`{name}` gives a different result at each call. Its arguments are compile-time values, "
        "so Python runs it once, and every unit of every launch would get that one result.\n"
        f"For random numbers: {_USE_PHILOX[0].lower()}{_USE_PHILOX[1:]} "
        "Otherwise call it outside the kernel, and pass the result in."
    )
    # A part that differs may go unused, and a sum that differs by rounding is right either way.
    if keeps_state or any(map(_agrees, first, second)):
        flow.expansion.warn(problem)
    else:
        raise KernelCompileError(problem)


def _agrees(a: Any, b: Any) -> bool:
    if type(a) not in ATOMS - {float}:
        with suppress(TypeError):
            return math.isclose(a, b, rel_tol=1e-6)
    return same(a, b)
