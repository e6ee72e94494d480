"""`DeviceArray`, a strided array on a device, and `asarray`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from cubelet.arithmetic import Arithmetic, apply_maths, operators
from cubelet.copying import copy_view, fill_view
from cubelet.dtypes import DType, as_dtype, resolve
from cubelet.runtime.arguments.interop import (
    import_array,
    is_array,
    locate,
)
from cubelet.runtime.contract import registry
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.registry import Device
from cubelet.runtime.contract.watchers import (
    WATCHERS,
    is_deferred,
    launch_watchers,
    unwatched,
)
from cubelet.runtime.memory import dlpack
from cubelet.runtime.memory.host import numpy_of_view
from cubelet.runtime.memory.layout import reshaped_strides
from cubelet.runtime.memory.views import BufferView, broadcast, may_overlap, subscript

_LARGEST_SHOWN = 1000
"""`repr` reads no more elements than this back from a device."""


class Unevaluated:
    """The base of what `cb.map` returns, which `asarray` computes."""

    __slots__ = ()
    __cubelet_elementwise__ = staticmethod(apply_maths)


class DeviceArray(Arithmetic):
    """A strided array on one device, with NumPy's views and arithmetic.

    `cb.asarray`, `cb.zeros` and their like make one. Integers, slices, `None` and `...` index it,
    and give views. Assignment broadcasts from a number or any array. `+ - * / // % ** @` take other
    `DeviceArray`s and Python's numbers. An array of one element works with `float`, `int`,
    `complex`, `bool` and `==`. `np.from_dlpack` and `torch.from_dlpack` share its memory.

    Examples
    --------
    >>> a = cb.zeros((2, 3))
    >>> a[1] = [1, 2, 3]
    >>> 2 * a[1, ::-1]
    DeviceArray([6., 4., 2.], shape=(3,), dtype=f32, device='cpu')
    """

    __slots__ = ()

    def __pos__(self) -> DeviceArray:
        return self.astype(self.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._view.shape

    @property
    def dtype(self) -> DType:
        """The element type, such as `cb.f32`. It equals NumPy's, and serves wherever that does."""
        return self._view.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in elements. NumPy's are in bytes."""
        return self._view.strides

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def device(self) -> str:
        """The device string, such as `"cuda:1"`."""
        return self.client.device

    @property
    def T(self) -> DeviceArray:
        """A view with the axes reversed."""
        return self.transpose()

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy as a NumPy array in C order. It waits for the launches so far, and raises a fault.

        Examples
        --------
        >>> cb.ones(2).numpy()
        array([1., 1.], dtype=float32)
        """
        self._announce_read()
        readable = not self.size or self.client.runtime.can_read_tensor(self.shape, self.strides)
        return self.client.read((self if readable else self.copy())._view)

    def item(self) -> Any:
        """The only element, as a Python number. It waits as `numpy` does.

        Raises
        ------
        ValueError
            Unless the array has exactly one element.

        Examples
        --------
        >>> cb.sum(cb.ones(4)).item()
        4.0
        """
        if self.size != 1:
            raise ValueError(f"only an array of one element is a number, not shape {self.shape}")
        self._announce_read()
        view = self._view
        element = np.empty(1, view.dtype.dtype)
        self.client.server.read(view.memory, view.offset, element.view(np.uint8))
        return element.item()

    def to(self, device: Device) -> DeviceArray:
        """This array if it is on `device`, and otherwise a copy there.

        Parameters
        ----------
        device : str or ComputeClient

        Raises
        ------
        DeviceError
            If there is no such device here.

        Examples
        --------
        >>> cb.ones(2).to("sim").device
        'sim'
        """
        client = registry.client(device)
        if client.identity is self.client.identity:
            return self
        self._announce_read()
        on_host = self.client.properties.uses_host_memory
        return _upload(numpy_of_view(self._view) if on_host else self.numpy(), client)

    def copy(self) -> DeviceArray:
        """A copy in C order, on the same device.

        Examples
        --------
        >>> cb.ones((2, 3)).T.copy().strides
        (2, 1)
        """
        result = allocate(self.shape, self.dtype, self.client)
        copy_view(self.client, self._view, result._view)
        return result

    def astype(self, dtype: Any, *, copy: bool = True) -> DeviceArray:
        """A copy with another element type, in the same memory order. It casts as kernels do.

        Parameters
        ----------
        dtype : data-type
            Cubelet's, NumPy's or PyTorch's.
        copy : bool
            If False, an array that has the type already is returned as it is.

        Examples
        --------
        >>> cb.asarray([1.9, -1.9]).astype(cb.i32).numpy().tolist()
        [1, -1]
        """
        if not copy and _element_type(dtype, self.client) is self.dtype:
            return self
        result = empty_in_order_of(self._view, dtype, self.client)
        order = memory_order(result.strides)
        copy_view(self.client, self.transpose(order)._view, result.transpose(order)._view)
        return result

    def reshape(self, *shape: int | Sequence[int]) -> DeviceArray:
        """The same elements in a new shape: a view if the layout allows one, and otherwise a copy.

        Parameters
        ----------
        *shape : int, or one sequence of int
            One extent may be -1, which stands for whatever is left.

        Raises
        ------
        ValueError
            If the shape holds another number of elements.

        Examples
        --------
        >>> cb.zeros(6).reshape(2, -1).shape
        (2, 3)
        """
        new_shape = np.broadcast_to(False, self.shape).reshape(*shape).shape  # type: ignore[arg-type]
        strides = reshaped_strides(self.shape, self.strides, new_shape)
        if strides is None:
            return self.copy().reshape(new_shape)
        return self._with(replace(self._view, shape=new_shape, strides=strides))

    def transpose(self, *axes: Any) -> DeviceArray:
        """A view with its axes in another order.

        Parameters
        ----------
        *axes : int, or one sequence of int
            For each new axis, the old one that it is. By default they are reversed.

        Raises
        ------
        ValueError
            Unless each axis is named exactly once.

        Examples
        --------
        >>> cb.zeros((2, 3, 4)).transpose(2, 0, 1).shape
        (4, 2, 3)
        """
        chosen = axes[0] if len(axes) == 1 else axes or None
        order = (
            range(self.ndim)[::-1] if chosen is None else normalize_axis_tuple(chosen, self.ndim)
        )
        if len(order) != self.ndim:
            raise ValueError("axes don't match array")
        shape, strides = (tuple(of[axis] for axis in order) for of in (self.shape, self.strides))
        return self._with(replace(self._view, shape=shape, strides=strides))

    def _announce_read(self) -> None:
        for watcher in launch_watchers(self.client) if WATCHERS else ():
            watcher.reading(self._view)

    def _with(self, view: BufferView) -> DeviceArray:
        return DeviceArray(self.client, view)

    def __getitem__(self, index: Any) -> DeviceArray:
        return self._with(subscript(self._view, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self[index]
        if not self._view.writable:
            raise ValueError("assignment destination is read-only")
        if isinstance(value, Unevaluated):
            value = asarray(value)
        if is_deferred() and is_array(value):
            locate(value)  # A graph would not see what its library writes to it later.
        if isinstance(value, np.ndarray) or not is_array(value):
            value = np.asanyarray(value, self.dtype.dtype)  # A masked array is refused below.
            if not value.ndim and not self.dtype.is_record:  # A record is no scalar argument.
                return fill_view(self.client, target._view, value)
        source = asarray(value, device=self.client)
        if source._view == target._view:  # As `a[i] += b` ends.
            return None
        if may_overlap(source._view, target._view):
            source = source.copy()
        return copy_view(self.client, broadcast(source._view, target.shape), target._view)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __eq__(self, other: object) -> bool:
        """As the number that it is. Python's default would make `cb.sum(x) == 8` false."""
        if other is self or not isinstance(other, (DeviceArray, int, float, complex, np.generic)):
            return NotImplemented
        return bool(self.item() == (other.item() if isinstance(other, DeviceArray) else other))

    __hash__ = object.__hash__

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        if not spec or self.shape:
            return super().__format__(spec)
        if is_deferred():
            return format(self.item(), spec)
        with unwatched():  # Showing a value does not use it.
            return format(self.item(), spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("a DeviceArray converts by copying; numpy.from_dlpack shares memory")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self.client.server.dlpack_device()
        if device is None:
            raise BufferError(f"{self.device} memory cannot be shared by DLPack; use .numpy()")
        return device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self._announce_read()
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"the array is on DLPack device {device}, not on {dl_device}")
        exported = self.copy() if copy else self
        for watcher in launch_watchers(self.client) if WATCHERS else ():
            watcher.writing(exported._view)
        exported._view.memory.exported = True
        self.client.server.hand_over(exported._view.memory, stream)
        return dlpack.export(exported._view, device, max_version)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.numpy(), self.device)

    def __copy__(self) -> DeviceArray:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> DeviceArray:
        return self.copy()

    def __repr__(self) -> str:
        facts = f"shape={self.shape}, dtype={self.dtype}, device={self.device!r}"
        if is_deferred():
            return f"DeviceArray({facts})"
        if self.client.properties.uses_host_memory:
            values = numpy_of_view(self._view)
        elif self.size <= _LARGEST_SHOWN and not self.client.lost_in_fork:
            with unwatched():  # Showing a value does not use it.
                values = self.numpy()
        else:
            return f"DeviceArray({facts})"
        text = np.array2string(values, separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({text}, {facts})"


def asarray(data: Any, dtype: Any = None, *, device: Device = None) -> DeviceArray:
    """`data` as a `DeviceArray`, copied only if its device or its element type must change.

    Parameters
    ----------
    data : array_like
        An array of any kind, anything that NumPy can convert, or a `cb.map`, which is computed.
    dtype : data-type, optional
        By default, that of `data`.
    device : str or ComputeClient, optional
        By default, host data goes to the default device, and any other array stays where it is.

    Raises
    ------
    TypeError
        If no kernel could take its elements, or it has a mask.
    DeviceError
        If there is no such device here.

    Examples
    --------
    On `cpu`, the result shares a NumPy array's memory.

    >>> x = np.zeros(3)
    >>> cb.asarray(x)[0] = 5
    >>> x
    array([5., 0., 0.])
    """
    if isinstance(data, Unevaluated):
        data = operators().evaluate(data, dtype)
    if not isinstance(data, DeviceArray) and is_deferred():
        if isinstance(data, (list, tuple)):
            np.asarray(data)  # The watchers must see it if this reads a `DeviceArray` within.
        with unwatched():
            return asarray(data, dtype, device=device)
    if isinstance(data, DeviceArray):
        array = data if device is None else data.to(device)
    else:
        if dtype is not None and (isinstance(data, np.ndarray) or not is_array(data)):
            data = np.asanyarray(data, _element_type(dtype, registry.client(device)).dtype)
        client, view, _ = import_array(data)
        array = DeviceArray(client, view)
        if device is not None or client.properties.uses_host_memory:
            array = array.to(device)
    if dtype is None or _element_type(dtype, array.client) is array.dtype:
        return array
    converted = allocate(array.shape, dtype, array.client)
    copy_view(array.client, array._view, converted._view)
    return converted


def allocate(shape: Sequence[int], dtype: Any, client: ComputeClient) -> DeviceArray:
    """`cb.empty`, for a shape that is known to be valid."""
    return DeviceArray(client, client.empty(tuple(shape), _element_type(dtype, client)))


def empty_in_order_of(view: BufferView, dtype: Any, client: ComputeClient) -> DeviceArray:
    """A dense array with a view's shape and memory order. A broadcast view gives C order."""
    is_broadcast = any(n > 1 and not s for n, s in zip(view.shape, view.strides, strict=True))
    order = range(len(view.shape)) if is_broadcast else memory_order(view.strides)
    array = allocate([view.shape[axis] for axis in order], dtype, client)
    return array.transpose(np.argsort(order).tolist())


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes, from the outermost in memory to the innermost."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def _element_type(dtype: Any, client: ComputeClient) -> DType:
    return resolve(as_dtype(dtype), client.target.index_bits)


def _upload(data: np.ndarray[Any, Any], client: ComputeClient) -> DeviceArray:
    array = allocate(data.shape, data.dtype, client)
    client.write(array._view, data)
    return array


def _restore(data: np.ndarray[Any, Any], device: str) -> DeviceArray:
    return asarray(data, device=device)
