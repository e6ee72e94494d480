"""The adjoints of loads, stores and atomics. Each active array has a *shadow* for its gradient.

A load adds to the shadow, and a store takes the shadow's element and clears it. Both are plain
where the element is one unit's own, and otherwise atomic.

Of several units that store to one element, or offer it to `atomic_min` or `atomic_max`, the
gradient goes to one whose value the element ended with. The array's *witness* holds those values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from cubelet.autodiff.transform.activity import Activity
from cubelet.autodiff.transform.primals import Primals
from cubelet.dtypes import DType
from cubelet.errors import GradientError
from cubelet.ir import (
    ATOMICS,
    WRITES,
    Access,
    Buffer,
    Builder,
    Op,
    Product,
    Program,
    Space,
    Statement,
    TargetProperties,
    Value,
    const,
)
from cubelet.ir.marks import gradient_type
from cubelet.ir.rewrite import rewrite

_SUMS = (Op.ATOMIC_ADD, Op.ATOMIC_SUB)
_COMBINED = {Op[f"ATOMIC_{op.name}"]: op for op in (Op.ADD, Op.SUB, Op.MIN, Op.MAX)}


@dataclass(frozen=True)
class Sharing:
    """What is known of a launch's arrays and accesses."""

    owned: frozenset[Buffer]
    """No two units reach one element, by this array or by any other."""
    stored_once: frozenset[Buffer]
    """No two units write one element."""
    kept: set[Access]
    """The loads that save the tiles of products."""
    final: set[Access]
    """The stores whose elements had no gradient before, so that nothing needs it cleared."""


def make_plain(program: Program, buffers: set[Buffer]) -> Program:
    """Spell out the atomics on arrays whose elements are each one unit's."""

    def rule(b: Builder, s: Statement) -> Sequence[Value] | None:
        if not (isinstance(s, Access) and s.buffer in buffers and s.op in ATOMICS):
            return None
        place, dtype = [s.offset, *s.reported], s.buffer.type
        olds = [Value(dtype) for _ in s.results]
        if olds:
            b.block.append(replace(s, op=Op.LOAD, args=place[:], results=olds))
        for new in s.operands:
            if s.op in _COMBINED:
                wide = [b.cast(value, gradient_type(dtype)) for value in (olds[0], new)]
                new = b.cast(b.op(_COMBINED[s.op], *wide), dtype)
            b.block.append(replace(s, op=Op.STORE, args=[*place, new], results=[]))
        return olds

    return rewrite(program, rule)


