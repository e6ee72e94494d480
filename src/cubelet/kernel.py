"""`@kernel`, and the path that a launch takes."""

from __future__ import annotations

import functools
import inspect
import logging
import math
from collections.abc import Callable
from typing import Any, NoReturn, overload

from cubelet.dtypes import (
    AddressType,
    DType,
    ExecutionMode,
    as_dtype,
    f32,
    f64,
)
from cubelet.frontend import Function
from cubelet.frontend.function import published
from cubelet.method import Method
from cubelet.passes.forall import FORALL_CUBE_DIM
from cubelet.runtime.arguments.addressing import check_address_type, check_narrow_target
from cubelet.runtime.arguments.grid import CountOnDevice, parse_grid
from cubelet.runtime.arguments.kinds import blame, parameter_kind
from cubelet.runtime.arguments.launch_arg import (
    KINDS_VERSION,
    KernelLauncher,
    LaunchArg,
)
from cubelet.runtime.arguments.methods import SelfArg
from cubelet.runtime.arguments.shapes import Form, Ranged, forall_grid
from cubelet.runtime.arguments.sharing import is_private
from cubelet.runtime.cache.loaded import SpecialisationTable
from cubelet.runtime.cache.task import KernelId, KernelTask
from cubelet.runtime.contract.client import ComputeClient, Dim3, LoadedKernel, require_separate
from cubelet.runtime.contract.watchers import WATCHERS, taping
from cubelet.runtime.graph.dispatch import Dispatcher, guard_entry, is_watched, make_dispatcher
from cubelet.runtime.graph.graph import Graph, Node
from cubelet.runtime.memory.overlap import are_apart
from cubelet.runtime.memory.views import BufferView
from cubelet.runtime.trace import Integer, StepOp, Trace, example, greatest
from cubelet.specialisation import KernelOptions, Specialisation, checked_flag, checked_lanes

_U32_LIMIT = AddressType.U32.limit
_MOST_DISPATCHERS = 16
_FLAT_FORALL: Form = ((FORALL_CUBE_DIM, 1, 1), (None,))
_log = logging.getLogger("cubelet")


