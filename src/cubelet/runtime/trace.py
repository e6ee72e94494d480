"""Guards as data: what a call read of its arguments, and what it relied on.

The code that prepares a launch runs once on *symbols*, which stand for the arguments. Each value
that it fetches or computes is a step of a `Trace`, and each question that it asks of one becomes a
guard on that step: the range that an integer lies in, or the object that it is. So lengths stay
arguments, and no check can be left out of a repeated call. Dispatchers run the steps again.
"""

from __future__ import annotations

import ctypes
import enum
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from numbers import Real
from typing import Any

UNBOUNDED = 1 << 256


class StepOp(enum.Enum):
    """What a step does, as Python. `{0}` is its first operand, and `{rest}` those after it."""

    ARGUMENT = "arguments[{0}]"
    CONSTANT = "({0})"
    ATTRIBUTE = "getattr({0}, {1})"
    ITEM = "{0}[{1}]"
    POSITION = "position({0}, {1})"
    ENTRY = "{0}.get({1}, {2})"
    TYPE = "type({0})"
    CALL = "{0}({rest})"
    BOX = "{0}"
    # The rest give integers.
    COPY = "+{0}"
    UNBOX = "int({0})"
    LENGTH = "len({0})"
    SAME = "{0} is {1} or {2}({0}) is True"
    ADDRESS = "id({0})"
    WORD = "word({0} + {1}).value"
    HALF_WORD = "half_word({0} + {1}).value"
    EXPORT = "export({0}, {1})"
    ADD = "{0} + {1}"
    SUBTRACT = "{0} - {1}"
    MULTIPLY = "{0} * {1}"
    DIVIDE = "{0} // {1}"
    REMAINDER = "{0} % {1}"
    LEAST = "{0} if {0} < {1} else {1}"
    GREATEST = "{0} if {0} > {1} else {1}"

    __hash__ = object.__hash__  # An enum's own is in Python, and tracing looks up many.

    def python(self, *operands: str) -> str:
        return self.value.format(*operands, rest=", ".join(operands[1:]))


class _Exported(int):
    """The address of a `DLTensor`, which a function of DLPack's exchange API has filled in."""

    def __new__(cls, array: Any, exporter: int) -> _Exported:
        tensor = (ctypes.c_int64 * 6)()
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(exporter)(array, tensor)
        address = super().__new__(cls, ctypes.addressof(tensor))
        vars(address)["tensor"] = tensor
        return address


NAMES: dict[str, Any] = {
    "export": _Exported,
    "position": tuple.__getitem__,
    "word": ctypes.c_int64.from_address,
    "half_word": ctypes.c_int32.from_address,
}
"""What a `StepOp`'s Python needs, besides the built-ins."""
_MEANINGS: dict[StepOp, Any] = {
    op: eval(f"lambda a, b=0, c=0: {op.python(*'abc')}", dict(NAMES)) for op in StepOp
}
_MEANINGS[StepOp.CALL] = operator.call
_NEUTRAL = {StepOp.ADD: 0, StepOp.SUBTRACT: 0, StepOp.MULTIPLY: 1, StepOp.DIVIDE: 1}
_CHOICES = {StepOp.LEAST, StepOp.GREATEST}
_ARITHMETIC = {*_NEUTRAL, *_CHOICES, StepOp.REMAINDER}


