"""The server of one WebGPU device."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from types import TracebackType
from typing import Any

import numpy as np
import wgpu

from cubelet.backends.wgpu import faults
from cubelet.backends.wgpu.adapters import TIMESTAMPS, Adapter
from cubelet.backends.wgpu.bindings import BufferWindow
from cubelet.backends.wgpu.compiler import WgslCompiler
from cubelet.backends.wgpu.features import MAX_GROUPS
from cubelet.backends.wgpu.internal_shaders import InternalShaders, fold
from cubelet.backends.wgpu.modules import SourceModule, WgpuModule
from cubelet.backends.wgpu.records import CountCheck, FaultRecord
from cubelet.backends.wgpu.shader import GUARANTEED_UNITS
from cubelet.backends.wgpu.stream import Pipeline, Shader, Stream, Usage
from cubelet.backends.wgpu.timing import Timer, Timestamps
from cubelet.dtypes import i32
from cubelet.errors import DeviceError, KernelCompileError, LaunchError, OutOfMemoryError
from cubelet.runtime.contract.compiler import CompiledKernel, KernelDefinition
from cubelet.runtime.contract.server import ComputeServer
from cubelet.runtime.memory.views import BufferView, Memory

_ARRAY_USAGE = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST
_COPY_BYTES = 32 << 20
"""Reads and writes go in pieces of this size, which bounds the staging memory."""


class _DeviceLock:
    """Holds the device's lock, and raises wgpu-py's errors as Cubelet's."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self._lock.release()
        if isinstance(error, wgpu.GPUError) and "not enough memory" in str(error).lower():
            raise OutOfMemoryError("the wgpu device is out of memory") from error
        # wgpu-py raises a plain RuntimeError when a wait fails.
        if isinstance(error, wgpu.GPUError) or kind is RuntimeError:
            raise DeviceError(f"the wgpu device failed: {error}") from error


class _Caller(threading.local):
    timer: Timer | None = None
    """While this thread's next launch is being timed."""


