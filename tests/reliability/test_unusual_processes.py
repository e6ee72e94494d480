"""Cubelet assumes nothing of its process that Python does not promise."""

import collections
import compileall
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import cubelet as cb
from tests.support import run_script


@pytest.mark.core
def test_a_kernel_prints_nothing_where_there_is_no_stdout(device, monkeypatch):
    @cb.kernel
    def show(x):
        print(x[0])
        x[0] = 1

    if device.runtime.prefix == "wgpu":
        pytest.skip("WebGPU has no print")
    x = cb.zeros(1, device=device)
    monkeypatch.setattr(sys, "stdout", None)
    show.forall(1)(x)
    assert x.item() == 1


@pytest.mark.parametrize("mapping", [dict, collections.UserDict])
def test_repeated_launches_follow_a_replaced_environ(mapping, monkeypatch):
    @cb.kernel
    def race(x):
        x[0] = cb.ABSOLUTE_POS

    def launch_often():
        for _ in range(5):
            race[1, 2](np.ones(1))
            assert cb.sum(np.ones(3)) == 3

    launch_often()
    for _ in range(2):
        monkeypatch.setattr(os, "environ", mapping(os.environ, CUBELET_DEVICE="sim"))
        with pytest.raises(cb.SanitizerError):
            race[1, 2](np.ones(1))
        del os.environ["CUBELET_DEVICE"]
        launch_often()
        os.environ["CUBELET_DEVICE"] = "sim"
        with pytest.raises(cb.SanitizerError):
            race[1, 2](np.ones(1))


def copy_of_the_package(folder):
    without = shutil.ignore_patterns("__pycache__")
    # Wine 8 lacks the function that `copy2` calls.
    source, copy = Path(cb.__file__).parent, shutil.copyfile
    return shutil.copytree(source, folder / "cubelet", ignore=without, copy_function=copy)


def test_cubelet_runs_from_a_zip_file_and_notices_a_new_one(tmp_path):
    copy_of_the_package(tmp_path / "app")
    archive = shutil.make_archive(str(tmp_path / "app"), "zip", tmp_path / "app")
    script = """
        import os, sys
        sys.path.insert(0, sys.argv[1])
        import numpy as np, cubelet as cb
        from cubelet.runtime.cache.disk import source_version

        totals = {int(cb.sum(np.ones(3))) for _ in range(4)}
        before = source_version()
        os.utime(sys.argv[1], (0, 0))
        print(".zip" in cb.__file__, totals, source_version.__wrapped__() != before)
    """
    assert run_script(script, archive, env={"CUBELET_DEVICE": "cpu"}) == "True {3} True\n"


def test_a_bundle_with_no_source_is_told_which_files_to_ship(tmp_path):
    copy_of_the_package(tmp_path)
    (tmp_path / "filters.py").write_text("def fill(x): x[0] = 1")
    compileall.compile_dir(tmp_path, quiet=1, legacy=True)
    for file in tmp_path.rglob("*.py"):
        file.unlink()
    script = """
        import numpy as np, cubelet as cb, filters

        for call in cb.sum, cb.kernel(filters.fill).forall(1):
            try:
                call(np.ones(3))
            except cb.KernelCompileError as error:
                print(error.message)
    """
    printed = run_script(script, directory=tmp_path)
    assert "bundled without its .py files" in printed
    assert "Ship the .py file of `filters`" in printed


def test_a_long_tuning_needs_no_stderr(monkeypatch):
    @cb.autotune([{"value": 1}, {"value": 1.0}])
    def total(x, *, value):
        return cb.sum(x) * value

    monkeypatch.setattr("cubelet.tune.timing.BAR_DELAY", 0)
    monkeypatch.setattr(sys, "stderr", None)
    assert total(np.ones(3)) == 3