class Kernel:
    """A Python function that runs on a device. `@cb.kernel` makes one.

    Launch it with `k.forall(n)(*args)`, or with `k[cube_count, cube_dim](*args)`, where each of the
    two is an int or an `(x, y[, z])` tuple. The count may also be an array of three `u32`.

    Examples
    --------
    >>> @cb.kernel
    ... def number(x):
    ...     x[cb.CUBE_POS, cb.UNIT_POS] = cb.ABSOLUTE_POS
    >>> x = np.zeros((2, 3), int)
    >>> number[2, 3](x)
    >>> x.tolist()
    [[0, 1, 2], [3, 4, 5]]
    """

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Function,
        mode: ExecutionMode,
        address_type: AddressType | None,
        float_type: DType | None,
        lanes: int | None = None,
        fastmath: bool = False,
        fuse: bool = True,
    ) -> None:
        functools.update_wrapper(self, function.python, updated=())
        self.name: str = function.name
        self.function = function
        self._mode = mode
        self._address_type = address_type
        self._options = KernelOptions(float_type, float_type is None, lanes, fastmath, fuse)
        # Cubelet's own kernels serve every type and layout, so many versions are no mistake.
        self._loaded = SpecialisationTable(warn=not str(self.__module__).startswith("cubelet."))
        parameters = function.signature.parameters.values()
        self._names = tuple(parameter.name for parameter in parameters)
        self._positional = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)

    def forall(self, shape: int | range | tuple[int | range, ...]) -> Launch:
        """A launch of exactly one unit for each element of `shape`.

        Cubelet picks the cubes, so the kernel may use no shared memory and no barrier.

        Parameters
        ----------
        shape : int, range, or tuple of these
            For an axis that is a `range`, `cb.grid_index()` gives the range's values.

        Returns
        -------
        Launch
            Call it with the kernel's arguments.

        Raises
        ------
        TypeError, ValueError
            If an extent is no integer, or is negative.

        Examples
        --------
        >>> @cb.kernel
        ... def mark(x):
        ...     x[cb.grid_index()] = 1
        >>> x = np.zeros((2, 3), int)
        >>> mark.forall((2, range(1, 3)))(x)
        >>> x.tolist()
        [[0, 1, 1], [0, 1, 1]]
        """
        if type(shape) is int and shape >= 0:
            return _launch(self, _FLAT_FORALL, (-(-shape // FORALL_CUBE_DIM), 1, 1, shape))
        form, numbers = forall_grid(shape)
        return _launch(self, form, numbers)

    def __getitem__(self, grid: tuple[Any, Any]) -> Launch:
        """A launch of `cube_count` cubes of `cube_dim` units: `k[cube_count, cube_dim]`."""
        if type(grid) is tuple and len(grid) == 2:
            count, dim = grid
            if type(count) in (int, Integer) and type(dim) is int and count >= 0 and dim > 0:
                return _launch(self, _flat_form(dim), (count, 1, 1))
        cube_count, cube_dim = parse_grid(grid)
        return _launch(self, (cube_dim, None), cube_count)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"kernel {self.name!r} needs a grid: write {self.name}.forall(n)(...) or "
            f"{self.name}[cube_count, cube_dim](...). To call it from a kernel, make it a @cb.func"
        )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or self._names[:1] != ("self",):
            return self
        return Method(self, instance)

    @functools.cached_property
    def _as_method(self) -> Kernel:
        """The same kernel, for launches whose `self` is the object that it was looked up on."""
        bound: Kernel = Kernel(*self.__reduce__()[1])
        bound._kinds = (SelfArg(self.function, is_bound=True), *self._kinds[1:])
        return bound

    @functools.cached_property
    def _kinds(self) -> tuple[LaunchArg | None, ...]:
        """Resolved at the first launch, since an annotation may name something defined later."""
        annotations, python = self.function.annotations, self.function.python
        wrapped = inspect.unwrap(python)
        is_wrapper = wrapped is not python and inspect.isfunction(wrapped)
        inner = Function(wrapped).annotations if is_wrapper else {}
        parameters = self.function.signature.parameters.values()
        kinds = tuple(parameter_kind(p, annotations[p.name], inner) for p in parameters)
        if self._names[:1] == ("self",) and kinds[0] is None:
            return SelfArg(self.function, is_bound=False), *kinds[1:]
        return kinds

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], trace: Trace | None = None
    ) -> tuple[Any, ...]:
        """One value for each parameter. Under a trace, a default is a symbol too."""
        try:
            bound = self.function.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"kernel {self.name!r}: {error}") from None
        for name, parameter in bound.signature.parameters.items():
            if trace and name not in bound.arguments and parameter.default is not parameter.empty:
                bound.arguments[name] = trace.fetch(StepOp.CONSTANT, parameter.default)
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def __reduce__(self) -> tuple[Any, ...]:
        options = self._options
        types = self._address_type, options.float_type
        flags = options.lanes, options.fastmath, options.fuse
        return _restore, (self.function, self._mode, *types, *flags)

    def __repr__(self) -> str:
        return f"<kernel {self.name}{self.function.signature}>"


@functools.lru_cache(maxsize=256)
def _flat_form(cube_dim: int) -> Form:
    """The same object each time, which a dispatcher recognises sooner than an equal one."""
    return (cube_dim, 1, 1), None


def _restore(function: Function, *options: Any) -> Kernel:
    """The module's own kernel if the function came by reference, and otherwise a new one."""
    found = published(function)
    return found if isinstance(found, Kernel) else Kernel(function, *options)


