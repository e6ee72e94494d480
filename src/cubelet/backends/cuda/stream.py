"""The stream that all of Cubelet's work goes to, and its order with other libraries' streams.

It is CUDA's legacy default stream. That is also PyTorch's and CuPy's default, so in the common case
there is nothing to order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubelet.backends.cuda.context import Context
from cubelet.runtime.memory.host import address_of

LEGACY = 1
"""The driver, DLPack and the CUDA Array Interface all give the legacy stream this number."""

_LEAST_DEPTH = 2
_SHARE_OF_MEMORY = 16


@dataclass(frozen=True, slots=True)
class Loan:
    """The owner of a `Memory` that belongs to another library."""

    keeps: Any
    size: int
    current_stream: Callable[[], int | None] = lambda: None
    """Where that library would queue work on the array now, if it says."""


def is_side_stream(stream: int | None) -> bool:
    """Whether work on `stream` needs ordering with ours. DLPack's -1 asks for none."""
    return stream not in (None, -1, 0, LEGACY)


class Stream:
    """Every method needs the context to be current."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._driver = context.driver
        self.handle = context.driver.api.CUstream(LEGACY)
        # A wait captures an event as it is then, so one serves for all of them.
        self._link = context.create_event()
        self._idle_events: list[Any] = []
        self._held: deque[tuple[Any, Sequence[Loan], int]] = deque()
        self._held_bytes = 0

    def follow(self, other: int) -> None:
        """Put our later work after what `other` holds now."""
        self._driver.cuEventRecord(self._link, self._driver.api.CUstream(other))
        self._driver.cuStreamWaitEvent(self.handle, self._link, 0)

    def precede(self, other: int) -> None:
        """Put the later work of `other` after what we hold now."""
        self._driver.cuEventRecord(self._link, self.handle)
        self._driver.cuStreamWaitEvent(self._driver.api.CUstream(other), self._link, 0)

    def borrowing(self, loans: Sequence[Loan], work: Callable[[], None]) -> None:
        """Queue `work` as if on each lender's current stream, and keep the loans until it ends."""
        others: set[Any] = set(filter(is_side_stream, [loan.current_stream() for loan in loans]))
        for other in others:
            self.follow(other)
        work()
        event = self._idle_events.pop() if self._idle_events else self._context.create_event()
        self._driver.cuEventRecord(event, self.handle)
        size = sum(loan.size for loan in loans)
        self._held.append((event, loans, size))
        self._held_bytes += size
        for other in others:
            self.precede(other)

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

    def wait(self) -> None:
        self._driver.cuStreamSynchronize(self.handle)
        while self._held:
            self._return_oldest()

    def download(self, address: int, into: np.ndarray[Any, Any]) -> None:
        self._driver.cuMemcpyDtoHAsync(address_of(into), address, into.nbytes, self.handle)
        self.wait()

    def upload(self, address: int, data: np.ndarray[Any, Any]) -> None:
        self._driver.cuMemcpyHtoDAsync(address, address_of(data), data.nbytes, self.handle)
        self.wait()  # Page-locked memory is read after the call returns.

    def clear(self, address: int, size: int) -> None:
        self._driver.cuMemsetD8Async(address, 0, size, self.handle)

    def _return_oldest(self) -> None:
        event, _, size = self._held.popleft()
        self._held_bytes -= size
        self._idle_events.append(event)
