"""What a kernel sees of a number that it is passed."""

from __future__ import annotations

from dataclasses import replace

from cubelet.dtypes import DType, f64, isize
from cubelet.ir import Inst, Op, Value
from cubelet.language.context import current
from cubelet.language.scalar import ExactInteger, Scalar, Weak, as_element


def number_argument(parameter: Value, dtype: DType | None) -> Scalar:
    """The scalar for a parameter that was declared as `dtype`, or as the working float if None."""
    if dtype is not None:
        return ExactInteger(parameter, False) if dtype is isize else as_element(parameter)
    expansion = current()
    if not expansion.has_weak_floats:
        return Scalar(parameter)
    if parameter.type is f64:
        return Weak(parameter)
    weak = Weak(Value(f64), parameter)
    expansion.float_arguments.append(weak)
    return weak


def widen_float_arguments() -> None:
    """Pass in 64 bits the floats that were used so. The others stay in the working float."""
    expansion = current()
    program = expansion.builder.program
    if expansion.float_arguments:
        used = {arg for statement in program.statements() for arg in getattr(statement, "args", ())}
        wide = {
            weak.value: weak.stored for weak in expansion.float_arguments if weak.stored in used
        }
        program.parameters[:] = [
            replace(p, value=wide.get(p.value, p.value)) for p in program.parameters
        ]
        for rounded, stored in wide.items():
            rounded.source = Inst(Op.CAST, [stored], [rounded])
            program.root.body.insert(0, rounded.source)
