"""The interpreter's operations against Python's own arithmetic, which shares nothing with NumPy."""

import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from cubelet import dtypes, ir
from cubelet.backends.sim.prepared import PreparedProgram
from cubelet.backends.sim.server import SimServer
from cubelet.dtypes import ELEMENT_TYPES, as_dtype, f32, f64
from cubelet.ir import Op
from cubelet.ir.verifier import verify
from cubelet.runtime.memory.host import view_of_numpy

INTEGERS = [t for t in ELEMENT_TYPES if t.is_integer]


def evaluate(op, *columns, to=None):
    """Run one operation in a program of its own, with a unit for each row."""
    columns = [np.ascontiguousarray(column) for column in columns]
    program = ir.Program("one")
    builder = ir.Builder(program)
    row = builder.op(Op.CUBE_POS)
    args = []
    for column in columns:
        program.buffers.append(ir.Buffer("x", as_dtype(column.dtype), ir.Space.GLOBAL))
        args += builder.access(Op.LOAD, program.buffers[-1], row)
    result = builder.op(op, *args, to=to)
    program.buffers.append(ir.Buffer("out", result.type, ir.Space.GLOBAL))
    builder.access(Op.STORE, program.buffers[-1], row, operands=[result])
    builder.jump(program.root.end)
    verify(program)
    out = np.zeros(len(columns[0]), result.type.dtype)
    views = [view_of_numpy(array) for array in (*columns, out)]
    SimServer(ir.TargetProperties()).launch(PreparedProgram(program), (len(out), 1, 1), views, [])
    return out


def edge_values(t):
    near = [0, 1, 2, 3, 7, -1, -2, -7, t.bits - 1, t.bits, t.min, t.min + 1, t.max, t.max // 3]
    return sorted({t.wrap(n) for n in [*near, 0x9E3779B97F4A7C15]})


def truncated(a, b):
    return int(Fraction(a, b))


def power(t, a, b):
    return pow(a, b, 1 << t.bits) if b >= 0 else a ** (b % 2) * (abs(a) == 1)


INTEGER_RULES = {
    Op.ADD: lambda t, a, b: a + b,
    Op.SUB: lambda t, a, b: a - b,
    Op.MUL: lambda t, a, b: a * b,
    Op.FLOOR_DIV: lambda t, a, b: a // b if b else 0,
    Op.MOD: lambda t, a, b: a % b if b else 0,
    Op.POW: power,
    Op.NEG: lambda t, a: -a,
    Op.ABS: lambda t, a: abs(a),
    Op.SIGN: lambda t, a: (a > 0) - (a < 0),
    Op.MIN: lambda t, a, b: min(a, b),
    Op.MAX: lambda t, a, b: max(a, b),
    Op.AND: lambda t, a, b: a & b,
    Op.OR: lambda t, a, b: a | b,
    Op.XOR: lambda t, a, b: a ^ b,
    Op.NOT: lambda t, a: ~a,
    Op.SHL: lambda t, a, b: a << b if 0 <= b < t.bits else 0,
    Op.SHR: lambda t, a, b: a >> (b if 0 <= b < t.bits else t.bits),
    Op.POPCOUNT: lambda t, a: (a % 2**t.bits).bit_count(),
    Op.LEADING_ZEROS: lambda t, a: t.bits - (a % 2**t.bits).bit_length(),
    Op.TRAILING_ZEROS: lambda t, a: (a & -a).bit_length() - 1 if a else t.bits,
    Op.MUL_HI: lambda t, a, b: a * b >> t.bits,
    # None is outside the operation's domain.
    Op.QUOT: lambda t, a, b: truncated(a, b) if b and truncated(a, b) <= t.max else None,
    Op.REM: lambda t, a, b: a - b * truncated(a, b) if b and truncated(a, b) <= t.max else None,
    Op.RAW_SHL: lambda t, a, b: a << b if 0 <= b < t.bits else None,
    Op.RAW_SHR: lambda t, a, b: a >> b if 0 <= b < t.bits else None,
}


@pytest.mark.parametrize("t", INTEGERS, ids=str)
def test_integer_operations_match_python(t):
    for op, rule in INTEGER_RULES.items():
        rows = list(itertools.product(edge_values(t), repeat=op.arity))
        results = evaluate(op, *np.array(rows, t.dtype).T).tolist()
        for row, result in zip(rows, results, strict=True):
            expected = rule(t, *row)
            assert expected is None or result == t.wrap(expected), (op, row)


@pytest.mark.parametrize("source", ELEMENT_TYPES, ids=str)
def test_casts_match_the_builders_constants(source):
    numbers = edge_values(source) if source.is_integer else [0, 1]
    if source.is_integer:
        numbers += [source.wrap(2**60 + 2**36 + 1)]  # Rounds the wrong way through an f64.
    if source.is_float:
        numbers += [-0.0, -0.9, 2.5, -128.5, 255.9, 65519.9, math.inf, -math.inf, math.nan]
        numbers += [1 + 2**-11 + 2**-40, *(s * 2.0**k for s in (1, -1) for k in (7, 31, 63, 64))]
    numbers = [ir.const(source, n).value for n in numbers]
    for to in ELEMENT_TYPES:
        results = evaluate(Op.CAST, np.array(numbers, source.dtype), to=to)
        expected = [ir.const(to, n if source.is_float else int(n)).value for n in numbers]
        assert list(map(repr, results.tolist())) == list(map(repr, expected)), to


@pytest.mark.parametrize("t", [f32, f64], ids=str)
def test_fma_rounds_once(t):
    rng = np.random.default_rng(0)
    limit = np.finfo(t.dtype).maxexp
    exponents = np.concatenate(
        [rng.integers(-9, 9, (2, 900)), rng.integers(-limit, limit, (2, 600))], 1
    )
    a, b = np.ldexp(rng.uniform(-1, 1, exponents.shape), exponents).astype(t.dtype)
    with np.errstate(over="ignore"):
        c = np.nan_to_num(-a * b * rng.choice([1, 2**-30, 2**-60, 3], a.size).astype(t.dtype))
    # The product is half an ulp of `c`, less a bit that only a single rounding sees.
    a[0], b[0], c[0] = 1 + t.eps, (1 - t.eps) * t.eps / 2, 1 + t.eps
    rows = zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in rows]
    expected = [ir.const(t, x).value for x in exact]
    np.testing.assert_array_equal(evaluate(Op.FMA, a, b, c), np.array(expected, t.dtype))

    special = np.array([[t.max, 2, -math.inf], [math.inf, 0, 1], [-0.0, 1, -0.0]], t.dtype)
    assert str(evaluate(Op.FMA, *special.T).tolist()) == "[-inf, nan, -0.0]"


