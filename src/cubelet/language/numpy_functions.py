"""NumPy's functions that make and rearrange arrays, as a kernel has them.

Each has NumPy's name and arguments. With no `dtype`, floats are the working float.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from cubelet.dtypes import DType, as_dtype
from cubelet.errors import KernelCompileError
from cubelet.ir import Op
from cubelet.language import folds, maths, products, special, transcendental
from cubelet.language.array import Array
from cubelet.language.complex_numbers import element_type, is_complex
from cubelet.language.context import concrete
from cubelet.language.elementwise import (
    agree,
    as_operand,
    assign,
    elementwise,
    nested,
    require_small,
    source_of,
)
from cubelet.language.extents import (
    MOST_ELEMENTS,
    Extent,
    as_value,
    example,
    extent_op,
    is_one,
    is_same_value,
    known_integer,
    pin,
    resolved,
    scratch_length,
    show_shape,
    size_of,
)
from cubelet.language.indexing import index_op, require, to_index
from cubelet.language.long import LongArray, array_from
from cubelet.language.scalar import Constant, cast, is_number
from cubelet.language.shaped import Shaped
from cubelet.language.small import SmallArray, new_array, too_large


def _type(dtype: Any, default: DType | None = None) -> DType | None:
    return default if dtype is None else concrete(dtype)


def _shape(shape: Any) -> tuple[int, ...]:
    lengths = [shape] if is_number(shape) else shape
    known = tuple(map(scratch_length, lengths))
    if math.prod(known) > MOST_ELEMENTS:
        raise too_large(known)
    return np.empty(known, bool).shape  # NumPy refuses a negative one.


def from_numpy(values: np.ndarray[Any, Any], dtype: DType | None = None) -> Any:
    """A new array of constants. NumPy's default types become the kernel's."""
    default = {"f8": float, "c16": complex, "i8": int}.get(values.dtype.str[1:])
    dtype = dtype or (concrete(default) if default else as_dtype(values.dtype))
    return new_array(values.shape, [cast(x, dtype) for x in values.flat], dtype)


def array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    if isinstance(object, Shaped):
        wanted = _type(dtype, object.dtype)
        return object if not copy and wanted is object.dtype else object.astype(wanted)
    return new_array(*nested(object), _type(dtype))


def asarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=False)


def copy(a: Any) -> Any:
    return array(a)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    lengths, (given, values) = _shape(shape), nested(fill_value)
    places = np.broadcast_to(np.arange(len(values)).reshape(given), lengths)
    return new_array(lengths, [values[k] for k in places.flat], _type(dtype, element_type(values)))


def zeros(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 0, float if dtype is None else dtype)


def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 1, float if dtype is None else dtype)


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    a = as_operand(a)
    wanted = concrete(dtype or (a.dtype if isinstance(a, Shaped) else element_type([a])))
    shape = a.lengths if isinstance(a, Shaped) else ()
    blank = source_of(cast(0, wanted))._replace(shape=shape)
    return elementwise(lambda _, value: cast(value, wanted), [array_from(blank), fill_value])


def zeros_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 0, dtype)


def ones_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 1, dtype)


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    rows, columns = _shape((N, N if M is None else M))
    return from_numpy(np.eye(rows, columns, known_integer(k, "A diagonal")), _type(dtype))


def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


def arange(*ends: Any, dtype: Any = None) -> Any:
    floats = [end.known() if isinstance(end, Constant) else end for end in ends]
    known = [n if isinstance(n, float) else known_integer(n, "An end of `arange`") for n in floats]
    start, stop, step = (0, *known, 1) if len(known) == 1 else (*known, 1)[:3]
    _shape(max(math.ceil((stop - start) / step), 0))
    return from_numpy(np.arange(start, stop, step), _type(dtype))


def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    (count,) = _shape(num)
    step = (stop - start) / max(count - endpoint, 1)
    values = [start + k * step for k in range(count)]
    return array([*values[:-1], stop * 1.0] if endpoint and count > 1 else values)


def _rearranged(function: Callable[..., Any], arrays: Sequence[Any], *, fill: Any = None) -> Any:
    """A new array, laid out as NumPy's `function` lays out the places of these arrays' elements."""
    elements: list[Any] = []
    numbered = []
    for value in arrays:
        shape, own = nested(value)
        numbered.append(np.arange(1, len(own) + 1).reshape(shape) + len(elements))
        elements += own
    places = np.asarray(function(numbered))
    if places.size > MOST_ELEMENTS:
        raise too_large(places.shape)
    dtype = element_type(elements or [0.0])
    return new_array(places.shape, [elements[k - 1] if k else fill for k in places.flat], dtype)


def stack(arrays: Any, axis: int = 0) -> Any:
    return _rearranged(lambda places: np.stack(places, axis), list(arrays))


def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    return _rearranged(lambda places: np.concatenate(places, axis), list(arrays))


def hstack(tup: Any) -> Any:
    return _rearranged(np.hstack, list(tup))


def vstack(tup: Any) -> Any:
    return _rearranged(np.vstack, list(tup))


def column_stack(tup: Any) -> Any:
    return _rearranged(np.column_stack, list(tup))


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    known = known_integer(shift, "The shift of `roll`")
    return _rearranged(lambda places: np.roll(places[0], known, axis), [a])


def tril(m: Any, k: int = 0) -> Any:
    return _rearranged(lambda places: np.tril(places[0], k), [m], fill=0)


def triu(m: Any, k: int = 0) -> Any:
    return _rearranged(lambda places: np.triu(places[0], k), [m], fill=0)


def diagonal(a: Any, offset: int = 0) -> Any:
    """A view, as in NumPy."""
    a = as_operand(a)
    if isinstance(a, SmallArray):
        return a.viewed(lambda places: places.diagonal(offset))
    if not isinstance(a, Shaped) or a.ndim != 2:
        raise KernelCompileError("Only a matrix has a diagonal.")
    a = a[:, offset:] if offset >= 0 else a[-offset:]
    length = extent_op(Op.MIN, *a.lengths)
    if isinstance(a, LongArray):
        return a.viewed(a.source().rearranged((length,), lambda index: index * 2))
    a.prefer_dense()
    return a.view([as_value(length)], [index_op(Op.ADD, *a.steps)], a.start, a.bounds)


def diag(v: Any, k: int = 0) -> Any:
    v = as_operand(v)
    if isinstance(v, Shaped) and v.ndim == 2:
        return diagonal(v, k)
    return _rearranged(lambda places: np.diag(places[0], k), [v], fill=0)


def trace(a: Any, offset: int = 0) -> Any:
    return folds.sum(diagonal(a, offset), -1)


def transpose(a: Any, *order: Any, axes: Any = None) -> Any:
    a = as_operand(a)
    chosen = (order[0] if len(order) == 1 and not is_number(order[0]) else order) or axes
    found = normalize_axis_tuple(chosen, a.ndim) if chosen else range(a.ndim)[::-1]
    if len(found) != a.ndim:
        raise KernelCompileError(f"This array has {a.ndim} axes, but {len(found)} are named.")
    return a.transposed(found)


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    a = as_operand(a)
    order = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return a.transposed(order)


def flip(m: Any, axis: Any = None) -> Any:
    m = as_operand(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else None) for k in range(m.ndim))]


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    a = as_operand(a)
    before = (slice(None),) * normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later ^ earlier if a.dtype.is_bool else later - earlier
    return a


def allclose(a: Any, b: Any, *tolerances: Any, **options: Any) -> Any:
    return folds.all(special.isclose(as_operand(a), as_operand(b), *tolerances, **options))


def reshape(a: Any, *shape: Any) -> Any:
    """A view wherever NumPy gives one, and otherwise a copy."""
    a, wanted = as_operand(a), shape[0] if len(shape) == 1 and not is_number(shape[0]) else shape
    if isinstance(a, Array) and a.ndim == 1:
        return _split_row(a, wanted)
    old = require_small(a)
    lengths = [known_integer(n, "The shape of a small array") for n in wanted]
    new = np.empty(old, bool).reshape(lengths).shape
    if isinstance(a, SmallArray):
        places = a.choices[0].places
        if np.shares_memory(places, places.reshape(new)):
            return a.viewed(lambda places: places.reshape(new))
    elif isinstance(a, Array):
        steps = _reshaped_steps(old, _pinned_steps(a), new)
        if steps is not None:
            return a.view(list(map(as_value, new)), list(map(as_value, steps)), a.start, a.bounds)
    return new_array(new, nested(a)[1], a.dtype)


def _pinned_steps(a: Array) -> list[int]:
    if any(example(step) is None for step in a.steps):
        raise KernelCompileError("The strides of this view are data.\nReshape a .copy() of it.")
    return list(map(pin, a.steps))


def _reshaped_steps(shape: Any, steps: list[int], new: Any) -> Sequence[int] | None:
    """The steps that give the same elements a new shape, if there are any."""
    offsets = np.tensordot(steps, np.indices(shape), 1).reshape(new)
    found = [
        int(np.diff(offsets, axis=k).flat[0]) if n > 1 and offsets.size else 0
        for k, n in enumerate(new)
    ]
    return found if np.array_equal(np.tensordot(found, np.indices(new), 1), offsets) else None


def _not_negative(length: Extent) -> Extent:
    """A length for `reshape`. A bounds check relies on no extent being negative."""
    rule = "the only negative length that reshape takes is a single literal -1"
    if isinstance(length, int):
        if length < 0:
            raise KernelCompileError(f"{rule.capitalize()}, but this is {length}.")
        return length
    require(index_op(Op.GE, length, as_value(0)), rule)
    return extent_op(Op.MAX, length, 0)  # A GPU goes on after a fault.


def _split_row(row: Array, wanted: Sequence[Any]) -> Array:
    lengths: list[Extent] = [resolved(to_index(n, "A length")) for n in wanted]
    unknown = [k for k, n in enumerate(lengths) if isinstance(n, int) and n == -1]
    lengths = [n if k in unknown[:1] else _not_negative(n) for k, n in enumerate(lengths)]
    rest = size_of([n for k, n in enumerate(lengths) if k not in unknown])
    for k in unknown:
        lengths[k] = extent_op(Op.FLOOR_DIV, row.extents[0], rest)
    shapes = f"{show_shape(lengths)} and {show_shape(row.lengths)}"
    size = size_of(lengths)
    agree(size, row.extents[0], f"the new shape has another size: they are {shapes}")
    steps = [
        extent_op(Op.MUL, row.steps[0], size_of(lengths[k + 1 :])) for k in range(len(lengths))
    ]
    extents, strides = list(map(as_value, lengths)), list(map(as_value, steps))
    if is_same_value(size, row.extents[0]):
        return row.view(extents, strides, row.start, row.bounds)
    # A GPU goes on after a fault, and must then stay inside the row.
    fits = as_value(size), as_value(extent_op(Op.ADD, row.extents[0], 1))
    return row.view(extents, strides, row.start, [*row.bounds, fits], [as_value(0)])


def _as_row(a: Any) -> Any:
    a = as_operand(a)
    if not isinstance(a, Shaped):
        return array([a])
    return a if a.ndim == 1 else reshape(a, -1)


def ravel(a: Any) -> Any:
    """A view only if the elements are contiguous, as in NumPy, and otherwise a copy."""
    row = _as_row(a)
    if isinstance(row, SmallArray):
        has_gaps = row.which_part is not None or (np.diff(row.choices[0].places) != 1).any()
    else:
        has_gaps = isinstance(row, Array) and _pinned_steps(row) != [row.layout.width]
    return copy(row) if has_gaps and not is_one(row.lengths[0]) else row


def flatten(a: Any) -> Any:
    return copy(_as_row(a))


def fill(a: Any, value: Any) -> None:
    assign(a, value)


def real(val: Any) -> Any:
    val = as_operand(val)
    return val.real if isinstance(val, Shaped) or is_complex(val) else val


def imag(val: Any) -> Any:
    val = as_operand(val)
    return val.imag if isinstance(val, Shaped) or is_complex(val) else cast(0, element_type([val]))


def conjugate(x: Any) -> Any:
    return elementwise(lambda z: z.conjugate() if is_complex(z) else z, [x])


def angle(z: Any, deg: bool = False) -> Any:
    radians = transcendental.atan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians


def vdot(a: Any, b: Any) -> Any:
    return products.dot(conjugate(_as_row(a)), _as_row(b))


def cumsum(a: Any, axis: int | None = None) -> Any:
    dtype, (shape, elements) = folds.total_type(as_operand(a).dtype), nested(a)
    shape, axis = ((len(elements),), 0) if axis is None else (shape, axis)
    totals = [cast(element, dtype) for element in elements]
    places = np.moveaxis(np.arange(len(totals)).reshape(shape), axis, 0)
    for previous, place in zip(places[:-1].flat, places[1:].flat, strict=True):
        totals[place] = totals[previous] + totals[place]
    return new_array(shape, totals, dtype)


_FOLDS = ("sum", "prod", "mean", "var", "std", "any", "all", "argmin", "argmax")


def _item(array: Shaped) -> Any:
    if array.ndim:
        raise KernelCompileError("`item` takes an array with no axes.\nIndex this one.")
    return array[()]


def _conjugate_method(array: Shaped) -> Any:
    """Unlike NumPy's function, its method gives a real array itself."""
    return conjugate(array) if array.dtype.is_complex else array


METHODS: dict[str, Callable[..., Any]] = {name: getattr(folds, name) for name in _FOLDS} | {
    "min": folds.amin,
    "max": folds.amax,
    "dot": products.dot,
    "clip": lambda a, min=None, max=None: maths.clip(a, min, max),
    "conj": _conjugate_method,
    "conjugate": _conjugate_method,
    "item": _item,
    **{f.__name__: f for f in (copy, reshape, ravel, flatten, transpose, swapaxes)},
    **{f.__name__: f for f in (diagonal, trace, fill, cumsum)},
}
"""The methods that arrays of numbers have, each as a function of the array."""
