"""The runtime behind the device strings `"cuda"` and `"cuda:N"`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cubelet.backends.cuda import foreign, nvrtc
from cubelet.backends.cuda.compiler import TARGET, CudaCompiler
from cubelet.backends.cuda.driver import Card, Driver, bindings, driver_build
from cubelet.backends.cuda.server import CudaServer
from cubelet.errors import DeviceError
from cubelet.ir import TargetProperties
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.runtime import DeviceId, DeviceKind, Runtime
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.views import BufferView

_DEFAULT_ARCHITECTURE = "sm_80"
_SMALL_READ = 1 << 14


class CudaRuntime(Runtime):
    @cached_property
    def driver(self) -> Driver:
        return Driver(bindings("driver"))

    def compiler(self, architecture: str | None = None) -> CudaCompiler:
        return CudaCompiler(architecture or _DEFAULT_ARCHITECTURE)

    def target_properties(self) -> TargetProperties:
        return TARGET

    def enumerate_devices(self, type_id: int, info: Any = None) -> list[DeviceId]:
        return [device for device in self.enumerate_all_devices() if device.type_id == type_id]

    def enumerate_all_devices(self, info: Any = None) -> list[DeviceId]:
        """In the driver's order, so that `"cuda:1"` is the GPU that PyTorch calls so."""
        self.driver.check_process()
        return list(self._cards)

    @cached_property
    def _cards(self) -> dict[DeviceId, Card]:
        cards: dict[DeviceId, Card] = {}
        for card in self.driver.cards:
            kind = DeviceKind.INTEGRATED if card.integrated else DeviceKind.DISCRETE
            cards[DeviceId(kind, sum(device.type_id == kind for device in cards))] = card
        return cards

    def create_server(self, device: DeviceId) -> CudaServer:
        card, (major, minor) = self._cards[device], nvrtc.version()
        supported = f"{self.driver.version // 1000}.{self.driver.version % 1000 // 10}"
        if self.driver.version < 1000 * major:
            raise DeviceError(
                f"the NVIDIA driver is too old: it supports CUDA {supported}, and NVRTC "
                f"{major}.{minor} needs {major}.0 or later. Update the driver"
            )
        architecture = nvrtc.architecture_for(card.capability)
        if architecture is None:
            raise DeviceError(
                f"{card.name} is too old: it has compute capability {card.capability / 10}, and "
                f"with NVRTC {major}.{minor} Cubelet needs {min(nvrtc.capabilities()) / 10}"
            )
        return CudaServer(self.driver, card, self.compiler(architecture))

    def name(self, client: ComputeClient) -> str:
        return f"cuda<{self._cards[client.device_id].name}>"

    def max_cube_count(self) -> tuple[int, int, int]:
        return 2**31 - 1, 65535, 65535

    def can_read_tensor(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        return span_of(shape, strides)[1] <= max(2 * math.prod(shape), _SMALL_READ)

    def autotune_driver_fingerprint(self, client: ComputeClient) -> str | None:
        card, (major, minor) = self._cards[client.device_id], nvrtc.version()
        build = self._build
        return build and (
            f"{card.name}, sm_{card.capability}, {card.processors} multiprocessors, "
            f"driver {build} (CUDA {self.driver.version}), NVRTC {major}.{minor}"
        )

    @cached_property
    def _build(self) -> str | None:
        return driver_build()

    def import_array(self, array: Any) -> tuple[ComputeClient, BufferView] | None:
        borrowed = foreign.borrow(array, self._ordinal_at)
        if borrowed is None:
            return None
        ordinal, view = borrowed
        devices = self.enumerate_all_devices()
        if not 0 <= ordinal < len(devices):
            raise DeviceError(f"the array is on GPU {ordinal}, but the driver has {len(devices)}")
        client = self.client(devices[ordinal])
        server = client.server
        assert isinstance(server, CudaServer)
        server.take_over(view.memory)
        return client, view

    def _ordinal_at(self, address: int) -> int:
        self.driver.check_process()
        attribute = self.driver.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self.driver.cuPointerGetAttribute(attribute, address))
