"""Operations on the bits of a number."""

from __future__ import annotations

from typing import Any

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language.arithmetic import apply
from cubelet.language.context import concrete, emitter
from cubelet.language.operands import by_component
from cubelet.language.scalar import Scalar, typed


def convert(op: Op, value: Any, to: DType) -> Any:
    return by_component(lambda x: Scalar(emitter().op(op, x.value, to=to)), [typed(value)])


def bitcast(value: Any, dtype: Any) -> Any:
    """The value of type `dtype` that has the bits of `value`. The widths must match."""
    value, to = typed(value), concrete(dtype)
    if value.dtype is to:
        return value
    if value.dtype.bits != to.bits or {value.dtype.kind, to.kind} - set("iuf"):
        raise KernelCompileError(
            f"bitcast takes two number types of one width, not {value.dtype} and {to}.\n"
            "Cast the value first, as in cb.bitcast(cb.u32(v), cb.f32)."
        )
    return convert(Op.BITCAST, value, to)


def popcount(x: Any) -> Any:
    """How many bits of the integer `x` are set."""
    return apply(Op.POPCOUNT, x)


def leading_zeros(x: Any) -> Any:
    """How many zero bits lie above the highest set bit of `x`; its width if it is 0."""
    return apply(Op.LEADING_ZEROS, x)


def trailing_zeros(x: Any) -> Any:
    """How many zero bits lie below the lowest set bit of `x`; its width if it is 0."""
    return apply(Op.TRAILING_ZEROS, x)


def mul_hi(a: Any, b: Any) -> Any:
    """The high half of the double-width product of two integers."""
    return apply(Op.MUL_HI, a, b)
