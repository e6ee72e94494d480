"""Element types, shared by the host API, the language and the IR."""

from __future__ import annotations

import enum
from functools import cached_property
from typing import Any, Literal, Union

import numpy as np

KindLetter = Literal["b", "i", "u", "f", "c", "V"]
"""NumPy's letters for a bool, a signed and an unsigned integer, a float, a complex and a record."""


class DType:
    """An element type such as `cb.f32`. Calling one casts; NumPy accepts one as a dtype.

    There is one instance per type, so `is` compares two of them. `==` is as on NumPy's dtypes.

    Attributes
    ----------
    name : str
        Such as "f32".
    kind : str
        NumPy's letter for its kind.
    bits, itemsize : int
        The width in bits and in bytes.

    Examples
    --------
    >>> cb.u8(300), cb.i8(1e9), cb.i16.max
    (np.uint8(44), np.int8(127), 32767)
    >>> np.zeros(2, cb.f32).dtype == cb.f32
    True
    """

    def __init__(self, name: str, kind: KindLetter, bits: int, mantissa_bits: int = 0) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.itemsize = bits // 8
        self.mantissa_bits = mantissa_bits
        self.is_bool = kind == "b"
        self.is_float = kind == "f"
        self.is_integer = kind in ("i", "u")
        self.is_signed = kind == "i"
        self.is_half = kind == "f" and bits == 16
        self.is_complex = kind == "c"
        self.is_record = kind == "V"
        self.part: DType = self
        """The type of each part of a complex number, and for any other the type itself."""
        self.max: Any
        """The largest finite value."""
        self.min: Any
        """The smallest finite value."""
        if self.is_float:
            largest_exponent = 2 ** (bits - mantissa_bits - 2) - 1
            self.max = (2.0 - self.eps) * 2.0**largest_exponent
            self.min = -self.max
        elif self.is_bool:
            self.min, self.max = False, True
        elif self.is_integer:
            self.min = -(1 << (bits - 1)) if self.is_signed else 0
            self.max = self.min + (1 << bits) - 1

    @property
    def eps(self) -> float:
        """The gap between 1 and the next larger value of a float type."""
        if not self.part.is_float:
            raise AttributeError(f"{self.name} has no eps: only float types do")
        return 2.0**-self.part.mantissa_bits

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype that holds this type on the host."""
        if self is bf16:
            import ml_dtypes  # Slow to import, so it waits for the first bf16.

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(f"{self.kind}{self.itemsize}")

    @property
    def type(self) -> Any:
        """NumPy's scalar type, so that `x.dtype.type(0)` casts as it does there."""
        return self.dtype.type

    def wrap(self, number: int) -> int:
        """The value of this integer type that has the low bits of `number`."""
        return int((number - self.min) % (1 << self.bits) + self.min)

    def __call__(self, value: Any) -> Any:
        """Cast `value`: integers wrap; a float truncates and saturates, with NaN giving 0."""
        if hasattr(value, "__cubelet_cast__"):
            return value.__cubelet_cast__(self)
        if self.is_integer:
            if isinstance(value, (int, np.integer)):
                value = self.wrap(int(value))
            else:
                real = float(value)
                value = 0 if real != real else int(min(max(real, self.min), self.max))
        with np.errstate(over="ignore"):
            return self.dtype.type(value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        return isinstance(other, (np.dtype, type, str)) and bool(self.dtype == other)

    __hash__ = object.__hash__

    def __or__(self, other: Any) -> Any:
        return Union[self, other]  # noqa: UP007 - this is what makes `cb.f32 | None` work

    __ror__ = __or__

    def __reduce__(self) -> str:
        return "bool_" if self.is_bool else self.name

    def __repr__(self) -> str:
        return self.name


class RecordType(DType):
    """The element type of a record array. There is one instance for each of NumPy's dtypes."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(str(dtype), "V", 8 * dtype.itemsize)
        self.dtype = dtype

    def __reduce__(self) -> Any:
        return as_dtype, (self.dtype,)


bool_ = DType("bool", "b", 8)
i8 = DType("i8", "i", 8)
i16 = DType("i16", "i", 16)
i32 = DType("i32", "i", 32)
i64 = DType("i64", "i", 64)
u8 = DType("u8", "u", 8)
u16 = DType("u16", "u", 16)
u32 = DType("u32", "u", 32)
u64 = DType("u64", "u", 64)
f16 = DType("f16", "f", 16, 10)
bf16 = DType("bf16", "f", 16, 7)
f32 = DType("f32", "f", 32, 23)
f64 = DType("f64", "f", 64, 52)
c64 = DType("c64", "c", 64)
c128 = DType("c128", "c", 128)
c64.part, c128.part = f32, f64
# These two stand for the target's index width. `resolve` replaces them, so the IR never holds one.
isize = DType("isize", "i", 64)
usize = DType("usize", "u", 64)

ELEMENT_TYPES = (bool_, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64)
"""Those that the IR has. The front end spells out complex numbers and records in them."""
COMPLEX_TYPES = (c64, c128)
_INTEGERS = {(t.bits, t.is_signed): t for t in ELEMENT_TYPES if t.is_integer}
_FROM_NUMPY = {t.dtype: t for t in ELEMENT_TYPES + COMPLEX_TYPES if t is not bf16}


def integer_type(bits: int, signed: bool) -> DType:
    return _INTEGERS[bits, signed]


def complex_type(part: DType) -> DType:
    """The narrowest complex type whose parts hold this float type."""
    return c128 if part is f64 else c64


def resolve(dtype: DType, index_bits: int = 64) -> DType:
    """`dtype`, with `isize` and `usize` replaced by the integers of the given width."""
    if dtype is isize or dtype is usize:
        return integer_type(index_bits, dtype.is_signed)
    return dtype


def is_torch_dtype(value: Any) -> bool:
    return type(value).__name__ == "dtype" and type(value).__module__ == "torch"


def as_dtype(spec: Any) -> DType:
    """The element type that `spec` names: ours, PyTorch's, or any that `numpy.dtype` accepts."""
    if isinstance(spec, DType):
        return spec
    if is_torch_dtype(spec):
        name = str(spec).removeprefix("torch.")
        return bf16 if name == "bfloat16" else as_dtype(name)
    try:
        dtype = np.dtype(spec)
    except TypeError:
        package = type(spec).__module__.partition(".")[0]
        if package == "builtins":
            raise
        raise TypeError(
            f"{spec!r} is a {type(spec).__name__} from {package}, and not a data type; "
            "use NumPy's or Cubelet's, such as np.float64 or cb.f64"
        ) from None
    found = _FROM_NUMPY.get(dtype)
    if found is not None:
        return found
    if dtype.name == "bfloat16" and dtype.isnative:
        return bf16
    if dtype.names and dtype.itemsize and not dtype.hasobject:
        return _FROM_NUMPY.setdefault(dtype, RecordType(dtype))
    if not dtype.isnative:
        raise TypeError(
            f"dtype {dtype.str!r} has the wrong byte order for this machine; "
            "convert with x.astype(x.dtype.newbyteorder('='))"
        )
    if dtype.kind in "mM":
        raise TypeError(
            f'unsupported dtype {dtype}; pass x.view("i8"), which counts in that unit '
            "and has the least integer for NaT"
        )
    supported = ", ".join(t.name for t in ELEMENT_TYPES + COMPLEX_TYPES)
    raise TypeError(f"unsupported dtype {dtype}; the element types are {supported}")


class AddressType(enum.Enum):
    """The width of a launch's memory offsets. It changes speed, and never a result."""

    U32 = 32
    U64 = 64

    @property
    def limit(self) -> int:
        """The largest magnitude of a size, span, grid or `isize` argument. Offsets are signed."""
        return (1 << (self.value - 1)) - 1


class ExecutionMode(enum.Enum):
    """Whether a kernel checks its indices."""

    CHECKED = "checked"
    UNCHECKED = "unchecked"
