"""Read what kernels leave for the host: a fault, and the operands of `print`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from cubelet.backends.cuda.context import Context
from cubelet.backends.cuda.stream import Stream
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
    """The first fault among one thread's launches. Every method needs the context to be current."""

    def __init__(self, context: Context, stream: Stream) -> None:
        self.address = context.allocate(_FAULT_BYTES)
        self._stream = stream
        self._unchecked: dict[int, tuple[str, Sequence[Site]]] = {}
        self._error: LocatedError | None = None
        stream.clear(self.address, _FAULT_BYTES)

    def expect(self, tag: int, kernel: str, sites: Sequence[Site]) -> None:
        """A kernel that may fault is about to be launched."""
        if tag not in self._unchecked:
            if len(self._unchecked) == _MOST_UNCHECKED:
                self._error = self.take()
            self._unchecked[tag] = kernel, sites

    def take(self) -> LocatedError | None:
        """Wait for the launches so far, and give their first fault, once."""
        error, self._error = self._error, None
        if self._unchecked:
            record = np.empty(_FAULT_BYTES, np.uint8)
            self._stream.download(self.address, record)
            tag, site, size, _ = record[:_HEADER].view(np.uint32).tolist()
            if tag:
                self._stream.clear(self.address, _HEADER)
                reported = record[_HEADER:].view(f"i{size}").tolist()
                kernel, sites = self._unchecked[tag]
                error = error or sites[site].error(kernel, reported)
            self._unchecked.clear()
        return error


class PrintLog:
    """Every method needs the context to be current."""

    def __init__(self, context: Context, stream: Stream) -> None:
        self.address = context.allocate(8 * PRINT_WORDS)
        self._stream = stream
        stream.clear(self.address, 8)

    def flush(self, kernel: str, sites: Sequence[Site]) -> None:
        """Wait for the launch, and write its lines, unit by unit."""
        asked = np.empty(1, np.uint64)
        self._stream.download(self.address, asked)
        words = np.empty(min(int(asked[0]), PRINT_WORDS - 1), np.uint64)
        if not words.size:
            return
        self._stream.download(self.address + 8, words)
        self._stream.clear(self.address, 8)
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
