"""The gradients of the reductions, along axes or by label.

Each saves at most its input, and computes what else it needs in the backward pass, in the
gradient's own type. Its `cotangent` broadcasts against the elements, and is zero for one that did
not count.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.elementwise import map
from cubelet.algorithms.reduce.arithmetic import FLOAT_PROD, scaled, unscaled
from cubelet.algorithms.reduce.calls import as_mask
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.ufuncs.ufunc import ufunc
from cubelet.array import DeviceArray
from cubelet.autodiff.rules.groups import Axes, Groups, Labels
from cubelet.autodiff.rules.operands import (
    add_product,
    casts_to_integers,
    constant,
    evaluated,
    times,
)
from cubelet.autodiff.tape import Tape
from cubelet.frontend import func


def reduce(
    tape: Tape, function: Callable[..., Any], name: str, x: Any, axis: Any, dtype: Any, out: Any,
    keepdims: bool, strategy: Any, ddof: float, initial: Any, where: Any,
) -> Any:  # fmt: skip
    x = evaluated(tape, x) if name in _RULES else x
    run = partial(function, name, x, axis, dtype, out, keepdims, strategy, ddof, initial, where)
    if _RULES.get(name) in (_total, _product) and casts_to_integers(dtype):
        return tape.call(run, out)
    if isinstance(initial, DeviceArray):
        initial = initial.item()  # The host reads it, which is refused if it carries a gradient.
    masks = [] if where is True else [as_mask(where)]
    return _record(tape, run, out, name, x, ddof, masks, lambda g, *m: Axes(g, axis, initial, *m))


def reduce_by(
    tape: Tape, function: Callable[..., Any], name: str, x: Any, labels: Any, size: int,
    dtype: Any, ddof: float,
) -> Any:  # fmt: skip
    x = evaluated(tape, x) if name in _RULES else x
    run = partial(function, name, x, labels, size, dtype, ddof)
    return _record(tape, run, None, name, x, ddof, [labels], lambda g, kept: Labels(kept, size))


def bincount(tape: Tape, function: Callable[..., Any], labels: Any, weights: Any, size: int) -> Any:
    x = evaluated(tape, weights)
    run = partial(function, labels, x, size)
    return _record(tape, run, None, "sum", x, 0, [labels], lambda g, kept: Labels(kept, size))


def _record(
    tape: Tape, run: Callable[[], Any], out: Any, name: str, x: Any, ddof: float,
    constants: list[Any], groups_of: Callable[..., Groups],
) -> Any:  # fmt: skip
    """`groups_of` takes the gradient, and then the `constants` as they were."""
    if name not in _RULES or tape.active_region(x) is None:  # The others give integers or bools.
        return tape.call(run, out)
    count = len(constants)

    def pull(cotangent: DeviceArray, gradient: DeviceArray, *saved: DeviceArray) -> None:
        if gradient.size:
            groups = groups_of(gradient, *saved[:count])
            values = saved[-1].astype(gradient.dtype, copy=False) if saved[count:] else gradient
            cotangent = groups.to_elements(cotangent.astype(gradient.dtype, copy=False))
            _RULES[name](name, groups, cotangent, gradient, values, float(ddof))

    reads = [constant(value, x) for value in constants]
    return tape.call(run, out, pull, [x], reads if name in ("sum", "mean") else [*reads, x])


@func
def _is_number(x: Any) -> Any:
    return x.dtype(x == x)


def _count(name: str, groups: Groups, x: DeviceArray) -> Any:
    return groups.reduce("sum", map(_is_number, x)) if name.startswith("nan") else groups.count(x)


@ufunc
def _share(cotangent: Any, count: Any) -> Any:
    return cotangent / count if count != 0 else cotangent.dtype(0)


@ufunc
def _plus_unless_nan(total: Any, cotangent: Any, x: Any) -> Any:
    return total + cotangent if x == x else total


def _total(name: str, groups: Groups, cotangent: Any, gradient: Any, x: Any, ddof: float) -> None:
    """Unless NaN is skipped, `x` has only the input's shape, and not its values."""
    if name.endswith("mean"):
        cotangent = _share(cotangent, _count(name, groups, x))
    if name.startswith("nan"):
        _plus_unless_nan(gradient, cotangent, x, out=gradient)
    else:
        gradient += cotangent


@func
def _factor(x: Any, index: Any) -> Any:
    """A mantissa and an exponent. What cannot be divided out again leaves only its sign."""
    return scaled(x if cb.isfinite(x) and x != 0 else x.dtype(-1 if x < 0 else 1), index)


