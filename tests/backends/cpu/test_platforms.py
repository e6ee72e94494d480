"""Code for Windows, macOS and Arm, as far as any host can check it. See also scripts/emulate.sh."""

import ctypes
import re
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.cpu import compiler, llvm, machine, native, pool
from cubelet.backends.cpu.jit import Library
from cubelet.backends.cpu.machine import describe_host, find_machine
from cubelet.backends.cpu.symbols import undefined_symbols
from tests.support import run, run_script


def host(triple, cpu, extensions=()):
    return describe_host(triple, cpu, dict.fromkeys(extensions, True))


_HASWELL = find_machine("haswell").extensions
MACHINES = {
    "windows": host("x86_64-pc-windows-msvc", "haswell", _HASWELL),
    "old windows": host("x86_64-pc-windows-msvc", "nehalem", find_machine("x86-64-v2").extensions),
    "intel mac": host("x86_64-apple-darwin24.0.0", "haswell", _HASWELL),
    "arm mac": host("arm64-apple-darwin24.0.0", "apple-m4"),
    "arm linux": host("aarch64-unknown-linux-gnu", "generic"),
    "sve linux": host("aarch64-unknown-linux-gnu", "neoverse-v2", ["sve", "sve2"]),
}
each_machine = pytest.mark.parametrize("target", MACHINES.values(), ids=MACHINES)
C_LIBRARY = {"malloc", "free", "memcpy", "memmove", "memset", "memcmp", "fma", "fmaf"}
"""A Python process has these everywhere. It has a compiler's own helpers only by chance."""


def needs_from_the_system(code, target):
    allowed = C_LIBRARY | ({"__chkstk"} if target.is_windows else {"bzero", "__bzero"})
    return [name for name in undefined_symbols(code) if name not in allowed]


