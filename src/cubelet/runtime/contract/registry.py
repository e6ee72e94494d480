"""Find runtimes by name, and turn device and target strings into clients and compilers."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

from cubelet import config
from cubelet.errors import DeviceError
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.compiler import Compiler
from cubelet.runtime.contract.runtime import Runtime
from cubelet.runtime.forks import SETUP_LOCK, in_forked_child

ENTRY_POINT_GROUP = "cubelet.runtimes"
HOST_DEVICE = "cpu"
"""Where host arrays launch, if the default device cannot work on them in place."""

_runtimes: dict[str, Runtime | type[Runtime] | str] = {
    "cpu": "cubelet.backends.cpu.runtime:CpuRuntime",
    "sim": "cubelet.backends.sim.runtime:SimRuntime",
    "cuda": "cubelet.backends.cuda.runtime:CudaRuntime",
    "wgpu": "cubelet.backends.wgpu.runtime:WgpuRuntime",
}
_shared_clients: dict[str, ComputeClient] = {}
in_forked_child(_shared_clients.clear)

Device = str | ComputeClient | None


def register_runtime(name: str, runtime: Runtime | type[Runtime] | str) -> None:
    """Make `name` and `name:N` device strings, for the life of the process.

    Parameters
    ----------
    name : str
        It holds no colon.
    runtime : Runtime, type or str
        A `Runtime`, its class, or a `"module:Class"` to import on first use.

    Raises
    ------
    ValueError
        If the name is empty, holds a colon or is taken.
    TypeError
        If `runtime` is none of the three.

    Examples
    --------
    :doc:`/docs/runtimes` writes a whole runtime, and registers it. A name is never given twice:

    >>> from cubelet.runtime import register_runtime
    >>> register_runtime("cpu", "my_package:MyRuntime")
    Traceback (most recent call last):
        ...
    ValueError: a runtime named 'cpu' is already registered
    """
    if not isinstance(name, str) or not name or ":" in name:
        raise ValueError(f"a runtime's name must be a string with no colon, not {name!r}")
    if not isinstance(runtime, (Runtime, str)) and not _is_runtime_class(runtime):
        raise TypeError(f"expected a Runtime, its class or a 'module:Class', not {runtime!r}")
    with SETUP_LOCK:
        if name in _runtimes:
            raise ValueError(f"a runtime named {name!r} is already registered")
        _runtimes[name] = runtime


def _is_runtime_class(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Runtime)


def runtime_names() -> list[str]:
    """Every runtime's name, those of installed plug-ins too."""
    from importlib.metadata import entry_points  # Slow to import, and slow to scan.

    with SETUP_LOCK:
        for entry in entry_points(group=ENTRY_POINT_GROUP):
            _runtimes.setdefault(entry.name, entry.value)
        return list(_runtimes)


def find_runtime(name: str) -> Runtime:
    with SETUP_LOCK:
        if name not in _runtimes and name not in (names := runtime_names()):
            raise DeviceError(f"unknown device {name!r}; the runtimes are {', '.join(names)}")
        found = _runtimes[name]
        if isinstance(found, str):
            try:
                found = pkgutil.resolve_name(found)
            except (ImportError, AttributeError) as error:
                raise DeviceError(f"the {name} runtime cannot be loaded: {error}") from error
        runtime = found() if isinstance(found, type) else found
        if not isinstance(runtime, Runtime):
            raise DeviceError(f"{_runtimes[name]!r}, registered as {name!r}, is not a Runtime")
        runtime.prefix = name
        _runtimes[name] = runtime
        return runtime


def loadable_runtimes() -> Iterator[Runtime]:
    for name in runtime_names():
        try:
            yield find_runtime(name)
        except DeviceError:
            continue


def client(device: Device = None, *, shared: bool = True) -> ComputeClient:
    """The `ComputeClient` of a device, which is started at the first call.

    Parameters
    ----------
    device : str or ComputeClient, optional
        Such as `"cpu"` or `"cuda:1"`, or a `torch.device`. By default, `CUBELET_DEVICE` or else
        `"cpu"`.
    shared : bool
        False starts a separate instance, with its own memory and loaded kernels.

    Raises
    ------
    DeviceError
        If the device is unknown or does not work here. The message says what is missing.

    Examples
    --------
    >>> cb.client("sim") is cb.zeros(3, device="sim").client
    True
    """
    if isinstance(device, ComputeClient):
        return device if shared else ComputeClient(device.runtime, device.device_id)
    if device is None:
        device = config.default_device()
    elif type(device).__module__ == "torch" and hasattr(device, "index"):
        device = _name_of_torch_device(device)
    elif not isinstance(device, str):
        raise TypeError(f"a device is a string such as 'cpu', or a client, not {device!r}")
    if shared and device in _shared_clients:
        return _shared_clients[device]
    name, colon, ordinal = device.partition(":")
    if colon and not ordinal.isdecimal():
        raise DeviceError(f"unknown device {device!r}: a number goes after the colon")
    with SETUP_LOCK:
        runtime = find_runtime(name)
        found = runtime.enumerate_all_devices()
        if int(ordinal or 0) >= len(found):
            raise DeviceError(f"there is no device {device!r}: {name} has {len(found)} here")
        device_id = found[int(ordinal or 0)]
        if not shared:
            return ComputeClient(runtime, device_id)
        _shared_clients[device] = runtime.client(device_id)
        return _shared_clients[device]


def _name_of_torch_device(device: Any) -> str:
    """PyTorch's `cuda` with no number is its current device."""
    is_current = device.type == "cuda" and device.index is None
    if is_current and (cuda := sys.modules["torch"].cuda).is_initialized():
        return f"cuda:{cuda.current_device()}"
    return str(device)


def host_client() -> ComputeClient:
    """The client that host arrays belong to."""
    default = client()
    return default if default.properties.uses_host_memory else client(HOST_DEVICE)


def survey() -> Iterator[tuple[str, ComputeClient | DeviceError]]:
    """Each device string with its client, or with the reason that it does not work here."""
    for name in runtime_names():
        device = name
        try:
            yield device, (first := client(device))
            for ordinal in range(1, len(first.runtime.enumerate_all_devices())):
                device = f"{name}:{ordinal}"
                yield device, client(device)
        except DeviceError as error:
            yield device, error


def devices() -> list[str]:
    """The strings of the devices that work here. To find out, it starts each one.

    The command `cubelet devices` also says why any is missing.

    Examples
    --------
    >>> cb.devices()[:2]
    ['cpu', 'sim']
    """
    return [device for device, found in survey() if isinstance(found, ComputeClient)]


def find_compiler(target: Compiler | str) -> Compiler:
    """The compiler for a target such as `"cpu"` or `"cuda:sm_90"`. It needs no such device."""
    if isinstance(target, Compiler):
        return target
    if not isinstance(target, str):
        raise TypeError(f"a target is a Compiler or a string such as 'cpu', not {target!r}")
    name, _, architecture = target.partition(":")
    return find_runtime(name).compiler(architecture or None)
