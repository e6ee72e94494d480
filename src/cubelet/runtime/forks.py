"""Locks that a forked child can still take."""

from __future__ import annotations

# Import logging first, so that a fork takes our locks before its lock: code that holds ours logs.
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable


def in_forked_child(action: Callable[[], None]) -> None:
    """Run `action` in the child after every fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def fork_safe_lock() -> threading.RLock:
    """A lock for the life of the process. A fork waits for it, so it guards no half-done work.

    A thread that holds several must take the newest first, as a fork does.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


POOL_LOCK = fork_safe_lock()
"""Held briefly, to change a memory pool."""

SETUP_LOCK = fork_safe_lock()
"""Held to start a runtime or a client, and to expand, compile and load a kernel.

One lock costs little here: expansion holds the GIL, and llvmlite has a global lock of its own.
"""
