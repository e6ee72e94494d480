"""Run a function on the caller's own objects, and then put back what it changed.

Two records are kept. A log saves what each kernel is about to write, wherever that lies. A snapshot
of all that the call can reach then shows what host code has changed.

What the arguments hold is always put back. Outside them, a change that a second call does not
repeat has built something on first use, such as a cached table, and to undo it would leave garbage.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.contract.watchers import watching
from cubelet.runtime.memory.views import BufferView
from cubelet.tune.agreement import Outputs
from cubelet.tune.arguments import CallArguments
from cubelet.tune.failures import Position, Writes, position_of_call
from cubelet.tune.saved import Saved, SavedArray, SavedSlots
from cubelet.tune.snapshot import Snapshot
from cubelet.tune.trial import Trial
from cubelet.tune.undo import Footprint, Undo, footprint_of, to_host

R = TypeVar("R")
_Function = Callable[..., Any]


class Sandbox:
    """One call's arguments, on which each config can run and leave no trace."""

    def __init__(self, call: CallArguments, snapshot: Snapshot) -> None:
        self._call = call
        self.snapshot = snapshot
        self.writes: dict[_Function, Writes] = {}
        """How each function that has run changes what outlives it."""
        self._repeated: set[Saved] = set()
        """What host code changes at every call, outside the arguments."""

    def run(self, function: _Function, keep_outputs: bool) -> SandboxTrial:
        """Call `function`, and undo that. Its error is in the result."""
        while True:
            is_first = function not in self.writes
            writes = self.writes.setdefault(function, Writes())
            trial = SandboxTrial(self.snapshot, Undo())
            try:
                self._once(function, trial, keep_outputs)
                if is_first and self._keep_first_use(function, trial.log, trial.error):
                    continue
            except BaseException:
                self._undo_all(trial.log)
                raise
            writes.positions |= {
                at for at, footprint in trial.written if self._outlives_call(footprint, writes)
            }
            trial.log.restore()
            for item in self.snapshot.changed():
                if item.outside and item not in self._repeated:
                    item.save()
                else:
                    writes.by_host.add(self.snapshot.items[item])
                    item.write(item.state)
            return trial

    def attempt(self, function: Callable[..., R]) -> R:
        """Make the real call of `function`, and undo that only if it raises."""
        log = Undo()
        try:
            with watching(log), self.snapshot.following_writes():
                return function(*self._call.args, **self._call.kwargs)
        except Exception as error:
            try:
                self.writes[function] = Writes()
                self._keep_first_use(function, log, error)
            finally:
                self._undo_all(log)
            raise

    def _once(self, function: _Function, trial: SandboxTrial, keep_outputs: bool = False) -> None:
        try:
            with self.snapshot.following_writes():
                result = trial.run(function, *self._call.args, **self._call.kwargs)
        except Exception as error:
            trial.error = error
            return
        if keep_outputs:
            trial.outputs = self._outputs(result, trial.log, self.writes[function])

    def _undo_all(self, log: Undo) -> None:
        log.restore()
        for item in self.snapshot.changed():
            item.write(item.state)

    def _restore_arguments(self, log: Undo) -> None:
        log.restore(self.snapshot.holds_as_argument)
        for item in self.snapshot.items:
            if not item.outside and item.changed():
                item.write(item.state)

    def _keep_first_use(self, function: _Function, log: Undo, error: Exception | None) -> bool:
        """Undo a first call, except for what it built on first use outside its arguments.

        This gives False, and does nothing, if the call changed only its arguments.
        """
        snapshot = self.snapshot
        outside = [item for item in snapshot.items if item.outside]
        stays_within = all(snapshot.holds_as_argument(footprint) for _, footprint in log.saved)
        if stays_within and not any(item.changed() for item in outside):
            return False
        self._restore_arguments(log)
        if log.saved:
            self._forget_one_time_writes(function, log, error)
            log.restore()
        # Host code shows its writes only by their effect, so those are undone before the rerun.
        after = {item: item.read() for item in outside if item.changed()}
        if after:
            for item in after:
                item.write(item.state)
            self._rerun(function).log.restore()
            self._repeated.update(item for item in outside if item.changed())
            for item, state in after.items():
                if item not in self._repeated:
                    item.write(state)
                    item.save()
            self._undo_all(Undo())
        return True

    def _forget_one_time_writes(
        self, function: _Function, log: Undo, error: Exception | None
    ) -> None:
        """Remove from the log of a call the kernels' writes that a second call does not repeat."""
        again = self._rerun(function)
        if repr(again.error) == repr(error):
            for write in log.saved.keys() - again.log.saved.keys():
                del log.saved[write]
        self.writes[function].outside |= {footprint for _, footprint in log.saved}
        again.log.restore()

    def _rerun(self, function: _Function) -> SandboxTrial:
        """Call it again, and restore its arguments. The trial's log has its other writes."""
        trial = SandboxTrial(self.snapshot, Undo())
        try:
            self._once(function, trial)
        except BaseException:
            trial.log.restore()
            raise
        self._restore_arguments(trial.log)
        return trial

    def _outlives_call(self, footprint: Footprint, writes: Writes) -> bool:
        return footprint in writes.outside or self.snapshot.holds_as_argument(footprint)

    def _outputs(self, result: Any, log: Undo, writes: Writes) -> Outputs:
        snapshot = self.snapshot
        outputs = Outputs(list(snapshot.values_in(result, "the value returned", known=True)))
        for item in snapshot.changed():
            if isinstance(item, SavedArray):
                before = partial(item.values, saved=True)
                outputs.add_written(item, item.path, item.values(False), before, item.outside)
            elif isinstance(item, SavedSlots):
                for path, value in item.new_values():
                    outputs.assigned.update(snapshot.values_in(value, path, known=False))
        for (_, footprint), (client, view, backup) in log.saved.items():
            if footprint in writes.outside and not snapshot.holds(footprint):
                before = partial(to_host, client, backup)
                name = "an array that is no argument"
                outputs.add_written(footprint, name, to_host(client, view), before, outside=True)
        return outputs


class SandboxTrial(Trial):
    """A trial that logs what its kernels write."""

    def __init__(self, snapshot: Snapshot, log: Undo) -> None:
        super().__init__()
        self._snapshot = snapshot
        self.log = log
        self.written: set[tuple[Position, Footprint]] = set()
        self.error: Exception | None = None

    def prepare(
        self, client: ComputeClient, kernel: LoadedKernel, arrays: Sequence[BufferView]
    ) -> None:
        start, position = time.perf_counter(), position_of_call(Trial.run.__code__)
        for view in (arrays[index] for index in kernel.written):
            self.written.add((position, footprint_of(client, view)))
            self._snapshot.before_write(client, view)
            self.log.save(client, view, kernel.name)
        client.sync()
        self._uncounted += time.perf_counter() - start
