"""Record the launches of a block of Python into a graph, and run that as often as is wanted."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from cubelet.errors import CubeletError
from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel
from cubelet.runtime.contract.watchers import WATCHERS, Watcher, launch_watchers, watching
from cubelet.runtime.graph.graph import Graph, Node
from cubelet.runtime.memory.views import BufferView

_MOST_TIMES = (1 << 63) - 1


class Recorder(Watcher):
    """Adds this thread's launches to a graph. They also run, unless a subclass `defers` them."""

    records = True
    graph: Graph | None = None

    def launching(
        self,
        client: ComputeClient,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> None:
        self.graph = self.graph or Graph(client)
        if client is not self.graph.client:
            raise CubeletError(
                f"kernel {kernel.name!r} is launched on {client.device!r}, but the launches "
                f"recorded so far are on another client, of {self.graph.client.device!r}.\n"
                "A graph runs on one device: record each device's launches apart."
            )
        self.graph.nodes.append(Node(kernel, cube_count, arrays, scalars))


class _CaptureRecorder(Recorder):
    defers = True

    def borrowing(self, array: object) -> None:
        raise CubeletError(
            f"cb.capture() takes DeviceArrays only, not a {type(array).__name__}, since it cannot "
            "see what another library does with an array.\nPass cb.asarray(x)."
        )

    def reading(self, view: BufferView) -> None:
        raise CubeletError(
            "an array's value is read inside cb.capture(), where nothing has run yet.\n"
            "Read it after run(), or keep it on the device as a 0-d array. nanargmin, nanargmax "
            "and flatnonzero always read one. Give bincount a minlength, and reduce_by a size."
        )

    def tuning(self, name: str) -> None:
        raise CubeletError(
            f"{name} is not tuned for these arguments, and inside cb.capture() nothing runs that "
            "could be timed.\nCall it once before the block."
        )


class Capture:
    """What `capture` returns: a context manager that records, and then a graph to `run`."""

    def __init__(self) -> None:
        self._recorder: _CaptureRecorder | None = None
        self._watching = ExitStack()
        self._run: Callable[[int], None] | None = None

    def __enter__(self) -> Capture:
        if self._recorder is not None:
            raise CubeletError("this capture has had its block; call cb.capture() for another")
        if any(isinstance(watcher, _CaptureRecorder) for watcher in launch_watchers()):
            raise CubeletError(
                "cb.capture() cannot be nested.\nCapture the inner launches first, and call that "
                "graph's run() inside the outer block."
            )
        self._recorder = _CaptureRecorder()
        self._watching.enter_context(watching(self._recorder))
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._watching.close()
        assert self._recorder is not None
        graph, self._recorder.graph = self._recorder.graph, None
        if kind is None:
            self._run = (lambda times: None) if graph is None else _Replay(graph)

    def run(self, times: int = 1) -> None:
        """Make the recorded launches, in order, `times` times.

        As with a launch, a GPU may still be running them when this returns. A kernel's fault is
        raised as that of a launch would be. `capture` has an example.

        Parameters
        ----------
        times : int
            0 runs nothing.

        Raises
        ------
        CubeletError
            If the `with` block has not ended, or ended with an error.
        ValueError
            If `times` is negative.
        """
        times = operator.index(times)
        if not 0 <= times <= _MOST_TIMES:
            raise ValueError(f"a graph runs between 0 and 2**63 - 1 times, not {times}")
        if self._run is None:
            raise CubeletError(
                "this capture can run only once its `with` block has ended, with no error"
            )
        if times:
            self._run(times)

    def __reduce__(self) -> Any:
        raise TypeError("a capture holds a device's memory and code, so it cannot pickle")


class _Replay:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        written = {node.arrays[k].memory for node in graph.nodes for k in node.kernel.written}
        self._on_writes = [memory.on_write for memory in written if memory.on_write]
        self._parts: list[Callable[[int], None]] = []
        # The server's graphs have fixed grids, so one that is read from an array splits this.
        for is_fixed, group in itertools.groupby(graph.nodes, _has_fixed_grid):
            part = Graph(graph.client, list(group))
            if is_fixed:
                launches: Any = [(node.kernel.module, *node[1:]) for node in part.checked()]
                self._parts.append(graph.client.server.graph(launches))
            else:
                self._parts.append(partial(_launch_each, part))

    def __call__(self, times: int) -> None:
        client = self._graph.client
        if client.lost_in_fork or (WATCHERS and launch_watchers(client)):
            return _launch_each(self._graph, times)
        for on_write in self._on_writes:
            on_write()
        if len(self._parts) == 1:
            return self._parts[0](times)
        for _ in range(times):
            for part in self._parts:
                part(1)


def _has_fixed_grid(node: Node) -> bool:
    return not isinstance(node.cube_count, BufferView)


def _launch_each(graph: Graph, times: int) -> None:
    for _ in range(times):
        graph.run()


def capture() -> Capture:
    """Record this thread's launches, reductions, ufuncs, fills and copies, to run them in one call.

    Nothing runs inside the `with` block. It takes `DeviceArray`s on one device. Those made inside
    it live as long as the graph, and hold their results after each run. Numbers are frozen, so
    pass a 0-d array for one that changes.

    Returns
    -------
    Capture
        A context manager, whose `run(times=1)` makes the launches once the block has ended.

    Raises
    ------
    CubeletError
        If the block reads a value, passes another kind of array or uses a second device.

    Examples
    --------
    >>> x = cb.full(4, 1.0)
    >>> with cb.capture() as graph:
    ...     cb.cumsum(x, out=x)
    DeviceArray(...)
    >>> graph.run(2)
    >>> x.numpy().tolist()
    [1.0, 3.0, 6.0, 10.0]
    """
    return Capture()
