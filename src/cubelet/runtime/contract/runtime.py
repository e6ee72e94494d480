"""The interface of a back end: it finds devices, and makes their servers and compilers."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cubelet.ir import TargetProperties
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.compiler import Compiler
from cubelet.runtime.contract.server import ComputeServer
from cubelet.runtime.forks import SETUP_LOCK
from cubelet.runtime.memory.views import BufferView


class DeviceKind(enum.IntEnum):
    """The `type_id` of a device. A runtime lists its devices in this order, best first."""

    DISCRETE = 0
    INTEGRATED = 1
    VIRTUAL = 2
    CPU = 3
    SOFTWARE = 4


@dataclass(frozen=True)
class DeviceId:
    """One device of a runtime: its kind, and its place among those of that kind.

    Examples
    --------
    >>> from cubelet.runtime import DeviceId, DeviceKind
    >>> cb.client("cpu").device_id == DeviceId(DeviceKind.CPU, 0)
    True
    """

    type_id: int
    index: int = 0


class Runtime(ABC):
    """Ties a `Compiler`, a `ComputeServer` and a type of device together.

    Making one must be cheap and need no driver, since compiling for a target needs no device.
    :doc:`/docs/runtimes` writes one.

    Examples
    --------
    >>> cb.client("sim").runtime
    <SimRuntime 'sim'>
    """

    prefix = "unregistered"
    """What its device strings start with. The registry sets it."""

    @abstractmethod
    def compiler(self, architecture: str | None = None) -> Compiler:
        """The compiler for what follows the colon in a target such as `"cuda:sm_90"`.

        An unknown architecture is a `ValueError`.
        """

    @abstractmethod
    def create_server(self, device: DeviceId) -> ComputeServer:
        """Start a new instance on a device that `enumerate_devices` gave."""

    @abstractmethod
    def enumerate_devices(self, type_id: int, info: Any = None) -> Sequence[DeviceId]:
        """The devices of one `DeviceKind`. `info` narrows the search in the runtime's own way.

        If a package or driver is missing, raise a `DeviceError` that says what to install.
        """

    @abstractmethod
    def name(self, client: ComputeClient) -> str:
        """The runtime's name on that client's device, such as `wgpu<vulkan>`."""

    @abstractmethod
    def max_cube_count(self) -> tuple[int, int, int]:
        """The most cubes on each axis. The server folds a longer 1-D count over the other two."""

    @abstractmethod
    def can_read_tensor(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        """Whether to read this layout back by copying all the bytes that it spans.

        If not, a kernel makes it contiguous first. Strides count elements.
        """

    def client(self, device: DeviceId) -> ComputeClient:
        """That device's shared client."""
        with SETUP_LOCK:
            # Kept this way so that a subclass need not call an `__init__`.
            clients: dict[DeviceId, ComputeClient] = vars(self).setdefault("_clients", {})
            if device not in clients or clients[device].lost_in_fork:
                clients[device] = ComputeClient(self, device)
            return clients[device]

    def target_properties(self) -> TargetProperties:
        """Facts of the runtime's default architecture."""
        return self.compiler().target_properties

    def enumerate_all_devices(self, info: Any = None) -> list[DeviceId]:
        """Every device. The `1` of `"cuda:1"` is a position in this list."""
        return [device for kind in DeviceKind for device in self.enumerate_devices(kind, info)]

    def require_array_lengths(self) -> bool:
        """Whether each launch's scalars end with the number of elements that each array spans."""
        return False

    def autotune_driver_fingerprint(self, client: ComputeClient) -> str | None:
        """A stable identity of the hardware, the loaded driver and the compiler.

        With `None`, tuning results last for the process only.
        """
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.prefix!r}>"

    def import_array(self, array: Any) -> tuple[ComputeClient, BufferView] | None:
        """Borrow another library's array that is not in host memory, or `None` if it is not ours.

        Launches on the client must come after the work that the producer has queued.
        `cubelet.runtime.memory.dlpack.consume` opens a capsule.
        """
        return None