MATHS = "sqrt cbrt exp expm1 log log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh"
MATHS_RULES = {
    **{Op[name.upper()]: getattr(mpmath, name) for name in f"{MATHS} erf erfc atan2 hypot".split()},
    Op.RSQRT: lambda x: 1 / mpmath.sqrt(x),
    Op.EXP2: lambda x: mpmath.power(2, x),
    Op.LOG2: lambda x: mpmath.log(x, 2),
    Op.ACOSH: mpmath.acosh,
    Op.POW: mpmath.power,
    Op.MUL_ADD: lambda a, b, c: mpmath.mpf(a) * b + c,
}


@pytest.mark.parametrize("t", [f32, f64], ids=str)
def test_maths_is_within_two_ulp(t):
    rng = np.random.default_rng(1)
    for op, rule in MATHS_RULES.items():
        columns = (rng.random((op.arity, 20)) + (op is Op.ACOSH)).astype(t.dtype)
        with mpmath.workprec(100):
            expected = np.array([float(rule(*row)) for row in columns.T.tolist()], t.dtype)
        np.testing.assert_array_max_ulp(evaluate(op, *columns), expected, 2)


def test_hardware_operations_give_poison_outside_their_domains():
    one, zero = np.ones(1, np.int32), np.zeros(1, np.int32)
    assert abs(evaluate(Op.QUOT, one, zero)[0]) > 10**6
    assert abs(evaluate(Op.RAW_SHL, one, 32 * one)[0]) > 10**6
    inside, outside = evaluate(Op.RAW_CAST, np.float32([-2.9, 3e9]), to=dtypes.i32)
    assert inside == -2
    assert outside not in (0, dtypes.i32.min, dtypes.i32.max)


def test_every_operation_on_values_runs():
    for op in Op:
        if op.form in (ir.Form.MAP, ir.Form.TEST):
            for t in op.types:
                result = evaluate(op, *np.ones((op.arity, 2), t.dtype))
                assert result[0] == result[1], (op, t)
