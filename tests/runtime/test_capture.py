"""`cb.capture()` records launches, and `run` makes them as the block would have."""

import gc
import pickle
import signal
import threading
import weakref

import numpy as np
import pytest

import cubelet as cb
from tests.support import run_script


@cb.kernel
def diffuse(u, v, rate):
    i, n = cb.ABSOLUTE_POS, len(u)
    v[i] = u[i] + rate * (u[(i + 1) % n] + u[(i + n - 1) % n] - 2 * u[i])


@cb.kernel
def add(x, amount):
    x[cb.ABSOLUTE_POS] += amount[()]


@cb.kernel
def advance(cursor, x):
    x[cursor[0]] = 1
    cursor[0] += 1


def ramp(n, device):
    return cb.asarray(np.arange(n, dtype=np.float32), device=device)


@pytest.mark.core
def test_nothing_runs_until_the_graph_does_and_then_in_order(device):
    u, v = ramp(70, device), cb.zeros(70, device=device)
    with cb.capture() as two_steps:
        diffuse.forall(70)(u, v, 0.1)
        diffuse.forall(70)(v, u, 0.2)
        diffuse.forall(0)(v, u, 0.3)
    two_steps.run(0)
    expected = np.arange(70.0)
    assert u.numpy().tolist() == expected.tolist() and not v.numpy().any()
    two_steps.run()
    two_steps.run(4)
    for rate in (0.1, 0.2) * 5:
        expected += rate * (np.roll(expected, 1) + np.roll(expected, -1) - 2 * expected)
    np.testing.assert_allclose(u.numpy(), expected, rtol=1e-5)


def test_a_launch_that_has_a_dispatcher_is_recorded_too(device):
    x, one = cb.zeros(4, device=device), cb.full((), 1, device=device)
    for _ in range(5):
        add.forall(4)(x, one)
        cb.sum(x)
    for _ in range(4):  # The later blocks meet what the earlier ones have left.
        before = float(x[0])
        with cb.capture() as graph:
            add.forall(4)(x, one)
            total = cb.sum(x)
        assert float(x[0]) == before
        graph.run(2)
        assert float(total) == 4 * (before + 2)
    assert float(cb.sum(x)) == 4 * 13


@pytest.mark.core
def test_reductions_fills_and_copies_follow_their_inputs_at_each_run(device):
    x, amount = ramp(3000, device), cb.zeros((), device=device)
    with cb.capture() as graph:
        y = cb.zeros(3000, device=device)
        y[::2] = x[1::2]
        y[:2] = 7
        add.forall(3000)(y, amount)
        weights = cb.asarray(np.full(3000, 0.5, np.float32), device=device)
        dot = cb.sum(cb.map(lambda a, b, c: a * b * c, y.copy(), weights, 3.0))
        running, (best, _) = cb.cumsum(y[:40]), cb.topk(y[:200], 10)
    del weights
    for shift in (0, 5):
        x[...], amount[...] = np.arange(3000) + shift, shift
        litter = [cb.full(3000, -1, device=device) for _ in range(4)]
        graph.run(2)
        expected = np.zeros(3000)
        expected[::2], expected[:2] = np.arange(1, 3000, 2) + shift, 7
        expected += shift
        assert y.numpy().tolist() == expected.tolist()
        assert float(dot) == pytest.approx(1.5 * expected.sum(), rel=1e-5)
        assert running.numpy().tolist() == expected[:40].cumsum().tolist()
        assert best.numpy().tolist() == sorted(expected[:200])[:-11:-1]
        assert all((array.numpy() == -1).all() for array in litter)


def test_a_cube_count_in_an_array_is_read_at_each_run(device):
    x, one = cb.zeros(8, device=device), cb.full((), 1, device=device)
    count = cb.asarray(np.array([1, 1, 1], np.uint32), device=device)
    step = cb.full((), 1, cb.u32, device=device)
    with cb.capture() as graph:
        add[count, 2](x, one)
        add[1, 1](count, step)
    graph.run(3)
    assert x.numpy().tolist() == [3, 3, 2, 2, 1, 1, 0, 0]


@pytest.mark.core
def test_a_fault_is_raised_as_a_launchs_is_and_the_graph_can_run_again(device):
    cursor, x = cb.zeros(1, cb.i32, device=device), cb.zeros(3, device=device)
    with cb.capture() as graph:
        advance[1, 1](cursor, x)
    with pytest.raises(cb.KernelIndexError, match=r"index 3 .* \(3,\)"):
        graph.run(5)
        device.sync()
    cursor[...], x[...] = 0, 0
    graph.run(2)
    assert x.numpy().tolist() == [1, 1, 0]


def tuned_anew(x):
    cb.autotune([{"n": 1}, {"n": 2}])(lambda x, *, n: add.forall(n)(x, x[3]))(x)


def nested(x):
    with cb.capture():
        pass


def on_another_client(x):
    other = cb.client("sim", shared=False)
    add.forall(1)(cb.empty(1, device=other), cb.empty((), device=other))


