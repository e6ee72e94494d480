"""Lists, dicts, labelled arrays and buffers as arguments, and NumPy arrays as captured tables."""

import array
import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.support import run

WEIGHTS = np.array([[0.5, 1.0, 2.0], [4.0, 8.0, 16.0]])
ORDER = np.array([2, 0, 1])


@cb.kernel
def double(x):
    x[cb.ABSOLUTE_POS] *= 2


@cb.kernel
def total(x, out):
    for value in x:
        out[0] += value


@cb.kernel
def weigh(out):
    i = cb.ABSOLUTE_POS
    out[i] = WEIGHTS[i % len(WEIGHTS), ORDER[i % 3]] + WEIGHTS.T[-1][0]


def weighed(count):
    i = np.arange(count)
    return WEIGHTS[i % len(WEIGHTS), ORDER[i % 3]] + WEIGHTS[0, -1]


def test_lists_and_dicts_pass_item_by_item(device):
    @cb.kernel
    def combine(arrays, options, out):
        i = cb.ABSOLUTE_POS
        for k, x in enumerate(arrays):
            out[i] += options["weights"][k] * x[i]
        out[i] += options.get("bias", 0)

    x = cb.asarray(np.float32([1, 2]), device=device)
    for weights, extra in [([1.0, 2.0], {})] * 3 + [([3.0, 4.0], {}), ([5.0], {"bias": 7})]:
        out = cb.zeros_like(x)
        combine.forall(2)([x] * len(weights), {"weights": weights, **extra}, out)
        assert_array_equal(out.numpy(), sum(weights) * x.numpy() + extra.get("bias", 0))


def test_a_repeated_launch_follows_a_dicts_keys_and_their_order():
    @cb.kernel
    def digits(named, out):
        out[0] = 0
        for name, value in named.items():
            out[0] = 100 * out[0] + 10 * len(name) + value

    out = np.zeros(1, int)
    for named, expected in [({"a": 1, "bb": 2}, 1122)] * 4 + [({"bb": 2, "a": 1}, 2211)]:
        digits.forall(1)(named, out)
        assert out[0] == expected


def test_lists_and_dicts_that_cannot_pass_say_why():
    @cb.kernel
    def change(container, key: cb.Comptime[object]):
        container[key] = 1

    with pytest.raises(ValueError, match=r"may have 256 and not 1000; pass np.array"):
        total.forall(1)([0.0] * 1000, np.zeros(1))
    with pytest.raises(TypeError, match="keys must be strings"):
        total.forall(1)({1: 2}, np.zeros(1))
    with pytest.raises(TypeError, match="argument 'x': key 'a': cannot pass a set"):
        total.forall(1)({"a": {1}}, np.zeros(1))
    for container, key in (([0], 0), ({"a": 0}, "a")):
        with pytest.raises(cb.KernelCompileError, match=r"cannot be (changed|assigned)"):
            change.forall(1)(container, key)


def test_buffers_are_used_in_place():
    for _ in range(3):
        for buffer in (array.array("f", [1, 2]), bytearray([1, 2]), (ctypes.c_int32 * 2)(1, 2)):
            double.forall(2)(buffer)
            double.forall(1)(memoryview(buffer)[1:])
            assert list(buffer) == [2, 8]
    out = np.zeros(1)
    total.forall(1)(b"\x01\x02", out)
    assert out[0] == 3
    with pytest.raises(ValueError, match="read-only"):
        double.forall(2)(b"\x01\x02")


def test_a_series_is_written_only_where_pandas_would_allow_it():
    pd = pytest.importorskip("pandas")
    series, out = pd.Series([1.0, 2.0], ["a", "b"]), np.zeros(1)
    for _ in range(4):
        double.forall(2)(series)
    assert series.to_dict() == {"a": 16, "b": 32}
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    total.forall(1)(frame["a"], out)
    assert out[0] == 3
    if not frame["a"].to_numpy().flags.writeable:  # Copy-on-write is on.
        with pytest.raises(ValueError, match="read-only"):
            double.forall(2)(frame["a"])
    with pytest.raises(ValueError, match="read-only"):
        double.forall(2)(pd.Series([1, 2], dtype="category"))
    with pytest.raises(TypeError, match="missing values"):
        total.forall(1)(pd.Series([1, None], dtype="Int64"), out)


def test_a_data_array_is_used_in_place_unless_it_is_lazy():
    xr = pytest.importorskip("xarray")
    pytest.importorskip("dask")
    data = xr.DataArray(np.ones((2, 3)), dims=["y", "x"])
    double.forall(2)(data.isel(x=1))
    assert_array_equal(data, [[1, 2, 1]] * 2)
    with pytest.raises(TypeError, match=r"lazy; pass x.load"):
        double.forall(2)(data[0].chunk())


@pytest.mark.core
def test_a_captured_array_is_a_table(device):
    assert_array_equal(run(device, weigh.forall(7), np.zeros(7, np.float32)), weighed(7))


def test_changing_a_table_compiles_again(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", np.asfortranarray(WEIGHTS))
    out = np.zeros(7)
    for turn in range(6):
        WEIGHTS[1, 1] = turn // 4
        weigh.forall(7)(out)
        assert_array_equal(out, weighed(7))


def test_a_table_cannot_be_written_or_large():
    table = np.zeros(4096, np.float32)

    @cb.kernel
    def store():
        table[cb.ABSOLUTE_POS] = 1

    @cb.kernel
    def add():
        cb.atomic_add(table, 0, 1)

    for kernel in (store, add):
        with pytest.raises(cb.KernelCompileError, match="table"):
            kernel.forall(1)()
    table = np.zeros(4097)
    with pytest.raises(cb.KernelCompileError, match="up to 4,096 numbers"):
        store.forall(1)()
