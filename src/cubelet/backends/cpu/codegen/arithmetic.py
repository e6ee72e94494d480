"""The pure operations, on scalars and on vectors alike."""

from __future__ import annotations

import math
from dataclasses import dataclass

from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.backends.cpu.codegen import affine, x86
from cubelet.backends.cpu.codegen.division import DIVISIONS, divide
from cubelet.backends.cpu.codegen.plane import Affine, LaneBits, Plane, Representation, element_of
from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue, constant
from cubelet.dtypes import DType, bf16, f16, f32, i16, i32
from cubelet.ir import Const, Inst, Op, Value
from cubelet.passes.intervals import Interval, contains, full_range

# For each operation: the instruction for signed integers, for unsigned ones and bools, for floats.
_BINARY = {
    Op.ADD: ("add", "add", "fadd"),
    Op.SUB: ("sub", "sub", "fsub"),
    Op.MUL: ("mul", "mul", "fmul"),
    Op.DIV: ("", "", "fdiv"),
    Op.AND: ("and", "and", ""),
    Op.OR: ("or", "or", ""),
    Op.XOR: ("xor", "xor", ""),
    Op.RAW_SHL: ("shl", "shl", ""),
    Op.RAW_SHR: ("ashr", "lshr", ""),
}
_PREDICATES = {
    Op.EQ: ("eq", "eq", "oeq"),
    Op.NE: ("ne", "ne", "une"),
    Op.LT: ("slt", "ult", "olt"),
    Op.LE: ("sle", "ule", "ole"),
    Op.GT: ("sgt", "ugt", "ogt"),
    Op.GE: ("sge", "uge", "oge"),
}
_INTRINSICS = {
    Op.MIN: ("smin", "umin", ""),
    Op.MAX: ("smax", "umax", ""),
    Op.ABS: ("abs", "", "fabs"),
    Op.POPCOUNT: ("ctpop", "ctpop", ""),
    Op.LEADING_ZEROS: ("ctlz", "ctlz", ""),
    Op.TRAILING_ZEROS: ("cttz", "cttz", ""),
    Op.FMA: ("", "", "fma"),
    Op.MUL_ADD: ("", "", "fma"),
    Op.COPYSIGN: ("", "", "copysign"),
    Op.FLOOR: ("", "", "floor"),
    Op.CEIL: ("", "", "ceil"),
    Op.TRUNC: ("", "", "trunc"),
    Op.RINT: ("", "", "roundeven"),
    Op.SQRT: ("", "", "sqrt"),
}
_RELAXED = "reassoc nsz "
"""With `arcp`, LLVM would divide by a root through an estimate that is NaN at 0 and infinity."""
_WRAPPING = (Op.ADD, Op.SUB, Op.MUL)
_TAKE_A_POISON_FLAG = frozenset({"abs", "ctlz", "cttz"})
_OTHERS = (Op.NEG, Op.NOT, Op.SELECT, Op.BITCAST, Op.RAW_CAST, Op.QUOT, Op.REM)
_CLASSIFY = (Op.IS_NAN, Op.IS_INF, Op.IS_FINITE)
_NATIVE = frozenset({*_BINARY, *_PREDICATES, *_INTRINSICS, *_OTHERS, *_CLASSIFY})

# The low half of the result needs only the low halves of the operands.
_MODULAR = frozenset(
    {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SELECT, Op.RAW_SHL, Op.CAST}
)
# The result depends on the operands' values, and not on their width.
_BY_VALUE = frozenset({*_PREDICATES, Op.MIN, Op.MAX, *DIVISIONS, Op.ABS, Op.RAW_SHR, Op.CAST})


@dataclass(frozen=True)
class NativeOperations:
    """The `is_native` of a processor."""

    features: CpuFeatures
    fastmath: bool = False

    def __call__(self, op: Op, operand: DType, result: DType) -> bool:
        if op is Op.CAST:
            if operand.is_half or result.is_half:
                return self.features.has_half_conversion and {operand, result} == {f16, f32}
            return not (operand.is_float and result.is_integer)
        if op is Op.FMA:
            return self.features.has_fma
        if op is Op.RSQRT:
            rough = self.fastmath and self.features.has_gather
            return operand is f32 and (rough or self.features.has_mask_registers)
        if op is Op.MUL_HI:
            return operand.bits < 64
        if op in (Op.FLOOR_DIV, Op.MOD):
            return operand.is_integer and operand.bits == 64
        return op in _NATIVE


def emit_pure(plane: Plane, inst: Inst) -> Representation:
    if not inst.args:
        return plane.positions[inst.op]
    shape = plane.lanes.of(inst.results[0])
    forms = [plane.form(arg) for arg in inst.args]
    if any(isinstance(form, Affine) for form in forms):
        if not shape.is_varying:
            return affine.evaluate(plane, inst)
        if inst.op in _PREDICATES:
            a, b = map(plane.affine, inst.args)
            if found := affine.compare(plane, inst.op, a, b, *plane.ranges.operands[inst]):
                return found
    is_mixed = (
        inst.op in (Op.AND, Op.OR)
        and shape.is_varying
        and any(map(plane.lanes.is_uniform, inst.args))
    )
    if inst.results[0].type.is_bool and (
        is_mixed or any(isinstance(form, LaneBits) for form in forms)
    ):
        return _logic(plane, inst)
    return _compute(plane, inst, shape.is_varying)


