"""The order of a sort, as integer keys: NaN is above every number, and the two zeros tie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.reduce.work import KernelArray
from cubelet.dtypes import DType, integer_type


@dataclass(frozen=True)
class Order:
    """Its methods are kernel code. A key is signed, and a lower one comes first."""

    dtype: DType
    descending: bool = False

    @property
    def key_type(self) -> DType:
        return integer_type(max(self.dtype.bits, 32), signed=True)

    @property
    def _signed(self) -> DType:
        return integer_type(self.dtype.bits, signed=True)

    @property
    def _infinity(self) -> int:
        return int(self._signed.max >> self.dtype.mantissa_bits << self.dtype.mantissa_bits)

    def _directed(self, key: Any) -> Any:
        return ~key if self.descending else key

    def exact_key(self, value: Any) -> Any:
        """A key that `value_of` turns back into the same bits."""
        key_type = self.key_type
        if self.dtype.is_float:
            bits = key_type(cb.bitcast(value, self._signed))
            return self._directed(bits ^ ((bits >> (key_type.bits - 1)) & self._signed.max))
        if self.dtype.max > key_type.max:
            return self._directed(key_type(value) ^ key_type.min)
        return self._directed(key_type(value))

    def value_of(self, exact_key: Any) -> Any:
        key, key_type = self._directed(exact_key), self.key_type
        if self.dtype.is_float:
            bits = key ^ ((key >> (key_type.bits - 1)) & self._signed.max)
            return cb.bitcast(self._signed(bits), self.dtype)
        return self.dtype(key ^ key_type.min if self.dtype.max > key_type.max else key)

    def key(self, value: Any) -> Any:
        """The exact key, except that both zeros share one, and so does every NaN."""
        if not self.dtype.is_float:
            return self.exact_key(value)
        bits = self.key_type(cb.bitcast(value, self._signed))
        magnitude = bits & self._signed.max
        number = cb.where(magnitude == 0, 0, cb.where(bits < 0, ~magnitude, magnitude))
        return self._directed(cb.where(magnitude > self._infinity, self._infinity + 1, number))

    def shared_keys(self) -> Any:
        """The keys that stand for more than one float: that of zero, and that of NaN."""
        return tuple([self._directed(self.key_type(key)) for key in (0, self._infinity + 1)])

    def is_extreme(self, value: Any) -> Any:
        """Whether it is one of the values that often mark a missing one."""
        if self.dtype.is_float:
            return ~cb.isfinite(value)
        return (value == self.dtype.max) | ((value == self.dtype.min) & self.dtype.is_signed)


@dataclass(frozen=True)
class Items:
    """Elements, and the indices that they started from. Only the parts that are kept are set."""

    values: KernelArray | None
    indices: KernelArray | None

    def value(self, place: Any, i: Any) -> Any:
        assert self.values is not None
        return self.values.load((*place, i))

    def index(self, place: Any, i: Any) -> Any:
        """With no `indices`, nothing has moved yet."""
        return i if self.indices is None else self.indices.load((*place, i))

    def store(self, place: Any, i: Any, value: Any, index: Any) -> None:
        if self.values is not None:
            self.values.store((*place, i), value)
        if self.indices is not None:
            self.indices.store((*place, i), index)
