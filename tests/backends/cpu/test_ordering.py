"""The pool's atomics order all that its threads share, even where the processor orders nothing.

x86 and qemu hide a missing acquire or release, which Arm would turn into a rare wrong answer.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cubelet.backends.cpu.machine import find_machine


@pytest.fixture
def sanitized(tmp_path):
    """Runs `sanitized.py`, with a cache of its own so that all its code is compiled there."""
    if sys.platform != "linux" or find_machine("host").architecture != "x86_64":
        pytest.skip("the text is the same everywhere, and is checked on x86-64 Linux")
    if not shutil.which("g++"):
        pytest.skip("not installed: g++")
    library = subprocess.check_output(["g++", "-print-file-name=libtsan.so"], text=True).strip()
    if not os.path.isabs(library):
        pytest.skip("not installed: libtsan")
    env = os.environ | {
        "CUBELET_CACHE_DIR": str(tmp_path),
        "LD_PRELOAD": library,
        "OPENBLAS_NUM_THREADS": "1",
        "TSAN_OPTIONS": "halt_on_error=1 symbolize=0",
    }

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)

    if python("-c", "").returncode:
        pytest.skip("ThreadSanitizer cannot start with this system's address randomisation")
    return lambda *ignored: python(Path(__file__).with_name("sanitized.py"), *ignored)


def test_the_pool_has_no_data_race(sanitized):
    done = sanitized()
    assert done.returncode == 0, done.stderr


def test_the_check_finds_a_race_once_the_orderings_are_weakened(sanitized):
    assert "ThreadSanitizer: data race" in sanitized("acquire", "acq_rel").stderr
