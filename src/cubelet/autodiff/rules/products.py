"""The gradient of a matrix product: two more products, with an operand transposed in each."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cubelet import reductions
from cubelet.algorithms.matmul.function import product
from cubelet.array import DeviceArray
from cubelet.autodiff.rules.operands import constant, evaluated
from cubelet.autodiff.tape import Tape


def matmul(tape: Tape, function: Callable[..., Any], a: Any, b: Any, out: Any, dtype: Any) -> Any:
    a, b = evaluated(tape, a), evaluated(tape, b)
    # Each operand's gradient reads only the other.
    reads = [constant(other, x) for x, other in ((a, b), (b, a)) if tape.active_region(x)]
    return tape.call(partial(function, a, b, out, dtype), out, _pull, [a, b], reads)


def _pull(
    cotangent: DeviceArray, by_a: DeviceArray | None, by_b: DeviceArray | None, *saved: DeviceArray
) -> None:
    # An operand that was not saved has its gradient's shape, and only its shape is used.
    a: Any = by_a if by_b is None else saved[-1]
    b: Any = by_b if by_a is None else saved[0]
    if b.ndim == 1:
        cotangent, b, by_b = cotangent[..., None], b[:, None], _indexed(by_b, (..., None))
    if a.ndim == 1:
        cotangent, a, by_a = cotangent[..., None, :], a[None], _indexed(by_a, None)
    if not cotangent.size or not a.shape[-1]:
        return
    if by_a is not None:
        _add_product(by_a, cotangent, _transposed(b))
    if by_b is not None:
        # A batch is more rows of one product, unless `a` was broadcast to fill a larger `out`.
        if b.ndim == 2 and a.shape[:-1] == cotangent.shape[:-1]:
            a, cotangent = (x.reshape(-1, x.shape[-1]) for x in (a, cotangent))
        _add_product(by_b, _transposed(a), cotangent)


def _indexed(array: DeviceArray | None, index: Any) -> DeviceArray | None:
    return None if array is None else array[index]


def _transposed(array: DeviceArray) -> DeviceArray:
    return array.transpose([*range(array.ndim - 2), -1, -2])


def _add_product(gradient: DeviceArray, a: DeviceArray, b: DeviceArray) -> None:
    """Add `a @ b`, summed over the axes along which the operand was broadcast."""
    found = product(a, b, None, gradient.dtype)
    shape = (1,) * (found.ndim - gradient.ndim) + gradient.shape
    if repeated := tuple([axis for axis, n in enumerate(found.shape) if n != shape[axis]]):
        found = reductions.sum(found, repeated, keepdims=True)
    gradient += found.reshape(gradient.shape)
