"""What may differ between the call and `compute`: captured values, and the chunks themselves."""

import pickle
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import cubelet as cb

da = pytest.importorskip("dask.array")

X = np.array([1.0, 5, -9, 2, 8, -9])
BAR = 0


@pytest.fixture(autouse=True)
def on_sim(monkeypatch):
    monkeypatch.setenv("CUBELET_DEVICE", "sim")


class Settings:
    gain = 1


def above(value):
    return value > BAR


def test_a_map_has_the_values_that_it_captured_at_the_call(monkeypatch):
    held, table = SimpleNamespace(shift=0, lock=threading.Lock()), [0, 0]
    x, weights, lazy, expected = da.from_array(X, 4), np.ones(6), [], []

    def function(value, weight):
        return (above(value) * Settings.gain + held.shift + table[int(value) % 2] + n) * weight

    for n in (1, 2, 6):
        monkeypatch.setattr(sys.modules[__name__], "BAR", n)
        monkeypatch.setattr(Settings, "gain", 10 * n)
        held.shift, table[1], weights[0] = 100 * n, 1000 * n, n
        mapped, values = cb.map(function, x, weights), np.array([*map(function, X, weights)])
        lazy += [cb.sum(mapped), cb.cumsum(mapped), cb.topk(mapped, 1)[0]]
        expected += [values.sum(), values.cumsum().tolist(), [values.max()]]
    assert [result.tolist() for result in da.compute(*lazy)] == expected


def test_a_reduction_has_the_values_that_it_captured_at_the_call():
    operation = cb.Reduction(
        identity=0,
        lift=lambda value, index: cb.i64(value) * n + index,
        combine=lambda a, b: (a + b) % (10 + n),
        finish=lambda total, count: total + n / count,
    )
    lazy = []
    for n in (2, 3):  # noqa: B007 - the reduction captures it
        lazy.append(cb.reduce(operation, da.from_array(X, 4)))
    expected = [(X.sum() * n + 15) % (10 + n) + n / 6 for n in (2, 3)]
    assert da.compute(*pickle.loads(pickle.dumps(lazy))) == pytest.approx(expected)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_lazy_function_keeps_its_loops_memory_and_checks(device, monkeypatch):
    def digits(value):
        assert value != 7, "unlucky"
        seen = cb.local(cb.i64, 2)
        seen[0] = seen[1] = 0
        while value > 0:
            if value == 99:
                return -1
            seen[value % 2] += (1, 10, 100)[value % 10]
            value //= 10
        return seen[0] - seen[1]

    def total(*values):
        return cb.sum(cb.map(digits, da.from_array(np.array(values), 2))).compute()

    monkeypatch.setenv("CUBELET_DEVICE", device)
    assert total(21, 99, 20, 0) == 90 - 1 + 101
    with pytest.raises(cb.KernelAssertionError, match="unlucky"):
        total(1, 7)
    with pytest.raises(cb.KernelIndexError, match=r"(?s)seen\[value % 2\].*index 5"):
        total(1, 5)


def test_a_lazy_function_computes_in_the_types_that_an_eager_one_does():
    stamps, weights = np.array([1_700_000_001, 1_700_000_002]), np.float32([1, 2.5])
    lazy = da.from_array(stamps, 1)
    assert cb.sum(cb.map(lambda t, w: (t - 1.7e9) * w, lazy, weights)).compute() == 6
    assert cb.sum(cb.map(lambda t: 2 ** -(t % 10), lazy)).compute() == 0.75
    halved = cb.Reduction(0, lambda a, b: a + b, finish=lambda total, count: 2**-count)
    assert cb.reduce(halved, lazy).compute() == 0.25


def filtered():
    """It declares two chunks of three, and has two of two."""
    return da.from_array(X, 3).map_blocks(lambda chunk: chunk[chunk > 0])


@pytest.mark.parametrize("name", ["sum", "max", "var", "nanmean", "cumsum", "cumprod"])
def test_a_wrong_declared_length_is_harmless_where_it_is_not_used(name):
    assert getattr(cb, name)(filtered()).compute() == pytest.approx(getattr(np, name)(X[X > 0]))


@pytest.mark.parametrize(
    "function",
    [
        cb.mean,
        cb.argmax,
        lambda x: cb.topk(x, 1)[1],
        lambda x: cb.sum(cb.map(lambda a, b: a * b, x, X)),
        lambda x: cb.reduce(cb.Reduction(0, lambda a, b: a + b, lambda value, index: index), x),
        lambda x: cb.cumsum(x.map_blocks(lambda chunk: chunk[:0])),
        lambda x: cb.sum(x.map_blocks(lambda chunk: chunk[None], meta=X)),
    ],
)
def test_a_wrong_declared_shape_is_refused_where_it_would_be_used(function):
    with pytest.raises(ValueError, match=r"a chunk has the shape .* declares \(3,\)"):
        function(filtered()).compute()


def test_a_maximum_warns_of_a_chunk_that_was_emptied():
    with pytest.warns(cb.KernelWarning, match="A chunk is empty"):
        assert cb.max(filtered().map_blocks(lambda chunk: chunk[chunk > 6])).compute() == 8


def test_the_remedy_for_wrong_lengths_works():
    assert cb.mean(filtered().compute_chunk_sizes()).compute() == 4


def test_chunks_of_another_dtype_are_converted_only_if_that_keeps_their_values():
    def total(values, dtype):
        chunks = da.from_array(values, 3).map_blocks(lambda chunk: chunk, meta=np.empty(0, dtype))
        return cb.nansum(chunks).compute()

    assert total(X.astype(np.int8), float) == total(X, np.int32) == X.sum()
    assert total(np.array([1, np.nan]), np.float32) == 1
    for values, dtype in (X / 2, int), (X.astype(int), np.uint64), (X * np.nan, int), (X, bool):
        with pytest.raises(ValueError, match=f"a chunk holds {values.dtype}"):
            total(values, dtype)
    with pytest.warns(cb.KernelWarning, match="rounded"):
        assert total(X / 10, np.float32) == pytest.approx(-0.2, rel=1e-5)
    with pytest.raises(TypeError, match="mask"):
        total(np.ma.masked_less(X, 0), float)


@pytest.mark.parametrize(("dtype", "big"), [(np.float64, 1e200), (np.float32, 1e30), ("f2", 400)])
def test_cumprod_survives_chunks_whose_own_products_leave_the_range(dtype, big):
    rows = [
        [1, 1 / big, big, big, 1 / big, 1 / big],
        [1, big, 1 / big, 1 / big, -2, big],
        [0, 1, big, big, big, big],
        [1, -0.0, big, big, np.inf, 1],
        [big, big, 2, -2, np.nan, 1],
    ]
    x = np.array(rows, dtype)
    with np.errstate(all="ignore"):
        expected = np.cumprod(x, 1, dtype=np.float64).astype(dtype)
    result = cb.cumprod(da.from_array(x, (3, 2)), 1).compute()
    np.testing.assert_allclose(result, expected, rtol=4 * np.finfo(dtype).eps, strict=True)
