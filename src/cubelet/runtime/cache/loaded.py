"""The kernels that are loaded in this process.

Each kernel owns a table of its specialisations, so dropping it unloads them. All tables together
are bounded: past `CAPACITY`, entries are evicted by the clock (second chance) algorithm.
"""

from __future__ import annotations

import logging
import time
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from cubelet.runtime.cache.disk import COUNTS
from cubelet.runtime.cache.task import (
    ExpansionRequest,
    KernelId,
    KernelTask,
    compile_code,
    with_array_lengths,
)
from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.contract.compiler import KernelDefinition
from cubelet.runtime.contract.identity import RuntimeIdentity
from cubelet.runtime.contract.watchers import watchers_of
from cubelet.runtime.forks import SETUP_LOCK

CAPACITY = 1024
MANY_SPECIALISATIONS = 100

_log = logging.getLogger("cubelet")
_Key = tuple[RuntimeIdentity, Hashable]


@dataclass(eq=False)
class _Entry:
    table: weakref.ref[SpecialisationTable]
    key: _Key
    kernel: LoadedKernel
    launched: bool = False


_queue: deque[weakref.ref[_Entry]] = deque()


class SpecialisationTable:
    """One kernel's loaded code, by runtime identity and `KernelId`."""

    def __init__(self, *, warn: bool = True) -> None:
        self._entries: dict[_Key, _Entry] = {}
        self._loads: Counter[RuntimeIdentity] = Counter()
        self._warn = warn
        self.dispatchers: tuple[Callable[..., object], ...] = ()
        """Each repeats a launch without `find`, and keeps its code loaded. The newest is first."""
        self.repeats = 0
        """The launches since the last load that no dispatcher took."""

    def find(self, client: ComputeClient, kernel_id: Hashable) -> LoadedKernel | None:
        """The loaded code, unless a value that it captured has been rebound since."""
        entry = self._entries.get((client.identity, kernel_id))
        if entry is None:
            return None
        entry.launched = True
        captures = entry.kernel.captures
        return entry.kernel if captures is None or captures.unchanged() else None

    def load(self, client: ComputeClient, task: KernelTask) -> LoadedKernel:
        """Compile and load a task, once however many threads ask."""
        with SETUP_LOCK:
            kernel = self.find(client, task.id)
            if kernel is None:
                key = (client.identity, task.id)
                kernel = _load(client, task, self._reason_to_load(key))
                self.repeats = 0
                if key in self._entries:
                    self.dispatchers = ()
                entry = self._entries[key] = _Entry(weakref.ref(self), key, kernel)
                _make_room()
                _queue.append(weakref.ref(entry))
                self._count(client, task.name)
            return kernel

    def _reason_to_load(self, key: _Key) -> str:
        if key in self._entries:
            return "a global or closure value that it reads has changed"
        others = [other for identity, other in self._entries if identity is key[0]]
        if not others:
            return "its first launch on this client"
        new, old = key[1], others[-1]
        if not (isinstance(new, KernelId) and isinstance(old, KernelId)):
            return "a new specialisation"
        pairs = enumerate(zip(new.arguments, old.arguments, strict=False), 1)
        changes = [f"argument {place}" for place, (a, b) in pairs if a != b]
        fields = ("cube_dim", "mode", "address_type", "forall", "overlapping", "shared")
        changes += [name for name in fields if getattr(new, name) != getattr(old, name)]
        changes += ["the extents that it uses whole"] * (new.variant != old.variant)
        return f"it differs from the last specialisation in {', '.join(changes) or 'its kernel'}"

    def _count(self, client: ComputeClient, name: str) -> None:
        self._loads[client.identity] += 1
        if self._warn and self._loads[client.identity] == MANY_SPECIALISATIONS:
            self._warn = False
            warnings.warn(
                f"kernel {name!r} has been specialised {MANY_SPECIALISATIONS} times. Each new "
                "compile-time argument, and each rebinding of a global that it reads, compiles "
                "it again: pass a value that varies as a plain argument.",
                RuntimeWarning,
                stacklevel=6,
            )


def _load(client: ComputeClient, task: KernelTask, why: str) -> LoadedKernel:
    start, compiles = time.perf_counter(), COUNTS.compiles
    code = task.define(ExpansionRequest(client.target))
    client.check_fits(task.name, code)
    if isinstance(code, KernelDefinition) and client.runtime.require_array_lengths():
        code = with_array_lengths(code)
    compiled = compile_code(client.server.compiler, code, {})
    kernel = client.load(task.name, code, compiled, task.address_type)
    seconds = time.perf_counter() - start
    how = "compiled" if COUNTS.compiles > compiles else "read from the disk cache"
    _log.info("%s for %s: %s in %.1f ms (%s)", task.name, client.device, how, seconds * 1e3, why)
    for watcher in watchers_of(client):
        watcher.loaded(task.name, seconds)
    return kernel


def _make_room() -> None:
    while len(_queue) >= CAPACITY:
        reference = _queue.popleft()
        entry = reference()
        if entry is None or (table := entry.table()) is None:
            continue
        table.dispatchers, table.repeats = (), 0  # So the next launch goes through `find`.
        if entry.launched:
            entry.launched = False
            _queue.append(reference)
        elif table._entries.get(entry.key) is entry:
            del table._entries[entry.key]
