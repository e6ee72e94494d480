"""When two compile-time arguments are the same: by type and bits, not by `==`.

This only picks a specialisation. Its `Captures` say whether the code behind it has changed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from types import FunctionType
from typing import Any, cast

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.language.annotations import written_annotations
from cubelet.language.guards import MISSING, same
from cubelet.runtime.trace import Symbol, apply, attribute, exact_type, example, fixed, items

MAX_NESTING = 64
_EXACT = frozenset({bool, int, str, bytes, type, type(None), DType})


def too_deep() -> KernelCompileError:
    return KernelCompileError(f"arguments are nested more than {MAX_NESTING} deep")


class _Payload:
    """Takes a value along with its key, and plays no part in comparing them."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Payload)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return repr(self.value)


class _Bits(_Payload):
    """A number, which equals another only if `same` says so."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bits) and same(self.value, other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


def freeze(value: Any) -> Hashable:
    """A compilation argument that holds `value`. If that is a symbol, this guards it."""
    key = _key(value, 0)
    value = _concrete(value)
    if type(value) in _EXACT:
        return key
    try:
        hash(value)
    except TypeError as error:
        raise TypeError(f"a compile-time value must be hashable ({error})") from None
    return key, _Payload(value)


def _concrete(value: Any) -> Any:
    return tuple(map(_concrete, value)) if type(value) is tuple else example(value)


def thaw(frozen: Any) -> Any:
    return frozen[1].value if isinstance(frozen[1], _Payload) else frozen[1]


def _key(value: Any, depth: int) -> Hashable:
    given = example(value)
    if given is None or type(given) is bool:
        return cast(Any, type(given)), fixed(value)
    cls = exact_type(value)
    if depth > MAX_NESTING:
        raise too_deep()
    if cls not in _EXACT:
        if issubclass(cls, tuple):
            return cls, tuple([_key(item, depth + 1) for item in items(value)])
        if cls is FunctionType:
            return _function_key(value, depth)
        if hasattr(cls, "__dataclass_fields__") and cls.__hash__ is not object.__hash__:
            fields = [attribute(value, field.name) for field in dataclasses.fields(cls)]
            return cls, tuple([_key(field, depth + 1) for field in fields])
    if type(value) is Symbol:
        key = _key(given, depth)
        # The functions in a set may change while it stays the same object.
        value.require(MISSING if cls is frozenset else given, lambda new: _key(new, depth) == key)
        return key
    if issubclass(cls, (np.generic, float, complex)):
        return cls, _Bits(value)
    if issubclass(cls, frozenset):
        return cls, frozenset(_key(item, depth + 1) for item in value)
    return cls, fixed(value)


def _function_key(value: Any, depth: int) -> Hashable:
    """A lambda or inner function is a new object each time its line runs, yet often the same."""
    function: FunctionType = example(value)
    is_inner = "<" in function.__qualname__ and depth <= 4
    if not is_inner or function.__dict__ or function.__kwdefaults__:
        return cast(Hashable, fixed(value))
    code, scope, _ = (
        fixed(attribute(value, name)) for name in ("__code__", "__globals__", "__kwdefaults__")
    )
    if isinstance(value, Symbol):
        value.attribute("__dict__").length().confine(0, 0)
    try:
        cells = items(attribute(value, "__closure__")) if code.co_freevars else ()
        parts = [attribute(cell, "cell_contents") for cell in cells]
        parts.append(attribute(value, "__defaults__"))
        if code.co_name != "<lambda>":
            parts.append(apply(_annotations, value))
        key = tuple([_key(part, depth + 2) for part in parts])
        hash(key)
    except (TypeError, ValueError):  # It holds something unhashable, or an empty cell.
        return cast(Hashable, fixed(value))
    return id(code), id(scope), key, _Payload(function)


def _annotations(function: FunctionType) -> tuple[Any, ...]:
    return tuple(written_annotations(function).values())
