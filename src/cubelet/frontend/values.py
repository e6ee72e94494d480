"""What a variable can hold while a kernel is expanded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from types import BuiltinMethodType, GeneratorType, MethodType
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Value, bits_of
from cubelet.language.annotations import Annotation
from cubelet.language.context import concrete, current
from cubelet.language.guards import same
from cubelet.language.identities import Identity
from cubelet.language.operands import Operand, as_number
from cubelet.language.scalar import (
    Constant,
    Scalar,
    StartingFloat,
    StartingInt,
    Weak,
    as_float,
    checked_cast,
    describe,
    is_literal,
    is_number,
    is_numeric,
)
from cubelet.language.shaped import Shaped
from cubelet.language.structs import (
    extra_attributes,
    is_struct_type,
    struct_parts,
)
from cubelet.language.vector import Vector

Path = tuple[Any, ...]
ATOMS = frozenset({int, float, bool, str, type(None)})
LITERALS = frozenset({int, float, StartingInt, StartingFloat})


class StandIn:
    """The base of the front end's own values, which may hold run-time ones."""

    stands_for: type
    """The class of the object that Python would have."""


class DrainedIterator(tuple[Any, ...]):
    """The items of an iterator, drawn at once. Python could walk it only one time."""

    stands_for = GeneratorType


class DrainedGenerator(DrainedIterator):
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
    if isinstance(value, (Operand, StandIn)):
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
    has_run_time_extras = any(isinstance(v, Operand) for v in extra_attributes(value).values())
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
        if is_run_time(value) or isinstance(value, Shaped):
            raise KernelCompileError(
                f"{what} is annotated cb.Comptime, but its value is known only at run time.\n"
                "Give it a literal, a global or another compile-time value."
            )
        return value
    dtype = annotation.dtype and concrete(annotation.dtype)
    if annotation.kind == "array":
        if not isinstance(value, Shaped) or (dtype is not None and value.dtype is not dtype):
            given = f"an array of {value.dtype}" if isinstance(value, Shaped) else describe(value)
            wanted = f"an array of {dtype}" if dtype else "an array"
            raise KernelCompileError(f"{what} is annotated as {wanted}, but is given {given}.")
        return value
    value = as_number(value)
    if dtype is None:
        return value
    size = annotation.vector_size
    if size is not None and (is_number(value) or isinstance(value, (tuple, Vector))):
        return Vector.__class_getitem__((dtype, size))(value)
    if not is_numeric(value):
        raise KernelCompileError(f"{what} is annotated {dtype}, but is given {describe(value)}.")
    return checked_cast(value, dtype)


def widen_to_float(value: Any, annotation: Annotation) -> Any:
    """A field or a variable that is annotated `float` holds one, even if given an integer."""
    if annotation.kind == "scalar" and annotation.number is float:
        if is_literal(value):
            return float(value)
        if isinstance(value, Scalar) and not value.dtype.is_float and value.trial is None:
            return as_float(value)
    return value
