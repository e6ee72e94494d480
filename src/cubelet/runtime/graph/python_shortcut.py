"""Turn the plan of one call into a Python function that ends in `ComputeServer.launch`.

The server gets what the client would give it, except that an `f32` is still to be rounded. Only
integers and plain names are written into the source; every other value is passed in.
"""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from cubelet.dtypes import AddressType, f64
from cubelet.language.guards import MISSING
from cubelet.runtime.graph.plan import (
    Fetch,
    Integer,
    Layout,
    Length,
    Operand,
    Plan,
    Real,
    Same,
    Shortcut,
    Step,
    View,
)

_LIMIT = AddressType.U32.limit
# The long way raises any error of a step again, in better words.
_TEMPLATE = """
def bind({constants}):
    def shortcut(*v0):
        try:
            {steps}
        except Exception:
            return False
        {launch}
        return True
    return shortcut
"""


def python_shortcut(plan: Plan, launch: Callable[..., None]) -> Shortcut:
    ((kernel, _, addresses, scalars),) = plan.launches
    writer = _Writer()
    for number, step in enumerate(plan.steps, 1):
        writer.step(number, step)
    counts = writer.operands_of("count", 3)
    writer.require(f"{' * '.join(counts)} <= {kernel.max_cubes:d}")
    groups = (
        counts,
        writer.operands_of("array", len(addresses)),
        writer.operands_of("scalar", len(scalars)),
    )
    operands = ", ".join(map(_tuple, groups))
    source = _TEMPLATE.format(
        launch=f"{writer.constant(launch)}({writer.constant(kernel.module)}, {operands})",
        steps="\n            ".join(writer.lines),
        constants=", ".join(f"c{place}" for place in range(len(writer.constants))),
    )
    return _compile(source)(*writer.constants)


@lru_cache(maxsize=256)
def _compile(source: str) -> Callable[..., Shortcut]:
    namespace: dict[str, Callable[..., Shortcut]] = {}
    exec(compile(source, "<cubelet shortcut>", "exec"), namespace)
    return namespace["bind"]


def _tuple(items: list[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items) + ")"


class _Writer:
    """Step `n` leaves its object in `v{n}`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self._operands: dict[Operand | None, str] = {}

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return False")

    def operands_of(self, kind: str, count: int) -> list[str]:
        return [self._operands[Operand(kind, place)] for place in range(count)]

    def step(self, number: int, step: Step) -> None:
        name = f"v{number}"
        self.lines.append(f"{name} = {self._fetch(step)}")
        if step.exact_type is not None:
            self.require(f"type({name}) is {self.constant(step.exact_type)}")
        match step.test:
            case None:
                pass
            case Length(length):
                self.require(f"len({name}) == {length:d}")
            case Same(value, accept):
                otherwise = f" or {self.constant(accept)}({name}) is True" if accept else ""
                self.require(f"{name} is {self.constant(value)}{otherwise}")
            case Integer(least, greatest, operand):
                if step.exact_type not in (int, bool):
                    self.lines.append(f"{name} = int({name})")
                self.require(f"{least:d} <= {name} <= {greatest:d}")
                self._operands[operand] = name
            case Real(dtype, operand):
                if step.exact_type is not float:
                    self.lines.append(f"{name} = float({name})")
                if dtype is not f64:
                    largest, infinity = self.constant(dtype.max), self.constant(math.inf)
                    self.require(f"not {largest} < abs({name}) < {infinity}")
                self._operands[operand] = name
            case View(operand):
                self._operands[operand] = name
            case Layout():
                self._layout(step.test, name, f"v{number - 1}")
            case _:
                raise AssertionError(f"only host arrays need {step.test}")

    def _fetch(self, step: Step) -> str:
        holder = self.constant(step.constant) if step.source is None else f"v{step.source}"
        key = step.key
        match step.fetch:
            case Fetch.ITSELF:
                return holder
            case Fetch.ITEM | Fetch.POSITION:
                return f"{holder}[{key if type(key) is int else self.constant(key)}]"
            case Fetch.ENTRY:
                return f"{holder}.get({self.constant(key)}, {self.constant(MISSING)})"
            case Fetch.ATTRIBUTE:
                if key.isascii() and key.isidentifier() and not keyword.iskeyword(key):
                    return f"{holder}.{key}"
                return f"getattr({holder}, {self.constant(key)})"
        raise AssertionError(f"only host arrays need {step.fetch!r}")

    def _layout(self, layout: Layout, shape: str, strides: str) -> None:
        rank, cap = len(layout.shape), layout.cap
        assert cap is not None
        extents = [f"{shape}_{axis}" for axis in range(rank)]
        steps = [f"{strides}_{axis}" for axis in range(rank)]
        self.lines += [f"{_tuple(extents)} = {shape}", f"{_tuple(steps)} = {strides}"]
        for name, was in zip(extents + steps, (*layout.shape, *layout.strides), strict=True):
            other = f"{cap:d} <= {name} <= {_LIMIT} or {-_LIMIT} <= {name} < 0"
            self.require(f"{name} == {was:d}" if 0 <= was < cap else other)
        self._operands.update(zip(layout.operands, extents + steps, strict=True))
        if rank > 1 or (rank and layout.strides[0] != 1):
            axes = zip(extents, steps, layout.shape, strict=True)
            gaps = [f"({extent} - 1) * abs({step})" for extent, step, was in axes if was]
            self.require(f"{' * '.join(extents)} <= {_LIMIT}")
            self.require(f"{' + '.join(['1', *gaps])} <= {_LIMIT}")
