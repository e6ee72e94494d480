"""The expansion in progress on this thread: where the language's functions emit their IR."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cubelet.dtypes import DType, as_dtype, complex_type, integer_type, resolve
from cubelet.errors import KernelCompileError, Location, warn
from cubelet.ir import Builder, Const, TargetProperties, Value
from cubelet.language.aliasing import Aliasing
from cubelet.language.captures import Captures
from cubelet.language.identities import Identities

if TYPE_CHECKING:
    from cubelet.language.scalar import Scalar

__all__ = ["Captures", "Expansion", "active", "concrete", "current", "emitter", "index_type"]


class _Local(threading.local):
    expansion: Expansion | None = None


_local = _Local()


class Expansion:
    """While this is entered, the language's functions emit into `builder`."""

    def __init__(self, builder: Builder, target: TargetProperties, working_float: DType) -> None:
        self.builder = builder
        self.target = target
        self.working_float = working_float
        self.captures = Captures()
        self.forall: tuple[Scalar, tuple[Scalar, ...]] | None = None
        """In a `forall` launch, the unit's flat position and its index on each axis."""
        self.trial: object | None = None
        """Names the trial expansion of a loop that is under way; see `Scalar.trial`."""
        self.run_by_python: str | None = None
        """The undecorated function that Python is running, which may emit nothing."""
        self.call: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any] | None = None
        """The front end's way to call a helper, so that Python code can call back into one."""
        self.arrays_may_overlap = True
        """Whether the launch may pass arrays that share memory, whatever `Program.apart` says."""
        self.keeps_marks = False
        """Whether to emit what says how the kernel is differentiated: see `ir/marks.py`."""
        self.has_weak_floats = False
        """Whether Python's floats are computed in `f64`: see `scalar.Weak`."""
        self.float_arguments: list[Scalar] = []
        self.wrapped_indices: dict[Value, int] = {}
        """For an index that `isize` cannot hold, what to add to it, if negative, for a message."""
        self.in_loop = False
        self.is_picking = False
        """Whether the element of a long array that is being computed is at the user's own index."""
        self.reads: list[Any] = []
        """The buffer of each access so far."""
        self.writes: list[Any] = []
        """The buffer or the container of each change so far."""
        self.identities = Identities()
        self.pinned: dict[Value, Const] = {}
        """The extents and strides that the kernel is specialised on: see `extents.py`."""
        self.aliasing = Aliasing(builder)
        self.make: Callable[[Any], Any] = lambda container: container
        self.changing: Callable[[Any, Any], None] = lambda container, contents: None
        """With `make`, how the front end learns of a list that it must merge where paths meet."""
        self.changed_cells: dict[int, list[Any]] = {}
        """By `id`, the storage of each small array that has been written."""
        self.earlier_cells: Mapping[int, tuple[Any, ...]] | None = None
        """While paths are merged, what those held at the end of the path in hand."""
        self.warnings: list[tuple[str, Location | None]] = []
        self._outer: Expansion | None = None

    def warn(self, message: str, location: Location | None = None) -> None:
        """Warn about the line that is being expanded, once, when the expansion has succeeded."""
        self.warnings.append((message, location or self.builder.location))

    def __enter__(self) -> Expansion:
        self._outer, _local.expansion = _local.expansion, self
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        _local.expansion = self._outer
        if failure is None:
            self.warnings += self.captures.seal()
            # A line in an unrolled loop, or in a helper with many callers, is met many times.
            lines = {(text, at and (at.file, at.line)): at for text, at in reversed(self.warnings)}
            for (message, _), location in reversed(lines.items()):
                warn(message, location, self.builder.program.name)


def active() -> Expansion | None:
    return _local.expansion


def current() -> Expansion:
    expansion = _local.expansion
    if expansion is None:
        raise KernelCompileError("This has a meaning only inside a kernel.")
    return expansion


def emitter() -> Builder:
    """The builder, for code that is about to emit."""
    expansion = current()
    if expansion.run_by_python is not None:
        raise KernelCompileError(
            f"`{expansion.run_by_python}` has only compile-time arguments, so Python runs it, but "
            "it uses a position or another run-time value.\nAdd @cb.func to it."
        )
    return expansion.builder


def index_type() -> DType:
    """What `isize` is on the target."""
    return integer_type(_index_bits(), True)


def concrete(spec: Any) -> DType:
    """The element type that `spec` names on the target: never `isize` or `usize`."""
    if spec is float:
        return current().working_float
    if spec is complex:
        return complex_type(current().working_float)
    return index_type() if spec is int else resolve(as_dtype(spec), _index_bits())


def _index_bits() -> int:
    return 64 if _local.expansion is None else _local.expansion.target.index_bits
