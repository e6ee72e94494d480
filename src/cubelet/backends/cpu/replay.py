"""Run a captured graph in one native call. This is the Python half of `replay.ll`."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache

from cubelet.backends.cpu import native
from cubelet.backends.cpu.pool import shared_pool
from cubelet.runtime.contract.server import LaunchArguments
from cubelet.runtime.forks import SETUP_LOCK
from cubelet.runtime.memory.views import first_byte

_LAUNCHES_PER_POLL = 256
"""This many inline launches take at most Python's own switch interval."""


class _LaunchRecord(ctypes.Structure):
    _fields_ = (("packed", ctypes.c_char_p), *native.words("code cubes"))


@cache
def _entry() -> Callable[..., int]:
    constants = {
        "LAUNCH_BYTES": ctypes.sizeof(_LaunchRecord),
        "LAUNCHES_PER_POLL": _LAUNCHES_PER_POLL,
    }
    imports = {"run": shared_pool().library["run"]}
    library = native.load(["replay.ll"], 1, {"launch": _LaunchRecord}, constants, imports)
    native.keep_forever(library)
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(library["replay"])


class NativeReplay:
    """Call it with the number of times to make the launches, of which there is at least one."""

    def __init__(self, launches: Sequence[LaunchArguments]) -> None:
        self._launches = launches  # They keep the code and the arrays alive.
        self._records = (_LaunchRecord * len(launches))()
        for record, (module, count, arrays, scalars) in zip(self._records, launches, strict=True):
            record.packed = module.pack(count, [first_byte(view) for view in arrays], scalars)
            record.code, record.cubes = module.code_address, math.prod(count)
        with SETUP_LOCK:
            self._entry = _entry()

    def __call__(self, times: int) -> None:
        if times > 0:
            self._entry(self._records, len(self._records), times)
