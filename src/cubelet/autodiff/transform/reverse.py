"""Emit the adjoint's body: the kernel's statements from the last to the first.

Needs single exits. A branch becomes a branch on the same condition, and a loop runs its iterations
backwards. A barrier stays a barrier. Cotangents are SSA values, and one that is surely zero has
none: a construct passes out what it has added to those of the values around it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cubelet.autodiff.transform.activity import Activity
from cubelet.autodiff.transform.exits import exit_test
from cubelet.autodiff.transform.grid import Bound, compute, count_trips
from cubelet.autodiff.transform.memory import MemoryAdjoints
from cubelet.autodiff.transform.orders import Orders
from cubelet.autodiff.transform.partials import pull_back
from cubelet.autodiff.transform.planes import pull_back_across
from cubelet.autodiff.transform.primals import Primals
from cubelet.autodiff.transform.products import pull_back_product
from cubelet.dtypes import bool_
from cubelet.errors import GradientError
from cubelet.ir import (
    WRITES,
    Access,
    Block,
    Builder,
    If,
    Inst,
    Jump,
    Loop,
    Op,
    Product,
    Program,
    Statement,
    Value,
    blocks_of,
    const,
    results_of,
    walk,
)
from cubelet.ir.marks import CustomGradient, gradient_type
from cubelet.ir.rewrite import Copier
from cubelet.passes.loads import BARRIERS
from cubelet.passes.plane_use import first_use_of_plane
from cubelet.passes.uniformity import Uniformity

Cotangents = dict[Value, Value]


class Reversal(NamedTuple):
    """What a loop of the adjoint stands for. Its counter is the number of the iteration."""

    loop: Loop
    runs: Value | None
    """If it has iterations that some units sit out, whether this unit takes part."""


class Reverser:
    def __init__(
        self,
        b: Builder,
        program: Program,
        activity: Activity,
        primal: Primals,
        memory: MemoryAdjoints,
        bounds: dict[Loop, Bound],
        orders: Orders,
    ) -> None:
        self._orders = orders
        self._b, self._program, self._activity = b, program, activity
        self._primal, self._memory, self._bounds = primal, memory, bounds
        self._uses_planes = first_use_of_plane(program) is not None
        self._uniformity = Uniformity(program)
        self._busy: set[Statement] = set()
        """The statements that have an adjoint."""
        self._find_work(program.root.body)
        self.reversals: dict[Loop, Reversal] = {}

    def _find_work(self, block: Block) -> bool:
        for s in block:
            if isinstance(s, Access):
                is_busy = self._memory.has_adjoint(s)
            elif isinstance(s, Product):
                is_busy = s.buffers[2] in self._activity
            else:
                inside = [self._find_work(inner) for inner in blocks_of(s)]
                is_barrier = isinstance(s, Inst) and s.op in BARRIERS
                is_busy = any(inside) or is_barrier or self._activity.any(results_of(s))
            if is_busy:
                self._busy.add(s)
        return not self._busy.isdisjoint(block)

    def block(self, block: Block, seeds: Sequence[Value | None] = ()) -> Cotangents:
        """Reverse it, given the cotangents of its jump's values. Gives those of outer values."""
        self._primal.open(block, self._b.block)
        cotangents: Cotangents = {}
        for arg, seed in zip(block[-1].args, seeds, strict=True):
            self._add(cotangents, arg, seed)
        for s in reversed(block):
            if s not in self._busy:
                continue
            self._b.location = s.location
            given = [cotangents.pop(result, None) for result in results_of(s)]
            found: Sequence[tuple[Value, Value | None]]
            match s:
                case Inst():
                    found = self._inst(s, given)
                case Access():
                    found = self._access(s, given)
                case If():
                    found = list(self._if(s, given).items())
                case Loop():
                    found = self._loop(s, given)
            for value, cotangent in found:
                self._add(cotangents, value, cotangent)
        return cotangents

    def _add(self, cotangents: Cotangents, value: Value, more: Value | None) -> None:
        if more is not None and value in self._activity:
            before = cotangents.get(value)
            cotangents[value] = more if before is None else self._b.op(Op.ADD, before, more)

    def _inst(self, inst: Inst, given: list[Value | None]) -> list[tuple[Value, Value | None]]:
        if inst.op in BARRIERS:
            self._b.effect(inst.op)
        elif isinstance(inst, Product):
            shadows = self._memory.shadows
            for buffer in shadows.keys() & inst.buffers[:2]:
                self._memory.require_atomics(inst, buffer)
            pull_back_product(self._b, inst, self._primal, shadows, self._memory.copies)
        if not any(given):
            return []
        if inst.op is Op.MARK:
            return self._by_rule(inst, given)
        assert given[0] is not None
        if inst.op.collective:
            is_uniform = self._uniformity.is_uniform(inst.args[-1])
            cotangent = pull_back_across(self._b, inst, given[0], self._primal, is_uniform)
            return [(inst.args[0], cotangent)]
        return [
            (arg, pull_back(self._b, inst, place, given[0], self._primal))
            for place, arg in enumerate(inst.args)
            if arg in self._activity
        ]

    def _by_rule(self, mark: Inst, given: list[Value | None]) -> list[tuple[Value, Value | None]]:
        b, rule = self._b, self._program.marks[mark.site]
        assert isinstance(rule, CustomGradient)
        for s in walk(rule.body):
            if not isinstance(s, Access) or s.op is Op.CHECK or s.buffer in rule.buffers:
                continue
            if s.op in WRITES or s.buffer in self._activity.changing:
                message = (
                    f"The rule of `{rule.name}` runs in the backward pass, so it may neither "
                    f"write {s.buffer.name} nor read what the kernel writes there.\nPass the "
                    "numbers that it needs as arguments."
                )
                raise GradientError(message, s.location, self._program.name)
        used = {arg for s in walk(rule.body) for arg in s.args} | set(rule.gradients.values())
        pairs = zip(rule.inputs, mark.args, strict=True)
        copier = Copier({inner: self._primal(outer) for inner, outer in pairs if inner in used})
        zeros = [const(inner.type, 0) for inner in rule.cotangents]
        copier.values.update(
            zip(rule.cotangents, [g or z for g, z in zip(given, zeros, strict=True)], strict=True)
        )
        b.block += copier.block(rule.body)
        # As with the built-in operations, a result that nothing has used gives exactly zero.
        unused: Value = const(bool_, True)
        for g in filter(None, given):
            unused = b.op(Op.AND, unused, b.op(Op.EQ, g, const(g.type, 0)))
        return [
            (mark.args[place], b.op(Op.SELECT, unused, const(g.type, 0), copier.values.get(g, g)))
            for place, g in rule.gradients.items()
        ]

    def _access(self, s: Access, given: list[Value | None]) -> list[tuple[Value, Value | None]]:
        if s.op in WRITES:
            return list(zip(s.operands, self._memory.take(s), strict=True))
        uniformity = self._uniformity
        is_common = uniformity.is_uniform(s.offset) and s not in uniformity.divergent
        self._memory.add(s, given, is_common and self._uses_planes)
        return []

    def _if(self, old: If, given: list[Value | None]) -> Cotangents:
        return self._branch(
            self._primal(old.condition),
            lambda: self.block(old.then, given),
            lambda: self.block(old.orelse, given),
        )

    def _branch(self, condition: Value, *sides: Callable[[], Cotangents]) -> Cotangents:
        b = self._b
        # It joins its block last, since what its sides fetch from there must stand before it.
        branch, outcomes = If([condition], location=b.location), []
        for block, side in zip(blocks_of(branch), sides, strict=True):
            with b.inside(block):
                outcomes.append(side())
        yes, no = outcomes
        merged = {v: Value(g.type) for v, g in (yes | no).items() if yes.get(v) is not no.get(v)}
        branch.end.values = list(merged.values())
        for block, outcome in zip(blocks_of(branch), outcomes, strict=True):
            args = [outcome.get(value) or _zero(value) for value in merged]
            block.append(Jump(branch.end, args, branch.location))
        b.block.append(branch)
        return yes | merged

    def _loop(self, old: Loop, given: list[Value | None]) -> list[tuple[Value, Value | None]]:
        b = self._b
        span = list(map(self._primal, old.span))
        if span and exit_test(old) is None:
            trips = count_trips(b, b.op(Op.SUB, span[1], span[0]), span[2])
        else:
            trips = self._primal(old.end.values[0])
        rounds = self._rounds(old, trips)
        slots = zip(old.head.values, old.end.values, given, strict=True)
        carried = {h: g or _zero(h) for h, end, g in slots if self._activity.any([h, end])}
        first = b.op(Op.SUB, rounds, b.index(1))
        with b.inside([]):  # As a branch does, it joins its block last.
            loop = b.loop(list(carried.values()), [first, b.index(-1), b.index(-1)])
        number = loop.counter
        assert number is not None
        heads = dict(zip(carried, loop.head.values, strict=True))

        def iteration() -> Cotangents:
            known = [(old.head.values[0], number)]
            if old.counter is not None:
                known.append((old.counter, b.op(Op.ADD, span[0], b.op(Op.MUL, number, span[2]))))
            self._primal.open(old.body, b.block, known)
            return self.block(old.body, [heads.get(head) for head in old.head.values])

        with b.inside(loop.body):
            runs = None if rounds is trips else b.op(Op.LT, number, trips)
            found = iteration() if runs is None else self._branch(runs, iteration, heads.copy)
            b.location = old.location
            following = [found.pop(head, _zero(head)) for head in heads]
            if following == loop.head.values and self._orders.commutes(
                old, self._memory.has_adjoint
            ):
                loop.args[:3] = [b.index(0), rounds, b.index(1)]
            for value, more in found.items():  # Each of these adds up over the iterations.
                loop.args.append(_zero(value))
                for label in (loop.head, loop.end):
                    label.values.append(Value(more.type))
                following.append(b.op(Op.ADD, loop.head.values[-1], more))
            b.jump(loop.head, following)
        b.block.append(loop)
        self.reversals[loop] = Reversal(old, runs)
        inits = dict(zip(old.head.values, old.inits, strict=True))
        return list(zip([*map(inits.__getitem__, heads), *found], loop.end.values, strict=True))

    def _rounds(self, old: Loop, trips: Value) -> Value:
        """How many iterations to go through. More than `trips` keeps a plane's lanes in step."""
        if old.body[0] not in self._uniformity.divergent:
            return trips
        bound = self._bounds.get(old)
        if bound is not None and bound.is_exact and exit_test(old) is None:
            return trips
        if bound is not None and bound.is_strided and exit_test(old) is None:
            return compute(self._b, bound.trips)
        if any(isinstance(s, Inst) and s.op.collective and s in self._busy for s in walk(old.body)):
            return self._b.op(Op.PLANE_MAX, trips)
        return trips


def _zero(value: Value) -> Value:
    return const(gradient_type(value.type), 0)
