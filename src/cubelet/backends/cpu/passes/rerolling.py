"""Roll a long run of statements that repeats itself back into a loop.

LLVM's time grows faster than a function's length, and a processor gains nothing from hundreds of
unrolled accesses. Constants that differ between repeats are computed from the counter, or read
from a table. It runs after `run_early_passes`, and so changes no rounding.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from cubelet.dtypes import i64
from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Builder,
    Const,
    Construct,
    Inst,
    Jump,
    Label,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    Value,
    bits_of,
    blocks_of,
    exits_of,
    labels_of,
    results_of,
    walk,
)
from cubelet.ir.rewrite import Copier, substitute

_FEWEST_ACCESSES, _FEWEST_REPEATS = 64, 6
_FURTHEST_BACK = 3
"""A repeat may use the values of so many before it."""
_PERIODS_TRIED = 16
_LARGEST_IN_REGISTERS = 64
SITE_SHIFT = Buffer("site shift", i64, Space.SHARED, 1)
"""If a program has it, a fault's site is so many past the one that its statement names."""


def reroll(program: Program) -> Program:
    if sum(isinstance(s, Access) for s in program.statements()) >= _FEWEST_ACCESSES:
        _Reroller(program).block(program.root.body)
        if SITE_SHIFT in program.buffers:
            b = Builder(program, [])
            _shift_sites(b, b.index(0))
            program.root.body[:0] = b.block
    return program


def _shift_sites(b: Builder, shift: Value) -> None:
    b.access(Op.STORE, SITE_SHIFT, b.index(0), operands=[shift])


def _sites(repeat: Block) -> list[int]:
    return [s.site for s in walk(repeat) if isinstance(s, Inst | Access) and s.site >= 0]


def _defined(statement: Statement) -> list[Value | Label]:
    if not isinstance(statement, Construct):
        return list(results_of(statement))
    labels = labels_of(statement)
    counter = [statement.counter] if isinstance(statement, Loop) and statement.counter else []
    return [*labels, *counter, *(value for label in labels for value in label.values)]


def _used(statement: Statement) -> list[Value | Label]:
    return [*statement.args, *([statement.label] if isinstance(statement, Jump) else [])]


@dataclass
class _Run:
    """Consecutive repeats. The first `_FURTHEST_BACK` only give values to the others."""

    repeats: list[Block]
    defined: list[list[Value | Label]]
    places: dict[Value | Label, tuple[int, int]]
    """The repeat that defines each, and its place there."""

    def add(self, repeat: Block) -> None:
        own = [item for statement in walk(repeat) for item in _defined(statement)]
        self.places.update((item, (len(self.repeats), k)) for k, item in enumerate(own))
        self.repeats.append(repeat)
        self.defined.append(own)

    def uses(self, number: int) -> Iterator[Hashable]:
        """Equal for two repeats that use their operands, and number their sites, alike."""
        sites = _sites(self.repeats[number])
        yield from (site - sites[0] for site in sites)
        for item in (item for statement in walk(self.repeats[number]) for item in _used(statement)):
            if item in self.places:
                repeat, place = self.places[item]
                yield (number - repeat, place) if number - repeat <= _FURTHEST_BACK else item
            else:
                yield item.type if isinstance(item, Const) else item


