"""The gradients of the running sum, product and extrema. Each is a scan in the other direction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cubelet import reductions
from cubelet.algorithms.associative_scan import scan
from cubelet.algorithms.ufuncs.ufunc import ufunc
from cubelet.array import DeviceArray
from cubelet.autodiff.rules.operands import (
    add_product,
    casts_to_integers,
    evaluated,
    last_axis,
    times,
)
from cubelet.autodiff.tape import Tape
from cubelet.constructors import ones_like, zeros_like
from cubelet.frontend import func

_Rule = Callable[..., DeviceArray]
"""From the cotangent and the input, each with the scan's axis last, to the gradient."""


def cumulate(
    tape: Tape, function: Callable[..., Any], operation: str, x: Any, axis: Any, dtype: Any,
    out: Any, strategy: Any,
) -> Any:  # fmt: skip
    x = evaluated(tape, x)
    run = partial(function, operation, x, axis, dtype, out, strategy)
    if casts_to_integers(dtype):
        return tape.call(run, out)
    pull = partial(_pull, _RULES[operation], axis)
    return tape.call(run, out, pull, [x], [] if operation == "sum" else [x])


def _pull(rule: _Rule, axis: Any, cotangent: DeviceArray, gradient: DeviceArray, *x: Any) -> None:
    if not gradient.size:
        return
    arrays = [a.astype(gradient.dtype, copy=False) for a in (cotangent, *x)]
    if axis is None or not gradient.ndim:
        gradient += rule(*[a.reshape(-1) for a in arrays]).reshape(gradient.shape)
    else:
        gradient = last_axis(gradient, axis)
        gradient += rule(*[last_axis(a, axis) for a in arrays])


def _sum(cotangent: DeviceArray) -> DeviceArray:
    return reductions.cumsum(cotangent[..., ::-1], -1)[..., ::-1]  # type: ignore[no-any-return]


def _carried_back(cotangent: DeviceArray, factors: DeviceArray) -> DeviceArray:
    """`total[i] = cotangent[i] + factors[i + 1] * total[i + 1]`, along the last axis."""
    following = zeros_like(factors)
    following[..., :-1] = factors[..., 1:]
    _, total = scan(_compose, (following[..., ::-1], cotangent[..., ::-1]), -1)
    return total[..., ::-1]  # type: ignore[no-any-return]


@func
def _compose(first: Any, second: Any) -> Any:
    """Each is a function `factor * total + term`, as that pair."""
    return times(first[0], second[0]), times(first[1], second[0]) + second[1]


def _product(cotangent: DeviceArray, x: DeviceArray) -> DeviceArray:
    """It divides by nothing, so zeros need no care."""
    before, gradient = ones_like(x), zeros_like(x)
    reductions.cumprod(x[..., :-1], -1, out=before[..., 1:])
    add_product(gradient, _carried_back(cotangent, x), before)
    return gradient


@ufunc
def _is_same(a: Any, b: Any) -> Any:
    return a.dtype(a == b or (a != a and b != b))


def _extremum(running: Any, cotangent: DeviceArray, x: DeviceArray) -> DeviceArray:
    """Each element that sets a new best gets the cotangents from there until the next."""
    best, is_carried, gradient = running(x, -1), zeros_like(x), zeros_like(x)
    _is_same(best[..., 1:], best[..., :-1], out=is_carried[..., 1:])
    add_product(gradient, _carried_back(cotangent, is_carried), 1 - is_carried)
    return gradient


_RULES: dict[str, _Rule] = {
    "sum": _sum,
    "prod": _product,
    "min": partial(_extremum, reductions.cummin),
    "max": partial(_extremum, reductions.cummax),
}
