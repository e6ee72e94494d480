"""What operators apply to, and the one protocol for values with parts.

The IR is scalar, so vectors, complex numbers and arrays exist only here. Each kind says how a
function of scalars spreads over it, and how it is taken apart and rebuilt where paths meet.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from cubelet.dtypes import DType
from cubelet.ir import Op

PYTHON_COMPLEX = (complex, np.complexfloating)


def _apply(op: Op, *args: Any) -> Any:
    from cubelet.language.arithmetic import apply  # It is built on this module.

    return apply(op, *args)


def forward(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: _apply(op, self, other) if is_operand(other) else NotImplemented


def _pair(op: Op) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    def reflected(self: Any, other: Any) -> Any:
        return _apply(op, other, self) if is_operand(other) else NotImplemented

    return forward(op), reflected


class Operand:
    """A value of the kernel's that has arithmetic. Each operator emits IR."""

    __slots__ = ()
    __array_ufunc__ = None  # So that NumPy's scalars leave `np.float32(2) * v` to `__rmul__`.
    precedence: ClassVar[int] = 0
    """Among the operands of one operation, the highest decides how it is done. A scalar has 0."""
    is_sequence: ClassVar[bool] = False
    """Its parts are items that can be indexed, and each may have a condition of its own."""
    attributes: ClassVar[tuple[str, ...]] = ()
    """Those that a kernel may read."""

    @property
    def dtype(self) -> Any:
        """The type of a number, or of each element."""
        raise NotImplementedError

    @classmethod
    def spread(cls, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """`function` of each part of `args`, where a value with fewer parts is repeated."""
        return function(*args)

    @classmethod
    def compute(cls, op: Op, args: Sequence[Any]) -> Any:
        return cls.spread(partial(_apply, op), args)

    @classmethod
    def convert(cls, value: Any, dtype: DType) -> Any:
        """`value` cast to `dtype`."""
        from cubelet.language.scalar import cast  # It is built on this module.

        return cls.spread(lambda part: cast(part, dtype), [value])

    def description(self) -> str:
        """What it is, for a message."""
        raise NotImplementedError

    __add__, __radd__ = _pair(Op.ADD)
    __sub__, __rsub__ = _pair(Op.SUB)
    __mul__, __rmul__ = _pair(Op.MUL)
    __truediv__, __rtruediv__ = _pair(Op.DIV)
    __floordiv__, __rfloordiv__ = _pair(Op.FLOOR_DIV)
    __mod__, __rmod__ = _pair(Op.MOD)
    __pow__, __rpow__ = _pair(Op.POW)
    __and__, __rand__ = _pair(Op.AND)
    __or__, __ror__ = _pair(Op.OR)
    __xor__, __rxor__ = _pair(Op.XOR)
    __lshift__, __rlshift__ = _pair(Op.SHL)
    __rshift__, __rrshift__ = _pair(Op.SHR)
    __lt__, __le__, __gt__, __ge__ = map(forward, (Op.LT, Op.LE, Op.GT, Op.GE))

    def __neg__(self) -> Any:
        return _apply(Op.NEG, self)

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return _apply(Op.NOT, self)

    def __abs__(self) -> Any:
        return _apply(Op.ABS, self)


class Compound(Operand):
    """A value in registers with a fixed number of parts, each a number or another such value."""

    __slots__ = ()
    is_mutable: ClassVar[bool] = False
    """Its aliases see a change to it. Otherwise it is a value, like a number."""

    @property
    def form(self) -> tuple[Any, ...]:
        """Two values of one form differ only in their scalars."""
        raise NotImplementedError

    def parts_of(self, value: Any) -> Sequence[Any] | None:
        """The parts that `value` has in this form, or `None` if it cannot take this form."""
        raise NotImplementedError

    def rebuilt(self, parts: Sequence[Any]) -> Any:
        """A value of this form with other parts. This emits nothing."""
        raise NotImplementedError

    def text(self) -> Sequence[Any]:
        """What `print` writes: strings, and values to print."""
        raise NotImplementedError


def is_operand(value: Any) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biufcV" and not value.dtype.names
    return isinstance(value, (Operand, int, float, complex))


def has_no_axes(value: Any) -> bool:
    return isinstance(value, Operand) and getattr(value, "ndim", None) == 0


def as_number(value: Any) -> Any:
    """The element of an array that has no axes, which is read now. Any other value stays."""
    return value[()] if has_no_axes(value) else value


def dispatch_class(args: Sequence[Any]) -> type[Operand] | None:
    """The class that carries out an operation on `args`, or `None` if they are all scalars."""
    found: type[Operand] | None = None
    for arg in args:
        cls = type(arg)
        if isinstance(arg, PYTHON_COMPLEX):
            from cubelet.language.complex_numbers import Complex  # It is built on this module.

            cls = Complex
        elif not isinstance(arg, Operand):
            continue
        if cls.precedence > (found.precedence if found else 0):
            found = cls
    return found


def by_component(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`function` of scalars, spread over whatever parts `args` have."""
    cls = dispatch_class(args)
    if cls is None:
        return function(*args)
    return cls.spread(lambda *row: by_component(function, row), args)
