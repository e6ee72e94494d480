"""The operators of `DeviceArray`. Each is one launch of a ufunc."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any, Self

import numpy as np

from cubelet.runtime.arguments.interop import ResidentArray
from cubelet.runtime.forks import SETUP_LOCK


@functools.cache
def operators() -> ModuleType:
    """The ufuncs are built on `DeviceArray`, so they are loaded at their first use."""
    with SETUP_LOCK:
        return importlib.import_module("cubelet.algorithms.ufuncs.operators")


class Arithmetic(ResidentArray):
    """Takes its own kind and Python's numbers as operands, and leaves NumPy's to NumPy."""

    __slots__ = ()

    def __add__(self, other: Any) -> Self:
        return self._forward(np.add, other)

    def __radd__(self, other: Any) -> Self:
        return self._reflected(np.add, other)

    def __iadd__(self, other: Any) -> Self:
        return self._in_place(np.add, other)

    def __sub__(self, other: Any) -> Self:
        return self._forward(np.subtract, other)

    def __rsub__(self, other: Any) -> Self:
        return self._reflected(np.subtract, other)

    def __isub__(self, other: Any) -> Self:
        return self._in_place(np.subtract, other)

    def __mul__(self, other: Any) -> Self:
        return self._forward(np.multiply, other)

    def __rmul__(self, other: Any) -> Self:
        return self._reflected(np.multiply, other)

    def __imul__(self, other: Any) -> Self:
        return self._in_place(np.multiply, other)

    def __truediv__(self, other: Any) -> Self:
        return self._forward(np.divide, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._reflected(np.divide, other)

    def __itruediv__(self, other: Any) -> Self:
        return self._in_place(np.divide, other)

    def __floordiv__(self, other: Any) -> Self:
        return self._forward(np.floor_divide, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self._reflected(np.floor_divide, other)

    def __ifloordiv__(self, other: Any) -> Self:
        return self._in_place(np.floor_divide, other)

    def __mod__(self, other: Any) -> Self:
        return self._forward(np.remainder, other)

    def __rmod__(self, other: Any) -> Self:
        return self._reflected(np.remainder, other)

    def __imod__(self, other: Any) -> Self:
        return self._in_place(np.remainder, other)

    def __pow__(self, other: Any) -> Self:
        return self._forward(np.power, other)

    def __rpow__(self, other: Any) -> Self:
        return self._reflected(np.power, other)

    def __ipow__(self, other: Any) -> Self:
        return self._in_place(np.power, other)

    def __matmul__(self, other: Any) -> Self:
        return self._forward(np.matmul, other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._reflected(np.matmul, other)

    def __imatmul__(self, other: Any) -> Self:
        return self._in_place(np.matmul, other)

    def __neg__(self) -> Self:
        return operators().compute(np.negative, (self,))  # type: ignore[no-any-return]

    def __abs__(self) -> Self:
        return operators().compute(np.absolute, (self,))  # type: ignore[no-any-return]

    def _forward(self, ufunc: np.ufunc, other: Any) -> Self:
        result: Self = (
            operators().compute(ufunc, (self, other)) if _is_operand(other) else NotImplemented
        )
        return result

    def _reflected(self, ufunc: np.ufunc, other: Any) -> Self:
        result: Self = (
            operators().compute(ufunc, (other, self)) if _is_operand(other) else NotImplemented
        )
        return result

    def _in_place(self, ufunc: np.ufunc, other: Any) -> Self:
        result: Self = (
            operators().compute(ufunc, (self, other), self)
            if _is_operand(other)
            else NotImplemented
        )
        return result


def _is_operand(value: Any) -> bool:
    is_ours = isinstance(value, (Arithmetic, int, float, complex))
    return is_ours and not isinstance(value, np.generic)
