"""What names a tuning problem, in a form that is the same in every process."""

from __future__ import annotations

import dataclasses
import dis
import enum
import hashlib
import json
import math
import operator
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from cubelet.dtypes import DType
from cubelet.frontend import Function
from cubelet.kernel import Kernel
from cubelet.language.guards import Guard, Read
from cubelet.language.libraries import codes_within, is_users, package_of
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.source_kernel import SourceKernel

_CONSTANTS = (int, float, str, type(None), np.generic, DType, enum.Enum)


def bucket(size: int) -> int:
    """The least power of two that is at least `size`, so that similar sizes share a tuning key.

    Parameters
    ----------
    size : int

    Raises
    ------
    ValueError
        If `size` is negative.

    Examples
    --------
    >>> [cb.bucket(n) for n in (0, 64, 65, 1000)]
    [1, 64, 128, 1024]
    """
    if type(size) is not int:
        size = operator.index(size)
    if size > 0:
        return 1 << (size - 1).bit_length()
    if size < 0:
        raise ValueError(f"a size cannot be negative: {size}")
    return 1


def canonical(plain: Any) -> str:
    return json.dumps(plain, sort_keys=True)


def digest(plain: Any) -> str:
    return hashlib.sha256(canonical(plain).encode()).hexdigest()[:32]


def to_plain(value: Any) -> Any:
    """`value` in JSON's types, to be compared and read but never turned back."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__qualname__}.{value.name}"
    if isinstance(value, np.generic):
        return to_plain(value.item())
    if isinstance(value, (int, str, type(None))):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if isinstance(value, (tuple, list)):
        return [to_plain(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(to_plain, value), key=canonical)
    if isinstance(value, Mapping):
        return {str(to_plain(name)): to_plain(item) for name, item in value.items()}
    if isinstance(value, ComputeClient):
        return value.device
    if isinstance(value, (Kernel, Function, FunctionType, SourceKernel)):
        name = value.name if isinstance(value, SourceKernel) else _python(value).__qualname__
        return f"{name} #{CodeDigest(value).digest[:8]}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
        return {type(value).__qualname__: to_plain(fields)}
    return repr(value)


def is_stable(plain: Any) -> bool:
    """Whether it means the same in another process, as a `repr` with an address does not."""
    return " at 0x" not in canonical(plain)


class CodeDigest:
    """Names the code and constants that some functions reach by name, outside libraries.

    The IR of a winner's kernels says exactly whether they have changed, but only once it has run.
    This says so beforehand, and covers the configs that lost.
    """

    def __init__(self, *roots: Any) -> None:
        self.guards: list[Guard] = []
        """The digest is valid while these hold."""
        self._parts: list[Any] = []
        self._seen: set[int] = set()
        self._packages = {package_of(getattr(root, "__module__", "")) for root in roots}
        for root in roots:
            self._visit(root, in_kernel=False)
        self.digest = digest(self._parts)

    def _visit(self, value: Any, in_kernel: bool) -> bool:
        """Take in a value, and say whether rebinding its name must be noticed."""
        if _is_constant(value):
            self._parts.append(to_plain(value))
            return in_kernel  # What host code reads may well be a counter.
        if isinstance(value, SourceKernel):
            self._parts.append([value.name, value.source])
            return True
        if isinstance(value, (tuple, list, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                if callable(item):
                    self._visit(item, in_kernel)
            return False
        in_kernel = in_kernel or isinstance(value, (Kernel, Function))
        function = _python(value)
        if not isinstance(function, FunctionType) or not is_users(function.__module__):
            return False
        if not in_kernel and package_of(function.__module__) not in self._packages:
            return False
        if id(function) not in self._seen:
            self._seen.add(id(function))
            self._function(function, in_kernel)
        return True

    def _function(self, function: FunctionType, in_kernel: bool) -> None:
        all_names: dict[str, None] = {}
        global_names: dict[str, None] = {}
        for code in codes_within(function.__code__):
            constants = [item for item in code.co_consts if not isinstance(item, CodeType)]
            self._parts.append([code.co_code.hex(), code.co_names, to_plain(constants)])
            all_names.update(dict.fromkeys(code.co_names))
            loads = (step for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
            global_names.update((step.argval, None) for step in loads)
        for value in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._visit(value, in_kernel)
        for cell in function.__closure__ or ():
            self._read(Guard(Read.ATTRIBUTE, cell, "cell_contents").renewed(), in_kernel)
        namespaces = [function.__globals__]
        for namespace in namespaces:  # It grows, by the modules that it names.
            names = global_names if namespace is function.__globals__ else all_names
            for name in filter(namespace.__contains__, names):
                value = namespace[name]
                if isinstance(value, ModuleType):
                    known = any(vars(value) is other for other in namespaces)
                    if not known and is_users(value.__name__):
                        namespaces.append(vars(value))
                else:
                    self._read(Guard(Read.ENTRY, namespace, name, value), in_kernel)

    def _read(self, guard: Guard, in_kernel: bool) -> None:
        if self._visit(guard.value, in_kernel):
            self.guards.append(guard)


def _python(value: Any) -> Any:
    value = value.function if isinstance(value, Kernel) else value
    return value.python if isinstance(value, Function) else value


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, _CONSTANTS)
