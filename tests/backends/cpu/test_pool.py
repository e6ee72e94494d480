"""The thread pool: every cube runs once, on as many threads as are allowed."""

import sys
import threading

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.threads import thread_count, usable_cores
from tests.support import run_script


@pytest.fixture(params=[1, 2, 7])
def threads(request):
    cb.set_num_threads(request.param)
    yield request.param
    cb.set_num_threads(None)


@cb.kernel
def count_visits(visits, times):
    for _ in range(times):
        cb.atomic_add(visits, (cb.CUBE_POS_Z, cb.CUBE_POS_Y, cb.CUBE_POS_X), 1)


@cb.kernel
def gather(x, where, out):
    out[cb.ABSOLUTE_POS] = x[where[cb.ABSOLUTE_POS]]


@pytest.mark.parametrize("count", [(1, 1, 1), (2, 1, 1), (3, 1, 2), (101, 7, 3), (200_003, 1, 1)])
def test_every_cube_runs_once(threads, count):
    visits = np.zeros(count[::-1], np.int32)
    for _ in range(20):
        count_visits[count, 1](visits, 1)
    assert (visits == 20).all()


def test_the_first_fault_is_reported_whatever_the_threads(threads):
    x, out = np.zeros(4, np.float32), np.zeros(1 << 20, np.float32)
    where = np.zeros(out.size, np.int32)
    where[400_000:] = np.arange(400_000, out.size)
    for _ in range(5):
        with pytest.raises(cb.KernelIndexError, match=r"index 400000 .* shape \(4,\)"):
            gather.forall(out.size)(x, where, out)


def test_a_fault_ends_a_launch_that_would_take_days(threads):
    @cb.kernel
    def fail_first(x):
        assert cb.CUBE_POS != 3, "cube three"
        cb.atomic_add(x, 0, 1)

    with pytest.raises(cb.KernelAssertionError, match="cube three"):
        fail_first[(1 << 30, 1 << 14), 1](np.zeros(1, np.int64))


def test_each_thread_has_its_own_scratch_of_several_mebibytes(threads):
    @cb.kernel
    def tally(out):
        mine = cb.local(cb.i32, 4096)
        for k in range(4096):
            mine[k] = cb.CUBE_POS
        cb.sync_cube()
        total = 0
        for k in range(4096):
            total += mine[k]
        out[cb.CUBE_POS, cb.UNIT_POS] = total

    out = np.zeros((14, 256), np.int64)
    tally[14, 256](out)
    assert (out == 4096 * np.arange(14)[:, None]).all()


