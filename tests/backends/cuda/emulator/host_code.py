"""Build CUDA C++ for the host with g++, and run it under emulated blocks and warps."""

import _ctypes
import ctypes
import functools
import itertools
import re
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path

import pytest

_HERE = Path(__file__).parent
_CHECKS = "-fsanitize=signed-integer-overflow,shift-exponent,integer-divide-by-zero,alignment"
_ASM = re.compile(r'asm(?: volatile)?\("([\w.]+) [^"]*" *:(.*?\))\);')
_ARENA = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\];")
_serials = itertools.count()


def compile_library(directory, name, *arguments, source=None):
    if shutil.which("g++") is None:
        pytest.skip("not installed: g++")
    path = Path(directory, name)
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-o", path, *arguments]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return path


@functools.cache
def _scheduler():
    directory = tempfile.TemporaryDirectory(prefix="cubelet-emulator-")
    path = compile_library(directory.name, "scheduler.so", "-O1", _HERE / "scheduler.cpp")
    # It has one set of fibres, so its calls keep the GIL.
    launch = ctypes.PyDLL(str(path)).emulated_launch
    launch.restype = ctypes.c_char_p
    return directory, path, launch


def _as_call(asm):
    operands = re.findall(r'"[=+]?\w"\(([\w\[\]]+)\)', asm[2])
    return f"ptx_{asm[1].replace('.', '_')}({', '.join(operands)});"


class HostKernel:
    def __init__(self, source, expression, capability):
        directory, scheduler, self._launch = _scheduler()
        source = _ARENA.sub(r"\1* \2 = (\1*)emulated_shared;", _ASM.sub(_as_call, source))
        path = compile_library(
            directory.name,
            f"kernel{next(_serials)}.so",
            *("-O0", "-nostdlib", "-fno-exceptions", "-fno-asynchronous-unwind-tables", _CHECKS),
            *("-fno-gnu-unique", "-Wl,-Bsymbolic", f"-DEMULATED_ARCH={10 * capability}"),
            *("-include", _HERE / "device.h", scheduler, "-x", "c++", "-"),
            source=f"{source}\nEMULATE({expression})\n",
        )
        self._library = ctypes.CDLL(str(path))
        weakref.finalize(self, _ctypes.dlclose, self._library._handle)
        path.unlink()
        self._library.emulated_parameters.restype = ctypes.POINTER(ctypes.c_int)
        self.parameters = list(itertools.takewhile(bool, self._library.emulated_parameters()))
        """The size of each, negated for a pointer."""

    def run(self, grid, block, shared, values):
        """`values` holds the bytes of each parameter. Gives the cycles that `clock64` counted."""
        cycles = ctypes.c_longlong.in_dll(self._library, "emulated_cycles")
        cycles.value = 0
        slots = [ctypes.create_string_buffer(value, 16) for value in values]
        pointers = (ctypes.c_void_p * len(slots))(*map(ctypes.addressof, slots))
        shape = (ctypes.c_uint * 6)(*grid, *block)
        failure = self._launch(self._library.emulated_entry, shape, shared, pointers)
        assert failure is None, failure.decode()
        return cycles.value
