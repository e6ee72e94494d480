"""Turn one call of a ufunc into a launch graph: broadcast, allocate, and handle any overlap.

All of it runs under a trace, so a call whose layout answers the same questions repeats the graph.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cubelet.algorithms.elementwise import (
    Source,
    common_shape,
    is_host_number,
    locate_operand,
    working_float,
)
from cubelet.algorithms.graphs import GraphBuilder, ResultLayout, result_like
from cubelet.algorithms.layout import Problem, index_view, restrided
from cubelet.algorithms.reduce.accumulation import ValueForm, expand_for_types, kernel_of
from cubelet.algorithms.ufuncs import kernels
from cubelet.algorithms.ufuncs.signature import Core, Lengths, Signature
from cubelet.array import DeviceArray
from cubelet.dtypes import DType, as_dtype, resolve
from cubelet.runtime import BufferView, KernelLauncher
from cubelet.runtime.graph.dispatch import Call
from cubelet.runtime.memory.overlap import are_apart
from cubelet.runtime.memory.views import broadcast, first_byte, is_address
from cubelet.runtime.trace import Symbol, Trace, exact_type, example, is_same


class Options(NamedTuple):
    name: str
    signature: Signature | None = None
    fastmath: bool = False
    fuse: bool = True


def type_of_number(number: Any) -> DType | type:
    """A NumPy scalar's dtype, or a Python number's class, which promotes as an argument does."""
    if isinstance(number, np.generic):
        return as_dtype(number.dtype)
    return next(cls for cls in (bool, int, float, complex) if isinstance(number, cls))


def float_type_of(types: Sequence[DType | type], source: Source) -> DType:
    return working_float(tuple(t for t in types if isinstance(t, DType)), source.client.target)


def results_of(
    name: str, function: Any, types: Sequence[DType | type], source: Source
) -> ValueForm:
    """The types that an elementwise function gives, on the device of `source`."""
    target, float_type = source.client.target, float_type_of(types, source)
    form: ValueForm = expand_for_types(
        kernels.infer_results, function, tuple(types), target, float_type, lambda f: f, name
    )
    return form


class UfuncScheduler:
    """The operands and `outs` are symbols. An entry of `outs` is `None` where there is none."""

    def __init__(
        self, trace: Trace, options: Options, operands: Sequence[Any], outs: Sequence[Any]
    ) -> None:
        self._options, self._outs = options, outs
        launcher, owners = KernelLauncher(), []

        def view_of(array: Any) -> BufferView:
            client, view = locate_operand(array)
            launcher.follow(client)
            owners.append(client)
            return view

        self._inputs = [x if _is_number(x) else view_of(x) for x in operands]
        self._given = [None if out is None else view_of(out) for out in outs]
        if not owners:  # Numbers alone give NumPy's scalars.
            launcher.follow(None)
        self._source = Source(launcher.client(), (), None, not any(owners))
        self._types = [
            x.dtype if isinstance(x, BufferView) else type_of_number(example(x))
            for x in self._inputs
        ]
        self.builder = GraphBuilder(trace, self._source)

    def schedule(self, function: Any, dtype: Any) -> Call:
        """Add the launches, and give the call that returns the results."""
        signature = self._options.signature
        form = self._form(function, dtype)
        if self._outs and len(self._outs) != len(form.dtypes):
            raise ValueError(f"out must be {len(form.dtypes)} arrays, not {len(self._outs)}")
        cores = signature or Signature(((),) * len(self._inputs), ((),) * len(form.dtypes))
        given: list[Any]
        outs, given = (list(of) or [None] * len(form.dtypes) for of in (self._outs, self._given))
        lengths = Lengths(signature)
        shape = self._loop_shape(cores, given, lengths)
        like = self._result_like(cores, shape)
        for k, (element, core) in enumerate(zip(form.dtypes, cores.outputs, strict=True)):
            if given[k] is None:
                order = (*like.order, *range(len(shape), len(shape) + len(core)))
                result = ResultLayout(element, (*shape, *lengths.of(core)), order)
                outs[k], given[k] = self.builder.allocate(result)
            elif signature is None and dtype is None:
                _require_castable(element, given[k].dtype)
        inputs = [self._kept_safe(x, shape) for x in self._inputs]
        if 0 not in shape:
            self._launch(function, inputs, given, shape, cores)
        is_new = [out is None for out in self._outs] or [True] * len(outs)
        scalars = [
            new and self._source.is_numpy and not view.shape
            for new, view in zip(is_new, given, strict=True)
        ]
        if form.container is None:
            return (operator.getitem, outs[0], ()) if scalars[0] else (kernels.unchanged, outs[0])
        return partial(_packed, form, scalars), *outs

    def _form(self, function: Any, dtype: Any) -> ValueForm:
        options, target = self._options, self._source.client.target
        asked = [
            None if t is None else resolve(as_dtype(t), target.index_bits)
            for t in (dtype if isinstance(dtype, tuple) else [dtype])
        ]
        if options.signature is None:
            form = results_of(options.name, function, self._types, self._source)
        else:
            first, count = self._types[0], len(options.signature.outputs)
            if not isinstance(first, DType):
                first = float_type_of(self._types, self._source) if first is float else first
            form = ValueForm(tuple if count > 1 else None, (as_dtype(first),) * count)
        asked *= 1 if isinstance(dtype, tuple) else len(form.dtypes)
        if len(asked) != len(form.dtypes):
            raise ValueError(f"dtype must be one type or {len(form.dtypes)}, not {len(asked)}")
        return form._replace(dtypes=tuple(a or t for a, t in zip(asked, form.dtypes, strict=True)))

    def _loop_shape(
        self, cores: Signature, given: Sequence[BufferView | None], lengths: Lengths
    ) -> tuple[int, ...]:
        """The axes that are not core axes, broadcast. As in NumPy, an output counts too."""
        shapes = [
            lengths.split(x.shape if isinstance(x, BufferView) else (), core, f"input {k}")
            for k, (x, core) in enumerate(zip(self._inputs, cores.inputs, strict=True))
        ]
        pairs = zip(given, cores.outputs, strict=True)
        written = [(v, lengths.split(v.shape, core, "out")) for v, core in pairs if v is not None]
        shape = common_shape([*shapes, *[own for _, own in written]])
        for view, own in written:
            if not view.writable:
                raise ValueError("output array is read-only")
            if own != shape:
                raise ValueError(
                    f"non-broadcastable output operand with shape {view.shape} doesn't match the "
                    f"broadcast shape {shape}"
                )
        return shape

    def _result_like(self, cores: Signature, shape: tuple[int, ...]) -> ResultLayout:
        pairs = zip(self._inputs, cores.inputs, strict=True)
        views = [_over_loop(x, core, shape) for x, core in pairs if isinstance(x, BufferView)]
        source = self._source._replace(views=tuple(views))
        return result_like(as_dtype(bool), source, dict(enumerate(shape)))

    def _kept_safe(self, operand: Any, shape: tuple[int, ...]) -> Any:
        """An input, or a copy of it if a unit could write what another has yet to read."""
        if not isinstance(operand, BufferView) or 0 in operand.shape:
            return operand
        is_elementwise = self._options.signature is None
        if all(
            are_apart((operand, out), [(0, 1)])
            or (is_elementwise and _coincide(broadcast(operand, shape), out))
            for out in self._given
            if out is not None
        ):
            return operand
        source = self._source._replace(views=(operand,))
        result = result_like(operand.dtype, source, dict(enumerate(operand.shape)))
        copy = self.builder.allocate(result)[1]
        self._launch(kernels.unchanged, [operand], [copy], operand.shape, None)
        return copy

    def _launch(
        self,
        function: Any,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        shape: tuple[int, ...],
        cores: Signature | None,
    ) -> None:
        """`cores` is `None` for a copy."""
        options, client = self._options, self._source.client
        operands = [*inputs, *outputs]
        every = (*cores.inputs, *cores.outputs) if cores else ((),) * len(operands)
        places = [k for k, x in enumerate(operands) if isinstance(x, BufferView)]
        views = [_over_loop(operands[k], every[k], shape) for k in places]
        merged = Problem.over((), views, (), index_view(shape, (0,) * len(shape))).simplified()
        body: Callable[..., None] = kernels.over_elements
        if cores and options.signature:
            body = kernels.over_cores
        axes: list[tuple[int, ...] | None] = [None] * len(operands)
        for k, view in zip(places, merged.inputs, strict=True):
            whole, is_output = operands[k], k >= len(inputs)
            kept = axes[k] = tuple(
                axis for axis in range(merged.rank_kept) if is_output or view.strides[axis] != 0
            )
            outer = len(whole.shape) - len(every[k])
            extents, steps = whole.shape[outer:], whole.strides[outer:]
            if is_output and body is kernels.over_cores and not extents:
                extents, steps = (1,), (1,)  # The function writes `out[0]`.
            extents = (*[view.shape[axis] for axis in kept], *extents)
            steps = (*[view.strides[axis] for axis in kept], *steps)
            operands[k] = DeviceArray(client, restrided(view, extents, steps))
        float_type = float_type_of(self._types, self._source)
        kernel = kernel_of(
            body, float_type, True, options.name, fastmath=options.fastmath, fuse=options.fuse
        )
        count = len(inputs)
        arguments = tuple(axes[:count]), tuple(operands[:count]), tuple(operands[count:])
        self.builder.add(kernel.forall(merged.kept), function, *arguments)


def _is_number(operand: Symbol) -> bool:
    exact_type(operand)
    return is_host_number(example(operand))


def _over_loop(view: BufferView, core: Core, shape: tuple[int, ...]) -> BufferView:
    """The first element of each core, repeated to fill the loop's shape."""
    outer = len(view.shape) - len(core)
    return broadcast(restrided(view, view.shape[:outer], view.strides[:outer]), shape)


def _coincide(a: BufferView, b: BufferView) -> bool:
    """Whether two views of one shape have each element in the same place, and repeat none."""
    if not is_address(a.memory.handle) and not is_same(a.memory.handle, b.memory.handle):
        return False
    steps = zip(a.shape, a.strides, b.strides, strict=True)
    return (
        a.dtype.itemsize == b.dtype.itemsize
        and first_byte(a) == first_byte(b)
        and all(extent == 1 or one == other for extent, one, other in steps)
        and are_apart((b,), [(0, 0)])
    )


def _require_castable(result: DType, out: DType) -> None:
    """NumPy's `same_kind` rule, under which `bf16` is a float like any other."""
    if "buifcV".index(result.kind) > "buifcV".index(out.kind):
        raise TypeError(
            f"cannot cast the result from {result} to out's {out} with casting rule 'same_kind'; "
            "pass dtype= to ask for that"
        )


def _packed(form: ValueForm, scalars: Sequence[bool], *arrays: Any) -> Any:
    return form.pack(
        [x[()] if is_scalar else x for x, is_scalar in zip(arrays, scalars, strict=True)]
    )
