"""The launch graph: launches in order, on arrays that it keeps alive.

A repeated call, a reduction's schedule and `cb.capture()` are each one. Under a `Trace`, its arrays
and numbers may be symbols, which makes them slots that each call fills.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel
from cubelet.runtime.memory.views import BufferView, Memory
from cubelet.runtime.trace import Trace, apply, example


class Node(NamedTuple):
    """One launch: the arguments of `ComputeClient.launch`."""

    kernel: LoadedKernel
    cube_count: Dim3 | BufferView
    arrays: Sequence[BufferView]
    scalars: Sequence[Any]


@dataclass
class Graph:
    client: ComputeClient
    nodes: list[Node] = field(default_factory=list)

    def run(self, trace: Trace | None = None) -> None:
        """Make each launch through the client; with a trace, on its own arguments."""
        for node in self.nodes:
            self.client.launch(*(node if trace is None else example(as_object(trace, node))))

    def checked(self) -> list[Node]:
        """The launches that have cubes to run, as the server takes them. A bad one raises."""
        return [
            node._replace(scalars=scalars)
            for node in self.nodes
            if (scalars := self.client.check(*node)) is not None
        ]


def as_object(trace: Trace, value: Any) -> Any:
    """The step that fetches or builds a view or a tuple whose parts are symbols."""
    if id(value) in trace.origins:
        return trace.origins[id(value)][1]
    if isinstance(value, (tuple, list)):
        return apply(_pack, *[as_object(trace, item) for item in value])
    if isinstance(value, BufferView):
        parts = (value.memory, value.offset, value.dtype, value.shape, value.strides)
        return apply(BufferView, *[as_object(trace, part) for part in parts], value.writable)
    assert not isinstance(value, Memory), "all memory comes from an argument or from a step"
    return value


def _pack(*items: Any) -> tuple[Any, ...]:
    return items
