"""Windows will not replace or delete an open file. Elsewhere these tests impose that rule."""

import errno
import os
import sys
import time
from contextlib import ExitStack

import pytest

from cubelet.cli import main
from cubelet.runtime.cache import disk
from cubelet.runtime.contract.compiler import CompiledKernel
from cubelet.tune import store


@pytest.fixture
def readers(tmp_path, monkeypatch):
    """`readers.open(path)` keeps a file open until `readers.close()`. No pause takes any time."""
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    files = []

    def refusing(change):
        def guarded(*paths):
            if any(file.name == str(paths[-1]) and not file.closed for file in files):
                raise PermissionError(errno.EACCES, "the file is in use", str(paths[-1]))
            change(*paths)

        return guarded

    with ExitStack() as stack, monkeypatch.context() as patch:
        if sys.platform != "win32":
            patch.setattr(os, "replace", refusing(os.replace))
            patch.setattr(os, "unlink", refusing(os.unlink))
        stack.open = lambda path: files.append(stack.enter_context(path.open("rb")))
        yield stack


def result(kernels):
    return store.Result({"function": "f"}, kernels, [store.Outcome({}, 1.0)])


def keep(name):
    before = set(disk.directory().glob("*/*"))
    disk.build_cached((name,), lambda: CompiledKernel("", bytes(1000)))
    (path,) = set(disk.directory().glob("*/*")) - before
    return path


def test_a_tuning_is_stored_once_a_reader_has_finished(readers, monkeypatch):
    store.save(result("old"))
    readers.open(*store.directory().iterdir())
    monkeypatch.setattr(time, "sleep", lambda seconds: readers.close())
    store.save(result("new"))
    assert [found.kernels for found in store.everything()] == ["old", "new"]


def test_a_reader_that_never_finishes_leaves_the_store_as_it_was(readers):
    store.save(result("old"))
    (path,) = store.directory().iterdir()
    readers.open(path)
    with pytest.raises(PermissionError):
        store.save(result("new"))
    assert list(store.directory().iterdir()) == [path] and store.everything() == [result("old")]


def test_eviction_passes_over_an_open_entry(readers, monkeypatch):
    monkeypatch.setattr(disk, "SHARDS", 1)
    monkeypatch.setattr(disk, "SIZE_CAP", 2500)
    oldest, _ = keep("oldest"), keep("older")
    os.utime(oldest, (10**9, 10**9))
    readers.open(oldest)
    newest = keep("newest")
    assert set(disk.directory().glob("*/*")) == {oldest, newest}


def test_clearing_removes_all_but_an_open_entry_and_names_it(readers, capsys):
    for name in "abc":
        keep(name)
    first = next(disk.directory().glob("*/*"))
    readers.open(first)
    with pytest.raises(SystemExit, match="1"):
        main(["cache", "clear"])
    printed = capsys.readouterr()
    assert "removed 2 files" in printed.out and first.name in printed.err
    assert list(disk.directory().glob("*/*")) == [first]
