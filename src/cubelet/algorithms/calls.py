"""Run an algorithm on any kind of array, and give its results in that kind."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cubelet.algorithms import containers, graphs
from cubelet.algorithms.elementwise import Inputs, Mapped, as_native, flatten, has_host_tensors
from cubelet.runtime.arguments.interop import locate
from cubelet.runtime.contract.watchers import is_deferred
from cubelet.runtime.graph.dispatch import Call

TAKEN_OVER = {"dask": "cubelet.integrations.dask"}
"""By the package that defines an array's type, the module whose `reduce`, `scan` and `topk` serve
it. They take the arguments that those of `reduce/calls.py` do, and its `shape_of` gives a shape."""


def _package(operand: Any) -> str:
    return type(operand).__module__.partition(".")[0]


def integration_for(*inputs: Any) -> Any:
    """The module that takes these inputs over, if there is one."""
    for x in inputs:
        for operand in flatten(x)[1]:
            if module := TAKEN_OVER.get(_package(operand)):
                return importlib.import_module(module)
    return None


def call(
    name: str,
    options: tuple[Any, ...],
    x: Any,
    out: Any,
    schedule: Callable[..., Call],
    axis: Any = None,
) -> Any:
    """Check and convert the operands, and run `schedule`. `graphs.repeat` is the fast path."""
    inputs = x.arrays if type(x) is Inputs else (x,)
    operands: list[Any] = []
    for function, own in map(flatten, inputs):
        if any(_package(operand) in TAKEN_OVER for operand in own):
            raise TypeError(f"{name} does not take a lazy array; pass x.compute()")
        containers.check_operands(name, own, mapped=function is not None)
        operands += own
    if has_host_tensors(operands):
        finishing = schedule if out is not None else partial(_for_tensors, schedule)
        return graphs.run(name, options, x, out, finishing)
    converted, in_kind = as_native(Mapped(call, inputs))
    x = x._replace(arrays=converted.operands) if type(x) is Inputs else converted.operands[0]
    result = graphs.run(name, options, x, out, schedule)
    if out is not None:
        return result
    if in_kind is None:
        return containers.as_matrix(result, operands, axis)
    return graphs.each_result(in_kind, result)


def _for_tensors(schedule: Callable[..., Call], *arguments: Any) -> Call:
    """The results become tensors within the graph's last call, so that `repeat` gives those."""
    return graphs.results_as_tensors, *schedule(*arguments)


def waited_for(result: Any) -> Any:
    """The result, once a fault in the launches that make it has been raised."""
    array = result[0] if isinstance(result, tuple) else result
    is_ready = isinstance(array, (np.ndarray, np.generic)) or is_deferred()
    if not is_ready and (client := locate(array)[0]) is not None:
        client.sync()
    return result
