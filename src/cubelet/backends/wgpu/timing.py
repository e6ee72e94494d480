"""Time launches by the device's timestamps."""

from __future__ import annotations

import time
import weakref
from collections import deque
from dataclasses import dataclass

import numpy as np

from cubelet.backends.wgpu.stream import Stream, Usage

PAIRS = 2048
"""All in one query set, since Metal allows a process few of those. WebGPU allows this many."""


@dataclass
class Timer:
    """A pair of queries, for one launch."""

    pair: int
    began: float
    """On the host's clock."""
    written: bool = False


class Timestamps:
    """The caller holds a lock."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._queries = stream.device.create_query_set(type="timestamp", count=2 * PAIRS)
        self._buffer = stream.device.create_buffer(
            size=16, usage=Usage.QUERY_RESOLVE | Usage.COPY_SRC
        )
        self._idle = deque(range(PAIRS))
        self._last_ends = [0] * PAIRS
        self._trusted = True

    def timer(self) -> Timer | None:
        """`None` if every pair is in use, or the device has given a time that cannot be right."""
        if not (self._idle and self._trusted):
            return None
        timer = Timer(self._idle.pop(), time.perf_counter())
        weakref.finalize(timer, self._idle.append, timer.pair)
        return timer

    def begin_pass(self, timer: Timer) -> None:
        """Begin a compute pass that is timed."""
        first, timer.written = 2 * timer.pair, True
        ends = {"beginning_of_pass_write_index": first, "end_of_pass_write_index": first + 1}
        self._stream.begin_pass({"query_set": self._queries, **ends})

    def seconds(self, timer: Timer) -> float:
        if not timer.written:
            return 0.0
        # Metal gives zeros or old values unless the pass has finished before they are resolved,
        # and Vulkan may unless they are copied by a later submit than that.
        stream, ticks = self._stream, np.empty(2, np.uint64)
        stream.read()
        on_host = time.perf_counter() - timer.began
        stream.commands().resolve_query_set(self._queries, 2 * timer.pair, 2, self._buffer, 0)
        stream.submit()
        stream.read((self._buffer, 0, ticks.view(np.uint8)))
        start, end = ticks.tolist()
        if not self._last_ends[timer.pair] <= start <= end < 1 << 63 or not start:
            self._trusted = False
            return on_host
        self._last_ends[timer.pair] = end
        return max(end - start, 1) * stream.seconds_per_tick()
