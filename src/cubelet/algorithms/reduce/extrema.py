"""The reductions that compare. An infinite identity saturates to an integer type's limit."""

from __future__ import annotations

import math
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.reduce.reduction import HintedReduction, Hints
from cubelet.dtypes import DType, integer_type
from cubelet.language.context import current

_EXACT = Hints(reads_index=False, rounds=False)
ALL_NAN = -1
"""The index that an arg form which skips NaN gives if there is nothing else."""


def _compares_nan() -> bool:
    """WebGPU leaves a comparison with NaN undefined."""
    return current().target.strict_floats


def _beats(b: Any, a: Any, largest: bool, skip_nan: bool) -> Any:
    """Whether `b` is strictly better."""
    further = b > a if largest else b < a
    if not b.dtype.is_float:
        return further
    # A NaN in `b` wins, or if NaN is skipped, one in `a` loses. The other must be a number.
    nan, number = (a, b) if skip_nan else (b, a)
    if _compares_nan():
        # With a third comparison, AVX2 code packs and unpacks each mask.
        return ~cb.isnan(number) & ~(b <= a if largest else b >= a)
    return ~cb.isnan(number) & (cb.isnan(nan) | further)


def _worst(largest: bool, skip_nan: bool) -> float:
    return math.nan if skip_nan else -math.inf if largest else math.inf


def extremum(largest: bool, skip_nan: bool) -> HintedReduction:
    def combine(a: Any, b: Any) -> Any:
        if skip_nan:
            return cb.where(_beats(b, a, largest, True), b, a)
        return max(a, b) if largest else min(a, b)

    return HintedReduction(_worst(largest, skip_nan), combine, hints=_EXACT)


def arg_extremum(largest: bool, skip_nan: bool) -> HintedReduction:
    """The identity's index can win only if every element is as bad, and then 0 is right."""

    def choose(second: Any, a: Any, b: Any) -> Any:
        return cb.where(second, b[0], a[0]), cb.where(second, b[1], a[1])

    def lift(value: Any, index: Any) -> Any:
        return value, index

    def absorb(a: Any, value: Any, index: Any) -> Any:
        return choose(_beats(value, a[0], largest, skip_nan), a, (value, index))

    def combine(a: Any, b: Any) -> Any:
        earlier = (b[1] < a[1]) & ~_beats(a[0], b[0], largest, skip_nan)
        return choose(earlier | _beats(b[0], a[0], largest, skip_nan), a, b)

    def finish(best: Any, count: Any) -> Any:
        value, index = best
        if skip_nan:
            # NumPy ranks NaN level with the worst number, so then the first element wins.
            index = cb.where(value == _worst(largest, False), 0, index)
            return cb.where(cb.isnan(value), ALL_NAN, index)
        return index

    hints = Hints(rounds=False, absorb=absorb)
    return HintedReduction((_worst(largest, skip_nan), 0), combine, lift, finish, hints)


def max_abs(dtype: DType) -> HintedReduction:
    """Without its sign, a float orders as its bits do, with NaN above infinity."""
    unsigned = integer_type(dtype.bits, signed=False)

    def lift(value: Any, index: Any) -> Any:
        if dtype.is_float:
            return cb.bitcast(value, unsigned) & (unsigned.max >> 1)
        return unsigned(abs(value))

    def finish(bits: Any, count: Any) -> Any:
        return cb.bitcast(bits, dtype) if dtype.is_float else bits

    return HintedReduction(0, cb.maximum, lift, finish, _EXACT)
