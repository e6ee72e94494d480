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
    """The value of type `dtype` that has the bits of `value`.

    Parameters
    ----------
    value : number, Vector or array
        A literal is first made an `isize` or the working float.
    dtype : dtype
        An integer or float type.

    Raises
    ------
    KernelCompileError
        If the widths differ, or either type is `bool` or complex.

    Examples
    --------
    >>> @cb.kernel
    ... def as_float(x):
    ...     x[cb.ABSOLUTE_POS] = cb.bitcast(x[cb.ABSOLUTE_POS], cb.f32)
    >>> x = np.uint32([0x3F80_0000, 0x4120_0000])
    >>> as_float.forall(len(x))(x)
    >>> x.tolist()
    [1, 10]
    """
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
    """How many bits of the integer `x` are set.

    Parameters
    ----------
    x : integer, or Vector or array of integers
        A negative one counts in two's complement.

    Examples
    --------
    >>> @cb.kernel
    ... def count(x):
    ...     x[cb.ABSOLUTE_POS] = cb.popcount(x[cb.ABSOLUTE_POS])
    >>> x = np.uint32([0, 7, 256])
    >>> count.forall(len(x))(x)
    >>> x.tolist()
    [0, 3, 1]
    """
    return apply(Op.POPCOUNT, x)


def leading_zeros(x: Any) -> Any:
    """How many zero bits lie above the highest set bit of `x`; its width if it is 0.

    Parameters
    ----------
    x : integer, or Vector or array of integers
        The result has its type.

    Examples
    --------
    >>> @cb.kernel
    ... def count(x):
    ...     x[cb.ABSOLUTE_POS] = cb.leading_zeros(x[cb.ABSOLUTE_POS])
    >>> x = np.uint32([0, 7, 256])
    >>> count.forall(len(x))(x)
    >>> x.tolist()
    [32, 29, 23]
    """
    return apply(Op.LEADING_ZEROS, x)


def trailing_zeros(x: Any) -> Any:
    """How many zero bits lie below the lowest set bit of `x`; its width if it is 0.

    Parameters
    ----------
    x : integer, or Vector or array of integers
        The result has its type.

    Examples
    --------
    >>> @cb.kernel
    ... def count(x):
    ...     x[cb.ABSOLUTE_POS] = cb.trailing_zeros(x[cb.ABSOLUTE_POS])
    >>> x = np.uint32([0, 7, 256])
    >>> count.forall(len(x))(x)
    >>> x.tolist()
    [32, 0, 8]
    """
    return apply(Op.TRAILING_ZEROS, x)


def mul_hi(a: Any, b: Any) -> Any:
    """The high half of the double-width product of two integers.

    Parameters
    ----------
    a, b : integer, or Vector or array of integers
        They are promoted to one type, which the result has too.

    Examples
    --------
    >>> @cb.kernel
    ... def halve(x):
    ...     x[cb.ABSOLUTE_POS] = cb.mul_hi(x[cb.ABSOLUTE_POS], 2**31)
    >>> x = np.uint32([7, 256])
    >>> halve.forall(len(x))(x)
    >>> x.tolist()
    [3, 128]
    """
    return apply(Op.MUL_HI, a, b)
