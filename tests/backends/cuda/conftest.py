"""Fixtures for the CUDA back end. Only a test on the device "cuda" runs on a GPU."""

import pytest

from cubelet.runtime.contract import registry
from tests.devices import TEST_DEVICES, open_device


@pytest.fixture(params=[name for name in ("emulated-cuda", "cuda") if name in TEST_DEVICES])
def gpu(request):
    """The emulated device, and the real one where there is one."""
    return open_device(request.param)


@pytest.fixture
def emulate(monkeypatch):
    """`emulate(*gpus)` puts a fresh stand-in behind the device string "cuda", and returns it."""
    pytest.importorskip("cuda.bindings")
    from tests.backends.cuda.emulator.driver import StandInDriver
    from tests.backends.cuda.emulator.runtime import EmulatedRuntime

    def start(*gpus, **options):
        stand_in = StandInDriver(*gpus, **options)
        monkeypatch.setitem(registry._runtimes, "cuda", EmulatedRuntime(stand_in))
        monkeypatch.setattr(registry, "_shared_clients", {})
        monkeypatch.setattr("cubelet.runtime.arguments.interop._runtime_of_type", {})
        return stand_in

    return start
