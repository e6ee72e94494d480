"""A function of arrays as the frameworks want an operator: shapes, values and gradients apart.

Arrays come in where they lie, read-only. The backward pass is given the arguments again, and so
keeps no tape between the two. It runs only those of the function's launches that it reads.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from cubelet.algorithms.memo import Memo
from cubelet.array import DeviceArray, Unevaluated, asarray
from cubelet.autodiff import refusals
from cubelet.autodiff.backward import Gradients
from cubelet.autodiff.dry_runs import Layout, NewAllocations, Outline, Placer, UntunedError, dry_run
from cubelet.autodiff.program import gradient_of, refuse_nesting, run_backward
from cubelet.autodiff.regions import phase_of
from cubelet.autodiff.structures import leaves, leaves_like
from cubelet.autodiff.tape import Tape
from cubelet.constructors import zeros
from cubelet.errors import GradientError
from cubelet.runtime import ComputeClient
from cubelet.runtime.contract.watchers import watching
from cubelet.runtime.memory.overlap import are_apart
from cubelet.runtime.memory.pool import Lease


class StaticArguments(NamedTuple):
    """The arguments that are no arrays. `bind(arrays)` gives all of them, as `(args, kwargs)`."""

    key: Hashable
    bind: Callable[[Sequence[Any]], tuple[Sequence[Any], dict[str, Any]]]


class Operator:
    def __init__(self, function: Callable[..., Any], backward: Callable[..., Any] | None) -> None:
        for given in (function, backward or function):
            if not callable(given):
                raise TypeError(f"expected a function, not a {type(given).__name__}")
        self.function, self.backward = function, backward
        self._outlines: Memo[Outline] = Memo(256)

    def outline(
        self, call: StaticArguments, client: ComputeClient, layouts: Sequence[Layout]
    ) -> Outline:
        key = call.key, client.identity, *layouts
        if (found := self._outlines.get(key)) is None:
            run = partial(self._results, call)
            found = self._outlines.put(key, dry_run(run, client, layouts))
        return found

    def _results(
        self, call: StaticArguments, arrays: Sequence[DeviceArray]
    ) -> tuple[list[DeviceArray], bool]:
        args, kwargs = call.bind(arrays)
        result = self.function(*args, **kwargs)
        is_tuple = isinstance(result, (tuple, list))
        parts = [asarray(x) if isinstance(x, Unevaluated) else x for x in _parts(result)]
        for part in parts or [result]:
            if not isinstance(part, DeviceArray):
                raise TypeError(
                    "an operator's function must give a DeviceArray or a tuple of them, not a "
                    f"{type(part).__name__}"
                )
            if part.client.identity is not arrays[0].client.identity:
                raise TypeError(
                    f"an operator's function is given arrays on {arrays[0].device}, but gives one "
                    f"on {part.device}. Make it with cb.empty_like, or with device=x.device"
                )
        return parts, is_tuple

    def _outline_of(self, call: StaticArguments, arrays: Sequence[DeviceArray]) -> Outline:
        layouts = [Layout.of(x) for x in arrays]
        try:
            return self.outline(call, arrays[0].client, layouts)
        except UntunedError:  # There are values here to tune it on.
            self._results(call, [x.astype(x.dtype) for x in arrays])
            return self.outline(call, arrays[0].client, layouts)

    def values(
        self, call: StaticArguments, arrays: Sequence[DeviceArray], into: Sequence[DeviceArray] = ()
    ) -> tuple[list[DeviceArray], Outline]:
        """The results: `into`, if that is given, or else new arrays that nothing else uses."""
        outline = self._outline_of(call, arrays)
        given = [
            x.astype(x.dtype) if k in outline.written else _read_only(x)
            for k, x in enumerate(arrays)
        ]
        with watching(Placer(outline, into)) if into else nullcontext():
            results = self._results(call, given)[0]
        expected = [(x.dtype, x.shape) for x in outline.results]
        if (found := [(x.dtype, x.shape) for x in results]) != expected:
            self._outlines.clear()
            raise GradientError(
                f"This operator's function gives {found}, but gave {expected} for the same "
                "arguments.\nPass all that decides its results' shapes as arguments.",
                refusals.callers_line(),
            )
        placed = list(into) or [
            x if source is not None and _is_ours(x, layout) else layout.allocate(x.client)
            for x, source, layout in zip(results, outline.sources, outline.results, strict=True)
        ]
        _deliver(results, placed)
        return placed, outline

    def gradients(
        self,
        call: StaticArguments,
        arrays: Sequence[DeviceArray],
        results: Sequence[DeviceArray],
        cotangents: Sequence[DeviceArray | None],
        wanted: Sequence[int],
        into: Sequence[DeviceArray] = (),
    ) -> list[DeviceArray]:
        """Those of the arrays at the places `wanted`. Only a hand-written one reads `results`."""
        refuse_nesting()
        outline = self._outline_of(call, arrays)
        if self.backward is not None:
            found = self._by_hand(call, arrays, results, cotangents, wanted, outline.is_tuple)
        else:
            found = self._by_tape(call, arrays, cotangents, wanted, outline, into)
        _deliver(found, into or found)
        return list(into) or found

    def _by_tape(
        self,
        call: StaticArguments,
        arrays: Sequence[DeviceArray],
        cotangents: Sequence[DeviceArray | None],
        wanted: Sequence[int],
        outline: Outline,
        into: Sequence[DeviceArray],
    ) -> list[DeviceArray]:
        # A derivative is chosen by its grid, so one that a kernel computes cannot wait.
        tape, gradients = Tape(defers=outline.has_fixed_grids), Gradients()
        given = [
            # The elements of a broadcast array would share one gradient.
            x.astype(x.dtype)
            if k in outline.written or (k in wanted and not are_apart([x._view], [(0, 0)]))
            else _read_only(x)
            for k, x in enumerate(arrays)
        ]
        for x in given:
            tape.allocations.adopt(x.client, x._view.memory)
        inputs = [tape.differentiate(given[k]) for k in wanted]
        for region, target in zip(inputs, into, strict=False):
            memory, is_aligned = target._view.memory, not region.allocation.phase
            is_alike = Layout.of(target) == (target.dtype, target.shape, region.layout.strides)
            if is_alike and is_aligned and not (target.dtype.is_half or phase_of(memory)):
                gradients.place(region, memory)
        with tape.recording():
            results = self._results(call, given)[0]
        pairs = zip(map(tape.active_region, results), cotangents, strict=True)
        seeds = [(region, c) for region, c in pairs if region is not None and c is not None]
        run_backward(tape, seeds, gradients, keep=False)
        return [gradient_of(region, gradients) for region in inputs]

    def _by_hand(
        self,
        call: StaticArguments,
        arrays: Sequence[DeviceArray],
        results: Sequence[DeviceArray],
        cotangents: Sequence[DeviceArray | None],
        wanted: Sequence[int],
        is_tuple: bool,
    ) -> list[DeviceArray]:
        assert self.backward is not None
        given, results = [_read_only(x) for x in arrays], [_read_only(x) for x in results]
        seeds = [
            zeros(x.shape, x.dtype, device=x.client) if c is None else _read_only(c)
            for x, c in zip(results, cotangents, strict=True)
        ]
        args, kwargs = call.bind(given)
        every = (*args, *kwargs.values())
        rest = (tuple(results), tuple(seeds)) if is_tuple else (results[0], seeds[0])
        with watching(made := NewAllocations()):
            found = _parts(self.backward(every, *rest))
        if len(found) == len(every):
            pairs = zip(leaves(every), leaves_like(every, found, "backward's result"), strict=True)
            by_array = {id(x): gradient for x, gradient in pairs}
            found = [by_array[id(x)] for x in given]
        elif len(found) != len(given):
            raise TypeError(
                f"backward must give a gradient or None for each of the {len(every)} arguments, "
                f"but gives {len(found)}"
            )
        chosen = []
        for k in wanted:
            x, gradient = arrays[k], found[k]
            gradient = zeros(x.shape, x.dtype, device=x.client) if gradient is None else gradient
            gradient = asarray(gradient, x.dtype, device=x.client)
            if gradient.shape != x.shape:
                raise ValueError(
                    f"backward gives a gradient of shape {gradient.shape} for an argument of shape "
                    f"{x.shape}"
                )
            chosen.append(gradient.copy() if made.take(gradient) is None else gradient)
        return chosen


def _parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def _read_only(array: DeviceArray) -> DeviceArray:
    return array._with(replace(array._view, writable=False))


def _is_ours(array: DeviceArray, layout: Layout) -> bool:
    view = array._view
    return type(view.memory.owner) is Lease and not view.offset and view.strides == layout.strides


def _deliver(arrays: Sequence[DeviceArray], targets: Sequence[DeviceArray]) -> None:
    """Copy each array that is not in its target already. It may lie in another's."""
    pairs = [pair for pair in zip(arrays, targets, strict=True) if not _coincide(*pair)]
    taken = {target._view.memory for target in targets}
    for array, target in [(x.copy() if x._view.memory in taken else x, t) for x, t in pairs]:
        target[...] = array


def _coincide(a: DeviceArray, b: DeviceArray) -> bool:
    one, other = a._view, b._view
    steps = zip(one.shape, one.strides, other.strides, strict=True)
    is_alike = one.dtype is other.dtype and all(n < 2 or s == t for n, s, t in steps)
    return one.memory is other.memory and one.offset == other.offset and is_alike
