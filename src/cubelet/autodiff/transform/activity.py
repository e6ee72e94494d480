"""Find the *active* values and arrays: those that carry a gradient from an input to an output.

Arrays that overlap count as one, and an array is active as a whole and throughout the kernel. What
would lose a gradient on the way is refused here.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from cubelet.autodiff.transform.partials import STEPS
from cubelet.errors import GradientError, Location
from cubelet.ir import (
    WRITES,
    Access,
    Buffer,
    Inst,
    Jump,
    Loop,
    Op,
    Product,
    Program,
    Space,
    Statement,
    Value,
)
from cubelet.ir.marks import CustomGradient, Refusal

Carrier = Value | Buffer
_STOP = "Pass the value through cb.stop_gradient if it is meant to be a constant"


class Activity:
    def __init__(
        self, program: Program, inputs: Iterable[Buffer], overlaps: Iterable[tuple[Buffer, Buffer]]
    ) -> None:
        self._program = program
        self.aliases = {buffer: {buffer} for buffer in program.buffers}
        """For each array, itself and all that it overlaps, directly or through others."""
        for first, second in overlaps:
            together = self.aliases[first] | self.aliases[second]
            self.aliases.update(dict.fromkeys(together, together))
        edges = [edge for s in program.statements() for edge in self._edges(s)]
        edges += [(a, b) for a, others in self.aliases.items() for b in others]
        forward: defaultdict[Carrier, list[Carrier]] = defaultdict(list)
        backward: defaultdict[Carrier, list[Carrier]] = defaultdict(list)
        for source, target in edges:
            forward[source].append(target)
            backward[target].append(source)
        self._varied = _reached(inputs, forward)
        written = program.written()
        outputs = [buffer for buffer in program.arguments if buffer in written]
        self._active = self._varied & _reached(outputs, backward)
        self.changing = {alias for buffer in written for alias in self.aliases[buffer]}
        """The arrays that may not hold at the end what a load found in them."""
        for statement in program.statements():
            if reason := self._refusal(statement):
                raise GradientError(reason, statement.location, program.name)

    def __contains__(self, carrier: Carrier) -> bool:
        return carrier in self._active

    def any(self, carriers: Iterable[Carrier]) -> bool:
        return not self._active.isdisjoint(carriers)

    def outputs(self) -> dict[Buffer, Location | None]:
        """The arguments that are given active values, each with a line that does so."""
        found: dict[Buffer, Location | None] = {}
        for s in self._program.statements():
            if isinstance(s, Access) and self.any(s.operands):
                found.setdefault(s.buffer, s.location)
            elif isinstance(s, Product) and self.any(s.buffers[:2]) and s.buffers[2] in self:
                found.setdefault(s.buffers[2], s.location)
        return {buffer: line for buffer, line in found.items() if buffer.space is Space.GLOBAL}

    def _edges(self, s: Statement) -> Iterator[tuple[Carrier, Carrier]]:
        match s:
            case Product(buffers=(left, right, out)):
                yield from ((operand, out) for operand in (left, right) if out.type.is_float)
            case Inst(op=Op.MARK):
                if isinstance(rule := self._program.marks[s.site], CustomGradient):
                    arguments = [s.args[place] for place in rule.gradients]
                    yield from ((arg, result) for arg in arguments for result in s.results)
            case Inst(results=[result]) if result.type.is_float and s.op not in STEPS:
                yield from ((arg, result) for arg in s.args)
            case Access() if s.buffer.type.is_float:
                yield from ((s.buffer, result) for result in s.results)
                yield from ((operand, s.buffer) for operand in s.operands)
            case Jump():
                yield from zip(s.args, s.label.values, strict=True)
            case Loop():
                yield from zip(s.inits, s.head.values, strict=True)
                if s.counter is not None:
                    yield from zip(s.head.values, s.end.values, strict=True)

    def _refusal(self, s: Statement) -> str | None:
        varied = self._varied
        if isinstance(s, Access) and s.buffer in varied and s.op is not Op.CHECK:
            if s.op is Op.ATOMIC_CAS:
                return (
                    "A gradient cannot go through a compare-and-swap.\nUse +=, cb.atomic_add, "
                    f"cb.atomic_min or cb.atomic_max. {_STOP}."
                )
            is_used = s.op in WRITES or s.results
            if is_used and any(other.type is not s.buffer.type for other in self.aliases[s.buffer]):
                return (
                    f"{s.buffer.name} shares memory with an array of another type, and a gradient "
                    "cannot go from one to the other.\nPass a copy of one of them."
                )
        if not isinstance(s, Inst) or varied.isdisjoint(s.args):
            return None
        if s.op is Op.BITCAST:
            return f"A gradient cannot go through a bitcast.\n{_STOP}, or use @helper.defvjp."
        mark = self._program.marks[s.site] if s.op is Op.MARK else None
        if isinstance(mark, Refusal):
            return mark.reason
        if isinstance(mark, CustomGradient) and not varied.isdisjoint(s.args[: len(s.results)]):
            return (
                f"`{mark.name}` has its own rule, which gives cotangents to its numbers alone, but "
                "it also gets a value that carries a gradient from an array or a closure.\nRead "
                "that value first, and pass it as an argument."
            )
        return None


def _reached(starts: Iterable[Carrier], edges: Mapping[Carrier, list[Carrier]]) -> set[Carrier]:
    reached, pending = set[Carrier](), list(starts)
    while pending:
        carrier = pending.pop()
        if carrier not in reached:
            reached.add(carrier)
            pending += edges.get(carrier, ())
    return reached
