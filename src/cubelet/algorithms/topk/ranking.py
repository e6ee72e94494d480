"""The order that `topk` sorts by, and the reduction that keeps the best few in registers.

An *entry* is `(key, tag)`. The key is an integer that is greater for a better element. The tag is
twice the element's index, plus one for -0.0, whose key is that of 0.0. No two entries tie.
"""

from __future__ import annotations

import math
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.reduce.reduction import HintedReduction, Hints
from cubelet.dtypes import DType, integer_type

MOST_IN_REGISTERS = 8


def entry_of(value: Any, index: Any, largest: bool) -> Any:
    dtype = value.dtype
    key, tag = value, index * 2
    if dtype.is_float:
        signed = integer_type(dtype.bits, signed=True)
        infinity = signed.max >> dtype.mantissa_bits << dtype.mantissa_bits
        bits = cb.bitcast(value, signed)
        magnitude = bits & signed.max
        nan = infinity | 1 << (dtype.mantissa_bits - 1)
        key = cb.where(magnitude > infinity, nan, cb.where(bits < 0, -magnitude, magnitude))
        tag += index.dtype(bits == signed.min)
    return (key if largest else ~key), tag


def element_of(entry: Any, dtype: DType, largest: bool) -> Any:
    """The value and the index."""
    key, tag = entry
    value = key if largest else ~key
    if dtype.is_float:
        negative = (value < 0) | ((tag & 1) == 1)
        value = cb.bitcast(cb.where(negative, -value | value.dtype.min, value), dtype)
    return value, tag >> 1


def precedes(a: Any, b: Any) -> Any:
    return (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _choose(first: Any, a: Any, b: Any) -> Any:
    return cb.where(first, a[0], b[0]), cb.where(first, a[1], b[1])


def _entries(accumulator: Any) -> Any:
    return [accumulator[k : k + 2] for k in range(0, len(accumulator), 2)]


def _flat(entries: Any) -> Any:
    return tuple([part for entry in entries for part in entry])


def _sort_bitonic(entries: Any) -> Any:
    half = len(entries) // 2
    if not half:
        return entries
    pairs = [(entries[k], entries[k + half]) for k in range(half)]
    better = [_choose(precedes(a, b), a, b) for a, b in pairs]
    worse = [_choose(precedes(a, b), b, a) for a, b in pairs]
    return [*_sort_bitonic(better), *_sort_bitonic(worse)]


def _merge(a: Any, b: Any) -> Any:
    """The better of each entry and its mirror image in the other list are the best, and bitonic."""
    pairs = tuple(zip(_entries(a), _entries(b)[::-1], strict=True))
    return _flat(_sort_bitonic([_choose(precedes(x, y), x, y) for x, y in pairs]))


def best_few(dtype: DType, k: int, largest: bool) -> HintedReduction:
    """Gives the `k` values and then their indices. An accumulator is sorted entries, end to end."""
    size = 1 << (k - 1).bit_length()

    def lift(value: Any, index: Any) -> Any:
        key, tag = entry_of(value, index, largest)
        return (key, tag) + (key.dtype(key.dtype.min), tag.dtype(tag.dtype.max)) * (size - 1)

    def absorb(accumulator: Any, value: Any, index: Any) -> Any:
        new, old = entry_of(value, index, largest), _entries(accumulator)
        # Only an integer's key can be as low as an unused slot's.
        ahead = [new[0] > entry[0] if dtype.is_float else precedes(new, entry) for entry in old]
        moved = [new, *[_choose(ahead[j], old[j], new) for j in range(size - 1)]]
        return _flat([_choose(ahead[j], moved[j], old[j]) for j in range(size)])

    def finish(accumulator: Any, count: Any) -> Any:
        best = [element_of(entry, dtype, largest) for entry in _entries(accumulator)[:k]]
        return tuple([element[part] for part in (0, 1) for element in best])

    hints = Hints(rounds=False, unroll=1 if size > 2 else 2, absorb=absorb)
    return HintedReduction((-math.inf, math.inf) * size, _merge, lift, finish, hints)
