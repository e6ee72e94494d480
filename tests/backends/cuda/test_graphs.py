"""CUDA graphs, Cubelet's own and other libraries', over the stand-in for the driver."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.memory import dlpack

pytest.importorskip("cuda.bindings")

from tests.backends.cuda.emulator.driver import LEGACY, Gpu
from tests.backends.cuda.test_foreign import Interfaced, double, on_gpu
from tests.backends.cuda.test_runtime import shift


@cb.kernel
def gather(x, at, out):
    out[0] = x[at[0]]


def launches_of(client, *calls):
    """What the calls would give to the server. They must be their first, to take no dispatcher."""
    launches = []
    with mock.patch.object(client.server, "launch", lambda *launch: launches.append(launch)):
        for call in calls:
            call()
    return launches


@pytest.fixture(params=["torch", "cupy"])
def library(request, emulate, monkeypatch):
    """Plays a library that has a current stream, and captures on a side stream."""
    driver = emulate()
    current = SimpleNamespace(cuda_stream=0, ptr=0)
    if request.param == "torch":
        torch = pytest.importorskip("torch")
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda ordinal: current)
        monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda self: (dlpack.CUDA, 0))
        lend = torch.from_numpy
    else:
        methods = {"__dlpack__": None, "__dlpack_device__": lambda self: (dlpack.CUDA, 0)}
        lend = type("ndarray", (Interfaced,), methods)
        streams = SimpleNamespace(get_current_stream=lambda ordinal: current)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=lend, cuda=streams))

    @contextmanager
    def using(stream):
        current.cuda_stream = current.ptr = stream
        yield
        current.cuda_stream = current.ptr = 0

    @contextmanager
    def capture():
        stream = driver.create_stream()
        with using(stream):
            yield driver.begin_capture(stream)
            driver.end_capture(stream)

    return SimpleNamespace(driver=driver, lend=lend, using=using, capture=capture, current=current)


def test_a_launch_on_a_librarys_arrays_is_captured_with_no_warm_up(library):
    driver = library.driver
    array = on_gpu(driver, [1, 2, 3])
    with library.capture() as graph:
        double.forall(3)(library.lend(array), library.lend(array))
    cb.client("cuda").sync()
    assert array.tolist() == [1, 2, 3]
    for _ in range(3):
        driver.replay(graph, LEGACY)
    driver.finish(LEGACY)
    assert array.tolist() == [8, 16, 24]


def test_a_captured_reduction_keeps_its_memory_and_code_until_the_graph_is_destroyed(library):
    driver, client = library.driver, cb.client("cuda")
    array = on_gpu(driver, np.ones(1 << 17))
    x = cb.asarray(library.lend(array))
    warm_up = driver.create_stream()
    with library.using(warm_up):
        cb.sum(x).__dlpack__(stream=warm_up)
    driver.finish(warm_up)
    with library.capture() as graph:
        total = cb.sum(x)
        total.__dlpack__(stream=library.current.ptr)
    assert len(driver.graphs[graph].work) > 1, "a later pass has only Cubelet's own arrays"
    array[:] = 3
    driver.replay(graph, LEGACY)
    assert total.item() == 3 << 17
    del total
    client.memory_cleanup()
    driver.replay(graph, LEGACY)
    client.sync()
    assert client.memory_usage().allocations >= 2
    driver.destroy_graph(graph)
    client.sync()
    assert client.memory_usage().allocations == 0


def test_a_graph_never_gets_a_block_that_earlier_work_is_still_using(library):
    driver, kept = library.driver, cb.empty(2, cb.i32, device="cuda")
    double.forall(2)(cb.asarray(np.int32([1, 2]), device="cuda"), kept)
    with library.capture() as graph:
        cb.full(2, 50, cb.i32, device="cuda")
    elsewhere = driver.create_stream()
    driver.replay(graph, elsewhere)
    driver.finish(elsewhere)
    assert kept.numpy().tolist() == [2, 4]


def test_each_replays_fault_is_raised_and_a_dropped_kernel_stays_loaded(library):
    @cb.kernel
    def brief(x, at):
        x[at[0]] = 1

    driver, client = library.driver, cb.client("cuda")
    at = on_gpu(driver, [0])
    with library.capture() as graph:
        brief.forall(1)(cb.empty(4, cb.i32, device="cuda"), library.lend(at))
    del brief
    gc.collect()
    client.memory_cleanup()
    cb.zeros(1, device="cuda").numpy()
    for at[0] in (7, 9):
        driver.replay(graph, LEGACY)
        with pytest.raises(cb.KernelIndexError, match=rf"(?s)'brief'.*index {at[0]} "):
            client.sync()
        client.sync()


def test_what_needs_the_host_is_refused_and_the_capture_goes_on(library):
    @cb.kernel
    def talk(x):
        print(x[0])

    x = cb.asarray(np.int32([1, 2]), device="cuda")
    refused = [
        x.numpy,
        x.client.sync,
        lambda: cb.asarray(np.ones(2), device="cuda"),
        lambda: talk.forall(1)(x),
        lambda: x.client.server.timed(lambda: None),
    ]
    with library.capture() as graph:
        for attempt in refused:
            with pytest.raises(cb.DeviceError, match="while a CUDA graph is being captured"):
                attempt()
        double.forall(2)(x, x)
    library.driver.replay(graph, LEGACY)
    assert x.numpy().tolist() == [2, 4]


def test_work_stays_in_order_as_the_current_stream_changes(library):
    driver, x = library.driver, cb.asarray(np.int32([1]), device="cuda")
    for stream in (driver.create_stream(), driver.create_stream(), 0, driver.create_stream()):
        with library.using(stream):
            double.forall(1)(x, x)
        if stream:
            driver.destroy_stream(stream)
    assert x.item() == 16


def test_a_result_dropped_on_the_current_stream_is_reused_with_no_wait(library):
    driver, seen = library.driver, []
    stream = driver.create_stream()
    with library.using(stream):
        result = cb.full(1, 5, cb.i32, device="cuda")
        result.__dlpack__(stream=stream)
        element = driver.allocations[result._view.memory.handle][2][256:260].view(np.int32)
        driver.enqueue(stream, lambda: seen.extend(element))
        del result
        reused = cb.empty(1, cb.i32, device="cuda")
    reused[...] = 6
    assert not seen
    assert (reused.item(), element[0], seen) == (6, 6, [5])


def test_a_capture_that_only_an_array_interface_names_takes_a_whole_reduction(emulate):
    driver = emulate()
    array, stream = on_gpu(driver, np.ones(1 << 17)), driver.create_stream()
    graph = driver.begin_capture(stream)
    total = cb.sum(Interfaced(array, stream))
    driver.end_capture(stream)
    array[:] = 2
    driver.replay(graph, stream)
    driver.finish(stream)
    assert total.item() == 2 << 17


def test_our_graph_is_one_launch_a_run_and_reports_to_the_thread_that_runs_it(emulate):
    driver, client = emulate(), cb.client("cuda")
    x = cb.asarray(np.int32([1, 2, 3, 9]), device="cuda")
    at, found = cb.zeros(1, cb.i32, device="cuda"), cb.zeros(1, cb.i32, device="cuda")
    step = lambda: gather.forall(1)(x, at, found), lambda: shift.forall(1)(found, at, 0)
    run = client.server.graph(launches_of(client, *step))
    driver.calls.clear()
    run(3)
    assert (driver.calls.count("cuGraphLaunch"), driver.calls.count("cuLaunchKernel")) == (3, 0)
    assert at.item() == 3
    with ThreadPoolExecutor(1) as worker:
        worker.submit(run, 2).result()
        client.sync()
        assert "index 9" in str(worker.submit(client.sync).exception())


def test_our_graph_keeps_a_lent_array_and_can_be_captured_in_anothers(library):
    driver, client = library.driver, cb.client("cuda")
    array = on_gpu(driver, [1])
    x = cb.asarray(library.lend(array))
    run = client.server.graph(launches_of(client, partial(double.forall(1), x, x)))
    with library.capture() as graph:
        run(2)
    driver.replay(graph, LEGACY)
    run(1)
    alive = weakref.ref(x._view.memory.owner.keeps)
    del run, x
    assert alive() is not None
    client.sync()
    assert array.tolist() == [8]


def test_our_graph_splits_a_grid_past_the_drivers_limit(emulate):
    @cb.kernel(address_type=64)
    def count(out):
        out[cb.CUBE_POS] += cb.CUBE_POS

    emulate(Gpu(max_grid_x=4))
    out = cb.zeros(10, cb.i32, device="cuda")
    out.client.server.graph(launches_of(out.client, lambda: count[10, 1](out)))(2)
    assert out.numpy().tolist() == list(range(0, 20, 2))