def _logic(plane: Plane, inst: Inst) -> LaneBits:
    asm, operands = plane.asm, [plane.bits(arg) for arg in inst.args]
    a, *rest = (operand.bits for operand in operands)
    if inst.op is Op.SELECT:
        bits = asm.binary("xor", asm.binary("and", a, asm.binary("xor", *rest)), rest[1])
    elif inst.op in (Op.EQ, Op.NE):
        bits = asm.binary("xor", asm.binary("xor", a, rest[0]), -(inst.op is Op.EQ))
    else:
        bits = apply(asm, inst.op, i32, a, *rest)
    return LaneBits(bits, all(operand.regular for operand in operands))


def _compute(plane: Plane, inst: Inst, varying: bool) -> LlvmValue:
    asm, op, result = plane.asm, inst.op, inst.results[0]
    dtype, to = inst.args[-1].type, result.type
    intervals = plane.ranges.operands[inst]
    if varying and _is_of_short_values(plane, inst) and _can_narrow(plane, inst, intervals, i16):
        dtype = i16
    elif (varying or op in DIVISIONS) and _can_narrow(plane, inst, intervals, i32):
        dtype = i32
    args = []
    for k, arg in enumerate(inst.args):
        element = element_of(dtype if arg.type.is_integer else arg.type)
        if varying and not (op is Op.SELECT and k == 0 and plane.lanes.is_uniform(arg)):
            args.append(plane.vector(arg, element))
        else:
            scalar = plane.scalar(arg)
            args.append(asm.resize(scalar, element) if arg.type.is_integer else scalar)

    if op in (Op.CAST, Op.RAW_CAST, Op.BITCAST):
        if varying and op is Op.CAST and to.is_integer:
            lanes = (i16, i32) if args[0].bits <= 16 and not dtype.is_float else (i32,)
            fitting = (t for t in lanes if contains(full_range(t), plane.ranges.of(result)))
            to = next((t for t in fitting if t.bits < to.bits), to)
        return _convert(asm, op, dtype, to, args[0])
    if op in DIVISIONS:
        value = divide(plane, inst, dtype, *args)
        return value if varying else asm.resize(value, element_of(to), dtype.is_signed)
    if varying and plane.features.has_gather and (cubed := _under_cubed_rsqrt(inst)):
        return x86.rsqrt_cubed(asm, plane.features, plane.vector(cubed))
    if inst.relaxed and (found := _relaxed(asm, op, *args)):
        return found
    if op is Op.RSQRT:
        # LLVM can vectorise a relaxed scalar's division, and not its estimate.
        if varying if inst.relaxed else plane.features.has_mask_registers:
            return x86.rsqrt(asm, plane.features, *args)
        return asm.binary("fdiv", args[0].like(1), asm.intrinsic("sqrt", *args))
    if op is Op.MUL_ADD and not plane.features.has_fma:
        return asm.binary("fadd", asm.binary("fmul", *args[:2]), args[2])
    if op in (Op.MIN, Op.MAX) and to.is_float:
        return _extremum(plane, inst, *args)
    if plane.width == 1 and op in _WRAPPING and to.is_signed and result in plane.ranges.exact:
        return asm.binary(f"{_BINARY[op][0]} nsw", *args)
    return apply(asm, op, dtype, *args)


def _extremum(plane: Plane, inst: Inst, a: LlvmValue, b: LlvmValue) -> LlvmValue:
    """x86 has one instruction for it, which gives `b` if either is NaN. So `a` needs a test."""
    asm, (first, second) = plane.asm, inst.args
    if plane.features.has_ieee_minimum:
        return asm.intrinsic("minimum" if inst.op is Op.MIN else "maximum", a, b)
    if _is_a_number(second):
        a, b, first = b, a, second
    chosen = asm.select(asm.compare("olt" if inst.op is Op.MIN else "ogt", a, b), a, b)
    if _is_a_number(first):
        return chosen
    if not a.lanes:  # A branch that is never taken adds nothing to a recurrence.
        return asm.either(asm.compare("ord", a, a), lambda: [chosen], lambda: [a])[0]
    nans = asm.resize(asm.compare("uno", a, a), f"i{a.bits}")
    return asm.convert(
        "bitcast", asm.binary("or", asm.convert("bitcast", chosen, nans.element), nans), a.element
    )


def _under_cubed_rsqrt(inst: Inst) -> Value | None:
    """The `x` for which `inst` is the relaxed `rsqrt(x) ** 3` of an inverse-square law."""
    if inst.op is Op.MUL and inst.relaxed and inst.results[0].type is f32:
        for square, root in (inst.args, inst.args[::-1]):
            inner, first = square.source, root.source
            if inner and first and (inner.op, first.op) == (Op.MUL, Op.RSQRT):
                return first.args[0] if inner.args == [root, root] else None
    return None


