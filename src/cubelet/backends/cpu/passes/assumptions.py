"""Choose what a loop's steady iterations assume, and solve for where that holds.

A condition is a polynomial that must not be negative. One that is linear in the counter bounds the
steady iterations. Any other is tested once, for all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

from cubelet.backends.cpu.passes.example import ExampleValues, length
from cubelet.backends.cpu.passes.loop_bounds import REMAINDERS, LoopBounds, Unbounded
from cubelet.dtypes import bool_
from cubelet.ir import Access, Builder, Inst, Loop, Op, Statement, Value, const
from cubelet.passes.bounds_checks import drop_check
from cubelet.passes.lanes import Lanes, divisor_of
from cubelet.passes.polynomials import Polynomial
from cubelet.passes.ranges import Ranges

_FEWEST_IN_EXAMPLE = 4
"""An example with fewer iterations says nothing of which of them are usual."""
_ORDERS = {Op.LT: (1, 1), Op.LE: (1, 0), Op.GT: (-1, 1), Op.GE: (-1, 0)}
"""`a OP b` is `sign * (b - a) - gap >= 0`."""


class RowEnd(NamedTuple):
    guard: Value
    """`column < length`, which units test wherever a plane may be partly filled."""
    stays: bool
    """Whether the steady loop keeps it."""
    steps: Loop
    """The loop over steps: a row's planes, or whole rows."""


@dataclass
class _Conditions:
    """Of several that differ only in a constant, it keeps the strongest."""

    polynomials: dict[object, tuple[Polynomial, int]] = field(default_factory=dict)
    """For each set of terms, the polynomial with the least constant, and that constant."""

    def add(self, polynomial: Polynomial) -> None:
        number = polynomial.get((), 0)
        key = (polynomial - number).key
        if key not in self.polynomials or number < self.polynomials[key][1]:
            self.polynomials[key] = polynomial, number

    def __iter__(self) -> Iterator[Polynomial]:
        return (polynomial for polynomial, _ in self.polynomials.values())


