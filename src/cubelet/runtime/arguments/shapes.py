"""A `forall`'s shape: what is compiled in of each axis, and the numbers that a launch passes."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from cubelet.frontend import GridAxis
from cubelet.language.scalar import Scalar
from cubelet.passes.forall import FORALL_CUBE_DIM, LONGEST_FLAT_ROW, forall_units
from cubelet.runtime.arguments.grid import extents_of
from cubelet.runtime.arguments.launch_arg import KernelBuilder
from cubelet.runtime.contract.client import Dim3
from cubelet.runtime.trace import Integer

_LONGEST_FIXED_STEP = 4
_are_hashable = frozenset({int, range}).issuperset


class Ranged(NamedTuple):
    """An axis that is a `range`. Its signs are compiled in, so a launch passes magnitudes."""

    extent: int | None
    step: int | None
    """The step's magnitude, if it is short."""
    starts_below_zero: bool
    descends: bool


Axis = int | Ranged | None
"""A plain axis is its extent if that is compiled in, and otherwise `None`."""
Form = tuple[Dim3, tuple[Axis, ...] | None]
"""What is compiled in of a grid: `KernelId`'s `cube_dim` and `forall`."""


def forall_grid(shape: Any) -> tuple[Form, tuple[int, ...]]:
    """The form, and the cube count followed by the numbers that the form leaves open.

    An extent may be a symbol of a trace, which it then stays.
    """
    if type(shape) is tuple and _are_hashable(map(type, shape)):
        return _cached_grid(shape)
    entries = tuple(shape) if isinstance(shape, (tuple, list)) else (shape,)
    if Integer in map(type, entries):
        return _grid(entries)
    checked = _extents(shape if range not in map(type, entries) else entries)
    pairs = zip(entries, checked, strict=True)
    return _cached_grid(tuple([entry if type(entry) is range else n for entry, n in pairs]))


def _extents(shape: Any) -> tuple[int, ...]:
    if type(shape) is tuple:
        shape = tuple([len(entry) if type(entry) is range else entry for entry in shape])
    return extents_of(shape, "the size of a forall")


def _grid(shape: tuple[Any, ...]) -> tuple[Form, tuple[int, ...]]:
    extents = shape if Integer in map(type, shape) else _extents(shape)
    axes: list[Axis] = []
    numbers = [-(-forall_units(extents or (1,)) // FORALL_CUBE_DIM), 1, 1]
    for place, (entry, extent) in enumerate(zip(shape, extents, strict=True)):
        is_short_row = 0 < place == len(shape) - 1 and 1 <= extent <= LONGEST_FLAT_ROW
        fixed = int(extent) if is_short_row else None
        numbers += [] if is_short_row else [extent]
        if type(entry) is not range:
            axes.append(fixed)
            continue
        step = abs(entry.step) if abs(entry.step) <= _LONGEST_FIXED_STEP else None
        axes.append(Ranged(fixed, step, entry.start < 0, entry.step < 0))
        # The last value is passed so that the launch checks that it fits.
        numbers += [abs(entry.start), abs(entry.step), abs(entry[-1]) if entry else 0]
    return ((FORALL_CUBE_DIM, 1, 1), tuple(axes)), tuple(numbers)


_cached_grid = functools.lru_cache(maxsize=256)(_grid)


def declare_shape(axes: tuple[Axis, ...], builder: KernelBuilder) -> list[GridAxis]:
    """Declare the parameters for `forall_grid`'s numbers, in their order."""
    declared = []
    for place, axis in enumerate(axes):
        name = f"forall[{place}]"
        extent = (axis.extent if isinstance(axis, Ranged) else axis) or Scalar(builder.extent(name))
        if not isinstance(axis, Ranged):
            declared.append(GridAxis(extent))
            continue
        start, step, _ = (Scalar(builder.extent(f"{name}.{n}")) for n in ("start", "step", "last"))
        size = axis.step or step
        start, size = -start if axis.starts_below_zero else start, -size if axis.descends else size
        declared.append(GridAxis(extent, start, size))
    return declared
