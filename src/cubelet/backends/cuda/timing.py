"""Time launches on the GPU's own clock."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from cubelet.backends.cuda.context import Context
from cubelet.backends.cuda.module import CudaModule
from cubelet.backends.cuda.stream import Streams
from cubelet.runtime.contract.compiler import KernelSource

DELAY = KernelSource(
    """
    __global__ void cubelet_delay() {
      for (const long long start = clock64(); clock64() - start < 200000;) {}
    }
    """,
    "cubelet_delay",
    (1, 1, 1),
    (),
    (),
)
"""Keeps a stream busy for about 100 µs. An idle GPU would reach the first event at once, and then
count the time that Python takes to make the launch, which is longer than a short kernel's own."""


class Stopwatch:
    def __init__(self, context: Context, streams: Streams, delay: CudaModule) -> None:
        self._context = context
        self._streams = streams
        self._delay = delay
        self._idle: list[tuple[Any, Any]] = []

    def time(self, launch: Callable[[], None]) -> Callable[[], float]:
        context, streams, idle = self._context, self._streams, self._idle
        with context as driver:
            route = streams.route()
            route.refuse_capture("profile or tune a launch")
            create = partial(context.create_event, timed=True)
            start, stop = idle.pop() if idle else (create(), create())
            streams.queue(route, partial(self._delay.launch, (1, 1, 1), ()))
            streams.queue(route, partial(driver.cuEventRecord, start))

        def seconds() -> float:
            with context:
                driver.cuEventSynchronize(stop)
                return driver.seconds_between(start, stop)

        weakref.finalize(seconds, idle.append, (start, stop))
        launch()  # Outside the context's lock, which must be taken after the pool's.
        with context:
            streams.queue(route, partial(driver.cuEventRecord, stop))
        return seconds
