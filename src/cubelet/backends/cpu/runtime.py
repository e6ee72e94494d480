"""The runtime behind the device string `"cpu"`."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

from cubelet import config
from cubelet.backends.cpu.compiler import CpuCompiler
from cubelet.backends.cpu.machine import Machine, find_machine
from cubelet.backends.cpu.server import CpuServer
from cubelet.errors import DeviceError
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.contract.runtime import DeviceId, DeviceKind, Runtime
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.threads import thread_count


class CpuRuntime(Runtime):
    def compiler(self, architecture: str | None = None) -> CpuCompiler:
        return CpuCompiler(find_machine(architecture or config.cpu_target() or "host"))

    def create_server(self, device: DeviceId) -> CpuServer:
        try:
            compiler = self.compiler()
        except ValueError as error:
            raise DeviceError(f"CUBELET_CPU_TARGET names an {error}") from None
        if not compiler.machine.runs_here():
            raise DeviceError(
                f"CUBELET_CPU_TARGET is {config.cpu_target()!r}, whose code this processor "
                "cannot run; unset it"
            )
        return CpuServer(compiler)

    def enumerate_devices(self, type_id: int, info: Any = None) -> list[DeviceId]:
        return [DeviceId(type_id)] if type_id == DeviceKind.CPU else []

    def name(self, client: ComputeClient) -> str:
        machine = _machine_of(client)
        if machine.refusal:  # It still holds the host's arrays, on their way to other devices.
            return f"cpu<memory only: {machine.refusal}>"
        return f"cpu<{machine.cpu}, {machine.features.vector_bits}-bit vectors>"

    def max_cube_count(self) -> tuple[int, int, int]:
        return (2**31 - 1,) * 3

    def can_read_tensor(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        # Up to some 16M elements, copying the gaps too is quicker than compiling a kernel.
        return span_of(shape, strides)[1] <= max(2 * math.prod(shape), 1 << 24)

    def autotune_driver_fingerprint(self, client: ComputeClient) -> str:
        machine = _machine_of(client)
        details = f"{zlib.crc32(str(machine).encode()):08x}"
        return (
            f"{thread_count()} threads of {find_machine('host').cpu}, for {machine.cpu} {details}"
        )


def _machine_of(client: ComputeClient) -> Machine:
    compiler = client.server.compiler
    assert isinstance(compiler, CpuCompiler)
    return compiler.machine
