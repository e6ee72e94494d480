"""What `fastmath=True` allows, as far as it is the same for every target.

`relax` marks the user's float operations, which lets `stdlib` and the back ends approximate them.
`regroup` turns divisions into products, and gathers the operands that a loop does not change.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import partial

from cubelet.dtypes import f32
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
    results_of,
)
from cubelet.ir.rewrite import rewrite


def relax(program: Program) -> Program:
    for inst in program.statements():
        if isinstance(inst, Inst) and inst.op.pure and inst.op is not Op.FMA and inst.args:
            inst.relaxed = inst.results[0].type.is_float
    return program


def regroup(program: Program, has_rsqrt: bool) -> Program:
    """Needs `simplify`. `has_rsqrt` says that `RSQRT` on `f32` is cheaper than a division."""
    return rewrite(program, _Regrouper(program, has_rsqrt).rule)


class _Regrouper:
    def __init__(self, program: Program, has_rsqrt: bool) -> None:
        self.has_rsqrt = has_rsqrt
        self.levels: dict[Value, int] = {}
        """How often a value changes: 0 for never in a launch, 1 for each unit, more in loops."""
        self.depths: dict[Statement, int] = {}
        self.uses: Counter[Value] = Counter()
        self.divisors: Counter[Value] = Counter()
        self._survey(program.root.body, 1)

    def _survey(self, block: Block, depth: int) -> None:
        for statement in block:
            self.uses.update(statement.args)
            self.depths[statement], level = depth, depth
            if isinstance(statement, Inst) and statement.op.pure:
                level = max(map(self.level, statement.args), default=1)
                if statement.op is Op.DIV:
                    self.divisors[statement.args[1]] += 1
            self.levels.update(dict.fromkeys(results_of(statement), level))
            if isinstance(statement, Loop):
                changing = [*statement.head.values, *filter(None, [statement.counter])]
                self.levels.update(dict.fromkeys(changing, depth + 1))
            for inner in blocks_of(statement):
                self._survey(inner, depth + isinstance(statement, Loop))

    def level(self, value: Value) -> int:
        return self.levels.get(value, 0)

    def emit(self, b: Builder, op: Op, *args: Value) -> Value:
        result = b.op(op, *args, relaxed=True)
        self.levels[result] = max(map(self.level, args))
        return result

    def rule(self, b: Builder, inst: Statement) -> list[Value] | None:
        if not isinstance(inst, Inst) or not inst.relaxed:
            return None
        result = None
        if inst.op is Op.DIV and (reciprocal := self.reciprocal(b, inst)) is not None:
            x, result = inst.args[0], reciprocal
            if not (isinstance(x, Const) and x.value == 1):
                result = self.gathered(b, Op.MUL, x, result) or self.emit(b, Op.MUL, x, result)
        elif inst.op in (Op.ADD, Op.MUL):
            result = self.gathered(b, inst.op, *inst.args) or self.chained(b, inst)
        if result is None:
            return None
        self.uses[result] += self.uses[inst.results[0]]
        self.divisors[result] += self.divisors[inst.results[0]]
        return [result]

    def reciprocal(self, b: Builder, division: Inst) -> Value | None:
        """One over the divisor, if multiplying by that is cheaper than dividing."""
        emit, (dividend, divisor) = partial(self.emit, b), division.args
        if isinstance(divisor, Const):
            return _normal(divisor, 1 / divisor.value if divisor.value else math.inf)
        if self.has_rsqrt and divisor.type is f32 and (found := _power_of_root(divisor)):
            result = root = emit(Op.RSQRT, found[0])
            for _ in range(found[1] - 1):
                result = emit(Op.MUL, result, root)
            return result
        is_shared = self.divisors[divisor] > 1 or self.level(divisor) < self.level(dividend)
        return emit(Op.DIV, const(divisor.type, 1), divisor) if is_shared else None

    def gathered(self, b: Builder, op: Op, x: Value, y: Value) -> Value | None:
        """`(p op q) op y` as `p op (q op y)`, if `q` and `y` change less often than `p`."""
        y, x = sorted((x, y), key=self.level)
        inner = x.source
        if inner is None or inner.op is not op or not inner.relaxed or self.uses[x] != 1:
            return None
        q, p = sorted(inner.args, key=self.level)
        if max(self.level(q), self.level(y)) >= self.level(p):
            return None
        if isinstance(q, Const) and isinstance(y, Const):
            both = _normal(q, q.value * y.value if op is Op.MUL else q.value + y.value)
            return both and self.emit(b, op, p, both)
        return self.emit(b, op, p, self.emit(b, op, q, y))

    def chained(self, b: Builder, inst: Inst) -> Value | None:
        """`(p * q + r * s) + y` as `(y + p * q) + r * s`, in which every product can fuse."""
        y, total = sorted(inst.args, key=self.level)
        if inst.op is not Op.ADD or _is(y, Op.MUL) or self.level(y) == self.level(total):
            return None
        terms = []
        while (
            total.source and total.source.relaxed and self.uses[total] == 1 and _is(total, Op.ADD)
        ):
            total, term = total.source.args
            terms.append(term)
        if not terms or not all(_is(term, Op.MUL) for term in [total, *terms]):
            return None
        for term in [total, *reversed(terms)]:
            y = self.emit(b, Op.ADD, y, term)
        return y


def _normal(like: Value, number: float) -> Const | None:
    """The constant, unless it would overflow or lose digits."""
    return const(like.type, number) if 4 / like.type.max <= abs(number) <= like.type.max else None


def _power_of_root(value: Value) -> tuple[Value, int] | None:
    """The `a` and `n` for which `value` is written as a product that equals `sqrt(a) ** n`."""
    factors = [value]
    for _ in range(3):
        factors = [
            part
            for factor in factors
            for part in (factor.source.args if _is(factor, Op.MUL) and factor.source else [factor])
        ]
    for factor in factors:
        if _is(factor, Op.SQRT) and factor.source:
            square = factor.source.args[0]
            if all(other is factor or other is square for other in factors):
                return square, len(factors) + factors.count(square)
    return None


def _is(value: Value, op: Op) -> bool:
    return value.source is not None and value.source.op is op
