"""Loaded kernels. Each turns a launch's arguments into what a dispatch needs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from cubelet.backends.wgpu.bindings import BufferWindow, Slot, bind, separate_slots
from cubelet.backends.wgpu.compiler import WgslCompiler
from cubelet.backends.wgpu.info import HEADER, InfoLayout
from cubelet.backends.wgpu.shader import ENTRY
from cubelet.backends.wgpu.stream import Pipeline, Shader
from cubelet.dtypes import ELEMENT_TYPES, u32
from cubelet.errors import LaunchError
from cubelet.runtime.cache.task import compile_code
from cubelet.runtime.contract.compiler import CompiledKernel, KernelDefinition, program_of
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView

CreatePipeline = Callable[[str, Shader], Pipeline]
"""The string is the kernel's name, for errors."""

_TAGS = itertools.count(1)
_TYPES = {dtype.name: dtype for dtype in ELEMENT_TYPES}


class WgpuModule:
    """A Cubelet kernel, with a pipeline for each way in which its arguments have shared buffers."""

    def __init__(
        self,
        compiled: CompiledKernel,
        definition: KernelDefinition,
        compiler: WgslCompiler,
        limits: dict[str, int],
        create: CreatePipeline,
    ) -> None:
        self.program = program = program_of(definition)
        self.tag = next(_TAGS)
        self._definition, self._compiler, self._create = definition, compiler, create
        self._alignment = limits["min-storage-buffer-offset-alignment"]
        self._largest_window = limits["max-storage-buffer-binding-size"]
        self._written = [argument.written for argument in definition.arguments if argument.is_array]
        self.written = [k for k, writes in enumerate(self._written) if writes]
        """The places of the arrays that it writes."""
        most = limits["max-storage-buffers-per-shader-stage"] - 1  # The fault record takes one.
        if len(self._written) > most:
            raise LaunchError(
                f"kernel {program.name!r} takes {len(self._written)} arrays, "
                f"but this wgpu adapter allows {most}"
            )
        shared = compiled.metadata["shared_bytes"]
        if shared > (allowed := limits["max-compute-workgroup-storage-size"]):
            raise LaunchError(
                f"kernel {program.name!r} needs {shared} bytes of shared memory, with padding and "
                f"its fault checks, but this wgpu adapter allows {allowed} (max_shared_memory)"
            )
        words = [u32] * (len(HEADER) + len(self._written))
        self._info = InfoLayout([*words, *(p.value.type for p in program.parameters)])
        slots = separate_slots(self._written)
        self._usual = self._pipeline(compiled, slots)
        self._pipelines = {slots: self._usual}

    def _pipeline(self, compiled: CompiledKernel, slots: Sequence[Slot]) -> Pipeline:
        writable = [*dict(slots).values(), True]
        name, units = self.program.name, self.program.units
        return self._create(name, Shader(compiled.source, ENTRY, writable, self._info, units))

    def prepare(
        self, arrays: Sequence[BufferView]
    ) -> tuple[Pipeline, list[BufferWindow], list[int]]:
        """The pipeline, the arrays' windows, and where in its window each array starts."""
        # Whole buffers let every view of them use one bind group.
        windows, starts, largest = [], [], self._largest_window
        for view in arrays:
            memory = view.memory
            window = BufferWindow(memory.handle, 0, memory.size)
            if memory.size > largest or window in windows:
                return self._prepare_parts(arrays)
            windows.append(window)
            starts.append(view.offset // view.dtype.itemsize)
        return self._usual, windows, starts

    def _prepare_parts(
        self, arrays: Sequence[BufferView]
    ) -> tuple[Pipeline, list[BufferWindow], list[int]]:
        largest = self._largest_window
        slots, windows = bind(arrays, self._written, self._alignment)
        for buffer, slot in zip(self.program.arguments, slots, strict=True):
            if (size := windows[slot.binding].size) > largest:
                raise LaunchError(
                    f"kernel {self.program.name!r} needs {size} bytes to bind {buffer.name!r} from "
                    "an aligned start, with any arguments that overlap it, but this wgpu adapter "
                    f"allows {largest} (max_buffer_size)"
                )
        if slots not in self._pipelines:
            compiled = compile_code(self._compiler, self._definition, {"slots": slots})
            self._pipelines[slots] = self._pipeline(compiled, slots)
        starts = [
            (view.offset - windows[slot.binding].start) // view.dtype.itemsize
            for view, slot in zip(arrays, slots, strict=True)
        ]
        return self._pipelines[slots], windows, starts


class SourceModule:
    """Hand-written WGSL. Each array is bound exactly, since the source is told no offsets."""

    def __init__(
        self, compiled: CompiledKernel, limits: dict[str, int], create: CreatePipeline
    ) -> None:
        metadata = compiled.metadata
        self.name: str = metadata["entry"]
        self._alignment = limits["min-storage-buffer-offset-alignment"]
        self._written: list[bool] = metadata["written"]
        info = InfoLayout([_TYPES[name] for name in metadata["scalars"]])
        units = math.prod(metadata["cube_dim"])
        shader = Shader(compiled.source, self.name, self._written, info, units)
        self.pipeline = create(self.name, shader)

    def windows(self, arrays: Sequence[BufferView]) -> list[BufferWindow]:
        changed = [v.memory.handle for v, w in zip(arrays, self._written, strict=True) if w]
        windows = []
        for number, (view, written) in enumerate(zip(arrays, self._written, strict=True)):
            size = span_of(view.shape, view.strides)[1] * view.dtype.itemsize
            if not size:
                problem = "is empty, which WebGPU cannot bind"
            elif view.offset % self._alignment:
                problem = f"must start on a multiple of {self._alignment} bytes; pass a copy"
            elif changed.count(view.memory.handle) > written:
                problem = "shares its buffer with another that is written; pass a copy"
            else:
                windows.append(BufferWindow(view.memory.handle, view.offset, size + -size % 4))
                continue
            raise LaunchError(f"kernel {self.name!r}: the array at binding {number} {problem}")
        return windows
