"""Scalars inside a kernel, and the one function, `apply`, that computes with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubelet.dtypes import DType, as_dtype, bool_, f32, u8
from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Form, Op, Value, const
from cubelet.language.context import active, concrete, current, emitter, index_type
from cubelet.language.folding import fold
from cubelet.language.promotion import Kind, accumulator, holding, promote, settle, show

_KEEPS_INTEGERS = {Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT}
_ON_BOOLS = {Op.MIN: Op.AND, Op.MAX: Op.OR, Op.PLANE_MIN: Op.PLANE_ALL, Op.PLANE_MAX: Op.PLANE_ANY}
_SYMBOLS = {Op.AND: "&", Op.OR: "|", Op.XOR: "^", Op.NOT: "~", Op.SHL: "<<", Op.SHR: ">>"}


def _forward(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: apply(op, self, other) if is_numeric(other) else NotImplemented


def _pair(op: Op) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    def reflected(self: Any, other: Any) -> Any:
        return apply(op, other, self) if is_numeric(other) else NotImplemented

    return _forward(op), reflected


class Numeric:
    """The operators that scalars and vectors share. Each emits IR."""

    __slots__ = ()
    __array_ufunc__ = None  # So that NumPy's scalars leave `np.float32(2) * v` to `__rmul__`.
    __hash__: Any = object.__hash__
    components: tuple[Scalar, ...] = ()
    """Empty for a scalar."""

    @property
    def dtype(self) -> DType:
        """The type of a scalar, or of each component."""
        return self.components[0].dtype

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
    __eq__: Any = _forward(Op.EQ)
    __ne__: Any = _forward(Op.NE)
    __lt__, __le__, __gt__, __ge__ = map(_forward, (Op.LT, Op.LE, Op.GT, Op.GE))

    def __neg__(self) -> Any:
        return apply(Op.NEG, self)

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return apply(Op.NOT, self)

    def __abs__(self) -> Any:
        return apply(Op.ABS, self)

    def __cubelet_cast__(self, dtype: DType) -> Any:
        return cast(self, concrete(dtype))

    def astype(self, dtype: Any) -> Any:
        """This value, cast to `dtype`."""
        return cast(self, concrete(dtype))


class Scalar(Numeric):
    """A number that is known only at run time."""

    __slots__ = ("probe", "value")

    def __init__(self, value: Value, probe: object | None = None) -> None:
        self.value = value
        self.probe = probe
        """Set on what started as a literal, while a loop is tried out to find its variables'
        types. For as long as that trial lasts, it promotes as a literal does."""

    @property
    def dtype(self) -> DType:
        return self.value.type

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


class Rounded(Scalar):
    """The integer that `math.floor` or `round` gives. As a float it is `real`, at any size."""

    __slots__ = ("real",)

    def __init__(self, real: Scalar) -> None:
        super().__init__(cast(real, index_type()).value)
        self.real = real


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
    return isinstance(value, np.generic) and value.dtype.kind in "biufV"


def is_numeric(value: Any) -> bool:
    return isinstance(value, Numeric) or is_number(value)


def describe(value: Any) -> str:
    """What `value` is, for a message."""
    if isinstance(value, Scalar):
        return f"a value of type {value.dtype}"
    if value is None:
        return "None"
    if isinstance(value, (tuple, list, Numeric)):
        return f"a {type(value).__name__} of {len(value)}"  # type: ignore[arg-type]
    name = type(value).__name__
    return f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"


def kind_of(value: Any) -> Kind:
    if isinstance(value, Scalar):
        if value.probe is not None and value.probe is current().probe:
            return float if value.value.type.is_float else int
        return value.value.type
    if not is_number(value):
        raise KernelCompileError(f"A number is needed here, but this is {describe(value)}.")
    if isinstance(value, np.generic):
        return as_dtype(value.dtype)
    return bool_ if isinstance(value, bool) else int if isinstance(value, int) else float


def common_kind(values: Sequence[Any]) -> Kind:
    kinds = [kind_of(value) for value in values]
    kind = kinds[0]
    for other in kinds[1:]:
        kind = promote(kind, other)
    if kind is float:  # A float literal met an integer, and may meet a typed float yet.
        return next((k for k in kinds if isinstance(k, DType) and k.is_float), float)
    return kind


def literal_integers(values: Sequence[Any]) -> list[int]:
    return [int(value) for value in values if isinstance(value, int)]


def common_type(values: Sequence[Any]) -> tuple[DType, object | None]:
    """The type that holds each of `values`, and the probe that it is provisional under."""
    kind, integers = common_kind(values), literal_integers(values)
    return settle(holding(kind, integers), integers), _probe(kind, values)


def _probe(kind: Kind, values: Sequence[Any]) -> object | None:
    expansion = active()
    if expansion is None or expansion.probe is None or isinstance(kind, DType):
        return None
    scalars = [value for value in values if isinstance(value, Scalar)]
    provisional = not scalars or any(scalar.probe is expansion.probe for scalar in scalars)
    return expansion.probe if provisional else None


def typed(value: Any) -> Any:
    """`value` as a scalar or a vector. A literal becomes an `isize` or the working float."""
    if isinstance(value, Numeric):
        return value
    return cast(value, common_type([value])[0])


def cast(value: Any, dtype: DType) -> Any:
    """A scalar, or a vector by component, converted to `dtype`."""
    if isinstance(value, Scalar):
        if value.value.type is dtype:
            return value if value.probe is None else Scalar(value.value)
        if isinstance(value, Rounded) and dtype.is_float:
            return cast(value.real, dtype)
        if not isinstance(value, Constant):
            return Scalar(emitter().op(Op.CAST, value.value, to=dtype))
        value = value.known()
    elif isinstance(value, Numeric):
        return by_component(lambda component: cast(component, dtype), [value])
    elif isinstance(value, np.generic) or not is_number(value):
        kind = kind_of(value)
        value = float(value) if isinstance(kind, DType) and kind.is_float else int(value)
    return Constant(const(dtype, value))


def adopt(value: Any, dtype: DType) -> Any:
    """As `cast`, but an integer literal has to fit."""
    if isinstance(value, int) and dtype.is_integer and not dtype.min <= value <= dtype.max:
        raise KernelCompileError(
            f"{show(value)} does not fit in {dtype}.\n"
            f"Cast the other operand to a wider type, or wrap the literal with cb.{dtype}(...)."
        )
    return cast(value, dtype)


def by_component(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`function` of scalars; or, if there are vectors, of each component, scalars broadcast."""
    vectors = [arg for arg in args if isinstance(arg, Numeric) and arg.components]
    if not vectors:
        return function(*args)
    size = len(vectors[0].components)
    for vector in vectors:
        if len(vector.components) != size:
            raise KernelCompileError(
                f"Vectors of {size} and {len(vector.components)} components cannot be combined."
            )
    columns = [getattr(arg, "components", ()) or (arg,) * size for arg in args]
    make: Any = type(vectors[0])
    return make(*map(function, *columns))