@cb.kernel
def assorted(x, halves, brains, wide):
    i = cb.ABSOLUTE_POS
    tables = [cb.local(cb.f32, 16) for _ in range(4)]
    for table in tables:
        table[i % 16] = x[i]
    v = cb.floor(x[i]) + sum(table[wide[i] % 16] for table in tables)
    halves[i] = cb.f64(v) + halves[i]
    brains[i] = cb.fma(v, v, v)
    cb.atomic_max(wide, 0, wide[i] // wide[1])
    cb.atomic_add(x, wide[i], v)


@each_machine
def test_a_kernel_calls_nothing_but_the_c_library(target):
    x = np.zeros(10, np.float32)
    arrays = x, x.astype(np.float16), x.astype(ml_dtypes.bfloat16), x.astype(np.int64)
    compiled = assorted.forall(10).task(*arrays).compile(compiler.CpuCompiler(target))
    assert needs_from_the_system(compiled.binary, target) == []


@each_machine
def test_the_pool_calls_nothing_but_python_and_the_c_library(target, monkeypatch):
    class BuiltError(Exception):
        pass

    def inspect(code, exports, imports):
        assert set(needs_from_the_system(code, target)) <= set(imports)
        raise BuiltError

    monkeypatch.setattr(native, "Library", inspect)
    for module in (native, pool):
        monkeypatch.setattr(module, "find_machine", lambda name: target)
    with pytest.raises(BuiltError):
        pool.Pool()


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for a Mac, with the same calls")
def test_a_kernel_for_a_mac_links_and_runs(monkeypatch):
    here = find_machine("host")
    mac = replace(here, triple=f"{here.architecture}-apple-darwin24.0.0")

    class MachO(Library):
        def __init__(self, code, exports, imports):
            assert code.startswith(b"\xcf\xfa\xed\xfe")
            process = ctypes.CDLL(None)
            found = {name: process[name.lstrip("_")] for name in undefined_symbols(code)}
            addresses = {f"_{k}": ctypes.cast(v, ctypes.c_void_p).value for k, v in found.items()}
            super().__init__(code, [f"_{name}" for name in exports], addresses)

        def __getitem__(self, name):
            return super().__getitem__(f"_{name}")

    @cb.kernel
    def decay(x):
        x[cb.ABSOLUTE_POS] = cb.exp(-x[cb.ABSOLUTE_POS])

    client = cb.client("cpu", shared=False)
    monkeypatch.setattr(client.server.compiler, "machine", mac)
    monkeypatch.setattr("cubelet.backends.cpu.mapping.variants.Library", MachO)
    x = np.linspace(0, 5, 1001)
    np.testing.assert_allclose(run(client, decay.forall(x.size), x.copy()), np.exp(-x), 1e-14)


LARGE_FRAME = """
declare void @absent_function(ptr, ptr)
@table = private constant [2 x i64] [i64 1, i64 2]
define void @large() #0 {
  %frame = alloca [40000 x i8]
  call void @absent_function(ptr %frame, ptr @table)
  ret void
}"""


@each_machine
def test_a_large_frame_touches_each_page_of_the_stack(target):
    probe = r"__chkstk" if target.is_windows else r"movq\s+\$0, \(%rsp\)|(str|ldr)\s+xzr, \[sp"
    assert re.search(probe, llvm.assembly(LARGE_FRAME, target))


def test_windows_code_reaches_data_and_functions_at_any_distance():
    assembly = llvm.assembly(LARGE_FRAME, MACHINES["windows"])
    assert all(re.search(rf"movabsq\s+\$\S*{name}", assembly) for name in ("table", "absent"))
    assert "%rip" not in assembly


@each_machine
def test_the_symbols_that_an_object_needs_are_read_from_it(target):
    expected = ["__chkstk"] * target.is_windows + ["absent_function"]
    assert undefined_symbols(llvm.object_code(LARGE_FRAME, target)) == expected


def test_a_link_failure_names_what_is_missing_and_harms_nothing():
    text = """
        declare ptr @malloc(i64)
        declare void @free(ptr)
        declare i64 @given(ptr)
        declare i64 @absent(i64)
        define i64 @entry() {
          %block = call ptr @malloc(i64 8)
          %first = call i64 @given(ptr %block)
          %second = call i64 @absent(i64 %first)
          call void @free(ptr %block)
          ret i64 %second
        }"""
    code = llvm.object_code(text, find_machine("host"))
    increment = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(lambda number: number % 2 + 7)
    address = ctypes.cast(increment, ctypes.c_void_p).value
    with pytest.raises(cb.DeviceError, match="it needs absent, which this process lacks"):
        Library(code, ["entry"], {"given": address})
    library = Library(code, ["entry"], {"given": address, "absent": address})
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library["entry"])() == 8


def test_an_arm_host_that_lists_no_extensions_runs_code_for_aarch64(monkeypatch):
    mac = MACHINES["arm mac"]
    generic = replace(find_machine("aarch64"), triple=mac.triple)
    monkeypatch.setattr(machine, "find_machine", lambda name: mac)
    assert generic.runs_here() and mac.features.has_fma


def test_a_32_bit_python_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    with pytest.raises(cb.DeviceError, match="64-bit Python"):
        llvm.object_code(LARGE_FRAME, host("i686-unknown-linux-gnu", "generic"))


def test_windows_on_arm_is_refused_and_keeps_the_other_devices():
    script = """
        import numpy as np
        from llvmlite import binding

        binding.get_process_triple = lambda: "aarch64-pc-windows-msvc"
        binding.get_host_cpu_name, binding.get_host_cpu_features = lambda: "generic", dict

        import cubelet as cb
        from cubelet.cli import main

        @cb.kernel
        def fill(x):
            x[cb.ABSOLUTE_POS] = 3

        x = cb.asarray(np.zeros(2), device="sim")
        fill.forall(2)(x)
        assert x.numpy().tolist() == [3, 3]
        for attempt in (fill.forall(2), lambda _: fill.forall(2).task(x).compile("cpu"), cb.sum):
            try:
                attempt(np.zeros(2))
            except cb.DeviceError as error:
                print(error)
        assert main(["devices"]) == 0
    """
    assert run_script(script).count("do not run on Windows on Arm; use a Python for x86-64") == 4
