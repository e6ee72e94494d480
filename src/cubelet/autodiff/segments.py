"""The launches under `cb.checkpoint`, which run again in the backward pass.

A segment records launches, not Python, so the function is called once and a closure that changes
later does no harm. It saves the arrays that it finds, and names those that it makes by their
regions alone. The replay gives those new memory, and then saves what the segment's entries read.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubelet.array import DeviceArray
from cubelet.autodiff.backward import Adjoint, Gradients, TapeEntry, pull_all
from cubelet.autodiff.regions import Allocation, Region
from cubelet.autodiff.saving import SavedArray, Saver
from cubelet.ir import ATOMICS, Access, Op
from cubelet.runtime import BufferView, ComputeClient
from cubelet.runtime.contract.client import Dim3, LoadedKernel
from cubelet.runtime.contract.compiler import KernelDefinition, program_of
from cubelet.runtime.graph.graph import Node
from cubelet.runtime.memory.host import numpy_of_view
from cubelet.runtime.memory.views import Memory

RecordedArray = Region | SavedArray
"""An array of a launch. It is saved if its memory is another library's."""


class _Load(NamedTuple):
    """The region holds these values, which the segment did not make."""

    region: Region
    saved: SavedArray


class _Save(NamedTuple):
    """An entry reads the region as it is now."""

    region: Region
    saved: SavedArray


class RecordedLaunch(NamedTuple):
    client: ComputeClient
    kernel: LoadedKernel
    cube_count: Dim3 | None
    """`None` if it is read from the last of the operands."""
    operands: Sequence[RecordedArray]
    scalars: Sequence[Any]
    adjoint: Adjoint | None = None
    """The entry whose forward kernel makes the launch in this segment's replay."""


_Step = _Load | _Save | RecordedLaunch


class Segment:
    """One call of a checkpointed function. With `is_first_run`, the replay is its only run."""

    def __init__(self, parent: Segment | Saver, is_first_run: bool = False) -> None:
        self.entries: list[TapeEntry] = []
        self.is_first_run = is_first_run
        self._parent: Segment | Saver | None = parent
        self._steps: list[_Step] = []
        self._known: dict[Allocation, set[Region]] = {}
        self._made: weakref.WeakSet[Memory] = weakref.WeakSet()
        self._plan: list[tuple[_Step, Sequence[Allocation]]] = []
        self._written: set[Allocation] = set()

    def allocated(self, memory: Memory) -> None:
        self._made.add(memory)

    def use(self, region: Region, view: BufferView) -> None:
        """See that the replay will have the region's present values."""
        known = self._known.get(region.allocation)
        if (known is None or region not in known) and view.memory not in self._made:
            assert self._parent is not None
            self._known.setdefault(region.allocation, set()).add(region)
            self._steps.append(_Load(region, self._parent.save(region, view)))

    def save(self, region: Region, view: BufferView) -> SavedArray:
        """As `Saver.save`, but the result is empty until the replay."""
        self.use(region, view)
        self._steps.append(step := _Save(region, SavedArray()))
        return step.saved

    def add(self, launch: RecordedLaunch) -> None:
        self._steps.append(launch)

    def changed(self, region: Region | None, view: BufferView) -> None:
        """Something that will not be replayed has written here, so the next use saves it."""
        self._made.discard(view.memory)
        if region is not None:
            self._known.pop(region.allocation, None)

    def close(self) -> None:
        """Keep only the steps that lead to something saved, each with what it uses last."""
        live: set[Allocation] = set()
        for step in reversed(self._steps):
            if isinstance(step, RecordedLaunch):
                written = _allocations([step.operands[k] for k in step.kernel.written])
                if step.adjoint is None and live.isdisjoint(written):
                    continue
                self._written |= written
                used = _allocations(step.operands)
            elif isinstance(step, _Save) or step.region.allocation in live:
                used = {step.region.allocation}
            else:
                continue
            self._plan.append((step, tuple(used - live)))
            live |= used
        self._plan.reverse()
        self._parent, self._steps, self._known = None, [], {}

    def pull(self, gradients: Gradients) -> None:
        try:
            _Recomputation(self._written).run(self._plan)
            if self.is_first_run:  # Adjoints check no bounds, so a fault must come first.
                for client in {allocation.client for allocation in self._written}:
                    client.sync()
            pull_all(self.entries, gradients, keep=True)
        finally:
            for step, _ in self._plan:
                if isinstance(step, _Save):
                    step.saved.view = None  # type: ignore[assignment]
                elif isinstance(step, RecordedLaunch) and step.adjoint is not None:
                    step.adjoint.state = None


