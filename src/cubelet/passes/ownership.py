"""Prove that no two units of a `forall` update one element of an array.

The proof reads the unit's index back from the element's. A coordinate such as `i * w + j` is a
number in a mixed radix: if each digit's place value exceeds all that the lower digits can add up
to, then equal coordinates have equal digits. Where place values are arguments, that becomes a
condition for the launch.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from cubelet.ir import Op, Program, Update
from cubelet.passes.polynomials import Monomial, Polynomial, Polynomials, Variable

_ZERO = Polynomial()
_Place = tuple[Monomial, int]
"""A digit's place value: uniform variables, and a positive factor."""


@dataclass
class _Digit:
    """What one coordinate multiplies a place value by. An unknown bound is None."""

    terms: Polynomial
    low: Polynomial | None
    high: Polynomial | None


class Ownership:
    def __init__(self, program: Program) -> None:
        assert program.forall is not None
        position = program.forall.position
        index = list(zip(program.forall.index, program.forall.shape, strict=True))
        self.polynomials = known = Polynomials()
        for parameter in program.parameters:
            known.declare(Variable(parameter.value, uniform=True))
        size, self._axes = Polynomial.number(1), set()
        for value, extent in index:
            size *= known.of(extent)
            number = known.declare(Variable(value, most=known.of(extent) - 1))
            if known.of(extent).constant != 1:
                self._axes.add(number)
        is_axis = any(position is value for value, _ in index)
        self._position = None if is_axis else known.declare(Variable(position, most=size - 1))
        known.read(program)

    def conditions(self, updates: Sequence[Update]) -> list[Polynomial] | None:
        """Uniform numbers such that, if none is negative, each element has one unit at most.

        `updates` are all those of one array, which must repeat no element. None if there is no
        proof.
        """
        if not self._axes:
            return []
        axes = self._coordinates(updates)
        if axes is None:
            return None
        of = self.polynomials.of
        extents = [[of(extent) for _, extent in update.load.bounds] for update in updates]
        # An access that passes its checks has no empty axis.
        given = [n - 1 for n in extents[0] if all(n in others for others in extents)]
        outright = self._prove(axes, given, False)
        return self._prove(axes, given, True) if outright is None else outright

    def _coordinates(self, updates: Sequence[Update]) -> list[list[Polynomial]] | None:
        """For each axis, each update's index on it, if all go through the same view."""
        of = self.polynomials.of
        views, rows = set(), []
        for update in updates:
            start, row = of(update.load.offset), dict[Hashable, Polynomial]()
            for (index, _), step in zip(update.load.bounds, update.steps, strict=True):
                if not self.polynomials.is_uniform(of(step)):
                    return None
                start -= of(index) * of(step)
                if of(step):  # Of two axes with one step, at most one has an index other than 0.
                    row[of(step).key] = row.get(of(step).key, _ZERO) + of(index)
            if not self.polynomials.is_uniform(start):
                return None
            if update.load.width > 1:
                component = Polynomial({(self.polynomials.declare(Variable(None)),): 1})
                row[Polynomial.number(1).key] = component
            views.add((start.key, frozenset(row)))
            rows.append(row)
        return [[row[step] for row in rows] for step in rows[0]] if len(views) == 1 else None

    def _prove(
        self, axes: list[list[Polynomial]], given: list[Polynomial], may_assume: bool
    ) -> list[Polynomial] | None:
        found: set[int] = set()
        assumed: list[Polynomial] = []
        while not (self._axes <= found or self._position in found):
            for coordinates, needs in [*((axis, []) for axis in axes), *self._dividends(found)]:
                digits = self._read(coordinates, found, needs)
                needs = [n for n in needs if n not in given]
                needs = [n for n in needs if n.constant is None or n.constant < 0]
                if digits - found and all(may_assume and n.constant is None for n in needs):
                    found |= digits
                    assumed += needs
                    break
            else:
                return None
        return assumed

    def _dividends(self, found: set[int]) -> list[tuple[list[Polynomial], list[Polynomial]]]:
        """Each `p` whose `p // w` and `p % w` are both known, and what that needs of `w`."""
        known, dividends = self.polynomials, []
        for number in sorted(found):
            operation = known.variables[number].operation
            if operation and operation[0] is Op.MOD and known.is_uniform(operation[1][1]):
                quotient = known.find(Op.FLOOR_DIV, operation[1])
                if quotient and all(monomial[0] in found for monomial in quotient):
                    dividends.append(([operation[1][0]], [operation[1][1] - 1]))
        return dividends

    def _read(
        self, coordinates: list[Polynomial], found: set[int], needs: list[Polynomial]
    ) -> set[int]:
        """The variables that an axis's coordinate determines, if none of `needs` is negative."""
        variables = self.polynomials.variables
        # Terms that are determined already, and the same in every update, cancel out.
        common = Polynomial(
            (monomial, coefficient)
            for monomial, coefficient in coordinates[0].items()
            if all(variables[n].uniform or n in found for n in monomial)
        )
        numbers = [self._digits(coordinate - common, needs) for coordinate in coordinates]
        if not all(digits is not None for digits in numbers):
            return set()
        places = sorted({p for digits in numbers for p in digits or ()}, key=_rank)
        below: Polynomial | None = _ZERO
        read, checks = set(), []
        for monomial, factor in places:
            if below is None:
                return set()
            absent = _Digit(_ZERO, _ZERO, _ZERO)
            digits = [(number or {}).get((monomial, factor), absent) for number in numbers]
            value = Polynomial({monomial: factor})
            checks.append(value - below - 1)
            terms = digits[0].terms
            if all(digit.terms == terms for digit in digits) and len(set(terms) - {()}) == 1:
                read |= {n for term in terms for n in term}
            spread = _spread(digits)
            below = None if spread is None else below + spread * value
        needs += checks
        return read

    def _digits(
        self, coordinate: Polynomial, needs: list[Polynomial]
    ) -> dict[_Place, _Digit] | None:
        variables, digits = self.polynomials.variables, dict[_Place, _Digit]()
        for monomial, coefficient in coordinate.items():
            scale = tuple(n for n in monomial if variables[n].uniform)
            varying = tuple(n for n in monomial if not variables[n].uniform)
            if len(varying) > 1:
                return None
            place = scale, abs(coefficient) if varying else 1
            digit = digits.setdefault(place, _Digit(_ZERO, _ZERO, _ZERO))
            digit.terms += Polynomial({varying: coefficient // place[1]})
            low = high = Polynomial.number(coefficient)
            if varying:
                variable = variables[varying[0]]
                if variable.most is None:
                    digit.low = digit.high = None
                    continue
                if not variable.is_reached_in_range:
                    needs.append(variable.most)
                low, high = (_ZERO, variable.most) if coefficient > 0 else (-variable.most, _ZERO)
            if digit.low is not None and digit.high is not None:
                digit.low, digit.high = digit.low + low, digit.high + high
        return digits


def _rank(place: _Place) -> tuple[int, int, Monomial]:
    """A guess at the order of the place values. A wrong one only fails the conditions."""
    return len(place[0]), place[1], place[0]


def _spread(digits: list[_Digit]) -> Polynomial | None:
    """How far apart two values of these digits can be."""
    first = digits[0]
    if first.low is None or first.high is None:
        return None
    lower, higher = 0, 0
    for digit in digits[1:]:
        if digit.low is None or digit.high is None:
            return None
        down, up = (first.low - digit.low).constant, (digit.high - first.high).constant
        if down is None or up is None:
            return None
        lower, higher = max(lower, down), max(higher, up)
    return first.high - first.low + lower + higher
