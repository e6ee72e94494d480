"""Builds and runs the kernels in ISPC and C, on x86-64 under Linux.

A kernel takes its problem's inputs, with a Python float as a double, then the extents of its
output, then which share of the work is its own. `threads.c` hands the shares to the threads.
"""

from __future__ import annotations

import ctypes
import hashlib
import shutil
import subprocess
import timeit
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report, settings
from benchmarks.harness import MissingPeer
from benchmarks.workloads import Race, Workload
from benchmarks.workloads.program import Program

SOURCES = Path(__file__).parent
BUILT = SOURCES / "__pycache__"
SHARES_PER_THREAD = 16
AVX2_TARGETS = ("avx2-i32x4", "avx2-i32x8", "avx2-i32x16", "avx2-i16x16", "avx2-i8x32")
AVX512_TARGETS = ("avx512skx-i32x8", "avx512skx-i32x16", "avx512skx-i16x32")
C_VARIANTS = {"mandelbrot": ["mandelbrot_4"], "csr_product": ["csr_product_running"]}


def _build(suffix: str, *command: str | Path) -> Path:
    """The output of a compiler's command, which is run only if it or a source has changed."""
    if shutil.which(command[0]) is None:
        raise MissingPeer(f"{command[0]} is not on the PATH")
    version = subprocess.run([command[0], "--version"], capture_output=True, check=True).stdout
    sources = [path.read_bytes() for path in sorted(SOURCES.glob("*.*[ch]"))]
    digest = hashlib.sha256(repr((command, version, sources, report.machine())).encode())
    output = BUILT / f"{digest.hexdigest()[:16]}{suffix}"
    if not output.exists():
        BUILT.mkdir(exist_ok=True)
        done = subprocess.run([*command, "-o", output], capture_output=True, text=True)
        if done.returncode:
            raise MissingPeer(f"{command[0]} failed: {done.stderr}")
    return output


def _library(*arguments: str | Path) -> ctypes.CDLL:
    command = ("cc", "-O3", "-shared", "-fPIC", "-fopenmp", SOURCES / "threads.c", *arguments)
    return ctypes.CDLL(str(_build(".so", *command)))


@cache
def _ispc_library(target: str) -> ctypes.CDLL:
    options = ("-O3", "--pic", "--opt=fast-math", "--math-lib=fast", "--opt=disable-assertions")
    source = SOURCES / "kernels.ispc"
    return _library(_build(".o", "ispc", *options, "--woff", f"--target={target}", source))


@cache
def _c_library() -> ctypes.CDLL:
    # Not -ffast-math: loading such a library would turn off subnormals for every contender.
    target = "haswell" if settings.haswell() else "native"
    return _library(f"-march={target}", "-ffp-contract=fast", SOURCES / "kernels.c")


def _program(library: ctypes.CDLL, name: str, inputs: Sequence[Any]) -> Program:
    out = np.zeros_like(inputs[-1])
    arguments = [*inputs[:-1], out, *out.shape]
    doubles = [value for value in arguments if isinstance(value, float)]
    integers = [
        value.ctypes.data if isinstance(value, np.ndarray) else value
        for value in arguments
        if not isinstance(value, float)
    ]
    packed = (ctypes.c_long * 10)(*integers), len(integers), (ctypes.c_double * 3)(*doubles)
    shares = SHARES_PER_THREAD * report.thread_count()
    return Program(out, (library.run_shares, library[name], *packed, shares))


def fastest(variants: Sequence[Callable[[], Any]]) -> Callable[[], Any]:
    """The variant with the least time, over a few rounds in which they take turns."""
    rounds = [[timeit.timeit(variant, number=1) for variant in variants] for _ in range(4)]
    return variants[np.min(rounds, 0).argmin()]


def in_ispc(race: Race) -> Workload:
    if not settings.has_feature("avx2"):
        raise MissingPeer("it is built here only for AVX2 and AVX-512")
    targets = AVX2_TARGETS + (AVX512_TARGETS if settings.has_feature("avx512bw") else ())
    libraries, name = [_ispc_library(target) for target in targets], race.problem.__name__
    return lambda *inputs: fastest([_program(library, name, inputs) for library in libraries])


def in_c(race: Race) -> Workload:
    names = [race.problem.__name__, *C_VARIANTS.get(race.problem.__name__, ())]
    return lambda *inputs: fastest([_program(_c_library(), name, inputs) for name in names])
