"""What a variable can hold while a kernel is expanded, and how several such values line up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Value, bits_of
from cubelet.language.annotations import Annotation, field_annotations
from cubelet.language.array import Array
from cubelet.language.context import concrete, current
from cubelet.language.guards import same
from cubelet.language.identities import Identity
from cubelet.language.scalar import (
    Constant,
    Numeric,
    Scalar,
    StartingFloat,
    StartingInt,
    Weak,
    adopt,
    as_float,
    cast,
    common_type,
    describe,
    is_literal,
    is_number,
    is_numeric,
    kind_of,
)
from cubelet.language.structs import (
    build_struct,
    extra_attributes,
    is_struct_type,
    struct_parts,
    struct_values,
)
from cubelet.language.vector import Vector

Path = tuple[Any, ...]
ATOMS = frozenset({int, float, bool, str, type(None)})
LITERALS = frozenset({int, float, StartingInt, StartingFloat})


class Dynamic:
    """The base of the front end's own values, which may hold run-time ones."""


class OneShot(tuple[Any, ...]):
    """The items of an iterator, drawn at once. Python could walk it only one time."""


class Generated(OneShot):
    """Those of a generator or a `map`, which Python would have computed only as they were drawn."""

    is_too_early: Callable[[], bool] | None = None
    """Says whether computing them now, and one at a time, could have another outcome."""


@dataclass(eq=False, repr=False)
class Unusable:
    """Stands in a variable that paths left with nothing in common. Only reading it is an error."""

    reason: str


def is_static(value: Any) -> bool:
    """Whether `value` is plain Python data, with nothing of the kernel's inside."""
    if type(value) in ATOMS:
        return True
    if isinstance(value, (Numeric, Array, Dynamic)):
        return False
    if type(value) is tuple or isinstance(value, list):
        return all(map(is_static, value))
    if isinstance(value, dict):
        return all(map(is_static, value.values()))
    if isinstance(value, (MethodType, BuiltinMethodType)):
        return is_static(value.__self__)
    if isinstance(value, functools.partial):
        return is_static((value.func, value.args, value.keywords))
    if isinstance(value, slice):
        return is_static((value.start, value.stop, value.step))
    if not is_struct_type(type(value)):
        return not isinstance(value, tuple) or all(map(is_static, value))
    has_run_time_extras = any(isinstance(v, Numeric) for v in extra_attributes(value).values())
    return not has_run_time_extras and is_static(struct_parts(value))


def identity_of(value: Any) -> Identity:
    expansion = current()
    identities = expansion.identities
    return identities.of(
        value, identities.are_tracked and expansion.in_loop and not is_static(value)
    )


def is_run_time(value: Any) -> bool:
    """Whether `value` is a scalar that is not known yet."""
    return isinstance(value, Scalar) and not isinstance(value, Constant)


def stored_key(container: Any, key: Any) -> Any:
    """The key in a dict or a set that `key` equals, where an element type stands for NumPy's."""
    if (
        isinstance(container, (Mapping, Set))
        and _has(key, DType, np.dtype)
        and key not in container
    ):
        keys = (other for other in container if _has(key, DType) or _has(other, DType))
        return next((other for other in keys if not isinstance(other, str) and other == key), key)
    return key


def _has(key: Any, *classes: type) -> bool:
    return isinstance(key, classes) or (type(key) is tuple and any(_has(k, *classes) for k in key))


def as_scalar(value: Value) -> Scalar:
    return Constant(value) if isinstance(value, Const) else Scalar(value)


def same_number(a: Any, b: Any) -> bool:
    if not (isinstance(a, Scalar) and isinstance(b, Scalar)):
        return same(a, b)
    x, y = a.stored, b.stored
    if isinstance(x, Const) and isinstance(y, Const):
        return x.type is y.type and bits_of(x) == bits_of(y)
    return x is y and (type(a) is Weak) == (type(b) is Weak)


def conform(value: Any, annotation: Annotation, what: str) -> Any:
    """`value` as an annotation asks for it: a number is cast, and anything else is checked."""
    if annotation.kind == "any" or (value is None and annotation.optional):
        return value
    if annotation.kind == "comptime":
        if is_run_time(value) or isinstance(value, Array):
            raise KernelCompileError(
                f"{what} is annotated cb.Comptime, but its value is known only at run time.\n"
                "Give it a literal, a global or another compile-time value."
            )
        return value
    dtype = annotation.dtype and concrete(annotation.dtype)
    if annotation.kind == "array":
        if not isinstance(value, Array) or (dtype is not None and value.dtype is not dtype):
            given = f"an array of {value.dtype}" if isinstance(value, Array) else describe(value)
            wanted = f"an array of {dtype}" if dtype else "an array"
            raise KernelCompileError(f"{what} is annotated as {wanted}, but is given {given}.")
        return value
    if dtype is None:
        return value
    size = annotation.vector_size
    if size is not None and (is_number(value) or isinstance(value, (tuple, Vector))):
        return Vector.__class_getitem__((dtype, size))(value)
    if not is_numeric(value):
        raise KernelCompileError(f"{what} is annotated {dtype}, but is given {describe(value)}.")
    return adopt(value, dtype)


def widen_to_float(value: Any, annotation: Annotation) -> Any:
    """A field or a variable that is annotated `float` holds one, even if given an integer."""
    if annotation.kind == "scalar" and annotation.number is float:
        if is_literal(value):
            return float(value)
        if isinstance(value, Scalar) and not value.dtype.is_float and value.probe is None:
            return as_float(value)
    return value


