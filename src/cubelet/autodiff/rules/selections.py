"""The gradients of what picks elements: each cotangent goes back to where its element came from."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.sort.functions import argsort
from cubelet.array import DeviceArray
from cubelet.autodiff.rules.operands import evaluated, last_axis
from cubelet.autodiff.tape import Tape
from cubelet.constructors import zeros_like
from cubelet.kernel import kernel


def topk(tape: Tape, function: Callable[..., Any], x: Any, k: Any, axis: Any, *options: Any) -> Any:
    x = evaluated(tape, x)
    run = partial(function, x, k, axis, *options)
    return tape.call(run, None, partial(_put_back, axis), [x], reads_after=lambda both: both[1:])


def sort(
    tape: Tape, function: Callable[..., Any], name: str, x: Any, axis: Any, descending: bool
) -> Any:
    if name == "argsort":
        return indices(tape, function, name, x, axis, descending)
    x = evaluated(tape, x)
    run = partial(function, name, x, axis, descending)
    return tape.call(run, None, partial(_unsort, axis, descending), [x], [x])


def indices(tape: Tape, function: Callable[..., Any], *args: Any) -> Any:
    """For a function that gives integers. Its kernels may take floats apart as bits."""
    return tape.call(partial(function, *args))


def _unsort(
    axis: int | None, descending: bool, cotangent: DeviceArray, gradient: DeviceArray, x: Any
) -> None:
    order = argsort(x, axis, descending=descending)
    if axis is not None:
        return _put_back(axis, cotangent, gradient, order)
    flat = zeros_like(gradient, shape=gradient.size)
    _put_back(0, cotangent, flat, order)
    gradient += flat.reshape(gradient.shape)


def _put_back(
    axis: int, cotangent: DeviceArray, gradient: DeviceArray, indices: DeviceArray
) -> None:
    arrays = [last_axis(array, axis) for array in (cotangent, indices, gradient)]
    put_back.forall(arrays[0].shape)(*arrays)


@kernel
def put_back(cotangent: Any, indices: Any, gradient: Any) -> None:
    """No index repeats within a row, so this needs no atomics."""
    here = cb.grid_index()
    there = (*here[:-1], indices[here])
    gradient[there] = gradient[there] + cotangent[here]
