"""The `self` of a kernel that is a method: a struct of the attributes that it may read.

Those are found by name, in the kernel's code and in all the code that those names lead to. The rest
of the object, such as a log or an array on another device, is never looked at.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Hashable, Iterator
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from cubelet.frontend import Function
from cubelet.language.guards import MISSING
from cubelet.language.libraries import codes_within, is_users
from cubelet.runtime.arguments.kinds import StructArg, TupleArg, built_in_kind
from cubelet.runtime.arguments.launch_arg import USER_KINDS, KernelBuilder, KernelLauncher
from cubelet.runtime.trace import StepOp, Symbol, example, items


class SelfArg:
    """The object that a kernel was looked up on, and the plain objects that it holds."""

    def __init__(self, function: Function, is_bound: bool) -> None:
        self._function = function
        self._is_bound = is_bound
        """If not, the call has passed it, and a dataclass or a callable stays what it is."""

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        given = example(value)
        if not _is_plain_object(given) or (not self._is_bound and built_in_kind(given)):
            return launcher.add(value)
        names = _ReachedNames(self._function, given)
        if isinstance(value, Symbol):
            for function in names.functions:  # New code may read other attributes.
                value.trace.fetch(StepOp.ATTRIBUTE, function, "__code__").fixed()
        return launcher.add(value, _ObjectArg(frozenset(names.found)))

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        return builder.build(compilation_arg, builder.name)


@dataclasses.dataclass(frozen=True)
class _ObjectArg:
    """Those of an object's attributes that have one of these names; or a sequence of objects."""

    names: frozenset[str]

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        given = example(value)
        if type(given) in (list, tuple):
            return tuple([launcher.add_nested(item, self._kind(item)) for item in items(value)])
        if isinstance(value, Symbol) and hasattr(given, "__dict__"):
            value.attribute("__dict__").length().fixed()
        fields = tuple(name for name in sorted(self.names) if _is_data(given, name))
        cls: type = type(given)
        struct = _struct_kind(cls, fields)
        nested = {name: self for name in fields if self._kind(getattr(given, name))}
        return struct, tuple(struct.register_fields(value, launcher, nested))

    def _kind(self, value: Any) -> _ObjectArg | None:
        return self if _plain_objects(example(value)) else None

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        if isinstance(compilation_arg[0], StructArg):
            return builder.build(compilation_arg, builder.name)
        return TupleArg().expand(compilation_arg, builder)


@functools.lru_cache(maxsize=256)
def _struct_kind(cls: type, fields: tuple[str, ...]) -> StructArg:
    """A dataclass with these fields, which inherits the methods and the annotations of `cls`."""
    declared = dataclasses.make_dataclass(cls.__name__, fields, init=False, repr=False, eq=False)
    members = {
        "__module__": cls.__module__,
        "__dataclass_fields__": declared.__dataclass_fields__,  # type: ignore[attr-defined]
        "__dataclass_params__": declared.__dataclass_params__,  # type: ignore[attr-defined]
        "__del__": lambda self: None,  # The stand-in owns none of the object's resources.
    }
    bases = () if cls is SimpleNamespace else (cls,)
    return StructArg(type(cls)(cls.__name__, bases, members))


def _is_plain_object(value: Any) -> bool:
    """Whether it is an instance of a user's class that no other kind of argument describes."""
    cls = type(value)
    if isinstance(value, (tuple, type)) or not USER_KINDS.keys().isdisjoint(cls.__mro__):
        return False
    if cls is not SimpleNamespace and not is_users(cls.__module__):
        return False
    if dataclasses.is_dataclass(cls):
        return True
    is_callable_object = callable(value) and not hasattr(value, "__name__")
    return not isinstance(value, ModuleType) and (is_callable_object or not built_in_kind(value))


def _plain_objects(value: Any) -> list[Any]:
    """`value` if it is one, or those among its items."""
    return list(filter(_is_plain_object, value if type(value) in (list, tuple) else [value]))


def _is_data(owner: Any, name: str) -> bool:
    """Whether this attribute is stored, and is no method or property for the kernel to inline."""
    member = inspect.getattr_static(type(owner), name, MISSING)
    is_code = hasattr(type(member), "__get__") and not isinstance(member, MemberDescriptorType)
    if is_code and not isinstance(member, functools.cached_property):
        return not inspect.isdatadescriptor(member) and name in getattr(owner, "__dict__", ())
    return not name.startswith("__") and hasattr(owner, name)


class _ReachedNames:
    """Every name in a function's code, and in the code that those names lead to."""

    def __init__(self, function: Function, instance: Any) -> None:
        self.found: set[str] = {"__call__", "__getitem__", "__len__"}
        self.functions: list[FunctionType] = []
        self._owners = {id(instance): instance}
        self._visit(function)
        size = 0
        while size != (size := len(self.found) + len(self._owners)):
            for owner in list(self._owners.values()):
                for name in list(self.found):
                    self._visit(self._member(owner, name))

    def _member(self, owner: Any, name: str) -> Any:
        if isinstance(owner, (type, ModuleType)) or not _is_data(owner, name):
            return inspect.getattr_static(owner, name, None)
        return getattr(owner, name)

    def _visit(self, value: Any) -> None:
        if isinstance(value, property):
            value = value.fget
        value = getattr(value, "__func__", value) if type(value).__module__ == "builtins" else value
        value = value.python if isinstance(value, Function) else value
        if isinstance(value, FunctionType):
            if value not in self.functions and is_users(value.__module__):
                self.functions.append(value)
                for held in self._read_by(value):
                    if callable(held) or isinstance(held, ModuleType):
                        self._visit(held)
        elif isinstance(value, (type, ModuleType)):
            if is_users(value.__module__ if isinstance(value, type) else value.__name__):
                self._owners[id(value)] = value
        else:
            self._owners.update((id(owner), owner) for owner in _plain_objects(value))

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        """Note the names in its code, and give its globals and closure values."""
        for code in codes_within(function.__code__):
            self.found.update(code.co_names)
            if "getattr" in code.co_names or "hasattr" in code.co_names:
                self.found.update(c for c in code.co_consts if type(c) is str and c.isidentifier())
            yield from map(function.__globals__.get, code.co_names)
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
