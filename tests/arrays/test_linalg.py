"""`np.linalg` in a kernel, against NumPy in float64, on easy and on awkward matrices."""

import itertools

import numpy as np
import pytest

import cubelet as cb
from tests.arrays.plain import assert_as_numpy, normal
from tests.support import needs, run


def awkward(n, dtype, count=12):
    """Singular, repeated, reflected, graded, tiny and huge; each as it is, and turned at random."""
    rng = np.random.default_rng(n)
    values = np.array(list(itertools.product([0, 1, -1, 1 + 1e-4, 1e-3, 1e-7], repeat=n)))
    diagonal = values[:, None] * np.eye(n)
    left, right = np.linalg.qr(rng.normal(size=(2, count, len(values), n, n)))[0]
    turned = [left @ diagonal @ right, left @ diagonal @ left.mT, rng.integers(-2, 3, left.shape)]
    found = np.concatenate([diagonal, diagonal[:, ::-1], *(m.reshape(-1, n, n) for m in turned)])
    scales = rng.choice([1, 1, 1e-25, 1e25], len(found))
    return (found * scales[:, None, None]).astype(dtype)


@cb.kernel
def decompose(a, u, s, vh, w, q):
    i = cb.ABSOLUTE_POS
    u[i], s[i], vh[i] = np.linalg.svd(a[i])
    result = np.linalg.eigh(a[i])
    w[i], q[i] = result.eigenvalues, result.eigenvectors


def decomposed(device, a):
    outputs = [np.zeros_like(x) for x in (a, a[:, 0], a, a[:, 0], a)]
    run(device, decompose.forall(len(a)), a, *outputs)
    return [x.astype(np.float64) for x in (a, *outputs)]


@pytest.mark.parametrize(("n", "dtype"), [(2, np.float32), (3, np.float32), (3, np.float64)])
def test_svd_and_eigh_of_awkward_matrices(device, n, dtype):
    needs(device, dtype)
    a, u, s, vh, w, q = decomposed(device, awkward(n, dtype))
    tolerance = 25 * np.finfo(dtype).eps
    allowed = tolerance * abs(a).max((1, 2))
    symmetric = np.tril(a) + np.tril(a, -1).mT
    for error in (
        (u * s[:, None]) @ vh - a,
        (q * w[:, None]) @ q.mT - symmetric,
        (s - np.linalg.svd(a, compute_uv=False))[:, None],
        (w - np.linalg.eigvalsh(symmetric))[:, None],
    ):
        assert (abs(error).max((1, 2)) <= allowed).all()
    for basis in (u, vh, q):
        assert abs(basis @ basis.mT - np.eye(n)).max() < tolerance
    assert (s >= 0).all() and (np.diff(s) <= 0).all() and (np.diff(w) >= 0).all()


def test_nan_gives_nan_and_ends(device):
    _, _, s, _, w, _ = decomposed(device, np.full((1, 3, 3), np.nan, np.float32))
    assert np.isnan([s, w]).all() or not device.target.strict_floats


def solvers(a, b):
    spd = a @ a.T + np.eye(len(a))
    solve = np.linalg.solve
    return (
        np.linalg.det(a),
        np.linalg.inv(a),
        solve(a, b),
        solve(a, b[:, 0]),
        np.linalg.cholesky(spd),
    )


@pytest.mark.parametrize("n", [1, 3, 6])
@pytest.mark.slow
def test_solvers_pivot(device, n):
    rng = np.random.default_rng(n)
    permutations = np.array([rng.permutation(np.eye(n)) for _ in range(40)], np.float32)
    a = permutations * 4 + normal(40, n, n) * (np.arange(40) % 2)[:, None, None].astype(np.float32)
    assert_as_numpy(device, (solvers,), a, normal(40, n, 2, seed=1), rtol=2e-3, atol=1e-4)


def test_stacks_integers_and_options():
    def options(a, n):
        spd = a[0] @ a[0].T + np.eye(2)
        upper = np.linalg.cholesky(spd, upper=True), np.linalg.eigvalsh(a[0], "U")
        stacked = np.linalg.det(a), np.linalg.solve(a, a[0, 0]), np.linalg.svd(a, compute_uv=False)
        return upper, stacked, np.linalg.det(n), np.linalg.inv(((2, n[0, 0]), (0, 4)))

    n = np.arange(36, dtype=np.int32).reshape(9, 2, 2)
    assert_as_numpy("sim", (options,), normal(9, 2, 2, 2), n, rtol=1e-3, atol=1e-4)


@cb.kernel
def of_singular(a, out):
    i = cb.ABSOLUTE_POS
    out[i, 0] = np.linalg.det(a[i])
    out[i, 1] = np.isfinite(np.linalg.inv(a[i])).all()
    out[i, 2] = np.isfinite(np.linalg.solve(a[i], np.arange(len(a[i])))).all()
    out[i, 3] = np.isfinite(np.linalg.cholesky(-a[i] @ a[i].T)).all()


@pytest.mark.parametrize("n", [3, 4])
def test_a_singular_matrix_gives_infinities_or_nan(device, n):
    if not device.target.strict_floats:
        pytest.skip("this device promises nothing of infinities")
    a = normal(3, n, n)
    a[0], a[1, :, 0], a[2, 1] = 0, 0, a[2, 0]
    out = run(device, of_singular.forall(3), a, np.ones((3, 4), np.float32))
    np.testing.assert_allclose(out, 0, atol=1e-6)
