import json
import threading

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.contract.watchers import WATCHERS


@cb.kernel
def increment(x):
    x[cb.ABSOLUTE_POS] += 1


@pytest.mark.core
def test_a_profile_counts_the_launches_of_every_thread_on_its_client(device, tmp_path):
    @cb.kernel
    def double(x):
        x[cb.ABSOLUTE_POS] *= 2

    x = cb.asarray(np.zeros(4, np.int32), device=device)
    elsewhere = cb.zeros(4, device=cb.client("sim", shared=False))
    for _ in range(3):
        increment.forall(4)(x)
    with device.profile() as profile:
        increment.forall(4)(x)
        increment.forall(0)(x)
        increment.forall(4)(elsewhere)
        thread = threading.Thread(target=increment.forall(4), args=(x,))
        thread.start()
        thread.join()
        with device.profile() as inner:
            double.forall(4)(x)
    increment.forall(4)(x)
    assert x.numpy().tolist() == [11] * 4 and not WATCHERS

    kernels = profile.kernels
    assert {name: k.count for name, k in kernels.items()} == {"increment": 2, "double": 1}
    assert kernels["increment"].compile_time == 0 < kernels["double"].compile_time
    assert inner.kernels == {"double": kernels["double"]}
    assert all(kernel.device_time > 0 for kernel in kernels.values())
    assert ["increment", "2"] in [line.split()[:2] for line in str(profile).splitlines()]

    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["cat"] for span in spans] == ["launch", "launch", "compile", "launch"]
    assert spans[3]["dur"] == pytest.approx(kernels["double"].device_time * 1e6)


def test_times_come_from_the_server_however_many_launches_there_are(monkeypatch):
    client, x = cb.client("cpu"), np.zeros(4, np.int32)
    monkeypatch.setattr(client.server, "timed", lambda launch: launch() or (lambda: 0.5))
    with client.profile() as profile:
        for _ in range(3000):
            increment.forall(4)(x)
    assert (profile.kernels["increment"].device_time, x[0]) == (1500, 3000)


def test_a_tuning_is_one_event_and_its_trials_are_not_launches():
    @cb.autotune([{"units": 2}, {"units": 4}])
    def tuned(x, *, units):
        increment[4 // units, units](x)

    with cb.client("sim").profile() as profile:
        tuned(cb.zeros(4, device="sim"))
    assert profile.kernels["increment"].count == 1
    assert "tuned took" in str(profile)


def test_an_error_ends_the_profile():
    with pytest.raises(cb.KernelIndexError), cb.client().profile() as profile:
        increment.forall(5)(np.zeros(4, np.int32))
    assert not WATCHERS and str(profile).startswith("kernel on cpu")
