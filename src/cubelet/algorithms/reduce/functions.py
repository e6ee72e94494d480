"""The public reductions and scans.

Each takes NumPy's arguments and gives NumPy's result, as the kind of array that it was given. The
input may also be a `cb.map`. `strategy` is `None` for the heuristic, `"autotune"`, a routine's name
or a `ReduceBlueprint`. `where` is a mask of the elements that count, and `initial` is one
more element for each output. Functions with the same parameters are made by one factory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from cubelet.algorithms.reduce import calls
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.reduce.schedule import Strategy

Axes = int | tuple[int, ...] | None
_F = TypeVar("_F", bound=Callable[..., Any])


def _named(function: _F, name: str, doc: str) -> _F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


class _Total(Protocol):
    def __call__(
        self, a: Any, axis: Axes = None, dtype: Any = None, out: Any = None,
        keepdims: bool = False, initial: Any = None, where: Any = True,
        *, strategy: Strategy = None,
    ) -> Any: ...  # fmt: skip


def _total(name: str, doc: str) -> _Total:
    def function(
        a: Any, axis: Axes = None, dtype: Any = None, out: Any = None,
        keepdims: bool = False, initial: Any = None, where: Any = True,
        *, strategy: Strategy = None,
    ) -> Any:  # fmt: skip
        return calls.reduce(name, a, axis, dtype, out, keepdims, strategy, 0, initial, where)

    return _named(function, name, doc)


class _Average(Protocol):
    def __call__(
        self, a: Any, axis: Axes = None, dtype: Any = None, out: Any = None,
        keepdims: bool = False, *, where: Any = True, strategy: Strategy = None,
    ) -> Any: ...  # fmt: skip


def _average(name: str, doc: str) -> _Average:
    def function(
        a: Any, axis: Axes = None, dtype: Any = None, out: Any = None,
        keepdims: bool = False, *, where: Any = True, strategy: Strategy = None,
    ) -> Any:  # fmt: skip
        return calls.reduce(name, a, axis, dtype, out, keepdims, strategy, 0, None, where)

    return _named(function, name, doc)


class _Extreme(Protocol):
    def __call__(
        self, a: Any, axis: Axes = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True, *, strategy: Strategy = None,
    ) -> Any: ...  # fmt: skip


def _extreme(name: str, doc: str) -> _Extreme:
    def function(
        a: Any, axis: Axes = None, out: Any = None, keepdims: bool = False,
        initial: Any = None, where: Any = True, *, strategy: Strategy = None,
    ) -> Any:  # fmt: skip
        return calls.reduce(name, a, axis, None, out, keepdims, strategy, 0, initial, where)

    return _named(function, name, doc)


class _Maskable(Protocol):
    def __call__(
        self, a: Any, axis: Axes = None, out: Any = None,
        keepdims: bool = False, *, where: Any = True, strategy: Strategy = None,
    ) -> Any: ...  # fmt: skip


def _maskable(name: str, doc: str) -> _Maskable:
    def function(
        a: Any, axis: Axes = None, out: Any = None,
        keepdims: bool = False, *, where: Any = True, strategy: Strategy = None,
    ) -> Any:  # fmt: skip
        return calls.reduce(name, a, axis, None, out, keepdims, strategy, 0, None, where)

    return _named(function, name, doc)


class _Position(Protocol):
    def __call__(
        self, a: Any, axis: Axes = None, out: Any = None,
        keepdims: bool = False, *, strategy: Strategy = None,
    ) -> Any: ...  # fmt: skip


def _position(name: str, doc: str) -> _Position:
    def function(
        a: Any, axis: Axes = None, out: Any = None,
        keepdims: bool = False, *, strategy: Strategy = None,
    ) -> Any:  # fmt: skip
        return calls.reduce(name, a, axis, None, out, keepdims, strategy)

    return _named(function, name, doc)


class _Spread(Protocol):
    def __call__(
        self, a: Any, axis: Axes = None, dtype: Any = None, out: Any = None, ddof: float = 0,
        keepdims: bool = False, *, where: Any = True, strategy: Strategy = None,
    ) -> Any: ...  # fmt: skip


def _spread(name: str, doc: str) -> _Spread:
    def function(
        a: Any, axis: Axes = None, dtype: Any = None, out: Any = None, ddof: float = 0,
        keepdims: bool = False, *, where: Any = True, strategy: Strategy = None,
    ) -> Any:  # fmt: skip
        return calls.reduce(name, a, axis, dtype, out, keepdims, strategy, ddof, None, where)

    return _named(function, name, doc)


sum = _total("sum", "The sum. Integers are summed in 64 bits, and halves in `f32`.")
prod = _total("prod", "The product. It overflows only if the exact product does.")
nansum = _total("nansum", "The sum of the elements that are not NaN.")
mean = _average("mean", "The mean, or NaN of no elements.")
logsumexp = _average("logsumexp", "`log(sum(exp(a)))`, computed without overflow.")
nanmean = _average("nanmean", "The mean of the elements that are not NaN.")

min = _extreme("min", "The least element, or NaN if there is one.")
max = _extreme("max", "The greatest element, or NaN if there is one.")
max_abs = _maskable("max_abs", "The greatest magnitude. Of signed integers it is unsigned.")
nanmin = _extreme("nanmin", "The least element that is not NaN.")
nanmax = _extreme("nanmax", "The greatest element that is not NaN.")
any = _maskable("any", "Whether any element is not zero.")
all = _maskable("all", "Whether no element is zero.")
argmin = _position("argmin", "The index of the first NaN, or else of the first least element.")
argmax = _position("argmax", "The index of the first NaN, or else of the first greatest element.")
nanargmin = _position("nanargmin", "As `argmin`, skipping NaN. `ValueError` if a slice is all NaN.")
nanargmax = _position("nanargmax", "As `argmax`, skipping NaN. `ValueError` if a slice is all NaN.")

var = _spread("var", "The variance: the squared distances from the mean, over `count - ddof`.")
std = _spread("std", "The standard deviation: the square root of `var`.")
nanvar = _spread("nanvar", "The variance of the elements that are not NaN.")
nanstd = _spread("nanstd", "The standard deviation of the elements that are not NaN.")


def count_nonzero(
    a: Any, axis: Axes = None, *, keepdims: bool = False, strategy: Strategy = None
) -> Any:
    """How many elements are not zero."""
    return calls.reduce("count_nonzero", a, axis, None, None, keepdims, strategy)


def reduce(
    op: Reduction,
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    strategy: Strategy = None,
) -> Any:
    """Run a `Reduction` of your own. With `dtype`, elements are cast to it before `lift`."""
    if not isinstance(op, Reduction):
        raise TypeError(
            f"cb.reduce takes a cb.Reduction and then an array, not a {type(op).__name__}"
        )
    return calls.reduce(op, x, axis, dtype, out, keepdims, strategy, 0, None, where)


def topk(
    x: Any, k: int, axis: int = -1, largest: bool = True, *, strategy: Strategy = None
) -> tuple[Any, Any]:
    """The `k` greatest (or least) elements along an axis, best first, and their indices.

    NaN ranks above every number, and of equal elements the one with the lowest index comes first.
    """
    values, indices = calls.topk(x, k, axis, largest, strategy)
    return values, indices


def cumsum(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    strategy: Strategy = None,
) -> Any:
    """The running sum along an axis, or through the whole array in C order."""
    return calls.scan("sum", a, axis, dtype, out, strategy)


def cumprod(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    strategy: Strategy = None,
) -> Any:
    """The running product along an axis, or through the whole array in C order."""
    return calls.scan("prod", a, axis, dtype, out, strategy)


def cummin(a: Any, axis: int | None = None, out: Any = None, *, strategy: Strategy = None) -> Any:
    """The running minimum, which is NaN from the first NaN on."""
    return calls.scan("min", a, axis, None, out, strategy)


def cummax(a: Any, axis: int | None = None, out: Any = None, *, strategy: Strategy = None) -> Any:
    """The running maximum, which is NaN from the first NaN on."""
    return calls.scan("max", a, axis, None, out, strategy)