class Trace:
    """The steps of one call, in order. Leaving its `with` block lets go of the arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.steps: list[Symbol] = []
        self.origins: dict[int, tuple[Any, Symbol]] = {}
        """By their `id`, records of symbols that stand for an object which a step has fetched."""
        self._known: dict[Any, Any] = {}
        self.arguments: list[Any] = [
            Symbol(self, StepOp.ARGUMENT, (k,), value) for k, value in enumerate(arguments)
        ]

    def __enter__(self) -> Trace:
        return self

    def __exit__(self, *error: object) -> None:
        vars(self).clear()

    def fetch(self, op: StepOp, *operands: Any) -> Any:
        """A step that gives an object."""
        return self._step(Symbol, op, operands)

    def number(
        self, op: StepOp, *operands: Any, low: int = -UNBOUNDED, high: int = UNBOUNDED
    ) -> Any:
        """A step that gives an integer, which is sure to lie between `low` and `high`."""
        found = self._step(Integer, op, operands)
        found.low, found.high = max(found.low, low), min(found.high, high)
        return found

    def call(self, function: Any, *arguments: Any) -> Any:
        """A step that gives an object. Unlike `fetch`, it never stands for an earlier call."""
        boxed = [self.fetch(StepOp.BOX, a) if type(a) is Integer else a for a in arguments]
        result = example(function)(*map(example, arguments))
        return Symbol(self, StepOp.CALL, (function, *boxed), result)

    def _step(self, cls: type[Symbol], op: StepOp, operands: tuple[Any, ...]) -> Any:
        key = (op, *[(a,) if type(a) is int else id(a) for a in operands])
        if key not in self._known:
            self._known[key] = cls(self, op, operands, _MEANINGS[op](*map(example, operands)))
        return self._known[key]

    def needed(self, *results: Any) -> list[Symbol]:
        """The steps that a guard or one of `results` depends on. This ends the trace.

        Each is first worked out again, since later guards have narrowed its operands.
        """
        for step in self.steps:
            if type(step) is Integer and step.op in _ARITHMETIC:
                step.simplify()
        wanted = set(map(id, results))
        for step in reversed(self.steps):
            if step.guarded or id(step) in wanted:
                wanted.update(map(id, (step, *step.operands)))
        return [step for step in self.steps if id(step) in wanted]


class Symbol:
    """An object in a call. If it is `guarded`, it must be the very object that `example` is."""

    __slots__ = ("example", "guarded", "op", "operands", "trace")

    def __init__(self, trace: Trace, op: StepOp, operands: tuple[Any, ...], example: Any) -> None:
        self.trace, self.op, self.operands, self.example = trace, op, operands, example
        self.guarded = False
        trace.steps.append(self)

    def attribute(self, name: str) -> Any:
        return self.trace.fetch(StepOp.ATTRIBUTE, self, name)

    def item(self, key: Any) -> Any:
        return self.trace.fetch(StepOp.ITEM, self, key)

    def integer(self, low: int = -UNBOUNDED) -> Any:
        """Its value, if it is an `int`, which is sure to be at least `low`."""
        return self.trace.number(StepOp.UNBOX, self, low=low)

    def length(self) -> Any:
        return self.trace.number(StepOp.LENGTH, self, low=0)

    def items(self) -> list[Any]:
        """Those of a sequence, whose type and length are guarded."""
        op = StepOp.POSITION if self.exact_type() is tuple else StepOp.ITEM
        return [self.trace.fetch(op, self, k) for k in range(self.length())]

    def exact_type(self) -> Any:
        return self.trace.fetch(StepOp.TYPE, self).fixed()

    def fixed(self) -> Any:
        """The object, which must be this one in every call."""
        self.guarded = True
        return self.example

    def require(self, known: Any, accept: Callable[[Any], bool]) -> None:
        """Guard that it is `known`, or else that `accept` says that it will do."""
        self.trace.number(StepOp.SAME, self, known, accept).confine(1, 1)

    def __bool__(self) -> bool:
        return bool(self.fixed())

    def __repr__(self) -> str:
        return repr(self.example)


class Integer(Symbol):
    """An integer in a call, between `low` and `high`. If it is `guarded`, that must be tested.

    It works as an `int` does. A comparison narrows the range until it has one answer, and `int`
    narrows it to one number. It has no hash, so that no cache can keep one.
    """

    __slots__ = ("high", "low")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, trace: Trace, op: StepOp, operands: tuple[Any, ...], example: Any) -> None:
        super().__init__(trace, op, operands, example)
        self.low, self.high = -UNBOUNDED, UNBOUNDED

    def confine(self, low: int = -UNBOUNDED, high: int = UNBOUNDED) -> None:
        if low > self.low or high < self.high:
            self.low, self.high, self.guarded = max(self.low, low), min(self.high, high), True

    def simplify(self) -> None:
        """Become a copy if that will do, and drop a guard that the operands' ranges imply."""
        self.operands = tuple(map(_simplest, self.operands))
        found = _fold(self.op, *self.operands)
        low, high = found if type(found) is tuple else _bounds(found)
        self.guarded = self.guarded and (low < self.low or high > self.high)
        self.low, self.high = max(self.low, low), min(self.high, high)
        if type(found) is not tuple:
            self.op, self.operands = StepOp.COPY, (found,)

    def exact_type(self) -> Any:
        return int

    def integer(self, low: int = -UNBOUNDED) -> Any:
        return self

    def fixed(self) -> int:
        self.confine(self.example, self.example)
        return int(self.example)

    __index__ = fixed

    def bit_length(self) -> int:
        bits: int = self.example.bit_length()
        magnitude = abs(self)
        if type(magnitude) is Integer:
            magnitude.confine(1 << bits >> 1, (1 << bits) - 1)
        return bits

    def __lt__(self, other: Any) -> bool:
        if type(other) is Integer:
            return bool(self - other < 0)
        if abs(other) != math.inf:
            bar = math.ceil(other)
            self.confine(*((-UNBOUNDED, bar - 1) if self.example < bar else (bar, UNBOUNDED)))
        return bool(self.example < other)

    def __gt__(self, other: Any) -> bool:
        if type(other) is Integer:
            return bool(self - other > 0)
        return not self < (other if abs(other) == math.inf else math.floor(other) + 1)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: Any) -> bool:
        if type(other) is Integer:
            return bool(self - other == 0)
        if type(other) is int and self.example != other and self.low < other < self.high:
            return bool(abs(self - other) == 0)  # One guard for both sides of it.
        return isinstance(other, Real) and self >= other and self <= other

    def __bool__(self) -> bool:
        return self != 0

    def __add__(self, other: Any) -> Any:
        return _compute(StepOp.ADD, self, other)

    def __sub__(self, other: Any) -> Any:
        return _compute(StepOp.SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _compute(StepOp.SUBTRACT, other, self)

    def __mul__(self, other: Any) -> Any:
        return _compute(StepOp.MULTIPLY, self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _compute(StepOp.DIVIDE, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _compute(StepOp.DIVIDE, other, self)

    def __mod__(self, other: Any) -> Any:
        return _compute(StepOp.REMAINDER, self, other)

    def __rmod__(self, other: Any) -> Any:
        return _compute(StepOp.REMAINDER, other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        if self.low >= 0 or self.high <= 0:
            return self if self.low >= 0 else -self
        return self.trace.number(
            StepOp.GREATEST, self, -self, low=0, high=max(-self.low, self.high)
        )


def _bounds(number: Any) -> tuple[int, int]:
    return (number.low, number.high) if type(number) is Integer else (number, number)


def _simplest(number: Any) -> Any:
    """The simplest form of a number."""
    low, high = _bounds(number)
    if low == high:
        return int(low)
    return (
        _simplest(number.operands[0]) if number.op is StepOp.COPY and not number.guarded else number
    )


def _fold(op: StepOp, a: Any, b: Any) -> Any:
    """The answer if the operands' ranges show it, and otherwise the pair of its bounds."""
    meaning = _MEANINGS[op]
    if type(a) is type(b) is int:
        return meaning(a, b)
    (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
    if a is b and op is StepOp.SUBTRACT:
        return 0
    if op in _CHOICES and (a is b or a_high <= b_low or b_high <= a_low):
        return a if (a_high <= b_low) == (op is StepOp.LEAST) else b
    if b_low == b_high == _NEUTRAL.get(op):
        return a
    if a_low == a_high == _NEUTRAL.get(op) and op in (StepOp.ADD, StepOp.MULTIPLY):
        return b
    corners = [0, b_high - 1]
    if op is not StepOp.REMAINDER:
        corners = sorted(map(meaning, (a_low, a_low, a_high, a_high), (b_low, b_high) * 2))
    return corners[0] if corners[0] == corners[-1] else (corners[0], corners[-1])


def _compute(op: StepOp, a: Any, b: Any) -> Any:
    """A step of arithmetic. Its divisor is guarded to be positive."""
    if not (isinstance(a, (int, Integer)) and isinstance(b, (int, Integer))):
        return NotImplemented
    if op in (StepOp.DIVIDE, StepOp.REMAINDER) and b <= 0:
        return _MEANINGS[op](int(a), int(b))
    a, b = _simplest(a), _simplest(b)
    if type(found := _fold(op, a, b)) is not tuple:
        return found
    trace = (a if type(a) is Integer else b).trace
    return trace.number(op, a, b, low=found[0], high=found[1])


def least(*numbers: int) -> int:
    """`min`, but as a step: which of them it is, is no guard."""
    return (
        reduce(partial(_compute, StepOp.LEAST), numbers) if _has_symbol(numbers) else min(numbers)
    )


def greatest(*numbers: int) -> int:
    """`max`, but as a step: which of them it is, is no guard."""
    return (
        reduce(partial(_compute, StepOp.GREATEST), numbers)
        if _has_symbol(numbers)
        else max(numbers)
    )


def _has_symbol(numbers: tuple[Any, ...]) -> bool:
    return Integer in map(type, numbers)


def exact_type(value: Any) -> Any:
    """`type(value)`, for an object or its symbol."""
    return value.exact_type() if isinstance(value, Symbol) else type(value)


def attribute(value: Any, name: str) -> Any:
    """`getattr(value, name)`, for an object or its symbol."""
    return value.attribute(name) if isinstance(value, Symbol) else getattr(value, name)


def items(value: Any) -> Any:
    """The items of a sequence or of its symbol."""
    return value.items() if isinstance(value, Symbol) else value


def fixed(value: Any) -> Any:
    """`value`, or the object that its symbol must then be in every call."""
    return value.fixed() if isinstance(value, Symbol) else value


def example(value: Any) -> Any:
    """What `value` is in this call."""
    return value.example if isinstance(value, Symbol) else value


def apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`. If any of them is a symbol, it is a step that every call repeats."""
    for argument in arguments:
        if isinstance(argument, Symbol):
            return argument.trace.call(function, *arguments)
    return function(*arguments)


def is_same(first: Any, second: Any) -> bool:
    """`first is second`, for objects or their symbols."""
    return bool(apply(operator.is_, first, second))
