"""Where a group of units that start together part ways, and what that makes of their values.

The group is a cube in `uniformity.py` and a plane in `lanes.py`. Each gives its own description of
a value across the group; this module follows those through branches, loops and jumps.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from cubelet.ir import (
    Access,
    Block,
    Construct,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Program,
    Statement,
    Value,
    blocks_of,
)

Shape = TypeVar("Shape")


@dataclass(frozen=True, slots=True)
class Parting:
    """Why some units are missing: a condition that differs among them, and how they left."""

    decision: If | Loop
    jump: Jump | None = None


@dataclass(slots=True)
class _Frame:
    construct: Construct
    parted: Parting | None = None
    """Units wait for this construct's other branch, next iteration or end."""
    left: Parting | None = None
    """Units have left this loop, and wait at its end."""


class Divergence(ABC, Generic[Shape]):
    varying: Shape

    def __init__(self, program: Program) -> None:
        self.shapes: dict[Value, Shape] = self._given(program)
        self.split: set[Label] = set()
        """The labels that units reach at different times."""
        self.indirect: set[Jump] = set()
        """The jumps that pass units which are waiting, and so cannot be a real branch."""
        self.escapes: dict[Construct, dict[Label, Parting]] = {}
        """For each construct, the labels outside its body that indirect jumps in it go to."""
        self.missing: dict[Statement, Parting] = {}
        """The statements that only part of the group may reach."""
        self._frames: list[_Frame] = []
        self._depth: dict[Label, int] = {}
        self._changed = True
        while self._changed:
            self._changed = False
            self._construct(program.root, None)

    @abstractmethod
    def of(self, value: Value) -> Shape: ...

    @abstractmethod
    def is_uniform(self, value: Value) -> bool: ...

    @abstractmethod
    def _result(self, statement: Inst | Access) -> Shape: ...

    @abstractmethod
    def _counter(self, start: Value, step: Value) -> Shape: ...

    @abstractmethod
    def _join(self, a: Shape, b: Shape) -> Shape: ...

    def _given(self, program: Program) -> dict[Value, Shape]:
        return dict.fromkeys(program.forall.values if program.forall else (), self.varying)

    def is_lossy(self, construct: Construct) -> bool:
        """Whether only some of the units that enter it may come out at its end."""
        return any(label is not construct.end for label in self.escapes.get(construct, ()))

    def _block(self, block: Block, missing: Parting | None) -> None:
        for statement in block:
            if missing is not None:
                self.missing[statement] = missing
            if isinstance(statement, (Inst, Access)):
                if statement.results:
                    self.shapes.update(dict.fromkeys(statement.results, self._result(statement)))
            elif isinstance(statement, Jump):
                self._jump(statement)
            else:
                self._construct(statement, missing)
                for label, parting in self.escapes.get(statement, {}).items():
                    if label is not statement.end:
                        missing = missing or parting

    def _construct(self, construct: Construct, missing: Parting | None) -> None:
        frame = _Frame(construct)
        self._depth[construct.end] = len(self._frames)
        self._frames.append(frame)
        own = None
        if isinstance(construct, Loop):
            missing = self._enter_loop(construct, frame, missing)
        elif isinstance(construct, If) and not self.is_uniform(construct.condition):
            own = Parting(construct)
        for block in blocks_of(construct):
            frame.parted = own
            self._block(block, missing or own)
        self._frames.pop()

    def _enter_loop(self, loop: Loop, frame: _Frame, missing: Parting | None) -> Parting | None:
        self._depth[loop.head] = self._depth[loop.end]
        self._merge(loop.head, loop.inits)
        if loop.counter is not None:
            self.shapes[loop.counter] = self._counter(loop.args[0], loop.args[2])
            if not all(map(self.is_uniform, loop.span)):
                self._escape(loop, loop.end, Parting(loop))
                self.split.add(loop.end)
            self._merge(loop.end, loop.head.values)
        # Units that left in an earlier iteration are waiting from the top of this one.
        for label, parting in self.escapes.get(loop, {}).items():
            self._wait(label, parting)
            missing = missing or parting
        return missing

    def _jump(self, jump: Jump) -> None:
        label = jump.label
        target, *crossed = self._frames[self._depth[label] :]
        reasons = [reason for frame in crossed for reason in (frame.parted, frame.left)]
        owner = target.construct
        if isinstance(owner, Loop):
            reasons.append(target.parted if label is owner.end else None)
        elif isinstance(owner, If) and not self.is_uniform(owner.condition):
            reasons.append(Parting(owner))
        reason = next(filter(None, reasons), None)
        if reason is not None:
            parting = Parting(reason.decision, jump)
            self._changed |= label not in self.split
            self.indirect.add(jump)
            self.split.add(label)
            self._wait(label, parting)
            for frame in [target, *crossed] if label is owner.end else crossed:
                self._escape(frame.construct, label, parting)
        self._merge(label, jump.args)

    def _escape(self, construct: Construct, label: Label, parting: Parting) -> None:
        labels = self.escapes.setdefault(construct, {})
        self._changed |= label not in labels
        labels.setdefault(label, parting)

    def _wait(self, label: Label, parting: Parting) -> None:
        frame = self._frames[self._depth[label]]
        if isinstance(frame.construct, Loop) and label is frame.construct.end:
            frame.left = frame.left or parting
        else:
            frame.parted = frame.parted or parting

    def _merge(self, label: Label, args: list[Value]) -> None:
        for value, arg in zip(label.values, args, strict=True):
            before = self.shapes.get(value)
            shape = self.varying if label in self.split else self.of(arg)
            self.shapes[value] = shape = shape if before is None else self._join(before, shape)
            self._changed |= before is not None and shape != before
