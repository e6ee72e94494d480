"""A stand-in for `cuda.bindings.driver`. It is no GPU, and says nothing of speed.

Work is queued, and runs only when something waits for it, so a missing wait gives a wrong result.
A call that breaks a documented rule fails an assertion.
"""

import ctypes
import itertools
import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from cuda.bindings import driver as real

from tests.backends.cuda.emulator.calls import Refusal, call, entry_point
from tests.backends.cuda.emulator.graphs import Graphs
from tests.backends.cuda.emulator.host_code import HostKernel

LEGACY = 1
_GUARD, _POISON = 256, 0xA5
_LONGEST_QUEUE = 64
_CYCLES_A_SECOND = 2e9
_THREADS_A_PROCESSOR = 2048


@dataclass
class Gpu:
    name: str = "Emulated GPU"
    capability: int = 90
    memory: int = 6 << 30
    processors: int = 2
    shared_memory: int = 99 << 10
    max_grid_x: int = 2**31 - 1
    integrated: bool = False
    retains: int = 0
    stack: int = 1024
    """The local memory that is reserved for each thread that the GPU can hold."""


@dataclass
class _Stream:
    context: int | None
    queue: deque = field(default_factory=deque)
    done: int = 0
    time: float = 0.0
    """When the GPU finished that much of its work."""
    capture: int | None = None


@dataclass
class _Event:
    context: int
    timed: bool
    mark: tuple | None = None
    """The stream and the amount of its work that the last record captured."""
    time: float | None = None


@dataclass
class _Module:
    context: int
    entry: str
    kernel: HostKernel
    local_memory: int
    shared_limit: int = 48 << 10


