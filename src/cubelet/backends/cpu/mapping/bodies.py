"""What the cost model needs to know of a loop's body, or of the kernel's, whatever the width."""

from __future__ import annotations

from dataclasses import dataclass, field

from cubelet.backends.cpu.codegen.plane import lane_bits
from cubelet.backends.cpu.passes.example import ExampleValues, length
from cubelet.backends.cpu.passes.steps import axis_order
from cubelet.backends.cpu.passes.tiles import row_walks, tile_size
from cubelet.ir import (
    WRITES,
    Access,
    Builder,
    Const,
    Inst,
    Jump,
    Loop,
    Op,
    Program,
    Statement,
    Value,
    exits_of,
    results_of,
    walk,
)
from cubelet.passes.addresses import Addresses
from cubelet.passes.invariants import Invariants
from cubelet.passes.lanes import FLAT, VARYING, Lanes, LaneShape
from cubelet.passes.ranges import Ranges
from cubelet.passes.selects import CHEAP

DIVISIONS = (Op.DIV, Op.SQRT, Op.FLOOR_DIV, Op.MOD)
_SUMS = (Op.ADD, Op.SUB, Op.MUL_ADD)
_LONG_ROW_BYTES = 1024
_HIDDEN_LATENCY = 45
_STORE_FORWARDING_CYCLES = 8
"""The latency from a store to a load of the same element."""
_MOST_TRACED = 4
"""Following every carried value or store would take quadratic time, so a few stand for all."""


class AxisLanes(Lanes):
    """The lane analysis of a program that is not laid out, as its steady iterations will be."""

    def __init__(self, program: Program, ranges: Ranges, axis: int | None) -> None:
        self._axis = axis
        self.has_borders = False
        """Whether a position is clamped or wrapped, so that a row's outer planes gather."""
        self._period = 1
        """After how many lanes the channels repeat, if lanes follow a fixed last axis."""
        super().__init__(program, ranges)
        if self.width % self._period:  # Each plane then has another pattern.
            for offset in (s.offset for s in program.statements() if isinstance(s, Access)):
                pattern = self.of(offset).pattern
                if pattern and pattern != tuple(pattern[1] * lane for lane in self.iota):
                    self.shapes[offset] = VARYING

    def _given(self, program: Program) -> dict[Value, LaneShape]:
        if program.forall is None or self._axis is None:
            return dict.fromkeys(
                program.forall.values if program.forall else (), LaneShape(self.iota)
            )
        index, extent = program.forall.index, program.forall.shape[self._axis]
        is_last = self._axis == len(index) - 1
        position = LaneShape(self.iota) if is_last else LaneShape(FLAT, (self.iota,))
        given = {program.forall.position: position, index[self._axis]: LaneShape(self.iota)}
        *pixels, channel = axis_order(program, self._axis)[1]
        if pixels and isinstance(extent, Const) and extent.value:
            self._period = extent.value
            patterns = zip(*(divmod(lane, self._period) for lane in self.iota), strict=True)
            given.update(
                zip((index[pixels[0]], index[channel]), map(LaneShape, patterns), strict=True)
            )
        return given

    def _integer(self, inst: Inst, shapes: list[LaneShape]) -> LaneShape | None:
        found = super()._integer(inst, shapes)
        wraps = inst.op is Op.MOD and not isinstance(inst.args[1], Const)
        if found is None and (wraps or inst.op in (Op.MIN, Op.MAX)) and VARYING not in shapes:
            found = next((shape for shape in shapes if shape.is_affine), None)
            self.has_borders |= found is not None
        return found


@dataclass
class BodySummary:
    is_innermost: bool
    invariants: Invariants | None = None
    steps: dict[Access, int | None] = field(default_factory=dict)
    """How far each access moves in an iteration, if that is a constant."""
    walks: set[Access] = field(default_factory=set)
    """The accesses that can move in tiles."""
    leftover: float = 0
    """The share of the iterations that come after the last tile."""
    streams: int = 0
    """How many arrays those go through, if the rows are long."""
    recurrence: float = 0
    """The latency from one iteration's values to the next's."""
    stalls: float = 0
    """The part of its longest chain of operations that the processor cannot hide."""
    gathers: bool = False
    """Whether any access is at a place that depends on data."""
    live: int = 0
    live_bits: int = 0
    """The most values, and bits of one lane, that are in registers at once."""
    simd_bits: int = 0
    """If LLVM can vectorise the loop, the width of its elements."""


