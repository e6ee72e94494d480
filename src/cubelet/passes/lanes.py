"""Lane analysis: how each value varies across the lanes of a plane.

A value is the same in every lane, or follows a known pattern from a scalar base, or is arbitrary.
The first two need no vector arithmetic, and make memory accesses plain loads and stores.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from cubelet.ir import Access, Const, Form, Inst, Op, Program, Space, Value
from cubelet.passes.divergence import Divergence
from cubelet.passes.intervals import contains
from cubelet.passes.ranges import MAX_UNITS, Ranges

LANES = 32
Pattern = tuple[int, ...]
"""A number for each of `LANES` lanes. That of a narrower plane repeats."""
FLAT: Pattern = (0,) * LANES

_ANY_POWER = 1 << 62
_LARGEST_STEP = 1 << 30
_SAME_FOR_ALL = frozenset(
    Op[f"PLANE_{name}"] for name in ("SUM", "PROD", "MIN", "MAX", "ALL", "ANY", "BALLOT")
)


@dataclass(frozen=True, slots=True)
class LaneShape:
    """In active lane `k` the value is `base + pattern[k] + sum(factor * s[k] for s in scaled)`.

    The base and the factors are run-time scalars, and the sum is taken modulo 2**64. Every pattern
    starts with 0. A `pattern` of `None` means that nothing is known.
    """

    pattern: Pattern | None = FLAT
    scaled: tuple[Pattern, ...] = ()
    align: int = 1
    """A power of two that divides the base."""

    @property
    def is_uniform(self) -> bool:
        return self.pattern == FLAT and not self.scaled

    @property
    def is_varying(self) -> bool:
        return self.pattern is None

    @property
    def is_affine(self) -> bool:
        return not (self.is_varying or self.is_uniform)


UNIFORM = LaneShape()
VARYING = LaneShape(None)


def _power_dividing(number: int) -> int:
    return math.gcd(number, _ANY_POWER)


def _times(pattern: Pattern, factor: int) -> Pattern:
    return pattern if pattern == FLAT else tuple(step * factor for step in pattern)


def divisor_of(inst: Inst) -> int | None:
    """The positive constant that `inst` divides by, to keep the quotient or the remainder."""
    if len(inst.args) != 2 or not isinstance(inst.args[1], Const):
        return None
    right: int = inst.args[1].value
    if inst.op in (Op.QUOT, Op.REM, Op.FLOOR_DIV, Op.MOD) and right > 0:
        return right
    if inst.op is Op.RAW_SHR and 0 <= right < 62:
        return 1 << right
    if inst.op is Op.AND and right > 0 and (right + 1).bit_count() == 1:
        return right + 1
    return None


def factor_of(inst: Inst) -> int | None:
    """The constant that `inst` multiplies by."""
    if inst.op is Op.NEG:
        return -1
    if inst.op in (Op.MUL, Op.RAW_SHL) and isinstance(inst.args[1], Const):
        right: int = inst.args[1].value
        return right if inst.op is Op.MUL else 1 << right % 64
    return None


class Lanes(Divergence[LaneShape]):
    varying = VARYING

    def __init__(self, program: Program, ranges: Ranges, width: int = LANES) -> None:
        self._ranges = ranges
        self.width = width
        self.iota: Pattern = tuple(lane % width for lane in range(LANES))
        super().__init__(program)

    def of(self, value: Value) -> LaneShape:
        if isinstance(value, Const) and value.type.is_integer:
            return LaneShape(align=_power_dividing(value.value))
        return self.shapes.get(value, UNIFORM)

    def is_uniform(self, value: Value) -> bool:
        return self.shapes.get(value, UNIFORM).is_uniform

    def _counter(self, start: Value, step: Value) -> LaneShape:
        first = self.of(start)
        if first.is_varying or not self.is_uniform(step):
            return VARYING
        return LaneShape(first.pattern, first.scaled, min(first.align, self.of(step).align))

    def _join(self, a: LaneShape, b: LaneShape) -> LaneShape:
        if (a.pattern, a.scaled) != (b.pattern, b.scaled):
            return VARYING
        return a if a.align <= b.align else b

    def _result(self, statement: Inst | Access) -> LaneShape:
        op = statement.op
        uniform = all(map(self.is_uniform, statement.args))
        if isinstance(statement, Access):
            shared = op is Op.LOAD and statement.buffer.space is not Space.LOCAL
            return UNIFORM if (shared and uniform) or self.width == 1 else VARYING
        if op.form is Form.POSITION:
            align = {Op.UNIT_POS: self.width, Op.UNIT_POS_PLANE: _ANY_POWER}.get(op)
            return LaneShape(self.iota, align=align) if align else UNIFORM
        if op.collective:
            one_source = op is Op.PLANE_SHUFFLE and self.is_uniform(statement.args[1])
            same = op in _SAME_FOR_ALL or op is Op.PLANE_BROADCAST or one_source
            return UNIFORM if same else VARYING
        result = statement.results[0]
        if result.type.is_integer and statement.args[-1].type.is_integer:
            shape = self._integer(statement, [self.of(arg) for arg in statement.args])
            # A narrow integer's pattern holds only if it did not wrap.
            if shape and (uniform or result.type.bits == 64 or result in self._ranges.exact):
                return shape
        return UNIFORM if uniform else VARYING

    def _integer(self, inst: Inst, shapes: list[LaneShape]) -> LaneShape | None:
        op, a, b = inst.op, shapes[0], shapes[-1]
        if a.pattern is None or b.pattern is None:
            return None
        if op is Op.CAST:
            return a
        if op is Op.SELECT:
            return self._join(shapes[1], b) if a.is_uniform else None
        if op in (Op.ADD, Op.SUB):
            other = b.pattern if op is Op.ADD else _times(b.pattern, -1)
            pattern = tuple(map(int.__add__, a.pattern, other)) if other != FLAT else a.pattern
            scaled = tuple(sorted({*a.scaled, *b.scaled}))
            return _bounded(LaneShape(pattern, scaled, min(a.align, b.align)))
        if (factor := factor_of(inst)) is not None:
            align = _power_dividing(a.align * factor)
            return _bounded(LaneShape(_times(a.pattern, factor), a.scaled, align))
        if op is Op.MUL and (a.is_uniform or b.is_uniform):
            spread = b if a.is_uniform else a
            assert spread.pattern is not None
            scaled = tuple(sorted({spread.pattern, *spread.scaled} - {FLAT}))
            return LaneShape(FLAT, scaled, _power_dividing(a.align * b.align))
        if (divisor := divisor_of(inst)) is not None and not a.scaled:
            return self._division(inst, a.pattern, a.align, divisor)
        return None

    def _division(self, inst: Inst, pattern: Pattern, align: int, divisor: int) -> LaneShape | None:
        """The base and the pattern divide separately if no carry can pass from one to the other."""
        remainder = inst.op in (Op.REM, Op.MOD, Op.AND)
        common = math.gcd(align, divisor)
        low, high = self._ranges.operands[inst][0]
        if low < 0 and inst.op in (Op.QUOT, Op.REM):
            return None
        if not contains((-MAX_UNITS, MAX_UNITS), (low, high)) and inst.op is not Op.AND:
            return None
        if common == divisor:
            if remainder:
                return LaneShape(tuple(step % divisor for step in pattern), align=_ANY_POWER)
            return LaneShape(tuple(step // divisor for step in pattern), align=align // divisor)
        if min(pattern) >= 0 and max(pattern) < common:
            return LaneShape(pattern, align=common) if remainder else UNIFORM
        return None


def _bounded(shape: LaneShape) -> LaneShape | None:
    assert shape.pattern is not None
    small = max(max(shape.pattern), -min(shape.pattern)) <= _LARGEST_STEP
    return shape if small and len(shape.scaled) <= 3 else None
