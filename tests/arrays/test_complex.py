"""Complex numbers, against `cmath` and NumPy."""

import cmath
import itertools

import numpy as np
import pytest

import cubelet as cb
from tests.arrays.plain import assert_as_numpy, normal
from tests.frontend.snippets import expand, kernel_of
from tests.support import needs, run

Z, M = normal(33, 3, dtype=np.complex64), normal(33, 2, 2, seed=1, dtype=np.complex64)
X = normal(33, 2, seed=2)


def arithmetic(v, m, x):
    z, w, r = v[0], v[1], x[0]
    mixed = z + 1, 2j * r, r - z, 1 / z, z / r, complex(r, 2), complex(z), np.complex64(r), -z
    powers = z**2, z**-3, z**0, z**0.5, z**r, z**w, 2**z
    parts = z.real, z.imag, z.conjugate(), abs(z), r.real, r.imag, z == w, z != z, bool(z)
    close = np.isclose(z, z.real), np.allclose(v, v.conj()), np.allclose(v, v), np.sinc(z / 4)
    return (
        close,
        z * w,
        z / w,
        mixed,
        powers,
        parts,
        np.angle(z),
        cmath.polar(z),
        cmath.rect(r, x[1]),
    )


def control(v, m, x):
    z, total, k, chosen = 0j, 0, 0, x[0]
    while abs(z) < 2 and k < 5:
        z = z * z + v[0]
        total += v[k % 3]
        k += 1
    if x[1] > 0:
        chosen = v[2]
    return z, total, chosen + 0j, (1j, v[0], 2.5 + 0j)[k % 3]


def arrays(v, m, x):
    a = np.zeros(3, complex)
    a += v * x[0]
    a.imag[0] = 4
    m[0, 0] += 1j
    m[1] = x
    v.real = 1
    made = np.array([1, v[0]]), x * 1j, x.astype(np.complex64), np.where(x > 0, m[0], 0)
    folds = a.sum(), a.prod(), m.mean(0), np.vdot(v, a), np.linalg.norm(m), abs(a).argmax()
    return a, made, folds, m @ m.conj().T, np.exp(a), a.real, np.linalg.inv(m), np.linalg.det(m)


@pytest.mark.core
def test_complex_numbers_follow_numpy(device):
    assert_as_numpy(device, (arithmetic, control, arrays), Z, M, X, rtol=2e-4, atol=1e-4)


def test_long_complex_rows(device):
    def rows(a, b):
        b[:] = a.conj() * 2j
        return np.vdot(a, b), abs(a).max(), a.imag.sum()

    a = normal(3, 101, dtype=np.complex64)
    assert_as_numpy(device, (rows,), a, a, atol=1e-3)


FUNCTIONS = (cmath.sqrt, cmath.log, cmath.exp, cmath.sin, cmath.cos, cmath.tanh, cmath.log10, abs)


@cb.kernel
def evaluate(z, out):
    i = cb.ABSOLUTE_POS
    for k, function in enumerate(FUNCTIONS):
        out[i, k] = function(z[i])


@cb.kernel
def divide(z, w, out):
    i = cb.ABSOLUTE_POS
    out[i] = z[i] / w[i]


def grid(dtype, device):
    needs(device, np.finfo(dtype).dtype)
    info = np.finfo(dtype)
    sizes = [0, 1e-3, 0.6, 0.8, 1, 3, 30, np.log(info.max) + 0.2]
    if device.target.strict_floats:
        sizes += [info.max * 0.7, np.sqrt(info.max) * 4, info.tiny, info.smallest_subnormal * 3]
    signed = [sign * float(size) for size in sizes for sign in (1, -1)]
    return np.array([complex(*pair) for pair in itertools.product(signed, signed)], dtype)


