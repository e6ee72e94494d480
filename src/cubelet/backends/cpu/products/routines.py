"""Write a kernel's helper functions in LLVM, with Python's operators for their index arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cubelet.backends.cpu.codegen.plane import element_of
from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue, constant
from cubelet.dtypes import DType


@dataclass(frozen=True)
class Number:
    """An `i64` or an `i1` in a routine. Division is for numbers that are not negative."""

    routine: Routine
    operand: LlvmValue

    def _other(self, other: Number | int) -> LlvmValue:
        return other.operand if isinstance(other, Number) else self.operand.like(other)

    def _binary(self, op: str, other: Number | int) -> Number:
        return Number(self.routine, self.routine.binary(op, self.operand, self._other(other)))

    def _compare(self, test: str, other: Number | int) -> Number:
        return Number(self.routine, self.routine.compare(test, self.operand, self._other(other)))

    def __add__(self, other: Number | int) -> Number:
        return self._binary("add", other)

    def __sub__(self, other: Number | int) -> Number:
        return self._binary("sub", other)

    def __mul__(self, other: Number | int) -> Number:
        return self._binary("mul", other)

    def __floordiv__(self, other: Number | int) -> Number:
        return self._binary("udiv", other)

    def __mod__(self, other: Number | int) -> Number:
        return self._binary("urem", other)

    def __and__(self, other: Number | int) -> Number:
        return self._binary("and", other)

    def __or__(self, other: Number | int) -> Number:
        return self._binary("or", other)

    def __invert__(self) -> Number:
        return self._binary("xor", -1)

    def __abs__(self) -> Number:
        return self.greatest(self * -1)

    def __le__(self, other: Number | int) -> Number:
        return self._compare("sle", other)

    def __gt__(self, other: Number | int) -> Number:
        return self._compare("sgt", other)

    def __ge__(self, other: Number | int) -> Number:
        return self._compare("sge", other)

    def equals(self, other: Number | int) -> Number:
        return self._compare("eq", other)

    def least(self, other: Number | int) -> Number:
        return (self <= other).choose(self, other)

    def greatest(self, other: Number | int) -> Number:
        return (self >= other).choose(self, other)

    def choose(self, yes: Number | int, no: Number | int) -> Number:
        """One of two indices, by this condition."""
        sides = (self.routine.number(side).operand for side in (yes, no))
        return Number(self.routine, self.routine.select(self.operand, *sides))


@dataclass(frozen=True)
class MatrixView:
    """A matrix whose sizes are known elsewhere. The strides count elements."""

    start: LlvmValue
    dtype: DType
    down: Number
    across: Number

    @property
    def element(self) -> str:
        return element_of(self.dtype)

    @property
    def transposed(self) -> MatrixView:
        return replace(self, down=self.across, across=self.down)

    def skip(self, elements: Number | int) -> MatrixView:
        routine = self.down.routine
        offset = routine.number(elements).operand
        return replace(self, start=routine.address(self.start, self.element, offset))

    def at(self, row: Number | int, column: Number | int) -> MatrixView:
        """The part that starts at an element."""
        return self.skip(self.down * row + self.across * column)

    def unless(self, condition: Number, other: MatrixView) -> MatrixView:
        """`other` if the condition holds, and else this. Their types must be the same by then."""
        start = condition.routine.select(condition.operand, other.start, self.start)
        down = condition.choose(other.down, self.down)
        return MatrixView(start, other.dtype, down, condition.choose(other.across, self.across))


Argument = LlvmValue | Number | MatrixView


class Routine(Assembler):
    """A function that gives nothing, in the module of another assembler."""

    def __init__(self, module: Assembler, name: str) -> None:
        super().__init__()
        self.name = name
        self.globals, self._numbers = module.globals, module._numbers
        self._parameters: list[LlvmValue] = []

    def _parameter(self, element: str) -> LlvmValue:
        self._parameters.append(LlvmValue(element, 0, f"%p{len(self._parameters)}"))
        return self._parameters[-1]

    def pointer(self) -> LlvmValue:
        """The next parameter."""
        return self._parameter("ptr")

    def index(self) -> Number:
        """The next parameter."""
        return Number(self, self._parameter("i64"))

    def flag(self) -> Number:
        """The next parameter."""
        return Number(self, self._parameter("i1"))

    def view(self, dtype: DType) -> MatrixView:
        """The next three parameters."""
        return MatrixView(self.pointer(), dtype, self.index(), self.index())

    def number(self, value: Number | int) -> Number:
        if isinstance(value, Number):
            return value
        return Number(self, constant("i1" if isinstance(value, bool) else "i64", value))

    def prefetch(self, address: LlvmValue) -> None:
        self.call("llvm.prefetch.p0", None, address, *[constant("i32", n) for n in (0, 3, 1)])

    def close(self) -> None:
        self.emit("ret void")
        parameters = ", ".join(map(str, self._parameters))
        self.finish(f"internal void @{self.name}({parameters}) noinline nounwind #0")
        self.globals[self.name] = "\n".join(self.functions)

    def invoke(self, name: str, write: Callable[[Routine], None], *arguments: Argument) -> None:
        """Call the routine of this name. If the module has none yet, `write` gives its body."""
        if name not in self.globals:
            callee = Routine(self, name)
            write(callee)
            callee.close()
        operands: list[LlvmValue] = []
        for argument in arguments:
            if isinstance(argument, MatrixView):
                operands += [argument.start, argument.down.operand, argument.across.operand]
            else:
                operands.append(argument.operand if isinstance(argument, Number) else argument)
        self.emit(f"call void @{name}({', '.join(map(str, operands))})")

    @contextmanager
    def loop(
        self, stop: Number, step: Number | int = 1, start: Number | int = 0
    ) -> Iterator[Number]:
        """A loop over `range(start, stop, step)`, which LLVM leaves as it is."""
        cell, done = self.alloca("i64"), self.label("done")
        self.store(self.number(start).operand, cell)
        top = self.enter("loop")
        counter = Number(self, self.load(cell, "i64"))
        self.go_on_if((stop > counter).operand, done)
        yield counter
        self.store((counter + step).operand, cell)
        self.jump(top, unroll=False)
        self.start(done)

    @contextmanager
    def when(self, condition: Number, returns: bool = False) -> Iterator[None]:
        done = self.label("done")
        self.go_on_if(condition.operand, done)
        yield
        self.emit("ret void" if returns else f"br label %{done}")
        self.start(done)