def test_concurrent_callers_get_their_own_results_and_errors(threads):
    outcomes = {}

    def call(number):
        x = np.full(4, number, np.float32)
        where, out = np.full(100_000, 4 * (number % 2), np.int32), np.zeros(100_000, np.float32)
        seen = set()
        for _ in range(30):
            try:
                gather.forall(out.size)(x, where, out)
                seen.add(float(out.mean()))
            except cb.KernelIndexError:
                seen.add("error")
        outcomes[number] = seen

    callers = [threading.Thread(target=call, args=(number,)) for number in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert outcomes == {0: {0.0}, 1: {"error"}, 2: {2.0}, 3: {"error"}}


def test_python_runs_during_a_launch():
    @cb.kernel
    def wait_for_python(flags):
        cb.atomic_store(flags, 0, 1)
        turns = 0
        while cb.atomic_load(flags, 1) == 0 and turns < 10**10:
            turns += 1
        flags[2] = cb.atomic_load(flags, 1)

    flags = np.zeros(3, np.int32)
    caller = threading.Thread(target=wait_for_python[1, 1], args=(flags,))
    caller.start()
    while caller.is_alive() and not flags[0]:
        caller.join(0.001)
    flags[1] = 1
    caller.join()
    assert flags[2] == 1


@cb.kernel
def announce(half):
    print(cb.CUBE_POS, half)


def test_printed_lines_come_in_order(threads, capsys):
    announce[300, 1](np.float16(0.5))
    assert capsys.readouterr().out == "".join(f"{k} 0.5\n" for k in range(300))


def test_an_error_in_print_reaches_the_caller(monkeypatch):
    class Broken:
        def write(self, text):
            raise BrokenPipeError

    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        patch.setattr(sys, "stdout", Broken())
        announce[300, 1](np.float16(0.5))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_threads_start_when_needed_and_within_each_limit():
    pytest.importorskip("threadpoolctl")
    script = """
        import os
        import numpy as np
        import cubelet as cb
        from threadpoolctl import threadpool_limits

        @cb.kernel
        def double(x):
            x[cb.ABSOLUTE_POS] *= 2

        def workers_after(size):
            double.forall(size)(np.ones(size, np.float32))
            print(len(os.listdir("/proc/self/task")) - before)

        before = len(os.listdir("/proc/self/task"))
        with threadpool_limits(1):
            workers_after(1 << 23)
        workers_after(600)
        workers_after(1 << 23)
        cb.set_num_threads(5)
        workers_after(1 << 23)
    """
    environment = {"CUBELET_NUM_THREADS": 3, "OPENBLAS_NUM_THREADS": 1}
    assert run_script(script, env=environment).split() == ["0", "0", "2", "4"]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [("", "5", 5), ("", "6,2", 6), ("3", "5", 3), ("", "0", None), ("", "many", None)],
)
def test_openmps_limit_applies_unless_cubelets_is_set(ours, theirs, expected, monkeypatch):
    monkeypatch.setenv("CUBELET_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", theirs)
    assert thread_count() == (expected or usable_cores())


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 3),
        ("0::/elsewhere", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
    ],
)
def test_cores_follow_affinity_and_quota(groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(8)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == expected


def test_a_fault_stops_the_endless_loops_of_later_units(threads):
    @cb.kernel(lanes=1)
    def fail_or_spin(flag):
        assert cb.ABSOLUTE_POS > 0, "the first"
        while cb.atomic_load(flag, 0) == 0:
            pass

    with pytest.raises(cb.KernelAssertionError, match="the first"):
        fail_or_spin.forall(7)(np.zeros(1, np.int32))


@pytest.mark.parametrize("lanes", [1, 32])
def test_listening_for_signals_leaves_a_long_loops_values_alone(lanes):
    @cb.kernel(lanes=lanes)
    def count(x, turns):
        a, b, turn = x[cb.ABSOLUTE_POS], 2 * x[cb.ABSOLUTE_POS], 0
        while turn < turns:
            a, b, turn = b + 1, a + 1, turn + 1
        x[cb.ABSOLUTE_POS] = a + b

    x = np.arange(40.0)
    count.forall(40)(x, 300_000)
    np.testing.assert_array_equal(x, 3 * np.arange(40) + 600_000)


def test_a_launch_too_short_for_the_pool_can_still_poll_for_signals():
    """Each loop polls at least once, and the launch is estimated at a few microseconds."""
    script = """
        import math
        import numpy as np
        import cubelet as cb

        @cb.kernel(lanes=1)
        def nested(x):
            total = x[0]
            for _ in range(260):
                for k in range(110):
                    total = total * 3 + cb.u64(k)
            x[0] = total

        @cb.kernel(lanes=1)
        def common(a, b):
            a[cb.ABSOLUTE_POS] = math.gcd(a[cb.ABSOLUTE_POS], b[cb.ABSOLUTE_POS])

        x, a = np.ones(1, np.uint64), np.full(4000, 2**62 - 1)
        nested.forall(1)(x)
        common.forall(a.size)(a, np.full(a.size, 3**39))
        print(x[0], *set(a.tolist()))
    """
    total = 1
    for k in [*range(110)] * 260:
        total = (total * 3 + k) % 2**64
    assert run_script(script).split() == [str(total), "3"]
