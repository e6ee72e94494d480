"""`cb.map`, and the one form that every input of a reduction is brought to."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cubelet.array import DeviceArray, Unevaluated, asarray
from cubelet.dtypes import DType, complex_type, f32, f64, integer_type
from cubelet.runtime import BufferView, ComputeClient, KernelLauncher, TargetProperties
from cubelet.runtime.arguments import pytorch
from cubelet.runtime.arguments.array_guards import guard_array
from cubelet.runtime.arguments.comptime import freeze
from cubelet.runtime.arguments.interop import (
    ResidentArray,
    as_array,
    import_array,
    locate,
)
from cubelet.runtime.contract.watchers import WATCHERS
from cubelet.runtime.memory.views import broadcast
from cubelet.runtime.trace import Symbol, apply, attribute, exact_type, example, items


@dataclass(eq=False, slots=True)
class Mapped(Unevaluated):
    """What `map` returns."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError(
            "cb.map computes nothing itself; pass it to a reduction such as cb.sum or to cb.asarray"
        )

    def _refuse(self, *operands: Any) -> NoReturn:
        raise TypeError(
            "a cb.map has no operators and cannot be indexed; compute it with "
            "cb.asarray(cb.map(...)), or move the arithmetic into its function"
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
    __matmul__ = __rmatmul__ = __neg__ = __abs__ = __getitem__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __iter__ = None  # Or `__getitem__` would make it seem iterable.


class Inputs(NamedTuple):
    """Stands for `x` in an algorithm that reads several arrays, each of its own shape."""

    arrays: tuple[Any, ...]
    numbers: tuple[Any, ...] = ()
    """These differ from call to call too, and so must stay out of the options."""


def map(function: Callable[..., Any], /, *arrays: Any) -> Mapped:
    """A lazy input: `function` of the broadcast arrays, element by element.

    Nothing runs until a reduction, a sort, `matmul`, a ufunc or `asarray` reads it. A reduction
    computes each element as it reads, and so needs no temporary array.

    Parameters
    ----------
    function : callable
        Kernel code that takes one element of each operand. A number that it captures is compiled
        in, so pass one that varies as an operand.
    *arrays : array, cb.map or number
        The operands, whose shapes broadcast.

    Returns
    -------
    cb.map
        The lazy input. It refers to the arrays, and does not copy them.

    Raises
    ------
    TypeError
        If `function` is not callable, or there is no operand.

    Examples
    --------
    >>> points, centre = np.float32([[0, 0], [4, 5]]), np.float32([1, 1])
    >>> cb.sum(cb.map(lambda a, b: (a - b) ** 2, points, centre), axis=1)
    array([ 2., 25.], dtype=float32)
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
    if exact_type(x) is not Mapped:
        return None, [x]
    leaves: list[Any] = []
    calls: list[tuple[Callable[..., Any], list[int]]] = []
    _visit(x, leaves, calls)
    arguments = [tuple(p if p >= 0 else len(leaves) - p - 1 for p in places) for _, places in calls]
    return Formula(tuple(function for function, _ in calls), tuple(arguments)), leaves


def _visit(node: Any, leaves: list[Any], calls: list[tuple[Callable[..., Any], list[int]]]) -> int:
    """The node's place among `leaves`, or from -1 down among `calls`.

    A closure that called itself would keep the arrays alive until the next garbage collection.
    """
    if exact_type(node) is not Mapped:
        leaves.append(node)
        return len(leaves) - 1
    function, operands = attribute(node, "function"), items(attribute(node, "operands"))
    if isinstance(function, Symbol):
        freeze(function)
    calls.append((example(function), [_visit(operand, leaves, calls) for operand in operands]))
    return -len(calls)


def working_float(dtypes: tuple[DType, ...], target: TargetProperties) -> DType:
    """What a kernel with arrays of these types would have."""
    dtypes = tuple([dtype.part for dtype in dtypes])
    if f64 in dtypes:
        return f64
    return f32 if any(dtype.is_float for dtype in dtypes) else target.default_float


def number_type(number: complex, others: tuple[DType, ...], target: TargetProperties) -> Any:
    """The NumPy dtype that a Python number would have as a kernel's argument."""
    if isinstance(number, complex):
        return complex_type(working_float(others, target)).dtype
    if isinstance(number, float):
        return working_float(others, target).dtype
    return bool if isinstance(number, bool) else integer_type(target.index_bits, signed=True).dtype


class Source(NamedTuple):
    """Arrays of one shape on one client, and the function that makes an element from them."""

    client: ComputeClient
    views: tuple[BufferView, ...]
    function: Formula | None
    is_numpy: bool
    """Its results are NumPy arrays, and not `DeviceArray`s."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.views[0].shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple([view.dtype for view in self.views])

    def of_number(self, number: Any, dtype: DType) -> Source:
        """A 0-d source on the same client."""
        view = _upload(number, dtype.dtype, self.client)
        return self._replace(views=(view,), function=None)


def is_native(array: np.ndarray[Any, Any]) -> bool:
    return array.dtype.isnative and array.flags.aligned


def is_host_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.generic))


def as_native(x: Any) -> tuple[Any, Callable[[ResidentArray], Any] | None]:
    """`x` with only NumPy arrays, `DeviceArray`s and numbers, and what gives results its kind."""
    converters = []
    has_array = not all(is_host_number(operand) for operand in flatten(x)[1])

    def visit(node: Any) -> Any:
        if type(node) is Mapped:
            return Mapped(node.function, tuple([visit(operand) for operand in node.operands]))
        if has_array and is_host_number(node):
            return node
        data = as_array(node)
        if isinstance(data, np.ndarray):
            data = data if is_native(data) else data.astype(data.dtype.newbyteorder("="))
            locate(data)
            return np.asarray(data)
        client, view, in_kind = import_array(data, copy_misaligned=True)
        converters.append(in_kind)
        return DeviceArray(client, view)

    return visit(x), next(iter(converters), None)


def has_host_tensors(operands: Sequence[Any]) -> bool:
    """Whether there are CPU tensors among them, and all can be guarded without `as_native`."""
    others = [
        x for x in operands if not (is_host_number(x) or (type(x) is np.ndarray and is_native(x)))
    ]
    return bool(others) and all(pytorch.is_plain_on_host(x) for x in others)


def source_of(x: Any) -> Source:
    """The source of any input, or of the symbol of one that needs no copy or conversion."""
    return sources_of([x if isinstance(x, Symbol) else as_native(x)[0]])[0]


def sources_of(inputs: Sequence[Any]) -> list[Source]:
    """Those of inputs that need no conversion, and are all on one device."""
    flat = [flatten(x) for x in inputs]
    arrays = [
        {k: locate_operand(x) for k, x in enumerate(operands) if not is_host_number(example(x))}
        for _, operands in flat
    ]
    launcher, owners = KernelLauncher(), [own for of in arrays for own, _ in of.values()]
    for own in owners:
        launcher.follow(own)
    client = launcher.client()
    dtypes = tuple([view.dtype for of in arrays for _, view in of.values()])

    def upload(number: Any) -> BufferView:
        given = example(number)
        dtype = None if isinstance(given, np.generic) else number_type(given, dtypes, client.target)
        return _upload(number, dtype, client)

    sources = []
    for (function, operands), found in zip(flat, arrays, strict=True):
        views = [found[k][1] if k in found else upload(item) for k, item in enumerate(operands)]
        sources.append(Source(client, broadcast_together(views), function, not any(owners)))
    return sources


def shape_of(x: Any) -> tuple[int, ...]:
    """That of an input that needs no conversion, or of its symbol."""
    arrays = [item for item in flatten(x)[1] if not is_host_number(example(item))]
    return common_shape([locate_operand(array)[1].shape for array in arrays])


def _upload(number: Any, dtype: Any, client: ComputeClient) -> BufferView:
    array = apply(np.array, number, dtype)
    if WATCHERS or not client.properties.uses_host_memory:
        array = apply(partial(asarray, device=client), array)
    return locate_operand(array)[1]


def broadcast_together(views: Sequence[BufferView]) -> tuple[BufferView, ...]:
    if len(views) == 1:
        return tuple(views)
    shape = common_shape([view.shape for view in views])
    return tuple([broadcast(view, shape) for view in views])


def locate_operand(array: Any) -> tuple[ComputeClient | None, BufferView]:
    return guard_array(array) if isinstance(array, Symbol) else locate(array)


def common_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """`np.broadcast_shapes`, which would fix every length."""
    common = []
    for extents in zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1):
        first, *others = [extent for extent in extents if extent != 1] or [1]
        if any(other != first for other in others):
            np.broadcast_shapes(*[tuple([int(n) for n in shape]) for shape in shapes])
        common.append(first)
    return tuple(common[::-1])
