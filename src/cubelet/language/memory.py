"""Memory that a kernel declares, and the barriers that order it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.ir import Buffer, Op, Space
from cubelet.language.array import Array
from cubelet.language.context import concrete, current, emitter
from cubelet.language.elements import SCALARS, ElementLayout, layout_of
from cubelet.language.indexing import index_const
from cubelet.language.vector import VectorType


def shared(dtype: Any, shape: int | tuple[int, ...]) -> Any:
    """An array that the units of a cube share. Its contents start undefined.

    `dtype` is an element type or a `cb.Vector[T, n]`, and `shape` is known at compile time.
    """
    refuse_under_forall("Shared memory")
    return _declare(Space.SHARED, dtype, shape)


def local(dtype: Any, shape: int | tuple[int, ...]) -> Any:
    """An array that belongs to one unit. Its contents start undefined.

    `dtype` is an element type or a `cb.Vector[T, n]`, and `shape` is known at compile time.
    """
    return _declare(Space.LOCAL, dtype, shape)


def sync_cube() -> None:
    """Wait for every unit of the cube, and see what each wrote to shared and global memory."""
    refuse_under_forall("A barrier")
    emitter().effect(Op.SYNC_CUBE)


def sync_plane() -> None:
    """See what the other units of the plane wrote to shared and global memory."""
    refuse_under_forall("A barrier")
    emitter().effect(Op.SYNC_PLANE)


def refuse_under_forall(what: str) -> None:
    if current().forall is not None:
        raise KernelCompileError(
            f"{what} needs a cube of a known size, and `forall` picks the cubes itself.\n"
            "Launch with kernel[cube_count, cube_dim](...)."
        )


def dense(buffer: Buffer, shape: Sequence[int], layout: ElementLayout = SCALARS) -> Array:
    """The whole of `buffer`, in C order."""
    steps = [math.prod(shape[axis + 1 :]) * layout.width for axis in range(len(shape))]
    extents = tuple(map(index_const, shape))
    return Array(buffer, buffer.name, extents, tuple(map(index_const, steps)), layout)


def named(array: Array, name: str) -> Array:
    """Have messages call memory that a kernel declares by the first variable that holds it."""
    if array.buffer.space is Space.GLOBAL or array.name.isidentifier():
        return array
    if array.buffer.space is not Space.CONSTANT:  # Equal tables share a buffer.
        array.buffer.name = name
    object.__setattr__(array, "name", name)  # A copy would be another object to `is`.
    return array


def _declare(space: Space, element: Any, shape: Any) -> Array:
    extents = [operator.index(n) for n in (shape if isinstance(shape, (tuple, list)) else [shape])]
    if any(extent < 0 for extent in extents):
        raise KernelCompileError(f"A shape cannot be negative, but this is {tuple(extents)}.")
    size = element.size if isinstance(element, VectorType) else None
    dtype = concrete(element.dtype if size else element)
    if dtype.is_record:
        raise KernelCompileError(
            "A kernel cannot declare records.\nDeclare an array for each field."
        )
    layout = layout_of(dtype, size)
    length = max(math.prod(extents), 1) * layout.width
    buffer = Buffer(f"the {space.value} array", dtype.part, space, length)
    if size:
        buffer.alignment = dtype.itemsize * (size & -size)
    emitter().program.buffers.append(buffer)
    return dense(buffer, extents, layout)
