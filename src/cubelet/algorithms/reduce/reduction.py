"""What a reduction is, apart from any array or device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Reduction:
    """An operation for `reduce` and `reduce_by`. Its functions are kernel code.

    An accumulator is a scalar or a flat tuple of them. It has the types that `lift` and `combine`
    give, with halves widened to `f32`.

    Parameters
    ----------
    identity : number or tuple of numbers
        The accumulator that changes nothing. An infinity stands for an integer type's limit.
    combine : callable
        `combine(a, b)` merges two accumulators. It must be associative and commutative.
    lift : callable, optional
        `lift(value, index)` makes an accumulator from one element, whose `index` counts in C order
        over the reduced axes. By default the element is the accumulator.
    finish : callable, optional
        `finish(accumulator, count)` gives one result or a tuple of them. By default the accumulator
        is the result.

    Raises
    ------
    TypeError
        If `combine`, `lift` or `finish` is not callable.

    Examples
    --------
    >>> last_positive = cb.Reduction(-1, max, lambda value, index: index if value > 0 else -1)
    >>> cb.reduce(last_positive, np.float32([[1, 2, -3], [-4, -5, -6]]), axis=1)
    array([ 1, -1])
    """

    identity: Any
    combine: Callable[[Any, Any], Any]
    lift: Callable[[Any, Any], Any] | None = None
    finish: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        for name in ("combine", "lift", "finish"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name == "combine"):
                raise TypeError(f"a Reduction's {name} must be a function, not {function!r}")


@dataclass(frozen=True)
class Hints:
    """What the routines may assume of a reduction."""

    reads_index: bool = True
    rounds: bool = True
    """Its error grows with the length of a chain of `combine`s."""
    unroll: int = 4
    """How many copies of `combine` a loop's body is worth."""
    absorb: Callable[[Any, Any, Any], Any] | None = None
    """`absorb(a, value, index)` is `combine(a, lift(value, index))` if `index` is a's highest."""
    reads_count: bool = False
    """Whether `finish` uses its `count`."""
    lifts_initial: bool = True
    """Whether `initial=` goes through `lift`, as an element does. If not, it is an accumulator."""


@dataclass(frozen=True)
class HintedReduction(Reduction):
    """A built-in reduction. Each is made once, so keys compare them by identity."""

    hints: Hints = Hints()
    __eq__, __hash__ = object.__eq__, object.__hash__


def hints_of(reduction: Reduction) -> Hints:
    if isinstance(reduction, HintedReduction):
        return reduction.hints
    unroll = 2 if isinstance(reduction.identity, tuple) else 4
    return Hints(
        reduction.lift is not None, unroll=unroll, reads_count=reduction.finish is not None
    )