REFUSALS = {
    "numpy": (lambda x: x.numpy(), "value is read"),
    "item": (lambda x: cb.sum(x).item(), "value is read"),
    "bool": (lambda x: bool(x[0]), "value is read"),
    "dlpack": (lambda x: x.__dlpack__(), "value is read"),
    "nanargmax": (cb.nanargmax, "value is read"),
    "launch": (lambda x: add.forall(1)(np.ones(1), np.ones(())), "not a ndarray"),
    "reduction": (lambda x: cb.sum(np.ones(4)), "DeviceArrays only"),
    "out": (lambda x: cb.sum(x, out=np.ones((), np.float32)), "DeviceArrays only"),
    "assignment": (lambda x: x.__setitem__(..., np.ones(4)), "DeviceArrays only"),
    "tuning": (tuned_anew, "Call it once before"),
    "ranking": (lambda x: cb.prod(cb.map(lambda v: v + 17, x), strategy="autotune"), "not tuned"),
    "nesting": (nested, "cannot be nested"),
    "client": (on_another_client, "one device"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_what_cannot_be_recorded_is_refused_and_the_device_works_as_before(device, name):
    attempt, message = REFUSALS[name]
    x, one = ramp(4, device), cb.full((), 1, device=device)
    with pytest.raises(cb.CubeletError, match=message), cb.capture() as graph:
        add.forall(4)(x, one)
        attempt(x)
    with pytest.raises(cb.CubeletError, match="with no error"):
        graph.run()
    add.forall(4)(x, one)
    assert x.numpy().tolist() == [1, 2, 3, 4]


def test_a_function_that_is_tuned_already_records_its_winner(device):
    @cb.autotune([{"units": 1}, {"units": 2}], key=lambda x, amount: 0)
    def increase(x, amount, *, units):
        add[len(x) // units, units](x, amount)

    x, one = cb.zeros(8, device=device), cb.full((), 1, device=device)
    increase(x, one)
    with cb.capture() as graph:
        increase(x, one)
        increase(x[:4], one)
    assert x.numpy().tolist() == [1] * 8
    graph.run()
    assert x.numpy().tolist() == [3] * 4 + [2] * 4


def test_a_tensor_is_refused_even_by_a_call_that_is_warm():
    torch = pytest.importorskip("torch")
    x, one = torch.zeros(4), torch.ones(())
    for call in (lambda: add.forall(4)(x, one), lambda: cb.sum(x)):
        for _ in range(5):
            call()
        with pytest.raises(cb.CubeletError, match="not a Tensor"), cb.capture():
            call()
    assert x.tolist() == [5] * 4


def test_a_bad_launch_is_refused_where_it_is_recorded():
    frozen = np.ones(4, np.float32)
    frozen.flags.writeable = False
    x = cb.asarray(frozen)
    with cb.capture(), pytest.raises(ValueError, match="read-only"):
        add.forall(4)(x, x[0])


def test_a_capture_is_used_once_and_runs_a_whole_number_of_times():
    with cb.capture() as empty, pytest.raises(cb.CubeletError, match="block has ended"):
        empty.run()
    empty.run(3)
    with pytest.raises(ValueError, match="not -1"):
        empty.run(-1)
    with pytest.raises(TypeError, match="integer"):
        empty.run(1.5)
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(empty)
    with pytest.raises(cb.CubeletError, match="has had its block"), empty:
        pass


def test_a_graph_can_be_recorded_in_another_and_profiled(device):
    x, one = cb.zeros(4, device=device), cb.full((), 1, device=device)
    with cb.capture() as inner:
        add.forall(4)(x, one)
    with cb.capture() as outer:
        inner.run(3)
    assert float(x[0]) == 0
    with device.profile() as profile:
        outer.run(2)
    assert float(x[0]) == 6 and "add" in str(profile)


def test_other_threads_launch_as_usual_during_the_block(device):
    x, one = cb.zeros(4, device=device), cb.full((), 1, device=device)
    with cb.capture() as graph:
        thread = threading.Thread(target=add.forall(4), args=(x, one))
        thread.start()
        thread.join()
    graph.run()
    assert float(x[0]) == 1


def test_a_graph_outlives_its_kernel_and_keeps_its_memory_only_while_it_lives(device):
    @cb.kernel
    def double(x):
        x[cb.ABSOLUTE_POS] *= 2

    out = cb.zeros(4, device=device)
    gc.collect()
    before = device.memory_usage().bytes_in_use
    with cb.capture() as graph:
        scratch = cb.full(4, 3, device=device)
        double.forall(4)(scratch)
        out[...] = scratch
    kernel = weakref.ref(double)
    del double, scratch
    gc.collect()
    graph.run()
    assert out.numpy().tolist() == [6] * 4
    del graph
    gc.collect()
    device.sync()
    assert kernel() is None and device.memory_usage().bytes_in_use == before


def test_a_kernel_that_prints_does_so_at_each_run(capsys):
    @cb.kernel
    def say(x):
        print("x is", x[0])

    x = cb.full(1, 4, cb.i32)
    with cb.capture() as graph:
        say[1, 1](x)
    graph.run(2)
    assert capsys.readouterr().out == "x is 4\n" * 2


def test_autograd_is_told_of_each_runs_write_to_a_tensors_memory():
    torch = pytest.importorskip("torch")
    tensor, one = torch.zeros(4), cb.full((), 1)
    x = cb.asarray(tensor)
    with cb.capture() as graph:
        add.forall(4)(x, one)
    version = tensor._version
    graph.run()
    assert tensor.tolist() == [1] * 4 and tensor._version > version


def test_ctrl_c_stops_a_run_and_other_threads_get_their_turn():
    script = f"""
        import signal, threading, time
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def count(x):
            x[0] += 1

        def interrupt():
            while not counter[0]:
                time.sleep(0.001)
            signal.raise_signal({int(signal.SIGINT)})

        counter = np.zeros(1, np.int64)
        x = cb.asarray(counter)
        with cb.capture() as graph:
            count[1, 1](x)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            graph.run(1 << 60)
        except KeyboardInterrupt:
            counter[0] = 0
            graph.run(3)
            print(counter[0])
    """
    assert run_script(script).strip() == "3"
