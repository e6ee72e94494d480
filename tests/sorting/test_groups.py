"""`reduce_by`, `bincount` and `flatnonzero` beside NumPy and pandas."""

import numpy as np
import pytest

import cubelet as cb
from tests.reductions.cases import DTYPES, assert_agrees, draw_view, fill, has, posing_sim, put

NAMES = ["sum", "mean", "min", "max", "var", "nansum", "nanmean", "nanmin", "nanmax", "nanvar"]
NAMES += ["std", "prod", "any", "all", "count_nonzero", "max_abs", "logsumexp"]
LABEL_TYPES = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]


def check_random_case(rng, device, name, size, rows, columns=None):
    dtypes = [t for t in DTYPES if has(device, np.float64) or t in (np.float16, np.float32)]
    if columns is None:
        columns = [(), (), (3,), (2, 5)][rng.integers(4)]
    base, x = draw_view(rng, (rows, *columns), dtypes[rng.integers(len(dtypes))])
    kind = rng.choice([t for t in LABEL_TYPES if has(device, t)])
    lowest = -1 if np.iinfo(kind).min else 0
    # Every group has a row, and the first has many.
    labels = np.concatenate([range(size), np.zeros(rows // 2), rng.integers(lowest, size, rows)])
    labels = rng.permutation(labels[:rows].astype(kind))
    for flavour in range(3):
        fill(rng, base, name, flavour)
        found = cb.reduce_by(name, put(x, device), put(labels, device))
        assert len(found) == size
        for group in range(size):
            assert_agrees(name, found[group], x[labels == group], 0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_every_operation_agrees_with_numpy_and_has_no_race(name, rng):
    check_random_case(rng, posing_sim("threads"), name, 3, 20)
    if name in NAMES[:5]:
        check_random_case(rng, posing_sim("large GPU"), name, 66, 600, (2,) * (name == "var"))


@pytest.mark.parametrize("size", [4, 70])
def test_few_groups_and_many_agree_with_numpy(device, size, rng):
    rows = 100_000 if device.target.planes_run_in_turn else 600
    check_random_case(rng, device, str(rng.choice(NAMES[:10])), size, rows)


def test_wide_rows_in_either_order_agree_with_pandas(rng):
    pd = pytest.importorskip("pandas")
    x, codes = rng.normal(size=(400, 300)), rng.integers(-1, 3, 400, np.int8)
    x[rng.random(x.shape) < 0.1] = np.nan
    labels = pd.Series(pd.Categorical.from_codes(codes, list("abc")))
    expected = pd.DataFrame(x).groupby(labels).var()
    for values in (x, pd.DataFrame(np.asfortranarray(x))):
        found = cb.reduce_by("nanvar", values, labels.cat.codes, ddof=1)
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("size", [3, 70])
def test_an_empty_group_has_the_result_for_no_elements(size):
    device = cb.client("sim")
    expected = {"sum": 0, "mean": np.nan, "var": np.nan, "min": np.inf, "max": -np.inf}
    for name, empty in expected.items():
        for labels in (np.int32([1, -1]), np.int32([])):
            x = put(np.ones(len(labels), np.float32), device)
            found = cb.reduce_by(name, x, put(labels, device), size).numpy()
            np.testing.assert_array_equal(found[[0, -1]], [empty, empty])
    found = cb.reduce_by("min", put(np.int8([5]), device), put(np.int8([1]), device), size)
    assert found.numpy()[:3].tolist() == [127, 5, 127]


def test_no_rows_no_columns_and_no_groups_give_empty_results(device):
    for shape, labels in (((0, 2), []), ((2, 0), [0, 1]), ((2,), [-1, -2])):
        x, given = put(np.ones(shape, np.float32), device), put(np.int32(labels), device)
        assert cb.reduce_by("sum", x, given).shape == (max([-1, *labels]) + 1, *shape[1:])
    found = cb.reduce_by("sum", x[:0], given[:0], 2)
    assert found.numpy().tolist() == [0, 0]


@pytest.mark.parametrize("size", [2, 70])
def test_a_reduction_is_given_each_rows_index_and_the_groups_size(size, rng):
    device = "sim"
    last_and_count = cb.Reduction(-1, max, lambda value, index: index, lambda a, count: (a, count))
    labels = rng.integers(-1, size, 300, np.int32)
    last, count = cb.reduce_by(last_and_count, put(labels, device), put(labels, device), size)
    rows = [np.flatnonzero(labels == group) for group in range(size)]
    assert last.numpy().tolist() == [max(own, default=-1) for own in rows]
    assert count.numpy().tolist() == [len(own) for own in rows]


def test_maps_and_complex_numbers_are_grouped(rng):
    z, keys = rng.normal(size=(50, 2)).astype(np.float32).view(np.complex64)[:, 0], np.arange(50)
    found = cb.reduce_by("mean", cb.map(lambda z: z * z, z), cb.map(lambda k: k % 3, keys))
    assert found.dtype == np.complex64
    np.testing.assert_allclose(found, [np.mean(z[k::3] ** 2) for k in range(3)], rtol=1e-5)


def test_a_long_sum_of_f32_stays_accurate():
    x, labels = np.full(1 << 22, 0.1, np.float32), np.zeros(1 << 22, np.int8)
    np.testing.assert_allclose(cb.reduce_by("sum", x, labels), x.sum(dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("size", [2, 70])
def test_a_label_past_the_size_is_an_index_error(device, size):
    x = put(np.ones(3, np.float32), device)
    for labels in (np.int32([-1, size, -1]), np.uint64([0, 2**64 - 1, 0])):
        if has(device, labels.dtype) and (size == 2 or labels.itemsize == 4):
            with pytest.raises(IndexError, match=f"label {labels[1]} is out of bounds for {size} "):
                cb.reduce_by("sum", x, put(labels, device), size)


def test_a_fault_in_a_map_is_not_blamed_on_the_labels():
    table = (1.0, 2.0)
    with pytest.raises(cb.KernelIndexError, match=r"table\[k\]"):
        cb.reduce_by("sum", cb.map(lambda k: table[k], np.array([5])), np.array([0]))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("median", [1.0], [0]), ValueError, "op must be"),
        (("argmax", [1.0], [0]), ValueError, "op must be"),
        ((np.sum, [1.0], [0]), TypeError, "op must be"),
        (("sum", [1.0], [0.0]), TypeError, "labels must be integers, not f64"),
        (("sum", [1.0, 2.0], [0]), ValueError, r"shape \(1,\), and x has \(2,\)"),
        (("sum", 1.0, 0), ValueError, "labels must have one axis"),
        (("sum", [1.0], [0], -1), ValueError, "size must not be negative"),
        (("sum", [1.0], [0], 1.0), TypeError, "integer"),
    ],
)
def test_bad_arguments_of_reduce_by_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        cb.reduce_by(*arguments)


def test_bincount_agrees_with_numpy(device, rng):
    kind = rng.choice([t for t in LABEL_TYPES if has(device, t)])
    for length, highest, minlength in ((0, 1, 0), (0, 1, 3), (700, 5, 9), (700, 128, 0)):
        labels = rng.integers(0, highest, length).astype(kind)
        expected = np.bincount(labels.astype(int), minlength=minlength)
        found = cb.bincount(put(labels, device), minlength=minlength).numpy()
        assert found.dtype == (np.int64 if has(device, np.int64) else np.int32)
        np.testing.assert_array_equal(found, expected)
    weights = rng.integers(-9, 9, 2 * length, np.int16)[::2]
    found = cb.bincount(put(labels, device), put(weights, device)).numpy()
    assert found.dtype == (np.float64 if has(device, np.float64) else np.float32)
    np.testing.assert_array_equal(found, np.bincount(labels.astype(int), weights))


def test_a_long_bincount_finds_labels_that_its_sample_misses(rng):
    labels = rng.integers(0, 50, 1 << 20, np.int32)
    for rare, minlength in ((0, 0), (55, 0), (55, 60), (55, 200), (5000, 0)):
        labels[12345] = rare
        found = cb.bincount(labels, minlength=minlength)
        np.testing.assert_array_equal(found, np.bincount(labels, minlength=minlength), strict=True)
    labels[12345] = -1
    with pytest.raises(ValueError, match="no negative elements"):
        cb.bincount(labels)


def test_bincount_takes_booleans_and_an_empty_list():
    assert cb.bincount(np.array([True, False, True])).tolist() == [1, 2]
    assert cb.bincount([], minlength=2).tolist() == [0, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        ([1, -1],),
        ([-2],),
        ([[1]],),
        (1,),
        ([0.5],),
        ([1], [1, 2]),
        ([1], np.eye(1)),
        ([1], None, -1),
    ],
)
def test_bincount_refuses_what_numpy_does(arguments):
    arguments = (np.array(arguments[0]), *arguments[1:])
    with pytest.raises((TypeError, ValueError)) as expected:
        np.bincount(*arguments)
    with pytest.raises(expected.type) as found:
        cb.bincount(*arguments)
    assert str(found.value) == str(expected.value)


def test_flatnonzero_agrees_with_numpy(device, rng):
    long = 50_000 if device.target.planes_run_in_turn else 700
    for shape, dtype in (((3 * long,), np.bool_), ((3, long), np.float32)):
        base, x = draw_view(rng, shape, dtype)
        for share in (0, 0.002, 0.5, 1):
            values = rng.choice([1, -2, np.nan], base.shape)
            base[...] = np.where(rng.random(base.shape) < share, values, -0.0)
            found = cb.flatnonzero(put(x, device)).numpy()
            np.testing.assert_array_equal(found, np.flatnonzero(x))


def test_flatnonzero_takes_maps_scalars_and_nothing():
    device = cb.client("sim")
    x = put(np.arange(12).reshape(3, 4), device)
    assert cb.flatnonzero(cb.map(lambda a, b: a % b == 0, x, 5)).numpy().tolist() == [0, 5, 10]
    assert cb.flatnonzero(x[1, 1]).numpy().tolist() == [0]
    assert cb.flatnonzero(x[:0]).shape == (0,)
    assert cb.flatnonzero(put(np.array([0, 1j]), device)).numpy().tolist() == [1]
