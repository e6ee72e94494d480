"""Whether two configs gave the same outputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cubelet.dtypes import bf16

_CHUNK = 1 << 16
_Array = np.ndarray[Any, Any]


class _Written(NamedTuple):
    name: str
    after: _Array
    before: Callable[[], _Array]
    outside: bool


@dataclass
class Outputs:
    """What a call returned, wrote into arrays, and assigned to what outlives it."""

    returned: list[tuple[str, Any]]
    written: dict[Hashable, _Written] = field(default_factory=dict)
    assigned: dict[str, Any] = field(default_factory=dict)

    def add_written(
        self, key: Hashable, name: str, after: _Array, before: Callable[[], _Array], outside: bool
    ) -> None:
        self.written.setdefault(key, _Written(name, after, before, outside))


@dataclass(frozen=True)
class Tolerance:
    """`None` is exact for integers, and for floats allows what summing in another order does."""

    rtol: float | None = None
    atol: float | None = None

    def difference(self, first: Outputs, other: Outputs) -> str | None:
        """How `other` departs from `first`, if it does."""
        if len(first.returned) != len(other.returned):
            return "wrong result: it returns another number of values than the first working config"
        for name, expected, actual in _comparable(_pairs(first, other)):
            if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
                got, wanted = (f"{a.dtype} of shape {a.shape}" for a in (actual, expected))
            elif (place := self._first_difference(expected.ravel(), actual.ravel())) is not None:
                index = ", ".join(map(str, np.unravel_index(place, actual.shape)))
                name += f"[{index}]" if index else ""
                got, wanted = str(actual.flat[place]), str(expected.flat[place])
            else:
                continue
            return f"wrong result: {name} is {got}, but the first working config gave {wanted}"
        return None

    def _first_difference(self, expected: _Array, actual: _Array) -> int | None:
        for start in range(0, expected.size, _CHUNK):
            a, b = expected[start : start + _CHUNK], actual[start : start + _CHUNK]
            with np.errstate(all="ignore"):
                close = (a == b) | ((a != a) & (b != b))
                if not close.all():
                    close |= self._close(a, b)
            if not close.all():
                return start + int(np.argmin(close))
        return None

    def _close(self, expected: _Array, actual: _Array) -> Any:
        dtype = expected.dtype
        if dtype.name == "bfloat16":
            eps = bf16.eps
        elif dtype.kind in "fc":
            eps = float(np.finfo(dtype).eps)
        elif dtype.kind in "iu" and (self.rtol or self.atol):
            eps = 0.0
        else:
            return False
        expected, actual = (
            a.astype(complex if dtype.kind == "c" else float) for a in (expected, actual)
        )
        rtol = eps**0.5 if self.rtol is None else self.rtol
        atol = self.atol
        if atol is None:
            # A sum that cancels is only as exact as a typical one.
            sizes = np.abs(expected[np.isfinite(expected)])
            atol = rtol * float(np.median(sizes)) if sizes.size and self.rtol is None else 0.0
        return np.isclose(actual, expected, rtol, atol, equal_nan=True)


_Pairs = Iterator[tuple[str, Any, Any]]


def _pairs(first: Outputs, other: Outputs) -> _Pairs:
    for (name, expected), (_, actual) in zip(first.returned, other.returned, strict=True):
        yield name, expected, actual
    # Outside the arguments, each config may keep a workspace of its own.
    has_workspace = any(w.outside and key not in first.written for key, w in other.written.items())
    for key, (name, _, before, outside) in (first.written | other.written).items():
        if (key in first.written and key in other.written) or not (outside and has_workspace):
            sides = [o.written[key].after if key in o.written else before() for o in (first, other)]
            yield name, *sides  # type: ignore[misc]
    for name, expected in first.assigned.items():
        actual = other.assigned.get(name, expected)
        # An integer, or an array of another shape, is more likely the config's own than a result.
        if not isinstance(expected, int) and np.shape(expected) == np.shape(actual):
            yield name, expected, actual


def _comparable(pairs: _Pairs) -> _Pairs:
    """Records go field by field. What an array of objects holds has been listed apart."""
    for name, *sides in pairs:
        expected, actual = map(np.asarray, sides)
        if expected.dtype.names and expected.dtype == actual.dtype:
            fields = expected.dtype.names
            yield from _comparable((f"{name}[{f!r}]", expected[f], actual[f]) for f in fields)
        elif expected.dtype != object or not expected.ndim:
            yield name, expected, actual
