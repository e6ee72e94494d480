"""What a launch's numbers decide: which elements are one unit's own, and how long a loop can be.

Each answer is a *uniform* value, made of parameters and cube counts alone. The host works it out
with `evaluate`, and a kernel with `compute`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from cubelet.dtypes import bool_
from cubelet.ir import (
    Access,
    Builder,
    Const,
    Forall,
    Inst,
    Loop,
    Op,
    Parameter,
    Program,
    Scope,
    Update,
    Value,
    const,
)
from cubelet.language.constant_folding import fold
from cubelet.passes.ownership import Ownership
from cubelet.passes.polynomials import Polynomial

CUBE_COUNTS = (Op.CUBE_COUNT_X, Op.CUBE_COUNT_Y, Op.CUBE_COUNT_Z, Op.CUBE_COUNT)
_CUBE_POSITIONS = (Op.CUBE_POS_X, Op.CUBE_POS_Y, Op.CUBE_POS_Z, Op.CUBE_POS)

Numbers = Mapping[Value | Op, int]
"""A launch's parameters, and its `CUBE_COUNTS`."""


class Bound(NamedTuple):
    """The most iterations that a loop makes."""

    trips: Value
    is_exact: bool
    """Every unit's range has this length."""
    is_strided: bool
    """The units share one range out among them, so that most come near this length."""


def hoist_positions(program: Program) -> Program:
    """After `simplify`, each position that `LaunchAnalysis` knows of then has one value."""
    b = Builder(program, [])
    for op in (*CUBE_COUNTS, *_CUBE_POSITIONS, Op.UNIT_POS):
        b.op(op)
    program.root.body[:0] = b.block
    return program


def evaluate(value: Value, numbers: Numbers) -> Const | None:
    """None if only a device can compute it."""
    source = value.source
    if isinstance(value, Const):
        return value
    if source is None or not source.args:
        return const(value.type, numbers.get(source.op if source else value, 1))
    operands = [known for arg in source.args if (known := evaluate(arg, numbers))]
    if len(operands) < len(source.args):
        return None
    return (
        const(value.type, operands[0].value) if source.op is Op.CAST else fold(source.op, operands)
    )


def number_of(value: Value, numbers: Numbers) -> int:
    known = evaluate(value, numbers)
    assert known is not None
    return int(known.value)


def compute(b: Builder, value: Value) -> Value:
    source = value.source
    if source is None:
        return value
    return b.op(source.op, *[compute(b, arg) for arg in source.args], to=value.type)


def count_trips(b: Builder, distance: Value, step: Value) -> Value:
    """The length of a range whose stop lies `distance` past its start."""
    if not (isinstance(step, Const) and step.value == 1):
        distance = b.op(Op.NEG, b.op(Op.FLOOR_DIV, b.op(Op.NEG, distance), step))
    return b.op(Op.MAX, distance, b.index(0))


