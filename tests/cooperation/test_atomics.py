"""Atomics, in global and in shared memory."""

import numpy as np
import pytest

import cubelet as cb
from tests.support import needs, run

NUMERIC = {
    cb.atomic_add: np.add,
    cb.atomic_sub: np.subtract,
    cb.atomic_min: np.minimum,
    cb.atomic_max: np.maximum,
}
BITWISE = {
    cb.atomic_and: np.bitwise_and,
    cb.atomic_or: np.bitwise_or,
    cb.atomic_xor: np.bitwise_xor,
}
TYPES = [pytest.param(dtype, marks=pytest.mark.core, id=dtype.name) for dtype in (cb.i32, cb.f32)]
TYPES += [pytest.param(dtype, id=dtype.name) for dtype in (cb.u32, cb.i64, cb.u64, cb.f64)]


def random(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    if dtype.is_float:  # Their sums are exact in any order.
        return (rng.integers(-400, 400, shape) / 4).astype(dtype.dtype)
    return rng.integers(dtype.min, dtype.max, shape, dtype.dtype)


def operations_on(dtype):
    return NUMERIC if dtype.is_float else NUMERIC | BITWISE


@cb.kernel
def contend(operations, slots, values, whole, by_cube):
    tile = cb.shared(whole.dtype, (len(operations), 40))
    mine, u = by_cube[cb.CUBE_POS], cb.UNIT_POS
    for k in range(len(operations) if u < 40 else 0):
        tile[k, u] = mine[k, u]
    cb.sync_cube()
    slot, value = slots[cb.CUBE_POS, u], values[cb.CUBE_POS, u]
    if slot >= 0:
        for k, operation in enumerate(operations):
            operation(whole, (k, slot), value)
            operation(tile[k], slot, value)
    cb.sync_cube()
    for k in range(len(operations) if u < 40 else 0):
        mine[k, u] = tile[k, u]


def check_contention(device, dtype, values):
    operations = operations_on(dtype)
    slots = np.random.default_rng(0).integers(-5, 40, values.shape, np.int32)
    slots[0], slots[1] = 3, np.arange(70) % 40
    whole, by_cube = (
        random((len(operations), 40), dtype, 1),
        random((6, len(operations), 40), dtype, 2),
    )
    expected_whole, expected_by_cube = whole.copy(), by_cube.copy()
    for k, combine in enumerate(operations.values()):
        for cube, taken in enumerate(slots >= 0):
            for row in (expected_whole[k], expected_by_cube[cube, k]):
                with np.errstate(invalid="ignore"):
                    combine.at(row, slots[cube, taken], values[cube, taken])
    run(device, contend[6, 70], tuple(operations), slots, values, whole, by_cube)
    return np.concatenate([[whole], by_cube]), np.concatenate([[expected_whole], expected_by_cube])


@pytest.mark.parametrize("dtype", TYPES)
def test_no_update_is_lost_when_units_contend(device, dtype):
    needs(device, dtype)
    np.testing.assert_array_equal(*check_contention(device, dtype, random((6, 70), dtype, 3)))


def test_float_min_and_max_propagate_nan(device):
    values = random((6, 70), cb.f32, 3)
    values[:, 5::17], values[:, 9], values[:, 11] = np.nan, np.inf, -np.inf
    actual, expected = check_contention(device, cb.f32, values)
    np.testing.assert_array_equal(actual[:, 2:], expected[:, 2:])


@cb.func
def one_after_another(operations, memory, index, values, found):
    cb.atomic_store(memory, index, values[0])
    for k, operation in enumerate((*operations, cb.atomic_exchange)):
        found[k] = operation(memory, index, values[k + 1])
    held = values[len(operations) + 1]
    found[-3] = cb.atomic_cas(memory, index, held + 1, values[0])
    found[-2] = cb.atomic_cas(memory, index, held, values[1])
    found[-1] = cb.atomic_load(memory, index)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_atomic_gives_the_old_value(device, dtype):
    @cb.kernel
    def alone(operations, values, memory, found):
        u = cb.UNIT_POS
        one_after_another(operations, memory, u, values[:, u], found[0, :, u])
        one_after_another(operations, cb.shared(memory.dtype, 37), u, values[:, u], found[1, :, u])

    needs(device, dtype)
    operations = operations_on(dtype)
    values = random((len(operations) + 2, 37), dtype, 0)
    history = [values[0]]
    for combine, value in zip(operations.values(), values[1:], strict=False):
        history.append(combine(history[-1], value))
    expected = [*history, values[-1], values[-1], values[1]]
    found = np.zeros((2, len(expected), 37), dtype.dtype)
    run(device, alone[1, 37], tuple(operations), values, np.zeros(74, dtype.dtype)[::-2], found)
    np.testing.assert_array_equal(found, [expected] * 2)


@pytest.mark.core
def test_contending_units_see_different_old_values(device):
    @cb.kernel
    def draw(counters, tickets):
        local = cb.shared(cb.i32, 3)
        if cb.UNIT_POS < 3:
            local[cb.UNIT_POS] = 0
        cb.sync_cube()
        row = tickets[:, cb.CUBE_POS, cb.UNIT_POS]
        for k, memory in enumerate((counters, local)):
            row[3 * k] = cb.atomic_add(memory, 0, 1)
            row[3 * k + 1] = cb.atomic_exchange(memory, 1, cb.ABSOLUTE_POS + 1)
            row[3 * k + 2] = cb.atomic_cas(memory, 2, 0, cb.ABSOLUTE_POS + 1)

    counters = np.zeros(3, np.int32)
    tickets = run(device, draw[20, 50], counters, np.zeros((6, 20, 50), np.int32))
    assert sorted(tickets[0].flat) == list(range(1000))
    assert sorted([*tickets[1].flat, counters[1]]) == list(range(1001))
    assert np.flatnonzero(tickets[2] != counters[2]).tolist() == [counters[2] - 1]
    np.testing.assert_array_equal(np.sort(tickets[3]), np.tile(np.arange(50), (20, 1)))
    assert all(len(set(cube)) == 50 for cube in tickets[4].tolist())
    assert (tickets[5] == 0).sum(axis=1).tolist() == [1] * 20


def test_a_compare_and_swap_loop_makes_a_new_atomic(device):
    @cb.kernel
    def multiply(products):
        slot, factor = cb.ABSOLUTE_POS % 5, cb.u32(2 * cb.ABSOLUTE_POS + 1)
        seen = cb.atomic_load(products, slot)
        while True:
            found = cb.atomic_cas(products, slot, seen, seen * factor)
            if found == seen:
                break
            seen = found

    expected = np.arange(1, 1000, 2, np.uint32).reshape(-1, 5).prod(axis=0, dtype=np.uint32)
    np.testing.assert_array_equal(
        run(device, multiply.forall(500), np.ones(5, np.uint32)), expected
    )


def test_compare_and_swap_compares_the_bits_of_floats(device):
    @cb.kernel
    def swap(expected, x):
        cb.atomic_cas(x, cb.ABSOLUTE_POS, expected[cb.ABSOLUTE_POS], 1.0)

    x, expected = np.float32([np.nan, 0.0, -0.0]), np.float32([np.nan, -0.0, -0.0])
    assert run(device, swap.forall(3), expected, x).tolist() == [1, 0, 1]


def test_an_atomic_out_of_bounds_touches_nothing(device):
    @cb.kernel
    def add(x):
        cb.atomic_add(x, cb.ABSOLUTE_POS, 1)

    memory = np.zeros(80, np.int32)
    with pytest.raises(cb.KernelIndexError, match=r"\(40,\)"):
        run(device, add.forall(41), memory[:40])
    assert not memory[40:].any()


@pytest.mark.parametrize(
    ("operation", "dtype", "message"),
    [
        (cb.atomic_add, np.bool_, "takes integers and floats, but x holds bool"),
        (cb.atomic_min, np.uint8, "32- and 64-bit integers and floats, but x holds u8"),
        (cb.atomic_max, np.float16, "x holds f16"),
        (cb.atomic_xor, np.float32, "32- and 64-bit integers, but x holds f32"),
    ],
)
def test_other_types_are_refused(operation, dtype, message):
    @cb.kernel
    def update(x):
        operation(x, 0, 1)

    with pytest.raises(cb.KernelCompileError, match=message):
        run("sim", update.forall(1), np.zeros(1, dtype))
