"""Plan the repeat of a kernel call, for any arguments that would pick the same specialisation.

Each kind of argument here mirrors its `register`, but needs to cover only the common cases: a value
that fails a step goes the long way, which also raises the errors.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from cubelet.dtypes import AddressType, DType, isize, usize
from cubelet.language.guards import MISSING
from cubelet.runtime.arguments import kinds
from cubelet.runtime.arguments.array import LONGEST_FIXED_EXTENT, ArrayArg, ArrayForm
from cubelet.runtime.arguments.interop import ResidentArray
from cubelet.runtime.arguments.launch_arg import KernelLauncher
from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.graph.plan import (
    Fetch,
    Integer,
    Layout,
    Length,
    NumpyArray,
    Operand,
    Plan,
    PlannedLaunch,
    Real,
    Same,
    Shortcut,
    View,
)
from cubelet.runtime.graph.python_shortcut import python_shortcut

_LIMIT = AddressType.U32.limit
_WORD = AddressType.U64.limit
_IMMUTABLE = (int, float, str, bytes, type(None), type, DType, np.dtype, np.number, enum.Enum)


class _Unplanned(Exception):
    """An argument has no steps that stand for it."""


def plan_call(
    kernel: LoadedKernel,
    launcher: KernelLauncher,
    registered: Mapping[str, Any],
    defaults: Mapping[str, Any],
    call: tuple[Any, tuple[int, ...], tuple[Any, ...], dict[str, Any]],
) -> Shortcut | None:
    """A shortcut that takes the four things in `call`, as they were for the launch just made.

    They are what is compiled in of the grid; the cube count and any `forall` extents; and the
    positional and keyword arguments. `registered` has each parameter's compilation argument.
    """
    form, numbers, args, kwargs = call
    client = launcher.client()
    if client.runtime.require_array_lengths():
        return None
    planner = _Planner(client, kernel, launcher)
    plan = planner.plan
    plan.step(0, Fetch.POSITION, 0, tuple, Same(form, form.__eq__))
    positional = plan.step(0, Fetch.POSITION, 2, tuple, Length(len(args)))
    keywords = plan.step(0, Fetch.POSITION, 3, dict, Length(len(kwargs)))
    try:
        for place, (name, argument) in enumerate(registered.items()):
            if place < len(args):
                planner.add(argument, args[place], positional, Fetch.POSITION, place)
            elif name in kwargs:
                planner.add(argument, kwargs[name], keywords, Fetch.ITEM, name)
            else:
                planner.add(
                    argument, defaults[name], plan.constant(defaults[name]), Fetch.ITSELF, None
                )
    except _Unplanned:
        return None
    grid = plan.step(0, Fetch.POSITION, 1, tuple)
    for axis, most in enumerate(client.runtime.max_cube_count()):
        plan.step(
            grid, Fetch.POSITION, axis, int, Integer(1, min(most, _LIMIT), Operand("count", axis))
        )
    for place in range(3, len(numbers)):
        plan.step(grid, Fetch.POSITION, place, int, Integer(1, _LIMIT, planner.next_scalar()))
    plan.guard_surroundings(client)
    shortcut = client.server.shortcut(plan)
    if shortcut is None or client.properties.uses_host_memory:
        return shortcut
    # Python is slow to decline, so shortcuts that miss even their own call must not pile up.
    return shortcut if python_shortcut(plan, lambda *_: None)(*call) else None


class _Planner:
    def __init__(
        self, client: ComputeClient, kernel: LoadedKernel, launcher: KernelLauncher
    ) -> None:
        self.client, self.kernel, self.views = client, kernel, launcher.arrays
        self.arrays = self.scalars = 0
        addresses, scalars = [0] * len(self.views), [0] * (len(kernel.arguments) - len(self.views))
        self.plan = Plan([PlannedLaunch(kernel, (0, 0, 0), addresses, scalars)])

    def next_scalar(self) -> Operand:
        self.scalars += 1
        return Operand("scalar", self.scalars - 1)

    def add(self, registered: Any, value: Any, source: int, fetch: Fetch, key: Any) -> None:
        kind, compiled_in = registered

        def step(test: Any = None) -> int:
            return self.plan.step(source, fetch, key, type(value), test)

        match kind:
            case kinds.NoneArg():
                step()
            case kinds.OptionalArg():
                self.add(compiled_in, value, source, fetch, key)
            case kinds.ComptimeArg():
                known = value if self._is_constant(value) else MISSING
                step(
                    Same(
                        known, lambda new: bool(kind.register(new, KernelLauncher()) == compiled_in)
                    )
                )
            case kinds.ScalarArg() if isinstance(value, (int, float, np.number)):
                step(self._scalar(kind.dtype))
            case kinds.TupleArg() | kinds.VectorArg():
                whole = step(Length(len(value)))
                for place, part in enumerate(compiled_in):
                    self.add(part, value[place], whole, Fetch.ITEM, place)
            case kinds.StructArg():
                whole = step()
                for (name, _), part in zip(kind.fields, compiled_in, strict=True):
                    self.add(part, getattr(value, name), whole, Fetch.ATTRIBUTE, name)
            case ArrayArg() if type(value) in (np.ndarray, np.memmap):
                array = step(self._numpy_array(compiled_in, value.itemsize))
                same_dtype = Same(value.dtype, value.dtype.__eq__)
                self.plan.step(array, Fetch.DTYPE, None, None, same_dtype)
            case ArrayArg() if isinstance(value, ResidentArray):
                self._resident_array(compiled_in, step())
            case _:
                raise _Unplanned

    def _scalar(self, declared: DType | None) -> Integer | Real:
        dtype = self.kernel.arguments[len(self.views) + self.scalars].dtype
        if dtype.is_half:
            raise _Unplanned
        if dtype.is_float:
            return Real(dtype, self.next_scalar())
        limit = _LIMIT if declared is isize or declared is usize else _WORD
        return Integer(max(dtype.min, -limit), min(dtype.max, limit), self.next_scalar())

    def _layout(self, form: ArrayForm) -> Layout:
        """`specialise` tells apart no numbers above `LONGEST_FIXED_EXTENT`, nor negative ones."""
        view = self.views[self.arrays]
        fixed: Sequence[int | None] = form.shape + form.strides
        operands = [self.next_scalar() if number is None else None for number in fixed]
        return Layout(view.shape, view.strides, LONGEST_FIXED_EXTENT + 1, operands)

    def _next_array(self) -> tuple[bool, Operand]:
        self.arrays += 1
        return self.arrays - 1 in self.kernel.written, Operand("array", self.arrays - 1)

    def _numpy_array(self, form: ArrayForm, itemsize: int) -> NumpyArray:
        return NumpyArray(self._layout(form), itemsize, itemsize, 0, *self._next_array())

    def _resident_array(self, form: ArrayForm, array: int) -> None:
        def attribute(source: int, name: str, cls: type | None = None, test: Any = None) -> int:
            return self.plan.step(source, Fetch.ATTRIBUTE, name, cls, test)

        layout = self._layout(form)
        written, operand = self._next_array()
        attribute(array, "client", None, Same(self.client))
        properties = self.client.properties
        whole = None if properties.uses_host_memory else View(operand)
        view = attribute(array, "_view", None, whole)
        attribute(view, "dtype", None, Same(form.dtype))
        if written:
            attribute(view, "writable", None, Same(True))
            attribute(attribute(view, "memory"), "on_write", None, Same(None))
        attribute(view, "strides", tuple)
        attribute(view, "shape", tuple, layout)
        if properties.uses_host_memory:
            attribute(view, "offset", None, Integer(-_WORD, _WORD, operand))
            attribute(attribute(view, "memory"), "handle", None, Integer(0, _WORD, operand))
        if properties.max_buffer_size is not None:
            fits = Integer(0, properties.max_buffer_size, None)
            attribute(attribute(view, "memory"), "size", int, fits)

    def _is_constant(self, value: Any) -> bool:
        """Whether this very object will be the same compile-time value while the captures hold."""
        if isinstance(value, tuple):
            return all(map(self._is_constant, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = (getattr(value, part.name) for part in dataclasses.fields(value))
            return value.__dataclass_params__.frozen and all(map(self._is_constant, parts))  # type: ignore[attr-defined]
        if isinstance(value, FunctionType):
            # The kernel may have been expanded from an equal closure, whose cells are others.
            captures = self.kernel.captures
            guarded = {id(guard.holder) for guard in captures.guards} if captures else set()
            return guarded.issuperset(map(id, value.__closure__ or ()))
        return isinstance(value, _IMMUTABLE)
