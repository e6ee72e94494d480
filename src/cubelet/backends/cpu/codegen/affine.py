"""Arithmetic and comparisons on affine values, which need scalar instructions only."""

from __future__ import annotations

from cubelet.backends.cpu.codegen.division import divide_integers
from cubelet.backends.cpu.codegen.plane import Affine, LaneBits, Plane, Representation, element_of
from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue, constant
from cubelet.ir import Inst, Op
from cubelet.passes.intervals import Interval, contains
from cubelet.passes.lanes import FLAT, divisor_of, factor_of

_ZERO = constant("i64", 0)
_FAR_FROM_WRAPPING = (-(1 << 63) + (1 << 33), (1 << 63) - (1 << 33))
_SIGNED = {Op.EQ: "eq", Op.NE: "ne", Op.LT: "slt", Op.LE: "sle", Op.GT: "sgt", Op.GE: "sge"}
_MIRRORED = {Op.LT: Op.GT, Op.LE: Op.GE, Op.GT: Op.LT, Op.GE: Op.LE}
_WIDEST_GAP = 1 << 30


def evaluate(plane: Plane, inst: Inst) -> Representation:
    """The result of an operation that the lane analysis found to be affine or uniform."""
    asm, result = plane.asm, inst.results[0]
    shape = plane.lanes.of(result)
    assert shape.pattern is not None
    operands = [plane.affine(arg) for arg in inst.args[inst.op is Op.SELECT :]]
    a, b = operands[0], operands[-1]
    assert a is not None and b is not None

    def parts(form: Affine) -> list[LlvmValue]:
        return [form.base, *(form.factors.get(pattern, _ZERO) for pattern in shape.scaled)]

    pairs = zip(parts(a), parts(b), strict=True)
    if inst.op is Op.CAST:
        found = parts(a)
    elif inst.op is Op.SELECT:
        found = [asm.select(plane.scalar(inst.args[0]), x, y) for x, y in pairs]
    elif inst.op in (Op.ADD, Op.SUB):
        found = [asm.binary(inst.op.name.lower(), x, y) for x, y in pairs]
    elif (factor := factor_of(inst)) is not None:
        found = [asm.binary("mul", part, factor) for part in parts(a)]
    elif inst.op is Op.MUL:
        scale, spread = (a, b) if plane.lanes.is_uniform(inst.args[0]) else (b, a)
        ones = [0, *(int(pattern == spread.pattern) for pattern in shape.scaled)]
        terms = [
            asm.binary("add", part, one) for part, one in zip(parts(spread), ones, strict=True)
        ]
        found = [asm.binary("mul", term, scale.base) for term in terms]
    else:
        found = [_divide(asm, inst, a.base)]
    if shape.is_uniform:
        return asm.resize(found[0], element_of(result.type))
    return Affine(found[0], shape.pattern, dict(zip(shape.scaled, found[1:], strict=True)))


def _divide(asm: Assembler, inst: Inst, base: LlvmValue) -> LlvmValue:
    divisor = divisor_of(inst)
    assert divisor is not None
    if divisor.bit_count() > 1:
        fixed = divisor, divisor
        return divide_integers(asm, inst.op, base, base.like(divisor), _FAR_FROM_WRAPPING, fixed)
    if inst.op in (Op.REM, Op.MOD, Op.AND):
        return asm.binary("and", base, divisor - 1)
    return asm.binary("ashr", base, divisor.bit_length() - 1)


def is_far_from_wrapping(interval: Interval) -> bool:
    """Whether the base of an affine value in this range is that value less its pattern, exactly."""
    return contains(_FAR_FROM_WRAPPING, interval)


def compare(
    plane: Plane, op: Op, a: Affine | None, b: Affine | None, left: Interval, right: Interval
) -> LaneBits | None:
    """`a op b` as a comparison of a constant pattern with one scalar, if it can be."""
    if a is None or b is None or a.factors or b.factors:
        return None
    for form, interval in ((a, left), (b, right)):
        if interval[1] >= 1 << 63 or not (form.pattern == FLAT or is_far_from_wrapping(interval)):
            return None
    if a.pattern == FLAT:
        a, b, op = b, a, _MIRRORED.get(op, op)
    pattern = tuple(map(int.__sub__, a.pattern, b.pattern))
    if max(map(abs, pattern)) >= _WIDEST_GAP:
        return None
    asm = plane.asm
    if max(map(abs, left + right)) < 1 << 61:
        gap = asm.binary("sub", b.base, a.base)
    else:
        gap = asm.intrinsic("ssub.sat", b.base, a.base)
    if pattern == plane.iota and op in _MIRRORED:
        if op in (Op.LT, Op.GE):
            count = _clamp(asm, gap, 0, plane.width)
        else:
            count = asm.binary("add", _clamp(asm, gap, -1, plane.width - 1), 1)
        above = asm.resize(asm.binary("shl", constant("i64", -1), count), plane.word)
        return LaneBits(
            above if op in (Op.GT, Op.GE) else asm.binary("xor", above, -1), regular=True
        )
    near = asm.resize(_clamp(asm, gap, -_WIDEST_GAP, _WIDEST_GAP), "i32")
    truths = asm.compare(_SIGNED[op], plane.steps("i32", pattern), asm.splat(near, plane.width))
    return LaneBits(plane.pack(truths), regular=op is not Op.EQ)


def _clamp(asm: Assembler, value: LlvmValue, low: int, high: int) -> LlvmValue:
    return asm.intrinsic("smin", asm.intrinsic("smax", value, value.like(low)), value.like(high))


def step_of(plane: Plane, form: Affine | None) -> int | None:
    """The constant `step` of a value that is `base + step * lane`."""
    if form is None or form.factors:
        return None
    step = form.pattern[1]
    return step if form.pattern == tuple(step * lane for lane in plane.iota) else None
