"""Check the cube count and cube dim that a launch is given."""

from __future__ import annotations

import operator
from typing import Any

from cubelet.dtypes import u32
from cubelet.runtime.arguments.interop import ResidentArray, is_array, locate
from cubelet.runtime.arguments.launch_arg import KernelLauncher
from cubelet.runtime.contract.client import Dim3
from cubelet.runtime.memory.views import BufferView


def extents_of(sizes: Any, what: str) -> tuple[int, ...]:
    """An int or a tuple of them, as a tuple of Python ints of which none is negative."""
    try:
        extents = tuple(
            map(operator.index, sizes if isinstance(sizes, (tuple, list)) else (sizes,))
        )
    except TypeError:
        raise TypeError(f"{what} must be an int or a tuple of ints, not {sizes!r}") from None
    if extents and min(extents) < 0:
        raise ValueError(f"{what} cannot be negative: {sizes!r}")
    return extents


def _dim3(sizes: Any, what: str) -> Dim3:
    if type(sizes) is int and sizes >= 0:
        return sizes, 1, 1
    extents = extents_of(sizes, what)
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"{what} has one to three axes, not {sizes!r}")
    x, y, z, *_ = *extents, 1, 1
    return x, y, z


class CountOnDevice:
    """A cube count that an earlier kernel wrote."""

    def __init__(self, array: Any) -> None:
        self._client, self._view = locate(array)
        if (self._view.dtype, self._view.shape, self._view.strides) != (u32, (3,), (1,)):
            raise ValueError(
                "a cube count in an array must be three contiguous u32, not "
                f"{self._view.dtype} of shape {self._view.shape} and strides {self._view.strides}"
            )

    def register(self, launcher: KernelLauncher) -> BufferView:
        launcher.follow(self._client)
        return self._view


def parse_grid(grid: Any) -> tuple[Dim3 | CountOnDevice, Dim3]:
    """What stands between the brackets of `kernel[cube_count, cube_dim]`."""
    if type(grid) is not tuple or len(grid) != 2:
        raise TypeError(f"launch with kernel[cube_count, cube_dim](...), not kernel[{grid!r}]")
    count, dim = grid
    cube_dim = _dim3(dim, "the cube dim")
    if 0 in cube_dim:
        raise ValueError(f"a cube needs at least one unit on each axis, not {dim!r}")
    if type(count) not in (int, tuple) and _holds_counts(count):
        return CountOnDevice(count), cube_dim
    return _dim3(count, "the cube count"), cube_dim


def _holds_counts(count: Any) -> bool:
    return isinstance(count, ResidentArray) or (is_array(count) and getattr(count, "ndim", 1) > 0)
