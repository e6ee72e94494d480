"""How a host value becomes a kernel's argument, in two steps.

Every launch *registers* each value: its run-time data goes to a `KernelLauncher`, and a hashable
*compilation argument* comes back. Only when those are new is each one *expanded*, by a
`KernelBuilder`, into the value that the kernel's body sees. `kinds.py` has the built-in kinds.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import chain
from typing import Any, Protocol, TypeVar, cast

from cubelet.dtypes import DType, isize, resolve, usize
from cubelet.errors import DeviceError, warn
from cubelet.ir import Buffer, Builder, Parameter, Space, Value
from cubelet.language.guards import same
from cubelet.passes.ranges import MAX_UNITS
from cubelet.runtime.arguments.comptime import MAX_NESTING, freeze, too_deep
from cubelet.runtime.contract import registry
from cubelet.runtime.contract.client import ComputeClient
from cubelet.runtime.memory.views import BufferView
from cubelet.runtime.trace import Symbol, attribute, exact_type, example


class LaunchArg(Protocol):
    """One kind of argument. `cb.launch_arg` registers one, and has an example.

    It may also have a method `guards(value)`, which gives two sequences of attribute names, dotted
    or not: the parts that `register` hands to the launcher, in order, and whatever else it reads.
    A repeated launch then tests those, and does not call `register`.
    """

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        """Give the run-time data to `launcher`, and return all that compiled code depends on."""

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        """Make the value that the kernel sees."""


Registered = tuple[Any, Hashable]
"""A compilation argument, after the `LaunchArg` that can expand it."""

BUILT_IN_KINDS: list[Callable[[Any], LaunchArg | None]] = []
"""Asked in turn for a value's kind. `kinds.py` adds them, since it imports this module."""
USER_KINDS: dict[type, LaunchArg] = {}
KINDS_VERSION = {"kinds": object()}
"""Its one entry changes whenever `USER_KINDS` does."""
_resolved: dict[type, LaunchArg] = {}


def _resolve(value: Any) -> LaunchArg:
    cls = type(value)
    users = (USER_KINDS.get(base) for base in cls.__mro__)
    kind = next(filter(None, chain(users, (find(value) for find in BUILT_IN_KINDS))), None)
    if kind is None:
        raise TypeError(
            f"cannot pass a {cls.__name__} to a kernel. Pass an array, a number or a struct, "
            "annotate the parameter with cb.Comptime, or register the type with @cb.launch_arg"
        )
    if len(_resolved) > 1024:  # Classes made in a loop must not pile up.
        _resolved.clear()
    _resolved[cls] = kind
    return kind


class KernelLauncher:
    """Collects the arrays and scalars of one launch, in the order that compiled code takes them.

    A `LaunchArg` is given one, and needs only its `register`. `cb.launch_arg` has an example.
    """

    __slots__ = (
        "_client",
        "_depth",
        "_on_host",
        "_parts",
        "arrays",
        "float_bits",
        "largest_index",
        "reach",
        "scalars",
    )

    def __init__(self) -> None:
        self.arrays: list[BufferView] = []
        self.scalars: list[Any] = []
        self.reach = 0
        """The largest size or span among the arrays, in elements."""
        self.largest_index = 0
        """The largest magnitude among the `isize` scalars."""
        self.float_bits = 0
        """The width of the widest typed float scalar."""
        self._client: ComputeClient | None = None
        self._on_host = False
        self._depth = 0
        self._parts: tuple[Registered, ...] = ()

    def register(self, value: Any) -> Hashable:
        """Register one part of a value. Give the result to `KernelBuilder.expand`."""
        part = self.add_nested(value)
        self._parts += (part,)
        return len(self._parts) - 1, part

    def add(self, value: Any, kind: LaunchArg | None = None) -> Registered:
        """Register an argument as the given kind, or else as its type decides."""
        cls = exact_type(value)
        if kind is None:
            kind = _resolved.get(cls) or _resolve(example(value))
        return kind, kind.register(value, self)

    def add_nested(self, value: Any, kind: LaunchArg | None = None) -> Registered:
        """`add`, for a value inside another."""
        if self._depth >= MAX_NESTING:
            raise too_deep()
        self._depth += 1
        try:
            return self.add(value, kind)
        finally:
            self._depth -= 1

    def follow(self, client: ComputeClient | None) -> None:
        """Note the client of an array, or `None` for one in host memory."""
        if client is None:
            self._on_host = True
        elif self._client is None:
            self._client = client
        elif client.identity is not self._client.identity:
            raise _two_devices(self._client, client)

    def client(self) -> ComputeClient:
        """The client that the arrays belong to, or the default one if there are none."""
        if not self._on_host:
            return self._client or registry.client()
        host = registry.host_client()
        if self._client is not None and self._client.identity is not host.identity:
            raise _two_devices(host, self._client)
        return host


