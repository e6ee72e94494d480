"""The runtime behind the device string `"wgpu"`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cubelet.backends.wgpu.adapters import Adapter, find_adapters
from cubelet.backends.wgpu.compiler import WgslCompiler
from cubelet.backends.wgpu.features import ALL, MAX_GROUPS, Features
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.runtime import DeviceId, Runtime
from cubelet.runtime.contract.server import ComputeServer
from cubelet.runtime.memory.layout import span_of

_ARCHITECTURES = {None: ALL, "core": Features()}
_CHEAP_READ = 1 << 16
"""Copying this many elements costs less than a kernel that packs them."""


class WgpuRuntime(Runtime):
    def compiler(self, architecture: str | None = None) -> WgslCompiler:
        if architecture not in _ARCHITECTURES:
            raise ValueError(
                f"unknown target 'wgpu:{architecture}'; there are 'wgpu', with every optional "
                "feature, and 'wgpu:core', with none"
            )
        return WgslCompiler(_ARCHITECTURES[architecture])

    def create_server(self, device: DeviceId) -> ComputeServer:
        adapter = _adapter(device)
        from cubelet.backends.wgpu.server import WgpuServer  # Compiling needs no wgpu-py.

        return WgpuServer(adapter)

    def enumerate_devices(self, type_id: int, info: Any = None) -> list[DeviceId]:
        """`info` is a graphics API's name, such as `"vulkan"`."""
        return [
            DeviceId(type_id, index)
            for index, adapter in enumerate(_adapters_of(type_id))
            if info in (None, adapter.backend)
        ]

    def name(self, client: ComputeClient) -> str:
        return _adapter(client.device_id).name

    def max_cube_count(self) -> tuple[int, int, int]:
        return (MAX_GROUPS,) * 3

    def can_read_tensor(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        return span_of(shape, strides)[1] <= max(2 * math.prod(shape), _CHEAP_READ)

    def autotune_driver_fingerprint(self, client: ComputeClient) -> str | None:
        compiler, driver = client.server.compiler, _adapter(client.device_id).fingerprint
        assert isinstance(compiler, WgslCompiler)
        return driver and f"{driver}; {compiler.features}"


def _adapters_of(type_id: int) -> list[Adapter]:
    return [adapter for adapter in find_adapters() if adapter.kind == type_id]


def _adapter(device: DeviceId) -> Adapter:
    return _adapters_of(device.type_id)[device.index]
