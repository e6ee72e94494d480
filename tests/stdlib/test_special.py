"""The further maths functions, against NumPy, Python's integers and mpmath."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest
from scipy import special

import cubelet as cb
from cubelet.ir import Op
from tests.stdlib.operands import (
    any_bits,
    assert_same,
    combinations,
    definition,
    evaluate,
    special_floats,
    special_integers,
)
from tests.stdlib.test_maths import each_float, ulp_errors
from tests.support import needs, run

# WebGPU may flush subnormals and divide inexactly.
with_ieee_floats = pytest.mark.parametrize("device", ["cpu", "sim"], indirect=True)


def exact_functions(lib):
    """NumPy's spelling serves in a kernel too."""
    return {
        "fmod": lambda a, b: lib.fmod(a, b),
        "mantissa": lambda a, b: lib.frexp(a)[0],
        "exponent": lambda a, b: lib.frexp(a)[1],
        "fraction": lambda a, b: lib.modf(a)[0],
        "whole": lambda a, b: lib.modf(a)[1],
        "nextafter": lambda a, b: lib.nextafter(a, b),
        "fmin": lambda a, b: lib.fmin(a, b) + 0,  # Either zero will do.
        "fmax": lambda a, b: lib.fmax(a, b) + 0,
        "signbit": lambda a, b: lib.signbit(a),
    }


@with_ieee_floats
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_exact_functions_agree_with_numpy_to_the_bit(device, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    random = any_bits(rng, dtype, 2000).reshape(2, -1)
    random[np.isnan(random)] = np.nan  # NumPy's `fmin` does not skip a signalling one.
    pairs = np.hstack([combinations(special_floats(dtype), 2), random])
    powers = rng.integers(-2.3 * info.maxexp, 2.3 * info.maxexp, pairs.shape[1])
    powers[::50] *= 100_000
    with np.errstate(all="ignore"):
        expected = {name: f(*pairs) for name, f in exact_functions(np).items()}
        expected["exponent"][~np.isfinite(pairs[0])] = 0
        expected["ldexp"] = np.ldexp(pairs[0], powers)
    if dtype is np.float16:  # NumPy's gives the first of two zeros, and C's the second.
        expected["nextafter"] = np.where(pairs[0] == pairs[1], pairs[1], expected["nextafter"])
    jobs = [(f, pairs, expected[name].dtype) for name, f in exact_functions(cb).items()]
    jobs.append((cb.ldexp, (pairs[0], powers), dtype))
    for name, actual in zip(expected, evaluate(device, jobs), strict=True):
        assert_same(actual, expected[name], pairs, name)


def test_nextafter_steps_through_every_bfloat16():
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    for toward in (np.full_like(x, np.inf), np.full_like(x, -np.inf)):
        with np.errstate(invalid="ignore"):
            expected = np.nextafter(x, toward)
        assert_same(*evaluate("sim", [(cb.nextafter, (x, toward), x.dtype)]), expected, [x], "next")


@each_float
@pytest.mark.parametrize("fuses", [True, False])
def test_gamma_and_lgamma_are_within_16_ulp(dtype, fuses):
    rng, top = np.random.default_rng(1), 44 if dtype is np.float32 else 190
    near = rng.integers(-6, 4, 150) + rng.normal(size=150) * 2 ** rng.uniform(-20, 0, 150)
    parts = [any_bits(rng, dtype, 100), rng.uniform(-top, top, 300), rng.uniform(0, 9, 300), near]
    x = np.concatenate([special_floats(dtype), np.arange(-3, 25), *parts]).astype(dtype)
    functions = (cb.gamma, cb.lgamma)
    if not fuses:
        functions = (definition(Op.GAMMA, dtype), definition(Op.LGAMMA, dtype))
    gamma, lgamma = evaluate("cpu" if fuses else "sim", [(f, [x], dtype) for f in functions])

    is_pole = (x <= 0) & (x == np.floor(x))
    ordinary = np.isfinite(x) & ~is_pole
    with mpmath.workprec(160):
        exact = [mpmath.gamma(float(v)) for v in x[ordinary]]
        logarithms = np.array([float(mpmath.log(abs(v))) for v in exact])
    assert ulp_errors(gamma[ordinary], np.array([float(v) for v in exact])).max() <= 16
    # Reflection subtracts, so near the zeros on the negative axis only the absolute error is small.
    cancels = (x[ordinary] < 0) & (abs(logarithms) < 4)
    assert ulp_errors(lgamma[ordinary], logarithms)[~cancels].max() <= 16
    assert abs(lgamma[ordinary][cancels] - logarithms[cancels]).max() <= 32 * np.finfo(dtype).eps

    rest = x[~ordinary]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            gamma[~ordinary], np.select([rest == 0, rest > 0], [1 / rest, np.inf], np.nan)
        )
    np.testing.assert_array_equal(lgamma[~ordinary], np.where(np.isnan(rest), np.nan, np.inf))
    for n in range(1, 15 if dtype is np.float32 else 24):
        assert gamma[x == n][0] == math.factorial(n - 1)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.slow
