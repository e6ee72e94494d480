"""Print a program's body as C-like statements. A subclass supplies the dialect.

Needs `normalize_counted_loops` to have run. Every identifier is generated: `vN` for values and
temporaries. The dialect writes what stands around the body, and calls `name` to learn what the
parameters are called.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from cubelet.backends.c_family.jumps import JumpRoutes
from cubelet.backends.c_family.tables import Table, key_of
from cubelet.dtypes import DType, bool_, integer_type, u32
from cubelet.errors import Location
from cubelet.ir import (
    Access,
    Block,
    Const,
    Construct,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Program,
    Value,
    const,
)
from cubelet.passes.ranges import Ranges


@dataclass(eq=False)
class _Frame:
    """A construct that is being printed."""

    construct: Construct
    flag_lines: dict[Label, int] = field(default_factory=dict)
    """For each of its labels, the line that is kept free to declare a flag."""
    passing: dict[Label, None] = field(default_factory=dict)
    """The labels whose flagged jumps leave it."""


class Printer(ABC):
    operations: Table
    approximations: Table
    """Cheaper rows, for the operations that `fastmath` has relaxed."""
    forever: str
    """What opens a loop with no condition."""
    leavable: tuple[str, str]
    """What opens and closes a `switch` with one case."""

    def __init__(
        self, program: Program, lanes: str | None = None, ranges: Ranges | None = None
    ) -> None:
        """If plane operations need masks, give the mask of the lanes at entry, and `ranges`."""
        self.program = program
        self.lanes = lanes
        """The mask of active lanes. It is right at every plane operation."""
        self._routes = JumpRoutes(program, ranges)
        self._lines: list[str] = []
        self._depth = 1
        self._names: dict[Value, str] = {}
        self._count = 0
        self._frames: list[_Frame] = []
        self._flags: dict[Label, str] = {}

    # What a dialect supplies.

    @abstractmethod
    def type_name(self, dtype: DType) -> str: ...

    @abstractmethod
    def literal(self, constant: Const) -> str:
        """An expression of the constant's type that needs no brackets."""

    @abstractmethod
    def declaration(self, name: str, dtype: DType, mutable: bool) -> str:
        """What stands before the `=` that gives a new variable its value."""

    @abstractmethod
    def convert(self, text: str, source: DType, target: DType) -> str:
        """One integer type as another, wrapping. It needs no brackets."""

    @abstractmethod
    def access(self, access: Access) -> Sequence[str]:
        """Emit an access that is in bounds, and give an expression for each result."""

    @abstractmethod
    def fault(self, site: int, reported: Sequence[Value]) -> None:
        """Emit what records a fault. The unit goes on afterwards, so barriers stay uniform."""

    def operation(self, inst: Inst) -> Sequence[str]:
        """Give an expression for each result, or emit the effect. Override what no row can say."""
        type_name = self.type_name(inst.results[0].type) if inst.results else ""
        key = key_of(inst)
        template = (inst.relaxed and self.approximations.get(key)) or self.operations[key]
        text = template.format(*map(self.name, inst.args), T=type_name, lanes=self.lanes)
        if inst.results:
            return [text]
        self.emit(f"{text};")
        return []

    def vote(self, lanes: str, condition: str) -> str:
        """The mask of those among `lanes` where `condition` holds. All of `lanes` evaluate it."""
        raise NotImplementedError("a dialect that passes `lanes` must say how they vote")

    def locate(self, location: Location) -> None:  # noqa: B027 - not every language can say it
        """Called before each statement that has a source line."""

    # What a dialect calls.

    def body(self) -> str:
        """The statements of the kernel, which leave it by `return` or by running off the end."""
        self._construct(self.program.root)
        return "".join(f"{line}\n" for line in self._lines if line.strip())

    def name(self, value: Value) -> str:
        if isinstance(value, Const):
            return self.literal(value)
        if value not in self._names:
            self._names[value] = self.fresh()
        return self._names[value]

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def emit(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    def define(self, dtype: DType, text: str, mutable: bool = False) -> str:
        """Emit a new variable, and give its name."""
        name = self.fresh()
        self.emit(f"{self.declaration(name, dtype, mutable)} = {text};")
        return name

    def bind(self, values: Sequence[Value], texts: Sequence[str], mutable: bool = False) -> None:
        """Emit a new variable for each of `values`."""
        for value, text in zip(values, texts, strict=True):
            self._names[value] = self.define(value.type, text, mutable)

    @contextmanager
    def nested(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.emit(opening)
        self._depth += 1
        yield
        self._depth -= 1
        self.emit(closing)

    # Straight code.

    def _block(self, block: Block) -> None:
        lanes = self.lanes
        for statement in block:
            if statement.location is not None:
                self.locate(statement.location)
            match statement:
                case Inst(op=Op.ASSERT):
                    with self.nested(f"if (!{self.name(statement.args[0])}) {{"):
                        self.fault(statement.site, [])
                case Inst():
                    self.bind(statement.results, self.operation(statement))
                case Access(rank=0):
                    self.bind(statement.results, self.access(statement))
                case Access():
                    self._checked(statement)
                case Jump():
                    self._jump(statement)
                case _:
                    self._construct(statement)
        self.lanes = lanes

    def _declare(self, values: Sequence[Value]) -> None:
        self.bind(values, [self.literal(const(value.type, 0)) for value in values], mutable=True)

    def _checked(self, access: Access) -> None:
        def unsigned(value: Value) -> str:
            return self.convert(self.name(value), value.type, integer_type(value.type.bits, False))

        self._declare(access.results)
        inside = " & ".join(f"({unsigned(i)} < {unsigned(n)})" for i, n in access.bounds)
        with self.nested(f"if (!({inside})) {{"):
            self.fault(access.site, access.reported)
        if access.op is not Op.CHECK:
            with self.nested("else {"):
                for result, text in zip(access.results, self.access(access), strict=True):
                    self.emit(f"{self.name(result)} = {text};")

    # Control flow.

    def _construct(self, construct: Construct) -> None:
        frame = _Frame(construct)
        self._frames.append(frame)
        if isinstance(construct, Loop):
            self._loop(construct, frame)
        else:
            self._declare(construct.end.values)
            self._reserve_flag(frame, construct.end)
            if construct in self._routes.breakable:
                with self.nested(*self.leavable):
                    self._inside(construct)
            else:
                self._inside(construct)
        self._frames.pop()
        passing = [label for label in frame.passing if label is not construct.end]
        if self.lanes is not None and construct in self._routes.votes_after:
            self.lanes = self.define(u32, self.vote(self.lanes, self._none_of(passing)))
        for label in passing:
            with self.nested(f"if ({self._flags[label]}) {{"):
                self._leave_for(label, flagged=True)

    def _inside(self, construct: Construct) -> None:
        if not isinstance(construct, If):
            self._block(construct.body)
            return
        condition = self.name(construct.condition)
        entry = taken = skipped = self.lanes
        if entry is not None and construct in self._routes.votes_before:
            taken = self.define(u32, self.vote(entry, condition))
            skipped = self.define(u32, f"{entry} ^ {taken}")
        with self.nested(f"if ({condition}) {{"):
            self.lanes = taken
            self._block(construct.then)
        only = construct.orelse[0]
        if only not in self._routes.falling_through or only.args:
            with self.nested("else {"):
                self.lanes = skipped
                self._block(construct.orelse)
        self.lanes = entry

    def _loop(self, loop: Loop, frame: _Frame) -> None:
        self.bind(loop.head.values, [self.name(value) for value in loop.inits], mutable=True)
        self._names.update(zip(loop.end.values, map(self.name, loop.head.values), strict=True))
        self._reserve_flag(frame, loop.end)
        entry = self.lanes
        voting = entry is not None and loop in self._routes.votes_before
        if entry is not None and voting:
            self.lanes = self.define(u32, entry, mutable=True)
        opening, more = self.forever, "true"
        if loop.counter is not None:
            counter, (start, stop, step) = self.name(loop.counter), map(self.name, loop.span)
            down = isinstance(loop.args[2], Const) and loop.args[2].value < 0
            more = f"{counter} {'>' if down else '<'} {stop}"
            first = f"{self.declaration(counter, loop.counter.type, mutable=True)} = {start}"
            opening = f"for ({first}; {'' if voting else more}; {counter} += {step}) {{"
        with self.nested(opening):
            vote_line = self._reserve_line()
            self._reserve_flag(frame, loop.head)
            self._block(loop.body)
        if self.lanes is not None and voting:
            stays = f"({more}) && {self._none_of(list(frame.passing))}"
            vote = self.vote(self.lanes, stays)
            self._lines[vote_line] += f"{self.lanes} = {vote}; if (!({stays})) {{ break; }}"
        self.lanes = entry

    def _jump(self, jump: Jump) -> None:
        slots = [self.name(value) for value in jump.label.values]
        moves = []
        for slot, arg in zip(slots, jump.args, strict=True):
            text = self.name(arg)
            if text != slot:
                # The slots change all at once, so one that is also a source is read first.
                moves.append(f"{slot} = {self.define(arg.type, text) if text in slots else text};")
        for move in moves:
            self.emit(move)
        if jump not in self._routes.falling_through:
            self._leave_for(jump.label, flagged=False)

    def _leave_for(self, label: Label, flagged: bool) -> None:
        """Go to `label`, or as far towards it as one statement can."""
        routes = self._routes
        depth = next(k for k, frame in enumerate(self._frames) if label in frame.flag_lines)
        target = self._frames[depth]
        crossed = self._frames[depth if label is target.construct.end else depth + 1 :]
        exits = [frame for frame in crossed if frame.construct in routes.breakable]
        loops = [frame for frame in exits if isinstance(frame.construct, Loop)]
        voting = [frame for frame in loops if frame.construct in routes.votes_before]
        stopped = voting or any(f.construct in routes.votes_after for f in exits if f is not target)
        if not stopped and depth == 0:
            self.emit("return;")
        elif not stopped and not loops and label is not target.construct.end:
            self.emit("continue;")
        elif not stopped and exits == [target]:
            self.emit("break;")
        else:
            flag = self._flag(target, label)
            if not flagged:
                self.emit(f"{flag} = true;")
            exits[-1].passing[label] = None
            self.emit("continue;" if exits[-1] in voting else "break;")

    def _reserve_line(self) -> int:
        self.emit("")
        return len(self._lines) - 1

    def _reserve_flag(self, frame: _Frame, label: Label) -> None:
        frame.flag_lines[label] = self._reserve_line()

    def _flag(self, frame: _Frame, label: Label) -> str:
        """A flag is declared where its construct or iteration starts, so it needs no reset."""
        if label not in self._flags:
            flag = self._flags[label] = self.fresh()
            declaration = self.declaration(flag, bool_, mutable=True)
            self._lines[frame.flag_lines[label]] += f"{declaration} = false;"
        return self._flags[label]

    def _none_of(self, labels: Sequence[Label]) -> str:
        return " && ".join(f"!{self._flags[label]}" for label in labels) or "true"
