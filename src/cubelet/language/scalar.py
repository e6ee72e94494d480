"""Scalars inside a kernel, and how each kind is cast. `arithmetic.py` computes with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubelet.dtypes import DType, as_dtype, bool_, f64, i64, u64
from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Op, Site, Value, const
from cubelet.language.context import active, concrete, current, emitter, index_type
from cubelet.language.operands import PYTHON_COMPLEX, Operand, dispatch_class, forward
from cubelet.language.promotion import (
    Kind,
    WeakFloat,
    dtype_for,
    holding,
    is_settled,
    promote,
    show,
)


class Numeric(Operand):
    """A scalar, a vector or a complex number: a value that nothing can change."""

    __slots__ = ()
    __hash__: Any = object.__hash__
    __eq__: Any = forward(Op.EQ)
    __ne__: Any = forward(Op.NE)

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def __cubelet_cast__(self, dtype: DType) -> Any:
        return cast(self, concrete(dtype))

    def astype(self, dtype: Any) -> Any:
        """This value, cast to `dtype`."""
        return cast(self, concrete(dtype))


class Scalar(Numeric):
    """A number that is known only at run time."""

    __slots__ = ("trial", "value")
    attributes = ("dtype", "astype", "real", "imag", "conjugate")

    def __init__(self, value: Value, trial: object | None = None) -> None:
        self.value = value
        self.trial = trial
        """Set on what started as a literal, while a loop is tried out to find its variables'
        types. For as long as that trial lasts, it promotes as a literal does."""

    @property
    def dtype(self) -> DType:
        return self.value.type

    @property
    def stored(self) -> Value:
        """The value that holds it, which is `value` unless that has to be rounded from it."""
        return self.value

    def description(self) -> str:
        return f"a value of type {self.dtype}"

    def conjugate(self) -> Scalar:
        return self

    def known(self) -> Any:
        """The value as a Python number."""
        raise KernelCompileError(
            f"A compile-time value is needed here, but this {self.dtype} is known only at run "
            "time.\nUse a literal, a global, or a parameter annotated cb.Comptime."
        )

    def __bool__(self) -> bool:
        return bool(self.known())

    def __index__(self) -> int:
        return self.known().__index__()  # type: ignore[no-any-return]

    def __int__(self) -> int:
        return int(self.known())

    def __float__(self) -> float:
        return float(self.known())

    def __hash__(self) -> int:
        return hash(self.known())

    def __format__(self, spec: str) -> str:
        return format(self.known(), spec)

    def __repr__(self) -> str:
        return str(self.known())


class Constant(Scalar):
    """A number that has an element type and is known at compile time, such as `cb.f32(0)`."""

    __slots__ = ()
    value: Const

    def known(self) -> Any:
        return self.value.value


class RoundedInteger(Scalar):
    """The integer that `math.floor` or `round` gives. As a float it is `real`, at any size."""

    __slots__ = ("real",)

    def __init__(self, real: Scalar) -> None:
        super().__init__(cast(real, index_type()).value)
        self.real = real


class Weak(Scalar):
    """A float of Python's, such as an argument. It keeps 64 bits until it meets a typed value.

    To whatever does not ask for `stored`, it is a value of the working float.
    """

    __slots__ = ("_rounded", "_stored")

    def __init__(self, stored: Value, rounded: Value | None = None) -> None:
        self._stored, self._rounded, self.trial = stored, rounded, None

    @property
    def stored(self) -> Value:
        return self._stored

    @property
    def dtype(self) -> DType:
        return current().working_float

    @property
    def value(self) -> Value:  # type: ignore[override]
        return self._rounded or emitter().cast(self._stored, self.dtype)


class ExactInteger(Scalar):
    """An integer that meets Python's floats in 64 bits: an `int` argument, or 64-bit data."""

    __slots__ = ("is_data",)

    def __init__(self, value: Value, is_data: bool) -> None:
        super().__init__(value)
        self.is_data = is_data


