"""Range analysis: the interval that each integer lies in, for the units that compute it.

It starts from what a launch promises (`Parameter.bounds`, the address type, the cube's size) and
learns from the conditions on the way to each statement.
"""

from __future__ import annotations

from cubelet.dtypes import i32
from cubelet.ir import (
    Access,
    Block,
    Const,
    Form,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Program,
    Scope,
    Statement,
    TargetProperties,
    Value,
)
from cubelet.passes.intervals import Interval, contains, evaluate, full_range, union

MAX_UNITS = 1 << 62
"""No launch has this many units; the bound leaves position arithmetic room not to wrap."""

# For `a OP b`: whether a is the lesser operand, and by how much at least.
_ORDER = {Op.LT: (True, 1), Op.LE: (True, 0), Op.GT: (False, 1), Op.GE: (False, 0)}
_Fact = Value | tuple[Value, Value]


class Ranges:
    def __init__(self, program: Program, target: TargetProperties) -> None:
        self.operands: dict[Statement, list[Interval]] = {}
        """The intervals of each statement's `args` at that statement."""
        self.exact: set[Value] = set()
        """The results that did not wrap."""
        self.in_bounds: dict[Access, list[bool]] = {}
        """For each axis of an access, whether its check must pass."""
        self._defined = {p.value: p.bounds for p in program.parameters if p.bounds}
        if program.forall:
            self._defined.update(
                dict.fromkeys(program.forall.values, (0, largest_extent(program) - 1))
            )
        self._positions = _positions(program, target)
        # What the conditions so far imply: a value's interval, or a pair that is in order.
        self._known: dict[_Fact, Interval] = {}
        self._undo: list[tuple[_Fact, Interval | None]] = []
        self._heads: set[Label] = set()
        self._arrivals: dict[Label, int] = {}
        self._round = 0
        self._changed = True
        while self._changed:
            self._changed = False
            self._round += 1
            self._arrivals.clear()
            self._block(program.root.body)

    def of(self, value: Value) -> Interval:
        """The interval of an integer or bool where it is defined, and so everywhere."""
        if isinstance(value, Const):
            return (0, 0) if value.type.is_float else (int(value.value), int(value.value))
        return self._defined.get(value) or (
            (0, 0) if value.type.is_float else full_range(value.type)
        )

    def _here(self, value: Value) -> Interval:
        return self._known.get(value) or self.of(value)

    def _learn(self, fact: _Fact, interval: Interval) -> None:
        self._undo.append((fact, self._known.get(fact)))
        self._known[fact] = interval

    def _forget(self, mark: int) -> None:
        while len(self._undo) > mark:
            fact, before = self._undo.pop()
            if before is None:
                del self._known[fact]
            else:
                self._known[fact] = before

    def _block(self, block: Block) -> None:
        mark = len(self._undo)
        for statement in block:
            args = self.operands[statement] = [self._here(arg) for arg in statement.args]
            match statement:
                case Inst():
                    self._inst(statement, args)
                case Access():
                    self.in_bounds[statement] = [self._within(*pair) for pair in statement.bounds]
                case Jump():
                    self._arrive(statement.label, args)
                case If():
                    self._branch(statement)
                case Loop():
                    self._loop(statement, args)
                case Scope():
                    self._block(statement.body)
        self._forget(mark)

    def _within(self, index: Value, extent: Value) -> bool:
        low, high = self._here(index)
        return low >= 0 and (high < self._here(extent)[0] or (index, extent) in self._known)

    def _inst(self, inst: Inst, args: list[Interval]) -> None:
        if inst.op is Op.SPECULATE:
            self._assume(inst.args[0], True)
        if len(inst.results) != 1 or inst.results[0].type.is_float:
            return
        op, result = inst.op, inst.results[0]
        found: Interval | None = None
        if op.form is Form.POSITION:
            found = self._positions[op]
        elif op is Op.SELECT:
            found = union(args[1], args[2])
        elif op is Op.RAW_CAST:
            found = self._known.get(inst.args[0])
        elif args and not inst.args[0].type.is_float:
            dtype = inst.args[0].type
            found = args[0] if op is Op.CAST else evaluate(op, dtype, args)
        if found is not None and contains(full_range(result.type), found):
            self.exact.add(result)
            self._defined[result] = found
        else:
            self.exact.discard(result)
            self._defined.pop(result, None)

    def _arrive(self, label: Label, args: list[Interval]) -> None:
        is_head = label in self._heads
        first = label not in self._arrivals and not (is_head and self._round > 1)
        self._arrivals[label] = self._arrivals.get(label, 0) + 1
        for value, arrived in zip(label.values, args, strict=True):
            if first:
                self._defined[value] = arrived
                continue
            before = self._defined[value]
            if is_head and not contains(before, arrived):
                self._changed = True
                arrived = self._widened(value, before, arrived)
            self._defined[value] = union(before, arrived)

    def _widened(self, value: Value, before: Interval, arrived: Interval) -> Interval:
        """Jump to the limits of `i32`, then to the type's, so that loops settle in a few rounds."""
        low, high = full_range(value.type)
        if self._round > 4:
            return low, high
        if arrived[0] >= before[0]:
            low = before[0]
        elif arrived[0] >= i32.min:
            low = max(low, 0 if arrived[0] >= 0 else i32.min)
        if arrived[1] <= before[1]:
            high = before[1]
        elif arrived[1] <= i32.max:
            high = min(high, i32.max)
        return low, high

    def _branch(self, branch: If) -> None:
        completing = []
        for truth, side in ((True, branch.then), (False, branch.orelse)):
            mark, arrivals = len(self._undo), self._arrivals.get(branch.end)
            self._assume(branch.condition, truth)
            self._block(side)
            self._forget(mark)
            if self._arrivals.get(branch.end) != arrivals:
                completing.append(truth)
        if len(completing) == 1:
            self._assume(branch.condition, completing[0])

    def _assume(self, condition: Value, truth: bool) -> None:
        pending = [(condition, truth)]
        for condition, truth in pending:
            inst = condition.source
            if inst is None or len(pending) > 64:
                continue
            if inst.op is Op.NOT:
                pending.append((inst.args[0], not truth))
            elif inst.op is (Op.AND if truth else Op.OR):
                pending += [(arg, truth) for arg in inst.args]
            elif inst.op in _ORDER and inst.args[0].type.is_integer:
                ascending, gap = _ORDER[inst.op]
                lesser, greater = inst.args if ascending == truth else inst.args[::-1]
                self._order(lesser, greater, gap if truth else 1 - gap)
            elif truth and inst.op is Op.LT and (magnitude := _magnitude_below(inst)):
                self._learn(*magnitude)
            elif inst.op is (Op.EQ if truth else Op.NE) and inst.args[0].type.is_integer:
                self._order(inst.args[0], inst.args[1], 0)
                self._order(inst.args[1], inst.args[0], 0)

    def _order(self, lesser: Value, greater: Value, gap: int) -> None:
        """Learn that `lesser + gap <= greater`."""
        a, b = self._here(lesser), self._here(greater)
        if a[0] + gap > b[1]:
            return  # No unit gets here, so any intervals will do.
        self._learn(lesser, (a[0], min(a[1], b[1] - gap)))
        self._learn(greater, (max(b[0], a[0] + gap), b[1]))
        if gap:
            self._learn((lesser, greater), a)

    def _loop(self, loop: Loop, args: list[Interval]) -> None:
        self._heads.add(loop.head)
        self._arrive(loop.head, args[len(loop.span) :])
        mark = len(self._undo)
        if loop.counter is not None:
            start, stop, step = args[:3]
            if step[0] >= 0:
                self._defined[loop.counter] = start[0], max(start[0], stop[1] - 1)
                self._learn((loop.counter, loop.args[1]), start)
            elif step[1] <= 0:
                self._defined[loop.counter] = min(start[1], stop[0] + 1), start[1]
            else:
                self._defined[loop.counter] = union(start, stop)
            self._arrive(loop.end, [self.of(value) for value in loop.head.values])
        self._block(loop.body)
        self._forget(mark)


