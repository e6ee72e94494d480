"""The SPIR-V that wgpu gives to Vulkan, caught by a library that stands in front of the loader."""

import subprocess
import sys

import numpy as np
import pytest

from tests.backends.cuda.emulator.host_code import compile_library
from tests.support import needs, run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is an ELF file")

_LOADER = """
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
struct ShaderInfo { int type; void* next; unsigned flags; size_t size; const void* code; };
static void* (*device_function)(void*, const char*);
static int (*create_module)(void*, ShaderInfo*, void*, void*);

static int keep_module(void* device, ShaderInfo* info, void* allocator, void* module) {
  FILE* file = fopen(LAST_SHADER, "wb");
  fwrite(info->code, 1, info->size, file);
  fclose(file);
  return create_module(device, info, allocator, module);
}
static void* find_on_device(void* device, const char* name) {
  if (strcmp(name, "vkCreateShaderModule")) return device_function(device, name);
  *(void**)&create_module = device_function(device, name);
  return (void*)keep_module;
}
extern "C" void* vkGetInstanceProcAddr(void* instance, const char* name) {
  static void* find = dlsym(dlopen(REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
  void* found = ((void* (*)(void*, const char*))find)(instance, name);
  if (strcmp(name, "vkGetDeviceProcAddr")) return found;
  *(void**)&device_function = found;
  return (void*)find_on_device;
}
"""
_SCRIPT = """
    import ctypes, shutil, sys
    import numpy as np
    import cubelet as cb

    ctypes.CDLL(f"{sys.argv[1]}/loader.so")

    @cb.kernel
    def swap(x, planes: cb.Comptime[bool]):
        tile, i = cb.shared(cb.f32, 256), cb.UNIT_POS
        if not planes or cb.PLANE_POS == 0:
            tile[i] = x[i]
            x[i] = 10 * x[i]
            cb.sync_plane()
            x[256 + i] = tile[i ^ 1] + x[i ^ 1]

    for planes in (False, True):
        x = cb.asarray(np.arange(512, dtype=np.float32), device="wgpu")
        swap[1, 256](x, planes)
        assert x.numpy()[256:258].tolist() == [11, 0]
        shutil.copy(f"{sys.argv[1]}/last.spv", f"{sys.argv[1]}/{planes}.spv")
    """
# From the SPIR-V specification.
TYPE_POINTER, CONSTANT, LOAD, STORE, ACCESS_CHAIN = 32, 43, 61, 62, 65
CONTROL_BARRIER, ATOMIC_LOAD = 224, 227
WORKGROUP, STORAGE_BUFFER = 4, 12
UNIFORM_MEMORY, WORKGROUP_MEMORY = 0x40, 0x100


def instructions(path):
    """The operands of each instruction, by opcode."""
    words, found = np.fromfile(path, np.uint32).tolist()[5:], {}
    while words:
        count, opcode = divmod(words[0], 1 << 16)
        found.setdefault(opcode, []).append(words[1:count])
        words = words[count:]
    return found


def test_sync_plane_orders_shared_memory_and_arrays(client, tmp_path):
    needs(client, "has_plane_ops")
    compile_library(tmp_path, "probe.so", "-x", "c++", "-", source="")  # It skips with no g++.
    real = subprocess.check_output(["g++", "-print-file-name=libvulkan.so.1"], text=True).strip()
    names = f'-DREAL_LOADER="{real}"', f'-DLAST_SHADER="{tmp_path}/last.spv"'
    options = (*names, "-Wl,-soname,libvulkan.so.1", "-x", "c++", "-")
    compile_library(tmp_path, "loader.so", *options, source=_LOADER)
    run_script(_SCRIPT, tmp_path)

    whole_cube = instructions(tmp_path / "False.spv")
    constants = {operands[1]: operands[2] for operands in whole_cube[CONSTANT]}
    semantics = [constants[operands[2]] for operands in whole_cube[CONTROL_BARRIER]]
    assert all(bits & (UNIFORM_MEMORY | WORKGROUP_MEMORY) for bits in semantics)
    assert any(bits & UNIFORM_MEMORY for bits in semantics)

    one_plane = instructions(tmp_path / "True.spv")
    spaces = {operands[0]: operands[1] for operands in one_plane[TYPE_POINTER]}
    elements = {
        op[1] for op in one_plane[ACCESS_CHAIN] if spaces[op[0]] in (WORKGROUP, STORAGE_BUFFER)
    }
    plain = {op[2] for op in one_plane[LOAD]} | {op[0] for op in one_plane[STORE]}
    assert not elements & plain
    assert len(elements & {op[2] for op in one_plane[ATOMIC_LOAD]}) >= 2
