"""Small arrays, which live in registers.

As in NumPy, an array is a view of some storage, so a change shows through every alias. The storage
is a list that the kernel has made, and the front end merges it where paths meet as it does any.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language.arithmetic import apply, select
from cubelet.language.complex_numbers import element_type, is_complex, make_complex
from cubelet.language.context import current
from cubelet.language.extents import (
    MOST_ELEMENTS,
    Shape,
    example,
    known_integer,
    show_shape,
    small_shape,
)
from cubelet.language.operands import Compound
from cubelet.language.scalar import Constant, Scalar, cast, checked_cast, is_number, is_untyped
from cubelet.language.shaped import ElementSource, Shaped, index_parts
from cubelet.language.tables import check_index, checked_index

Places = np.ndarray[Any, Any]
"""For each element of a view, its place in the storage."""


class Cells(list[Any]):
    """The elements of one small array and of its views, all of one type."""

    def __init__(self, elements: Sequence[Any], dtype: DType) -> None:
        super().__init__(elements)
        expansion = current()
        self.dtype = dtype
        self.initial = tuple(elements)
        self.storage = expansion.aliasing.new()
        expansion.make(self)

    def read(self) -> Sequence[Any]:
        """What they hold; or while paths are merged, what they held at the end of one."""
        expansion = current()
        if expansion.earlier_cells is not None:
            return expansion.earlier_cells.get(id(self), self.initial)
        expansion.aliasing.read(self.storage)
        return tuple(self)

    def will_change(self) -> None:
        expansion = current()
        expansion.changing(self, self)
        expansion.changed_cells[id(self)] = self
        expansion.aliasing.write(self.storage)


class CandidateView(NamedTuple):
    """One of the views that run-time indices may have picked. The last is taken if no other is."""

    condition: Scalar | None
    places: Places


class SmallArray(Shaped, Compound):
    """A view of `cells`. With run-time indices, it is one of several `choices`."""

    __slots__ = ("cells", "choices", "which_part")
    is_mutable = True

    def __init__(
        self, cells: Cells, choices: Sequence[CandidateView], which_part: int | None = None
    ) -> None:
        self.cells = cells
        self.choices = tuple(choices)
        self.which_part = which_part
        """0 for a view of the real parts of complex cells, and 1 for the imaginary ones."""

    @property
    def lengths(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.choices[0].places.shape
        return shape

    @property
    def dtype(self) -> DType:
        return self.cells.dtype if self.which_part is None else self.cells.dtype.part

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its storage, in the order of that."""
        places = self.choices[0].places.ravel().tolist()
        return self.which_part is None and places == list(range(len(self.cells)))

    def elements(self) -> list[Any]:
        """All of them, in C order."""
        held = self.cells.read()
        if self.which_part is not None:
            held = [z.parts[self.which_part] for z in held]
        chosen = [held[place] for place in self.choices[-1].places.ravel().tolist()]
        for condition, places in self.choices[-2::-1]:
            pairs = zip(places.ravel().tolist(), chosen, strict=True)
            chosen = [select(condition, held[place], other) for place, other in pairs]
        return chosen

    def assign(self, elements: Sequence[Any]) -> None:
        """Set all the elements, given in C order."""
        cells, values = self.cells, [checked_cast(element, self.dtype) for element in elements]
        cells.will_change()
        for condition, places in self.choices:
            for place, value in zip(places.ravel().tolist(), values, strict=True):
                old = cells[place]
                if self.which_part is not None:
                    parts = (old.real, value) if self.which_part else (value, old.imag)
                    value = make_complex(*parts)
                cells[place] = value if condition is None else select(condition, value, old)

    def source(self) -> ElementSource:
        shape, elements = self.lengths, self.elements()

        def at(index: Shape) -> Any:
            chosen, size = elements, len(elements)
            for k, extent in zip(index, shape, strict=True):
                size //= extent or 1
                rows = [chosen[n * size : (n + 1) * size] for n in range(extent)]
                chosen = rows[k] if isinstance(k, int) else _pick(Scalar(k), rows)
            return chosen[0] if chosen else cast(0, self.dtype)

        return ElementSource(shape, at)

    def viewed(self, rearrange: Callable[[Places], Any]) -> SmallArray:
        """The view that NumPy would give, if this were an array of its places."""
        choices = [
            CandidateView(c.condition, np.asarray(rearrange(c.places))) for c in self.choices
        ]
        return SmallArray(self.cells, choices, self.which_part)

    def transposed(self, axes: Sequence[int]) -> SmallArray:
        return self.viewed(lambda places: places.transpose(axes))

    def part(self, k: int) -> SmallArray:
        return SmallArray(self.cells, self.choices, k)

    def locate(self, index: Any) -> SmallArray:
        """The view that `index` selects, with no axes if it is one element."""
        view, axis = self, 0
        for part in index_parts(index, self.ndim, "This array"):
            is_kept = part is None or isinstance(part, slice)
            view = view._along(axis, _known_slice(part) if isinstance(part, slice) else part)
            axis += is_kept
        return view

    def _along(self, axis: int, index: Any) -> SmallArray:
        def taken(part: Any) -> SmallArray:
            return self.viewed(lambda places: places[(slice(None),) * axis + (part, ...)])

        if index is None or isinstance(index, slice):
            return taken(index)
        extent = self.lengths[axis]
        if isinstance(index, Constant) and extent and not 0 <= index.known() < extent:
            check_index(index, extent, "the array")  # This path may never be taken.
            return taken(0)
        position = checked_index(index, extent, "the array")
        if isinstance(position, int):
            return taken(position)
        if not extent:
            raise KernelCompileError("This is empty, so no index is in bounds.")
        choices = []
        for k in range(extent):
            is_here = position == k
            for condition, places in taken(k).choices:
                both = is_here if condition is None else apply(Op.AND, condition, is_here)
                choices.append(CandidateView(both, places))
        return SmallArray(self.cells, choices, self.which_part)

    def __getitem__(self, index: Any) -> Any:
        view = self.locate(index)
        return view if view.ndim else view.elements()[0]

    def __len__(self) -> int:
        return int(self.length())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def is_same_view(self, other: Any) -> bool:
        if not isinstance(other, SmallArray) or other.cells is not self.cells:
            return False
        if (other.which_part, len(other.choices)) != (self.which_part, len(self.choices)):
            return False
        pairs = zip(self.choices, other.choices, strict=True)
        return all(
            a.condition is b.condition and np.array_equal(a.places, b.places) for a, b in pairs
        )

    def description(self) -> str:
        return f"an array of shape {show_shape(self.lengths)}"

    @property
    def form(self) -> tuple[Any, ...]:
        return SmallArray, self.lengths, self.dtype.is_complex

    def parts_of(self, value: Any) -> Sequence[Any] | None:
        if is_untyped(value):  # As in `s = 0`, and then `s += v`.
            zero = cast(0, self.dtype)
            return [cast(value, element_type([zero, value]))] * math.prod(self.lengths)
        if isinstance(value, SmallArray):
            return value.elements() if value.lengths == self.lengths else None
        is_view = isinstance(value, Shaped) and hasattr(value, "buffer")
        if not is_view or tuple(map(example, value.lengths)) != self.lengths:
            return None
        small_shape(value.lengths)
        return list(map(value.source().at, np.ndindex(self.lengths)))

    def rebuilt(self, parts: Sequence[Any]) -> SmallArray:
        return _dense(Cells(parts, element_type(parts) if parts else self.dtype), self.lengths)

    def stand_for(self, values: Sequence[Any], join: object = None) -> None:
        """Note that this copy is, to NumPy, one of `values`: one for each path to `join`."""
        storage, aliasing = self.cells.storage, current().aliasing
        storage.join = storage.join or join
        for value in values:
            if isinstance(value, SmallArray):
                aliasing.read(value.cells.storage, into=storage)
                storage.sources.append(value.cells.storage)
                storage.views += [v if value.is_whole else None for v in value.cells.storage.views]
            else:
                storage.sources.append(getattr(value, "buffer", None))
                storage.views += [value] if isinstance(value, Shaped) else []

    def text(self) -> Sequence[Any]:
        rows = [piece for row in self for piece in (" ", row)]
        return "[", *rows[1:], "]"


