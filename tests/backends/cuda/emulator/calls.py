"""What the parts of the stand-in for the driver share: how a call is made, and its C signature."""

import ctypes
import functools
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64

from cuda.bindings import driver as real

_WORD = c_size_t  # A handle, an address or a size.

# From cuda.h: the type that each function gives through its first parameter, and the other ones.
SIGNATURES = {
    "cuInit": (None, c_uint),
    "cuDriverGetVersion": (c_int,),
    "cuDeviceGetCount": (c_int,),
    "cuDeviceGet": (c_int, c_int),
    "cuDeviceGetName": (ctypes.c_char * 256, c_int, c_int),
    "cuDeviceTotalMem": (_WORD, c_int),
    "cuDeviceGetAttribute": (c_int, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_WORD, c_int),
    "cuDevicePrimaryCtxRelease": (None, c_int),
    "cuCtxPushCurrent": (None, _WORD),
    "cuCtxPopCurrent": (_WORD,),
    "cuCtxSynchronize": (None,),
    "cuCtxGetLimit": (_WORD, c_int),
    "cuCtxSetLimit": (None, c_int, _WORD),
    "cuMemAlloc": (_WORD, _WORD),
    "cuMemFree": (None, _WORD),
    "cuPointerGetAttribute": (c_int, c_int, _WORD),
    "cuMemcpyHtoDAsync": (None, _WORD, _WORD, _WORD, _WORD),
    "cuMemcpyDtoHAsync": (None, _WORD, _WORD, _WORD, _WORD),
    "cuMemsetD8Async": (None, _WORD, c_ubyte, _WORD, _WORD),
    "cuStreamCreate": (_WORD, c_uint),
    "cuStreamDestroy": (None, _WORD),
    "cuStreamSynchronize": (None, _WORD),
    "cuStreamWaitEvent": (None, _WORD, _WORD, c_uint),
    "cuStreamGetCaptureInfo": (None, *[_WORD] * 6),
    "cuThreadExchangeStreamCaptureMode": (c_int,),
    "cuEventCreate": (_WORD, c_uint),
    "cuEventRecord": (None, _WORD, _WORD),
    "cuEventQuery": (None, _WORD),
    "cuEventSynchronize": (None, _WORD),
    "cuEventElapsedTime": (c_float, _WORD, _WORD),
    "cuEventDestroy": (None, _WORD),
    "cuModuleLoadData": (_WORD, _WORD),
    "cuModuleUnload": (None, _WORD),
    "cuModuleGetFunction": (_WORD, _WORD, c_char_p),
    "cuFuncSetAttribute": (None, _WORD, c_int, c_int),
    "cuFuncGetAttribute": (c_int, c_int, _WORD),
    "cuLaunchKernel": (None, _WORD, *[c_uint] * 7, _WORD, _WORD, _WORD),
    "cuGraphCreate": (_WORD, c_uint),
    "cuGraphAddKernelNode": (_WORD, _WORD, _WORD, _WORD, _WORD),
    "cuGraphInstantiateWithFlags": (_WORD, _WORD, c_uint64),
    "cuGraphDestroy": (None, _WORD),
    "cuGraphLaunch": (None, _WORD, _WORD),
    "cuGraphExecDestroy": (None, _WORD),
    "cuUserObjectCreate": (_WORD, _WORD, _WORD, c_uint, c_uint),
    "cuGraphRetainUserObject": (None, _WORD, _WORD, c_uint, c_uint),
}
# From cudaTypedefs.h: the versions of CUDA that have each of these in the form above.
_VERSIONS = {"cuStreamGetCaptureInfo": range(11030, 12030), "cuCtxSynchronize": range(13000)}
_UNKNOWN_ERROR = 999


class Refusal(Exception):
    """A call gives this error status."""


def call(*output_types, context=True, unsafe=False):
    """Give the bindings' tuple of a status and outputs, and take handles as their numbers.

    An `unsafe` call is one that a capture forbids, but for a thread in the relaxed mode.
    """

    def decorate(method):
        @functools.wraps(method)
        def checked(self, *args):
            with self._lock:
                name = method.__name__
                assert self._initialised or name == "cuInit", f"{name} before cuInit"
                assert self.current_context or not context, f"{name} with no current context"
                assert not (unsafe and self._forbids_unsafe_calls), f"{name} during a capture"
                self.calls.append(name)
                try:
                    if name in self.refusals:
                        raise Refusal(self.refusals[name])
                    output = method(self, *map(_plain, args))
                except Refusal as refusal:
                    return getattr(real.CUresult, f"CUDA_ERROR_{refusal}"), None
                return real.CUresult.CUDA_SUCCESS, *(kind(output) for kind in output_types)

        return checked

    return decorate


def _plain(argument):
    if isinstance(argument, list):
        return [int(item) for item in argument]
    if isinstance(argument, real.CUDA_KERNEL_NODE_PARAMS):
        return argument.getPtr()
    return argument if type(argument) is bytes else int(argument)


def entry_point(stand_in, name, version):
    """What `cuGetProcAddress` gives: a C function, or `None` if the driver lacks it."""
    if name not in SIGNATURES or version > stand_in.version:
        return None
    if version not in _VERSIONS.get(name, [version]):
        return None
    output, *inputs = SIGNATURES[name]

    def function(*args):
        passed = list(args[1:] if output else args)
        if name == "cuModuleLoadData":
            (image,) = stand_in.sources
            passed = [ctypes.string_at(passed[0], len(image))]
        elif name == "cuThreadExchangeStreamCaptureMode":
            passed = [output.from_address(args[0]).value]
        elif name == "cuGraphAddKernelNode":
            passed[1] = (_WORD * passed[2]).from_address(passed[1])[:] if passed[2] else []
        try:
            status, *results = getattr(stand_in, name)(*passed)
        except Exception:
            traceback.print_exc()
            return _UNKNOWN_ERROR
        if output and not status:
            (result,) = results
            plain = isinstance(result, (bytes, float))
            output.from_address(args[0]).value = result if plain else int(result)
        return int(status)

    return ctypes.CFUNCTYPE(c_int, *([_WORD] if output else []), *inputs)(function)