def _like(vector: Vector, value: Any) -> Any:
    """A literal fills each component where it joins a vector, as in `s = 0` then `s += v`."""
    if not is_number(value) or isinstance(kind_of(value), DType):
        return value
    return Vector(*[cast(value, common_type([vector.components[0], value])[0])] * len(vector))


class Mismatch(Exception):
    """Values differ in more than their numbers. The text completes a sentence about them."""


@dataclass(eq=False, repr=False)
class Aligner:
    """Builds one value from several of the same structure, number by number."""

    leaf: Callable[[Sequence[Any], Path, bool], Any]
    """Combines the numbers at one path. The flag marks those that should stay known if they can."""
    keeps: Callable[[Any], bool] = lambda value: False
    """Whether a value that all have in common may be used as it is."""
    opaque: Callable[[Any], bool] = lambda value: True
    """The same, for one that cannot be taken apart."""
    copied: Callable[[Any], None] = lambda container: None
    """Told of each object that is copied, which its aliases will no longer follow."""

    def align(self, values: Sequence[Any], path: Path = (), lazy: bool = False) -> Any:
        first = values[0]
        if all(value is first for value in values) and self.keeps(first):
            return first
        if all(map(is_number, values)):
            return self.leaf(values, path, lazy)
        vector = next((value for value in values if isinstance(value, Vector)), None)
        if vector is not None:
            values = [_like(vector, value) for value in values]
            first = values[0]
        for other in values:
            if isinstance(other, Unusable):
                raise Mismatch(other.reason)
            if _form(other) != _form(first):
                raise Mismatch(
                    f"is {describe(first)} on one path and {describe(other)} on another, and "
                    "which is taken is known only at run time.\nGive it one structure on both."
                )
        if isinstance(first, Vector):
            return Vector(*self._columns([v.components for v in values], path, lazy))
        is_rebuilt = type(first) in (Array, list) or is_struct_type(type(first))
        if is_rebuilt or any(value is not first for value in values):
            for value in values:
                self.copied(value)
        if not is_rebuilt:
            return self._unchanged(values)
        if isinstance(first, Array):
            copy: Any = self._array(values, path)
        elif type(first) is list:
            copy = self._columns(values, path, lazy)
            current().captures.own(copy)
        else:
            copy = self._struct(values, path, lazy)
        current().identities.note_copy(
            copy, list(map(identity_of, values)), lambda ids: self.leaf(ids, (*path, "is"), True)
        )
        return copy

    def _columns(self, rows: Sequence[Sequence[Any]], path: Path, lazy: bool) -> list[Any]:
        columns = enumerate(zip(*rows, strict=True))
        return [self.align(column, (*path, k), lazy) for k, column in columns]

    def _struct(self, values: Sequence[Any], path: Path, lazy: bool) -> Any:
        cls = type(values[0])
        notes = [] if cls is tuple else field_annotations(cls).values()
        fixed = [k for k, note in enumerate(notes) if note.kind == "comptime"]
        fields = [
            self._unchanged(column) if k in fixed else self.align(column, (*path, k), lazy)
            for k, column in enumerate(zip(*map(struct_values, values), strict=True))
        ]
        extras = list(map(extra_attributes, values))
        names = dict.fromkeys(name for extra in extras for name in extra)
        return build_struct(cls, fields, {n: self._extra(values, extras, n) for n in names})

    def _extra(self, structs: Sequence[Any], extras: Sequence[dict[str, Any]], name: str) -> Any:
        """An attribute that is no field stays only if it is the same on every path."""
        column = [
            current().captures.attribute(s, name)
            for s, e in zip(structs, extras, strict=True)
            if name in e
        ]
        if len(column) == len(structs) and all(same(column[0], value) for value in column):
            return column[0]
        return Unusable(
            "is no field, and differs between the structs that are chosen from at run time.\n"
            f"Declare it, as in `{name}: float = dataclasses.field(init=False)`."
        )

    def _array(self, views: Sequence[Array], path: Path) -> Array:
        first = views[0]
        if any(view.buffer is not first.buffer for view in views):
            raise Mismatch(
                "is a different array on different paths, and which is taken is known only at run "
                "time.\nIndex each array in its own branch, or make them rows of one array."
            )
        if any((view.ndim, len(view.bounds)) != (first.ndim, len(first.bounds)) for view in views):
            raise Mismatch("is a view with different axes on different paths.")
        rows = [[v.start, *v.extents, *v.steps, *sum(v.bounds, ())] for v in views]
        scalars = self._columns([list(map(as_scalar, row)) for row in rows], path, True)
        start, *rest = (scalar.value for scalar in scalars)
        rank = first.ndim
        bounds = list(zip(rest[2 * rank :: 2], rest[2 * rank + 1 :: 2], strict=True))
        return first.view(rest[:rank], rest[rank : 2 * rank], start, bounds)

    def _unchanged(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if not all(same_number(first, value) for value in values):
            raise Mismatch(
                f"is {describe(first)} that differs from path to path, and only numbers can be "
                "chosen at run time.\nUse each one in its own branch; an enum can be an IntEnum."
            )
        if not self.opaque(first):
            raise Mismatch(
                f"is {describe(first)} that was made in a run-time branch or loop, and cannot "
                "leave it.\nMake it beforehand."
            )
        return first


def _form(value: Any) -> tuple[Any, ...]:
    sized = isinstance(value, (tuple, list, Vector))
    return ("number",) if is_number(value) else (type(value), sized and len(value))
