"""The maths functions against mpmath, in units of the last place."""

import contextlib
import functools
import math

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
)

REFERENCES = {
    "exp": (np.exp, mpmath.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "expm1": (np.expm1, mpmath.expm1),
    "sinh": (np.sinh, mpmath.sinh),
    "cosh": (np.cosh, mpmath.cosh),
    "tanh": (np.tanh, mpmath.tanh),
    "erf": (special.erf, mpmath.erf),
    "erfc": (np.vectorize(math.erfc), mpmath.erfc),
    "log": (np.log, mpmath.log),
    "log2": (np.log2, lambda x: mpmath.log(x, 2)),
    "log10": (np.log10, mpmath.log10),
    "log1p": (np.log1p, mpmath.log1p),
    "asinh": (np.arcsinh, mpmath.asinh),
    "acosh": (np.arccosh, mpmath.acosh),
    "atanh": (np.arctanh, mpmath.atanh),
    "sin": (np.sin, mpmath.sin),
    "cos": (np.cos, mpmath.cos),
    "tan": (np.tan, mpmath.tan),
    "asin": (np.arcsin, mpmath.asin),
    "acos": (np.arccos, mpmath.acos),
    "atan": (np.arctan, mpmath.atan),
    "atan2": (np.arctan2, mpmath.atan2),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))),
    "hypot": (np.hypot, mpmath.hypot),
    "pow": (np.power, mpmath.power),
}
FAMILIES = {
    "exponentials": ("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "erf", "erfc"),
    "logarithms": ("log", "log2", "log10", "log1p", "asinh", "acosh", "atanh"),
    "trigonometry": ("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    "powers": ("rsqrt", "cbrt", "hypot", "pow"),
}
ULP_LIMITS = dict.fromkeys(REFERENCES, 4) | {"erfc": 16, "pow": 16}
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
on_the_cpu = pytest.mark.parametrize("device", ["cpu", "haswell"], indirect=True)
on_sim = pytest.mark.parametrize("device", ["sim"], indirect=True)


def public(name, dtype):
    return (lambda x, y: x**y) if name == "pow" else getattr(cb, name)


def unfused(name, dtype):
    """`sim` has its own maths, and rounds `MUL_ADD` twice, as a CPU without FMA does."""
    return definition(Op[name.upper()], dtype)


def sample(name, dtype, count, rng):
    """Operands from the whole range, and more from where the function is hard."""
    info = np.finfo(dtype)
    if Op[name.upper()].arity == 2:
        x, y = any_bits(rng, dtype, (2 * count)).reshape(2, -1)
        near_one = (1 + rng.uniform(-0.3, 0.45, count) ** rng.choice([1, 5], count)).astype(dtype)
        base = np.concatenate([abs(x), near_one])
        reach = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(base))
        partner = reach / np.log2(base) if name == "pow" else base * rng.normal(size=len(base))
        whole = [rng.normal(0, 3, count), rng.integers(-30, 30, count)]
        parts = [combinations(special_floats(dtype), 2), [x, y], [base, partner], whole]
        return np.concatenate(parts, axis=1).astype(dtype)
    signs = rng.choice([-1, 1], count)
    parts = [
        special_floats(dtype),
        any_bits(rng, dtype, count),
        rng.uniform(-1.1, 1.1, count),
        rng.uniform(-6, 6, count),
        signs * 2 ** rng.uniform(-30, 30, count),
        signs + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count),
    ]
    if name in FAMILIES["exponentials"]:
        power = rng.choice([info.maxexp, info.minexp - info.nmant], count) + rng.normal(0, 2, count)
        edge = {"exp2": power, "erfc": np.sqrt(abs(power) * np.log(2))}.get(name, power * np.log(2))
        parts += [edge, edge * rng.random(count)]
    if name in ("sin", "cos", "tan"):
        # The last two are the closest that their types come to a multiple of pi / 2.
        closest = [252.89820861816406, 16367173 * 2.0**72, 6381956970095103 * 2.0**797]
        parts += [np.rint(2 ** rng.uniform(0, 26, count)) * (np.pi / 2), closest]
    return np.concatenate(parts).astype(dtype)[None]


@functools.cache
def problem(name, dtype):
    """Operands, the exact results rounded to `float64`, and what that rounding left out."""
    rough, precise = REFERENCES[name]
    with np.errstate(all="ignore"), mpmath.workprec(100):
        operands = sample(
            name, dtype, 3000 if dtype is np.float32 else 150, np.random.default_rng(1)
        )
        expected = rough(*operands.astype(np.float64))
        rest = np.zeros_like(expected)
        ordinary = np.isfinite([*operands, expected]).all(0) & operands.all(0) & (expected != 0)
        for i in np.flatnonzero(ordinary & (dtype is np.float64)):
            if name != "erfc" or operands[0, i] > -30:  # Below that, mpmath overflows.
                rest[i] = precise(*map(mpmath.mpf, operands[:, i])) - expected[i]
    return operands, expected, rest


