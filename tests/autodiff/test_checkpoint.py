"""`cb.checkpoint` changes what a tape keeps, and never a gradient."""

import itertools

import numpy as np
import pytest

import cubelet as cb
from tests.autodiff.reference import check, sample


@cb.kernel
def kick(x, v, rate):
    i = cb.ABSOLUTE_POS
    v[i] -= rate[i] * cb.sin(x[i] - 0.5 * x[(i + 1) % len(x)])


@cb.kernel
def drift(x, v, step):
    x[cb.ABSOLUTE_POS] += step * v[cb.ABSOLUTE_POS]


def simulated(x, rate, steps):
    v = np.zeros_like(x)
    for _ in range(steps):
        v -= rate * np.sin(x - 0.5 * np.roll(x, -1))
        x += 0.125 * v
    return x


def advance(x, v, rate, steps):
    for _ in range(steps):
        kick.forall(len(x))(x, v, rate)
        drift.forall(len(x))(x, v, 0.125)


@pytest.mark.core
def test_runs_of_steps_that_update_in_place(device):
    def ours(x, rate):
        v = cb.zeros_like(x)
        for _ in range(3):
            cb.checkpoint(advance)(x, v, rate, 2)
        return x

    check(device, ours, lambda x, rate: simulated(x, rate, 6), sample(5), sample(5, seed=1))


def test_nested_checkpoints_with_temporaries_views_and_uploads(device):
    def program(wrap, upload, library):
        @wrap
        def inner(x, history, t):
            offset = upload(np.full(5, t / 4, np.float32))
            offset += x
            history[t] = offset * library.max(x) / 2
            x[1:] = history[t, :-1]
            return x * library.cumsum(history[t]) / 4

        @wrap
        def outer(x, history, t):
            return inner(inner(x, history, t), history, t + 1) + x

        def run(x):
            history = upload(np.zeros((4, 5), np.float32))
            return outer(outer(x, history, 0), history, 2) + library.sum(history, 0)

        return run

    ours = program(cb.checkpoint, lambda a: cb.asarray(a, device=device).copy(), cb)
    check(device, ours, program(lambda f: f, lambda a: a.astype(float), np), sample(5))


def test_an_upload_that_a_launch_then_updates(device):
    @cb.checkpoint
    def run(x):
        y = cb.empty_like(x)
        y.client.write(y._view, np.arange(5, dtype=np.float32))
        y += x
        return y * y

    check(device, run, lambda x: (np.arange(5) + x) ** 2, sample(5))


def test_the_python_runs_once_and_the_arrays_keep_their_last_values():
    counter, rate, v = itertools.count(1), np.empty(5), cb.zeros(5, cb.f64)

    @cb.checkpoint
    def run(x):
        rate[:] = next(counter)
        advance(x, v, rate, 2)

    def loss(x):
        v[...] = 0
        run(x), run(x)
        return cb.sum(x)

    found, last = cb.grad(loss)(sample(5).astype(float)), v.numpy()
    assert next(counter) == 3
    counter, run = itertools.count(1), run.__wrapped__
    np.testing.assert_allclose(found, cb.grad(loss)(sample(5).astype(float)), 1e-12)
    np.testing.assert_array_equal(last, v.numpy())


def test_a_launch_that_might_not_repeat_runs_only_once(device):
    @cb.kernel
    def compact(x, count, slots):
        if x[cb.ABSOLUTE_POS] > 0:
            slots[cb.atomic_add(count, 0, 1)] = cb.i32(cb.ABSOLUTE_POS)

    @cb.kernel
    def pick(x, count, slots, out):
        i = cb.ABSOLUTE_POS
        out[i] = x[slots[i]] ** 2 if i < count[0] else 0.0

    @cb.checkpoint
    def run(x):
        count, slots, out = cb.zeros_like(x, cb.i32), cb.zeros_like(x, cb.i32), cb.empty_like(x)
        compact.forall(len(x))(x, count, slots)
        pick.forall(len(x))(x, count, slots, out)
        return cb.sum(out)

    with device.profile() as profile:
        check(device, run, lambda x: np.sum(x[x > 0] ** 2), sample(9))
    assert profile.kernels["compact"].count == 1


@pytest.mark.parametrize("nested", [False, True])
def test_memory_grows_with_the_runs_and_the_steps_of_one_run(nested):
    client, n = cb.client("cpu", shared=False), 4096

    def run(x, v, rate):
        for _ in range(4):
            (cb.checkpoint(advance) if nested else advance)(x, v, rate, 5)

    def loss(x, rate):
        v = cb.zeros_like(x)
        for _ in range(20):
            cb.checkpoint(run)(x, v, rate)
        return cb.sum(x)

    cb.grad(loss)(cb.ones(n, device=client), cb.full(n, 0.01, device=client))
    # The pool has kept every block, so this is the peak. Without checkpoints it is 400 arrays.
    arrays = client.memory_usage().bytes_reserved / (4 * n)
    assert arrays < 2 * 20 + (2 * 4 + 5 if nested else 20) + 12


def test_outside_a_gradient_it_is_the_function():
    assert cb.checkpoint(divmod)(7, 2) == (3, 1)
