"""Guards: a place that an expansion read, with what it held. A launch reads each place again."""

from __future__ import annotations

import copyreg
import enum
import io
import operator
import pickle
import struct
from collections.abc import (
    Iterable,
    Mapping,
    MappingView,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from types import (
    EllipsisType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    NotImplementedType,
)
from typing import Any, NamedTuple

import numpy as np

from cubelet.dtypes import DType

MISSING: Any = object()
"""The value of a name that is not bound."""

COLLECTIONS = (MutableSequence, MutableMapping, MutableSet, MappingProxyType, MappingView)
"""What `contents_of` lists item by item."""
_IMMUTABLE_TYPES: tuple[type, ...] = (
    int,
    float,
    complex,
    str,
    bytes,
    type(None),
    np.generic,
    np.dtype,
    DType,
    range,
    slice,
    EllipsisType,
    NotImplementedType,
)


class Read(enum.Enum):
    ENTRY = "holder.get(key, MISSING), of a plain dict"
    ATTRIBUTE = "getattr(holder, key, MISSING)"
    CALL = "key(holder), which may give a new object each time"


class Guard(NamedTuple):
    """Reading `key` of `holder` gave `value`."""

    read: Read
    holder: Any
    key: Any
    value: Any = MISSING

    def now(self) -> Any:
        """What the place holds at present."""
        read, holder, key, _ = self
        if read is Read.ENTRY:
            return holder.get(key, MISSING)
        if read is Read.CALL:
            return key(holder)
        try:
            return getattr(holder, key)
        except (AttributeError, ValueError):  # An empty cell raises the second.
            return MISSING

    def holds(self) -> bool:
        return all_hold((self,))

    def renewed(self) -> Guard:
        return Guard(self.read, self.holder, self.key, self.now())

    @property
    def place(self) -> tuple[int, Any]:
        return id(self.holder), self.key


_ENTRY = Read.ENTRY


def all_hold(guards: Iterable[Guard]) -> bool:
    """Whether each place holds what it did. An error is left for the next expansion to report."""
    try:
        for guard in guards:
            read, holder, key, value = guard
            now = holder.get(key, MISSING) if read is _ENTRY else guard.now()
            if now is not value and not same(now, value):
                return False
    except Exception:
        return False
    return True


def same(a: Any, b: Any) -> bool:
    """Whether two compile-time values are interchangeable: equal in type and in bits."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, np.generic):
        return bool(a.dtype == b.dtype and a.tobytes() == b.tobytes())
    if isinstance(a, (float, complex)):
        return struct.pack("dd", a.real, a.imag) == struct.pack("dd", b.real, b.imag)
    if isinstance(a, (int, str, bytes, range, np.dtype, MethodType)):
        return bool(a == b)
    return isinstance(a, dict) and same(list(a.items()), list(b.items()))


def is_atom(value: Any) -> bool:
    """Whether `value` has no parts that could change. A NumPy record is a view of its array."""
    return isinstance(value, _IMMUTABLE_TYPES) and not isinstance(value, np.void)


def is_dlpack_array(cls: type) -> bool:
    """NumPy 2.6 gives its scalars `__dlpack__` too, but they are numbers."""
    return hasattr(cls, "__dlpack__") and not issubclass(cls, np.generic)


def contents_of(container: Any) -> list[Any]:
    """What one of `COLLECTIONS`, a NumPy array or a record holds."""
    if isinstance(container, (np.ndarray, np.void)):
        return [container.shape, container.dtype, container.tobytes()]
    if isinstance(container, Mapping):
        return [*container.keys(), *container.values()]
    return list(container)


def contents_guard(container: Any) -> Guard:
    return Guard(Read.CALL, container, contents_of).renewed()


def fingerprint(value: Any) -> bytes | None:
    """The state of any library's object, as it would pickle it; or `None` if it keeps that back."""
    if isinstance(value, memoryview):
        return value.tobytes()
    file = io.BytesIO()
    try:
        _Fingerprinter(file, value).dump(value)
    except Exception:
        return None
    return file.getvalue()


class _Fingerprinter(pickle.Pickler):
    """Writes code, and the parts that cannot be pickled, as their identity. Nothing loads this."""

    def __init__(self, file: io.BytesIO, root: Any) -> None:
        super().__init__(file, protocol=4)
        self.root = root

    def reducer_override(self, value: Any) -> Any:
        if value is int or type(value) in copyreg.dispatch_table:
            return NotImplemented
        if not isinstance(value, (type, FunctionType, ModuleType)):
            try:
                reduced = value.__reduce_ex__(4)
            except Exception:
                if value is self.root:
                    raise
            else:
                if not isinstance(reduced, str):
                    # Pickle would check `copyreg.__newobj__`'s class against the object's.
                    return (int, (id(reduced[0]), *reduced[1]), *reduced[2:5])
        return int, (id(value),)
