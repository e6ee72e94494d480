"""Control flow under a lane mask.

A jump that every waiting lane can follow is a real branch. Any other leaves its lanes and values at
the label, and goes to the *idle* block of the construct that it is in: the other side of a branch,
the next iteration, or the end. Small hot code is emitted twice, once with no mask.
"""

from __future__ import annotations

import itertools

from cubelet.backends.cpu.codegen.counter import Counter
from cubelet.backends.cpu.codegen.faults import holds_in_all_lanes
from cubelet.backends.cpu.codegen.labels import LabelState
from cubelet.backends.cpu.codegen.plane import Fill, Mask, Plane
from cubelet.backends.cpu.codegen.polling import PollPoints
from cubelet.backends.cpu.codegen.statements import Statements
from cubelet.backends.cpu.codegen.text import LlvmValue, Odds
from cubelet.backends.cpu.codegen.vectoriser import may_vectorise
from cubelet.ir import (
    Access,
    Block,
    Construct,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Scope,
    Statement,
    walk,
)

_LONGEST_COPIED_BLOCK = 64
_LONGEST_COPIED_LOOP = 400


class Control:
    def __init__(self, plane: Plane) -> None:
        self.plane, self.asm, self.lanes = plane, plane.asm, plane.lanes
        self.statements = Statements(plane)
        self.labels: dict[Label, LabelState] = {}
        self.idle = ""
        self.abandon = ""
        """Where the innermost layout loop ends."""
        self.loop_depth = 0
        self.irregular_branches = 0
        self.polls = PollPoints(plane)
        self.edge_loops = 0
        """How many of the loops around are `is_edge`, and so worth no copies."""

    def kernel(self, root: Scope) -> None:
        end = self.open(root.end, "cube.end")
        self.inside(root.body, self.plane.full, end.block)
        self.asm.start(end.block)

    def open(self, label: Label, hint: str) -> LabelState:
        self.labels[label] = LabelState(self.plane, label, hint, self.loop_depth)
        return self.labels[label]

    def inside(self, block: Block, mask: Mask, idle: str) -> None:
        plane = self.plane
        outer, self.idle, checked = self.idle, idle, len(plane.checked)
        with plane.under(mask):
            self.block(block)
        self.idle = outer
        while len(plane.checked) > checked:
            plane.checked.popitem()

    def block(self, block: Block) -> None:
        plane, considered = self.plane, None
        for k, statement in enumerate(block):
            if plane.mask is not considered and not self.edge_loops:
                considered = plane.mask
                if considered.fill is Fill.USUALLY_FULL and self.gains_from_copy(block, k):
                    return self.twice(block[k:])
            if isinstance(statement, Inst) and statement.op is Op.SPECULATE:
                self.asm.go_on_if(
                    holds_in_all_lanes(plane, statement.args[0]), self.abandon, Odds.LIKELY
                )
            elif isinstance(statement, (Inst, Access)):
                self.statements.emit(statement)
            elif isinstance(statement, Jump):
                target = self.labels[statement.label]
                target.arrive(statement.args, self.loop_depth)
                self.asm.jump(self.idle if statement in self.lanes.indirect else target.block)
            else:
                self.construct(statement, completes=k + 1 < len(block))

    def gains_from_copy(self, block: Block, start: int) -> bool:
        rest = _if_short(block[start : start + _LONGEST_COPIED_BLOCK + 1], _LONGEST_COPIED_BLOCK)
        return rest is not None and sum(map(self.needs_mask, rest)) >= 2

    def needs_mask(self, statement: Statement) -> bool:
        if isinstance(statement, Access):
            return not self.lanes.is_uniform(statement.offset)
        return isinstance(statement, Inst) and statement.op.collective

    def twice(self, block: Block) -> None:
        asm, mask = self.asm, self.plane.mask
        masked = asm.label("masked")
        asm.go_on_if(self.plane.is_full(), masked, Odds.LIKELY)
        self.inside(block, self.plane.full, self.idle)
        asm.start(masked)
        self.inside(block, Mask(mask.bits, Fill.PARTIAL, is_edge=True), self.idle)

    def construct(self, construct: Construct, completes: bool) -> None:
        plane, asm = self.plane, self.asm
        entry, irregular = plane.mask, self.irregular_branches
        end = self.open(construct.end, "end")
        if isinstance(construct, If):
            self.branch(construct, end.block)
        elif isinstance(construct, Loop):
            self.loop(construct)
        else:
            self.inside(construct.body, entry, end.block)
        asm.start(end.block)
        if not completes:
            return asm.jump(self.idle)
        if self.lanes.has_divergent_exit(construct):
            bits = end.arrived()
            asm.go_on_if(asm.compare("ne", bits, 0), self.idle)
            plane.mask = _narrowed(entry, bits, irregular == self.irregular_branches)
        end.read()

    def branch(self, branch: If, end: str) -> None:
        plane, asm, entry = self.plane, self.asm, self.plane.mask
        otherwise = asm.label("else")
        if self.lanes.is_uniform(branch.condition):
            asm.go_on_if(plane.scalar(branch.condition), otherwise)
            self.inside(branch.then, entry, end)
            asm.start(otherwise)
            return self.inside(branch.orelse, entry, end)
        condition = plane.bits(branch.condition)
        self.irregular_branches += not condition.regular
        taken = plane.among_active(condition.bits)
        sides = [(branch.then, taken), (branch.orelse, plane.combine("xor", entry.bits, taken))]
        if _only_ends(branch.orelse, branch):
            sides.reverse()
        for (side, bits), following in zip(sides, (otherwise, end), strict=True):
            if not _only_ends(side, branch):  # That does no harm with no lanes.
                odds = Odds.SELDOM if self.leaves_loop(side) else Odds.UNKNOWN
                asm.go_on_if(asm.compare("ne", bits, 0), following, odds)
            self.inside(side, _narrowed(entry, bits, condition.regular), following)
            if following is otherwise:
                asm.start(otherwise)

    def leaves_loop(self, block: Block) -> bool:
        """LLVM sees such a block rejoin the loop, and would give it the loop's best registers."""
        last = block[-1]
        return isinstance(last, Jump) and self.labels[last.label].loop_depth < self.loop_depth

    def loop(self, loop: Loop) -> None:
        plane, asm, mask = self.plane, self.asm, self.plane.mask
        self.loop_depth += 1
        head = self.open(loop.head, "next")
        for cell, init in zip(head.cells, loop.inits, strict=True):
            cell.write(init)
        counter = Counter(plane, loop) if loop.counter else None
        self.edge_loops += loop.is_edge
        masked = mask.fill is not Fill.FULL or (counter is not None and counter.ragged)
        body = self.copyable_body(loop, counter) if masked else None
        if body is not None and any(map(self.needs_mask, body)):
            tail = asm.label("tail")
            asm.go_on_if(plane.is_full(), tail, Odds.LIKELY)
            with plane.under(plane.full):
                self.iterate(loop, counter, plane.full, tail if counter else None)
            asm.start(tail)
            mask = Mask(mask.bits, Fill.PARTIAL, is_edge=True)
        self.iterate(loop, counter, mask, None)
        self.edge_loops -= loop.is_edge
        self.loop_depth -= 1

    def copyable_body(self, loop: Loop, counter: Counter | None) -> list[Statement] | None:
        """The statements of a loop whose iterations with every lane may go in a copy of it."""
        if self.plane.mask.fill > Fill.USUALLY_FULL or self.edge_loops:
            return None
        if counter and counter.ragged and not counter.is_linear:
            return None
        body = _if_short(loop.body, _LONGEST_COPIED_LOOP)
        leaving = self.lanes.escapes.get(loop, ())
        jumps = (s for s in body or () if isinstance(s, Jump) and s in self.lanes.indirect)
        return None if any(jump.label in leaving for jump in jumps) else body

    def iterate(self, loop: Loop, counter: Counter | None, mask: Mask, tail: str | None) -> None:
        """Emit the loop. `tail` is where to go as soon as any lane's count runs out."""
        plane, asm = self.plane, self.asm
        head, end = self.labels[loop.head], self.labels[loop.end]
        head.block, latch = asm.label("next"), asm.label("latch")
        asm.store(mask.bits, head.lanes)
        top = asm.enter("loop")
        if tail is None and loop in self.lanes.escapes:
            mask = _narrowed(mask, head.arrived(), counter is not None and counter.is_linear)
            self.irregular_branches += mask.fill is Fill.MIXED
        head.expect()
        head.read()
        if counter is not None:
            counter.cell.read()
            if tail is not None:
                asm.go_on_if(counter.all_go_on(), tail)
            else:
                with plane.under(mask):
                    mask = self.test(loop, counter, end)
        self.inside(loop.body, mask, latch)

        asm.start(latch)
        asm.branch(asm.compare("ne", head.arrived(), 0), head.block, end.block)
        asm.start(head.block)
        if counter is not None:
            counter.advance()
        self.polls.count(loop)
        # With one lane a unit is ordinary scalar code, whose loops LLVM may unroll and vectorise.
        is_plain = plane.width == 1 and not self.edge_loops and loop not in self.polls.loops
        asm.jump(top, unroll=is_plain and may_vectorise(plane.program, loop))

    def test(self, loop: Loop, counter: Counter, end: LabelState) -> Mask:
        """Send the lanes that have finished to the end, and give the mask of the rest."""
        plane, asm, mask = self.plane, self.asm, self.plane.mask
        body, leave = asm.label("body"), asm.label("leave")
        if loop.is_layout:
            self.abandon = leave
        if not counter.ragged:
            asm.branch(counter.all_go_on(), body, leave)
            asm.start(leave)
            end.arrive(loop.head.values, self.loop_depth)
            asm.jump(end.block)
            asm.start(body)
            return mask
        staying = plane.among_active(counter.going_on().bits)
        asm.branch(asm.compare("ne", staying, mask.bits), leave, body, Odds.SELDOM)
        asm.start(leave)
        with plane.under(Mask(asm.binary("xor", mask.bits, staying), Fill.PARTIAL)):
            end.arrive(loop.head.values, self.loop_depth)
        asm.branch(asm.compare("ne", staying, 0), body, end.block)
        asm.start(body)
        return Mask(staying, mask.fill, mask.is_edge)


def _narrowed(mask: Mask, bits: LlvmValue, regular: bool) -> Mask:
    fill = max(mask.fill, Fill.USUALLY_FULL if regular else Fill.MIXED)
    return Mask(bits, fill, mask.is_edge and regular)


def _only_ends(side: Block, branch: If) -> bool:
    return isinstance(side[0], Jump) and side[0].label is branch.end


def _if_short(block: Block, limit: int) -> list[Statement] | None:
    """All the statements in `block`, if there are few and none is a loop."""
    statements = list(itertools.islice(walk(block), limit + 1))
    if len(statements) > limit or any(isinstance(s, Loop) for s in statements):
        return None
    return statements
