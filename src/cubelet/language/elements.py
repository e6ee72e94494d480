"""Element layouts: how one element of an array lies in the scalars of its buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cubelet.dtypes import DType, bool_, complex_type, integer_type, u8
from cubelet.ir import Op
from cubelet.language.arithmetic import apply
from cubelet.language.bits import bitcast
from cubelet.language.complex_numbers import Complex, is_complex, split
from cubelet.language.scalar import Scalar, as_element, cast, checked_cast, is_number
from cubelet.language.vector import Vector


@dataclass(frozen=True)
class ElementLayout:
    """Each element is one scalar. A subclass has `width` of them, side by side."""

    width: int = 1

    @property
    def plural(self) -> str:
        return "scalars"

    def dtype(self, stored: DType) -> DType:
        """The array's element type, if its buffer holds `stored`."""
        return stored

    def value(self, scalars: Sequence[Scalar]) -> Any:
        """The element that was loaded as these."""
        return scalars[0]

    def parts(self, value: Any) -> Sequence[Any] | None:
        """The number that `value` has for each scalar, or `None` if it is no such element."""
        return [value] if is_number(value) or is_complex(value) else None

    def scalars(self, value: Any, stored: DType) -> Sequence[Scalar] | None:
        """What a store of `value` writes."""
        parts = self.parts(value)
        return parts and [checked_cast(part, stored) for part in parts]


SCALARS = ElementLayout()


@dataclass(frozen=True)
class Vectors(ElementLayout):
    @property
    def plural(self) -> str:
        return f"vectors of {self.width}"

    def value(self, scalars: Sequence[Scalar]) -> Any:
        return Vector(*scalars)

    def parts(self, value: Any) -> Sequence[Any] | None:
        if isinstance(value, Vector):
            return value.components if len(value) == self.width else None
        return [value] * self.width if is_number(value) else None


@dataclass(frozen=True)
class ComplexPairs(ElementLayout):
    width: int = 2

    @property
    def plural(self) -> str:
        return "complex numbers"

    def dtype(self, stored: DType) -> DType:
        return complex_type(stored)

    def value(self, scalars: Sequence[Scalar]) -> Any:
        return Complex(*scalars)

    def parts(self, value: Any) -> Sequence[Any] | None:
        return split(value) if is_number(value) or is_complex(value) else None


@dataclass(frozen=True, kw_only=True)
class Packed(ElementLayout):
    """A misaligned field of a record, which is moved byte by byte, the lowest first."""

    held: DType

    @property
    def plural(self) -> str:
        return "packed numbers"

    def dtype(self, stored: DType) -> DType:
        return self.held

    def value(self, scalars: Sequence[Scalar]) -> Any:
        part = self.held.part
        bits, numbers = integer_type(part.bits, False), []
        for start in range(0, self.width, part.itemsize):
            word = cast(0, bits)
            for k, byte in enumerate(scalars[start : start + part.itemsize]):
                word |= apply(Op.SHL, cast(byte, bits), 8 * k)
            numbers.append(as_element(bitcast(word, part).value))
        return Complex(*numbers) if self.held.is_complex else numbers[0]

    def scalars(self, value: Any, stored: DType) -> Sequence[Scalar] | None:
        if self.parts(value) is None:
            return None
        part, value = self.held.part, checked_cast(value, self.held)
        numbers = split(value) if self.held.is_complex else [value]
        words = [bitcast(number, integer_type(part.bits, False)) for number in numbers]
        return [cast(word >> 8 * k, u8) for word in words for k in range(part.itemsize)]


def layout_of(dtype: DType, vector_size: int | None = None) -> ElementLayout:
    """The layout of an aligned array. Its buffer holds `dtype.part`."""
    return Vectors(vector_size) if vector_size else ComplexPairs() if dtype.is_complex else SCALARS


def field_layout(dtype: DType, is_aligned: bool) -> tuple[DType, ElementLayout]:
    """What the buffer of a record's field holds, and its layout."""
    if is_aligned or dtype is bool_:
        return dtype.part, layout_of(dtype)
    return u8, Packed(dtype.itemsize, held=dtype)
