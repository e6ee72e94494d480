"""What the rules share."""

from __future__ import annotations

from typing import Any

from cubelet.algorithms.elementwise import Mapped, flatten
from cubelet.algorithms.ufuncs.ufunc import ufunc
from cubelet.array import DeviceArray, asarray
from cubelet.autodiff.tape import Tape
from cubelet.dtypes import as_dtype
from cubelet.frontend import func


def evaluated(tape: Tape, x: Any) -> Any:
    """An algorithm's input. A `cb.map` of active arrays is computed, by a kernel on the tape."""
    if type(x) is Mapped and any(tape.active_region(operand) for operand in flatten(x)[1]):
        return asarray(x)
    return x


def casts_to_integers(dtype: Any) -> bool:
    """Whether `dtype=` makes integers or bools of the elements, even if `out` holds floats."""
    return dtype is not None and as_dtype(dtype).kind in "biu"


def constant(value: Any, beside: DeviceArray) -> DeviceArray:
    """A constant operand, in whatever form an algorithm takes it, as an array to save."""
    return asarray(value, device=beside.client)


def last_axis(array: DeviceArray, axis: int) -> DeviceArray:
    """A view with that axis at the end."""
    axis %= array.ndim
    return array.transpose([*range(axis), *range(axis + 1, array.ndim), axis])


@func
def times(cotangent: Any, partial: Any) -> Any:
    """Their product, which is zero if either is, even where the other is infinite or NaN."""
    return cotangent * partial if cotangent != 0 and partial != 0 else cotangent.dtype(0)


@ufunc
def _plus_product(total: Any, cotangent: Any, partial: Any) -> Any:
    return total + times(cotangent, partial)


def add_product(total: DeviceArray, cotangent: DeviceArray, partial: DeviceArray) -> None:
    _plus_product(total, cotangent, partial, out=total)
