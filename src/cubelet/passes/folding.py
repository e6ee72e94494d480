"""Work out one operation from what is known of its operands: constants and identities."""

from __future__ import annotations

from cubelet.dtypes import DType
from cubelet.ir import Builder, Const, Inst, Op, Value, const
from cubelet.language.constant_folding import fold as fold_constants

_COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.MIN, Op.MAX, Op.EQ, Op.NE})
_RIGHT_IDENTITY = {
    **dict.fromkeys([Op.ADD, Op.SUB, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.RAW_SHL, Op.RAW_SHR], 0),
    **dict.fromkeys([Op.MUL, Op.FLOOR_DIV, Op.QUOT], 1),
}


def fold(builder: Builder, inst: Inst) -> Value | None:
    """A simpler value that equals the result of the pure `inst`, if there is one.

    Moves a commutative operation's constant to the right, where later passes look for it.
    """
    op, args = inst.op, inst.args
    if op is Op.CAST:
        return _fold_cast(inst)
    if op is Op.SELECT:
        return _fold_select(builder, *args)
    if not args:
        return None
    dtype = args[0].type
    if op in _COMMUTATIVE and isinstance(args[0], Const):
        args.reverse()
    if dtype.is_float:
        return None
    constants = [arg for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args):
        return fold_constants(op, constants)
    if op is Op.NOT and (inner := args[0].source) and inner.op is Op.NOT:
        return inner.args[0]
    if len(args) != 2 or not isinstance(args[1], Const):
        return None
    left, right = args[0], args[1].value
    ones = const(dtype, -1).value
    if _RIGHT_IDENTITY.get(op) == right or (op is Op.AND and right == ones):
        return left
    if (op in (Op.MUL, Op.AND) and right == 0) or (op is Op.OR and right == ones):
        return args[1]
    return None


def can_represent(wide: DType, narrow: DType) -> bool:
    """Whether the integer type `wide` has every value of the integer or bool type `narrow`."""
    if not wide.is_integer or narrow.is_float:
        return False
    return bool(wide.min <= narrow.min and narrow.max <= wide.max)


def _fold_cast(inst: Inst) -> Value | None:
    operand, to = inst.args[0], inst.results[0].type
    if isinstance(operand, Const):
        return const(to, operand.value)
    inner = operand.source
    if inner and inner.op is Op.CAST and can_represent(operand.type, inner.args[0].type):
        operand = inst.args[0] = inner.args[0]
    return operand if operand.type is to else None


def _fold_select(builder: Builder, condition: Value, yes: Value, no: Value) -> Value | None:
    if isinstance(condition, Const):
        return yes if condition.value else no
    if yes is no:
        return yes
    if not yes.type.is_bool:
        return None
    # These are what `and` and `or` leave once their branches have become selects.
    if yes is condition or (isinstance(yes, Const) and yes.value):
        return builder.op(Op.OR, condition, no)
    if no is condition or (isinstance(no, Const) and not no.value):
        return builder.op(Op.AND, condition, yes)
    if isinstance(yes, Const):
        return builder.op(Op.AND, builder.op(Op.NOT, condition), no)
    if isinstance(no, Const):
        return builder.op(Op.OR, builder.op(Op.NOT, condition), yes)
    return None
