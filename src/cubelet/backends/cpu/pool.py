"""The threads that run a launch's steps. This is the Python half of `pool.ll`.

There is one pool in a process. The caller takes part in its own launch, and invites as many workers
as the work is worth. Each thread starts on its own share of the steps, takes them in chunks from
that share's atomic counter, and then helps with the other shares. So the caller never waits for a
worker that has not begun. A launch that finds the pool in use runs on its caller alone.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

from cubelet import config
from cubelet.backends.cpu import abi, float_mode, native, openmp
from cubelet.backends.cpu.machine import find_machine
from cubelet.backends.cpu.scatter.claims import Claims
from cubelet.runtime.forks import in_forked_child
from cubelet.runtime.threads import thread_count

MAX_THREADS = 512
UNKNOWN_COST = 1 << 32
"""The cost that a kernel is given when nothing bounds its steps' time."""
INLINE_NANOSECONDS, INLINE_NANOSECONDS_UNLOCKED = 20_000, 100_000
"""A launch that should take less time runs *inline*: as one call, with the GIL held.
One with no locked atomics has a higher limit, since other threads need private copies."""
CHUNK_UNITS = 1 << 20
"""Cheap steps may be followed by costly ones, so both a chunk's length and its time are bounded."""

_TIMES = {  # In nanoseconds.
    "GRAIN": 10_000,  # The least work that is worth a thread.
    "CHUNK_TIME": 200_000,
    "SPIN_TIME": 100_000,
    "POLL_TIME": 50_000_000,
}
_STACK_BYTES = 8 << 20
_STATUSES = ("IDLE", "ASLEEP", "INVITED", "WORKING", "AWAITED")

PRINTER: ContextVar[Callable[[int, int], None]] = ContextVar("printer")
"""Given a site and its operands' address, for each `print` in the launch that this thread makes."""


class VariantRecord(ctypes.Structure):
    """A kernel's code for one mapping. `fallback` is that for arrays which overlap, once made."""

    _fields_ = native.words(
        "entry plan scratch_bytes step_cost inline_limit longest_chunk has_atomics fallback"
    )


class ChoiceRecord(ctypes.Structure):
    """The variant for a size class, which is valid for `budget` more nanoseconds."""

    _fields_ = native.words("variant budget")


class KernelRecord(ctypes.Structure):
    """A kernel, as the pool sees it. Its `plan` gives the size class.

    `decide` makes a launch, given its packed arguments, its cube count and its size class. `fail`
    raises, given the address of the fault and the size of the scratch area. The fault's first slot
    is zero if there was no memory for that area.
    """

    _fields_ = (
        *native.words("plan fault_bytes max_threads"),
        ("decide", ctypes.py_object),
        ("fail", ctypes.py_object),
        ("choices", ChoiceRecord * abi.SIZE_CLASSES),
    )


class _PlanRecord(ctypes.Structure):
    _fields_ = native.words("steps size_class")


class _Job(ctypes.Structure):
    """A launch, on its caller's stack. No step from `stop` on may begin."""

    _fields_ = native.words(
        "variant packed packed_stride threads shares first_chunk stop lock fault fault_bytes state"
    )


class _Poller(ctypes.Structure):
    """One thread's part in a job. `state` is Python's for the main thread, and otherwise null."""

    _fields_ = native.words("function stopped job state first last_signal_check")


class _Share(ctypes.Structure):
    _fields_ = (*native.words("next end begun"), ("rest_of_cache_line", ctypes.c_byte * 104))


class _Worker(ctypes.Structure):
    """It sleeps on the lock `wake`, and a caller that awaits it sleeps on `left`."""

    _fields_ = (
        *native.words("status job number wake left"),
        ("rest_of_cache_line", ctypes.c_byte * 88),
    )


class _PoolState(ctypes.Structure):
    """`claims` counts the launches with atomics that are under way: see `scatter/claims.py`."""

    _fields_ = (
        *native.words("busy threads main_thread claims"),
        ("workers", _Worker * MAX_THREADS),
    )


