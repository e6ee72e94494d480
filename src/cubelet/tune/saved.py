"""A saved copy of one thing that a call may change, which can be compared and put back."""

from __future__ import annotations

import array
import copy
import mmap
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from cubelet.runtime.arguments import pytorch
from cubelet.runtime.arguments.array import Vectorized
from cubelet.runtime.arguments.interop import ResidentArray, locate
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.memory.host import address_of, numpy_of_view
from cubelet.runtime.memory.views import BufferView
from cubelet.tune import undo
from cubelet.tune.holders import Contents, ObjectPart
from cubelet.tune.reachable import Found

_Array = np.ndarray[Any, Any]


class Saved:
    """Nothing is copied until `save`."""

    size = 0
    """The bytes that `save` takes."""
    footprint: undo.Footprint | None = None
    """Where it lies, if it is an array."""

    def __init__(self, found: Found) -> None:
        self.path, self.outside = found.path, found.outside
        self.state: Any = None

    def read(self) -> Any:
        """A copy of the present state."""
        raise NotImplementedError

    def write(self, state: Any) -> None:
        raise NotImplementedError

    def changed(self) -> bool:
        raise NotImplementedError

    def save(self) -> None:
        self.state = self.read()


class SavedArray(Saved):
    writable = True

    def values(self, saved: bool) -> _Array:
        """The saved elements, or else a copy of the present ones, on the host."""
        raise NotImplementedError


class HostArray(SavedArray):
    """Elements of any type are compared by their bits, and only those that differ are written."""

    def __init__(self, found: Found, elements: _Array) -> None:
        super().__init__(found)
        self._shape = elements.shape
        once = [slice(None) if stride else slice(1) for stride in elements.strides]
        self._elements = elements = np.atleast_1d(elements[(*once, ...)])
        self.size, self.writable = elements.nbytes, elements.flags.writeable
        self.footprint = undo.Footprint.on_host(*np.lib.array_utils.byte_bounds(elements))

    def read(self) -> _Array:
        return self._elements.copy("K")

    def write(self, state: _Array) -> None:
        if self._elements.dtype.hasobject:
            self._elements[...] = state
            return
        bits = _bits(self._elements)
        layout = {"typestr": bits.dtype.str, "shape": bits.shape, "strides": bits.strides}
        # The call may have got round a read-only flag, as `np.add.at` does, or have set one.
        alias = {**layout, "data": (address_of(bits), False), "version": 3}
        target = np.asarray(SimpleNamespace(__array_interface__=alias))
        np.copyto(target, _bits(state), where=bits != _bits(state))

    def changed(self) -> bool:
        elements = self._elements
        if not elements.dtype.hasobject:
            return bool((_bits(elements) != _bits(self.state)).any())
        if elements.dtype.kind == "T":  # Strings, which lie elsewhere.
            return bool(elements.tolist() != self.state.tolist())
        return bool(elements.tobytes() != self.state.tobytes())

    def values(self, saved: bool) -> _Array:
        elements = self.state if saved else self.read()
        return np.broadcast_to(elements if self._shape else elements.reshape(()), self._shape)


def _bits(elements: _Array) -> _Array:
    size = elements.itemsize
    return elements.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


class RemoteArray(SavedArray):
    """Another library's array on a device, which that library may write unseen."""

    def __init__(self, found: Found, client: ComputeClient, view: BufferView) -> None:
        super().__init__(found)
        self.client, self._view, self.writable = client, view, view.writable
        self.footprint = undo.footprint_of(client, view)
        self.size = self.footprint.stop - self.footprint.start

    def read(self) -> Any:
        return undo.backup_of(self.client, self._view)

    def write(self, state: Any) -> None:
        undo.copy(self.client, state, self._view)

    def changed(self) -> bool:
        return undo.differ(self.client, self._view, self.state)

    def values(self, saved: bool) -> _Array:
        return undo.to_host(self.client, self.state if saved else self._view)


class OwnRemoteArray(RemoteArray):
    """A `DeviceArray` that only kernels can write, and which is copied when one first does."""

    def __init__(self, found: Found, client: ComputeClient, view: BufferView) -> None:
        super().__init__(found, client, view)
        self.size = 0

    def save(self) -> None:
        self.state = None

    def before_write(self) -> None:
        if self.state is None:
            self.state = self.read()

    def changed(self) -> bool:
        return self.state is not None and super().changed()

    def values(self, saved: bool) -> _Array:
        return super().values(saved and self.state is not None)


class SavedSlots(Saved):
    """Which objects a container or an object holds.

    Outside the arguments only arrays and floats are put back: the rest may be a log or a counter.
    """

    def __init__(self, found: Found, slots: ObjectPart) -> None:
        super().__init__(found)
        self.slots = slots
        self._only = None
        if found.outside:
            self._only = {key for key, v in zip(*slots.read(), strict=True) if _is_data(v)}

    def read(self) -> Contents:
        contents = self.slots.read()
        if self._only is None:
            return contents
        items = {k: v for k, v in zip(*contents, strict=True) if k in self._only}
        return Contents(list(items), list(items.values()))

    def write(self, state: Contents) -> None:
        if self._only is None:
            return self.slots.reset(state)
        for key, value in zip(*state, strict=True):
            self.slots.set(key, value)

    def changed(self) -> bool:
        return not self.read().is_same(self.state)

    def new_values(self) -> Iterator[tuple[str, Any]]:
        """What has been put there since `save`, each with its path."""
        before = dict(zip(*self.state, strict=True))
        for key, value in zip(*self.read(), strict=True):
            if before.get(key) is not value:
                yield self.path + self.slots.step.format(key), value