class LaunchAnalysis:
    """Needs `hoist_positions` and `simplify`."""

    def __init__(self, program: Program) -> None:
        self._b = Builder(program, [])
        self._needs: list[Value] = []
        """What every proof of ownership needs, for the axes that the kernel never looks at."""
        if program.forall is None:
            program = self._as_forall(program)
        self._ownership = Ownership(program)
        self.polynomials = self._ownership.polynomials
        self._natural = {p.value for p in program.parameters if p.bounds and p.bounds[0] >= 0}

    def _as_forall(self, program: Program) -> Program:
        """The same program, described as a launch over cubes and the units in each."""
        b = self._b
        found = {s.op: s.results[0] for s in program.root.body if isinstance(s, Inst) and s.results}
        counts = [found.get(op) or b.op(op) for op in CUBE_COUNTS]
        axes = list(zip(_CUBE_POSITIONS, counts, strict=True))
        axes = axes[3:] if Op.CUBE_POS in found else axes[:3]
        axes.append((Op.UNIT_POS, b.index(program.units)))
        self._needs = [b.op(Op.SUB, b.index(1), extent) for op, extent in axes if op not in found]
        seen = {found[op]: extent for op, extent in axes if op in found}
        forall = Forall(tuple(seen.values()), tuple(seen), Value(program.index_type))
        given = [Parameter("cubes", count, (0, count.type.max)) for count in counts]
        return replace(program, forall=forall, parameters=[*program.parameters, *given])

    def ownership(self, accesses: Sequence[Access]) -> Value | None:
        """A number that, if not negative, proves that no two units reach one element by these."""
        axes = accesses[0].buffer.axes or ()
        leading = min(len(axes), *(access.rank for access in accesses))
        for rank in [*range(leading, 0, -1), 0]:
            updates = [update for a in accesses if (update := self._as_update(a, rank))]
            if len(updates) == len(accesses):
                needs = self._ownership.conditions(updates)
                if needs is not None:
                    return self._least([self._b.index(0), *self._needs, *map(self._emit, needs)])
        return None

    def _as_update(self, access: Access, rank: int) -> Update | None:
        """The access as one at `rank` leading indices of its array, or with 0, at a flat offset.

        None if it goes through a view that those indices do not describe.
        """
        known, b = self.polynomials, Builder(self._b.program, [])
        if not rank:
            flat = [access.offset, access.offset, Value(access.offset.type), *access.operands]
            load = replace(access, args=flat, rank=1)
            return Update([const(bool_, True)], load=load, steps=(b.index(1),))
        axes = access.buffer.axes or ()
        indices, extents = zip(*access.bounds[:rank], strict=True)
        whole, strides = zip(*axes[:rank], strict=True)
        offset = reduce(partial(b.op, Op.ADD), map(partial(b.op, Op.MUL), indices, strides))
        known.read(replace(b.program, root=Scope(b.block)))
        rest = known.of(access.offset) - known.of(offset)
        used = {n for value in (*indices, *strides) for n in known.of(value).variables}
        if list(map(known.of, extents)) != list(map(known.of, whole)) or used & rest.variables:
            return None
        if rank == len(axes) and rest:
            return None
        load = Access(Op.CHECK, access.buffer, [offset, *indices, *extents], rank, [])
        return Update([const(bool_, True)], load=load, steps=strides)

    def bound(self, loop: Loop) -> Bound | None:
        if loop.counter is None:
            return None
        known = self.polynomials
        start, stop, step = map(known.of, loop.span)
        if not known.is_uniform(step):
            return None
        distances, is_exact, is_strided = [stop - start], known.is_uniform(stop - start), False
        if not is_exact and step and all(self._is_natural(*term) for term in step.items()):
            ends = product(known.operands_of(Op.MIN, stop), known.operands_of(Op.MAX, start))
            distances = [last - first for last, first in ends]
            if step.constant != 1 and not any(map(known.is_uniform, distances)):
                distances, is_strided = list(map(self._longest, distances)), len(distances) == 1
        usable = [self._emit(distance) for distance in distances if known.is_uniform(distance)]
        farthest = self._least(usable) if usable else None
        if farthest is None or evaluate(stride := self._emit(step), {}) is None:
            return None
        stride = stride if step.constant is None else self._b.index(step.constant)
        return Bound(count_trips(self._b, farthest, stride), is_exact, is_strided)

    def _is_natural(self, monomial: tuple[int, ...], coefficient: int) -> bool:
        variables = self.polynomials.variables
        return coefficient > 0 and all(variables[n].value in self._natural for n in monomial)

    def _longest(self, distance: Polynomial) -> Polynomial:
        """The distance for the unit whose positions are all zero."""
        variables = enumerate(self.polynomials.variables)
        positions = {
            (number,)
            for number, v in variables
            if not v.uniform and v.most and (v.is_reached_in_range or (v.most.constant or 0) > 0)
        }
        return Polynomial((m, c) for m, c in distance.items() if c > 0 or m not in positions)

    def _emit(self, polynomial: Polynomial) -> Value:
        return self.polynomials.emit(self._b, polynomial)

    def _least(self, values: Sequence[Value]) -> Value | None:
        least = reduce(partial(self._b.op, Op.MIN), values)
        return None if evaluate(least, {}) is None else least
