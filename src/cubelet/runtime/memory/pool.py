"""Keep freed device memory for the next allocation of about the same size."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Protocol

from cubelet.errors import OutOfMemoryError
from cubelet.runtime.forks import POOL_LOCK
from cubelet.runtime.memory.views import Memory

SMALLEST_BLOCK = 256
IDLE_BYTES = 256 << 20
"""Before a pool grows, it frees idle blocks down to this, or to what is in use if that is more."""
IDLE_BLOCKS = 1024


class Allocator(Protocol):
    """What a pool needs of a `ComputeServer`."""

    def allocate(self, size: int) -> Memory: ...
    def free(self, memory: Memory) -> None: ...
    def recycle(self, memory: Memory) -> None: ...


@dataclass(frozen=True)
class MemoryUsage:
    """What one client's arrays take, in bytes."""

    allocations: int
    bytes_in_use: int
    bytes_reserved: int
    """In use, or idle and kept for reuse."""


def block_size(size: int) -> int:
    """`size`, rounded up by at most an eighth, so that similar requests share blocks."""
    step = max(SMALLEST_BLOCK, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


class Lease:
    """Returns a block when the last view of it is dropped."""

    __slots__ = ("block", "returned")

    def __init__(self, block: Memory, returned: deque[Memory]) -> None:
        self.block = block
        self.returned = returned

    def __del__(self) -> None:
        # The collector may run this inside any lock, so it takes none and calls no server.
        self.returned.append(self.block)


class MemoryPool:
    """Lends whole blocks. Launches are ordered, so a block may be lent again at once."""

    def __init__(self, server: Allocator) -> None:
        self._server = server
        self._returned: deque[Memory] = deque()
        self._by_size: dict[int, list[Memory]] = {}
        self._by_age: dict[Memory, None] = {}
        # Held here too, or the collector would finalise a block whose lease died in a cycle.
        self._lent: set[Memory] = set()
        self._in_use = self._idle = 0

    def reserve(self, size: int) -> Memory:
        """At least `size` bytes with undefined contents, until the result is dropped."""
        if size >= 1 << 62:
            raise OutOfMemoryError(f"cannot allocate {size:,} bytes")
        size = SMALLEST_BLOCK if size <= SMALLEST_BLOCK else block_size(size)
        with POOL_LOCK:
            # A loop usually asks for what it has just dropped, which is still counted as lent.
            if self._returned and self._returned[0].size == size:
                block = self._returned.popleft()
                self._server.recycle(block)
            else:
                block = self._lend(size)
            return Memory(block.handle, size, Lease(block, self._returned))

    def usage(self) -> MemoryUsage:
        with POOL_LOCK:
            self._collect()
            return MemoryUsage(len(self._lent), self._in_use, self._in_use + self._idle)

    def cleanup(self) -> None:
        """Give every idle block back to the device."""
        with POOL_LOCK:
            self._collect()
            self._trim(0)

    def _lend(self, size: int) -> Memory:
        self._collect()
        if size in self._by_size:
            block = self._by_size[size][-1]
            self._take(block)
            self._server.recycle(block)
        else:
            self._trim(max(IDLE_BYTES, self._in_use))
            block = self._allocate(size)
        self._lent.add(block)
        self._in_use += size
        return block

    def _allocate(self, size: int) -> Memory:
        try:
            return self._server.allocate(size)
        except OutOfMemoryError:
            self.cleanup()
            return self._server.allocate(size)

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            self._by_size.setdefault(block.size, []).append(block)
            self._by_age[block] = None
            self._lent.remove(block)
            self._in_use -= block.size
            self._idle += block.size

    def _take(self, block: Memory) -> None:
        blocks = self._by_size[block.size]
        if blocks[-1] is block:
            blocks.pop()
        else:
            blocks.remove(block)
        if not blocks:
            del self._by_size[block.size]
        del self._by_age[block]
        self._idle -= block.size

    def _trim(self, limit: int) -> None:
        while self._idle > limit or len(self._by_age) > IDLE_BLOCKS:
            oldest = next(iter(self._by_age))
            self._take(oldest)
            self._server.free(oldest)
