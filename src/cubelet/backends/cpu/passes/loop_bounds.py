"""The least and greatest that an integer can be in a loop nest, in terms of what precedes it.

An integer is a polynomial in *leaves*, which are values known before the loop, and in variables
that move: counters, the lane, and results such as `min(a, b)`. Each of those has a lower and an
upper end. Putting the right end in place of each, the innermost first, leaves a polynomial in
leaves alone, which can be computed before the loop.

A polynomial equals its value only modulo 2**64. Wherever it is read as a number, it is first shown
to fit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cubelet.ir import Builder, Const, Inst, Loop, Op, Value, walk
from cubelet.passes.intervals import Interval, contains, evaluate, full_range
from cubelet.passes.invariants import Invariants
from cubelet.passes.lanes import Lanes, divisor_of, factor_of
from cubelet.passes.polynomials import Polynomial
from cubelet.passes.ranges import Ranges

_MOST_TERMS = 16
_HIGHEST_DEGREE = 8
_DEEPEST = 60
_MOST_ENDS = 100
"""For one bound. Each `min` has two operands to bound, so a chain of them doubles the work."""
_LARGE = 1 << 40
"""A leaf that could make a sum overflow is tested to be no larger than this."""
REMAINDERS = (Op.MOD, Op.REM, Op.AND)


class Unbounded(Exception):
    """No bound is known."""


@dataclass
class _Variable:
    interval: Interval
    leaf: Value | None = None
    end: Callable[[bool], Polynomial] | None = None
    """For one that moves, its upper end or else its lower one."""
    dividend: tuple[Polynomial, int] | None = None
    """For a quotient that is rounded down, what is divided, and by what."""
    follows: bool = False
    """Its ends lose how it depends on the loop's own counter."""
    is_guess: bool = False
    """It is data, whose ends are only those of its type."""


def _is_too_large(polynomial: Polynomial) -> bool:
    return len(polynomial) > _MOST_TERMS or any(len(m) > _HIGHEST_DEGREE for m in polynomial)


