"""Send kernel code to workers, so that each compiles it once however many tasks use it."""

from __future__ import annotations

import functools
import pickle
from typing import Any, Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Parcel(Generic[T_co]):
    """`contents`, which unpickles as the same object each time in one process.

    Compiled code is found by the identity of its functions, and each task brings its own pickle.
    """

    def __init__(self, contents: T_co) -> None:
        self.contents = contents

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.contents)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._pickled,)

    def __dask_tokenize__(self) -> bytes:
        return self._pickled


@functools.lru_cache(maxsize=256)
def _unpack(pickled: bytes) -> Parcel[Any]:
    parcel = Parcel(pickle.loads(pickled))
    parcel._pickled = pickled
    return parcel
