"""Compute 64-bit integers in 32 bits, wherever their ranges show that no result changes.

This is the last pass: afterwards indices, positions and counters need not have the index type, so
the verifier no longer applies. An index still has its extent's type, and a counter its range's.
"""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.dtypes import AddressType, DType, i32, i64, u32
from cubelet.ir import (
    Access,
    Builder,
    Const,
    Form,
    Inst,
    Jump,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    TargetProperties,
    Value,
    const,
    results_of,
    walk,
)
from cubelet.ir.rewrite import rewrite
from cubelet.passes.intervals import Interval, contains, full_range
from cubelet.passes.ranges import Ranges

# The low bits of these results depend on the low bits of the operands alone.
_WRAPPING = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SELECT})
# These give the same number in any type that holds both it and the operands.
_EXACT = frozenset(
    {Op.MIN, Op.MAX, Op.QUOT, Op.REM, Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE, Op.CAST}
)
_SHIFTS = frozenset({Op.RAW_SHL, Op.RAW_SHR})


def narrow_integers(program: Program, target: TargetProperties) -> Program:
    ranges = Ranges(program, target)
    wide: set[Value] = set()  # The values that were `i64` before their type was changed.
    repeated: set[Statement] = set()

    def narrow(values: Sequence[Value], dtype: DType = i32) -> None:
        for value in values:
            if value.type is i64:
                wide.add(value)
                value.type = dtype

    def fits(value: Value) -> bool:
        return value.type is i64 and _fit([ranges.of(value)])

    for statement in program.statements():
        if isinstance(statement, Loop):
            if statement not in repeated:
                repeated.update(walk(statement.body))
            for pair in zip(statement.head.values, statement.end.values, strict=True):
                if all(map(fits, pair)):
                    narrow(pair)
            if statement.counter is not None:
                narrow([statement.counter], _counter_type(*ranges.operands[statement][:3]))
        elif not isinstance(statement, (Inst, Access)):
            narrow(list(filter(fits, results_of(statement))))

    def rule(builder: Builder, statement: Statement) -> list[Value] | None:
        types = [i64 if arg in wide else arg.type for arg in statement.args]
        intervals = ranges.operands[statement]
        match statement:
            case Inst() if _can_narrow(statement, intervals, ranges):
                types = [i32 if dtype is i64 else dtype for dtype in types]
                narrow(list(filter(fits, statement.results)))
            case Access(rank=rank):
                # In a loop, cutting a wide offset short would hide that it steps evenly.
                small = program.address_type is AddressType.U32 and statement not in repeated
                if small or _fit(intervals[:1]) or statement.buffer.space is not Space.GLOBAL:
                    types[0] = i32
                for axis in range(1, 1 + rank):
                    if _fit([intervals[axis], intervals[axis + rank]]):
                        types[axis] = types[axis + rank] = i32
            case Jump():
                types = [slot.type for slot in statement.label.values]
            case Loop(counter=counter):
                types = [counter.type] * 3 if counter else []
                types += [slot.type for slot in statement.head.values]
        statement.args = [_as(builder, *pair) for pair in zip(statement.args, types, strict=True)]
        return None

    return rewrite(program, rule)


def _fit(intervals: Sequence[Interval], dtype: DType = i32) -> bool:
    return all(contains(full_range(dtype), interval) for interval in intervals)


def _counter_type(start: Interval, stop: Interval, step: Interval) -> DType:
    """A counter also takes the first value past its range."""
    reached = [start, stop, step, (stop[0] + min(step[0], 0), stop[1] + max(step[1], 0))]
    return next((dtype for dtype in (i32, u32) if _fit(reached, dtype)), i64)


def _can_narrow(inst: Inst, operands: list[Interval], ranges: Ranges) -> bool:
    op = inst.op
    if op is Op.CAST or op.form is Form.TEST:
        return op in _EXACT and inst.args[0].type.is_integer and _fit(operands)
    if len(inst.results) != 1 or inst.results[0].type is not i64:
        return False
    if not _fit([ranges.of(inst.results[0])]):
        return False
    if op in _SHIFTS:
        return _fit(operands) and contains((0, 31), operands[1])
    return op in _WRAPPING or op.form is Form.POSITION or (op in _EXACT and _fit(operands))


def _as(builder: Builder, value: Value, dtype: DType) -> Value:
    if isinstance(value, Const) and value.type is not dtype:
        return const(dtype, value.value)
    return builder.cast(value, dtype)
