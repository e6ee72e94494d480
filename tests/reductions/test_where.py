"""`where=` and `initial=` beside NumPy."""

import warnings
import zlib

import numpy as np
import pytest

import cubelet as cb
from tests.reductions.cases import (
    DTYPES,
    STRATEGIES,
    assert_agrees,
    draw_axis,
    draw_shape,
    draw_view,
    fill,
    has,
    posing_sim,
    put,
)

WITH_INITIAL = ["sum", "nansum", "prod", "min", "max", "nanmin", "nanmax"]
NAMES = [*WITH_INITIAL, "mean", "nanmean", "var", "std", "nanvar", "nanstd", "any", "all"]


def check_random_case(rng, name, device, size):
    dtypes = [t for t in DTYPES if has(device, np.float64) or t in (np.float16, np.float32)]
    shape = draw_shape(rng, size)
    base, x = draw_view(rng, shape, dtypes[rng.integers(len(dtypes))])
    axis, strategy = draw_axis(rng, name, x.ndim), STRATEGIES[rng.choice([0, 0, 1, 3, 4])]
    mask_shape = [n if rng.random() < 0.8 else 1 for n in shape[rng.integers(2) :]]
    for flavour, share in enumerate((0.5, 0.02, 0.9)):
        fill(rng, base, name, flavour)
        mask = np.asarray(rng.random(mask_shape) < share)
        options = {"initial": flavour + 1} if name in WITH_INITIAL else {}
        found = getattr(cb, name)(
            put(x, device), axis, where=put(mask, device), strategy=strategy, **options
        )
        assert_agrees(name, found, x, axis, where=mask, **options)


@pytest.mark.parametrize("name", NAMES)
def test_every_operation_takes_a_mask(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    check_random_case(rng, name, posing_sim(str(rng.choice(["threads", "small"]))), 500)


def test_a_mask_works_on_every_device(device, request):
    rng = np.random.default_rng(zlib.crc32(request.node.name.encode()))
    name = str(rng.choice(["max", "mean"]))
    check_random_case(rng, name, device, 100_000 if device.target.planes_run_in_turn else 2000)


def on_sim(x):
    return cb.asarray(x, device="sim")


def test_the_initial_value_has_the_type_of_the_result():
    pixels = on_sim(np.full(5, 200, np.uint8))
    assert cb.sum(pixels, initial=2**40).item() == 2**40 + 1000
    assert cb.sum(pixels, initial=1.5).item() == 1001
    assert cb.prod(on_sim(np.float32([1e30, 1e30])), initial=0).item() == 0
    assert cb.sum(on_sim([1j, 2]), where=on_sim([True, False]), initial=3 + 1j).item() == 3 + 2j
    with pytest.raises(OverflowError):
        cb.max(pixels, initial=-1)


def test_nansum_skips_an_element_that_is_nan_and_not_an_initial_value():
    x = np.float16([1, np.nan, -1])
    for options in ({"initial": np.nan}, {"initial": 2}, {"dtype": bool}):
        for part in (x, x[1:2]):
            found = cb.nansum(on_sim(part), **options).numpy()
            np.testing.assert_array_equal(found, np.nansum(part, **options), strict=True)


def test_an_initial_value_lets_an_axis_be_empty():
    assert cb.min(on_sim(np.ones((0, 2))), axis=0, initial=7).numpy().tolist() == [7, 7]


def test_a_mask_may_be_a_list_a_map_or_one_value():
    assert cb.sum(np.arange(4.0), where=[1, 0, 0, 2]) == 3
    x = on_sim(np.arange(4.0))
    assert cb.sum(x, where=False).item() == 0
    assert cb.mean(cb.map(lambda a: a * a, x), where=cb.map(lambda a: a > 1, x)).item() == 6.5


def test_a_reduction_of_the_users_counts_only_what_is_chosen():
    last = cb.Reduction(-1, max, lambda value, index: index, lambda a, count: (a, count))
    x, mask = on_sim(np.ones(5)), on_sim([True, False, True, False, False])
    assert [result.item() for result in cb.reduce(last, x, where=mask)] == [2, 2]
    assert cb.max_abs(on_sim([-9, 1, -2]), where=on_sim([False, True, True])).item() == 2
    assert cb.logsumexp(x, where=mask).item() == pytest.approx(1 + np.log(2))


def test_out_may_be_the_mask():
    x, mask = np.eye(3, dtype=bool)[::-1], np.ones((3, 3), bool)
    cb.all(on_sim(x), axis=0, where=(given := on_sim(mask)), out=given[0])
    assert given.numpy()[0].tolist() == [False] * 3


def test_tuning_works_with_both():
    x = np.arange(8.0)
    assert cb.sum(on_sim(x), where=on_sim(x < 4), initial=10, strategy="autotune").item() == 16


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max", {"where": [True, False]}),
        ("nanmin", {"where": [True, False]}),
        ("sum", {"where": np.ones(2, int)}),
        ("sum", {"where": np.ones(3, bool)}),
        ("mean", {"where": np.ones((4, 2, 2), bool)}),
        ("sum", {"initial": [1, 2]}),
        ("sum", {"initial": "one"}),
        ("mean", {"initial": 1}),
        ("argmax", {"where": True}),
    ],
)
def test_what_numpy_refuses_is_refused_and_out_is_left(name, options):
    x, out = np.ones((2, 2)), np.full(2, 7.0)
    with pytest.raises((TypeError, ValueError)) as expected:
        getattr(np, name)(x, axis=0, **options)
    with pytest.raises(expected.type):
        getattr(cb, name)(x, axis=0, out=out, **options)
    assert out.tolist() == [7, 7]


@pytest.mark.parametrize(("name", "options"), [("mean", {}), ("max", {"initial": 0.5})])
def test_dask_arrays_take_both(name, options):
    da = pytest.importorskip("dask.array")
    x = np.random.default_rng(0).normal(size=(8, 6))
    lazy = da.from_array(x, (3, 6))
    found = getattr(cb, name)(lazy, axis=0, where=lazy > 0.3, **options)
    with warnings.catch_warnings(action="ignore"):
        expected = getattr(np, name)(x, axis=0, where=x > 0.3, **options)
    np.testing.assert_allclose(found.compute(), expected)