class WgpuServer(ComputeServer):
    compiler: WgslCompiler

    def __init__(self, adapter: Adapter) -> None:
        self._lock = _DeviceLock()
        enabled = adapter.wanted_features()
        self.compiler = WgslCompiler(adapter.shader_features(enabled))
        self.properties = adapter.properties(self.compiler.features)
        with self._lock:
            self._device = adapter.native.request_device_sync(required_features=sorted(enabled))
            self._stream = Stream(self._device)
        self._limits = adapter.usable_limits(self._device.limits)
        self._may_skip_dispatches = adapter.is_metal
        self._internal_shaders = InternalShaders(self._stream)
        self._records: dict[threading.Thread, FaultRecord] = {}
        self._caller = _Caller()
        self._has_timestamps = TIMESTAMPS in enabled

    def allocate(self, size: int) -> Memory:
        if size > (limit := self._device.limits["max-buffer-size"]):
            raise OutOfMemoryError(f"cannot allocate {size:,} bytes: wgpu allows {limit:,} here")
        with self._lock:
            return Memory(self._device.create_buffer(size=size, usage=_ARRAY_USAGE), size)

    def free(self, memory: Memory) -> None:
        with self._lock:
            self._stream.destroy(memory.handle)

    def read(self, memory: Memory, offset: int, into: np.ndarray[Any, Any]) -> None:
        with self._lock:
            for first in range(0, into.size, _COPY_BYTES):
                self._finish((memory.handle, offset + first, into[first : first + _COPY_BYTES]))

    def write(self, memory: Memory, offset: int, data: np.ndarray[Any, Any]) -> None:
        head = min(-offset % 4, data.size)
        tail = head + (data.size - head) // 4 * 4
        with self._lock:
            for first in range(head, tail, _COPY_BYTES):
                piece = data[first : min(first + _COPY_BYTES, tail)]
                self._stream.write(memory.handle, offset + first, piece)
            for first, piece in ((0, data[:head]), (tail, data[tail:])):
                if piece.size:
                    self._internal_shaders.write_part_of_word(
                        memory.handle, offset + first, piece.tobytes()
                    )
            self._stream.submit_if_full()

    def sync(self) -> None:
        with self._lock:
            self._finish()

    def _finish(self, *reads: tuple[Any, int, np.ndarray[Any, Any]]) -> None:
        """Wait, read, and raise a fault of this thread's.

        Another's is raised too if that thread has ended, or if the fault may spoil what is read.
        """
        me, buffers = threading.current_thread(), {buffer for buffer, _, _ in reads}
        mine = {
            thread: record
            for thread, record in self._records.items()
            if thread is me or not thread.is_alive() or record.written & buffers
        }
        used = [record for record in mine.values() if record.launched]
        self._stream.read(*reads, *((r.window.buffer, 0, r.words.view(np.uint8)) for r in used))
        for thread, record in mine.items():
            # A record that holds a fault is not reused: the thread's next launch makes another.
            if thread is not me or record.words[faults.CLAIMED]:
                del self._records[thread]
            record.raise_fault(self.properties.max_loop_iterations)

    def _record_for(self, module: WgpuModule, arrays: Sequence[BufferView]) -> FaultRecord:
        thread = threading.current_thread()
        record = self._records.get(thread)
        if record is None:
            buffer = self._device.create_buffer(size=faults.RECORD_BYTES, usage=_ARRAY_USAGE)
            record = self._records[thread] = FaultRecord(buffer)
        record.launched[module.tag] = module.program
        for k in module.written:
            record.written.add(arrays[k].memory.handle)
        return record

    def load(
        self, compiled: CompiledKernel, definition: KernelDefinition | None
    ) -> WgpuModule | SourceModule:
        if definition is None:
            return SourceModule(compiled, self._limits, self._create_pipeline)
        return WgpuModule(compiled, definition, self.compiler, self._limits, self._create_generated)

    def _create_generated(self, kernel: str, shader: Shader) -> Pipeline:
        pipeline = self._create_pipeline(kernel, shader)
        if self._may_skip_dispatches and pipeline.units > GUARANTEED_UNITS:
            with self._lock:
                runs = self._internal_shaders.probe(pipeline, shader.writable)
            if not runs:
                raise LaunchError(
                    f"kernel {kernel!r} has too many registers in use for this GPU to run a cube "
                    f"of {pipeline.units} units; give it a cube of {GUARANTEED_UNITS} or fewer"
                )
        return pipeline

    def _create_pipeline(self, kernel: str, shader: Shader) -> Pipeline:
        with self._lock:
            try:
                return self._stream.create_pipeline(shader)
            except wgpu.GPUValidationError as error:
                if "is lost" in str(error):
                    raise
                raise KernelCompileError(f"wgpu refuses it: {error}", kernel=kernel) from None

    def launch(
        self,
        module: WgpuModule | SourceModule,
        cube_count: tuple[int, int, int],
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
    ) -> None:
        stream = self._stream
        if isinstance(module, SourceModule):
            if cube_count[0] > MAX_GROUPS:
                raise LaunchError(
                    f"kernel {module.name!r} is launched with {cube_count[0]} cubes on one axis, "
                    f"but hand-written WGSL can have {MAX_GROUPS} (max_cube_count)"
                )
            pipeline, windows = module.pipeline, module.windows(arrays)
            with self._lock:
                info = stream.stage_info(pipeline.info, list(scalars))
                self._dispatch(pipeline, windows, info, cube_count)
            return
        pipeline, windows, starts = module.prepare(arrays)
        with self._lock:
            windows.append(self._record_for(module, arrays).window)
            info = stream.stage_info(pipeline.info, [*cube_count, module.tag, 0, *starts, *scalars])
            self._dispatch(pipeline, windows, info, fold(cube_count))

    def launch_indirect(
        self,
        module: WgpuModule | SourceModule,
        cube_count: BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[bool | int | float],
        admit: CountCheck,
    ) -> None:
        if isinstance(module, SourceModule):
            super().launch_indirect(module, cube_count, arrays, scalars, admit)
            return
        stream = self._stream
        pipeline, windows, starts = module.prepare(arrays)
        with self._lock:
            record = self._record_for(module, arrays)
            record.count_checks[module.tag] = admit
            groups, count = self._internal_shaders.check_grid(
                cube_count, i32.max // pipeline.units, record.window, module.tag
            )
            info = stream.stage_info(pipeline.info, [0, 0, 0, module.tag, 0, *starts, *scalars])
            stream.copy(count, stream.info_buffer, info)
            self._dispatch(pipeline, [*windows, record.window], info, groups)

    def _dispatch(
        self,
        pipeline: Pipeline,
        windows: list[BufferWindow],
        info: int,
        groups: tuple[int, int, int] | BufferWindow,
    ) -> None:
        stream, timer = self._stream, self._caller.timer
        if timer is not None:
            self._timestamps.begin_pass(timer)
        stream.dispatch(pipeline, windows, info, groups)
        if timer is not None:
            stream.commands()  # This ends the pass.
        stream.submit_if_full()

    @cached_property
    def _timestamps(self) -> Timestamps:
        return Timestamps(self._stream)

    def timed(self, launch: Callable[[], None]) -> Callable[[], float]:
        with self._lock:
            timer = self._timestamps.timer() if self._has_timestamps else None
        if timer is None:
            return super().timed(launch)
        self._caller.timer = timer
        try:
            launch()
        finally:
            self._caller.timer = None

        def seconds() -> float:
            with self._lock:
                return self._timestamps.seconds(timer)

        return seconds
