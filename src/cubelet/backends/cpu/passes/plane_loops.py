"""Split a kernel at its barriers, so that one vector of lanes runs each of a cube's planes in turn.

Barriers, and the control flow around them, stay at the level of the cube. Each stretch between
them, a *segment*, becomes a loop over planes. A value that a later segment needs is computed again
if that takes only scalar work, and is otherwise kept in a slot with room for each plane.

Needs barriers that every unit reaches. Afterwards there is no `SYNC_CUBE`, `UNIT_POS` or
`PLANE_POS`, and every lane runs the root.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from cubelet.dtypes import DType
from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Builder,
    Construct,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Product,
    Program,
    Scope,
    Space,
    Statement,
    TargetProperties,
    Value,
    blocks_of,
    const,
    labels_of,
    results_of,
    walk,
)
from cubelet.ir.rewrite import Copier
from cubelet.passes.forall import go_on_if
from cubelet.passes.lanes import Lanes
from cubelet.passes.ranges import Ranges
from cubelet.passes.simplify import simplify
from cubelet.passes.uniformity import Uniformity, is_barrier

_LONGEST_RECOMPUTED_CHAIN = 48


def loop_over_planes(program: Program, target: TargetProperties, width: int) -> Program:
    return simplify(_Splitter(program, target, width).run())


@dataclass(eq=False)
class _Segment:
    """The body of one loop over planes, or a place at the level of the cube."""

    body: Block
    plane: Value
    unit: Value
    known: dict[Value, Value] = field(default_factory=dict)
    """What stands here for each value of the original program."""


class _Splitter:
    def __init__(self, program: Program, target: TargetProperties, width: int) -> None:
        self.program, self.target, self.width = program, target, width
        self.builder = Builder(program)
        self.planes = -(-program.units // self.width)
        self.cube_level: set[Statement] = set()
        """The statements that the cube runs as one."""
        self.divergent_labels: set[Label] = set()
        self.defining_segment: dict[Value, _Segment] = {}
        self.slots: dict[Value, Buffer] = {}
        self.labels: dict[Label, Label] = {program.root.end: program.root.end}
        """What each label at the level of the cube becomes."""
        self.destination: Buffer | None = None
        """For each unit, the label of the cube's that it last jumped to."""
        self.locals: dict[Buffer, Buffer] = {}

    def run(self) -> Program:
        program = self.program
        if self.planes > 1 and any(map(is_barrier, program.statements())):
            self.uniformity = Uniformity(program)
            self.lanes = Lanes(program, Ranges(program, self.target), self.width)
            self.classify(program.root.body, {})
            for buffer in program.buffers_in(Space.LOCAL):
                length = buffer.length * self.planes
                self.locals[buffer] = dataclasses.replace(buffer, length=length)
            program.buffers = [self.locals.get(buffer, buffer) for buffer in program.buffers]
            if any(
                isinstance(s, If | Scope) and self.uniformity.has_divergent_exit(s)
                for s in self.cube_level
            ):
                self.destination = self.slot(program.index_type, per_lane=True)
        program.root.body = self.block(program.root.body, program.root.end)
        return program

    def classify(self, block: Block, around: dict[Label, int]) -> int:
        """Mark what holds a barrier, or a jump out of it that the whole cube takes.

        Gives the depth of the outermost label that such a jump goes to; -1 for a barrier.
        """
        depth = outermost = len(around) + 1
        for statement in block:
            reach = -1 if is_barrier(statement) or isinstance(statement, Product) else depth
            if isinstance(statement, Jump):
                if statement in self.uniformity.divergent:
                    self.divergent_labels.add(statement.label)
                else:
                    reach = around.get(statement.label, 0)
            elif isinstance(statement, Construct):
                inner = around | dict.fromkeys(labels_of(statement), depth)
                reach = min([self.classify(side, inner) for side in blocks_of(statement)])
            if reach < depth:
                self.cube_level.add(statement)
            outermost = min(outermost, reach)
        return outermost

    def block(self, block: Block, idle: Label) -> Block:
        """`idle` is where the cube goes once its units have jumped to different places."""
        out: Block = []
        pending: Block = []
        arriving: Label | None = None
        for statement in block:
            if statement not in self.cube_level:
                pending.append(statement)
                continue
            if isinstance(statement, Jump):
                args = self.jump_together(out, pending, statement.label, statement.args)
                return [*out, Jump(self.labels[statement.label], args, statement.location)]
            if isinstance(statement, Construct):
                self.construct(out, pending, statement)
                arriving = statement.end if self.uniformity.has_divergent_exit(statement) else None
            elif pending:
                self.segment(out, pending)
            if isinstance(statement, Product):
                args = self.at_cube_level(out, statement.args)
                out.append(dataclasses.replace(statement, args=args))
            pending = []
        if pending:
            self.segment(out, pending, arriving=arriving, completes=False)
        label = self.labels[idle]
        return [*out, Jump(label, [const(value.type, 0) for value in label.values])]

    def construct(self, out: Block, pending: Block, old: Construct) -> None:
        self.assign_slots(labels_of(old))
        end = self.labels[old.end]
        if isinstance(old, Loop):
            inits = self.jump_together(out, pending, old.head, old.inits)
            args = [*self.at_cube_level(out, old.span), *inits]
            body = self.block(old.body, old.head)
            out.append(Loop(args, old.counter, body, self.labels[old.head], end, old.location))
            return
        if pending:
            self.segment(out, pending)
        condition = self.at_cube_level(out, old.args)
        sides = [self.block(side, old.end) for side in blocks_of(old)]
        new = If(condition, sides[0], sides[1], end) if condition else Scope(sides[0], end)
        new.location = old.location
        out.append(new)

    def assign_slots(self, labels: list[Label]) -> None:
        """A value that is the same across the cube stays with its label."""
        same = self.uniformity.of
        columns = list(zip(*(label.values for label in labels), strict=True))
        # A value that stays must not be computed again from a slot that the jump has just changed.
        together = self.divergent_labels.isdisjoint(labels) and all(
            same(values[0]) == same(values[-1]) for values in columns
        )
        for values in columns:
            if not (together and same(values[0])):
                per_lane = not all(map(self.lanes.is_uniform, values))
                self.slots.update(dict.fromkeys(values, self.slot(values[0].type, per_lane)))
        for label in labels:
            self.labels[label] = Label([v for v in label.values if v not in self.slots])

    def slot(self, dtype: DType, per_lane: bool) -> Buffer:
        buffer = Buffer("slot", dtype, Space.LOCAL if per_lane else Space.SHARED, self.planes)
        self.program.buffers.append(buffer)
        return buffer

    def jump_together(
        self, out: Block, pending: Block, label: Label, args: list[Value]
    ) -> list[Value]:
        """Run `pending`, fill the label's slots, and give the rest of its values."""
        pairs = list(zip(label.values, args, strict=True))
        if self.destination or any(value in self.slots for value, _ in pairs):
            self.segment(out, [*pending, Jump(label, args)])
        elif pending:
            self.segment(out, pending)
        return self.at_cube_level(out, [arg for value, arg in pairs if value not in self.slots])

    def at_cube_level(self, out: Block, values: Sequence[Value]) -> list[Value]:
        first = _Segment(out, self.builder.index(0), self.builder.index(0))
        return [self.fetch(first, value) for value in values]

    def segment(
        self, out: Block, statements: Block, arriving: Label | None = None, completes: bool = True
    ) -> None:
        """Append a loop over planes. With `arriving`, only the units that came there take part."""
        b = self.builder
        b.block, b.location = out, statements[0].location
        plane: Value = b.index(0)
        if self.planes == 1:
            scope = b.scope()
            b.block, done = scope.body, scope.end
        else:
            loop = b.loop([], [b.index(0), b.index(self.planes), b.index(1)])
            loop.is_layout = True
            b.block, done, plane = loop.body, loop.head, loop.counter or plane
        unit = b.op(Op.ADD, b.op(Op.MUL, plane, b.index(self.width)), b.op(Op.UNIT_POS_PLANE))
        if self.program.units % self.width:
            go_on_if(b, b.op(Op.LT, unit, b.index(self.program.units)), done)
        if arriving and self.destination:
            (destination,) = b.access(Op.LOAD, self.destination, plane)
            go_on_if(b, b.op(Op.EQ, destination, self.number_of(arriving)), done)

        segment = _Segment(b.block, plane, unit)
        for statement in walk(statements):
            for arg in statement.args:
                self.fetch(segment, arg)
        segment.body += self.localise(Copier(segment.known).block(statements), segment, done)
        if completes:
            if not isinstance(statements[-1], Jump):
                segment.body.append(Jump(done, []))
            self.defining_segment.update((v, segment) for s in statements for v in results_of(s))

    def number_of(self, label: Label) -> Value:
        return self.builder.index(list(self.labels).index(label))

    def localise(self, block: Block, segment: _Segment, done: Label) -> Block:
        """Give copied statements the plane's position, its local memory and its own end."""
        b = self.builder
        out: Block = []
        for statement in block:
            for inner in blocks_of(statement):
                inner[:] = self.localise(inner, segment, done)
            b.block = out
            if isinstance(statement, Inst) and statement.op in (Op.UNIT_POS, Op.PLANE_POS):
                position = segment.unit if statement.op is Op.UNIT_POS else segment.plane
                statement.op, statement.args = Op.ADD, [position, b.index(0)]
            elif isinstance(statement, Access) and statement.buffer in self.locals:
                first = b.op(Op.MUL, segment.plane, b.index(statement.buffer.length))
                statement.args[0] = b.op(Op.ADD, first, statement.offset)
                statement.buffer = self.locals[statement.buffer]
            elif isinstance(statement, Jump) and statement.label in self.labels:
                for value, arg in zip(statement.label.values, statement.args, strict=True):
                    if value in self.slots:
                        b.access(Op.STORE, self.slots[value], segment.plane, operands=[arg])
                if self.destination:
                    destination = self.number_of(statement.label)
                    b.access(Op.STORE, self.destination, segment.plane, operands=[destination])
                statement.label, statement.args = done, []
            if not is_barrier(statement):
                out.append(statement)
        return out

    def fetch(self, segment: _Segment, value: Value, depth: int = 0) -> Value:
        """Make a value from another segment available at the end of this one's body."""
        if value in segment.known or not (value in self.defining_segment or value in self.slots):
            return segment.known.get(value, value)
        b, inst = self.builder, value.source
        if inst and inst.op.pure and depth < _LONGEST_RECOMPUTED_CHAIN and self.is_cheap(inst):
            args = [self.fetch(segment, arg, depth + 1) for arg in inst.args]
            b.block = segment.body
            own = {Op.UNIT_POS: segment.unit, Op.PLANE_POS: segment.plane}
            segment.known[value] = own.get(inst.op) or b.op(inst.op, *args, to=value.type)
            return segment.known[value]
        if value not in self.slots:
            source = self.defining_segment[value]
            self.slots[value] = self.slot(value.type, not self.lanes.is_uniform(value))
            b.block = []
            b.access(Op.STORE, self.slots[value], source.plane, operands=[source.known[value]])
            source.body[-1:-1] = b.block
        b.block = segment.body
        (segment.known[value],) = b.access(Op.LOAD, self.slots[value], segment.plane)
        return segment.known[value]

    def is_cheap(self, inst: Inst) -> bool:
        logic = inst.results[0].type.is_bool
        return all(
            (logic and arg.type.is_bool) or not self.lanes.of(arg).is_varying for arg in inst.args
        )
