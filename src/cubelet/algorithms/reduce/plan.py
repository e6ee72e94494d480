"""The launches of one call, worked out once for a layout and then run on any arrays that have it.

While a plan is made, its arrays are placeholders: views of a `Memory` whose owner is a slot's
number, and whose handle has only the alignment of the real address.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cubelet.algorithms.layout import restrided
from cubelet.dtypes import DType
from cubelet.runtime import BufferView, ComputeClient, KernelLauncher, KernelTask, Memory
from cubelet.runtime.arguments.array import WIDEST_ALIGNMENT
from cubelet.runtime.cache.loaded import SpecialisationTable
from cubelet.runtime.contract.client import LoadedKernel
from cubelet.runtime.memory.layout import contiguous_strides
from cubelet.runtime.memory.views import first_byte

_loaded = SpecialisationTable(warn=False)


class Layout(NamedTuple):
    """All that a plan knows of an array."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int = 0


def misalignment(view: BufferView) -> int:
    return first_byte(view) % WIDEST_ALIGNMENT


def layout_of(view: BufferView) -> Layout:
    return Layout(view.dtype, view.shape, view.strides, misalignment(view))


class _Step(NamedTuple):
    kernel: LoadedKernel
    cube_count: tuple[int, int, int]
    arrays: list[BufferView]
    scalars: list[Any]


class Plan:
    def __init__(self) -> None:
        self.scratch: list[tuple[DType, int]] = []
        """The type and the length of each temporary array."""
        self._given = 0
        self._steps: list[_Step] = []

    def expect(self, layout: Layout) -> BufferView:
        """A placeholder for the next array that `run` is given. These come before any scratch."""
        self._given += 1
        memory = Memory(layout.misalignment, 0, self._given - 1)
        return BufferView(memory, 0, layout.dtype, layout.shape, layout.strides)

    def temporaries(self, dtypes: Sequence[DType], shape: Sequence[int]) -> list[BufferView]:
        """An array in C order for each type. Those of one type share a buffer, to save bindings."""
        length = -(-math.prod(shape) // WIDEST_ALIGNMENT) * WIDEST_ALIGNMENT
        blocks = {}
        for dtype in dict.fromkeys(dtypes):
            memory = Memory(0, 0, self._given + len(self.scratch))
            blocks[dtype] = BufferView(memory, 0, dtype, (), ())
            self.scratch.append((dtype, length * dtypes.count(dtype)))
        strides = contiguous_strides(shape)
        return [
            restrided(blocks[dtype], shape, strides, dtypes[:k].count(dtype) * length)
            for k, dtype in enumerate(dtypes)
        ]

    def add(self, client: ComputeClient, task: KernelTask, cube_count: int, argument: Any) -> None:
        """Launch, after the steps so far, a kernel that has one parameter."""
        launcher = KernelLauncher()
        launcher.add(argument)
        kernel = _loaded.find(client, task.id) or _loaded.load(client, task)
        self._steps.append(_Step(kernel, (cube_count, 1, 1), launcher.arrays, launcher.scalars))

    def is_current(self) -> bool:
        """Whether every global that its kernels read is as it was."""
        return all(s.kernel.captures is None or s.kernel.captures.unchanged() for s in self._steps)

    def run(self, client: ComputeClient, arrays: Sequence[BufferView]) -> None:
        """`arrays` are those that were expected, and then any scratch that the caller provides."""
        missing = self.scratch[len(arrays) - self._given :]
        slots = [*arrays, *(client.empty((length,), dtype) for dtype, length in missing)]
        for kernel, cube_count, placeholders, scalars in self._steps:
            views = []
            for view in placeholders:
                real = slots[view.memory.owner]
                offset = real.offset + view.offset
                views.append(BufferView(real.memory, offset, view.dtype, view.shape, view.strides))
            client.launch(kernel, cube_count, views, scalars.copy())
