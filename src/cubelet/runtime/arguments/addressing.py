"""Refuse a launch whose arrays, grid or integers are past what its offsets can hold."""

from __future__ import annotations

from cubelet.dtypes import AddressType
from cubelet.errors import LaunchError
from cubelet.passes.ranges import MAX_UNITS
from cubelet.runtime.arguments.launch_arg import KernelLauncher

_U32_LIMIT = AddressType.U32.limit


def check_address_type(name: str, address_type: AddressType, needed: int, index: int) -> None:
    if address_type is AddressType.U32:
        raise LaunchError(
            f"kernel {name!r} has an array, grid or isize argument that reaches "
            f"{max(needed, index)}, but its address type is pinned to U32, "
            f"which allows {_U32_LIMIT}"
        )
    if needed > MAX_UNITS:
        raise LaunchError(
            f"kernel {name!r} has an array or grid that reaches {needed}; the limit is {MAX_UNITS}"
        )


def check_narrow_target(name: str, launcher: KernelLauncher, device: str) -> None:
    if launcher.largest_index > _U32_LIMIT:
        raise OverflowError(
            f"kernel {name!r} has an int argument of magnitude {launcher.largest_index}, but isize "
            f"is 32 bits on {device}; annotate the parameter with a wider type"
        )
    if launcher.reach > _U32_LIMIT:
        raise LaunchError(
            f"kernel {name!r} has an array that reaches {launcher.reach} elements, "
            f"but {device} can index only {_U32_LIMIT}"
        )
