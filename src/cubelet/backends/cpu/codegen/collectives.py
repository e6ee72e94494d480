"""Plane operations, as shuffles within the vector."""

from __future__ import annotations

import math

from cubelet.backends.cpu.codegen import x86
from cubelet.backends.cpu.codegen.arithmetic import apply
from cubelet.backends.cpu.codegen.lane_loop import for_each_lane
from cubelet.backends.cpu.codegen.plane import LaneBits, Plane, Representation, stored_element
from cubelet.backends.cpu.codegen.text import LlvmValue, constant, constants
from cubelet.dtypes import DType
from cubelet.ir import Const, Inst, Op, Value
from cubelet.passes.lanes import LANES

_REDUCTIONS = {
    Op.PLANE_SUM: Op.ADD,
    Op.PLANE_PROD: Op.MUL,
    Op.PLANE_MIN: Op.MIN,
    Op.PLANE_MAX: Op.MAX,
}
_SCANS = {
    Op.PLANE_INCLUSIVE_SUM: Op.ADD,
    Op.PLANE_EXCLUSIVE_SUM: Op.ADD,
    Op.PLANE_INCLUSIVE_PROD: Op.MUL,
    Op.PLANE_EXCLUSIVE_PROD: Op.MUL,
}
_DISTANCES = (1, 2, 4, 8, 16)
IOTA = range(LANES)


def emit_collective(plane: Plane, inst: Inst) -> list[Representation]:
    asm, op, mask = plane.asm, inst.op, plane.mask.bits
    if op is Op.PLANE_ELECT:
        return [LaneBits(asm.binary("and", mask, asm.binary("sub", mask.like(0), mask)))]
    value = inst.args[0]
    if op in _REDUCTIONS:
        return [reduce_lanes(plane, _REDUCTIONS[op], value)]
    if op in _SCANS:
        exclusive = op in (Op.PLANE_EXCLUSIVE_SUM, Op.PLANE_EXCLUSIVE_PROD)
        return [_scan(plane, _SCANS[op], value, exclusive)]
    if len(inst.args) == 2:
        return [_shuffle(plane, inst)]
    votes = plane.among_active(plane.bits(value).bits)
    if op is Op.PLANE_BALLOT:
        return [votes, *[votes.like(0)] * 3]
    return [asm.compare("eq", votes, mask) if op is Op.PLANE_ALL else asm.compare("ne", votes, 0)]


def _identity(op: Op, dtype: DType) -> float:
    if op is Op.MIN:
        return math.inf if dtype.is_float else int(dtype.max)
    if op is Op.MAX:
        return -math.inf if dtype.is_float else int(dtype.min)
    return 1 if op is Op.MUL else -1 if op is Op.AND else -0.0


def _active_values(plane: Plane, op: Op, value: Value) -> LlvmValue:
    values = plane.vector(value)
    return plane.blend(values, values.like(_identity(op, value.type)))


def reduce_lanes(plane: Plane, op: Op, value: Value) -> LlvmValue:
    asm = plane.asm
    values = whole = _active_values(plane, op, value)
    nan_apart = value.type.is_float and op in (Op.MIN, Op.MAX)
    for half in reversed(_DISTANCES[: plane.width.bit_length() - 1]):
        a, b = asm.shuffle(values, range(half)), asm.shuffle(values, range(half, 2 * half))
        if nan_apart:
            values = asm.select(asm.compare("olt" if op is Op.MIN else "ogt", a, b), a, b)
        else:
            values = apply(asm, op, value.type, a, b)
    result = asm.extract(values, 0)
    if not nan_apart:
        return result
    any_nan = asm.compare("ne", plane.pack(asm.compare("uno", whole, whole)), 0)
    return asm.select(any_nan, result.like(math.nan), result)


def _scan(plane: Plane, op: Op, value: Value, exclusive: bool) -> LlvmValue:
    asm, values = plane.asm, _active_values(plane, op, value)
    identity = _identity(op, value.type)

    def shifted(distance: int, fill: float) -> LlvmValue:
        picks = [lane - distance if lane >= distance else LANES + lane for lane in IOTA]
        return asm.shuffle(values, picks, values.like(fill))

    if exclusive:
        values = shifted(1, abs(identity))
    for distance in _DISTANCES:
        values = apply(asm, op, value.type, values, shifted(distance, identity))
    return values


def _source(op: Op, lane: int, operand: int) -> int:
    if op is Op.PLANE_SHUFFLE_XOR:
        return (lane ^ operand) % LANES
    source = lane - operand if op is Op.PLANE_SHUFFLE_UP else lane + operand
    return source if 0 <= source < LANES else lane


def _shuffle(plane: Plane, inst: Inst) -> LlvmValue:
    asm, op, (value, operand) = plane.asm, inst.op, inst.args
    if plane.lanes.is_uniform(inst.results[0]):
        return plane.in_lane(
            value, lambda: asm.binary("and", plane.in_lane(operand, plane.first_lane), LANES - 1)
        )
    values = plane.vector(value)
    if isinstance(operand, Const):
        return asm.shuffle(values, [_source(op, lane, operand.value) for lane in IOTA])
    low, high = plane.ranges.operands[inst][1]
    element = "i32" if low > -(1 << 30) and high < 1 << 30 else "i64"
    sources, own = plane.vector(operand, element), constants(element, IOTA)
    if op is Op.PLANE_SHUFFLE_XOR:
        sources = asm.binary("xor", own, sources)
    elif op is not Op.PLANE_SHUFFLE:
        sources = asm.binary("sub" if op is Op.PLANE_SHUFFLE_UP else "add", own, sources)
        sources = asm.select(asm.compare("ult", sources, LANES), sources, own)
    sources = asm.binary("and", asm.resize(sources, "i32"), LANES - 1)
    permuted = _permute(plane, asm.convert("zext", values, stored_element(value.type)), sources)
    return asm.convert("trunc", permuted, values.element)


def _permute(plane: Plane, values: LlvmValue, sources: LlvmValue) -> LlvmValue:
    asm = plane.asm
    if plane.features.has_mask_registers and values.bits == 32:
        return x86.permute(asm, values, sources)
    row = asm.alloca(values.type, 64)
    asm.store(values, row)
    if plane.features.has_gather and values.bits >= 32:
        return x86.gather(
            asm, plane.features, row, values.element, sources, constant("i1", True, LANES)
        )

    def fetch(source: LlvmValue) -> list[LlvmValue]:
        return [asm.load(asm.address(row, values.element, source), values.element)]

    with plane.under(plane.full):
        return for_each_lane(plane, [sources], fetch)[0]
