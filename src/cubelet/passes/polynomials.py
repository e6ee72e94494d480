"""Integers as polynomials, so that indices can be compared however they were written.

The variables are the values that the analysis does not see through. Equal operations on equal
operands share one variable. Index arithmetic is taken not to wrap.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from cubelet.dtypes import DType
from cubelet.ir import Builder, Const, Form, Inst, Jump, Label, Loop, Op, Program, Value, const

_MOST_TERMS = 24
_HIGHEST_DEGREE = 4
_LARGEST_NARROW_COEFFICIENT = 1 << 16
"""A 32-bit product with a larger one is likely a hash, which is meant to wrap."""

Monomial = tuple[int, ...]
"""The numbers of the variables that are multiplied, in order."""


class Polynomial(dict[Monomial, int]):
    """The coefficients that are not zero. It is never changed once made."""

    @classmethod
    def of_terms(cls, terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        total = cls()
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
            if not total[monomial]:
                del total[monomial]
        return total

    @classmethod
    def number(cls, number: int) -> Polynomial:
        return cls({(): number} if number else {})

    @property
    def constant(self) -> int | None:
        """Its value, if it has no variables."""
        return None if any(self) else self.get((), 0)

    @property
    def key(self) -> Hashable:
        return frozenset(self.items())

    @property
    def variables(self) -> set[int]:
        return {number for monomial in self for number in monomial}

    def split(self, variable: int) -> tuple[Polynomial, Polynomial]:
        """`(a, b)` such that it is `a * variable + b`, where `b` lacks the variable."""
        factor, rest = Polynomial(), Polynomial()
        for monomial, coefficient in self.items():
            if variable in monomial:
                place = monomial.index(variable)
                factor[monomial[:place] + monomial[place + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return factor, rest

    def __add__(self, other: Polynomial | int) -> Polynomial:
        terms = [((), other)] if isinstance(other, int) else other.items()
        return Polynomial.of_terms([*self.items(), *terms])

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -coefficient for monomial, coefficient in self.items()})

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of_terms(
            (tuple(sorted(m + n)), a * b) for m, a in self.items() for n, b in other.items()
        )


@dataclass
class Variable:
    value: Value | None
    """None for a loop's count of iterations, which the program does not compute."""
    uniform: bool = False
    """It is made of parameters alone, so it is the same throughout a launch."""
    most: Polynomial | None = None
    """If known, it lies from 0 to this uniform number, provided that is not negative."""
    operation: tuple[Op, list[Polynomial]] | None = None
    is_reached_in_range: bool = True
    """False if it has some value even when `most` is negative, as `x % 0` has."""


