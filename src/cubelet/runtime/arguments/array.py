"""Arrays as arguments: what a kernel is specialised on, and what it is told at run time.

The element type, the rank and the axis of stride 1 are compiled in. So is that axis's extent if it
is 2 to 4 and the next axis follows with no gap, as in an array of points. Any other length is
passed at run time, unless the kernel uses that axis whole: see `language/extents.py`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.dtypes import ELEMENT_TYPES, AddressType, DType, resolve
from cubelet.language.annotations import Annotation
from cubelet.language.array import Array
from cubelet.language.elements import SCALARS, layout_of
from cubelet.runtime.arguments import pytorch
from cubelet.runtime.arguments.array_guards import guard_array
from cubelet.runtime.arguments.interop import locate
from cubelet.runtime.arguments.launch_arg import KernelBuilder, KernelLauncher
from cubelet.runtime.arguments.records import expand_records, register_fields
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, as_parts, first_byte
from cubelet.runtime.trace import Symbol, attribute, exact_type, fixed, greatest

LONGEST_FIXED_EXTENT = 4
VECTOR_SIZES = (1, 2, 4, 8, 16)
WIDEST_ALIGNMENT = 16
_NUMBERS: dict[object, tuple[str, str]] = {
    int: ("integers", "iu"),
    float: ("floats", "f"),
    complex: ("complex numbers", "c"),
}


class ArrayForm(NamedTuple):
    """An array's compilation argument. `None` stands for a number that is passed at run time."""

    dtype: DType
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    vector_size: int | None = None
    alignment: int = 0
    aligned_fields: tuple[bool, ...] = ()


def specialise(
    dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], vector_size: int | None
) -> tuple[ArrayForm, tuple[int, ...], int]:
    """The form, the numbers that it leaves open, and the largest number that an offset needs."""
    rank = len(shape)
    # The stride of an axis that is never stepped along may be anything, so it decides nothing.
    stepped = [extent > 1 and 0 not in shape for extent in shape]
    fixed_shape: list[int | None] = [None] * rank
    fixed_strides: list[int | None] = [None] * rank
    dense = [axis for axis in range(rank) if stepped[axis] and strides[axis] == 1]
    if rank and (dense or not stepped[-1]):
        inner = dense[-1] if dense else rank - 1
        fixed_strides[inner] = 1
        outer = inner - 1 if inner == rank - 1 else inner + 1
        extent = shape[inner]
        short = rank > 1 and inner in (0, rank - 1) and 2 <= extent <= LONGEST_FIXED_EXTENT
        if short and (strides[outer] == extent or not stepped[outer]):
            fixed_shape[inner] = fixed_strides[outer] = int(extent)
    reach = greatest(math.prod(shape), span_of(shape, strides)[1], *shape)
    passed_shape = list(shape)
    passed_strides = [
        stride if used or abs(stride) <= AddressType.U32.limit else 0
        for stride, used in zip(strides, stepped, strict=True)
    ]
    if vector_size is not None:
        passed_shape[-1] //= vector_size
        passed_strides[-1] *= vector_size
        fixed_shape[-1] = fixed_shape[-1] and passed_shape[-1]
        fixed_strides[-1] = fixed_strides[-1] and fixed_strides[-1] * vector_size
    if dtype.is_complex:  # A kernel counts its steps in the floats that make up the elements.
        passed_strides = [2 * stride for stride in passed_strides]
        fixed_strides = [stride and 2 * stride for stride in fixed_strides]
        reach *= 2
    if dtype.is_record:
        reach *= dtype.itemsize
    pairs = zip(fixed_shape + fixed_strides, passed_shape + passed_strides, strict=True)
    numbers = tuple(number for fixed, number in pairs if fixed is None)
    return ArrayForm(dtype, tuple(fixed_shape), tuple(fixed_strides), vector_size), numbers, reach


class Vectorized:
    """What `vectorized` returns."""

    __slots__ = ("array", "size")

    def __init__(self, array: Any, size: int) -> None:
        self.array, self.size = array, size

    @property
    def client(self) -> ComputeClient | None:
        return locate(self.array)[0]

    @property
    def view(self) -> BufferView:
        return locate(self.array)[1]

    def __repr__(self) -> str:
        return f"<vectorized by {self.size}: {self.view.dtype} of shape {self.view.shape}>"


