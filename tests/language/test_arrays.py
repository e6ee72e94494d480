"""Indexing, views and bounds."""

import itertools

import numpy as np
import pytest

import cubelet as cb
from cubelet.dtypes import as_dtype
from tests.support import run


def test_views_select_what_numpys_do(device):
    views = (
        lambda x: x[1],
        lambda x: x[-1, ::-1],
        lambda x: x[:, 2],
        lambda x: x[..., -2],
        lambda x: x[2].T,
        lambda x: x[1:, 0, 1:99:2],
        lambda x: x[0][-3:][:, :-1],
        lambda x: x[None, 1, 1],
    )

    @cb.kernel
    def copy_each(x, out):
        for k, select in enumerate(views):
            view = select(x)
            for i, row in enumerate(view):
                for j, value in enumerate(row):
                    out[k, i, j] = value

    x = np.arange(1, 241, dtype=np.int32).reshape(3, 10, 8)[::-1, ::2, 1:7]
    expected = np.zeros((len(views), 6, 6), np.int32)
    for k, select in enumerate(views):
        rows, columns = select(x).shape
        expected[k, :rows, :columns] = select(x)
    assert (run(device, copy_each.forall(1), x, np.zeros_like(expected)) == expected).all()


def test_run_time_slices_clamp_as_in_python(device):
    @cb.kernel
    def slices(x, cases, out):
        i = cb.ABSOLUTE_POS
        start, stop, step = cases[i]
        for k, value in enumerate(x[start:stop:step]):
            out[i, 0, k] = value
        for k, value in enumerate(x[start::step]):
            out[i, 1, k] = value

    x, ends = np.arange(1, 6, dtype=np.int32), [-9, -5, -2, 0, 1, 4, 5, 9]
    cases = np.int32(list(itertools.product(ends, ends, [1, 2, -1, -3])))
    out = run(device, slices.forall(len(cases)), x, cases, np.zeros((len(cases), 2, 5), np.int32))
    for (start, stop, step), (bounded, open_ended) in zip(cases, out, strict=True):
        assert bounded[bounded > 0].tolist() == x[start:stop:step].tolist()
        assert open_ended[open_ended > 0].tolist() == x[start::step].tolist()


def test_an_array_knows_its_layout(device):
    @cb.kernel
    def describe(x, scalar, out):
        for k, fact in enumerate((len(x), *x.shape, *x.strides, x.size, x.ndim, scalar[()])):
            out[k] = fact

    x = np.zeros((6, 10), np.float32)[::2, ::-5]
    out = run(device, describe.forall(1), x, np.array(9, np.int32), np.zeros(8, np.int32))
    assert out.tolist() == [3, 3, 2, 20, -5, 6, 2, 9]


def test_a_view_can_be_chosen_and_advanced_at_run_time(device):
    @cb.kernel
    def sums(x, out):
        i = cb.ABSOLUTE_POS
        rest = x[0] if i % 2 else x[1, ::-1]
        while len(rest) > i:
            out[i] = out[i] * 10 + rest[0]
            rest = rest[2:]

    x = np.int32([[1, 2, 3, 4, 5], [6, 7, 8, 9, 1]])
    assert run(device, sums.forall(4), x, np.zeros(4, np.int32)).tolist() == [186, 13, 18, 1]


@cb.kernel
def poke(x, row, column):
    x[row, column] = 7


@pytest.mark.core
def test_each_axis_is_checked_and_a_bad_store_touches_nothing(device):
    for index in [(0, 5), (3, 0), (1, -1), (-1, 0), (2**31 - 1, 2**31 - 1)]:
        whole = np.zeros((5, 7), np.int32)
        with pytest.raises(cb.KernelIndexError) as caught:
            run(device, poke.forall(1), whole[1:4, 1:6], *index)
        assert f"index {index} is out of bounds for x with shape (3, 5)" in str(caught.value)
        assert "in kernel 'poke'\n    x[row, column] = 7" in str(caught.value)
        assert not whole.any()
    assert run(device, poke.forall(1), np.zeros((3, 5), np.int32), 2, 4)[2, 4] == 7


def test_every_kind_of_memory_is_checked(device):
    @cb.kernel
    def read(x, which, i):
        tile, own = cb.shared(cb.i32, 4), cb.local(cb.i32, (2, 2))
        for k in range(4):
            tile[k] = own[k // 2, k % 2] = k
        if which == 0:
            x[0] = tile[i]
        elif which == 1:
            x[0] = own[1][i]
        elif which == 2:
            x[0] = (5, 6, 7)[i]
        elif which == 3:
            x[0] = cb.Vector[cb.i32, 3](x[0])[i]
        elif which == 4:
            x[0] = x[1:][i]
        else:
            x[0] = x[:0][-1]

    for which, name in enumerate(["tile", "own", "the table", "the vector", "x", "x"]):
        with pytest.raises(IndexError, match=f"out of bounds for {name} with shape"):
            run(device, read[1, 1], np.zeros(5, np.int32), which, 4)


def test_only_a_negative_literal_counts_from_the_end(device):
    @cb.kernel
    def last(x, i):
        x[0] = x[-1]
        x[1] = x[i]

    x = np.int32([1, 2, 3])
    with pytest.raises(cb.KernelIndexError, match="only a negative literal counts from the end"):
        run(device, last.forall(1), x, -1)
    assert x[0] == 3


def test_a_wide_index_is_not_cut_down_to_fit(device):
    @cb.kernel
    def gather(x, index):
        x[0] = x[index[0]]

    for index in [np.uint32([2**32 - 1]), np.int64([2**32]), np.uint64([2**63])]:
        if as_dtype(index.dtype) in device.properties.element_types:
            with pytest.raises(cb.KernelIndexError):
                run(device, gather.forall(1), np.zeros(4, np.float32), index)


def test_a_row_past_the_end_fails_even_if_it_is_never_read(device):
    @cb.kernel
    def measure(x, i):
        x[0, 0] = len(x[i])

    with pytest.raises(cb.KernelIndexError, match="index 2 is out of bounds"):
        run(device, measure.forall(1), np.zeros((2, 5), np.int32), 2)


def test_unpacking_a_row_checks_its_length(device):
    @cb.kernel
    def add_up(points, out):
        x, y, z = points[cb.ABSOLUTE_POS]
        out[cb.ABSOLUTE_POS] = x + y + z

    out = np.zeros(2, np.int32)
    assert run(device, add_up.forall(2), np.int32([[1, 2, 3], [4, 5, 6]]), out).tolist() == [6, 15]
    with pytest.raises(cb.KernelAssertionError, match="3 targets need an axis of length 3"):
        run(device, add_up.forall(2), np.ones((2, 5), np.int32), out)


def test_an_element_type_answers_as_numpys_does():
    def facts(x):
        kinds = [x.dtype.kind == letter for letter in "biuf"]
        return [*kinds, x.dtype == "uint8", x.dtype != "float32", x.dtype.type(2.5)]

    @cb.kernel
    def describe(x, out):
        for k, fact in enumerate(facts(x)):
            out[k] = fact

    for dtype in (np.uint8, np.float32):
        x = np.zeros(1, dtype)
        assert run("sim", describe.forall(1), x, np.zeros(7, np.float32)).tolist() == facts(x)
