"""Arrays as arguments: what a kernel is specialised on, and what it is told at run time.

The element type, the rank and the axis of stride 1 are compiled in. So is that axis's extent if it
is 2 to 4 and the next axis follows with no gap, as in an array of points. No other length is.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from cubelet.dtypes import AddressType, DType, resolve
from cubelet.language.annotations import Annotation
from cubelet.language.array import Array
from cubelet.runtime.arguments.interop import locate
from cubelet.runtime.arguments.launch_arg import KernelBuilder, KernelLauncher
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView, first_byte

LONGEST_FIXED_EXTENT = 4
VECTOR_SIZES = (1, 2, 4, 8, 16)
WIDEST_ALIGNMENT = 16


class ArrayForm(NamedTuple):
    """An array's compilation argument. `None` stands for a number that is passed at run time."""

    dtype: DType
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    vector_size: int | None = None
    alignment: int = 0


@lru_cache(maxsize=1024)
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
            fixed_shape[inner] = fixed_strides[outer] = extent
    reach = max(math.prod(shape), span_of(shape, strides)[1], *shape)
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
    pairs = zip(fixed_shape + fixed_strides, passed_shape + passed_strides, strict=True)
    numbers = tuple(number for fixed, number in pairs if fixed is None)
    return ArrayForm(dtype, tuple(fixed_shape), tuple(fixed_strides), vector_size), numbers, reach


@dataclass(frozen=True)
class Vectorized:
    """What `vectorized` returns."""

    client: ComputeClient | None
    view: BufferView
    size: int
    alignment: int

    def __repr__(self) -> str:
        return f"<vectorized by {self.size}: {self.view.dtype} of shape {self.view.shape}>"


def vectorized(array: Any, size: int) -> Vectorized:
    """Pass `array` to a kernel as an array of `Vector[T, size]`, along its last axis."""
    size = operator.index(size)
    if size not in VECTOR_SIZES:
        raise ValueError(f"a vector size must be one of {VECTOR_SIZES}, not {size}")
    client, view = locate(array)
    if not view.shape or view.shape[-1] % size:
        raise ValueError(f"the last axis of shape {view.shape} is not a multiple of {size}")
    if size > 1 and view.strides[-1] != 1 and 0 not in view.shape:
        raise ValueError(f"vectors need a last axis of stride 1, not {view.strides[-1]}")
    start, itemsize = first_byte(view), view.dtype.itemsize
    rows = [s * itemsize for n, s in zip(view.shape[:-1], view.strides, strict=False) if n > 1]
    return Vectorized(client, view, size, math.gcd(WIDEST_ALIGNMENT, size * itemsize, start, *rows))


class ArrayArg:
    """Any array whose elements suit the annotation."""

    def __init__(self, annotation: Annotation) -> None:
        self.dtype = annotation.dtype
        self.number = annotation.number
        self.vector_size = annotation.vector_size

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        size = None
        if type(value) is Vectorized:
            client, view, size = value.client, value.view, value.size
        else:
            client, view = locate(value)
        if (self.dtype or self.number) and (
            view.dtype is not self.dtype or size != self.vector_size
        ):
            self._check_elements(client, view.dtype, size)
        form, numbers, reach = specialise(view.dtype, view.shape, view.strides, size)
        launcher.follow(client)
        launcher.arrays.append(view)
        launcher.scalars += numbers
        if reach > launcher.reach:
            launcher.reach = reach
        return form if size is None else form._replace(alignment=value.alignment)

    def _check_elements(self, client: ComputeClient | None, dtype: DType, size: int | None) -> None:
        wanted: object
        if self.dtype is None:
            wanted = "floats" if self.number is float else "integers"
            suits = dtype.is_float if self.number is float else dtype.is_integer
        else:
            wanted = resolve(self.dtype, 64 if client is None else client.target.index_bits)
            suits = dtype is wanted
        if not suits or size != self.vector_size:
            raise TypeError(
                f"expected an array of {_element_name(wanted, self.vector_size)}, "
                f"not of {_element_name(dtype, size)}"
            )

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Array:
        form: ArrayForm = compilation_arg
        name, fixed = builder.name, builder.ir.index
        buffer = builder.buffer(form.dtype, form.alignment)
        shape = tuple(
            builder.extent(f"{name}.shape[{axis}]") if extent is None else fixed(extent)
            for axis, extent in enumerate(form.shape)
        )
        strides = tuple(
            builder.stride(f"{name}.strides[{axis}]") if stride is None else fixed(stride)
            for axis, stride in enumerate(form.strides)
        )
        return Array(buffer, name, shape, strides, form.vector_size)


def _element_name(dtype: object, vector_size: int | None) -> str:
    return str(dtype) if vector_size is None else f"Vector[{dtype}, {vector_size}]"
