"""Reductions and scans of complex numbers, against NumPy in complex128."""

import numpy as np
import pytest

import cubelet as cb
from tests.arrays.plain import normal

Z = normal(70, 300, dtype=np.complex64)
TURNS = Z / abs(Z)


def assert_close(actual, expected, dtype=np.complex64):
    assert np.asarray(actual).dtype == dtype
    np.testing.assert_allclose(np.asarray(actual), expected, atol=2e-4 * abs(expected).max())


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "cumsum"])
@pytest.mark.slow
def test_each_axis_and_any_strides(device, name):
    ours, numpys = getattr(cb, name), getattr(np, name)
    x = TURNS[:, :50] if name == "prod" else Z
    on_device = cb.asarray(x, device=device)
    for axis in (None, 0):
        assert_close(ours(on_device[::-1], axis), numpys(x[::-1].astype(complex), axis))


def test_numpy_arrays_dtype_out_and_repeats():
    for length in (300, 300, 300, 17, 0):
        total = cb.sum(Z[0, :length])
        assert type(total) is np.complex64 and total == pytest.approx(Z[0, :length].sum(), 1e-5)
    assert_close(cb.sum(Z.real, 1, dtype=complex), Z.real.sum(1), complex)
    out = np.zeros(70, complex)
    assert cb.mean(Z, 1, out=out) is out
    np.testing.assert_allclose(out, Z.astype(complex).mean(1), rtol=1e-12)
    assert_close(cb.cumprod(TURNS[0]), np.cumprod(TURNS[0].astype(complex)))
    assert cb.count_nonzero(np.array([0, 1j, 1, 0])) == 2


def test_maps_take_and_give_complex_numbers():
    a, b = Z[0], Z[1]
    assert cb.max(cb.map(abs, a)) == pytest.approx(abs(a).max(), 1e-6)
    inner = cb.sum(cb.map(lambda p, q, w: p.conjugate() * q * w, a, b, 2j))
    assert_close(inner, np.vdot(a, b) * 2j)
    assert_close(cb.sum(cb.map(lambda t: np.exp(1j * t), a.real)), np.exp(1j * a.real).sum())


def test_a_product_overflows_only_if_its_result_does():
    z = np.array([1e30j] * 50 + [1e-30] * 50, np.complex64)
    assert cb.prod(z) == pytest.approx(-1, 1e-4)


def test_what_needs_an_order_or_a_real_result_is_refused():
    with pytest.raises(TypeError, match="max does not take complex numbers"):
        cb.max(Z)
    with pytest.raises(TypeError, match="complex, but out is f64"):
        cb.sum(Z, 1, out=np.zeros(70))
