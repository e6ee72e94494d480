"""Barriers, cube collectives, and the rule that every unit reaches them."""

import inspect
import re

import numpy as np
import pytest

import cubelet as cb
from tests.support import run


@cb.func
def from_the_right(slots, value):
    slots[cb.UNIT_POS] = value
    cb.sync_cube()
    found = slots[(cb.UNIT_POS + 1) % cb.CUBE_DIM]
    cb.sync_cube()
    return found


@pytest.mark.core
def test_barriers_work_in_loops_branches_and_helpers(device):
    @cb.kernel
    def rotate(x, rounds, skipped):
        slots = cb.shared(x.dtype, cb.CUBE_DIM)
        if cb.CUBE_POS == 4:
            return
        value, turn = x[cb.CUBE_POS, cb.UNIT_POS], 0
        while True:
            turn += 1
            if turn == skipped:
                continue
            if turn > rounds[cb.CUBE_POS]:
                break
            for _ in range(turn % 3):
                value = from_the_right(slots, value) + cb.i32(cb.UNIT_POS)
            if cb.CUBE_POS % 2:
                value = from_the_right(slots, value)
        x[cb.CUBE_POS, cb.UNIT_POS] = value

    x = np.random.default_rng(0).integers(0, 1000, (6, 75), np.int32)
    rounds, expected = np.array([0, 1, 5, 4, 9, 7], np.int32), x.copy()
    for cube in (0, 1, 2, 3, 5):
        for turn in sorted({*range(1, rounds[cube] + 1)} - {2}):
            for _ in range(turn % 3):
                expected[cube] = np.roll(expected[cube], -1) + np.arange(75)
            expected[cube] = np.roll(expected[cube], -(cube % 2))
    run(device, rotate[6, 75], x, rounds, 2)
    np.testing.assert_array_equal(x, expected)


def test_a_bitonic_sort_orders_global_memory_with_barriers(device):
    @cb.kernel
    def sort_rows(x):
        row, i, size = x[cb.CUBE_POS], cb.UNIT_POS, 2
        while size <= cb.CUBE_DIM:
            gap = size // 2
            while gap:
                j = i ^ gap
                if j > i and (row[i] > row[j]) == (i & size == 0):
                    row[i], row[j] = row[j], row[i]
                cb.sync_cube()
                gap //= 2
            size *= 2

    x = np.random.default_rng(0).random((3, 128), np.float32)
    expected = np.sort(x, axis=1)
    np.testing.assert_array_equal(run(device, sort_rows[3, 128], x), expected)


@pytest.mark.core
def test_sync_plane_orders_a_plane_whatever_the_others_do(device):
    @cb.kernel
    def rotate(out, widths):
        slots = cb.shared(cb.i32, cb.CUBE_DIM)
        first, value = cb.UNIT_POS - cb.UNIT_POS_PLANE, cb.i32(cb.UNIT_POS)
        for _ in range(cb.PLANE_POS % 3):
            slots[cb.UNIT_POS] = value
            cb.sync_plane()
            value = slots[first + (cb.UNIT_POS_PLANE + 1) % cb.PLANE_DIM]
            cb.sync_plane()
        out[cb.UNIT_POS], widths[cb.UNIT_POS] = value, cb.PLANE_DIM

    out, widths = np.zeros((2, 128), np.int32)
    run(device, rotate[1, 128], out, widths)
    planes = np.arange(128).reshape(-1, widths[0])
    assert out.tolist() == [x for k, plane in enumerate(planes) for x in np.roll(plane, -(k % 3))]


def test_a_fault_between_barriers_ends_the_launch(device):
    @cb.kernel
    def walk(x, out):
        total = 0
        for k in range(5):
            total += cb.cube_sum(x[cb.UNIT_POS + k])
        out[cb.UNIT_POS] = total

    out = np.zeros(64, np.int32)
    with pytest.raises(cb.KernelIndexError):
        run(device, walk[1, 64], np.ones(66, np.int32), out)
    assert run(device, walk[1, 64], np.ones(68, np.int32), out).tolist() == [320] * 64


def in_a_branch(x):
    if cb.UNIT_POS < 3:  # cause
        cb.sync_cube()


def after_a_return(x):
    if len(x) <= cb.ABSOLUTE_POS:  # cause
        return
    cb.sync_cube()


def in_a_loop(x):
    for _ in range(cb.UNIT_POS_X):  # cause
        cb.sync_cube()


def before_a_break(x):
    for k in range(4):
        cb.sync_cube()
        if x[cb.UNIT_POS] > k:  # cause
            break


def after_a_continue(x):
    for k in range(4):
        if x[cb.UNIT_POS] > k:  # cause
            continue
        cb.sync_cube()


def by_plane(x):
    if cb.plane_any(x[cb.UNIT_POS] > 0):  # cause
        cb.sync_cube()


def by_a_variable_set_in_a_branch(x):
    count = 1
    if cb.UNIT_POS == 0:
        count = 2
    for _ in range(count):  # cause
        cb.sync_cube()


def by_an_atomic(x):
    if cb.atomic_add(x, 0, 1) == 0:  # cause
        cb.sync_cube()


def by_local_memory(x):
    mine = cb.local(cb.i32, 1)
    mine[0] = cb.UNIT_POS
    if mine[0]:  # cause
        cb.sync_cube()


def in_a_helper(x):
    if cb.UNIT_POS:  # cause
        from_the_right(x, 1)


def as_a_collective(x):
    x[cb.UNIT_POS] = cb.UNIT_POS > 0 and cb.cube_any(x[0] > 0)  # cause


DIVERGENT = [in_a_branch, after_a_return, in_a_loop, before_a_break, after_a_continue, by_plane]
DIVERGENT += [by_a_variable_set_in_a_branch, by_an_atomic, by_local_memory, in_a_helper]


@pytest.mark.parametrize("function", [*DIVERGENT, as_a_collective])
def test_a_barrier_that_some_units_may_miss_is_refused(device, function):
    lines, first = inspect.getsourcelines(function)
    cause = first + next(k for k, line in enumerate(lines) if "# cause" in line)
    x = np.zeros(64, np.int32)
    with pytest.raises(cb.KernelCompileError, match="must reach this barrier") as raised:
        run(device, cb.kernel(function)[1, 64], x)
    assert re.search(r"cb\.(sync_cube|cube_any)\(", str(raised.value))
    assert re.search(rf"(line |\.py:){cause}\b", str(raised.value))
    assert not x.any()


@pytest.mark.parametrize("barrier", [cb.sync_cube, cb.sync_plane, cb.cube_sum])
def test_forall_refuses_barriers(barrier):
    @cb.kernel
    def waits(x):
        barrier(x[0]) if barrier is cb.cube_sum else barrier()

    with pytest.raises(cb.KernelCompileError, match=r"kernel\[cube_count, cube_dim\]"):
        run("sim", waits.forall(8), np.zeros(8))
