"""The definitions whose results are exact, against NumPy and Python's own numbers."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import cubelet as cb
from cubelet.dtypes import f32, i32
from cubelet.ir import Form, Inst, Op, walk
from cubelet.passes.lower_operations import define
from cubelet.stdlib.lowerings import lowering_of
from tests.stdlib.operands import (
    any_bits,
    assert_same,
    combinations,
    definition,
    evaluate,
    special_floats,
    special_integers,
)
from tests.support import needs

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
# WebGPU may flush subnormals and divide inexactly. These two fuse and do not fuse `MUL_ADD`.
with_ieee_floats = pytest.mark.parametrize("device", ["cpu", "sim"], indirect=True)

ON_FLOATS = {
    Op.SIGN: np.sign,
    Op.COPYSIGN: np.copysign,
    Op.IS_INF: np.isinf,
    Op.IS_FINITE: np.isfinite,
    Op.MOD: np.remainder,
    Op.FLOOR_DIV: np.floor_divide,
}


def on_integers(width):
    def unsigned(x):
        return x % 2**width

    return {
        Op.ABS: abs,
        Op.SIGN: lambda a: (a > 0) - (a < 0),
        Op.FLOOR_DIV: lambda a, b: a // b if b else 0,
        Op.MOD: lambda a, b: a % b if b else 0,
        Op.POW: lambda a, b: pow(a, abs(b), 2**width) if b >= 0 or abs(a) == 1 else 0,
        Op.SHL: lambda a, n: a << n if 0 <= n < width else 0,
        Op.SHR: lambda a, n: a >> (n if 0 <= n < width else width),
        Op.POPCOUNT: lambda a: unsigned(a).bit_count(),
        Op.LEADING_ZEROS: lambda a: width - unsigned(a).bit_length(),
        Op.TRAILING_ZEROS: lambda a: (a & -a).bit_length() - 1 if a else width,
        Op.MUL_HI: lambda a, b: a * b >> width,
    }


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.slow
def test_integer_operations_agree_with_python(device, dtype):
    needs(device, dtype)
    rng, width = np.random.default_rng(2), np.iinfo(dtype).bits
    random = any_bits(rng, dtype, 1000) >> rng.integers(0, width, 1000).astype(dtype)
    pairs = np.hstack([combinations(special_integers(dtype), 2), random.reshape(2, -1)])
    references = on_integers(width)
    jobs = [(definition(op, dtype), pairs[: op.arity], dtype) for op in references]
    results = evaluate(device, jobs[:7]) + evaluate(device, jobs[7:])  # WebGPU binds few arrays.
    for (op, reference), actual in zip(references.items(), results, strict=True):
        expected = [n % 2**64 for n in map(reference, *pairs[: op.arity].tolist())]
        assert_same(actual, np.array(expected, np.uint64).astype(dtype), pairs, op.name)


@with_ieee_floats
@each_float
def test_exact_float_operations_agree_with_numpy(device, dtype):
    rng = np.random.default_rng(3)
    divisors = rng.normal(size=2000).astype(dtype)
    parts = [
        combinations(special_floats(dtype), 2),
        any_bits(rng, dtype, 4000).reshape(2, -1),
        (rng.integers(-400, 400, (2, 2000)) / 4).astype(dtype),
        [divisors * np.rint(2 ** rng.uniform(0, 30, 2000)).astype(dtype), divisors],
        rng.integers(0, 2**26, (2, 2000)).astype(f"u{divisors.itemsize}").view(dtype),
    ]
    pairs = np.hstack(parts)
    with np.errstate(all="ignore"):
        expected = {op: reference(*pairs[: op.arity]) for op, reference in ON_FLOATS.items()}
    jobs = [(definition(op, dtype), pairs[: op.arity], expected[op].dtype) for op in expected]
    for op, actual in zip(expected, evaluate(device, jobs), strict=True):
        assert_same(actual, expected[op], pairs, op.name)


def exact_fma(a, b, c):
    if not (np.isfinite([a, b]).all() and a and b):
        return a * b + c
    if not np.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    info, size = np.finfo(a.dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()  # Over a power of two.
    ulp = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(size / ulp) * ulp
    return (np.inf if rounded > float(info.max) else float(rounded)) * (-1 if exact < 0 else 1)


@with_ieee_floats
@each_float
def test_fma_without_hardware_rounds_once(device, dtype):
    rng, info, count = np.random.default_rng(4), np.finfo(dtype), 600
    scale = 2.0 ** rng.integers(info.minexp // 2 - 20, info.maxexp // 2, count)
    with np.errstate(all="ignore"):
        a, b = (rng.normal(size=(2, count)) * scale).astype(dtype)
        half = 2 ** (info.nmant // 2 + 1)
        odd = (rng.integers(half // 2, half * 2, (2, count)) | 1).astype(dtype)  # These make ties.
        parts = [
            combinations(special_floats(dtype)[::3], 3),
            any_bits(rng, dtype, 3 * count).reshape(3, -1),
            [a, b, -a * b],
            [a, b, a * b * rng.normal(size=count) * 2.0 ** rng.integers(-70, 70, count)],
            [*odd, rng.choice([0, info.tiny, -info.tiny, 1, -0.25], count)],
        ]
        triples = np.hstack(parts).astype(dtype)
        expected = np.array([exact_fma(*triple) for triple in triples.T], dtype)
    (actual,) = evaluate(device, [(definition(Op.FMA, dtype), triples, dtype)])
    assert_same(actual, expected, triples, "fma")
    if dtype is np.float64:
        of_literals = np.array([cb.fma(*triple) for triple in triples.T.tolist()])
        assert_same(of_literals, expected, triples, "fma of Python's floats")


@with_ieee_floats
@each_float
def test_casts_to_integers_saturate(device, dtype):
    limits = np.array(
        [sign * 2.0**k for k in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)], dtype
    )
    x = np.hstack([special_floats(dtype), limits, limits - 1, np.nextafter(limits, dtype(0))])
    results = evaluate(device, [(definition(Op.CAST, dtype, t), [x], t) for t in INTEGERS])
    for actual in results:
        info = np.iinfo(actual.dtype)
        expected = [int(min(max(v, info.min), info.max)) if v == v else 0 for v in x.tolist()]
        assert_same(actual, np.array(expected, actual.dtype), [x], actual.dtype)


@with_ieee_floats
@pytest.mark.parametrize(
    ("half", "wide"),
    [(np.float16, np.float32), (np.float16, np.float64), (ml_dtypes.bfloat16, np.float32)],
)
def test_every_half_and_every_tie_between_two_converts(device, half, wide):
    halves = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        exact = halves.astype(wide)
        ties = exact[1:] + (exact[1:] - exact[:-1]) / 2
        nearby = [np.nextafter(ties, wide(0)), np.nextafter(ties, ties * 2)]
        x = np.hstack([exact, ties, *nearby, any_bits(np.random.default_rng(5), wide, 5000)])
        expected = x.astype(half)
    jobs = [
        (definition(Op.CAST, half, np.float32), [halves], np.float32),
        (definition(Op.CAST, wide, half), [x], half),
    ]
    widened, narrowed = evaluate(device, jobs)
    assert_same(widened, halves.astype(np.float32), [halves], "widen")
    assert_same(narrowed, expected, [x], "narrow")


def test_definitions_on_f32_use_no_wider_type():
    """A WebGPU adapter may have neither `f64` nor 64-bit integers."""
    defined = [op for op in Op if op.form is Form.MAP and lowering_of(op, f32, f32)]
    assert len(defined) > 30
    for op in defined:
        statements = walk(define(op, f32, f32, i32).root.body)
        results = [value for s in statements if isinstance(s, Inst) for value in s.results]
        assert max(value.type.bits for value in results) == 32, op
