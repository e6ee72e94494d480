"""Short, odd and misaligned rows, which a GPU reads in teams and aligned vectors."""

import collections

import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.sim.accesses import AccessExecution
from cubelet.ir import Op, Space
from cubelet.reductions import ReduceBlueprint
from tests.reductions.cases import check, posing_sim, put
from tests.support import needs

RNG = np.random.default_rng(0)


def rows(count, length, skip=0, dtype=np.float32):
    """Many ties, and `skip` elements between an aligned address and the first."""
    flat = RNG.integers(0, 9, count * length + 16).astype(dtype)
    first = -flat.ctypes.data % 16 // flat.itemsize + skip
    return flat[first:][: count * length].reshape(count, length)


@pytest.mark.core
@pytest.mark.parametrize("name", ["argmax", "cumsum"])
def test_rows_may_start_and_end_anywhere_in_a_vector(device, name):
    for length, skip in ((129, 0), (130, 1), (131, 2), (132, 3)):
        check(name, rows(7, length, skip), device, 1)
    check(name, rows(7, 133)[::-1, 2:], device, 1)


@pytest.mark.parametrize("name", ["sum", "argmin", "cumsum"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_each_width_of_vector_suits_narrow_planes_and_split_rows(name, dtype):
    check(name, rows(3, 403, 1, dtype), posing_sim("narrow planes"), 1, "split")


def test_two_inputs_whose_rows_start_differently_give_the_right_sums():
    a = rows(9, 101, 1)
    for b in (rows(9, 101, 1), rows(9, 101, 2), rows(1, 101, 1), rows(9, 1)):
        products = cb.map(lambda x, y: x * y, put(a, "sim"), put(b, "sim"))
        np.testing.assert_array_equal(cb.sum(products, axis=1).numpy(), (a * b).sum(axis=1))


def test_a_scan_leaves_the_gaps_between_its_outputs_rows_alone():
    x, whole = rows(5, 131)[:, 1:-1], cb.full((5, 131), -1, cb.f32, device="sim")
    cb.cumsum(put(x, "sim"), axis=1, out=whole[:, 1:-1])
    expected = np.pad(x.cumsum(axis=1), ((0, 0), (1, 1)), constant_values=-1)
    np.testing.assert_array_equal(whole.numpy(), expected)


def test_a_forced_team_shares_its_plane_with_others(device):
    needs(device, "has_plane_ops")
    check("argmax", rows(37, 45), device, 1, ReduceBlueprint("plane", lanes=4, vector_size=2))


@pytest.mark.parametrize("name", ["sum", "cumsum"])
@pytest.mark.parametrize(("length", "most_alone"), [(100, 0), (768, 0), (101, 6), (1001, 6)])
def test_only_the_ends_of_a_row_are_read_alone_and_nothing_twice(
    monkeypatch, name, length, most_alone
):
    elements, perform = collections.Counter(), AccessExecution.perform

    def counting(visit, storage):
        if visit.access.op is Op.LOAD and visit.access.buffer.space is Space.GLOBAL:
            elements[visit.access.width] += visit.lanes.count * visit.access.width
        return perform(visit, storage)

    x = put(rows(64, length), "sim")
    monkeypatch.setattr(AccessExecution, "perform", counting)
    getattr(cb, name)(x, axis=1)
    assert elements[1] <= most_alone * len(x)
    assert elements[1] + elements[4] == x.size


def test_very_many_short_rows_of_each_length_agree_with_numpy():
    """Such rows are compiled for their length, so a later call must not reuse another's code."""
    data = np.random.default_rng(0).integers(0, 9, 16 * ((1 << 18) + 3)).astype(np.float32)
    data[::1001] = np.nan
    for length in (16, 16, 16, 8, 12, 13):
        x = data[: ((1 << 18) + 3) * length].reshape(-1, length)
        np.testing.assert_array_equal(cb.argmax(x, axis=1), np.argmax(x, axis=1))
        np.testing.assert_array_equal(cb.sum(x, axis=1), np.sum(x, axis=1))
