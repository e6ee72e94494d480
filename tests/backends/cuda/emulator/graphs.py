"""The stand-in's CUDA graphs: built node by node, or captured from a stream by another library."""

import ctypes
import itertools
from dataclasses import dataclass, field

from cuda.bindings import driver as real

from tests.backends.cuda.emulator.calls import call

_RELAXED = int(real.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
_capture_numbers = itertools.count(1)


@dataclass
class Graph:
    context: int
    work: list = field(default_factory=list)
    last_node: int | None = None
    destructors: list = field(default_factory=list)
    number: int = field(default_factory=lambda: next(_capture_numbers))


class _KernelNode(ctypes.Structure):
    """The start of `CUDA_KERNEL_NODE_PARAMS`."""

    _fields_ = (
        ("function", ctypes.c_size_t),
        ("sizes", ctypes.c_uint * 7),
        ("parameters", ctypes.c_size_t),
        ("extra", ctypes.c_size_t),
    )


class Graphs:
    """A part of `StandInDriver`."""

    # What a test uses to play another library, which captures in the default, global mode.

    def begin_capture(self, stream, gpu=0):
        graph = next(self._handles)
        self.graphs[graph] = Graph(self._contexts[gpu])
        self._stream(stream, self._contexts[gpu]).capture = graph
        return graph

    def end_capture(self, stream, gpu=0):
        self._stream(stream, self._contexts[gpu]).capture = None

    def replay(self, graph, stream, gpu=0):
        for work in self.graphs[graph].work:
            self.enqueue(stream, work, gpu)

    def destroy_graph(self, graph):
        for destroy in self.graphs.pop(graph).destructors:
            destroy()

    @property
    def _capturing(self):
        return [stream for stream in self._streams.values() if stream.capture]

    @property
    def _forbids_unsafe_calls(self):
        return self._capturing and getattr(self._thread, "capture_mode", 0) != _RELAXED

    @call(real.CUstreamCaptureMode, context=False)
    def cuThreadExchangeStreamCaptureMode(self, mode):
        before, self._thread.capture_mode = getattr(self._thread, "capture_mode", 0), mode
        return before

    @call()
    def cuStreamGetCaptureInfo(self, stream, status, number, graph, dependencies, count):
        capture = self._stream(stream).capture
        ctypes.c_int.from_address(status).value = capture is not None
        if capture is not None:
            ctypes.c_uint64.from_address(number).value = self.graphs[capture].number
            ctypes.c_size_t.from_address(graph).value = capture

    @call(real.CUuserObject)
    def cuUserObjectCreate(self, pointer, destroy, count, flags):
        assert count == 1 and flags == real.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        handle = next(self._handles)
        self._user_objects[handle] = lambda: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destroy)(
            pointer
        )
        return handle

    @call()
    def cuGraphRetainUserObject(self, graph, user_object, count, flags):
        assert count == 1 and flags == real.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        self._own(self.graphs, graph).destructors.append(self._user_objects.pop(user_object))

    @call(real.CUgraph)
    def cuGraphCreate(self, flags):
        assert flags == 0
        handle = next(self._handles)
        self.graphs[handle] = Graph(self.current_context)
        return handle

    @call(real.CUgraphNode)
    def cuGraphAddKernelNode(self, handle, dependencies, count, parameters):
        graph, node = self._own(self.graphs, handle), _KernelNode.from_address(parameters)
        assert len(dependencies) == count
        assert graph.last_node in (dependencies or [None]), "two nodes may run at once"
        sizes = node.sizes[:]
        graph.work.append(
            self._kernel(
                node.function, sizes[:3], sizes[3:6], sizes[6], node.parameters, node.extra
            )
        )
        graph.last_node = next(self._handles)
        return graph.last_node

    @call(real.CUgraphExec, unsafe=True)
    def cuGraphInstantiateWithFlags(self, graph, flags):
        handle = next(self._handles)
        self.graphs[handle] = Graph(self.current_context, self._own(self.graphs, graph).work[:])
        return handle

    cuGraphInstantiate = cuGraphInstantiateWithFlags

    @call()
    def cuGraphLaunch(self, graph, stream):
        assert not self._stream(stream).capture, "a graph is launched into a capture"
        for work in self._own(self.graphs, graph).work:
            self._enqueue(stream, work)

    @call()
    def cuGraphDestroy(self, graph):
        self._own(self.graphs, graph)
        self.destroy_graph(graph)

    @call()
    def cuGraphExecDestroy(self, graph):
        self._own(self.graphs, graph)
        self.destroy_graph(graph)
