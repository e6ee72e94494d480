"""Find the adapters, and read what each can do."""

from __future__ import annotations

import functools
import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cubelet import config
from cubelet.backends.wgpu.features import REQUIREMENTS, Features
from cubelet.errors import DeviceError, install_command
from cubelet.runtime.contract.runtime import DeviceKind
from cubelet.runtime.contract.server import DeviceProperties
from cubelet.runtime.forks import in_forked_child

TIMESTAMPS = "timestamp-query"

_KINDS = {
    "DiscreteGPU": DeviceKind.DISCRETE,
    "IntegratedGPU": DeviceKind.INTEGRATED,
    "CPU": DeviceKind.SOFTWARE,
}
# Best first, for a GPU that two of them reach. OpenGL offers the same GPUs with fewer features.
_BACKENDS = ("Vulkan", "Metal", "D3D12")
# Metal has 31 slots for buffers. The info block takes one, and wgpu's table of their sizes another.
_METAL_STORAGE_BUFFERS = 29
# WebGPU does not tell how many multiprocessors a GPU has.
_TYPICAL_PROCESSORS = {DeviceKind.DISCRETE: 64, DeviceKind.SOFTWARE: os.cpu_count() or 1}


@dataclass(frozen=True)
class Adapter:
    native: Any
    """wgpu-py's `GPUAdapter`."""

    @property
    def kind(self) -> DeviceKind:
        return _KINDS.get(self.native.info["adapter_type"], DeviceKind.VIRTUAL)

    @property
    def backend(self) -> str:
        return str(self.native.info["backend_type"]).lower()

    @property
    def is_metal(self) -> bool:
        return self.backend == "metal"

    @property
    def name(self) -> str:
        software = ", software" if self.kind is DeviceKind.SOFTWARE else ""
        return f"wgpu<{self.backend}{software}>"

    @property
    def fingerprint(self) -> str | None:
        """`None` where the driver's version is not known."""
        import wgpu

        info = self.native.info
        # Metal's drivers come with macOS, whose kernel names its build.
        version = f"{platform.mac_ver()[0]} {platform.version()}" if self.is_metal else ""
        if not (version := info["description"] or version):
            return None
        card = f"{info['device']} [{info['vendor_id']:x}:{info['device_id']:x}]"
        driver = f"{info['backend_type']} {info['vendor']} {version}"
        return f"{card}; {driver}; wgpu-py {wgpu.__version__}"

    def usable_limits(self, limits: dict[str, int]) -> dict[str, int]:
        """A device's limits, lowered where wgpu reports more than it can give."""
        if not self.is_metal:
            return limits
        name = "max-storage-buffers-per-shader-stage"
        return limits | {name: min(limits[name], _METAL_STORAGE_BUFFERS)}

    def wanted_features(self) -> set[str]:
        useful = {TIMESTAMPS}.union(*REQUIREMENTS.values())
        return useful & set(self.native.features) if config.wgpu_optional_features() else set()

    def shader_features(self, enabled: set[str]) -> Features:
        return Features.among(enabled, llvmpipe="llvmpipe" in self.native.info["device"])

    def properties(self, features: Features) -> DeviceProperties:
        limits = self.native.limits
        return DeviceProperties(
            processors=_TYPICAL_PROCESSORS.get(self.kind, 16),
            plane_dim_min=features.target.plane_dim_min,
            plane_dim_max=features.target.plane_dim_max,
            max_units_per_cube=min(
                limits["max-compute-invocations-per-workgroup"],
                limits["max-compute-workgroup-size-x"],
                1024,
            ),
            max_shared_memory=limits["max-compute-workgroup-storage-size"],
            max_local_memory=8192,  # What WGSL promises of private variables.
            max_buffer_size=min(limits["max-storage-buffer-binding-size"], 1 << 31),
            max_loop_iterations=features.loop_limit,
            has_plane_ops=features.subgroups,
            element_types=features.element_types,
        )


def find_adapters() -> list[Adapter]:
    process, adapters = _enumerate()
    if process != os.getpid():
        raise DeviceError(
            "wgpu was started by the process that forked this one, and its driver does not "
            "survive a fork; start workers with multiprocessing's 'spawn' method"
        )
    if not adapters:
        raise DeviceError(
            "wgpu finds no Vulkan, Metal or Direct3D 12 adapter; install your GPU's driver, or a "
            "software one (on Debian and Ubuntu: apt install mesa-vulkan-drivers libvulkan1)"
        )
    return adapters


@functools.cache
def _enumerate() -> tuple[int, list[Adapter]]:
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError as error:
        raise DeviceError(f"wgpu needs wgpu-py: {install_command('wgpu')}") from error
    # OpenGL's drivers are slow to load, and Mesa's crashes a forked child at exit.
    with suppress(RuntimeError):  # The program has started wgpu-py already.
        set_instance_extras(backends=["Primary"])
    found = wgpu.gpu.enumerate_adapters_sync()
    in_forked_child(_abandon_driver)
    adapters = [Adapter(a) for name in _BACKENDS for a in found if a.info["backend_type"] == name]
    return os.getpid(), adapters


def _abandon_driver() -> None:
    """Releasing the parent's objects would crash. With no library, wgpu-py releases nothing."""
    from wgpu.backends.wgpu_native import _api

    _api.libf = None
