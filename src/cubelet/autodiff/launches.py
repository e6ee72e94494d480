"""Differentiate one launch: choose its kernel's transform, size the log, and launch both halves.

    derivative = differentiate(client, node, active)
    state = derivative.forward(node)  # in place of client.launch(*node)
    derivative.backward(state, arrays, gradients)

Arrays are named by their places in `node.arrays`. What the launch itself overwrites is in the log.
"""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cubelet.array import DeviceArray
from cubelet.autodiff.saving import Saver
from cubelet.autodiff.transform.grid import CUBE_COUNTS, Numbers, number_of
from cubelet.autodiff.transform.programs import Case, Prepared, Transformed
from cubelet.dtypes import AddressType
from cubelet.errors import GradientError, Location, OutOfMemoryError
from cubelet.ir import Program
from cubelet.ir.marks import gradient_type
from cubelet.runtime.cache.loaded import SpecialisationTable
from cubelet.runtime.cache.task import KernelTask
from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel
from cubelet.runtime.contract.compiler import KernelDefinition, program_of
from cubelet.runtime.forks import SETUP_LOCK
from cubelet.runtime.graph.graph import Node
from cubelet.runtime.memory.layout import span_of
from cubelet.runtime.memory.overlap import are_apart
from cubelet.runtime.memory.views import BufferView, may_overlap

__all__ = ["Derivative", "State", "differentiate", "gradient_type"]

MOST_LOOSE_BYTES = 256 << 20
"""A log that may be mostly unused is this large at most. Past that, its loops go on the heap."""
FIRST_HEAP_WORDS = 32
"""The heap's words for each unit, until a launch has shown how many it needs."""
MOST_NARROW_WORDS = AddressType.U32.limit
"""A longer log needs 64-bit offsets."""
_MOST_DERIVATIVES = 4096
_EXTRA_FRAMES = 20_000


class State(NamedTuple):
    """What a forward launch leaves for its adjoint."""

    cube_count: Dim3
    scalars: Sequence[Any]
    arrays: list[BufferView]
    """Those that it has made: copies of contested arrays, and the log."""
    nbytes: int


def differentiate(client: ComputeClient, node: Node, active: frozenset[int]) -> Derivative:
    """`active` are the arrays that carry gradients before the launch."""
    kernel, count, arrays, scalars = node
    if kernel.definition is None:
        raise GradientError(
            "A gradient cannot go through hand-written source.\nWrite it as a @cb.kernel, or pass "
            "its inputs through cb.stop_gradient.",
            kernel=kernel.name,
        )
    family = _families.get(kernel.definition)
    if family is None:
        family = _families[kernel.definition] = _Family(client, kernel, kernel.definition)
    if isinstance(count, BufferView):
        x, y, z = map(int, client.read(count))
        count = x, y, z
    pairs = [(a, b) for a, b in family.pairs if may_overlap(arrays[a], arrays[b])]
    overlaps = frozenset([pair for pair in pairs if not are_apart(arrays, [pair])])
    key: tuple[Any, ...] = active, overlaps, count, *[scalars[place] for place in family.integers]
    derivative = family.derivatives.get(key)
    if derivative is None:
        if len(family.derivatives) >= _MOST_DERIVATIVES:
            family.derivatives.clear()
        derivative = family.derivatives[key] = family.derive(node, count, active, overlaps)
    return derivative


