"""Tuples, lists, dicts and dataclasses, as their leaves and a way to build them again."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any


def children(value: Any) -> dict[Any, Any] | None:
    """The parts of a structure by key, or `None` for a leaf."""
    if isinstance(value, (tuple, list)):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same structure, with `function` of each leaf. `None` has no leaves."""
    parts = children(value)
    if parts is None:
        return None if value is None else function(value)
    mapped = {key: map_leaves(function, part) for key, part in parts.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), mapped.values())
    # A copy runs no `__post_init__`, which may check values or convert them to NumPy.
    built = copy.copy(value)
    assign = type(built).__setitem__ if isinstance(built, (list, dict)) else object.__setattr__
    for key, part in mapped.items():
        assign(built, key, part)
    for name in list(getattr(built, "__dict__", ())):
        if isinstance(getattr(type(built), name, None), functools.cached_property):
            del vars(built)[name]  # It was computed from the old leaves.
    return built


def leaves(value: Any) -> list[Any]:
    parts = children(value)
    if parts is None:
        return [] if value is None else [value]
    return [leaf for part in parts.values() for leaf in leaves(part)]


def with_leaves(value: Any, replacements: Iterable[Any]) -> Any:
    remaining = iter(replacements)
    return map_leaves(lambda _: next(remaining), value)


def leaves_like(model: Any, value: Any, name: str) -> list[Any]:
    """What `value` has in the place of each of `model`'s leaves. `None` stands for any part."""
    wanted = children(model)
    if value is None:
        return [None] * len(leaves(model))
    if wanted is None:
        return [] if model is None else [value]
    given = children(value)
    if given is None or given.keys() != wanted.keys():
        raise TypeError(
            f"{name} must have the parts {list(wanted)}, as a {type(model).__name__}, but is "
            + (f"a {type(value).__name__}" if given is None else f"made of {list(given)}")
        )
    return [x for k in wanted for x in leaves_like(wanted[k], given[k], f"{name}[{k!r}]")]
