"""Which accesses reach the same elements, and which cannot."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from cubelet.ir import Access, Buffer, Const, Op, Program, Space, Value


class Address(NamedTuple):
    """An offset as a base plus a constant. Equal bases have equal numbers; 0 stands for none."""

    base: int
    displacement: int


class Addresses:
    def __init__(self, program: Program) -> None:
        self._index_type = program.index_type
        self._addresses: dict[Value, Address] = {}
        self._bases: dict[Hashable, int] = {}
        arguments = program.arguments
        self._apart = {(arguments[a], arguments[b]) for a, b in program.apart}
        self._parameters = {parameter.value for parameter in program.parameters}

    def of(self, offset: Value, depth: int = 24) -> Address:
        if isinstance(offset, Const):
            return Address(0, offset.value)
        if offset not in self._addresses:
            self._addresses[offset] = self._split(offset, depth)
        return self._addresses[offset]

    def _split(self, offset: Value, depth: int) -> Address:
        inst, key, displacement = offset.source, offset, 0
        if inst is None or not depth or inst.op not in (Op.ADD, Op.SUB, Op.MUL):
            return Address(self._number(key), 0)
        a, b = (self.of(arg, depth - 1) for arg in inst.args)
        if inst.op is Op.MUL:
            if b.base:
                return Address(self._number((inst.op, a, b)), 0)
            base, displacement = self._number((inst.op, a.base, b)), a.displacement * b.displacement
        else:
            base = self._number((inst.op, a.base, b.base)) if b.base else a.base
            displacement = a.displacement + b.displacement * (1 if inst.op is Op.ADD else -1)
        return Address(base, self._index_type.wrap(displacement))

    def _number(self, key: Hashable) -> int:
        return self._bases.setdefault(key, len(self._bases) + 1)

    def bounds_of(self, access: Access) -> Hashable:
        """Equal for two accesses that make the same check."""
        return tuple(map(self.of, access.reported))

    def may_overlap(self, a: Buffer, b: Buffer) -> bool:
        if a is b or a.space is not Space.GLOBAL or b.space is not Space.GLOBAL:
            return a is b
        return (a, b) not in self._apart and (b, a) not in self._apart

    def may_meet(self, a: Access, b: Access) -> bool:
        """Whether two accesses that pass their checks may touch one element, given one base."""
        if a.buffer is not b.buffer:
            return self.may_overlap(a.buffer, b.buffer)
        first, second = self.of(a.offset), self.of(b.offset)
        if first.base == second.base:
            return -b.width < second.displacement - first.displacement < a.width
        # Only the whole array has parameters for extents, so these indices are its own.
        extents = [extent for _, extent in a.bounds]
        is_whole = self._parameters.issuperset(extents) and extents == [n for _, n in b.bounds]
        return not (
            is_whole
            and (a.buffer, a.buffer) in self._apart
            and any(
                isinstance(i, Const) and isinstance(j, Const) and i.value != j.value
                for (i, _), (j, _) in zip(a.bounds, b.bounds, strict=True)
            )
        )
