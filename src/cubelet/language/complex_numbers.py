"""Complex numbers, as two floats. What takes more than a line is in `stdlib/complex_maths.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubelet.dtypes import DType, bool_, complex_type, f32
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language.arithmetic import apply
from cubelet.language.context import current
from cubelet.language.gradients import refuse_gradients
from cubelet.language.operands import PYTHON_COMPLEX, Compound, as_number, dispatch_class
from cubelet.language.promotion import promote
from cubelet.language.scalar import (
    Constant,
    Numeric,
    Scalar,
    Weak,
    cast,
    common_type,
    describe,
    is_literal,
    is_number,
    joined,
)

RULES: dict[Op, Callable[..., Any]] = {}
"""The operations that `stdlib` defines. Each takes operands of one complex type."""

_BY_PART = {Op.ADD, Op.SUB, Op.NEG, Op.RINT}
_BY_PART |= {Op.PLANE_SUM, Op.PLANE_INCLUSIVE_SUM, Op.PLANE_EXCLUSIVE_SUM}
_TESTS = {Op.EQ: Op.AND, Op.NE: Op.OR, Op.IS_FINITE: Op.AND, Op.IS_NAN: Op.OR, Op.IS_INF: Op.OR}
_NO_GRADIENT = (
    "A gradient cannot go through a complex number.\nCompute with the real and imaginary parts, or "
    "pass the value through cb.stop_gradient if it is meant to be a constant."
)
_LONGEST_PRODUCT = 100
"""A whole power up to this is a product, as in Python."""


class Complex(Numeric, Compound):
    """A complex number in a kernel. Its parts promote as two floats would, literals included."""

    __slots__ = ("_parts",)
    precedence = 1
    attributes = ("real", "imag", "conjugate", "conj", "dtype", "astype")

    def __init__(self, real: Any, imag: Any) -> None:
        """Only `make_complex` should turn a real value into a part of one."""
        self._parts = real, imag

    @property
    def parts(self) -> tuple[Any, Any]:
        return _alike(*self._parts)

    @property
    def real(self) -> Any:
        return self.parts[0]

    @property
    def imag(self) -> Any:
        return self.parts[1]

    @property
    def dtype(self) -> DType:
        part = common_type([*self._parts, 0.0])[0]
        return complex_type(part)

    def conjugate(self) -> Any:
        real, imag = self.parts
        return make_complex(real, -imag)

    conj = conjugate

    def description(self) -> str:
        return "a complex number"

    def known(self) -> Any:
        """The value as a NumPy scalar, if both parts are constants."""
        return self.dtype.type(complex(*map(float, self.parts)))

    def __hash__(self) -> int:
        return hash(self.known())

    @property
    def form(self) -> tuple[Any, ...]:
        return (Complex,)

    def parts_of(self, value: Any) -> Sequence[Any] | None:
        if isinstance(value, Complex):
            return value._parts
        return split(value) if is_complex(value) or is_number(value) else None

    def rebuilt(self, parts: Sequence[Any]) -> Any:
        return complex(*parts) if all(map(is_literal, parts)) else Complex(*parts)

    def text(self) -> Sequence[Any]:
        return "(", self.real, (self.imag, "+"), "j)"

    @classmethod
    def spread(cls, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        pairs = [split(arg) for arg in args]
        return make_complex(*(function(*row) for row in zip(*pairs, strict=True)))

    @classmethod
    def convert(cls, value: Any, dtype: DType) -> Any:
        real, imag = split(value)
        if dtype.is_complex:
            return make_complex(cast(real, dtype.part), cast(imag, dtype.part))
        if dtype is bool_:
            return cast(real, dtype) | cast(imag, dtype)
        raise KernelCompileError(
            f"A complex number cannot become {dtype}.\nTake its `.real`, its `.imag` or `abs(...)`."
        )

    @classmethod
    def compute(cls, op: Op, args: Sequence[Any]) -> Any:
        if not any(isinstance(arg, Numeric) for arg in args):
            args = [cast(arg, element_type(args)) for arg in args]
        rows = list(zip(*map(split, args), strict=True))
        if op in _BY_PART:
            return make_complex(*(apply(op, *row) for row in rows))
        if op in _TESTS:
            return apply(_TESTS[op], *(apply(op, *row) for row in rows))
        if op is Op.ABS:
            return apply(Op.HYPOT, rows[0][0], rows[1][0])
        if op is Op.MUL:
            (a, c), (b, d) = rows
            return make_complex(a * c - b * d, a * d + b * c)
        if op is Op.DIV and is_number(args[1]):
            return make_complex(*(apply(op, part, args[1]) for part in split(args[0])))
        if op is Op.POW:
            return _power(*args)
        return _by_rule(op, args)


def is_complex(value: Any) -> bool:
    return isinstance(value, (Complex, *PYTHON_COMPLEX))


def split(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of any number."""
    value = as_number(value)
    if isinstance(value, Complex):
        return value.parts
    if isinstance(value, PYTHON_COMPLEX):
        return value.real, value.imag
    if not is_number(value):
        raise KernelCompileError(f"A number is needed here, but this is {describe(value)}.")
    return value, 0.0


