"""Explicit atomics stay atomic on memory that another process maps."""

import mmap
import subprocess

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.contract.watchers import Watcher, watching
from tests.runtime.test_dispatchers import is_dispatched, warm
from tests.support import script_command


def counter():
    @cb.kernel
    def count(total, other):
        cb.atomic_add(total, 0, 1)
        other[0] += 1

    return count.forall(3)


def runs_shared_code(launch, *args):
    class Spy(Watcher):
        def launching(self, client, kernel, *rest):
            self.heading = str(kernel.definition).splitlines()[1]

    with watching(spy := Spy()):
        launch(*args)
    return "shared" in spy.heading.split()


def mapped():
    return np.frombuffer(mmap.mmap(-1, 8), np.int32)


def test_only_an_array_that_may_be_mapped_gets_the_code_for_shared_memory(tmp_path):
    launch, own = counter(), np.zeros((2, 2), np.int32)
    on_disk = np.memmap(tmp_path / "total", np.int32, "w+", shape=2)
    for private in (own[1], own.T[0][::-1].copy(), cb.asarray(own)[1], cb.zeros(2, cb.i32)):
        assert not runs_shared_code(launch, private, mapped())
    for shared in (mapped(), on_disk, np.asarray(on_disk)[:], cb.asarray(on_disk)):
        assert runs_shared_code(launch, shared, own[0])


@pytest.mark.parametrize("convert", [np.asarray, cb.asarray])
def test_a_dispatcher_for_private_memory_does_not_take_a_mapping(convert):
    launch, other = counter(), np.zeros(2, np.int32)
    warm(launch, convert(np.zeros(2, np.int32)), other)
    assert not is_dispatched(launch, convert(mapped()), other)
    warm(launch, convert(mapped()), other)


def test_a_tensor_is_private_only_in_pytorchs_own_memory():
    torch = pytest.importorskip("torch")
    launch, other, tensor = counter(), np.zeros(2, np.int32), torch.zeros(2, dtype=torch.int32)
    assert not runs_shared_code(launch, tensor, other)
    assert runs_shared_code(launch, torch.from_numpy(mapped()), other)
    launch = counter()
    warm(launch, tensor, other)
    assert not is_dispatched(launch, tensor.share_memory_(), other)
    assert runs_shared_code(launch, tensor, other)


def test_two_processes_lose_no_add_to_one_file(tmp_path):
    source = """
        import sys
        import time
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def count(totals, keys):
            cb.atomic_add(totals, keys[cb.ABSOLUTE_POS], 1)

        file = np.memmap(sys.argv[1], np.int32, "r+")
        totals, ready, keys = file[:4], file[4:], np.arange(100_000, dtype=np.int32) % 4
        count.forall(len(keys))(totals, keys)
        ready[int(sys.argv[2])], deadline = 1, time.monotonic() + 100
        while not ready.all() and time.monotonic() < deadline:
            time.sleep(0.001)
        for _ in range(99):
            count.forall(len(keys))(totals, keys)
    """
    path = tmp_path / "totals"
    path.write_bytes(bytes(24))
    command = [*script_command(source, tmp_path), str(path)]
    processes = [subprocess.Popen([*command, number]) for number in "01"]
    assert [process.wait(timeout=200) for process in processes] == [0, 0]
    assert np.fromfile(path, np.int32)[:4].tolist() == [5_000_000] * 4
