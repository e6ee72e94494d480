"""`print`, and the f-strings that it takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.frontend.calls import call, user_method
from cubelet.frontend.frame import Flow
from cubelet.frontend.values import StandIn, is_static
from cubelet.ir import Op, Site
from cubelet.language.extents import small_shape
from cubelet.language.long import array_from
from cubelet.language.operands import Compound, as_number
from cubelet.language.scalar import IntegerPower, Scalar, as_float, describe
from cubelet.language.shaped import Shaped
from cubelet.language.structs import is_struct_type, struct_fields, struct_values

Piece = str | tuple[Scalar, str]
"""Literal text, or a number with its format spec."""


@dataclass(eq=False, repr=False)
class Text(StandIn):
    """An f-string that holds run-time numbers."""

    stands_for = str

    pieces: tuple[Piece, ...]


def join_pieces(pieces: Iterable[Piece]) -> str | Text:
    parts = tuple(pieces)
    text = [part for part in parts if isinstance(part, str)]
    return "".join(text) if len(text) == len(parts) else Text(parts)


def pieces_of(flow: Flow, value: Any, spec: str = "", *, nested: bool = False) -> Iterator[Piece]:
    value = as_number(value)
    if is_static(value):
        yield repr(value) if nested else format(value, spec)
    elif isinstance(value, Scalar):
        format(0.0 if value.dtype.is_float else 0, spec)  # A bad spec fails here, at its line.
        exact = as_float(value) if type(value) is IntegerPower and value.is_negated else value
        yield Scalar(exact.stored), spec
    elif (method := _text_method(flow, value, nested)) is not None:
        args = (value, spec) if method.__name__ == "__format__" else (value,)
        yield from pieces_of(flow, call(flow, method, args, {}))
    elif spec:
        raise KernelCompileError(f"A format applies to a number, not to {describe(value)}.")
    elif isinstance(value, Text):
        yield from value.pieces
    elif isinstance(value, Compound):
        for piece in value.text():
            yield from (
                pieces_of(flow, *piece) if isinstance(piece, tuple) else pieces_of(flow, piece)
            )
    elif isinstance(value, Shaped) and small_shape(value.lengths) is not None:
        yield from pieces_of(flow, array_from(value.source()))
    elif isinstance(value, list):
        yield from _bracketed(flow, "[", [("", item) for item in value], "]")
    elif type(value) is tuple:
        yield from _bracketed(
            flow, "(", [("", item) for item in value], ",)" if len(value) == 1 else ")"
        )
    elif is_struct_type(type(value)) and struct_fields(type(value)):
        hidden = [n for n, f in getattr(value, "__dataclass_fields__", {}).items() if not f.repr]
        named = zip(struct_fields(type(value)), struct_values(value), strict=True)
        fields = [(f"{name}=", field) for name, field in named if name not in hidden]
        yield from _bracketed(flow, f"{type(value).__name__}(", fields, ")")
    else:
        raise KernelCompileError(
            f"This is {describe(value)}, which has no text in a kernel.\nPrint the numbers in it."
        )


def _text_method(flow: Flow, value: Any, nested: bool) -> Any:
    """The user's own method that gives the text of `value`, if there is one."""
    names = ["__repr__"] if nested else ["__format__", "__str__", "__repr__"]
    return next(filter(None, (user_method(flow, value, name) for name in names)), None)


def _bracketed(
    flow: Flow, opening: str, entries: Iterable[tuple[str, Any]], closing: str
) -> Iterator[Piece]:
    yield opening
    for k, (label, value) in enumerate(entries):
        yield ", " * bool(k) + label
        yield from pieces_of(flow, value, nested=True)
    yield closing


def emit_print(
    flow: Flow, *values: Any, sep: str | None = None, end: str | None = None, flush: bool = False
) -> None:
    flow.expose(*values)
    pieces: list[Piece] = []
    for k, value in enumerate(values):
        pieces += pieces_of(flow, " " if sep is None else sep) if k else ()
        pieces += pieces_of(flow, value)
    pieces += pieces_of(flow, "\n" if end is None else end)
    layout = tuple(p if isinstance(p, str) else (p[0].dtype, p[1]) for p in pieces)
    builder = flow.builder
    site = builder.site(Site(builder.location, pieces=layout))
    builder.effect(Op.PRINT, *(p[0].value for p in pieces if not isinstance(p, str)), site=site)
