"""`cb.map`, and the one form that every input of a reduction is brought to."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cubelet.array import asarray
from cubelet.dtypes import DType, f32, f64, integer_type
from cubelet.language.scalar import is_literal
from cubelet.runtime import BufferView, ComputeClient, KernelLauncher, TargetProperties
from cubelet.runtime.arguments.interop import (
    ImportedArray,
    ResidentArray,
    as_array,
    import_array,
    locate,
)
from cubelet.runtime.memory.views import broadcast


@dataclass(frozen=True, eq=False)
class Mapped:
    """What `map` returns."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError("cb.map computes nothing itself; pass it to a reduction such as cb.sum")


def map(function: Callable[..., Any], /, *arrays: Any) -> Mapped:
    """`function` of the broadcast arrays, element by element, as the input of a reduction.

    It is computed as the reduction reads it, with no temporary. `function` is kernel code. An
    operand may also be another `map`, or a number, of which a new value compiles nothing.
    """
    if not callable(function):
        raise TypeError(f"cb.map takes a function and then arrays, not a {type(function).__name__}")
    if not arrays:
        raise TypeError("cb.map needs at least one array")
    return Mapped(function, arrays)


@dataclass(frozen=True)
class Formula:
    """Nested maps as one function. Each call's result joins the values that the next may take."""

    functions: tuple[Callable[..., Any], ...]
    arguments: tuple[tuple[int, ...], ...]

    def __call__(self, *values: Any) -> Any:
        for k, function in enumerate(self.functions):
            values = (*values, function(*[values[place] for place in self.arguments[k]]))
        return values[-1]


def flatten(x: Any) -> tuple[Formula | None, list[Any]]:
    """The function that `x` applies, if it is a map, and the operands that are not maps."""
    if not isinstance(x, Mapped):
        return None, [x]
    leaves: list[Any] = []
    calls: list[tuple[Callable[..., Any], list[int]]] = []

    def visit(node: Any) -> int:
        if isinstance(node, Mapped):
            calls.append((node.function, [visit(operand) for operand in node.operands]))
            return -len(calls)
        leaves.append(node)
        return len(leaves) - 1

    visit(x)
    arguments = [tuple(p if p >= 0 else len(leaves) - p - 1 for p in places) for _, places in calls]
    return Formula(tuple(function for function, _ in calls), tuple(arguments)), leaves


def working_float(dtypes: tuple[DType, ...], target: TargetProperties) -> DType:
    """What a kernel with arrays of these types would have."""
    if f64 in dtypes:
        return f64
    return f32 if any(dtype.is_float for dtype in dtypes) else target.default_float


def number_type(number: float, others: tuple[DType, ...], target: TargetProperties) -> Any:
    """The NumPy dtype that a Python number would have as a kernel's argument."""
    if isinstance(number, float):
        return working_float(others, target).dtype
    return bool if isinstance(number, bool) else integer_type(target.index_bits, signed=True).dtype


class Source(NamedTuple):
    """Arrays of one shape on one client, and the function that makes an element from them."""

    client: ComputeClient
    views: tuple[BufferView, ...]
    function: Formula | None
    in_kind: Callable[[ResidentArray], Any] | None
    """`None` for NumPy."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.views[0].shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple([view.dtype for view in self.views])


def is_plain(array: np.ndarray[Any, Any]) -> bool:
    return array.dtype.isnative and array.flags.aligned


def _import(data: Any) -> tuple[ImportedArray, bool]:
    """The array, and whether it is of NumPy's kind."""
    data = as_array(data)
    if isinstance(data, np.ndarray) and not is_plain(data):
        data = data.astype(data.dtype.newbyteorder("="))
    return import_array(data, copy_misaligned=True), isinstance(data, np.ndarray)


def source_of(x: Any) -> Source:
    function, operands = flatten(x)
    if function is None:
        array, is_numpy = _import(x)
        return Source(array.client, (array.view,), None, None if is_numpy else array.in_kind)
    numbers = [is_literal(item) or isinstance(item, np.generic) for item in operands]
    arrays = {k: _import(item) for k, item in enumerate(operands) if not numbers[k] or all(numbers)}
    launcher = KernelLauncher()
    for array, _ in arrays.values():
        launcher.follow(array.client)
    client = launcher.client()
    dtypes = tuple([array.view.dtype for array, _ in arrays.values()])

    def upload(number: Any) -> BufferView:
        dtype = number_type(number, dtypes, client.target) if is_literal(number) else None
        return locate(asarray(np.array(number, dtype), device=client))[1]

    views = [arrays[k][0].view if k in arrays else upload(item) for k, item in enumerate(operands)]
    shapes = {view.shape for view in views}
    if len(shapes) > 1:
        shape = np.broadcast_shapes(*[view.shape for view in views])
        views = [broadcast(view, shape) for view in views]
    in_kind = next((array.in_kind for array, is_numpy in arrays.values() if not is_numpy), None)
    return Source(client, tuple(views), function, in_kind)
