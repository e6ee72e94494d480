"""Views that are too long for registers, or whose length is data, are consumed by loops."""

import numpy as np
import pytest

import cubelet as cb
from tests.arrays.plain import assert_as_numpy, normal
from tests.frontend.snippets import expand, kernel_of
from tests.support import run

X, Y, W = normal(5, 103), normal(5, 103, seed=1), normal(5, 3, 103, seed=2)
N = np.array([[1], [2], [16], [70], [103]], np.int32)


def folds(x, y, w, n):
    d = x - y
    return (d**2).sum(), (1 + x / 99).prod(), x.var(), d[n[0] - 1]


def extremes(x, y, w, n):
    return (x - y).min(), x.argmax(), (x > 2).any(), max(x)


def lengths_that_are_data(x, y, w, n):
    k = n[0]
    return x[:k].sum(), x[-k:] @ y[:k], np.linalg.norm(x[:k:3]), x[:k].argmin(), len(2 * x[:k])


def matrices(x, y, w, n):
    y[:] = w.T @ x[:3]
    return w[:2] @ x, w.max(0).min(), x[:99].reshape(-1, 3).sum(0)[1]


def stores(x, y, w, n):
    e = np.exp(x - x.max())
    e /= e.sum()
    y[:] = e
    w[0] -= w[0, 0] * w[1]
    w[1:, : n[0]] = 0
    x *= 2
    w[n[0] % 2, 1:] = w[2, :-1] + np.diff(x)
    w[2] = np.where(x > 0, x, y[::-1])
    x[x < 0] = 0


@pytest.mark.parametrize("function", [folds, extremes, lengths_that_are_data, matrices, stores])
def test_long_views_follow_numpy(device, function):
    assert_as_numpy(device, [function], X, Y, W, N, atol=1e-4)


def test_any_layout_gives_the_same(device):
    def strided(x, y):
        y[:] = x / (x @ y)

    assert_as_numpy(device, (strided,), X, Y, order="F", rtol=1e-4)


@cb.kernel(fuse=False)
def row_sums(x, out):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS].sum()


@pytest.mark.core
@pytest.mark.parametrize("length", [45, 1003])
def test_a_sum_has_the_documented_order(device, length):
    x = normal(7, length)
    whole = length - length % 16
    partials = np.cumsum(x[:, :whole].reshape(7, -1, 16), axis=1)[:, -1]
    while (half := partials.shape[1] // 2) > 0:
        partials = partials[:, :half] + partials[:, half:]
    expected = np.cumsum(np.hstack([partials, x[:, whole:]]), axis=1)[:, -1]
    out = run(device, row_sums.forall(7), x, np.zeros(7, np.float32))
    np.testing.assert_array_equal(out, expected)


def test_a_long_expression_takes_no_memory():
    assert "local" not in expand(kernel_of("x[0] = (x[1] * x[2] + 1) / x[1].sum()"), X)


@cb.kernel
def scaled(a, out):
    out[cb.ABSOLUTE_POS] = 2 * a[cb.ABSOLUTE_POS]


def test_lengths_that_disagree_raise(device):
    with pytest.raises(cb.KernelAssertionError, match="does not broadcast"):
        run(device, scaled.forall(5), X, np.zeros((5, 200), np.float32))
    out = run(device, scaled.forall(5), X[:, :1], np.zeros((5, 200), np.float32))
    np.testing.assert_array_equal(out, np.broadcast_to(2 * X[:, :1], out.shape))


def test_arguments_may_be_one_array_but_may_not_overlap_otherwise():
    x = X.copy()
    for _ in range(3):
        scaled.forall(5)(x, x)
    with pytest.raises(cb.LaunchError, match="'a' and 'out' overlap"):
        scaled.forall(5)(x[:, :-1], x[:, 1:])
    np.testing.assert_array_equal(x, 8 * X)


def test_rows_that_turn_out_to_be_one_raise(device):
    kernel = kernel_of("x[0, 1:] = x[k, :-1]", "x, k")
    with pytest.raises(cb.KernelAssertionError, match="there is no temporary"):
        run(device, kernel.forall(1), X.copy(), 0)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_negative_length_cannot_reshape_a_row_past_its_end(device):
    launch, memory = kernel_of("x.reshape(n, n)[1, 1] = 1", "x, n").forall(1), np.zeros(12, "f4")
    with pytest.raises(cb.KernelAssertionError, match="only negative length"):
        run(device, launch, memory[4:8], -2)
    assert not memory.any()
    run(device, launch, memory[4:8], 2)
    assert np.flatnonzero(memory).tolist() == [7]


def test_the_extreme_of_nothing_raises(device):
    with pytest.raises(cb.KernelAssertionError, match="empty array has no least"):
        run(device, kernel_of("x[0] = x[: int(x[0])].min()").forall(1), np.zeros(3, np.float32))


REFUSED = {
    "d = x[0] * 2\nx[0, 0] = 1\nx[1, 0] = d.sum()": "computed here, from x, which is written at",
    "d = x[0].copy()\nfor k in range(5):\n    x[0, k] = d.sum()": "computed here, from x",
    "x[0, 1:] = x[0, :-1]": "there is no temporary",
    "x[0] = x[0, ::-1]": "there is no temporary",
    "x[:] = x - x[0]": "there is no temporary",
    "x[0] = x[:, 0] @ x": "there is no temporary",
    "d = x[0] * 2\nd[0] = 1": "cannot be changed here.*\n.*cb.local",
    "d = x[0] * 2\nfor k in range(5):\n    d += 1": "cannot be changed here",
    "d = x[0] * 2 if x[0, 0] else -x[0]": "different long array on different paths",
    "d = np.array([x[0], x[1]])": "at most 64 elements",
}


@pytest.mark.parametrize("body", REFUSED)
def test_what_needs_a_temporary_is_refused(body):
    with pytest.raises(cb.KernelCompileError, match=REFUSED[body]):
        expand(kernel_of(body), X)
