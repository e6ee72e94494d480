"""Python's numbers keep their digits until they meet a typed value, and integers their range."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import assert_writes_as_python, kernel_of
from tests.support import needs, run

EPOCH = 1.7e9


class Window(NamedTuple):
    now: float
    start: float


def elapsed(now: float, start: float) -> float:
    return now - start


def assert_as_function(device, function, count, *args):
    """`function` gives in a kernel, whose working float is `f32`, what it gives in Python."""

    @cb.kernel
    def k(out, *args):
        for place, value in enumerate(function(*args)):
            out[place] = value

    out = np.zeros(count, np.float32)
    run(device, k.forall(1), out, *args)
    np.testing.assert_allclose(out, np.array(function(*args), float), rtol=1e-6)


def test_float_arguments_meet_each_other_in_64_bits(device):
    needs(device, cb.f64)

    def differences(now, start, k, window):
        later = now
        for _ in range(k):
            later += 1
        chosen = [now if k > 0 else start, (now, start)[k - 3], max(now, start), later, now + k]
        computed = [math.sqrt(now * now), math.floor(now), (k + 1_700_000_000) / 1, cb.f64(now)]
        others = [now > start, now % 7, int(now) % 100, elapsed(*window)]
        return [value - start for value in chosen + computed] + others

    assert_as_function(device, differences, 13, EPOCH + 30, EPOCH, 3, Window(EPOCH + 5, EPOCH))


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_64_bit_data_meets_pythons_floats_in_64_bits(device, dtype):
    needs(device, cb.f64, dtype)

    def offsets(stamps, start):
        total, latest, mean = 0, stamps[0], 0.0
        for stamp in stamps:
            total, latest, mean = total + stamp, max(latest, stamp), mean + stamp / 2
        first = stamps[0]
        values = [first, first / 1, first + 1, float(first), total / 2, latest, mean]
        return [value - start for value in values] + [first - 1.7e9, first > start + 0.5]

    stamps = np.array([1_700_000_001, 1_700_000_003], dtype)
    assert_as_function(device, offsets, 9, stamps, EPOCH)


def test_a_mapped_function_keeps_the_digits_of_64_bit_data(device):
    needs(device, cb.f64, cb.i64)
    seconds = cb.asarray(np.array([1_700_000_001, 1_700_000_002]), device=device)
    weights = cb.asarray(np.ones(2, "f4"), device=device)
    total = cb.sum(cb.map(lambda t, w: (t - EPOCH) * w, seconds, weights))
    assert (total.item(), total.dtype) == (3, np.float32)


def test_a_python_float_takes_the_type_that_it_meets(device):
    @cb.kernel
    def k(x, a, out):
        assert (a * x[0]).dtype == (a * cb.ABSOLUTE_POS).dtype == cb.f32
        out[0], out[1] = x[0] == a, cb.bitcast(a, cb.u32) == cb.bitcast(x[0], cb.u32)

    assert run(device, k.forall(1), np.float32([0.1]), 0.1, np.zeros(2, "i4")).tolist() == [1, 1]


def test_a_pinned_working_float_rounds_the_arguments(device):
    @cb.kernel(float_type=cb.f32)
    def k(now, start, out):
        out[0] = now - start

    assert run(device, k.forall(1), EPOCH + 30, EPOCH, np.ones(1, "f4")) == 0


@pytest.mark.parametrize("half", [cb.f16, cb.bf16])
def test_only_the_result_is_rounded_to_a_half(device, half):
    needs(device, half, cb.f64)  # Without f64, a float argument is an f32 from the start.

    @cb.kernel
    def k(x, scale, n, out):
        small, large = half(x[0]), half(x[1])
        assert (small * scale).dtype == half
        out[0], out[1], out[2], out[3] = small * scale, small * n, small * 1e5, large / n
        out[4], out[5] = half(x[2]) * 257, half(x[2]) * 2049

    out = run(device, k.forall(1), np.float32([2**-7, 1000, 3]), 1e5, 100_000, np.zeros(6, "f4"))
    exact = [781.25, 781.25, 781.25, 0.01, 771, 6147]
    assert out.tolist() == np.array(exact).astype(half.dtype).astype(float).tolist()


def test_an_integer_to_a_negative_power_is_a_fraction(device):
    def fractions(x, o, n):
        o[0], o[1], o[2], o[3] = 2**-n, pow(10, -2 * n), (n + 2) ** (n - 3), x[0] * 2 ** (n - 5)
        o[4], o[5] = (-2) ** (-3 * n), max(2 ** (n - 3), 0)
        for j in range(4):
            o[6] += 2**-j

    def rounded(x, o, n):
        o[0], o[1], o[2] = math.ceil(2**-n), math.floor(-(2**-n)), int(2**-n)
        o[3] = np.ceil(2 ** (n - 5))

    def whole(x, o, n):
        o[2 ** (n + 1)], o[0], o[1] = 1, 3 ** (n + 3) // 2 % 7, 2 ** (n + 2) & 8
        for _ in range(2**n):
            o[2] += 1

    assert_writes_as_python(device, fractions, rounded, whole)


def test_a_fraction_where_an_integer_is_needed_is_an_error(device):
    with pytest.raises(cb.KernelAssertionError, match="make the base a float"):
        run(device, kernel_of("x[2 ** n] = 1", "n, x").forall(1), -1, np.zeros(2, "f4"))


def test_a_range_may_span_more_than_isize_can_say(device):
    def counts(start, stop, step):
        wide, forwards, backwards = range(start, stop, step), 0, 0
        for j, _ in enumerate(wide):
            forwards = j + 1
        for _ in reversed(wide):
            backwards += 1
        return [len(wide), forwards, backwards, 0 in wide, stop - 1 in wide, 1 in wide]

    quarter = 2 ** (device.target.index_bits - 2)
    assert_as_function(device, counts, 6, -quarter, quarter + 1, quarter // 2)


def test_a_range_whose_end_does_not_fit_isize_is_an_error(device):
    dtype = np.dtype(f"u{device.target.index_bits // 8}")
    kernel = kernel_of("for _ in range(0, x[0], x[1]):\n    out[0] += 1", "x, out")
    bounds = np.array([np.iinfo(dtype).max, np.iinfo(dtype).max // 8], dtype)
    with pytest.raises(cb.KernelAssertionError, match="does not fit isize"):
        run(device, kernel.forall(1), bounds, np.zeros(1, "i4"))


@pytest.mark.parametrize("base", ["x", "(1, 2)"])
def test_an_index_error_gives_the_true_index(device, base):
    dtype = np.dtype(f"u{device.target.index_bits // 8}")
    top = np.iinfo(dtype).max
    with pytest.raises(cb.KernelIndexError, match=f"index {top} is out"):
        run(device, kernel_of(f"x[0] = {base}[x[0]]").forall(1), np.array([top], dtype))
