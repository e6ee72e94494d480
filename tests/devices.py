"""The devices that the shared suite runs on."""

import functools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import pytest

import cubelet as cb


def _require_avx2():
    from llvmlite import binding

    if not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("the host cannot run code for haswell: it lacks AVX2")


def _emulate_cuda():
    pytest.importorskip("cuda.bindings")
    from tests.backends.cuda.emulator.runtime import EmulatedRuntime

    runtime = EmulatedRuntime(also_for=["sm_80"])
    return runtime.client(runtime.enumerate_all_devices()[0])


@dataclass(frozen=True)
class Device:
    device: str | Callable[[], object]
    """A device string, or what makes the client of a device that has none."""
    environment: dict[str, str] = field(default_factory=dict)
    """If there is any, the client is a separate instance that is started under it."""
    core_only: bool = False
    """It is a variant of another device, so only tests marked `core` run on it."""
    prepare: Callable[[], None] = lambda: None
    """Runs first, and may skip."""


TEST_DEVICES = {
    "cpu": Device("cpu"),
    "sim": Device("sim"),
    "haswell": Device("cpu", {"CUBELET_CPU_TARGET": "haswell"}, True, _require_avx2),
    "wgpu": Device("wgpu"),
    "wgpu-core": Device("wgpu", {"CUBELET_WGPU_FEATURES": "core"}, True),
    "emulated-cuda": Device(_emulate_cuda, core_only=True),
}
if shutil.which("nvidia-smi") or os.path.exists("/dev/nvidiactl"):
    TEST_DEVICES["cuda"] = Device("cuda")


@functools.cache
def open_device(name):
    """The client of a test device. Skips if it does not work here."""
    entry = TEST_DEVICES[name]
    entry.prepare()
    try:
        if callable(entry.device):
            return entry.device()
        with mock.patch.dict(os.environ, entry.environment):
            return cb.client(entry.device, shared=not entry.environment)
    except cb.DeviceError as error:
        pytest.skip(f"not installed: {name.removesuffix('-core')} ({error})")
