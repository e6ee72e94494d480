"""The runtime behind the device string `"sim"`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cubelet import config
from cubelet.backends.sim.server import SimCompiler, SimServer
from cubelet.ir import TargetProperties
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.runtime import DeviceId, DeviceKind, Runtime


class SimRuntime(Runtime):
    def compiler(self, architecture: str | None = None) -> SimCompiler:
        if architecture is not None:
            raise ValueError(f"sim has no architectures, so there is no 'sim:{architecture}'")
        return SimCompiler(self.target_properties())

    def create_server(self, device: DeviceId) -> SimServer:
        return SimServer(self.target_properties())

    def target_properties(self) -> TargetProperties:
        plane_dim = config.sim_plane_dim()
        return TargetProperties(plane_dim_min=plane_dim, plane_dim_max=plane_dim)

    def enumerate_devices(self, type_id: int, info: Any = None) -> list[DeviceId]:
        return [DeviceId(type_id)] if type_id == DeviceKind.SOFTWARE else []

    def name(self, client: ComputeClient) -> str:
        return f"sim<{client.properties.plane_dim_min} lanes>"

    def max_cube_count(self) -> tuple[int, int, int]:
        return (2**31 - 1,) * 3

    def can_read_tensor(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        # A kernel that packed the elements would raise on undefined ones, which the host may read.
        return True