class Pool:
    def __init__(self) -> None:
        self.state = _PoolState(main_thread=threading.main_thread().ident)
        self.claims = Claims(self._count_claims)
        self._count_claims(0)
        self._resize()
        records = {
            "pool": _PoolState,
            "worker": _Worker,
            "job": _Job,
            "share": _Share,
            "code": KernelRecord,
        }
        records |= {
            "variant": VariantRecord,
            "choice": ChoiceRecord,
            "plan": _PlanRecord,
            "poller": _Poller,
        }
        imports = {"pool": ctypes.addressof(self.state), "printer": id(_print)}
        self._team = openmp.new_team()
        records["team"], imports["team"] = openmp.Team, ctypes.addressof(self._team)
        files = ["launch.ll", "pool.ll", "workers.ll", "signals.ll", "openmp.ll"]
        self.library = native.load(files, 0, records, _constants(), imports)
        address, packed, number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64
        self.run = self._function("run", address, packed, number)
        """Takes the address of a `KernelRecord`, the packed arguments and the cube count."""
        self.execute = self._function("execute", address, address, packed, number, number, number)
        self._make_plan = self._function("make_plan", address, packed, number, address)
        native.keep_forever((self, _print))
        config.thread_limit_listeners.append(self._resize)
        in_forked_child(self._forget_workers)

    def plan(self, planner: int, packed: bytes, cubes: int) -> tuple[int, int]:
        """A launch's steps and its size class: see `abi.PLAN`."""
        plan = _PlanRecord()
        self._make_plan(planner, packed, cubes, ctypes.addressof(plan))
        return plan.steps, plan.size_class

    def _function(self, name: str, *arguments: Any) -> Callable[..., int]:
        return ctypes.PYFUNCTYPE(ctypes.c_int, *arguments)(self.library[name])

    def _resize(self) -> None:
        self.state.threads = min(thread_count(), MAX_THREADS)

    def _count_claims(self, count: int) -> None:
        # Without a GIL, even an inline launch has to make a claim.
        self.state.claims = count + ("t" in getattr(sys, "abiflags", ""))

    def _forget_workers(self) -> None:
        ctypes.memset(ctypes.addressof(self.state), 0, ctypes.sizeof(self.state))
        self.state.main_thread = threading.get_ident()
        self._count_claims(0)
        self._resize()


@cache
def shared_pool() -> Pool:
    """Call it under the setup lock. It starts no thread until a launch needs one."""
    return Pool()


def _print(site: int, operands: int) -> None:
    PRINTER.get()(site, operands)


def _constants() -> dict[str, object]:
    return {
        **_TIMES,
        **openmp.CONSTANTS,
        **{name: number for number, name in enumerate(_STATUSES)},
        **float_mode.constants(find_machine("host").architecture),
        "STACK_BYTES": _STACK_BYTES,
        "CHOICE_BYTES": ctypes.sizeof(ChoiceRecord),
        "POLLER_BYTES": ctypes.sizeof(_Poller),
        "JOB_BYTES": ctypes.sizeof(_Job),
        "SHARE_BYTES": ctypes.sizeof(_Share),
        "WORKER_BYTES": ctypes.sizeof(_Worker),
        "ULONG": f"i{8 * ctypes.sizeof(ctypes.c_ulong)}",
        "CLOCK": _CLOCK if sys.version_info >= (3, 13) else _OLDER_CLOCK,
        "PAUSE": _PAUSES.get(find_machine("host").architecture, _NO_PAUSE),
    }


_CLOCK = """
declare i32 @PyTime_PerfCounterRaw(ptr)
define internal i64 @clock() {
  %place = alloca i64
  call i32 @PyTime_PerfCounterRaw(ptr %place)
  %now = load i64, ptr %place
  ret i64 %now
}"""
_OLDER_CLOCK = """
declare i64 @_PyTime_GetPerfCounter()
define internal i64 @clock() {
  %now = call i64 @_PyTime_GetPerfCounter()
  ret i64 %now
}"""
_PAUSES = {
    "x86_64": """
declare void @llvm.x86.sse2.pause()
define internal void @pause() {
  call void @llvm.x86.sse2.pause()
  ret void
}""",
    "aarch64": """
declare void @llvm.aarch64.hint(i32)
define internal void @pause() {
  call void @llvm.aarch64.hint(i32 1)
  ret void
}""",
}
_NO_PAUSE = "define internal void @pause() { ret void }"
