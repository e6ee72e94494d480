"""The `cpu` device's server."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from cubelet.backends.cpu.compiler import CpuCompiler
from cubelet.backends.cpu.module import CpuModule
from cubelet.backends.cpu.pool import shared_pool
from cubelet.backends.cpu.replay import NativeReplay
from cubelet.runtime.contract.compiler import CompiledKernel, KernelDefinition, program_of
from cubelet.runtime.contract.host import HostServer
from cubelet.runtime.contract.server import DeviceProperties, LaunchArguments
from cubelet.runtime.forks import SETUP_LOCK
from cubelet.runtime.memory.views import BufferView, first_byte
from cubelet.runtime.threads import usable_cores

if TYPE_CHECKING:
    from cubelet.runtime.graph.dispatch import Call, Dispatcher
    from cubelet.runtime.graph.graph import Node
    from cubelet.runtime.trace import Trace


class CpuServer(HostServer):
    compiler: CpuCompiler

    def __init__(self, compiler: CpuCompiler) -> None:
        self.compiler = compiler
        # Routines split their work by this, and no result may depend on the number of threads.
        self.properties = DeviceProperties(processors=usable_cores(), uses_host_memory=True)

    def load(self, compiled: CompiledKernel, definition: KernelDefinition | None) -> CpuModule:
        assert definition is not None, "CpuCompiler refuses hand-written source"
        with SETUP_LOCK:
            return CpuModule(self.compiler, compiled, program_of(definition), shared_pool())

    def launch(
        self,
        module: CpuModule,
        cube_count: tuple[int, int, int],
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> None:
        x, y, z = cube_count
        addresses = [view.memory.handle + view.offset for view in arrays]
        module.run(module.pack(cube_count, addresses, scalars), x * y * z)

    def explain(
        self,
        module: CpuModule,
        cube_count: tuple[int, int, int],
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> str:
        packed = module.pack(cube_count, [first_byte(view) for view in arrays], scalars)
        return module.explain(packed, math.prod(cube_count))

    def graph(self, launches: Sequence[LaunchArguments]) -> Callable[[int], None]:
        if not launches or any(module.prints for module, *_ in launches):
            return super().graph(launches)
        return NativeReplay(launches)

    def dispatcher(self, trace: Trace, nodes: list[Node], result: Call) -> Dispatcher | None:
        from cubelet.backends.cpu.dispatcher import native_dispatcher  # Not for a single launch.

        return native_dispatcher(trace, nodes, result)
