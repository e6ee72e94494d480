"""Record arrays: one view for each field, all indexed together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language.array import Array
from cubelet.language.elementwise import assign
from cubelet.language.extents import Shape
from cubelet.language.long import array_from
from cubelet.language.operands import Compound
from cubelet.language.scalar import describe
from cubelet.language.shaped import ElementSource, Shaped, index_parts


class Records(Shaped, Compound):
    """An array of records, or with no axes one record, which is a view too, as in NumPy."""

    __slots__ = ("_dtype", "fields", "name", "rank")
    attributes = ("shape", "size", "ndim", "dtype", "T")
    is_mutable = True

    def __init__(self, name: str, dtype: DType, rank: int, fields: Mapping[str, Any]) -> None:
        self.name, self._dtype, self.rank = name, dtype, rank
        self.fields = dict(fields)
        """Each field that a kernel can use. A sub-array's axes follow the records' own."""

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def _first(self) -> Array:
        first = next(iter(self.fields.values()))
        return first._first if isinstance(first, Records) else first

    @property
    def lengths(self) -> Shape:
        return self._first.lengths[: self.rank]

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._first.shape[: self.rank]

    def source(self) -> ElementSource:
        raise KernelCompileError(
            f"{self.name} holds records, which have no arithmetic.\n"
            f"Take one of its fields: {', '.join(self.fields)}."
        )

    def _each(self, views: Sequence[Any], rank: int) -> Records:
        return Records(self.name, self.dtype, rank, dict(zip(self.fields, views, strict=True)))

    def transposed(self, axes: Sequence[int]) -> Records:
        views = [f.transposed([*axes, *range(self.rank, f.ndim)]) for f in self.fields.values()]
        return self._each(views, self.rank)

    def locate(self, index: Any) -> Any:
        """The view that an index or a field's name selects. Nothing is checked."""
        if not self.rank and isinstance(index, int):
            index = (self.dtype.dtype.names or ())[index]
        if isinstance(index, str):
            return self._field(index)
        parts = index_parts(index, self.rank, self.name)
        rank = sum(part is None or isinstance(part, slice) for part in parts)
        return self._each([field.locate(tuple(parts)) for field in self.fields.values()], rank)

    def _field(self, name: str) -> Any:
        if name in self.fields:
            return self.fields[name]
        if name in (self.dtype.dtype.names or ()):
            raise KernelCompileError(
                f"The field {name!r} of {self.name} holds {self.dtype.dtype[name]}, which a kernel "
                "cannot use.\nPass a view of it as numbers, in this machine's byte order."
            )
        raise KernelCompileError(
            f"{self.name} has no field {name!r}.\nIt has {', '.join(self.fields)}."
        )

    def __getitem__(self, index: Any) -> Any:
        view = self.locate(index)
        if isinstance(view, Array):
            return view if view.ndim else view.load()
        if len(view._first.bounds) > len(self._first.bounds):
            view._first.access(Op.CHECK)
        return view

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, self.fields)

    def description(self) -> str:
        return "an array of records" if self.rank else "a record"

    @property
    def form(self) -> tuple[Any, ...]:
        return Records, self.dtype, self.rank

    def parts_of(self, value: Any) -> Sequence[Any] | None:
        is_like = isinstance(value, Records) and value.form == self.form
        return list(value.fields.values()) if is_like else None

    def rebuilt(self, parts: Sequence[Any]) -> Records:
        return self._each(parts, self.rank)

    def text(self) -> Sequence[Any]:
        if self.rank:
            raise KernelCompileError("An array of records has no text.\nPrint one record.")
        return "(", *[piece for field in self for piece in (", ", field)][1:], ")"


def store(target: Shaped, value: Any) -> None:
    """`target[...] = value`. Records take another's fields, or a tuple's items, in order."""
    if not isinstance(target, Records):
        return assign(target, value)
    count = len(target.dtype.dtype.names or ())
    values = list(value.fields.values()) if isinstance(value, Records) else value
    if not isinstance(value, (Records, tuple)):
        values = [value] * count
    if len(target.fields) < count:
        raise KernelCompileError(
            f"{target.name} has fields that a kernel cannot use, so a whole record cannot be "
            "assigned.\nAssign the other fields one by one."
        )
    if len(values) != count:
        raise KernelCompileError(
            f"{target.name} has {count} fields, but is given {describe(value)}."
        )
    if isinstance(value, tuple):  # Its items may be views of the fields that are about to change.
        values = [array_from(item.source()) if isinstance(item, Array) else item for item in values]
    for field, item in zip(target.fields.values(), values, strict=True):
        store(field, item)
    return None
