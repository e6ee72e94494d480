"""How units become NumPy lanes.

A batch of whole cubes runs in lockstep. A value is a `Column`: an array with one item for each lane
of the batch, or with a single item that all of them share. Inactive lanes hold anything.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

Column = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Grid:
    """A launch's shape. Lanes are numbered through the whole grid, cube after cube."""

    cube_count: tuple[int, int, int]
    units: int
    """In one cube."""
    plane_dim: int

    @cached_property
    def cubes(self) -> int:
        x, y, z = self.cube_count
        return x * y * z

    @cached_property
    def plane_lanes(self) -> int:
        """The lanes kept for a plane: fewer than its width if that is all that a cube has."""
        return min(self.plane_dim, self.units)

    @cached_property
    def cube_lanes(self) -> int:
        """The lanes kept for a cube. Those that pad its last plane are never active."""
        return self.units + -self.units % self.plane_lanes

    def describe(self, lane: int) -> str:
        cube, unit = divmod(lane, self.cube_lanes)
        return f"unit {unit} of cube {cube}"


class Batch:
    """Consecutive cubes that run together."""

    def __init__(self, grid: Grid, first_cube: int, cubes: int) -> None:
        self.grid = grid
        self.first_cube = first_cube
        self.cubes = cubes
        self.size = cubes * grid.cube_lanes
        self.first_lane = first_cube * grid.cube_lanes
        self.cube: Column = np.repeat(np.arange(cubes), grid.cube_lanes)
        """Each lane's cube, counted from the batch's first."""
        self.unit: Column = np.tile(np.arange(grid.cube_lanes), cubes)
        self.everyone = ActiveLanes(self.unit < grid.units)

    def by_plane(self, column: Column) -> Column:
        """`column` with one row for each plane."""
        return np.broadcast_to(column, self.size).reshape(-1, self.grid.plane_lanes)


class ActiveLanes:
    """The lanes of a batch that are active. It is false if none is."""

    def __init__(self, mask: Column) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))

    def __bool__(self) -> bool:
        return self.count > 0

    @cached_property
    def numbers(self) -> Column:
        return np.flatnonzero(self.mask)

    def split(self, condition: Column) -> tuple[ActiveLanes | None, ActiveLanes | None]:
        """The lanes where `condition` holds, and the others; `None` for no lanes."""
        if condition.size == 1:
            return (self, None) if condition[0] else (None, self)
        taken = ActiveLanes(self.mask & condition)
        if taken.count == self.count:
            return self, None
        return (taken, ActiveLanes(self.mask ^ taken.mask)) if taken else (None, self)

    def pack(self, column: Column) -> Column:
        """The items of the active lanes. A shared item stays single."""
        return column if column.size in (1, self.count) else column[self.numbers]

    def spread(self, packed: Column) -> Column:
        """`packed`, with one item for each active lane even if they share it."""
        return packed if packed.size == self.count else packed.repeat(self.count)

    def unpack(self, packed: Column) -> Column:
        """The inverse of `pack`."""
        if packed.size in (1, self.mask.size):
            return packed
        column = np.zeros(self.mask.size, packed.dtype)
        column[self.numbers] = packed
        return column
