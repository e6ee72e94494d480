"""Reductions at the edges of the float range give NumPy's and SciPy's answers."""

import itertools

import numpy as np
import pytest
import scipy.special

import cubelet as cb
from tests.support import needs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rows_of(values, copies):
    return np.tile(np.array(list(itertools.product(values, repeat=3)), values.dtype), copies)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["var", "nanstd"])
@pytest.mark.slow
def test_a_spread_that_overflows_is_infinite(device, name, dtype):
    needs(device, dtype)
    most = np.finfo(dtype).max
    values = np.array([most, -most, most / 3, 0, 1, np.inf, np.nan], dtype)
    for x in (rows_of(values, 1), rows_of(values, 30)):
        # NumPy's own mean may overflow, so it works on scaled values.
        scale = 2.0 ** (np.finfo(dtype).maxexp - 2)
        is_large = (np.isfinite(x) & (abs(x) > 1)).any(axis=1)
        spread = np.var if name == "var" else np.nanvar
        kept = np.where(np.isnan(x), np.nanmax(x, axis=1, keepdims=True), x)
        varies = (kept != kept[:, :1]).any(axis=1)
        small = spread(x.astype(np.float64) / np.where(is_large, scale, 1)[:, None], axis=1)
        want = np.where(is_large & ~np.isnan(small), np.where(varies, np.inf, 0), small)
        got = np.asarray(getattr(cb, name)(cb.asarray(x, device=device), axis=1))
        np.testing.assert_allclose(got, want if name == "var" else np.sqrt(want), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logsumexp_keeps_small_terms(device, dtype):
    needs(device, dtype)
    most = np.finfo(dtype).max
    x = rows_of(np.array([0, -20, -45, -80, most, -most, np.inf, -np.inf, np.nan], dtype), 1)
    long = np.pad(x, [(0, 0), (70, 30)], constant_values=-np.inf)
    want = scipy.special.logsumexp(x.astype(np.float64), axis=1)
    for rows in (x, long):
        got = np.asarray(cb.logsumexp(cb.asarray(rows, device=device), axis=1))
        np.testing.assert_allclose(got, want, rtol=2e-5)
