"""Integer division, which no processor has for vectors and which must never trap."""

from __future__ import annotations

from cubelet.backends.cpu.codegen.lane_loop import for_each_lane
from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue, constant
from cubelet.dtypes import DType
from cubelet.ir import Const, Inst, Op
from cubelet.passes.intervals import Interval, contains

DIVISIONS = (Op.QUOT, Op.REM, Op.FLOOR_DIV, Op.MOD)
_REMAINDERS, _FLOORED = (Op.REM, Op.MOD), (Op.FLOOR_DIV, Op.MOD)
_LARGEST_IN_DOUBLES = 1 << 50
_MAGIC, _MAGIC_BITS = 1.5 * 2.0**52, 0x4338 << 48
"""A small integer that is added to this double is added to its bits. AVX2 has no conversion."""


def divide(plane: Plane, inst: Inst, dtype: DType, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    """One of `DIVISIONS`, of operands that are held as `dtype`."""
    asm, op, divisor = plane.asm, inst.op, inst.args[1]
    left, right = plane.ranges.operands[inst]

    def scalars(x: LlvmValue, y: LlvmValue) -> list[LlvmValue]:
        return [divide_integers(asm, op, x, y, left, right)]

    is_fixed = isinstance(divisor, Const) and contains((1, int(dtype.max)), right)
    if not x.lanes or (is_fixed and dtype.bits <= 32):
        return scalars(x, y)[0]  # LLVM makes a division by a constant a multiplication.

    def floats() -> list[LlvmValue]:
        return [_through_floats(plane, inst, dtype, x, y)]

    def lanes() -> list[LlvmValue]:
        each = plane.scalar(divisor) if plane.lanes.is_uniform(divisor) else y
        return for_each_lane(plane, [x, each], scalars)

    # Most 64-bit numbers that are divided are small.
    least = -_LARGEST_IN_DOUBLES * dtype.is_signed
    room = least, least + 2 * _LARGEST_IN_DOUBLES - 1
    doubtful = [v for v, interval in ((x, left), (y, right)) if not contains(room, interval)]
    if not doubtful:
        return floats()[0]
    shifted = [asm.binary("sub", value, least) for value in doubtful]
    outside = asm.compare("ugt", asm.binary("or", shifted[0], shifted[-1]), room[1] - least)
    large = plane.among_active(plane.pack(outside))
    return asm.either(asm.compare("eq", large, 0), floats, lanes)[0]


def divide_integers(
    asm: Assembler, op: Op, x: LlvmValue, y: LlvmValue, left: Interval, right: Interval
) -> LlvmValue:
    """By the processor's instruction. `left` and `right` are the operands' intervals."""
    is_signed, safe = left[0] < 0 or right[0] < 0, y
    may_trap = right[0] <= 0 and right[1] >= -is_signed
    if may_trap:  # It does for 0, and for the least integer over -1.
        trivial = asm.compare("ule", asm.binary("add", y, is_signed), is_signed)
        safe = asm.select(trivial, y.like(1), y)
    remainder = asm.binary("srem" if is_signed else "urem", x, safe)
    result = remainder
    if op not in _REMAINDERS:
        result = asm.binary("sdiv" if is_signed else "udiv", x, safe)
        if may_trap:
            result = asm.select(trivial, asm.binary("mul", x, y), result)
    if op not in _FLOORED or not is_signed:
        return result
    rounded_up = asm.compare("slt", remainder, 0)
    if right[0] < 0:
        differ = asm.compare("slt", asm.binary("xor", remainder, y), 0)
        rounded_up = asm.binary("and", asm.compare("ne", remainder, 0), differ)
    correction = y if op is Op.MOD else y.like(-1)
    return asm.binary("add", result, asm.select(rounded_up, correction, y.like(0)))


def _through_floats(
    plane: Plane, inst: Inst, dtype: DType, x: LlvmValue, y: LlvmValue
) -> LlvmValue:
    """Floats with a few bits to spare divide integers exactly."""
    asm, (left, right) = plane.asm, plane.ranges.operands[inst]
    real = "double" if dtype.bits >= 32 else "float"
    to_float, back = ("sitofp", "fptosi") if dtype.is_signed else ("uitofp", "fptoui")
    uses_magic = dtype.bits == 64 and not plane.features.has_mask_registers

    def as_float(value: LlvmValue) -> LlvmValue:
        if not (uses_magic and value.lanes):
            return asm.convert(to_float, value, real)
        shifted = asm.convert("bitcast", asm.binary("add", value, _MAGIC_BITS), real)
        return asm.binary("fsub", shifted, _MAGIC)

    def as_integer(value: LlvmValue) -> LlvmValue:
        if not uses_magic:
            return asm.freeze(asm.convert(back, value, x.element))
        shifted = asm.convert("bitcast", asm.binary("fadd", value, _MAGIC), x.element)
        return asm.binary("sub", shifted, _MAGIC_BITS)

    floors = inst.op in _FLOORED or (left[0] >= 0 and right[0] >= 0)
    numerator, denominator = as_float(x), as_float(y)
    if floors and plane.lanes.is_uniform(inst.args[1]):
        # Adding a half keeps the product further from an integer than rounding can carry it.
        divisor = as_float(asm.extract(y, 0))
        half = asm.intrinsic("copysign", constant(real, 0.5), divisor)
        inverse = asm.binary("fdiv", divisor.like(1), divisor)
        nudged = asm.binary("fadd", numerator, asm.splat(half, x.lanes))
        quotient = asm.binary("fmul", nudged, asm.splat(inverse, x.lanes))
    else:
        quotient = asm.binary("fdiv", numerator, denominator)
    if inst.op in _FLOORED or dtype.bits == 64:  # A conversion truncates by itself.
        quotient = asm.intrinsic("floor" if floors else "trunc", quotient)
    if inst.op not in _REMAINDERS:
        result = as_integer(quotient)
    elif dtype.bits == 64 or inst.op is Op.MOD:
        result = as_integer(
            asm.binary("fsub", numerator, asm.binary("fmul", quotient, denominator))
        )
    else:
        result = asm.binary("sub", x, asm.binary("mul", as_integer(quotient), y))
    if inst.op in _FLOORED and right[0] <= 0 <= right[1]:
        return asm.select(asm.compare("eq", y, 0), y, result)
    return result
