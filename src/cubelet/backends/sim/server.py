"""The `sim` device's server, and its compiler, which has nothing to do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cubelet.backends.sim.interpreter import run
from cubelet.backends.sim.lanes import Grid
from cubelet.backends.sim.prepared import PreparedProgram
from cubelet.backends.sim.undefined import Allocation
from cubelet.ir import TargetProperties
from cubelet.runtime.contract.compiler import (
    CompiledKernel,
    Compiler,
    KernelDefinition,
    program_of,
    refuse_unknown_options,
)
from cubelet.runtime.contract.host import HostServer
from cubelet.runtime.contract.server import DeviceProperties
from cubelet.runtime.memory.views import BufferView, Memory

_LARGEST_TRACKED = 1 << 30
"""Tracking touches every page, and the system backs a larger allocation only where it is used."""


class SimCompiler(Compiler):
    def __init__(self, target: TargetProperties) -> None:
        self._target = target

    @property
    def target_properties(self) -> TargetProperties:
        return self._target

    def cache_key(self, definition: KernelDefinition) -> None:
        return None

    def compile(self, definition: KernelDefinition, options: Mapping[str, Any]) -> CompiledKernel:
        refuse_unknown_options("sim", options)
        return CompiledKernel(str(definition))


class SimServer(HostServer):
    def __init__(self, target: TargetProperties) -> None:
        self.compiler = SimCompiler(target)
        plane_dim = target.plane_dim_min
        # It reports several processors, so that routines split their work as they would on a GPU.
        self.properties = DeviceProperties(
            processors=8, plane_dim_min=plane_dim, plane_dim_max=plane_dim, uses_host_memory=True
        )
        self._allocations: dict[int, Allocation] = {}

    def allocate(self, size: int) -> Memory:
        memory = super().allocate(size + -size % 8)
        self.recycle(memory)
        return memory

    def recycle(self, memory: Memory) -> None:
        if 0 < memory.size <= _LARGEST_TRACKED:
            self._allocations[memory.handle] = Allocation(memory)

    def free(self, memory: Memory) -> None:
        self._allocations.pop(memory.handle, None)
        super().free(memory)

    def write(self, memory: Memory, offset: int, data: np.ndarray[Any, Any]) -> None:
        super().write(memory, offset, data)
        if memory.handle in self._allocations:
            self._allocations[memory.handle].written[offset : offset + data.size] = 1

    def load(
        self, compiled: CompiledKernel, definition: KernelDefinition | None
    ) -> PreparedProgram:
        assert definition is not None, "SimCompiler refuses hand-written source"
        return PreparedProgram(program_of(definition))

    def launch(
        self,
        module: PreparedProgram,
        cube_count: tuple[int, int, int],
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> None:
        grid = Grid(cube_count, module.program.units, self.properties.plane_dim_min)
        run(module, grid, arrays, scalars, self._allocations)
