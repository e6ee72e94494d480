import os
from types import SimpleNamespace

import pytest

import cubelet as cb
from cubelet.backends.wgpu import adapters
from cubelet.backends.wgpu.runtime import WgpuRuntime
from cubelet.runtime import DeviceId, DeviceKind
from cubelet.runtime.contract import registry
from tests.support import run_script


@pytest.fixture
def offer(monkeypatch):
    """Makes wgpu-py list adapters of the given kinds and graphics APIs."""
    wgpu = pytest.importorskip("wgpu")
    pytest.importorskip("wgpu.backends.wgpu_native")  # It replaces `wgpu.gpu`.
    monkeypatch.setattr(adapters, "_enumerate", adapters._enumerate.__wrapped__)

    def install(*pairs):
        found = [SimpleNamespace(info={"adapter_type": a, "backend_type": b}) for a, b in pairs]
        monkeypatch.setattr(wgpu.gpu, "enumerate_adapters_sync", lambda: found)

    return install


def test_hardware_comes_first_and_software_says_so(offer):
    offer(("CPU", "Vulkan"), ("IntegratedGPU", "D3D12"), ("DiscreteGPU", "Vulkan"))
    runtime = WgpuRuntime()
    names = [runtime.name(SimpleNamespace(device_id=d)) for d in runtime.enumerate_all_devices()]
    assert names == ["wgpu<vulkan>", "wgpu<d3d12>", "wgpu<vulkan, software>"]
    assert runtime.enumerate_all_devices("d3d12") == [DeviceId(DeviceKind.INTEGRATED)]


def test_a_number_picks_the_next_best_adapter(client, monkeypatch):
    real = adapters.find_adapters()[0].native
    kept = {name: getattr(real, name) for name in ("limits", "features", "request_device_sync")}
    found = [
        adapters.Adapter(SimpleNamespace(info=dict(real.info, adapter_type=kind), **kept))
        for kind in ("CPU", "DiscreteGPU")
    ]
    monkeypatch.setattr("cubelet.backends.wgpu.runtime.find_adapters", lambda: found)
    monkeypatch.setitem(registry._runtimes, "wgpu", WgpuRuntime())
    monkeypatch.setattr(registry, "_shared_clients", {})
    x = cb.full(2, 7, cb.i32, device="wgpu:1")
    assert (x.device, x.numpy().tolist()) == ("wgpu:1", [7, 7])
    assert "software" in x.client.name and "software" not in cb.client("wgpu").name
    with pytest.raises(cb.DeviceError, match="wgpu:2"):
        cb.client("wgpu:2")


def test_with_no_adapter_the_error_says_what_to_install(offer):
    offer(("CPU", "OpenGL"))
    with pytest.raises(cb.DeviceError, match="mesa-vulkan-drivers libvulkan1"):
        WgpuRuntime().enumerate_all_devices()


def test_the_fingerprint_names_the_driver_and_the_features(client, core_client):
    info = client.server._device.adapter.info
    prints = [c.runtime.autotune_driver_fingerprint(c) for c in (client, core_client)]
    assert info["device"] in prints[0]
    assert info["description"] in prints[0]
    assert prints[0] != prints[1]


def test_a_misspelt_feature_setting_is_refused(client, monkeypatch):
    monkeypatch.setenv("CUBELET_WGPU_FEATURES", "nothing")
    with pytest.raises(ValueError, match="must be 'all' or 'core'"):
        cb.client(client, shared=False)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the platform lacks fork")
def test_a_forked_child_is_told_to_spawn(client):
    output = run_script("""
        import os
        import sys
        import numpy as np
        import cubelet as cb

        x = cb.asarray(np.arange(3, dtype=np.int32), device="wgpu")
        if os.fork() == 0:
            for use in (x.numpy, lambda: cb.client("wgpu")):
                try:
                    use()
                except cb.DeviceError as error:
                    print("'spawn'" in str(error))
            sys.exit()
        print(os.wait()[1], x.numpy())
    """)
    assert output == "True\nTrue\n0 [0 1 2]\n"
