"""Tuples, `NamedTuple`s and dataclasses: the immutable structures that kernels pass around."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from cubelet.language.context import active

_OWN = ("cubelet.language", "cubelet.frontend")  # Arrays and closures are dataclasses too.


def is_struct_type(cls: Any) -> bool:
    if not isinstance(cls, type) or cls.__module__.startswith(_OWN):
        return False
    return issubclass(cls, tuple) or dataclasses.is_dataclass(cls)


def struct_fields(cls: Any) -> tuple[str, ...]:
    """The names of the fields, in order. A plain tuple has none."""
    if issubclass(cls, tuple):
        return tuple(getattr(cls, "_fields", ()))
    return tuple(field.name for field in dataclasses.fields(cls))


def struct_values(struct: Any) -> tuple[Any, ...]:
    """The values of the fields. While a kernel is expanded, they are guarded."""
    if isinstance(struct, tuple):
        return tuple(tuple.__iter__(struct))
    expansion = active()
    read = getattr if expansion is None else expansion.captures.attribute
    return tuple(read(struct, name) for name in struct_fields(type(struct)))


def extra_attributes(struct: Any) -> dict[str, Any]:
    """What an instance holds besides its fields, as `__post_init__` may have set."""
    held = getattr(struct, "__dict__", None)
    fields = struct_fields(type(struct)) if held else ()
    return {name: value for name, value in (held or {}).items() if name not in fields}


def struct_parts(struct: Any) -> list[Any]:
    """The fields that are set, for a question that does not depend on their values."""
    if isinstance(struct, tuple):
        return list(tuple.__iter__(struct))
    return [getattr(struct, name, None) for name in struct_fields(type(struct))]


def build_struct(cls: Any, values: Sequence[Any], extras: Mapping[str, Any] | None = None) -> Any:
    """An instance that holds `values` in its fields. None of the class's own code runs."""
    if issubclass(cls, tuple):
        struct = tuple.__new__(cls, values)
    else:
        struct = object.__new__(cls)
        for name, value in zip(struct_fields(cls), values, strict=True):
            object.__setattr__(struct, name, value)
    if extras:
        vars(struct).update(extras)
    if cls is not tuple and (expansion := active()) is not None:
        expansion.captures.own(struct)
    return struct
