"""`fastmath=True`: what it may change, and what it must not."""

import math

import numpy as np
import pytest

import cubelet as cb
from cubelet.ir import Inst, Loop, Op, walk
from tests.passes.test_pipeline import ops, optimized
from tests.stdlib.operands import special_floats
from tests.stdlib.test_maths import FAMILIES, problem, public
from tests.support import needs, run

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-13}
each_float = pytest.mark.parametrize("dtype", TOLERANCE)


@cb.kernel(fastmath=True)
def apply_each(functions: cb.Comptime, x, y, out):
    i = cb.ABSOLUTE_POS
    for k, function in enumerate(functions):
        out[k, i] = function(x[k, i], y[k, i])


def of_two(function, arity):
    return lambda x, y: function(*(x, y)[:arity])


def evaluate(device, functions, x, y):
    shape = len(functions), np.shape(x)[-1]
    x, y = (np.broadcast_to(operand, shape).copy() for operand in (x, y))
    return run(device, apply_each.forall(shape[1]), tuple(functions), x, y, np.zeros_like(x))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@each_float
@pytest.mark.parametrize("family", FAMILIES)
def test_maths_is_within_the_stated_error_and_keeps_its_special_values(device, family, dtype):
    names = FAMILIES[family]
    problems = [problem(name, dtype)[:2] for name in names]
    count = max(len(expected) for _, expected in problems)
    x, y = (np.array([np.resize(p[0][k], count) for p in problems]) for k in (0, -1))
    functions = [of_two(public(name, dtype), Op[name.upper()].arity) for name in names]
    results = evaluate(device, functions, x, y)
    for name, (operands, expected), actual in zip(names, problems, results, strict=True):
        info = np.finfo(dtype)
        # Subnormals may count as zero, and a result at the very limit may overflow.
        usual = ((abs(operands) >= info.tiny) | (operands == 0) | np.isnan(operands)).all(0)
        usual &= ~np.isclose(abs(expected) / info.max, 1, rtol=1e-4)
        with np.errstate(over="ignore"):
            pair = actual[: len(expected)][usual], expected[usual].astype(dtype)
        rtol = TOLERANCE[dtype] * (2 if name == "pow" else 1)
        np.testing.assert_allclose(*pair, rtol=rtol, atol=2 * info.tiny, err_msg=name)


@pytest.mark.core
@each_float
def test_arithmetic_is_within_the_stated_error(device, dtype):
    needs(device, dtype)
    functions = [
        lambda x, y: x / 3 + x / y + 2 / y,
        lambda x, y: 0.1 * x * 7 + 1.5 + 2,
        lambda x, y, sqrt=np.sqrt: x / (y * sqrt(y)) + 1 / sqrt(x),
        lambda x, y: x / np.sqrt(y) ** 3,
        lambda x, y: x**-20 + y**-1.5 + x**y,
        lambda x, y: np.minimum(x, y) + np.maximum(x, 1),
        lambda x, y: np.exp(x) + np.log(y + 1) + np.sin(x) + np.cos(x) + np.tanh(y),
    ]
    x, y = np.random.default_rng(0).uniform(0.2, 3, (2, 300)).astype(dtype)
    expected = [function(x.astype(float), y.astype(float)) for function in functions]
    np.testing.assert_allclose(evaluate(device, functions, x, y), expected, rtol=TOLERANCE[dtype])


@pytest.mark.core
def test_nan_and_infinity_can_still_be_seen(device):
    functions = [
        lambda x, y: np.isnan(x * 2 + 1),
        lambda x, y: np.isinf(x / 4),
        lambda x, y: np.isfinite(x),
        lambda x, y: np.isinf(np.minimum(math.inf, y)),
        lambda x, y: y < math.inf,
    ]
    x = special_floats(np.float32)
    y = np.where(np.isnan(x), 1, x)
    with np.errstate(over="ignore"):
        expected = [function(x, y) for function in functions]
    np.testing.assert_array_equal(evaluate(device, functions, x, y), expected)


@pytest.mark.parametrize("device", ["cpu", "haswell"], indirect=True)
@pytest.mark.parametrize("lanes", [1, 8])
def test_dividing_by_a_root_keeps_its_accuracy_and_its_limits(device, lanes):
    functions = [
        lambda x: 1 / np.sqrt(x),
        lambda x: x**-1.5,
        lambda x: 2 / np.sqrt(x) ** 3,
        lambda x: (x * x) ** -1.5,
        lambda x: 1 / (np.sqrt(x) * (x + 1)),
    ]

    @cb.kernel(fastmath=True, lanes=lanes)
    def each(x, out):
        for k, function in enumerate(functions):
            out[k, cb.ABSOLUTE_POS] = function(x[cb.ABSOLUTE_POS])

    x = np.float32([0, np.inf, np.nan, 1e-30, 1e30, *np.geomspace(1e-12, 1e12, 3000)])
    with np.errstate(all="ignore"):
        expected = np.float32([function(x.astype(float)) for function in functions])
    actual = run(device, each.forall(len(x)), x, np.zeros_like(expected))
    np.testing.assert_allclose(actual, expected, TOLERANCE[np.float32], 1e-37)


@pytest.mark.parametrize("fastmath", [False, True])
def test_only_fastmath_trades_divisions_for_reciprocals(fastmath):
    @cb.kernel(fastmath=fastmath)
    def scale(x, width):
        for k in range(len(x)):
            x[k] = x[k] / width / 3 + 1 / math.sqrt(x[k])

    program = optimized(scale[1, 1], np.ones(9, np.float32), 2.0)
    (loop,) = (s for s in program.statements() if isinstance(s, Loop))
    divisions = [s for s in walk(loop.body) if isinstance(s, Inst) and s.op is Op.DIV]
    assert (Op.RSQRT in ops(program)) == fastmath and len(divisions) == (1 if fastmath else 3)