def _is_a_number(value: Value) -> bool:
    """Whether it is surely not NaN."""
    if isinstance(value, Const):
        return not math.isnan(value.value)
    inst = value.source
    return inst is not None and inst.op is Op.CAST and not inst.args[0].type.is_float


def _relaxed(asm: Assembler, op: Op, *args: LlvmValue) -> LlvmValue | None:
    """What `fastmath` allows. LLVM is never told that a value is finite."""
    if not args[0].is_float:
        return None
    if op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
        return asm.binary(f"{_BINARY[op][2]} {_RELAXED}", *args)
    if op is Op.MUL_ADD:
        return asm.intrinsic("fmuladd", *args, flags=_RELAXED)
    if op in (Op.MIN, Op.MAX):
        return asm.select(asm.compare("olt" if op is Op.MIN else "ogt", *args), *args)
    return None


def _is_of_short_values(plane: Plane, inst: Inst) -> bool:
    """Whether its vectors have 16 bits or fewer already. Narrowing others would cost shuffles."""
    forms = [
        plane.form(arg)
        for arg in inst.args
        if not (arg.type.is_bool or plane.lanes.is_uniform(arg))
    ]
    return bool(forms) and all(isinstance(form, LlvmValue) and form.bits <= 16 for form in forms)


def _can_narrow(plane: Plane, inst: Inst, intervals: list[Interval], narrow: DType) -> bool:
    """Whether an operation on integers gives the same on a narrower, signed type."""
    op, operand, result = inst.op, inst.args[-1].type, inst.results[0]
    if not (operand.is_integer and operand.bits > narrow.bits):
        return False
    if op in (Op.RAW_SHL, Op.RAW_SHR) and not contains((0, narrow.bits - 1), intervals[1]):
        return False
    integer, room = result.type.is_integer, full_range(narrow)
    if integer and result.type.bits > narrow.bits and not contains(room, plane.ranges.of(result)):
        return False
    fits = all(contains(room, interval) for interval in intervals)
    return (integer and op in _MODULAR) or (op in _BY_VALUE and fits)


def apply(asm: Assembler, op: Op, dtype: DType, *args: LlvmValue) -> LlvmValue:
    """An operation that needs nothing but its operands, which are of `dtype`."""
    kind = 2 if dtype.is_float else 0 if dtype.is_signed else 1
    a, b = args[0], args[-1]
    if op in _BINARY:
        if op in (Op.RAW_SHL, Op.RAW_SHR):
            b = asm.binary("and", b, dtype.bits - 1)
        return asm.binary(_BINARY[op][kind], a, b)
    if op in _PREDICATES:
        return asm.compare(_PREDICATES[op][kind], a, b)
    if op in _INTRINSICS and (name := _INTRINSICS[op][kind]):
        flag = [constant("i1", False)] if name in _TAKE_A_POISON_FLAG else []
        return asm.intrinsic(name, *args, *flag)
    match op:
        case Op.SELECT:
            return asm.select(*args)
        case Op.MIN | Op.MAX:
            chosen = asm.select(asm.compare("olt" if op is Op.MIN else "ogt", a, b), a, b)
            return asm.select(asm.compare("uno", a, a), a, chosen)
        case Op.NEG if dtype.is_float:
            return asm.define(a.element, a.lanes, f"fneg {a}")
        case Op.NEG:
            return asm.binary("sub", a.like(0), a)
        case Op.NOT:
            return asm.binary("xor", a, -1)
        case Op.IS_NAN:
            return asm.compare("uno", a, a)
        case Op.IS_INF | Op.IS_FINITE:
            predicate = "oeq" if op is Op.IS_INF else "olt"
            return asm.compare(predicate, asm.intrinsic("fabs", a), math.inf)
        case Op.MUL_HI:
            x, y = (asm.resize(arg, f"i{2 * dtype.bits}", dtype.is_signed) for arg in args)
            return asm.resize(asm.binary("lshr", asm.binary("mul", x, y), dtype.bits), a.element)
    assert op is Op.ABS, op
    return a


def _convert(asm: Assembler, op: Op, source: DType, to: DType, value: LlvmValue) -> LlvmValue:
    element = element_of(to)
    assert op is Op.BITCAST or bf16 not in (source, to)
    if op is Op.BITCAST:
        return asm.convert("bitcast", value, element)
    if op is Op.RAW_CAST:
        return asm.freeze(asm.convert("fptosi" if to.is_signed else "fptoui", value, element))
    if to.is_bool:
        return asm.compare("une" if source.is_float else "ne", value, 0)
    if source is f16:
        return asm.convert("fpext", asm.convert("bitcast", value, "half"), element)
    if to is f16:
        return asm.convert("bitcast", asm.convert("fptrunc", value, "half"), element)
    if source.is_float:
        return asm.convert("fpext" if to.bits > source.bits else "fptrunc", value, element)
    if to.is_float:
        return asm.convert("sitofp" if source.is_signed else "uitofp", value, element)
    return asm.resize(value, element, source.is_signed)