def _allocations(operands: Sequence[RecordedArray]) -> set[Allocation]:
    return {operand.allocation for operand in operands if isinstance(operand, Region)}


class _Recomputation:
    """It writes only to memory of its own, so the user's arrays keep their last values."""

    def __init__(self, written: set[Allocation]) -> None:
        self._written = written
        self._saver = Saver()
        self._memory: dict[Allocation, Memory] = {}
        self._views: dict[Allocation, dict[Region, BufferView]] = {}

    def run(self, plan: Sequence[tuple[_Step, Sequence[Allocation]]]) -> None:
        for step, finished in plan:
            if isinstance(step, RecordedLaunch):
                self._launch(step)
            elif isinstance(step, _Save):
                self._saver.save(step.region, self._view(step.region), step.saved)
            else:
                self._load(*step)
            for allocation in finished:
                self._memory.pop(allocation, None)
                self._views.pop(allocation, None)

    def _view(self, operand: RecordedArray) -> BufferView:
        if isinstance(operand, SavedArray):
            return operand.view
        allocation = operand.allocation
        views = self._views.setdefault(allocation, {})
        if operand not in views:
            if allocation not in self._memory:
                self._memory[allocation] = allocation.client.reserve(allocation.size)
            views[operand] = operand.within(self._memory[allocation])
        return views[operand]

    def _load(self, region: Region, saved: SavedArray) -> None:
        if region.allocation not in self._written:
            self._views.setdefault(region.allocation, {})[region] = saved.view
            return
        self._saver.overwriting(region)
        client, view = region.allocation.client, self._view(region)
        if client.properties.uses_host_memory:
            # Some of the elements may be undefined, which `sim` would not let a kernel read.
            np.copyto(numpy_of_view(view), numpy_of_view(saved.view))
        else:
            DeviceArray(client, view)[...] = DeviceArray(client, saved.view)

    def _launch(self, launch: RecordedLaunch) -> None:
        client, kernel, count, operands, scalars, adjoint = launch
        for place in kernel.written:
            region = operands[place]
            assert isinstance(region, Region)
            self._saver.overwriting(region)
        arrays = [self._view(operand) for operand in operands]
        node = Node(kernel, count or arrays.pop(), arrays, scalars)
        if adjoint is None:
            client.launch(*node)
        else:
            adjoint.state = adjoint.derivative.forward(node)
            self._saver.spend(client, adjoint.state.nbytes)


_repeatable: weakref.WeakKeyDictionary[KernelDefinition, bool] = weakref.WeakKeyDictionary()
_COMMUTING = ATOMICS - {Op.ATOMIC_EXCHANGE, Op.ATOMIC_CAS, Op.ATOMIC_STORE}


def is_repeatable(kernel: LoadedKernel) -> bool:
    """Whether a second run has the same effect, but for the order in which floats are added."""
    definition = kernel.definition
    if definition is None:
        return False
    if definition not in _repeatable:
        _repeatable[definition] = not any(_obstacles(definition))
    return _repeatable[definition]


def _obstacles(definition: KernelDefinition) -> Iterator[bool]:
    """What an atomic gives, such as a slot in a list, depends on the order of the units."""
    program = program_of(definition)
    yield any(site.pieces for site in program.sites)
    used = {value for statement in program.statements() for value in statement.args}
    for statement in program.statements():
        if isinstance(statement, Access) and statement.op in ATOMICS:
            yield statement.op not in _COMMUTING or not used.isdisjoint(statement.results)
