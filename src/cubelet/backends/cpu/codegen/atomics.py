"""Atomics, lane by lane where lanes may collide.

One thread runs a cube, so those on shared memory are plain updates. So are those on arguments,
under a mapping that is not `locked`.
"""

from __future__ import annotations

from collections.abc import Callable

from cubelet.backends.cpu.codegen.access_order import AccessOrder
from cubelet.backends.cpu.codegen.arithmetic import apply
from cubelet.backends.cpu.codegen.collectives import reduce_lanes
from cubelet.backends.cpu.codegen.lane_loop import for_each_lane, lane_input
from cubelet.backends.cpu.codegen.memory import emit_transfer, offsets_of
from cubelet.backends.cpu.codegen.plane import Plane, stored_element
from cubelet.backends.cpu.codegen.text import LlvmValue, Odds
from cubelet.ir import Access, Op, Space, Value

_COMBINE = {Op[f"ATOMIC_{name}"]: Op[name] for name in "ADD SUB MIN MAX AND OR XOR".split()}  # noqa: SIM905


def emit_atomic(plane: Plane, access: Access, order: AccessOrder, used: set[Value]) -> None:
    olds = _Atomic(plane, access).emit(order, not used.isdisjoint(access.results))
    if access.buffer.type.is_bool:
        olds = [plane.asm.compare("ne", old, 0) for old in olds]
    plane.forms.update(zip(access.results, olds, strict=False))


class _Atomic:
    def __init__(self, plane: Plane, access: Access) -> None:
        self.plane, self.asm, self.access = plane, plane.asm, access
        self.dtype = access.buffer.type
        self.element = stored_element(self.dtype)
        self.word = f"i{8 * self.dtype.itemsize}"
        self.align = f"align {self.dtype.itemsize}"

    def emit(self, order: AccessOrder, is_read: bool) -> list[LlvmValue]:
        """`is_read` says whether the old values are needed."""
        plane, asm, access = self.plane, self.asm, self.access
        base = plane.pointers[access.buffer]
        shared = access.buffer.space is Space.SHARED or not plane.mapping.locked
        if plane.width == 1 or (access.op in _COMBINE and not is_read and self.is_one_place()):
            pointer = asm.address(base, self.element, plane.scalar(access.offset))
            return (self.plain if shared else self.locked)(pointer, *self.combined())
        if shared and access.op in _COMBINE and self.are_consecutive():
            return self.side_by_side(order)
        operands = [lane_input(plane, operand) for operand in access.operands]

        def in_turn(pointer: LlvmValue) -> list[LlvmValue]:
            return for_each_lane(plane, operands, lambda *own: self.plain(pointer, *own))

        if plane.lanes.is_uniform(access.offset):
            pointer = asm.address(base, self.element, plane.scalar(access.offset))
            if shared:
                return in_turn(pointer)
            if access.op is not Op.ATOMIC_LOAD:
                # The lanes update a private copy in turn, and one exchange publishes it.
                return self.retrying(pointer, in_turn)

        def one(offset: LlvmValue, *own: LlvmValue) -> list[LlvmValue]:
            pointer = asm.address(base, self.element, offset)
            return self.plain(pointer, *own) if shared else self.locked(pointer, *own)

        inputs = [offsets_of(plane, access.offset), *operands]
        if not shared:
            return for_each_lane(plane, inputs, one)
        return plane.full_or_masked(lambda: for_each_lane(plane, inputs, one, unroll=True))

    def is_one_place(self) -> bool:
        return self.plane.lanes.is_uniform(self.access.offset)

    def combined(self) -> list[LlvmValue]:
        """The operands of all the lanes as one."""
        plane, access = self.plane, self.access
        if plane.width == 1:
            return [lane_input(plane, operand) for operand in access.operands]
        op = Op.ADD if access.op is Op.ATOMIC_SUB else _COMBINE[access.op]
        return [reduce_lanes(plane, op, access.operands[0])]

    def are_consecutive(self) -> bool:
        shape = self.plane.lanes.of(self.access.offset)
        return shape.pattern == self.plane.iota and not shape.scaled

    def side_by_side(self, order: AccessOrder) -> list[LlvmValue]:
        plane, access = self.plane, self.access
        old, new = Value(self.dtype), Value(self.dtype)
        emit_transfer(plane, Access(Op.LOAD, access.buffer, [access.offset], 0, [old]), order)
        operands = plane.vector(old), plane.vector(access.operands[0])
        plane.forms[new] = apply(self.asm, _COMBINE[access.op], self.dtype, *operands)
        emit_transfer(plane, Access(Op.STORE, access.buffer, [access.offset, new], 0, []), order)
        return [operands[0]]

    def plain(self, pointer: LlvmValue, *operands: LlvmValue) -> list[LlvmValue]:
        asm, op = self.asm, self.access.op
        old = asm.load(pointer, self.element, 0, self.dtype.itemsize)
        if op is Op.ATOMIC_LOAD:
            return [old]
        new = operands[-1]
        if op is Op.ATOMIC_CAS:
            same = asm.compare("eq", self.as_word(old), self.as_word(operands[0]))
            new = asm.select(same, new, old)
        elif op in _COMBINE:
            new = apply(asm, _COMBINE[op], self.dtype, old, new)
        asm.store(new, pointer, self.dtype.itemsize)
        return [old]

    def locked(self, pointer: LlvmValue, *operands: LlvmValue) -> list[LlvmValue]:
        op = self.access.op
        if op is Op.ATOMIC_LOAD:
            return [self.read(pointer)]
        if op is Op.ATOMIC_CAS or (self.dtype.is_float and op in _COMBINE):
            return self.retrying(pointer, lambda copy: self.plain(copy, *operands))
        name = _COMBINE[op].name.lower() if op in _COMBINE else "xchg"
        if name in ("min", "max") and not self.dtype.is_signed:
            name = f"u{name}"
        text = f"atomicrmw {name} {pointer}, {operands[0]} monotonic, {self.align}"
        return [self.asm.define(self.element, 0, text)]

    def retrying(
        self, pointer: LlvmValue, update: Callable[[LlvmValue], list[LlvmValue]]
    ) -> list[LlvmValue]:
        """Run `update` on a copy, and publish that unless another thread came between."""
        asm = self.asm
        copy, top, done = asm.alloca(self.element), asm.enter("retry"), asm.label("published")
        before = self.as_word(self.read(pointer))
        asm.store(before, copy)
        results = update(copy)
        after = asm.load(copy, self.word)
        text = f"cmpxchg weak {pointer}, {before}, {after} monotonic monotonic, {self.align}"
        outcome = asm.define(f"{{{self.word}, i1}}", 0, text)
        asm.branch(asm.define("i1", 0, f"extractvalue {outcome}, 1"), done, top, Odds.LIKELY)
        asm.start(done)
        return results

    def read(self, pointer: LlvmValue) -> LlvmValue:
        text = f"load atomic {self.element}, {pointer} monotonic, {self.align}"
        return self.asm.define(self.element, 0, text)

    def as_word(self, value: LlvmValue) -> LlvmValue:
        return self.asm.convert("bitcast", value, self.word)
