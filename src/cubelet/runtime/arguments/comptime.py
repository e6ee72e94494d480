"""When two compile-time arguments are the same: by type and bits, not by `==`."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.language.annotations import written_annotations

MAX_NESTING = 64
_EXACT = frozenset({bool, int, str, bytes, type, type(None), DType})


def too_deep() -> KernelCompileError:
    return KernelCompileError(f"arguments are nested more than {MAX_NESTING} deep")


class _Carried:
    """Takes a value along with its key, and plays no part in comparing them."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Carried)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return repr(self.value)


def freeze(value: Any) -> Hashable:
    """A compilation argument that holds `value`."""
    cls: Any = type(value)
    if cls in _EXACT:
        return cls, value
    key = _key(value, 0)
    try:
        hash(value)
    except TypeError as error:
        raise TypeError(f"a compile-time value must be hashable ({error})") from None
    return key, _Carried(value)


def thaw(frozen: Any) -> Any:
    return frozen[1].value if isinstance(frozen[1], _Carried) else frozen[1]


def _key(value: Any, depth: int) -> Hashable:
    cls: Any = type(value)  # To mypy, a `type` is not `Hashable`.
    if cls in _EXACT:
        return cls, value
    if depth > MAX_NESTING:
        raise too_deep()
    if isinstance(value, np.generic):
        return cls, value.dtype, value.tobytes()
    if isinstance(value, (float, complex)):
        return cls, struct.pack("dd", value.real, value.imag)
    if isinstance(value, tuple):
        return cls, tuple(_key(item, depth + 1) for item in value)
    if isinstance(value, frozenset):
        return cls, frozenset(_key(item, depth + 1) for item in value)
    if cls is FunctionType:
        return _function_key(value, depth)
    if hasattr(cls, "__dataclass_fields__") and cls.__hash__ is not object.__hash__:
        return cls, tuple(_key(getattr(value, f.name), depth + 1) for f in dataclasses.fields(cls))
    return cls, value


def _function_key(function: FunctionType, depth: int) -> Hashable:
    """A lambda or inner function is a new object each time its line runs, yet often the same."""
    if (
        "<" not in function.__qualname__
        or function.__dict__
        or function.__kwdefaults__
        or depth > 4
    ):
        return function
    try:
        closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
        notes = written_annotations(function).values()
        key = _key((closure, function.__defaults__, *notes), depth + 1)
        hash(key)
    except (TypeError, ValueError):  # It holds something unhashable, or an empty cell.
        return function
    return id(function.__code__), id(function.__globals__), key, _Carried(function)
