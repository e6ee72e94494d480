"""`cb.scan` beside a plain loop."""

import collections

import numpy as np
import pytest
import scipy.signal

import cubelet as cb
from tests.reductions.cases import draw_shape, draw_view, posing_sim, put


def compose(f, g):
    """Of the maps `y -> a * y + b`. It does not commute, and wrapping integers keep it exact."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def by_a_loop(arrays, axis):
    a, b = (np.moveaxis(x, axis, 0).copy() for x in np.broadcast_arrays(*arrays))
    with np.errstate(over="ignore"):
        for i in range(1, len(a)):
            a[i], b[i] = compose((a[i - 1], b[i - 1]), (a[i], b[i]))
    return np.moveaxis(a, 0, axis), np.moveaxis(b, 0, axis)


def check(rng, device, shape, axis):
    views = []
    for _ in range(2):
        base, view = draw_view(rng, shape, np.uint32)
        base[...] = rng.integers(0, 2**32, base.shape) | 1
        views.append(view)
    found = cb.scan(compose, tuple(put(view, device) for view in views), axis)
    for actual, expected in zip(found, by_a_loop(views, axis), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


def test_a_function_that_does_not_commute_is_applied_in_order(device, rng):
    check(rng, device, (140_000 if device.target.planes_run_in_turn else 3000,), 0)
    shape = draw_shape(rng, 2000)
    check(rng, device, shape, int(np.argmax(shape)) - len(shape))


@pytest.mark.parametrize("seed", range(5))
def test_any_layout_and_axis_scans_with_no_race(seed, rng):
    shape = draw_shape(rng, 3000)
    check(rng, posing_sim("large GPU"), shape, int(rng.integers(len(shape))))


@pytest.mark.parametrize("length", [0, 1, 64, 65, 96, 97])
def test_the_last_part_may_have_any_length(length, rng):
    check(rng, posing_sim("large GPU"), (length, 2), 0)


@pytest.mark.parametrize("pole", [0.9, 0.5 + 0.7j])
def test_a_linear_recurrence_agrees_with_lfilter(pole, rng):
    x = rng.normal(size=(300, 3)).astype(type(pole))
    found = cb.scan(compose, (pole, x))[1]
    np.testing.assert_allclose(found, scipy.signal.lfilter([1], [1, -pole], x, axis=0), atol=1e-12)


def test_one_array_gives_one_array_in_the_type_that_combine_gives():
    def scan(combine, x):
        return cb.scan(combine, cb.asarray(x, device="sim")).numpy()

    gaps = np.float32([np.nan, 1, np.nan, np.nan, 4, np.nan])
    filled = scan(lambda a, b: a if cb.isnan(b) else b, gaps)
    np.testing.assert_array_equal(filled, np.float32([np.nan, 1, 1, 1, 4, 4]), strict=True)
    counts = scan(lambda a, b: a + b, np.array([True, False, True]))
    np.testing.assert_array_equal(counts, np.array([1, 1, 2]), strict=True)
    halves = scan(lambda a, b: a + b, np.ones(3000, np.float16))
    np.testing.assert_array_equal(halves, np.arange(1, 3001).astype(np.float16), strict=True)


def test_a_named_tuple_keeps_its_fields():
    State = collections.namedtuple("State", ["total", "peak"])
    x = cb.asarray([1, 3, 2], device="sim")
    found = cb.scan(lambda a, b: (a.total + b.total, max(a.peak, b.peak)), State(x, x))
    assert (found.total.numpy().tolist(), found.peak.numpy().tolist()) == ([1, 4, 6], [1, 3, 3])


def test_bad_arguments_of_scan_are_named():
    with pytest.raises(TypeError, match="takes a function and then arrays"):
        cb.scan(np.ones(3), max)
    with pytest.raises(np.exceptions.AxisError):
        cb.scan(max, np.ones(3), 1)
    with pytest.raises(
        cb.KernelCompileError, match="combine gives a scalar from two of a tuple of 2"
    ):
        cb.scan(lambda a, b: a[0] + b[1], (np.ones(3), np.ones(3)))
    with pytest.raises(ValueError, match="shape mismatch"):
        cb.scan(compose, (np.ones(3), np.ones(4)))