class IntegerPower(Scalar):
    """An integer to a run-time power, or arithmetic on one. Unless `is_whole`, it is `real`."""

    __slots__ = ("is_negated", "is_whole", "real", "truncates")

    def __init__(
        self, value: Value, is_whole: Scalar, real: Scalar, is_negated: bool, truncates: bool
    ) -> None:
        super().__init__(value)
        self.is_whole, self.real = is_whole, real
        self.is_negated = is_negated
        """The exponent was written with a minus sign, so it is surely meant to be a fraction."""
        self.truncates = truncates
        """`value` is always `int(real)`."""


class StartingInt(int):
    """The literal that `s` holds in `s = s + x`: it meets `x` in the type that `s` will take."""


class StartingFloat(float):
    """As `StartingInt`."""


_STARTING: dict[type, type] = {int: StartingInt, float: StartingFloat}


def starting(value: Any) -> Any:
    """`value`, marked as the start of an accumulation if it is a literal."""
    return _STARTING[type(value)](value) if type(value) in _STARTING else value


def is_literal(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, np.generic)


def is_number(value: Any) -> bool:
    """Whether `value` is a scalar, at compile time or at run time."""
    if isinstance(value, (Scalar, int, float)):
        return True
    return isinstance(value, np.generic) and value.dtype.kind in "biufV" and not value.dtype.names


def is_untyped(value: Any) -> bool:
    """Whether `value` is a number that has no element type yet, as a literal has none."""
    return is_number(value) and not isinstance(kind_of(value), DType)


def is_numeric(value: Any) -> bool:
    return isinstance(value, (Numeric, *PYTHON_COMPLEX)) or is_number(value)


def describe(value: Any) -> str:
    """What `value` is, for a message."""
    if isinstance(value, Operand):
        return value.description()
    if value is None:
        return "None"
    if isinstance(value, (tuple, list)):
        return f"a {type(value).__name__} of {len(value)}"
    name = getattr(type(value), "stands_for", type(value)).__name__
    return f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"


def as_element(value: Value) -> Scalar:
    """What was loaded from an array, or passed as a NumPy scalar."""
    return ExactInteger(value, True) if value.type is i64 or value.type is u64 else Scalar(value)


def _is_weakly_typed(value: Any) -> bool:
    """Whether it has no type that would decide the width of a float."""
    if isinstance(value, RoundedInteger):
        return type(value.real) is Weak
    return (
        type(value) is ExactInteger or not isinstance(kind_of(value), DType) or type(value) is bool
    )


def are_weak(values: Sequence[Any]) -> bool:
    is_at_run_time = any(
        isinstance(value, (Weak, ExactInteger, RoundedInteger)) for value in values
    )
    return is_at_run_time and current().has_weak_floats and all(map(_is_weakly_typed, values))


def kind_of(value: Any) -> Kind:
    if isinstance(value, Scalar):
        if type(value) is Weak:
            return WeakFloat
        if value.trial is not None and value.trial is current().trial:
            return float if value.value.type.is_float else int
        return value.value.type
    if not is_number(value):
        raise KernelCompileError(f"A real number is needed here, but this is {describe(value)}.")
    if isinstance(value, np.generic):
        return as_dtype(value.dtype)
    return bool_ if isinstance(value, bool) else int if isinstance(value, int) else float


def common_kind(values: Sequence[Any]) -> Kind:
    kinds = [kind_of(value) for value in values]
    kind = kinds[0]
    for other in kinds[1:]:
        kind = promote(kind, other)
    if kind is float:  # A float literal met an integer, and may meet a typed float yet.
        untyped = WeakFloat if are_weak(values) else float
        return next((k for k in kinds if isinstance(k, DType) and k.is_float), untyped)
    return kind


def literal_integers(values: Sequence[Any]) -> list[int]:
    return [int(value) for value in values if isinstance(value, int)]


def common_type(values: Sequence[Any]) -> tuple[DType, object | None]:
    """The type that holds each of `values`, and the trial in which it is provisional, if any."""
    kind, integers = common_kind(values), literal_integers(values)
    return dtype_for(holding(kind, integers), integers), provisional_trial(kind, values)


