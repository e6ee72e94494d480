"""Read what kernels leave for the host: a fault, and the operands of `print`."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np

from cubelet.backends.cuda.context import Context
from cubelet.backends.cuda.module import CudaModule
from cubelet.backends.cuda.stream import Route, Streams
from cubelet.dtypes import DType, bool_
from cubelet.errors import LocatedError
from cubelet.ir import Site

_HEADER = 16
"""Four `u32`: the kernel's tag, which is never 0, the site, and the size of the numbers after."""
_FAULT_BYTES = _HEADER + 2 * 64 * 8
"""Room for an index and an extent on each of NumPy's 64 axes."""
_MOST_UNCHECKED = 256

PRINT_WORDS = 1 << 21
"""In `u64`: how many were asked for; then for each line its site plus 1, unit and operands."""


class FaultRecord:
    """The first fault among some launches. Every method needs the context to be current."""

    def __init__(self, context: Context, streams: Streams, *, replayed: bool = False) -> None:
        """If its launches are `replayed`, they may run again at any time, unseen."""
        self.address = context.allocate_zeros(_FAULT_BYTES)
        self._streams = streams
        self._replayed = replayed
        self._unchecked: dict[int, tuple[str, Sequence[Site]]] = {}
        self._error: LocatedError | None = None

    def expect(self, module: CudaModule) -> None:
        """A kernel that may fault is about to be launched."""
        self._unchecked[module.tag] = module.name, module.sites

    def make_room(self, route: Route) -> None:
        """Wait and check now, if a program that never does has launched many kernels."""
        if len(self._unchecked) >= _MOST_UNCHECKED:
            self._error = self.take(route)

    def take(self, route: Route) -> LocatedError | None:
        """Wait for the launches so far, and give their first fault, once."""
        error, self._error = self._error, None
        if self._unchecked:
            record = np.empty(_FAULT_BYTES, np.uint8)
            self._streams.download(route, self.address, record)
            tag, site, size, _ = record[:_HEADER].view(np.uint32).tolist()
            if tag:
                self._streams.clear(route, self.address, _HEADER)
                self._streams.wait(route)
                reported = record[_HEADER:].view(f"i{size}").tolist()
                kernel, sites = self._unchecked[tag]
                error = error or sites[site].error(kernel, reported)
            if not self._replayed:
                self._unchecked.clear()
        return error


class Faults:
    """A record for each thread, and one for all the graphs that other libraries have captured."""

    def __init__(self, context: Context, streams: Streams) -> None:
        self._new_record = partial(FaultRecord, context, streams)
        self._by_thread: dict[threading.Thread, FaultRecord] = {}
        self._of_graphs: FaultRecord | None = None

    def record_for(self, route: Route) -> FaultRecord:
        """Where this thread's next launch is to report."""
        if route.graph is not None:
            self._of_graphs = self._of_graphs or self._new_record(replayed=True)
            return self._of_graphs
        records, current = self._by_thread, threading.current_thread()
        if current not in records:
            # A thread inherits the record of one that has ended, with any fault in it.
            ended = next((thread for thread in records if not thread.is_alive()), None)
            records[current] = records.pop(ended) if ended else self._new_record()
        records[current].make_room(route)
        return records[current]

    def raise_first(self, route: Route, last_user: FaultRecord | None) -> None:
        """A fault goes to its own thread, unless that has ended or its output is being read."""
        current = threading.current_thread()
        for thread, record in self._by_thread.items():
            concerned = thread is current or record is last_user or not thread.is_alive()
            if concerned and (error := record.take(route)):
                raise error
        if self._of_graphs and (error := self._of_graphs.take(route)):
            raise error


class PrintLog:
    """Every method needs the context to be current."""

    def __init__(self, context: Context, streams: Streams) -> None:
        self.address = context.allocate_zeros(8 * PRINT_WORDS)
        self._streams = streams

    def flush(self, route: Route, kernel: str, sites: Sequence[Site]) -> None:
        """Wait for the launch, and write its lines, unit by unit."""
        asked = np.empty(1, np.uint64)
        self._streams.download(route, self.address, asked)
        words = np.empty(min(int(asked[0]), PRINT_WORDS - 1), np.uint64)
        if not words.size:
            return
        self._streams.download(route, self.address + 8, words)
        self._streams.clear(route, self.address, 8)
        lines, at = [], 0
        while at < words.size and words[at]:
            site = sites[int(words[at]) - 1]
            types = site.operand_types
            operands = map(_scalar, words[at + 2 : at + 2 + len(types)], types)
            lines.append((int(words[at + 1]), site.format(list(operands))))
            at += 2 + len(types)
        print("".join(text for _, text in sorted(lines, key=lambda line: line[0])), end="")
        if at < asked[0]:
            message = f"kernel {kernel!r} printed more than the {len(lines):,} lines that fit"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _scalar(word: np.uint64, dtype: DType) -> np.generic:
    if dtype is bool_:
        return np.bool_(word)
    scalar: np.generic = np.frombuffer(word.tobytes(), dtype.dtype, 1)[0]
    return scalar