def make_complex(real: Any, imag: Any) -> Any:
    """A complex number of two real ones.

    Every run-time value that becomes part of a complex number passes through here, so this is the
    place to refuse one that carries a gradient.
    """
    if is_literal(real) and is_literal(imag):
        return complex(real, imag)
    refuse_gradients([real, imag], _NO_GRADIENT)
    return Complex(*_alike(real, imag))


def _alike(real: Any, imag: Any) -> tuple[Any, Any]:
    """Both as floats of one kind, of at least 32 bits."""
    dtype, wrap = joined([real, imag, 0.0])
    dtype = f32 if dtype.is_half else dtype

    def part(value: Any) -> Any:
        if wrap is Weak and type(value) is Weak:
            return value
        made: Scalar = cast(value, dtype)
        result = wrap(made.value)
        return made if type(made) is Constant and type(result) is Scalar else result

    return part(real), part(imag)


def element_type(values: Sequence[Any]) -> DType:
    """The type of an array that holds these numbers, real or complex."""
    if dispatch_class(values) is not Complex:
        return common_type(values)[0]
    parts = [part for v in values for part in (v._parts if isinstance(v, Complex) else split(v))]
    return complex_type(common_type([*parts, 0.0])[0])


def promote_types(a: DType, b: DType) -> DType:
    found = promote(a.part, b.part)
    assert isinstance(found, DType)
    return complex_type(found) if a.is_complex or b.is_complex else found


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, (Constant, np.integer, np.floating)):
        base = cast(base, element_type([base, exponent]))
        exponent = exponent.known() if isinstance(exponent, Constant) else exponent.item()
    if is_literal(exponent) and exponent == 0.5:
        return _by_rule(Op.SQRT, [base])
    if is_literal(exponent) and exponent in range(-_LONGEST_PRODUCT, _LONGEST_PRODUCT + 1):
        return _product(base, int(exponent))
    return _by_rule(Op.POW, [base, exponent])


def _product(base: Any, power: int) -> Any:
    if power <= 0:
        return 1 / _product(base, -power) if power else cast(1, element_type([base]))
    if power == 1:
        return base
    half = _product(base, power // 2)
    return half * half * base if power % 2 else half * half


def _by_rule(op: Op, args: Sequence[Any]) -> Any:
    call = current().call
    if op not in RULES or call is None:
        raise KernelCompileError(
            f"`{op.name.lower()}` is not defined on complex numbers in a kernel.\n"
            "Apply it to `.real`, `.imag` or `abs(...)`."
        )
    dtype = element_type(args)
    return call(RULES[op], [cast(arg, dtype) for arg in args], {})
