"""The operators of `DeviceArray`. Each is one launch of a ufunc."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, Self

import numpy as np

from cubelet.runtime.arguments.interop import ResidentArray
from cubelet.runtime.contract.watchers import WATCHERS, taping
from cubelet.runtime.forks import SETUP_LOCK


@functools.cache
def operators() -> ModuleType:
    """The ufuncs are built on `DeviceArray`, so they are loaded at their first use."""
    with SETUP_LOCK:
        return importlib.import_module("cubelet.algorithms.ufuncs.operators")


def apply_maths(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """What `cb.exp` and its like do on the host: see `language/host_arrays.py`."""
    return operators().apply_maths(function, operands)


class _UfuncsUnderGradients:
    """An `__array_ufunc__` that exists only while this thread is being differentiated.

    At other times NumPy, and each library that looks for the method, takes the array as plain data.
    """

    def __get__(self, array: Any, owner: type) -> Callable[..., Any]:
        if not (WATCHERS and taping()) or not (array is None or _carries_gradient(array)):
            raise AttributeError(f"{owner.__name__!r} object has no attribute '__array_ufunc__'")
        return _numpys_ufunc if array is None else functools.partial(_numpys_ufunc, array)


def _numpys_ufunc(array: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Compute on the device what would lose a gradient on the host, and leave the rest to NumPy."""
    is_plain_call = method == "__call__" and not options
    if is_plain_call and _stays_on_device(inputs) and operators().is_on_devices(ufunc):
        return operators().compute_with_numpy(ufunc, inputs)
    if any(isinstance(out, Arithmetic) for out in options.get("out", ())):
        raise TypeError(f"np.{ufunc.__name__} cannot write to a DeviceArray; assign to out[...]")

    def on_host(value: Any) -> Any:
        return np.asarray(value) if isinstance(value, Arithmetic) else value

    if method == "at" and isinstance(inputs[0], Arithmetic):
        raise TypeError(f"np.{ufunc.__name__}.at cannot write to a DeviceArray; use a kernel")
    return getattr(ufunc, method)(
        *map(on_host, inputs), **{name: on_host(value) for name, value in options.items()}
    )


def _carries_gradient(value: Any) -> bool:
    """An operator's function also runs with no tape, so its tape must not change what it does."""
    tape = taping() if WATCHERS else None
    return tape is not None and not tape.defers and tape.carries_gradient(value)


def _stays_on_device(operands: tuple[Any, ...]) -> bool:
    return any(map(_carries_gradient, operands)) and all(
        _is_operand(x) or type(x) is np.ndarray or isinstance(x, np.generic) for x in operands
    )


class _NoMethod:
    """Stands where NumPy's arrays have a method, and names the function to call instead.

    A `__getattr__` would slow the reading of every other attribute.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, array: Any, owner: type) -> NoReturn:
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute {self._name!r}; call cb.{self._name}(a)",
            name="",  # Or Python would suggest a similar name.
        )


class Arithmetic(ResidentArray):
    """Takes its own kind and Python's numbers as operands.

    It leaves NumPy's to NumPy, unless that would lose a gradient.
    """

    __slots__ = ()
    __array_ufunc__ = _UfuncsUnderGradients()
    __cubelet_elementwise__ = staticmethod(apply_maths)

    sum, prod, mean, var, std, min, max, argmin, argmax = (_NoMethod() for _ in range(9))
    any, all, cumsum, cumprod, argsort, clip = (_NoMethod() for _ in range(6))

    def __dir__(self) -> list[str]:
        absent = {name for name, member in vars(Arithmetic).items() if type(member) is _NoMethod}
        return [name for name in super().__dir__() if name not in absent]

    def __lt__(self, other: Any) -> Any:
        if isinstance(other, Arithmetic) or type(other) in (bool, int, float):
            raise TypeError(
                "'<', '>', min() and max() are not supported for a DeviceArray. Keep a computed "
                "value, such as a time step, as a 0-d array: use cb.minimum(a, b) or "
                "cb.maximum(a, b). For the test of a loop or an `if`, read a.item(), or under "
                "cb.grad cb.stop_gradient(a).item(); a value computed from that has no gradient"
            )
        return NotImplemented

    __le__ = __gt__ = __ge__ = __lt__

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
        result: Self = NotImplemented
        if _is_operand(other):
            result = operators().compute(ufunc, (self, other), self)
        elif _stays_on_device((self, other)):
            result = operators().compute_with_numpy(ufunc, (self, other), self)
        return result


def _is_operand(value: Any) -> bool:
    is_ours = isinstance(value, (Arithmetic, int, float, complex))
    return is_ours and not isinstance(value, np.generic)
