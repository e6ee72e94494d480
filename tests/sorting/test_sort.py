"""`sort`, `argsort` and `searchsorted` beside NumPy's stable ones."""

import itertools

import numpy as np
import pytest

import cubelet as cb
from cubelet.algorithms.sort import buckets
from tests.reductions.cases import (
    DTYPES,
    draw_shape,
    draw_view,
    fill,
    has,
    is_float,
    posing_sim,
    put,
)


def stable_order(x, axis, descending):
    wide = x.astype(np.float64) if is_float(x.dtype) else x
    if not descending:
        return np.argsort(wide, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(wide, axis), axis, kind="stable"), axis)


def check(x, device, axis=-1, descending=False, names=("sort", "argsort")):
    flat = x.ravel() if axis is None else x
    order = stable_order(flat, axis or 0, descending)
    if "argsort" in names:
        found = cb.argsort(put(x, device), axis, descending=descending).numpy()
        assert found.dtype == (np.int64 if has(device, np.int64) else np.int32)
        np.testing.assert_array_equal(found, order)
    if "sort" in names:
        found = cb.sort(put(x, device), axis, descending=descending).numpy()
        expected = np.take_along_axis(flat, order, axis or 0)
        assert (found.dtype, found.shape) == (x.dtype, expected.shape)
        if is_float(x.dtype) and not cb.client(device).target.strict_floats:
            found, expected = (np.nan_to_num(a.astype(np.float64)) for a in (found, expected))
        assert found.tobytes() == expected.tobytes()


def check_random_case(rng, device, dtype, size):
    base, x = draw_view(rng, draw_shape(rng, size), dtype)
    axis = None if rng.random() < 0.2 else int(np.argmax(x.shape)) - x.ndim * int(rng.integers(2))
    descending, names = bool(rng.integers(2)), [rng.choice(["sort", "argsort"])]
    for flavour in range(3):
        fill(rng, base, "sort", flavour)
        check(x, device, axis, descending, names)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("kind", ["threads", "large GPU"])
def test_every_type_sorts_with_no_race(kind, dtype, rng):
    check_random_case(rng, posing_sim(kind), dtype, 120 if kind == "threads" else 400)


@pytest.mark.core
def test_random_layouts_sort_as_numpy_does(device, rng):
    dtypes = [dtype for dtype in DTYPES if has(device, dtype)]
    check_random_case(rng, device, dtypes[rng.integers(len(dtypes))], 3000)


def test_zeros_and_nans_keep_their_order_and_their_bits(device, rng):
    nans = np.uint32([0x7FC00000, 0xFFC00000, 0x7FC00123]).view(np.float32)
    pool = np.concatenate([nans, np.float32([0.0, -0.0, np.inf, -np.inf, 1e-45, -1e-45, 1])])
    check(rng.choice(pool, 300), device, descending=True, names=["sort"])


def awkward_rows(rng, n):
    """Integers that defeat a radix sort's shortcuts, in one way each."""
    yield rng.integers(-(2**63), 2**63 - 1, n)
    yield np.full(n, 7)
    yield np.arange(n)[::-1] * 3
    yield np.where(rng.random(n) < 0.01, -(2**63), rng.integers(0, 1000, n))
    yield 1 << rng.integers(0, 63, n) | rng.integers(0, 4, n)
    yield rng.integers(0, 3, (n, 7)) @ (1 << np.arange(0, 63, 9))
    yield rng.integers(0, 2**62, n) >> rng.integers(0, 62, n)


def test_long_rows_sort_however_they_are_spread(rng):
    for row in awkward_rows(rng, 70_001):
        check(row, "cpu", names=["argsort"])
    floats = rng.normal(size=(2, 270_001)).astype(np.float32)
    floats[:, ::5], floats[:, 1::7], floats[:, 2::9] = np.nan, -0.0, 0.0
    check(floats, "cpu", names=["sort"])


def test_dealing_into_buckets_has_no_race(monkeypatch, rng):
    monkeypatch.setattr(buckets, "BUCKET_LENGTH", 32)
    x = rng.integers(0, 2**40, 128) >> rng.integers(0, 40, 128)
    check(x, posing_sim("threads"), names=["argsort"])


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (1,), (4, 1)])
def test_empty_and_single_rows_sort(shape):
    check(np.ones(shape, np.float32), "sim")


def test_a_map_and_a_flattened_view_sort(rng):
    device = "sim"
    x = rng.integers(-50, 50, (7, 20), np.int32)
    found = cb.argsort(cb.map(lambda a, b: abs(a - b), put(x, device), 3), axis=0).numpy()
    np.testing.assert_array_equal(found, np.argsort(abs(x - 3), axis=0, kind="stable"))
    check(x.T[::2], device, axis=None, names=["argsort"])


