"""Other libraries' arrays and streams, played by small doubles over the stand-in for the driver.

`test_libraries.py` has the same cases with the libraries themselves, for a machine with a GPU.
"""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.memory import dlpack

pytest.importorskip("cuda.bindings")

from tests.backends.cuda.emulator.driver import LEGACY, Gpu
from tests.runtime.test_dispatchers import is_dispatched, warm


@cb.kernel
def double(x, out):
    out[cb.ABSOLUTE_POS] = 2 * x[cb.ABSOLUTE_POS]


def on_gpu(driver, values, gpu=0):
    array = driver.host_array(4 * len(values), gpu).view(np.int32)
    array[:] = values
    return array


class Interfaced:
    def __init__(self, array, stream=None, **changes):
        self.__cuda_array_interface__ = array.__array_interface__ | {"stream": stream} | changes


class Packed:
    """As JAX does, it puts the consumer's stream after its own, and tells nothing of that one."""

    def __init__(self, driver, array, stream, byte_offset=0):
        self.driver, self.array, self.stream, self.byte_offset = driver, array, stream, byte_offset

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        assert stream == LEGACY
        self.driver.enqueue(stream, lambda: self.driver.finish(self.stream))
        capsule = self.array.__dlpack__(max_version=max_version)
        tensor, _ = dlpack.open_capsule(capsule)
        tensor.device_type, tensor.byte_offset = dlpack.CUDA, self.byte_offset
        return capsule


def test_a_launch_comes_between_the_producers_earlier_and_later_work(emulate):
    driver = emulate()
    array, stream, seen = on_gpu(driver, [0, 0, 0]), driver.create_stream(), []
    driver.enqueue(stream, lambda: array.fill(7))
    double.forall(3)(Interfaced(array, stream), Interfaced(array, stream))
    driver.enqueue(stream, lambda: seen.extend(array))
    assert not array.any(), "the host must not have waited"
    driver.finish(stream)
    assert seen == [14, 14, 14]


def test_the_interface_gives_strides_the_device_and_read_only(emulate):
    driver = emulate(Gpu(), Gpu())
    array = on_gpu(driver, range(10), gpu=1)
    view = cb.asarray(Interfaced(array[::-3]))
    assert (view.device, view.numpy().tolist()) == ("cuda:1", [9, 6, 3, 0])
    assert cb.asarray(Interfaced(array[:0], data=(0, False))).numpy().size == 0
    with pytest.raises(ValueError, match="read-only"):
        double.forall(1)(view, Interfaced(array, data=(array.ctypes.data, True)))
    with pytest.raises(ValueError, match="misaligned"):
        cb.asarray(Interfaced(array[:2], strides=(6,)))
    with pytest.raises(TypeError, match="mask"):
        cb.asarray(Interfaced(array, mask=Interfaced(array)))


def test_dlpack_is_ordered_and_honours_its_byte_offset(emulate):
    driver = emulate()
    array, stream = on_gpu(driver, [0] * 6), driver.create_stream()
    driver.enqueue(stream, lambda: np.copyto(array, range(6)))
    out = cb.empty(3, cb.i32, device="cuda")
    double.forall(3)(Packed(driver, array[:3], stream, byte_offset=8), out)
    assert out.numpy().tolist() == [4, 6, 8]


def test_an_array_is_kept_until_its_launch_is_past(emulate):
    driver = emulate()
    lent = Interfaced(on_gpu(driver, [1, 2]))
    alive = weakref.ref(lent)
    double.forall(2)(lent, lent)
    del lent
    gc.collect()
    assert alive() is not None
    cb.client("cuda").sync()
    assert alive() is None


def test_a_dispatcher_still_orders_and_keeps_a_lent_array(emulate):
    driver = emulate()
    launch, own = double.forall(2), cb.empty(2, cb.i32, device="cuda")
    warm(launch, own, own)
    array, stream = on_gpu(driver, [0, 0]), driver.create_stream()
    lent = Interfaced(array, stream)
    alive, x = weakref.ref(lent), cb.asarray(lent)
    driver.enqueue(stream, lambda: array.fill(7))
    assert is_dispatched(launch, x, x)
    del lent, x
    gc.collect()
    assert alive() is not None
    driver.finish(stream)
    assert array.tolist() == [14, 14]
    own.client.sync()
    assert alive() is None


def test_a_host_that_runs_ahead_holds_a_bounded_share_of_memory(emulate):
    driver = emulate(Gpu(memory=1 << 20))
    array, held = on_gpu(driver, [0] * 10_000), weakref.WeakSet()
    for _ in range(15):
        held.add(lent := Interfaced(array))
        double.forall(1)(lent, lent)
        assert len(held) <= 3


def test_an_exported_block_is_not_reused_while_its_consumer_reads_it(emulate):
    driver = emulate()
    stream, seen = driver.create_stream(), []
    result = cb.empty(2, cb.i32, device="cuda")
    double.forall(2)(Interfaced(on_gpu(driver, [1, 2])), result)
    capsule = result.__dlpack__(stream=stream)
    tensor, _ = dlpack.open_capsule(capsule)
    assert (tensor.device_type, tensor.device_id) == (dlpack.CUDA, 0)
    address, block = tensor.data, driver.allocations[tensor.data][2]
    driver.enqueue(stream, lambda: seen.extend(block[256:264].view(np.int32)))
    driver.destroy_stream(stream)
    del result, capsule, tensor
    reused = cb.asarray(np.int32([-1, -1]), device="cuda")
    assert (reused._view.memory.handle, seen) == (address, [2, 4])


def test_a_tensor_follows_pytorchs_current_stream_at_each_launch(emulate, monkeypatch):
    torch = pytest.importorskip("torch")
    driver = emulate()
    current = SimpleNamespace(cuda_stream=0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda ordinal: current)
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda self: (dlpack.CUDA, 0))
    array = on_gpu(driver, [0] * 6)
    column = cb.asarray(torch.from_numpy(array).view(3, 2)[:, 1])
    assert (column.device, column.dtype, column.strides) == ("cuda", cb.i32, (2,))
    current.cuda_stream = driver.create_stream()
    driver.enqueue(current.cuda_stream, lambda: array.fill(3))
    double.forall(3)(column, column)
    driver.finish(current.cuda_stream)
    assert array.tolist() == [3, 6] * 3
    for dtype, ours in (torch.bfloat16, cb.bf16), (torch.bool, cb.bool_), (torch.half, cb.f16):
        assert cb.asarray(torch.from_numpy(array).view(dtype)).dtype is ours
    with pytest.raises(TypeError, match="unsupported dtype"):
        cb.asarray(torch.from_numpy(array).view(torch.float8_e5m2))
    with pytest.raises(ValueError, match="resolve_conj"):
        cb.asarray(torch.from_numpy(array).view(torch.complex64).conj())
    with pytest.raises(TypeError, match="to_dense"):
        cb.asarray(torch.eye(2).to_sparse())
