"""Keep code and memory alive for as long as another library's CUDA graph may use them.

The graph's owner does not tell Cubelet when it is done, but the driver does: it destroys a user
object once every graph that holds it is gone and has finished running.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from cubelet.backends.cuda.driver import Driver

# The driver calls a user object's destructor on a thread of its own, perhaps while Python exits, so
# that must be native code. Releasing one of CPython's raw locks is, and needs no interpreter.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value

_graphs: dict[int, ForeignGraph] = {}
"""By the number of its capture, which is unique in the process. A graph may outlive its server."""


class ForeignGraph:
    """A graph that another library has captured, or is capturing."""

    def __init__(self, driver: Driver, graph: int) -> None:
        self._kept: dict[int, Any] = {}
        self._lock = _new_lock()
        _acquire(self._lock, False)
        api = driver.api
        no_sync = int(api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        move = int(api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        user_object = driver.cuUserObjectCreate(self._lock, api.CUhostFn(_RELEASE), 1, no_sync)
        driver.cuGraphRetainUserObject(api.CUgraph(graph), user_object, 1, move)

    def keep(self, *things: Any) -> None:
        self._kept.update((id(thing), thing) for thing in things)

    def is_destroyed(self) -> bool:
        """True at most once."""
        return bool(_acquire(self._lock, False))

    def __del__(self, free: Any = _free_lock, exiting: Any = sys.is_finalizing) -> None:
        if not exiting():  # At exit the driver may still be about to release it.
            free(self._lock)


def graph_capturing(driver: Driver, stream: int) -> ForeignGraph | None:
    """The graph that work on `stream` would be recorded in, in place of being run."""
    capture = driver.capture_on(stream)
    if capture is None:
        return None
    number, graph = capture
    if number not in _graphs:
        _graphs[number] = ForeignGraph(driver, graph)
    return _graphs[number]


def forget_destroyed_graphs() -> None:
    for number, graph in _graphs.copy().items():
        if graph.is_destroyed():
            del _graphs[number]
