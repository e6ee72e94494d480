"""The operators of `DeviceArray`, with NumPy's result types, and the evaluation of a `cb.map`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubelet import language as cb
from cubelet.algorithms import containers
from cubelet.algorithms.elementwise import Mapped, flatten
from cubelet.algorithms.matmul.function import product
from cubelet.algorithms.memo import Memo
from cubelet.algorithms.promotion import result_type
from cubelet.algorithms.ufuncs.calls import Caller
from cubelet.algorithms.ufuncs.schedule import Options
from cubelet.array import DeviceArray, asarray
from cubelet.dtypes import DType, bool_, f32
from cubelet.frontend import func
from cubelet.frontend.calls import SUBSTITUTES


@dataclass(frozen=True, eq=False)
class _Operation:
    """Kernel code for one of NumPy's ufuncs, which computes in `computed` and gives `result`."""

    ufunc: np.ufunc
    computed: DType
    result: DType
    exponent: float | None = None
    """A power that is compiled in, which makes it a product or a root."""

    @func
    def __call__(self, *operands: Any) -> Any:
        values = [self.computed(x) for x in operands]
        if self.exponent is not None:
            return self.result(
                cb.sqrt(values[0]) if self.exponent == 0.5 else values[0] ** self.exponent
            )
        if self.ufunc is np.power and self.computed.is_signed:
            assert values[1] >= 0, "integers to negative integer powers are not allowed"
        return self.result(self.ufunc(*values))


_FIXED_EXPONENTS = (-1, 0.5, 2, 3)


@functools.lru_cache(maxsize=1024)
def _operation(
    ufunc: np.ufunc, types: tuple[DType | type, ...], has_f64: bool, exponent: float | None
) -> tuple[Caller, _Operation]:
    result = result_type(ufunc, types, has_f64)
    computed = types[0] if ufunc is np.absolute and isinstance(types[0], DType) else result
    operation = _Operation(ufunc, f32 if computed.is_half else computed, result, exponent)
    return Caller(Options(ufunc.__name__)), operation


def _type_of(operand: Any) -> DType | type:
    if isinstance(operand, DeviceArray):
        return operand._view.dtype
    if isinstance(operand, bool):
        return bool_
    return next(cls for cls in (int, float, complex) if isinstance(operand, cls))


def compute(ufunc: np.ufunc, operands: tuple[Any, ...], out: DeviceArray | None = None) -> Any:
    """`ufunc` of `DeviceArray`s and numbers, on their device."""
    first, last = operands[0], operands[-1]
    if ufunc is np.matmul:
        return product(first, last, out, None)
    has_f64 = (first if isinstance(first, DeviceArray) else last).client.target.has_f64
    types = tuple([_type_of(operand) for operand in operands])
    is_fixed = ufunc is np.power and type(last) in (int, float) and last in _FIXED_EXPONENTS
    caller, operation = _operation(ufunc, types, has_f64, last if is_fixed else None)
    if ufunc is np.power and type(last) is int and last < 0 and operation.result.is_signed:
        raise ValueError("Integers to negative integer powers are not allowed.")
    # A number takes its type on the host, where one that does not fit raises as NumPy's does.
    number = operation.computed.type
    operands = tuple([x if isinstance(x, DeviceArray) else number(x) for x in operands])
    return caller.call(operation, operands, out, None)


@functools.cache
def _caller_of(function: Callable[..., Any]) -> Caller:
    return Caller(Options(function.__name__))


def apply_maths(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """A maths function that kernels have, such as `cb.exp` or `np.exp`, as a ufunc."""
    return _caller_of(function).call(function, operands, None, None)


_OPERATORS = frozenset(
    {np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power}
    | {np.matmul, np.negative, np.absolute}
)
_COMPARISONS = frozenset(
    {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
)


def is_on_devices(ufunc: np.ufunc) -> bool:
    """Whether `compute_with_numpy` can do one of NumPy's ufuncs."""
    is_maths = id(ufunc) in SUBSTITUTES and ufunc.signature is None and ufunc not in _COMPARISONS
    return is_maths or ufunc in _OPERATORS


def compute_with_numpy(
    ufunc: np.ufunc, operands: tuple[Any, ...], out: DeviceArray | None = None
) -> Any:
    """`ufunc` on the device of its `DeviceArray`s, to which NumPy's operands are copied."""
    client = next(x for x in operands if isinstance(x, DeviceArray)).client

    def uploaded(x: Any) -> DeviceArray:
        dtype = x.dtype.newbyteorder("=")
        if dtype == np.float64 and not client.target.has_f64:
            dtype = np.float32
        return asarray(np.array(x, dtype), device=client)

    ours = tuple([uploaded(x) if isinstance(x, (np.ndarray, np.generic)) else x for x in operands])
    return compute(ufunc, ours, out) if ufunc in _OPERATORS else apply_maths(ufunc, ours)


_callers: Memo[Caller] = Memo(1024)
"""By the code of a map's outermost function. A key only keeps each list of dispatchers short."""


def evaluate(mapped: Mapped, dtype: DType | None) -> Any:
    """The elements of a `cb.map`, as an array of its operands' kind."""
    function, operands = flatten(mapped)
    key = id(getattr(mapped.function, "__code__", None))
    caller = _callers.get(key) or _callers.put(key, Caller(Options("map")))
    if (result := caller.repeat(function, tuple(operands), None, dtype)) is None:
        containers.check_operands("map", operands, mapped=True)  # A map pairs by position.
        result = caller.call_on_values(function, tuple(operands), None, dtype)
    if isinstance(result, tuple):
        raise TypeError("this cb.map gives a tuple; make its function a cb.ufunc, and call that")
    return result
