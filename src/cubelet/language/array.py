"""Arrays inside a kernel: strided views of a buffer, lowered here to offsets and bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cubelet.errors import KernelCompileError
from cubelet.ir import Buffer, Const, Op, Space, Value
from cubelet.ir.ops import WRITES
from cubelet.language.context import current, emitter
from cubelet.language.indexing import (
    compute,
    from_the_end,
    number,
    report_true_indices,
    require,
    resolve_slice,
)
from cubelet.language.scalar import Numeric, Scalar, adopt, as_element, cast, describe, is_number
from cubelet.language.vector import Vector

if TYPE_CHECKING:
    import typing_extensions

    Element = typing_extensions.TypeVar("Element", default=Any)
else:
    Element = TypeVar("Element")


@dataclass(frozen=True, eq=False, repr=False)
class Array(Generic[Element]):
    """An array in a kernel; as an annotation, `cb.Array[T]`.

    `x[i, j]` is an element, `x[i]` a row, and a slice a view. Every index is checked.
    """

    buffer: Buffer
    name: str
    extents: tuple[Value, ...]
    steps: tuple[Value, ...]
    """For each axis, the distance between neighbours in scalars of the buffer."""
    vector_size: int | None = None
    offset: Value | None = None
    bounds: tuple[tuple[Value, Value], ...] = ()
    """The `(index, extent)` of each axis that was indexed away. A bad row must touch nothing."""
    indexed_steps: tuple[Value, ...] = ()
    """The step of each of those axes."""

    @property
    def dtype(self) -> Any:
        """The type of an element, or of its components if it is a vector."""
        return self.buffer.type

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.expose, self.extents))

    @property
    def strides(self) -> tuple[Any, ...]:
        """The distance between neighbours on each axis, in elements."""
        size = number(self.vector_size or 1)
        return tuple(self.expose(compute(Op.FLOOR_DIV, step, size)) for step in self.steps)

    @property
    def size(self) -> Any:
        total: Value = number(1)
        for extent in self.extents:
            total = compute(Op.MUL, total, extent)
        return self.expose(total)

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self.view(self.extents[::-1], self.steps[::-1], self.start, self.bounds)

    @property
    def start(self) -> Value:
        return number(0) if self.offset is None else self.offset

    def expose(self, value: Value) -> Any:
        """A length as kernels see it. An argument's is a run-time value even if specialised."""
        known = isinstance(value, Const) and self.buffer.space is not Space.GLOBAL
        return value.value if known else Scalar(value)  # type: ignore[attr-defined]

    def length(self) -> Any:
        """What `len` gives in a kernel."""
        if not self.extents:
            raise KernelCompileError(f"{self.name} has no axes, so it has no length.")
        return self.expose(self.extents[0])

    def __len__(self) -> int:
        return int(self.length())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def unpacked(self, count: int) -> tuple[Any, ...]:
        """The items of `a, b, c = x`, whose length may have to be checked at run time."""
        length = self.length()
        if isinstance(length, int):
            return tuple(self)
        message = f"{count} targets need an axis of length {count}"
        require(compute(Op.EQ, length.value, number(count)), message)
        return tuple(map(self.__getitem__, range(count)))

    def __bool__(self) -> bool:
        raise KernelCompileError(
            "An array is neither true nor false.\nTest an element, `len(x)` or `x is not None`."
        )

    def __repr__(self) -> str:
        raise KernelCompileError("An array has no text in a kernel.\nPrint its elements.")

    def view(
        self,
        extents: Sequence[Value],
        steps: Sequence[Value],
        offset: Value,
        bounds: Sequence[tuple[Value, Value]],
        newly_indexed: Sequence[Value] = (),
    ) -> Array:
        shape = tuple(extents), tuple(steps)
        indexed = tuple(bounds), (*self.indexed_steps, *newly_indexed)
        return Array(self.buffer, self.name, *shape, self.vector_size, offset, *indexed)

    def locate(self, index: Any) -> Array:
        """The view that `index` selects, with no axes if it is one element. Nothing is checked."""
        parts = list(index) if isinstance(index, tuple) else [index]
        consumed = sum(part is not None and part is not ... for part in parts)
        if consumed > self.ndim:
            raise KernelCompileError(
                f"{self.name} has {self.ndim} {'axis' if self.ndim == 1 else 'axes'}, "
                f"but is given {consumed} {'index' if consumed == 1 else 'indices'}."
            )
        gaps = [k for k, part in enumerate(parts) if part is ...]
        if len(gaps) > 1:
            raise KernelCompileError("An index can have only one `...`.")
        gap = gaps[0] if gaps else len(parts)
        parts[gap : gap + 1] = [slice(None)] * (self.ndim - consumed)

        offset, bounds = self.start, list(self.bounds)
        extents: list[Value] = []
        steps: list[Value] = []
        indexed: list[Value] = []
        axes = zip(self.extents, self.steps, strict=True)
        for part in parts:
            extent, step = (number(1), number(0)) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                first, length, stride = resolve_slice(part or slice(None), extent)
                extents.append(length)
                steps.append(compute(Op.MUL, step, stride))
            else:
                first = from_the_end(part, extent)
                bounds.append((first, extent))
                indexed.append(step)
            offset = compute(Op.ADD, offset, compute(Op.MUL, first, step))
        return self.view(extents, steps, offset, bounds, indexed)

    def access(self, op: Op, operands: Sequence[Scalar] = (), width: int = 1) -> list[Scalar]:
        """Emit an access to this view's first element."""
        values = [operand.value for operand in operands]
        results = emitter().access(
            op, self.buffer, self.start, self.bounds, values, width=width, name=self.name
        )
        report_true_indices(self.bounds)
        (current().writes if op in WRITES else current().reads).append(self.buffer)
        wrap = Scalar if self.buffer.space is Space.CONSTANT else as_element
        return [wrap(result) for result in results]

    def load(self) -> Any:
        """The element of a view that has no axes."""
        components = self.access(Op.LOAD, width=self.vector_size or 1)
        return Vector(*components) if self.vector_size else components[0]

    def store(self, value: Any) -> None:
        """Set the element of a view that has no axes."""
        if self.extents:
            raise KernelCompileError(
                f"Only one element can be assigned at a time, and this part of {self.name} has "
                f"{self.ndim} more {'axis' if self.ndim == 1 else 'axes'}.\nUse a loop."
            )
        if self.buffer.space is Space.CONSTANT:
            raise KernelCompileError(
                "This table cannot be changed: it is a captured array, or a row of nested lists or "
                "tuples that was picked with a run-time index.\n"
                "Pass it as an argument, or use cb.local for a table."
            )
        size = self.vector_size or 1
        if is_number(value):
            self.access(Op.STORE, [adopt(value, self.dtype)] * size)
        elif isinstance(value, Numeric) and len(value.components) == self.vector_size:
            self.access(Op.STORE, cast(value, self.dtype).components)
        else:
            element = f"vectors of {size}" if self.vector_size else "scalars"
            raise KernelCompileError(f"{self.name} holds {element}, not {describe(value)}.")

    def scalars(self) -> Array:
        """The components of a view of one vector, as an array."""
        size = number(self.vector_size or 1)
        return replace(self, extents=(size,), steps=(number(1),), vector_size=None)

    def __getitem__(self, index: Any) -> Any:
        view = self.locate(index)
        if not view.extents:
            return view.load()
        if len(view.bounds) > len(self.bounds):
            view.access(Op.CHECK)
        return view

    def __setitem__(self, index: Any, value: Any) -> None:
        self.locate(index).store(value)