def assert_close(actual, expected, dtype, label, ulps=12):
    info = np.finfo(dtype)
    if max(abs(expected.real), abs(expected.imag)) < float(info.max):
        size = max(abs(expected.real), abs(expected.imag))
        error = max(abs(actual.real - expected.real), abs(actual.imag - expected.imag))
        assert error <= ulps * (float(info.eps) * size + float(info.smallest_subnormal)), label


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_branch_cuts_and_the_ends_of_the_range_are_cmaths(device, dtype):
    z = grid(dtype, device)
    out = run(device, evaluate.forall(len(z)), z, np.zeros((len(z), len(FUNCTIONS)), dtype))
    ulps = 12 if device.target.strict_floats else 2000
    for point, row in zip(z.tolist(), out.tolist(), strict=True):
        for function, actual in zip(FUNCTIONS, row, strict=True):
            try:
                expected = complex(function(point))
            except (OverflowError, ValueError):
                continue
            assert_close(actual, expected, dtype, (function, point, actual, expected), ulps)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_division_overflows_only_if_its_result_does(device, dtype):
    from fractions import Fraction

    points = grid(dtype, device)
    z, w = np.random.default_rng(0).choice(points[points != 0], (2, 1500))
    out = run(device, divide.forall(len(z)), z, w, np.zeros_like(z))
    for p, q, actual in zip(z.tolist(), w.tolist(), out.tolist(), strict=True):
        a, b, c, d = map(Fraction, (p.real, p.imag, q.real, q.imag))
        parts = (a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)
        if max(map(abs, parts)) < Fraction(float(np.finfo(dtype).max)) * Fraction(99, 100):
            assert_close(actual, complex(*parts), dtype, (p, q, actual))


@cb.kernel
def accumulate(z, scale: cb.c64, shift, bins, atomic):
    i = cb.ABSOLUTE_POS
    bins[i % 2] += scale * z[i] + shift
    cb.atomic_add(atomic, i % 2, z[i])


@pytest.mark.core
def test_complex_arguments_and_updates(device):
    z = (np.arange(200) * (1 - 2j)).astype(np.complex64)
    sums = z.reshape(-1, 2).sum(0)
    for scale in (2j, 3, np.complex64(1 + 1j)):
        bins, atomic = np.zeros((2, 2), np.complex64)
        run(device, accumulate.forall(200), z, scale, 1j, bins, atomic)
        np.testing.assert_array_equal([bins, atomic], [scale * sums + 100j, sums])


def test_complex_device_arrays(device):
    z = cb.asarray(Z, device=device)
    assert z.dtype is cb.c64
    z[0] = 2j
    np.testing.assert_array_equal(z.T[::-1].copy().numpy(), np.vstack([[2j] * 3, Z[1:]]).T[::-1])
    assert cb.full(2, 1 - 1j, cb.c64, device=device).numpy().tolist() == [1 - 1j] * 2


def test_complex_tensors():
    torch = pytest.importorskip("torch")
    z = torch.tensor([1 + 2j, 3j])
    for _ in range(3):
        kernel_of("x[cb.ABSOLUTE_POS] *= 1j").forall(2)(z)
    assert z.tolist() == [2 - 1j, 3]
    assert torch.from_dlpack(cb.asarray(Z)).dtype == torch.complex64


REFUSED = {
    "y[0] = x[0]": "cannot become f64.\n.*`.real`",
    "y[0] += x[0]": "cannot become f64",
    "y[0] = float(x[0])": "cannot become f64",
    "y[0] = x[0] < x[1]": "`lt` is not defined on complex",
    "y[0] = cb.gamma(x[0]).real": "`gamma` is not defined on complex",
    "x[:] = np.fmax(x, 0)": "A real number is needed",
    "x[0] = np.logaddexp(x[0], 1)": "not defined on complex",
    "y[0] = x.max().real": "have no order",
    "y[:] *= 1j": "does not cast to f64 in place",
    "cb.atomic_max(x, 0, 1)": "holds complex numbers",
    "np.linalg.eigh(x.reshape(2, 2))": "takes a real matrix",
}


@pytest.mark.parametrize("body", REFUSED)
def test_what_has_no_meaning_is_refused(body):
    with pytest.raises(cb.KernelCompileError, match=REFUSED[body]):
        expand(kernel_of(body, "x, y"), np.ones(4, complex), np.ones(4))
