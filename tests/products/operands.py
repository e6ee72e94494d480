"""Operands for the tests of matrix products, and the reference that they are held to."""

import numpy as np
import pytest

import cubelet as cb

LAYOUTS = {
    "C": (lambda x: x, lambda x: x),
    "F": (lambda x: x.T, lambda x: x.T),
    "reversed": (lambda x: x[..., ::-1], lambda x: x[..., ::-1]),
    "gaps": (lambda x: np.repeat(x, 2, axis=-1), lambda x: x[..., ::2]),
}
"""What to store, and the view of that which holds the original."""


def core(*values):
    """A case that runs on each device's variants too."""
    return pytest.param(*values, marks=pytest.mark.core)


def laid_out(x, layout, device):
    store, view = layout
    return view(cb.asarray(np.array(store(x), order="C"), device=device))


def require_types(device, *dtypes):
    if missing := set(dtypes) - cb.client(device).properties.element_types:
        pytest.skip(f"the device lacks {missing}")


def numbers(rng, dtype, shape):
    if dtype.kind in "iu":
        return rng.integers(dtype.min, dtype.max, shape, dtype.dtype, endpoint=True)
    if dtype.kind == "c":
        return (rng.standard_normal((*shape, 2)) @ [1, 1j]).astype(dtype.dtype)
    return (
        rng.random(shape) < 0.2 if dtype.is_bool else rng.standard_normal(shape).astype(dtype.dtype)
    )


def assert_is_product(found, a, b, addend=0):
    """Integers wrap. A float is within one rounding to its type, and the error of a sum."""
    if found.dtype.kind in "biu":
        x, y, old = (np.asarray(z).astype(np.int64) for z in (a, b, addend))
        np.testing.assert_array_equal(found, (x @ y + old).astype(found.dtype), strict=True)
        return
    wide = np.complex128 if found.dtype.kind == "c" else np.float64
    x, y, old = (np.asarray(z).astype(wide) for z in (a, b, addend))
    expected, size = x @ y + old, abs(x) @ abs(y) + abs(old)
    rounding = {"float16": 2.0**-11, "bfloat16": 2.0**-8}.get(found.dtype.name, 0)
    summing = 2.0**-50 if found.dtype == wide else 2.0**-21
    assert found.shape == expected.shape
    error = abs(found.astype(wide) - expected)
    assert (error <= rounding * (abs(expected) + 2.0**-14) + summing * size).all(), error.max()