def apply(op: Op, *args: Any) -> Any:
    """Promote the operands to one type that `op` takes, and emit it."""
    for arg in args:
        if isinstance(arg, Numeric) and arg.components:
            return by_component(lambda *row: apply(op, *row), args)
    kind = common_kind(args)
    if isinstance(kind, DType):
        if any(_accumulates(arg, kind) for arg in args):
            starts: list[int] = [arg for arg in args if isinstance(arg, StartingInt)]
            kind = holding(accumulator(kind), starts)
        if kind is bool_ and bool_ not in op.types:
            if op is Op.ABS:
                return args[0]
            op = _ON_BOOLS.get(op, op)
            if bool_ not in op.types and f32 in op.types and u8 in op.types:
                kind = u8 if op.form is Form.TEST else index_type()
    is_float = kind is float or (isinstance(kind, DType) and kind.is_float)
    if not is_float:
        if op in _KEEPS_INTEGERS:
            return args[0]
        negative_power = op is Op.POW and isinstance(args[1], int) and args[1] < 0
        if negative_power or (f32 in op.types and u8 not in op.types):
            kind = float
    dtype = settle(kind, literal_integers(args))
    computed = f32 if dtype.is_half else dtype
    if computed is bool_ and bool_ not in op.types:
        dtype = computed = index_type()
    if computed not in op.types:
        name = _SYMBOLS.get(op, op.name.lower())
        raise KernelCompileError(f"`{name}` is not defined on {dtype}.\nCast to an integer first.")

    if op is Op.POW and is_literal(args[1]) and _multiplies(args[1], computed):
        result = _small_power(cast(adopt(args[0], dtype), computed), args[1])
    else:
        result = emit(op, [cast(adopt(arg, dtype), computed) for arg in args])
    if op.form is Form.TEST:
        return result
    probe = None if isinstance(result, Constant) else _probe(kind, args)
    return cast(result, dtype) if probe is None else Scalar(result.value, probe)


def _accumulates(operand: Any, other: DType) -> bool:
    """Whether this is a variable that starts as a literal, and will be too wide for `other`."""
    if isinstance(operand, Scalar) and operand.probe is not None:
        return kind_of(operand) is (float if other.is_float else int)
    return isinstance(operand, (StartingInt, StartingFloat))


def emit(op: Op, operands: Sequence[Scalar]) -> Scalar:
    """`op` on operands that have the right type already."""
    values: list[Any] = [operand.value for operand in operands]
    if all(isinstance(operand, Constant) for operand in operands):
        folded = fold(op, values)
        if folded is not None:
            return Constant(folded)
    return Scalar(emitter().op(op, *values))


def _multiplies(power: float, dtype: DType) -> bool:
    # Other constant powers of floats have special cases, and are left to `passes/powers.py`.
    return power in (range(-1, 9) if dtype.is_float else range(65))


def _small_power(base: Scalar, power: float) -> Scalar:
    if power <= 0:
        one: Scalar = cast(1, base.dtype)
        return emit(Op.DIV, [one, _small_power(base, -power)]) if power else one
    if power == 1:
        return base
    half = _small_power(base, power // 2)
    square = emit(Op.MUL, [half, half])
    return emit(Op.MUL, [square, base]) if power % 2 else square


def nonzero(value: Any) -> Any:
    """Whether a scalar, or each component of a vector, is true."""
    return cast(value, bool_)


def select(condition: Any, a: Any, b: Any) -> Any:
    """`a` where `condition` holds and `b` elsewhere, by component. Both have been computed."""

    def one(condition: Any, a: Any, b: Any) -> Scalar:
        dtype, probe = common_type([a, b])
        condition, a, b = nonzero(condition), cast(a, dtype), cast(b, dtype)
        if isinstance(condition, Constant):
            return a if condition.known() else b  # type: ignore[no-any-return]
        return Scalar(emitter().op(Op.SELECT, condition.value, a.value, b.value), probe)

    return by_component(one, [condition, a, b])
