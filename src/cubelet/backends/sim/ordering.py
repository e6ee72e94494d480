"""Which accesses are sure to happen before which others.

A unit's own accesses are in order. `sync_cube` orders those of one cube, and `sync_plane` those of
the lanes that reach it together. Nothing else does: not lockstep, atomics or plane operations.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cubelet.backends.sim.lanes import ActiveLanes, Batch, Column
from cubelet.ir import Access

_MOST_LANE_BITS = 40  # No launch lives to see a lane beyond this.


class Clock:
    """Counts a batch's barriers, and stamps its accesses.

    A stamp is one positive `int64`: the lane in its high bits, so that stamps sort by lane; then
    the time and the statement. Stamps stay valid through the later batches of a launch.
    """

    def __init__(self, batch: Batch, accesses: Sequence[Access]) -> None:
        grid = batch.grid
        self.batch = batch
        self._accesses = accesses
        self._shift = 63 - min((grid.cubes * grid.cube_lanes).bit_length(), _MOST_LANE_BITS)
        self._time = 0
        # The time of each cube's last barrier, and of each plane's last that all its units reached.
        self._cube_synced = np.zeros(batch.cubes, np.int64)
        self._plane_synced = np.zeros(batch.size // grid.plane_lanes, np.int64)
        self.lane_synced: Column | None = None
        """`[i, k]`: until when the accesses of lane `k` of its plane are ordered before lane `i`.
        It is `None` until only a part of some plane reaches a `sync_plane`."""

    def sync_cube(self, lanes: ActiveLanes) -> None:
        self._time += 1
        self._cube_synced[lanes.mask[:: self.batch.grid.cube_lanes]] = self._time

    def sync_plane(self, lanes: ActiveLanes) -> None:
        self._time += 1
        active = self.batch.by_plane(lanes.mask)
        whole = (active == self.batch.by_plane(self.batch.everyone.mask)).all(axis=1)
        self._plane_synced[whole] = self._time
        parts = np.flatnonzero(active.any(axis=1) & ~whole)
        if not parts.size:
            return
        width = active.shape[1]
        if self.lane_synced is None:
            self.lane_synced = np.zeros((self.batch.size, width), np.int64)
        synced, present = self.lane_synced.reshape(-1, width, width), active[parts]
        # Order is transitive, so the lanes that meet also pool what each had learnt before.
        pooled = (synced[parts] * present[:, :, None]).max(axis=1)
        pooled[present] = self._time
        synced[parts] = np.where(present[:, :, None], pooled[:, None, :], synced[parts])

    def stamp(self, access_number: int, lanes: Column) -> Any:
        """Stamps for an access made now by `lanes`, which count from the start of the batch."""
        event = 1 + self._time * len(self._accesses) + access_number
        return (lanes + self.batch.first_lane) << self._shift | event

    def read_stamp(self, stamp: int) -> tuple[int, Access]:
        """The lane, counted through the grid, and its statement."""
        lane, event = divmod(stamp, 1 << self._shift)
        return lane, self._accesses[(event - 1) % len(self._accesses)]

    def unordered(self, stamps: Column, lanes: Column) -> Any:
        """Whether each stamped access might come after what its lane does now. 0 is no access."""
        batch = self.batch
        others = (stamps >> self._shift) - batch.first_lane
        result = (stamps != 0) & (others != lanes)
        if not self._time or not result.any():
            return result
        times = ((stamps & ((1 << self._shift) - 1)) - 1) // len(self._accesses)
        cubes = batch.cube[lanes]
        result &= (others // batch.grid.cube_lanes != cubes) | (times >= self._cube_synced[cubes])
        if not result.any():
            return result
        width = batch.grid.plane_lanes
        planes = lanes // width
        synced = self._plane_synced[planes]
        if self.lane_synced is not None:
            synced = np.maximum(synced, self.lane_synced[lanes, others % width])
        return result & ((others // width != planes) | (times >= synced))
