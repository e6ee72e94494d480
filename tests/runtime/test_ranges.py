"""A `range` in a `forall`'s shape gives each unit one of its values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.support import run


@cb.kernel
def visit(counts):
    i, j = cb.grid_index()
    counts[i + 8, j + 8] += 100 * i + j + 1000


@pytest.mark.core
@pytest.mark.parametrize(
    "shape",
    [
        (range(-3, 9, 2), range(2, 40)),
        (range(9, -8, -7), range(30, -5, -1)),
        (3, range(-6, 40, 17)),
    ],
    ids=str,
)
def test_each_index_is_visited_once(device, shape):
    rows, columns = (np.array(range(n) if type(n) is int else n) for n in shape)
    expected = np.zeros((20, 50), np.int32)
    expected[np.ix_(rows + 8, columns + 8)] = 100 * rows[:, None] + columns + 1000
    assert_array_equal(run(device, visit.forall(shape), np.zeros_like(expected)), expected)


def test_new_bounds_compile_nothing_and_an_empty_range_runs_nothing():
    @cb.kernel
    def strike(composite):
        (i,) = cb.grid_index()
        composite[i] = True

    composite = np.zeros(400, bool)
    strike.forall(range(25, 400, 5))(composite)
    before = cb.cache_info()
    for p in range(6, 30):
        strike.forall(range(p * p, 400, p))(composite)
    assert cb.cache_info() == before
    expected = [any(n % p == 0 and p * p <= n for p in range(5, 30)) for n in range(400)]
    assert composite.tolist() == expected


def test_an_update_at_the_units_own_index_needs_no_atomic_and_loads_vectors():
    task = visit.forall((range(1, 9), range(2, 40))).task(np.zeros((20, 50), np.int32))
    assert "atomic" not in str(task.kernel_definition()).lower()
    assert "gather" not in task.compile("cpu").source


def test_values_past_32_bits_are_kept():
    @cb.kernel
    def note(out):
        out[cb.ABSOLUTE_POS] = cb.grid_index()[0]

    for values in (range(5, 8), range(5, 8), range(5, 8), range(2**31 - 2, 2**31 + 1)):
        assert run("cpu", note.forall(values), np.zeros(3, int)).tolist() == list(values)


def test_a_kernel_that_ignores_its_range_is_warned():
    @cb.kernel
    def clear(x):
        x[cb.ABSOLUTE_POS] = 0

    with pytest.warns(cb.KernelWarning, match="ABSOLUTE_POS counts the units from 0"):
        run("sim", clear.forall(range(1, 3)), np.ones(4))
