"""The stand-in as a `libcuda.so.1`, so that NVIDIA's own bindings make the calls.

Once loaded it is the driver for the whole process, so use it only in a child.
"""

import ctypes

from tests.backends.cuda.emulator.host_code import compile_library

_SOURCE = """
extern "C" {
void* (*find)(const char*, int);
int cuGetProcAddress_v2(const char* name, void** function, int version, long long, int* status) {
  const bool itself = !__builtin_strcmp(name, "cuGetProcAddress");
  *function = itself ? (void*)cuGetProcAddress_v2 : find(name, version);
  if (status) *status = !*function;
  return 0;
}
}
"""
_kept = []


def install(stand_in, directory):
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)(
        lambda name, version: stand_in.cuGetProcAddress(name, version, 0)[1]
    )
    arguments = ("-Wl,-soname,libcuda.so.1", "-x", "c++", "-")
    library = ctypes.CDLL(compile_library(directory, "libcuda.so.1", *arguments, source=_SOURCE))
    ctypes.c_void_p.in_dll(library, "find").value = ctypes.cast(find, ctypes.c_void_p).value
    _kept.append(find)