def vectorized(array: Any, size: int) -> Vectorized:
    """Pass `array` to a kernel as an array of `cb.Vector[T, size]`, along its last axis.

    Parameters
    ----------
    array : array
        Of any kind. It is not copied.
    size : {1, 2, 4, 8, 16}
        The number of elements in a vector.

    Raises
    ------
    ValueError
        Unless `size` divides the last axis, and that axis has a stride of 1.

    Examples
    --------
    >>> @cb.kernel
    ... def add_up(x, out):
    ...     out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS].sum()
    >>> out = np.zeros(2)
    >>> add_up.forall(2)(cb.vectorized(np.arange(8.0), 4), out)
    >>> out
    array([ 6., 22.])
    """
    size = operator.index(size)
    if size not in VECTOR_SIZES:
        raise ValueError(f"a vector size must be one of {VECTOR_SIZES}, not {size}")
    if type(array) is np.ndarray:
        _check_vectors(array.shape, array.strides, array.itemsize, size)
    elif pytorch.is_dense(array):
        _check_vectors(tuple(array.shape), array.stride(), 1, size)
    else:
        view = locate(array)[1]
        _check_vectors(view.shape, view.strides, 1, size)
    return Vectorized(array, size)


def _check_vectors(shape: Sequence[int], strides: Sequence[int], unit: int, size: int) -> None:
    if not shape or shape[-1] % size:
        raise ValueError(f"the last axis of shape {shape} is not a multiple of {size}")
    if size > 1 and strides[-1] != unit and 0 not in shape:
        raise ValueError(f"vectors need a last axis of stride 1, not {strides[-1] // unit}")


def common_power_of_two(largest: int, *numbers: int) -> int:
    """The greatest power of two that divides all of them, `largest` included."""
    power = largest & -largest
    while any(number % power for number in numbers):
        power //= 2
    return power


class ArrayArg:
    """Any array whose elements suit the annotation."""

    def __init__(self, annotation: Annotation) -> None:
        self.dtype = annotation.dtype
        self.number = annotation.number
        self.vector_size = annotation.vector_size

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        size = None
        if exact_type(value) is Vectorized:
            value, size = attribute(value, "array"), fixed(attribute(value, "size"))
        client, view = guard_array(value) if isinstance(value, Symbol) else locate(value)
        if size is not None:
            _check_vectors(view.shape, view.strides, 1, size)
            if view.dtype not in ELEMENT_TYPES:
                raise TypeError(f"a vector holds real numbers, not {view.dtype}")
        if (self.dtype or self.number) and (
            view.dtype is not self.dtype or size != self.vector_size
        ):
            self._check_elements(client, view.dtype, size)
        form, numbers, reach = specialise(view.dtype, view.shape, view.strides, size)
        launcher.follow(client)
        if view.dtype.is_record:
            form = form._replace(aligned_fields=register_fields(view, launcher))
        else:
            launcher.arrays.append(as_parts(view) if view.dtype.is_complex else view)
        launcher.scalars += numbers
        launcher.reach = greatest(launcher.reach, reach)
        if size is None:
            return form
        itemsize = view.dtype.itemsize
        rows = [s * itemsize for n, s in zip(view.shape[:-1], view.strides, strict=False) if n > 1]
        widest = min(WIDEST_ALIGNMENT, size * itemsize)
        return form._replace(alignment=common_power_of_two(widest, first_byte(view), *rows))

    def _check_elements(self, client: ComputeClient | None, dtype: DType, size: int | None) -> None:
        wanted: object
        if self.dtype is None:
            wanted, kinds = _NUMBERS[self.number]
            suits = dtype.kind in kinds
        else:
            wanted = resolve(self.dtype, 64 if client is None else client.target.index_bits)
            suits = dtype is wanted
        if not suits or size != self.vector_size:
            raise TypeError(
                f"expected an array of {_element_name(wanted, self.vector_size)}, "
                f"not of {_element_name(dtype, size)}"
            )

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        form: ArrayForm = compilation_arg
        name, constant = builder.name, builder.ir.index
        shape = tuple(
            builder.extent(f"{name}.shape[{axis}]") if extent is None else constant(extent)
            for axis, extent in enumerate(form.shape)
        )
        strides = tuple(
            builder.stride(f"{name}.strides[{axis}]") if stride is None else constant(stride)
            for axis, stride in enumerate(form.strides)
        )
        if form.dtype.is_record:
            return expand_records(form.dtype, form.aligned_fields, shape, strides, builder)
        buffer = builder.buffer(form.dtype.part, form.alignment)
        layout = layout_of(form.dtype, form.vector_size)
        components = [] if layout is SCALARS else [(constant(layout.width), constant(1))]
        buffer.axes = (*zip(shape, strides, strict=True), *components)
        return Array(buffer, name, shape, strides, layout)


def _element_name(dtype: object, vector_size: int | None) -> str:
    return str(dtype) if vector_size is None else f"Vector[{dtype}, {vector_size}]"
