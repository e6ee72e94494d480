"""The rule for each kind of expression."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable
from functools import partial, reduce
from types import BuiltinMethodType
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.frontend.assignment import assign, bind_target
from cubelet.frontend.calls import Closure, call
from cubelet.frontend.frame import Frame, rule
from cubelet.frontend.iteration import items
from cubelet.frontend.joins import branch, usable
from cubelet.frontend.lazy_iterators import (
    Lazy,
    LazyIterator,
    counted_as_unrolled,
    drained,
    extend,
    make_iterator,
    makes_iterator,
    walk_lazily,
)
from cubelet.frontend.names import assigned_in
from cubelet.frontend.operators import attribute, binary, compare, negate, subscript, truth, unary
from cubelet.frontend.printing import Piece, join_pieces, pieces_of
from cubelet.frontend.python_calls import run_operator
from cubelet.frontend.source import FunctionNode
from cubelet.frontend.unsupported import refusal
from cubelet.frontend.values import Unusable, is_static
from cubelet.language.annotations import Annotation, parse_annotation
from cubelet.language.operands import as_number
from cubelet.language.scalar import Scalar, starting
from cubelet.language.structs import is_struct_type

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}


@rule(ast.Constant)
def _constant(frame: Frame, node: ast.Constant) -> Any:
    return node.value


@rule(ast.Name)
def _name(frame: Frame, node: ast.Name) -> Any:
    value = frame.variables.get(node.id)
    if value is None or type(value) is Unusable:
        frame.at(node)
        return frame.look_up(node.id)
    if frame.flow.picks:
        value = frame.flow.latest(value)
    return starting(value) if node.id in frame.assigning else value


@rule(ast.NamedExpr)
def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    value = frame.evaluate(node.value)
    frame.at(node)
    if node.target.id not in frame.names:
        raise KernelCompileError("`:=` is not supported in a comprehension.\nUse a `for` loop.")
    assign(frame, node.target, value)
    return frame.variables[node.target.id]


@rule(ast.Attribute)
def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    owner = frame.evaluate(node.value)
    frame.at(node)
    return attribute(frame.flow, owner, frame.mangled(node.attr))


@rule(ast.Subscript)
def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    base, index = frame.evaluate(node.value), frame.evaluate(node.slice)
    frame.at(node)
    return subscript(frame.flow, base, index)


@rule(ast.Slice)
def _slice(frame: Frame, node: ast.Slice) -> slice:
    parts = node.lower, node.upper, node.step
    return slice(*[part and as_number(frame.evaluate(part)) for part in parts])


@rule(ast.BinOp)
def _binary(frame: Frame, node: ast.BinOp) -> Any:
    left, right = frame.evaluate(node.left), frame.evaluate(node.right)
    frame.at(node)
    return binary(frame.flow, type(node.op), left, right)


@rule(ast.UnaryOp)
def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return negate(test(frame, node.operand))
    operand = frame.evaluate(node.operand)
    frame.at(node)
    return unary(frame.flow, type(node.op), operand)


# Conditions


def test(frame: Frame, node: ast.expr) -> Any:
    """An expression's truth. The operands of `and` and `or` then need no type in common."""
    if isinstance(node, ast.BoolOp):
        operands = [partial(test, frame, value) for value in node.values]
        return _short_circuit(frame, node, isinstance(node.op, ast.Or), operands)
    value = frame.evaluate(node)
    frame.at(node)
    return truth(frame.flow, value)


def _choose(frame: Frame, condition: Any, then: Lazy, orelse: Lazy) -> Any:
    if isinstance(condition, bool):
        return then() if condition else orelse()
    _, value = branch(frame, condition, lambda: (True, then()), lambda: (True, orelse()))
    return usable(value, "This expression")


def _short_circuit(frame: Frame, node: ast.expr, stop_at: bool, operands: Iterable[Lazy]) -> Any:
    remaining = iter(operands)
    result = next(remaining)()
    for operand in remaining:
        frame.at(node)
        condition = truth(frame.flow, result)
        if condition is stop_at:
            break
        is_bool = isinstance(result, Scalar) and result.dtype.is_bool
        sides = (partial(lambda kept: kept, stop_at if is_bool else result), operand)
        result = _choose(frame, condition, *(sides if stop_at else sides[::-1]))
    return result


@rule(ast.BoolOp)
def _boolean(frame: Frame, node: ast.BoolOp) -> Any:
    operands = [partial(frame.evaluate, value) for value in node.values]
    return _short_circuit(frame, node, isinstance(node.op, ast.Or), operands)


