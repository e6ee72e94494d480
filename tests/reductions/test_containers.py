"""Arrays with rules of their own give their library's answer, an error or a warning."""

import warnings

import numpy as np
import pytest

import cubelet as cb

pytestmark = pytest.mark.filterwarnings("error::cubelet.KernelWarning")


def multiply(a, b):
    return a * b


def nullable(library, values):
    """`values` in each of a library's containers that keep a mask."""
    module = pytest.importorskip(library)
    if library == "pandas":
        array = module.array(values)
        return [array, module.Series(array), module.Index(array)]
    if library == "pyarrow":
        chunked = module.chunked_array([values])
        return [module.array(values), chunked, module.table({"a": chunked})]
    return [module.Series(values), module.DataFrame({"a": values})]


@pytest.mark.parametrize("library", ["pandas", "pyarrow", "polars"])
def test_missing_values_are_skipped_or_refused(library):
    for x in nullable(library, [1, None, 3]) + nullable(library, [1.0, None, 3.0]):
        assert (cb.nansum(x), cb.nanmean(x), cb.nanargmax(x)) == (4, 2, 2)
        assert cb.nansum(cb.map(multiply, x, 2.0)) == 8
        for function in (cb.sum, cb.argmax, cb.count_nonzero, cb.cumsum, lambda x: cb.topk(x, 1)):
            with pytest.raises(TypeError, match=r"missing values.*cb\.nansum"):
                function(x)
        with pytest.warns(cb.KernelWarning, match="missing values"):
            assert cb.count_nonzero(cb.map(cb.isnan, x)) == 1
    for x in nullable(library, [2**53 + 1, None]):
        with pytest.raises(TypeError, match="would round"):
            cb.nanmax(x)
    for x in nullable(library, [1, 2, 3]):
        assert int(cb.sum(x)) == 6
    for x in nullable(library, [True, False, True]):
        assert int(cb.count_nonzero(x)) == 2


def test_a_series_keeps_its_nan():
    pd = pytest.importorskip("pandas")
    assert np.isnan(cb.sum(pd.Series([1.0, np.nan])))
    assert np.isnan(cb.sum(pd.DataFrame({"a": [1.0, np.nan], "b": [1, 2]})))


def test_a_kernel_neither_writes_arrow_memory_nor_reads_its_nulls():
    pa = pytest.importorskip("pyarrow")

    @cb.kernel
    def increment(x):
        x[cb.ABSOLUTE_POS] += 1

    with pytest.raises(ValueError, match="read-only"):
        increment.forall(2)(pa.array([1.0, 2.0]))
    with pytest.raises(TypeError, match="missing values"):
        increment.forall(2)(pa.array([1.0, None]))


def test_labels_and_dimensions_that_disagree_give_a_warning():
    pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")
    series = pd.Series([1.0, 2.0], index=["a", "b"])
    frame = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], columns=["a", "b"])
    grid = xr.DataArray(frame.to_numpy(), {"x": ["a", "b"]}, ("y", "x"))
    agreeing = [(series, series + 1), (frame, series), (grid, grid[0]), (grid, series)]
    for a, b in [*agreeing, (grid, grid.values.T), (series, pd.Index([3.0, 4.0]))]:
        assert cb.sum(cb.map(multiply, a, b)) == (np.asarray(a) * np.asarray(b)).sum()
    for a, b in [
        (series, series[::-1]),
        (frame, frame[::-1]),
        (frame, frame["a"]),
        (grid, grid.T),
        (grid, grid[:, 0]),
        (grid, grid[:, ::-1]),
        (series, cb.map(abs, series[::-1])),
    ]:
        with pytest.warns(cb.KernelWarning, match="disagree") as caught:
            cb.sum(cb.map(multiply, a, b))
        assert caught[0].filename == __file__


def test_categories_in_an_order_of_their_own_give_a_warning():
    pd = pytest.importorskip("pandas")
    assert cb.max(pd.Categorical([1, 2], ordered=True)) == 2
    with pytest.warns(cb.KernelWarning, match="order of their own"):
        cb.max(pd.Series(pd.Categorical([1, 2], categories=[2, 1], ordered=True)))


def test_a_subclass_with_its_own_arithmetic_gives_a_warning():
    class Tagged(np.ndarray):
        pass

    class Decibels(np.ndarray):
        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    assert cb.sum(np.ones(3).view(Tagged)) == 3
    with pytest.warns(cb.KernelWarning, match="Decibels has arithmetic of its own"):
        cb.sum(np.ones(3).view(Decibels))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_keeps_two_axes():
    m = np.matrix([[1.0, 3.0, 2.0], [10.0, 30.0, 50.0]])
    for name in ("sum", "mean", "argmax", "cumsum"):
        for axis in (None, 0, 1):
            got, want = getattr(cb, name)(m, axis=axis), getattr(np, name)(m, axis=axis)
            assert (type(got), got.tolist()) == (type(want), want.tolist()), (name, axis)


def test_a_misaligned_tensor_is_copied():
    torch = pytest.importorskip("torch")
    x = torch.frombuffer(bytearray(25), dtype=torch.float32, offset=1).reshape(2, 3)
    x.numpy()[:] = np.arange(6).reshape(2, 3)
    assert cb.sum(x.T, axis=1).tolist() == [3, 5, 7]
    assert torch.is_tensor(cb.cumsum(cb.map(multiply, x, x)))


def test_numpy_warns_of_a_broadcast_array_only_if_it_is_written():
    @cb.kernel
    def copy(x, out):
        out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS]

    ones, out = np.broadcast_arrays(np.ones(1), np.zeros(3))
    with warnings.catch_warnings(action="error"):
        for _ in range(4):
            copy.forall(3)(ones, out)
            assert cb.sum(ones) == cb.asarray(ones).numpy().sum() == out.sum() == 3
    with pytest.warns(FutureWarning, match="broadcast"):
        copy.forall(1)(out, ones)


def test_dates_and_durations_are_refused_with_a_way_that_works():
    for x in (np.array([3, 5], "M8[D]"), np.array([3, 5], "m8[s]")):
        with pytest.raises(TypeError, match=r'\.view\("i8"\)'):
            cb.max(x)
        assert cb.max(x.view("i8")) == 5


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("sum", {"axis": (0, 1)}, {"axis": (0.0, 1.0)}),
        ("sum", {"axis": (0, 1)}, {"axis": (False, True)}),
        ("max", {"axis": 1}, {"axis": 1.0}),
        ("argmax", {"axis": 1}, {"axis": True}),
        ("var", {"ddof": 1}, {"ddof": 1 + 0j}),
        ("cumsum", {"axis": 0}, {"axis": 0.0}),
        ("topk", {"k": 2}, {"k": 2.0}),
    ],
)
def test_a_repeated_call_refuses_what_a_first_call_does(name, good, bad):
    x, function = np.arange(12.0).reshape(3, 4), getattr(cb, name)
    for _ in range(4):
        with pytest.raises(TypeError):
            function(x, **bad)
        function(x, **good)


def test_arrow_types_that_are_not_plain_numbers_are_unpacked():
    pa = pytest.importorskip("pyarrow")
    assert cb.sum(pa.array([5, 5, 7]).dictionary_encode()) == 17
    with pytest.raises(TypeError, match=r'view\("i8"\)'):
        cb.max(pa.array([1, 2], pa.timestamp("s")))
    with pytest.raises(TypeError, match="drop or fill"):
        cb.nansum(pa.array([True, None]))