def joined(values: Sequence[Any]) -> tuple[DType, Callable[[Value], Scalar]]:
    """The type to choose among `values` in, and what makes a scalar of the choice."""
    if common_kind(values) is WeakFloat:
        return f64, Weak
    dtype, trial = common_type(values)
    if trial is None and stays_exact(dtype, values):
        return dtype, lambda value: ExactInteger(value, has_data(values))
    return dtype, lambda value: Scalar(value, trial)


def stays_exact(dtype: DType, values: Sequence[Any]) -> bool:
    """Whether a result of this type, made from `values`, is `ExactInteger`."""
    return dtype.is_integer and (has_data(values) or are_weak(values))


def has_data(values: Sequence[Any]) -> bool:
    return any(type(value) is ExactInteger and value.is_data for value in values)


def provisional_trial(kind: Kind, values: Sequence[Any]) -> object | None:
    expansion = active()
    if expansion is None or expansion.trial is None or is_settled(kind):
        return None
    scalars = [value for value in values if isinstance(value, Scalar)]
    provisional = not scalars or any(scalar.trial is expansion.trial for scalar in scalars)
    return expansion.trial if provisional else None


def typed(value: Any) -> Any:
    """`value` as a scalar or a vector. A literal becomes an `isize` or the working float."""
    if isinstance(value, Operand) and type(value) is not Weak:
        return value
    if isinstance(value, PYTHON_COMPLEX):
        return cast(value, concrete(getattr(value, "dtype", complex)))
    return cast(value, common_type([value])[0])


def cast(value: Any, dtype: DType) -> Any:
    """A number, or each part of a vector or an array, converted to `dtype`."""
    if dtype.is_complex or not isinstance(value, (Scalar, int, float)):
        cls = dispatch_class([value, 0j] if dtype.is_complex else [value])
        if cls is not None:
            return cls.convert(value, dtype)
    if isinstance(value, Scalar):
        if type(value) is Weak:
            is_narrow = dtype.is_float and dtype is not f64
            return cast(Scalar(value.value if is_narrow else value.stored), dtype)
        if type(value) is IntegerPower:
            plain = cast(Scalar(value.value), dtype)
            if value.truncates and dtype.is_integer:
                return plain
            choices = plain.value, cast(value.real, dtype).value
            return Scalar(emitter().op(Op.SELECT, value.is_whole.value, *choices))
        if value.value.type is dtype:
            return value if value.trial is None else Scalar(value.value)
        if isinstance(value, RoundedInteger) and dtype.is_float:
            return cast(value.real, dtype)
        if not isinstance(value, Constant):
            return Scalar(emitter().op(Op.CAST, value.value, to=dtype))
        value = value.known()
    elif isinstance(value, np.generic) or not is_number(value):
        kind = kind_of(value)
        value = float(value) if isinstance(kind, DType) and kind.is_float else int(value)
    return Constant(const(dtype, value))


def checked_cast(value: Any, dtype: DType) -> Any:
    """As `cast`, but an integer literal has to fit."""
    if isinstance(value, int) and dtype.is_integer and not dtype.min <= value <= dtype.max:
        raise KernelCompileError(
            f"{show(value)} does not fit in {dtype}.\n"
            f"Cast the other operand to a wider type, or wrap the literal with cb.{dtype}(...)."
        )
    return cast(value, dtype)


def as_float(value: Any) -> Any:
    """What Python's `float` gives."""
    if isinstance(value, Scalar) and are_weak([value]):
        return Weak(cast(value, f64).value)
    return cast(value, promote(value.dtype.part, current().working_float))  # type: ignore[arg-type]


def require_whole(value: Any) -> Any:
    """`value`, where an integer is needed. A power that is a fraction is an error at run time."""
    if type(value) is not IntegerPower:
        return value
    builder = emitter()
    message = (
        "an integer to a negative power is a fraction, but an integer is needed here; "
        "make the base a float, as in 2.0 ** k"
    )
    site = builder.site(Site(builder.location, message))
    builder.effect(Op.ASSERT, value.is_whole.value, site=site)
    return Scalar(value.value)


def jump_argument(value: Any, dtype: DType) -> Value:
    """`value` as the argument of a jump."""
    scalar: Scalar = cast(require_whole(value) if dtype.is_integer else value, dtype)
    return scalar.value