class _Family:
    """The transforms of one loaded kernel."""

    def __init__(
        self, client: ComputeClient, kernel: LoadedKernel, definition: KernelDefinition
    ) -> None:
        program = program_of(definition)
        if client.runtime.require_array_lengths():
            own = len(program.parameters) - len(program.arguments)
            program = replace(program, parameters=program.parameters[:own])
        self.client, self.loaded = client, SpecialisationTable(warn=False)
        with _deep_recursion():
            self.prepared = Prepared(program)
        self.integers = [k for k, p in enumerate(program.parameters) if not p.value.type.is_float]
        floats = [buffer.type.is_float for buffer in program.arguments]
        self.pairs = [
            (a, b)
            for a, b in combinations(range(len(floats)), 2)
            if (floats[a] and floats[b]) or a in kernel.written or b in kernel.written
        ]
        """The arrays whose overlap would matter."""
        self.derivatives: dict[Hashable, Derivative] = {}
        self.heap_words: dict[Case, float] = {}
        """How many words of the heap a unit has needed so far."""
        self._transforms: dict[Case, Transformed] = {}

    def derive(
        self, node: Node, count: Dim3, active: frozenset[int], overlaps: frozenset[tuple[int, int]]
    ) -> Derivative:
        prepared, program = self.prepared, self.prepared.program
        numbers: dict[Any, int] = dict(zip(CUBE_COUNTS, [*count, math.prod(count)], strict=True))
        numbers |= {program.parameters[k].value: int(node.scalars[k]) for k in self.integers}
        if program.forall is None:
            units = math.prod(count) * program.units
        else:
            units = math.prod(number_of(extent, numbers) for extent in program.forall.shape)
        places = range(len(node.arrays))
        repeating = {(k, k) for k in places if not are_apart(node.arrays, [(k, k)])}
        owned, stored_once = (
            frozenset(
                k
                for k in places
                if units == 1 or (k in proofs and number_of(proofs[k], numbers) >= 0)
            )
            for proofs in (prepared.owned, prepared.stored_once)
        )
        case = Case(active, overlaps | repeating, owned, stored_once)
        log = self.transform(case).log
        if (
            log
            and log.is_loose
            and log.measure(numbers, units)[2] * log.word.itemsize > MOST_LOOSE_BYTES
        ):
            case = case._replace(is_tight=True)
        return Derivative(self, case, count, numbers, units)

    def transform(self, case: Case) -> Transformed:
        with _deep_recursion():
            if case not in self._transforms:
                self._transforms[case] = Transformed(self.prepared, case, self.client.target)
            return self._transforms[case]

    def load(
        self, case: Case, is_adjoint: bool, count: Dim3, scalars: Sequence[Any]
    ) -> LoadedKernel:
        found = self.loaded.find(self.client, (case, is_adjoint))
        if found is None:
            transformed = self.transform(case)
            program = transformed.adjoint if is_adjoint else transformed.forward
            assert program is not None
            program = replace(program, example=tuple(scalars), example_cubes=math.prod(count))
            with _deep_recursion():
                task = KernelTask(_Generated((case, is_adjoint), program))
                found = self.loaded.load(self.client, task)
        return found


_families: weakref.WeakKeyDictionary[KernelDefinition, _Family] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class _Generated:
    """A transformed program, as `KernelTask` wraps it."""

    id: Hashable
    program: Program

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def address_type(self) -> AddressType:
        return self.program.address_type

    def define(self) -> KernelDefinition:
        return KernelDefinition(self.program)