def _is_data(value: Any) -> bool:
    cls = type(value)
    return issubclass(cls, (float, complex, np.generic)) or _is_array_type(cls)


def _is_array_type(cls: type) -> bool:
    protocols = ("__dlpack__", "__cuda_array_interface__")
    return issubclass(cls, (ResidentArray, Vectorized)) or any(hasattr(cls, p) for p in protocols)


class SavedState(Saved):
    """State that an object gives and takes through functions of its own."""

    def __init__(
        self,
        found: Found,
        read: Callable[[], Any],
        write: Callable[[Any], object],
        mark: Callable[[Any], Any] = pickle.dumps,
    ) -> None:
        """Two states are the same if their `mark`s are equal."""
        super().__init__(found)
        self._read, self._write, self._mark = read, write, mark

    def read(self) -> Any:
        return self._read()

    def write(self, state: Any) -> None:
        self._write(state)

    def changed(self) -> bool:
        return bool(self._mark(self._read()) != self._mark(self.state))


class GrowableArray(SavedState, SavedArray):
    """A `bytearray` or an `array.array`, which could not grow while a view of it was kept."""

    def __init__(self, found: Found) -> None:
        buffer = found.value
        super().__init__(
            found, lambda: copy.copy(buffer), lambda s: buffer.__setitem__(slice(None), s), bytes
        )
        self.size = memoryview(buffer).nbytes

    def values(self, saved: bool) -> _Array:
        return np.array(memoryview(self.state if saved else self.read()))


class OpaqueTensor(SavedState):
    """A tensor that no kernel can take, such as a complex or a sparse one. PyTorch copies it."""

    def __init__(self, found: Found) -> None:
        self._tensor = tensor = found.value
        super().__init__(found, lambda: tensor.detach().clone(), self._copy, _tensor_bytes)
        self.size = sum(part.nbytes for part in _dense_parts(tensor.detach()))

    def _copy(self, state: Any) -> None:
        with sys.modules["torch"].no_grad():
            self._tensor.copy_(state)


def _dense_parts(tensor: Any) -> list[Any]:
    if tensor.layout is sys.modules["torch"].strided:
        return [tensor]
    sparse = tensor.to_sparse_coo().coalesce()
    return [sparse.indices(), sparse.values()]


def _tensor_bytes(tensor: Any) -> list[bytes]:
    parts = [part.resolve_conj().resolve_neg().reshape(-1) for part in _dense_parts(tensor)]
    uint8 = sys.modules["torch"].uint8
    return [part.contiguous().view(uint8).cpu().numpy().tobytes() for part in parts]


def array_in(found: Found) -> SavedArray | None:
    """The elements of any kind of array, unless it has none that could change or be read."""
    value, cls = found.value, type(found.value)
    if issubclass(cls, np.ndarray):
        return _host_array(found, np.ndarray.view(value, np.ndarray))
    if issubclass(cls, (bytearray, array.array)):
        return GrowableArray(found)
    if issubclass(cls, np.generic):
        # A record is a view of its array.
        return _host_array(found, np.asarray(value)) if issubclass(cls, np.void) else None
    with suppress(Exception):  # Whatever a library raises for an array that it cannot share.
        if not _is_array_type(cls):
            return _host_array(found, np.asarray(memoryview(value)))
        if cls is Vectorized:
            client, view = value.client, value.view
        else:
            client, view = locate(value.detach() if pytorch.is_tensor(value) else value)
        if client is None or client.properties.uses_host_memory:
            return _host_array(found, numpy_of_view(view))
        is_own = cls is Vectorized or issubclass(cls, ResidentArray)
        kind = OwnRemoteArray if is_own else RemoteArray
        return kind(found, client, view) if 0 not in view.shape else None
    return None


def _host_array(found: Found, elements: _Array) -> HostArray | None:
    owner: Any = elements
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    if not elements.nbytes or (isinstance(owner, mmap.mmap) and owner.closed):
        return None
    return HostArray(found, elements)


def states_in(found: Found) -> Iterator[Saved]:
    """What a random generator or a tensor keeps where neither `array_in` nor its slots see it."""
    value, cls, torch = found.value, type(found.value), sys.modules.get("torch")
    numpy_random = sys.modules.get("numpy.random")
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        yield SavedState(found, value.getstate, value.setstate)
    elif numpy_random and issubclass(cls, numpy_random.RandomState):
        yield SavedState(found, lambda: value.get_state(legacy=False), value.set_state)
    elif numpy_random and issubclass(cls, (numpy_random.Generator, numpy_random.BitGenerator)):
        bits = getattr(value, "bit_generator", value)
        yield SavedState(found, lambda: bits.state, lambda state: setattr(bits, "state", state))
    elif torch and issubclass(cls, torch.Generator):
        yield SavedState(found, value.get_state, value.set_state, lambda state: state.tolist())
    elif pytorch.is_tensor(value) and array_in(found):
        yield SavedState(found, value.detach, lambda s: setattr(value, "data", s), _storage_of)
        if value.is_leaf:
            yield SavedState(found, lambda: value.grad, lambda s: setattr(value, "grad", s), id)
    elif pytorch.is_tensor(value):
        with suppress(Exception):  # It has no values, as on the meta device.
            _tensor_bytes(value.detach())
            yield OpaqueTensor(found)


def _storage_of(tensor: Any) -> Any:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def global_generators() -> list[Any]:
    """Those behind `random.random`, `np.random.rand` and `torch.rand`."""
    found = [random.random.__self__]  # type: ignore[attr-defined]
    if "numpy.random" in sys.modules:
        found.append(np.random.rand.__self__)  # type: ignore[attr-defined]
    return [*found, getattr(sys.modules.get("torch"), "default_generator", None)]
