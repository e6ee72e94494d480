"""Compiled code is reused when it is the same, and never when it is not."""

import errno
import logging
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.cache import disk as disk_cache
from cubelet.runtime.cache import loaded as memory_cache
from tests.support import run, run_script, script_command

SCRIPT = """
    import os, sys
    import numpy as np
    import cubelet as cb
    from helpers import number

    @cb.kernel
    def write(out, tags: cb.Comptime[frozenset]):
        out[0] = number() + len(tags)

    if "die" in sys.argv:
        from pathlib import Path

        def half_then_die(path, content, write_bytes=Path.write_bytes):
            write_bytes(path, content[: len(content) // 2])
            os.kill(os.getpid(), 9)

        Path.write_bytes = half_then_die

    out = np.zeros(1, np.int32)
    write.forall(1)(out, frozenset("abcdefghij"))
    print(out[0] - 10, cb.cache_info().compiles, cb.cache_info().disk_hits)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write_helper(tmp_path, 3)
    return tmp_path / "cache"


def write_helper(directory, number):
    source = f"import cubelet as cb\n\n@cb.func\ndef number():\n    return {number}\n"
    (directory / "helpers.py").write_text(source)


def entries(cache):
    return sorted(cache.glob("kernels/*/*"))


def writing(first, second=0):
    @cb.kernel
    def write(out):
        out[0], out[1] = first, second

    return write


def compiles(number):
    """Launch a new kernel object, which only the disk can know, and say whether it compiled."""
    out, before = np.zeros(2, np.int32), cb.cache_info().compiles
    writing(number).forall(1)(out)
    assert out[0] == number
    return cb.cache_info().compiles > before


def test_a_new_process_compiles_only_what_was_edited(cache, tmp_path):
    assert run_script(SCRIPT, directory=tmp_path, env={"PYTHONHASHSEED": 1}) == "3 1 0\n"
    assert run_script(SCRIPT, directory=tmp_path, env={"PYTHONHASHSEED": 2}) == "3 0 1\n"
    write_helper(tmp_path, 4)
    assert run_script(SCRIPT, directory=tmp_path) == "4 1 0\n"


def test_racing_processes_are_right_and_halved_entries_are_rebuilt(cache, tmp_path):
    command = script_command(SCRIPT, tmp_path)
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert [racer.communicate(timeout=200)[0][:2] for racer in racers] == ["3 "] * 4
    sizes = [entry.stat().st_size for entry in entries(cache)]
    for entry, size in zip(entries(cache), sizes, strict=True):
        os.truncate(entry, size // 2)
    assert run_script(SCRIPT, directory=tmp_path) == "3 1 0\n"
    assert [entry.stat().st_size for entry in entries(cache)] == sizes


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_writer_killed_in_the_middle_of_an_entry_harms_nobody(cache, tmp_path):
    assert subprocess.run([*script_command(SCRIPT, tmp_path), "die"]).returncode == -signal.SIGKILL
    assert [entry.suffix for entry in entries(cache)] == [".tmp"]
    assert run_script(SCRIPT, directory=tmp_path) == "3 1 0\n"


def test_closures_of_one_factory_each_write_their_own(device):
    for pair in ((7, 8), (9, 10), (7, 8)):
        assert tuple(run(device, writing(*pair).forall(1), np.zeros(2, np.int32))) == pair


def test_a_flipped_bit_or_a_swapped_entry_is_a_miss(cache):
    compiles(0)
    known = set(entries(cache))
    assert compiles(1) and compiles(2) and not compiles(1)
    first, second = set(entries(cache)) - known
    content = first.read_bytes()
    first.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    second.write_bytes(content)
    assert compiles(1) and compiles(2) and not compiles(2)


def test_a_cache_that_cannot_be_made_costs_only_time(cache, caplog):
    cache.write_text("a file is in the way")
    with caplog.at_level(logging.INFO, "cubelet"):
        assert compiles(1) and compiles(1)
    assert "cannot keep compiled code on disk" in caplog.text


def test_a_full_disk_costs_only_time_and_is_left_as_it_was(cache, monkeypatch):
    def fill_up(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert compiles(1) and compiles(1)
    assert not entries(cache)


def test_the_entry_used_least_lately_goes_at_the_size_cap(cache, monkeypatch):
    compiles(0)
    for entry in entries(cache):
        entry.unlink()
    monkeypatch.setattr(disk_cache, "SHARDS", 1)
    assert compiles(1) and compiles(2)
    monkeypatch.setattr(disk_cache, "SIZE_CAP", int(2.5 * entries(cache)[0].stat().st_size))
    for entry in entries(cache):
        os.utime(entry, (0, 0))
    assert not compiles(1) and compiles(3)
    assert not compiles(1) and compiles(2)


def test_loaded_kernels_are_bounded_and_those_in_use_stay(monkeypatch):
    @cb.kernel
    def tagged(tag: cb.Comptime[int], out):
        out[0] = tag

    monkeypatch.setattr(memory_cache, "CAPACITY", 8)
    monkeypatch.setattr(memory_cache, "_queue", type(memory_cache._queue)())
    out, before = cb.empty(1, device="sim"), cb.cache_info().compiles
    for tag in [*range(1, 31), 1]:
        for launched in (0, 0, tag):
            tagged.forall(1)(launched, out)
            assert out.item() == launched
    assert cb.cache_info().compiles - before == 32


def test_the_logger_says_what_was_compiled_and_why(cache, caplog):
    number = 1

    @cb.kernel
    def write(out):
        out[0] = number

    with caplog.at_level(logging.INFO, "cubelet"):
        write.forall(1)(np.zeros(1))
        write.forall(1)(np.zeros(1))
        write.forall(1)(np.zeros(1, np.int32))
        number = 2
        write.forall(1)(np.zeros(1))
        write.forall(1)(cb.asarray([0.0], device=cb.client(shared=False)))
    first, retyped, rebound, apart = caplog.messages
    assert first.startswith("write for cpu: compiled in") and "first launch" in first
    assert "argument 1" in retyped and "closure value" in rebound
    assert "read from the disk cache" in apart
