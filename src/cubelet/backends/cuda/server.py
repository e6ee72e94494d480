"""One instance on one GPU: its memory, its loaded kernels and its launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from cubelet.backends.cuda.compiler import CudaCompiler
from cubelet.backends.cuda.context import Context
from cubelet.backends.cuda.driver import Card, Driver
from cubelet.backends.cuda.foreign_graphs import forget_destroyed_graphs, graph_capturing
from cubelet.backends.cuda.graph import CudaGraph
from cubelet.backends.cuda.lenders import LEGACY, Loan
from cubelet.backends.cuda.module import CudaModule, GridSize
from cubelet.backends.cuda.reports import FaultRecord, Faults, PrintLog
from cubelet.backends.cuda.stream import Route, Streams
from cubelet.backends.cuda.tensor_cores import exact_types
from cubelet.backends.cuda.timing import DELAY, Stopwatch
from cubelet.errors import OutOfMemoryError
from cubelet.runtime.cache.task import compile_code
from cubelet.runtime.contract.compiler import CompiledKernel, KernelDefinition
from cubelet.runtime.contract.server import ComputeServer, DeviceProperties, LaunchArguments
from cubelet.runtime.memory import dlpack
from cubelet.runtime.memory.views import BufferView, Memory

_OWN_SHARED = 16
"""Kept back from kernels, for the word by which a cube agrees to stop after a fault."""
_UNORDERED = -1
"""DLPack's stream for a consumer that wants no ordering."""


def _loans(*memories: Memory) -> list[Loan]:
    return [memory.owner for memory in memories if type(memory.owner) is Loan]


