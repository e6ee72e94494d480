"""NumPy's arguments and errors, and the kinds of array that come and go."""

import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb

X = np.random.default_rng(0).normal(size=(40, 50)).astype(np.float32)


def read_only(shape, dtype):
    return np.broadcast_to(np.zeros(shape, dtype), shape)


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("sum", X, {"axis": 2}),
        ("sum", X, {"axis": (0, -2)}),
        ("sum", X, {"axis": [0]}),
        ("sum", X, {"axis": 1.0}),
        ("sum", X, {"axis": True}),
        ("mean", np.array(1.0), {"axis": 0}),
        ("argmax", X, {"axis": (0, 1)}),
        ("cumsum", X, {"axis": -3}),
        ("cumsum", X, {"axis": (0,)}),
        ("min", X[:0], {}),
        ("nanmax", X[:0], {"axis": 0}),
        ("argmin", X[:, :0], {"axis": 1}),
        ("nanargmax", X * np.nan, {"axis": 0, "out": np.zeros(50, int)}),
        ("sum", X, {"axis": 0, "out": np.zeros(40)}),
        ("sum", X, {"axis": 0, "out": np.zeros(1)}),
        ("max", X, {"axis": 0, "out": np.zeros((1, 50))}),
        ("sum", X, {"axis": 0, "out": [0] * 50}),
        ("sum", X, {"axis": 0, "out": read_only(50, float)}),
        ("argmax", X, {"axis": 0, "out": np.zeros(50)}),
        ("argmax", X, {"axis": 0, "out": np.zeros(40, int)}),
        ("argmax", X, {"axis": 0, "out": read_only(50, int)}),
        ("std", X, {"axis": 0, "out": np.zeros(50, int)}),
        ("nanmean", X, {"dtype": int}),
        ("cumsum", X, {"axis": 0, "out": np.zeros((40, 51))}),
        ("sum", X, {"dtype": "no such type"}),
    ],
)
def test_bad_arguments_raise_what_numpy_raises_and_write_nothing(name, x, options):
    with pytest.raises(Exception) as ours:
        getattr(cb, name)(x, **options)
    assert not np.any(options.get("out"))
    with pytest.raises(Exception) as numpys, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        getattr(np, name)(x, **options)
    assert (type(ours.value), str(ours.value)) == (type(numpys.value), str(numpys.value))


def test_bad_k_and_strategy_are_refused():
    for k in (-1, 51):
        with pytest.raises(ValueError, match=rf"k\(={k}\) out of bounds \(50\)"):
            cb.topk(X, k)
    with pytest.raises(TypeError, match="cannot be interpreted as an integer"):
        cb.topk(X, 2.0)
    with pytest.raises(np.exceptions.AxisError):
        cb.topk(X, 1, axis=2)
    for strategy in ("fastest", ["unit"]):
        for function in (cb.sum, cb.cumsum, lambda x, **kw: cb.topk(x, 1, **kw)):
            with pytest.raises(ValueError, match="strategy must be one of"):
                function(X, strategy=strategy)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
        (np.ma.array([1, 2], mask=[0, 1], dtype=">i4"), "mask"),
        (np.ones(2, "f4,f4"), "pass one field"),
        (np.array([1, None]), "object"),
        (["a"], "<U1"),
    ],
)
def test_arrays_that_kernels_cannot_read_are_refused(x, cause):
    with pytest.raises(TypeError, match=cause):
        cb.sum(x)


@pytest.mark.parametrize(
    ("name", "source", "dtype"),
    [
        ("sum", "f4", "i4"),
        ("sum", "i4", "i1"),
        ("sum", "i1", "?"),
        ("sum", "f4", "f8"),
        ("sum", "u1", "f4"),
        ("prod", "i1", "f8"),
        ("mean", "i2", "f4"),
        ("mean", "i4", "i8"),
        ("var", "f8", "f4"),
        ("cumsum", "u1", "u1"),
    ],
)
def test_dtype_sets_the_type_of_the_computation(name, source, dtype):
    x = (abs(X[:9]) * 30).astype(source)
    expected = getattr(np, name)(x, 0, dtype)
    np.testing.assert_allclose(getattr(cb, name)(x, 0, dtype), expected, rtol=1e-5, strict=True)


def misaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


@pytest.mark.parametrize(
    "out",
    [np.zeros(50), np.zeros(100, "f4")[::-2], np.zeros(50, ">f4"), misaligned(np.zeros(50, "f4"))],
)
def test_out_is_filled_and_returned(out):
    precision = 1e-12 if out.itemsize == 8 else 1e-5
    for x in (X, -X, X / 2):
        assert cb.sum(x, 0, out=out) is out
        np.testing.assert_allclose(out, x.sum(0, np.float64), atol=precision)


def test_a_dispatcher_declines_an_out_that_overlaps_or_is_read_only():
    x, out = X.copy(), np.empty_like(X)
    for _ in range(3):
        cb.cummax(x[::-1], 0, out=out)
    np.testing.assert_array_equal(cb.cummax(x[::-1], 0, out=x), out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        cb.cummax(x[::-1], 0, out=out)


def test_out_may_overlap_the_input(device):
    x = cb.asarray(X.copy(), device=device)
    cb.sum(x, 1, out=x[0, :40])
    np.testing.assert_allclose(x.numpy()[0, :40], X.sum(1), atol=1e-5)
    x = cb.asarray(X.copy(), device=device)
    assert cb.cumsum(x[::-1], 0, out=x) is x
    np.testing.assert_allclose(x.numpy(), X[::-1].cumsum(0), atol=1e-5)


def test_out_on_another_device_is_refused():
    with pytest.raises(cb.DeviceError, match="'cpu' and 'sim'"):
        cb.sum(X, 0, out=cb.zeros(50, device="sim"))


def test_numpy_input_gives_numpy_results(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in (X, X.astype(">f4"), misaligned(X), mapped):
        for _ in range(3):  # The third call takes a dispatcher.
            assert type(cb.max(x)) is np.float32 and cb.max(x) == X.max()
            np.testing.assert_array_equal(cb.max(x, 1), X.max(1), strict=True)
    assert cb.sum([[1, 2], [3, 4]], 0).tolist() == [4, 6] and cb.sum(2.5) == 2.5
    assert cb.cummax(X.T, 0).flags.f_contiguous


def test_a_dispatcher_reads_each_new_array():
    rng = np.random.default_rng(0)
    for _ in range(4):
        x = rng.normal(size=(300, 1000)).astype(np.float32)
        np.testing.assert_allclose(cb.sum(x, 0), x.sum(0), atol=1e-4)
        np.testing.assert_allclose(cb.cumsum(x.T, 0), x.T.cumsum(0), atol=1e-3)
        np.testing.assert_array_equal(cb.topk(x, 20)[0], -np.sort(-x)[:, :20])
    with pytest.raises(TypeError):
        cb.sum(x, False)


def test_threads_may_reduce_at_once():
    arrays = [np.full((300, 1000), k, np.float32) for k in range(32)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cb.sum, arrays)) == [300_000 * k for k in range(32)]


def test_a_reduction_takes_little_memory_beside_its_result():
    x = np.ones((4096, 2048), np.float32)
    for call in (
        lambda: cb.sum(x, 0),
        lambda: cb.var(x[::-1].T, 1),
        lambda: cb.sum(x.reshape(-1, 4), 0),
        lambda: cb.topk(x, 20),
        lambda: cb.max(cb.map(lambda a, b: a - b, x, x[0])),
    ):
        call()
        call()
        cb.client("cpu").memory_cleanup()
        tracemalloc.start()
        result = call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size = sum(part.nbytes for part in (result if isinstance(result, tuple) else [result]))
        assert peak - size < 1 << 20


def test_functions_pickle_by_name():
    assert pickle.loads(pickle.dumps(cb.nanvar)) is cb.nanvar
