"""The state of the walk: a `Flow` for the whole expansion, and a `Frame` for each inlined call.

The rules for each kind of syntax live in the other modules, which enter them with `@rule`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from cubelet.errors import KernelCompileError, Location
from cubelet.frontend.function import Function
from cubelet.frontend.names import assigned_in, compares_identities
from cubelet.frontend.source import FunctionNode
from cubelet.frontend.unsupported import refusal
from cubelet.frontend.values import ATOMS, Unusable, is_static
from cubelet.ir import Block
from cubelet.language.annotations import Annotation
from cubelet.language.array import Array
from cubelet.language.context import Expansion
from cubelet.language.elements import SCALARS, ComplexPairs
from cubelet.language.guards import MISSING, is_atom, is_dlpack_array, same
from cubelet.language.libraries import is_users
from cubelet.language.memory import dense
from cubelet.language.positions import Position
from cubelet.language.reach import is_opaque
from cubelet.language.scalar import Scalar
from cubelet.language.tables import captured_table
from cubelet.language.unrolling import MAX_UNROLLED, too_many_iterations

if TYPE_CHECKING:
    from cubelet.frontend.joins import Join
    from cubelet.frontend.loops import TypeInference

MAX_DEPTH = 64
CONTAINERS = (list, dict, set)

R = TypeVar("R", bound=Callable[..., Any])
_RULES: dict[type[ast.AST], Callable[[Frame, Any], Any]] = {}
_ADMITTED_AS_IS = ATOMS | {Scalar, Array, tuple, Function, FunctionType, ModuleType, type}


def rule(*kinds: type[ast.AST]) -> Callable[[R], R]:
    """An expression's rule gives its value; a statement's says whether control passes beyond it."""

    def enter(handler: R) -> R:
        _RULES.update(dict.fromkeys(kinds, handler))
        return handler

    return enter


class PickedCopy(NamedTuple):
    """A list that a run-time index picked. In Python it would follow the changes of `sources`."""

    copy: Any
    sources: list[tuple[list[Any], list[Any]]]
    """Each list, with what it held."""
    again: Callable[[], Any]


def picked_row_error() -> KernelCompileError:
    return KernelCompileError(
        "This row of a nested list was picked with a run-time index, so it cannot be changed."
        "\nUse cb.local(T, (rows, columns)), or one flat list, as in m[i * columns + j]."
    )


class Flow:
    """The state that every inlined call of one expansion shares."""

    def __init__(self, expansion: Expansion) -> None:
        self.expansion = expansion
        self.builder = expansion.builder
        self.captures = expansion.captures
        self.joins: list[Join] = []
        """The places ahead where paths will meet, outermost first."""
        self.depth = 0
        """How many run-time branches and loops are open."""
        self.calls: list[ast.AST] = []
        """The helpers that are being inlined."""
        self.unrolled = 0
        self.has_returned = False
        """Some units may have left the kernel."""
        self.inference: TypeInference | None = None
        self.made: list[Any] = []
        """The containers, objects and closures that the kernel has made, in order."""
        self.serials: dict[int, int] = {}
        """Each one's place in `made`, by `id`."""
        self.frozen: set[int] = set()
        """The places of lists that were copied where paths met, and so must not change."""
        self.picks: dict[int, PickedCopy] = {}
        """By `id`, the copies of the kernel's lists that a run-time index has made."""
        self.walked: dict[int, tuple[Any, Block]] = {}
        """By `id`, each iterator that has been walked, and where."""
        self.helpers: dict[FunctionType, Function] = {}

    def unroll(self, iterations: int) -> None:
        self.unrolled += iterations
        if self.unrolled > MAX_UNROLLED:
            raise too_many_iterations()

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise KernelCompileError(
                f"Run-time branches and loops are nested over {MAX_DEPTH} deep, which is the "
                "limit.\nRecursion must end at compile time; a long `elif` chain can be a table."
            )

    def make(self, value: Any) -> Any:
        """Note that the kernel has made `value`, and so may change it."""
        self.serials[id(value)] = len(self.made)
        self.made.append(value)
        if isinstance(value, CONTAINERS) or is_opaque(value):
            self.captures.own(value)
        return value

    def claim_containers(self, value: Any) -> Any:
        """`make` each container that is new within a result of Python's."""
        if isinstance(value, CONTAINERS):
            if id(value) in self.serials or self.captures.holds(value):
                return value
            self.make(value)
        if isinstance(value, (tuple, list, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                if type(item) not in ATOMS:
                    self.claim_containers(item)
        return value

    def from_outside(self, values: Iterable[Any]) -> Iterator[Any]:
        """The Python objects among `values`, or in the tuples and the kernel's own containers."""
        for value in values:
            if type(value) is tuple or (
                isinstance(value, CONTAINERS) and id(value) in self.serials
            ):
                inside = [*value, *value.values()] if isinstance(value, dict) else value
                yield from self.from_outside(inside)
            elif not is_atom(value) and is_static(value):
                yield value

    def expose(self, *values: Any) -> None:
        """Python is about to look inside these, so guard whatever came from outside."""
        for value in self.from_outside(values):
            self.captures.expose(value, self.builder.location)

    def freeze(self, container: Any) -> None:
        if id(container) in self.picks:
            for source, _ in self.picks[id(container)].sources:
                self.freeze(source)
        if id(container) in self.serials:
            self.frozen.add(self.serials[id(container)])

    def changing(self, container: Any, contents: Iterable[Any]) -> None:
        """Allow a change to a container that held `contents`, and have the joins ahead merge it."""
        name, serial = type(container).__name__, self.serials.get(id(container))
        if id(container) in self.picks:
            raise picked_row_error()
        self.expansion.writes.append(container)
        if serial is None or serial in self.frozen:
            outside = self.captures.holds(container)
            why = "it comes from outside the kernel" if outside else "it was chosen at run time"
            raise KernelCompileError(
                f"This {name} cannot be changed, because {why}.\n"
                f"Change a copy made with {name}(...), or use an array."
            )
        for join in self.joins:
            if serial < join.first_serial:
                if isinstance(container, list):
                    join.lists.setdefault(serial, tuple(contents))
                elif join.is_run_time:
                    raise KernelCompileError(
                        f"This {name} cannot be changed in a run-time branch or loop.\n"
                        "Use variables, a list, or cb.local."
                    )
            elif join.arrivals and serial < join.arrivals[-1].made:
                join.outdated.add(serial)

    def latest(self, value: Any) -> Any:
        """`value`; or if it is a copy of one of several lists, and one has changed, a new copy."""
        pick = self.picks.get(id(value))
        if pick is None or all(same(source, was) for source, was in pick.sources):
            return value
        return pick.again()

    def admit(self, value: Any) -> Any:
        """A value that comes from outside the kernel, as the kernel sees it."""
        cls = type(value)
        if cls in _ADMITTED_AS_IS:
            return value
        if cls is Position:
            return value.read()
        if isinstance(value, np.ndarray):
            return dense(
                *captured_table(value), ComplexPairs() if value.dtype.kind == "c" else SCALARS
            )
        if is_dlpack_array(cls):
            raise KernelCompileError(
                "A kernel cannot use an array that it was not given.\n"
                "Pass it as an argument. A constant table can be a NumPy array or a tuple, and "
                "scratch memory comes from cb.local."
            )
        return value


class Frame:
    """One scope of Python: an inlined call, or a comprehension."""

    def __init__(
        self,
        flow: Flow,
        function: Function,
        names: Collection[str],
        caller: Location | None = None,
        parent: Frame | None = None,
    ) -> None:
        self.flow = flow
        self.builder = flow.builder
        self.function = function
        """The outermost function around this scope, whose globals and source it shares."""
        self.names = names
        self.caller = caller
        self.parent = parent
        """The scope that this one is written in, if that is part of a kernel too."""
        self.hidden: bool = parent is not None and parent.hidden
        """It is the library's code, so its statements are reported at the caller's line."""
        self.variables: dict[str, Any] = {}
        self.declared: dict[str, Annotation] = {}
        self.accumulators: set[str] = set()
        """The variables that started as a literal and have since been given run-time values."""
        self.assigning: Collection[str] = ()
        """The variables whose new values are being evaluated."""
        self.loops: list[tuple[Join, Join]] = []
        """Where `break` and `continue` go, for each open loop."""
        self.returns: Join | None = None
        """Where `return` goes, unless this is the kernel itself."""
        self._locations: dict[ast.AST, Location] = {}

    def at(self, node: ast.stmt | ast.expr) -> None:
        """Attribute what is emitted or raised from now on to `node`."""
        location = self.caller if self.hidden else self._locations.get(node)
        if location is None:
            location = self._locations[node] = self.function.source.locate(node, self.caller)
        self.builder.location = location

    def enter(self, node: FunctionNode) -> None:
        """Start on the function that this frame is a call of."""
        forbidden = assigned_in(node).forbidden
        if forbidden is not None:
            _refuse(self, forbidden)
        if is_users(self.function.__module__) and compares_identities(node):
            self.flow.expansion.identities.are_tracked = True

    def evaluate(self, node: ast.expr) -> Any:
        return (_RULES.get(type(node)) or _refuse)(self, node)

    def execute(self, statements: Iterable[ast.stmt]) -> bool:
        """Expand statements, and say whether control can pass beyond them."""
        for statement in statements:
            if not (_RULES.get(type(statement)) or _refuse)(self, statement):
                return False
        return True

    def mangled(self, name: str) -> str:
        """An attribute's name as Python has it: within a class `C`, `__x` is `_C__x`."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        # In a qualified name, each enclosing function is followed by `<locals>`, and no class is.
        path = self.function.python.__code__.co_qualname.split(".")
        classes = [outer for outer, inner in pairwise(path) if "<locals>" not in (outer, inner)]
        cls = classes[-1].lstrip("_") if classes else ""
        return f"_{cls}{name}" if cls else name

    def look_up(self, name: str) -> Any:
        frame: Frame | None = self
        while frame is not None:
            if name in frame.names:
                value = frame.variables.get(name, UNSET)
                if type(value) is Unusable:
                    raise KernelCompileError(f"`{name}` {value.reason}")
                return self.flow.latest(value)
            frame = frame.parent
        python, captures = self.function.python, self.flow.captures
        free = python.__code__.co_freevars
        if name in free and python.__closure__:
            value = captures.cell(python.__closure__[free.index(name)])
        else:
            value = self.function.scope.get(name, MISSING)
            if value is MISSING or name in python.__code__.co_names:
                found = captures.read_global(python, name)
                value = value if found is MISSING else found
        if value is MISSING:
            raise KernelCompileError(f"The name `{name}` is not defined.")
        return self.flow.admit(value)


UNSET = Unusable("may be unset here.\nAssign it on every path, or before the branch or loop.")


def _refuse(frame: Frame, node: ast.stmt | ast.expr) -> Any:
    frame.at(node)
    raise refusal(node)
