"""Loads are marked read-only and started early, unless a launch's arrays overlap."""

import re

import numpy as np
import pytest

import cubelet as cb
from tests.support import run

pytest.importorskip("cuda.bindings")


@cb.kernel
def two_steps(x, y, z, w):
    i = cb.UNIT_POS
    y[i] = cb.sqrt(x[i])
    w[i] = 2 * z[i] + y[i]


def test_an_array_that_other_units_may_write_is_not_restricted():
    @cb.kernel
    def exchange(x, y, flags):
        y[cb.UNIT_POS] = x[cb.UNIT_POS] + cb.atomic_load(flags, 0)
        cb.sync_cube()
        y[8 + cb.UNIT_POS] = y[cb.UNIT_POS ^ 1]

    source = exchange[1, 8].task(*np.ones((3, 16), np.int32)).compile("cuda").source
    assert re.findall(r"__restrict__ (\w+)", source) == ["b0"]


def test_a_store_is_seen_through_an_overlapping_argument(gpu):
    for shift in (8, 0, 8):
        x, memory, w = np.full(8, 9, np.float32), np.ones(16, np.float32), np.zeros(8, np.float32)
        run(gpu, two_steps[1, 8], x, memory[:8], memory[shift : shift + 8], w)
        assert w.tolist() == [5 if shift else 9] * 8


def test_an_early_load_neither_strays_nor_faults_out_of_turn(gpu):
    x, y, z, w = (np.ones(length, np.float32) for length in (1, 0, 0, 1))
    with pytest.raises(cb.KernelIndexError, match="for y with"):
        run(gpu, two_steps[1, 1], x, y, z, w)
    with pytest.raises(cb.KernelIndexError, match="for z with"):
        run(gpu, two_steps[1, 1], x, np.ones(1, np.float32), z, w)