def _two_devices(first: ComputeClient, second: ComputeClient) -> DeviceError:
    where = f"{first.device!r} and {second.device!r}"
    if first.device == second.device:
        where = f"two separate instances of {first.device!r} ({first.identity}, {second.identity})"
    return DeviceError(
        f"the arrays of one launch are on {where}; move them with cb.asarray(x, device=...)"
    )


class KernelBuilder:
    """Declares a kernel's buffers and parameters, in the order that they were registered.

    A `LaunchArg` is given one, and needs only its `expand`. `cb.launch_arg` has an example.
    """

    def __init__(self, ir: Builder, working_float: DType) -> None:
        self.ir = ir
        self.working_float = working_float
        self.name = ""
        """What messages call the argument that is being expanded."""
        self._parts: list[Any] | None = None
        self._limit = min(ir.program.address_type.limit, MAX_UNITS)

    def expand(self, compilation_arg: Any) -> Any:
        """The in-kernel value of a part that went through `KernelLauncher.register`."""
        match compilation_arg:
            case (int(position), (_, _)) if self._parts is not None and position < len(self._parts):
                return self._parts[position]
        raise TypeError(f"expected what launcher.register() returned, not {compilation_arg!r}")

    def build(self, registered: Any, name: str) -> Any:
        """The in-kernel value of what `KernelLauncher.add` returned."""
        kind, compilation_arg = registered
        outer, self.name = self.name, name
        try:
            return kind.expand(compilation_arg, self)
        finally:
            self.name = outer

    def buffer(self, dtype: DType, alignment: int = 0) -> Buffer:
        """Declare the next array. Its first element lies on a multiple of `alignment` bytes."""
        buffer = Buffer(self.name, dtype, Space.GLOBAL, alignment=alignment)
        self.ir.program.buffers.append(buffer)
        return buffer

    def scalar(self, dtype: DType) -> Value:
        """A run-time argument. Under `AddressType.U32`, an `isize` or `usize` fits 32 bits."""
        bounds = None
        if (dtype is isize or dtype is usize) and self._limit < MAX_UNITS:
            bounds = (-self._limit if dtype is isize else 0, self._limit)
        return self._parameter(self.name, dtype, bounds)

    def extent(self, name: str) -> Value:
        """Declare the next scalar, as the length of an axis."""
        return self._parameter(name, isize, (0, self._limit), True)

    def stride(self, name: str) -> Value:
        """Declare the next scalar, as the stride of an axis."""
        return self._parameter(name, isize, (-self._limit, self._limit), True)

    def _parameter(
        self,
        name: str,
        dtype: DType,
        bounds: tuple[int, int] | None,
        is_extent_or_stride: bool = False,
    ) -> Value:
        value = Value(resolve(dtype, self.ir.program.index_type.bits))
        self.ir.program.parameters.append(Parameter(name, value, bounds, is_extent_or_stride))
        return value

    @contextmanager
    def _with_parts(self, parts: list[Any]) -> Iterator[None]:
        outer, self._parts = self._parts, parts
        try:
            yield
        finally:
            self._parts = outer


