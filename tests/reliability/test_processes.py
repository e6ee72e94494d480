"""Threads, forks, signals and exits, at the worst moments. A failure here is a crash or a hang."""

import os
import sys
import textwrap

import pytest

from tests.support import run_script

PRELUDE = """
import ctypes, os, signal, sys, threading, time, warnings
import numpy as np
import cubelet as cb

warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
cb.set_num_threads(3)

@cb.kernel
def square(x, out):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] ** 2

@cb.kernel
def churn(counter, turns):
    for _ in range(turns):
        cb.atomic_add(counter, 0, 1)

def check(size=500_000):
    x, out = np.arange(size), np.zeros(size, np.int64)
    square.forall(size)(x, out)
    assert (out == x * x).all()

def churn_for_days(counter):
    churn[(1 << 30, 1 << 10), 1](counter, 1000)

def when_busy(counter):
    while not counter[0]:
        time.sleep(0.001)

def press_ctrl_c(after):
    def press():
        after()
        if sys.platform == "win32":  # It goes to this console, which `run_script` made for us.
            ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
            os.kill(0, signal.CTRL_C_EVENT)
        else:
            os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press).start()

def check_in_child():
    child = os.fork()
    if not child:
        signal.alarm(60)
        try:
            check()
            check()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
"""
posix_only = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork and signals")


def script(body):
    return PRELUDE + textwrap.dedent(body)


def test_many_threads_make_their_first_call_at_once(tmp_path):
    body = """
        gate, passed = threading.Barrier(16), []
        sys.setswitchinterval(1e-5)

        def first_call():
            gate.wait()
            for _ in range(5):
                check(50_000)
            passed.append(True)

        threads = [threading.Thread(target=first_call) for _ in range(16)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(len(passed), cb.cache_info().compiles)
    """
    assert run_script(script(body), env={"CUBELET_CACHE_DIR": tmp_path}) == "16 1\n"


@posix_only
def test_a_child_launches_after_a_fork_from_any_thread():
    body = """
        from concurrent.futures import ThreadPoolExecutor

        for _ in range(3):
            check()
        check_in_child()
        ThreadPoolExecutor(1).submit(check_in_child).result()
        check()
        print("done")
    """
    assert run_script(script(body)) == "done\n"


@posix_only
def test_a_fork_while_another_thread_launches():
    body = """
        counter = np.zeros(1, np.int64)
        check()
        threading.Thread(target=churn_for_days, args=(counter,), daemon=True).start()
        when_busy(counter)
        for _ in range(3):
            check_in_child()
        print("done")
    """
    assert run_script(script(body)) == "done\n"


@posix_only
def test_a_fork_while_another_thread_compiles():
    body = """
        def compile_many():
            for number in range(8):
                @cb.kernel
                def fill(x):
                    x[0] = number
                fill[1, 1](np.zeros(1))

        thread = threading.Thread(target=compile_many)
        thread.start()
        for _ in range(6):
            check_in_child()
        thread.join()
        print("done")
    """
    assert run_script(script(body)) == "done\n"


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_long_launch(threads):
    body = """
        cb.set_num_threads(int(sys.argv[1]))
        counter = np.zeros(1, np.int64)
        press_ctrl_c(after=lambda: when_busy(counter))
        try:
            churn_for_days(counter)
        except KeyboardInterrupt:
            stopped_at = counter[0]
            check()
            print(counter[0] == stopped_at, stopped_at % 1000)
    """
    assert run_script(script(body), threads) == "True 0\n"


@pytest.mark.parametrize("endless", [0, 1])
def test_ctrl_c_stops_an_endless_loop_on_any_thread(endless):
    body = """
        @cb.kernel(lanes=1)
        def spin(counter, endless):
            cb.atomic_add(counter, 0, 1)
            while cb.atomic_load(counter, 0) < 2 or cb.ABSOLUTE_POS == endless:
                pass

        cb.set_num_threads(2)
        counter = np.zeros(1, np.int64)
        press_ctrl_c(after=lambda: when_busy(counter) or time.sleep(0.2))
        try:
            spin.forall(2)(counter, int(sys.argv[1]))
        except KeyboardInterrupt:
            check()
            print(counter[0])
    """
    assert run_script(script(body), endless) == "2\n"


@posix_only
def test_a_signal_handler_may_launch_and_let_the_launch_go_on():
    body = """
        check(1000)
        handled, counter = [], np.zeros(1, np.int64)
        churn[2, 1](counter, 0)
        signal.signal(signal.SIGALRM, lambda *_: handled.append(counter[0]) or check(100_000))
        cubes = 1000
        while not any(0 < seen < 1000 * cubes for seen in handled):
            cubes, counter[0], handled[:] = 2 * cubes, 0, []
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            churn[cubes, 1](counter, 1000)
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert counter[0] == 1000 * cubes
        print("done")
    """
    assert run_script(script(body)) == "done\n"


@pytest.mark.parametrize("launches", ["churn_for_days(counter)", "churn[64, 1](counter, 100)"])
def test_exit_while_the_pool_is_busy(launches):
    body = f"""
        counter = np.zeros(1, np.int64)

        def keep_busy():
            while True:
                {launches}

        threading.Thread(target=keep_busy, daemon=True).start()
        when_busy(counter)
        time.sleep(0.05)
        print("done")
    """
    assert run_script(script(body)) == "done\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_launch_completes_when_no_thread_can_start():
    body = """
        import resource

        x, out = np.arange(500_000), np.zeros(500_000, np.int64)
        cb.set_num_threads(1)
        for _ in range(5):
            square.forall(x.size)(x, out)
        cb.set_num_threads(3)
        out[:] = 0
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limits = resource.getrlimit(resource.RLIMIT_AS)
        too_little = used + (4 << 20), limits[1]  # A worker's stack is larger.
        resource.setrlimit(resource.RLIMIT_AS, too_little)
        if resource.getrlimit(resource.RLIMIT_AS) != too_little:
            print("ignored")
            sys.exit()
        before = os.listdir("/proc/self/task")
        for _ in range(2):
            square.forall(x.size)(x, out)
        after = os.listdir("/proc/self/task")
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(after == before, (out == x * x).all())
    """
    printed = run_script(script(body))
    if printed == "ignored\n":
        pytest.skip("qemu ignores limits on the address space")
    assert printed == "True True\n"
