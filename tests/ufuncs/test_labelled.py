"""Ufuncs of pandas, xarray and Dask objects give what those libraries' own operators give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from tests.ufuncs.test_signatures import ends, floats, moving_mean, moving_means, product

SCALE = 2


@cb.ufunc
def affine(a, b):
    return SCALE * a + b


@cb.ufunc
def both(a, b):
    return a + b, a > b


@cb.ufunc(signature="(n)->()")
def scaled_first(a, out):
    out[0] = SCALE * a[0]


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch):
    """These tests are about the host's side, so they compile nothing."""
    monkeypatch.setenv("CUBELET_DEVICE", "sim")


def test_pandas_objects_are_aligned_as_their_operators_align_them():
    pd = pytest.importorskip("pandas")
    a = pd.Series([1.0, 2.0, 3.0], list("cab"), name="v")
    b = pd.Series([10, 20, 30], list("bcd"), name="v")
    for x, y in ((a, b), (a, a[::-1].rename("w")), (a, 0.5), (np.arange(3.0), a)):
        pd.testing.assert_series_equal(affine(x, y), 2 * x + y)
    frame = pd.DataFrame(floats(2, 3).astype(float), ["r", "s"], list("abc"))
    mixed = pd.DataFrame({"a": [2**60 + 1, 2], "b": [0.5, 1.5]}, ["s", "r"])
    for x, y in ((frame, a), (frame, frame.iloc[::-1, 1:]), (mixed, 1), (mixed, frame)):
        pd.testing.assert_frame_equal(affine(x, y), 2 * x + y)
    pd.testing.assert_series_equal(both(a, 2)[1], a > 2)
    pd.testing.assert_frame_equal(both(mixed, 1)[1], mixed > 1)


def test_a_map_pairs_by_position_when_it_is_computed_too():
    a = pytest.importorskip("pandas").Series([1.0, 5.0])
    with pytest.warns(cb.KernelWarning, match="paired by position"):
        assert_array_equal(cb.asarray(cb.map(affine, a, a[::-1])).numpy(), [7, 11])


def test_a_signature_keeps_the_pandas_labels_of_each_axis():
    pd = pytest.importorskip("pandas")
    series = pd.Series([1.0, 2.0, 6.0], list("xyz"), name="v")
    pd.testing.assert_series_equal(moving_mean(series, 2), series.rolling(2, 1).mean())
    frame = pd.DataFrame(np.arange(6.0).reshape(2, 3), ["r", "s"], list("zyx"))
    result, total = product(frame, series)
    pd.testing.assert_series_equal(result, frame @ series, check_names=False)
    assert total == (frame @ series).sum()


def test_xarray_objects_are_matched_by_name_and_label():
    xr = pytest.importorskip("xarray")
    a = xr.DataArray(floats(2, 3), {"y": [0, 1], "x": [10, 20, 30]})
    b = xr.DataArray(floats(2, 4), {"x": [30, 10], "t": range(4)})
    for x, y in ((a, b), (a, a.T), (1.5, a), (xr.Dataset({"u": a, "v": a[0]}), b)):
        xr.testing.assert_equal(affine(x, y), 2 * x + y)
    xr.testing.assert_equal(both(a, b)[0], a + b)
    xr.testing.assert_allclose(moving_mean(a, 2), a.rolling(x=2, min_periods=1).mean())
    xr.testing.assert_equal(scaled_first(a), 2 * a.isel(x=0, drop=True))
    assert ends(a).shape == (2, 2)
    with pytest.raises(TypeError, match="no out="):
        affine(a, b, out=a)


def test_dask_arrays_stay_lazy_and_keep_the_values_of_the_call(monkeypatch):
    da = pytest.importorskip("dask.array")
    host, computed = floats(6, 8), []
    lazy = da.from_array(host, (4, 3)).map_blocks(lambda c: computed.append(c) or c, meta=host)
    results = [
        affine(lazy, 0.1),
        affine(lazy, 0.7),
        affine(host[:, :1], lazy[0].rechunk(5)),
        *both(lazy, 0.5),
    ]
    monkeypatch.setitem(globals(), "SCALE", 100)
    assert not computed
    assert results[0].chunks == lazy.chunks
    expected = [2 * host + 0.1, 2 * host + 0.7, 2 * host[:, :1] + host[0], host + 0.5, host > 0.5]
    for result, value, declared in zip(da.compute(*results), expected, results, strict=True):
        assert declared.dtype == value.dtype
        assert_allclose(result, value, rtol=1e-6, strict=True)
    with pytest.raises(TypeError, match="lazy"):
        affine(lazy, 1, out=host)


def test_a_signature_joins_the_chunks_of_its_core_axes(monkeypatch):
    da = pytest.importorskip("dask.array")
    host = floats(6, 8)
    lazy = da.from_array(host, (4, 3))
    result = moving_mean(lazy, 3)
    assert result.chunks == ((4, 2), (8,))
    assert_allclose(result.compute(), moving_means(host, 3), atol=1e-6)
    assert_array_equal(ends(lazy).compute(), host[:, ::7])
    assert_allclose(product(lazy, host[0])[1].compute(), (host @ host[0]).sum(), rtol=1e-5)
    pending = scaled_first(lazy)
    monkeypatch.setitem(globals(), "SCALE", 100)
    with pytest.raises(cb.CubeletError, match="has changed since"):
        pending.compute()


def test_lazy_work_takes_complex_numbers():
    host = floats(6) * (1 + 2j)
    lazy = pytest.importorskip("dask.array").from_array(host, 4)
    assert_allclose(affine(lazy, 1j).compute(), 2 * host + 1j, rtol=1e-6, strict=True)


def test_lazy_work_runs_from_a_pickle_of_its_graph():
    da, cloudpickle = pytest.importorskip("dask.array"), pytest.importorskip("cloudpickle")
    host = floats(4, 3)
    lazy = da.from_array(host, 2)
    last = cb.ufunc(lambda a, out: cb.atomic_store(out, 0, a[-1]), signature="(n)->()")
    for result, expected in ((affine(lazy, 0.5), 2 * host + 0.5), (last(lazy), host[:, -1])):
        assert_array_equal(cloudpickle.loads(cloudpickle.dumps(result)).compute(), expected)


def test_xarray_over_dask_stays_lazy():
    xr, da = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    a = xr.DataArray(floats(4, 3), dims=["y", "x"])
    result = affine(a.chunk(y=2), a[0])
    assert isinstance(result.data, da.Array)
    xr.testing.assert_equal(result.compute(), 2 * a + a[0])
