"""What the servers of devices that run on the host share."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from cubelet.errors import OutOfMemoryError
from cubelet.runtime.contract.server import ComputeServer
from cubelet.runtime.memory.host import address_of
from cubelet.runtime.memory.views import Memory

_ALIGNMENT = 64


class HostServer(ComputeServer):
    """The memory of a device with `uses_host_memory`. A subclass adds `load` and `launch`."""

    def allocate(self, size: int) -> Memory:
        try:
            block = np.empty(size + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"cannot allocate {size:,} bytes of host memory") from None
        address = address_of(block)
        return Memory(address + -address % _ALIGNMENT, size, block)

    def free(self, memory: Memory) -> None:
        memory.owner = None

    def read(self, memory: Memory, offset: int, into: np.ndarray[Any, Any]) -> None:
        ctypes.memmove(address_of(into), memory.handle + offset, into.size)

    def write(self, memory: Memory, offset: int, data: np.ndarray[Any, Any]) -> None:
        ctypes.memmove(memory.handle + offset, address_of(data), data.size)
