"""The built-ins that look into objects. Each answers for the object that Python would have."""

from __future__ import annotations

import builtins
import dataclasses
from typing import Any

import numpy as np

from cubelet.errors import KernelCompileError
from cubelet.frontend.calls import call
from cubelet.frontend.frame import Flow
from cubelet.frontend.operators import attribute, own_attributes
from cubelet.frontend.substitutes import on_run_time, replaces
from cubelet.frontend.values import StandIn
from cubelet.language.array import Array
from cubelet.language.complex_numbers import Complex
from cubelet.language.guards import MISSING
from cubelet.language.operands import Operand
from cubelet.language.reach import slot_names
from cubelet.language.scalar import Scalar, StartingFloat, StartingInt
from cubelet.language.shaped import Shaped
from cubelet.language.structs import struct_values

_NUMBER_CLASSES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def _python_class(value: Any) -> type:
    """The class of the object that `value` stands for."""
    if isinstance(value, (Scalar, Complex)):
        return _NUMBER_CLASSES[value.dtype.kind]
    if isinstance(value, (StartingInt, StartingFloat)):
        return int if isinstance(value, int) else float
    if isinstance(value, Shaped):
        return np.ndarray
    cls: type = getattr(type(value), "stands_for", type(value))
    return cls


@replaces(isinstance)
def _isinstance(flow: Flow, value: Any, classes: Any) -> bool:
    if isinstance(value, (Scalar, Complex)) and issubclass(value.dtype.type, classes):
        return True
    if isinstance(value, Shaped) and issubclass(Array, classes):
        return True
    if issubclass(_python_class(value), classes):
        return True
    return not hasattr(type(value), "stands_for") and isinstance(value, classes)


@replaces(type)
def _type(flow: Flow, value: Any) -> Any:
    return value.dtype if isinstance(value, (Scalar, Complex)) else _python_class(value)


@replaces(getattr)
def _getattr(flow: Flow, owner: Any, name: str, *default: Any) -> Any:
    if default and not _hasattr(flow, owner, name):
        return default[0]
    return attribute(flow, owner, name)


@replaces(hasattr)
def _hasattr(flow: Flow, owner: Any, name: str) -> bool:
    if isinstance(owner, (Operand, StandIn)):
        return name in own_attributes(owner) or hasattr(_python_class(owner), name)
    if hasattr(type(owner), name) and name not in slot_names(type(owner)):
        flow.captures.look_up(type(owner), name)
        return True
    return flow.captures.attribute(owner, name, MISSING) is not MISSING


@replaces(dataclasses.replace)
def _replace(flow: Flow, struct: Any, /, **changes: Any) -> Any:
    names = [f.name for f in dataclasses.fields(struct) if f.init and f.name not in changes]
    kept = {name: flow.captures.attribute(struct, name) for name in names}
    return call(flow, type(struct), (), kept | changes)


@on_run_time(dataclasses.astuple)
def _astuple(flow: Flow, struct: Any) -> Any:
    fields = struct_values(struct)
    return tuple(_astuple(flow, f) if dataclasses.is_dataclass(f) else f for f in fields)


def _refuse(name: str, advice: str) -> None:
    @replaces(getattr(builtins, name))
    def refuse(flow: Flow, *args: Any, **kwargs: Any) -> Any:
        raise KernelCompileError(f"`{name}` is not supported in a kernel.\n{advice}")


for _name in ("eval", "exec", "locals", "globals", "vars", "dir", "id", "open", "input"):
    _refuse(_name, "Call it outside the kernel, and pass the result in.")
for _name in ("setattr", "delattr"):
    _refuse(_name, "Build a new struct with dataclasses.replace.")
for _name in ("iter", "next"):
    _refuse(_name, "Use a `for` loop, or index a tuple.")
_refuse("super", "Name the base class, as in Base.method(self).")
_refuse("breakpoint", 'Use `print`, and the "sim" device.')
