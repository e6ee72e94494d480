"""A ufunc with a signature sees its operands' last axes whole, and writes its outputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb


@cb.ufunc(signature="(n),()->(n)")
def moving_mean(a, window, out):
    total = 0.0
    for i in range(len(a)):
        total += a[i]
        if i >= window:
            total -= a[i - window]
        out[i] = total / min(i + 1, window)


def moving_means(a, window):
    means = [a[..., max(i + 1 - window, 0) : i + 1].mean(-1, float) for i in range(a.shape[-1])]
    return np.stack(means, -1)


@cb.ufunc(signature="(m, n), (n) -> (m), ()")
def product(matrix, vector, result, total):
    total[0] = 0
    for i in range(len(result)):
        result[i] = 0
        for j in range(len(vector)):
            result[i] += matrix[i, j] * vector[j]
        total[0] += result[i]


@cb.ufunc(signature="(n)->(m)")
def head(a, out):
    for i in range(len(out)):
        out[i] = a[i]


@cb.ufunc(signature="(n)->(2)")
def ends(a, out):
    out[0], out[1] = a[0], a[-1]


def floats(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.core
def test_the_other_axes_broadcast(device):
    a, windows = floats(5, 1, 20), np.int32([1, 3, 30])
    expected = np.concatenate([moving_means(a, window) for window in windows], 1)
    for _ in range(3):
        result = moving_mean(cb.asarray(a, device=device), cb.asarray(windows, device=device))
        assert result.dtype is cb.f32
        assert_allclose(result.numpy(), expected, atol=1e-5)


def test_several_outputs_and_one_with_no_axes(device):
    matrices, vectors = floats(6, 3, 5).transpose(1, 0, 2), floats(2, 1, 5)
    result, total = product(cb.asarray(matrices, device=device), cb.asarray(vectors, device=device))
    expected = (matrices.astype(float) @ vectors[..., None])[..., 0]
    assert_allclose(result.numpy(), expected, rtol=1e-5)
    assert_allclose(total.numpy(), expected.sum(-1), rtol=1e-5)


def test_the_function_may_use_numpy_on_its_views(device):
    @cb.ufunc(signature="(n),(3,3)->(n),()")
    def centred(a, matrix, out, trace):
        out[:] = a - a.mean()
        trace[0] = np.trace(matrix @ matrix)

    matrix = floats(3, 3)
    for length in (3, 5, 200, 201):
        a = floats(4, length)
        out, trace = centred(cb.asarray(a, device=device), cb.asarray(matrix, device=device))
        assert_allclose(out.numpy(), a - a.mean(1, keepdims=True), atol=1e-5)
        assert_allclose(trace.numpy(), [np.trace(matrix @ matrix)] * 4, rtol=1e-5)


def test_outputs_take_dtype_or_the_first_inputs_type():
    a = np.arange(6)
    assert_array_equal(moving_mean(a, 2), moving_means(a, 2).astype(int), strict=True)
    assert_array_equal(moving_mean(a, window=2, dtype=float), moving_means(a, 2), strict=True)
    result, total = product([[1, 2], [3, 4]], [1, 1], dtype=(cb.i16, cb.f32))
    assert_array_equal(result, np.int16([3, 7]), strict=True)
    assert type(total) is np.float32
    assert total == 10


def test_out_may_be_an_input_and_may_be_passed_last(device):
    host = floats(4, 12)
    array = cb.asarray(host.copy(), device=device)
    for _ in range(3):
        assert moving_mean(array, 3, array) is array
        host = moving_means(host, 3)
        assert_allclose(array.numpy(), host, atol=1e-5)


def test_lengths_come_from_the_signature_or_from_out():
    a = floats(3, 7)
    assert_array_equal(ends(a), a[:, ::6], strict=True)
    assert_array_equal(head(a, out=np.zeros((3, 5), np.float32)), a[:, :5])
    assert ends(a[:0]).shape == (0, 2)
    assert moving_mean(a[:, :0], 2).shape == (3, 0)


def test_it_is_a_helper_that_is_given_its_outputs(device):
    @cb.kernel
    def use(x, y):
        moving_mean(x[cb.ABSOLUTE_POS], 2, y[cb.ABSOLUTE_POS])

    x = cb.asarray(floats(3, 9), device=device)
    y = cb.empty_like(x)
    use.forall(3)(x, y)
    assert_allclose(y.numpy(), moving_means(x.numpy(), 2), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: moving_mean(1.0, 2), ValueError, "input 0 has 0 axes, but the signature"),
        (lambda: product(floats(2, 3), floats(4)), ValueError, "length 4 for 'n'.*must be 3"),
        (lambda: ends(floats(5), out=floats(3)), ValueError, "out has the length 3.*must be 2"),
        (lambda: head(floats(5)), ValueError, "no input gives a length to 'm'"),
        (lambda: head(floats(2), floats(5)), cb.KernelIndexError, r"a\[i\]"),
        (lambda: head(1, 2, 3), TypeError, "takes 1 inputs"),
        (lambda: ends(cb.map(abs, floats(3))), TypeError, "cannot read a cb.map"),
        (lambda: cb.ufunc(signature="(n)->"), ValueError, "is not a signature"),
        (lambda: cb.ufunc(signature="(n?)->()"), ValueError, "is not a signature"),
        (lambda: cb.ufunc(lambda a: a, signature="(n)->()"), ValueError, "has 1 parameters"),
        (
            lambda: cb.ufunc(lambda a, out: a[0], signature="(n)->()")(floats(3)),
            cb.KernelCompileError,
            "returns nothing",
        ),
    ],
)
def test_a_bad_call_says_why(call, error, message):
    with pytest.raises(error, match=message):
        call()
