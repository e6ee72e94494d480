"""Record the launches that a routine makes, to repeat them on other arrays of the same layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel
from cubelet.runtime.contract.compiler import program_of
from cubelet.runtime.contract.watchers import WATCHERS, Watcher, watching
from cubelet.runtime.graph.plan import (
    Fetch,
    Layout,
    Length,
    NumpyArray,
    Operand,
    Plan,
    PlannedLaunch,
    Same,
    Shortcut,
)
from cubelet.runtime.memory.host import view_of_numpy
from cubelet.runtime.memory.views import BufferView, first_byte


def record(routine: Callable[[], object], *arrays: np.ndarray[Any, Any]) -> Shortcut | None:
    """Call `routine`, and give a shortcut that makes its launches again on arrays like `arrays`.

    There is none unless the device has shortcuts, `arrays` do not overlap, and all that the
    launches touch lies within them. Grids and scalars are repeated as they were.
    """
    recorder = _Recorder(arrays)
    is_watched = bool(WATCHERS)
    with watching(recorder):
        routine()
    if is_watched or not recorder.is_complete or len(recorder.clients) != 1:
        return None
    (client,) = recorder.clients
    recorder.plan.guard_surroundings(client)
    return client.server.shortcut(recorder.plan)


class _Recorder(Watcher):
    def __init__(self, arrays: Sequence[np.ndarray[Any, Any]]) -> None:
        self.views = [view_of_numpy(array) for array in arrays]
        self.clients: set[ComputeClient] = set()
        self.is_complete = True
        self.plan = Plan()
        self.plan.step(0, Fetch.ITSELF, None, None, Length(len(arrays)))
        for place, array in enumerate(arrays):
            step = self._expect(place, 1, False, None)
            self.plan.step(step, Fetch.DTYPE, None, None, Same(array.dtype, array.dtype.__eq__))

    def launching(
        self,
        client: ComputeClient,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> None:
        self.clients.add(client)
        on_host = client.properties.uses_host_memory
        if isinstance(cube_count, BufferView) or kernel.definition is None or not on_host:
            self.is_complete = False
            return
        buffers = program_of(kernel.definition).arguments
        offsets = [
            self._follow(
                view,
                buffers[k].alignment,
                k in kernel.written,
                Operand("array", k, len(self.plan.launches)),
            )
            for k, view in enumerate(arrays)
        ]
        self.plan.launches.append(PlannedLaunch(kernel, cube_count, offsets, list(scalars)))

    def _follow(self, part: BufferView, alignment: int, written: bool, operand: Operand) -> int:
        """Tie an operand to the array that holds `part`, and say how far into that it begins."""
        if not math.prod(part.shape):
            return 0
        address = first_byte(part)
        places = [
            k for k, v in enumerate(self.views) if 0 <= address - v.memory.handle < v.memory.size
        ]
        if len(places) != 1:
            self.is_complete = False
            return 0
        self._expect(places[0], max(alignment, part.dtype.itemsize), written, operand)
        return address - first_byte(self.views[places[0]])

    def _expect(self, place: int, alignment: int, written: bool, operand: Operand | None) -> int:
        whole = self.views[place]
        layout = Layout(whole.shape, whole.strides, None, [None] * 2 * len(whole.shape))
        test = NumpyArray(
            layout, whole.dtype.itemsize, alignment, first_byte(whole) % alignment, written, operand
        )
        return self.plan.step(0, Fetch.POSITION, place, np.ndarray, test)
