"""Find PyTorch's OpenMP threads, for a launch to borrow. This is the Python half of `openmp.ll`.

After an operation they spin for milliseconds, each on a core that a worker of the pool would have
to share. A launch that finds them spinning gives them its steps instead.
"""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from cubelet.backends.cpu import native
from cubelet.runtime.forks import in_forked_child

CONSTANTS = {  # In nanoseconds.
    "SEARCH_INTERVAL": 100_000_000,
    "REST_INTERVAL": 1_000_000_000,
    "REST_TIME": 30_000_000,
}
_FUNCTIONS = {
    "open": "GOMP_parallel_start",  # Intel's and LLVM's runtimes have GCC's entry points too.
    "close": "GOMP_parallel_end",
    "usual_size": "omp_get_max_threads",
    "size": "omp_get_num_threads",
    "number": "omp_get_thread_num",
    "this_thread": "pthread_self",
    "clock_of": "pthread_getcpuclockid",
    "read_clock": "clock_gettime",
}
_NEVER = (1 << 63) - 1
_NO_CLOCK = (1 << 31) - 1
_FORKED_WITHOUT_EXEC = 0x40
_SOFT_PAUSE = 1


class Team(ctypes.Structure):
    """`clock` counts the processor time of the team's first worker. `open` is 0 with no team."""

    _fields_ = (
        *native.words(" ".join(_FUNCTIONS) + " next_search"),
        ("search", ctypes.py_object),
        ("clock", ctypes.c_int32),
    )


def new_team() -> Team:
    team = Team(clock=_NO_CLOCK, next_search=0 if sys.platform == "linux" else _NEVER)
    team.search = partial(_search, team)
    return team


def _search(team: Team) -> None:
    """Native code calls this now and then, since PyTorch may be imported at any time."""
    if (path := getattr(sys.modules.get("torch._C"), "__file__", None)) is None:
        return
    team.next_search = _NEVER
    with suppress(OSError, AttributeError):  # There is no /proc, or this build has no OpenMP.
        # A forked process may have inherited a team with no threads, which would never arrive.
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if flags & _FORKED_WITHOUT_EXEC:
            return
        library = ctypes.CDLL(path)
        found = {
            field: ctypes.cast(getattr(library, name), ctypes.c_void_p).value
            for field, name in _FUNCTIONS.items()
        }
        # A launch may be what starts the team, and that must not leave PyTorch stuck in a child.
        os.register_at_fork(before=partial(library.omp_pause_resource_all, _SOFT_PAUSE))
        in_forked_child(partial(setattr, team, "open", 0))
        for field, address in found.items():
            setattr(team, field, address)
