"""Check chunks against what their array declares, which Dask itself takes on trust.

A chunk that differs is refused only where the difference could change the result.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cubelet.errors import warn

Chunk = np.ndarray[Any, Any]


def as_declared(chunk: Any, dtype: np.dtype[Any]) -> Any:
    """A chunk's values in the type that the kernel was compiled for."""
    if isinstance(chunk, np.ma.MaskedArray):
        raise TypeError("a chunk's mask would be ignored; pass da.ma.filled(x, ...)")
    chunk = np.asarray(chunk)
    if chunk.dtype == dtype:
        return chunk
    problem = f"a chunk holds {chunk.dtype}, but its Dask array declares {dtype}"
    remedy = "Give map_blocks or from_delayed the dtype= that the chunks really have"
    if chunk.dtype.kind == "c":
        raise TypeError(f"{problem}. Complex numbers are not supported")
    with np.errstate(all="ignore"):
        converted = chunk.astype(dtype)
        back = converted.astype(chunk.dtype)
    if not np.all((converted == chunk) & (back == chunk) | (converted != converted)):
        if dtype.kind in "biu":
            raise ValueError(f"{problem}, which would change its values. {remedy}")
        if not np.can_cast(chunk.dtype, dtype):
            warn(f"Values are rounded: {problem}.\n{remedy}.")
    return converted


def warn_if_emptied(chunk: Chunk, place: Sequence[slice]) -> None:
    """For a reduction such as `max`. No task can tell whether the other chunks are empty too."""
    if not chunk.size and all(part.stop > part.start for part in place):
        warn(
            "A chunk is empty, though its Dask array declares that it is not. If all are, the "
            "result means nothing.\nCall x.compute_chunk_sizes()."
        )


def check_shapes(
    chunks: Sequence[Chunk],
    place: Sequence[slice],
    counted: Collection[int],
    filled: Collection[int],
) -> None:
    """The operands' chunks must be alike, and have as many axes as `place`.

    Those axes that are `counted` must have their declared lengths. Those that are `filled` must
    have an element if they are declared to.
    """
    declared = tuple(part.stop - part.start for part in place)
    for chunk in chunks:
        shape = chunk.shape
        if shape != declared and (
            len(shape) != len(declared)
            or any(other.shape != shape for other in chunks)
            or any(shape[axis] != declared[axis] for axis in counted)
            or any(declared[axis] and not shape[axis] for axis in filled)
        ):
            raise ValueError(
                f"a chunk has the shape {shape}, but its Dask array declares {declared}. "
                "Give map_blocks the chunks= that it makes, or call x.compute_chunk_sizes()"
            )
