"""Fuse products with the sums that use them.

Needs dead code removed, since the uses of a product decide. Afterwards each fused pair is a
`MUL_ADD`, and a back end that fuses nothing more gives the same bits however it lays out the code.

A product is fused only if it then disappears. Otherwise one part of a kernel would see it rounded
and another not, and `t - floor(t)` could be negative.
"""

from __future__ import annotations

from collections import defaultdict

from cubelet.ir import (
    Block,
    Builder,
    Const,
    Inst,
    Loop,
    Op,
    Program,
    Statement,
    Value,
    blocks_of,
    const,
)
from cubelet.ir.rewrite import rewrite

_SUMS = (Op.ADD, Op.SUB)


def fuse_products(program: Program) -> Program:
    chosen = _FusionChooser(program).choose()

    def rule(builder: Builder, total: Statement) -> list[Value] | None:
        if not isinstance(total, Inst) or total not in chosen:
            return None
        side = chosen[total]
        product, negated = _without_negations(total.args[side])
        assert product.source is not None
        (a, b), addend = product.source.args, total.args[1 - side]
        if negated != (total.op is Op.SUB and side == 1):
            a, b = (
                (a, _negative(builder, b)) if isinstance(b, Const) else (_negative(builder, a), b)
            )
        if total.op is Op.SUB and side == 0:
            addend = _negative(builder, addend)
        return [builder.op(Op.MUL_ADD, a, b, addend, relaxed=total.relaxed)]

    return rewrite(program, rule) if chosen else program


def _negative(builder: Builder, value: Value) -> Value:
    if isinstance(value, Const):
        return const(value.type, -value.value)
    return builder.op(Op.NEG, value)


def _without_negations(value: Value) -> tuple[Value, bool]:
    negated = False
    while value.source is not None and value.source.op is Op.NEG:
        value, negated = value.source.args[0], not negated
    return value, negated


class _FusionChooser:
    def __init__(self, program: Program) -> None:
        self.uses: dict[Value, list[tuple[Statement, int]]] = {}
        """For each product, what uses it or its negation, and as which operand."""
        self.loops: dict[Statement, Loop | None] = {}
        self.delays: defaultdict[Value, int] = defaultdict(int)
        """How many operations a value comes after one that a loop carries; 0 if it needs none."""
        self._block(program.root.body, None)

    def _block(self, block: Block, loop: Loop | None) -> None:
        uses, delays = self.uses, self.delays
        for statement in block:
            if isinstance(statement, Inst) and statement.op.pure:
                result = statement.results[0]
                if loop and (delay := max((delays[arg] for arg in statement.args), default=0)):
                    delays[result] = delay + 1
                if statement.op is Op.NEG:
                    continue
                if statement.op is Op.MUL and result.type.is_float:
                    uses[result] = []
            self.loops[statement] = loop
            for side, arg in enumerate(statement.args):
                if arg.source is not None and (product := _without_negations(arg)[0]) in uses:
                    uses[product].append((statement, side))
            if isinstance(statement, Loop):
                delays.update((v, 1) for v in statement.head.values if v.type.is_float)
                self._block(statement.body, statement)
            else:
                for inner in blocks_of(statement):
                    self._block(inner, loop)

    def choose(self) -> dict[Statement, int]:
        """For each sum to fuse, which operand is the product."""

        # Of two products in one sum, fusing the one that a recurrence waits for shortens the wait.
        def priority(product: Value) -> tuple[int, int, int]:
            uses = self.uses[product]
            return len(uses), -self.delays[product], uses[0][1]

        chosen: dict[Statement, int] = {}
        for product in sorted(filter(self._can_fuse, self.uses), key=priority):
            if not any(total in chosen for total, _ in self.uses[product]):
                chosen.update(self.uses[product])
        return chosen

    def _can_fuse(self, product: Value) -> bool:
        source, uses = product.source, self.uses[product]
        assert source is not None
        if not uses or all(isinstance(arg, Const) for arg in source.args):
            return False
        return all(
            isinstance(total, Inst)
            and total.op in _SUMS
            and self.loops[total] is self.loops[source]
            and (len(uses) == 1 or not _involves(total.args[1 - side], product, 3))
            for total, side in uses
        )


def _involves(value: Value, product: Value, depth: int) -> bool:
    """Whether a few sums make `value` of `product`. `p - (p - a)` is there to round `p`."""
    value = _without_negations(value)[0]
    if value is product:
        return True
    source = value.source
    if not depth or source is None or source.op not in _SUMS:
        return False
    return any(_involves(arg, product, depth - 1) for arg in source.args)
