"""Choose the CUDA stream for each piece of a server's work, and keep that work in order.

Work goes to the current stream of the library whose arrays it uses, so that the library can capture
it in a graph. With only Cubelet's arrays it goes to PyTorch's or CuPy's current stream, and failing
that to the legacy stream. Whatever the streams, each piece comes after the one before, which is
what lets the pool lend a block again at once.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.backends.cuda.context import Context
from cubelet.backends.cuda.foreign_graphs import (
    ForeignGraph,
    forget_destroyed_graphs,
    graph_capturing,
)
from cubelet.backends.cuda.lenders import LEGACY, Loan, library_streams
from cubelet.errors import DeviceError
from cubelet.runtime.memory.host import address_of

_LEAST_DEPTH = 2
_SHARE_OF_MEMORY = 16


class Route(NamedTuple):
    """Where one piece of work goes."""

    stream: int = LEGACY
    others: tuple[int, ...] = ()
    """The other streams in use. The work comes between their earlier and their later work."""
    graph: ForeignGraph | None = None
    """If `stream` is being captured. Its owner then orders the work, as it does its own."""

    def refuse_capture(self, action: str) -> None:
        if self.graph is not None:
            raise DeviceError(
                f"cannot {action} while a CUDA graph is being captured, since nothing runs until "
                "the graph does. Do it before or after the capture"
            )


_DEFAULT = Route()


class _Thread(threading.local):
    capturing: Loan | None = None
    """A lent array whose own stream was being captured when this thread last used it."""


class Streams:
    """Every method needs the context to be current."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._driver = context.driver
        self._handle = context.driver.api.CUstream
        self._legacy = self._handle(LEGACY)
        self._thread = _Thread()
        # A wait takes an event as it is then, so one serves for all of them.
        self._link = context.create_event()
        self._tail = context.create_event()
        self._is_on_side_stream = False
        """Whether the last work went to a stream other than the legacy one. That stream may since
        have been destroyed, so `_tail` was recorded behind the work."""
        self._idle_events: list[Any] = []
        self._held: deque[tuple[Any, Sequence[Loan], int]] = deque()
        self._held_bytes = 0

    def route(self, loans: Sequence[Loan] = ()) -> Route:
        libraries = library_streams(self._context.card.ordinal)
        if (capturing := self._thread.capturing) is not None:
            # A reduction's later passes use only our memory, and must be captured with its first.
            loans, self._thread.capturing = [*loans, capturing], None
        elif not loans and not libraries:
            return _DEFAULT
        sources = dict.fromkeys([loan.current_stream for loan in loans] + libraries)
        streams = list(dict.fromkeys([source() or LEGACY for source in sources]))
        side_streams = [stream for stream in streams if stream != LEGACY]
        if not side_streams:
            return _DEFAULT
        for stream in side_streams:
            if (graph := graph_capturing(self._driver, stream)) is not None:
                # PyTorch and CuPy have their own rules for memory that a graph uses.
                for loan in loans:
                    if loan.current_stream not in libraries:
                        graph.keep(loan)
                        if loan.current_stream() == stream:
                            self._thread.capturing = loan
                return Route(stream, (), graph)
        return Route(
            side_streams[0], tuple(stream for stream in streams if stream != side_streams[0])
        )

    def queue(self, route: Route, work: Callable[[Any], None], loans: Sequence[Loan] = ()) -> None:
        """Call `work` with the stream's handle, and keep `loans` until what it queues has run."""
        if route is _DEFAULT and not loans and not self._is_on_side_stream:
            return work(self._legacy)
        driver, stream = self._driver, self._handle(route.stream)
        if route.graph is not None:
            return work(stream)
        if self._is_on_side_stream:
            driver.cuStreamWaitEvent(stream, self._tail, 0)
        elif route.stream != LEGACY:
            self._order(self._legacy, stream)
        for other in route.others:
            self._order(self._handle(other), stream)
        try:
            work(stream)
        finally:
            self._is_on_side_stream = route.stream != LEGACY
            if self._is_on_side_stream:
                driver.cuEventRecord(self._tail, stream)
        for other in route.others:
            driver.cuStreamWaitEvent(self._handle(other), self._tail, 0)
        if loans:
            self._hold(loans, stream)

    def join(self, route: Route) -> None:
        """Order our work and the stream's both ways, as a launch on it would."""
        self.queue(route, lambda stream: None)

    def wait(self, route: Route) -> None:
        route.refuse_capture("wait for the GPU")
        self.queue(route, self._driver.cuStreamSynchronize)
        while self._held:
            self._return_oldest()
        forget_destroyed_graphs()

    def download(self, route: Route, address: int, into: np.ndarray[Any, Any]) -> None:
        route.refuse_capture("read an array")
        copy = self._driver.cuMemcpyDtoHAsync
        self.queue(route, lambda stream: copy(address_of(into), address, into.nbytes, stream))
        self.wait(route)

    def upload(self, route: Route, address: int, data: np.ndarray[Any, Any]) -> None:
        route.refuse_capture("copy from the host")
        copy = self._driver.cuMemcpyHtoDAsync
        self.queue(route, lambda stream: copy(address, address_of(data), data.nbytes, stream))
        self.wait(route)  # Page-locked memory is read after the call returns.

    def clear(self, route: Route, address: int, size: int) -> None:
        self.queue(route, lambda stream: self._driver.cuMemsetD8Async(address, 0, size, stream))

    def return_finished_loans(self) -> None:
        """Also waits if too much is held, or a host that runs ahead would exhaust the lender."""
        while self._held:
            limit = self._context.card.memory // _SHARE_OF_MEMORY
            event = self._held[0][0]
            if self._held_bytes > limit and len(self._held) > _LEAST_DEPTH:
                self._driver.cuEventSynchronize(event)
            elif not self._driver.has_happened(event):
                return
            self._return_oldest()

    def _order(self, first: Any, second: Any) -> None:
        """Put the later work of `second` after what `first` holds now."""
        self._driver.cuEventRecord(self._link, first)
        self._driver.cuStreamWaitEvent(second, self._link, 0)

    def _hold(self, loans: Sequence[Loan], stream: Any) -> None:
        event = self._idle_events.pop() if self._idle_events else self._context.create_event()
        self._driver.cuEventRecord(event, stream)
        size = sum(loan.size for loan in loans)
        self._held.append((event, loans, size))
        self._held_bytes += size

    def _return_oldest(self) -> None:
        event, _, size = self._held.popleft()
        self._held_bytes -= size
        self._idle_events.append(event)
