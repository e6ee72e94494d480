"""Memory stays flat in a long process, and what cannot fit is refused before it is taken."""

import sys
import textwrap

import pytest

from tests.support import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

PRELUDE = """
import gc, resource, sys, warnings
import numpy as np
import cubelet as cb

def measure(field):
    gc.collect()
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()

def resident_kib():
    return measure(1) >> 10
"""


def output_of(body, *args, **kwargs):
    return run_script(PRELUDE + textwrap.dedent(body), *args, **kwargs)


def test_memory_is_flat_over_100_000_launches():
    body = """
        @cb.kernel
        def add(x, step):
            x[cb.ABSOLUTE_POS] += step

        def launches(count):
            x = np.zeros(300_000, np.int32)
            for turn in range(count):
                add.forall(8)(np.zeros(8, np.int32), turn)
                if turn % 10 == 0:
                    add.forall(2)(cb.vectorized(cb.zeros(8, cb.i32), 4), 1)
                if turn % 100 == 0:
                    add.forall(x.size)(x, 1)
                    try:
                        add.forall(9)(x[:8], 0)
                    except cb.KernelIndexError:
                        pass
            assert (x == count // 100).all()
            return resident_kib()

        before = launches(12_000)
        print(launches(100_000) - before)
    """
    assert int(output_of(body)) < 512


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.slow
def test_memory_is_bounded_while_2000_kernels_each_load_the_same_cached_code(keep):
    """With `keep` the kernels stay alive, and only the limit on loaded code frees any."""
    body = """
        from cubelet.runtime.cache import loaded as memory_cache

        kept, used, x = [], [], np.zeros(1, np.int64)

        def fresh():
            @cb.kernel
            def bump(x):
                x[0] += 1
            return bump

        def kernels(count):
            for _ in range(count):
                bump = kept.pop() if kept else fresh()
                bump[1, 1](x)
                bump[1, 1](x)
                if sys.argv[1] == "True":
                    used.append(bump)
            return resident_kib()

        if sys.argv[1] == "True":
            memory_cache.CAPACITY = 64
            kept = [fresh() for _ in range(2000)]
        before, after = kernels(500), kernels(1500)
        info = cb.cache_info()
        print(x[0], info.compiles + info.disk_hits, after - before)
    """
    launches, loads, kib = map(int, output_of(body, keep).split())
    assert (launches, loads) == (4000, 2000)
    assert kib < 6 * 1500  # Keeping one kernel loaded takes over 20 KiB.


@pytest.mark.slow
def test_150_distinct_kernels_leave_under_25_kib_each_once_compiled_and_dropped():
    """Part of that is the linker's, which is replaced now and then, so the growth levels off."""
    body = """
        def kernels(numbers):
            x = np.zeros(1, np.int64)
            for number in numbers:
                @cb.kernel
                def store(x):
                    x[0] = number
                store[1, 1](x)
                assert x[0] == number
                gc.collect(1)
            return resident_kib()

        before = kernels(range(7000, 7030))
        print(kernels(range(7030, 7180)) - before, cb.cache_info().compiles)
    """
    kib, compiles = map(int, output_of(body).split())
    assert compiles == 180
    assert kib < 25 * 150


def test_limits_are_refused_under_a_memory_cap():
    body = """
        @cb.kernel
        def share(out, size: cb.Comptime[int]):
            tile = cb.shared(cb.f32, size)
            tile[cb.UNIT_POS] = 1
            out[0] = tile[cb.UNIT_POS]

        @cb.kernel
        def hoard(out, size: cb.Comptime[int]):
            mine = cb.local(cb.f32, size)
            for k in range(size):
                mine[k] = k
            cb.sync_cube()
            out[0] = mine[cb.UNIT_POS]

        @cb.kernel
        def unrolled(out):
            for k in cb.unroll(range(10**12)):
                out[0] += k

        @cb.func
        def deeper(value):
            return deeper(value + 1)

        @cb.kernel
        def recursive(out):
            out[0] = deeper(out[0])

        @cb.kernel
        def ignore(out, nested):
            out[0] = 1

        @cb.kernel
        def branching(out):
            if out[0] == 0: out[0] = 1
            MORE_BRANCHES

        def refuses(error, words, action, *args):
            try:
                action(*args)
            except error as refusal:
                assert words in str(refusal).replace(",", ""), refusal
            else:
                raise AssertionError(f"nothing refused {words}")

        out, nested = np.zeros(1, np.float32), ()
        for _ in range(10_000):
            nested = (nested,)
        limits = cb.client("cpu").properties
        hoard[0, 1024](out, limits.max_local_memory // 4)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        resource.setrlimit(resource.RLIMIT_AS, (measure(0) + (40 << 20),) * 2)

        refuses(cb.LaunchError, str(limits.max_shared_memory), share[1, 1], out, 1 << 40)
        refuses(cb.LaunchError, str(limits.max_local_memory), hoard[1, 1], out, 1 << 40)
        refuses(cb.LaunchError, "1024", share[1, 1 << 30], out, 8)
        refuses(cb.LaunchError, "limit", ignore.forall(1 << 70), out, None)
        refuses(cb.LaunchError, "max_cube_count", ignore[(1, 1 << 31), 1], out, None)
        refuses(cb.KernelCompileError, "65536", unrolled[1, 1], out)
        refuses(cb.KernelCompileError, "64", recursive[1, 1], out)
        refuses(cb.KernelCompileError, "64", branching[1, 1], out)
        refuses(cb.KernelCompileError, "64", ignore[1, 1], out, nested)
        refuses(cb.OutOfMemoryError, str(1 << 42), cb.empty, 1 << 40)
        refuses(cb.OutOfMemoryError, "hoard", hoard[1, 1024], out, limits.max_local_memory // 4)
        refuses(ValueError, "negative", ignore.forall, -1)
        refuses(ValueError, "negative", cb.empty, -1)
        ignore[1, 1](out, None)
        print(out[0])
    """
    branches = f"\n{' ' * 12}".join(f"elif out[0] == {k}: out[0] = 0" for k in range(1, 70))
    assert output_of(body.replace("MORE_BRANCHES", branches)) == "1.0\n"
