"""Fusing and constant powers: what they do to a float's bits."""

from fractions import Fraction

import numpy as np
import pytest

import cubelet as cb
from tests.stdlib.operands import any_bits, evaluate, special_floats
from tests.stdlib.test_maths import ulp_errors
from tests.support import needs, run

on_the_cpu = pytest.mark.parametrize("device", ["cpu", "haswell"], indirect=True)
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def sums_of_products(a, b, c, out):
    i = cb.ABSOLUTE_POS
    x, y, z = a[i], b[i], c[i]
    out[0, i] = x[0] * y + z
    out[1, i] = z - x[1] * y
    out[2, i] = x[2] * y - z
    out[3, i] = -(x[3] * y) - z
    shared = x[4] * y
    out[4, i], out[5, i] = shared + z, z - shared
    out[6, i] += x[5] * y


def operands(dtype):
    rng = np.random.default_rng(0)
    x, b, c = rng.normal(size=(3, 70)).astype(dtype)
    return np.repeat(x[:, None], 6, 1), b, c, np.tile(c, (7, 1))


def signed_sums(product, z):
    plus, minus = product + z, z - product
    return [plus, minus, -minus, -plus, plus, minus, plus]


@on_the_cpu
@each_float
def test_products_fuse_through_subtractions_negations_and_several_uses(device, dtype):
    a, b, c, out = operands(dtype)
    run(device, cb.kernel(sums_of_products).forall(70), a, b, c, out)
    x, y, z = (np.array([Fraction(float(v)) for v in array]) for array in (a[:, 0], b, c))
    np.testing.assert_array_equal(out, np.array(signed_sums(x * y, z), float).astype(dtype))


@pytest.mark.core
@each_float
@pytest.mark.parametrize("fastmath", [False, True])
def test_without_fuse_every_product_is_rounded(device, dtype, fastmath):
    needs(device, dtype)
    a, b, c, out = operands(dtype)
    kernel = cb.kernel(fuse=False, fastmath=fastmath)(sums_of_products)
    run(device, kernel.forall(70), a, b, c, out)
    np.testing.assert_array_equal(out, signed_sums(a[:, 0] * b, c))


def test_without_fuse_cuda_has_no_fused_instruction():
    pytest.importorskip("cuda.bindings")
    for fuse in (True, False):
        task = cb.kernel(fuse=fuse)(sums_of_products).forall(70).task(*operands(np.float32))
        code = task.compile("cuda:compute_80").binary.decode()
        # The assembler may fuse a plain `mul`, but not one with a rounding mode.
        assert ("fma.rn" in code, "mul.rn.f32" in code) == (fuse, not fuse)
        assert fuse or "mul.f32" not in code


@on_the_cpu
def test_a_product_whose_rounding_shows_is_not_fused(device):
    def fraction(x, y):
        t = x * y
        return t - cb.floor(t)

    def leading_digits(x, y):
        scaled = 4097 * x
        return scaled - (scaled - x)

    x = np.arange(1, 200, dtype=np.float32)
    pair = x / 7, 7 / x
    functions = [fraction, leading_digits, lambda x, y: x * y - x * y]
    fractions, heads, zeros = evaluate(device, [(f, pair, np.float32) for f in functions])
    np.testing.assert_array_equal(fractions, pair[0] * pair[1] % 1)
    np.testing.assert_array_equal(heads, leading_digits(*pair))
    assert not zeros.any()


EXPONENTS = (-14, -12.0, -7.5, -6, -3, -2, -1.5, -0.75, -0.5, 0.25, 0.5, 1.5, 2.0, 3, 9, 13.75)


@pytest.mark.parametrize("device", ["cpu", "sim"], indirect=True)
@each_float
def test_constant_powers_are_as_good_as_pow(device, dtype):
    rng, info, jobs = np.random.default_rng(1), np.finfo(dtype), []
    with np.errstate(all="ignore"):
        for y in EXPONENTS:
            edges = rng.choice([info.maxexp, info.minexp - 6], 40) + rng.normal(0, 5, 40)
            parts = special_floats(dtype), any_bits(rng, dtype, 40), rng.normal(size=40)
            x = np.concatenate([*parts, 2 ** (edges / y)]).astype(dtype)
            jobs.append((lambda x, y=y: x**y, [x], dtype))
        for y, (_, [x], _), actual in zip(EXPONENTS, jobs, evaluate(device, jobs), strict=True):
            expected = np.power(x.astype(float), np.full(len(x), float(y)))
            errors = ulp_errors(actual, expected)
            assert errors.max() <= 16, (x[errors.argmax()], y)


@each_float
def test_constant_powers_work_on_every_device(device, dtype):
    needs(device, dtype)
    x = np.array([4, 16, 256], dtype)
    functions = [lambda x: x**-2, lambda x: x**-1.5, lambda x: x**0.5, lambda x: 2.0 ** (x / 4)]
    results = evaluate(device, [(f, [x], dtype) for f in functions])
    for function, actual in zip(functions, results, strict=True):
        np.testing.assert_allclose(actual, function(x), rtol=2 * np.finfo(dtype).eps)
