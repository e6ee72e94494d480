"""Undefined values, and the record of which bytes of an allocation still hold one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from cubelet.backends.sim.lanes import Column
from cubelet.dtypes import u8
from cubelet.runtime.memory.host import numpy_of_view
from cubelet.runtime.memory.views import BufferView, Memory

# Any aligned part of it is a NaN in each float type, and far from zero in the wider integers.
_PATTERN = np.array([0xFFF5, 0x7FF9, 0xFFF3, 0x7FFA], np.uint16).view(np.uint8)
_WORD = _PATTERN.size


@functools.cache
def poison(dtype: np.dtype[Any]) -> Column:
    """A value that stands out in a result."""
    return np.ones(1, bool) if dtype.kind == "b" else _PATTERN.view(dtype)[:1]


class Allocation:
    """Device memory whose contents start undefined.

    The host can also write to it unseen, through DLPack. So it starts full of poison, and a byte
    counts as undefined only while the unwritten bytes of its word all keep theirs.
    """

    def __init__(self, memory: Memory) -> None:
        """The size of `memory` is a multiple of 8, as that of every block in the pool is."""
        self._bytes = numpy_of_view(BufferView(memory, 0, u8, (memory.size,), (1,)))
        self._bytes.view(np.uint64)[:] = _PATTERN.view(np.uint64)
        self.written = np.zeros(memory.size, np.uint8)
        """1 for each byte that a kernel or a copy has written."""

    def changed_by_host(self, positions: Column) -> Any:
        """Whether the host has written to the word around each of these bytes."""
        words = positions // _WORD
        changed = self._bytes.reshape(-1, _WORD)[words] != _PATTERN
        return (changed & (self.written.reshape(-1, _WORD)[words] == 0)).any(axis=-1)
