"""All that a call can reach and change, saved before it runs."""

from __future__ import annotations

import io
import itertools
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from cubelet.errors import OutOfMemoryError
from cubelet.language.libraries import package_of
from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.contract.watchers import Watcher, watching
from cubelet.runtime.memory.views import BufferView
from cubelet.tune.arguments import CallArguments, leaves_of
from cubelet.tune.reachable import Found, Walk
from cubelet.tune.saved import (
    OwnRemoteArray,
    Saved,
    SavedSlots,
    array_in,
    global_generators,
    states_in,
)
from cubelet.tune.undo import Footprint, footprint_of

MOST_BYTES = 2 << 30
MOST_OBJECTS = 200_000
SMALL_BYTES, FEW_OBJECTS = 1 << 20, 500
"""What is cheap enough to save even where no write is expected."""
OUTSIDE = "<outside>"
"""Stands beside the parameters' names, for all that no argument holds."""


class CannotSave(Exception):
    """The call reaches something that could not be put back."""


class Snapshot:
    """`items` are saved by now. Each is listed under its root: a parameter's name, or `OUTSIDE`."""

    def __init__(
        self,
        function: Callable[..., Any],
        configs: Sequence[dict[str, Any]],
        call: CallArguments,
        written: Collection[str] | None = None,
    ) -> None:
        """`written` has the roots that host code is known to change, if that is known."""
        self.items: dict[Saved, str] = {}
        self.argument_footprints: list[Footprint] = []
        self._walk = walk = Walk(package_of(getattr(function, "__module__", "")))
        roots = dict(call.named)
        if hasattr(function, "__self__"):
            roots["__self__"] = function.__self__
        if written is None:
            _refuse_iterators(call)
        searches = {name: walk.within(value, name) for name, value in roots.items()}
        searches[OUTSIDE] = walk.outside([function, configs, *global_generators()])
        for root, search in searches.items():
            self._add(root, search, thorough=written is None or root in written)
        self._on_devices = [item for item in self.items if isinstance(item, OwnRemoteArray)]
        size = sum(item.size for item in self.items)
        if size > MOST_BYTES:
            largest = max(self.items, key=lambda item: item.size)
            raise CannotSave(
                f"it can write {size / 2**30:.1f} GiB of arrays, of which `{largest.path}` is the "
                f"largest, and tuning saves at most {MOST_BYTES / 2**30:g} GiB. Make its inputs "
                "read-only, or first call it on smaller arrays with the same key"
            )
        try:
            for item in self.items:
                item.save()
        except (MemoryError, OutOfMemoryError):
            raise CannotSave(f"there is no memory to save its {size:,} bytes of arrays") from None

    def _add(self, root: str, search: Iterator[Found], thorough: bool) -> None:
        for found in itertools.islice(search, MOST_OBJECTS if thorough else FEW_OBJECTS):
            items = [*states_in(found), *(SavedSlots(found, slots) for slots in found.slots)]
            if array := array_in(found):
                if array.footprint and not found.outside:
                    self.argument_footprints.append(array.footprint)
                is_cheap = 0 < array.size <= SMALL_BYTES
                if is_cheap or (thorough and array.writable):
                    items.append(array)
            self.items.update(dict.fromkeys(items, root))
        if thorough and next(search, None):
            raise CannotSave(f"`{root}` leads to over {MOST_OBJECTS:,} objects. Pass it less")

    def holds_as_argument(self, footprint: Footprint) -> bool:
        return any(map(footprint.overlaps, self.argument_footprints))

    def holds(self, footprint: Footprint) -> bool:
        return any(item.footprint and item.footprint.overlaps(footprint) for item in self.items)

    def changed(self) -> list[Saved]:
        return [item for item in self.items if item.changed()]

    @contextmanager
    def following_writes(self) -> Iterator[None]:
        """Copy each array on a device just before any thread's kernel first writes it."""
        with ExitStack() as stack:
            for client in {array.client for array in self._on_devices}:
                stack.enter_context(watching(_FirstWrites(client, self)))
            yield

    def before_write(self, client: ComputeClient, view: BufferView) -> None:
        footprint = footprint_of(client, view)
        for item in self._on_devices:
            if item.footprint and item.footprint.overlaps(footprint):
                item.before_write()

    def values_in(self, root: Any, path: str, *, known: bool) -> Iterator[tuple[str, Any]]:
        """The arrays and numbers that `root` is or holds. With `known`, even those saved here."""
        walk = Walk("") if known else self._walk.branch()
        yield from _numbers([(path, root)])
        for found in itertools.islice(walk.within(root, path), MOST_OBJECTS):
            if array := array_in(found):
                yield found.path, array.values(saved=False)
            for slots in found.slots:
                items = zip(*slots.read(), strict=True)
                yield from _numbers((found.path + slots.step.format(k), v) for k, v in items)


def _numbers(parts: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for path, value in parts:
        if type(value) is bytes:
            yield path, np.frombuffer(value, np.uint8)
        elif issubclass(type(value), (numbers.Number, np.generic)):
            yield path, value


def _refuse_iterators(call: CallArguments) -> None:
    for name, value in call.named.items():
        for leaf in leaves_of(value):
            if isinstance(leaf, Iterator) and not isinstance(leaf, io.IOBase):
                raise CannotSave(f"a trial would use up the iterator in `{name}`. Pass a list")


class _FirstWrites(Watcher):
    def __init__(self, client: ComputeClient, snapshot: Snapshot) -> None:
        self.client, self._snapshot = client, snapshot

    def prepare(
        self, client: ComputeClient, kernel: LoadedKernel, arrays: Sequence[BufferView]
    ) -> None:
        for index in kernel.written:
            self._snapshot.before_write(client, arrays[index])
