"""The kernel code around a ufunc's function. One unit makes one call of it.

An operand is passed with only the loop's axes that it steps along, which `axes` names. So one that
is broadcast is the same in every lane, where a stride of 0 would make it a gather.
"""

from __future__ import annotations

from typing import Any

from cubelet import language as cb
from cubelet.algorithms.reduce.accumulation import ValueForm, form_of
from cubelet.errors import KernelCompileError
from cubelet.frontend import func
from cubelet.language.scalar import describe, is_numeric


@func
def _operands(inputs: Any, axes: Any) -> Any:
    index = cb.grid_index()
    return [
        x if axes[k] is None else x[tuple([index[axis] for axis in axes[k]])]
        for k, x in enumerate(inputs)
    ]


def over_elements(
    function: cb.Comptime[Any], axes: cb.Comptime[Any], inputs: Any, outputs: Any
) -> None:
    """Every input is read before any output is written, so an output may be an input."""
    results = function(*_operands(inputs, axes))
    for k, result in enumerate(results if isinstance(results, tuple) else (results,)):
        outputs[k][cb.grid_index()] = outputs[k].dtype(result)


def over_cores(
    function: cb.Comptime[Any], axes: cb.Comptime[Any], inputs: Any, outputs: Any
) -> None:
    views = [output[cb.grid_index()] for output in outputs]
    if function(*_operands(inputs, axes), *views) is not None:
        _refuse_result()


@func
def _refuse_result() -> None:
    _fail(
        "A ufunc with a signature writes its outputs, and returns nothing.\n"
        "Assign the result to its last parameter, as in `out[0] = total`."
    )


def _fail(message: str) -> None:
    raise KernelCompileError(message)


def infer_results(function: Any, scalars: Any) -> tuple[ValueForm]:
    """The types that an elementwise function gives."""
    results = function(*scalars)
    for result in results if isinstance(results, tuple) and results else (results,):
        if not is_numeric(result):
            _fail(
                f"A ufunc gives a number or a tuple of numbers, not {describe(result)}.\n"
                "To write arrays, give it a signature."
            )
    return (form_of(results),)


def unchanged(value: Any) -> Any:
    return value
