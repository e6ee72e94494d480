"""Estimate the cycles that a plane takes for a kernel's body, at each width.

The figures are those of a recent x86 core. They need only rank the widths, and measurement corrects
them where they do not: see `contest.py`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from cubelet.backends.cpu.abi import Features
from cubelet.backends.cpu.codegen.plane import lane_bits
from cubelet.backends.cpu.passes.example import Example, length
from cubelet.backends.cpu.passes.tiles import is_scattered, row_walks, tile_size
from cubelet.errors import Location
from cubelet.ir import (
    ATOMICS,
    WRITES,
    Access,
    Block,
    Builder,
    Const,
    If,
    Inst,
    Jump,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    Value,
    blocks_of,
    exits_of,
    results_of,
    walk,
)
from cubelet.passes.addresses import Addresses
from cubelet.passes.invariants import Invariants
from cubelet.passes.lanes import FLAT, VARYING, Lanes, Shape
from cubelet.passes.ranges import Ranges
from cubelet.passes.selects import CHEAP

_UNKNOWN_TRIPS = 12
_SCALAR_OPERATION = 0.35
_MISPREDICTION = 14
_THROUGH_MEMORY = 8
_CACHE_LINE = 64
_MOST_STREAMS, _LONG_ROW_BYTES = 16, 1024
"""So many long rows can be fetched ahead at once, and stay in the first-level cache."""
_SUMS = (Op.ADD, Op.SUB, Op.MUL_ADD)
_DIVIDER = (Op.DIV, Op.SQRT)
_INTEGER_DIVISIONS = (Op.FLOOR_DIV, Op.MOD)

GATHER = "each lane reads or writes at a place of its own"
ROW_WALK = "each lane walks a row of its own, which moves in transposed tiles"
RAGGED = "units leave this loop at different times, so some lanes idle"
RECURRENCE = "each iteration waits for the last, and more lanes hide that"
CROWDED = "at 32 lanes this loop's values outnumber the registers"
ALONG_THE_LOOP = "with one lane, this loop itself runs in SIMD"


class Strides(Lanes):
    """The lane analysis of a program that is not laid out, as its steady iterations will be."""

    def __init__(self, program: Program, ranges: Ranges, axis: int | None) -> None:
        self._axis = axis
        super().__init__(program, ranges)

    def _given(self, program: Program) -> dict[Value, Shape]:
        if program.forall is None or self._axis is None:
            return dict.fromkeys(program.forall.values if program.forall else (), Shape(self.iota))
        index = program.forall.index
        is_last = self._axis == len(index) - 1
        position = Shape(self.iota) if is_last else Shape(FLAT, (self.iota,))
        return {program.forall.position: position, index[self._axis]: Shape(self.iota)}

    def _integer(self, inst: Inst, shapes: list[Shape]) -> Shape | None:
        found = super()._integer(inst, shapes)
        clamps = inst.op in (Op.MIN, Op.MAX) or (
            inst.op is Op.MOD and not isinstance(inst.args[1], Const)
        )
        if found is None and clamps and VARYING not in shapes:
            return next((shape for shape in shapes if shape.is_affine), None)
        return found


@dataclass
class _Body:
    """What is known of a loop's body, or of the kernel's, whatever the width."""

    invariants: Invariants | None = None
    counter: Value | None = None
    walks: set[Access] = field(default_factory=set)
    streams: int = 0
    """How many arrays those go through, if the rows are long."""
    chain: float = 0
    """The latency from one iteration's values to the next's."""
    stalls: float = 0
    """The part of its longest chain of operations that the processor cannot hide."""
    live: int = 0
    live_bits: int = 0
    """The most values, and bits of one lane, that are in registers at once."""
    simd_bits: int = 0
    """If LLVM can vectorise the loop, the width of its elements."""
    is_innermost: bool = True


class Cycles:
    def __init__(
        self,
        program: Program,
        ranges: Ranges,
        features: Features,
        example: Example,
        axis: int | None,
    ) -> None:
        self.program, self.ranges, self.features, self.example = program, ranges, features, example
        self.lanes = Strides(program, ranges, axis)
        self.notes: dict[tuple[Location | None, str], None] = {}
        """What sways the choice, and where."""
        self._addresses = Addresses(program)
        self._places = {self._place(s) for s in program.statements() if isinstance(s, Access)}
        self._bodies: dict[Loop | None, _Body] = {}
        self._width, self._is_edge, self._shares_lines, self._atomics = 1, False, False, 0.0

    def of_plane(self, width: int, is_edge: bool = False, shares_lines: bool = False) -> float:
        """`is_edge` is for a plane that is not full. `shares_lines` says that threads do."""
        self._width, self._is_edge, self._shares_lines, self._atomics = (
            width,
            is_edge,
            shares_lines,
            0,
        )
        body = self._body(None)
        return (
            self._block(self.program.root.body, body, 1) * self._crowding(body, None) + body.stalls
        )

    @property
    def locks(self) -> float:
        """How many locked instructions the last plane would take."""
        return self._atomics

    def _block(self, block: Block, body: _Body, repeats: float) -> float:
        total = 0.0
        for statement in block:
            results = results_of(statement)
            if isinstance(statement, Inst):
                if not (results and body.invariants and body.invariants.holds(results[0])):
                    total += self._inst(statement)
            elif isinstance(statement, Access):
                total += self._access(statement, body, repeats)
            elif isinstance(statement, If):
                total += self._branch(statement, body, repeats)
            elif isinstance(statement, Loop):
                total += self._loop(statement, repeats)
            elif not isinstance(statement, Jump):
                total += self._block(statement.body, body, repeats)
        return total

    def _bits(self, value: Value) -> int:
        return lane_bits(value.type, self.ranges.of(value))

    def _registers(self, bits: int) -> int:
        return -(-self._width * bits // self.features.vector_bits)

    def _vectors(self, bits: int) -> float:
        """The cycles of one plain operation. Wide registers have fewer ports, or take two turns."""
        used = min(self._width * bits, self.features.vector_bits)
        return self._registers(bits) * (0.75 if used > 256 else 0.45)

    def _inst(self, inst: Inst) -> float:
        op, values = inst.op, [*inst.results, *inst.args]
        if not inst.args:
            return 0
        is_vector = self._width > 1 and any(
            self.lanes.of(v).is_varying for v in inst.results or inst.args
        )
        bits = max(map(self._bits, values))
        if op in _DIVIDER:
            return max(self._width * bits // 256 if is_vector else 0, 1) * (
                5.5 if bits == 64 else 3.5
            )
        if not any(value.type.is_float for value in values):
            if op in _INTEGER_DIVISIONS and not isinstance(inst.args[1], Const):
                return self._width * 2.5 + 6 if is_vector else 4
            return (4 if op in _INTEGER_DIVISIONS else 1) * (
                self._vectors(bits) if is_vector else 0.2
            )
        count = 1 if op in CHEAP else 4 if op is Op.RSQRT else 24 + bits // 4
        if op is Op.CAST and inst.results[0].type.is_integer:
            count = 4
        return count * (self._vectors(bits) if is_vector else _SCALAR_OPERATION)

    def _place(self, access: Access, step: int = 0) -> object:
        base, displacement = self._addresses.of(access.offset)
        return access.op, access.buffer, base, displacement + step

    def _access(self, access: Access, body: _Body, repeats: float) -> float:
        shape, width, bits = (
            self.lanes.of(access.offset),
            self._width,
            8 * access.buffer.type.itemsize,
        )
        is_write, is_global = access.op in WRITES, access.buffer.space is Space.GLOBAL
        if access.op is Op.CHECK:
            return 0
        if access.op in ATOMICS:
            together = shape.is_uniform and width > 1
            self._atomics += repeats * is_global * (1 if together else width)
            if together or (width > 1 and shape.pattern == self.lanes.iota):
                return 4 + 3 * self._vectors(bits)
            return 1.2 if width == 1 else (5 if access.buffer.type.is_float else 3.5) * width
        scalar = (0.6 if is_write else 0.4) * access.width + 0.3 * shape.is_varying
        if width == 1 or (shape.is_uniform and access.buffer.space is not Space.LOCAL):
            cycles = scalar
        elif not is_scattered(self.lanes, access):
            stride = 1 if shape.is_uniform or shape.pattern is None else abs(shape.pattern[1])
            merges = self._has_neighbour(access)
            shuffles = 1 if stride <= 1 else 3 if merges else stride + 1
            cycles = shuffles * access.width * self._vectors(bits) * (1.5 if is_write else 1)
            if is_write and stride > 1 and not (merges or self.features.has_mask_registers):
                cycles = 1.5 * width
            if self._is_edge and bits < 32 and not self.features.has_mask_registers:
                cycles = 2 * width
        elif access in body.walks and not self._is_edge:
            self.notes[access.location, ROW_WALK] = None
            cycles = width * max(bits, 32) / 128 * (1.3 if is_write else 0.9)
            cycles *= max(1, width * body.streams / _MOST_STREAMS)
        else:
            self.notes[access.location, GATHER] = None
            each = 0.55 if access.width > 1 or self._has_neighbour(access) else 1.1
            is_native = self.features.has_mask_registers if is_write else self.features.has_gather
            cycles = 3 + width * access.width * each * (1.8 if is_write else 1)
            cycles *= 1 if is_native and bits >= 32 else 1.3
        step = (
            body.counter
            and body.invariants
            and body.invariants.step_of(access.offset, body.counter)
        )
        if (
            is_global
            and shape.pattern == self.lanes.iota
            and body.counter
            and step not in (0, 1, -1)
        ):
            # A loop that goes down the columns uses only a part of each cache line.
            cycles = max(cycles, 2.5 if width * bits < 8 * _CACHE_LINE else 0)
            cycles += 15 * (is_write and self._shares_lines)
        return cycles

    def _has_neighbour(self, access: Access) -> bool:
        return any(self._place(access, step) in self._places for step in (-1, 1))

    def _branch(self, branch: If, body: _Body, repeats: float) -> float:
        known = self.example.of(branch.condition)
        if known is not None:
            return self._block(branch.then if known else branch.orelse, body, repeats)
        is_uniform = self.lanes.is_uniform(branch.condition)
        share = 0.5 if is_uniform or self._width == 1 else 0.85
        work = share * sum(self._block(side, body, repeats / 2) for side in blocks_of(branch))
        leaves = bool(exits_of([branch]))
        return work + (0.5 if is_uniform or leaves else _MISPREDICTION / 3)

    def _loop(self, loop: Loop, repeats: float) -> float:
        body, counts, width = self._body(loop), self.example.counts(loop), self._width
        trips: float = _UNKNOWN_TRIPS if counts is None else length(counts)
        overhead = 2.0
        if self.lanes.escapes.get(loop) and (
            counts is None or set(exits_of(loop.body)) - {loop.head}
        ):
            self.notes[loop.location, RAGGED] = None
            # Neighbours mostly agree on when to stop, and a table's rows are only so long. But
            # ranges between loaded offsets may have any length.
            start, stop = [self.lanes.of(arg).is_varying for arg in loop.span[:2]] or (False, False)
            spread = 0.4 if start else 0.12 if stop else 0.06
            overhead += _MISPREDICTION * (0.5 + spread * math.log2(width))
            trips *= 1 + spread * math.log2(width)
        work = self._block(loop.body, body, repeats * trips) * self._crowding(body, loop)
        work += 0.5 + body.stalls
        if width > 1 and self.lanes.escapes.get(loop):
            work += 3
        if width == 1 and body.simd_bits and trips * _partial_sums(loop) >= 16:
            self.notes[loop.location, ALONG_THE_LOOP] = None
            lanes = min(self.features.vector_bits, 256) / body.simd_bits
            return trips * work / lanes + 12
        # The processor overlaps short loops with what follows them.
        chain = body.chain * min(max(trips * work / 100, 0.35), 1)
        if chain > work:
            self.notes[loop.location, RECURRENCE] = None
        return trips * max(work, chain) + overhead

    def _crowding(self, body: _Body, loop: Loop | None) -> float:
        """How much slower the body runs for keeping values on the stack."""
        if self._width == 1 or not body.is_innermost:
            return 1
        needed = max(body.live, self._registers(body.live_bits))
        spilled = max(0, 1 - (self.features.registers - 2) / max(needed, 1))
        if spilled > 0.3 and loop:
            self.notes[loop.location, CROWDED] = None
        return 1 + (0.7 if loop else 0.25) * spilled

    def _body(self, loop: Loop | None) -> _Body:
        if loop not in self._bodies:
            block = (loop or self.program.root).body
            statements = list(walk(block))
            body = self._bodies[loop] = _Body()
            body.is_innermost = not any(isinstance(s, Loop) for s in statements)
            if loop is not None:
                body.invariants = Invariants(loop, Builder(self.program, []))
                body.counter, body.chain = loop.counter, self._chain(loop, statements)
                walks = row_walks(self.program, loop, self.lanes)
                body.walks = set(walks) if walks and tile_size(loop, walks) > 1 else set()
                trips = length(self.example.counts(loop) or range(0))
                arrays = {access.buffer for access in body.walks}
                body.streams = sum(trips * a.type.itemsize >= _LONG_ROW_BYTES for a in arrays)
                body.simd_bits = self._simd_bits(loop, body, statements)
            if body.is_innermost:
                # The next iterations of a short body overlap with it.
                body.stalls = max(0, _longest_chain(statements) - 30) / 7
                body.live, body.live_bits = self._pressure(statements, loop)
        return self._bodies[loop]

    def _chain(self, loop: Loop, statements: list[Statement]) -> float:
        longest = 0.0
        # Following each carried value apart would take quadratic time, so a few stand for all.
        for slot, carried in list(enumerate(loop.head.values))[:4]:
            depth = {carried: 0.0}
            for statement in statements:
                if isinstance(statement, Jump):
                    for value, arg in zip(statement.label.values, statement.args, strict=True):
                        if arg in depth and statement.label is not loop.head:
                            depth[value] = max(depth.get(value, 0), depth[arg])
                    if statement.label is loop.head:
                        longest = max(longest, depth.get(statement.args[slot], 0))
                elif isinstance(statement, (Inst, Access)) and depth.keys() & statement.args:
                    ready = max(depth.get(arg, 0) for arg in statement.args) + _latency(statement)
                    depth.update(dict.fromkeys(statement.results, ready))
        accesses = [s for s in statements if isinstance(s, Access) and s.op is not Op.CHECK]
        stores = [access for access in accesses if access.op is Op.STORE][:4]
        if any(self._reads_back(store, load) for store in stores for load in accesses):
            longest = max(longest, _THROUGH_MEMORY)
        return longest

    def _pressure(self, statements: list[Statement], loop: Loop | None) -> tuple[int, int]:
        live: dict[Value, int] = {}
        inner = {value for statement in statements for value in results_of(statement)}
        inner.update(loop.head.values if loop else ())
        most = most_bits = bits = 0
        # What comes from outside a loop stays for all of it, but can be read from memory for free.
        for statement in reversed(statements):
            for value in results_of(statement):
                bits -= live.pop(value, 0)
            for value in statement.args:
                is_vector = self.lanes.of(value).is_varying and not value.type.is_bool
                if is_vector and value in inner and value not in live:
                    live[value] = self._bits(value)
                    bits += live[value]
            most, most_bits = max(most, len(live)), max(most_bits, bits)
        return most, most_bits

    def _simd_bits(self, loop: Loop, body: _Body, statements: list[Statement]) -> int:
        assert body.invariants is not None
        if loop.counter is None or not body.is_innermost or set(exits_of(loop.body)) - {loop.head}:
            return 0
        floats = [arg.source for arg in loop.body[-1].args if arg.type.is_float]
        if floats and not (self.program.fastmath or _partial_sums(loop) > 1):
            return 0
        if body.chain > 6 or not all(inst and inst.op in _SUMS for inst in floats):
            return 0
        accesses = [s for s in statements if isinstance(s, Access) and s.op is not Op.CHECK]
        for access in accesses:
            step = body.invariants.step_of(access.offset, loop.counter)
            if step != 1 and (step != 0 or access.op in WRITES):
                return 0
        return max((8 * access.buffer.type.itemsize for access in accesses), default=64)

    def _reads_back(self, store: Access, load: Access) -> bool:
        written, read = self._addresses.of(store.offset), self._addresses.of(load.offset)
        return load.buffer is store.buffer and read.base == written.base and read < written


def _partial_sums(loop: Loop) -> int:
    """How many elements an iteration takes, if it carries a value for each, and otherwise 1."""
    step = loop.span[2].value if loop.span and isinstance(loop.span[2], Const) else 1
    return step if 8 <= step <= len(loop.inits) else 1


def _longest_chain(statements: list[Statement]) -> float:
    ready: dict[Value, float] = {}
    for statement in statements:
        if isinstance(statement, (Inst, Access)) and statement.results:
            start = max((ready.get(arg, 0) for arg in statement.args), default=0)
            ready.update(dict.fromkeys(statement.results, start + _latency(statement)))
    return max(ready.values(), default=0)


def _latency(statement: Inst | Access) -> float:
    if isinstance(statement, Access):
        return 5
    if statement.op in _DIVIDER or statement.op in _INTEGER_DIVISIONS:
        return 14
    if statement.op is Op.SELECT or not any(arg.type.is_float for arg in statement.args):
        return 1
    return 3.5 if statement.op in CHEAP else 50
