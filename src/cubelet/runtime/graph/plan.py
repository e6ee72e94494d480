"""What a server needs to repeat launches quickly: the guards, and where the operands are.

A plan is a list of steps. Each fetches one object, from an earlier step's or from a constant,
and tests it; it may also supply operands of the launches. If all pass, the launches run.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from cubelet import config
from cubelet.dtypes import DType
from cubelet.language.guards import MISSING, Read
from cubelet.runtime.arguments.launch_arg import USER_KINDS
from cubelet.runtime.contract.watchers import WATCHERS

if TYPE_CHECKING:
    from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel

Shortcut = Callable[..., bool]
"""Makes its launches and gives `True`, or does nothing and gives `False`."""


class Fetch(enum.IntEnum):
    ITSELF = 0
    ITEM = 1
    ATTRIBUTE = 2
    ENTRY = 3
    """Of a plain `dict`, or else `MISSING`."""
    POSITION = 4
    """An item of a tuple, whatever its class's `__getitem__` says."""
    DTYPE = 5
    """Of an `ndarray`."""


class Operand(NamedTuple):
    """One number of one launch: a `"count"` of cubes, an `"array"`'s address, or a `"scalar"`."""

    kind: str
    place: int
    launch: int = 0


class Length(NamedTuple):
    length: int


class Same(NamedTuple):
    """It is `value`, or else `accept` says that it will do."""

    value: Any
    accept: Callable[[Any], bool] | None = None


class Integer(NamedTuple):
    """It is in a range, and is added to any operand."""

    least: int
    greatest: int
    operand: Operand | None


class Real(NamedTuple):
    """It fits an `f32` or `f64` operand."""

    dtype: DType
    operand: Operand


class Layout(NamedTuple):
    """It has these extents and strides, and 32-bit offsets reach all of it.

    Numbers outside `range(cap)` count as one and the same. With no `cap`, all must be equal.
    """

    shape: Sequence[int]
    strides: Sequence[int]
    cap: int | None
    operands: Sequence[Operand | None]
    """Where each extent and then each stride goes."""


class NumpyArray(NamedTuple):
    """It has a layout, and its address is added to any operand."""

    layout: Layout
    itemsize: int
    alignment: int
    remainder: int
    """Of the address, divided by `alignment`."""
    written: bool
    operand: Operand | None


class View(NamedTuple):
    """It is an array operand, for a server whose arrays are more than host addresses."""

    operand: Operand


Test = Length | Same | Integer | Real | Layout | NumpyArray | View | None


class Step(NamedTuple):
    """`Layout` tests a tuple of extents, after a step that fetched the tuple of strides."""

    source: int | None
    """An earlier step's number, counted from 1. The shortcut's own arguments are 0."""
    constant: Any
    """What to fetch from if there is no `source`."""
    fetch: Fetch
    key: Any
    exact_type: type | None
    test: Test


class PlannedLaunch(NamedTuple):
    """A launch with its operands before any step has added to them."""

    kernel: LoadedKernel
    cube_count: Dim3
    addresses: Sequence[int]
    scalars: Sequence[Any]


@dataclass
class Plan:
    launches: list[PlannedLaunch] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    def step(self, source: int, fetch: Fetch, key: Any, cls: type | None, test: Test = None) -> int:
        self.steps.append(Step(source, None, fetch, key, cls, test))
        return len(self.steps)

    def constant(
        self, value: Any, test: Test = None, fetch: Fetch = Fetch.ITSELF, key: Any = None
    ) -> int:
        self.steps.append(Step(None, value, fetch, key, None, test))
        return len(self.steps)

    def guard_surroundings(self, client: ComputeClient) -> None:
        """Add a step for all that decides a launch, besides its arguments."""
        self.constant(WATCHERS, Length(0))
        self.constant(USER_KINDS, Length(len(USER_KINDS)))
        self._guard_entry(vars(client), "identity")
        if entries := config.default_device_entries():
            for entry in entries:
                self._guard_entry(*entry)
        else:
            device = config.default_device()
            self.constant(None, Same(MISSING, lambda _: config.default_device() == device))
        for kernel in dict.fromkeys(launch.kernel for launch in self.launches):
            self._guard_captures(kernel)

    def _guard_entry(self, holder: dict[Any, Any], key: Any) -> None:
        self.constant(holder, Same(holder.get(key, MISSING)), Fetch.ENTRY, key)

    def _guard_captures(self, kernel: LoadedKernel) -> None:
        captures = kernel.captures
        if captures is None:
            return

        def unchanged(_: Any) -> bool:
            return captures.unchanged()

        guards = captures.guards
        if any(
            g.read is Read.CALL or (g.read is Read.ATTRIBUTE and g.value is MISSING) for g in guards
        ):
            self.constant(None, Same(MISSING, unchanged))
            return
        for read, holder, key, value in guards:
            fetch = Fetch.ENTRY if read is Read.ENTRY else Fetch.ATTRIBUTE
            self.constant(holder, Same(value, unchanged), fetch, key)
