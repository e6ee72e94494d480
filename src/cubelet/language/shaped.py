"""What the three kinds of array have in common, and how an index is read.

`Array` is a view of memory, `SmallArray` lives in registers, and `LongArray` is an expression that
is computed where it is used. Each gives an `ElementSource`, on which every operation is written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.language.aliasing import ArrayStorage
from cubelet.language.context import concrete
from cubelet.language.extents import Shape, kernel_integer, size_of
from cubelet.language.operands import Operand, as_number
from cubelet.language.scalar import cast

if TYPE_CHECKING:
    from cubelet.language.array import Array


class PendingRead(NamedTuple):
    """A view of memory that an expression has yet to read."""

    view: Array
    storage: ArrayStorage
    is_aligned: bool = True
    """Each element of the expression reads only the view's element at the same index."""


class ElementSource(NamedTuple):
    """An operand, element by element."""

    shape: Shape
    at: Callable[[Shape], Any]
    """Emits the element at an index that is within the shape."""
    pending_reads: tuple[PendingRead, ...] = ()

    def rearranged(self, shape: Shape, place: Callable[[Shape], Shape]) -> ElementSource:
        """A source of another shape, whose element at each index is this one's at `place`."""
        return ElementSource(
            shape, lambda index: self.at(place(index)), unaligned(self.pending_reads)
        )


def unaligned(pending_reads: Sequence[PendingRead]) -> tuple[PendingRead, ...]:
    return tuple(pending_read._replace(is_aligned=False) for pending_read in pending_reads)


class Shaped(Operand):
    """An array of any kind. Its methods are NumPy's functions: see `numpy_functions.py`."""

    __slots__ = ()
    precedence = 3
    is_sequence = True
    attributes: ClassVar[tuple[str, ...]] = (
        "shape",
        "size",
        "ndim",
        "dtype",
        "T",
        "mT",
        "real",
        "imag",
        "astype",
    )

    @property
    def lengths(self) -> Shape:
        raise NotImplementedError

    def source(self) -> ElementSource:
        """Its elements as they are now."""
        raise NotImplementedError

    def transposed(self, axes: Sequence[int]) -> Shaped:
        raise NotImplementedError

    def part(self, k: int) -> Shaped:
        """The real parts of complex elements for 0, and the imaginary ones for 1."""
        return self.spread(lambda z: z.parts[k], [self])  # type: ignore[no-any-return]

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError

    if TYPE_CHECKING:  # The front end carries these out, and a kernel's type checker needs them.

        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __matmul__(self, other: Any) -> Any: ...
        def __rmatmul__(self, other: Any) -> Any: ...
        def _method(self, *args: Any, **kwargs: Any) -> Any: ...

        sum = prod = mean = var = std = min = max = any = all = argmin = argmax = _method
        dot = clip = conj = conjugate = copy = reshape = ravel = flatten = transpose = _method
        swapaxes = diagonal = trace = fill = cumsum = _method

    @property
    def ndim(self) -> int:
        return len(self.lengths)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(kernel_integer, self.lengths))

    @property
    def size(self) -> Any:
        return kernel_integer(size_of(self.lengths))

    @property
    def T(self) -> Shaped:
        """A view with the axes reversed."""
        return self.transposed(range(self.ndim)[::-1])

    @property
    def mT(self) -> Shaped:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise KernelCompileError("`mT` needs two axes or more.")
        return self.transposed([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    @property
    def real(self) -> Any:
        """The real parts of the elements."""
        return self.part(0) if self.dtype.is_complex else self

    @property
    def imag(self) -> Any:
        """The imaginary parts of the elements."""
        if self.dtype.is_complex:
            return self.part(1)
        return self.spread(lambda x: cast(0, x.dtype), [self])

    def length(self) -> Any:
        """What `len` gives in a kernel."""
        if not self.ndim:
            raise KernelCompileError("This array has no axes, so it has no length.")
        return self.shape[0]

    def astype(self, dtype: Any) -> Any:
        """A copy with its elements cast to `dtype`."""
        return cast(self, concrete(dtype))

    def __cubelet_cast__(self, dtype: DType) -> Any:
        return self.astype(dtype)

    def description(self) -> str:
        return "an array"

    def __bool__(self) -> bool:
        raise KernelCompileError(
            "An array is neither true nor false.\n"
            "Use .any() or .all(), or test an element, `len(x)` or `x is not None`."
        )

    def __repr__(self) -> str:
        raise KernelCompileError("An array has no text in a kernel.\nPrint its elements.")

    @classmethod
    def spread(cls, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        from cubelet.language.elementwise import elementwise  # It is built on the subclasses.

        return elementwise(function, args)

    @classmethod
    def compute(cls, op: Any, args: Sequence[Any]) -> Any:
        from cubelet.language.elementwise import operation

        return cls.spread(operation(op), args)


def index_parts(index: Any, ndim: int, name: str) -> list[Any]:
    """An index with its `...` spelled out: one part for each axis, and `None` for each new one."""
    parts = list(map(as_number, index if isinstance(index, tuple) else [index]))
    consumed = sum(part is not None and part is not ... for part in parts)
    if consumed > ndim:
        raise KernelCompileError(
            f"{name} has {ndim} {'axis' if ndim == 1 else 'axes'}, "
            f"but is given {consumed} {'index' if consumed == 1 else 'indices'}."
        )
    gaps = [k for k, part in enumerate(parts) if part is ...]
    if len(gaps) > 1:
        raise KernelCompileError("An index can have only one `...`.")
    gap = gaps[0] if gaps else len(parts)
    parts[gap : gap + 1] = [slice(None)] * (ndim - consumed)
    return parts


def is_advanced(index: Any) -> bool:
    """Whether an index has an array or a list in it, and so selects a copy."""
    parts = index if isinstance(index, tuple) else [index]
    return any(isinstance(p, (list, tuple)) or (isinstance(p, Shaped) and p.ndim) for p in parts)
