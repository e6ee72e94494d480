"""One device's ordered stream of work. Dispatches gather in a batch, since a submit is slow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._ffi import lib

from cubelet.backends.wgpu.bindings import BufferWindow
from cubelet.backends.wgpu.info import InfoLayout

Usage = wgpu.BufferUsage
INFO_BYTES = 1 << 16
"""The info blocks of one batch."""
BATCH_DISPATCHES = 256
BATCH_UNITS = 1 << 20
"""A batch with this much work is worth a submit of its own."""
SUBMITS_AHEAD = 8
"""How far the host may run ahead of the device, which bounds the memory of queued work."""
STAGING_BYTES = 1 << 16
"""Shorter reads share one staging buffer."""
CACHED_BIND_GROUPS = 1024


@dataclass(frozen=True, slots=True)
class Shader:
    """WGSL that binds storage buffers from 0 on, and then its info block."""

    source: str
    entry: str
    writable: Sequence[bool]
    """For each storage buffer."""
    info: InfoLayout
    units: int
    """In a workgroup."""


@dataclass(frozen=True, slots=True)
class Pipeline:
    native: Any
    layout: Any
    info: InfoLayout
    units: int


class Stream:
    """The caller holds a lock. wgpu-py's errors pass through."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self._queue = device.queue
        self._alignment = device.limits["min-uniform-buffer-offset-alignment"]
        self._info = bytearray(INFO_BYTES)
        self.info_buffer = device.create_buffer(
            size=INFO_BYTES, usage=Usage.UNIFORM | Usage.COPY_DST | Usage.COPY_SRC
        )
        self._staging = self._create_staging(STAGING_BYTES)
        self._layouts: dict[tuple[tuple[bool, ...], int], Any] = {}
        self._bind_groups: dict[tuple[Any, ...], Any] = {}
        self._encoder: Any = None
        self._pass: Any = None
        self._pipeline: Pipeline | None = None
        self._info_used = self._dispatches = self._units = self._submits = 0

    def create_pipeline(self, shader: Shader) -> Pipeline:
        device, writable, info = self.device, shader.writable, shader.info
        key = tuple(writable), info.size
        if key not in self._layouts:
            kinds: list[dict[str, Any]] = [
                *({"type": "storage" if writes else "read-only-storage"} for writes in writable),
                {"type": "uniform", "has_dynamic_offset": True, "min_binding_size": info.size},
            ]
            self._layouts[key] = device.create_bind_group_layout(
                entries=[
                    {"binding": k, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": kind}
                    for k, kind in enumerate(kinds)
                ]
            )
        module = device.create_shader_module(code=shader.source)
        native = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[self._layouts[key]]),
            compute={"module": module, "entry_point": shader.entry},
        )
        return Pipeline(native, self._layouts[key], info, shader.units)

    def stage_info(self, info: InfoLayout, numbers: list[Any]) -> int:
        """Where in `info_buffer` the next dispatch finds these numbers."""
        if self._info_used + info.size > INFO_BYTES:
            self.submit()
        offset = self._info_used
        info.pack_into(self._info, offset, numbers)
        self._info_used += -(-info.size // self._alignment) * self._alignment
        return offset

    def dispatch(
        self,
        pipeline: Pipeline,
        windows: Sequence[BufferWindow],
        info_offset: int,
        groups: tuple[int, int, int] | BufferWindow,
    ) -> None:
        """`groups` is the size of the grid, or else the window in which the device finds it."""
        key = (pipeline.layout, *windows)
        bind_group = self._bind_groups.get(key) or self._create_bind_group(pipeline, key)
        # wgpu-py's wrappers would take a fifth of a launch's time. Errors surface in `submit`.
        encoder = (self._pass or self.begin_pass())._internal
        if pipeline is not self._pipeline:
            lib.wgpuComputePassEncoderSetPipeline(encoder, pipeline.native._internal)
            self._pipeline = pipeline
        lib.wgpuComputePassEncoderSetBindGroup(encoder, 0, bind_group._internal, 1, (info_offset,))
        if isinstance(groups, BufferWindow):
            self._pass.dispatch_workgroups_indirect(groups.buffer, groups.start)
        else:
            x, y, z = groups
            lib.wgpuComputePassEncoderDispatchWorkgroups(encoder, x, y, z)
            self._units += x * y * z * pipeline.units
        self._dispatches += 1

    def submit_if_full(self) -> None:
        if self._dispatches >= BATCH_DISPATCHES or self._units >= BATCH_UNITS:
            self.submit()

    def _create_bind_group(self, pipeline: Pipeline, key: tuple[Any, ...]) -> Any:
        if len(self._bind_groups) >= CACHED_BIND_GROUPS:
            self._bind_groups.clear()
        windows = [*key[1:], BufferWindow(self.info_buffer, 0, pipeline.info.size)]
        self._bind_groups[key] = self.device.create_bind_group(
            layout=pipeline.layout,
            entries=[
                {"binding": k, "resource": {"buffer": buffer, "offset": start, "size": size}}
                for k, (buffer, start, size) in enumerate(windows)
            ],
        )
        return self._bind_groups[key]

    def commands(self) -> Any:
        """The batch's command encoder, between compute passes."""
        if self._pass is not None:
            ended, self._pass, self._pipeline = self._pass, None, None
            ended.end()
        if self._encoder is None:
            self._encoder = self.device.create_command_encoder()
        return self._encoder

    def begin_pass(self, timestamp_writes: dict[str, Any] | None = None) -> Any:
        self._pass = self.commands().begin_compute_pass(timestamp_writes=timestamp_writes)
        return self._pass

    def seconds_per_tick(self) -> float:
        """Of timestamps. wgpu-py has no method for it."""
        return float(lib.wgpuQueueGetTimestampPeriod(self._queue._internal)) * 1e-9

    def copy(self, source: BufferWindow, buffer: Any, start: int) -> None:
        self.commands().copy_buffer_to_buffer(
            source.buffer, source.start, buffer, start, source.size
        )

    def _flush(self) -> None:
        if self._encoder is not None:
            self.submit()

    def submit(self) -> None:
        """Start the batch."""
        used = self._info_used
        try:
            finished = self.commands().finish()
        finally:
            self._encoder = None
            self._info_used = self._dispatches = self._units = 0
        if used:
            self._queue.write_buffer(self.info_buffer, 0, self._info, 0, used)
        self._queue.submit([finished])
        self._submits += 1
        if self._submits > SUBMITS_AHEAD:
            self.read()

    def write(self, buffer: Any, start: int, data: np.ndarray[Any, Any]) -> None:
        """Copy whole words to the device, after the work so far."""
        self._flush()
        self._queue.write_buffer(buffer, start, data)
        # The queue keeps a copy of the data until a submit has been run, so that counts as work.
        self._units += data.size + (BATCH_UNITS // BATCH_DISPATCHES)
        self.submit_if_full()

    def read(self, *parts: tuple[Any, int, np.ndarray[Any, Any]]) -> None:
        """Wait for the work so far, and fill each `uint8` array from a buffer and an offset."""
        # Mapping a buffer is wgpu-py's quickest way to wait, so something is always read.
        parts = parts or ((self.info_buffer, 0, np.empty(4, np.uint8)),)
        size, places = 0, []
        for buffer, start, into in parts:
            words = BufferWindow(buffer, start // 4 * 4, -(-(start % 4 + into.size) // 4) * 4)
            places.append((words, size, size + start % 4))
            size += words.size
        staging = self._staging if size <= STAGING_BYTES else self._create_staging(size)
        for words, place, _ in places:
            self.copy(words, staging, place)
        self._submits = 0
        self.submit()
        try:
            staging.map_sync("READ_NOSYNC", 0, size)
            mapped = staging.read_mapped(copy=False)
            for (_, _, into), (_, _, first) in zip(parts, places, strict=True):
                into.data[:] = mapped[first : first + into.size]
        except BaseException:
            # After Ctrl-C it may still be mapped, and a submit that used it would abort.
            self._staging = self._create_staging(STAGING_BYTES)
            raise
        staging.unmap()
        if staging is not self._staging:
            staging.destroy()

    def _create_staging(self, size: int) -> Any:
        return self.device.create_buffer(size=size, usage=Usage.MAP_READ | Usage.COPY_DST)

    def destroy(self, buffer: Any) -> None:
        """wgpu keeps the memory until submitted work is past it, but knows nothing of the batch."""
        self._flush()
        self._bind_groups = {
            key: group
            for key, group in self._bind_groups.items()
            if all(window.buffer is not buffer for window in key[1:])
        }
        buffer.destroy()
