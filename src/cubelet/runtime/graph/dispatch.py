"""Make a dispatcher: a function that runs a trace's steps and then launches its graph.

It takes the trace's arguments. If a guard fails or a step raises, it launches nothing and gives
`None`: the call then goes the long way, which also words the errors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, Protocol, cast, runtime_checkable

from cubelet import config
from cubelet.language.captures import Captures
from cubelet.language.guards import MISSING, Read
from cubelet.runtime.contract.watchers import WATCHERS
from cubelet.runtime.forks import SETUP_LOCK
from cubelet.runtime.graph.graph import Graph, Node, as_object
from cubelet.runtime.trace import NAMES, UNBOUNDED, Integer, StepOp, Symbol, Trace

Dispatcher = Callable[..., Any]
Call = tuple[Any, ...]
"""A function and its arguments, of which any may be a symbol."""


@runtime_checkable
class DispatchesNatively(Protocol):
    """A server that runs steps itself. It gives `None` for launches that need Python."""

    def dispatcher(self, trace: Trace, nodes: list[Node], result: Call) -> Dispatcher | None: ...


def is_watched(trace: Trace) -> bool:
    """Whether a watcher may want to see the launches. Ask before any other step."""
    return bool(trace.number(StepOp.LENGTH, WATCHERS, low=0))


def make_dispatcher(trace: Trace, graph: Graph, result: Call = ()) -> Dispatcher | None:
    """After the launches, it gives what the call `result` does, or else `True`.

    There is none while another thread compiles: a launch that is ready must not wait for that.
    """
    if not SETUP_LOCK.acquire(blocking=False):  # A fork in an import would leave the child stuck.
        return None
    try:
        return _make(trace, graph, result)
    finally:
        SETUP_LOCK.release()


def _make(trace: Trace, graph: Graph, result: Call) -> Dispatcher:
    client, nodes = graph.client, graph.nodes
    calls: list[Call]
    _guard_surroundings(trace, graph)
    if is_watched(trace):
        calls = [(client.launch, *node) for node in nodes]
    else:
        server, nodes = client.server, graph.checked()
        native = isinstance(server, DispatchesNatively) and server.dispatcher(trace, nodes, result)
        if native:
            return native
        calls = [(server.launch, node.kernel.module, *node[1:]) for node in nodes]
    return _in_python(trace, [*[[as_object(trace, a) for a in call] for call in calls], result])


def guard_entry(trace: Trace, holder: dict[Any, Any], key: Any) -> Any:
    return trace.fetch(StepOp.ENTRY, holder, key, MISSING).fixed()


def _guard_surroundings(trace: Trace, graph: Graph) -> None:
    """Guard all that decides a launch, besides its arguments."""
    guard_entry(trace, vars(graph.client), "identity")
    if entries := config.default_device_entries():
        for entry in entries:
            guard_entry(trace, *entry)
    else:
        device = trace.call(config.default_device)
        device.require(MISSING, device.example.__eq__)
    for kernel in dict.fromkeys(node.kernel for node in graph.nodes):
        if kernel.captures is not None:
            _guard_captures(trace, kernel.captures)


def _guard_captures(trace: Trace, captures: Captures) -> None:
    """A place that holds the very object that it did needs no Python."""

    def unchanged(_: object) -> bool:
        return captures.unchanged()

    for guard in captures.guards:
        read, holder, key, value = guard
        if read is Read.ENTRY:
            trace.fetch(StepOp.ENTRY, holder, key, MISSING).require(value, unchanged)
        elif read is Read.ATTRIBUTE and guard.now() is not MISSING:
            trace.fetch(StepOp.ATTRIBUTE, holder, key).require(value, unchanged)
        elif read is Read.ATTRIBUTE:
            trace.fetch(StepOp.CALL, getattr, holder, key, MISSING).require(value, unchanged)
        else:
            trace.fetch(StepOp.CONSTANT, None).require(MISSING, unchanged)
            return


def _in_python(trace: Trace, calls: Sequence[Sequence[Any]]) -> Dispatcher:
    """Only the bounds of guards are written into the source. Constants are passed by name."""
    namespace, names = dict(NAMES), dict[int, str]()

    def name(value: Any) -> str:
        if id(value) not in names:
            names[id(value)] = f"v{len(names)}"
            if not isinstance(value, Symbol):
                namespace[names[id(value)]] = value
        return names[id(value)]

    lines = ["def dispatch(*arguments):", " try:"]
    for step in trace.needed(*[operand for call in calls for operand in call]):
        lines.append(f"  {name(step)} = {step.op.python(*map(name, step.operands))}")
        if step.guarded and type(step) is Integer:
            low = f"{step.low} <= " if step.low > -UNBOUNDED else ""
            high = f" <= {step.high}" if step.high < UNBOUNDED else ""
            lines.append(f"  if not {low}{name(step)}{high}: return None")
        elif step.guarded:
            lines.append(f"  if {name(step)} is not {name(step.example)}: return None")
    *launches, result = [StepOp.CALL.python(*map(name, c)) if c else "True" for c in calls]
    lines += [" except Exception: return None", *[f" {line}" for line in launches]]
    exec(_compile("\n".join([*lines, f" return {result}"])), namespace)
    return cast(Dispatcher, namespace.pop("dispatch"))


@lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    return compile(source, "<cubelet dispatcher>", "exec")
