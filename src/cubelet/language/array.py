"""Arrays inside a kernel: strided views of a buffer, lowered here to offsets and bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cubelet.errors import KernelCompileError
from cubelet.ir import Buffer, Const, Op, Space, Value, const
from cubelet.ir.ops import WRITES
from cubelet.language.context import current, emitter
from cubelet.language.elements import SCALARS, ComplexPairs, ElementLayout, Vectors
from cubelet.language.extents import (
    Extent,
    Shape,
    as_value,
    example,
    is_same_value,
    known_integer,
    pin,
    resolved,
    small_shape,
)
from cubelet.language.indexing import (
    from_the_end,
    index_const,
    index_op,
    report_true_indices,
    require,
    resolve_slice,
)
from cubelet.language.scalar import Constant, Scalar, as_element, describe
from cubelet.language.shaped import ElementSource, PendingRead, Shaped, index_parts

if TYPE_CHECKING:
    import typing_extensions

    Element = typing_extensions.TypeVar("Element", default=Any)
else:
    Element = TypeVar("Element")


@dataclass(frozen=True, eq=False, repr=False)
class Array(Shaped, Generic[Element]):
    """An array as a kernel sees it. As an annotation, `cb.Array[T]` asks for elements of type `T`.

    `x[i, j]` is an element, `x[i]` a row, and a slice a view. Every index is checked. A view takes
    NumPy's operators, and its methods such as `sum` and `reshape`. Kernels do not call this class:
    an array is an argument, or comes from `cb.shared` or `cb.local`.

    Examples
    --------
    >>> @cb.kernel
    ... def row_sums(x: cb.Array[cb.i32], out: cb.Array):
    ...     out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS].sum()
    >>> out = np.zeros(2, np.int32)
    >>> row_sums.forall(2)(np.int32([[1, 2], [3, 4]]), out)
    >>> out.tolist()
    [3, 7]
    """

    buffer: Buffer
    name: str
    extents: tuple[Value, ...]
    steps: tuple[Value, ...]
    """For each axis, the distance between neighbours in scalars of the buffer."""
    layout: ElementLayout = SCALARS
    offset: Value | None = None
    bounds: tuple[tuple[Value, Value], ...] = ()
    """The `(index, extent)` of each axis that was indexed away. A bad row must touch nothing."""
    indexed_steps: tuple[Value, ...] = ()
    """The step of each of those axes."""
    cuts: tuple[tuple[Extent, ...], ...] | None = ()
    """How its axes came from the whole array's: for each index or slice that changed one, the axis
    and then a slice's start and step. `None` if they were rearranged in another way."""

    attributes = (*Shaped.attributes, "strides", "vector_size")

    @property
    def dtype(self) -> Any:
        """The type of an element, or of its components if it is a vector."""
        return self.layout.dtype(self.buffer.type)

    @property
    def vector_size(self) -> int | None:
        """The number of components, if the elements are vectors."""
        return self.layout.width if isinstance(self.layout, Vectors) else None

    @property
    def ndim(self) -> int:
        """The number of axes, known at compile time."""
        return len(self.extents)

    @property
    def lengths(self) -> Shape:
        return tuple(map(resolved, self.extents))

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length of each axis. An argument's are run-time values."""
        return tuple(map(self._kernel_length, self.extents))

    @property
    def strides(self) -> tuple[Any, ...]:
        """The distance between neighbours on each axis, in elements."""
        size = index_const(self.layout.width)
        return tuple(self._kernel_length(index_op(Op.FLOOR_DIV, step, size)) for step in self.steps)

    @property
    def size(self) -> Any:
        """The number of elements."""
        total: Value = index_const(1)
        for extent in self.extents:
            total = index_op(Op.MUL, total, extent)
        return self._kernel_length(total)

    def transposed(self, axes: Sequence[int]) -> Array:
        extents, steps = ([of[axis] for axis in axes] for of in (self.extents, self.steps))
        return self.view(extents, steps, self.start, self.bounds)

    def part(self, k: int) -> Any:
        if not isinstance(self.layout, ComplexPairs):
            return super().part(k)
        return replace(self, layout=SCALARS, offset=index_op(Op.ADD, self.start, index_const(k)))

    @property
    def start(self) -> Value:
        return index_const(0) if self.offset is None else self.offset

    def _kernel_length(self, value: Value) -> Any:
        """A length as kernels see it. An argument's is a run-time value even if specialised."""
        known = isinstance(value, Const) and self.buffer.space is not Space.GLOBAL
        return value.value if known else Scalar(value)  # type: ignore[attr-defined]

    def length(self) -> Any:
        """What `len` gives in a kernel."""
        if not self.extents:
            raise KernelCompileError(f"{self.name} has no axes, so it has no length.")
        return self._kernel_length(self.extents[0])

    def __len__(self) -> int:
        return known_integer(self.length(), "The length of this array")

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def unpacked(self, count: int) -> tuple[Any, ...]:
        """The items of `a, b, c = x`, whose length may have to be checked at run time."""
        length = self.length()
        if isinstance(length, int):
            return tuple(self)
        message = f"{count} targets need an axis of length {count}"
        require(index_op(Op.EQ, length.value, index_const(count)), message)
        return tuple(map(self.__getitem__, range(count)))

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
        return Array(self.buffer, self.name, *shape, self.layout, offset, *indexed, None)

    def locate(self, index: Any) -> Array:
        """The view that `index` selects, with no axes if it is one element. Nothing is checked."""
        offset, bounds = self.start, list(self.bounds)
        extents: list[Value] = []
        steps: list[Value] = []
        indexed: list[Value] = []
        cuts: list[tuple[Extent, ...]] = []
        axes = zip(self.extents, self.steps, strict=True)
        for part in index_parts(index, self.ndim, self.name):
            extent, step = (index_const(1), index_const(0)) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                first, length, stride = resolve_slice(part or slice(None), extent)
                if part is None or (resolved(first), resolved(stride)) != (0, 1):
                    cuts.append((len(extents), first, 0 if part is None else stride))
                extents.append(length)
                steps.append(index_op(Op.MUL, step, stride))
            else:
                first = from_the_end(part, extent)
                bounds.append((first, extent))
                indexed.append(step)
                cuts.append((len(extents),))
            offset = index_op(Op.ADD, offset, index_op(Op.MUL, first, step))
        view = self.view(extents, steps, offset, bounds, indexed)
        is_followed = bool(extents) and self.cuts is not None
        return replace(view, cuts=(*(self.cuts or ()), *cuts)) if is_followed else view

    def element_at(self, index: Shape, is_checked: bool = False) -> Array:
        """The view of one element, at an index that a loop over the whole array has come to."""
        offset, bounds, indexed = self.start, list(self.bounds), []
        # Passes move a load wherever its own bounds hold. A counter cannot leave its loop.
        is_checked |= current().is_picking
        for k, extent, step in zip(index, self.lengths, self.steps, strict=True):
            offset = index_op(
                Op.ADD, offset, index_op(Op.MUL, as_value(k), as_value(resolved(step)))
            )
            if is_checked or (isinstance(k, int) and not isinstance(extent, int)):
                bounds.append((as_value(k), as_value(extent)))
                indexed.append(step)
        return self.view((), (), offset, bounds, indexed)

    def source(self) -> ElementSource:
        if self.vector_size and self.ndim:
            raise KernelCompileError(
                f"{self.name} holds vectors, so it is used one element at a time.\n"
                "Index it, or pass it without cb.vectorized."
            )
        self.prefer_dense()
        storage = current().aliasing.new()
        storage.sources, storage.is_deferred = [self.buffer], True
        loaded: dict[tuple[int, Shape], tuple[Any, Any]] = {}

        def at(index: Shape) -> Any:
            key = id(block := emitter().block), index
            if key not in loaded:
                loaded[key] = self.element_at(index).load(), block
            return loaded[key][0]

        return ElementSource(self.lengths, at, (PendingRead(self, storage),))

    def prefer_dense(self) -> None:
        """If this is small, specialise on its shape, and on each stride that leaves no gap."""
        shape = small_shape(self.extents)
        if shape is not None:
            run, axes = self.layout.width, zip(self.steps, shape, strict=True)
            for step, extent in sorted(axes, key=lambda axis: example(axis[0]) or 0):
                if example(step) == run:
                    run = pin(step) * extent
            for step in self.indexed_steps if self.ndim else ():
                if example(step) == run:
                    pin(step)

    def is_parallel_to(self, other: Array) -> bool:
        """Whether, of one array, these would be either the same elements or different rows."""
        if self.cuts is None or other.cuts is None or len(self.cuts) != len(other.cuts):
            return False
        return all(
            len(ours) == len(theirs) and all(map(is_same_value, ours, theirs))
            for ours, theirs in zip(self.cuts, other.cuts, strict=True)
        )

    def leading_indices(self, other: Array) -> list[tuple[Value, Value]]:
        """Pairs of their leading indices. If any pair differs, the views share no element."""
        cuts = zip(self.cuts or (), other.cuts or (), self.bounds, other.bounds, strict=False)
        common = takewhile(lambda row: len(row[0]) == 1 and row[0] == row[1], cuts)
        return [(ours[0], theirs[0]) for _, _, ours, theirs in common]

    def is_same_view(self, other: Array) -> bool:
        ours, theirs = ([view.start, *view.extents, *view.steps] for view in (self, other))
        if (self.buffer, self.layout, self.ndim) != (other.buffer, other.layout, other.ndim):
            return False
        return all(map(is_same_value, ours, theirs))

    def access(self, op: Op, operands: Sequence[Scalar] = (), width: int = 1) -> list[Scalar]:
        """Emit an access to this view's first element."""
        values = [operand.value for operand in operands]
        results = emitter().access(
            op, self.buffer, self.start, self.bounds, values, width=width, name=self.name
        )
        report_true_indices(self.bounds)
        (current().writes if op in WRITES else current().reads).append(self.buffer)
        if op in WRITES:
            current().aliasing.write(self.buffer)
        wrap = Scalar if self.buffer.space is Space.CONSTANT else as_element
        return [wrap(result) for result in results]

    def load(self) -> Any:
        """The element of a view that has no axes."""
        width, start = self.layout.width, self.start
        if self.buffer.space is Space.CONSTANT and isinstance(start, Const):
            bounds = [(resolved(index), resolved(extent)) for index, extent in self.bounds]
            if all(type(k) is type(n) is int and 0 <= k < n for k, n in bounds):
                known = self.buffer.data[start.value : start.value + width]
                return self.layout.value([Constant(const(self.buffer.type, n)) for n in known])
        return self.layout.value(self.access(Op.LOAD, width=width))

    def store(self, value: Any) -> None:
        """Set the element of a view that has no axes."""
        if self.buffer.space is Space.CONSTANT:
            raise KernelCompileError(
                "This table cannot be changed: it is a captured array, or a row of nested lists or "
                "tuples that was picked with a run-time index.\n"
                "Pass it as an argument, or use cb.local for a table."
            )
        scalars = self.layout.scalars(value, self.buffer.type)
        if scalars is None:
            held = self.layout.plural
            raise KernelCompileError(f"{self.name} holds {held}, not {describe(value)}.")
        self.access(Op.STORE, scalars)

    def scalars(self) -> Array:
        """The components of a view of one vector, as an array."""
        size = index_const(self.layout.width)
        return replace(self, extents=(size,), steps=(index_const(1),), layout=SCALARS)

    def __getitem__(self, index: Any) -> Any:
        view = self.locate(index)
        if not view.extents:
            return view.load()
        if len(view.bounds) > len(self.bounds):
            view.access(Op.CHECK)
        return view
