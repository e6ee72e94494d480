"""Append statements to a block. The builder infers result types, and folds nothing."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cubelet.dtypes import DType, bf16, bool_, f16, f32, f64, u32
from cubelet.errors import Location
from cubelet.ir.marks import Mark
from cubelet.ir.nodes import Access, Block, Buffer, Const, If, Inst, Jump, Label, Loop, Scope, Value
from cubelet.ir.ops import Form, Op
from cubelet.ir.program import Program, Site


def const(dtype: DType, number: Any) -> Const:
    """The constant that `CAST` makes of a Python number."""
    if dtype.is_bool:
        return Const(dtype, bool(number))
    if dtype.is_float:
        return Const(dtype, _round(dtype, number))
    return Const(dtype, dtype.wrap(number) if isinstance(number, int) else int(dtype(number)))


def bits_of(constant: Const) -> int:
    """The constant's representation in memory, as an unsigned integer."""
    if not constant.type.is_float:
        return int(constant.value) % (1 << constant.type.bits)
    code = {f16: "<e", f64: "<d"}.get(constant.type, "<f")
    bits = int.from_bytes(struct.pack(code, constant.value), "little")
    return bits >> 16 if constant.type is bf16 else bits


def _round(dtype: DType, number: Any) -> float:
    if dtype is bf16:
        number = _round(f32, number)
    if number != number or number in (0, math.inf, -math.inf):
        return float(number)
    # Exact arithmetic, since a large integer would be rounded twice on its way through a float.
    numerator, denominator = abs(number).as_integer_ratio()
    exponent = numerator.bit_length() - denominator.bit_length()
    least_exponent = 2 - 2 ** (dtype.bits - dtype.mantissa_bits - 2)
    ulp = max(exponent, least_exponent) - dtype.mantissa_bits
    divisor = denominator << max(ulp, 0)
    steps, rest = divmod(numerator << max(-ulp, 0), divisor)
    steps += 2 * rest + (steps & 1) > divisor
    magnitude = math.inf if steps << max(ulp, 0) > dtype.max else math.ldexp(steps, ulp)
    return -magnitude if number < 0 else magnitude


class Builder:
    """Emits into `block`, giving each statement the current `location`."""

    def __init__(self, program: Program, block: Block | None = None) -> None:
        self.program = program
        self.block = program.root.body if block is None else block
        self.location: Location | None = None

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Emit into another block for a while."""
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def index(self, number: int) -> Const:
        return const(self.program.index_type, number)

    def site(self, site: Site) -> int:
        self.program.sites.append(site)
        return len(self.program.sites) - 1

    def op(self, op: Op, *args: Value, to: DType | None = None, relaxed: bool = False) -> Value:
        """An operation with one result. `to` is the result type of a conversion."""
        if to is None:
            if op.form is Form.TEST or op.form is Form.ELECT:
                to = bool_
            elif op.form is Form.POSITION:
                to = self.program.index_type
            else:
                to = args[1 if op is Op.SELECT else 0].type
        inst = self._inst(op, args, [to])
        inst.relaxed = relaxed
        return inst.results[0]

    def cast(self, value: Value, to: DType) -> Value:
        return value if value.type is to else self.op(Op.CAST, value, to=to)

    def ballot(self, predicate: Value) -> list[Value]:
        return self._inst(Op.PLANE_BALLOT, [predicate], [u32] * 4).results

    def effect(self, op: Op, *args: Value, site: int = -1) -> None:
        self._inst(op, args, []).site = site

    def mark(self, mark: Mark, args: Sequence[Value], results: int) -> list[Value]:
        inst = self._inst(Op.MARK, args, [arg.type for arg in args[:results]])
        inst.site = len(self.program.marks)
        self.program.marks.append(mark)
        return inst.results

    def access(
        self,
        op: Op,
        buffer: Buffer,
        offset: Value,
        bounds: Sequence[tuple[Value, Value]] = (),
        operands: Sequence[Value] = (),
        *,
        width: int = 1,
        name: str | None = None,
    ) -> list[Value]:
        """A memory access. `width` is a load's; `name` is what an error calls the array."""
        count = 0 if op in (Op.CHECK, Op.STORE, Op.ATOMIC_STORE) else width
        results = [Value(buffer.type) for _ in range(count)]
        args = [offset, *(i for i, _ in bounds), *(n for _, n in bounds), *operands]
        site = self.site(Site(self.location, name or buffer.name, len(bounds))) if bounds else -1
        self.block.append(Access(op, buffer, args, len(bounds), results, self.location, site))
        return results

    def jump(self, label: Label, args: Sequence[Value] = ()) -> Jump:
        jump = Jump(label, list(args), self.location)
        self.block.append(jump)
        return jump

    def branch(self, condition: Value, types: Sequence[DType] = ()) -> If:
        """An `If` whose blocks are still to be filled."""
        branch = If([condition], end=_label(types), location=self.location)
        self.block.append(branch)
        return branch

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Emit, for a while, what runs only if the condition holds."""
        branch = self.branch(condition)
        with self.inside(branch.then):
            yield
        for side in (branch.then, branch.orelse):
            side.append(Jump(branch.end, [], self.location))

    def loop(self, inits: Sequence[Value], span: Sequence[Value] = ()) -> Loop:
        """A `Loop` whose body is still to be filled. `span` is `start, stop, step`, or empty."""
        types = [value.type for value in inits]
        counter = Value(self.program.index_type) if span else None
        loop = Loop([*span, *inits], counter, [], _label(types), _label(types), self.location)
        self.block.append(loop)
        return loop

    def scope(self, types: Sequence[DType] = ()) -> Scope:
        """A `Scope` whose body is still to be filled."""
        scope = Scope(end=_label(types), location=self.location)
        self.block.append(scope)
        return scope

    def _inst(self, op: Op, args: Sequence[Value], types: Sequence[DType]) -> Inst:
        inst = Inst(op, list(args), [], self.location)
        inst.results = [Value(dtype, inst) for dtype in types]
        self.block.append(inst)
        return inst


def _label(types: Sequence[DType]) -> Label:
    return Label([Value(dtype) for dtype in types])