def ulp_errors(actual, expected, rest=0.0):
    """Infinite wherever a NaN, an infinity or the sign of a zero is wrong."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
        ulp = np.spacing(np.minimum(abs(rounded), info.max / 2 * 1.5)).astype(np.float64)
        errors = abs(actual - expected - rest) / ulp
    errors[(actual == rounded) & np.isinf(actual) | np.isnan(actual) & np.isnan(expected)] = 0
    errors[(np.signbit(actual) != np.signbit(expected)) & ~np.isnan(expected)] = np.inf
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def check_accuracy(device, function_of, family, dtype):
    names = FAMILIES[family]
    jobs = [(function_of(name, dtype), problem(name, dtype)[0], dtype) for name in names]
    for name, actual in zip(names, evaluate(device, jobs), strict=True):
        operands, expected, rest = problem(name, dtype)
        errors = ulp_errors(actual, expected, rest)
        worst = errors.argmax()
        assert errors[worst] <= ULP_LIMITS[name], (
            f"{name}{tuple(operands[:, worst])} gave {actual[worst]!r}, not {expected[worst]!r}"
        )


@on_the_cpu
@each_float
@pytest.mark.parametrize("family", FAMILIES)
def test_maths_is_within_its_ulp_over_the_whole_range(device, family, dtype):
    check_accuracy(device, public, family, dtype)


@on_sim
@each_float
@pytest.mark.parametrize("family", FAMILIES)
def test_maths_is_as_accurate_without_fused_multiplication(device, family, dtype):
    check_accuracy(device, unfused, family, dtype)


@each_float
@pytest.mark.parametrize(
    "device, function_of", [("cpu", public), ("sim", unfused)], indirect=["device"]
)
def test_results_that_people_compare_with_equality_are_exact(device, function_of, dtype):
    n, inf = np.arange(1.0, 11.0), np.inf
    bases, exponents = combinations(np.arange(1.0, 8.0), 2)
    cases = {
        "exp": ([[0.0, -0.0, -inf]], [1, 1, 0]),
        "exp2": ([[*n, *-n, -149]], [*2**n, *2**-n, 2.0**-149]),
        "log2": ([[1, *2**n, *2**-n]], [0, *n, *-n]),
        "log10": ([[1, *10**n]], [0, *n]),
        "cos": ([[0, 1e-9, np.pi]], [1, 1, -1]),
        "cosh": ([[0]], [1]),
        "tanh": ([[30, -inf]], [1, -1]),
        "erf": ([[7, -inf]], [1, -1]),
        "erfc": ([[0, -7, inf]], [1, 2, 0]),
        "atan2": ([[0, 1, -1], [-1, 0, 1]], [np.pi, np.pi / 2, -np.pi / 4]),
        "cbrt": ([[*n**3, *-(n**3)]], [*n, *-n]),
        "rsqrt": ([4**n], 2**-n),
        "hypot": ([3 * n, 4 * n], 5 * n),
        "pow": ([[*bases, -2, 9], [*exponents, 3, 0.5]], [*bases**exponents, -8, 3]),
    }
    jobs = [(function_of(name, dtype), np.array(x, dtype), dtype) for name, (x, _) in cases.items()]
    for (name, (x, expected)), actual in zip(cases.items(), evaluate(device, jobs), strict=True):
        assert_same(actual, np.array(expected, dtype), x, name)


SPELLED = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh
    asinh acosh atanh erf erfc hypot floor ceil trunc rint sign copysign fma minimum maximum clip
    where isnan isinf isfinite gamma lgamma fmod isclose nextafter logaddexp fmin fmax sinc signbit
    arcsin arccos arctan arctan2 arcsinh arccosh arctanh fabs pow power radians degrees square
"""
BINARY = "atan2 arctan2 hypot copysign minimum maximum fmod isclose nextafter logaddexp fmin fmax"
ARITIES = dict.fromkeys([*BINARY.split(), "pow", "power"], 2) | {"fma": 3, "clip": 3, "where": 3}


@pytest.mark.parametrize("module", [math, np, special], ids=lambda module: module.__name__)
def test_each_spelling_of_a_function_gives_what_it_gives_in_python(module):
    names = [name for name in SPELLED.split() if hasattr(module, name)]
    names = [n for n in names if module is not special or isinstance(getattr(module, n), np.ufunc)]
    assert len(names) >= 5
    operands = np.array([[0.3, 0.8, 1.7, -0.6], [0.5, -0.25, 2.0, -3.0], [0.6, 0.1, 3.0, 2.0]])
    jobs, expected = [], []
    for name in names:
        function, rows, values = getattr(module, name), [], []
        for row in operands[: ARITIES.get(name, 1)].T:
            with contextlib.suppress(ValueError), np.errstate(invalid="ignore"):  # Out of domain.
                values.append(float(function(*row)))
                rows.append(row)
        jobs.append((function, np.transpose(rows), float))
        expected.append(values)
    for name, actual, values in zip(names, evaluate("sim", jobs), expected, strict=True):
        np.testing.assert_allclose(actual, values, rtol=1e-13, err_msg=name)
