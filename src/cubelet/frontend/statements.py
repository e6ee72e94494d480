"""The rule for each kind of statement. Each says whether control passes beyond it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cubelet.dtypes import bool_
from cubelet.errors import KernelAssertionError, KernelCompileError
from cubelet.frontend.assignment import assign, bind_target, evaluate_target, set_variable
from cubelet.frontend.calls import call
from cubelet.frontend.expressions import annotation_of, lazily, make_closure, test
from cubelet.frontend.frame import Frame, rule
from cubelet.frontend.function import func
from cubelet.frontend.iteration import IndexedIterator, indexed, loop_span, runs_at_run_time
from cubelet.frontend.joins import Join, branch, with_early_exit
from cubelet.frontend.lazy_iterators import LazyIterator, counted_as_unrolled
from cubelet.frontend.loops import run_time_loop
from cubelet.frontend.names import assigned_in
from cubelet.frontend.operators import BINARY, in_place
from cubelet.frontend.values import DrainedGenerator, conform, is_static, widen_to_float
from cubelet.language.indexing import require
from cubelet.language.operands import as_number
from cubelet.language.scalar import Scalar, cast, is_numeric
from cubelet.language.shaped import Shaped
from cubelet.language.unrolling import MAX_UNROLLED, too_many_iterations
from cubelet.language.updates import begin_update

_LEAST_TO_EXTRAPOLATE = 8192
"""How many unrolled iterations a nest of loops takes before its total is estimated."""


@rule(ast.Pass)
def _pass(frame: Frame, node: ast.Pass) -> bool:
    return True


@rule(ast.Expr)
def _expression(frame: Frame, node: ast.Expr) -> bool:
    frame.evaluate(node.value)
    return True


@rule(ast.FunctionDef)
def _definition(frame: Frame, node: ast.FunctionDef) -> bool:
    decorators = [frame.evaluate(decorator) for decorator in node.decorator_list]
    function: Any = make_closure(frame, node)
    frame.at(node)
    for decorator in reversed(decorators):
        function = function if decorator is func else call(frame.flow, decorator, [function], {})
    set_variable(frame, node.name, function)
    return True


# Assignment


@rule(ast.Assign)
def _assign(frame: Frame, node: ast.Assign) -> bool:
    target = node.targets[0]
    frame.assigning = (target.id,) if type(target) is ast.Name else assigned_in(target).names
    value = frame.evaluate(node.value)
    frame.assigning = ()
    for target in node.targets:
        frame.at(node)
        assign(frame, target, value)
    return True


@rule(ast.AnnAssign)
def _annotated(frame: Frame, node: ast.AnnAssign) -> bool:
    annotation = annotation_of(frame, node.annotation)
    if isinstance(node.target, ast.Name):
        frame.declared.pop(node.target.id, None)
        if annotation.dtype is not None:
            frame.declared[node.target.id] = annotation
    if node.value is not None:
        value = frame.evaluate(node.value)
        frame.at(node)
        value = conform(value, annotation, f"`{ast.unparse(node.target)}`")
        assign(frame, node.target, widen_to_float(value, annotation))
    return True


@rule(ast.AugAssign)
def _augmented(frame: Frame, node: ast.AugAssign) -> bool:
    flow, kind = frame.flow, type(node.op)
    target = evaluate_target(frame, node.target)
    old = target.read()
    update = begin_update(target.view, BINARY[kind][1])
    is_extension = type(old) is list and kind is ast.Add
    operand = lazily(frame, node.value) if is_extension else frame.evaluate(node.value)
    frame.at(node)
    operand = operand if update is None else as_number(operand)
    if update is not None and is_numeric(operand):
        update(old, operand)
        return True
    new = in_place(flow, kind, old, operand)
    if target.gives_copy or not isinstance(old, Shaped):
        target.write(new)
    return True


# Branches


@rule(ast.If)
def _if(frame: Frame, node: ast.If) -> bool:
    condition = test(frame, node.test)
    then, orelse = partial(frame.execute, node.body), partial(frame.execute, node.orelse)
    return _either(frame, condition, then, orelse)


def _either(
    frame: Frame, condition: Any, then: Callable[[], bool], orelse: Callable[[], bool]
) -> bool:
    if isinstance(condition, bool):
        return then() if condition else orelse()
    return branch(frame, condition, lambda: (then(), None), lambda: (orelse(), None))[0]


@rule(ast.Return)
def _return(frame: Frame, node: ast.Return) -> bool:
    value = node.value and frame.evaluate(node.value)
    frame.at(node)
    if frame.returns is not None:
        return frame.returns.arrive(value)
    if value is not None:
        raise KernelCompileError("A kernel cannot return a value.\nWrite it to an array argument.")
    frame.builder.jump(frame.builder.program.root.end)
    frame.flow.has_returned = True
    return False


@rule(ast.Assert)
def _assert(frame: Frame, node: ast.Assert) -> bool:
    flow = frame.flow
    condition = test(frame, node.test)
    if condition is True:
        return True
    message = "assertion failed" if node.msg is None else _text_of(frame, node.msg)
    frame.at(node)
    if condition is False and not flow.has_returned and not any(j.is_run_time for j in flow.joins):
        # What follows may rely on it, and fail to compile for a more obscure reason.
        raise KernelAssertionError(message)
    require(cast(condition, bool_).value, message)
    return True


def _text_of(frame: Frame, node: ast.expr) -> str:
    """A message as Python would give it, or as it is written if it has run-time parts."""
    variables = frame.variables.copy()
    with frame.builder.inside([]):
        value = frame.evaluate(node)
    frame.variables = variables
    frame.flow.expose(value)
    return str(value) if is_static(value) else ast.unparse(node)


@rule(ast.Raise)
def _raise(frame: Frame, node: ast.Raise) -> bool:
    arguments = node.exc.args if isinstance(node.exc, ast.Call) else []
    reason = "".join(f"{_text_of(frame, argument)}\n" for argument in arguments[:1])
    frame.at(node)
    raise KernelCompileError(
        f"{reason}This `raise` was reached while compiling, and a kernel cannot raise as it runs."
        "\nFor a run-time check, write `assert condition, message`."
    )


# Loops


@rule(ast.Break, ast.Continue)
def _leave(frame: Frame, node: ast.Break | ast.Continue) -> bool:
    frame.at(node)
    return frame.loops[-1][isinstance(node, ast.Continue)].arrive()


def _iteration(frame: Frame, node: ast.For | ast.While, breaks: Join, continues: Join) -> bool:
    frame.loops.append((breaks, continues))
    completes = frame.execute(node.body)
    frame.loops.pop()
    return completes


def _with_else(frame: Frame, node: ast.For | ast.While, loop: Callable[[Any], bool]) -> bool:
    """`loop` is told where `break` goes, if that is beyond an `else`."""
    if not node.orelse:
        return loop(None)
    return with_early_exit(frame, lambda breaks: loop(breaks) and frame.execute(node.orelse))[0]


@rule(ast.While)
def _while(frame: Frame, node: ast.While) -> bool:
    def body(breaks: Join | None, counter: Scalar | None, exits: Join, repeats: Join) -> bool:
        goes_on = _either(frame, test(frame, node.test), lambda: True, exits.arrive)
        return goes_on and _iteration(frame, node, breaks or exits, repeats)

    frame.at(node)
    return _with_else(frame, node, lambda to: run_time_loop(frame, node, (), partial(body, to)))


@rule(ast.For)
def _for(frame: Frame, node: ast.For) -> bool:
    iterable = lazily(frame, node.iter)
    frame.at(node.iter)
    sources = iterable.sources if isinstance(iterable, IndexedIterator) else [iterable]
    is_lazy = isinstance(iterable, LazyIterator)
    if (is_lazy and iterable.is_generator) or any(isinstance(s, DrainedGenerator) for s in sources):
        raise KernelCompileError(
            "A generator's items would all be computed before this loop, and not as it goes.\n"
            "If that is what you mean, make them a list."
        )
    if is_lazy:
        return _unrolled_for(frame, node, counted_as_unrolled(frame.flow, iterable))
    if not runs_at_run_time(iterable):
        return _unrolled_for(frame, node, _items_within_limit(frame, indexed(frame.flow, iterable)))
    span, item = loop_span(frame.flow, iterable)

    def body(breaks: Join | None, counter: Scalar | None, exits: Join, repeats: Join) -> bool:
        frame.at(node.iter)
        bind_target(frame, node.target, item(counter))
        return _iteration(frame, node, breaks or exits, repeats)

    return _with_else(frame, node, lambda to: run_time_loop(frame, node, span, partial(body, to)))


def _unrolled_for(frame: Frame, node: ast.For, values: Iterator[Any]) -> bool:
    def loop(breaks: Join) -> bool:
        for value in values:
            frame.at(node.iter)
            bind_target(frame, node.target, value)
            if not with_early_exit(frame, partial(_iteration, frame, node, breaks))[0]:
                return False
            frame.at(node.iter)
        return frame.execute(node.orelse)

    return with_early_exit(frame, loop)[0]


def _items_within_limit(frame: Frame, sequence: IndexedIterator) -> Iterator[Any]:
    """The items. If each so far has unrolled as much, a total past the limit is refused early."""
    flow, count = frame.flow, int(sequence.length)
    flow.unroll(count)
    lengths = [(source, len(source)) for source in sequence.sources if type(source) is list]
    first = flow.unrolled
    costs: set[int] = set()
    for k in range(count):
        before = flow.unrolled
        is_uniform = len(costs) == 1 and k >= 8 and before - first >= _LEAST_TO_EXTRAPOLATE
        if is_uniform and first + max(costs) * count > MAX_UNROLLED:
            raise too_many_iterations(f" (about {first + max(costs) * count:,})")
        yield sequence.item(k)
        costs.add(flow.unrolled - before)
        if any(len(source) != length for source, length in lengths):
            raise KernelCompileError("This list changes length in its loop.\nLoop over a copy.")
