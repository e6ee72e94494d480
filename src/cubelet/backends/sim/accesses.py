"""Carry out one memory access for many lanes: bounds, races, undefined reads, and then the data."""

from __future__ import annotations

import numpy as np

from cubelet.backends.sim import atomics
from cubelet.backends.sim.lanes import ActiveLanes, Column
from cubelet.backends.sim.ordering import Clock
from cubelet.backends.sim.prepared import PreparedProgram
from cubelet.backends.sim.races import Race, use_of
from cubelet.backends.sim.storage import Storage
from cubelet.errors import KernelIndexError, SanitizerError, format_message
from cubelet.ir import ATOMICS, WRITES, Access, Op, Space

_UNDEFINED_AT_FIRST = {
    Space.GLOBAL: "Memory from cb.empty starts undefined; cb.zeros clears it.",
    Space.SHARED: "Shared memory starts undefined in each cube. If another unit is to write this "
    "element, put cb.sync_cube() between the two.",
    Space.LOCAL: "Local memory starts undefined in each unit.",
}


class AccessExecution:
    """One execution of an `Access`. Its columns are packed: an *item* is an active lane's place."""

    def __init__(
        self,
        prepared: PreparedProgram,
        clock: Clock,
        access: Access,
        lanes: ActiveLanes,
        args: list[Column],
    ) -> None:
        self.prepared = prepared
        self.clock = clock
        self.access = access
        self.lanes = lanes
        self.offset, *rest = map(lanes.pack, args)
        self.indices = rest[: access.rank]
        self.extents = rest[access.rank : 2 * access.rank]
        self.operands = rest[2 * access.rank :]

    def perform(self, storage: Storage) -> list[Column]:
        op, lanes = self.access.op, self.lanes
        self._check_bounds()
        if op is Op.CHECK:
            return []
        self._check_offset(storage.offsets)
        first = lanes.pack(storage.origin) + self.offset
        if op in WRITES:
            first = lanes.spread(first)
        components = [first, *(first + k for k in range(1, self.access.width))]

        # The old value matters to an exchange only if something uses it.
        reads = op not in (Op.STORE, Op.ATOMIC_STORE, Op.ATOMIC_EXCHANGE)
        reads = reads or not self.prepared.used.isdisjoint(self.access.results)
        for positions in components:
            self._check_races(storage, positions)
            if reads:
                self._check_defined(storage, positions)
            if op in WRITES:
                storage.mark_written(positions)

        if op not in WRITES:
            return [lanes.unpack(storage.data[positions]) for positions in components]
        if op not in ATOMICS:
            for positions, operand in zip(components, self.operands, strict=True):
                storage.data[positions] = operand
            return []
        found = atomics.update(op, storage.data, first, list(map(lanes.spread, self.operands)))
        return [lanes.unpack(found)] if self.access.results else []

    def _check_bounds(self) -> None:
        outside: Column | None = None
        for index, extent in zip(self.indices, self.extents, strict=True):
            bad = (index < 0) | (index >= extent)
            outside = bad if outside is None else outside | bad
        if outside is not None and outside.any():
            program = self.prepared.program
            reported = _row([*self.indices, *self.extents], int(outside.argmax()))
            raise program.sites[self.access.site].error(program.name, reported)

    def _check_offset(self, allowed: range) -> None:
        """The last guard of the process's memory, for an access that carries no bounds."""
        last = allowed.stop - self.access.width
        outside = (self.offset < allowed.start) | (self.offset > last)
        if outside.any():
            offset = self.offset[outside.argmax()]
            message = f"element offset {offset} is outside {self.access.buffer.name}"
            raise KernelIndexError(message, self.access.location, self.prepared.program.name)

    def _check_races(self, storage: Storage, positions: Column) -> None:
        if storage.shadow is None:
            return
        lanes = self.lanes.numbers
        if storage.cells_per_item > 1:
            lanes = lanes.repeat(storage.cells_per_item)
        cells = storage.cells(self.lanes.spread(positions))
        stamps = self.clock.stamp(self.prepared.access_numbers[self.access], lanes)
        race = storage.shadow.record(use_of(self.access.op), cells, lanes, stamps, self.clock)
        if race is not None:
            raise self._race_error(Race(race.item // storage.cells_per_item, race.stamp))

    def _check_defined(self, storage: Storage, positions: Column) -> None:
        undefined = storage.undefined(positions)
        if undefined.any():
            space, read = self.access.buffer.space, self._describe(int(np.argmax(undefined)))
            raise self._error(
                f"read of undefined {space.value} memory: {read}, which nothing has written.\n"
                f"{_UNDEFINED_AT_FIRST[space]}"
            )

    def _race_error(self, race: Race) -> SanitizerError:
        access, grid = self.access, self.clock.batch.grid
        other_lane, other = self.clock.read_stamp(race.stamp)
        alias = "" if other.buffer is access.buffer else f" (through {other.buffer.name})"
        if self.prepared.is_forall:
            advice = (
                "Nothing orders the units of a forall: let each write only elements that no other "
                "uses, as by writing to a second array. Or use atomics, or two launches."
            )
        elif other_lane // grid.cube_lanes != self._lane(race.item) // grid.cube_lanes:
            advice = "Nothing orders two cubes: use atomics on both sides, or two launches."
        elif other is access:
            advice = "Let only one unit write each element, or use atomics."
        else:
            advice = "Put cb.sync_cube() between the two, or use atomics on both sides."
        where = "" if other.location is None else " at "
        return self._error(
            f"data race in {access.buffer.space.value} memory: {self._describe(race.item)}, and "
            f"{grid.describe(other_lane)} {use_of(other.op).value} it{alias}{where}"
            + format_message(advice if where else f". {advice}", other.location, None)
        )

    def _lane(self, item: int) -> int:
        return self.clock.batch.first_lane + int(self.lanes.numbers[item])

    def _describe(self, item: int) -> str:
        """Such as `unit 3 of cube 0 reads tile[1, 2]`."""
        access = self.access
        name = self.prepared.program.sites[access.site].text if access.rank else access.buffer.name
        index = ", ".join(map(str, _row(self.indices or [self.offset], item)))
        unit = self.clock.batch.grid.describe(self._lane(item))
        return f"{unit} {use_of(access.op).value} {name}[{index}]"

    def _error(self, message: str) -> SanitizerError:
        return SanitizerError(message, self.access.location, self.prepared.program.name)


def _row(columns: list[Column], item: int) -> list[int]:
    return [int(column[item % column.size]) for column in columns]
