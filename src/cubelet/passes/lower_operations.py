"""Replace each operation that the target lacks by its definition in `stdlib`.

Afterwards every `Inst` is native, and a cast to or from a half has `f32` on its other side, apart
from `f64` to `f16`, which must not round twice.
"""

from __future__ import annotations

from collections.abc import Callable

from cubelet.dtypes import DType, ExecutionMode, f16, f32, f64
from cubelet.frontend import inline
from cubelet.ir import Builder, Inst, Op, Parameter, Program, Statement, Value, walk
from cubelet.ir.rewrite import Copier, rewrite

IsNative = Callable[[Op, DType, DType], bool]
"""Whether a target has an operation, given the types of its last operand and of its result."""

Template = Callable[[Op, DType, DType, DType, bool], Program]


def lower_operations(program: Program, is_native: IsNative, template: Template) -> Program:
    """`template` gives what `define` does, itself lowered."""

    def lower(builder: Builder, inst: Statement) -> list[Value] | None:
        if not isinstance(inst, Inst) or not inst.op.pure or not inst.args:
            return None
        operand, result = inst.args[-1].type, inst.results[0].type
        if inst.op is Op.CAST and _goes_through_f32(operand, result):
            return [cast(builder, cast(builder, inst.args[0], f32), result)]
        if is_native(inst.op, operand, result):
            return None
        definition = template(inst.op, operand, result, program.index_type, inst.relaxed)
        return _paste(builder, definition, inst.args)

    def cast(builder: Builder, value: Value, to: DType) -> Value:
        result = builder.cast(value, to)
        inst = builder.block.pop()
        lowered = lower(builder, inst)
        if lowered is None:
            builder.block.append(inst)
        return lowered[0] if lowered else result

    return rewrite(program, lower)


def define(
    op: Op,
    operand: DType,
    result: DType,
    index_type: DType,
    relaxed: bool = False,
    has_fma: bool = False,
) -> Program:
    """The `stdlib` definition of `op`: a program whose root scope gives the result.

    A `relaxed` one is as accurate as `fastmath` promises. `has_fma` says that `MUL_ADD` fuses.
    """
    from cubelet.stdlib.lowerings import lowering_of

    function = lowering_of(op, operand, result, has_fma)
    assert function is not None, f"neither the target nor stdlib has {op.name} on {operand}"
    program = Program(
        op.name, index_type=index_type, mode=ExecutionMode.UNCHECKED, fastmath=relaxed
    )
    program.parameters = [Parameter("operand", Value(operand)) for _ in range(op.arity)]
    builder = Builder(program)
    value = inline(builder, function, [parameter.value for parameter in program.parameters])
    program.root.end.values = [Value(result)]
    builder.jump(program.root.end, [builder.cast(value, result)])
    program.fastmath = False  # That chose the algorithm, whose own roundings must stay.
    return program


def _goes_through_f32(operand: DType, result: DType) -> bool:
    halves = operand.is_half or result.is_half
    return halves and f32 not in (operand, result) and (operand, result) != (f64, f16)


def _paste(builder: Builder, template: Program, args: list[Value]) -> list[Value]:
    copier = Copier({p.value: arg for p, arg in zip(template.parameters, args, strict=True)})
    body = copier.block(template.root.body)
    for statement in walk(body):
        statement.location = builder.location
    builder.block.extend(body[:-1])
    builder.program.buffers += [b for b in template.buffers if b not in builder.program.buffers]
    return body[-1].args
