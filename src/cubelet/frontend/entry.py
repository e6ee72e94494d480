"""Where an expansion starts, and where any error in it gets its line."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from cubelet.dtypes import DType, f32, f64
from cubelet.errors import KernelCompileError, LocatedError

# Importing these registers their rules.
from cubelet.frontend import introspection, numpy_calls, statements  # noqa: F401
from cubelet.frontend.calls import call
from cubelet.frontend.effects import nested_values
from cubelet.frontend.frame import Flow, Frame
from cubelet.frontend.function import Function
from cubelet.frontend.mistakes import warn_of_lost_results
from cubelet.frontend.names import assigned_in
from cubelet.frontend.races import warn_of_shared_updates
from cubelet.ir import Builder, Forall, Op, TargetProperties, Value
from cubelet.language.arguments import widen_float_arguments
from cubelet.language.context import Expansion, current
from cubelet.language.extents import apply_pins
from cubelet.language.indexing import index_op, to_index
from cubelet.language.libraries import is_users
from cubelet.language.scalar import Scalar, typed

# Helpers and blocks may each nest 64 deep, and every level takes a dozen of Python's frames.
_EXTRA_FRAMES = 3000


class GridAxis(NamedTuple):
    """An axis of a `forall`. If it is a `range`, that has a `start`."""

    extent: int | Scalar
    start: Scalar | None = None
    step: int | Scalar = 1


def expand_kernel(
    function: Function, arguments: dict[str, Any], forall: Sequence[GridAxis] | None = None
) -> None:
    """Emit a kernel's body into the current expansion. `forall` is the shape to launch over."""
    expansion = current()
    with _walking(expansion) as flow:
        flow.captures.attribute(function.python, "__code__")  # IPython's autoreload replaces it.
        node = function.source.node
        frame = Frame(flow, function, assigned_in(node).names)
        frame.variables = dict(arguments)
        expansion.identities.arguments = {
            id(part): part for part in nested_values(arguments.values())
        }
        frame.enter(node)
        warn_of_lost_results(frame, node)
        frame.at(node)
        if forall is not None:
            _enter_forall(expansion, forall)
        if not isinstance(node.body, list):
            frame.evaluate(node.body)
        if not isinstance(node.body, list) or frame.execute(node.body):
            frame.at(node)
            flow.builder.jump(flow.builder.program.root.end)
        expansion.aliasing.check()
        if forall is not None and is_users(function.__module__):
            warn_of_shared_updates(expansion)
        apply_pins()
        widen_float_arguments()
        if forall is not None:
            frame.at(node)
            _warn_of_unread_ranges(expansion, forall)


def _enter_forall(expansion: Expansion, shape: Sequence[GridAxis]) -> None:
    builder = expansion.builder
    extents = tuple(to_index(axis.extent) for axis in shape or [GridAxis(1)])
    index = tuple(Value(extent.type) for extent in extents)
    position = index[0] if len(index) == 1 else Value(index[0].type)
    builder.program.forall = Forall(extents, index, position, builder.location)
    expansion.forall = Scalar(position), tuple(map(_value_on_axis, shape, index))


def _value_on_axis(axis: GridAxis, index: Value) -> Scalar:
    if axis.start is None:
        return Scalar(index)
    return Scalar(index_op(Op.ADD, index_op(Op.MUL, index, to_index(axis.step)), axis.start.value))


def _warn_of_unread_ranges(expansion: Expansion, shape: Sequence[GridAxis]) -> None:
    assert expansion.forall is not None
    program, pairs = expansion.builder.program, zip(shape, expansion.forall[1], strict=True)
    ranged = {scalar.value for axis, scalar in pairs if axis.start is not None}
    if ranged and all(ranged.isdisjoint(getattr(s, "args", ())) for s in program.statements()):
        expansion.warn(
            "This kernel is launched over a range, but never reads the range's values.\n"
            "They come from cb.grid_index(); cb.ABSOLUTE_POS counts the units from 0."
        )


def inline(builder: Builder, function: Callable[..., Any], args: Sequence[Value]) -> Value:
    """Emit a call of a helper that takes scalars and gives one."""
    with calling(builder, f64 if any(arg.type is f64 for arg in args) else f32) as emit:
        result: Scalar = typed(emit(function, [Scalar(arg) for arg in args], {}))
    return result.value


@contextmanager
def calling(builder: Builder, working_float: DType) -> Iterator[Callable[..., Any]]:
    """For a pass: gives what emits the call of a helper, from its arguments and its keywords."""
    target = TargetProperties(index_bits=builder.program.index_type.bits)
    with Expansion(builder, target, working_float) as expansion, _walking(expansion) as flow:
        yield partial(call, flow)


@contextmanager
def _walking(expansion: Expansion) -> Iterator[Flow]:
    flow, builder = Flow(expansion), expansion.builder
    expansion.call = partial(call, flow)
    expansion.make, expansion.changing = flow.make, flow.changing
    sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_FRAMES)
    try:
        yield flow
    except LocatedError as error:
        error.location = error.location or builder.location
        error.kernel = error.kernel or builder.program.name
        # The walk's own frames, hundreds of them, would bury the user's line.
        raise error.with_traceback(None) from None
    except RecursionError:
        message = "This is nested too deeply to compile.\nSplit it up, or write it as a loop."
        raise KernelCompileError(message, builder.location, builder.program.name) from None
    except SystemExit:
        message = "A kernel cannot end the program.\nTo stop the launch, use `assert`."
        raise KernelCompileError(message, builder.location, builder.program.name) from None
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        raise KernelCompileError(message, builder.location, builder.program.name) from error
    finally:
        sys.setrecursionlimit(sys.getrecursionlimit() - _EXTRA_FRAMES)
        expansion.call = None
