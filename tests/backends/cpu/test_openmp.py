"""A launch that borrows PyTorch's threads does all that one on the pool's own would."""

import sys

import pytest

from tests.support import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux borrows threads")

SCRIPT = """
    import os, signal, threading, time
    import numpy as np
    import cubelet as cb
    from cubelet.backends.cpu import openmp
    from cubelet.backends.cpu.pool import shared_pool

    openmp.CONSTANTS.update(REST_TIME=0, SEARCH_INTERVAL=0)

    @cb.kernel
    def visit(visits, turns):
        for _ in range(turns):  # LLVM would turn integer additions into one product.
            cb.atomic_add(visits, cb.CUBE_POS, 1)

    def borrows(cubes=20_003, length=20_003, turns=2):
        team, visits = shared_pool()._team, np.zeros(length, np.float32)
        team.clock = openmp._NO_CLOCK  # The team is taken to be spinning, and names its clock.
        visit[cubes, 1](visits, turns)
        assert (visits == turns).all()
        return team.clock != openmp._NO_CLOCK

    def product_is_right():
        return (torch.ones(300, 300) @ torch.ones(300, 300)).add(1).eq(301).all()

    cb.set_num_threads(3)
    assert not borrows()
    import torch

    for theirs, ours in [(3, 3), (2, 5), (4, 2), (1, 2), (2, 1), (2, 2)]:
        torch.set_num_threads(theirs)
        cb.set_num_threads(ours)
        assert product_is_right() and borrows() == (min(theirs, ours) > 1)

    try:
        borrows(length=9000)
    except cb.KernelIndexError as error:
        print(error.message)

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        borrows(10**7, 10**7, 10**5)
    except KeyboardInterrupt:
        print("interrupted", borrows())

    other = threading.Thread(target=lambda: print("thread", borrows()))
    other.start()
    other.join()

    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        os._exit(borrows() or not product_is_right())
    print("child", os.waitpid(child, 0)[1], borrows() and bool(product_is_right()))
"""


def test_borrowed_threads_run_each_cube_once_and_survive_faults_signals_and_forks():
    pytest.importorskip("torch")
    assert run_script(SCRIPT).splitlines() == [
        "index 9000 is out of bounds for visits with shape (9000,)",
        "interrupted True",
        "thread False",
        "child 0 True",
    ]


def test_a_child_that_imports_cubelet_never_waits_for_its_parents_threads():
    pytest.importorskip("torch")
    script = """
        import os, signal
        import numpy as np
        import torch

        torch.set_num_threads(2)
        torch.ones(1 << 20).add(1)
        if not (child := os.fork()):
            signal.alarm(100)
            import cubelet as cb

            cb.set_num_threads(2)
            x = np.ones(1 << 22, np.int32)
            os._exit(any(cb.sum(x) != x.size for _ in range(50)))
        print(os.waitpid(child, 0)[1])
    """
    assert run_script(script).strip() == "0"
