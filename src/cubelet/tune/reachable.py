"""Find the objects that a call can reach, from its arguments and from the names in its code."""

from __future__ import annotations

import ctypes
import gc
import io
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
    TracebackType,
)
from typing import Any, NamedTuple

import numpy as np

from cubelet.language.guards import is_dlpack_array
from cubelet.language.libraries import is_foreign, is_users, package_of
from cubelet.runtime.arguments import pytorch
from cubelet.tune.holders import ObjectPart, named_globals, part_of_class, parts_of_object

_LEAVES = frozenset({bool, int, float, complex, str, bytes, type(None), range, slice})
_NEVER_ENTERED = (FrameType, TracebackType, CodeType, np.dtype)
_CONTAINERS = (list, tuple, dict, deque, set, frozenset)
_DATA_MODULES = frozenset({"builtins", "collections", "types", "functools", "argparse"})
"""The standard library's other classes, such as loggers and executors, are never restored."""
_LIVE_MODULES = frozenset({"_thread", "threading", "socket", "queue", "asyncio", "multiprocessing"})
_NEAR, _MOST_NEAR = 4, 1000
"""How many references away, and among how many objects, `_arrays_near` looks."""


class Found(NamedTuple):
    value: Any
    path: str
    """How a message names it."""
    outside: bool
    """No argument holds it: it is reached through a global, a closure or a class."""
    slots: tuple[ObjectPart, ...] = ()


class Walk:
    """Meets each object once, the nearest first, and those that are outside after the others."""

    def __init__(self, package: str) -> None:
        """`package` has the caller's own code, even if it is installed."""
        self._package = package
        self._seen: dict[int, Any] = {}
        self._outside: deque[tuple[Any, str]] = deque()

    def branch(self) -> Walk:
        """A walk that passes over all that this one has met."""
        branch = Walk(self._package)
        branch._seen = self._seen.copy()
        return branch

    def within(self, root: Any, path: str) -> Iterator[Found]:
        """What `root` holds. Its functions and classes are left for `outside`."""
        return self._drain(deque([(root, path)]), outside=False)

    def outside(self, roots: Iterable[Any]) -> Iterator[Found]:
        self._outside.extendleft((root, "") for root in roots)
        return self._drain(self._outside, outside=True)

    def _drain(self, pending: deque[tuple[Any, str]], outside: bool) -> Iterator[Found]:
        while pending:
            value, path = pending.popleft()
            cls = type(value)
            if cls in _LEAVES or id(value) in self._seen or issubclass(cls, _NEVER_ENTERED):
                continue
            if outside and issubclass(cls, ModuleType):
                continue  # Only the names that the code reads in it count.
            is_code = issubclass(cls, (FunctionType, type))
            if is_code and not outside:
                self._outside.append((value, path))
                continue
            self._seen[id(value)] = value
            slots, others = self._open_code(value) if is_code else self._open(value)
            yield Found(value, path, outside, tuple(slots))
            for part in slots:
                for key, held in zip(*part.read(), strict=True):
                    if type(held) not in _LEAVES:
                        step = part.step.format(key if type(key) in _LEAVES else ...)
                        pending.append((held, step[1:] if is_code else (path + step)[-200:]))
            pending += ((other, path) for other in others)

    def _open_code(self, code: Any) -> tuple[list[ObjectPart], list[Any]]:
        if isinstance(code, type):
            is_own = self._is_own(code.__module__)
            return ([part_of_class(code)], list(code.__bases__)) if is_own else ([], [])
        held = [*(code.__closure__ or ()), code.__defaults__, code.__kwdefaults__]
        is_own = self._is_own(code.__globals__.get("__name__"))
        return [*parts_of_object(code.__dict__), *(named_globals(code) if is_own else ())], held

    def _open(self, value: Any) -> tuple[list[ObjectPart], list[Any]]:
        cls = type(value)
        package = package_of(cls.__module__)
        if package == "cubelet":
            return [], [getattr(value, "__dict__", {}).get("__wrapped__")]
        if issubclass(cls, (MethodType, BuiltinMethodType)):
            return [], [value.__self__, getattr(value, "__func__", None)]
        if issubclass(cls, ModuleType):
            is_own = self._is_own(vars(value).get("__name__"))
            return [], _arrays_near(value) if is_own else []
        if issubclass(cls, weakref.ref):
            return [], [value()]
        if issubclass(cls, threading.local):  # It is this thread's part that a call sees.
            return [], [vars(value)]
        if cls is ContextVar:
            return [], [value.get(None)]
        is_standard = package in sys.stdlib_module_names and is_foreign(package)
        if is_standard and package not in _DATA_MODULES:
            return [], _arrays_near(value)
        slots = list(parts_of_object(value))
        if not is_standard and not self._is_own(package) and _is_live(slots):
            return [], _arrays_near(value)
        if issubclass(cls, np.ndarray) and value.dtype.hasobject:
            return slots, [cls, np.asarray(value).tolist()]
        if pytorch.is_tensor(value) and value.is_leaf:
            return slots, [cls, value.grad]
        if is_standard and not issubclass(cls, _CONTAINERS):
            # A native holder, such as a cache or a generator, has parts that it alone may change.
            self._outside += ((held, "") for held in gc.get_referents(value))
        return slots, [cls]

    def _is_own(self, module: object) -> bool:
        """Whether a module is the user's, and not a library that the user has installed."""
        if package_of(module) == self._package:
            return True
        file = str(getattr(sys.modules.get(str(module)), "__file__", ""))
        return is_users(module) and "site-packages" not in file and "dist-packages" not in file


def _arrays_near(holder: Any) -> list[Any]:
    """The arrays that lie just inside something which is not restored itself, such as a queue."""
    found, level = [], [holder]
    for _ in range(_NEAR):
        parts, level = gc.get_referents(*level)[:_MOST_NEAR], []
        for part in parts:
            cls = type(part)
            if is_dlpack_array(cls) or issubclass(cls, (memoryview, ctypes.Array)):
                found.append(part)
            elif issubclass(cls, weakref.ref):
                level.append((part(),))
            elif not issubclass(cls, (FunctionType, type, ModuleType, *_NEVER_ENTERED)):
                level.append(part)
    return found


def _is_live(slots: list[ObjectPart]) -> bool:
    """An object with a lock, a thread or a connection, such as a client, cannot be restored."""
    return any(
        package_of(type(held).__module__) in _LIVE_MODULES or issubclass(type(held), io.IOBase)
        for part in slots
        for held in part.read().values
    )