class Assumptions:
    def __init__(
        self,
        b: Builder,
        loop: Loop,
        ranges: Ranges,
        lanes: Lanes,
        example: ExampleValues,
        row_end: RowEnd | None,
    ) -> None:
        """`b` emits before the loop. `row_end` is given if the loop is over a `forall`'s steps."""
        self.b, self.loop, self.ranges, self.lanes = b, loop, ranges, lanes
        self.example, self.row_end = example, row_end
        self.bounds = LoopBounds(b, loop, ranges, lanes)
        if row_end and row_end.stays and row_end.guard.source:
            self.bounds.assume_below(*row_end.guard.source.args)
        self.can_solve = self.bounds.span[2].constant == 1
        counts = example.counts(loop)
        size = 0 if counts is None else length(counts)
        self.samples = [counts[size // 4], counts[(size - 1) * 3 // 4]] if counts else []
        """The counter's quartiles in the example."""
        self.has_long_example = size >= _FEWEST_IN_EXAMPLE
        self.solved = _Conditions()
        """Linear in the counter, or free of it."""
        self.has_first_edge = False
        """Whether some iterations may come before the steady ones."""
        self.changes: list[Callable[[], None]] = []
        """Each makes a statement of the loop rely on what is assumed."""
        self.gain = 0
        """Roughly the statements that this saves."""

    def choose(self, statements: list[tuple[Statement, int]]) -> tuple[Value, Value, Value]:
        """Takes the loop's statements with their weights.

        Gives where the steady iterations start and stop, and whether there can be any.
        """
        accesses = ((s, weight) for s, weight in statements if isinstance(s, Access))
        masked = sum(weight for s, weight in accesses if not self.lanes.is_uniform(s.offset))
        unsolved = []
        for statement, weight in statements:
            if isinstance(statement, Access) and statement.rank:
                try:
                    self.check(statement, weight)
                except Unbounded:
                    unsolved.append((statement, weight))
            elif isinstance(statement, Inst) and self.can_solve and _is_on_integers(statement):
                with suppress(Unbounded):
                    if self.decide(statement):
                        is_uniform = self.lanes.is_uniform(statement.results[0])
                        self.gain += 2 * weight if is_uniform else max(4 * weight, masked)
        first, stop, tests = self.solve()
        tests += [*self.bound(unsolved), *self.bounds.limits, const(bool_, True)]
        return first, stop, reduce(partial(self.b.op, Op.AND), tests)

    def conditions(self, access: Access) -> list[Polynomial]:
        found = []
        proofs = self.ranges.in_bounds[access]
        for (index, extent), proven in zip(access.bounds, proofs, strict=True):
            if not proven:
                place = self.bounds.of(index)
                found += [place, self.bounds.number(extent) - place - 1]
        return found

    def check(self, access: Access, weight: int) -> None:
        if not self.can_solve:
            raise Unbounded
        conditions = self.conditions(access)
        linear = [self.linear(condition) for condition in conditions]
        if self.may_hold(linear, any(map(self.bounds.is_guess, conditions))):
            always = access in self.loop.body
            for condition in linear:
                self.assume(condition, is_edge=not always)
            self.drop(access, weight)

    def drop(self, access: Access, weight: int) -> None:
        self.changes.append(partial(drop_check, access))
        self.gain += weight * access.rank

    def may_hold(self, conditions: list[Polynomial], is_guess: bool) -> bool:
        """Loose bounds, or an access that is never made, could leave no iteration steady."""
        outcomes = [self.holds_in_example(condition) for condition in conditions]
        if is_guess:
            return all(outcomes)
        return not (self.has_long_example and False in outcomes)

    def decide(self, inst: Inst) -> bool:
        """Assume the usual outcome of a comparison, a clamp or a remainder, if there is one."""
        op, (left, right), result = inst.op, inst.args, inst.results[0]
        a, b = self.bounds.number(left), self.bounds.number(right)
        cases: list[tuple[list[Polynomial], Value]]
        if op in _ORDERS:
            sign, gap = _ORDERS[op]
            true = (b - a if sign > 0 else a - b) - gap
            cases = [([true], const(bool_, True)), ([-true - 1], const(bool_, False))]
        elif op in (Op.EQ, Op.NE):
            cases = [([apart - 1], const(bool_, op is Op.NE)) for apart in (a - b, b - a)]
        elif op in (Op.MIN, Op.MAX):
            lesser, greater = (left, right) if op is Op.MIN else (right, left)
            cases = [([b - a], lesser), ([a - b], greater)]
        else:
            cases = [([a, b - a - (op is not Op.AND)], left)]
        is_row_end = self.row_end is not None and result is self.row_end.guard
        if is_row_end and self.row_end and self.row_end.stays:
            return False
        if not self.bounds.moves(a - b) or self.bounds.is_guess(a - b):
            return False
        for conditions, outcome in cases:
            linear = [self.linear(condition) for condition in conditions]
            if is_row_end or all(map(self.is_usual, conditions, linear)):
                for condition in linear:
                    self.assume(condition, is_edge=True)
                if outcome.type.is_integer:
                    self.bounds.known[result] = a if outcome is left else b
                self.changes.append(partial(_replace_result, inst, outcome))
                return True
        return False

    def linear(self, condition: Polynomial) -> Polynomial:
        """A stronger condition, in leaves and a constant multiple of the counter."""
        least = self.bounds.least(self.bounds.undivided(condition), keep=True)
        factor, rest = least.split(self.bounds.counter)
        if factor.constant is None:
            raise Unbounded
        self.bounds.emit(rest)  # It must fit.
        return least

    def slope(self, linear: Polynomial) -> int:
        return linear.split(self.bounds.counter)[0].constant or 0

    def at(self, linear: Polynomial, count: int) -> int | None:
        """Its value in the example, for one value of the counter."""
        total = 0
        for monomial, term in linear.items():
            for number in monomial:
                leaf = self.bounds.variables[number].leaf
                factor = count if leaf is None else self.example.of(leaf)
                if factor is None:
                    return None
                term *= factor
            total += term
        return total

    def holds_in_example(self, linear: Polynomial) -> bool | None:
        """Whether it holds in most iterations of the example, if that can be told."""
        samples = self.samples if self.slope(linear) else [0]
        values = [value for count in samples if (value := self.at(linear, count)) is not None]
        return min(values) >= 0 if values else None

    def fails_at_first(self, linear: Polynomial) -> bool:
        if self.slope(linear) <= 0:
            return False
        start = self.ranges.operands[self.loop][0][0]
        rest = linear.split(self.bounds.counter)[1]
        return self.bounds.interval(rest)[0] + self.slope(linear) * start < 0

    def is_usual(self, condition: Polynomial, linear: Polynomial) -> bool:
        if self.bounds.interval(linear)[0] >= 0:
            return True
        if self.has_long_example and (holds := self.holds_in_example(linear)) is not None:
            return holds
        # Otherwise take the loop to be long, and its counter to lie between constants and extents.
        own = self.bounds.variables[self.bounds.counter]
        variables = [self.bounds.variables[n] for n in condition.variables]
        if any(v.end and v.interval[1] >= 32 for v in variables if v is not own):
            return False
        rest = linear.split(self.bounds.counter)[1]
        if self.slope(linear) > 0:
            return rest.constant is not None and own.interval[1] > 1 << 16
        terms = rest - rest.get((), 0)
        are_extents = self.bounds.interval(terms)[0] == 0 and bool(terms)
        return self.slope(linear) < 0 and are_extents

    def assume(self, linear: Polynomial, is_edge: bool) -> None:
        if self.bounds.interval(linear)[0] < 0:
            self.solved.add(linear)
            self.has_first_edge |= is_edge and self.fails_at_first(linear)

    def solve(self) -> tuple[Value, Value, list[Value]]:
        """Where the steady iterations start and stop, and what else they need."""
        bounds, tests = self.bounds, []
        if not self.can_solve:
            return self.loop.args[0], self.loop.args[1], []
        starts, stops = self.ranges.operands[self.loop][:2]
        start, stop = bounds.leaf(self.loop.args[0], starts), bounds.leaf(self.loop.args[1], stops)
        lower, upper = [], []
        for condition in self.solved:
            slope, rest = self.slope(condition), condition.split(bounds.counter)[1]
            size = Polynomial.number(abs(slope))
            if slope < 0:
                upper.append(
                    (rest if slope == -1 else bounds.computed(Op.FLOOR_DIV, rest, size)) + 1
                )
            elif slope > 0 and self.has_first_edge:
                lower.append(-(rest if slope == 1 else bounds.computed(Op.FLOOR_DIV, rest, size)))
            else:
                tests.append(bounds.holds(rest + size * start))
        # The loop's own ends come last, since the rest is mostly the same for every row.
        first = reduce(partial(bounds.computed, Op.MAX), [*lower, start])
        stop = reduce(partial(bounds.computed, Op.MIN), [*upper, stop])
        bounds.span[:2] = first, stop
        return bounds.emit(first), bounds.emit(stop), tests

    def bound(self, checks: list[tuple[Access, int]]) -> list[Value]:
        """Test the other checks once, for all the steady iterations."""
        taken = _Conditions()
        for access, weight in checks:
            with suppress(Unbounded):
                conditions = self.conditions(access)
                least = [self.bounds.least(condition) for condition in conditions]
                if self.may_hold(least, any(map(self.bounds.is_guess, conditions))):
                    for condition in least:
                        self.bounds.holds(condition)  # It must fit.
                    for condition in least:
                        taken.add(condition)
                    self.drop(access, weight)
        return [self.bounds.holds(c) for c in taken if self.bounds.interval(c)[0] < 0]


def _is_on_integers(inst: Inst) -> bool:
    kinds = inst.op in _ORDERS or inst.op in (Op.EQ, Op.NE, Op.MIN, Op.MAX, *REMAINDERS)
    return (
        kinds and inst.args[0].type.is_integer and (inst.op is not Op.AND or bool(divisor_of(inst)))
    )


def _replace_result(inst: Inst, value: Value) -> None:
    """`simplify` removes the operation."""
    inst.op, inst.args = Op.OR if value.type.is_bool else Op.ADD, [value, const(value.type, 0)]
