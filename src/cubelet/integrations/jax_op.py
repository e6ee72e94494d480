"""A function of arrays as a JAX operator: `custom_vjp` around two of XLA's buffer callbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from cubelet.array import DeviceArray
from cubelet.autodiff.dry_runs import Layout
from cubelet.autodiff.operators import Operator, StaticArguments
from cubelet.dtypes import as_dtype
from cubelet.runtime.arguments.interop import import_array
from cubelet.runtime.contract import registry
from cubelet.runtime.memory import dlpack
from cubelet.runtime.memory.layout import contiguous_strides


def operator_for_jax(operator: Operator) -> Callable[..., Any]:
    @functools.lru_cache(maxsize=256)
    def specialised(structure: Any, static: Any) -> Any:
        def bind(arrays: Sequence[Any]) -> Any:
            remaining = iter(arrays)
            return structure.unflatten([next(remaining) if x is None else x[1] for x in static])

        # Outside a trace, JAX would compile each new callback.
        return jax.jit(_differentiable(operator, StaticArguments((structure, static), bind)))

    @functools.wraps(operator.function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        flat, structure = jax.tree.flatten((args, kwargs))
        arrays = [x for x in flat if _is_array(x)]
        if not arrays:
            raise TypeError("a JAX operator needs an array among its arguments")
        static: Any = tuple([None if _is_array(x) else (type(x), x) for x in flat])
        return specialised(structure, static)(*arrays)

    return call


def _is_array(value: Any) -> bool:
    return isinstance(value, (jax.Array, np.ndarray))


def _differentiable(operator: Operator, call: StaticArguments) -> Callable[..., Any]:
    def values(*arrays: Any) -> Any:
        is_host = jax.default_backend() == "cpu"
        client = registry.host_client() if is_host else registry.client("cuda")
        layouts = [Layout(as_dtype(x.dtype), x.shape, contiguous_strides(x.shape)) for x in arrays]
        outline = operator.outline(call, client, layouts)
        # Without `jax_enable_x64`, JAX has no 64-bit types, and a result is cast to its own.
        shapes = [
            jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype.dtype))
            for x in outline.results
        ]
        results = _in_place(lambda into, given: operator.values(call, given, into), shapes, arrays)
        return tuple(results) if outline.is_tuple else results[0]

    def forward(*primals: Any) -> tuple[Any, Any]:
        arrays = [primal.value for primal in primals]
        result = values(*arrays)
        # Keys are static, so a dict carries the places that need gradients to `backward`.
        wanted = {k: None for k, x in enumerate(primals) if x.perturbed and _is_float(x.value)}
        return result, (arrays, jax.tree.leaves(result) if operator.backward else [], wanted)

    def backward(kept: Any, cotangent: Any) -> tuple[Any, ...]:
        arrays, results, wanted = kept
        seeds = [
            None if isinstance(c, jax.custom_derivatives.SymbolicZero) or not _is_float(c) else c
            for c in (cotangent if isinstance(cotangent, tuple) else [cotangent])
        ]
        shapes = [jax.ShapeDtypeStruct(arrays[k].shape, arrays[k].dtype) for k in wanted]

        def run(into: Any, given: Any) -> None:
            operator.gradients(call, given[0], given[1], given[2], list(wanted), into)

        found = _in_place(run, shapes, (arrays, results, seeds)) if wanted else []
        return tuple(map(dict(zip(wanted, found, strict=True)).get, range(len(arrays))))

    differentiable = jax.custom_vjp(values)
    differentiable.defvjp(forward, backward, symbolic_zeros=True)
    return differentiable  # type: ignore[no-any-return]


def _is_float(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, np.floating))


def _in_place(run: Callable[[Any, Any], Any], shapes: Sequence[Any], operands: Any) -> Any:
    """Have XLA call `run(outputs, operands)`, with its own buffers as `DeviceArray`s."""

    def callback(context: Any, outputs: Any, inputs: Any) -> None:
        is_host = outputs[0].__dlpack_device__()[0] in dlpack.HOST_DEVICE_TYPES
        borrow = functools.partial(_borrowed, None if is_host else context.stream)
        run(jax.tree.map(borrow, outputs), jax.tree.map(borrow, inputs))

    return buffer_callback(callback, list(shapes), vmap_method="sequential")(operands)


def _borrowed(stream: int | None, buffer: Any) -> DeviceArray:
    """On a GPU, launches on a borrowed array are ordered with the stream that it names."""
    if stream is not None:
        interface = {**buffer.__cuda_array_interface__, "stream": stream}
        buffer = SimpleNamespace(__cuda_array_interface__=interface, dtype=np.dtype(buffer.dtype))
    client, view, _ = import_array(buffer)
    return DeviceArray(client, replace(view, writable=True))
