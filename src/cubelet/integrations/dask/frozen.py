"""Expand the user's functions at the call, so that lazy work has the values that they had then.

Workers get the IR. They need neither the source nor the modules that it came from.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.elementwise import Source, working_float
from cubelet.algorithms.reduce.accumulation import (
    Accumulation,
    ValueForm,
    element_type,
    expand_for_types,
)
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.ufuncs.schedule import float_type_of, results_of
from cubelet.dtypes import DType, integer_type
from cubelet.frontend import func
from cubelet.language.recording import RecordedCall, as_input, begin
from cubelet.runtime import TargetProperties


@dataclass(frozen=True)
class Frozen:
    """Kernel code that does what a function did when it was recorded."""

    recording: RecordedCall

    @func
    def __call__(self, *arguments: Any) -> Any:
        return self.recording.replay(arguments)


def _record(subject: Any, scalars: Any) -> tuple[RecordedCall]:
    step, operand = subject
    scalars = tuple([as_input(scalar) for scalar in scalars])
    recording = begin(scalars)
    return (recording.end(step(operand, scalars)),)


def _freeze(
    step: Callable[[Any, Any], Any],
    operand: Hashable,
    dtypes: tuple[DType | type, ...],
    target: TargetProperties,
    float_type: DType,
) -> Frozen:
    """`step(operand, scalars)`, which is recorded again only if what it captures has changed."""
    found: Frozen = expand_for_types(_record, (step, operand), dtypes, target, float_type, Frozen)
    return found


def _map(operand: Any, scalars: Any) -> Any:
    function, form = operand
    return form.pack(form.unpack(function(*scalars)))


def _lift(operand: Any, scalars: Any) -> Any:
    accumulation, takes_tuple = operand
    *values, index = [scalar.dtype(scalar) for scalar in scalars]
    lifted = accumulation.lift(tuple(values) if takes_tuple else values[0], index)
    return accumulation.form.pack(lifted)


def _combine(accumulation: Accumulation, scalars: Any) -> Any:
    form, half = accumulation.form, len(scalars) // 2
    return form.pack(accumulation.combine(form.unpack(scalars[:half]), form.unpack(scalars[half:])))


def _finish(accumulation: Accumulation, scalars: Any) -> Any:
    results = accumulation.finish(accumulation.form.unpack(scalars[:-1]), cb.isize(scalars[-1]))
    return accumulation.results.pack(accumulation.results.unpack(results))


def frozen_map(sample: Source) -> Frozen | None:
    """The function that makes an element of a source like `sample`, if there is one."""
    if sample.function is None:
        return None
    dtypes, target = sample.dtypes, sample.client.target
    float_type = working_float(dtypes, target)
    element = element_type(sample.function, dtypes, target, float_type)
    form = ValueForm(tuple, element) if isinstance(element, tuple) else ValueForm(None, (element,))
    return _freeze(_map, (sample.function, form), dtypes, target, float_type)


def frozen_ufunc(name: str, function: Any, types: Sequence[DType | type], sample: Source) -> Frozen:
    """An elementwise function, for operands of these types or of Python's, on `sample`'s device."""
    form, target = results_of(name, function, types, sample), sample.client.target
    return _freeze(_map, (function, form), tuple(types), target, float_type_of(types, sample))


def _frozen_lift(recipe: Recipe) -> Frozen | None:
    if recipe.accumulation.reduction.lift is None:
        return None
    element = recipe.types.accumulator
    takes_tuple = isinstance(element, tuple)
    dtypes = (*(element if takes_tuple else [element]), recipe.index_type)
    operand = recipe.accumulation, takes_tuple
    return _freeze(_lift, operand, dtypes, recipe.client.target, recipe.float_type)


def _frozen_finish(recipe: Recipe) -> Frozen | None:
    accumulation, target = recipe.accumulation, recipe.client.target
    if accumulation.reduction.finish is None:
        return None
    dtypes = (*accumulation.form.dtypes, integer_type(target.index_bits, signed=True))
    return _freeze(_finish, accumulation, dtypes, target, recipe.float_type)


def frozen_reduction(recipe: Recipe) -> Reduction:
    """The recipe's reduction, with plain tuples for its accumulators and its results."""
    accumulation, target = recipe.accumulation, recipe.client.target
    identity, dtypes = accumulation.reduction.identity, accumulation.form.dtypes * 2
    return Reduction(
        tuple(identity) if isinstance(identity, tuple) else identity,
        _freeze(_combine, accumulation, dtypes, target, recipe.float_type),
        _frozen_lift(recipe),
        _frozen_finish(recipe),
    )


def reads_lengths(recipe: Recipe) -> bool:
    """Whether the result depends on an element's index, or on how many there are said to be."""
    lift = _frozen_lift(recipe) if recipe.accumulation.hints.reads_index else None
    return any(step and step.recording.reads(-1) for step in (lift, _frozen_finish(recipe)))
