"""Memory, batches, grids and errors on a WebGPU device."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from tests.support import run_script


@cb.kernel
def bump(x, amount):
    x[cb.ABSOLUTE_POS] += amount


@cb.kernel
def count_cubes(out):
    cb.atomic_add(out, 0, 1)
    cb.atomic_max(out, 1, cb.CUBE_POS_X)
    cb.atomic_max(out, 2, cb.CUBE_POS_Y)
    cb.atomic_max(out, 3, cb.CUBE_COUNT_X)


def zeros(client, length=4):
    return cb.asarray(np.zeros(length, np.int32), device=client)


def test_batched_launches_keep_their_own_scalars_and_their_order(client):
    x = zeros(client)
    for amount in range(1000):
        bump.forall(4)(x, amount)
        if amount == 300:
            x[:2] = np.int32([0, 1])
    later = sum(range(301, 1000))
    assert x.numpy().tolist() == [later, later + 1, 499500, 499500]


def test_reads_and_writes_start_and_end_at_any_byte(client):
    x, expected = cb.asarray(np.zeros(16, np.uint8), device=client), np.zeros(16, np.uint8)
    rng = np.random.default_rng(0)
    for start in range(5):
        for stop in range(start + 1, start + 10):
            x[start:stop] = expected[start:stop] = rng.integers(0, 256, stop - start, np.uint8)
            np.testing.assert_array_equal(x.numpy(), expected)
            np.testing.assert_array_equal(x[start:stop].numpy(), expected[start:stop])


def test_a_sparse_view_is_packed_on_the_device_before_it_is_read(client):
    host = np.arange(1 << 18, dtype=np.int32).reshape(512, 512)
    x = cb.asarray(host, device=client)
    for view, expected, direct in ((x.T, host.T, True), (x[::-1, 7], host[::-1, 7], False)):
        assert client.runtime.can_read_tensor(view.shape, view.strides) is direct
        np.testing.assert_array_equal(view.numpy(), expected)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("count", [(65_537, 1, 1), (3, 5, 2), (4, 0, 4)])
def test_a_long_grid_is_folded_unseen(client, count, on_device):
    out, (x, y, z) = zeros(client), count
    given = cb.asarray(np.uint32([9] * 13 + [*count]), device=client)[13:] if on_device else count
    count_cubes[given, 1](out)
    assert out.numpy().tolist() == ([x * y * z, x - 1, y - 1, x] if y else [0] * 4)


@pytest.mark.parametrize(
    ("count", "message"),
    [((2, 65_536, 1), "max_cube_count"), ((65_535, 65_535, 2), "address type")],
)
def test_a_count_on_the_device_that_is_too_large_is_an_error(client, count, message):
    out = zeros(client)
    count_cubes[cb.asarray(np.uint32(count), device=client), 1](out)
    with pytest.raises(cb.LaunchError, match=message):
        client.sync()
    assert not out.numpy().any()


def test_an_array_past_the_binding_limit_is_refused_but_its_parts_are_not(client):
    limit = client.properties.max_buffer_size
    if limit > 256 << 20:
        pytest.skip("the adapter lacks a binding limit that is cheap to pass")
    x = cb.empty(limit // 4 + 8, cb.i32, device=client)
    with pytest.raises(cb.LaunchError, match=f"allows {limit}"):
        bump.forall(1)(x, 1)
    x[-5:] = np.arange(5, dtype=np.int32)
    bump.forall(3)(x[-3:], 10)
    assert x[-5:].numpy().tolist() == [0, 1, 12, 13, 14]
    del x
    client.memory_cleanup()


def test_too_many_arrays_are_refused_with_the_limit(client):
    @cb.kernel
    def first(arrays):
        arrays[0][0] = 1

    most = client.server._limits["max-storage-buffers-per-shader-stage"] - 1
    if most > 100:
        pytest.skip("the adapter lacks a limit on arrays that is cheap to pass")
    with pytest.raises(cb.LaunchError, match=f"takes {most + 1} arrays.* allows {most}"):
        first.forall(1)((zeros(client),) * (most + 1))


def test_memory_may_be_given_back_while_a_batch_uses_it(client):
    kept, dropped = zeros(client), zeros(client, 1000)
    bump.forall(4)(dropped, 1)
    bump.forall(4)(kept, 2)
    del dropped
    client.memory_cleanup()
    usage = client.memory_usage()
    assert usage.bytes_reserved == usage.bytes_in_use
    assert kept.numpy().tolist() == [2] * 4


def test_memory_that_was_dropped_in_a_cycle_can_be_lent_again(client):
    gc.collect()
    client.memory_cleanup()
    cycle = [zeros(client, 3000)]
    cycle.append(cycle)
    buffer = cycle[0]._view.memory.handle
    del cycle
    gc.collect()
    x = zeros(client, 3000)
    assert x._view.memory.handle is buffer
    bump.forall(3000)(x, 1)
    assert x.numpy().sum() == 3000


def test_an_impossible_allocation_leaves_the_client_usable(client):
    with pytest.raises(cb.OutOfMemoryError, match="wgpu allows"):
        cb.empty(1 << 50, cb.u8, device=client)
    assert not zeros(client).numpy().any()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads and limits the address space")
def test_a_driver_that_runs_out_of_memory_says_so_and_goes_on(client):
    if "software" not in client.name:
        pytest.skip("only a software adapter takes its memory from the process")
    output = run_script("""
        import resource
        import numpy as np
        import cubelet as cb

        x = cb.asarray(np.int32([1, 2]), device="wgpu")
        x.numpy()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (512 << 20),) * 2)
        try:
            cb.empty(1 << 30, cb.u8, device="wgpu")
        except cb.OutOfMemoryError as error:
            print(error)
        print(x.numpy())
    """)
    assert output == "the wgpu device is out of memory\n[1 2]\n"


def test_shared_memory_that_passes_the_limit_only_with_padding_is_refused(client):
    limit = client.properties.max_shared_memory

    @cb.kernel
    def two_arrays(out):
        first, second = cb.shared(cb.u8, limit - 1), cb.shared(cb.u8, 1)
        first[out[0]], second[out[0]] = 1, 2
        cb.sync_cube()
        out[1] = first[0] + second[0]

    with pytest.raises(cb.LaunchError, match=f"{limit + 4} bytes .* padding .* allows {limit}"):
        two_arrays[1, 1](zeros(client))


def test_many_rounds_take_no_more_memory_than_a_few(client):
    pytest.importorskip("resource")
    output = run_script("""
        import resource
        import cubelet as cb

        @cb.kernel
        def mark(x):
            x[cb.ABSOLUTE_POS] = 1

        client = cb.client("wgpu")
        for rounds in (100, 2000, 10_000):
            for k in range(rounds):
                mark.forall(64)(cb.empty(1000 * (1 + k % 10), cb.i32, device=client))
            client.sync()
            usage = resource.getrusage(resource.RUSAGE_SELF)
            print(client.memory_usage().bytes_reserved, usage.ru_maxrss)
    """)
    few, _, many = (list(map(int, line.split())) for line in output.splitlines())
    assert many[0] == few[0]
    assert many[1] < 1.05 * few[1]


def test_the_first_fault_in_a_batch_is_raised_once_with_its_kernel(client):
    x = zeros(client)
    count_cubes[1, 1](x)
    bump.forall(5)(x, 1)
    count_cubes[1, 1](x[:1])
    with pytest.raises(cb.KernelIndexError, match=r"(?s)'bump'.*index 4 .* shape \(4,\)"):
        x.numpy()
    assert x.numpy().tolist() == [3, 1, 1, 2]


def test_a_fault_reaches_only_its_thread_or_one_that_reads_what_it_spoilt(client):
    x = zeros(client)
    with ThreadPoolExecutor(1) as worker:
        worker.submit(bump.forall(5), x, 1).result()
        assert not zeros(client).numpy().any()
        assert isinstance(worker.submit(client.sync).exception(), cb.KernelIndexError)
        worker.submit(bump.forall(5), x, 1).result()
        with pytest.raises(cb.KernelIndexError):
            x.numpy()


def test_the_fault_of_a_thread_that_has_ended_is_not_lost(client):
    thread = threading.Thread(target=bump.forall(5), args=(zeros(client), 1))
    thread.start()
    thread.join()
    with pytest.raises(cb.KernelIndexError):
        client.sync()


def test_threads_share_a_client(client):
    def work(amount):
        x = zeros(client)
        for _ in range(150):
            bump.forall(4)(x, amount)
        return x.numpy().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[150 * k] * 4 for k in range(8)]


def test_a_lost_device_raises_and_gives_no_zeros(client):
    own = cb.client(client, shared=False)
    x = zeros(own)
    bump.forall(4)(x, 1)
    own.server._device.destroy()
    for use in (x.numpy, own.sync, lambda: zeros(own, 5000), lambda: count_cubes[1, 1](x)):
        with pytest.raises(cb.DeviceError, match="lost"):
            use()
    assert not zeros(client).numpy().any()
