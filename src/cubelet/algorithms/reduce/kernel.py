"""`ReduceKernel`: one launch of a reduction, described in full."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from cubelet.algorithms.elementwise import working_float
from cubelet.algorithms.layout import Problem, index_strides, index_view, restrided
from cubelet.algorithms.reduce import routines
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.lowering import lower
from cubelet.algorithms.reduce.operations import ReduceOperationConfig, Types
from cubelet.algorithms.reduce.recipe import Recipe
from cubelet.algorithms.reduce.work import Work
from cubelet.dtypes import AddressType, as_dtype
from cubelet.errors import DeviceError
from cubelet.kernel import Launch
from cubelet.runtime import BufferView, ComputeClient, KernelDefinition, KernelSource, KernelTask
from cubelet.runtime.arguments.grid import extents_of
from cubelet.runtime.arguments.interop import locate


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
    """One launch of the kernel behind every reduction. `launch` it, or compile a `KernelTask`.

    Parameters
    ----------
    client : cubelet.runtime.ComputeClient
        The device that holds the arrays.
    input : array or tuple of arrays
        They have one shape. The tuple may be empty if `args` has its own `read`.
    output : array or tuple of arrays
        They keep the reduced axes, with a length of 1, but the last of those has one element for
        each part of `settings`. The tuple may be empty if `args` has its own `write`.
    axis : int or tuple of ints
        The axes to reduce. Units step along the last of them.
    blueprint : ReduceBlueprint
        Who owns an output, and the shape of a cube.
    config : ReduceOperationConfig
        The operation.
    input_dtype, accumulator_dtype, output_dtype : dtype
        An element is cast to the first and then to the second. The output holds the third.
    settings : ReduceSettings
        How the axis is cut into parts. By default there is one.
    args : ReduceArgs
        How the input is read and the output written.
    output_axis : int, optional
        The kept axis along which neighbouring outputs lie. By default, the last.
    input_vector_size, output_vector_size : int
        The elements in one load, along `axis` or along `output_axis`. Only one may be over 1.
    shape : tuple of ints, optional
        The input's shape, if there is no input array.

    Raises
    ------
    ValueError
        If the arrays' shapes, strides, types or number do not fit the other arguments.
    DeviceError
        If an array is on another device.

    Examples
    --------
    >>> from cubelet.reductions import ReduceBlueprint, ReduceKernel, ReduceOperationConfig
    >>> out = np.empty((2, 1), np.float32)
    >>> ReduceKernel(
    ...     client=cb.client("cpu"),
    ...     input=np.float32([[1, 5, 3], [4, 2, 6]]),
    ...     output=out,
    ...     axis=1,
    ...     blueprint=ReduceBlueprint("unit", cube_dim=32, unroll=1),
    ...     config=ReduceOperationConfig("max"),
    ...     input_dtype=cb.f32,
    ...     accumulator_dtype=cb.f32,
    ...     output_dtype=cb.f32,
    ... ).launch()
    >>> out.tolist()
    [[5.0], [6.0]]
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
        args: ReduceArgs = ReduceArgs(),  # noqa: B008 - frozen
        output_axis: int | None = None,
        input_vector_size: int = 1,
        output_vector_size: int = 1,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        inputs, outputs = _views(input, client), _views(output, client)
        if shape is None and not inputs:
            raise ValueError("a ReduceKernel with no input arrays needs a shape")
        shape = inputs[0].shape if shape is None else extents_of(shape, "the shape")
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

        types = Types(
            _dtypes(input_dtype),
            _dtypes(accumulator_dtype),
            output_dtype and as_dtype(output_dtype),
        )
        float_type = args.float_type or working_float(tuple(v.dtype for v in inputs), client.target)
        count = math.prod(reduced) if args.count is None else args.count
        recipe = Recipe(client, config, types, args.function, float_type, count)
        _check_counts(recipe, problem, args, settings)
        vectors = input_vector_size, output_vector_size
        order = tuple(map([*kept, *axes].index, range(len(shape))))
        self._launch, self.work, self.cube_count = launch_of(
            recipe, problem, args, blueprint, settings, vectors, order
        )
        self.name = f"{config.name}_by_{blueprint.routine}"

    @cached_property
    def _task(self) -> KernelTask:
        return self._launch.task(self.work)

    @property
    def id(self) -> Hashable:
        """The key of the compiled kernel. It holds no axis and no length."""
        return self._task.id

    @property
    def address_type(self) -> AddressType:
        """The width of the offsets that its arrays need."""
        return self._task.address_type

    def define(self) -> KernelDefinition | KernelSource:
        """Expand the kernel into IR."""
        return self._task.define()

    def launch(self) -> None:
        """Run it on the arrays that it was built from."""
        self._launch(self.work)