def new_array(shape: Sequence[int], elements: Sequence[Any], dtype: DType | None = None) -> Any:
    """A new array of these numbers, given in C order. With no axes, it is the number itself."""
    if len(elements) > MOST_ELEMENTS:
        raise too_large(shape)
    for element in elements:
        if not (is_number(element) or is_complex(element)):
            raise KernelCompileError("An array in a kernel holds numbers.\nUse a tuple or a list.")
    dtype = dtype or element_type(elements or [0.0])
    values = [checked_cast(element, dtype) for element in elements]
    return _dense(Cells(values, dtype), shape) if shape else values[0]


def too_large(shape: Sequence[int]) -> KernelCompileError:
    return KernelCompileError(
        f"An array of shape {tuple(shape)} has over {MOST_ELEMENTS} elements, which is the limit "
        "for one in registers.\nUse cb.local(dtype, shape), whose contents start undefined, or "
        "allocate one row for each unit on the host, and pass it as an argument."
    )


def _dense(cells: Cells, shape: Sequence[int]) -> SmallArray:
    return SmallArray(cells, [CandidateView(None, np.arange(len(cells)).reshape(shape))])


def _pick(position: Scalar, rows: Sequence[list[Any]]) -> list[Any]:
    chosen = rows[-1] if rows else []
    for k, row in enumerate(rows[:-1]):
        is_here = position == k
        chosen = [select(is_here, a, b) for a, b in zip(row, chosen, strict=True)]
    return chosen


def _known_slice(part: slice) -> slice:
    role = "A bound of a small array's slice"
    ends = part.start, part.stop, part.step
    return slice(*(None if end is None else known_integer(end, role) for end in ends))
