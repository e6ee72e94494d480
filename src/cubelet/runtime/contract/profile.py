"""`client.profile()`: where the time of a run of launches went."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cubelet.runtime.contract.watchers import Watcher, watching
from cubelet.runtime.tables import format_seconds, format_table

if TYPE_CHECKING:
    from cubelet.runtime.contract.client import ComputeClient, LoadedKernel

_MOST_PENDING = 1024
"""A launch whose time has not been asked for holds a pair of the device's events."""


@dataclass(frozen=True, slots=True)
class ProfileEvent:
    """One launch, compilation or tuning. Times are in seconds."""

    kind: Literal["launch", "compile", "tune"]
    name: str
    start: float
    """Since the profile began, on the host's clock."""
    duration: float
    """For a launch, on the device's clock."""
    thread: int


@dataclass(slots=True)
class KernelProfile:
    """The totals of one kernel, over all its specialisations. Times are in seconds."""

    name: str
    count: int = 0
    device_time: float = 0.0
    compile_time: float = 0.0


class Profile:
    """The launches on one client, from every thread. `print` it for a table."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._events: list[ProfileEvent] = []
        self._pending: deque[tuple[str, float, Callable[[], float], int]] = deque()

    @property
    def events(self) -> list[ProfileEvent]:
        """Everything so far, in the order that it began."""
        self._resolve_pending(0)
        return sorted(self._events, key=lambda event: event.start)

    @property
    def kernels(self) -> dict[str, KernelProfile]:
        """Each kernel's totals by name, the busiest first."""
        totals: dict[str, KernelProfile] = {}
        for event in self.events:
            if event.kind != "tune":
                total = totals.setdefault(event.name, KernelProfile(event.name))
                if event.kind == "launch":
                    total.count += 1
                    total.device_time += event.duration
                else:
                    total.compile_time += event.duration
        return dict(sorted(totals.items(), key=lambda item: -item[1].device_time))

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline that Perfetto and `chrome://tracing` open.

        Parameters
        ----------
        path : str or path-like
            The JSON file to write.

        Examples
        --------
        >>> with cb.client("cpu").profile() as profile:
        ...     total = cb.sum(np.ones(4))
        >>> profile.export_chrome_trace("trace.json")
        """
        process = os.getpid()
        label = {"name": self.device}
        trace: list[Any] = [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": 0, "args": label}
        ]
        idle_from = 0.0
        for event in self.events:
            start, track = event.start, event.thread
            if event.kind == "launch":
                # A stream runs its launches one after another, however early they were issued.
                start, track = max(start, idle_from), 0
                idle_from = start + event.duration
            span = {"ts": start * 1e6, "dur": event.duration * 1e6, "pid": process, "tid": track}
            trace.append({"ph": "X", "name": event.name, "cat": event.kind, **span})
        Path(path).write_text(json.dumps({"traceEvents": trace}), encoding="utf-8")

    def _resolve_pending(self, keep: int) -> None:
        while len(self._pending) > keep:
            try:
                name, start, took, thread = self._pending.popleft()
            except IndexError:  # Another thread took the last one.
                return
            self._events.append(ProfileEvent("launch", name, start, took(), thread))

    def __repr__(self) -> str:
        kernels = self.kernels.values()
        whole = sum(kernel.device_time for kernel in kernels)
        rows = [
            (f"kernel on {self.device}", "launches", "device time", "each", "share", "compile time")
        ]
        rows += [
            (
                kernel.name,
                str(kernel.count),
                format_seconds(kernel.device_time),
                format_seconds(kernel.count and kernel.device_time / kernel.count),
                f"{whole and kernel.device_time / whole:.0%}",
                format_seconds(kernel.compile_time),
            )
            for kernel in kernels
        ]
        tunings = [event for event in self.events if event.kind == "tune"]
        notes = [f"tuning {event.name} took {format_seconds(event.duration)}" for event in tunings]
        return "\n".join([format_table(rows, "<>>>>>"), *notes])


class _Profiler(Watcher):
    def __init__(self, client: ComputeClient) -> None:
        self.client = client
        self.profile = Profile(client.device)
        self._origin = time.perf_counter()

    def loaded(self, name: str, seconds: float) -> None:
        self._ended("compile", name, seconds)

    def tuned(self, name: str, seconds: float) -> None:
        self._ended("tune", name, seconds)

    def launched(
        self, client: ComputeClient, kernel: LoadedKernel, start: float, took: Callable[[], float]
    ) -> None:
        thread = threading.get_native_id()
        self.profile._pending.append((kernel.name, start - self._origin, took, thread))
        if len(self.profile._pending) > _MOST_PENDING:
            self.profile._resolve_pending(_MOST_PENDING // 2)

    def _ended(self, kind: Literal["compile", "tune"], name: str, seconds: float) -> None:
        start = time.perf_counter() - self._origin - seconds
        event = ProfileEvent(kind, name, start, seconds, threading.get_native_id())
        self.profile._events.append(event)


@contextmanager
def profiling(client: ComputeClient) -> Iterator[Profile]:
    profiler = _Profiler(client)
    with watching(profiler):
        yield profiler.profile
    client.sync()
    profiler.profile._resolve_pending(0)
