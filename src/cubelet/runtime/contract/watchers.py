"""Lets a profile, a tuning trial or a recording see what goes through a `ComputeClient`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from cubelet.runtime.forks import in_forked_child

if TYPE_CHECKING:
    from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel
    from cubelet.runtime.memory.views import BufferView, Memory

WATCHERS: list[Watcher] = []
"""While it holds anything, every launch goes through the client. It is never rebound."""


class Watcher:
    """Sees the launches on one client, or else those of the thread that starts it."""

    client: ComputeClient | None = None
    thread: threading.Thread | None = None
    hides_launches = False
    """The launches that it sees are trials, which the watchers around it must not see."""
    records = False
    """It must see every write as a launch, even one that the host could make sooner."""
    defers = False
    """The launches that it sees are checked, but do not run."""
    skips_launch_events = False
    """It has no use for `prepare`, `launching` or `launched`, so launches need not be timed."""

    def loaded(self, name: str, seconds: float) -> None:
        """A kernel has just been expanded, compiled or read from the disk, and loaded."""

    def tuning(self, name: str) -> None:
        """A tuned function is about to have its trials."""

    def tuned(self, name: str, seconds: float) -> None:
        """The trials of a tuned function have just ended."""

    def borrowing(self, array: object) -> None:
        """Another library's array is about to be used where it lies."""

    def reading(self, view: BufferView) -> None:
        """The host is about to read these elements, or to share them with another library."""

    def writing(self, view: BufferView) -> None:
        """The host is about to write these elements, or to let another library do so."""

    def allocated(self, client: ComputeClient, size: int, memory: Memory) -> Memory:
        """The pool has lent `memory` for `size` bytes. Give it back, or other memory to use."""
        return memory

    def intercept(
        self,
        client: ComputeClient,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> bool:
        """A launch has been asked for. `True` means that this watcher has handled it."""
        return False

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
        """A launch has passed its checks, and is about to be made."""

    def launched(
        self, client: ComputeClient, kernel: LoadedKernel, start: float, took: Callable[[], float]
    ) -> None:
        """A launch began at `start` by `perf_counter`. `took` waits for its time on the device."""


class Differentiator(Watcher):
    """A tape. An algorithm that has a gradient rule hands it each call, before anything else:

    `if WATCHERS and (tape := taping()): return tape.apply("name", function, *args)`
    """

    is_open = True
    """It is not in the middle of a call or a launch already."""

    def apply(self, rule: str, function: Callable[..., Any], *args: Any) -> Any:
        """Give `function(*args)`, and record the gradient that `autodiff/rules` has for it."""
        raise NotImplementedError

    def carries_gradient(self, value: Any) -> bool:
        """Whether it is a `DeviceArray` that the host may not read, lest a gradient be lost."""
        raise NotImplementedError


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
    shield = Watcher()
    shield.hides_launches = True
    return watching(shield)


def watchers_of(client: ComputeClient | None) -> list[Watcher]:
    """Those that watch this thread's work on a client."""
    thread = threading.current_thread()
    return [w for w in WATCHERS.copy() if w.thread is thread or (client and w.client is client)]


def launch_watchers(client: ComputeClient | None = None) -> list[Watcher]:
    """Those that see a launch. With no client, those that see all of this thread's."""
    found = watchers_of(client)
    for trial in reversed(found):
        if trial.hides_launches:
            return [w for w in found[found.index(trial) :] if w.client is None]
    return found


def is_recorded() -> bool:
    return bool(WATCHERS) and any(watcher.records for watcher in launch_watchers())


def is_deferred() -> bool:
    """Whether this thread's launches are being recorded, and do not run."""
    return bool(WATCHERS) and any(watcher.defers for watcher in launch_watchers())


def taping() -> Differentiator | None:
    """The tape that this thread's calls go on, if there is one."""
    for watcher in launch_watchers():
        if isinstance(watcher, Differentiator) and watcher.is_open:
            return watcher
    return None


def _forget_other_threads() -> None:
    WATCHERS[:] = [w for w in WATCHERS if w.thread in (None, threading.current_thread())]


in_forked_child(_forget_other_threads)
