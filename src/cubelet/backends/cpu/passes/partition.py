"""Split a counted loop into the iterations that are all alike, and those at its edges.

The *steady* iterations get a copy of the loop with no bounds checks, no guards against the ends of
an array or a row, no clamps and no wrapping around. They are found before the loop, by solving each
of those conditions for the counter. The *general* loop runs the others, in order, and so it is the
one that reports a fault.

Needs `reduce_strength`, and a program that runs one plane at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

from cubelet.backends.cpu.passes.example import Example, length
from cubelet.backends.cpu.passes.loop_bounds import REMAINDERS, LoopBounds, Unbounded
from cubelet.backends.cpu.passes.speculation import early_conversions, speculate
from cubelet.dtypes import bool_
from cubelet.ir import (
    Access,
    Block,
    Builder,
    Inst,
    Label,
    Loop,
    Op,
    Program,
    Statement,
    Value,
    blocks_of,
    const,
)
from cubelet.ir.rewrite import Copier
from cubelet.passes.lanes import Lanes, divisor_of
from cubelet.passes.polynomials import Polynomial
from cubelet.passes.ranges import Ranges
from cubelet.passes.selects import CHEAP

_LONGEST_COPIED = 1500
_TRIPS = 8
"""How much more a statement counts for each loop around it."""
_DEAR_OPERATION = 40
"""How many statements a maths function comes to."""
_STATEMENTS_PER_GAIN = 20
"""Saving one test among more statements than this does not pay for a copy of them."""
_FEWEST_TO_JUDGE = 4
"""An example with fewer iterations says nothing of which of them are usual."""
_ORDERS = {Op.LT: (1, 1), Op.LE: (1, 0), Op.GT: (-1, 1), Op.GE: (-1, 0)}
"""`a OP b` is `sign * (b - a) - gap >= 0`."""


class RowEnd(NamedTuple):
    guard: Value
    """`column < length`, which every unit tests first. It is false only at a row's end."""
    stays: bool
    """Whether the steady loop keeps it."""


def partition_loops(
    program: Program, ranges: Ranges, lanes: Lanes, example: Example, row_end: RowEnd | None
) -> Program:
    """`row_end` is that of a `forall`'s steps."""

    def visit(block: Block) -> None:
        statements = block[:]
        block.clear()
        for statement in statements:
            made = [statement]
            if isinstance(statement, Loop) and statement.counter and not _is_over_rows(statement):
                made = _Partition(program, statement, ranges, lanes, example, row_end).run()
            for inner in blocks_of(statement):
                visit(inner)
            block += made

    visit(program.root.body)
    return program


def _size(statement: Statement) -> int:
    if not isinstance(statement, Inst) or not (statement.op.pure and statement.args):
        return 1
    is_plain = statement.op in CHEAP or statement.op in (Op.DIV, Op.SQRT, Op.RSQRT, Op.FMA)
    return 1 if is_plain or not statement.args[0].type.is_float else _DEAR_OPERATION


def _is_over_rows(loop: Loop) -> bool:
    return loop.is_layout and any(isinstance(s, Loop) and s.is_layout for s in loop.body)


def _weighed(block: Block, weight: int = 1) -> Iterator[tuple[Statement, int]]:
    for statement in block:
        yield statement, weight
        for inner in blocks_of(statement):
            yield from _weighed(inner, weight * (_TRIPS if isinstance(statement, Loop) else 1))


@dataclass
class _Assumptions:
    """What the steady iterations take for granted. No polynomial here is negative in them."""

    polynomials: dict[object, tuple[Polynomial, int]] = field(default_factory=dict)
    """For each set of terms, the polynomial with the least constant, and that constant."""

    def add(self, polynomial: Polynomial) -> None:
        number = polynomial.get((), 0)
        key = (polynomial - number).key
        if key not in self.polynomials or number < self.polynomials[key][1]:
            self.polynomials[key] = polynomial, number

    def __iter__(self) -> Iterator[Polynomial]:
        return (polynomial for polynomial, _ in self.polynomials.values())