@dataclass
class Polynomials:
    """The polynomial of each integer in a program. Call `read` once its given values are known."""

    variables: list[Variable] = field(default_factory=list)
    _position_bits: int = 64
    _known: dict[Value, Polynomial] = field(default_factory=dict)
    _operations: dict[Hashable, Polynomial] = field(default_factory=dict)
    _arrivals: dict[Label, list[list[Value]]] = field(default_factory=dict)
    _owners: dict[Value, tuple[Label, int]] = field(default_factory=dict)

    def declare(self, variable: Variable) -> int:
        self.variables.append(variable)
        number = len(self.variables) - 1
        if variable.value is not None:
            self._known[variable.value] = Polynomial({(number,): 1})
        return number

    def of(self, value: Value) -> Polynomial:
        if isinstance(value, Const) and not value.type.is_float:
            return Polynomial.number(int(value.value))
        if value not in self._known:
            label, slot = self._owners.get(value, (None, 0))
            given = [self.of(args[slot]) for args in self._arrivals[label]] if label else []
            if given and all(other == given[0] for other in given):
                self._known[value] = given[0]
            else:
                self.declare(Variable(value))
        return self._known[value]

    def is_uniform(self, polynomial: Polynomial) -> bool:
        return all(self.variables[n].uniform for monomial in polynomial for n in monomial)

    def find(self, op: Op, operands: list[Polynomial]) -> Polynomial | None:
        """The variable for this operation, if the program has it."""
        return self._operations.get((op, *(operand.key for operand in operands)))

    def read(self, program: Program) -> None:
        self._position_bits = program.address_type.value
        in_loops: set[Label] = set()
        for statement in program.statements():
            if isinstance(statement, Inst):
                if statement.op.pure and statement.results[0].type.is_integer:
                    self._inst(statement)
            elif isinstance(statement, Loop):
                in_loops |= {statement.head, statement.end}
                self._counter(statement)
            elif isinstance(statement, Jump) and statement.label not in in_loops:
                label = statement.label
                self._arrivals.setdefault(label, []).append(statement.args)
                self._owners.update((v, (label, k)) for k, v in enumerate(label.values))

    def _inst(self, inst: Inst) -> None:
        result = inst.results[0]
        if result in self._known:
            return
        args = [self.of(arg) for arg in inst.args if not arg.type.is_float]
        if len(args) < len(inst.args) or result.type.bits < 32 or inst.op.form is Form.POSITION:
            return
        found = _arithmetic(inst, args, self._position_bits)
        if found is not None and _is_small(found, result.type.bits):
            self._known[result] = found
            return
        key = (inst.op, *(arg.key for arg in args), *_types_that_matter(inst))
        if key not in self._operations:
            uniform = all(map(self.is_uniform, args))
            variable = Variable(result, uniform, operation=(inst.op, args))
            if inst.op is Op.MOD and self.is_uniform(args[1]):
                variable.most, variable.is_reached_in_range = args[1] - 1, False
            elif inst.op is Op.AND and (args[1].constant or 0) > 0:
                variable.most = args[1]
            elif inst.op is Op.CAST and inst.args[0].type.is_bool:
                variable.most = Polynomial.number(1)
            self._operations[key] = Polynomial({(self.declare(variable),): 1})
        self._known[result] = self._operations[key]

    def _counter(self, loop: Loop) -> None:
        if loop.counter is None:
            return
        start, stop, step = map(self.of, loop.span)
        count = Variable(None)
        if stride := step.constant:
            # A range that is cut short, as by `min(start + size, n)`, is within the uncut one.
            for end in self.operands_of(Op.MIN if stride > 0 else Op.MAX, stop):
                distance = end - start if stride > 0 else start - end
                if distance.constant is not None:
                    count.most = Polynomial.number((distance.constant - 1) // abs(stride))
                    break
                if count.most is None and self.is_uniform(distance):
                    count.most = distance - 1
        counter = start + step * Polynomial({(self.declare(count),): 1})
        if _is_small(counter, 64):
            self._known[loop.counter] = counter

    def operands_of(self, op: Op, polynomial: Polynomial) -> list[Polynomial]:
        """The polynomial, and its operands if it is the result of `op`."""
        match list(polynomial.items()):
            case [((number,), 1)] if (made := self.variables[number].operation) and made[0] is op:
                return [polynomial, *made[1]]
        return [polynomial]

    def emit(self, builder: Builder, polynomial: Polynomial) -> Value:
        """Compute a uniform polynomial, in the index type, from the parameters."""
        # An operation's operands have lower numbers than its result, so one sweep finds them all.
        needed = polynomial.variables
        for number in range(max(needed, default=0), 0, -1):
            if number in needed and (operation := self.variables[number].operation):
                needed.update(*(operand.variables for operand in operation[1]))
        values: dict[int, Value] = {}
        for number in sorted(needed):
            value, operation = self.variables[number].value, self.variables[number].operation
            assert value is not None
            if operation and value.source:
                operands = zip(operation[1], value.source.args, strict=True)
                args = [_evaluate(builder, operand, values, arg.type) for operand, arg in operands]
                value = builder.op(operation[0], *args, to=value.type)
            values[number] = value
        return _evaluate(builder, polynomial, values, builder.program.index_type)


def _evaluate(b: Builder, polynomial: Polynomial, values: dict[int, Value], to: DType) -> Value:
    """It is computed in the index type, unless that is too narrow for the result."""
    dtype = to if to.bits > b.program.index_type.bits else b.program.index_type
    total: Value = const(dtype, 0)
    for monomial, coefficient in polynomial.items():
        term: Value = const(dtype, coefficient)
        for number in monomial:
            term = b.op(Op.MUL, term, b.cast(values[number], dtype))
        total = b.op(Op.ADD, total, term)
    return b.cast(total, to)


def _arithmetic(inst: Inst, args: list[Polynomial], position_bits: int) -> Polynomial | None:
    match inst.op:
        case Op.ADD:
            return args[0] + args[1]
        case Op.SUB:
            return args[0] - args[1]
        case Op.NEG:
            return -args[0]
        case Op.MUL:
            return args[0] * args[1]
        case Op.SHL if args[1].constant in range(31):
            return args[0] * Polynomial.number(1 << (args[1].constant or 0))
        case Op.CAST if inst.args[0].type.bits >= 32 and inst.results[0].type.bits >= position_bits:
            return args[0]
    return None


def _types_that_matter(inst: Inst) -> list[Hashable]:
    """Casts are seen through, so only the type tells `~cb.u32(i)` from `~i`."""
    by_value = inst.op in (Op.FLOOR_DIV, Op.MOD, Op.MIN, Op.MAX)
    return [] if by_value and inst.results[0].type.is_signed else [inst.results[0].type]


def _is_small(polynomial: Polynomial, bits: int) -> bool:
    largest = _LARGEST_NARROW_COEFFICIENT << (bits - 32) // 2
    return len(polynomial) <= _MOST_TERMS and all(
        len(monomial) <= _HIGHEST_DEGREE and (not monomial or abs(coefficient) <= largest)
        for monomial, coefficient in polynomial.items()
    )