@rule(ast.IfExp)
def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    condition = test(frame, node.test)
    frame.at(node)
    then, orelse = partial(frame.evaluate, node.body), partial(frame.evaluate, node.orelse)
    return _choose(frame, condition, then, orelse)


@rule(ast.Compare)
def _comparison(frame: Frame, node: ast.Compare) -> Any:
    def link(left: Any, k: int) -> Any:
        right, kind = lazily(frame, node.comparators[k]), type(node.ops[k])
        frame.at(node)
        if isinstance(right, LazyIterator) and kind in (ast.In, ast.NotIn):
            found = _search(frame, node, right, partial(compare, frame.flow, ast.Eq, left), True)
            result = found if kind is ast.In else negate(found)
        else:
            result = compare(frame.flow, kind, left, right := drained(frame.flow, right))
        if k + 1 == len(node.ops):
            return result
        return _short_circuit(frame, node, False, [lambda: result, lambda: link(right, k + 1)])

    return link(frame.evaluate(node.left), 0)


def _search(
    frame: Frame, node: ast.expr, iterator: LazyIterator, asked: Callable[[Any], Any], stop_at: bool
) -> Any:
    """Draw items until the truth of what is `asked` of one is `stop_at`."""

    def answer(step: Lazy) -> Any:
        return truth(frame.flow, asked(step()))

    tests = (partial(answer, step) for step in counted_as_unrolled(frame.flow, iterator.steps))
    return _short_circuit(frame, node, stop_at, itertools.chain([lambda: not stop_at], tests))


# Containers


def _with_starred(
    frame: Frame, nodes: Iterable[ast.expr], evaluate: Callable[[ast.expr], Any]
) -> list[Any]:
    values: list[Any] = []
    for node in nodes:
        if type(node) is ast.Starred:
            iterable = frame.evaluate(node.value)
            frame.at(node)
            values += items(frame.flow, iterable)
        else:
            values.append(evaluate(node))
    return values


@rule(ast.Tuple)
def _tuple(frame: Frame, node: ast.Tuple) -> Any:
    return tuple(_with_starred(frame, node.elts, frame.evaluate))


@rule(ast.List, ast.Set)
def _list(frame: Frame, node: ast.List | ast.Set) -> Any:
    values = _with_starred(frame, node.elts, frame.evaluate)
    frame.at(node)
    return frame.flow.make(values if isinstance(node, ast.List) else set(values))


@rule(ast.Dict)
def _dict(frame: Frame, node: ast.Dict) -> Any:
    made: dict[Any, Any] = {}
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key, value = key_node and frame.evaluate(key_node), frame.evaluate(value_node)
        frame.at(node)
        made.update({key: value} if key_node else _double_starred(frame, value))
    return frame.flow.make(made)


def _double_starred(frame: Frame, mapping: Any) -> dict[Any, Any]:
    """What `**mapping` gives."""
    if isinstance(mapping, dict):
        return {**mapping}
    unpacked: dict[Any, Any] = run_operator(frame.flow, dict, mapping)
    return unpacked


def _unrolled(frame: Frame, node: Comprehension) -> tuple[Frame, Iterable[None]]:
    """A comprehension's scope, and an iterator that sets its variables for each item in turn."""
    names = {name for clause in node.generators for name in assigned_in(clause.target).names}
    inner = Frame(frame.flow, frame.function, names, frame.caller, frame)

    def passes(condition: ast.expr) -> bool:
        holds = test(inner, condition)
        if not isinstance(holds, bool):
            raise KernelCompileError(
                "A comprehension is unrolled, so its `if` must be known at compile time.\n"
                "Write `value if condition else 0` as its item, or use a `for` loop."
            )
        return holds

    def walk(k: int) -> Iterable[None]:
        clause = node.generators[k]
        if clause.is_async:
            frame.at(node)
            raise refusal(clause)
        iterable = lazily(inner if k else frame, clause.iter)
        frame.at(clause.iter)
        for value in counted_as_unrolled(frame.flow, walk_lazily(frame.flow, iterable)):
            bind_target(inner, clause.target, value)
            if all(map(passes, clause.ifs)):
                yield from walk(k + 1) if k + 1 < len(node.generators) else [None]

    return inner, walk(0)


