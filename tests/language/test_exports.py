"""What `import cubelet` gives, what it costs, and how type checkers see it."""

import subprocess
import sys

import pytest

import cubelet as cb
from tests.support import run_script

KERNELS = """
from typing import Literal, NamedTuple

import numpy as np

import cubelet as cb


class Ray(NamedTuple):
    origin: cb.Vector[cb.f32, Literal[3]]
    length: cb.f32


@cb.func
def scale(v: cb.f32, by: cb.f32) -> cb.f32:
    return v * by


@cb.kernel
def fill(a: cb.f32, x: cb.Array[cb.f32], bias: cb.Array | None, n: cb.Comptime[int]) -> None:
    i = cb.ABSOLUTE_POS
    count: cb.i32 = 0
    ray = Ray(cb.Vector[cb.f32, 3](1, 2, 3), 2.0)
    for k in cb.unroll(range(n)):
        count += k
    if bias is not None and i < len(x):
        x[i] = scale(cb.f32(i), 0.5) + cb.sqrt(a) + x.dtype(count) + min(bias[i], cb.f32.max)
        x[i] += ray.origin.sum() * ray.length


fill.forall(3)(1.0, np.zeros(3, np.float32), np.zeros(3), 2)
"""


def test_every_public_name_resolves():
    assert len(set(cb.__all__)) == len(cb.__all__)
    assert all(getattr(cb, name) is not None for name in cb.__all__)
    assert set(cb.__all__) <= set(dir(cb))
    with pytest.raises(AttributeError, match="no attribute 'summ'"):
        _ = cb.summ


def test_importing_loads_no_back_end_and_starts_no_thread():
    script = """
        import sys, threading, cubelet

        heavy = ("llvmlite", "ml_dtypes", "wgpu", "cubelet.backends.", "cubelet.algorithms")
        print([name for name in sys.modules if name.startswith(heavy)], threading.active_count())
    """
    assert run_script(script) == "[] 1\n"


@pytest.mark.parametrize(
    "command",
    [["mypy", "--strict", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda command: command[0],
)
def test_kernels_as_users_write_them_pass_a_type_checker(command, tmp_path):
    pytest.importorskip(command[0])
    (tmp_path / "kernels.py").write_text(KERNELS)
    arguments = [sys.executable, "-m", *command, "kernels.py"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_kernels_that_are_type_checked_also_run():
    assert run_script(KERNELS + "print('ran')") == "ran\n"
