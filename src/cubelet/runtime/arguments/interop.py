"""Find where any library's array lies, and give results back as that library's arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cubelet.errors import DeviceError
from cubelet.runtime.arguments import pytorch
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.registry import host_client, loadable_runtimes
from cubelet.runtime.contract.runtime import Runtime
from cubelet.runtime.contract.watchers import WATCHERS, launch_watchers
from cubelet.runtime.memory import dlpack
from cubelet.runtime.memory.host import numpy_of_view, view_of_numpy
from cubelet.runtime.memory.views import BufferView


class ResidentArray:
    """A view on a client: as much of a `DeviceArray` as a launch needs."""

    __slots__ = ("__weakref__", "_view", "client")

    def __init__(self, client: ComputeClient, view: BufferView) -> None:
        self.client = client
        self._view = view


class ImportedArray(NamedTuple):
    client: ComputeClient
    view: BufferView
    in_kind: Callable[[ResidentArray], Any]
    """Turns a `DeviceArray` on `client` into the kind of array that this was, with no copy."""


def is_array(value: Any) -> bool:
    """A NumPy scalar is none, although from NumPy 2.6 it has `__dlpack__`."""
    return (
        isinstance(value, ResidentArray)
        or hasattr(value, "__dlpack__")
        or hasattr(value, "__cuda_array_interface__")
    ) and not isinstance(value, (type, np.generic))


def has_host_values(value: Any) -> bool:
    """Whether it is a pandas `Series`, an xarray `DataArray` or has the buffer protocol."""
    if _is_labelled(value):
        return True
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True


def _is_labelled(value: Any) -> bool:
    return any(
        isinstance(value, getattr(sys.modules.get(library), name, ()))
        for library, names in (("pandas", "Series Index"), ("xarray", "DataArray Variable"))
        for name in names.split()
    )


def _host_values(holder: Any) -> Any:
    """The array within one that `has_host_values`. A copy is read-only, so no write is lost."""
    if not _is_labelled(holder):
        return np.asarray(memoryview(holder))
    if hasattr(type(holder), "dims"):
        if holder.chunks is not None:
            raise TypeError(f"this {type(holder).__name__} is lazy; pass x.load()")
        return holder.load().data
    if count_nulls(holder):
        raise TypeError(f"this {type(holder).__name__} has missing values; drop or fill them")
    values = np.asarray(holder)
    if not isinstance(holder.dtype, np.dtype) or not hasattr(holder, "index"):
        values = values.view()
        values.flags.writeable = False
    elif not values.flags.writeable and holder._mgr._has_no_reference(0):
        return np.asarray(holder._values)  # Copy-on-write protects only values that are shared.
    return values


def count_nulls(array: Any) -> int:
    """How many elements are marked as missing, in a mask that lies apart from the values."""
    if hasattr(type(array), "null_count"):
        count = array.null_count
        return int(count() if callable(count) else count)
    if hasattr(type(array), "isna") and not isinstance(array.dtype, np.dtype):
        return int(array.isna().sum())
    return 0


def locate(array: Any, copy_misaligned: bool = False) -> tuple[ComputeClient | None, BufferView]:
    """An array's client, or `None` for host memory, and its elements where they lie."""
    if isinstance(array, ResidentArray):
        return array.client, array._view
    if WATCHERS and is_array(array):
        for watcher in launch_watchers():
            watcher.borrowing(array)
    if isinstance(array, np.ndarray):
        if hasattr(array, "_mask"):
            raise TypeError("a masked array's mask would be ignored; pass x.filled(...) or x.data")
        return None, view_of_numpy(array)
    if pytorch.is_tensor(array):
        array = pytorch.plain_tensor(array)
        client, view = _locate_foreign(array, copy_misaligned)
        view.memory.on_write = pytorch.version_raiser(array)
        if client is None:
            view.memory.owner = pytorch.BorrowedTensor(view.memory.owner, array)
        return client, view
    _refuse_tracer(array)
    if not is_array(array):
        if has_host_values(array) and not isinstance(array, np.generic):
            return locate(_host_values(array), copy_misaligned)
        raise TypeError(f"expected an array, not a {type(array).__name__}")
    if count_nulls(array):
        raise TypeError(f"this {type(array).__name__} has missing values; drop or fill them")
    return _locate_foreign(array, copy_misaligned)


def _refuse_tracer(value: Any) -> None:
    pytorch.refuse_proxy(value)
    if isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise TypeError(
            "this is a JAX tracer, which has no values: Cubelet was called under jax.jit, jax.grad "
            "or jax.vmap. Call it outside them, or make the function that launches an operator "
            "with cb.jax_op"
        )


def _locate_foreign(array: Any, copy_misaligned: bool) -> tuple[ComputeClient | None, BufferView]:
    if hasattr(array, "__dlpack__") and array.__dlpack_device__()[0] in dlpack.HOST_DEVICE_TYPES:
        return None, dlpack.consume(array, copy_misaligned=copy_misaligned)
    return _locate_on_device(array)


_runtime_of_type: dict[type, Runtime] = {}


def _locate_on_device(array: Any) -> tuple[ComputeClient, BufferView]:
    likely = _runtime_of_type.get(type(array))
    if likely is not None and (found := likely.import_array(array)):
        return found
    for runtime in loadable_runtimes():
        if found := runtime.import_array(array):
            _runtime_of_type[type(array)] = runtime
            return found
    raise DeviceError(
        f"no runtime here can use the memory of this {type(array).__name__} "
        f"(on {getattr(array, 'device', 'a GPU')}); `cubelet devices` says what is missing"
    )


def as_array(data: Any) -> Any:
    """`data` if it can be used where it lies, and otherwise what NumPy makes of it."""
    if isinstance(data, (np.ndarray, ResidentArray)):
        return data
    _refuse_tracer(data)
    return data if is_array(data) and not _needs_unpacking(data) else np.asarray(data)


def _needs_unpacking(array: Any) -> bool:
    """Arrow offers DLPack, but only for plain numbers with no nulls."""
    if not hasattr(type(array), "null_count"):
        return False
    is_number = str(array.type).startswith(("int", "uint", "halffloat", "float", "double"))
    return not is_number or count_nulls(array) > 0


def import_array(data: Any, copy_misaligned: bool = False) -> ImportedArray:
    """Any array where it lies. Whatever else NumPy can convert, such as a list, counts as NumPy."""
    data = as_array(data)
    client, view = locate(data, copy_misaligned)
    return ImportedArray(client or host_client(), view, _converter(data))


def _converter(array: Any) -> Callable[[ResidentArray], Any]:
    if isinstance(array, np.ndarray):
        return _as_numpy
    if not isinstance(array, ResidentArray):
        if hasattr(array, "__array_namespace__"):
            library = array.__array_namespace__()
            return lambda result: library.from_dlpack(result)
        for cls in type(array).__mro__:
            module = sys.modules.get(cls.__module__.partition(".")[0])
            if module is not None and hasattr(module, "from_dlpack"):
                from_dlpack: Callable[[ResidentArray], Any] = module.from_dlpack
                return from_dlpack
    return lambda result: result


def _as_numpy(result: ResidentArray) -> np.ndarray[Any, Any]:
    return numpy_of_view(result._view)
