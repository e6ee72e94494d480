"""One taped call of a user's function: arguments in, and values and gradients back in kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cubelet.array import DeviceArray, Unevaluated, asarray
from cubelet.autodiff import refusals, rules  # noqa: F401 - they enter themselves in `RULES`
from cubelet.autodiff.backward import Gradients, pull_all
from cubelet.autodiff.regions import Region
from cubelet.autodiff.structures import leaves, leaves_like, map_leaves, with_leaves
from cubelet.autodiff.tape import Tape
from cubelet.constructors import zeros
from cubelet.dtypes import DType, f32, f64
from cubelet.runtime import ComputeClient
from cubelet.runtime.arguments.interop import has_host_values, import_array, is_array
from cubelet.runtime.contract import registry
from cubelet.runtime.contract.watchers import launch_watchers

Converter = Callable[[DeviceArray], Any]
"""Gives a `DeviceArray` that nothing else uses as another kind of array."""


class _Input(NamedTuple):
    region: Region
    in_kind: Converter


class _Output(NamedTuple):
    shape: tuple[int, ...]
    region: Region | None


def refuse_nesting() -> None:
    for watcher in launch_watchers():
        if watcher.defers:
            raise refusals.captured()
        if isinstance(watcher, Tape):
            raise refusals.nested()


def run_backward(
    tape: Tape, seeds: Iterable[tuple[Region, Any]], gradients: Gradients, *, keep: bool
) -> None:
    """Start each region's gradient from a cotangent, and pull them all back through the tape."""
    with refusals.pointing_to_checkpoints():
        for client in tape.clients:
            client.sync()  # Adjoints check no bounds, so a fault must come first.
        for region, cotangent in seeds:
            gradient = gradients[region]
            gradient += cotangent
        pull_all(tape.entries, gradients, keep=keep)


class Recording:
    """Calls `function` under a new tape, on which the arguments at `places` are inputs."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        places: Sequence[int],
    ) -> None:
        refuse_nesting()
        self._tape = Tape()
        self._inputs: list[_Input] = []
        chosen = tuple([args[place] for place in places])
        self._structure = map_leaves(lambda _: True, chosen)
        resident = (x for x in leaves([chosen, args]) if isinstance(x, DeviceArray))
        self._client = next((x.client for x in resident), None) or registry.client(None)
        given = list(args)
        for place in places:
            given[place] = map_leaves(lambda x: self._input(x, place), args[place])  # noqa: B023
        with refusals.pointing_to_checkpoints(), self._tape.recording():
            self.result = map_leaves(_evaluated, function(*given, **kwargs))
        self.value = map_leaves(self._in_kind, self.result)

    def _input(self, value: Any, place: int) -> DeviceArray:
        in_kind: Converter
        if isinstance(value, float) and not isinstance(value, np.generic):
            # Every unit that reads it adds to its gradient, which takes atomics.
            target = self._client.target
            dtype = f64 if target.has_f64 and target.atomic_bits >= 64 else f32
            array, in_kind = asarray(value, dtype, device=self._client).copy(), _as_python
        elif is_array(value) or has_host_values(value) or isinstance(value, np.generic):
            client, view, convert = import_array(value, copy_misaligned=True)
            _require_float(view.dtype, place)
            array = source = DeviceArray(client, view)
            if client.properties.uses_host_memory and not isinstance(value, DeviceArray):
                array = source.to(self._client)
            array = source.astype(view.dtype) if array is source else array
            in_kind = _Into(client, convert, isinstance(value, np.generic))
        else:
            raise TypeError(
                f"argument {place} holds a {type(value).__name__}, but only floats and arrays of "
                "them have gradients. Pass it as a float, or in an argument that argnums leaves out"
            )
        self._inputs.append(_Input(self._tape.differentiate(array), in_kind))
        return array

    def _in_kind(self, value: Any) -> Any:
        if not isinstance(value, DeviceArray):
            return value
        kinds = [x.in_kind for x in self._inputs if isinstance(x.in_kind, _Into)]
        if not kinds:
            return _as_python(value)
        # The function may keep this array, and write to it in its next call.
        return replace(kinds[0], as_scalar=True)(value.astype(value.dtype))

    def gradient_of(self, loss: Any) -> tuple[Any, ...]:
        """The gradients of one number. This uses the tape up."""
        is_number = isinstance(loss, float) or (is_array(loss) or isinstance(loss, np.generic))
        view = import_array(loss).view if is_number else None
        if view is None or not view.dtype.is_float or any(n != 1 for n in view.shape):
            found = f"a {type(loss).__name__}" if view is None else f"{view.dtype}{[*view.shape]}"
            raise TypeError(
                f"a gradient is of one float, but the function gives {found}. Reduce the result, "
                "as with cb.sum, or use cb.vjp"
            )
        region = self._tape.active_region(loss)
        self._tape.saver.forget()
        return self._pull([] if region is None else [(region, 1.0)], keep=False)

    def pullback(self) -> Callable[[Any], tuple[Any, ...]]:
        structure = map_leaves(lambda _: True, self.result)
        outputs = [
            _Output(tuple(np.shape(x)), self._tape.active_region(x)) for x in leaves(self.result)
        ]
        self.result = self.value = None
        with refusals.pointing_to_checkpoints():
            self._tape.saver.detach()
        self._tape.saver.forget()

        def pullback(cotangent: Any) -> tuple[Any, ...]:
            refuse_nesting()
            parts = zip(outputs, leaves_like(structure, cotangent, "the cotangent"), strict=True)
            seeds = [(o.region, _seed(o, c)) for o, c in parts if o.region and c is not None]
            return self._pull(seeds, keep=True)

        return pullback

    def _pull(self, seeds: Sequence[tuple[Region, Any]], keep: bool) -> tuple[Any, ...]:
        gradients = Gradients()
        run_backward(self._tape, seeds, gradients, keep=keep)
        found = [x.in_kind(gradient_of(x.region, gradients)) for x in self._inputs]
        return with_leaves(self._structure, found)  # type: ignore[no-any-return]


def gradient_of(region: Region, gradients: Gradients) -> DeviceArray:
    """An input's gradient, in the input's type."""
    layout = region.layout
    if 0 in layout.shape:
        return zeros(layout.shape, layout.dtype, device=region.allocation.client)
    return gradients[region].astype(layout.dtype, copy=False)


def _seed(output: _Output, cotangent: Any) -> DeviceArray:
    assert output.region is not None
    client, dtype = output.region.allocation.client, output.region.layout.dtype
    array = asarray(cotangent, f32 if dtype.is_half else dtype, device=client)
    if array.shape != output.shape:
        raise ValueError(f"a cotangent has shape {array.shape}, but its result has {output.shape}")
    return array


def _evaluated(value: Any) -> Any:
    return asarray(value) if isinstance(value, Unevaluated) else value


def _require_float(dtype: DType, place: int) -> None:
    if not dtype.is_float:
        raise TypeError(
            f"argument {place} holds an array of {dtype}, but only real floats have gradients. "
            "Convert it, or pass it in an argument that argnums leaves out"
        )


def _as_python(array: DeviceArray) -> Any:
    return array.numpy() if array.ndim else array.item()


@dataclass(frozen=True)
class _Into:
    """The converter for an argument that was an array on `client`."""

    client: ComputeClient
    convert: Callable[[Any], Any]
    as_scalar: bool
    """A 0-d NumPy array becomes a NumPy scalar."""

    def __call__(self, array: DeviceArray) -> Any:
        result = self.convert(array.to(self.client))
        return result[()] if self.as_scalar and isinstance(result, np.ndarray) else result
