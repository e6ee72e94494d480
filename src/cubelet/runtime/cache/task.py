"""One specialisation of a kernel, ready to be expanded and compiled for any target."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from cubelet import config
from cubelet.dtypes import AddressType, ExecutionMode
from cubelet.ir import Parameter, TargetProperties, Value
from cubelet.ir.verifier import verify
from cubelet.passes.plane_use import check_lanes
from cubelet.passes.uniformity import check_barriers
from cubelet.runtime.cache.disk import COUNTS, compile_cached
from cubelet.runtime.contract.compiler import (
    CompiledKernel,
    Compiler,
    KernelDefinition,
    KernelSource,
    captures_of,
    program_of,
)
from cubelet.runtime.contract.registry import find_compiler
from cubelet.runtime.forks import SETUP_LOCK


class KernelId(NamedTuple):
    """All that decides a kernel's IR, besides the target and the values that it captures.

    Examples
    --------
    A new length is the same specialisation, and a new element type is not.

    >>> @cb.kernel
    ... def clear(x):
    ...     x[0] = 0
    >>> arrays = np.ones(2), np.ones(9), np.ones(2, int)
    >>> first, longer, other = (clear[1, 1].task(x).id for x in arrays)
    >>> first == longer, first == other
    (True, False)
    """

    kernel: Hashable
    arguments: tuple[Hashable, ...]
    """The compilation argument of each parameter."""
    cube_dim: tuple[int, int, int]
    mode: ExecutionMode
    address_type: AddressType
    forall: tuple[Any, ...] | None = None
    """For a `forall` launch, what is compiled in of each axis: see `arguments/shapes.py`."""
    overlapping: bool = False
    """Whether the arrays break `LoadedKernel.apart`, so that the kernel may assume nothing."""
    shared: bool = False
    """See `Program.shared`."""
    variant: int = 0
    """Counts the programs that were tried first, and whose `Program.facts` do not hold."""

    def __repr__(self) -> str:
        facts = f"cube_dim={self.cube_dim}, {self.mode.value}, {self.address_type.name}"
        return f"<KernelId of {self.kernel!r}: {facts}, hash {hash(self) & 0xFFFFFFFF:08x}>"


class Definable(Protocol):
    """What a `KernelTask` wraps."""

    @property
    def id(self) -> Hashable: ...
    @property
    def name(self) -> str: ...
    @property
    def address_type(self) -> AddressType: ...
    def define(self) -> KernelDefinition | KernelSource | None: ...


@dataclass(frozen=True)
class ExpansionRequest:
    """What a task wants of the `define()` that it is calling. `None` leaves it to the kernel."""

    target: TargetProperties | None = None
    mode: ExecutionMode | None = None
    address_type: AddressType | None = None


# A context variable, so that a user's `define()` can call another task's with no arguments.
_request: ContextVar[ExpansionRequest] = ContextVar("request")


def current_request() -> ExpansionRequest:
    return _request.get(ExpansionRequest())


class KernelTask:
    """One specialisation of a kernel, which can be expanded and compiled for any target.

    A launch's `task(*args)` gives one.

    Parameters
    ----------
    kernel : object
        Anything with `id`, `name`, `address_type` and a `define()` that gives a `KernelDefinition`.

    Examples
    --------
    >>> @cb.kernel
    ... def clear(x):
    ...     x[0] = 0
    >>> clear[1, 1].task(np.ones(4))
    <KernelTask clear>
    """

    def __init__(self, kernel: Definable) -> None:
        self._kernel = kernel

    @property
    def id(self) -> Hashable:
        """Equal for two tasks that share their compiled code. A kernel's is a `KernelId`."""
        return self._kernel.id

    @property
    def name(self) -> str:
        """What messages call the kernel."""
        return self._kernel.name

    @property
    def address_type(self) -> AddressType:
        """The width of its memory offsets."""
        return self._kernel.address_type

    def kernel_definition(self) -> KernelDefinition | None:
        """The IR, as a `KernelDefinition` that `str` prints; or `None` for hand-written source.

        Raises
        ------
        KernelCompileError
            If the kernel uses something that the language lacks.

        Examples
        --------
        >>> @cb.kernel
        ... def clear(x):
        ...     x[0] = 0
        >>> "store" in str(clear[1, 1].task(np.ones(4)).kernel_definition())
        True
        """
        code = self.define(current_request())
        return code if isinstance(code, KernelDefinition) else None

    def compile(
        self,
        target: Compiler | str,
        options: Mapping[str, Any] | None = None,
        mode: ExecutionMode | None = None,
        address_type: AddressType | None = None,
    ) -> CompiledKernel:
        """Compile it into a `CompiledKernel`, or read that from the disk cache. Nothing is loaded.

        Parameters
        ----------
        target : str or Compiler
            Such as `"cpu"`, `"wgpu"` or `"cuda:sm_90"`. No such device need be at hand.
        options : mapping, optional
            The compiler's own, such as `{"source": "assembly"}` for `cpu`.
        mode, address_type : optional
            In place of the kernel's `ExecutionMode` and `AddressType`.

        Raises
        ------
        KernelCompileError
            If the kernel uses something that the language or the target lacks.
        ValueError
            If the architecture or an option is unknown.

        Examples
        --------
        >>> @cb.kernel
        ... def clear(x):
        ...     x[0] = 0
        >>> "@compute" in clear[1, 1].task(np.ones(4, np.float32)).compile("wgpu").source
        True
        """
        compiler = find_compiler(target)
        request = ExpansionRequest(
            compiler.target_properties,
            None if mode is None else ExecutionMode(mode),
            None if address_type is None else AddressType(address_type),
        )
        return compile_code(compiler, self.define(request), options or {})

    def define(self, request: ExpansionRequest | None = None) -> KernelDefinition | KernelSource:
        """Expand the kernel, and refuse it if a barrier is divergent."""
        token = _request.set(request or current_request())
        try:
            with SETUP_LOCK:  # Expansion imports, and changes the process's recursion limit.
                code = self._kernel.define()
        finally:
            _request.reset(token)
        if isinstance(code, KernelDefinition):
            if config.verify_ir():
                verify(program_of(code))
            check_barriers(program_of(code))
            check_lanes(program_of(code))
        elif not isinstance(code, KernelSource):
            raise TypeError(f"define() of {self.name!r} gave {code!r}, not a KernelDefinition")
        return code

    def __repr__(self) -> str:
        return f"<KernelTask {self.name}>"


def compile_code(
    compiler: Compiler, code: KernelDefinition | KernelSource, options: Mapping[str, Any]
) -> CompiledKernel:
    with SETUP_LOCK:
        if isinstance(code, KernelDefinition):
            return compile_cached(compiler, code, options)
        compiled = compiler.compile_source(code, options)
        COUNTS.compiles += 1
        return compiled


def with_array_lengths(definition: KernelDefinition) -> KernelDefinition:
    """The same kernel, with one more scalar for each array: see `require_array_lengths`."""
    program = program_of(definition)
    lengths = [Parameter(f"len({b.name})", Value(program.index_type)) for b in program.arguments]
    extended = replace(program, parameters=[*program.parameters, *lengths])
    return KernelDefinition(extended, captures_of(definition))
