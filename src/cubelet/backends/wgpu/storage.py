"""WGSL arrays, and the loads, stores and atomics on them.

Elements of 8 and 16 bits are packed in words. An array is atomic as a whole or not at all, so one
atomic or one partial store makes every access to it atomic. Floats then go by their bits.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from cubelet.backends.c_family.printer import Printer
from cubelet.backends.wgpu.features import Features
from cubelet.backends.wgpu.scalars import from_bits, literal, to_bits, type_name, unsigned_of
from cubelet.dtypes import DType, f32
from cubelet.ir import ATOMICS, Access, Buffer, Const, Op, Space, bits_of

_ATOMIC_CALLS = {
    Op.ATOMIC_ADD: "atomicAdd",
    Op.ATOMIC_SUB: "atomicSub",
    Op.ATOMIC_MIN: "atomicMin",
    Op.ATOMIC_MAX: "atomicMax",
    Op.ATOMIC_AND: "atomicAnd",
    Op.ATOMIC_OR: "atomicOr",
    Op.ATOMIC_XOR: "atomicXor",
    Op.ATOMIC_EXCHANGE: "atomicExchange",
}
_FLOAT_UPDATES = {
    Op.ATOMIC_ADD: "{0} + {1}",
    Op.ATOMIC_SUB: "{0} - {1}",
    Op.ATOMIC_MIN: "min_{T}({0}, {1})",
    Op.ATOMIC_MAX: "max_{T}({0}, {1})",
}
_NATIVE_ON_FLOATS = frozenset({Op.ATOMIC_ADD, Op.ATOMIC_LOAD, Op.ATOMIC_STORE})


@dataclass(frozen=True)
class WgslArray:
    """One WGSL array. Arguments that overlap share one, and so do shared arrays of one type."""

    name: str
    dtype: DType
    atomic: bool
    as_bits: bool
    """It holds unsigned words, and not values of the type."""
    packing: int
    """The elements in a word."""
    first: int = 0
    """The element at which this buffer starts, in a WGSL array that holds several."""

    @classmethod
    def of(cls, name: str, buffer: Buffer, ops: Set[Op], features: Features) -> WgslArray:
        """The simplest array that allows `ops`."""
        dtype, atomics = buffer.type, ops & ATOMICS
        if buffer.space in (Space.LOCAL, Space.CONSTANT):
            return cls(name, dtype, False, buffer.space is Space.CONSTANT, 1)
        if dtype.bits < 32:
            return cls(name, dtype, bool(atomics) or Op.STORE in ops, True, 32 // dtype.bits)
        has_floats = features.atomic_float and dtype is f32 and buffer.space is Space.GLOBAL
        native = not atomics or dtype.is_integer or (has_floats and atomics <= _NATIVE_ON_FLOATS)
        return cls(name, dtype, bool(atomics), not native, 1)

    @property
    def word_type(self) -> DType:
        return unsigned_of(self.dtype) if self.as_bits else self.dtype

    @property
    def element(self) -> str:
        word = type_name(self.word_type)
        return f"atomic<{word}>" if self.atomic else word

    def end(self, buffer: Buffer) -> int:
        """The number of words, up to the last of `buffer`."""
        return self.first // self.packing + max(-(-buffer.length // self.packing), 1)

    def declaration(self, buffer: Buffer, writable: bool = True) -> str:
        element = self.element
        sized = f"array<{element}, {self.end(buffer)}>"
        match buffer.space:
            case Space.GLOBAL:
                mode = "read_write" if writable else "read"
                return f"var<storage, {mode}> {self.name}: array<{element}>;"
            case Space.SHARED:
                return f"var<workgroup> {self.name}: {sized};"
            case Space.LOCAL:
                return f"var<private> {self.name}: {sized};"
            case Space.CONSTANT:
                words = (bits_of(Const(self.dtype, item)) for item in buffer.data)
                items = ", ".join(literal(Const(self.word_type, word)) for word in words)
                return f"var<private> {self.name} = {sized}({items});"

    def access(self, out: Printer, access: Access, start: str) -> list[str]:
        """Emit `access` at the element numbered `start`, and give its results."""
        operands = [out.name(operand) for operand in access.operands]
        if self.packing > 1:
            return self._packed(out, access, start, operands)
        places = [f"{self.name}[{_plus(start, k)}]" for k in range(access.width)]
        if access.op in (Op.LOAD, Op.ATOMIC_LOAD):
            return [self._value(self._load(place)) for place in places]
        if access.op in (Op.STORE, Op.ATOMIC_STORE):
            for place, operand in zip(places, operands, strict=True):
                out.emit(self._store(place, self._word(operand)))
            return []
        if access.op is Op.ATOMIC_CAS or (self.as_bits and access.op in _FLOAT_UPDATES):
            return [self._value(self._exchange_loop(out, access.op, places[0], operands))]
        return [self._value(f"{_ATOMIC_CALLS[access.op]}(&{places[0]}, {self._word(operands[0])})")]

    def _value(self, word: str) -> str:
        return from_bits(word, self.dtype) if self.as_bits else word

    def _word(self, value: str) -> str:
        return to_bits(value, self.dtype) if self.as_bits else value

    def _load(self, place: str) -> str:
        return f"atomicLoad(&{place})" if self.atomic else place

    def _store(self, place: str, word: str) -> str:
        return f"atomicStore(&{place}, {word});" if self.atomic else f"{place} = {word};"

    def _exchange_loop(self, out: Printer, op: Op, place: str, operands: Sequence[str]) -> str:
        """Gives the old word. WGSL's exchange may fail for no reason, so even one needs a loop."""
        if op is Op.ATOMIC_CAS:
            old = out.define(self.word_type, self._word(operands[0]), mutable=True)
            new, done = operands[1], f"(tried.old_value != {old}) | tried.exchanged"
        else:
            old = out.define(self.word_type, self._load(place), mutable=True)
            new = _FLOAT_UPDATES[op].format(self._value(old), operands[0], T=self.dtype)
            done = "tried.exchanged"
        with out.nested(out.forever):
            out.emit(f"let tried = atomicCompareExchangeWeak(&{place}, {old}, {self._word(new)});")
            out.emit(f"let done = {done};")
            out.emit(f"{old} = tried.old_value;")
            out.emit("if (done) { break; }")
        return old

    def _packed(self, out: Printer, access: Access, start: str, values: list[str]) -> list[str]:
        bits, packing = self.dtype.bits, self.packing
        aligned = access.buffer.alignment >= 4 and access.width % packing == 0
        results = []
        for first in range(0, access.width, packing if aligned else 1):
            element = _plus(start, first)
            place = f"{self.name}[({element}) / {packing}u]"
            shifts = [f"(({element}) % {packing}u * {bits}u)"]
            if aligned:
                shifts = [f"{k * bits}u" for k in range(packing)]
            if access.op is Op.LOAD:
                word = out.define(self.word_type, self._load(place))
                results += [self._value(f"({word} >> {shift})") for shift in shifts]
                continue
            if access.op in ATOMICS:
                return [self._value(self._packed_loop(out, access.op, place, shifts[0], values))]
            pairs = zip(values[first:], shifts, strict=False)
            word = " | ".join(f"({self._word(value)} << {shift})" for value, shift in pairs)
            if aligned:
                out.emit(self._store(place, word))
            else:
                # Other units may be storing to the rest of the word.
                out.emit(f"atomicAnd(&{place}, ~({(1 << bits) - 1}u << {shifts[0]}));")
                out.emit(f"atomicOr(&{place}, {word});")
        return results

    def _packed_loop(
        self, out: Printer, op: Op, place: str, shift: str, operands: Sequence[str]
    ) -> str:
        """A sum of integers or a compare-and-swap, on part of a word. Gives the old bits."""
        mask = f"{(1 << self.dtype.bits) - 1}u"
        word = out.define(self.word_type, self._load(place), mutable=True)
        old, new = f"(({word} >> {shift}) & {mask})", self._word(operands[-1])
        with out.nested(out.forever):
            if op is Op.ATOMIC_CAS:
                out.emit(f"if ({old} != {self._word(operands[0])}) {{ break; }}")
            else:
                new = f"({old} {'+' if op is Op.ATOMIC_ADD else '-'} {new})"
            out.emit(f"let wanted = {word} ^ ((({old} ^ {new}) & {mask}) << {shift});")
            out.emit(f"let tried = atomicCompareExchangeWeak(&{place}, {word}, wanted);")
            out.emit("if (tried.exchanged) { break; }")
            out.emit(f"{word} = tried.old_value;")
        return old


def _plus(start: str, count: int) -> str:
    return f"{start} + {count}u" if count else start
