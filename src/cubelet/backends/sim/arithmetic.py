"""The operations that look at one unit alone. They run with NumPy's float warnings off."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.backends.sim.fma import fma
from cubelet.backends.sim.lanes import Column
from cubelet.backends.sim.undefined import poison
from cubelet.dtypes import DType, bf16, i32
from cubelet.ir import Op
from cubelet.language.special import gamma, lgamma

Operation = Callable[..., Any]


def cast(x: Column, to: DType) -> Column:
    if x.dtype.kind not in "biu" and x.itemsize == 2:
        x = x.astype(np.float32)
    if to is bf16:
        x = x.astype(np.float32)
    if not (to.is_integer and x.dtype.kind == "f"):
        return x.astype(to.dtype)
    result = np.where(_fits(x, to), x, 0).astype(to.dtype)
    result[x >= float(to.max + 1)] = to.max
    result[x <= to.min] = to.min
    return result


def _fits(x: Column, to: DType) -> Any:
    # Both limits are 0 or a power of two, so every float type holds them exactly.
    return (np.trunc(x) >= float(to.min)) & (x < float(to.max + 1))


def _raw_cast(x: Column, to: DType) -> Column:
    return np.where(_fits(x, to), cast(x, to), poison(to.dtype))


def _widely(function: Operation) -> Operation:
    """`function`, computed in a wider type and then rounded."""

    def rounded(*args: Column) -> Any:
        wide = np.float64 if args[0].dtype == np.float32 else np.longdouble
        return function(*(arg.astype(wide) for arg in args)).astype(args[0].dtype)

    return rounded


def _by_item(function: Callable[[float], float]) -> Operation:
    return lambda x: np.array(list(map(function, x.tolist()))).astype(x.dtype)


_float_power = _widely(np.power)


def _power(base: Column, exponent: Column) -> Any:
    if base.dtype.kind == "f":
        # NumPy takes a shared exponent of 0.5 for a square root, which differs at -0.0 and -inf.
        return _float_power(*np.broadcast_arrays(base, exponent))
    negative = exponent < 0
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (abs(base) != 1), 0, power)


def _unsigned(x: Column) -> Column:
    return x.view(f"u{x.itemsize}")


def _popcount(x: Column) -> Any:
    return np.bitwise_count(_unsigned(x)).astype(x.dtype)


def _leading_zeros(x: Column) -> Any:
    smeared = _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return _popcount(~smeared).view(x.dtype)


def _mul_hi(a: Column, b: Column) -> Any:
    if a.itemsize < 8:
        wide = np.dtype(f"{a.dtype.kind}8")
        return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)
    low = 0xFFFF_FFFF
    a_high, a_low, b_high, b_low = a >> 32, a & low, b >> 32, b & low
    first = a_high * b_low + (_unsigned(a_low * b_low) >> 32).view(a.dtype)
    second = a_low * b_high + (first & low)
    return a_high * b_high + (first >> 32) + (second >> 32)


def _truncating(function: Operation) -> Operation:
    def divide(a: Column, b: Column) -> Column:
        overflows = (a == np.iinfo(a.dtype).min) & (b == -1)
        return np.where((b == 0) | overflows, poison(a.dtype), function(a, b))

    return divide


def _raw_shift(function: Operation) -> Operation:
    return lambda x, count: np.where(
        (count >= 0) & (count < 8 * x.itemsize), function(x, count), poison(x.dtype)
    )


CONVERSIONS: dict[Op, Callable[[Column, DType], Column]] = {
    Op.CAST: cast,
    Op.RAW_CAST: _raw_cast,
    Op.BITCAST: lambda x, to: x.view(to.dtype),
}

OPERATIONS: dict[Op, Operation] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.FLOOR_DIV: np.floor_divide,
    Op.MOD: np.remainder,
    Op.POW: _power,
    Op.NEG: np.negative,
    Op.ABS: np.absolute,
    Op.SIGN: np.sign,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.POPCOUNT: _popcount,
    Op.LEADING_ZEROS: _leading_zeros,
    Op.TRAILING_ZEROS: lambda x: _popcount(~x & (x - 1)),
    Op.MUL_HI: _mul_hi,
    Op.GCD: np.gcd,
    Op.ISQRT: lambda x: np.array([math.isqrt(max(n, 0)) for n in x.tolist()], x.dtype),
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.GT: np.greater,
    Op.GE: np.greater_equal,
    Op.IS_NAN: np.isnan,
    Op.IS_INF: np.isinf,
    Op.IS_FINITE: np.isfinite,
    Op.SELECT: np.where,
    Op.FMA: fma,
    Op.COPYSIGN: np.copysign,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.RINT: np.rint,
    Op.SQRT: np.sqrt,
    Op.RSQRT: _widely(lambda x: 1 / np.sqrt(x)),
    Op.CBRT: _widely(np.cbrt),
    Op.HYPOT: _widely(np.hypot),
    Op.EXP: _widely(np.exp),
    Op.EXP2: _widely(np.exp2),
    Op.EXPM1: _widely(np.expm1),
    Op.LOG: _widely(np.log),
    Op.LOG2: _widely(np.log2),
    Op.LOG10: _widely(np.log10),
    Op.LOG1P: _widely(np.log1p),
    Op.SIN: _widely(np.sin),
    Op.COS: _widely(np.cos),
    Op.TAN: _widely(np.tan),
    Op.ASIN: _widely(np.arcsin),
    Op.ACOS: _widely(np.arccos),
    Op.ATAN: _widely(np.arctan),
    Op.ATAN2: _widely(np.arctan2),
    Op.SINH: _widely(np.sinh),
    Op.COSH: _widely(np.cosh),
    Op.TANH: _widely(np.tanh),
    Op.ASINH: _widely(np.arcsinh),
    Op.ACOSH: _widely(np.arccosh),
    Op.ATANH: _widely(np.arctanh),
    Op.ERF: _by_item(math.erf),
    Op.ERFC: _by_item(math.erfc),
    Op.GAMMA: _by_item(gamma),
    Op.LGAMMA: _by_item(lgamma),
    Op.FMOD: np.fmod,
    Op.EXPONENT: lambda x: np.where(np.isfinite(x), np.frexp(x)[1], 0).astype(x.dtype),
    Op.LDEXP: lambda x, n: np.ldexp(x, cast(n, i32)),
    Op.NEXTAFTER: np.nextafter,
    # These give poison outside their domains, to expose a lowering that relies on one machine.
    Op.QUOT: _truncating(lambda a, b: (a - np.fmod(a, b)) // b),
    Op.REM: _truncating(np.fmod),
    Op.RAW_SHL: _raw_shift(np.left_shift),
    Op.RAW_SHR: _raw_shift(np.right_shift),
    Op.MUL_ADD: lambda a, b, c: a * b + c,
}
