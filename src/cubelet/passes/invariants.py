"""Find the values that a loop does not change, and compute them before it."""

from __future__ import annotations

from cubelet.ir import Builder, Const, If, Inst, Loop, Op, Value, results_of, walk

_DEEPEST_INDEX = 16


class Invariants:
    """The values that are the same in every iteration of a loop, or on both sides of a branch."""

    def __init__(self, construct: Loop | If, builder: Builder) -> None:
        self.builder = builder
        self.depths: dict[Value, int] = {}
        """For each value that it defines, how many operations inside it lead to it."""
        for statement in walk([construct]):
            depth = _DEEPEST_INDEX
            values = [] if statement is construct else results_of(statement)
            if isinstance(statement, Inst) and statement.op.pure:
                depth = 1 + max((self.depths.get(arg, 0) for arg in statement.args), default=0)
            elif isinstance(statement, Loop):
                values = [*values, *statement.head.values, *filter(None, [statement.counter])]
            self.depths.update(dict.fromkeys(values, depth))
        self.copies: dict[Value, Value] = {}

    def is_invariant(self, value: Value) -> bool:
        return self.depths.get(value, 0) < _DEEPEST_INDEX

    def is_inside(self, value: Value) -> bool:
        return value in self.depths

    def step_of(self, value: Value, counter: Value, depth: int = _DEEPEST_INDEX) -> int | None:
        """How much a value grows when the counter grows by one, if that is a constant."""
        if value is counter or self.is_invariant(value):
            return int(value is counter)
        inst = value.source
        if inst is None or not depth or inst.op not in (Op.ADD, Op.SUB, Op.MUL):
            return None
        a, b = (self.step_of(arg, counter, depth - 1) for arg in inst.args)
        if a is None or b is None:
            return None
        if inst.op is Op.MUL:
            return a * inst.args[1].value if isinstance(inst.args[1], Const) else None
        return a + b if inst.op is Op.ADD else a - b

    def hoisted(self, value: Value) -> Value:
        """The same value, computed before the loop."""
        if value in self.depths and value not in self.copies:
            inst = value.source
            assert inst is not None
            self.copies[value] = self.builder.op(
                inst.op, *map(self.hoisted, inst.args), to=value.type, relaxed=inst.relaxed
            )
        return self.copies.get(value, value)