def test_integer_functions_agree_with_python(device, dtype):
    needs(device, dtype)
    rng, info = np.random.default_rng(2), np.iinfo(dtype)
    random = any_bits(rng, dtype, 600) >> rng.integers(0, info.bits, 600).astype(dtype)
    roots = [math.isqrt(abs(n) - (n < 0)) for n in [info.max, *random[:99].tolist()]]
    squares = np.array([max(r * r - k, 0) for r in roots for k in (0, 1)], dtype).reshape(2, -1)
    pairs = np.hstack([combinations(special_integers(dtype), 2), random.reshape(2, -1), squares])
    references = {
        lambda a, b: math.gcd(a, b): math.gcd,
        lambda a, b: math.isqrt(max(a, 0)): lambda a, b: math.isqrt(max(a, 0)),
        lambda a, b: np.fmod(a, b): lambda a, b: b and abs(a) % abs(b) * (1 if a > 0 else -1),
    }
    results = evaluate(device, [(function, pairs, dtype) for function in references])
    for k, (reference, actual) in enumerate(zip(references.values(), results, strict=True)):
        expected = [n % 2**64 for n in map(reference, *pairs.tolist())]
        assert_same(actual, np.array(expected, np.uint64).astype(dtype), pairs, k)


def spellings(a, b, n):
    return (
        *(math.gamma(a), special.gamma(b), math.lgamma(a), special.gammaln(b)),
        *(math.fmod(a, b), math.fmod(n, 4), *math.frexp(a), math.ldexp(a, n), *np.modf(a)),
        *(math.modf(n)[1], np.logaddexp(a, b), np.logaddexp(90 * a, 90 * a), np.sinc(a)),
        *(np.sinc(n), np.fmin(a, n), np.fmax(n, 2), np.signbit(a), np.signbit(n)),
        *(math.gcd(n, 12, 18), np.gcd(n, 6), math.gcd(n), math.isqrt(n * n + 1)),
        *(np.isclose(a, b), np.isclose(a, b, atol=3), np.isclose(n, 3, 0.4)),
        *(math.isclose(a, b, rel_tol=0.5), math.isclose(a, n, abs_tol=1), math.nextafter(a, b)),
    )


@pytest.mark.core
def test_each_spelling_means_what_it_does_in_python(device):
    @cb.kernel
    def each(a, b, n, out):
        i = cb.ABSOLUTE_POS
        for k, value in enumerate(spellings(a[i], b[i], n[i])):
            out[i, k] = value

    a, b = np.float32([[-2.75, -0.3, 0.6, 2.5, 7.25, 20.5], [1.5, -0.3, 0.75, 2.500001, -3.5, 9]])
    n = np.int32([-9, -1, 0, 3, 4, 6])
    expected = np.array(list(map(spellings, a.tolist(), b.tolist(), n.tolist())), float)
    actual = run(device, each.forall(6), a, b, n, np.zeros(expected.shape, np.float32))
    np.testing.assert_allclose(actual, expected, rtol=3e-4, atol=1e-6)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_they_take_python_numbers_and_small_arrays_under_fastmath(device):
    def each(x, big, k, out):
        out[0] = np.ldexp(*np.frexp(x)) + np.modf(x)[0] + np.fmax(x, 1) + special.gamma(x)
        out[1] = np.logaddexp(x, big / 1e300) + np.isclose(x, 0.25) + np.sinc(x)
        out[2, 0], out[2, 1] = math.frexp(big)
        out[2, 2] = math.ldexp(big, -k) + math.lgamma(big) / big

    arguments = np.float32([0.25, -1.5, 6.75]), 1e300, 990
    each(*arguments, expected := np.zeros((3, 3), np.float32))
    launch = cb.kernel(fastmath=True)(each).forall(1)
    actual = run(device, launch, *arguments, np.zeros_like(expected))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@with_ieee_floats
def test_infinities_and_nan_follow_numpy_and_math(device):
    pairs = combinations(np.array([-np.inf, -800, 0, 1, 1 + 1e-7, 800, np.inf, np.nan]), 2)
    functions = [
        lambda a, b: np.logaddexp(a, b),
        lambda a, b: np.isclose(a, b),
        lambda a, b: np.isclose(a, b, equal_nan=True),
        lambda a, b: math.isclose(a, b, rel_tol=1e-6),
    ]
    results = evaluate(device, [(function, pairs, float) for function in functions])
    for function, actual in zip(functions, results, strict=True):
        with np.errstate(all="ignore"):
            expected = list(map(function, *pairs))
        np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-15)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda n: cb.isqrt(n), cb.KernelAssertionError, "must be nonnegative"),
        (lambda n: cb.gcd(n, 0.5), cb.KernelCompileError, "`gcd` is not defined on f"),
        (lambda n: cb.ldexp(n, 0.5), cb.KernelCompileError, "an integer exponent"),
    ],
)
def test_an_operand_outside_the_domain_is_an_error(function, error, message):
    with pytest.raises(error, match=message):
        evaluate("sim", [(function, [np.int32([-1])], float)])
