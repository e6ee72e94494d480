"""`apply`, the one function that computes with any operands, and `select`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from cubelet.dtypes import DType, bool_, f32, f64, u8
from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Form, Op, Value
from cubelet.language.constant_folding import fold
from cubelet.language.context import current, emitter, index_type
from cubelet.language.operands import by_component, dispatch_class
from cubelet.language.promotion import (
    WeakFloat,
    accumulator,
    dtype_for,
    holding,
)
from cubelet.language.scalar import (
    Constant,
    ExactInteger,
    IntegerPower,
    Scalar,
    StartingFloat,
    StartingInt,
    Weak,
    are_weak,
    cast,
    checked_cast,
    common_kind,
    has_data,
    is_literal,
    joined,
    kind_of,
    literal_integers,
    provisional_trial,
    require_whole,
    stays_exact,
    typed,
)

_KEEPS_INTEGERS = {Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT}
_ON_BOOLS = {Op.MIN: Op.AND, Op.MAX: Op.OR, Op.PLANE_MIN: Op.PLANE_ALL, Op.PLANE_MAX: Op.PLANE_ANY}
_SYMBOLS = {Op.AND: "&", Op.OR: "|", Op.XOR: "^", Op.NOT: "~", Op.SHL: "<<", Op.SHR: ">>"}


def apply(op: Op, *args: Any) -> Any:
    """Promote the operands to one type that `op` takes, and emit it."""
    if (cls := dispatch_class(args)) is not None:
        return cls.compute(op, args)
    kind = common_kind(args)
    if (
        any(type(arg) is IntegerPower for arg in args)
        and isinstance(kind, DType)
        and kind.is_integer
    ):
        if f32 not in op.types:
            args = tuple(map(require_whole, args))
        elif u8 in op.types or op in _KEEPS_INTEGERS:
            return _on_powers(lambda *row: apply(op, *row), args)
    if isinstance(kind, DType):
        if op.form is Form.TEST and kind.is_half and any(type(arg) is Weak for arg in args):
            kind = current().working_float
        if any(_accumulates(arg, kind) for arg in args):
            starts: list[int] = [arg for arg in args if isinstance(arg, StartingInt)]
            kind = holding(accumulator(kind), starts)
        if kind is bool_ and bool_ not in op.types:
            if op is Op.ABS:
                return args[0]
            op = _ON_BOOLS.get(op, op)
            if bool_ not in op.types and f32 in op.types and u8 in op.types:
                kind = u8 if op.form is Form.TEST else index_type()
    is_float = kind.is_float if isinstance(kind, DType) else kind is not int
    if not is_float:
        if op in _KEEPS_INTEGERS:
            return args[0]
        negative_power = op is Op.POW and isinstance(args[1], int) and args[1] < 0
        if negative_power or (f32 in op.types and u8 not in op.types):
            is_weak = are_weak(args) or (has_data(args) and current().has_weak_floats)
            kind = WeakFloat if is_weak and op in (Op.DIV, Op.POW) else float
    dtype = f64 if kind is WeakFloat else dtype_for(kind, literal_integers(args))
    computed = f32 if dtype.is_half else dtype
    if computed is bool_ and bool_ not in op.types:
        dtype = computed = index_type()
    if computed not in op.types:
        name = _SYMBOLS.get(op, op.name.lower())
        raise KernelCompileError(f"`{name}` is not defined on {dtype}.\nCast to an integer first.")

    def operand(arg: Any) -> Any:
        # Arithmetic on halves rounds only its result, but a comparison is between two halves.
        return cast(cast(arg, dtype) if op.form is Form.TEST else arg, computed)

    if op is Op.POW and is_literal(args[1]) and _multiplies(args[1], computed):
        result = _small_power(checked_cast(args[0], computed), args[1])
    else:
        result = emit(
            op, [operand(arg) if dtype.is_half else checked_cast(arg, dtype) for arg in args]
        )
    if op.form is Form.TEST or kind is WeakFloat:
        return result if op.form is Form.TEST else Weak(result.value)
    trial = None if isinstance(result, Constant) else provisional_trial(kind, args)
    if trial is not None:
        return Scalar(result.value, trial)
    if op is Op.POW and dtype.is_integer and _may_be_fraction(*args):
        return _power(result, *args)
    if not isinstance(result, Constant) and stays_exact(dtype, args):
        return ExactInteger(result.value, has_data(args))
    return cast(result, dtype)


def _may_be_fraction(base: Any, exponent: Any) -> bool:
    if is_literal(exponent) or not typed(exponent).dtype.is_signed:
        return False
    if not isinstance(exponent, Scalar) or isinstance(exponent, Constant):
        return int(exponent) < 0
    return not (is_literal(base) and abs(base) == 1)


def _power(result: Scalar, base: Any, exponent: Any) -> IntegerPower:
    base, exponent, real = typed(base), typed(exponent), current().working_float
    is_whole = (exponent >= 0) | (abs(base) == 1)
    # Rounding makes up for the error of `pow`, so that `10 ** -2` is 0.01 to the last bit.
    size = apply(Op.RINT, apply(Op.POW, cast(base, real), abs(cast(exponent, real))))
    fraction = select(exponent >= 0, size, 1 / size)
    return IntegerPower(result.value, is_whole, fraction, _is_negated(exponent.value), True)


def _is_negated(value: Value) -> bool:
    if isinstance(value, Const):
        return bool(value.value < 0)
    inst = value.source
    if inst is None or inst.op not in (Op.SUB, Op.MUL, Op.CAST):
        return inst is not None and inst.op is Op.NEG
    return _is_negated(inst.args[0])


def _on_powers(function: Callable[..., Scalar], args: Sequence[Any]) -> Scalar:
    """`function` of integers and powers: both as integers, and as the floats that they may be."""
    powers = [arg for arg in args if type(arg) is IntegerPower]
    result = function(*[Scalar(arg.value) if type(arg) is IntegerPower else arg for arg in args])
    real = function(
        *[cast(arg, arg.real.dtype) if type(arg) is IntegerPower else arg for arg in args]
    )
    flags = [power.is_whole for power in powers]
    if type(result) is IntegerPower:
        flags.append(result.is_whole)
    is_whole = functools.reduce(operator.and_, flags)
    if not result.dtype.is_integer:
        chosen: Scalar = select(is_whole, result, real)
        return chosen
    return IntegerPower(
        result.value, is_whole, real, any(power.is_negated for power in powers), False
    )


def _accumulates(operand: Any, other: DType) -> bool:
    """Whether this is a variable that starts as a literal, and will be too wide for `other`."""
    if isinstance(operand, Scalar) and operand.trial is not None:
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
    cls = dispatch_class([condition, a, b])
    if cls is not None and cls.is_sequence:
        return cls.spread(select, [condition, a, b])

    def one(condition: Any, a: Any, b: Any) -> Scalar:
        dtype, wrap = joined([a, b])
        if dtype.is_integer and IntegerPower in (type(a), type(b)):
            return _on_powers(functools.partial(one, condition), [a, b])
        condition, a, b = nonzero(condition), cast(a, dtype), cast(b, dtype)
        if isinstance(condition, Constant):
            chosen: Scalar = a if condition.known() else b
            return Weak(chosen.value) if wrap is Weak else chosen
        return wrap(emitter().op(Op.SELECT, condition.value, a.value, b.value))

    if cls is None:
        return one(condition, a, b)
    return by_component(functools.partial(one, nonzero(condition)), [a, b])
