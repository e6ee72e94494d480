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
from cubelet.language.extents import scratch_length
from cubelet.language.indexing import index_const
from cubelet.language.scalar import Scalar
from cubelet.language.vector import VectorType


def shared(dtype: Any, shape: int | tuple[int, ...]) -> Any:
    """An array that the units of a cube share. Its contents start undefined.

    Parameters
    ----------
    dtype : dtype or Vector type
        The type of each element.
    shape : int or tuple of int
        It must be known at compile time.

    Returns
    -------
    Array
        Each call in the kernel's text, and each inlined call of a helper, has its own.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if the shape is negative or not known at compile time.
    LaunchError
        If the kernel declares more than `client.properties.max_shared_memory`.

    Examples
    --------
    >>> @cb.kernel
    ... def reverse(x):
    ...     tile = cb.shared(x.dtype, cb.CUBE_DIM)
    ...     tile[cb.UNIT_POS] = x[cb.UNIT_POS]
    ...     cb.sync_cube()
    ...     x[cb.UNIT_POS] = tile[3 - cb.UNIT_POS]
    >>> x = np.int32([1, 2, 3, 4])
    >>> reverse[1, 4](x)
    >>> x.tolist()
    [4, 3, 2, 1]
    """
    refuse_under_forall("Shared memory")
    return _declare(Space.SHARED, dtype, shape)


def local(dtype: Any, shape: int | tuple[int, ...]) -> Any:
    """An array that belongs to one unit. Its contents start undefined.

    Parameters
    ----------
    dtype : dtype or Vector type
        The type of each element.
    shape : int or tuple of int
        Each length is known at compile time, or follows from the arguments' extents, as `len(x)`
        does. The kernel is then compiled for each value that the length takes.

    Returns
    -------
    Array
        Each call in the kernel's text, and each inlined call of a helper, has its own.

    Raises
    ------
    KernelCompileError
        If a length is negative, or is data.
    LaunchError
        If the kernel declares more than `client.properties.max_local_memory`.

    Examples
    --------
    >>> @cb.kernel
    ... def commonest(x):
    ...     counts = cb.local(cb.i32, 4)
    ...     counts[:] = 0
    ...     for value in x:
    ...         counts[value] += 1
    ...     x[0] = counts.argmax()
    >>> x = np.int32([0, 3, 1, 3])
    >>> commonest.forall(1)(x)
    >>> int(x[0])
    3
    """
    lengths = shape if isinstance(shape, (tuple, list)) else [shape]
    known = [scratch_length(n) if isinstance(n, Scalar) else n for n in lengths]
    return _declare(Space.LOCAL, dtype, known)


def sync_cube() -> None:
    """Wait for every unit of the cube, and see what each wrote to shared and global memory.

    Raises
    ------
    KernelCompileError
        Under `forall`, or if some units of the cube might not reach the call.

    Examples
    --------
    >>> @cb.kernel
    ... def rotate(x):
    ...     value = x[(cb.UNIT_POS + 1) % 4]
    ...     cb.sync_cube()  # Every unit has read before any writes.
    ...     x[cb.UNIT_POS] = value
    >>> x = np.int32([1, 2, 3, 4])
    >>> rotate[1, 4](x)
    >>> x.tolist()
    [2, 3, 4, 1]
    """
    refuse_under_forall("A barrier")
    emitter().effect(Op.SYNC_CUBE)


def sync_plane() -> None:
    """Wait for the other units of the plane, and see what they wrote to shared and global memory.

    Raises
    ------
    KernelCompileError
        Under `forall`.

    Examples
    --------
    >>> @cb.kernel
    ... def swap_pairs(x):
    ...     value = x[cb.UNIT_POS ^ 1]
    ...     cb.sync_plane()
    ...     x[cb.UNIT_POS] = value
    >>> x = np.int32([1, 2, 3, 4])
    >>> swap_pairs[1, 4](x)
    >>> x.tolist()
    [2, 1, 4, 3]
    """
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
