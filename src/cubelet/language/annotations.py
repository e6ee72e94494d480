"""What annotations on parameters, fields and variables mean."""

from __future__ import annotations

import inspect
import sys
import types
import typing
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np

from cubelet.dtypes import DType, as_dtype, bool_, is_torch_dtype
from cubelet.language.array import Array
from cubelet.language.structs import is_struct_type, struct_fields
from cubelet.language.vector import VectorType

T = TypeVar("T")

Comptime: TypeAlias = Annotated[T, "cubelet.Comptime"]
"""`n: cb.Comptime[int]` makes `n` a Python value while the kernel is compiled.

Each new value compiles the kernel again.

Examples
--------
>>> @cb.kernel
... def fill(x, n: cb.Comptime[int]):
...     x[0] = len(cb.local(cb.f32, n))
>>> x = np.zeros(1, np.int32)
>>> fill.forall(1)(x, 8)
>>> x.tolist()
[8]
"""


@dataclass(frozen=True)
class Annotation:
    kind: Literal["any", "scalar", "array", "comptime"] = "any"
    dtype: DType | None = None
    """The type of a scalar or an element, if one is named. It may be `isize` or `usize`."""
    number: type | None = None
    """Set in place of `dtype` for Python's `int`, `float` and `complex`, which fix no width."""
    vector_size: int | None = None
    optional: bool = False
    fields: tuple[str, ...] = ()
    """Those of the dataclass or `NamedTuple` that it names."""


def parse_annotation(annotation: Any) -> Annotation:
    """What an evaluated annotation asks for. One that is not Cubelet's asks for nothing."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if type(origin or annotation).__name__ == "TypeAliasType":  # From a `type` statement.
        return parse_annotation(origin.__value__[args] if origin else annotation.__value__)
    if origin is Annotated:
        is_comptime = any(isinstance(note, str) and note == "cubelet.Comptime" for note in args[1:])
        return Annotation("comptime") if is_comptime else parse_annotation(args[0])
    if origin is typing.Union or origin is types.UnionType:
        others = [arg for arg in args if arg is not type(None)]
        inner = parse_annotation(others[0]) if len(others) == 1 else Annotation()
        return replace(inner, optional=len(others) < len(args))
    if annotation is Array or origin is Array:
        element = parse_annotation(args[0]) if args else Annotation()
        return replace(element, kind="array")
    if isinstance(annotation, VectorType):
        return Annotation("scalar", annotation.dtype, vector_size=annotation.size)
    if annotation is int or annotation is float or annotation is complex:
        return Annotation("scalar", number=annotation)
    if annotation is bool:
        return Annotation("scalar", bool_)
    if names_dtype(annotation):
        return Annotation("scalar", as_dtype(annotation))
    return Annotation(fields=tuple(struct_fields(annotation)) if is_struct_type(annotation) else ())


def names_dtype(value: Any) -> bool:
    """Whether `value` is an element type, Cubelet's, NumPy's or PyTorch's."""
    if isinstance(value, (DType, np.dtype)) or is_torch_dtype(value):
        return True
    abstract = (np.generic, np.number, np.integer, np.floating, np.signedinteger, np.inexact)
    return isinstance(value, type) and issubclass(value, np.generic) and value not in abstract


# From Python 3.14, reading annotations evaluates them, and one may name what is not defined.
_AS_FAR_AS_DEFINED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _AS_FAR_AS_DEFINED["annotation_format"] = Format.FORWARDREF


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_AS_FAR_AS_DEFINED)


def written_annotations(owner: Any) -> dict[str, Any]:
    """The annotations of a function or a class. One that cannot be evaluated is given as text."""
    if sys.version_info >= (3, 14):
        written = inspect.get_annotations(owner, format=Format.FORWARDREF)
    else:
        written = inspect.get_annotations(owner)
    return {
        name: note.__forward_arg__ if isinstance(note, typing.ForwardRef) else note
        for name, note in written.items()
    }


def resolve_annotation(
    annotation: Any, module: dict[str, Any], scope: Mapping[str, Any]
) -> Annotation:
    """As `parse_annotation`, evaluating the text that `from __future__ import annotations` leaves.

    A name that only type checkers can see asks for nothing, as it would in Python.
    """
    while isinstance(annotation, (str, typing.ForwardRef)):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        annotation = eval(text, module, _Lenient(module, scope))
    return parse_annotation(annotation)


class _Unknown:
    """Stands for a name that is not defined at run time, whatever is done with it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any) -> Any:
        return self

    __getitem__ = __or__ = __ror__ = __call__


class _Lenient(dict[str, Any]):
    def __init__(self, module: dict[str, Any], scope: Mapping[str, Any]) -> None:
        super().__init__(scope)
        self.module = module

    def __missing__(self, name: str) -> Any:
        return self.module.get(name, vars(sys.modules["builtins"]).get(name, _Unknown()))


_FIELDS: weakref.WeakKeyDictionary[type, dict[str, Annotation]] = weakref.WeakKeyDictionary()


def field_annotations(cls: type) -> dict[str, Annotation]:
    """The annotation of each field of a struct type, in order."""
    if cls not in _FIELDS:
        fields = dict.fromkeys(struct_fields(cls), Annotation())
        for base in reversed(cls.__mro__):
            module = vars(sys.modules[base.__module__]) if base.__module__ in sys.modules else {}
            for name, annotation in written_annotations(base).items():
                if name in fields:
                    fields[name] = resolve_annotation(annotation, module, {})
        _FIELDS[cls] = fields
    return _FIELDS[cls]