class CudaServer(ComputeServer):
    def __init__(self, driver: Driver, card: Card, compiler: CudaCompiler) -> None:
        self.card = card
        self.compiler = compiler
        self.properties = DeviceProperties(
            processors=card.processors,
            max_shared_memory=card.max_shared_memory - _OWN_SHARED,
            matrix_types=exact_types(compiler.capability),
        )
        self._context = Context(driver, card)
        with self._context:
            self._streams = Streams(self._context)
        self._faults = Faults(self._context, self._streams)
        self._last_users: dict[int, FaultRecord | None] = {}
        """For each of our allocations, where the last checked launch on it reports."""
        self._consumers: dict[int, set[int]] = {}
        """For each of our allocations that has been exported, the streams that it went to."""

    def allocate(self, size: int) -> Memory:
        with self._context:
            forget_destroyed_graphs()
            try:
                address = self._context.allocate(size)
            except OutOfMemoryError:
                # This gives back all that it can, and the pool tries again.
                if (route := self._streams.route()).graph is None:
                    self._streams.wait(route)
                    self._context.collect()
                    self._context.release_local_memory()
                raise
            self._last_users[address] = None
        return Memory(address, size, self._context)

    def free(self, memory: Memory) -> None:
        with self._context:
            self._drop(memory.handle)
            self._collect()

    def recycle(self, memory: Memory) -> None:
        with self._context as driver:
            route = self._streams.route()
            if route.graph is not None:
                # Nothing orders a graph after the work that may still be using this block.
                used, memory.handle = memory.handle, self._context.allocate(memory.size)
                self._drop(used)
            elif consumers := self._consumers.pop(memory.handle, None):
                # A library drops an array while its work on it is still queued. A stream that is
                # no longer current may be gone by now, so then wait for them all.
                if consumers <= {LEGACY, route.stream, *route.others}:
                    for stream in consumers:
                        self._streams.join(Route(stream))
                else:
                    driver.cuCtxSynchronize()
            self._last_users[memory.handle] = None

    def read(self, memory: Memory, offset: int, into: np.ndarray[Any, Any]) -> None:
        with self._context:
            route = self._streams.route(_loans(memory))
            self._streams.download(route, memory.handle + offset, into)
            self._after_wait(route, self._last_users.get(memory.handle))

    def write(self, memory: Memory, offset: int, data: np.ndarray[Any, Any]) -> None:
        with self._context:
            self._streams.upload(self._streams.route(_loans(memory)), memory.handle + offset, data)

    def sync(self) -> None:
        with self._context:
            route = self._streams.route()
            self._streams.wait(route)
            self._after_wait(route, None)

    def load(self, compiled: CompiledKernel, definition: KernelDefinition | None) -> CudaModule:
        with self._context:
            self._collect()
            return CudaModule(self._context, compiled, definition)

    def launch(
        self,
        module: CudaModule,
        cube_count: GridSize,
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> None:
        if not module.suits(arrays):
            module = self._overlapping(module)
        memories = [view.memory for view in arrays]
        loans, streams = _loans(*memories), self._streams
        with self._context:
            route = streams.route(loans)
            if route.graph is None:
                streams.return_finished_loans()
            else:
                route.graph.keep(module, *(m for m in memories if type(m.owner) is not Loan))
            record = None
            if module.faults:
                record = self._faults.record_for(route)
                self._expect(record, module, memories)
            values = _values(module, arrays, scalars, record)
            if module.prints:
                route.refuse_capture(f"print from kernel {module.name!r}")
                values.append(self._log.address)
            for grid, piece in module.pieces(cube_count, values):
                streams.queue(route, partial(module.launch, grid, piece), loans)
            if module.prints:
                self._log.flush(route, module.name, module.sites)

    def graph(self, launches: Sequence[LaunchArguments]) -> Callable[[int], None]:
        launches = [
            (module if module.suits(arrays) else self._overlapping(module), count, arrays, scalars)
            for module, count, arrays, scalars in launches
        ]
        memories = list({view.memory: None for launch in launches for view in launch[2]})
        loans, streams = _loans(*memories), self._streams
        modules = {launch[0] for launch in launches}
        one_by_one = super().graph(launches)
        if not launches or any(module.prints for module in modules):
            return one_by_one
        graphs: dict[FaultRecord, CudaGraph] = {}  # A graph has its record's address built in.

        def build(record: FaultRecord) -> CudaGraph:
            pieces = (
                (module, grid, values)
                for module, count, arrays, scalars in launches
                for grid, values in module.pieces(count, _values(module, arrays, scalars, record))
            )
            return CudaGraph(self._context, pieces)

        def run_as_graph() -> bool:
            with self._context:
                route = streams.route(loans)
                if route.graph is not None:  # One graph cannot be launched into another.
                    return False
                streams.return_finished_loans()
                record = self._faults.record_for(route)
                for module in modules:
                    module.note_local_memory()
                    if module.faults:
                        self._expect(record, module, memories)
                if record not in graphs:
                    graphs[record] = build(record)
                streams.queue(route, graphs[record].launch, loans)
                return True

        def run(times: int) -> None:
            for _ in range(times):
                if not run_as_graph():
                    one_by_one(1)

        return run

    def timed(self, launch: Callable[[], None]) -> Callable[[], float]:
        return self._stopwatch.time(launch)

    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self.card.ordinal

    def hand_over(self, memory: Memory, stream: int | None) -> None:
        stream = stream or LEGACY
        with self._context as driver:
            route = self._streams.route(_loans(memory))
            graph = route.graph
            if graph is None and stream not in (LEGACY, _UNORDERED):
                graph = graph_capturing(driver, stream)
            if graph is not None:
                graph.keep(memory)
            else:
                self._streams.join(route)
                if stream not in (route.stream, _UNORDERED):
                    self._streams.join(Route(stream))
            if memory.handle in self._last_users:
                self._consumers.setdefault(memory.handle, set()).add(stream)

    def take_over(self, memory: Memory) -> None:
        """Put later launches after the work that the lender of `memory` has queued."""
        if (memory.owner.current_stream() or LEGACY) != LEGACY:
            with self._context:
                self._streams.join(self._streams.route([memory.owner]))

    @cached_property
    def _log(self) -> PrintLog:
        return PrintLog(self._context, self._streams)

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        delay = self.load(self.compiler.compile_source(DELAY, {}), None)
        return Stopwatch(self._context, self._streams, delay)

    def _overlapping(self, module: CudaModule) -> CudaModule:
        if module.overlapping is None:
            assert module.definition is not None
            compiled = compile_code(self.compiler, module.definition, {"overlapping": True})
            module.overlapping = self.load(compiled, module.definition)
        return module.overlapping

    def _expect(self, record: FaultRecord, module: CudaModule, memories: Sequence[Memory]) -> None:
        record.expect(module)
        for memory in memories:
            if memory.handle in self._last_users:
                self._last_users[memory.handle] = record

    def _after_wait(self, route: Route, last_user: FaultRecord | None) -> None:
        """The launches so far are done."""
        self._context.release_local_memory(only_if_large=True)
        self._faults.raise_first(route, last_user)

    def _drop(self, address: int) -> None:
        del self._last_users[address]
        self._consumers.pop(address, None)
        self._context.drop(address)

    def _collect(self) -> None:
        """Waiting for the whole GPU would spoil a capture, so then this is left for later."""
        if self._streams.route().graph is None:
            self._context.collect()


def _values(
    module: CudaModule,
    arrays: Sequence[BufferView],
    scalars: Sequence[bool | int | float],
    record: FaultRecord | None,
) -> list[Any]:
    values = [*[view.memory.handle + view.offset for view in arrays], *scalars]
    if module.faults and record is not None:
        values += record.address, module.tag
    return values
