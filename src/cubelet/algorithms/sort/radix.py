"""How one thread sorts a segment that fits its cache. All of this is kernel code.

Radix passes order the keys by only as many of their leading bits as tell nearly all of them apart.
An insertion sort then settles the few that tie on those. Where that would move a key far, the run
that ties is sorted by its next bits in the same way. So the time is linear for any input.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.sort.keys import Items, Order
from cubelet.dtypes import integer_type

_WIDEST_DIGIT = 11
_SPARE_BITS = 4
"""Sorting by this many more bits than it takes to number the keys leaves few ties."""
_FURTHEST_MOVE = 16
_DEEPEST = 8
"""A run is longer than `_FURTHEST_MOVE`, so each level sorts by at least 9 of the 64 bits."""


def distance(low: Any, high: Any) -> Any:
    """`high - low`, which may not fit a signed type."""
    return integer_type(low.dtype.bits, signed=False)(high - low)


def bit_length(number: Any) -> Any:
    return number.dtype.bits - cb.i32(cb.leading_zeros(number))


@dataclass(frozen=True)
class Scratch:
    """Flat arrays. A segment takes twice its length of them, since each pass moves every key."""

    order: cb.Comptime[Order]
    counter_type: cb.Comptime[Any]
    keys: Any
    indices: Any
    """`None` if only the values are wanted."""

    def load(self, i: Any) -> Any:
        return self.keys[i], None if self.indices is None else self.indices[i]

    def store(self, i: Any, entry: Any) -> None:
        self.keys[i] = entry[0]
        if self.indices is not None:
            self.indices[i] = entry[1]


def sort_segment(
    scratch: Scratch, base: Any, source: Items, target: Items, place: Any, start: Any, stop: Any
) -> None:
    """Sort one stretch of a row, with the scratch from `base` on. `source` may be `target`."""
    order, length = scratch.order, stop - start
    changed = order.key_type(0)
    for i in range(length):
        value = source.value(place, start + i)
        scratch.store(base + i, (order.key(value), source.index(place, start + i)))
        changed |= order.key(value) ^ order.exact_key(value)
    sort_keys(scratch, base, base + length, length)
    if target.values is not None and order.dtype.is_float and changed != 0:
        _restore_zeros_and_nans(scratch, base, source, place, start, stop)
    for i in range(length):
        key, index = scratch.load(base + i)
        target.store(place, start + i, order.value_of(key), index)


def _restore_zeros_and_nans(
    scratch: Scratch, base: Any, source: Items, place: Any, start: Any, stop: Any
) -> None:
    """Put the exact keys of those that tie in place of the shared ones, in their first order."""
    order = scratch.order
    zero, nan = order.shared_keys()
    zeros, nans = base, base
    for i in range(base, base + stop - start):
        zeros += cb.isize(scratch.keys[i] < zero)
        nans += cb.isize(scratch.keys[i] < nan)
    last = base + stop - start - 1  # Another thread may have changed the source since.
    for i in range(start, stop):
        value = source.value(place, i)
        if order.key(value) == zero:
            scratch.keys[min(zeros, last)] = order.exact_key(value)
            zeros += 1
        elif order.key(value) == nan:
            scratch.keys[min(nans, last)] = order.exact_key(value)
            nans += 1


def sort_keys(scratch: Scratch, start: Any, stop: Any, spare: Any) -> None:
    """The range that lies `spare` further on is free."""
    bounds, lows = cb.local(cb.isize, (_DEEPEST, 3)), cb.local(scratch.order.key_type, _DEEPEST)
    depth = 0
    while start < stop:
        low, shift = _sort_by_leading_bits(scratch, start, stop, spare)
        if shift > 0:
            bounds[depth, 0], bounds[depth, 1], bounds[depth, 2] = start, stop, shift
            lows[depth] = low
            depth += 1
        start = stop
        while depth > 0 and start == stop:
            top = depth - 1
            start, stop = _insert(
                scratch, bounds[top, 0], bounds[top, 1], lows[top], bounds[top, 2]
            )
            bounds[top, 0] = stop
            if start == stop:
                depth = top


def _sort_by_leading_bits(scratch: Scratch, start: Any, stop: Any, spare: Any) -> Any:
    """Gives the lowest key, and how many bits of each key's distance from it are left to sort."""
    keys, dtype = scratch.keys, scratch.order.dtype
    low, high = keys[start], keys[start]
    for i in range(start, stop):
        low, high = min(low, keys[i]), max(high, keys[i])
    span, needed = bit_length(distance(low, high)), bit_length(cb.usize(stop - start))
    wanted = needed + _SPARE_BITS
    if dtype.is_float:
        # Data seldom fill more than a few binades, so the rest of the exponent tells little.
        wanted += max(span - dtype.mantissa_bits - 4, 0)
    wanted, widest = min(wanted, span), cb.clip(needed - 1, 5, _WIDEST_DIGIT)
    passes = (wanted + widest - 1) // widest
    width = (wanted + passes - 1) // max(passes, 1)
    if span <= passes * widest:
        width = (span + passes - 1) // max(passes, 1)
    shift, here, there = max(span - passes * width, 0), start, start + spare
    for turn in range(passes):
        _move_by_digit(scratch, here, there, stop - start, low, shift + turn * width, width)
        here, there = there, here
    if here != start:
        for i in range(stop - start):
            scratch.store(start + i, scratch.load(here + i))
    return low, shift


def _move_by_digit(
    scratch: Scratch, here: Any, there: Any, length: Any, low: Any, shift: Any, width: Any
) -> None:
    """One pass of a counting sort."""
    places = cb.local(scratch.counter_type, 1 << _WIDEST_DIGIT)
    unsigned = distance(low, low).dtype
    mask = ((1 << width) - 1) & ((1 << _WIDEST_DIGIT) - 1)

    def digit(key: Any) -> Any:
        return (distance(low, key) >> (unsigned(shift) & (unsigned.bits - 1))) & unsigned(mask)

    for d in range(mask + 1):
        places[d] = 0
    for i in range(here, here + length):
        places[digit(scratch.keys[i])] += 1
    total = scratch.counter_type(0)
    for d in range(mask + 1):
        places[d], total = total, total + places[d]
    for i in range(here, here + length):
        entry = scratch.load(i)
        place = places[digit(entry[0])]
        places[digit(entry[0])] = place + 1
        scratch.store(there + place, entry)


def _insert(scratch: Scratch, start: Any, stop: Any, low: Any, shift: Any) -> Any:
    """An insertion sort. If a key is far out of place, it stops and gives the run that has it."""
    keys = scratch.keys

    def leading(key: Any) -> Any:
        return distance(low, key) >> distance(low, key).dtype(shift)

    for i in range(start + 1, stop):
        if keys[i] < keys[i - 1]:
            entry, j, limit = scratch.load(i), i, max(i - _FURTHEST_MOVE, start)
            while j > limit and entry[0] < keys[j - 1]:
                scratch.store(j, scratch.load(j - 1))
                j -= 1
            scratch.store(j, entry)
            if i - j == _FURTHEST_MOVE:
                end = i + 1
                while j > start and leading(keys[j - 1]) == leading(entry[0]):
                    j -= 1
                while end < stop and leading(keys[end]) == leading(entry[0]):
                    end += 1
                return j, end
    return stop, stop
