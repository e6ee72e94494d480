"""One server's reference to a GPU's primary context, with everything that it has made there."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cubelet.backends.cuda.driver import Card, Driver
from cubelet.errors import CubeletError, OutOfMemoryError

_LARGE_SHARE = 16
"""Local memory past this share of the card's is given back at the next wait. Reserving it again is
slow, so less is kept."""


class Context:
    """`with context:` takes its lock and makes it current, then restores the caller's context.

    Every method but `__del__` needs that. The primary context is the one that PyTorch, CuPy and JAX
    use, so their pointers and streams are valid in it.
    """

    def __init__(self, driver: Driver, card: Card) -> None:
        self.driver = driver
        self.card = card
        self._lock = threading.RLock()
        self._destructors: dict[int, tuple[Callable[[Any], Any], Any]] = {}
        self._dropped: deque[Any] = deque()
        self._stack_limit = driver.api.CUlimit.CU_LIMIT_STACK_SIZE
        self._local_memory = self._usual_stack = 0
        self._push, self._pop = driver.cuCtxPushCurrent, driver.api.cuCtxPopCurrent
        self._handle = driver.cuDevicePrimaryCtxRetain(card.handle)

    def __enter__(self) -> Driver:
        self.driver.check_process()  # Before the lock, which a forked child may find held.
        self._lock.acquire()
        try:
            self._push(self._handle)
        except BaseException:
            self._lock.release()
            raise
        return self.driver

    def __exit__(self, *exception: object) -> None:
        try:
            # After a crash this fails as every call does, and would hide the first error.
            self._pop()
        finally:
            self._lock.release()

    def allocate(self, size: int) -> int:
        try:
            with self._beside_capture():
                return int(self._own(int(self.driver.cuMemAlloc(size)), self.driver.cuMemFree))
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"cannot allocate {size:,} bytes on {self.card.name}, which has "
                f"{self.card.memory:,} in all"
            ) from None

    def allocate_zeros(self, size: int) -> int:
        """The bytes are zero on return, for every stream."""
        driver, address = self.driver, self.allocate(size)
        with self._beside_capture():
            stream = driver.cuStreamCreate(int(driver.api.CUstream_flags.CU_STREAM_NON_BLOCKING))
            driver.cuMemsetD8Async(address, 0, size, stream)
            driver.cuStreamSynchronize(stream)
            driver.cuStreamDestroy(stream)
        return address

    def load_module(self, image: bytes, entry: str) -> tuple[Any, Any]:
        """The module, and its function."""
        with self._beside_capture():
            module = self._own(self.driver.cuModuleLoadData(image), self.driver.cuModuleUnload)
            return module, self.driver.cuModuleGetFunction(module, entry.encode())

    def instantiate(self, graph: Any) -> Any:
        with self._beside_capture():
            runnable = self.driver.cuGraphInstantiate(graph, 0)
        return self._own(runnable, self.driver.cuGraphExecDestroy)

    def note_local_memory(self, size: int) -> None:
        """A kernel that has `size` bytes for each thread is about to be launched.

        The driver then reserves that much for every thread that the GPU can hold, and keeps it.
        """
        if not self._local_memory:
            with self._beside_capture():
                self._usual_stack = self.driver.cuCtxGetLimit(self._stack_limit)
        self._local_memory = max(self._local_memory, size * self.card.resident_threads)

    def release_local_memory(self, *, only_if_large: bool = False) -> None:
        """Have the driver give back what it reserved for our kernels. This waits for the GPU."""
        if self._local_memory > (self.card.memory // _LARGE_SHARE if only_if_large else 0):
            self.driver.cuCtxSetLimit(self._stack_limit, self._usual_stack)
            self._local_memory = 0

    def create_event(self, *, timed: bool = False) -> Any:
        flags = self.driver.api.CUevent_flags
        chosen = flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING
        return self._own(self.driver.cuEventCreate(int(chosen)), self.driver.cuEventDestroy)

    def drop(self, resource: Any) -> None:
        """Leave a resource for `collect`. It needs no lock, so a finaliser may call it."""
        self._dropped.append(resource)

    def collect(self) -> None:
        """Destroy what has been dropped, once no work on any stream can be using it."""
        if count := len(self._dropped):
            self.driver.cuCtxSynchronize()
            for _ in range(count):
                destroy, resource = self._destructors.pop(int(self._dropped.popleft()))
                destroy(resource)

    @contextmanager
    def _beside_capture(self) -> Iterator[None]:
        """Allow calls that take effect at once, which a graph's capture forbids by default."""
        exchange = self.driver.cuThreadExchangeStreamCaptureMode
        before = exchange(self.driver.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            exchange(before)

    def _own(self, resource: Any, destroy: Callable[[Any], Any]) -> Any:
        self._destructors[int(resource)] = destroy, resource
        return resource

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting() or not hasattr(self, "_handle"):
            return
        with suppress(CubeletError):  # A crashed context, or a parent's, has nothing to give back.
            with self as driver:
                driver.cuCtxSynchronize()
                for destroy, resource in self._destructors.values():
                    destroy(resource)
            driver.cuDevicePrimaryCtxRelease(self.card.handle)