def test_a_bad_axis_or_type_is_refused_as_numpy_would():
    for x, axis in ((np.ones(3), 1), (np.ones((2, 2)), -3), (np.float64(1), -1)):
        with pytest.raises(np.exceptions.AxisError):
            cb.sort(x, axis)
    with pytest.raises(TypeError, match="integer"):
        cb.argsort(np.ones(3), 0.0)
    with pytest.raises(TypeError, match="real numbers, not c128"):
        cb.sort(np.ones(3, complex))
    with pytest.raises(TypeError, match="real numbers, not c128"):
        cb.searchsorted(np.ones(3), 1j)
    assert cb.argsort(np.float64(1)).tolist() == [0]


def test_searchsorted_agrees_with_numpy(device, rng):
    pool = np.float32([-np.inf, -1.5, -0.0, 0.0, 0.1, 2, 2, 7, np.inf, np.nan])
    values = rng.choice(pool, (6, 10)).T[::2]
    for length, side in itertools.product((0, 2, 37, 64), ("left", "right")):
        a = np.sort(rng.choice(pool, length))
        found = cb.searchsorted(put(a, device), put(values, device), side).numpy()
        np.testing.assert_array_equal(found, np.searchsorted(a, values, side))


@pytest.mark.parametrize("first", DTYPES, ids=str)
def test_searchsorted_compares_in_the_common_type(first, rng):
    device, second = cb.client("sim"), DTYPES[rng.integers(len(DTYPES))]
    a, values = np.empty(40, first), np.empty(30, second)
    fill(rng, a, "sort", 0), fill(rng, values, "sort", 0)
    a = a[stable_order(a, 0, False)]
    found = cb.searchsorted(put(a, device), put(values, device)).numpy()
    wide = [x.astype(np.float32) if x.dtype.kind == "V" else x for x in (a, values)]
    np.testing.assert_array_equal(found, np.searchsorted(*wide))


def test_searchsorted_compares_an_integer_past_63_bits_exactly():
    a = np.uint64([1, 2**63 + 5, 2**63 + 7, 2**64 - 1])
    found = [cb.searchsorted(put(a, "sim"), v).item() for v in (2**63 + 6, 2**63 + 8, 2**64 - 1)]
    assert found == [2, 3, 3]


def test_searchsorted_takes_numbers_and_a_sorter(device):
    a, sorter = np.float32([0.3, 0.1, 0.2]), np.int32([1, 2, 0])
    # As an `f64`, 0.1 is below the element that is written so.
    for value in (0.15, 0.25, 1, np.float32(0.2), *[0.1] * has(device, np.float64)):
        found = cb.searchsorted(put(a, device), value, "right", put(sorter, device))
        assert found.item() == np.searchsorted(a, value, "right", sorter)
    with pytest.raises(ValueError, match="Sorter index out of range"):
        cb.searchsorted(put(a, device), 0.5, "right", put(sorter + 2, device))


@pytest.mark.parametrize(
    "arguments",
    [
        ([[1]], 0),
        (1, [0]),
        ([1], 0, "middle"),
        ([1], 0, 3),
        ([1, 2], 0, "left", [0]),
        ([1], 0, "left", [0.0]),
        ([1], 0, "left", [[0]]),
    ],
)
def test_searchsorted_refuses_what_numpy_does(arguments):
    with pytest.raises((TypeError, ValueError)) as expected:
        np.searchsorted(*arguments)
    with pytest.raises(expected.type) as found:
        cb.searchsorted(*arguments)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(("kind", "shape"), [("cpu", (300, 1500)), ("threads", (8, 150))])
def test_topk_of_many_rows_is_the_start_of_a_sort(kind, shape, rng):
    device, k = posing_sim(kind) if kind == "threads" else kind, 16
    x = rng.normal(size=shape).astype(np.float32)
    x[0], x[1], x[2], x[3, ::3] = 1, np.sort(x[1]), np.nan, np.nan
    x[4] = rng.choice([-0.0, 0.0, -1], shape[1])
    # The best recur at the period of the groups, and keep rising, so the collection overflows.
    x[5] = np.where(np.arange(shape[1]) % 37 < 15, np.arange(shape[1]), 0)
    for length in (shape[1], 40, k) if kind == "cpu" else shape[1:]:
        values, indices = cb.topk(put(x[:, :length], device), k)
        order = stable_order(x[:, :length], 1, True)[:, :k]
        np.testing.assert_array_equal(indices.numpy(), order)
        assert values.numpy().tobytes() == np.take_along_axis(x, order, 1).tobytes()
