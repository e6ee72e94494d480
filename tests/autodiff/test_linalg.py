"""The gradients of `np.linalg` in kernels, held to differences of NumPy's own results."""

import numpy as np
import pytest

import cubelet as cb

GENERAL = np.array([[1.0, 2, 0.5], [-3, 5, 1], [0.25, -1, 2]])
TURN = np.linalg.qr(GENERAL)[0]
TWO_EQUAL = TURN @ np.diag([2.0, 2, 5]) @ TURN.T
WEIGHTS = (0.3, -1.1, 0.7)


@cb.kernel
def apply(f, matrix, out):
    out[0] = f(matrix.copy())


def gradient(f, matrix):
    def loss(matrix):
        out = cb.zeros(1, cb.f64, device="sim")
        apply.forall(1)(f, matrix, out)
        return cb.sum(out)

    return cb.grad(loss)(cb.asarray(matrix, device="sim")).numpy()


def values_and_last_vector(a):
    values, vectors = np.linalg.eigh(a)
    return np.sum(values**3) + np.sum(vectors[:, 2] * np.array(WEIGHTS)) ** 2


def singular_values(a):
    return np.sum(np.linalg.svd(a)[1] ** 3)


def stretched(a):
    u, s, vh = np.linalg.svd(a)
    return (u * s**2 @ vh + u @ vh)[0] @ np.array(WEIGHTS)


def determinant(a):
    return np.linalg.det(a)


@pytest.mark.parametrize(
    ("f", "matrices"),
    [
        (values_and_last_vector, [GENERAL, TWO_EQUAL]),
        (singular_values, [np.eye(2), np.array([[0.6, 0.8], [-0.8, 0.6]])]),
        (stretched, [GENERAL, np.diag([1.0, 3, 2])]),
        (determinant, [np.eye(4)[::-1] + np.arange(4.0)]),
    ],
)
def test_decompositions(f, matrices):
    for matrix in matrices:
        steps = 1e-6 * np.eye(matrix.size).reshape(-1, *matrix.shape)
        expected = [(f(matrix + step) - f(matrix - step)) / 2e-6 for step in steps]
        np.testing.assert_allclose(gradient(f, matrix).ravel(), expected, 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("f", "matrix", "cause", "line"),
    [
        (stretched, np.eye(3), "repeated", "np.linalg.svd"),
        (values_and_last_vector, -TWO_EQUAL, "repeated", "np.linalg.eigh"),
        (determinant, np.diag([0.0, 1, 2, 3]), "not singular", "np.linalg.det"),
    ],
)
def test_where_there_is_no_gradient_to_give_the_line_is_named(f, matrix, cause, line):
    with pytest.raises(cb.KernelAssertionError, match=cause) as caught:
        gradient(f, matrix)
    assert line in caught.value.location.text
