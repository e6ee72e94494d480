"""The test that a launch makes of whether its units' updates can meet."""

import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.sim.runtime import SimRuntime
from cubelet.ir import TargetProperties
from tests.support import run


def test_a_row_length_that_takes_many_steps_to_compute_is_computed_once():
    def scramble(width):
        for _ in cb.unroll(range(500)):
            width ^= width >> 3
        return width

    @cb.kernel
    def count(counts, seed):
        i, j = cb.grid_index()
        counts[i * scramble(seed) + j] += 1

    for seed in (2, 77):  # The rows overlap, and then they do not.
        counts = run("sim", count.forall((5, 40)), np.zeros(600, np.int32), seed)
        places = np.add.outer(np.arange(5) * scramble(seed), np.arange(40))
        np.testing.assert_array_equal(counts, np.bincount(places.ravel(), minlength=600))


@pytest.mark.parametrize("width", [0, 70])
def test_a_row_length_from_a_wide_argument_is_right_where_indices_have_32_bits(width):
    class NarrowRuntime(SimRuntime):
        def target_properties(self):
            return TargetProperties(32)

    @cb.kernel
    def count(counts, wide: cb.i64):
        i, j = cb.grid_index()
        counts[i * cb.isize(70 ^ (wide >> 32)) + j] += 1

    runtime = NarrowRuntime()
    client = runtime.client(runtime.enumerate_all_devices()[0])
    counts = run(client, count.forall((3, 64)), np.zeros(210, np.int32), (70 ^ width) << 32)
    places = np.add.outer(np.arange(3) * width, np.arange(64))
    np.testing.assert_array_equal(counts, np.bincount(places.ravel(), minlength=210))
