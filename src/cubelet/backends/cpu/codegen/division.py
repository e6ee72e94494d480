"""Integer division, which no processor has for vectors and which must never trap."""

from __future__ import annotations

from cubelet.backends.cpu.codegen.lane_loop import for_each_lane
from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.codegen.text import LlvmValue
from cubelet.dtypes import DType, i32
from cubelet.ir import Const, Inst, Op


def divide(plane: Plane, inst: Inst, dtype: DType, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    """The `QUOT` or `REM` of operands that are held as `dtype`."""
    asm, divisor = plane.asm, inst.args[1]
    left, right = plane.ranges.operands[inst]
    signed = left[0] < 0 or right[0] < 0
    instruction = ("s" if signed else "u") + ("div" if inst.op is Op.QUOT else "rem")
    known = divisor.value if isinstance(divisor, Const) else 0
    fixed = known not in (0, -1)

    def scalars(x: LlvmValue, y: LlvmValue) -> list[LlvmValue]:
        if not fixed and right[0] <= 0:
            traps = asm.compare("eq", y, 0)
            if signed:
                least = asm.compare("eq", x, dtype.min)
                traps = asm.binary("or", traps, asm.binary("and", least, asm.compare("eq", y, -1)))
            y = asm.select(traps, y.like(1), y)
        return [asm.binary(instruction, x, y)]

    def vectors(dtype: DType, x: LlvmValue, y: LlvmValue) -> LlvmValue:
        if fixed and dtype.min <= known <= dtype.max:
            return asm.binary(instruction, x, y)  # LLVM makes this a multiplication.
        reciprocal = not signed and plane.lanes.is_uniform(divisor)
        quotient = _through_floats(plane, dtype, x, y, reciprocal)
        return (
            quotient if inst.op is Op.QUOT else asm.binary("sub", x, asm.binary("mul", quotient, y))
        )

    if not x.lanes:
        return scalars(x, y)[0]
    if dtype.bits <= 32:
        return vectors(dtype, x, y)

    def narrow() -> list[LlvmValue]:
        small = vectors(i32, asm.resize(x, "i32"), asm.resize(y, "i32"))
        return [asm.resize(small, "i64")]

    def wide() -> list[LlvmValue]:
        return for_each_lane(plane, [x, plane.scalar(divisor) if fixed else y], scalars)

    # Most 64-bit numbers that are divided are small.
    large = plane.among_active(plane.pack(asm.compare("ugt", asm.binary("or", x, y), i32.max)))
    return asm.either(asm.compare("eq", large, 0), narrow, wide)[0]


def _through_floats(
    plane: Plane, dtype: DType, x: LlvmValue, y: LlvmValue, reciprocal: bool
) -> LlvmValue:
    """Floats of twice the width divide integers exactly."""
    asm = plane.asm
    real = "double" if dtype.bits == 32 else "float"
    to_float, back = ("sitofp", "fptosi") if dtype.is_signed else ("uitofp", "fptoui")
    numerator = asm.convert(to_float, x, real)
    if reciprocal:
        # Adding a half keeps the product further from an integer than rounding can carry it.
        divisor = asm.convert(to_float, asm.extract(y, 0), real)
        inverse = asm.splat(asm.binary("fdiv", divisor.like(1), divisor), x.lanes)
        quotient = asm.binary("fmul", asm.binary("fadd", numerator, 0.5), inverse)
    else:
        quotient = asm.binary("fdiv", numerator, asm.convert(to_float, y, real))
    return asm.freeze(asm.convert(back, quotient, x.element))
