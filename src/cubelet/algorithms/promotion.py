"""The type of the result of arithmetic on whole arrays."""

from __future__ import annotations

import numpy as np

from cubelet.dtypes import DType, as_dtype, bf16, c64, c128, f16, f32, f64


def result_type(ufunc: np.ufunc, types: tuple[DType | type, ...], has_f64: bool) -> DType:
    """NumPy's, but a device that lacks `f64` makes do with `f32`."""
    has_bf16 = any(t is bf16 for t in types)
    # `bf16` promotes as `f16` does, and the two together need `f32`.
    known = [(f16 if t is bf16 else t).dtype if isinstance(t, DType) else t for t in types]
    found = as_dtype(ufunc.resolve_dtypes((*known, None))[-1])
    if has_bf16 and found is f16:
        return f32 if any(t is f16 for t in types) else bf16
    return found if has_f64 else {f64: f32, c128: c64}.get(found, found)
