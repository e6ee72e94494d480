"""What a call costs when there is next to nothing to compute: launching, compiling and starting."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import cubelet as cb
from benchmarks.harness import OURS, Case, Contender, Group, Row, Target, close_to

ROOT = Path(__file__).parent.parent
TINY = 16
SETTLING = 1.5

# Each script prints the seconds of one first call, which leave out the imports above it.
FIRST_MANDELBROT = """
import time
from benchmarks.workloads.in_{library} import mandelbrot
run = mandelbrot(64, 256)
start = time.perf_counter()
counts = run()
print(time.perf_counter() - start)
assert counts.max() == 256 and counts.min() < 5
"""
FIRST_REDUCTION = """
import time
import numpy as np
import cubelet as cb
x = (100 * np.random.default_rng().random((512, 512))).astype(np.{dtype})
start = time.perf_counter()
result = cb.{call}
print(time.perf_counter() - start)
x = x.astype(np.float64)
np.testing.assert_allclose(result, np.{call}, rtol=1e-3)
"""
FIRST_TOPK = """
import time
import numpy as np
import cubelet as cb
x = np.random.default_rng().random((2048, 2048))
start = time.perf_counter()
values, _ = cb.topk(x, 100)
print(time.perf_counter() - start)
assert (values == np.sort(x)[:, :-101:-1]).all()
"""
ONE_LAUNCH = """
import numpy as np
import cubelet as cb

@cb.kernel
def double(x):
    x[cb.ABSOLUTE_POS] *= 2

x = np.ones(16)
double.forall(16)(x)
assert x.sum() == 32
"""
REDUCTIONS = {
    "sum": ("float32", "sum(x)"),
    "argmax": ("float64", "argmax(x, axis=0)"),
    "var": ("float16", "nanvar(x, axis=1)"),
    "cumsum": ("uint8", "cumsum(x, axis=1)"),
}


@cb.kernel
def add(x, y, out):
    i = cb.ABSOLUTE_POS
    out[i] = x[i] + y[i]


def launch_case(style: str) -> Callable[[np.random.Generator], Case]:
    def case(rng: np.random.Generator) -> Case:
        x, y = rng.random((2, TINY), np.float32)

        def ours() -> Callable[[], Any]:
            out = np.zeros_like(x)
            wrap = cb.asarray if style == "device" else np.asarray
            a, b, c = map(wrap, (x, y, out))
            if style == "cubes":
                return lambda: add[1, TINY](a, b, c) or out
            return lambda: add.forall(TINY)(a, b, c) or out

        def in_numba() -> Callable[[], Any]:
            import numba

            @numba.njit(parallel=True, fastmath=True)
            def add(x, y, out):
                for i in numba.prange(len(out)):
                    out[i] = x[i] + y[i]

            out = np.zeros_like(x)
            add(x, y, out)
            # New OpenMP threads may share a core at first, and then a call takes milliseconds.
            settled = time.perf_counter() + SETTLING
            while time.perf_counter() < settled:
                add(x, y, out)
            return lambda: add(x, y, out) or out

        check = close_to(x.astype(np.float64) + y, rtol=1e-6)
        return Case([Contender(OURS, ours), Contender("Numba", in_numba)], check)

    return case


def small_sum(rng: np.random.Generator) -> Case:
    x = rng.random(1000, np.float32)
    contenders = [
        Contender(OURS, lambda: lambda: cb.sum(x)),
        Contender("NumPy", lambda: lambda: np.sum(x)),
    ]
    return Case(contenders, close_to(x.sum(dtype=np.float64), rtol=1e-5))


def run_script(source: str, directory: str) -> str:
    """Run `source` in a new process that keeps its cache in `directory`."""
    path = Path(directory, "script.py")
    path.write_text(source)
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"CUBELET_CACHE_DIR": directory, "PYTHONPATH": paths}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, str(path)]
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, check=True
    ).stdout.decode()


def first_call(name: str, source: str) -> Contender:
    def seconds() -> float:
        with tempfile.TemporaryDirectory() as directory:
            return float(run_script(source, directory))

    def prepare() -> Callable[[], float]:
        if find_spec(name.lower()) is None:
            raise ImportError(f"{name} is not installed")
        return seconds

    return Contender(name, prepare, self_timed=True)


def beside_numba(source: str) -> Callable[[np.random.Generator], Case]:
    numba = first_call("Numba", FIRST_MANDELBROT.format(library="numba"))
    return lambda rng: Case([first_call(OURS, source), numba])


def whole_process(name: str, source: str) -> Contender:
    def prepare() -> Callable[[], float]:
        directory = tempfile.TemporaryDirectory()

        def seconds() -> float:
            start = time.perf_counter()
            run_script(source, directory.name)
            return time.perf_counter() - start

        seconds()
        return seconds

    return Contender(name, prepare, self_timed=True)


def start_up(rng: np.random.Generator) -> Case:
    return Case([whole_process(OURS, ONE_LAUNCH), whole_process("NumPy", "import numpy")])


LEVEL = [Target(1.0)]
ROWS = [
    Row("launch", "`forall` on three tiny NumPy arrays", launch_case("forall"), LEVEL),
    Row("launch_cubes", "`k[count, dim]` on the same", launch_case("cubes"), LEVEL),
    Row("launch_device", "`forall` on three tiny `DeviceArray`s", launch_case("device"), LEVEL),
    Row("small_sum", "Sum of 1,000 `f32`", small_sum, LEVEL),
    Row(
        "cold_mandelbrot",
        "First call of Mandelbrot, empty cache",
        beside_numba(FIRST_MANDELBROT.format(library="cubelet")),
        [Target(4.0)],
    ),
    *(
        Row(
            f"cold_{name}",
            f"First `{call}` of `{dtype}`, beside Numba's Mandelbrot",
            beside_numba(FIRST_REDUCTION.format(dtype=dtype, call=call)),
            LEVEL,
        )
        for name, (dtype, call) in REDUCTIONS.items()
    ),
    Row(
        "first_topk",
        "First `topk(x, 100)` of 2048x2048 `float64`, beside Numba's Mandelbrot",
        beside_numba(FIRST_TOPK),
        LEVEL,
    ),
    Row(
        "start_up",
        "New process with one cached launch, beside `import numpy`",
        start_up,
        [Target(1 / 2.5)],
    ),
]
GROUPS = [Group("latency", "Latency", ROWS)]
