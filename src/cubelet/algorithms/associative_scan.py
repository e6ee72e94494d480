"""`cb.scan`: reduce each part of the axis, scan those totals, and then scan each part.

A unit takes its part in order and starts from its first element. So `combine` need not commute,
and needs no identity.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from cubelet import language as cb
from cubelet.algorithms.calls import call
from cubelet.algorithms.elementwise import Mapped, Source
from cubelet.algorithms.graphs import GraphBuilder, repeat, result_like, returning
from cubelet.algorithms.layout import Problem, restrided
from cubelet.algorithms.reduce import heuristics
from cubelet.algorithms.reduce.accumulation import Accumulation, accumulation_of, kernel_of
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.reduce.work import KernelArray
from cubelet.algorithms.stages import Elements, Stages, elements_type, float_type_of, problem_of
from cubelet.dtypes import DType, f32, i32
from cubelet.runtime import BufferView
from cubelet.runtime.graph.dispatch import Call

_PART_OF_A_THREAD = 16_400
"""A part's length. With a power of two, neighbouring parts would share their cache sets."""
_PART_OF_A_UNIT = 32
_LONGEST_ROW_OF_A_UNIT = 256


def scan(combine: Callable[[Any, Any], Any], x: Any, axis: int = 0) -> Any:
    """The inclusive scan of `x`: element `i` of the result combines the elements up to `i`.

    Parameters
    ----------
    combine : function
        Kernel code that takes an earlier value and a later one. It must be associative, and need
        not be commutative.
    x : array, cb.map, or a tuple of them
        The items of a tuple broadcast, and `combine` then takes and gives tuples of its class.
    axis : int
        The axis to scan along.

    Returns
    -------
    array, or a tuple of them
        Of the input's kind, in the types that `combine` gives.

    Raises
    ------
    numpy.exceptions.AxisError
        If `x` has no such axis.
    KernelCompileError
        If `combine` gives a value of another length than it takes.

    Examples
    --------
    The recurrence `y[i] = a[i] * y[i - 1] + b[i]` composes the maps `y -> a * y + b`.

    >>> def compose(f, g):
    ...     return f[0] * g[0], f[1] * g[0] + g[1]
    >>> cb.scan(compose, (0.5, np.array([4.0, 0.0, 1.0])))[1]
    array([4., 2., 2.])
    """
    if not callable(combine):
        raise TypeError(f"cb.scan takes a function and then arrays, not a {type(combine).__name__}")
    if isinstance(x, tuple):
        if not x:
            raise TypeError("cb.scan needs at least one array")
        if hasattr(x, "_fields"):
            combine = _OnFields(type(x), combine)
        x = Mapped(_together, tuple(x))
    if (result := repeat("scan", (combine, axis), x, None)) is not None:
        return result

    def schedule(builder: GraphBuilder, source: Source, x: Any, out: None) -> Call:
        along, element = normalize_axis_index(axis, len(source.shape)), elements_type(source)
        scanner = _scanner(builder, combine, element, float_type_of(source))
        given, form = (
            element if isinstance(element, tuple) else (element,),
            scanner.accumulation.form,
        )
        # Halves are carried in `f32`, and only each result is rounded.
        pairs = zip(given, form.dtypes, strict=True)
        dtypes = [own if own.is_half and wide is f32 else wide for own, wide in pairs]
        results = [result_like(t, source, dict(enumerate(source.shape))) for t in dtypes]
        arrays, outputs = zip(*map(builder.allocate, results), strict=True)
        if source.size:
            scanner.schedule(problem_of((along,), source.views, outputs), source.function)
        container = combine.cls if isinstance(combine, _OnFields) else form.container
        return returning(*arrays, container=container)

    return call("scan", (combine, axis), x, None, schedule)


def scan_counts(stages: Stages, counts: BufferView) -> None:
    """Turn the integers of one axis into their running sums, in place."""
    scanner = _scanner(stages.builder, operator.add, counts.dtype, f32)
    scanner.schedule(problem_of((0,), [counts], [counts]), None)


def _together(*values: Any) -> Any:
    return values


@dataclass(frozen=True)
class _OnFields:
    """Kernel code that gives `combine` its arguments as the `NamedTuple` that `x` was."""

    cls: type
    combine: Callable[[Any, Any], Any]

    def __call__(self, a: Any, b: Any) -> Any:
        return self.combine(self.cls(*a), self.cls(*b))