class StandInDriver(Graphs):
    def __init__(self, *gpus, version=99000):
        self.clock = time.perf_counter
        """The host's. On it, work begins no earlier than it was queued."""
        self.gpus = gpus or (Gpu(),)
        self.version = version
        self.calls = deque(maxlen=1000)
        self.refusals = {}
        """The calls that are to fail, each with its error's name."""
        self.sources = {}
        """For each image that may be loaded: its source, its kernel's expression and name, and the
        bytes of local memory that a thread has."""
        self.allocations, self.modules, self.events, self.graphs = {}, {}, {}, {}
        self._user_objects, self._entry_points = {}, []
        self._streams = {}
        self._handles = itertools.count(0x1000, 0x10)
        self._contexts = [next(self._handles) for _ in self.gpus]
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._initialised = False

    def __getattr__(self, name):
        if not name.startswith("CU"):
            raise AttributeError(name)
        return getattr(real, name)

    # What a test uses to play another library.

    @property
    def current_context(self):
        return self._stack[-1] if self._stack else None

    def create_stream(self, gpu=0):
        """A stream that does not synchronise with the legacy one, like PyTorch's side streams."""
        handle = next(self._handles)
        self._streams[handle] = _Stream(self._contexts[gpu])
        return handle

    def destroy_stream(self, handle):
        """Its work goes on, but its handle is dead."""
        self._streams[object()] = self._streams.pop(handle)

    def enqueue(self, handle, work, gpu=0):
        """`work` may give the seconds that it is to have taken, beyond those that it does."""
        stream = self._stream(handle, self._contexts[gpu])
        if stream.capture:
            self.graphs[stream.capture].work.append(work)
        else:
            stream.queue.append((self.clock(), work))

    def finish(self, handle, gpu=0):
        self._finish(self._stream(handle, self._contexts[gpu]))

    def host_array(self, size, gpu=0):
        """A new allocation, as bytes that the host can reach."""
        block = np.empty(size + 3 * _GUARD, np.uint8)
        block = block[-block.ctypes.data % _GUARD :][: size + 2 * _GUARD]
        block[: min(size, 1 << 24) + _GUARD] = block[-_GUARD:] = _POISON
        self.allocations[block.ctypes.data + _GUARD] = (self._contexts[gpu], size, block)
        return block[_GUARD:-_GUARD]

    # Book-keeping.

    @property
    def _stack(self):
        return vars(self._thread).setdefault("stack", [])

    @property
    def _gpu(self):
        return self.gpus[self._contexts.index(self.current_context)]

    def _stream(self, handle, context=None):
        context = context or self.current_context
        if handle in (0, LEGACY):
            assert not self._capturing, "the legacy stream is used during a capture"
            return self._streams.setdefault((LEGACY, context), _Stream(context))
        assert handle in self._streams, f"{handle:#x} is no stream"
        assert self._streams[handle].context == context, "the stream is another context's"
        return self._streams[handle]

    def _own(self, table, handle):
        assert handle in table, f"{handle:#x} is used after it was destroyed"
        assert table[handle].context == self.current_context, f"{handle:#x} is another context's"
        return table[handle]

    def _finish(self, stream, amount=math.inf):
        while stream.queue and stream.done < amount:
            stream.done += 1
            queued, work = stream.queue.popleft()
            stream.time, began = max(stream.time, queued), self.clock()
            extra = work()
            stream.time += self.clock() - began + (extra if type(extra) is float else 0)

    def _enqueue(self, handle, work):
        stream = self._stream(handle)
        self.enqueue(handle, work, self._contexts.index(self.current_context))
        self._finish(stream, stream.done + len(stream.queue) - _LONGEST_QUEUE)

    def _allocation(self, address, size=0):
        for start, (context, length, block) in list(self.allocations.items()):
            if start <= address and address + size <= start + length:
                return context, block
        raise AssertionError(f"{size} bytes at {address:#x} are in no live allocation")

    def _check_memory(self, context, address, size=0):
        owner, block = self._allocation(address, size)
        assert owner == context, f"{address:#x} is on another GPU"
        guards = block[:_GUARD].tobytes() + block[-_GUARD:].tobytes()
        assert set(guards) == {_POISON}, f"a store outside the allocation around {address:#x}"

    def _transfer(self, stream, address, size, work):
        context = self.current_context
        self._check_memory(context, address, size)
        self._enqueue(stream, lambda: (self._check_memory(context, address, size), work()))

    # Devices and contexts.

    def cuGetProcAddress(self, name, version, flags):
        self._entry_points.append(entry_point(self, name.decode(), version))
        address = ctypes.cast(self._entry_points[-1], ctypes.c_void_p).value
        return real.CUresult.CUDA_SUCCESS, address or 0, None

    @call(context=False)
    def cuInit(self, flags):
        assert flags == 0
        self._initialised = True

    @call(int, context=False)
    def cuDriverGetVersion(self):
        return self.version

    @call(int, context=False)
    def cuDeviceGetCount(self):
        return len(self.gpus)

    @call(real.CUdevice, context=False)
    def cuDeviceGet(self, ordinal):
        return range(len(self.gpus))[ordinal]

    @call(bytes, context=False)
    def cuDeviceGetName(self, length, device):
        return (self.gpus[device].name.encode() + b"\0").ljust(length, b" ")

    @call(int, context=False)
    def cuDeviceTotalMem(self, device):
        return self.gpus[device].memory

    @call(int, context=False)
    def cuDeviceGetAttribute(self, attribute, device):
        gpu = self.gpus[device]
        return {
            "COMPUTE_CAPABILITY_MAJOR": gpu.capability // 10,
            "COMPUTE_CAPABILITY_MINOR": gpu.capability % 10,
            "INTEGRATED": gpu.integrated,
            "MULTIPROCESSOR_COUNT": gpu.processors,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": gpu.shared_memory,
            "MAX_GRID_DIM_X": gpu.max_grid_x,
            "MAX_THREADS_PER_MULTIPROCESSOR": _THREADS_A_PROCESSOR,
        }[real.CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    @call(real.CUcontext, context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        self.gpus[device].retains += 1
        return self._contexts[device]

    @call(context=False)
    def cuDevicePrimaryCtxRelease(self, device):
        assert self.gpus[device].retains > 0
        self.gpus[device].retains -= 1

    @call(context=False)
    def cuCtxPushCurrent(self, context):
        assert self.gpus[self._contexts.index(context)].retains, "the context is not retained"
        self._stack.append(context)

    @call(real.CUcontext)
    def cuCtxPopCurrent(self):
        return self._stack.pop()

    @call()
    def cuCtxSynchronize(self):
        assert not self._capturing, "waiting for the whole GPU during a capture"
        for stream in list(self._streams.values()):
            if stream.context == self.current_context:
                self._finish(stream)

    @call(int)
    def cuCtxGetLimit(self, limit):
        assert limit == real.CUlimit.CU_LIMIT_STACK_SIZE
        return self._gpu.stack

    @call(unsafe=True)
    def cuCtxSetLimit(self, limit, size):
        assert limit == real.CUlimit.CU_LIMIT_STACK_SIZE
        self.cuCtxSynchronize()
        self._gpu.stack = size

    # Memory.

    def _require_free(self, size, stack):
        gpu = self._gpu
        taken = sum(n for owner, n, _ in self.allocations.values() if owner == self.current_context)
        reserved = (stack - Gpu.stack) * gpu.processors * _THREADS_A_PROCESSOR
        if taken + reserved + size > gpu.memory:
            raise Refusal("OUT_OF_MEMORY")

    @call(real.CUdeviceptr, unsafe=True)
    def cuMemAlloc(self, size):
        assert size > 0
        self._require_free(size, self._gpu.stack)
        return self.host_array(size, self._contexts.index(self.current_context)).ctypes.data

    @call(unsafe=True)
    def cuMemFree(self, address):
        self._check_memory(self.current_context, address)
        del self.allocations[address]

    @call(int, context=False)
    def cuPointerGetAttribute(self, attribute, address):
        assert attribute == real.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return self._contexts.index(self._allocation(address)[0])

    @call()
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._transfer(stream, target, size, lambda: ctypes.memmove(target, source, size))

    @call()
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._transfer(stream, source, size, lambda: ctypes.memmove(target, source, size))

    @call()
    def cuMemsetD8Async(self, target, byte, size, stream):
        self._transfer(stream, target, size, lambda: ctypes.memset(target, byte, size))

    # Streams and events.

    @call(unsafe=True)
    def cuStreamSynchronize(self, stream):
        assert not self._stream(stream).capture, "waiting for a stream that is being captured"
        self._finish(self._stream(stream))

    @call(real.CUstream)
    def cuStreamCreate(self, flags):
        assert flags == real.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self.create_stream(self._contexts.index(self.current_context))

    @call()
    def cuStreamDestroy(self, stream):
        self.destroy_stream(stream)

    @call()
    def cuStreamWaitEvent(self, stream, event, flags):
        mark = self._own(self.events, event).mark
        assert flags == 0 and mark is not None, "waiting for an event that was never recorded"
        waiting = self._stream(stream)
        assert not waiting.capture, "a capture waits for work outside it"

        def wait():
            began = self.clock()
            self._finish(*mark)
            waiting.time = max(waiting.time, mark[0].time) - (self.clock() - began)

        self._enqueue(stream, wait)

    @call(real.CUevent)
    def cuEventCreate(self, flags):
        handle = next(self._handles)
        timed = not flags & int(real.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self.events[handle] = _Event(self.current_context, timed)
        return handle

    @call()
    def cuEventRecord(self, handle, stream):
        event, queue = self._own(self.events, handle), self._stream(stream)
        assert not queue.capture, "an event that is recorded in a capture never happens"
        self._enqueue(stream, lambda: setattr(event, "time", queue.time))
        event.mark = queue, queue.done + len(queue.queue)

    @call(unsafe=True)
    def cuEventQuery(self, event):
        self._require_done(event)

    @call(unsafe=True)
    def cuEventSynchronize(self, event):
        self._finish(*self._own(self.events, event).mark)

    @call(float)
    def cuEventElapsedTime(self, first, second):
        start, stop = map(self._require_done, (first, second))
        assert start.timed and stop.timed, "the events were made without timing"
        return 1000 * (stop.time - start.time)

    def _require_done(self, handle):
        event = self._own(self.events, handle)
        if event.mark[0].done < event.mark[1]:
            raise Refusal("NOT_READY")
        return event

    @call()
    def cuEventDestroy(self, event):
        self._own(self.events, event)
        del self.events[event]

    # Code. A function's handle is its module's plus one.

    @call(real.CUmodule, unsafe=True)
    def cuModuleLoadData(self, image):
        source, expression, entry, local_memory = self.sources.pop(image)
        assert image.startswith(b"\x7fELF") or image.endswith(b"\0"), "neither a cubin nor PTX"
        kernel = HostKernel(source, expression, self._gpu.capability)
        handle = next(self._handles)
        self.modules[handle] = _Module(self.current_context, entry, kernel, local_memory)
        return handle

    @call(unsafe=True)
    def cuModuleUnload(self, module):
        self._own(self.modules, module)
        del self.modules[module]

    @call(real.CUfunction)
    def cuModuleGetFunction(self, module, name):
        if self._own(self.modules, module).entry != name.decode():
            raise Refusal("NOT_FOUND")
        return module + 1

    @call()
    def cuFuncSetAttribute(self, function, attribute, value):
        known = real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        assert attribute == known and value <= self._gpu.shared_memory
        self._own(self.modules, function - 1).shared_limit = value

    @call(int)
    def cuFuncGetAttribute(self, attribute, function):
        module = self._own(self.modules, function - 1)
        return {"MAX_THREADS_PER_BLOCK": 1024, "LOCAL_SIZE_BYTES": module.local_memory}[
            real.CUfunction_attribute(attribute).name.removeprefix("CU_FUNC_ATTRIBUTE_")
        ]

    @call()
    def cuLaunchKernel(self, function, *arguments):
        grid, block, (shared, stream, table, extra) = arguments[:3], arguments[3:6], arguments[6:]
        self._enqueue(stream, self._kernel(function, grid, block, shared, table, extra))

    def _kernel(self, function, grid, block, shared, table, extra):
        """What runs a kernel, on its arguments as they are now."""
        module, context = self._own(self.modules, function - 1), self.current_context
        if module.local_memory > self._gpu.stack:
            self._require_free(0, module.local_memory)
            self._gpu.stack = module.local_memory
        limits = (self._gpu.max_grid_x, 65535, 65535, 1024, 1024, 64)
        assert all(1 <= n <= most for n, most in zip(grid + block, limits, strict=True))
        assert math.prod(block) <= 1024 and shared <= module.shared_limit and not extra
        sizes = module.kernel.parameters
        places = (ctypes.c_size_t * len(sizes)).from_address(table)[:] if sizes else []
        assert len({place // 8 for place in places}) == len(sizes), "parameters share a slot"
        assert not sizes or max(places) - min(places) < 8 * len(sizes), "too few parameters"
        values = [ctypes.string_at(place, abs(n)) for place, n in zip(places, sizes, strict=True)]
        pointers = {
            int.from_bytes(v, "little") for v, n in zip(values, sizes, strict=True) if n < 0
        }

        def check():
            assert function - 1 in self.modules, "a module was unloaded before its launch ran"
            for pointer in pointers - {0}:
                self._check_memory(context, pointer)

        def run():
            check()
            cycles = module.kernel.run(grid, block, shared, values)
            check()
            return cycles / _CYCLES_A_SECOND

        check()
        return run
