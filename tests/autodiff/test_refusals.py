"""What the host side cannot follow is an error that quotes the line and gives the way out."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet.autodiff import saving
from cubelet.runtime.contract.watchers import WATCHERS


@cb.kernel
def square(x, out):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] ** 2


def refusal(function, kind=cb.CubeletError, device=None):
    with pytest.raises(kind) as caught:
        cb.grad(function)(cb.ones(4, device=device))
    assert not WATCHERS
    return str(caught.value)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[0].item(),
        lambda x: x.numpy(),
        lambda x: np.asarray(x[1:]),
        lambda x: np.from_dlpack(x),
        lambda x: float(cb.sum(x)),
        lambda x: bool(x[0]),
        lambda x: np.multiply(x, 2, out=np.ones(4)),
        lambda x: cb.asarray([x[0], x[1]]),
        lambda x: pickle.dumps(x),
    ],
)
def test_the_host_may_read_a_value_only_through_stop_gradient(read):
    message = refusal(lambda x: read(x * 2))
    assert f"test_refusals.py:{read.__code__.co_firstlineno}\n    lambda x:" in message
    assert "cb.stop_gradient" in message
    cb.grad(lambda x: (read(cb.stop_gradient(x)), x[0])[1])(np.ones(4))


def test_a_value_may_be_shown(device):
    shown = []
    cb.grad(lambda x: shown.append(repr(x)) or x[0])(cb.ones(2, device=device))
    assert "[1., 1.]" in shown[0]


def exported():
    array = cb.zeros(4)
    np.from_dlpack(array)
    return array


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: np.zeros(4, np.float32), "borrowed"),
        (lambda: cb.asarray(np.zeros(4, np.float32)), "borrowed"),
        (exported, "DLPack"),
    ],
)
def test_a_gradient_cannot_be_written_to_memory_that_another_library_holds(make, why):
    out = make()
    message = refusal(lambda x: square.forall(4)(x, out))
    assert "in kernel 'square'\n    out[cb.ABSOLUTE_POS] = x" in message
    assert why in message and "'out'" in message and "called from test_refusals.py" in message
    assert why in refusal(lambda x: cb.cumsum(x, out=out))
    assert why in refusal(lambda x: cb.asarray(out).__setitem__(..., x))
    assert not np.asarray(out).any()
    cb.grad(lambda x: square.forall(4)(cb.stop_gradient(x), out) or x[0])(cb.ones(4))
    assert np.asarray(out).all()


def test_gradients_cannot_be_nested_or_captured():
    _, pullback = cb.vjp(lambda x: x * 2, 1.0)
    assert "nested" in refusal(cb.grad(cb.sum))
    assert "nested" in refusal(lambda x: pullback(x[0]))
    with pytest.raises(cb.CubeletError, match=r"cb\.capture"), cb.capture():
        cb.grad(cb.sum)(cb.ones(4))


def test_another_thread_cannot_use_a_value_but_may_take_a_gradient_of_its_own():
    with ThreadPoolExecutor(1) as pool:
        for use in (lambda x: x * 2, lambda x: x.numpy(), lambda x: x.__setitem__(..., 0)):
            assert "another thread" in refusal(lambda x: pool.submit(use, x).result())  # noqa: B023
        inner = cb.grad(lambda y: y * y)
        assert cb.grad(lambda x: x * pool.submit(inner, 3.0).result())(1.0) == 6


def test_a_fault_in_a_kernel_is_raised_before_any_adjoint_runs(device):
    def loss(x):
        out = cb.zeros(9, device=device)
        square.forall(9)(x, out)
        return out[0]

    assert "out of bounds" in refusal(loss, cb.KernelIndexError, device)


def growing(x):
    for _ in range(100):
        x = x * x
    return x[0]


def test_a_tape_that_outgrows_the_host_points_to_checkpoints(monkeypatch):
    monkeypatch.setattr(saving, "BYTES_BETWEEN_CHECKS", 10_000)
    monkeypatch.setattr(saving, "available_memory", lambda: 5_000)
    message = refusal(growing, cb.OutOfMemoryError)
    assert "cb.checkpoint" in message and "x = x * x" in message and "5,000 bytes" in message


def test_the_hosts_free_memory_is_a_number_of_bytes():
    assert 1 << 20 < saving.available_memory() < 1 << 60


def test_a_tape_that_outgrows_a_device_points_to_checkpoints(monkeypatch):
    client = cb.client("sim", shared=False)
    allocate = client.server.allocate

    def limited(size):
        if client._pool._in_use > 10_000:
            raise cb.OutOfMemoryError("cannot allocate")
        return allocate(size)

    monkeypatch.setattr(client.server, "allocate", limited)
    assert "cb.checkpoint" in refusal(growing, cb.OutOfMemoryError, client)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: cb.grad(cb.sum)(np.arange(3)), TypeError, "argument 0 holds an array of i64"),
        (lambda: cb.grad(cb.sum)({"n": 3}), TypeError, "argument 0 holds a int"),
        (lambda: cb.grad(cb.sum, 1)(1.0), TypeError, "argnums asks for argument 1"),
        (lambda: cb.grad(max, (0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: cb.grad(lambda x: x)(np.ones(2)), TypeError, r"one float.*f64\[2\].*cb\.sum"),
        (lambda: cb.grad(lambda x: None)(1.0), TypeError, "one float.*NoneType"),
        (lambda: cb.grad(cb.argmax)(np.ones(2)), TypeError, "one float.*i64"),
        (lambda: cb.grad(cb.sum, has_aux=True)(1.0), TypeError, "must give a pair"),
        (lambda: cb.grad(3), TypeError, "expected a function"),
    ],
)
def test_bad_arguments_and_results_are_named(call, kind, text):
    with pytest.raises(kind, match=text):
        call()


@pytest.mark.parametrize(
    "use",
    [
        lambda x: abs(x * 1j)[0],
        lambda x: abs(x.astype(np.complex64))[0],
        lambda x: abs(cb.sum(x, dtype=np.complex64)),
        lambda x: abs(cb.matmul(x, np.ones(4, np.complex64))),
    ],
)
def test_a_gradient_cannot_go_through_complex_numbers(use):
    message = refusal(use, cb.GradientError)
    assert f"test_refusals.py:{use.__code__.co_firstlineno}" in message
    assert "cb.stop_gradient" in message


def test_a_reductions_initial_value_is_read_by_the_host():
    assert "cb.stop_gradient" in refusal(lambda x: cb.max(cb.ones(2), initial=x[0]))


def test_a_captured_reduction_is_differentiated_through_its_kernels():
    def loss(x):
        with cb.capture() as graph:
            total = cb.sum(x.copy())
        graph.run()
        return total

    assert cb.grad(loss)(np.ones(3)).tolist() == [1, 1, 1]
