"""Divergence analysis: where a group of units takes different paths, and what its values are.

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

Description = TypeVar("Description")


@dataclass(frozen=True, slots=True)
class DivergenceCause:
    """Why some units are not here: a condition that differs among them, and how they left."""

    decision: If | Loop
    jump: Jump | None = None


@dataclass(slots=True)
class _Frame:
    construct: Construct
    parted: DivergenceCause | None = None
    """Why units are waiting for this construct's other branch, next iteration or end."""
    left: DivergenceCause | None = None
    """Why units have left this loop, and wait at its end."""


class Divergence(ABC, Generic[Description]):
    varying: Description

    def __init__(self, program: Program) -> None:
        self.shapes: dict[Value, Description] = self._given(program)
        self.split: set[Label] = set()
        """The labels that units reach at different times."""
        self.indirect: set[Jump] = set()
        """The jumps that pass units which are waiting, and so cannot be a real branch."""
        self.escapes: dict[Construct, dict[Label, DivergenceCause]] = {}
        """For each construct, the labels outside its body that indirect jumps in it go to."""
        self.divergent: dict[Statement, DivergenceCause] = {}
        """The statements that only part of the group may reach."""
        self._frames: list[_Frame] = []
        self._depth: dict[Label, int] = {}
        self._changed = True
        while self._changed:
            self._changed = False
            self._construct(program.root, None)

    @abstractmethod
    def of(self, value: Value) -> Description: ...

    @abstractmethod
    def is_uniform(self, value: Value) -> bool: ...

    @abstractmethod
    def _result(self, statement: Inst | Access) -> Description: ...

    @abstractmethod
    def _counter(self, start: Value, step: Value) -> Description: ...

    @abstractmethod
    def _join(self, a: Description, b: Description) -> Description: ...

    def _given(self, program: Program) -> dict[Value, Description]:
        return dict.fromkeys(program.forall.values if program.forall else (), self.varying)

    def has_divergent_exit(self, construct: Construct) -> bool:
        """Whether only some of the units that enter it may come out at its end."""
        return any(label is not construct.end for label in self.escapes.get(construct, ()))

    def _block(self, block: Block, divergent: DivergenceCause | None) -> None:
        for statement in block:
            if divergent is not None:
                self.divergent[statement] = divergent
            if isinstance(statement, (Inst, Access)):
                if statement.results:
                    self.shapes.update(dict.fromkeys(statement.results, self._result(statement)))
            elif isinstance(statement, Jump):
                self._jump(statement)
            else:
                self._construct(statement, divergent)
                for label, cause in self.escapes.get(statement, {}).items():
                    if label is not statement.end:
                        divergent = divergent or cause

    def _construct(self, construct: Construct, divergent: DivergenceCause | None) -> None:
        frame = _Frame(construct)
        self._depth[construct.end] = len(self._frames)
        self._frames.append(frame)
        own = None
        if isinstance(construct, Loop):
            divergent = self._enter_loop(construct, frame, divergent)
        elif isinstance(construct, If) and not self.is_uniform(construct.condition):
            own = DivergenceCause(construct)
        for block in blocks_of(construct):
            frame.parted = own
            self._block(block, divergent or own)
        self._frames.pop()

    def _enter_loop(
        self, loop: Loop, frame: _Frame, divergent: DivergenceCause | None
    ) -> DivergenceCause | None:
        self._depth[loop.head] = self._depth[loop.end]
        self._merge(loop.head, loop.inits)
        if loop.counter is not None:
            self.shapes[loop.counter] = self._counter(loop.args[0], loop.args[2])
            if not all(map(self.is_uniform, loop.span)):
                self._escape(loop, loop.end, DivergenceCause(loop))
                self.split.add(loop.end)
            self._merge(loop.end, loop.head.values)
        # Units that left in an earlier iteration are waiting from the top of this one.
        for label, cause in self.escapes.get(loop, {}).items():
            self._wait(label, cause)
            divergent = divergent or cause
        return divergent

    def _jump(self, jump: Jump) -> None:
        label = jump.label
        target, *crossed = self._frames[self._depth[label] :]
        reasons = [reason for frame in crossed for reason in (frame.parted, frame.left)]
        owner = target.construct
        if isinstance(owner, Loop):
            reasons.append(target.parted if label is owner.end else None)
        elif isinstance(owner, If) and not self.is_uniform(owner.condition):
            reasons.append(DivergenceCause(owner))
        reason = next(filter(None, reasons), None)
        if reason is not None:
            cause = DivergenceCause(reason.decision, jump)
            self._changed |= label not in self.split
            self.indirect.add(jump)
            self.split.add(label)
            self._wait(label, cause)
            for frame in [target, *crossed] if label is owner.end else crossed:
                self._escape(frame.construct, label, cause)
        self._merge(label, jump.args)

    def _escape(self, construct: Construct, label: Label, cause: DivergenceCause) -> None:
        labels = self.escapes.setdefault(construct, {})
        self._changed |= label not in labels
        labels.setdefault(label, cause)

    def _wait(self, label: Label, cause: DivergenceCause) -> None:
        frame = self._frames[self._depth[label]]
        if isinstance(frame.construct, Loop) and label is frame.construct.end:
            frame.left = frame.left or cause
        else:
            frame.parted = frame.parted or cause

    def _merge(self, label: Label, args: list[Value]) -> None:
        for value, arg in zip(label.values, args, strict=True):
            before = self.shapes.get(value)
            shape = self.varying if label in self.split else self.of(arg)
            self.shapes[value] = shape = shape if before is None else self._join(before, shape)
            self._changed |= before is not None and shape != before