@func
def _irregular(x: Any, index: Any) -> Any:
    """Counts a zero and an infinity. A NaN is both, since their product is NaN."""
    return cb.isize(x == 0 or cb.isnan(x)), cb.isize(not cb.isfinite(x))


@func
def _add_pairs(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


_SCALED_PRODUCT = Reduction((1, 0), FLOAT_PROD.combine, _factor)
_IRREGULAR_COUNTS = Reduction((0, 0), _add_pairs, _irregular)


@ufunc
def _product_of_others(
    x: Any, mantissa: Any, exponent: Any, zeros: Any, infinities: Any, initial: Any
) -> Any:
    """Divides one element out of its group's product, whose exponent is kept apart."""
    own, first = _factor(x, None), scaled(x.dtype(initial), None)
    is_zero, is_infinite = _irregular(x, None)
    mantissa = mantissa / own[0] * first[0]
    mantissa *= x.dtype(0 if zeros > is_zero else 1)
    mantissa *= x.dtype(math.inf if infinities > is_infinite else 1)
    return unscaled((mantissa, exponent - own[1] + first[1]), None)


def _product(name: str, groups: Groups, cotangent: Any, gradient: Any, x: Any, ddof: float) -> None:
    """A derivative overflows or underflows only if the exact one does."""
    totals = *groups.reduce(_SCALED_PRODUCT, x), *groups.reduce(_IRREGULAR_COUNTS, x)
    initial = 1.0 if groups.initial is None else float(groups.initial)
    add_product(gradient, cotangent, _product_of_others(x, *totals, initial))


@func
def _slope(x: Any, best: Any) -> Any:
    return x.dtype(x == best)


@func
def _slope_of_magnitude(x: Any, best: Any) -> Any:
    return x.dtype(x == best) - x.dtype(-x == best)


@func
def _magnitude(x: Any) -> Any:
    return abs(x)


@ufunc
def _plus_share(total: Any, cotangent: Any, slope: Any, ties: Any) -> Any:
    return total + times(cotangent, slope) / max(ties, 1)


def _extremum(
    name: str, groups: Groups, cotangent: Any, gradient: Any, x: Any, ddof: float
) -> None:
    """Elements that tie share the gradient equally."""
    slopes = map(_slope_of_magnitude if name == "max_abs" else _slope, x, groups.reduce(name, x))
    ties = groups.reduce("sum", map(_magnitude, slopes))
    _plus_share(gradient, cotangent, slopes, ties, out=gradient)


@func
def _weight(x: Any, best: Any) -> Any:
    return x.dtype(1) if x == best else cb.exp(x - best)  # They may both be infinite.


@ufunc
def _plus_softmax(total: Any, cotangent: Any, x: Any, best: Any, weights: Any) -> Any:
    return total + times(cotangent, _weight(x, best) / weights)


def _softmax(name: str, groups: Groups, cotangent: Any, gradient: Any, x: Any, ddof: float) -> None:
    best = groups.reduce("max", x)
    weights = groups.reduce("sum", map(_weight, x, best))
    _plus_softmax(gradient, cotangent, x, best, weights, out=gradient)


@ufunc
def _plus_deviation(total: Any, cotangent: Any, x: Any, mean: Any, scale: Any, skips: Any) -> Any:
    is_left_out = (skips and x != x) or x == mean
    return total if is_left_out else total + times(cotangent, (x - mean) / scale)


@ufunc
def _or_infinite(deviation: Any) -> Any:
    """Equal elements are a kink of `std`. Their mean may round, so this makes the gradient zero."""
    return deviation if deviation != 0 else deviation.dtype(math.inf)


def _variance(
    name: str, groups: Groups, cotangent: Any, gradient: Any, x: Any, ddof: float
) -> None:
    skips_nan = name.startswith("nan")
    mean = groups.reduce("nanmean" if skips_nan else "mean", x)
    factor = _or_infinite(groups.reduce(name, x, ddof)) if name.endswith("std") else 0.5
    scale = (_count(name, groups, x) - ddof) * factor
    _plus_deviation(gradient, cotangent, x, mean, scale, skips_nan, out=gradient)


_RULES: dict[str, Callable[[str, Groups, Any, Any, Any, float], None]] = {
    **dict.fromkeys(("sum", "mean", "nansum", "nanmean"), _total),
    **dict.fromkeys(("min", "max", "nanmin", "nanmax", "max_abs"), _extremum),
    **dict.fromkeys(("var", "std", "nanvar", "nanstd"), _variance),
    "prod": _product,
    "logsumexp": _softmax,
}
