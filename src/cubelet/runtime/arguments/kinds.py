"""The built-in kinds of argument, and which of them an annotation asks for.

A value may be a symbol, whose type is guarded already. Each `register` reads its value through
`runtime.trace`, and so states its guards by the questions that it asks.
"""

from __future__ import annotations

import enum
import functools
import inspect
import numbers
from collections.abc import Hashable, Mapping
from types import FunctionType, NoneType
from typing import Any

import numpy as np

from cubelet.dtypes import DType, as_dtype, bool_, f64, i32, is_torch_dtype, isize, usize
from cubelet.frontend.values import Unusable
from cubelet.language.annotations import Annotation, field_annotations
from cubelet.language.arguments import number_argument
from cubelet.language.complex_numbers import make_complex
from cubelet.language.context import concrete
from cubelet.language.guards import MISSING, same
from cubelet.language.operands import has_no_axes
from cubelet.language.scalar import Scalar, cast
from cubelet.language.structs import build_struct, extra_attributes, is_struct_type
from cubelet.language.vector import VectorType
from cubelet.runtime.arguments.array import ArrayArg, Vectorized
from cubelet.runtime.arguments.comptime import freeze, thaw
from cubelet.runtime.arguments.interop import has_host_values, is_array
from cubelet.runtime.arguments.launch_arg import (
    BUILT_IN_KINDS,
    USER_KINDS,
    KernelBuilder,
    KernelLauncher,
    LaunchArg,
)
from cubelet.runtime.trace import Symbol, apply, attribute, exact_type, example, greatest, items

_COMPTIME_TYPES = (enum.Enum, str, DType, np.dtype, type)
"""Arguments of these types are always compiled in."""
_LONGEST_LIST = 256


def blame(error: Exception, what: str) -> None:
    """Reword `error` to say which argument or field it is about."""
    if type(error) in (TypeError, ValueError, OverflowError):
        error.args = (f"{what}: {error}",)


def _mismatch(expected: object, value: Any) -> TypeError:
    return TypeError(f"expected {expected}, not a {type(example(value)).__name__}")


class NoneArg:
    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        return None

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> None:
        return None


class ScalarArg:
    """A run-time scalar of one type, or of the kernel's working float."""

    def __init__(self, dtype: DType | None) -> None:
        self.dtype = dtype

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Scalar:
        return number_argument(builder.scalar(self.dtype or builder.working_float), self.dtype)


class BoolArg(ScalarArg):
    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        if not issubclass(exact_type(value), (bool, np.bool_)):
            raise _mismatch("a bool", value)
        launcher.scalars.append(apply(bool, value))
        return None


class IntegerArg(ScalarArg):
    dtype: DType

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        dtype, cls = self.dtype, exact_type(value)
        if cls is not int:
            if not issubclass(cls, (numbers.Integral, np.bool_)):
                raise _mismatch(f"an integer ({dtype})", value)
            value = apply(int, value)
        if isinstance(value, Symbol):
            value = value.integer()
        if not dtype.min <= value <= dtype.max:
            raise OverflowError(f"{value} does not fit {dtype}")
        if dtype is isize or dtype is usize:
            launcher.largest_index = greatest(launcher.largest_index, abs(value))
        launcher.scalars.append(value)
        return None


class FloatArg(ScalarArg):
    """The client rounds it, since the working float is known only when every argument is."""

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        if (cls := exact_type(value)) is not float:
            if issubclass(cls, np.generic):
                as_dtype(example(value).dtype)
            elif not issubclass(cls, numbers.Real):
                raise _mismatch(f"a number ({self.dtype or 'float'})", value)
            value = apply(float, value)
        if self.dtype is not None and self.dtype.bits > launcher.float_bits:
            launcher.float_bits = self.dtype.bits
        launcher.scalars.append(value)
        return None


class ComplexArg:
    """A complex number, as two floats of one type or of the working float."""

    def __init__(self, part: DType | None) -> None:
        self.part = FloatArg(part)

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        if (cls := exact_type(value)) is not complex:
            if not issubclass(cls, numbers.Complex):
                raise _mismatch("a complex number", value)
            value = apply(complex, value)
        for name in ("real", "imag"):
            launcher.add(attribute(value, name), self.part)
        return None

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        return make_complex(self.part.expand(None, builder), self.part.expand(None, builder))


_COMPLEX = ComplexArg(None)
_SCALARS: dict[DType | None, LaunchArg] = {None: FloatArg(None), bool_: BoolArg(bool_)}


def scalar_arg(dtype: DType | None) -> LaunchArg:
    """One instance for each type, since a kind is part of a compilation argument."""
    if dtype is not None and dtype not in _SCALARS:
        if dtype.is_record:
            raise TypeError("one record cannot be passed alone; pass a slice, such as p[i : i + 1]")
        cls: Any = ComplexArg if dtype.is_complex else FloatArg if dtype.is_float else IntegerArg
        _SCALARS.setdefault(dtype, cls(dtype.part))
    return _SCALARS[dtype]