def _magnitude_below(comparison: Inst) -> tuple[Value, Interval] | None:
    """For `abs(x) < constant` on floats: `x`, and the interval of its whole part."""
    inner, limit = comparison.args[0].source, comparison.args[1]
    if inner and inner.op is Op.ABS and isinstance(limit, Const) and 0 < limit.value < MAX_UNITS:
        return inner.args[0], (-int(limit.value), int(limit.value))
    return None


def largest_extent(program: Program) -> int:
    """The most elements that an array, or units that a launch, can have."""
    return min(program.address_type.limit, int(program.index_type.max), MAX_UNITS)


def _positions(program: Program, target: TargetProperties) -> dict[Op, Interval]:
    units = program.units
    cubes = largest_extent(program) // units
    return {
        Op.UNIT_POS: (0, units - 1),
        Op.UNIT_POS_PLANE: (0, min(units, target.plane_dim_max) - 1),
        Op.PLANE_POS: (0, (units - 1) // target.plane_dim_min),
        Op.PLANE_DIM: (target.plane_dim_min, target.plane_dim_max),
        **dict.fromkeys([Op.CUBE_POS, Op.CUBE_POS_X, Op.CUBE_POS_Y, Op.CUBE_POS_Z], (0, cubes - 1)),
        **dict.fromkeys(
            [Op.CUBE_COUNT, Op.CUBE_COUNT_X, Op.CUBE_COUNT_Y, Op.CUBE_COUNT_Z], (1, cubes)
        ),
    }