def launch_of(
    recipe: Recipe,
    problem: Problem,
    args: ReduceArgs,
    blueprint: ReduceBlueprint,
    settings: ReduceSettings,
    vectors: tuple[int, int],
    axes: tuple[int, ...] = (),
) -> tuple[Launch, Work, int]:
    """One launch of the routines, its argument and its cube count."""
    blueprint.check_device(recipe.client)
    _check_vectors(problem, blueprint, settings, *vectors)
    is_own = type(args) is not ReduceArgs
    work, count = lower(
        recipe, problem, args, blueprint, settings, *vectors, axes if is_own else ()
    )
    name = f"{recipe.config.name}_by_{blueprint.routine}"
    kernel = kernel_of(routines.reduce, recipe.float_type, recipe.runs_users_code or is_own, name)
    return kernel[count, blueprint.cube_dim], work, count


def _check_vectors(
    problem: Problem, blueprint: ReduceBlueprint, settings: ReduceSettings, along: int, across: int
) -> None:
    if max(along, across) == 1:
        return
    if min(along, across) > 1 or blueprint.tile:
        raise ValueError("vectors lie either along the reduced axis or across it, and in no tile")
    axis = len(problem.shape) - 1 if along > 1 else problem.rank_kept - 1
    strides = [view.strides[axis] for view in problem.inputs if view.strides[axis] not in (0, 1)]
    if strides:
        where = "along" if along > 1 else "across"
        raise ValueError(
            f"vectors {where} the reduced axis need a stride of 1, not {strides.pop()}"
        )
    # A run that is the whole row may end inside a vector.
    run = settings.run_length if settings.runs((problem.reduced[-1],)) > 1 else None
    for what, length, size in (
        ("output_axis", problem.kept[-1], across),
        ("run_length", run or along, along),
    ):
        if length % size:
            raise ValueError(f"the {what} of {length} is not a multiple of the vector size, {size}")


def _check_counts(
    recipe: Recipe, problem: Problem, args: ReduceArgs, settings: ReduceSettings
) -> None:
    accumulation = recipe.accumulation
    scalars = len(accumulation.form.dtypes)
    results = scalars if args.writes_accumulators else len(accumulation.results.dtypes)
    reads, writes = type(args).read is ReduceArgs.read, type(args).write is ReduceArgs.write
    if len(problem.outputs) != results and (writes or args.writes_accumulators):
        raise ValueError(f"the output must be {results} arrays, not {len(problem.outputs)}")
    if args.reads_accumulators or (reads and recipe.function is None):
        needed = scalars if args.reads_accumulators else 1
        if len(problem.inputs) != needed:
            raise ValueError(f"the input must be {needed} arrays, not {len(problem.inputs)}")
    named = recipe.types.output
    if writes and not args.writes_accumulators and named not in (None, problem.outputs[0].dtype):
        raise ValueError(
            f"output_dtype is {named}, but the output holds {problem.outputs[0].dtype}"
        )
    if settings.parts(problem.reduced) > 1 and not args.writes_accumulators:
        raise ValueError("settings with several parts need ReduceArgs(writes_accumulators=True)")