@dataclass(frozen=True)
class Parts:
    """The kernel's argument. A point is a place, and then a position or a part."""

    accumulation: cb.Comptime[Accumulation]
    are_outermost: cb.Comptime[bool]
    """Whether the parts are the grid's first axis, and not its last."""
    elements: Elements
    length: Any
    span: Any
    before: Any = None
    """The total up to the end of each part, unless there is only one."""
    outputs: Any = ()
    totals: Any = ()


def _store(operands: Sequence[KernelArray], point: Any, accumulator: Any) -> None:
    for k, operand in enumerate(operands):
        operand.store(point, accumulator[k])


def scan_parts(parts: Parts) -> None:
    accumulation, index = parts.accumulation, cb.grid_index()
    part, place = (index[0], index[1:]) if parts.are_outermost else (index[-1], index[:-1])

    def element(i: Any) -> Any:
        return accumulation.form.unpack(parts.elements.load((*place, i)))

    start, stop = 0, parts.length
    if parts.span is not None:
        start = part * parts.span
        stop = start + (parts.span if parts.totals else min(parts.span, parts.length - start))
    total = element(start)
    if parts.before is not None and part > 0:
        before = tuple([operand.load((*place, part - 1)) for operand in parts.before])
        total = accumulation.combine(before, total)
    _store(parts.outputs, (*place, start), total)
    for step in range(1, stop - start):
        total = accumulation.combine(total, element(start + step))
        _store(parts.outputs, (*place, start + step), total)
    _store(parts.totals, (*place, part), total)


@dataclass(frozen=True)
class _Scanner(Stages):
    accumulation: Accumulation
    float_type: DType

    def schedule(self, problem: Problem, function: Callable[..., Any] | None) -> None:
        """An output may be an input, since a unit reads each element before it writes there."""
        length, across = problem.count, heuristics.is_perpendicular(problem)
        elements, span = Elements(function, self.operands(problem.inputs)), self._span(problem)
        parts, count = Parts(self.accumulation, across, elements, length, span), 1
        if span is not None:
            count = -(-length // span)
            totals = self._totals(problem.kept, count - 1, across)
            self._launch(problem, count - 1, replace(parts, totals=self.operands(totals)))
            self.schedule(problem_of((problem.rank_kept,), totals, totals), _together)
            parts = replace(parts, before=self.operands(totals))
        self._launch(problem, count, replace(parts, outputs=self.operands(problem.outputs)))

    def _span(self, problem: Problem) -> int | None:
        """The length of a part, if the rows are too long or too few to give each one unit."""
        rows, length = math.prod(problem.kept), problem.count
        if self.client.target.planes_run_in_turn:
            return _PART_OF_A_THREAD if length > 8 * _PART_OF_A_THREAD and rows < 8 else None
        fills = rows >= 1024 * self.client.properties.processors
        longest = _LONGEST_ROW_OF_A_UNIT if fills else 2 * _PART_OF_A_UNIT
        return _PART_OF_A_UNIT if length > longest else None

    def _totals(self, kept: tuple[int, ...], parts: int, across: bool) -> list[BufferView]:
        shape = (parts, *kept) if across else (*kept, parts)
        views = self.builder.temporaries(self.accumulation.form.dtypes, shape)
        if not across:
            return views
        return [restrided(v, (*kept, parts), (*v.strides[1:], v.strides[0])) for v in views]

    def _launch(self, problem: Problem, count: int, parts: Parts) -> None:
        grid = (count, *problem.kept) if parts.are_outermost else (*problem.kept, count)
        self.builder.add(kernel_of(scan_parts, self.float_type, True).forall(grid), parts)


def _scanner(builder: GraphBuilder, combine: Any, element: Any, float_type: DType) -> _Scanner:
    dtypes = element if isinstance(element, tuple) else (element,)
    if any(dtype.is_record for dtype in dtypes):
        raise TypeError("scan does not take records; pass a tuple of their fields")
    # Nothing reads the identity, but its length is checked.
    reduction = Reduction((0,) * len(dtypes), combine)
    target = builder.graph.client.target
    return _Scanner(
        builder, accumulation_of(reduction, element, i32, target, float_type), float_type
    )
