"""Cube collectives. On `sim` these also show that they are free of races."""

import numpy as np
import pytest

import cubelet as cb
from tests.support import needs, run

CUBES = 3


@cb.kernel
def collect(x, out):
    i = cb.ABSOLUTE_POS
    out[0, i] = cb.cube_sum(x[i])
    out[1, i] = cb.cube_min(x[i])
    out[2, i] = cb.cube_max(x[i])
    out[3, i] = cb.cube_inclusive_sum(x[i])
    out[4, i] = cb.cube_exclusive_sum(x[i])
    out[5, i] = cb.cube_any(x[i] > 8)
    out[6, i] = cb.cube_all(x[i])


def check_collectives(device, cube_dim, dtype):
    needs(device, dtype)
    values = [*range(-8, 0), *range(1, 9)]
    x = np.random.default_rng(6).choice(values, (CUBES, np.prod(cube_dim))).astype(dtype)
    x[0, -1], x[1, 0] = 9, 0
    out = run(device, collect[CUBES, cube_dim], x.ravel(), np.zeros((7, x.size), dtype))
    x = x.astype(np.int64)
    whole = [x.sum(1), x.min(1), x.max(1), (x > 8).any(1), x.all(1)]
    whole = [np.broadcast_to(result[:, None], x.shape) for result in whole]
    expected = np.array([*whole[:3], x.cumsum(1), x.cumsum(1) - x, *whole[3:]])
    np.testing.assert_array_equal(out, expected.reshape(7, -1).astype(dtype))


@pytest.mark.parametrize(
    ("cube_dim", "dtype"),
    [
        (1, np.int32),
        (20, np.float64),
        (64, np.uint8),
        pytest.param(77, np.float32, marks=pytest.mark.core),
        ((5, 3, 7), np.int64),
        (1024, np.float16),
    ],
)
def test_collectives_take_any_cube_and_type(device, cube_dim, dtype):
    check_collectives(device, cube_dim, dtype)


@pytest.mark.parametrize("plane_dim", [1, 4, 128])
def test_collectives_take_any_plane_width(plane_dim, monkeypatch):
    monkeypatch.setenv("CUBELET_SIM_PLANE_DIM", str(plane_dim))
    check_collectives(cb.client("sim", shared=False), 130, np.int32)


def test_a_collective_may_decide_whether_to_reach_another(device):
    @cb.kernel
    def halve_until_small(x, rounds):
        value, count = x[cb.ABSOLUTE_POS], 0
        while cb.cube_any(value > 1):
            value //= 2
            count += cb.cube_max(value > 0)
        rounds[cb.ABSOLUTE_POS] = count

    x = np.random.default_rng(7).integers(0, [[2], [50], [5000]], (CUBES, 70), np.int32)
    rounds = run(device, halve_until_small[CUBES, 70], x.ravel(), np.zeros(x.size, np.int32))
    np.testing.assert_array_equal(rounds, np.repeat(np.log2(x.max(1)).astype(int), 70))


def test_collectives_take_vectors_literals_and_conditions_and_keep_nan(device):
    @cb.kernel
    def mixed(x, out):
        pair = x[cb.UNIT_POS]
        total, least, most = cb.cube_sum(pair), cb.cube_min(pair), cb.cube_max(pair)
        counts = cb.cube_sum(1), cb.cube_sum(pair[0] < 5), cb.cube_exclusive_sum(pair)[0]
        if cb.UNIT_POS == 39:
            for k, value in enumerate((*total, *least, *most, *counts)):
                out[k] = value

    x = np.repeat(np.arange(40, dtype=np.float32), 2)
    x[-3] = np.nan
    out = run(device, mixed[1, 40], cb.vectorized(x, 2), np.zeros(9, np.float32))
    np.testing.assert_array_equal(out, [780, np.nan, 0, np.nan, 39, np.nan, 40, 5, 741])


def test_a_collective_that_some_units_skip_is_refused_at_the_users_line(device):
    @cb.kernel
    def divergent(x):
        if x[cb.UNIT_POS] > 0:
            x[cb.UNIT_POS] = cb.cube_sum(1)

    with pytest.raises(cb.KernelCompileError, match=r"cb\.cube_sum\(1\)"):
        run(device, divergent[1, 64], np.ones(64, np.int32))


def test_a_collective_under_forall_is_refused(device):
    with pytest.raises(cb.KernelCompileError, match="A cube collective needs a cube"):
        run(device, collect.forall(8), np.ones(8, np.int32), np.ones((7, 8), np.int32))
