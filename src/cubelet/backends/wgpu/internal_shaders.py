"""The small shaders that the server runs for itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cubelet.backends.wgpu import faults
from cubelet.backends.wgpu.bindings import BufferWindow
from cubelet.backends.wgpu.features import MAX_GROUPS
from cubelet.backends.wgpu.info import InfoLayout
from cubelet.backends.wgpu.stream import Pipeline, Shader, Stream, Usage
from cubelet.dtypes import u32
from cubelet.runtime.memory.views import BufferView

_PATCH = """
struct Info { at: u32, mask: u32, bits: u32 }
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(0) @binding(1) var<uniform> info: Info;
@compute @workgroup_size(1)
fn main() {
  words[info.at] = (words[info.at] & ~info.mask) | info.bits;
}
"""

# wgpu would skip a grid that is too large in silence, and cannot fold a long one.
_CHECK_GRID = f"""
struct Info {{ at: u32, max_cubes: u32, tag: u32 }}
struct Grid {{ groups: vec3<u32>, count: vec3<u32> }}
@group(0) @binding(0) var<storage, read> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> grid: Grid;
@group(0) @binding(2) var<storage, read_write> record: array<atomic<u32>>;
@group(0) @binding(3) var<uniform> info: Info;
@compute @workgroup_size(1)
fn main() {{
  let count = vec3(words[info.at], words[info.at + 1u], words[info.at + 2u]);
  grid = Grid(vec3(0u), count);
  if (any(count == vec3(0u))) {{ return; }}
  let flat = count.y == 1u && count.z == 1u;
  let fits = flat || all(count <= vec3({MAX_GROUPS}u));
  if (fits && count.x <= info.max_cubes / count.y / count.z) {{
    let rows = (count.x - 1u) / {MAX_GROUPS}u + 1u;
    grid.groups = select(count, vec3((count.x - 1u) / rows + 1u, rows, 1u), flat);
  }} else {faults.CLAIM} {{
    atomicStore(&record[{faults.FLAG}], 1u);
    atomicStore(&record[{faults.TAG}], info.tag);
    atomicStore(&record[{faults.SITE}], {faults.GRID_TOO_LARGE}u);
    for (var k = 0; k < 3; k++) {{ atomicStore(&record[{faults.REPORTED} + k], count[k]); }}
  }}
}}
"""
_THREE_WORDS = InfoLayout([u32] * 3)


def fold(cube_count: tuple[int, int, int]) -> tuple[int, int, int]:
    """A dispatch with at least as many workgroups. Only a 1-D count can be too long."""
    if cube_count[0] <= MAX_GROUPS:
        return cube_count
    rows = -(-cube_count[0] // MAX_GROUPS)
    return -(-cube_count[0] // rows), rows, 1


class InternalShaders:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._alignment = stream.device.limits["min-storage-buffer-offset-alignment"]

    @cached_property
    def _patch(self) -> Pipeline:
        return self._stream.create_pipeline(Shader(_PATCH, "main", [True], _THREE_WORDS, 1))

    @cached_property
    def _check_grid(self) -> tuple[Pipeline, BufferWindow]:
        stream, writable = self._stream, [False, True, True]
        usage = Usage.STORAGE | Usage.INDIRECT | Usage.COPY_SRC
        grid = BufferWindow(stream.device.create_buffer(size=32, usage=usage), 0, 32)
        return stream.create_pipeline(Shader(_CHECK_GRID, "main", writable, _THREE_WORDS, 1)), grid

    def write_part_of_word(self, buffer: Any, start: int, data: bytes) -> None:
        """A queue writes only whole words."""
        window, at = self._around(buffer, start, 1)
        shift = start % 4 * 8
        mask, bits = (1 << 8 * len(data)) - 1, int.from_bytes(data, "little")
        self._run(self._patch, [window], [at, mask << shift, bits << shift])

    def check_grid(
        self, count: BufferView, max_cubes: int, record: BufferWindow, tag: int
    ) -> tuple[BufferWindow, BufferWindow]:
        """Check and fold a cube count on the device. Gives the dispatch's size, and the count."""
        pipeline, grid = self._check_grid
        window, at = self._around(count.memory.handle, count.offset, 3)
        self._run(pipeline, [window, grid, record], [at, max_cubes, tag])
        return BufferWindow(grid.buffer, 0, 12), BufferWindow(grid.buffer, 16, 12)

    def probe(self, pipeline: Pipeline, writable: Sequence[bool]) -> bool:
        """Whether the driver runs a kernel's pipeline at all. It is given no cubes to work on."""
        stream, size, flag = self._stream, faults.RECORD_BYTES, np.empty(4, np.uint8)
        usage = Usage.STORAGE | Usage.COPY_SRC
        buffers = [stream.device.create_buffer(size=size, usage=usage) for _ in writable]
        self._run(pipeline, [BufferWindow(b, 0, size) for b in buffers], [0] * pipeline.info.count)
        stream.read((buffers[-1], 4 * faults.FLAG, flag))
        for buffer in buffers:
            stream.destroy(buffer)
        return bool(flag.any())

    def _around(self, buffer: Any, start: int, words: int) -> tuple[BufferWindow, int]:
        """A window that holds the words from the byte at `start` on, and the first one's index."""
        at = start % self._alignment // 4
        return BufferWindow(buffer, start - start % self._alignment, 4 * (at + words)), at

    def _run(self, pipeline: Pipeline, windows: list[BufferWindow], numbers: list[Any]) -> None:
        stream = self._stream
        stream.dispatch(pipeline, windows, stream.stage_info(pipeline.info, numbers), (1, 1, 1))
