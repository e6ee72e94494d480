"""The tape: a watcher that follows gradients through a function's launches, and records entries.

A launch that reads nothing active and overwrites nothing active leaves no entry. Copies and fills
have entries of their own, an algorithm's call has its rule's, and any other launch has an adjoint.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from cubelet import copying
from cubelet.array import DeviceArray
from cubelet.autodiff import refusals
from cubelet.autodiff.backward import Adjoint, Copy, Overwrite, Pull, Release, Rule, TapeEntry
from cubelet.autodiff.launches import differentiate
from cubelet.autodiff.regions import Allocations, Region
from cubelet.autodiff.saving import SavedArray, Saver
from cubelet.autodiff.segments import RecordedLaunch, Segment, is_repeatable
from cubelet.dtypes import DType
from cubelet.errors import GradientError, Location
from cubelet.runtime import BufferView, ComputeClient
from cubelet.runtime.arguments.interop import locate
from cubelet.runtime.contract.client import Dim3, LoadedKernel
from cubelet.runtime.contract.compiler import program_of
from cubelet.runtime.contract.watchers import WATCHERS, Differentiator, Watcher, watching
from cubelet.runtime.graph.graph import Node
from cubelet.runtime.memory.views import Memory

RULES: dict[str, Callable[..., Any]] = {}
"""By name, `rule(tape, function, *args)`, which makes the call through `Tape.call`."""


class Tape(Differentiator):
    """With `defers`, nothing runs until the backward pass, and then only what that needs."""

    records = skips_launch_events = True

    def __init__(self, *, defers: bool = False) -> None:
        self.defers = defers
        self.entries: list[TapeEntry] = []
        self.saver = Saver()
        self.allocations = Allocations()
        self.clients: set[ComputeClient] = set()
        """Those that hold values with gradients."""
        self._segments: list[Segment] = []
        self._last: dict[LoadedKernel, tuple[Any, Adjoint]] = {}
        self._is_launching = False

    def differentiate(self, array: DeviceArray) -> Region:
        """Make an array an input. Nothing else may write to its memory."""
        region = self.allocations.adopt(array.client, array._view.memory).region(array._view)
        region.activate()
        self.clients.add(array.client)
        return region

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(watching(self))
            for client in self.clients:
                stack.enter_context(watching(_OtherThreads(self, client)))
            if self.defers:
                stack.enter_context(self.segment())
            yield

    @contextmanager
    def segment(self) -> Iterator[None]:
        """What the block launches is run again in the backward pass."""
        is_first_run = self.defers and not self._segments
        segment = Segment(self._segments[-1] if self._segments else self.saver, is_first_run)
        self._segments.append(segment)
        try:
            yield
        finally:
            self._segments.pop().close()
            if segment.entries:
                self._append(segment)

    def active_region(self, array: Any) -> Region | None:
        """Where an array lies, if it may carry a gradient."""
        if not isinstance(array, DeviceArray):
            return None
        region = self.allocations.known_region(array._view)
        if region is None or (dtype := region.active_type()) is None:
            return None
        if dtype is not array.dtype:
            raise refusals.reinterpreted(dtype, array.dtype)
        return region

    def carries_gradient(self, value: Any) -> bool:
        return self.active_region(value) is not None

    # Calls of algorithms

    def apply(self, rule: str, function: Callable[..., Any], *args: Any) -> Any:
        return RULES[rule](self, function, *args)

    def call(
        self,
        run: Callable[[], Any],
        out: Any = None,
        pull: Pull | None = None,
        inputs: Sequence[Any] = (),
        reads: Sequence[Any] = (),
        reads_after: Callable[[Any], Sequence[DeviceArray]] = lambda result: (),
    ) -> Any:
        """Give `run()`, whose launches are not differentiated, and record `pull` for it.

        The result, or the first of a tuple, is new or else `out`. It depends on `inputs` alone.
        `pull` is given `reads` as they were before the call, and then `reads_after(result)`.
        """
        if self._is_captured():
            return self._untaped(run)
        regions = [self.active_region(x) for x in inputs]
        target = out[0] if isinstance(out, tuple) and out else out
        if pull is None or not any(regions):
            result = self._untaped(run)
            if region := self.active_region(target):
                self._overwrite(region)
            return result
        client = next(region for region in regions if region).allocation.client
        if target is not None and (view := locate(target)[1]).dtype.is_float:
            self._output_region(client, view, "out", None, None)
        saved = [self._save(client, locate(x)[1]) for x in reads]
        result = self._untaped(run)
        view = locate(result[0] if isinstance(result, tuple) else result)[1]
        if view.dtype.is_float:
            output = self._output_region(client, view, "the result", None, None)
            saved += [self._save(client, x._view) for x in reads_after(result)]
            is_new = not output.allocation.was_active
            self._activate(output)
            self._append(Rule(pull, regions, output, saved, is_new))
        elif not (view.dtype.is_integer or view.dtype.is_bool):
            raise refusals.reinterpreted(next(r for r in regions if r).layout.dtype, view.dtype)
        return result

    def _is_captured(self) -> bool:
        """Whether a `cb.capture()` inside the function is recording, so that nothing runs."""
        for watcher in WATCHERS:
            if watcher.defers and watcher is not self and watcher.thread is self.thread:
                return True
        return False

    def _untaped(self, run: Callable[[], Any]) -> Any:
        """Give `run()`, whose launches leave no entries."""
        self.is_open = False
        try:
            return run()
        finally:
            self.is_open = True

    # What the host does

    def reading(self, view: BufferView) -> None:
        region = self.allocations.known_region(view)
        if self.defers:
            raise refusals.read_in_operator()
        if region is not None and region.active_type() is not None:
            raise refusals.read_by_host()

    def writing(self, view: BufferView) -> None:
        region = self.allocations.known_region(view)
        for segment in self._segments:
            segment.changed(region, view)
        if region is not None:
            self.saver.overwriting(region)
            if dtype := region.active_type():
                self._overwrite(_retyped(region, dtype))

    def allocated(self, client: ComputeClient, size: int, memory: Memory) -> Memory:
        if not self._is_launching:
            for segment in self._segments:
                segment.allocated(memory)
        return memory

    # Launches

    def intercept(
        self,
        client: ComputeClient,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> bool:
        if self._is_launching or self._is_captured():
            return False
        if type(cube_count) is tuple and 0 in cube_count:
            return False
        was_open, self.is_open, self._is_launching = self.is_open, False, True
        try:
            self._launch(client, Node(kernel, cube_count, arrays, scalars), was_open)
        finally:
            self.is_open, self._is_launching = was_open, False
        return True

    def _launch(self, client: ComputeClient, node: Node, is_open: bool) -> None:
        kernel, arrays = node.kernel, node.arrays
        regions = [self.allocations.region(client, view) for view in arrays]
        active = {k: t for k, r in enumerate(regions) if r and (t := r.active_type())}
        if not active or not is_open:
            self._run(client, node, regions, None)
        elif _is_copy_or_fill(node):
            self._copy_or_fill(client, node, regions, active)
        else:
            for place, dtype in active.items():
                if arrays[place].dtype is not dtype:
                    raise refusals.reinterpreted(dtype, arrays[place].dtype, kernel.name)
            self._differentiate(client, node, regions, frozenset(active))

    def _differentiate(
        self, client: ComputeClient, node: Node, regions: list[Any], active: frozenset[int]
    ) -> None:
        kernel = node.kernel
        # A simulation repeats each launch on the same arrays, which need no second analysis.
        key = regions, active, node.cube_count, node.scalars
        last, like = self._last.get(kernel, (None, None))
        if like is None or key != last:
            try:
                found = differentiate(client, node, active)
            except GradientError as error:
                error.location = refusals.from_launch(error.location)
                raise
            used = {place: regions[place] for place in found.gradients}
            like = Adjoint(found, {}, used, [used[k] for k in kernel.written if k in used])
            if None not in regions and type(node.cube_count) is tuple:
                self._last[kernel] = key, like
        derivative = like.derivative
        for place, location in derivative.outputs.items():
            if regions[place] is None or node.arrays[place].memory.exported:
                name = repr(kernel.arguments[place].name)
                self._output_region(client, node.arrays[place], name, location, kernel.name)
        if not derivative.gradients:
            return self._run(client, node, regions, None)
        adjoint = Adjoint(derivative, {}, like.regions, like.written)
        self._run(client, node, regions, adjoint)
        for place in derivative.outputs:
            self._activate(regions[place])
        self._append(adjoint)

    def _copy_or_fill(
        self, client: ComputeClient, node: Node, regions: list[Any], active: dict[int, DType]
    ) -> None:
        """Record a copy or a fill. Between arrays of one type, these kernels move bare bits."""
        copy = None
        if 0 in active and 0 not in node.kernel.written:
            source, target = node.arrays
            dtype = active[0] if source.dtype is target.dtype else target.dtype
            if dtype.is_float:
                written = _retyped(
                    self._output_region(client, target, "an array", None, None), dtype
                )
                copy = Copy(_retyped(regions[0], active[0]), written)
        self._run(client, node, regions, None)
        if copy is not None:
            self._activate(copy.target)
            return self._append(copy)
        for place in node.kernel.written:
            if place in active:
                self._overwrite(_retyped(regions[place], active[place]))

    def _run(
        self, client: ComputeClient, node: Node, regions: list[Any], adjoint: Adjoint | None
    ) -> None:
        """Make a launch, once what it overwrites and what its adjoint reads are safe."""
        kernel, arrays = node.kernel, node.arrays
        replaying, launch = (
            self._replays_of(client, node, regions) if self._segments else ([], None)
        )
        if adjoint is not None:
            keeper = replaying[-1] if replaying else self.saver
            for place in adjoint.derivative.reads:
                region, view = regions[place], arrays[place]
                if region is not None and not view.memory.exported:
                    adjoint.reads[place] = keeper.save(region, view)
                else:
                    adjoint.reads[place] = self.saver.save_shared(client, view)
        if self.defers:
            client.check(*node)
        else:
            for place in kernel.written:
                if regions[place] is not None:
                    self.saver.overwriting(regions[place])
            if adjoint is None or replaying:
                client.launch(*node)
            else:
                adjoint.state = adjoint.derivative.forward(node)
                self.saver.spend(client, adjoint.state.nbytes)
        for segment in self._segments:
            if launch is not None and segment in replaying:
                is_last = adjoint is not None and segment is replaying[-1]
                segment.add(launch._replace(adjoint=adjoint) if is_last else launch)
            else:
                for place in kernel.written:
                    segment.changed(regions[place], arrays[place])

    def _replays_of(
        self, client: ComputeClient, node: Node, regions: list[Region | None]
    ) -> tuple[list[Segment], RecordedLaunch | None]:
        """The segments that will replay a launch, outermost first, and the launch for them."""
        kernel, count, arrays, scalars = node
        if isinstance(count, BufferView):
            arrays, regions = [*arrays, count], [*regions, self.allocations.region(client, count)]
        regions = [None if v.memory.exported else r for r, v in zip(regions, arrays, strict=True)]
        shared = [place for place in kernel.written if regions[place] is None]
        if shared and self.defers:
            raise refusals.side_effect(kernel.arguments[shared[0]].name, kernel.name)
        replaying = self._segments
        if shared or not is_repeatable(kernel):
            replaying = [segment for segment in replaying if segment.is_first_run]
        if not replaying:
            return [], None
        operands: list[Region | SavedArray] = []
        for region, view in zip(regions, arrays, strict=True):
            operands.append(region or self.saver.save_shared(client, view))
            for segment in replaying if region else ():
                segment.use(region, view)  # type: ignore[arg-type]
        fixed = None if isinstance(count, BufferView) else count
        return replaying, RecordedLaunch(client, kernel, fixed, operands, scalars)

    # Entries

    def _append(self, entry: TapeEntry) -> None:
        (self._segments[-1].entries if self._segments else self.entries).append(entry)

    def _activate(self, region: Region) -> None:
        if not region.allocation.was_active:
            self._append(Release(region.allocation))
        region.activate()

    def _overwrite(self, region: Region) -> None:
        region.deactivate()
        self._append(Overwrite(region))

    def _save(self, client: ComputeClient, view: BufferView) -> SavedArray:
        region = self.allocations.region(client, view)
        if region is None or view.memory.exported:
            return self.saver.save_shared(client, view)
        return (self._segments[-1] if self._segments else self.saver).save(region, view)

    def _output_region(
        self,
        client: ComputeClient,
        view: BufferView,
        name: str,
        location: Location | None,
        kernel: str | None,
    ) -> Region:
        """The region that is to be given a value with a gradient."""
        region = self.allocations.region(client, view)
        if region is None or view.memory.exported:
            raise refusals.written_elsewhere(name, view.memory.exported, location, kernel)
        return region


def _retyped(region: Region, dtype: DType) -> Region:
    if region.layout.dtype is dtype:
        return region
    if region.layout.dtype.itemsize != dtype.itemsize:
        raise refusals.reinterpreted(dtype, region.layout.dtype)
    return region.allocation.region(replace(region.layout, dtype=dtype))


def _is_copy_or_fill(node: Node) -> bool:
    """Whether it is one of `DeviceArray`'s own kernels, on plain numbers if it is the copy."""
    kernel, arrays = node.kernel, node.arrays
    if kernel.name == copying.copy_elements.name:
        if len(arrays) != 2 or arrays[0].shape != arrays[1].shape:
            return False
    elif kernel.name != copying.fill_elements.name:
        return False
    forall = kernel.definition and program_of(kernel.definition).forall
    return bool(forall and forall.location and forall.location.file == _COPYING_FILE)


_COPYING_FILE = copying.copy_elements.function.python.__code__.co_filename


class _OtherThreads(Watcher):
    """A tape sees one thread. This keeps the others from its values, or what they did is lost."""

    skips_launch_events = True

    def __init__(self, tape: Tape, client: ComputeClient) -> None:
        self.client, self._tape, self._taped = client, tape, threading.get_ident()

    def intercept(
        self,
        client: ComputeClient,
        kernel: LoadedKernel,
        cube_count: Dim3 | BufferView,
        arrays: Sequence[BufferView],
        scalars: Sequence[Any],
    ) -> bool:
        if threading.get_ident() != self._taped:
            for place, view in enumerate(arrays):
                (self.writing if place in kernel.written else self.reading)(view)
        return False

    def reading(self, view: BufferView) -> None:
        if threading.get_ident() != self._taped:
            region = self._tape.allocations.known_region(view)
            if region is not None and region.active_type() is not None:
                raise refusals.other_thread()

    def writing(self, view: BufferView) -> None:
        if threading.get_ident() != self._taped:
            self.reading(view)
            self._tape.writing(view)
