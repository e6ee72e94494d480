"""Merge values of one structure, number by number, where paths meet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from cubelet.frontend.values import Path, Unusable, as_scalar, identity_of, same_number
from cubelet.language.annotations import field_annotations
from cubelet.language.array import Array
from cubelet.language.complex_numbers import Complex
from cubelet.language.context import current
from cubelet.language.guards import same
from cubelet.language.long import LongArray
from cubelet.language.operands import PYTHON_COMPLEX, Compound, as_number, has_no_axes
from cubelet.language.scalar import describe, is_number
from cubelet.language.small import SmallArray
from cubelet.language.structs import build_struct, extra_attributes, is_struct_type, struct_values


class Mismatch(Exception):
    """Values differ in more than their numbers. The text completes a sentence about them."""


@dataclass(eq=False, repr=False)
class Aligner:
    """Builds one value from several of the same structure, number by number."""

    leaf: Callable[[Sequence[Any], Path, bool], Any]
    """Combines the numbers at one path. The flag marks those that should stay known if they can."""
    keeps: Callable[[Any], bool] = lambda value: False
    """Whether a value that all have in common may be used as it is."""
    keeps_opaque: Callable[[Any], bool] = lambda value: True
    """The same, for one that cannot be taken apart."""
    copied: Callable[[Any], None] = lambda container: None
    """Told of each object that is copied, which its aliases will no longer follow."""
    on_path: Callable[[int], AbstractContextManager[Any]] = lambda k: nullcontext()
    """Within this, the value at that place is read as it was at the end of its own path."""

    def align(self, values: Sequence[Any], path: Path = (), keep_known: bool = False) -> Any:
        first = values[0]
        if all(value is first for value in values) and self.keeps(first):
            return first
        if all(map(is_number, values)):
            return self.leaf(values, path, keep_known)
        for other in values:
            if isinstance(other, Unusable):
                raise Mismatch(other.reason)
        if are_used_as_numbers(values):
            return self.align(
                [self._read(k, value) for k, value in enumerate(values)], path, keep_known
            )
        if (model := model_of(values)) is not None:
            return self.compound(model, values, path, keep_known)
        for other in values:
            if _form(other) != _form(first):
                raise _differing(first, other)
        if isinstance(first, LongArray) and any(value is not first for value in values):
            raise Mismatch(
                "is a different long array on different paths, and is not stored anywhere.\n"
                "Use np.where, or keep it in cb.local or an argument, and assign to that."
            )
        is_rebuilt = type(first) in (Array, list) or is_struct_type(type(first))
        if is_rebuilt or any(value is not first for value in values):
            for value in values:
                self.copied(value)
        if not is_rebuilt:
            return self._unchanged(values)
        if isinstance(first, Array):
            copy: Any = self._array(values, path)
        elif type(first) is list:
            copy = self._columns(values, path, keep_known)
            current().captures.own(copy)
        else:
            copy = self._struct(values, path, keep_known)
        current().identities.note_copy(
            copy, list(map(identity_of, values)), lambda ids: self.leaf(ids, (*path, "is"), True)
        )
        return copy

    def _read(self, k: int, value: Any) -> Any:
        with self.on_path(k):
            return as_number(value)

    def compound(self, model: Compound, values: Sequence[Any], path: Path, keep_known: bool) -> Any:
        """Merge values with parts, all in the form of `model`."""
        rows = []
        for k, value in enumerate(values):
            with self.on_path(k):
                parts = model.parts_of(value)
            if parts is None:
                raise _differing(*((value, model) if k == 0 else (values[0], value)))
            rows.append(parts)
        copy = model.rebuilt(self._columns(rows, path, keep_known))
        if isinstance(copy, SmallArray):
            self.relate(copy, values)
        return copy

    def relate(self, copy: SmallArray, values: Sequence[Any]) -> None:
        copy.stand_for(values, self)

    def _columns(self, rows: Sequence[Sequence[Any]], path: Path, keep_known: bool) -> list[Any]:
        columns = enumerate(zip(*rows, strict=True))
        return [self.align(column, (*path, k), keep_known) for k, column in columns]

    def _struct(self, values: Sequence[Any], path: Path, keep_known: bool) -> Any:
        cls = type(values[0])
        notes = [] if cls is tuple else field_annotations(cls).values()
        fixed = [k for k, note in enumerate(notes) if note.kind == "comptime"]
        fields = [
            self._unchanged(column) if k in fixed else self.align(column, (*path, k), keep_known)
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
        if any(_outline(view) != _outline(first) for view in views):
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
        if not self.keeps_opaque(first):
            raise Mismatch(
                f"is {describe(first)} that was made in a run-time branch or loop, and cannot "
                "leave it.\nMake it beforehand."
            )
        return first


def are_used_as_numbers(values: Sequence[Any]) -> bool:
    """Whether an argument with no axes meets something else, so that only its value can go on."""
    array = next((v for v in values if isinstance(v, Array) and has_no_axes(v)), None)
    return array is not None and not all(
        isinstance(v, Array) and v.buffer is array.buffer for v in values
    )


def model_of(values: Sequence[Any]) -> Compound | None:
    """If one of `values` has parts, a value of the form that they all have to take."""
    models = [Complex(0.0, 0.0) if isinstance(v, PYTHON_COMPLEX) else v for v in values]
    return max(
        (model for model in models if isinstance(model, Compound)),
        key=lambda model: (model.precedence, model.dtype.is_complex),
        default=None,
    )


def _differing(first: Any, other: Any) -> Mismatch:
    return Mismatch(
        f"is {describe(first)} on one path and {describe(other)} on another, and "
        "which is taken is known only at run time.\nGive it one structure on both."
    )


def _outline(view: Array) -> tuple[Any, ...]:
    return view.ndim, len(view.bounds), view.layout


def _form(value: Any) -> tuple[Any, ...]:
    sized = isinstance(value, (tuple, list))
    return ("number",) if is_number(value) else (type(value), sized and len(value))
