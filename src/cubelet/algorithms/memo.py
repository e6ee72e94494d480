"""A bounded cache whose owner decides when an entry is stale."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T")


class Memo(dict[Hashable, T]):
    """It empties itself when full, which needs no lock and keeps `get` a plain dict's."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def put(self, key: Hashable, value: T) -> T:
        if len(self) >= self._capacity:
            self.clear()
        self[key] = value
        return value
