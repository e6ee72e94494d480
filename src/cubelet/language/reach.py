"""All that some Python code can reach, since the front end cannot see what it reads as it runs.

Each name in the code is looked up in each namespace that is met. That finds more than the code
reads, and never less, short of what a library's object keeps to itself.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import gc
import io
import logging
import math
import operator
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from cubelet.language.guards import (
    COLLECTIONS,
    MISSING,
    Guard,
    Read,
    all_hold,
    contents_guard,
    is_atom,
    is_dlpack_array,
)
from cubelet.language.libraries import (
    builtins_of,
    codes_within,
    is_foreign,
    is_installed,
    is_users,
    package_of,
)

METHOD_TYPES = (MethodType, BuiltinMethodType, MethodWrapperType)

_IMPLICIT_NAMES = {"__call__", "__init__", "__new__", "__post_init__", "__getattr__"}
_IMPLICIT_NAMES |= {"__getitem__", "__iter__", "__len__", "__bool__", "__contains__"}
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "globals"}
_REFLECTIVE_MODULES = ("copy", "pickle", "_pickle")
_OUTPUT = frozenset(map(id, (print, open, logging, warnings, warnings.warn)))
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_MOST_INSTALLED = 500
"""How many objects of other packages are followed, nearest first. A large library has no end."""
_LARGE = 4096
"""Past this many elements, a container is not copied merely to see whether a call changes it."""


class Reach:
    """The objects that can be reached from `roots`, with a guard on each place that holds one."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.roots = list(roots)
        self.retrace()

    def retrace(self) -> None:
        """Find what can be reached now."""
        self.guards: dict[tuple[int, Any], Guard] = {}
        self.objects: dict[int, Any] = {}
        self.large: list[Any] = []
        """Containers whose contents are not among the guards."""
        self.opaque: list[Any] = []
        """Libraries' objects, whose state the guards may not cover."""
        self.has_output = False
        """The code can print, log or use a file."""
        self._names = set(_IMPLICIT_NAMES)
        self._namespaces: dict[int, tuple[dict[str, Any], Any]] = {}
        self._done: set[tuple[int, str]] = set()
        self._slotted: list[Any] = []
        self._pending = deque(self.roots)
        codes = [getattr(root, "__func__", root) for root in self.roots[:1] if callable(root)]
        self._home = {package_of(getattr(code, "__module__", None)) for code in codes}
        self._installed: deque[Any] | None = deque()
        """Other packages' code and objects, put off until all the user's own has been seen."""
        self._trace(math.inf)
        self._pending, self._installed = self._installed, None
        self._trace(len(self.objects) + _MOST_INSTALLED)
        # A class's attribute can be hidden later by one on the instance.
        for name in {name for _, name in self._done if not str(name).startswith("__")}:
            for namespace, owner in self._namespaces.values():
                if name not in namespace and not isinstance(owner, ModuleType):
                    self._guard(Read.ENTRY, namespace, name)

    def unchanged(self) -> bool:
        return all_hold(self.guards.values())

    def owner_of(self, holder: Any) -> Any:
        """The object whose attributes are in `holder`, or else `holder` itself."""
        return self._namespaces.get(id(holder), (holder, holder))[1]

    def can_restore(self, guard: Guard) -> bool:
        holder = guard.holder
        is_array = isinstance(holder, np.ndarray) and not holder.dtype.hasobject
        return guard.read is not Read.CALL or is_array or isinstance(holder, (list, dict, deque))

    def restore(self, guard: Guard) -> None:
        """Put back what a guard saw."""
        read, holder, key, value = guard
        owner = self.owner_of(holder)
        if read is Read.ENTRY and not isinstance(owner, type):
            holder.pop(key) if value is MISSING else holder.update({key: value})
        elif read is not Read.CALL:
            base: Any = type if isinstance(owner, type) else object
            if value is MISSING:
                base.__delattr__(owner, key)
            else:
                base.__setattr__(owner, key, value)
        elif isinstance(holder, np.ndarray):
            holder[...] = np.frombuffer(value[2], value[1]).reshape(value[0])
        elif isinstance(holder, dict):
            holder.clear()
            for name, item in zip(value, value[len(value) // 2 :], strict=False):
                holder[name] = item
        else:
            holder.clear()
            holder.extend(value)

    def _trace(self, most: float) -> None:
        while self._pending and len(self.objects) < most:
            while self._pending and len(self.objects) < most:
                # A proxy may refuse to be looked at. If the code needs it, it fails when it runs.
                with suppress(Exception):
                    self._visit(self._pending.popleft())
            is_reflective = not self._names.isdisjoint(_REFLECTION)
            for namespace, owner in self._namespaces.values():
                is_whole = self._is_read_whole(owner, is_reflective)
                for name, value in list(namespace.items()):
                    is_special = str(name).startswith("__")
                    wanted = isinstance(value, FunctionType) if is_special else is_whole
                    # `numpy.random.random` has the global generator, which other code draws from.
                    is_shared = isinstance(owner, ModuleType) and "random" in owner.__name__
                    if wanted or name in self._names:
                        follow = not (is_shared and is_foreign(owner.__name__))
                        self._member(Read.ENTRY, namespace, name, follow)
            for owner in self._slotted:
                for name in slot_names(type(owner)):
                    if name in self._names or self._is_read_whole(owner, is_reflective):
                        self._member(Read.ATTRIBUTE, owner, name, True)

    def _member(self, read: Read, holder: Any, name: str, follow: bool) -> None:
        if (id(holder), name) not in self._done:
            self._done.add((id(holder), name))
            self._guard(read, holder, name)
            if not follow:
                self._pending.pop()

    def _is_read_whole(self, owner: Any, is_reflective: bool) -> bool:
        if isinstance(owner, (ModuleType, FunctionType)):
            return is_reflective and isinstance(owner, FunctionType)
        # With no code of the user's, it is the object's own `==` or `repr` that reads it.
        is_bare = self._names == _IMPLICIT_NAMES and any(owner is root for root in self.roots)
        return is_reflective or (is_bare and not isinstance(owner, type))

    def _guard(self, read: Read, holder: Any, key: str) -> Any:
        guard = Guard(read, holder, key).renewed()
        self.guards[guard.place] = guard
        self._pending.append(guard.value)
        return guard.value

    def _visit(self, value: Any) -> None:
        if is_atom(value) or value is MISSING or id(value) in self.objects:
            return
        is_code = isinstance(value, (type, FunctionType, BuiltinMethodType))
        module = (
            value.__name__
            if isinstance(value, ModuleType)
            else (value if is_code else type(value)).__module__
        )
        if self._installed is not None:
            self.has_output |= id(value) in _OUTPUT
            self.has_output |= isinstance(value, (logging.Logger, logging.LoggerAdapter, io.IOBase))
            if _is_opaque(value, self._is_own) and not any(value is seen for seen in self.opaque):
                self.opaque.append(value)
            if module and is_users(module) and not self._is_own(module):
                self._installed.append(value)
                return
        self.objects[id(value)] = value
        getters = (operator.attrgetter, operator.methodcaller)
        if module in _REFLECTIVE_MODULES or isinstance(value, getters):
            self._names.add("getattr")
        self._parts(value)
        if not isinstance(value, ModuleType):
            self._pending.append(_wrapped(value))
        if not isinstance(value, FunctionType) or vars(value):
            self._namespaces.update((id(pair[0]), pair) for pair in namespaces_of(value))
        if dataclasses.is_dataclass(value):
            self._names.update(field.name for field in dataclasses.fields(value))

    def _is_own(self, module: object) -> bool:
        return is_users(module) and (package_of(module) in self._home or not is_installed(module))

    def _parts(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, METHOD_TYPES):
            if not isinstance(value.__self__, ModuleType):
                self._pending += [value.__self__, getattr(value, "__func__", None)]
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, weakref.ref):
            self._pending.append(value())
        elif isinstance(value, (tuple, frozenset)):
            self._pending += value
        elif isinstance(value, (np.ndarray, np.void)):
            if value.dtype.kind == "O":
                self._pending += value.flat
            self._container(value, value.size > _LARGE)
        elif isinstance(value, COLLECTIONS):
            is_large = len(value) > _LARGE and all(map(is_atom, contents_guard(value).value))
            self._container(value, is_large)
        if slot_names(type(value)):
            self._slotted.append(value)

    def _container(self, value: Any, is_large: bool) -> None:
        if is_large:
            self.large.append(value)
        else:
            guard = contents_guard(value)
            self.guards[guard.place] = guard
            self._pending += guard.value

    def _function(self, function: FunctionType) -> None:
        if not is_users(function.__globals__.get("__name__")):
            return
        builtins = builtins_of(function)
        for code in codes_within(function.__code__):
            self._names.update(code.co_names)
            for name in code.co_names:
                if name in function.__globals__ or name in builtins:
                    if self._guard(Read.ENTRY, function.__globals__, name) is MISSING:
                        self._guard(Read.ENTRY, builtins, name)
                elif name in sys.modules:  # The function may import it.
                    self._pending.append(sys.modules[name])
        for cell in function.__closure__ or ():
            self._guard(Read.ATTRIBUTE, cell, "cell_contents")
        self._guard(Read.ATTRIBUTE, function, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self._guard(Read.ATTRIBUTE, function, name)


def _is_opaque(value: Any, is_own: Callable[[object], bool]) -> bool:
    """Whether this is an object that can change, and that code other than the user's looks into."""
    cls = type(value)
    transparent = (type, ModuleType, tuple, functools.partial, enum.Enum, SimpleNamespace)
    if isinstance(value, (*transparent, *COLLECTIONS, np.ndarray, np.void, weakref.ref)):
        return False
    if is_dlpack_array(cls):
        return True
    is_code = hasattr(cls, "__get__") or (callable(value) and hasattr(value, "__name__"))
    if is_code or hasattr(cls, "acquire") or package_of(cls.__module__) == "cubelet":
        return False
    if any("__eq__" in vars(base) and base is not object for base in cls.__mro__):
        with suppress(Exception):
            hash(value)
            return False  # What hashes by its value is immutable.
    return any(
        base.__flags__ & _IMMUTABLE_TYPE or any(not name.startswith("_") for name in vars(base))
        for base in cls.__mro__[:-1]
        if not is_own(base.__module__) and base.__module__ not in ("typing", "abc", "_abc")
    )


def is_opaque(value: Any) -> bool:
    """Whether this is a library's object with a state of its own."""
    return _is_opaque(value, lambda module: is_users(module) and not is_installed(module))


def _wrapped(value: Any) -> Any:
    if isinstance(value, (staticmethod, classmethod)):
        return value.__func__
    namespace = getattr(value, "__dict__", None)
    return namespace.get("__wrapped__") if type(namespace) is dict else None


def namespaces_of(owner: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """The dicts that hold `owner`'s attributes, and whose each is; less those that never change."""
    if isinstance(owner, ModuleType):
        if package_of(owner.__name__) != "cubelet":
            yield vars(owner), owner
        return
    if not isinstance(owner, type):
        if package_of(type(owner).__module__) == "cubelet":
            return
        if type(getattr(owner, "__dict__", None)) is dict:
            yield vars(owner), owner
    for cls in (owner if isinstance(owner, type) else type(owner)).__mro__:
        if not cls.__flags__ & _IMMUTABLE_TYPE and is_users(cls.__module__):
            # `vars` gives a proxy. Native guards need the dict behind it, which they only read.
            yield gc.get_referents(vars(cls))[0], cls


def slot_names(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base) and is_users(base.__module__)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
