"""Every driver call, made by NVIDIA's own bindings to a library that forwards to the stand-in."""

import ctypes
import os
import sys

import pytest

from cubelet.backends.cuda.driver import driver_build
from tests.backends.cuda.emulator.host_code import compile_library
from tests.support import run_script

pytest.importorskip("cuda.bindings")

_SCRIPT = """
    import gc, os, sys, tempfile
    from types import SimpleNamespace

    import numpy as np
    from cuda.bindings import driver as bindings

    import cubelet as cb
    from cubelet.backends.cuda.driver import OLDEST_DRIVER
    from cubelet.runtime.contract import registry
    from tests.backends.cuda.emulator import calls, library
    from tests.backends.cuda.emulator.driver import Gpu, StandInDriver
    from tests.backends.cuda.emulator.runtime import EmulatedRuntime
    from tests.backends.cuda.test_graphs import launches_of

    @cb.kernel
    def reverse(x, out, scale):
        tile = cb.shared(cb.f32, 20_000)
        tile[19_000 + cb.UNIT_POS] = x[cb.UNIT_POS]
        cb.sync_cube()
        out[cb.UNIT_POS] = scale * tile[19_003 - cb.UNIT_POS]

    @cb.kernel
    def hoard(out):
        kept = cb.local(cb.f32, 8192)
        kept[cb.UNIT_POS] = 1
        out[0] = kept[0]

    stand_in = StandInDriver(Gpu(memory=1 << 30), version=OLDEST_DRIVER)
    stand_in.calls = []
    with tempfile.TemporaryDirectory() as directory:
        library.install(stand_in, directory)
    registry._runtimes["cuda"] = EmulatedRuntime(stand_in, api=bindings)
    print(cb.client("cuda").name)

    theirs = stand_in.host_array(16).view(np.float32)
    stream = stand_in.create_stream()
    stand_in.enqueue(stream, lambda: np.copyto(theirs, [1, 2, 3, 4]))
    x = SimpleNamespace(__cuda_array_interface__=theirs.__array_interface__ | {"stream": stream})
    out = cb.empty(4, cb.f32, device="cuda")
    reverse[1, 4](x, out, 1.0)
    seconds = out.client.server.timed(lambda: reverse[1, 4](x, out, 0.5))
    print(seconds() > 0, out.numpy().tolist())

    graph = stand_in.begin_capture(stream)
    reverse[1, 4](x, out, 2.0)
    stand_in.end_capture(stream)
    stand_in.replay(graph, stream)
    stand_in.finish(stream)
    stand_in.destroy_graph(graph)
    print(out.numpy().tolist())

    spare = cb.empty(4, cb.f32, device="cuda")
    twice = [lambda: reverse[1, 4](out, spare, 0.5), lambda: reverse[1, 4](spare, out, 0.5)]
    run = out.client.server.graph(launches_of(out.client, *twice))
    run(1)
    print(out.numpy().tolist())
    del run, twice
    hoard[1, 1](spare)
    spare.numpy()

    separate = cb.client("cuda", shared=False)
    y = cb.asarray(np.ones(4, np.float32), device=separate)
    reverse[1, 4](y, y, 2.0)
    del separate, y, reverse
    gc.collect()
    print(sorted(set(calls.SIGNATURES) - set(stand_in.calls)), flush=True)

    if not os.fork():
        for attempt in (out.numpy, lambda: cb.client("cuda"), lambda: cb.asarray(x)):
            try:
                attempt()
            except cb.DeviceError as error:
                print("spawn" in str(error), flush=True)
        sys.exit()
    print(os.wait()[1], out.numpy()[0])
    """


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in library is an ELF file")
def test_the_real_bindings_make_every_call_on_the_oldest_driver_and_a_forked_child_is_refused():
    output = run_script(_SCRIPT, env={"PYTHONPATH": os.pathsep.join(sys.path)})
    assert output.splitlines() == [
        "cuda<Emulated GPU>",
        "True [2.0, 1.5, 1.0, 0.5]",
        "[8.0, 6.0, 4.0, 2.0]",
        "[2.0, 1.5, 1.0, 0.5]",
        "[]",
        *["True"] * 3,
        "0 2.0",
    ]


def test_the_drivers_build_comes_from_nvml(tmp_path, monkeypatch):
    source = """
    static int users;
    extern "C" int nvmlInit_v2() { return !++users; }
    extern "C" int nvmlShutdown() { return !users--; }
    extern "C" int nvmlSystemGetDriverVersion(char* text, unsigned length) {
      return users != 1 || length < 80 || !__builtin_strcpy(text, "580.65.06");
    }
    """
    path, load = tmp_path / "nvml.so", ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(path))
    assert driver_build() is None
    compile_library(tmp_path, path.name, "-x", "c++", "-", source=source)
    assert [driver_build(), driver_build()] == ["580.65.06"] * 2