class _PartRecorder(list[Any]):
    """Stands in for the launcher, and answers as it did in the call that was traced."""

    __slots__ = ("tokens",)
    tokens: list[Hashable]

    def register(self, value: Any) -> Hashable:
        self.append(value)
        return self.tokens[len(self) - 1]


class _UserArg:
    """Runs a user's `LaunchArg`, which may expand its parts in any order, or not at all.

    Buffers and parameters must still match the launch's data one for one. So the parts are
    recorded here, and all are expanded in order before the user's `expand` runs.
    """

    def __init__(self, kind: LaunchArg) -> None:
        self.kind = kind

    def register(self, value: Any, launcher: KernelLauncher) -> Hashable:
        if isinstance(value, Symbol):
            return self._guard(value, launcher)
        outer, launcher._parts = launcher._parts, ()
        try:
            own = self.kind.register(value, launcher)
            parts = launcher._parts
        finally:
            launcher._parts = outer
        try:
            hash(own)
        except TypeError:
            name = type(self.kind).__name__
            raise TypeError(f"{name}.register must return a hashable value, not {own!r}") from None
        return own, parts

    def _guard(self, value: Symbol, launcher: KernelLauncher) -> Hashable:
        """The user's code cannot take a symbol, so it runs as a step, or says what it reads."""
        own, parts = cast(Any, self.register(value.example, KernelLauncher()))
        register, tokens = self.kind.register, list(enumerate(parts))

        def parts_of(new: Any) -> list[Any] | None:
            found: Any = _PartRecorder()
            found.tokens = tokens
            return found if register(new, found) == own else None

        if hasattr(self.kind, "guards"):
            found, others = (
                [reduce(attribute, name.split("."), value) for name in names]
                for names in self.kind.guards(value.example)
            )
            for other in others:
                freeze(other)
            given = parts_of(value.example) or ()
            if len(given) != len(found) or not all(map(same, given, map(example, found))):
                warn(
                    f"{type(self.kind).__name__}.guards does not name the parts that register "
                    "hands to the launcher, so it is ignored.\nName them all, in their order."
                )
            else:
                return own, tuple([launcher.add_nested(part) for part in found])
        found = value.trace.call(parts_of, value).items()
        return own, tuple([launcher.add_nested(part) for part in found])

    def expand(self, compilation_arg: Any, builder: KernelBuilder) -> Any:
        own, parts = compilation_arg
        values = [builder.build(part, f"{builder.name}[{k}]") for k, part in enumerate(parts)]
        with builder._with_parts(values):
            return self.kind.expand(own, builder)


_Class = TypeVar("_Class", bound=type)


def launch_arg(host_type: type) -> Callable[[_Class], _Class]:
    """Let kernels take another type, through the methods of the decorated class.

    That class is a `cubelet.runtime.LaunchArg`, and is called once with no arguments.

    Parameters
    ----------
    host_type : type
        The type to register. Its subclasses count too.

    Raises
    ------
    TypeError
        If the decorated class lacks `register` or `expand`.

    Examples
    --------
    >>> class Percent:
    ...     def __init__(self, amount):
    ...         self.amount = amount
    >>> @cb.launch_arg(Percent)
    ... class PercentArg:
    ...     def register(self, value, launcher):
    ...         return launcher.register(value.amount)
    ...     def expand(self, part, builder):
    ...         return builder.expand(part) / 100
    >>> @cb.kernel
    ... def scale(x, share):
    ...     x[cb.ABSOLUTE_POS] *= share
    >>> x = np.array([8.0])
    >>> scale.forall(1)(x, Percent(25.0))
    >>> x
    array([2.])
    """
    if not isinstance(host_type, type):
        raise TypeError(f"launch_arg takes the type to register, not {host_type!r}")

    def decorate(cls: _Class) -> _Class:
        if not (hasattr(cls, "register") and hasattr(cls, "expand")):
            raise TypeError(f"{cls.__name__} needs the methods `register` and `expand`")
        USER_KINDS[host_type] = _UserArg(cls())
        KINDS_VERSION["kinds"] = object()
        _resolved.clear()
        return cls

    return decorate
