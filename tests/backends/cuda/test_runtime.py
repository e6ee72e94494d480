"""Devices, contexts, memory and errors, behind the stand-in for the driver."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from tests.support import run_script

pytest.importorskip("cuda.bindings")

from cubelet.backends.cuda import nvrtc
from cubelet.runtime import DeviceKind
from tests.backends.cuda.emulator.driver import Gpu


@cb.kernel
def shift(x, out, by):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS + by]


def shifted(client, by):
    x = cb.asarray(np.arange(8, dtype=np.int32), device=client)
    out = cb.empty(4, cb.i32, device=client)
    shift.forall(4)(x, out, by)
    return out


def test_devices_keep_the_drivers_numbers_and_give_its_properties(emulate):
    emulate(Gpu("Small", 87, integrated=True), Gpu("Large", processors=132, shared_memory=232448))
    small, large = cb.client("cuda"), cb.client("cuda:1")
    assert (small.name, large.name) == ("cuda<Small>", "cuda<Large>")
    assert small.runtime.enumerate_devices(DeviceKind.DISCRETE) == [large.device_id]
    assert large.properties.processors == 132
    assert 227_000 < large.properties.max_shared_memory <= 232448
    assert shifted(large, 2).numpy().tolist() == [2, 3, 4, 5]
    assert shifted(large, 2).__dlpack_device__() == (2, 1)
    with pytest.raises(cb.DeviceError, match="cuda:1"):
        shift.forall(1)(cb.empty(1, device=small), cb.empty(1, device=large), 0)


def test_a_card_newer_than_nvrtc_gets_code_that_it_can_load():
    assert nvrtc.architecture_for(86) == "sm_86"
    assert nvrtc.architecture_for(99) == "sm_90"
    assert nvrtc.architecture_for(990) == f"compute_{max(nvrtc.capabilities())}"


@pytest.mark.parametrize(
    ("gpu", "version", "message"),
    [(Gpu(), 11080, r"driver is too old.*CUDA 11\.8"), (Gpu("Pascal", 61), 13000, r"Pascal.*6\.1")],
)
def test_an_old_driver_or_card_is_named(emulate, gpu, version, message):
    emulate(gpu, version=version)
    with pytest.raises(cb.DeviceError, match=message):
        cb.client("cuda")


def test_an_old_nvrtc_is_named_with_the_way_to_a_new_one(monkeypatch):
    monkeypatch.setattr(nvrtc, "_call", lambda name: [12, 3])
    with pytest.raises(cb.DeviceError, match=r"NVRTC 12\.3 is too old; 12\.4 .*pip install"):
        nvrtc.version.__wrapped__()


def test_missing_bindings_or_gpu_say_what_is_needed():
    script = """
        import sys
        import cubelet as cb

        if sys.argv[1] == "bare":
            sys.modules["cuda"] = None
        try:
            cb.client("cuda")
        except cb.DeviceError as error:
            print(error)
        """
    assert 'pip install ".[cuda]"' in run_script(script, "bare")
    assert "NVIDIA GPU" in run_script(script, "installed", env={"CUDA_VISIBLE_DEVICES": ""})


def test_the_callers_context_is_left_as_it_was(emulate):
    driver = emulate(Gpu(), Gpu())
    theirs = driver.cuDevicePrimaryCtxRetain(1)[1]
    driver.cuCtxPushCurrent(theirs)
    with pytest.raises(cb.KernelIndexError):
        shifted("cuda", 7).numpy()
    assert driver.current_context == int(theirs)
    driver.cuCtxPopCurrent()
    assert driver.current_context is None


def test_launches_do_not_wait(emulate):
    driver = emulate()
    out = shifted("cuda", 0)
    shift.forall(2)(out, out[2:], 0)
    driver.calls.clear()
    shift.forall(2)(out, out[2:], 0)
    assert list(driver.calls) == ["cuCtxPushCurrent", "cuLaunchKernel", "cuCtxPopCurrent"]
    assert out.numpy().tolist() == [0, 1, 0, 1]


def test_memory_is_reused_and_given_back_before_it_runs_out(emulate):
    driver = emulate(Gpu(memory=10 << 20))
    for _ in range(20):
        cb.empty(6 << 20, cb.u8, device="cuda")
    assert driver.calls.count("cuMemAlloc") == 1
    kept = cb.empty(8 << 20, cb.u8, device="cuda")
    with pytest.raises(cb.OutOfMemoryError, match="4,194,304 bytes on Emulated GPU"):
        cb.empty(4 << 20, cb.u8, device="cuda")
    assert shifted(kept.client, 1).numpy().tolist() == [1, 2, 3, 4]


def test_an_instance_outlives_its_arrays_and_then_gives_everything_back(emulate):
    driver = emulate()
    client = cb.client("cuda", shared=False)
    out = shifted(client, 1)
    client.memory_cleanup()  # Frees the input of a launch that is still queued.
    assert out.numpy().tolist() == [1, 2, 3, 4]
    capsule, address = out.__dlpack__(), out._view.memory.handle
    del client, out
    shift._loaded = type(shift._loaded)()
    gc.collect()
    assert address in driver.allocations
    del capsule
    gc.collect()
    assert not (driver.allocations or driver.modules or driver.events or driver.gpus[0].retains)


def test_a_dropped_kernel_runs_first_and_is_then_unloaded(emulate):
    driver = emulate()
    out = cb.empty(1, cb.i32, device="cuda")

    @cb.kernel
    def brief(out):
        out[0] = 5

    brief.forall(1)(out)
    del brief
    gc.collect()
    shifted("cuda", 0)
    assert (out.item(), len(driver.modules)) == (5, 1)


def test_a_crash_is_explained(emulate):
    driver = emulate()
    driver.refusals["cuStreamSynchronize"] = "ILLEGAL_ADDRESS"
    with pytest.raises(cb.DeviceError, match=r"CUDA_ERROR_ILLEGAL_ADDRESS.*checked=False"):
        cb.client("cuda").sync()


def test_the_first_fault_is_raised_once_and_the_client_goes_on(gpu):
    shifted(gpu, 5)
    shifted(gpu, 100)
    with pytest.raises(cb.KernelIndexError, match=r"(?s)'shift'.*index 8 .* shape \(8,\)"):
        gpu.sync()
    assert shifted(gpu, 4).numpy().tolist() == [4, 5, 6, 7]


def test_a_fault_reaches_its_own_thread_or_whoever_reads_its_output(gpu):
    with ThreadPoolExecutor(1) as worker:
        worker.submit(shifted, gpu, 50).result()
        assert shifted(gpu, 1).numpy().tolist() == [1, 2, 3, 4]
        assert isinstance(worker.submit(gpu.sync).exception(), cb.KernelIndexError)
        spoiled = worker.submit(shifted, gpu, 50).result()
        with pytest.raises(cb.KernelIndexError):
            spoiled.numpy()
    thread = threading.Thread(target=shifted, args=(gpu, 50))
    thread.start()
    thread.join()
    with pytest.raises(cb.KernelIndexError):
        gpu.sync()


def test_threads_launch_at_once(gpu):
    with ThreadPoolExecutor(4) as workers:
        results = list(workers.map(lambda k: shifted(gpu, k % 5).numpy()[0], range(60)))
    assert results == [k % 5 for k in range(60)]


def test_a_grid_past_the_drivers_limit_runs_in_pieces(emulate):
    @cb.kernel(address_type=64)
    def positions(out):
        out[cb.CUBE_POS] = 100 * cb.CUBE_COUNT + cb.CUBE_POS_X

    emulate(Gpu(max_grid_x=4))
    out = cb.empty(10, cb.i32, device="cuda")
    positions[10, 1](out)
    assert out.numpy().tolist() == list(range(1000, 1010))


def test_events_time_a_launch_and_are_reused(emulate):
    driver = emulate()
    out = shifted("cuda", 0)
    for _ in range(5):
        assert 0 < out.client.server.timed(lambda: shift.forall(4)(out, out, 0))() < 10
    assert sum(event.timed for event in driver.events.values()) == 2


def test_the_hosts_time_to_make_a_launch_is_not_counted(emulate):
    driver, now = emulate(), [0.0]
    out = shifted("cuda", 0)
    out.client.server.timed(lambda: shift.forall(4)(out, out, 0))()

    def slow_launch():
        now[0] += 30e-6
        shift.forall(4)(out, out, 0)
        now[0] += 30e-6

    now[0] = driver.clock() + 1
    driver.clock = lambda: now[0]  # On this clock the kernel itself takes no time.
    assert out.client.server.timed(slow_launch)() < 1e-6


@cb.kernel
def hoard(out, size: cb.Comptime[int]):
    kept = cb.local(cb.i32, size)
    kept[out[0]] = 7
    out[0] = kept[0] - 7


def test_local_memory_is_given_back_and_a_lack_of_it_is_explained(emulate):
    gpu = Gpu(memory=200 << 20)  # It holds 4,096 threads.
    emulate(gpu)
    out = cb.zeros(1, cb.i32, device="cuda")
    hoard.forall(1)(out, 8192)
    assert (gpu.stack, out.item(), gpu.stack) == (32768, 0, 1024)
    hoard.forall(1)(out, 512)
    assert (out.item(), gpu.stack) == (0, 2048), "a little is kept for the next launch"
    with pytest.raises(cb.OutOfMemoryError):
        cb.empty(300 << 20, cb.u8, device="cuda")
    assert gpu.stack == 1024
    with pytest.raises(cb.OutOfMemoryError, match=r"'hoard' has 65,536 bytes.*all 4,096 units"):
        hoard.forall(1)(out, 16384)


def test_the_fingerprint_needs_the_drivers_build(emulate, monkeypatch):
    def fingerprint(gpu, build):
        emulate(gpu)
        monkeypatch.setattr("cubelet.backends.cuda.runtime.driver_build", lambda: build)
        return cb.client("cuda").runtime.autotune_driver_fingerprint(cb.client("cuda"))

    usual = fingerprint(Gpu(), "580.1")
    assert usual == fingerprint(Gpu(), "580.1")
    assert "NVRTC {}.{}".format(*nvrtc.version()) in usual
    assert usual not in (fingerprint(Gpu(), "580.2"), fingerprint(Gpu(processors=7), "580.1"))
    assert fingerprint(Gpu(), None) is None
