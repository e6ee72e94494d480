"""The client of one runtime instance, which checks launches and pools memory."""

from __future__ import annotations

import math
import struct
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cubelet.dtypes import AddressType, DType, bf16, f16, f32
from cubelet.errors import DeviceError, LaunchError, Location, format_message
from cubelet.ir import Space, const
from cubelet.ir.facts import Fact
from cubelet.passes.ranges import MAX_UNITS
from cubelet.runtime.contract.compiler import (
    CompiledKernel,
    KernelArgument,
    KernelDefinition,
    KernelSource,
    captures_of,
    program_of,
)
from cubelet.runtime.contract.identity import RuntimeIdentity
from cubelet.runtime.contract.profile import Profile, profiling
from cubelet.runtime.contract.server import ComputeServer
from cubelet.runtime.contract.watchers import WATCHERS, launch_watchers
from cubelet.runtime.forks import in_forked_child
from cubelet.runtime.memory.layout import contiguous_strides, is_contiguous, span_of
from cubelet.runtime.memory.overlap import are_apart, coincide
from cubelet.runtime.memory.pool import MemoryPool, MemoryUsage
from cubelet.runtime.memory.views import BufferView, Memory
from cubelet.runtime.trace import apply

if TYPE_CHECKING:
    from cubelet.language.context import Captures
    from cubelet.runtime.contract.runtime import DeviceId, Runtime

Dim3 = tuple[int, int, int]
_SINGLE = struct.Struct("<f")


def _to_single(number: float) -> float:
    rounded: float = _SINGLE.unpack(_SINGLE.pack(number))[0]
    return rounded


def _to_half(dtype: DType, number: float) -> float:
    rounded: float = const(dtype, number).value
    if math.isinf(rounded) and not math.isinf(number):
        raise OverflowError
    return rounded


_ROUNDING: dict[DType, Callable[[float], float]] = {
    f32: _to_single,
    f16: partial(_to_half, f16),
    bf16: partial(_to_half, bf16),
}


@dataclass(eq=False, slots=True)
class LoadedKernel:
    """One specialisation of a kernel, ready to launch on the client that loaded it."""

    name: str
    code: KernelDefinition | KernelSource
    definition: KernelDefinition | None
    arguments: tuple[KernelArgument, ...]
    module: Any
    captures: Captures | None
    written: tuple[int, ...]
    """Which of a launch's arrays it may change."""
    narrow_floats: tuple[tuple[int, Callable[[float], float]], ...]
    """Which of a launch's scalars must be rounded, and how."""
    max_cubes: int
    """The most cubes whose units its address type can number."""
    apart: tuple[tuple[int, int], ...] = ()
    """The pairs of a launch's arrays that it assumes not to overlap: see `Program.apart`."""
    private: tuple[int, ...] = ()
    """Which of a launch's arrays it assumes no other process maps: see `Program.shared`."""
    facts: tuple[Fact, ...] = ()
    """What it assumes of a launch's scalars: see `Program.facts`."""
    separate: tuple[tuple[tuple[int, int], tuple[bool, Location | None]], ...] = ()
    """The items of `Program.separate`."""


def require_separate(kernel: LoadedKernel, arrays: Sequence[BufferView]) -> None:
    """Refuse arrays that overlap where NumPy would have made a temporary."""
    for (i, j), (may_coincide, location) in kernel.separate:
        if not (are_apart(arrays, [(i, j)]) or (may_coincide and coincide(arrays[i], arrays[j]))):
            names = " and ".join(repr(kernel.arguments[k].name) for k in (i, j))
            message = (
                f"The arguments {names} overlap, and this line uses one after the other is "
                "written, with no temporary.\nPass a copy of the one that is read."
            )
            raise LaunchError(format_message(message, location, kernel.name))


