"""Lets a profile or a tuning trial see launches as they go through `ComputeClient.launch`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from cubelet.runtime.forks import in_forked_child

if TYPE_CHECKING:
    from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel
    from cubelet.runtime.memory.views import BufferView

WATCHERS: list[Watcher] = []
"""While it holds anything, no launch may take a shortcut past the client. It is never rebound."""


class Watcher:
    """Sees the launches on one client, or else those of the thread that starts it."""

    client: ComputeClient | None = None
    thread: threading.Thread | None = None
    private = False
    """The launches that it sees are trials, which the watchers around it must not see."""

    def loaded(self, name: str, seconds: float) -> None:
        """A kernel has just been expanded, compiled or read from the disk, and loaded."""

    def tuned(self, name: str, seconds: float) -> None:
        """The trials of a tuned function have just ended."""

    def prepare(
        self, client: ComputeClient, kernel: LoadedKernel, arrays: Sequence[BufferView]
    ) -> None:
        """A launch is about to be checked."""

    def launching(
        self,
        client: ComputeClient,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> None:
        """A launch has passed its checks, and this is what the server will get."""

    def launched(
        self, client: ComputeClient, kernel: LoadedKernel, start: float, took: Callable[[], float]
    ) -> None:
        """A launch began at `start` by `perf_counter`. `took` waits for its time on the device."""


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    if watcher.client is None:
        watcher.thread = threading.current_thread()
    WATCHERS.append(watcher)
    try:
        yield
    finally:
        WATCHERS.remove(watcher)


def unwatched() -> AbstractContextManager[None]:
    """Hides this thread's launches from the watchers so far."""
    curtain = Watcher()
    curtain.private = True
    return watching(curtain)


def watchers_of(client: ComputeClient) -> list[Watcher]:
    """Those that attend to this thread's work on a client."""
    thread = threading.current_thread()
    return [w for w in WATCHERS.copy() if w.client is client or w.thread is thread]


def launch_watchers(client: ComputeClient) -> list[Watcher]:
    """Those that see a launch."""
    found = watchers_of(client)
    trials = [place for place, watcher in enumerate(found) if watcher.private]
    return [w for w in found[trials[-1] :] if w.client is None] if trials else found


def _forget_other_threads() -> None:
    WATCHERS[:] = [w for w in WATCHERS if w.thread in (None, threading.current_thread())]


in_forked_child(_forget_other_threads)
