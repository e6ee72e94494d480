"""Metal's rules, imposed on whichever adapter is here. Nothing in this file runs on a Mac."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.wgpu import adapters, runtime
from tests.support import run

wgpu = pytest.importorskip("wgpu")

from cubelet.backends.wgpu.stream import Stream  # noqa: E402


@cb.kernel
def fill(out, value):
    out[cb.ABSOLUTE_POS] = value


@pytest.fixture
def metal(client, monkeypatch):
    """A client whose adapter says what one on Metal does."""
    real = runtime._adapter(client.device_id).native
    info = dict(real.info, backend_type="Metal", description="")
    kept = {name: getattr(real, name) for name in ("limits", "features", "request_device_sync")}
    adapter = adapters.Adapter(SimpleNamespace(info=info, **kept))
    monkeypatch.setattr(runtime, "_adapter", lambda device: adapter)
    return cb.client(client, shared=False)


def test_a_cube_that_the_pipeline_cannot_run_is_refused(metal, monkeypatch):
    def dispatch(self, pipeline, *rest, real=Stream.dispatch):
        if pipeline.units <= 512:
            real(self, pipeline, *rest)

    monkeypatch.setattr(Stream, "dispatch", dispatch)
    out = cb.zeros(1024, cb.i32, device=metal)
    fill[2, 512](out, 7)
    with pytest.raises(cb.LaunchError, match=r"'fill'.*cube of 1024 units.*256 or fewer"):
        fill[1, 1024](out, 8)
    assert (out.numpy() == 7).all()


def test_the_fingerprint_follows_the_systems_build(metal, monkeypatch):
    def fingerprint(build):
        monkeypatch.setattr(adapters.platform, "version", lambda: build)
        return metal.runtime.autotune_driver_fingerprint(metal)

    assert fingerprint("xnu-1") and fingerprint("xnu-1") != fingerprint("xnu-2")


def test_28_arrays_fit_in_the_buffer_slots(metal):
    @cb.kernel
    def first(arrays):
        arrays[0][0] = 1

    if metal.server._device.limits["max-storage-buffers-per-shader-stage"] < 31:
        pytest.skip("the adapter lacks that many storage buffers")
    x = cb.zeros(1, cb.i32, device=metal)
    first.forall(1)((x,) * 28)
    with pytest.raises(cb.LaunchError, match=r"takes 29 arrays.* allows 28"):
        first.forall(1)((x,) * 29)


def test_any_number_of_shared_arrays_take_under_31_variables(client):
    @cb.kernel
    def totals(out):
        for k in cb.unroll(range(40)):
            cell = cb.shared((cb.i32, cb.u8, cb.f32, cb.i16, cb.u32)[k % 5], 3)
            if cb.UNIT_POS < 3:
                cell[cb.UNIT_POS] = k + cb.UNIT_POS
            cb.sync_cube()
            out[k, cb.UNIT_POS] = cb.i32(cell[2 - cb.UNIT_POS % 3])
        out[40, cb.UNIT_POS] = cb.cube_sum(cb.i32(1)) + cb.cube_max(cb.i32(cb.UNIT_POS))

    out = np.zeros((41, 4), np.int32)
    assert len(re.findall("var<workgroup>", totals[1, 4].task(out).compile("wgpu").source)) <= 31
    run(client, totals[1, 4], out)
    assert out.tolist() == [*([k + 2, k + 1, k, k + 2] for k in range(40)), [7] * 4]


@pytest.fixture
def queries(metal, monkeypatch):
    """Resolving gives zeros unless the device has been waited for since the last timed pass."""
    if not metal.server._has_timestamps:
        pytest.skip("the adapter lacks timestamps")
    state = SimpleNamespace(running=False, broken=False)
    encoder = wgpu.backends.wgpu_native.GPUCommandEncoder

    def begin_pass(self, timestamp_writes=None, real=Stream.begin_pass):
        state.running |= timestamp_writes is not None
        return real(self, timestamp_writes)

    def read(self, *parts, real=Stream.read):
        real(self, *parts)
        state.running = False

    def resolve(self, *args, real=encoder.resolve_query_set):
        if not (state.running or state.broken):
            real(self, *args)

    monkeypatch.setattr(Stream, "begin_pass", begin_pass)
    monkeypatch.setattr(Stream, "read", read)
    monkeypatch.setattr(encoder, "resolve_query_set", resolve)
    return state


def test_timestamps_are_resolved_once_their_pass_is_done(metal, queries):
    out = cb.zeros(1 << 16, cb.i32, device=metal)
    times = [metal.server.timed(lambda: fill.forall(out.size)(out, 1)) for _ in range(3)]
    assert all(seconds() > 0 for seconds in times)
    assert metal.server._timestamps.timer() is not None


@pytest.mark.parametrize("good_ones", [0, 1], ids=["zero", "stale"])
def test_timestamps_that_cannot_be_right_give_way_to_the_hosts_clock(metal, queries, good_ones):
    out = cb.zeros(4, cb.i32, device=metal)
    for turn in range(3):
        queries.broken = turn >= good_ones
        assert metal.server.timed(lambda: fill.forall(4)(out, 1))() > 0
    assert metal.server._timestamps.timer() is None
