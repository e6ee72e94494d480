"""Targets, options, and living beside other users of LLVM."""

import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.cpu import llvm
from cubelet.backends.cpu.compiler import CpuCompiler
from cubelet.backends.cpu.machine import Machine, find_machine
from tests.support import run_script


@cb.kernel
def pick(x, where, out):
    out[cb.ABSOLUTE_POS] = x[where[cb.ABSOLUTE_POS]] * 3


@pytest.fixture
def task():
    x = np.zeros(64, np.float32)
    return pick.forall(64).task(x, np.zeros(64, np.int32), x)


@pytest.mark.parametrize(
    ("target", "instruction"), [("haswell", "%ymm"), ("x86-64-v2", "mulps"), ("aarch64", "fmul")]
)
def test_other_processors_get_their_own_instructions(task, target, instruction):
    compiled = task.compile(f"cpu:{target}", {"source": "assembly"})
    assert instruction in compiled.source
    assert "zmm" not in compiled.source
    assert compiled.binary


def test_avx512_code_uses_whole_registers_and_gathers(task):
    avx512 = {"avx2", "avx512f", "avx512bw", "avx512dq", "avx512vl"}
    machine = Machine(find_machine("haswell").triple, "skylake-avx512", frozenset(avx512))
    lines = task.compile(CpuCompiler(machine), {"source": "assembly"}).source.splitlines()
    assert any("vgather" in line and "zmm" in line for line in lines)
    assert any("vmulps" in line and "zmm" in line for line in lines)


def test_the_source_is_llvm_text_that_gives_the_binary(task):
    compiled = task.compile("cpu:haswell")
    assert llvm.object_code(compiled.source, find_machine("haswell")) == compiled.binary
    assert "target triple" in task.compile("cpu:haswell", {"source": "optimized"}).source


def test_unknown_targets_and_options_are_refused(task):
    with pytest.raises(ValueError, match=r"'z80'.*haswell"):
        task.compile("cpu:z80")
    with pytest.raises(ValueError, match="fast"):
        task.compile("cpu", {"fast": True})


def test_a_target_that_cannot_run_here_is_refused(monkeypatch):
    foreign = "haswell" if find_machine("host").architecture == "aarch64" else "aarch64"
    for target in (foreign, "z80"):
        monkeypatch.setenv("CUBELET_CPU_TARGET", target)
        with pytest.raises(cb.DeviceError, match=f"CUBELET_CPU_TARGET.*{target}"):
            cb.client("cpu", shared=False)


def test_the_fingerprint_follows_the_threads():
    client = cb.client("cpu")
    try:
        prints = []
        for threads in (3, 4, 3):
            cb.set_num_threads(threads)
            prints.append(client.runtime.autotune_driver_fingerprint(client))
    finally:
        cb.set_num_threads(None)
    assert prints[0] == prints[2] != prints[1]


def test_the_fingerprint_follows_the_target(monkeypatch):
    other = "aarch64" if find_machine("host").architecture == "aarch64" else "x86-64-v2"
    prints = []
    for target in ("host", other, "host"):
        monkeypatch.setenv("CUBELET_CPU_TARGET", target)
        client = cb.client("cpu", shared=False)
        prints.append(client.runtime.autotune_driver_fingerprint(client))
    assert prints[0] == prints[2]
    assert (prints[0] == prints[1]) == (find_machine(other) == find_machine("host"))


def test_numba_and_cubelet_share_a_process():
    pytest.importorskip("numba")
    script = """
        import numba
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def add(x, step):
            x[cb.ABSOLUTE_POS] += step

        x = np.zeros(100)
        add.forall(100)(x, 1)
        total = numba.njit(lambda x: x[0] + x[99])
        print(total(x))
        add.forall(100)(x, 0.5)
        print(total(x))
    """
    assert run_script(script).split() == ["2.0", "3.0"]