class BodySummaries(dict[Loop | None, BodySummary]):
    """The summary of each loop, made on demand. That of the kernel's own body is under `None`."""

    def __init__(
        self, program: Program, ranges: Ranges, lanes: Lanes, example: ExampleValues
    ) -> None:
        self.program, self.ranges, self.lanes, self.example = program, ranges, lanes, example
        self.addresses = Addresses(program)

    def __missing__(self, loop: Loop | None) -> BodySummary:
        statements = list(walk((loop or self.program.root).body))
        body = self[loop] = BodySummary(not any(isinstance(s, Loop) for s in statements))
        if body.is_innermost:
            # The next iterations of a short body overlap with it.
            body.stalls = max(0, _longest_chain(statements) - _HIDDEN_LATENCY) / 2
            body.live, body.live_bits = self._register_pressure(statements, loop)
        if loop is None:
            return body
        accesses = [s for s in statements if isinstance(s, Access) and s.op is not Op.CHECK]
        body.gathers = any(self.lanes.of(a.offset).is_varying for a in accesses)
        body.invariants = Invariants(loop, Builder(self.program, []))
        body.recurrence = max(
            _carried_chain(loop, statements),
            _STORE_FORWARDING_CYCLES * self._has_memory_recurrence(accesses),
        )
        if loop.counter is not None:
            body.steps = {a: body.invariants.step_of(a.offset, loop.counter) for a in accesses}
            body.simd_bits = self._simd_bits(loop, body)
        walks = row_walks(self.program, loop, self.lanes)
        if walks and (size := tile_size(loop, walks, self.example)) > 1:
            trips = length(self.example.counts(loop) or range(0))
            sizes = {access.buffer: trips * access.buffer.type.itemsize for access in walks}
            body.leftover = trips % size / max(trips, 1)
            body.walks, body.streams = set(walks), sum(n >= _LONG_ROW_BYTES for n in sizes.values())
        return body

    def bits(self, value: Value) -> int:
        return lane_bits(value.type, self.ranges.of(value))

    def _register_pressure(self, statements: list[Statement], loop: Loop | None) -> tuple[int, int]:
        """What comes from outside a loop is left out, since it is read from memory for free."""
        live: dict[Value, int] = {}
        inner = {value for statement in statements for value in results_of(statement)}
        inner.update(loop.head.values if loop else ())
        most = most_bits = bits = 0
        for statement in reversed(statements):
            for value in results_of(statement):
                bits -= live.pop(value, 0)
            for value in statement.args:
                is_vector = self.lanes.of(value).is_varying and not value.type.is_bool
                if is_vector and value in inner and value not in live:
                    live[value] = self.bits(value)
                    bits += live[value]
            most, most_bits = max(most, len(live)), max(most_bits, bits)
        return most, most_bits

    def _simd_bits(self, loop: Loop, body: BodySummary) -> int:
        if not body.is_innermost or leaves_early(loop) or body.recurrence > 6:
            return 0
        casts = (s for s in walk(loop.body) if isinstance(s, Inst) and s.op is Op.CAST)
        if any(cast.args[0] is loop.counter and cast.results[0].type.is_float for cast in casts):
            return 0  # AVX2 converts 64-bit integers one at a time.
        carried = [arg for arg in loop.body[-1].args if arg.type.is_float]
        floats = [arg.source for arg in carried]
        may_regroup = self.program.fastmath or partial_sums(loop) > 1
        if not all(may_regroup and inst and inst.op in _SUMS for inst in floats):
            return 0
        if any(step != 1 and (step != 0 or a.op in WRITES) for a, step in body.steps.items()):
            return 0
        sizes = [8 * access.buffer.type.itemsize for access in body.steps]
        return max([*sizes, *(arg.type.bits for arg in carried)], default=64)

    def _has_memory_recurrence(self, accesses: list[Access]) -> bool:
        """Whether an iteration seems to read what the last has stored."""
        for store in [access for access in accesses if access.op is Op.STORE][:_MOST_TRACED]:
            written = self.addresses.of(store.offset)
            reads = (self.addresses.of(a.offset) for a in accesses if a.buffer is store.buffer)
            if any(read.base == written.base and read < written for read in reads):
                return True
        return False


def leaves_early(loop: Loop) -> bool:
    return any(label is not loop.head for label in exits_of(loop.body))


def partial_sums(loop: Loop) -> int:
    """How many elements an iteration takes, if it carries a value for each, and otherwise 1."""
    step = loop.span[2].value if loop.span and isinstance(loop.span[2], Const) else 1
    return step if 8 <= step <= len(loop.inits) else 1


def _carried_chain(loop: Loop, statements: list[Statement]) -> float:
    longest = 0.0
    for slot, carried in enumerate(loop.head.values[:_MOST_TRACED]):
        ready = {carried: 0.0}
        for statement in statements:
            if isinstance(statement, Jump) and statement.label is loop.head:
                longest = max(longest, ready.get(statement.args[slot], 0))
            elif isinstance(statement, Jump):
                for value, arg in zip(statement.label.values, statement.args, strict=True):
                    if arg in ready:
                        ready[value] = max(ready.get(value, 0), ready[arg])
            elif isinstance(statement, (Inst, Access)) and ready.keys() & statement.args:
                _note_ready_cycle(statement, ready)
    return longest


def _longest_chain(statements: list[Statement]) -> float:
    ready: dict[Value, float] = {}
    for statement in statements:
        if isinstance(statement, (Inst, Access)):
            _note_ready_cycle(statement, ready)
    return max(ready.values(), default=0)


def _note_ready_cycle(statement: Inst | Access, ready: dict[Value, float]) -> None:
    """Note the cycle in which its results are ready."""
    start = max((ready.get(arg, 0) for arg in statement.args), default=0)
    ready.update(dict.fromkeys(statement.results, start + _latency(statement)))


def _latency(statement: Inst | Access) -> float:
    if isinstance(statement, Access):
        return 5
    if statement.op in DIVISIONS:
        return 14
    if statement.op in (Op.MUL, Op.MUL_HI):
        return 4
    if statement.op is Op.SELECT or not any(arg.type.is_float for arg in statement.args):
        return 1
    return 3.5 if statement.op in CHEAP else 50