class _Reroller:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.kinds: dict[Hashable, int] = {}
        self.accesses: dict[int, int] = {}
        """How many a statement of each kind holds."""

    def kind(self, statement: Statement) -> int:
        """Equal for statements that differ only in their operands. -1 for one that must stay."""
        parts: list[Hashable] = []
        for inner in walk([statement]):
            parts += [
                type(inner).__name__,
                len(inner.args),
                *(len(block) for block in blocks_of(inner)),
            ]
            parts += [value.type for value in _defined(inner) if isinstance(value, Value)]
            if isinstance(inner, Inst | Access):
                if inner.op.collective or inner.op is Op.PRINT:
                    return -1
                parts += [inner.op, inner.site >= 0]
            if isinstance(inner, Inst):
                parts.append(inner.relaxed)
            elif isinstance(inner, Access):
                buffer = inner.buffer
                if buffer.space is Space.LOCAL and buffer.length <= _LARGEST_IN_REGISTERS:
                    return -1
                parts += [buffer, inner.rank]
        kind = self.kinds.setdefault(tuple(parts), len(self.kinds))
        self.accesses[kind] = sum(isinstance(s, Access) for s in walk([statement]))
        return kind

    def block(self, block: Block) -> None:
        if sum(isinstance(s, Access) for s in walk(block)) < _FEWEST_ACCESSES:
            return
        kinds = [*map(self.kind, block[:-1]), -1]
        out: Block = []
        at = 0
        while at < len(block):
            run, skipped = self.find(block, kinds, at)
            size = sum(map(len, run.repeats)) if run else skipped
            made = run and self.roll(run, block[at + size :])
            if not made:
                made = block[at : at + size]
                for inner in (inner for statement in made for inner in blocks_of(statement)):
                    self.block(inner)
            out += made
            at += size
        block[:] = out

    def find(self, block: Block, kinds: list[int], at: int) -> tuple[_Run | None, int]:
        """A run that starts here, or else how far on to look next."""
        following, least = at, 1
        for attempt in range(_PERIODS_TRIED if isinstance(block[at], Access) else 0):
            try:
                following = kinds.index(kinds[at], following + 1)
            except ValueError:
                break
            period, run = following - at, _Run([], [], {})
            least = least if attempt else period
            if -1 in kinds[at:following]:
                break
            accesses = sum(self.accesses[kind] for kind in kinds[at:following])
            fewest = max(_FEWEST_REPEATS, -(-_FEWEST_ACCESSES // accesses))
            # Comparing kinds is far cheaper than comparing operands, so it comes first.
            if kinds[at : at + period * fewest] != kinds[at:following] * fewest:
                continue
            if exits_of(block[at:following]):
                break
            pattern: list[Hashable] = []
            for start in range(at, len(block), period):
                if kinds[start : start + period] != kinds[at:following]:
                    break
                run.add(block[start : start + period])
                if len(run.repeats) > _FURTHEST_BACK:
                    uses = list(run.uses(len(run.repeats) - 1))
                    if uses != (pattern := pattern or uses):
                        for item in run.defined.pop():
                            del run.places[item]
                        run.repeats.pop()
                        break
            if len(run.repeats) >= fewest:
                return run, 0
        return None, min(least, _PERIODS_TRIED)

    def roll(self, run: _Run, rest: Block) -> Block | None:
        """None if `rest` needs a value that the loop would have lost."""
        first, count = _FURTHEST_BACK, len(run.repeats)
        later = {arg for statement in walk(rest) for arg in statement.args if arg in run.places}
        later = {value for value in later if run.places[value][0] >= first}
        wanted = {(count - run.places[value][0], run.places[value][1]) for value in later}
        if any(back > _FURTHEST_BACK for back, _ in wanted):
            return None
        wanted |= {use for use in run.uses(first) if isinstance(use, tuple) and use[0]}
        carried = sorted({(k, place) for back, place in wanted for k in range(1, back + 1)})

        def value_at(repeat: int, place: int) -> Value:
            value = run.defined[repeat][place]
            assert isinstance(value, Value)
            return value

        b = Builder(self.program, [s for repeat in run.repeats[:first] for s in repeat])
        b.location = run.repeats[first][0].location
        inits = [value_at(first - back, place) for back, place in carried]
        loop = b.loop(inits, [b.index(0), b.index(count - first), b.index(1)])
        assert loop.counter is not None
        copier = Copier(dict(zip(inits, loop.head.values, strict=True)))
        body = copier.block(run.repeats[first])
        with b.inside(loop.body):
            for copy, *olds in zip(walk(body), *map(walk, run.repeats[first:]), strict=True):
                for k, arg in enumerate(copy.args):
                    if isinstance(arg, Const):
                        copy.args[k] = self.constant(b, loop.counter, [old.args[k] for old in olds])
            if sites := [own[0] for repeat in run.repeats[first:] if (own := _sites(repeat))]:
                shifts: list[Value] = [b.index(site - sites[0]) for site in sites]
                _shift_sites(b, self.constant(b, loop.counter, shifts))
            loop.body += body
            b.jump(loop.head, [copier.values[value_at(first + 1 - back, k)] for back, k in carried])
        if sites:
            _shift_sites(b, b.index(0))
            self.program.buffers += {SITE_SHIFT}.difference(self.program.buffers)
        lasts = (value_at(count - back, place) for back, place in carried)
        substitute(rest, dict(zip(lasts, loop.end.values, strict=True)))
        return b.block

    def constant(self, b: Builder, counter: Value, column: list[Value]) -> Value:
        constants = [value for value in column if isinstance(value, Const)]
        first, numbers = constants[0], [constant.value for constant in constants]
        if len(set(map(bits_of, constants))) == 1:
            return first
        if first.type is counter.type:
            step = numbers[1] - numbers[0]
            if numbers == [numbers[0] + k * step for k in range(len(numbers))]:
                return b.op(Op.ADD, b.op(Op.MUL, counter, b.index(step)), first)
        table = Buffer("constants", first.type, Space.CONSTANT, len(numbers), tuple(numbers))
        self.program.buffers.append(table)
        return b.access(Op.LOAD, table, counter)[0]
