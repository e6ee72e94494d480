"""What a Python object holds: its items, its attributes, or the globals that its code names.

Each `ObjectPart` reads one such part of an object and can put it back. None runs the object's own
`__getattr__`, `__setattr__` or properties.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from cubelet.language.libraries import codes_within, is_users

_ABSENT = object()
_COLLECTIONS: tuple[Any, ...] = (list, tuple, collections.deque, set, frozenset)


class Contents(NamedTuple):
    keys: Sequence[Any]
    values: Sequence[Any]

    def has_keys_of(self, other: Contents) -> bool:
        """By identity, since a key may be a tensor."""
        if len(self.keys) != len(other.keys):
            return False
        return type(self.keys) is range or all(map(operator.is_, self.keys, other.keys))

    def is_same(self, other: Contents) -> bool:
        return self.has_keys_of(other) and all(map(operator.is_, self.values, other.values))


class ObjectPart:
    """Values under keys."""

    step = ".{}"
    """How a key is written in a path."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def read(self) -> Contents:
        raise NotImplementedError

    def set(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def reset(self, contents: Contents) -> None:
        """Hold what `read` once gave, and nothing else."""
        raise NotImplementedError


class _DictItems(ObjectPart):
    step = "[{!r}]"

    def __init__(self, holder: dict[Any, Any]) -> None:
        self.holder = holder
        is_ordered = isinstance(holder, collections.OrderedDict)
        self._base: Any = collections.OrderedDict if is_ordered else dict

    def read(self) -> Contents:
        items = list(self._base.items(self.holder))
        return Contents([key for key, _ in items], [value for _, value in items])

    def set(self, key: Any, value: Any) -> None:
        self._base.__setitem__(self.holder, key, value)

    def reset(self, contents: Contents) -> None:
        if not self.read().has_keys_of(contents):
            self._base.clear(self.holder)
        for key, value in zip(*contents, strict=True):
            self.set(key, value)


class _Attributes(_DictItems):
    step = ".{}"


class _NamedGlobals(_Attributes):
    """Some of a module's globals."""

    def __init__(self, holder: dict[str, Any], names: Sequence[str]) -> None:
        super().__init__(holder)
        self._names = names

    def read(self) -> Contents:
        names = [name for name in self._names if name in self.holder]
        return Contents(names, [self.holder[name] for name in names])

    def reset(self, contents: Contents) -> None:
        self.holder.update(zip(*contents, strict=True))


class _ClassAttributes(ObjectPart):
    def read(self) -> Contents:
        items = dict(vars(self.holder))
        return Contents(list(items), list(items.values()))

    def set(self, key: Any, value: Any) -> None:
        type.__setattr__(self.holder, key, value)


class _CollectionItems(ObjectPart):
    step = "[{}]"

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self._base = next(base for base in _COLLECTIONS if isinstance(holder, base))

    def read(self) -> Contents:
        values = list(self._base.__iter__(self.holder))
        return Contents(range(len(values)), values)

    def set(self, key: Any, value: Any) -> None:
        if self._base is not set and key < self._base.__len__(self.holder):
            self._base.__setitem__(self.holder, key, value)

    def reset(self, contents: Contents) -> None:
        self._base.clear(self.holder)
        (set.update if self._base is set else self._base.extend)(self.holder, contents.values)


class _Fields(ObjectPart):
    """What lies behind descriptors: `__slots__`, or the fields of a native type."""

    def __init__(self, holder: Any, descriptors: dict[str, Any]) -> None:
        self.holder = holder
        self._descriptors = descriptors

    def _get(self, key: str) -> Any:
        with suppress(AttributeError, ValueError):  # A slot or a cell is empty.
            get = self._descriptors[key].__get__
            if (value := get(self.holder)) is get(self.holder):  # Or else it is computed.
                return value
        return _ABSENT

    def read(self) -> Contents:
        found = {key: v for key in self._descriptors if (v := self._get(key)) is not _ABSENT}
        return Contents(list(found), list(found.values()))

    def set(self, key: Any, value: Any) -> None:
        with suppress(AttributeError, TypeError):  # It is read-only.
            if value is _ABSENT:
                self._descriptors[key].__delete__(self.holder)
            else:
                self._descriptors[key].__set__(self.holder, value)

    def reset(self, contents: Contents) -> None:
        wanted = dict(zip(*contents, strict=True))
        for key in self._descriptors:
            if self._get(key) is not wanted.get(key, _ABSENT):
                self.set(key, wanted.get(key, _ABSENT))


@lru_cache(maxsize=1024)
def _descriptors_of(cls: Any) -> dict[str, Any]:
    # Cython's getters, such as pandas', only fetch a field. Another native getter may do anything.
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
        or (type(member) is GetSetDescriptorType and "__pyx_vtable__" in vars(base))
        if name not in ("__dict__", "__weakref__", "__class__")
    }


def parts_of_object(value: Any) -> Iterator[ObjectPart]:
    """The parts of an object that is neither a function, a class nor a module."""
    cls: Any = type(value)
    if issubclass(cls, dict):
        yield _DictItems(value)
    elif issubclass(cls, _COLLECTIONS):
        yield _CollectionItems(value)
    elif cls is CellType:
        yield _Fields(value, {"cell_contents": vars(cls)["cell_contents"]})
    if cls.__dictoffset__:
        with suppress(AttributeError, TypeError):
            yield _Attributes(object.__getattribute__(value, "__dict__"))
    if descriptors := _descriptors_of(cls):
        yield _Fields(value, descriptors)


def part_of_class(cls: type) -> ObjectPart:
    return _ClassAttributes(cls)


def named_globals(function: FunctionType) -> Iterator[ObjectPart]:
    """The globals that a function names, and what it may name in the user's modules among them."""
    codes = codes_within(function.__code__)
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    namespaces = [function.__globals__]
    for namespace in namespaces:  # It grows.
        yield _NamedGlobals(namespace, names)
        for value in map(namespace.get, names):
            is_module = issubclass(type(value), ModuleType) and is_users(value.__name__)  # type: ignore[union-attr]
            if is_module and not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))
