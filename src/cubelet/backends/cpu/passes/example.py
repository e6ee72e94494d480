"""What a program's integers come to in a typical launch: the one that asked for the compile.

It guides guesses, such as the length of a loop. A wrong guess costs only speed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from cubelet.ir import Const, Form, Loop, Op, Program, Value
from cubelet.passes.intervals import evaluate

_DEEPEST = 40


class ExampleValues:
    def __init__(self, program: Program, others: Mapping[Value, int] | None = None) -> None:
        """A counter or an index is taken half-way along its range."""
        given = zip(program.parameters, program.example, strict=False)
        self._known: dict[Value, int | None] = {
            parameter.value: int(number)
            for parameter, number in given
            if not parameter.value.type.is_float
        }
        self._known.update(others or {})
        self._loops = {s.counter: s for s in program.statements() if isinstance(s, Loop)}
        if program.forall:
            sizes = [self.of(extent) or 0 for extent in program.forall.shape]
            self._known.update(zip(program.forall.index, [n // 2 for n in sizes], strict=True))

    def forget(self, values: Iterable[Value]) -> None:
        self._known.update(dict.fromkeys(values))

    def of(self, value: Value, depth: int = _DEEPEST) -> int | None:
        """None if it depends on data."""
        if isinstance(value, Const):
            return None if value.type.is_float else int(value.value)
        if value not in self._known:
            number = self._compute(value, depth) if depth else None
            wraps = number is not None and value.type.is_integer
            self._known[value] = value.type.wrap(number or 0) if wraps else number
        return self._known[value]

    def counts(self, loop: Loop, depth: int = _DEEPEST) -> range | None:
        """The values that a loop's counter takes."""
        numbers = [n for arg in loop.span if (n := self.of(arg, depth)) is not None]
        return range(*numbers) if len(numbers) == 3 and numbers[2] else None

    def _compute(self, value: Value, depth: int) -> int | None:
        if value in self._loops:
            counts = self.counts(self._loops[value], depth - 1)
            return None if counts is None else counts.start + length(counts) // 2 * counts.step
        inst = value.source
        if inst is None or not inst.op.pure or value.type.is_float:
            return None
        if inst.op.form is Form.POSITION:
            return 0 if "POS" in inst.op.name else None
        args = [n for arg in inst.args if (n := self.of(arg, depth - 1)) is not None]
        if len(args) < len(inst.args):
            return None
        if inst.op is Op.SELECT:
            return args[1] if args[0] else args[2]
        if inst.op in _EXACT and (args[-1] > 0 or inst.op not in (Op.MOD, Op.REM)):
            return _EXACT[inst.op](*args)
        found = evaluate(inst.op, inst.args[0].type, [(n, n) for n in args])
        return found[0] if found and found[0] == found[1] else None


_EXACT: dict[Op, Callable[..., int]] = {
    Op.CAST: int,
    Op.MOD: int.__mod__,
    Op.REM: int.__mod__,
    Op.AND: int.__and__,
    Op.OR: int.__or__,
}


def length(counts: range) -> int:
    """As `len`, which refuses one past the largest `isize`."""
    return max(0, -((counts.start - counts.stop) // counts.step))
