"""Shadow memory: who last used each cell, kept so as to find accesses that nothing orders."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cubelet.backends.sim.lanes import Column
from cubelet.backends.sim.ordering import Clock
from cubelet.ir import ATOMICS, WRITES, Op

_DENSE_CELLS = 1 << 22
_PAGE_BITS = 6


class Use(enum.Enum):
    """A kind of access. The values are for messages."""

    READ = "reads"
    WRITE = "writes"
    ATOMIC_READ = "atomically reads"
    ATOMIC_WRITE = "atomically updates"


def use_of(op: Op) -> Use:
    if op in ATOMICS:
        return Use.ATOMIC_WRITE if op in WRITES else Use.ATOMIC_READ
    return Use.WRITE if op in WRITES else Use.READ


_CONFLICTS = {
    Use.READ: (Use.WRITE, Use.ATOMIC_WRITE),
    Use.WRITE: (Use.WRITE, Use.READ, Use.ATOMIC_WRITE, Use.ATOMIC_READ),
    Use.ATOMIC_READ: (Use.WRITE,),
    Use.ATOMIC_WRITE: (Use.WRITE, Use.READ),
}


def racy_uses(ops: Iterable[Op]) -> set[Use]:
    """Among these operations on one memory, the uses that another could race with."""
    uses = set(map(use_of, ops))
    return {use for use in uses if uses.intersection(_CONFLICTS[use])}


class Race(NamedTuple):
    item: int
    """Which of the new accesses."""
    stamp: int
    """The other access."""


class Shadow:
    """The stamps of past accesses to a memory's cells, as a table for each use.

    One plain write is enough for a cell, since each is ordered after the one before. Many units can
    share the other uses, and the table keeps the lowest and the highest: if any two are in
    different cubes, planes or lanes, then these two are, and a later writer races with one of them.
    Only a `sync_plane` that part of a plane reaches can hide those between, so `plane_lanes` asks
    for a further row for each lane of a plane.
    """

    def __init__(self, cells: int, uses: set[Use], plane_lanes: int) -> None:
        self._plane_lanes = plane_lanes
        dense = cells * (1 + plane_lanes) <= _DENSE_CELLS
        self._pages = None if dense else _Pages()
        self._tables = {
            use: np.zeros((1 if use is Use.WRITE else 2 + plane_lanes, cells * dense), np.int64)
            for use in uses
        }

    def record(
        self, use: Use, cells: Column, lanes: Column, stamps: Column, clock: Clock
    ) -> Race | None:
        """Record accesses that happen together, one for each item, unless one of them races."""
        if use not in self._tables:
            return None
        if self._pages is not None:
            cells = self._pages.slots(cells)
            self._reserve(self._pages.size)

        rows = 2 if clock.lane_synced is None else None
        for other in _CONFLICTS[use]:
            for row in self._tables[other][:rows] if other in self._tables else ():
                if race := _first(clock.unordered(row[cells], lanes), row, cells):
                    return race

        table = self._tables[use]
        if use is Use.WRITE:
            table[0][cells] = stamps
            return _first(table[0][cells] != stamps, table[0], cells)

        # An access that is ordered before a new one can go: whatever races with it races with both.
        lowest, highest = table[0], table[1]
        low, high = (
            np.where(clock.unordered(old, lanes), old, stamps)
            for old in (lowest[cells], highest[cells])
        )
        lowest[cells] = highest[cells] = stamps
        np.minimum.at(lowest, cells, np.minimum(np.minimum(low, high), stamps))
        np.maximum.at(highest, cells, np.maximum(np.maximum(low, high), stamps))
        if self._plane_lanes:
            table[2 + lanes % self._plane_lanes, cells] = stamps
        return None

    def _reserve(self, size: int) -> None:
        for use, table in self._tables.items():
            rows, capacity = table.shape
            if capacity < size:
                self._tables[use] = grown = np.zeros((rows, max(size, 2 * capacity)), np.int64)
                grown[:, :capacity] = table


def _first(racing: Column, row: Column, cells: Column) -> Race | None:
    item = int(racing.argmax())
    return Race(item, int(row[cells[item]])) if racing[item] else None


class _Pages:
    """Packs the touched parts of a large memory together, so that the rest costs nothing."""

    def __init__(self) -> None:
        self._pages = np.array([np.iinfo(np.int64).max])  # Sorted; the last is never a real page.
        self._starts = np.zeros(1, np.int64)
        self.size = 0

    def slots(self, cells: Column) -> Column:
        pages = cells >> _PAGE_BITS
        places = np.searchsorted(self._pages, pages)
        fresh = np.unique(pages[self._pages[places] != pages])
        if fresh.size:
            before = np.searchsorted(self._pages, fresh)
            starts = self.size + (np.arange(fresh.size) << _PAGE_BITS)
            self._pages = np.insert(self._pages, before, fresh)
            self._starts = np.insert(self._starts, before, starts)
            self.size += fresh.size << _PAGE_BITS
            places = np.searchsorted(self._pages, pages)
        slots: Column = self._starts[places] + (cells & ((1 << _PAGE_BITS) - 1))
        return slots
