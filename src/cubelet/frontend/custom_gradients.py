"""Calls of a helper that has its own gradient, from `@helper.defvjp`.

The helper's body sees its arguments as constants. Its results pass through a mark, which holds the
rule, expanded for this call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.frontend.function import Function
from cubelet.frontend.values import StandIn
from cubelet.ir import WRITES, Access, Block, Const, Loop, Value, results_of, walk
from cubelet.ir.marks import CustomGradient, gradient_type
from cubelet.language.context import current, emitter
from cubelet.language.gradients import (
    each_leaf,
    may_carry_gradient,
    parts_of,
    refuse_gradients,
    stopped,
)
from cubelet.language.long import LongArray
from cubelet.language.operands import Compound, as_number
from cubelet.language.scalar import Scalar, cast, describe, is_number


def call_with_rule(helper: Function, variables: dict[str, Any], run: Callable[[], Any]) -> Any:
    """`run` expands the helper's body, whose parameters are `variables`."""
    b, notes = emitter(), helper.annotations
    args = tuple(
        v if notes[name].kind == "array" else as_number(v) for name, v in variables.items()
    )
    floats = _floats(args)
    constants = each_leaf(stopped, args)
    variables.update(zip(list(variables), constants, strict=True))
    given, location = _floats(constants), b.location
    start, outer = len(b.block), set(b.program.buffers)
    result = run()
    b.location = location
    if [s.value for s in _floats(constants)] != [s.value for s in given]:
        raise KernelCompileError(
            f"`{helper.name}` has its own rule, so it may not change its arguments.\n"
            "Return the new values."
        )
    accesses = [s for s in walk(b.block[start:]) if isinstance(s, Access)]
    if any(access.op in WRITES and access.buffer in outer for access in accesses):
        reason = (
            f"`{helper.name}` has its own rule, which covers only what it returns, but it also "
            "writes to an array.\nReturn the value, and store it outside the helper."
        )
        refuse_gradients(floats, reason)
    if any(isinstance(leaf, (LongArray, StandIn)) for leaf in _leaves(result)):
        reason = (
            f"`{helper.name}` has its own rule, but returns a long array or a function, which is "
            "computed only where it is used.\nCall it on one element at a time."
        )
        refuse_gradients(floats, reason)
    results = [scalar.value for scalar in _floats(result)]
    if not results:
        return result
    rule = (
        _expand(helper, args, result, results)
        if floats
        else CustomGradient(helper.name, [], results, [], {}, [])
    )
    marked = iter(b.mark(rule, rule.inputs, len(results)))
    return each_leaf(
        lambda leaf: Scalar(next(marked)) if may_carry_gradient(leaf) else leaf, result
    )


def _expand(
    helper: Function, args: tuple[Any, ...], result: Any, results: list[Value]
) -> CustomGradient:
    b, expansion = emitter(), current()
    assert expansion.call is not None
    cotangents = [Value(gradient_type(value.type)) for value in results]
    remaining = iter(cotangents)

    def cotangent_of(leaf: Any) -> Any:
        if may_carry_gradient(leaf):
            return Scalar(next(remaining))
        return 0.0 if is_number(leaf) else None

    body: Block = []
    declared, location = len(b.program.buffers), b.location
    expansion.keeps_marks = False  # The rule may call its own helper.
    with b.inside(body):
        given = expansion.call(
            helper.gradient.rule, (args, result, each_leaf(cotangent_of, result)), {}
        )
        b.location = location
        if len(args) == 1 and not (isinstance(given, (tuple, list)) and len(given) == 1):
            given = (given,)
        pairs = list(_paired(helper.name, args, given))
    expansion.keeps_marks = True

    inner = {*cotangents, *(value for s in walk(body) for value in results_of(s))}
    for loop in walk(body):
        if isinstance(loop, Loop):
            inner.update(filter(None, [loop.counter, *loop.head.values]))
    inputs = [*results, *(argument for argument, _ in pairs)]
    used = [*(arg for s in walk(body) for arg in s.args), *(g for _, g in pairs)]
    inputs += dict.fromkeys(
        v for v in used if not (isinstance(v, Const) or v in inner or v in inputs)
    )
    gradients = {place: g for place, (_, g) in enumerate(pairs, len(results))}
    return CustomGradient(
        helper.name, body, inputs, cotangents, gradients, b.program.buffers[declared:]
    )


def _paired(name: str, argument: Any, cotangent: Any) -> Iterator[tuple[Value, Value]]:
    """Each float in an argument, with the cotangent that the rule has given it."""
    if cotangent is None or not _floats(argument):
        return
    parts, cotangent = parts_of(argument), as_number(cotangent)
    if parts is None and is_number(cotangent):
        yield argument.value, cast(cotangent, gradient_type(argument.dtype)).value
        return
    others = argument.parts_of(cotangent) if isinstance(argument, Compound) else None
    if isinstance(argument, dict) and isinstance(cotangent, dict):
        others = [cotangent.get(key) for key in argument]
    others = others or parts_of(cotangent)
    if parts is None or others is None or len(parts) != len(others):
        raise KernelCompileError(
            f"The rule of `{name}` gives {describe(cotangent)} as the cotangent of "
            f"{describe(argument)}.\nReturn a tuple with one cotangent for each argument, in that "
            "argument's own structure, or None for one that has no gradient."
        )
    for part, other in zip(parts, others, strict=True):
        yield from _paired(name, part, other)


def _floats(value: Any) -> list[Scalar]:
    return list(filter(may_carry_gradient, _leaves(value)))


def _leaves(value: Any) -> list[Any]:
    parts = parts_of(value)
    return [value] if parts is None else [leaf for part in parts for leaf in _leaves(part)]
