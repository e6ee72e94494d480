"""Dask arrays under the threaded scheduler, beside NumPy on the whole array."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.special

import cubelet as cb
from cubelet.algorithms.reduce.operations import OPERATIONS

da = pytest.importorskip("dask.array")

# Chunks are uneven, one is empty, and there are too many for one round of merging.
CHUNKS = ((3, 0, 1, 2, 2, 1), (40, 7, 23))
REFERENCES = {
    "max_abs": lambda x, **options: np.abs(x).max(**options),
    "logsumexp": scipy.special.logsumexp,
}


@pytest.fixture(autouse=True)
def on_sim(monkeypatch):
    """It has nothing to compile. The tests that need speed, and those on a cluster, use `cpu`."""
    monkeypatch.setenv("CUBELET_DEVICE", "sim")


def tied():
    return np.random.default_rng(0).choice([-1.25, -1, 0.5, 1, 1, 1.25], (9, 70))


def check(lazy, expected, **tolerance):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    result = lazy.compute()
    assert type(result) is type(expected)
    np.testing.assert_allclose(result, expected, strict=True, **tolerance)


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name != "topk"])
def test_every_reduction_merges_across_chunks(name):
    x = tied()
    x[4, 5] = 0
    if name.startswith("nan"):
        x[:3, :40] = x[5, 50] = np.nan
    reference = REFERENCES.get(name) or getattr(np, name)
    check(getattr(cb, name)(da.from_array(x, CHUNKS), axis=1), reference(x, axis=1))


@pytest.mark.parametrize("chunks", [CHUNKS, (9, 70), (1, 70)], ids=str)
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_ties_and_the_first_nan_hold_across_chunks(axis, keepdims, chunks):
    x = tied()
    for spoilt in (False, True):
        x[[5, 5, 7], [60, 41, 2]] = np.nan if spoilt else 1.25
        expected = np.argmax(x, axis, keepdims=keepdims)
        check(cb.argmax(da.from_array(x, chunks), axis, keepdims=keepdims), expected)


def test_axes_dtype_and_ddof():
    x = np.random.default_rng(0).integers(0, 256, (4, 5, 6), np.uint8)
    lazy = da.from_array(x, 2)
    check(cb.sum(lazy, (0, 2)), x.sum((0, 2)))
    check(cb.sum(lazy, (0, 2), np.uint8), x.sum((0, 2), np.uint8))
    check(cb.std(lazy, (0, 2), ddof=1), x.std((0, 2), ddof=1))
    check(cb.sum(lazy, ()), x.sum(()))
    check(cb.sum(lazy[1, 2, 3]), x[1, 2, 3].sum())
    check(cb.sum(lazy[:0], (0, 2)), x[:0].sum((0, 2)))


def test_accumulators_keep_their_precision_between_chunks():
    x = (1e6 + np.random.default_rng(0).random(5000)).astype(np.float32)
    check(cb.var(da.from_array(x, 250)), np.float32(x.var(dtype=float)), rtol=1e-5)
    check(cb.mean(da.full(1000, 300, dtype=np.float16, chunks=400)), np.float16(300))


def test_indices_pass_32_bits(monkeypatch):
    monkeypatch.setenv("CUBELET_DEVICE", "cpu")
    zeros = da.broadcast_to(da.zeros(1, dtype=np.uint8), (2**30,), chunks=2**30)
    x = da.concatenate([zeros, zeros, zeros, da.from_array(np.uint8([0, 1]))])
    check(cb.argmax(x), np.int64(3 * 2**30 + 1))


def test_a_map_broadcasts_dask_arrays_numpy_arrays_and_numbers():
    x, row = tied(), np.arange(70.0)
    lazy = da.from_array(x, CHUNKS)
    difference = cb.map(lambda a, b: a - b, lazy, cb.mean(lazy, axis=1, keepdims=True))
    mapped = cb.map(lambda d, weight, power: d * d * weight + power, difference, row, 2)
    check(cb.sum(mapped, axis=1), ((x - x.mean(1, keepdims=True)) ** 2 * row + 2).sum(1))


class Span(NamedTuple):
    first: int
    share: float


def test_a_users_reduction_sees_whole_indices_and_counts():
    negatives = cb.Reduction(
        identity=(10**9, 0),
        lift=lambda value, index: (index if value < 0 else 10**9, cb.i64(value < 0)),
        combine=lambda a, b: (min(a[0], b[0]), a[1] + b[1]),
        finish=lambda found, count: Span(found[0], found[1] / count),
    )
    x = tied()
    x[:5], x[5, :45] = 1, 1
    span = cb.reduce(negatives, da.from_array(x, CHUNKS))
    check(span.first, np.argmax(x < 0))
    check(span.share, np.mean(x < 0))


@pytest.mark.parametrize(
    ("k", "largest", "chunks"), [(0, True, 9), (2, True, 70), (2, True, 3), (30, False, CHUNKS)]
)
def test_topk(k, largest, chunks):
    x = tied()
    x[2, 50] = np.nan
    ranks = np.nan_to_num(x, nan=np.inf)
    order = np.argsort(-ranks if largest else ranks, axis=1, kind="stable")[:, :k]
    values, indices = cb.topk(da.from_array(x, chunks), k, largest=largest)
    check(indices, order)
    check(values, np.take_along_axis(x, order, 1))


@pytest.mark.parametrize(
    ("scan", "ufunc", "axis", "dtype"),
    [
        (cb.cumsum, np.add, None, np.int8),
        (cb.cumprod, np.multiply, 0, np.float64),
        (cb.cummin, np.minimum, 1, np.int8),
        (cb.cummax, np.maximum, 0, np.float64),
    ],
)
def test_scans_carry_from_chunk_to_chunk(scan, ufunc, axis, dtype):
    x = (tied() * 100).astype(dtype)
    expected = ufunc.accumulate(x.ravel() if axis is None else x, axis or 0)
    check(scan(da.from_array(x, CHUNKS), axis), expected)


def test_bfloat16_results_travel_in_records():
    x = np.arange(60).reshape(6, 10).astype(cb.bf16.dtype)
    for function, expected in [(cb.max, x[-1]), (cb.cummax, x)]:
        result = function(da.from_array(x, (2, 3)), 0).compute()
        assert result.dtype == x.dtype
        assert result.tolist() == expected.tolist()


def test_a_scan_of_halves_carries_in_f32():
    ones = da.ones(5000, dtype=np.float16, chunks=1001)
    check(cb.cumsum(ones), np.arange(1, 5001).astype(np.float16))


def test_nothing_is_computed_until_asked():
    def fail(chunk):
        raise RuntimeError("computed")

    x = da.ones((4, 4), chunks=2).map_blocks(fail, meta=np.empty((0, 0)))
    for result in (cb.argmax(x), cb.topk(x, 1)[0], cb.cumsum(x, 0)):
        with pytest.raises(RuntimeError, match="computed"):
            result.compute()


def test_only_a_whole_slice_of_nan_is_refused():
    x = da.from_array(np.array([[np.nan, np.nan, 1], [np.nan] * 3]), (1, 2))
    check(cb.nanargmax(x[:1], axis=1), np.array([2]))
    with pytest.raises(ValueError, match="All-NaN slice"):
        cb.nanargmax(x, axis=1).compute()


def test_bad_arguments_are_refused_at_the_call():
    x = da.ones((4, 6), chunks=2)
    with pytest.raises(np.exceptions.AxisError):
        cb.sum(x, axis=2)
    with pytest.raises(ValueError, match="zero-size array"):
        cb.max(x[:0], axis=0)
    with pytest.raises(ValueError, match="out of bounds"):
        cb.topk(x, 7)
    with pytest.raises(TypeError, match="lazy"):
        cb.sum(x, out=np.zeros(()))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        cb.sum(x[x > 0])
    with pytest.raises(TypeError, match="MaskedArray"):
        cb.sum(da.ma.masked_less(x, 0))
    with pytest.raises(TypeError, match="complex"):
        cb.sum(x.astype(complex))