class _Partition:
    def __init__(
        self,
        program: Program,
        loop: Loop,
        ranges: Ranges,
        lanes: Lanes,
        example: Example,
        row_end: RowEnd | None,
    ) -> None:
        self.program, self.loop, self.ranges, self.lanes = program, loop, ranges, lanes
        self.example, self.row_end = example, row_end
        self.b = Builder(program, [])
        self.b.location = loop.location
        counts = example.counts(loop)
        size = 0 if counts is None else length(counts)
        self.samples = [counts[size // 4], counts[(size - 1) * 3 // 4]] if counts else []
        """The counter's quartiles in the example."""
        self.can_judge = size >= _FEWEST_TO_JUDGE
        self.solved = _Assumptions()
        """Linear in the counter, or free of it."""
        self.has_first_edge = False
        self.changes: list[Callable[[], None]] = []
        self.conversions: set[Inst] = set()
        self.gain = 0

    def run(self) -> Block:
        loop = self.loop
        statements = list(_weighed(loop.body))
        if len(statements) > _LONGEST_COPIED or not all(map(self.lanes.is_uniform, loop.span)):
            return [loop]
        try:
            self.bounds = LoopBounds(self.b, loop, self.ranges, self.lanes)
            if (
                self.row_end
                and self.row_end.stays
                and (guard := self.row_end.guard.source)
                and loop.is_layout
            ):
                self.bounds.assume_below(*guard.args)
            self.can_solve = self.bounds.span[2].constant == 1
            unsolved = self.assume(statements)
            first, stop, tests = self.solve()
            tests += self.bound(unsolved)
        except Unbounded:
            return [loop]
        if loop.is_layout:
            self.conversions = set(
                early_conversions(loop.body, is_whole_unit=self.row_end is not None)
            )
            self.gain += sum(4 * weight for s, weight in statements if s in self.conversions)
        if self.gain * _STATEMENTS_PER_GAIN < sum(weight * _size(s) for s, weight in statements):
            return [loop]
        tests += [*self.bounds.limits, const(bool_, True)]
        holds = reduce(partial(self.b.op, Op.AND), tests)
        self.split(first, stop, holds)
        return self.b.block

    def assume(self, statements: list[tuple[Statement, int]]) -> list[tuple[Access, int]]:
        """Choose what the steady iterations assume. Gives the checks that cannot be solved."""
        unsolved, masked = [], 0
        for statement, weight in reversed(statements):
            if isinstance(statement, Access) and not self.lanes.is_uniform(statement.offset):
                masked += weight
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
        return unsolved

    def conditions(self, access: Access) -> list[Polynomial]:
        found = []
        for (index, extent), proven in zip(
            access.bounds, self.ranges.in_bounds[access], strict=True
        ):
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
                self.take(condition, is_edge=not always)
            self.drop(access, weight)

    def drop(self, access: Access, weight: int) -> None:
        def change() -> None:
            access.args, access.rank, access.site = [access.offset, *access.operands], 0, -1

        self.changes.append(change)
        self.gain += weight * access.rank

    def may_hold(self, conditions: list[Polynomial], is_guess: bool) -> bool:
        """Loose bounds, or an access that is never made, could leave no iteration steady."""
        verdicts = [self.verdict(condition) for condition in conditions]
        if is_guess:
            return all(verdicts)
        return not (self.can_judge and False in verdicts)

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
        is_kept = self.row_end is not None and self.row_end.stays and result is self.row_end.guard
        if is_kept or not self.bounds.moves(a - b) or self.bounds.is_guess(a - b):
            return False
        for conditions, outcome in cases:
            linear = [self.linear(condition) for condition in conditions]
            if self.is_row_end(result) or all(map(self.is_usual, conditions, linear)):
                for condition in linear:
                    self.take(condition, is_edge=True)
                if outcome.type.is_integer:
                    self.bounds.known[result] = a if outcome is left else b
                self.changes.append(partial(_become, inst, outcome))
                return True
        return False

    def is_row_end(self, condition: Value) -> bool:
        return (
            self.row_end is not None and condition is self.row_end.guard and not self.row_end.stays
        )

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

    def verdict(self, linear: Polynomial) -> bool | None:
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
        if self.can_judge and (verdict := self.verdict(linear)) is not None:
            return verdict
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

    def take(self, linear: Polynomial, is_edge: bool) -> None:
        if self.bounds.interval(linear)[0] < 0:
            self.solved.add(linear)
            self.has_first_edge |= is_edge and self.fails_at_first(linear)

    def solve(self) -> tuple[Value, Value, list[Value]]:
        """Where the steady iterations start and stop, and what else they need."""
        bounds, tests = self.bounds, []
        first, stop, step = bounds.span
        if not self.can_solve:
            return self.loop.args[0], self.loop.args[1], []
        first, stop = (
            bounds.leaf(value, interval)
            for value, interval in zip(
                self.loop.args[:2], self.ranges.operands[self.loop], strict=False
            )
        )
        start = first
        for condition in self.solved:
            slope, rest = self.slope(condition), condition.split(bounds.counter)[1]
            size = Polynomial.number(abs(slope))
            if slope < 0:
                past = rest + 1 if slope == -1 else bounds.computed(Op.FLOOR_DIV, rest, size) + 1
                stop = bounds.computed(Op.MIN, stop, past)
            elif slope > 0 and self.has_first_edge:
                before = rest if slope == 1 else bounds.computed(Op.FLOOR_DIV, rest, size)
                first = bounds.computed(Op.MAX, first, -before)
            else:
                tests.append(bounds.holds(rest + size * start))
        bounds.span = [first, stop, step]
        return bounds.emit(first), bounds.emit(stop), tests

    def bound(self, checks: list[tuple[Access, int]]) -> list[Value]:
        """Test the other checks once, for all the steady iterations."""
        taken = _Assumptions()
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

    def split(self, first: Value, last: Value, holds: Value) -> None:
        b, loop = self.b, self.loop
        (start, stop, step), inits, finish = loop.span, loop.inits, loop.end
        copier = Copier()
        copier.labels[finish] = finish
        general = Loop([], None, [], Label(), Label(), loop.location, loop.is_layout, True)
        general.head.values = [Value(value.type) for value in inits]
        general.end.values = [Value(value.type) for value in inits]
        general.counter = Value(start.type)
        assert loop.counter is not None
        copier.values.update(zip(loop.head.values, general.head.values, strict=True))
        copier.values[loop.counter], copier.labels[loop.head] = general.counter, general.head
        general.body = copier.block(loop.body)
        for change in self.changes:
            change()
        loop.end = Label([Value(value.type) for value in inits])
        if self.conversions:
            speculate(b, loop, self.conversions, self.lanes)
        whole = b.scope()
        whole.end = finish

        def run(part: Loop, begin: Value, end: Value, carried: list[Value]) -> list[Value]:
            part.args = [begin, end, step, *carried]
            b.block.append(part)
            return part.end.values

        with b.inside(whole.body):
            if not self.can_solve:
                branch = b.branch(holds)
                for side, part in ((branch.then, loop), (branch.orelse, general)):
                    with b.inside(side):
                        b.jump(finish, run(part, start, stop, inits))
                return
            never = b.index(self.ranges.operands[loop][0][0])
            last = b.op(Op.SELECT, holds, last, never)

            def run_steady(last: Value, carried: list[Value]) -> list[Value]:
                """Gives where the general loop takes over, and then the carried values."""
                if self.conversions:
                    return run(loop, first, last, [first])
                return [b.op(Op.MAX, first, last), *run(loop, first, last, carried)]

            if not self.has_first_edge:
                resume, *carried = run_steady(last, inits)
                b.jump(finish, run(general, b.op(Op.MAX, resume, start), stop, carried))
                return
            # One general loop serves both edges.
            sides = b.loop([start, *inits], [b.index(0), b.index(2), b.index(1)])
            sides.is_layout = loop.is_layout
            b.jump(finish, sides.end.values[1:])
            assert sides.counter is not None
            b.block, (begin, *carried) = sides.body, sides.head.values
            is_before = b.op(Op.EQ, sides.counter, b.index(0))
            end = b.op(Op.SELECT, is_before, b.op(Op.MIN, first, stop), stop)
            carried = run(general, b.op(Op.MAX, begin, start), end, carried)
            b.jump(sides.head, run_steady(b.op(Op.SELECT, is_before, last, never), carried))


def _is_on_integers(inst: Inst) -> bool:
    kinds = inst.op in _ORDERS or inst.op in (Op.EQ, Op.NE, Op.MIN, Op.MAX, *REMAINDERS)
    return (
        kinds and inst.args[0].type.is_integer and (inst.op is not Op.AND or bool(divisor_of(inst)))
    )


def _become(inst: Inst, value: Value) -> None:
    """`simplify` removes the operation."""
    inst.op, inst.args = Op.OR if value.type.is_bool else Op.ADD, [value, const(value.type, 0)]
