"""The interface of a compiler, with what goes into one and what comes out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.ir import Program, TargetProperties, format_program

if TYPE_CHECKING:
    from cubelet.language.context import Captures


@dataclass(frozen=True)
class KernelArgument:
    """One array or scalar that a launch passes to compiled code. See `KernelDefinition`."""

    name: str
    dtype: DType
    is_array: bool
    written: bool = False


class KernelDefinition:
    """A kernel in IR. `str` gives its text.

    Examples
    --------
    >>> @cb.kernel
    ... def fill(x, value):
    ...     x[0] = value
    >>> definition = fill[1, 1].task(np.ones(4), 2.0).kernel_definition()
    >>> [(argument.name, argument.written) for argument in definition.arguments]
    [('x', True), ('x.shape[0]', False), ('value', False)]
    """

    def __init__(self, program: Program, captures: Captures | None = None) -> None:
        self._program = program
        self._captures = captures
        self.cube_dim = program.cube_dim
        written = program.written()
        self.arguments = (
            *(KernelArgument(b.name, b.type, True, b in written) for b in program.arguments),
            *(KernelArgument(p.name, p.value.type, False) for p in program.parameters),
        )
        """The arrays and then the scalars, each in the order that a launch binds them."""

    def __str__(self) -> str:
        return f"# {self._program.name}\n{format_program(self._program)}"

    def __repr__(self) -> str:
        names = ", ".join(argument.name for argument in self.arguments)
        return f"<KernelDefinition {self._program.name}({names})>"


def program_of(definition: KernelDefinition) -> Program:
    """The IR inside a definition, for Cubelet's own back ends. It must not be changed."""
    return definition._program


def captures_of(definition: KernelDefinition) -> Captures | None:
    """The globals and closure values that a definition was expanded from."""
    return definition._captures


@dataclass(frozen=True)
class KernelSource:
    """A hand-written kernel, with what a launch passes to it."""

    text: str
    entry: str
    cube_dim: tuple[int, int, int]
    arguments: tuple[KernelArgument, ...]
    """The contiguous arrays and then the scalars, as for a `KernelDefinition`."""
    order: tuple[int, ...]
    """For each of the entry point's parameters, its place in `arguments`."""


@dataclass(frozen=True)
class CompiledKernel:
    """A compiler's output: all that the disk cache keeps. `KernelTask.compile` has an example."""

    source: str
    """LLVM IR, CUDA C++ or WGSL."""
    binary: bytes | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What the server needs to load and launch it, in JSON's types."""

    def __repr__(self) -> str:
        binary = "no" if self.binary is None else f"{len(self.binary)} bytes of"
        return f"<CompiledKernel: {len(self.source.splitlines())} lines of source, {binary} binary>"


def refuse_unknown_options(target: str, options: Mapping[str, Any], *known: str) -> None:
    if unknown := [str(name) for name in options if name not in known]:
        raise ValueError(f"unknown options for {target}: {', '.join(unknown)}")


class Compiler(ABC):
    """Turns kernels into code for one target. It needs no device.

    Examples
    --------
    >>> cb.client("cpu").runtime.compiler().target_properties.index_bits
    64
    """

    @property
    @abstractmethod
    def target_properties(self) -> TargetProperties:
        """What a kernel may know of this target while it is expanded."""

    @abstractmethod
    def cache_key(self, definition: KernelDefinition) -> str | None:
        """All else that decides the output, besides the IR's text, the options and Cubelet's code.

        That is the target with its features, and the toolchain's version. `None` keeps the
        output off the disk.
        """

    @abstractmethod
    def compile(self, definition: KernelDefinition, options: Mapping[str, Any]) -> CompiledKernel:
        """Compile for the mode and address type of `definition`. Unknown options raise."""

    def compile_source(self, source: KernelSource, options: Mapping[str, Any]) -> CompiledKernel:
        """Compile a kernel that is written by hand in the target's own language."""
        raise KernelCompileError(
            "this device runs no hand-written source: a SourceKernel is CUDA C++ or WGSL, "
            "and its arrays must be on such a device",
            kernel=source.entry,
        )
