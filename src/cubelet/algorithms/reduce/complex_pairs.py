"""Complex numbers in reductions and scans, which read, accumulate and write them as two floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cubelet.algorithms.reduce import arithmetic
from cubelet.algorithms.reduce.reduction import HintedReduction, Hints
from cubelet.dtypes import DType, complex_type, f64
from cubelet.runtime import BufferView
from cubelet.runtime.memory.views import as_parts, subscript


def split_views(views: Sequence[BufferView]) -> list[BufferView]:
    """The views, with the real and then the imaginary parts in place of each complex one."""
    return [
        part
        for view in views
        for part in (
            [subscript(as_parts(view), (..., k)) for k in (0, 1)]
            if view.dtype.is_complex
            else [view]
        )
    ]


@dataclass(frozen=True)
class OnParts:
    """Kernel code that takes one value of each of `split_views`, and gives the element."""

    function: Callable[..., Any] | None
    are_complex: tuple[bool, ...]
    """For each input, whether it comes as two parts."""
    gives_parts: bool

    def __call__(self, *parts: Any) -> Any:
        values: tuple[Any, ...] = ()
        for is_complex in self.are_complex:
            values = (*values, complex(parts[0], parts[1]) if is_complex else parts[0])
            parts = parts[1 + is_complex :]
        element = values[0] if self.function is None else self.function(*values)
        if not self.gives_parts:
            return element
        number, *mask = element if isinstance(element, tuple) else (element,)
        return (number.real, number.imag, *mask)


def _add(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


def _mean(total: Any, count: Any) -> Any:
    return arithmetic.divide(total[0], count), arithmetic.divide(total[1], count)


def _scaled(z: Any, index: Any) -> Any:
    """The parts and an exponent that they share, as `arithmetic.scaled` gives for one float."""
    exponent = arithmetic.scaled(max(abs(z[0]), abs(z[1])), index)[1]
    factor = arithmetic.power_of_two(-exponent, z[0].dtype)
    return z[0] * factor, z[1] * factor, exponent


def _multiply(a: Any, b: Any) -> Any:
    real, imag, carry = _scaled((a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]), None)
    return real, imag, arithmetic.bounded_exponent(a[2] + b[2] + carry)


def _unscaled(z: Any, count: Any) -> Any:
    return arithmetic.unscaled((z[0], z[2]), count), arithmetic.unscaled((z[1], z[2]), count)


_PLAIN = Hints(reads_index=False)
REDUCTIONS = {
    "sum": HintedReduction((0, 0), _add, hints=_PLAIN),
    "cumsum": HintedReduction((-0.0, -0.0), _add, hints=_PLAIN),
    "mean": HintedReduction((0, 0), _add, finish=_mean, hints=arithmetic.AVERAGING),
    "prod": HintedReduction((1, 0, 0), _multiply, _scaled, _unscaled, Hints(False, unroll=2)),
}
_OF_TRUTH = ("any", "all", "count_nonzero")


def complex_result(name: str, element: Any, dtype: DType | None, out: DType | None) -> DType | None:
    """The complex type that an operation works in, if it does. What it cannot take is refused."""
    given = [*(element if isinstance(element, tuple) else [element]), dtype, out]
    types = [t for t in given if t is not None]
    if not any(t.is_complex for t in types) or (name in _OF_TRUTH and not (out and out.is_complex)):
        return None
    if name not in REDUCTIONS or isinstance(element, tuple):
        raise TypeError(
            f"{name} does not take complex numbers; only sum, mean, prod, cumsum and cumprod do. "
            "Reduce cb.map(abs, x), or the real and imaginary parts"
        )
    for what, wanted in (("dtype", dtype), ("out", out)):
        if wanted is not None and not wanted.is_complex:
            raise TypeError(f"the {name} is complex, but {what} is {wanted}")
    widest = max((t.part for t in types if t.part.is_float), key=lambda t: t is f64)
    return dtype or complex_type(widest)
