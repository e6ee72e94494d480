"""The interface to one device: its memory, its loaded code and its stream of launches."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.dtypes import ELEMENT_TYPES, DType
from cubelet.runtime.memory.views import BufferView, Memory

if TYPE_CHECKING:
    from cubelet.runtime.contract.compiler import CompiledKernel, Compiler, KernelDefinition


LaunchArguments = tuple[
    Any, tuple[int, int, int], Sequence[BufferView], Sequence[bool | int | float]
]
"""The arguments of `ComputeServer.launch`."""


@dataclass(frozen=True)
class DeviceProperties:
    """The limits and capabilities of one device. Sizes are in bytes.

    Examples
    --------
    >>> cb.f64 in cb.client("cpu").properties.element_types
    True
    """

    processors: int
    """How many cubes can make progress at once: threads, or multiprocessors."""
    plane_dim_min: int = 32
    plane_dim_max: int = 32
    max_units_per_cube: int = 1024
    max_shared_memory: int = 1 << 20
    """For one cube."""
    max_local_memory: int = 1 << 16
    """For one unit."""
    max_buffer_size: int | None = None
    """The most that one array argument may span, if less than the device can allocate."""
    max_loop_iterations: int | None = None
    """How many loop iterations one unit may run in all, if the driver stops it there."""
    has_plane_ops: bool = True
    element_types: frozenset[DType] = frozenset(ELEMENT_TYPES)
    uses_host_memory: bool = False
    """Kernels work in place on host arrays, and a `Memory`'s handle is a host address."""
    matrix_types: frozenset[DType] = frozenset()
    """The operands that `cube_matmul` has special hardware for, such as tensor cores."""


class ComputeServer(ABC):
    """Runs one device for one `ComputeClient`. Any thread may call any method.

    A subclass sets `compiler` and `properties`. :doc:`/docs/runtimes` writes one.

    Examples
    --------
    >>> server, into = cb.client("cpu").server, np.empty(2, np.uint8)
    >>> memory = server.allocate(64)
    >>> server.write(memory, 0, np.uint8([1, 2, 3]))
    >>> server.read(memory, 1, into)
    >>> server.free(memory)
    >>> into.tolist()
    [2, 3]
    """

    compiler: Compiler
    properties: DeviceProperties

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """Fresh memory, aligned to at least 64 bytes. Raises `OutOfMemoryError`."""

    @abstractmethod
    def free(self, memory: Memory) -> None:
        """Give back what `allocate` returned, once the launches so far are past it."""

    @abstractmethod
    def read(self, memory: Memory, offset: int, into: np.ndarray[Any, Any]) -> None:
        """Wait for earlier launches, then fill a flat `uint8` array from `offset` on."""

    @abstractmethod
    def write(self, memory: Memory, offset: int, data: np.ndarray[Any, Any]) -> None:
        """Copy a flat `uint8` array to `offset`, after earlier launches."""

    @abstractmethod
    def load(self, compiled: CompiledKernel, definition: KernelDefinition | None) -> Any:
        """Make code ready for `launch`. It is unloaded when the result is dropped."""

    @abstractmethod
    def launch(
        self,
        module: Any,
        cube_count: tuple[int, int, int],
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> None:
        """Run a grid of at least one cube. Each scalar is a value that its type holds."""

    def explain(
        self,
        module: Any,
        cube_count: tuple[int, int, int],
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> str:
        """How a launch's units would meet the hardware, and why, for a person to read."""
        count = math.prod(cube_count)
        return f"{count:,} cube{'s' * (count != 1)}, whose planes are the device's own."

    def sync(self) -> None:  # noqa: B027 - launches that are done on return need nothing here
        """Wait for every launch so far, and raise the first fault among them."""

    def launch_indirect(
        self,
        module: Any,
        cube_count: BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
        admit: Callable[[tuple[int, int, int]], bool],
    ) -> None:
        """Run a grid whose size is three contiguous `u32` on the device, here by reading them.

        `admit` says whether a count has anything to run, and raises if it is past a limit.
        """
        counts = np.empty(3, np.uint32)
        self.read(cube_count.memory, cube_count.offset, counts.view(np.uint8))
        x, y, z = counts.tolist()
        if admit((x, y, z)):
            self.launch(module, (x, y, z), arrays, scalars)

    def graph(self, launches: Sequence[LaunchArguments]) -> Callable[[int], None]:
        """A function that makes these launches, in order, a given number of times."""

        def run(times: int) -> None:
            for _ in range(times):
                for launch in launches:
                    self.launch(*launch)

        return run

    def timed(self, launch: Callable[[], None]) -> Callable[[], float]:
        """Call `launch`, which makes at most one launch on this server, and time it on the device.

        The result gives the seconds, and waits for them if need be. It is called at most once,
        perhaps many launches later. This default waits before and after, by the host's clock.
        """
        self.sync()
        start = time.perf_counter()
        launch()
        self.sync()
        seconds = time.perf_counter() - start
        return lambda: seconds

    def recycle(self, memory: Memory) -> None:  # noqa: B027 - only a sanitizer needs to know
        """The pool is lending this allocation again, so its contents count as undefined."""

    def dlpack_device(self) -> tuple[int, int] | None:
        """DLPack's device type and number, if a `Memory`'s handle is an address that it knows."""
        return (1, 0) if self.properties.uses_host_memory else None

    def hand_over(self, memory: Memory, stream: int | None) -> None:
        """Put the launches so far before later work on another library's DLPack `stream`."""
        self.sync()
