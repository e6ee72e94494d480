"""What a call that Python runs does besides giving a result.

Python runs such a call once, however often the units reach it. So whatever it changes must be
merged where paths meet, or refused.
"""

from __future__ import annotations

import dis
import enum
import functools
import random
import sys
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.frontend.frame import CONTAINERS, Flow
from cubelet.frontend.values import ATOMS, is_static
from cubelet.language.guards import COLLECTIONS, MISSING, Guard, Read, contents_of, fingerprint
from cubelet.language.libraries import codes_within
from cubelet.language.reach import is_opaque, slot_names
from cubelet.language.scalar import Constant
from cubelet.language.structs import is_struct_type, struct_parts

_FIXED = (type, ModuleType, DType, enum.Enum, np.generic, np.dtype, frozenset, bytes, range)


def note_objects(flow: Flow, result: Any, outside: Container[int] = ()) -> Any:
    """Note that the kernel has made the objects in `result`, other than the containers."""
    for value in nested_values([result]):
        is_object = not isinstance(value, (tuple, *CONTAINERS)) and is_static(value)
        is_new = id(value) not in flow.serials and id(value) not in outside
        if is_object and is_new and _state(value):
            flow.make(value)
    return result


def made_within(flow: Flow, values: Iterable[Any]) -> list[Any]:
    """The containers and objects that the kernel has made, and a call on `values` can reach."""
    return [
        value for value in nested_values(values) if id(value) in flow.serials and _is_plain(value)
    ]


def deep_state(flow: Flow, value: Any) -> list[Any]:
    """All that an object holds, less the insides of what the kernel made apart from it."""
    state: list[Any] = []
    seen, pending = {id(value)}, [value]
    while pending:
        parts = _state(pending.pop())
        state += [len(parts), *(id(p) if isinstance(p, CONTAINERS) else p for p in parts)]
        for part in parts:
            if type(part) not in ATOMS and id(part) not in seen and id(part) not in flow.serials:
                seen.add(id(part))
                pending.append(part)
    return state


def numbers_in(values: Iterable[Any], outside: Container[int]) -> list[Any]:
    """The numbers that a call's results come to, in a fixed order. Text counts at the top only."""
    pending = list(values)
    numbers: list[Any] = [value for value in pending if isinstance(value, (str, bytes))]
    seen: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, (int, float, np.number, np.bool_, Constant)):
            numbers.append(value.known() if isinstance(value, Constant) else value)
        elif isinstance(value, enum.Enum):
            numbers.append(value.name)
        elif id(value) in outside and not isinstance(value, (type, tuple)):
            numbers.append(hex(id(value)))
        elif id(value) not in seen or type(value) is tuple:
            seen[id(value)] = value
            if isinstance(value, np.ndarray):
                numbers.append(None if value.dtype.hasobject else value.tobytes())
            elif not isinstance(value, set):
                pending += _state(value)
    return numbers


def _is_plain(value: Any) -> bool:
    return type(value) in CONTAINERS or is_static(value)


def nested_values(values: Iterable[Any], *, structs: bool = True) -> Iterator[Any]:
    """`values`, and what lies in the containers, structs and methods among them."""
    seen: set[int] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, (tuple, list, dict)):
            pending += value.values() if isinstance(value, dict) else value
        elif structs and is_struct_type(type(value)):
            pending += struct_parts(value)
        elif structs and isinstance(value, MethodType):
            pending.append(value.__self__)


def _state(value: Any) -> list[Any]:
    if type(value) in ATOMS or isinstance(value, _FIXED):
        return []
    if isinstance(value, FunctionType):
        return [
            Guard(Read.ATTRIBUTE, cell, "cell_contents").now() for cell in value.__closure__ or ()
        ]
    if isinstance(value, tuple):
        return list(value)
    if type(value).__module__.startswith("cubelet"):
        return []
    if is_opaque(value):
        return [fingerprint(value), type(value)]
    if isinstance(value, (*COLLECTIONS, np.ndarray)):
        contents = contents_of(value)
    else:
        contents = [getattr(value, name, MISSING) for name in slot_names(type(value))]
    # A cached property fills itself in, and that changes nothing.
    kept = [
        item
        for name, item in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    ]
    return [*contents, *kept, type(value)]


def draws_random_numbers(function: FunctionType) -> bool:
    """Whether it, or a function that it names, draws from a generator that it does not seed."""
    generators: list[type] = [random.Random]
    if "numpy.random" in sys.modules:
        generators += [np.random.RandomState, np.random.Generator]
    seen, pending, draws = {function}, [function], False
    while pending:
        current = pending.pop()
        for first, *rest in _dotted_names(current.__code__):
            value = current.__globals__.get(first, MISSING)
            for name in rest:
                if isinstance(value, (ModuleType, *generators)):
                    value = getattr(value, name, MISSING)
            if rest[-1:] == ["seed"] or first == "seed":
                return False
            if isinstance(value, FunctionType):
                if value not in seen and value.__module__ == function.__module__:
                    seen.add(value)
                    pending.append(value)
            elif callable(value):
                draws |= isinstance(getattr(value, "__self__", None), tuple(generators))
    return draws


@functools.lru_cache(1024)
def _dotted_names(code: CodeType) -> list[list[str]]:
    """Each global that `code` reads, followed by the attributes that it takes of it."""
    names: list[list[str]] = []
    for inner in codes_within(code):
        is_open = False
        for instruction in dis.get_instructions(inner):
            if instruction.opname == "LOAD_GLOBAL":
                names.append([instruction.argval])
                is_open = True
            elif is_open and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                names[-1].append(instruction.argval)
            else:
                is_open = False
    return names