class NumberArg:
    """For a scalar annotation, which an array with no axes satisfies. The kernel reads it first."""

    def __init__(self, dtype: DType | None) -> None:
        self.dtype = dtype

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        given = example(value)
        if (
            isinstance(given, np.generic)
            or not is_array(given)
            or getattr(given, "ndim", None) != 0
        ):
            return launcher.add(value, scalar_arg(self.dtype))
        registered = launcher.add(value, _ARRAY)
        view, wanted = launcher.arrays[-1], self.dtype or f64
        is_rounded = wanted.kind == "c" or (wanted.is_float and view.dtype.kind != "c")
        if not (is_rounded or np.can_cast(view.dtype.dtype, wanted.dtype)):
            raise TypeError(f"expected {self.dtype or 'a float'}, not an array of {view.dtype}")
        if self.dtype is not None and self.dtype.part.is_float:
            launcher.float_bits = max(launcher.float_bits, self.dtype.part.bits)
        return registered

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        value = builder.build(compilation_arg, builder.name)
        return cast(value[()], concrete(self.dtype or float)) if has_no_axes(value) else value


class VectorArg:
    """A sequence of numbers, for a parameter annotated `Vector[T, n]`."""

    def __init__(self, dtype: DType, size: int) -> None:
        self.type = VectorType(dtype, size)

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        listed = issubclass(exact_type(value), (tuple, list, np.ndarray))
        if not listed or len(example(value)) != self.type.size:
            raise TypeError(f"expected a sequence of {self.type.size} numbers, not {value!r}")
        return tuple([launcher.add(item, scalar_arg(self.type.dtype)) for item in items(value)])

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        return self.type(*_TUPLE.expand(compilation_arg, builder))


class ComptimeArg:
    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        frozen = freeze(value)
        is_dtype = isinstance(example(value), np.dtype) or is_torch_dtype(example(value))
        return freeze(as_dtype(thaw(frozen))) if is_dtype else frozen

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        return thaw(compilation_arg)


class OptionalArg:
    """`None`, or else the given kind."""

    def __init__(self, kind: LaunchArg) -> None:
        self.kind = kind

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        return launcher.add(value, None if example(value) is None else self.kind)

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        return builder.build(compilation_arg, builder.name)


class FieldsArg(OptionalArg):
    """For a struct's annotation. Any class with those fields will do, such as a redefined one."""

    def __init__(self, fields: tuple[str, ...]) -> None:
        self.fields = fields

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        given = example(value)
        skips_check = given is None or not USER_KINDS.keys().isdisjoint(type(given).__mro__)
        if not skips_check and not all(hasattr(given, name) for name in self.fields):
            raise _mismatch(f"a struct with the fields {', '.join(self.fields)}", value)
        return launcher.add(value)


class TupleArg:
    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        return tuple([launcher.add_nested(item) for item in items(value)])

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        name = builder.name
        return tuple(builder.build(item, f"{name}[{k}]") for k, item in enumerate(compilation_arg))


class ListArg(TupleArg):
    """The kernel sees a tuple, since nothing that it did to a list would reach the host."""

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        if len(example(value)) > _LONGEST_LIST:
            raise ValueError(
                f"a list is passed item by item, so it may have {_LONGEST_LIST} and not "
                f"{len(example(value))}; pass np.array(x)"
            )
        return super().register(value, launcher)


class DictArg:
    """A dict with string keys, which are compiled in."""

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        keys = tuple(example(value))
        if not all(isinstance(key, str) for key in keys):
            raise TypeError(f"a dict's keys must be strings, not {keys!r}")
        if isinstance(value, Symbol):
            apply(tuple, value).require(keys, keys.__eq__)
        parts = []
        for key in keys:
            try:
                item = value.item(key) if isinstance(value, Symbol) else value[key]
                parts.append((key, launcher.add_nested(item)))
            except Exception as error:
                blame(error, f"key {key!r}")
                raise
        return tuple(parts)

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        name = builder.name
        return {key: builder.build(part, f"{name}[{key!r}]") for key, part in compilation_arg}


class VariadicArg:
    """A kernel's `*args` or `**kwargs`. Those at the places in `comptime` are compiled in."""

    def __init__(self, comptime: frozenset[int | str]) -> None:
        self.comptime = comptime

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        parts = []
        for place, item in value.items() if type(value) is dict else enumerate(value):
            # A wrapper may have moved the arguments about, and an array is never compiled in.
            is_comptime = place in self.comptime and not is_array(example(item))
            parts.append((place, launcher.add_nested(item, _COMPTIME if is_comptime else None)))
        return type(value) is dict, tuple(parts)

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        are_keywords, parts = compilation_arg
        values = {place: builder.build(part, f"{builder.name}[{place!r}]") for place, part in parts}
        return values if are_keywords else tuple(values.values())


