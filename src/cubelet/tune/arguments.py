"""What names a tuned function's arguments: their types, shapes and device."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cubelet.array import DeviceArray
from cubelet.dtypes import DType
from cubelet.language.structs import is_struct_type, struct_values
from cubelet.runtime.arguments.array import Vectorized
from cubelet.runtime.arguments.interop import import_array, is_array
from cubelet.runtime.contract import registry
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.memory.views import BufferView

DEEPEST = 8
"""An array nested deeper has no part in a key."""
_NUMBERS = frozenset({bool, int, float, type(None)})
_TYPES = (DType, np.dtype, type)


class ArrayArgument(NamedTuple):
    value: Any
    client: ComputeClient
    view: BufferView


@dataclass(frozen=True)
class CallArguments:
    """One call's arguments: as they were given, and by parameter."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named: dict[str, Any]

    @cached_property
    def arrays(self) -> list[ArrayArgument]:
        return arrays_in(self.named)

    def client(self) -> ComputeClient:
        device = self.named.get("device")
        if isinstance(device, (str, ComputeClient)):
            return registry.client(device)
        clients = [array.client for array in self.arrays]
        clients.sort(key=lambda client: client.properties.uses_host_memory)
        return clients[0] if clients else registry.client()

    def types(self) -> tuple[str, ...]:
        """The element type of each array, and the types of the other values."""
        arrays = {id(array.value): f"{array.view.dtype}[]" for array in self.arrays}
        others = [leaf for leaf in leaves_of(self.named) if id(leaf) not in arrays]
        return (
            *(arrays[id(array.value)] for array in self.arrays),
            *(str(leaf) for leaf in others if isinstance(leaf, _TYPES)),
            *sorted({type(leaf).__name__ for leaf in others}),
        )


def _parts(value: Any) -> tuple[Any, ...]:
    if type(value) is list:
        return tuple(value)
    if type(value) is dict:
        return tuple(value.values())
    return struct_values(value) if is_struct_type(type(value)) else ()


def leaves_of(value: Any, depth: int = 0) -> list[Any]:
    """What lies within tuples, lists, dicts and dataclasses."""
    parts = () if isinstance(value, Vectorized) or depth > DEEPEST else _parts(value)
    return [leaf for part in parts for leaf in leaves_of(part, depth + 1)] if parts else [value]


def as_array_argument(value: Any) -> ArrayArgument | None:
    """`None` unless it is an array that a kernel could take."""
    if isinstance(value, Vectorized):
        client = value.client or registry.host_client()
        return ArrayArgument(value, client, value.view)
    if not is_array(value):
        return None
    try:
        client, view, _ = import_array(value)
    except (TypeError, ValueError, BufferError):  # The function may yet convert it.
        return None
    return ArrayArgument(value, client, view)


def arrays_in(value: Any) -> list[ArrayArgument]:
    return [array for array in map(as_array_argument, leaves_of(value)) if array is not None]


def layout_of(value: Any, depth: int = 0) -> Any:
    """What may decide whether a config can take an argument, found quickly."""
    cls = type(value)
    if cls in _NUMBERS:
        return cls
    if cls is DeviceArray or cls is Vectorized:
        view = value._view if cls is DeviceArray else value.view
        return view.shape, view.strides, view.dtype, value.client
    if cls is np.ndarray:
        return value.shape, value.strides, value.dtype
    if cls is str or cls is ComputeClient or isinstance(value, _TYPES):
        return value
    if is_array(value):
        shape, dtype = getattr(value, "shape", ()), getattr(value, "dtype", None)
        return cls, tuple(shape), dtype, str(getattr(value, "device", ""))
    return cls, *[layout_of(part, depth + 1) for part in _parts(value) if depth <= DEEPEST]