class LoopBounds:
    def __init__(self, b: Builder, loop: Loop, ranges: Ranges, lanes: Lanes) -> None:
        """`b` emits before the loop."""
        assert loop.counter is not None
        self.b, self.ranges, self.lanes = b, ranges, lanes
        self.invariants = Invariants(loop, b)
        self.loops = {s.counter: s for s in walk([loop]) if isinstance(s, Loop)}
        self.variables: list[_Variable] = []
        self.known: dict[Value, Polynomial | None] = {}
        self._hoisted_intervals: dict[Value, Interval] = {}
        self._ends_left: int | None = None
        self.limits: list[Value] = []
        """Conditions that the results rest on."""
        self.span = [self.number(arg) for arg in loop.span]
        """The loop's own. It may be narrowed, until a bound has been found for the counter."""
        self.counter = len(self.variables)
        own = _Variable(ranges.of(loop.counter), end=lambda upper: self._end(self.span, upper))
        self.known[loop.counter] = self._declare(own)

    def of(self, value: Value, depth: int = _DEEPEST) -> Polynomial:
        if isinstance(value, Const):
            return Polynomial.number(int(value.value))
        if value not in self.known:
            self.known[value] = None
            self.known[value] = self._expand(value, depth - 1)
        found = self.known[value]
        if found is None or _is_too_large(found):
            raise Unbounded
        return found

    def number(self, value: Value, depth: int = _DEEPEST) -> Polynomial:
        """The same, for a value that is compared, divided or counted from."""
        return self._fitting(self.of(value, depth))

    def assume_below(self, value: Value, limit: Value) -> None:
        """Take a value to be anywhere from 0 up to one that the loop does not change."""
        last = self.number(limit) - 1
        variable = _Variable(
            self.ranges.of(value), end=lambda upper: last if upper else Polynomial()
        )
        self.known[value] = self._declare(variable)

    def least(self, polynomial: Polynomial, keep: bool = False) -> Polynomial:
        """A lower bound in leaves alone, or with `keep` in the loop's own counter too."""
        if self._ends_left is None:
            self._ends_left = _MOST_ENDS
            try:
                return self.least(polynomial, keep)
            finally:
                self._ends_left = None
        kept = self.counter if keep else None
        while moving := [n for n in polynomial.variables if self.variables[n].end and n != kept]:
            variable = self.variables[max(moving)]
            factor, rest = polynomial.split(max(moving))
            if max(moving) in factor.variables or (keep and variable.follows):
                raise Unbounded
            self._ends_left -= 1
            if self._ends_left < 0:
                raise Unbounded
            assert variable.end is not None
            polynomial = rest + factor * variable.end(self._is_negative(factor))
            if _is_too_large(polynomial):
                raise Unbounded
        return polynomial

    def undivided(self, polynomial: Polynomial) -> Polynomial:
        """One that is negative where this is, without a quotient of the counter if it can be."""
        for number in polynomial.variables:
            variable, (factor, rest) = self.variables[number], polynomial.split(number)
            if variable.dividend and variable.follows and factor.constant in (1, -1):
                dividend, divisor = variable.dividend
                scaled = rest * Polynomial.number(divisor)
                return (
                    scaled + dividend if factor.constant == 1 else scaled - dividend + divisor - 1
                )
        return polynomial

    def moves(self, polynomial: Polynomial) -> bool:
        return any(self.variables[number].end for number in polynomial.variables)

    def follows(self, polynomial: Polynomial) -> bool:
        """Whether it may depend on the loop's own counter."""
        return any(
            number == self.counter or self.variables[number].follows
            for number in polynomial.variables
        )

    def is_guess(self, polynomial: Polynomial) -> bool:
        return any(self.variables[number].is_guess for number in polynomial.variables)

    def leaf(self, value: Value, interval: Interval) -> Polynomial:
        return self._declare(_Variable(interval, self.b.cast(value, self.b.program.index_type)))

    def computed(self, op: Op, *operands: Polynomial) -> Polynomial:
        """A new leaf: an operation on polynomials in leaves."""
        if (
            op is Op.FLOOR_DIV
            and (divisor := operands[1].constant or 0) > 0
            and divisor.bit_count() == 1
        ):
            op, operands = Op.RAW_SHR, (operands[0], Polynomial.number(divisor.bit_length() - 1))
        values = [self.emit(operand) for operand in operands]
        found = evaluate(op, values[0].type, [self.interval(operand) for operand in operands])
        return self.leaf(self.b.op(op, *values), found or full_range(values[0].type))

    def emit(self, polynomial: Polynomial) -> Value:
        b = self.b
        total: Value = b.index(0)
        for monomial, coefficient in sorted(self._fitting(polynomial).items(), reverse=True):
            term: Value = b.index(coefficient)
            for number in monomial:
                leaf = self.variables[number].leaf
                assert leaf is not None
                term = b.op(Op.MUL, leaf, term)
            total = b.op(Op.ADD, total, term)
        return total

    def holds(self, polynomial: Polynomial) -> Value:
        """Whether a polynomial in leaves is not negative."""
        gains = Polynomial({m: c for m, c in polynomial.items() if c > 0})
        return self.b.op(Op.GE, self.emit(gains), self.emit(gains - polynomial))

    def interval(self, polynomial: Polynomial) -> Interval:
        low = high = 0
        for monomial, coefficient in polynomial.items():
            term: Interval | None = coefficient, coefficient
            for number in monomial:
                assert term is not None
                term = evaluate(
                    Op.MUL, self.b.program.index_type, [term, self.variables[number].interval]
                )
            assert term is not None
            low, high = low + term[0], high + term[1]
        return low, high

    def _declare(self, variable: _Variable) -> Polynomial:
        self.variables.append(variable)
        return Polynomial({(len(self.variables) - 1,): 1})

    def _fitting(self, polynomial: Polynomial) -> Polynomial:
        room, b = full_range(self.b.program.index_type), self.b
        if contains(room, self.interval(polynomial)):
            return polynomial
        for variable in map(self.variables.__getitem__, polynomial.variables):
            low, high = variable.interval
            if variable.leaf is not None and not contains((-_LARGE, _LARGE), (low, high)):
                self.limits.append(b.op(Op.GE, variable.leaf, b.index(-_LARGE)))
                self.limits.append(b.op(Op.LE, variable.leaf, b.index(_LARGE)))
                variable.interval = max(low, -_LARGE), min(high, _LARGE)
        if not contains(room, self.interval(polynomial)):
            raise Unbounded
        return polynomial

    def _is_negative(self, factor: Polynomial) -> bool:
        low, high = self.interval(factor)
        if low >= 0 or high <= 0:
            return low < 0
        if self.moves(factor):
            raise Unbounded
        # Widths and steps are seldom negative, even where their type allows it.
        negative = all(coefficient < 0 for coefficient in factor.values())
        self.limits.append(self.holds(-factor if negative else factor))
        return negative

    def _greatest(self, polynomial: Polynomial) -> Polynomial:
        return -self.least(-polynomial)

    def _end(self, span: list[Polynomial], upper: bool) -> Polynomial:
        start, stop, step = span
        down = self._is_negative(step)
        if upper == down:
            return start
        last = stop + (1 if down else -1)
        if step.constant in (1, -1) or any(map(self.moves, span)):
            return last
        return start + step * self.computed(Op.FLOOR_DIV, last - start, step)

    def _expand(self, value: Value, depth: int) -> Polynomial:
        inst, interval = value.source, self.ranges.of(value)
        if not depth or not value.type.is_integer or interval[1] >= 1 << 63:
            raise Unbounded
        if value in self.loops:
            span = [self.number(arg, depth) for arg in self.loops[value].span]
            return self._declare(_Variable(interval, end=lambda upper: self._end(span, upper)))
        if inst and inst.op is Op.UNIT_POS_PLANE:
            return self._within((0, self.lanes.width - 1))
        exact = value.type is self.b.program.index_type or value in self.ranges.exact
        is_leaf = self.invariants.is_invariant(value) and self.lanes.is_uniform(value)
        try:
            if inst and exact and (found := self._operation(inst, depth, is_leaf)) is not None:
                return found
        except Unbounded:
            pass
        if is_leaf:
            return self.leaf(self.invariants.hoisted(value), self._hoisted_interval(value))
        if interval[0] < 0 or interval[1] >= 1 << 16:
            raise Unbounded
        return self._within(interval, is_guess=True)

    def _within(self, interval: Interval, is_guess: bool = False) -> Polynomial:
        def end(upper: bool) -> Polynomial:
            return Polynomial.number(interval[upper])

        return self._declare(_Variable(interval, end=end, is_guess=is_guess))

    def _hoisted_interval(self, value: Value) -> Interval:
        """The range analysis has used conditions inside the loop, which do not hold before it."""
        inst = value.source
        if inst is None or not inst.args or not self.invariants.is_inside(value):
            return self.ranges.of(value)
        if value not in self._hoisted_intervals:
            found, whole = None, full_range(value.type)
            if not any(arg.type.is_float for arg in inst.args):
                args = [self._hoisted_interval(arg) for arg in inst.args]
                dtype = inst.args[0].type
                found = args[0] if inst.op is Op.CAST else evaluate(inst.op, dtype, args)
            self._hoisted_intervals[value] = found if found and contains(whole, found) else whole
        return self._hoisted_intervals[value]

    def _operation(self, inst: Inst, depth: int, is_leaf: bool) -> Polynomial | None:
        op, args = inst.op, inst.args
        if op in (Op.ADD, Op.SUB):
            a, b = (self.of(arg, depth) for arg in args)
            return a + b if op is Op.ADD else a - b
        if (factor := factor_of(inst)) is not None:
            return self.of(args[0], depth) * Polynomial.number(factor)
        if is_leaf:
            return None
        if op is Op.MUL:
            return self.of(args[0], depth) * self.of(args[1], depth)
        if op is Op.CAST:
            return self.of(args[0], depth)
        interval = self.ranges.of(inst.results[0])
        if op in REMAINDERS and (op is not Op.AND or divisor_of(inst)):
            return self._remainder(inst, interval, depth)
        if op in (Op.MIN, Op.MAX):
            return self._extreme(inst, interval, depth)
        is_floor = op is Op.RAW_SHR or (op is Op.QUOT and self.ranges.operands[inst][0][0] >= 0)
        if not is_floor or (divisor := divisor_of(inst)) is None:
            return None
        dividend = self.number(args[0], depth)

        def end(upper: bool) -> Polynomial:
            bound = self._greatest(dividend) if upper else self.least(dividend)
            return self.computed(Op.FLOOR_DIV, bound, Polynomial.number(divisor))

        parts, follows = (dividend, divisor), self._may_follow(dividend)
        return self._declare(_Variable(interval, None, end, parts, follows))

    def _may_follow(self, polynomial: Polynomial) -> bool:
        """An inner loop's range may depend on the counter too."""
        try:
            return any(self.follows(self.least(p, keep=True)) for p in (polynomial, -polynomial))
        except Unbounded:
            return True

    def _remainder(self, inst: Inst, interval: Interval, depth: int) -> Polynomial:
        if interval[0] < 0:
            raise Unbounded
        last = self.number(inst.args[1], depth) - (inst.op is not Op.AND)
        if inst.op is Op.MOD:
            if self.moves(last):
                raise Unbounded
            self.limits.append(self.holds(last))
        return self._declare(_Variable(interval, end=lambda upper: last if upper else Polynomial()))

    def _extreme(self, inst: Inst, interval: Interval, depth: int) -> Polynomial:
        operands: list[Polynomial] = []
        for arg in inst.args:
            try:
                operands.append(self.number(arg, depth))
            except Unbounded:
                continue

        def end(upper: bool) -> Polynomial:
            """One operand is enough for the side that it clamps."""
            ends = []
            for operand in operands:
                try:
                    ends.append(self._greatest(operand) if upper else self.least(operand))
                except Unbounded:
                    continue
            if len(ends) == 2:
                return self.computed(inst.op, *ends)
            if ends and upper == (inst.op is Op.MIN):
                return ends[0]
            raise Unbounded

        follows = any(map(self._may_follow, operands))
        return self._declare(_Variable(interval, end=end, follows=follows))
