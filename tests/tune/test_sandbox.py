"""The caller's arrays change exactly once, however the function reaches them."""

import functools
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

import cubelet as cb
from tests.tune.kernels import accumulate, add_to, lose_if, scale

TWO = [{"variant": 0}, {"variant": 1}]


def f32(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.core
def test_an_update_in_place_happens_once(device):
    @cb.autotune(TWO)
    def double(x, *, variant):
        scale.forall(x.size)(x, 2.0)

    x = cb.asarray(f32(1, 2, 3), device=device)
    double(x)
    assert x.numpy().tolist() == [2, 4, 6]
    double(x)
    assert x.numpy().tolist() == [4, 8, 12]


def test_an_atomic_sum_adds_once_to_what_the_output_held(device):
    @cb.autotune([{"units": 1}, {"units": 32}, {"units": 64}])
    def add_up(x, total, *, units):
        accumulate[x.size // units, units](x, total)

    total = cb.full(1, 1000, cb.i32, device=device)
    add_up(cb.asarray(np.arange(64, dtype=np.int32), device=device), total)
    assert total.item() == 1000 + 63 * 32
    assert all(outcome.reason is None for outcome in add_up.report().tunings[0].outcomes)


def test_an_array_on_a_device_is_copied_only_if_it_is_written(device):
    if device.properties.uses_host_memory:
        pytest.skip("host code could write any array in host memory")
    used = []

    @cb.autotune(TWO)
    def shift(x, out, *, variant):
        add_to.forall(out.size)(x, out, 1.0)
        used.append(device.memory_usage().bytes_in_use)

    x, out = cb.zeros(1 << 20, device=device), cb.empty(2, device=device)
    before = device.memory_usage().bytes_in_use
    shift(x, out)
    assert max(used) - before < x.size
    assert out.numpy().tolist() == [1, 1]


def test_overlapping_and_strided_arguments_keep_their_shape_in_a_trial(device):
    results = []

    @cb.autotune(TWO)
    def both(first, second, *, variant):
        scale.forall(first.size)(first, 2.0)
        scale.forall(second.size)(second, 3.0)
        results.append((first.strides, first.numpy().tolist()))

    x = cb.asarray(np.ones(6, np.float32), device=device)
    both(x[4::-2], x[2:5])
    assert x.numpy().tolist() == [2, 1, 6, 3, 6, 1]
    assert all(result == ((-2,), [6, 6, 2]) for result in results)


def test_arrays_in_structs_and_outside_the_arguments_change_once(device):
    @dataclass
    class State:
        fields: dict

    outside = cb.asarray(f32(1, 2), device=device)

    class Model:
        weights = cb.asarray(f32(5, 6), device=device)

        @cb.autotune(TWO)
        def step(self, state, *, variant):
            for array in (state.fields["u"][0], outside, self.weights, outside[1:]):
                scale.forall(array.size)(array, 2.0)

    u = cb.asarray(f32(3, 4), device=device)
    Model().step(state=State({"u": [u]}))
    assert [a.numpy().tolist() for a in (u, outside, Model.weights)] == [[6, 8], [2, 8], [10, 12]]


def test_what_the_function_builds_on_first_use_survives_trials_and_failures(device):
    @functools.cache
    def table_and_counter(size):
        table, counter = cb.empty(size, device=device), cb.empty(1, device=device)
        add_to.forall(size)(cb.zeros(size, device=device), table, 3.0)
        add_to.forall(1)(table, counter, -2.0)
        return table, counter

    @cb.autotune([{"most": 0}, {"most": 9, "slow": True}, {"most": 2}], key=lambda out: None)
    def look_up(out, *, most, slow=False):
        lose_if(slow)
        table, counter = table_and_counter(out.size)
        scale.forall(1)(counter, 2.0)
        assert out.size <= most
        add_to.forall(out.size)(table, out, 1.0)

    for size in (2, 3):
        out = cb.empty(size, device=device)
        look_up(out)
        assert (out.numpy().tolist(), table_and_counter(size)[1].item()) == ([4] * size, 2)


def test_writes_by_host_code_happen_once_and_copy_no_large_read_only_input():
    @cb.autotune(TWO)
    def count(x, total, calls, *, variant):
        calls += 1
        total[:] = 0
        accumulate.forall(4)(x, total)

    x, total, calls = np.ones(1 << 22, np.int32), np.full(1, 9, np.int32), np.zeros(1)
    x.flags.writeable = False
    count(x[:4], total.copy(), calls.copy())
    tracemalloc.start()
    try:
        count(x, total, calls)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (total[0], calls[0]) == (4, 1)
    assert peak < x.nbytes // 4


def test_a_tensor_changes_once_even_by_its_own_methods():
    torch = pytest.importorskip("torch")

    @cb.autotune(TWO)
    def update(x, steps, *, variant):
        steps.add_(1)
        scale.forall(len(x))(x, 2.0)

    x, steps = torch.tensor([1.0, 2.0]), torch.zeros(1)
    update(x, steps)
    assert (x.tolist(), steps.tolist()) == ([2, 4], [1])


def test_an_array_that_the_function_reinterprets_changes_once():
    @cb.autotune(TWO)
    def double(z, *, variant):
        scale.forall(2 * z.size)(z.view(np.float32), 2.0)

    z = np.array([1 + 2j], np.complex64)
    double(z)
    assert z[0] == 2 + 4j


def test_a_read_only_output_is_refused_and_an_empty_one_is_not():
    @cb.autotune(TWO)
    def double(x, *, variant):
        scale.forall(x.size)(x, 2.0)

    double(f32())
    with pytest.raises(cb.CubeletError, match="writes to 'x', which is read-only"):
        double(np.broadcast_to(f32(1), 3))


def test_an_interrupted_tuning_leaves_the_arrays_alone():
    outside, interrupts = f32(1), [KeyboardInterrupt]

    @cb.autotune(TWO)
    def double(x, *, variant):
        scale.forall(1)(outside, 2.0)
        scale.forall(1)(x, 2.0)
        if variant and interrupts:
            raise interrupts.pop()

    x = f32(1)
    with pytest.raises(KeyboardInterrupt):
        double(x)
    assert (x[0], outside[0]) == (1, 1)
    double(x)
    assert (x[0], outside[0]) == (2, 2)


def test_one_tuned_function_may_call_another(device):
    @cb.autotune(TWO)
    def inner(x, *, variant):
        scale.forall(x.size)(x, 2.0)

    @cb.autotune(TWO)
    def outer(x, *, variant):
        inner(x)
        inner(x)

    x = cb.asarray(f32(1, 2), device=device)
    outer(x)
    assert x.numpy().tolist() == [4, 8]


def test_records_of_any_width_change_once(device):
    @cb.kernel
    def count(records):
        records[cb.ABSOLUTE_POS]["f2"] += 1

    @cb.autotune(TWO)
    def step(records, *, variant):
        count.forall(2)(records)

    records = cb.asarray(np.ones(2, "f4,f4,i4"), device=device)
    step(records)
    assert records.numpy().tolist() == [(1, 1, 2)] * 2
