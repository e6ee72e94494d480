"""`ReduceKernel`: one launch of a reduction, described in full."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from cubelet.algorithms.elementwise import working_float
from cubelet.algorithms.layout import Problem, index_strides, index_view, restrided
from cubelet.algorithms.reduce import routines
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.lowering import Pass, lower
from cubelet.algorithms.reduce.operations import ReduceOperationConfig, Types
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.dtypes import AddressType, DType, as_dtype
from cubelet.errors import DeviceError
from cubelet.runtime import BufferView, ComputeClient, KernelDefinition, KernelSource, KernelTask
from cubelet.runtime.arguments.interop import locate
from cubelet.runtime.contract.compiler import captures_of, program_of


@dataclass(frozen=True, kw_only=True)
class ReduceArgs:
    """How a `ReduceKernel` reads its input and writes its output."""

    function: Callable[..., Any] | None = None
    """Kernel code that makes an element from one value of each input."""
    reads_accumulators: bool = False
    """The inputs are what an earlier launch wrote: one array for each scalar of an accumulator."""
    writes_accumulators: bool = False
    """`finish` is left to a later launch."""
    first_index: int = 0
    index_strides: tuple[int, ...] | None = None
    """What a step along each axis of the input adds to an index; by default, as in C order."""
    count: int | None = None
    """What `finish` is given, if this launch does not see all the elements."""
    float_type: DType | None = None
    """The working float, if it is not to follow the input."""


def _views(arrays: Any, client: ComputeClient) -> list[BufferView]:
    views = []
    for array in arrays if isinstance(arrays, tuple) else (arrays,):
        own, view = locate(array)
        if not (own.identity is client.identity if own else client.properties.uses_host_memory):
            raise DeviceError(
                f"a ReduceKernel for {client!r} is given an array on {own or 'the host'}; "
                "move it with cb.asarray(x, device=client)"
            )
        views.append(view)
    return views


def _dtypes(spec: Any) -> Any:
    return tuple(map(as_dtype, spec)) if isinstance(spec, tuple) else as_dtype(spec)


def _with_a_kept_axis(view: BufferView) -> BufferView:
    return restrided(view, (*view.shape, 1), (*view.strides, 0))


class ReduceKernel:
    """The kernel behind every reduction. Wrap it in a `KernelTask` to compile it, or `launch` it.

    `input` and `output` are each an array, or a tuple of arrays of one shape. `axis` is the axis to
    reduce, or a tuple of them, of which units walk the last. On that axis `output` has one element
    for each part of `settings`, and on the other reduced axes one. Neighbouring outputs, and the
    components of an output vector, lie along `output_axis`: by default the last that is kept.
    """

    def __init__(
        self,
        *,
        client: ComputeClient,
        input: Any,
        output: Any,
        axis: int | tuple[int, ...],
        blueprint: ReduceBlueprint,
        config: ReduceOperationConfig,
        input_dtype: Any,
        output_dtype: Any,
        accumulator_dtype: Any,
        settings: ReduceSettings = ReduceSettings(),  # noqa: B008 - frozen
        args: ReduceArgs = ReduceArgs(),
        output_axis: int | None = None,
        input_vector_size: int = 1,
        output_vector_size: int = 1,
    ) -> None:
        inputs, outputs = _views(input, client), _views(output, client)
        shape = inputs[0].shape
        axes = normalize_axis_tuple(axis, len(shape))
        if not axes or any(view.shape != shape for view in inputs):
            raise ValueError("a ReduceKernel needs an axis, and inputs of one shape")
        reduced = tuple(shape[a] for a in axes)
        written = [1 if a in axes else extent for a, extent in enumerate(shape)]
        written[axes[-1]] = settings.parts(reduced)
        if any(view.shape != tuple(written) for view in outputs):
            raise ValueError(f"the output must have shape {tuple(written)}, not {outputs[0].shape}")
        kept = [a for a in range(len(shape)) if a not in axes]
        if output_axis is not None:
            if (output_axis := normalize_axis_index(output_axis, len(shape))) in axes:
                raise ValueError(f"output_axis {output_axis} is reduced")
            kept.sort(key=lambda a: a == output_axis)
        index = index_view(
            shape, args.index_strides or index_strides(shape, axes), args.first_index
        )
        if not kept:
            inputs, outputs = ([_with_a_kept_axis(v) for v in views] for views in (inputs, outputs))
            index, kept = _with_a_kept_axis(index), [len(shape)]
        problem = Problem(tuple(inputs), tuple(outputs), index, len(kept))
        problem = problem.transposed([*kept, *axes])

        blueprint.check_device(client)
        _check_vectors(problem, blueprint, settings, input_vector_size, output_vector_size)
        types = Types(
            _dtypes(input_dtype),
            _dtypes(accumulator_dtype),
            output_dtype and as_dtype(output_dtype),
        )
        float_type = args.float_type or working_float(tuple(v.dtype for v in inputs), client.target)
        count = math.prod(reduced) if args.count is None else args.count
        recipe = Recipe(client, config, types, args.function, float_type, count)
        steps = Pass(args.reads_accumulators, args.writes_accumulators)
        _check_counts(recipe, problem, steps, settings)
        self.work, cube_count = lower(
            recipe, problem, steps, blueprint, settings, input_vector_size, output_vector_size
        )
        kernel = kernel_of(routines.reduce, float_type, recipe.runs_users_code)
        self._launch = kernel[cube_count, blueprint.cube_dim]
        self.cube_count = cube_count
        self.name = f"{config.name}_by_{blueprint.routine}"

    @cached_property
    def _task(self) -> KernelTask:
        return self._launch.task(self.work)

    @property
    def id(self) -> Hashable:
        return self._task.id

    @property
    def address_type(self) -> AddressType:
        return self._task.address_type

    def define(self) -> KernelDefinition | KernelSource:
        code = self._task.define()
        assert isinstance(code, KernelDefinition)
        return KernelDefinition(replace(program_of(code), name=self.name), captures_of(code))

    def launch(self) -> None:
        """Run it on the arrays that it was built from."""
        self._launch(self.work)


def _check_vectors(
    problem: Problem, blueprint: ReduceBlueprint, settings: ReduceSettings, along: int, across: int
) -> None:
    if max(along, across) == 1:
        return
    if min(along, across) > 1 or blueprint.tile:
        raise ValueError("vectors lie either along the reduced axis or across it, and in no tile")
    axis = len(problem.shape) - 1 if along > 1 else problem.rank_kept - 1
    strides = {view.strides[axis] for view in problem.inputs} - {0, 1}
    if strides:
        where = "along" if along > 1 else "across"
        raise ValueError(
            f"vectors {where} the reduced axis need a stride of 1, not {strides.pop()}"
        )
    for what, length, size in (
        ("output_axis", problem.kept[-1], across),
        ("run_length", settings.run_length or along, along),
    ):
        if length % size:
            raise ValueError(f"the {what} of {length} is not a multiple of the vector size, {size}")


def _check_counts(recipe: Recipe, problem: Problem, steps: Pass, settings: ReduceSettings) -> None:
    accumulation = recipe.accumulation
    scalars = len(accumulation.form.dtypes)
    results = scalars if steps.writes_accumulators else len(accumulation.results.dtypes)
    if len(problem.outputs) != results:
        raise ValueError(f"the output must be {results} arrays, not {len(problem.outputs)}")
    if steps.reads_accumulators or recipe.function is None:
        needed = scalars if steps.reads_accumulators else 1
        if len(problem.inputs) != needed:
            raise ValueError(f"the input must be {needed} arrays, not {len(problem.inputs)}")
    given, named = problem.outputs[0].dtype, recipe.types.output
    if not steps.writes_accumulators and named not in (None, given):
        raise ValueError(f"output_dtype is {named}, but the output holds {given}")
    if settings.parts(problem.reduced) > 1 and not steps.writes_accumulators:
        raise ValueError("settings with several parts need ReduceArgs(writes_accumulators=True)")