class MemoryAdjoints:
    def __init__(
        self,
        b: Builder,
        primal: Primals,
        program: Program,
        activity: Activity,
        sharing: Sharing,
        target: TargetProperties,
    ) -> None:
        self._b, self._primal, self._activity = b, primal, activity
        self._sharing, self._target = sharing, target
        statements = list(program.statements())
        self._all = [s for s in statements if isinstance(s, Access) and s not in sharing.kept]
        self._accesses = [access for access in self._all if self.has_adjoint(access)]
        products = [s for s in statements if isinstance(s, Product) and s.buffers[2] in activity]
        self._multiplied = [m for s in products for m in s.buffers if m in activity]
        used = dict.fromkeys([*(access.buffer for access in self._accesses), *self._multiplied])
        tiles = [s.buffer for s in statements if isinstance(s, Access) and s in sharing.kept]
        self.copies = {buffer: _beside(buffer, "copy", buffer.type) for buffer in tiles}
        self.shadows = {
            buffer: _beside(buffer, "gradient", gradient_type(buffer.type)) for buffer in used
        }
        self.witnesses = {
            buffer: _beside(buffer, "outcome", buffer.type)
            for buffer in used
            if self._is_contested(buffer)
        }

    def has_adjoint(self, access: Access) -> bool:
        if access in self._sharing.kept:
            return True
        if access.op in _SUMS:
            return self._activity.any([*access.operands, *access.results])
        if access.op in WRITES:
            return access.buffer in self._activity
        return self._activity.any(access.results)

    def _is_private(self, buffer: Buffer) -> bool:
        return buffer.space is Space.LOCAL or buffer in self._sharing.owned

    def _is_contested(self, buffer: Buffer) -> bool:
        """Whether it needs a witness. Refuses what even that would leave in doubt."""
        if self._is_private(buffer):
            return False
        aliases = self._activity.aliases[buffer]
        accesses = [access for access in self._accesses if access.buffer in aliases]
        for access in accesses:
            is_read = access.op in ATOMICS and self._activity.any(access.results)
            if is_read and buffer in self._activity.changing:
                self._refuse(
                    access,
                    "What this atomic gives depends on the order in which units reach it, and a "
                    "gradient cannot follow that.\nRead the element with a plain load after a "
                    "barrier or in a later launch, or pass the value through cb.stop_gradient.",
                )
        contests = [a for a in accesses if a.op in WRITES & ATOMICS and a.op not in _SUMS]
        is_global = buffer.space is Space.GLOBAL
        sums = any(a.buffer in aliases and a.op in _SUMS for a in self._all)
        sums |= not aliases.isdisjoint(self._multiplied)
        loads = [access for access in accesses if access.op is Op.LOAD and is_global]
        if contests and (sums or loads):
            self._refuse(
                contests[0],
                f"Units compete for the elements of {buffer.name} here, and the kernel also "
                f"{'adds to' if sums else 'reads'} that array, so a gradient cannot tell which "
                "unit won.\nUse an array of its own for this, and read it in a later launch.",
            )
        is_stored = any(access.buffer is buffer and access.op in WRITES for access in accesses)
        may_collide = is_global and buffer not in self._sharing.stored_once and not (sums or loads)
        return bool(contests and (is_stored or not is_global)) or (is_stored and may_collide)

    def require_atomics(self, reader: Statement, buffer: Buffer) -> None:
        dtype = gradient_type(buffer.type)
        if dtype.bits > self._target.atomic_bits:
            self._refuse(
                reader,
                f"Several units may read one element of {buffer.name} here, so its gradient "
                f"needs atomics on {dtype}, which this device lacks.\nUse f32.",
            )

    def _refuse(self, statement: Statement, message: str) -> NoReturn:
        raise GradientError(message, statement.location, self._b.program.name)

    def clear_shadows(self) -> None:
        """Emit what makes those of the kernel's own memory start as zeros."""
        b = self._b
        declared = [*self.shadows.values(), *self.witnesses.values()]
        for buffer in declared:
            if buffer.space is not Space.GLOBAL:
                is_shared = buffer.space is Space.SHARED
                first = b.op(Op.UNIT_POS) if is_shared else b.index(0)
                step = b.index(b.program.units if is_shared else 1)
                loop = b.loop([], [first, b.index(buffer.length), step])
                assert loop.counter is not None
                with b.inside(loop.body):
                    b.access(Op.STORE, buffer, loop.counter, operands=[const(buffer.type, 0)])
                    b.jump(loop.head)
        if any(buffer.space is Space.SHARED for buffer in declared):
            b.effect(Op.SYNC_CUBE)

    def add(self, load: Access, cotangents: Sequence[Value | None], by_plane: bool) -> None:
        """The adjoint of a load. With `by_plane`, all lanes are there and name one element."""
        b, place = self._b, self._place(load)
        if load in self._sharing.kept:
            self._access(
                Op.STORE, self.copies[load.buffer], load, place, [self._primal(*load.results)]
            )
            return
        if not any(cotangents):
            return
        shadow = self.shadows[load.buffer]
        if self._is_private(load.buffer):
            olds = self._access(Op.LOAD, shadow, load, place, width=load.width)
            pairs = zip(olds, cotangents, strict=True)
            sums = [b.op(Op.ADD, old, g) if g else old for old, g in pairs]
            self._access(Op.STORE, shadow, load, place, sums)
            return
        self.require_atomics(load, load.buffer)
        witness = self.witnesses.get(load.buffer)
        for k, g in enumerate(cotangents):
            if g is None:
                continue
            element = self._component(place, k)
            if witness is not None:
                seen = self._primal(load.results[k])
                self._access(Op.ATOMIC_STORE, witness, load, element, [seen])
            if by_plane:
                g = b.op(Op.PLANE_SUM, g)
                with b.when(b.op(Op.PLANE_ELECT)):
                    self._access(Op.ATOMIC_ADD, shadow, load, element, [g])
            else:
                self._access(Op.ATOMIC_ADD, shadow, load, element, [g])

    def take(self, write: Access) -> list[Value]:
        """The adjoint of a store or an atomic: gives the cotangent of each operand."""
        b, buffer, place = self._b, write.buffer, self._place(write)
        shadow, zero = self.shadows[buffer], const(gradient_type(buffer.type), 0)
        if write.op in _SUMS:
            (g,) = self._access(Op.LOAD, shadow, write, place)
            return [g if write.op is Op.ATOMIC_ADD else b.op(Op.NEG, g)]
        if buffer in self.witnesses:
            offers = list(map(self._primal.exactly, write.operands))
            return [
                self._take_if_won(write, self._component(place, k), offer)
                for k, offer in enumerate(offers)
            ]
        if buffer.space is Space.LOCAL or buffer in self._sharing.stored_once:
            taken = self._access(Op.LOAD, shadow, write, place, width=write.width)
            if write not in self._sharing.final:
                self._access(Op.STORE, shadow, write, place, [zero] * write.width)
            return taken
        return [self._exchange(write, self._component(place, k)) for k in range(write.width)]

    def _take_if_won(self, write: Access, element: list[Value], offer: Value) -> Value:
        b, dtype = self._b, gradient_type(write.buffer.type)
        (outcome,) = self._access(Op.LOAD, self.witnesses[write.buffer], write, element)
        offer, outcome = b.cast(offer, dtype), b.cast(outcome, dtype)
        both_nan = b.op(Op.AND, b.op(Op.IS_NAN, offer), b.op(Op.IS_NAN, outcome))
        branch = b.branch(b.op(Op.OR, b.op(Op.EQ, offer, outcome), both_nan), [dtype])
        with b.inside(branch.then):
            b.jump(branch.end, [self._exchange(write, element)])
        with b.inside(branch.orelse):
            b.jump(branch.end, [const(dtype, 0)])
        return branch.end.values[0]

    def _exchange(self, write: Access, element: list[Value]) -> Value:
        """Only the first unit to ask gets the gradient, so equal stores do not count it twice."""
        shadow = self.shadows[write.buffer]
        zero = const(shadow.type, 0)
        if shadow.type.bits <= self._target.atomic_bits:
            return self._access(Op.ATOMIC_EXCHANGE, shadow, write, element, [zero])[0]
        (taken,) = self._access(Op.LOAD, shadow, write, element)
        self._access(Op.STORE, shadow, write, element, [zero])
        return taken

    def _place(self, access: Access) -> list[Value]:
        """Its bounds stay, since a pass may move an access to where only they guard it."""
        return list(map(self._primal, [access.offset, *access.reported]))

    def _component(self, place: list[Value], k: int) -> list[Value]:
        return [self._b.op(Op.ADD, place[0], self._b.index(k)), *place[1:]] if k else place

    def _access(
        self,
        op: Op,
        buffer: Buffer,
        like: Access,
        place: list[Value],
        operands: Sequence[Value] = (),
        width: int = 1,
    ) -> list[Value]:
        results = (
            [] if op in (Op.STORE, Op.ATOMIC_STORE) else [Value(buffer.type) for _ in range(width)]
        )
        args = [*place, *operands]
        self._b.block.append(replace(like, op=op, buffer=buffer, args=args, results=results))
        return results


def _beside(buffer: Buffer, what: str, dtype: DType) -> Buffer:
    return replace(buffer, name=f"the {what} of {buffer.name}", type=dtype, alignment=0)
