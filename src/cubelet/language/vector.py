"""Short vectors. They exist only here: the IR sees their components one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, get_args, get_origin

from cubelet.dtypes import DType, as_dtype, f32, i32, integer_type
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language.arithmetic import apply, select
from cubelet.language.context import concrete
from cubelet.language.operands import Compound, as_number
from cubelet.language.scalar import (
    Constant,
    Numeric,
    Scalar,
    cast,
    common_type,
    describe,
    is_number,
    is_untyped,
)
from cubelet.language.tables import checked_index

MAX_COMPONENTS = 16


@dataclass(frozen=True)
class VectorType:
    """`cb.Vector[T, n]`. Call it with `n` components, one to repeat, or a sequence of `n`."""

    dtype: DType
    size: int

    def __call__(self, *parts: Any) -> Vector:
        components = _flattened(parts)
        if len(components) == 1:
            components *= self.size
        if len(components) != self.size:
            raise KernelCompileError(
                f"{self} takes {self.size} components, or one to repeat, not {len(components)}."
            )
        return Vector(*(cast(component, concrete(self.dtype)) for component in components))

    def __repr__(self) -> str:
        return f"Vector[{self.dtype}, {self.size}]"


class Vector(Numeric, Compound):
    """1 to 16 numbers of one type, built with `cb.Vector[T, n](...)`.

    Operators and maths apply by component, and scalars broadcast. A vector is a value, like a
    number: `v[k] = x` changes the variable `v`, and no copy that was made of it before.

    Parameters
    ----------
    *parts : number, or sequence of numbers
        The components. `cb.Vector[T, n]` casts them to `T`, and repeats a single one `n` times.
        `cb.Vector` alone promotes them to one type.

    Raises
    ------
    KernelCompileError
        If the number of components is not `n`, or not from 1 to 16.

    Examples
    --------
    >>> @cb.kernel
    ... def squared_length(x):
    ...     v = cb.Vector[cb.i32, 2](x[0], x[1])
    ...     x[0] = v.dot(v)
    >>> x = np.int32([3, 4])
    >>> squared_length.forall(1)(x)
    >>> int(x[0])
    25
    """

    __slots__ = ("components",)
    precedence = 2
    is_sequence = True
    attributes = ("dtype", "astype", "sum", "dot", "min", "max")

    def __init__(self, *parts: Any) -> None:
        components = _flattened(parts)
        _check_size(len(components))
        dtype, _ = common_type(components)
        self.components = tuple(cast(component, dtype) for component in components)

    def __class_getitem__(cls, parameters: Any) -> VectorType:
        if not isinstance(parameters, tuple) or len(parameters) != 2:
            raise KernelCompileError("A vector type is written cb.Vector[T, n].")
        dtype, size = parameters
        origin: Any = get_origin(size)
        if origin is Literal:  # What pyright wants in an annotation.
            (size,) = get_args(size)
        _check_size(size.__index__())
        return VectorType(as_dtype(dtype), size.__index__())

    @property
    def dtype(self) -> DType:
        """The type of each component."""
        return self.components[0].dtype  # type: ignore[no-any-return]

    def description(self) -> str:
        return f"a Vector of {len(self)}"

    @property
    def form(self) -> tuple[Any, ...]:
        return Vector, len(self)

    def parts_of(self, value: Any) -> Sequence[Any] | None:
        if is_untyped(value):  # As in `s = 0`, and then `s += v`.
            return [cast(value, common_type([self.components[0], value])[0])] * len(self)
        return value.components if isinstance(value, Vector) and len(value) == len(self) else None

    def rebuilt(self, parts: Sequence[Any]) -> Vector:
        return Vector(*parts)

    def text(self) -> Sequence[Any]:
        return "[", *[piece for part in self for piece in (", ", part)][1:], "]"

    @classmethod
    def spread(cls, function: Callable[..., Any], args: Sequence[Any]) -> Vector:
        size, *others = (len(arg) for arg in args if isinstance(arg, Vector))
        for other in others:
            if other != size:
                raise KernelCompileError(
                    f"Vectors of {size} and {other} components cannot be combined."
                )
        columns = [arg.components if isinstance(arg, Vector) else [arg] * size for arg in args]
        return Vector(*map(function, *columns))

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[Scalar]:
        return iter(self.components)

    def __bool__(self) -> bool:
        raise KernelCompileError("A vector is neither true nor false.\nUse any(...) or all(...).")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Vector(*self.components[index])
        position = checked_index(index, len(self), "the vector")
        if isinstance(position, int):
            return self.components[position]
        chosen = cast(0, self.dtype)
        for k, component in enumerate(self.components):
            chosen = select(position == k, component, chosen)
        return chosen

    def replaced(self, index: Any, value: Any) -> Vector:
        """A copy with `value` at `index`."""
        if not isinstance(value, Scalar) and isinstance(value, Numeric):
            raise KernelCompileError(f"A component must be a scalar, not {describe(value)}.")
        position, value = checked_index(index, len(self), "the vector"), cast(value, self.dtype)
        return Vector(*(select(position == k, value, old) for k, old in enumerate(self)))

    def sum(self) -> Any:
        """The sum of the components, accumulated in at least 32 bits."""
        return self._fold(Op.ADD, self._widened())

    def dot(self, other: Vector) -> Any:
        """The sum of the products with `other`, each computed in at least 32 bits."""
        if not isinstance(other, Vector):
            raise KernelCompileError(f"dot takes a vector, not {describe(other)}.")
        return self._fold(Op.ADD, self._widened() * other._widened())

    def min(self) -> Any:
        """The least component, or NaN if there is one."""
        return self._fold(Op.MIN, self)

    def max(self) -> Any:
        """The greatest component, or NaN if there is one."""
        return self._fold(Op.MAX, self)

    def __repr__(self) -> str:
        known = all(isinstance(component, Constant) for component in self)
        return f"{VectorType(self.dtype, len(self))}{self.components if known else ''}"

    def _widened(self) -> Any:
        dtype = self.dtype
        if dtype.bits >= 32:
            return self
        wide = f32 if dtype.is_float else i32 if dtype.is_bool else None
        return cast(self, wide or integer_type(32, dtype.is_signed))

    @staticmethod
    def _fold(op: Op, vector: Vector) -> Any:
        return reduce(lambda a, b: apply(op, a, b), vector.components)


def as_vector(value: Any) -> Any:
    """A sequence of numbers as NumPy would take it, element by element; anything else as it is."""
    if not isinstance(value, (tuple, list, range)):
        return value
    if not (0 < len(value) <= MAX_COMPONENTS and all(map(is_number, value))):
        raise KernelCompileError(
            f"This is {describe(value)}. To work element by element, it must hold 1 to "
            f"{MAX_COMPONENTS} numbers.\nUse np.array(...), a comprehension or a loop."
        )
    return Vector(*value)


def _flattened(parts: tuple[Any, ...]) -> list[Any]:
    components: list[Any] = []
    for part in map(as_number, parts):
        is_sequence = isinstance(part, (tuple, list)) or getattr(part, "is_sequence", False)
        components += part if is_sequence else [part]
    return components


def _check_size(size: int) -> None:
    if not 1 <= size <= MAX_COMPONENTS:
        raise KernelCompileError(f"A vector has 1 to {MAX_COMPONENTS} components, not {size}.")