@rule(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
def _comprehension(frame: Frame, node: Comprehension) -> Any:
    if isinstance(node, ast.GeneratorExp):
        return drained(frame.flow, lazily(frame, node))
    inner, steps = _unrolled(frame, node)
    if isinstance(node, ast.DictComp):
        return frame.flow.make(
            {inner.evaluate(node.key): inner.evaluate(node.value) for _ in steps}
        )
    values = [inner.evaluate(node.elt) for _ in steps]
    return frame.flow.make(values if isinstance(node, ast.ListComp) else set(values))


@rule(ast.JoinedStr)
def _f_string(frame: Frame, node: ast.JoinedStr) -> Any:
    pieces: list[Piece] = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            value = frame.evaluate(part.value)
            spec = frame.evaluate(part.format_spec) if part.format_spec else ""
            frame.at(node)
            if not isinstance(spec, str):
                raise KernelCompileError("A format must be known at compile time.")
            if is_static(value):
                frame.flow.expose(value)
                value = _CONVERSIONS[part.conversion](value) if part.conversion > 0 else value
            is_repr = part.conversion == ord("r") and is_struct_type(type(value))
            pieces += pieces_of(frame.flow, value, spec, nested=is_repr)
        else:
            pieces.append(frame.evaluate(part))
    return join_pieces(pieces)


# Functions


@rule(ast.Call)
def _call(frame: Frame, node: ast.Call) -> Any:
    return drained(frame.flow, lazily(frame, node))


def lazily(frame: Frame, node: ast.expr) -> Any:
    """An expression's value, which is a `LazyIterator` if it makes an iterator."""
    if isinstance(node, ast.GeneratorExp):
        inner, steps = _unrolled(frame, node)
        return LazyIterator((partial(inner.evaluate, node.elt) for _ in steps), is_generator=True)
    if not isinstance(node, ast.Call):
        return frame.evaluate(node)
    callee = frame.evaluate(node.func)
    if (callee is any or callee is all) and len(node.args) == 1 and not node.keywords:
        return _quantify(frame, node, callee)
    owner = callee.__self__ if type(callee) is BuiltinMethodType else None
    if type(owner) is list and callee.__name__ == "extend" and len(node.args) == 1:
        (iterable,) = _with_starred(frame, node.args, partial(lazily, frame))
        frame.at(node)
        return extend(frame.flow, owner, iterable)
    is_lazy = makes_iterator(callee)
    takes_iterators = is_lazy or callee is reduce
    args = _with_starred(
        frame, node.args, partial(lazily, frame) if takes_iterators else frame.evaluate
    )
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        value = frame.evaluate(keyword.value)
        frame.at(node)
        more = {keyword.arg: value} if keyword.arg else _double_starred(frame, value)
        kwargs = dict(**kwargs, **more)
    frame.at(node)
    return (make_iterator if is_lazy else call)(frame.flow, callee, args, kwargs)


def _quantify(frame: Frame, node: ast.Call, callee: Any) -> Any:
    """`any` and `all` draw from an iterator only until they know."""
    (argument,), stop_at = node.args, callee is any
    if isinstance(argument, ast.GeneratorExp):
        frame, steps = _unrolled(frame, argument)
        tests = (partial(test, frame, argument.elt) for _ in steps)
        return _short_circuit(frame, node, stop_at, itertools.chain([lambda: not stop_at], tests))
    (iterable,) = _with_starred(frame, node.args, partial(lazily, frame))
    frame.at(node)
    if isinstance(iterable, LazyIterator):
        return _search(frame, node, iterable, lambda item: item, stop_at)
    return call(frame.flow, callee, [iterable], {})


@rule(ast.Lambda)
def make_closure(frame: Frame, node: FunctionNode) -> Closure:
    parameters = node.args
    defaults = tuple([frame.evaluate(default) for default in parameters.defaults])
    keywords = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
    keyword_defaults = {p.arg: frame.evaluate(default) for p, default in keywords if default}
    every = [*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]
    written = {p.arg: p.annotation for p in every} | {"return": getattr(node, "returns", None)}
    generic = {parameter.name for parameter in getattr(node, "type_params", ())}
    annotations = {
        name: annotation_of(frame, note)
        for name, note in written.items()
        if note and generic.isdisjoint(getattr(part, "id", None) for part in ast.walk(note))
    }
    closure = Closure(node, frame, defaults, keyword_defaults, annotations)
    frame.flow.make(closure)
    return closure


def annotation_of(frame: Frame, node: ast.expr) -> Annotation:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        written, node = node, ast.parse(node.value, mode="eval").body
        for part in ast.walk(node):
            ast.copy_location(part, written)
    return parse_annotation(frame.evaluate(node))
