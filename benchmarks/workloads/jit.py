"""Numba's decorators, set as its page of performance tips advises."""

from functools import partial

import numba

from benchmarks import settings

FINITE_OR_NOT = settings.fastmath() and {"reassoc", "contract", "arcp", "nsz", "afn"}
"""`fastmath` for data with NaN or infinity, which Numba's `fastmath=True` assumes away."""


def jit(function=None, **options):
    if function is None:
        return partial(jit, **options)
    if settings.fastmath():
        # Numba's cache tells functions apart by their names, and not by their options.
        function.__qualname__ += "_fastmath"
    # NumPy's error model drops the test before each division, which would stop SIMD.
    defaults = {"cache": True, "error_model": "numpy", "fastmath": settings.fastmath()}
    return numba.njit(**defaults | options)(function)


parallel = partial(jit, parallel=True)
