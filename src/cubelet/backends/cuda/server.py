"""One instance on one GPU: its memory, its loaded kernels and its launches."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from cubelet.backends.cuda.compiler import CudaCompiler
from cubelet.backends.cuda.context import Context
from cubelet.backends.cuda.driver import Card, Driver
from cubelet.backends.cuda.module import Module
from cubelet.backends.cuda.reports import FaultRecord, PrintLog
from cubelet.backends.cuda.stream import Loan, Stream, is_side_stream
from cubelet.errors import LaunchError, OutOfMemoryError
from cubelet.runtime.contract.compiler import CompiledKernel, KernelDefinition, program_of
from cubelet.runtime.contract.server import ComputeServer, DeviceProperties
from cubelet.runtime.graph.plan import Plan, Shortcut
from cubelet.runtime.graph.python_shortcut import python_shortcut
from cubelet.runtime.memory import dlpack
from cubelet.runtime.memory.views import BufferView, Memory

_OWN_SHARED = 16
"""Kept back from kernels, for the word by which a cube agrees to stop after a fault."""


class CudaServer(ComputeServer):
    def __init__(self, driver: Driver, card: Card, compiler: CudaCompiler) -> None:
        self.card = card
        self.compiler = compiler
        self.properties = DeviceProperties(
            processors=card.processors, max_shared_memory=card.max_shared_memory - _OWN_SHARED
        )
        self._context = Context(driver, card)
        with self._context:
            self._stream = Stream(self._context)
        self._records: dict[threading.Thread, FaultRecord] = {}
        self._last_users: dict[int, FaultRecord | None] = {}
        """For each of our allocations, where the last checked launch on it reports."""
        self._on_side_streams: set[int] = set()
        self._idle_timers: list[tuple[Any, Any]] = []

    def allocate(self, size: int) -> Memory:
        with self._context:
            try:
                address = self._context.allocate(size)
            except OutOfMemoryError:
                # This gives back every loan and module that it can, and the pool tries again.
                self._stream.wait()
                self._context.collect()
                raise
            self._last_users[address] = None
        return Memory(address, size, self._context)

    def free(self, memory: Memory) -> None:
        with self._context:
            del self._last_users[memory.handle]
            self._on_side_streams.discard(memory.handle)
            self._context.drop(memory.handle)
            self._context.collect()

    def recycle(self, memory: Memory) -> None:
        self._last_users[memory.handle] = None
        if memory.handle in self._on_side_streams:
            # A library drops an array while its work on it is still queued. Its stream may be
            # gone by now, so wait for them all.
            with self._context as driver:
                driver.cuCtxSynchronize()
                self._on_side_streams.discard(memory.handle)

    def read(self, memory: Memory, offset: int, into: np.ndarray[Any, Any]) -> None:
        with self._context:
            self._follow(memory)
            self._stream.download(memory.handle + offset, into)
            self._raise_fault(self._last_users.get(memory.handle))

    def write(self, memory: Memory, offset: int, data: np.ndarray[Any, Any]) -> None:
        with self._context:
            self._follow(memory)
            self._stream.upload(memory.handle + offset, data)

    def sync(self) -> None:
        with self._context:
            self._stream.wait()
            self._raise_fault(None)

    def load(self, compiled: CompiledKernel, definition: KernelDefinition | None) -> Module:
        sites = [] if definition is None else program_of(definition).sites
        with self._context:
            self._context.collect()
            return Module(self._context, compiled, sites)

    def launch(
        self,
        module: Module,
        cube_count: tuple[int, int, int],
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> None:
        values: list[Any] = []
        loans = []
        for view in arrays:
            memory = view.memory
            values.append(memory.handle + view.offset)
            if type(memory.owner) is Loan:
                loans.append(memory.owner)
        values += scalars
        with self._context:
            self._stream.return_finished_loans()
            if module.faults:
                record = self._records.get(threading.current_thread()) or self._new_record()
                record.expect(module.tag, module.name, module.sites)
                values += record.address, module.tag
                for view in arrays:
                    if view.memory.handle in self._last_users:
                        self._last_users[view.memory.handle] = record
            if module.prints:
                values.append(self._log.address)
            if loans:
                self._stream.borrowing(loans, partial(self._enqueue, module, cube_count, values))
            else:
                self._enqueue(module, cube_count, values)
            if module.prints:
                self._log.flush(module.name, module.sites)

    def _enqueue(self, module: Module, cube_count: tuple[int, int, int], values: list[Any]) -> None:
        (x, y, z), most = cube_count, self.card.max_grid_x
        if module.splits:
            for first in range(0, x, most):
                module.launch(
                    (min(x - first, most), y, z), [*values, first, x], self._stream.handle
                )
        elif x <= most:
            module.launch(cube_count, values, self._stream.handle)
        else:
            raise LaunchError(
                f"kernel {module.name!r} is launched with {x} cubes, but hand-written source can "
                f"have only {most} along X"
            )

    def shortcut(self, plan: Plan) -> Shortcut:
        return python_shortcut(plan, self.launch)

    def timed(self, launch: Callable[[], None]) -> Callable[[], float]:
        context, idle = self._context, self._idle_timers
        with context as driver:
            create = partial(context.create_event, timed=True)
            start, stop = idle.pop() if idle else (create(), create())
            driver.cuEventRecord(start, self._stream.handle)

        def seconds() -> float:
            with context:
                driver.cuEventSynchronize(stop)
                return float(driver.cuEventElapsedTime(start, stop)) / 1000

        weakref.finalize(seconds, idle.append, (start, stop))
        launch()  # Outside the context's lock, which must be taken after the pool's.
        with context:
            driver.cuEventRecord(stop, self._stream.handle)
        return seconds

    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self.card.ordinal

    def hand_over(self, memory: Memory, stream: int | None) -> None:
        with self._context:
            self._follow(memory)
            if stream is not None and is_side_stream(stream):
                self._stream.precede(stream)
            if memory.handle in self._last_users and (stream == -1 or is_side_stream(stream)):
                self._on_side_streams.add(memory.handle)

    def take_over(self, memory: Memory) -> None:
        """Put later launches after the work that the lender of `memory` has queued."""
        if is_side_stream(memory.owner.current_stream()):
            with self._context:
                self._follow(memory)

    def _follow(self, memory: Memory) -> None:
        stream = memory.owner.current_stream() if type(memory.owner) is Loan else None
        if stream is not None and is_side_stream(stream):
            self._stream.follow(stream)

    @cached_property
    def _log(self) -> PrintLog:
        return PrintLog(self._context, self._stream)

    def _new_record(self) -> FaultRecord:
        """A thread inherits the record of one that has ended, with any fault in it."""
        ended = next((thread for thread in self._records if not thread.is_alive()), None)
        record = self._records.pop(ended) if ended else FaultRecord(self._context, self._stream)
        self._records[threading.current_thread()] = record
        return record

    def _raise_fault(self, last_user: FaultRecord | None) -> None:
        """A fault goes to its own thread, unless that has ended or its output is being read."""
        current = threading.current_thread()
        for thread, record in self._records.items():
            concerned = thread is current or record is last_user or not thread.is_alive()
            if concerned and (error := record.take()):
                raise error