class StructArg:
    """A `NamedTuple` or a dataclass, field by field, and then its other attributes."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.fields = [(name, kind_for(note)) for name, note in field_annotations(cls).items()]

    def register_fields(
        self, value: Any, launcher: KernelLauncher, kinds: Mapping[str, LaunchArg]
    ) -> list[Hashable]:
        """`kinds` has those of the fields that are not to be registered as they would be."""
        parts: list[Hashable] = []
        for name, kind in self.fields:
            try:
                kind = kind if kind is _COMPTIME else kinds.get(name, kind)
                parts.append(launcher.add_nested(attribute(value, name), kind))
            except Exception as error:
                blame(error, f"field {name!r}")
                raise
        return parts

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        parts = self.register_fields(value, launcher, {})
        if self.cls.__dictoffset__:
            held = attribute(value, "__dict__")
            if isinstance(held, Symbol):
                held.length().fixed()
            for name in extra_attributes(example(value)):
                item = held.item(name) if isinstance(held, Symbol) else held[name]
                parts.append((name, self._register_extra(name, item, launcher)))
        return tuple(parts)

    def _register_extra(self, name: str, item: Any, launcher: KernelLauncher) -> Hashable:
        """An attribute that is no field. Most are never read, so none may fail or slow a launch."""
        cls, hidden = exact_type(item), getattr(self.cls, name, MISSING)
        if isinstance(hidden, functools.cached_property):
            return None  # The kernel computes it from the fields.
        if issubclass(cls, (float, np.floating)):
            return launcher.add(item, scalar_arg(None))
        if hidden is not MISSING and issubclass(cls, (*_COMPTIME_TYPES, FunctionType)):
            return launcher.add(item, _COMPTIME)
        if hidden is not MISSING and apply(same, item, hidden):
            return ()
        if cls in (bool, np.bool_, NoneType):
            return launcher.add(item)
        if issubclass(cls, numbers.Integral) and apply(_fits_any_isize, item):
            return launcher.add(item, scalar_arg(isize))
        return None

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        count, prefix = len(self.fields), builder.name
        parts = zip(self.fields, compilation_arg[:count], strict=True)
        values = [builder.build(part, f"{prefix}.{name}") for (name, _), part in parts]
        extras = {
            name: builder.build(part, f"{prefix}.{name}") if part else _not_passed(name)
            for name, part in compilation_arg[count:]
            if part != ()  # The class's own value is the same.
        }
        return build_struct(self.cls, values, extras)


def _fits_any_isize(number: Any) -> bool:
    """Whether `isize` holds it on every device."""
    return bool(i32.min < number <= i32.max)


def _not_passed(name: str) -> Unusable:
    return Unusable(
        "is no field, and only a number is passed with a struct's fields.\n"
        f"Declare it, as in `{name}: object = dataclasses.field(init=False)`."
    )


_NONE, _ARRAY, _COMPTIME, _TUPLE = NoneArg(), ArrayArg(Annotation()), ComptimeArg(), TupleArg()
_LIST, _DICT = ListArg(), DictArg()


def built_in_kind(value: Any) -> LaunchArg | None:
    """The order matters: an enum member may be an `int`, and a NumPy scalar a `float`."""
    if value is None:
        return _NONE
    if isinstance(value, _COMPTIME_TYPES) or is_torch_dtype(value):
        return _COMPTIME
    if isinstance(value, np.generic):
        return scalar_arg(as_dtype(value.dtype))
    for python_type, dtype in ((bool, bool_), (int, isize), (float, None)):
        if isinstance(value, python_type):
            return scalar_arg(dtype)
    if isinstance(value, complex):
        return _COMPLEX
    if isinstance(value, Vectorized) or is_array(value):
        return _ARRAY
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return _TUPLE
    if is_struct_type(type(value)):
        return StructArg(type(value))
    if isinstance(value, (list, dict)):
        return _LIST if isinstance(value, list) else _DICT
    if has_host_values(value):
        return _ARRAY
    return _COMPTIME if callable(value) else None


BUILT_IN_KINDS.append(built_in_kind)


def kind_for(annotation: Annotation) -> LaunchArg | None:
    """The kind that an annotation asks for, or `None` to let the value decide."""
    kind: LaunchArg
    match annotation.kind:
        case "any":
            return FieldsArg(annotation.fields) if annotation.fields else None
        case "comptime":
            return _COMPTIME
        case "array":
            kind = ArrayArg(annotation)
        case "scalar":
            dtype = isize if annotation.number is int else annotation.dtype
            kind = _COMPLEX if annotation.number is complex else NumberArg(dtype)
            if dtype is not None and annotation.vector_size is not None:
                kind = VectorArg(dtype, annotation.vector_size)
    return OptionalArg(kind) if annotation.optional else kind


def parameter_kind(
    parameter: inspect.Parameter, annotation: Annotation, wrapped: Mapping[str, Annotation]
) -> LaunchArg | None:
    """As `kind_for`. If the kernel is a wrapper, `wrapped` annotates the function that it wraps."""
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    if not is_variadic or annotation.kind == "comptime":
        return kind_for(annotation)
    places = [place for place in enumerate(wrapped) if wrapped[place[1]].kind == "comptime"]
    return VariadicArg(frozenset(key for place in places for key in place))
