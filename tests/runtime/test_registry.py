"""A runtime from another package works with no change to Cubelet."""

import re
from pathlib import Path

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime import register_runtime
from cubelet.runtime.contract import registry
from tests.support import run_script

PAGE = (Path(__file__).parents[2] / "docs" / "runtimes.md").read_text(encoding="utf-8")
TINY = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]


@cb.kernel
def add(x, out):
    out[cb.ABSOLUTE_POS] += x[cb.ABSOLUTE_POS]


@pytest.fixture
def tiny_runtime(monkeypatch):
    monkeypatch.setattr(registry, "_runtimes", dict(registry._runtimes))
    monkeypatch.setattr(registry, "_shared_clients", dict(registry._shared_clients))
    namespace = {}
    exec(TINY, namespace)
    return namespace["TinyRuntime"]


def test_the_manuals_runtime_is_found_through_its_entry_point(tmp_path):
    (tmp_path / "cubelet_tiny.py").write_text(TINY)
    package = tmp_path / "cubelet_tiny-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: cubelet-tiny\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[cubelet.runtimes]\ntiny = cubelet_tiny:TinyRuntime\nbroken = cubelet_absent:Runtime\n"
    )
    script = """
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def double(x):
            x[cb.ABSOLUTE_POS] *= 2

        @cb.autotune([{"units": 2}, {"units": 4}])
        def tuned(x, *, units):
            double[cb.asarray([4 // units, 1, 1], cb.u32, device="tiny"), units](x)

        x = cb.asarray(np.float32([1, 2, 3, 4]), device="tiny")
        with x.client.profile() as profile:
            tuned(x)
        print(x.client.name, x[::-1].numpy(), np.from_dlpack(x), profile.kernels["double"].count)
        print(cb.sum(x).item())
        try:
            cb.client("broken")
        except cb.DeviceError as error:
            print(error)
    """
    assert run_script(script, directory=tmp_path).splitlines() == [
        "tiny<1024 KiB> [8. 6. 4. 2.] [2. 4. 6. 8.] 1",
        "20.0",
        "the broken runtime cannot be loaded: No module named 'cubelet_absent'",
    ]


def test_a_full_device_gets_its_idle_memory_back(tiny_runtime):
    register_runtime("small", tiny_runtime)
    cb.empty(700_000, cb.u8, device="small")
    held = cb.empty(500_000, cb.u8, device="small")
    with pytest.raises(cb.OutOfMemoryError, match="bytes free"):
        cb.empty(700_000, cb.u8, device="small")
    assert held.client.memory_usage().allocations == 1


def test_a_runtime_may_ask_for_array_lengths_and_for_packed_reads(tiny_runtime, monkeypatch):
    class Lengths(tiny_runtime):
        def require_array_lengths(self):
            return True

    register_runtime("lengths", Lengths())
    x, out = cb.asarray(np.arange(9), device="lengths"), cb.zeros(3, cb.i64, device="lengths")
    seen, launch = [], x.client.server.launch
    monkeypatch.setattr(x.client.server, "launch", lambda *a: seen.append(a[-1][-2:]) or launch(*a))
    add.forall(3)(x[::3], out)
    assert out.numpy().tolist() == [0, 3, 6] and seen == [[7, 3]]
    assert out[::-1].numpy().tolist() == [6, 3, 0] and len(seen) == 2


def test_a_bad_registration_is_refused(tiny_runtime):
    with pytest.raises(ValueError, match="already registered"):
        register_runtime("cpu", tiny_runtime)
    with pytest.raises(ValueError, match="no colon"):
        register_runtime("a:b", tiny_runtime)
    with pytest.raises(TypeError, match="expected a Runtime"):
        register_runtime("other", object())
