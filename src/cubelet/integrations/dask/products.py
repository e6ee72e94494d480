"""Matrix products of Dask arrays: a product for each pair of chunks, and a sum over the depth."""

from __future__ import annotations

import functools
from typing import Any

import dask.array as da
import numpy as np

from cubelet import reductions
from cubelet.algorithms.elementwise import Mapped
from cubelet.algorithms.matmul.function import product
from cubelet.algorithms.ufuncs.operators import evaluate
from cubelet.dtypes import as_dtype
from cubelet.integrations.dask.chunks import as_declared
from cubelet.integrations.dask.graphs import require_numpy_chunks


def matmul(a: Any, b: Any, out: Any, dtype: Any) -> Any:
    """Nothing is computed, but for a `cb.map` that has no Dask array in it."""
    if out is not None:
        raise TypeError("the result for a Dask array is lazy, so it cannot be written to `out`")
    a, b = (da.asanyarray(evaluate(x, None) if type(x) is Mapped else x) for x in (a, b))
    for array in (a, b):
        require_numpy_chunks(array)
    # With no depth nothing is multiplied, and the types and the ranks are still checked.
    empties = [np.zeros((0,) * x.ndim, x.dtype) for x in (a, b)]
    dtype = product(empties[0], empties[1], None, dtype).dtype
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not line up")
    rank = len(np.broadcast_shapes(left.shape[:-2], right.shape[:-2]))
    batch = [f"b{axis}" for axis in range(rank)]
    wide = np.dtype(np.float32) if as_dtype(dtype).is_half else dtype
    parts = da.blockwise(
        functools.partial(_on_chunks, (a.dtype, b.dtype), dtype, wide),
        (*batch, "m", "k", "n"),
        left,
        (*batch[rank + 2 - left.ndim :], "m", "k"),
        right,
        (*batch[rank + 2 - right.ndim :], "k", "n"),
        adjust_chunks={"k": 1},
        meta=np.empty((0,) * (rank + 3), wide),
        token="cubelet-matmul",
    )
    total = (
        reductions.any(parts, -2) if dtype.kind == "b" else reductions.sum(parts, -2, dtype=wide)
    )
    return total.astype(dtype)[
        ..., slice(None) if a.ndim > 1 else 0, slice(None) if b.ndim > 1 else 0
    ]


def _on_chunks(declared: tuple[Any, Any], dtype: Any, wide: Any, *chunks: Any) -> Any:
    a, b = (x.astype(dtype, copy=False) for x in map(as_declared, chunks, declared))
    return product(a, b, None, wide)[..., None, :]