class Launch:
    """A kernel with its grid. Call it with the arguments."""

    __slots__ = ("_form", "_kernel", "_numbers")

    _kernel: Kernel
    _form: Form
    _numbers: tuple[int, ...] | CountOnDevice
    """The cube count, and then a `forall`'s extents that are not in the form."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        table = self._kernel._loaded
        for dispatcher in table.dispatchers:
            if dispatcher(self._form, self._numbers, args, kwargs):
                return
        client, node = self._prepare(args, kwargs)
        client.launch(*node)
        if (not WATCHERS or taping()) and type(self._numbers) is tuple:
            # Back off exponentially: these arguments may have no fast path.
            repeats, table.repeats = table.repeats, table.repeats + 1
            due = repeats and (repeats.bit_count() == 1 or repeats % 64 == 0)
            if due and (made := self._trace(args, kwargs)):
                table.dispatchers = (made, *table.dispatchers)[:_MOST_DISPATCHERS]

    def _trace(self, *call: Any) -> Dispatcher | None:
        """Prepare the launch just made once more, on symbols, for every call that is like it."""
        with Trace(self._form, self._numbers, *call) as trace:
            form, numbers, args, kwargs = trace.arguments
            try:
                is_watched(trace)
                form.require(self._form, self._form.__eq__)
                guard_entry(trace, KINDS_VERSION, "kinds")
                kwargs.length().fixed()
                bound = self._kernel._bind(
                    tuple(args.items()), {name: kwargs.item(name) for name in kwargs.example}, trace
                )
                grid = tuple([number.integer(low=0) for number in numbers.items()])
                client, node = _launch(self._kernel, self._form, grid)._prepare(bound, None)
                return make_dispatcher(trace, Graph(client, [node]))
            except Exception:  # The launch itself has succeeded, and must not seem to have failed.
                _log.debug("%s cannot be repeated quickly", self._kernel.name, exc_info=True)
                return None

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> tuple[ComputeClient, Node]:
        """Register the arguments, and find or load the code. `kwargs` is `None` once bound."""
        launcher = KernelLauncher()
        table: SpecialisationTable = self._kernel._loaded
        kernel_id, cube_count = self._register(launcher, args, kwargs)
        client = launcher.client()
        if client.target.index_bits < 64:
            check_narrow_target(self._kernel.name, launcher, client.device)

        def load(key: KernelId) -> LoadedKernel:
            while True:
                found = table.find(client, key) or table.load(client, self._task(key, launcher))
                if all(fact.holds(launcher.scalars) for fact in found.facts):
                    return found
                key = key._replace(variant=key.variant + 1)

        loaded = load(kernel_id)
        if loaded.apart and not are_apart(launcher.arrays, loaded.apart):
            loaded = load(kernel_id := kernel_id._replace(overlapping=True))
        if not all(is_private(launcher.arrays[k].memory) for k in loaded.private):
            loaded = load(kernel_id._replace(shared=True))
        if loaded.separate:
            require_separate(loaded, launcher.arrays)
        return client, Node(loaded, cube_count, launcher.arrays, launcher.scalars)

    def task(self, /, *args: Any, **kwargs: Any) -> KernelTask:
        """The `cubelet.runtime.KernelTask` that a call with these arguments would compile.

        Nothing runs, and the task can be compiled for a device that is not at hand.

        Examples
        --------
        >>> @cb.kernel
        ... def clear(x):
        ...     x[cb.ABSOLUTE_POS] = 0
        >>> "define" in clear.forall(4).task(np.ones(4)).compile("cpu").source
        True
        """
        launcher = KernelLauncher()
        return self._task(self._register(launcher, args, kwargs)[0], launcher)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Say how a call with these arguments would run, and why. It compiles, but nothing runs.

        On `cpu` that is the mapping: how many units run side by side, along which axis, and how
        atomics are done.

        Examples
        --------
        >>> @cb.kernel
        ... def running_sum(x):
        ...     for i in range(1, len(x)):
        ...         x[i] = x[i] + x[i - 1]
        >>> print(running_sum.forall(1).explain(cb.zeros(1000, device="cpu")))
        running_sum on cpu: 1 lane...
        """
        client, (kernel, count, arrays, scalars) = self._prepare(args, kwargs)
        if isinstance(count, BufferView):
            x, y, z = client.read(count).tolist()
            count = x, y, z
        values = client.check(kernel, count, arrays, scalars)
        text = "it has no units."
        if values is not None:
            text = client.server.explain(kernel.module, count, arrays, values)
        return f"{kernel.name} on {client.device}: {text}"

    def __repr__(self) -> str:
        return f"<launch of {self._kernel!r}: call it with the arguments to run it>"

    def _with_kernel(self, kernel: Kernel) -> Launch:
        return _launch(kernel, self._form, self._numbers)

    def _register(
        self, launcher: KernelLauncher, args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> tuple[KernelId, Dim3 | BufferView]:
        kernel = self._kernel
        kinds = kernel._kinds
        if kwargs is not None and (kwargs or not len(args) == kernel._positional == len(kinds)):
            args = kernel._bind(args, kwargs)
        arguments: list[Any] = []
        try:
            for value, kind in zip(args, kinds):  # noqa: B905 - equal by now, and `strict` is slow
                arguments.append(launcher.add(value, kind))
        except Exception as error:
            blame(error, f"kernel {kernel.name!r}, argument {kernel._names[len(arguments)]!r}")
            raise
        (dim, forall), needed = self._form, launcher.reach
        address_type = kernel._address_type
        count: Dim3 | BufferView
        if isinstance(self._numbers, CountOnDevice):
            count = self._numbers.register(launcher)
            address_type = address_type or AddressType.U64
        else:
            x, y, z, *extents = self._numbers
            count = (x, y, z)
            launcher.scalars += extents
            if forall and Ranged in map(type, forall):
                launcher.largest_index = greatest(launcher.largest_index, *extents)
            needed = greatest(needed, x * y * z * dim[0] * dim[1] * dim[2], *extents)
        if needed > _U32_LIMIT or launcher.largest_index > _U32_LIMIT:
            address_type = address_type or AddressType.U64
            check_address_type(kernel.name, address_type, needed, launcher.largest_index)
        kernel_id = KernelId(
            kernel.function,
            tuple(arguments),
            dim,
            kernel._mode,
            address_type or AddressType.U32,
            forall,
        )
        return kernel_id, count

    def _task(self, kernel_id: KernelId, launcher: KernelLauncher) -> KernelTask:
        name, function, options = self._kernel.name, self._kernel.function, self._kernel._options
        widths = [view.dtype.bits for view in launcher.arrays if view.dtype.is_float]
        widest = max([launcher.float_bits, *widths])
        inferred = None if not widest else f64 if widest == 64 else f32
        working_float = options.float_type or inferred
        scalars = tuple(map(example, launcher.scalars))
        count = () if isinstance(self._numbers, CountOnDevice) else self._numbers[:3]
        cubes = math.prod(map(example, count)) if count else 0
        return KernelTask(
            Specialisation(name, function, options, kernel_id, working_float, scalars, cubes)
        )


def _launch(kernel: Kernel, form: Form, numbers: tuple[int, ...] | CountOnDevice) -> Launch:
    """A function, since Python takes twice as long to call an `__init__`."""
    launch = Launch()
    launch._kernel, launch._form, launch._numbers = kernel, form, numbers
    return launch


def node_of(launch: Launch, *args: Any) -> Node:
    """What `launch(*args)` would give the client. Nothing runs."""
    return launch._prepare(args, {})[1]


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *,
    checked: bool = True,
    address_type: AddressType | None = None,
    float_type: Any = None,
    lanes: int | None = None,
    fastmath: bool = False,
    fuse: bool = True,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    checked: bool = True,
    address_type: AddressType | None = None,
    float_type: Any = None,
    lanes: int | None = None,
    fastmath: bool = False,
    fuse: bool = True,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Make a function a `Kernel`: the code of one unit, which a launch runs on many.

    Parameters
    ----------
    function : callable
        A Python function whose source can be found. It is compiled at its first launch.
    checked : bool
        False drops the bounds checks.
    address_type : AddressType, optional
        Pins the width of memory offsets, which otherwise follows the arguments.
    float_type : cb.f32 or cb.f64, optional
        Pins the working float, which otherwise follows the arguments.
    lanes : {1, 4, 8, 16, 32}, optional
        How many units run side by side on `cpu`. By default Cubelet chooses. Other devices
        ignore it, and it never changes a result.
    fastmath : bool
        Allows regrouping, reciprocals and approximations within about 1e-5 for `f32` and 1e-13
        for `f64`, and lets `min` and `max` give either operand when one is NaN.
    fuse : bool
        False rounds every product before it is added.

    Raises
    ------
    TypeError, ValueError
        If `function` is no Python function, or an option has another value than these.

    Examples
    --------
    >>> @cb.kernel(fuse=False)
    ... def axpy(a, x, y):
    ...     y[cb.ABSOLUTE_POS] += a * x[cb.ABSOLUTE_POS]
    >>> y = np.ones(3)
    >>> axpy.forall(3)(2.0, np.arange(3.0), y)
    >>> y
    array([1., 3., 5.])
    """
    options = (
        checked_lanes(lanes),
        checked_flag("fastmath", fastmath),
        checked_flag("fuse", fuse),
    )
    mode = ExecutionMode.CHECKED if checked else ExecutionMode.UNCHECKED
    address_type = None if address_type is None else AddressType(address_type)
    working_float = None if float_type is None else as_dtype(float_type)
    if working_float not in (None, f32, f64):
        raise ValueError(f"float_type must be cb.f32 or cb.f64, not {working_float}")

    def decorate(python: Callable[..., Any]) -> Kernel:
        if isinstance(python, Function):
            python = python.python
        if not inspect.isfunction(python):
            raise TypeError(f"@cb.kernel takes a Python function, not {python!r}")
        return Kernel(Function(python), mode, address_type, working_float, *options)

    return decorate if function is None else decorate(function)
