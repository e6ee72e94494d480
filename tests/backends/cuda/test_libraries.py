"""PyTorch, CuPy, JAX and the driver themselves, on a real GPU. Without one these are skipped."""

import os
import time

import numpy as np
import pytest

import cubelet as cb
from tests.backends.cuda.test_runtime import hoard
from tests.devices import TEST_DEVICES, open_device

pytestmark = pytest.mark.skipif("cuda" not in TEST_DEVICES, reason="needs an NVIDIA GPU")

N = 1 << 20
# About a tenth of a second, so that work which is not ordered after it would run first.
DELAY_CYCLES = 200_000_000


@cb.kernel
def double(x, out):
    out[cb.ABSOLUTE_POS] = 2 * x[cb.ABSOLUTE_POS]


@pytest.fixture
def torch():
    open_device("cuda")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch lacks CUDA")
    return torch


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_work_on_a_busy_side_stream_is_ordered_both_ways(torch, dtype):
    x = torch.zeros(N, dtype=getattr(torch, dtype), device="cuda")
    double.forall(N)(x, x), cb.sum(x), x.min(), x.fill_(0)  # Loading code may wait for the GPU.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(2)
        double.forall(N)(x, x)
        least, total = x.min(), cb.sum(x)
        assert isinstance(total, torch.Tensor) and total.is_cuda
        assert (least.item(), total.item()) == (4, 4 * N)


def test_a_dropped_tensor_is_not_reused_before_its_launch_runs(torch):
    out = cb.empty(N, cb.f32, device="cuda")
    double.forall(N)(out, out)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.full((N,), 3.0, device="cuda")
    side.synchronize()
    torch.cuda._sleep(DELAY_CYCLES)
    double.forall(N)(x, out)
    del x
    with torch.cuda.stream(side):
        torch.full((N,), -1.0, device="cuda")
    assert (out.numpy() == 6).all()


def test_pytorch_shares_a_device_array(torch):
    ours = cb.asarray(np.arange(6, dtype=np.int32), device="cuda")
    torch.from_dlpack(ours[2:5]).neg_()
    assert ours.numpy().tolist() == [0, 1, -2, -3, -4, 5]


def test_cupy_views_and_side_streams():
    open_device("cuda")
    cupy = pytest.importorskip("cupy")
    delay = cupy.RawKernel(
        'extern "C" __global__ void delay(long long n) {'
        " for (long long start = clock64(); clock64() - start < n;); }",
        "delay",
    )
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(N, cupy.int32)
        for cycles in (0, DELAY_CYCLES):
            delay((1,), (1,), (np.int64(cycles),))
            x[:] = cupy.arange(N, dtype=cupy.int32)
            double.forall(N // 2)(x[::-2], x[::-2])
            where = cb.argmax(x[:5])
            assert isinstance(where, cupy.ndarray)
            assert (x[:5].tolist(), int(where)) == ([0, 2, 2, 6, 4], 3)


def test_jax_arrays_are_read_only_and_come_back_in_kind():
    open_device("cuda")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this build of JAX lacks CUDA")
    ones = jax.numpy.ones((2048, 2048))
    product = ones @ ones
    rows = cb.max(product, axis=1)
    assert isinstance(rows, jax.Array) and (np.asarray(rows) == 2048).all()
    with pytest.raises(ValueError, match="read-only"):
        double.forall(1)(rows, rows)


def test_pytorch_captures_a_launch_and_a_reduction_in_a_graph(torch):
    x, graph = torch.ones(N, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double.forall(N)(x, x)
        total = cb.sum(x)
        with pytest.raises(cb.DeviceError, match="being captured"):
            cb.client("cuda").sync()
    cb.client("cuda").memory_cleanup()
    for factor in (2, 4):
        graph.replay()
        assert total.item() == factor * N
    before = cb.client("cuda").memory_usage().allocations
    del graph, total
    torch.cuda.synchronize()
    time.sleep(0.5)  # The driver destroys a graph's user objects on a thread of its own.
    cb.client("cuda").sync()
    assert cb.client("cuda").memory_usage().allocations < before


def test_a_fault_in_a_replayed_graph_is_raised(torch):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double.forall(5)(x, x)
    for _ in range(2):
        graph.replay()
        with pytest.raises(cb.KernelIndexError):
            cb.client("cuda").sync()


def test_cupy_captures_a_launch_and_a_reduction_in_a_graph():
    open_device("cuda")
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(N, cupy.float32)
        stream.begin_capture()
        double.forall(N)(x, x)
        total = cb.sum(x)
        graph = stream.end_capture()
        for factor in (2, 4):
            graph.launch(stream)
            assert float(total) == factor * N


def test_the_driver_gives_back_a_large_reservation_of_local_memory(torch):
    out = cb.zeros(1, cb.i32, device="cuda")
    hoard.forall(1)(out, 16), out.item()
    free = torch.cuda.mem_get_info()[0]
    hoard.forall(1)(out, 16384)
    assert out.item() == 0
    assert torch.cuda.mem_get_info()[0] > free - torch.cuda.mem_get_info()[1] // 16


def test_the_drivers_time_for_a_launch_leaves_out_the_hosts():
    client = open_device("cuda")
    x = cb.zeros(1, device=client)

    def slow_launch():
        until = time.perf_counter() + 40e-6
        while time.perf_counter() < until:
            pass
        double.forall(1)(x, x)

    assert 0 < min(client.server.timed(slow_launch)() for _ in range(100)) < 30e-6


def doubled_squares(x):
    out = cb.empty_like(x)
    double.forall(len(x))(x * x, out)
    return out


def test_a_pytorch_operator_and_its_gradient_on_a_side_stream(torch):
    operator = cb.torch_op(doubled_squares)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.full((N,), 3.0, device="cuda", requires_grad=True)
        result = operator(x)
        (gradient,) = torch.autograd.grad(result.sum(), x)
        assert result.is_cuda and (result == 18).all() and (gradient == 12).all()


def test_a_jax_operator_and_its_gradient_on_xlas_stream():
    open_device("cuda")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this build of JAX lacks CUDA")
    operator = cb.jax_op(doubled_squares)
    gradient = jax.jit(jax.grad(lambda x: (operator(x + 1) / 2).sum()))(jax.numpy.full(N, 2.0))
    assert (gradient == 6).all()
