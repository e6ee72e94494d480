"""Keep trials off the caller's arrays.

A trial gets read-only views. One that it tries to write is replaced by a scratch copy, and the
trial starts again, so an array that is only read is never copied. What a kernel writes outside the
arguments, such as a global, is saved first and put back after.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.memory.views import BufferView, first_byte
from cubelet.tune.arguments import Call, as_array, leaves_of, map_leaves
from cubelet.tune.trial import Trial
from cubelet.tune.undo import ALIGNMENT, Place, Undo, allocate, copy, place_of, to_host

_REFUSED_WRITE = re.compile("read-?only|write?able", re.IGNORECASE)
_Function = Callable[..., Any]


class Scratch:
    """One call's arguments, with copies of those that its trials have proved to write."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.arrays = call.arrays
        self.places = [place_of(array.client, array.view) for array in self.arrays]
        self.copies: dict[int, BufferView] = {}
        self.written: set[int] = set()
        self.writes_outside = False
        """Some function changes an array that outlives the call and is no argument."""
        self._rehearsed: set[_Function] = set()
        self._copy_if(lambda k: not self.arrays[k].can_be_read_only)

    def run(self, function: _Function, keep_outputs: bool) -> ScratchTrial:
        """Call `function`, and leave no trace in any array. Its error is in the result."""
        undo = Undo()
        try:
            trial = self._settle(function, keep_outputs, undo)
            if not undo.saved or function in self._rehearsed:
                return trial
            self._rehearsed.add(function)
            self.spare_first_use(function, undo, trial.error)
        finally:
            undo.restore()
        return self.run(function, keep_outputs)

    def spare_first_use(self, function: _Function, undo: Undo, error: Exception | None) -> None:
        """Strike from the log of a call the writes that a second call does not repeat.

        They filled a temporary, or something built on first use, such as a cached table. To undo
        that would leave garbage in it.
        """
        again = Undo()
        try:
            if repr(self._settle(function, False, again).error) == repr(error):
                for write in undo.saved.keys() - again.saved.keys():
                    if not any(map(write[1].overlaps, self.places)):
                        del undo.saved[write]
            self.writes_outside |= bool(undo.saved)
        finally:
            again.restore()

    def original(self, index: int) -> np.ndarray[Any, Any]:
        return to_host(self.arrays[index].client, self.arrays[index].view)

    def changed(self) -> set[int]:
        """The arguments that were written, or that could not refuse a write and now differ."""
        return self.written | {
            k
            for k, view in self.copies.items()
            if k not in self.written and not self.arrays[k].can_be_read_only
            if to_host(self.arrays[k].client, view).tobytes() != self.original(k).tobytes()
        }

    def _settle(self, function: _Function, keep_outputs: bool, undo: Undo) -> ScratchTrial:
        """Run on fresh copies, until every argument that the function writes has one."""
        while True:
            for index, view in self.copies.items():
                copy(self.arrays[index].client, self.arrays[index].view, view)
            trial = ScratchTrial(self, undo)
            args, kwargs = self._stand_ins()
            try:
                result = trial.run(function, *args, **kwargs)
                if keep_outputs:
                    trial.keep_outputs(result)
            except Exception as error:
                trial.error = error
            if not self._copy_if(self.written.__contains__) and not self._guess(trial.error):
                return trial

    def _stand_ins(self) -> Any:
        stand_ins = {}
        for index, array in enumerate(self.arrays):
            if index in self.copies:
                stand_ins[id(array.value)] = array.stand_in(self.copies[index])
            elif array.can_be_read_only and 0 not in array.view.shape:
                stand_ins[id(array.value)] = array.stand_in(replace(array.view, writable=False))
        arguments = self._call.args, self._call.kwargs
        return map_leaves(arguments, lambda leaf: stand_ins.get(id(leaf), leaf), depth=-1)

    def _uncopied(self) -> list[int]:
        return [
            k
            for k, array in enumerate(self.arrays)
            if k not in self.copies and array.view.writable and 0 not in array.view.shape
        ]

    def _guess(self, error: Exception | None) -> bool:
        """Host code does not say which array it could not write: try the smallest, or last."""
        if error is None or not _REFUSED_WRITE.search(str(error)) or not self._uncopied():
            return False
        sizes = {k: self.places[k].stop - self.places[k].start for k in self._uncopied()[::-1]}
        self.written.add(min(sizes, key=sizes.__getitem__))
        return self._copy_if(self.written.__contains__)

    def _copy_if(self, wanted: Callable[[int], bool]) -> bool:
        """Give scratch memory to these arrays, and say whether any had none."""
        missing = list(filter(wanted, self._uncopied()))
        for index in missing:
            if index not in self.copies:
                self._copy_with_neighbours(index)
        return bool(missing)

    def _copy_with_neighbours(self, index: int) -> None:
        """Arrays that overlap must overlap in the same way in a trial."""
        group = [index]
        for member in group:  # It grows.
            group += set(_hits(self.places[member], enumerate(self.places))).difference(group)
        start = min(self.places[k].start for k in group) // ALIGNMENT * ALIGNMENT
        stop = max(self.places[k].stop for k in group)
        memory = allocate(self.arrays[index].client, stop - start)
        for member in group:
            view = self.arrays[member].view
            self.copies[member] = replace(view, memory=memory, offset=first_byte(view) - start)


class ScratchTrial(Trial):
    """A trial that notes which arguments are written, and logs every other write."""

    def __init__(self, scratch: Scratch, undo: Undo) -> None:
        super().__init__()
        self._scratch = scratch
        self._undo = undo
        self.error: Exception | None = None

    def prepare(
        self, client: ComputeClient, kernel: LoadedKernel, arrays: Sequence[BufferView]
    ) -> None:
        start, scratch = time.perf_counter(), self._scratch
        copies = [(k, place_of(scratch.arrays[k].client, v)) for k, v in scratch.copies.items()]
        for view in (arrays[index] for index in kernel.written):
            place = place_of(client, view)
            scratch.written.update(_hits(place, [*copies, *enumerate(scratch.places)]))
            if not _hits(place, copies):
                self._undo.save(client, view, kernel.name)
        client.sync()
        self._uncounted += time.perf_counter() - start

    def keep_outputs(self, result: Any) -> None:
        """An argument is keyed by its number, and an array outside them by its place."""
        for index, view in self._scratch.copies.items():
            self.outputs[index] = to_host(self._scratch.arrays[index].client, view)
        if self._scratch.writes_outside:
            # Holding a temporary keeps later ones from its place, so only lasting arrays pair up.
            for (_, place), (client, view, _) in self._undo.saved.items():
                self.outputs[place] = to_host(client, view), view
        returned = self.outputs["returned"] = []
        for leaf in leaves_of(result):
            if (array := as_array(leaf)) is not None:
                returned.append(to_host(array.client, array.view))
            elif isinstance(leaf, (int, float, complex, np.generic, np.ndarray)):
                returned.append(np.array(leaf))


def _hits(place: Place, numbered: Iterable[tuple[int, Place]]) -> list[int]:
    return [index for index, other in numbered if other.overlaps(place)]
