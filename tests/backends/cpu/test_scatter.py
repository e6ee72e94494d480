"""Atomics with no locked instruction lose no update, whatever else is running."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.cpu.scatter import copies

COUNT = 400_000


@pytest.fixture(params=[1, 3])
def threads(request):
    cb.set_num_threads(request.param)
    yield request.param
    cb.set_num_threads(None)


@cb.kernel
def tally(keys, counts):
    cb.atomic_add(counts, keys[cb.ABSOLUTE_POS], 1)


@cb.kernel
def tally_by_exchange(keys, counts):
    key = keys[cb.ABSOLUTE_POS]
    seen = cb.atomic_load(counts, key)
    while (found := cb.atomic_cas(counts, key, seen, seen + 1)) != seen:
        seen = found


def keys_below(size, count=COUNT):
    return np.random.default_rng(size).integers(0, size, count)


def test_a_scatter_has_no_locked_instruction():
    task = tally.forall(COUNT).task(keys_below(9), np.zeros(9, np.int32))
    assert "lock" not in task.compile("cpu:haswell", {"source": "assembly"}).source


def test_long_work_with_one_counter_keeps_its_lock():
    @cb.kernel
    def collect(x, count, out):
        value = x[cb.ABSOLUTE_POS]
        for _ in range(len(x)):
            value = cb.sin(value)
        out[cb.atomic_add(count, 0, 1)] = value

    x = np.zeros(9000)
    cb.set_num_threads(8)
    try:
        compiled = collect.forall(9000).task(x, np.zeros(1, np.int32), x).compile("cpu")
    finally:
        cb.set_num_threads(None)
    assert compiled.metadata["mapping"]["locked"]


def test_private_copies_are_merged_into_the_elements_alone(threads, monkeypatch):
    @cb.kernel
    def summarise(keys, values, sums, least, bits):
        key, value = keys[cb.ABSOLUTE_POS], values[cb.ABSOLUTE_POS]
        sums[key] -= value
        cb.atomic_min(least, key, value)
        cb.atomic_and(bits, key, ~(1 << cb.i32(value)))

    made, make = [], copies.PrivateCopies.__init__
    monkeypatch.setattr(copies.PrivateCopies, "__init__", lambda *a: made.append(a[-1]) or make(*a))
    keys, values = keys_below(50), keys_below(30).astype(np.float64)
    for _ in range(3):
        table, least, bits = np.full(153, -0.0), np.full(51, 7.0), np.full(51, -1, np.int32)
        summarise.forall(COUNT)(keys, values, table[::-3], least, bits)
        expected = np.full(153, -0.0)
        expected[::-3][:50] = -np.bincount(keys, values)
        assert table.tobytes() == expected.tobytes()
        assert least.tolist() == [0] * 50 + [7] and bits.tolist() == [-1 << 30] * 50 + [-1]
    assert bool(made) == (threads > 1)


def test_a_unit_sees_its_own_update_through_another_argument(threads):
    @cb.kernel
    def add_and_read(counts, alias, out):
        i = cb.ABSOLUTE_POS
        for _ in range(len(out) // 100):
            cb.atomic_add(counts, i, 1)
        out[i] = alias[i]

    for _ in range(3):
        counts, out = np.zeros(20_000, np.int32), np.zeros(20_000, np.int32)
        add_and_read.forall(20_000)(counts, counts, out)
        assert (out == 200).all()


@pytest.mark.parametrize("size", [3, 300_000])
def test_launches_from_several_threads_lose_no_update(threads, size):
    counts = np.zeros(size, np.int32)
    work = [(tally, COUNT), (tally, COUNT), (tally, 50), (tally_by_exchange, COUNT // 10)]

    def repeat(kernel, count):
        keys = keys_below(size, count)
        for _ in range(12):
            kernel.forall(count)(keys, counts)
        return 12 * np.bincount(keys, minlength=size)

    with ThreadPoolExecutor(len(work)) as pool:
        expected = sum(pool.map(repeat, *zip(*work, strict=True)))
    np.testing.assert_array_equal(counts, expected)


def test_a_launch_can_wait_for_the_adds_of_another(threads):
    @cb.kernel
    def wait_for(counts, goal):
        cb.atomic_add(counts, 1, 1)
        while cb.atomic_add(counts, 0, 0) < goal:
            pass

    counts = np.zeros(2, np.int32)
    waiter = threading.Thread(target=wait_for.forall(1), args=(counts, COUNT), daemon=True)
    waiter.start()
    while waiter.is_alive() and not counts[1]:
        waiter.join(0.001)
    tally.forall(COUNT)(keys_below(1), counts)
    waiter.join(60)
    assert not waiter.is_alive() and counts.tolist() == [COUNT, 1]