class Derivative:
    """A kernel's transform, for launches alike in grid, integers, overlaps and active arrays."""

    def __init__(
        self, family: _Family, case: Case, count: Dim3, numbers: Numbers, units: int
    ) -> None:
        self._family, self._case, self._count, self._units = family, case, count, units
        self._client, self._transformed = family.client, family.transform(case)
        transformed = self._transformed
        self.outputs: dict[int, Location | None] = transformed.outputs
        """The arrays that are given values with gradients, each with a line that does so."""
        self.gradients = transformed.gradients if units else ()
        """Those whose gradients the adjoint reads or changes. With none, it does nothing."""
        self.reads = transformed.reads
        """Those that it reads. The launch does not write them, and the caller must keep them."""
        log = transformed.log
        self._layout = log.measure(numbers, units) if log and units else (0, 0, 0)
        self._kernels: dict[tuple[bool, bool], LoadedKernel] = {}

    def forward(self, node: Node) -> State:
        """Make the launch. One whose loops outgrow the log is undone, and made again."""
        client, transformed = self._client, self._transformed
        log, scalars, own = transformed.log, node.scalars, list[BufferView]()
        if log is not None:
            own, scalars = self._forward_to_log(node)
        elif transformed.forward is not None:
            client.launch(self._kernel(False, scalars), self._count, node.arrays, scalars)
        else:
            client.launch(*node)
        if transformed.witnessed:
            own[:0] = [_copy_of(client, node.arrays[place]) for place in transformed.witnessed]
        return State(self._count, scalars, own, sum([view.memory.size for view in own]))

    def backward(
        self, state: State, arrays: Mapping[int, BufferView], gradients: Mapping[int, BufferView]
    ) -> None:
        """Turn the gradients of what the launch wrote into those of what it read, in place.

        Each view has its array's shape and strides, and gradients overlap as their arrays do. The
        adjoint checks no bounds, so a fault of the forward launch must have been raised by now.
        """
        views = [arrays[place] for place in self.reads]
        views += [gradients[place] for place in self.gradients]
        kernel = self._kernel(True, state.scalars)
        self._client.launch(kernel, state.cube_count, views + state.arrays, state.scalars)

    def _forward_to_log(self, node: Node) -> tuple[list[BufferView], list[Any]]:
        client, log, needs = self._client, self._transformed.log, self._family.heap_words
        assert log is not None
        if not log.has_heap:
            return self._launch(node, 0, [])
        written = [node.arrays[place] for place in node.kernel.written]
        before = [_copy_of(client, view) for view in written]
        usage = client.empty((2,), log.usage.type)
        words = math.ceil(needs.get(self._case, FIRST_HEAP_WORDS) * self._units)
        while True:
            client.write(usage, np.zeros(2))
            outcome = self._launch(node, words, [usage])
            used, ran_out = map(int, client.read(usage))
            if not ran_out:
                # With some to spare, since the next launch is seldom just the same.
                needs[self._case] = (
                    max(1.25 * used, 0.9 * words if self._case in needs else 0) / self._units
                )
                return outcome
            del outcome
            for copy, view in zip(before, written, strict=True):
                _copy_span(client, copy, view)
            words = max(used + used // 8, words + words // 2 + 1)

    def _launch(
        self, node: Node, heap: int, more: list[BufferView]
    ) -> tuple[list[BufferView], list[Any]]:
        client, log = self._client, self._transformed.log
        assert log is not None
        length = max(self._layout[2] + heap, 1)
        size, most = length * log.word.itemsize, client.properties.max_buffer_size
        if length > AddressType(client.target.index_bits).limit or size > (most or size):
            raise OutOfMemoryError(
                f"the gradient of kernel {node.kernel.name!r} needs {size:,} bytes of saved values "
                f"in one array, which is more than {client.device} allows"
            )
        Saver().spend(client, size)  # Before the kernel touches more than the host has.
        view = BufferView(client.reserve(size), 0, log.word, (length,), (1,))
        scalars = [*node.scalars, length, *self._layout]
        client.launch(
            self._kernel(False, scalars), self._count, [*node.arrays, view, *more], scalars
        )
        return [view], scalars

    def _kernel(self, is_adjoint: bool, scalars: Sequence[Any]) -> LoadedKernel:
        is_wide = self._transformed.log is not None and scalars[-4] > MOST_NARROW_WORDS
        kernel = self._kernels.get((is_adjoint, is_wide))
        if kernel is None:
            case = self._case._replace(is_wide=is_wide)
            kernel = self._family.load(case, is_adjoint, self._count, scalars)
            self._kernels[is_adjoint, is_wide] = kernel
        return kernel


def _copy_of(client: ComputeClient, view: BufferView) -> BufferView:
    """The same elements with the same strides, in new memory."""
    below, span = span_of(view.shape, view.strides)
    size = view.dtype.itemsize
    copy = replace(view, memory=client.reserve(span * size), offset=below * size, writable=True)
    _copy_span(client, view, copy)
    return copy


def _copy_span(client: ComputeClient, source: BufferView, target: BufferView) -> None:
    below, span = span_of(source.shape, source.strides)
    source, target = (
        replace(view, offset=view.offset - below * view.dtype.itemsize, shape=(span,), strides=(1,))
        for view in (source, target)
    )
    if client.properties.uses_host_memory:
        # Some of the bytes may be undefined, which `sim` would not let a kernel read.
        starts = (view.memory.handle + view.offset for view in (target, source))
        ctypes.memmove(next(starts), next(starts), span * source.dtype.itemsize)
    else:
        DeviceArray(client, target)[...] = DeviceArray(client, source)


@contextmanager
def _deep_recursion() -> Iterator[None]:
    """With single exits, each early `return` nests the rest of the kernel one level deeper."""
    with SETUP_LOCK:
        sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_FRAMES)
        try:
            yield
        finally:
            sys.setrecursionlimit(sys.getrecursionlimit() - _EXTRA_FRAMES)
