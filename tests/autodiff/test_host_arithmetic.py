"""Arithmetic between launches: NumPy's operands, the maths functions, and what is refused."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cubelet as cb
from tests.autodiff.reference import check, sample


@pytest.mark.parametrize("constant", [np.float64(1.5), np.int32(2), np.array([0.5, 2, 3])])
def test_a_numpy_operand_is_a_constant_on_either_side(constant):
    def f(a):
        return (constant * a - constant) / constant + constant / a + constant**a

    check("sim", f, f, sample(3))


def test_products_updates_and_numpys_ufuncs_carry_gradients():
    matrix = sample(3, 3)

    def f(a):
        view = a[1:]
        view *= matrix[0, 1:]
        return np.minimum(np.exp(matrix @ a), 1.5) + a @ matrix

    check("sim", f, f, sample(3))


def test_a_numpy_operand_may_change_afterwards():
    def f(a):
        weights = np.array([2.0, 3.0])
        product = a * weights
        weights[:] = 0
        return cb.sum(product)

    assert cb.grad(f)(np.ones(2)).tolist() == [2, 3]


def test_numpy_computes_on_the_host_what_carries_no_gradient():
    constant, x = cb.asarray(np.float32([1, 2]), device="sim"), np.float32([3, 4])

    def f(a):
        for result in (constant * x, x * constant, np.multiply(constant, x)):
            assert type(result) is np.ndarray and result.tolist() == [3, 8]
        assert np.sum(constant) == 3 and (constant < x).all()
        return a[0]

    f(constant)
    cb.grad(f)(constant)
    assert not hasattr(constant, "__array_ufunc__")


@pytest.mark.parametrize("lose", [lambda a: operator.iadd(np.zeros(2), a), np.sum, np.sort])
def test_what_numpy_must_do_on_the_host_is_refused(lose):
    with pytest.raises(cb.GradientError, match=r"cb\.exp.*cb\.sum"):
        cb.grad(lose)(cb.ones(2, device="sim"))


def test_the_maths_functions_are_ufuncs_on_the_host():
    def f(m):
        return lambda a: m.logaddexp(m.minimum(m.exp(a), 1.5), m.clip(a, None, 0.25))

    check("sim", f(cb), f(np), sample(4))
    x = sample(4)
    a = cb.asarray(x, device="sim")
    assert_allclose(cb.where(cb.signbit(a), 0.0, b=a).numpy(), np.maximum(x, 0))
    assert_allclose(cb.sqrt(cb.map(abs, a)).numpy(), np.sqrt(abs(x)), 1e-6)
    assert cb.isclose(a, 1.0, atol=0.5).numpy().tolist() == np.isclose(x, 1, atol=0.5).tolist()
    assert [part.numpy().tolist() for part in cb.frexp(a)] == [p.tolist() for p in np.frexp(x)]


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda a: min(a[0], 1.0), TypeError, "0-d array: use cb.minimum"),
        (lambda a: a[0] <= a[1], TypeError, "test of a loop"),
        (lambda a: 2 * cb.map(abs, a), TypeError, r"cb.asarray\(cb.map"),
        (lambda a: cb.map(abs, a)[0], TypeError, r"cb.asarray\(cb.map"),
        (lambda a: a.sum(), AttributeError, r"call cb.sum\(a\)"),
    ],
)
def test_an_error_gives_the_way_out(mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake(cb.ones(2, device="sim"))


def test_a_0d_array_is_formatted_as_its_number():
    def f(a):
        assert f"{a[0]:.3f}" == "1.000" and f"{a[0]}" == str(a[0])
        with pytest.raises(TypeError, match="format"):
            f"{a:.3f}"
        return a[0]

    f(cb.ones(2, device="sim"))
    cb.grad(f)(cb.ones(2, device="sim"))
