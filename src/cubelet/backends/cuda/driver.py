"""The CUDA driver API, with its status codes turned into exceptions."""

from __future__ import annotations

import ctypes
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cubelet.errors import CubeletError, DeviceError, LaunchError, OutOfMemoryError, install_command
from cubelet.runtime.forks import in_forked_child

INSTALL = install_command("cuda")
OLDEST_DRIVER = 12000
"""Every call must exist in a driver for CUDA 12.0."""
_NVML_VERSION_SIZE = 80
_FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA started; "
    "start workers with multiprocessing's 'spawn' method"
)
_LOST = "A kernel has crashed, and the process can no longer use this GPU"
_EXPLANATIONS: dict[str, tuple[type[CubeletError], str]] = {
    "OUT_OF_MEMORY": (OutOfMemoryError, "The GPU is out of memory"),
    "NOT_INITIALIZED": (DeviceError, _FORKED),
    "NO_DEVICE": (DeviceError, "The driver sees no NVIDIA GPU; check CUDA_VISIBLE_DEVICES"),
    "STUB_LIBRARY": (DeviceError, "The toolkit's stub of libcuda was loaded, not a driver"),
    "SYSTEM_DRIVER_MISMATCH": (DeviceError, "The driver's library and kernel module differ"),
    "UNSUPPORTED_PTX_VERSION": (DeviceError, "The driver is older than NVRTC; update it"),
    "LAUNCH_OUT_OF_RESOURCES": (LaunchError, "The cube needs more registers than the GPU has"),
    "STREAM_CAPTURE_INVALIDATED": (DeviceError, "An earlier error has spoilt the graph's capture"),
    "LAUNCH_TIMEOUT": (DeviceError, f"{_LOST}: it outlasted the display's watchdog"),
    **dict.fromkeys(
        ["ILLEGAL_ADDRESS", "MISALIGNED_ADDRESS", "INVALID_ADDRESS_SPACE", "LAUNCH_FAILED"],
        (DeviceError, f"{_LOST}. Suspect a SourceKernel, or a kernel with checked=False"),
    ),
}


def bindings(name: str) -> Any:
    """A module of NVIDIA's `cuda-bindings`."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise DeviceError(f"CUDA needs NVIDIA's Python bindings: {INSTALL}") from error


@dataclass(frozen=True)
class Card:
    """What the driver says of one GPU."""

    ordinal: int
    handle: Any
    name: str
    capability: int
    """90 for compute capability 9.0."""
    integrated: bool
    memory: int
    processors: int
    max_shared_memory: int
    max_grid_x: int
    resident_threads: int
    """How many threads the whole GPU can hold at once."""


class Driver:
    """An initialised driver. `driver.cuName(...)` raises on failure, and gives the one output."""

    def __init__(self, api: Any) -> None:
        self.api = api
        """The module `cuda.bindings.driver`."""
        self.forked = False
        self._oldest: dict[str, Callable[..., int]] = {}
        try:
            status = api.cuInit(0)[0]
        except RuntimeError as error:  # The bindings load the driver at their first call.
            raise DeviceError(f"CUDA needs an NVIDIA GPU and its driver: {error}") from error
        if status:
            raise _failure("cuInit", status)
        in_forked_child(lambda: setattr(self, "forked", True))
        self.version: int = self.cuDriverGetVersion()
        """The newest CUDA that it supports: 12080 for 12.8."""
        self.cards = [self._card(ordinal) for ordinal in range(self.cuDeviceGetCount())]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.api, name)

        def checked(*args: Any) -> Any:
            try:
                result = function(*args)
            except RuntimeError as error:
                raise DeviceError(
                    f"the NVIDIA driver is too old for this version of cuda-bindings: {error}"
                ) from error
            if result[0]:
                raise _failure(name, result[0])
            return result[-1]

        setattr(self, name, checked)
        return checked

    def check_process(self) -> None:
        if self.forked:
            raise DeviceError(_FORKED)

    def has_happened(self, event: Any) -> bool:
        status = self.api.cuEventQuery(event)[0]
        if status and status != self.api.CUresult.CUDA_ERROR_NOT_READY:
            raise _failure("cuEventQuery", status)
        return not status

    def seconds_between(self, start: Any, stop: Any) -> float:
        milliseconds = ctypes.c_float()
        self._call_oldest("cuEventElapsedTime", ctypes.addressof(milliseconds), start, stop)
        return milliseconds.value / 1000

    def capture_on(self, stream: int) -> tuple[int, int] | None:
        """If `stream` is being captured, the number of that capture, and its graph."""
        status, number, graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_size_t()
        outputs = map(ctypes.addressof, (status, number, graph))
        self._call_oldest("cuStreamGetCaptureInfo", stream, *outputs, 0, 0)
        if status.value == int(self.api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_INVALIDATED):
            raise _failure("a launch", self.api.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return (number.value, graph.value) if status.value else None

    def _call_oldest(self, name: str, *words: Any) -> None:
        """Call a function as CUDA 12.0 had it. The bindings ask for its newest form, which an
        older driver lacks."""
        if name not in self._oldest:
            status, address, *_ = self.api.cuGetProcAddress(name.encode(), OLDEST_DRIVER, 0)
            if status or not address:
                raise DeviceError(f"the NVIDIA driver has no {name}")
            prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * len(words))
            self._oldest[name] = prototype(int(address))
        if status := self._oldest[name](*map(int, words)):
            raise _failure(name, self.api.CUresult(status))

    def _card(self, ordinal: int) -> Card:
        handle = self.cuDeviceGet(ordinal)

        def attribute(name: str) -> int:
            key = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self.cuDeviceGetAttribute(key, handle))

        return Card(
            ordinal,
            handle,
            self.cuDeviceGetName(256, handle).partition(b"\0")[0].decode(errors="replace"),
            10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
            bool(attribute("INTEGRATED")),
            self.cuDeviceTotalMem(handle),
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            attribute("MAX_GRID_DIM_X"),
            attribute("MULTIPROCESSOR_COUNT") * attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        )


def driver_build() -> str | None:
    """The installed driver's own version, such as `580.65.06`. Only its NVML library tells it."""
    try:
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:  # A container may have the driver without it.
        return None
    if nvml.nvmlInit_v2():
        return None
    text = ctypes.create_string_buffer(_NVML_VERSION_SIZE)
    failed = nvml.nvmlSystemGetDriverVersion(text, len(text))
    nvml.nvmlShutdown()
    return None if failed else text.value.decode()


def _failure(call: str, status: Any) -> CubeletError:
    kind, reason = _EXPLANATIONS.get(status.name.removeprefix("CUDA_ERROR_"), (DeviceError, ""))
    return kind(f"{call} failed with {status.name}" + (f". {reason}" if reason else ""))