class ComputeClient:
    """One instance of a runtime on one device. `cb.client` gives one, which serves as a device.

    Attributes
    ----------
    device : str
        The device string, such as `"cuda:1"`.
    properties : DeviceProperties
        The device's limits and element types.
    runtime : Runtime
        The back end.
    identity : RuntimeIdentity
        Names this instance, to which its arrays and loaded kernels belong.

    Examples
    --------
    >>> client = cb.client("cpu")
    >>> client.properties.max_units_per_cube
    1024
    >>> cb.zeros(3, device=client).client is client
    True
    """

    def __init__(self, runtime: Runtime, device: DeviceId) -> None:
        devices = runtime.enumerate_all_devices()
        if device not in devices:
            raise DeviceError(f"{runtime.prefix} has no {device}; it has {devices}")
        ordinal = devices.index(device)
        self.runtime = runtime
        self.device_id = device
        self.device = f"{runtime.prefix}:{ordinal}" if ordinal else runtime.prefix
        """The device string, such as `"cuda:1"`."""
        self.identity = RuntimeIdentity()
        self.lost_in_fork = False
        self._server = runtime.create_server(device)
        self.properties = self._server.properties
        self.target = self._server.compiler.target_properties
        self._pool = MemoryPool(self._server)
        self._max_cube_count = runtime.max_cube_count()
        self._array_lengths = runtime.require_array_lengths()
        _CLIENTS.add(self)

    @property
    def name(self) -> str:
        """The runtime's name on this device, such as `wgpu<vulkan>`."""
        return self.runtime.name(self)

    @property
    def server(self) -> ComputeServer:
        """What runs the device. In a forked child, a GPU's is a `DeviceError`."""
        self._check_process()
        return self._server

    def sync(self) -> None:
        """Wait for every launch so far. Those on `cpu` and `sim` are done when they return.

        Raises
        ------
        KernelIndexError, KernelAssertionError
            The first fault among the launches that it waited for.

        Examples
        --------
        >>> doubled = 2 * cb.ones(4)
        >>> doubled.client.sync()
        """
        self.server.sync()

    def memory_usage(self) -> MemoryUsage:
        """What this client's arrays take. Memory that is borrowed from another library is left out.

        Returns
        -------
        MemoryUsage
            It has `allocations`, `bytes_in_use`, and `bytes_reserved`, which includes idle memory.

        Examples
        --------
        >>> client = cb.client("cpu", shared=False)
        >>> x = cb.empty(1024, cb.u8, device=client)
        >>> client.memory_usage()
        MemoryUsage(allocations=1, bytes_in_use=1024, bytes_reserved=1024)
        """
        return self._pool.usage()

    def memory_cleanup(self) -> None:
        """Give the device back the memory of dropped arrays, which is otherwise kept for reuse.

        Examples
        --------
        >>> client = cb.client("cpu", shared=False)
        >>> x = cb.empty(1024, device=client)
        >>> del x
        >>> client.memory_cleanup()
        >>> client.memory_usage().bytes_reserved
        0
        """
        self._check_process()
        self._pool.cleanup()

    def profile(self) -> AbstractContextManager[Profile]:
        """Record the launches on this client, from every thread, for the length of a `with` block.

        The block is given a `Profile`, and leaving it waits for the device.

        Examples
        --------
        >>> @cb.kernel
        ... def clear(x):
        ...     x[cb.ABSOLUTE_POS] = 0
        >>> with cb.client("cpu").profile() as profile:
        ...     clear.forall(4)(np.ones(4))
        >>> profile.kernels["clear"].count
        1
        """
        return profiling(self)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> BufferView:
        """A contiguous array from the pool, with undefined contents."""
        memory = self.reserve(math.prod(shape) * dtype.itemsize)
        return BufferView(memory, 0, dtype, shape, contiguous_strides(shape))

    def reserve(self, size: int) -> Memory:
        """At least `size` bytes from the pool, until the result is dropped."""
        self._check_process()
        memory = self._pool.reserve(size)
        if WATCHERS:
            for watcher in launch_watchers(self):
                memory = watcher.allocated(self, size, memory)
        return memory

    def read(self, view: BufferView) -> np.ndarray[Any, Any]:
        """A copy in C order, made from all the bytes that the view spans."""
        size = view.dtype.itemsize
        below, span = span_of(view.shape, view.strides)
        if not span:
            self.sync()
            return np.empty(view.shape, view.dtype.dtype)
        flat = np.empty(span, view.dtype.dtype)
        self.server.read(view.memory, view.offset - below * size, flat.view(np.uint8))
        if is_contiguous(view.shape, view.strides):
            return flat.reshape(view.shape)
        strides = [stride * size for stride in view.strides]
        return np.ndarray(view.shape, flat.dtype, flat.view(np.uint8), below * size, strides).copy()

    def write(self, view: BufferView, data: np.ndarray[Any, Any]) -> None:
        """Fill a contiguous view from a host array of its shape."""
        flat = np.ascontiguousarray(data, view.dtype.dtype).reshape(-1)
        if flat.size:
            for watcher in launch_watchers(self) if WATCHERS else ():
                watcher.writing(view)
            if view.memory.on_write:
                view.memory.on_write()
            self.server.write(view.memory, view.offset, flat.view(np.uint8))

    def check_fits(self, name: str, code: KernelDefinition | KernelSource) -> None:
        """Refuse a kernel that needs more than the device has, before it is compiled."""
        self._check_limit(name, "units in a cube", math.prod(code.cube_dim), "max_units_per_cube")
        if isinstance(code, KernelDefinition):
            program = program_of(code)
            shared, local = program.bytes_in(Space.SHARED), program.bytes_in(Space.LOCAL)
            self._check_limit(name, "bytes of shared memory", shared, "max_shared_memory")
            self._check_limit(name, "bytes of local memory", local, "max_local_memory")

    def load(
        self,
        name: str,
        code: KernelDefinition | KernelSource,
        compiled: CompiledKernel,
        address_type: AddressType,
    ) -> LoadedKernel:
        """Make what was compiled from `code` ready for `launch`."""
        definition = code if isinstance(code, KernelDefinition) else None
        arrays = [argument for argument in code.arguments if argument.is_array]
        scalars = code.arguments[len(arrays) :]
        max_units = min(address_type.limit, AddressType(self.target.index_bits).limit, MAX_UNITS)
        on_host = self.properties.uses_host_memory
        return LoadedKernel(
            name,
            code,
            definition,
            code.arguments,
            self.server.load(compiled, definition),
            None if definition is None else captures_of(definition),
            tuple(k for k, array in enumerate(arrays) if array.written),
            tuple((k, _ROUNDING[s.dtype]) for k, s in enumerate(scalars) if s.dtype in _ROUNDING),
            max_units // math.prod(code.cube_dim),
            () if definition is None else tuple(sorted(program_of(definition).apart)),
            program_of(definition).explicit_atomics() if definition and on_host else (),
            program_of(definition).facts if definition else (),
            tuple(program_of(definition).separate.items()) if definition else (),
        )

    def launch(
        self,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> None:
        """Check a launch, show it to any watchers, and give it to the server."""
        self._check_process()
        watchers = launch_watchers(self) if WATCHERS else ()
        for watcher in watchers:
            if watcher.intercept(self, kernel, cube_count, arrays, scalars):
                return
        watchers = watchers and [watcher for watcher in watchers if not watcher.skips_launch_events]
        for watcher in watchers:
            watcher.prepare(self, kernel, arrays)
        values = self.check(kernel, cube_count, arrays, scalars)
        if values is None:
            return
        if isinstance(cube_count, BufferView):
            admit = partial(self._admit, kernel)
            launch = self._server.launch_indirect
            run = partial(launch, kernel.module, cube_count, arrays, values, admit)
        else:
            run = partial(self._server.launch, kernel.module, cube_count, arrays, values)
        if not watchers:
            return run()
        for watcher in watchers:
            watcher.launching(self, kernel, cube_count, arrays, scalars)
        if any(watcher.defers for watcher in watchers):
            return
        start = time.perf_counter()
        took = cache(self._server.timed(run))
        for watcher in watchers:
            watcher.launched(self, kernel, start, took)

    def check(
        self,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> list[Any] | None:
        """The scalars as the server takes them, or `None` if there are no cubes to run.

        Every launch is checked here. A dispatcher's guards come from running this on symbols.
        """
        scalars = list(scalars)
        for index in kernel.written:
            if not arrays[index].writable:
                name = kernel.arguments[index].name
                raise ValueError(f"kernel {kernel.name!r} writes to {name!r}, which is read-only")
        for index, narrow in kernel.narrow_floats:
            try:
                scalars[index] = apply(narrow, scalars[index])
            except OverflowError:
                scalar = kernel.arguments[len(arrays) + index]
                raise OverflowError(
                    f"kernel {kernel.name!r}, argument {scalar.name!r}: "
                    f"{scalars[index]} does not fit {scalar.dtype}"
                ) from None
        if self.properties.max_buffer_size is not None:
            for argument, view in zip(kernel.arguments, arrays, strict=False):
                if view.memory.size > self.properties.max_buffer_size:
                    size = span_of(view.shape, view.strides)[1] * view.dtype.itemsize
                    what = f"bytes in array {argument.name!r}"
                    self._check_limit(kernel.name, what, size, "max_buffer_size")
        if self._array_lengths and kernel.definition is not None:
            scalars += [span_of(view.shape, view.strides)[1] for view in arrays]
        runs = isinstance(cube_count, BufferView) or self._admit(kernel, cube_count)
        for index in kernel.written:
            if on_write := arrays[index].memory.on_write:
                on_write()
        return scalars if runs else None

    def _admit(self, kernel: LoadedKernel, cube_count: Dim3) -> bool:
        """Whether a grid has anything to run. Raises if it is past a limit."""
        x, y, z = cube_count
        max_x, max_y, max_z = self._max_cube_count
        total = x * y * z
        if not total:
            return False
        if y > max_y or z > max_z or (x > max_x and (total != x or x > max_x * max_y * max_z)):
            raise LaunchError(
                f"kernel {kernel.name!r} is launched with {cube_count} cubes, but "
                f"{self.device} allows {self._max_cube_count} (max_cube_count)"
            )
        if total > kernel.max_cubes:
            raise LaunchError(
                f"kernel {kernel.name!r} is launched with {total} cubes, but its address type "
                f"can number the units of only {kernel.max_cubes}"
            )
        return True

    def _check_limit(self, kernel: str, what: str, needed: int, limit: str) -> None:
        allowed = getattr(self.properties, limit)
        if needed > allowed:
            raise LaunchError(
                f"kernel {kernel!r} needs {needed} {what}, but {self.device} allows "
                f"{allowed} ({limit})"
            )

    def _check_process(self) -> None:
        if self.lost_in_fork:
            raise DeviceError(
                f"this {self.device} client belongs to the process that forked this one; "
                "start workers with multiprocessing's 'spawn' method"
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a ComputeClient cannot pickle; pass the string {self.device!r} instead")

    def __repr__(self) -> str:
        return f"<ComputeClient {self.device}: {self.name}>"


_CLIENTS: weakref.WeakSet[ComputeClient] = weakref.WeakSet()


def _renew_identities() -> None:
    """A child has its own copy of host memory, but no use of its parent's drivers."""
    for client in _CLIENTS:
        client.identity = RuntimeIdentity()
        client.lost_in_fork = not client.properties.uses_host_memory


in_forked_child(_renew_identities)
