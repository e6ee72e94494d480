"""`is`, on the front end's stand-ins for Python's objects."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.frontend.frame import Flow
from cubelet.frontend.values import identity_of, is_static
from cubelet.ir import Space
from cubelet.language.annotations import names_dtype
from cubelet.language.array import Array
from cubelet.language.scalar import is_numeric
from cubelet.language.shaped import Shaped
from cubelet.language.small import SmallArray
from cubelet.language.structs import is_struct_type

_ADVICE = "Keep a flag or an index that says which it is, and compare that."


def is_same_object(flow: Flow, a: Any, b: Any) -> Any:
    if is_numeric(a) and is_numeric(b) and not is_static((a, b)):
        raise KernelCompileError("`is` cannot compare numbers in a kernel.\nUse `==`.")
    if a is b:
        return True
    if isinstance(a, DType) != isinstance(b, DType) and names_dtype(a) and names_dtype(b):
        return bool(np.dtype(a) == np.dtype(b))  # One stands for NumPy's dtype, and for its type.
    if isinstance(a, Shaped) and isinstance(b, Shaped) and (_is_chosen(a) or _is_chosen(b)):
        _warn(flow, "This was chosen at run time, and `is` cannot tell which it was.")
    if not (_is_rebuilt(a) and _is_rebuilt(b)):
        return False
    identities, first, second = flow.expansion.identities, identity_of(a), identity_of(b)
    are_arguments = [id(value) in identities.arguments for value in (a, b)]
    if type(a) is not type(b):
        if _is_table(a) or _is_table(b):
            _warn(flow, "This was chosen at run time, and `is` cannot tell which it was.")
    elif isinstance(a, Array) and a.buffer is not b.buffer:
        if (are_arguments[0] or first.is_copy) and (are_arguments[1] or second.is_copy):
            _assume_apart(flow, a, b)
    elif first.is_copy or second.is_copy:
        is_known = first.number is not None and second.number is not None
        if not is_known or identities.are_in_doubt:
            _warn(flow, "This was chosen at run time, and `is` cannot tell which it was.")
        return is_known and first.number == second.number
    elif not isinstance(a, Array) and any(are_arguments):
        is_shared = all(
            known or is_static(v) for known, v in zip(are_arguments, (a, b), strict=True)
        )
        if is_shared:
            _warn(flow, "A kernel gets a copy of this argument, so `is` is always false.")
    return False


def _is_rebuilt(value: Any) -> bool:
    return isinstance(value, (Array, list)) or is_struct_type(type(value))


def _is_chosen(value: Any) -> bool:
    return isinstance(value, SmallArray) and bool(value.cells.storage.sources)


def _is_table(value: Any) -> bool:
    return isinstance(value, Array) and value.buffer.space is Space.CONSTANT


def _assume_apart(flow: Flow, a: Array, b: Array) -> None:
    """Two arguments are two objects if they share no memory, and each launch tests that."""
    program = flow.builder.program
    arguments = program.arguments
    if a.buffer in arguments and b.buffer in arguments and (a.dtype, a.ndim) == (b.dtype, b.ndim):
        first, second = sorted(arguments.index(view.buffer) for view in (a, b))
        if flow.expansion.arrays_may_overlap:
            _warn(flow, "These arguments may be one array, but `is` takes them for two.")
        else:
            program.apart |= {(first, second)}


def _warn(flow: Flow, problem: str) -> None:
    # In `__eq__`, `is` only saves comparing the fields.
    if not (flow.calls and getattr(flow.calls[-1], "name", None) == "__eq__"):
        flow.expansion.warn(f"{problem}\n{_ADVICE}")
