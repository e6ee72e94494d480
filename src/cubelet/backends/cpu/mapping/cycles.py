"""Estimate the cycles that a plane takes for a kernel's body, at each width.

The figures are those of a recent x86 core. They need only rank the widths, and measurement corrects
them where they do not: see `selection.py`.
"""

from __future__ import annotations

import math

from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.backends.cpu.mapping.bodies import (
    DIVISIONS,
    AxisLanes,
    BodySummaries,
    BodySummary,
    leaves_early,
    partial_sums,
)
from cubelet.backends.cpu.passes.example import ExampleValues, length
from cubelet.backends.cpu.passes.tiles import is_scattered
from cubelet.errors import Location
from cubelet.ir import (
    ATOMICS,
    WRITES,
    Access,
    Block,
    Const,
    If,
    Inst,
    Loop,
    Op,
    Program,
    Scope,
    Space,
    Statement,
    blocks_of,
    exits_of,
    results_of,
)
from cubelet.passes.ranges import Ranges
from cubelet.passes.selects import CHEAP

_UNKNOWN_TRIPS, _MOST_CYCLES = 12, 1e30
_SCALAR_INTEGER, _SCALAR_FLOAT = 0.2, 0.35
_MISPREDICTION = 14
_RAGGED_ITERATION = 20
"""Where lanes may leave a loop, its iterations overlap little, however few the lanes are."""
_CACHE_LINE_BITS = 512
_MOST_STREAMS = 14
"""This many long rows can be fetched ahead at once, and stay in the first-level cache."""

_GATHER = "each lane reads or writes at a place of its own"
_ROW_WALK = "each lane walks a row of its own, which moves in transposed tiles"
_RAGGED = "units leave this loop at different times, so some lanes idle"
_RECURRENCE = "each iteration waits for the last, and more lanes hide that"
_SPILLS = "at 32 lanes this loop's values outnumber the registers"
_LOOP_VECTORISED = "with one lane, this loop itself runs in SIMD"


def _truncates(statement: Statement) -> bool:
    """Whether it converts a float to an integer."""
    is_cast = isinstance(statement, Inst) and statement.op is Op.CAST
    return is_cast and statement.args[0].type.is_float and results_of(statement)[0].type.is_integer


class CycleModel:
    def __init__(
        self,
        program: Program,
        ranges: Ranges,
        features: CpuFeatures,
        example: ExampleValues,
        axis: int | None,
    ) -> None:
        self.program, self.features, self.example = program, features, example
        self.notes: dict[tuple[Location | None, str], None] = {}
        """The facts that influence the choice, each with its source line."""
        self.locks = 0.0
        """How many locked instructions the plane that was last estimated would run."""
        self.statement_count = sum(1 for _ in program.statements())
        self.spelt_out: set[Access] = set()
        """The gathers and scatters that the processor lacks, which take code for each lane."""
        self._lanes = AxisLanes(program, ranges, axis)
        self.has_borders = self._lanes.has_borders
        truncates = any(map(_truncates, program.statements()))
        self.suits_whole_rows = not (self.has_borders or truncates)
        """Only a loop over planes can treat a row's ends apart, or guess that floats are small."""
        self._bodies = BodySummaries(program, ranges, self._lanes, example)
        floats = (v for s in program.statements() for v in s.args if v.type.is_float)
        self.widest_float = max((value.type.bits for value in floats), default=32)
        self._has_other_axes = program.forall is not None and len(program.forall.shape) > 1
        self._places = {self._place(s) for s in program.statements() if isinstance(s, Access)}
        self._width, self._is_edge, self._shares_lines = 1, False, False

    def of_plane(self, width: int, is_edge: bool, shares_lines: bool) -> float:
        """`is_edge` is for a partly filled plane. `shares_lines` is for false sharing."""
        self._width, self._is_edge, self._shares_lines = width, is_edge, shares_lines
        self.locks, body = 0, self._bodies[None]
        return self._block(self.program.root.body, body, 1) * self._spill_factor(None) + body.stalls

    def _block(self, block: Block, body: BodySummary, repeats: float) -> float:
        total = 0.0
        for statement in block:
            match statement:
                case Inst(results=[result]) if body.invariants and body.invariants.is_invariant(
                    result
                ):
                    pass
                case Inst() if statement.args:
                    total += self._inst(statement)
                case Access() if statement.op in ATOMICS:
                    total += self._atomic(statement, repeats)
                case Access() if statement.op is not Op.CHECK:
                    total += self._access(statement, body)
                case If():
                    total += self._branch(statement, body, repeats)
                case Loop():
                    total += min(self._loop(statement, repeats), _MOST_CYCLES)
                case Scope():
                    total += self._block(statement.body, body, repeats)
        return total

    def _registers(self, bits: int) -> int:
        return -(-self._width * bits // self.features.vector_bits)

    def _vector_cycles(self, bits: int) -> float:
        """The cycles of one plain operation. Wide registers have fewer ports, or take two turns."""
        used = min(self._width * bits, self.features.vector_bits)
        return self._registers(bits) * (0.75 if used > 256 else 0.45)

    def _inst(self, inst: Inst) -> float:
        op, values = inst.op, [*inst.results, *inst.args]
        varies = any(self._lanes.of(value).is_varying for value in inst.results or inst.args)
        is_vector, bits = varies and self._width > 1, max(map(self._bodies.bits, values))
        if not any(value.type.is_float for value in values):
            if op in DIVISIONS and not isinstance(inst.args[1], Const):
                return self._width * 1.2 + 6 if is_vector else 5
            each = self._vector_cycles(bits) if is_vector else _SCALAR_INTEGER
            return each * (4 if op in DIVISIONS else 1)
        if op in (Op.DIV, Op.SQRT):
            turns = max(self._width * bits // 256 if is_vector else 0, 1)
            return turns * (5.5 if bits == 64 else 3.5)
        if op is Op.RSQRT and self._width == 1:
            return 8
        count = 1 if op in CHEAP else 24 + bits // 4
        if op is Op.RSQRT or _truncates(inst):
            count = 4
        return count * (self._vector_cycles(bits) if is_vector else _SCALAR_FLOAT)

    def _atomic(self, access: Access, repeats: float) -> float:
        """The cycles of an atomic as a plain update. `locks` counts the locked instructions."""
        shape, width, dtype = self._lanes.of(access.offset), self._width, access.buffer.type
        if access.buffer.space is Space.GLOBAL:
            self.locks += repeats * (1 if shape.is_uniform else width)
        if width == 1:
            return 1.2
        if shape.is_uniform or shape.pattern == self._lanes.iota:
            return 4 + 3 * self._vector_cycles(dtype.bits)
        return width * (6.5 if dtype.is_float else 3.5)

    def _access(self, access: Access, body: BodySummary) -> float:
        shape, is_write = self._lanes.of(access.offset), access.op in WRITES
        bits, space = 8 * access.buffer.type.itemsize, access.buffer.space
        if self._width == 1 or (shape.is_uniform and space is not Space.LOCAL):
            cycles = (0.6 if is_write else 0.4) * access.width + 0.3 * shape.is_varying
            if shape.scaled and body is self._bodies[None] and self._has_other_axes:
                cycles += 3  # Each unit takes another cache line.
        elif not is_scattered(self._lanes, access):
            cycles = self._windows(access, bits, abs(shape.pattern[1]) if shape.pattern else 1)
        elif access in body.walks and not self._is_edge:
            self.notes[access.location, _ROW_WALK] = None
            cycles = self._width * max(bits, 32) / 128 * (1.3 if is_write else 0.9)
            cycles *= max(1, self._width * body.streams / _MOST_STREAMS)
            cycles += body.leftover * self._gather(access, bits)
        else:
            self.notes[access.location, _GATHER] = None
            cycles = self._gather(access, bits)
            is_native = access not in self.spelt_out and not self._has_neighbour(access)
            if is_native and body.steps and access in self._lanes.divergent:
                cycles *= 2  # It waits for its mask, where scalar code would run ahead.
        is_consecutive = space is Space.GLOBAL and shape.pattern == self._lanes.iota
        if is_consecutive and body.steps.get(access, 0) not in (0, 1, -1):
            # A loop that goes down the columns uses only a part of each cache line.
            cycles = max(cycles, 2.5 if self._width * bits < _CACHE_LINE_BITS else 0)
            cycles += 15 * (is_write and self._shares_lines)
        return cycles

    def _windows(self, access: Access, bits: int, stride: int) -> float:
        is_write, merges = access.op in WRITES, self._has_neighbour(access)
        if not (has_mask_registers := self.features.has_mask_registers):
            if self._is_edge and bits < 32 and is_write:
                return 2 * self._width
            if is_write and stride > 1 and not merges:
                return 1.5 * self._width
        shuffles = 1 if stride <= 1 else 3 if merges else stride + 1
        cycles = shuffles * access.width * self._vector_cycles(bits) * (1.5 if is_write else 1)
        is_masked = self._is_edge or access in self._lanes.divergent
        if is_masked and access.buffer.space is Space.GLOBAL and not has_mask_registers:
            return 2.5 * cycles + is_write * (4 + 0.3 * self._width)
        return cycles

    def _gather(self, access: Access, bits: int) -> float:
        is_write = access.op in WRITES
        each = 0.55 if access.width > 1 or self._has_neighbour(access) else 1.1
        each *= 1.3 if bits == 64 else 1
        is_native = self.features.has_mask_registers if is_write else self.features.has_gather
        if not (is_native and bits >= 32):
            self.spelt_out.add(access)
        cycles = 3 + self._width * access.width * each * (1.8 if is_write else 1)
        return cycles * (1.3 if access in self.spelt_out else 1)

    def _place(self, access: Access, step: int = 0) -> object:
        base, displacement = self._bodies.addresses.of(access.offset)
        return access.op, access.buffer, base, displacement + step

    def _has_neighbour(self, access: Access) -> bool:
        """Whether it can be merged with an access of the next element."""
        return any(self._place(access, step) in self._places for step in (-1, 1))

    def _branch(self, branch: If, body: BodySummary, repeats: float) -> float:
        known = self.example.of(branch.condition)
        if known is not None:
            return self._block(branch.then if known else branch.orelse, body, repeats)
        is_uniform = self._lanes.is_uniform(branch.condition)
        share = 0.5 if is_uniform or self._width == 1 else 0.85
        work = share * sum(self._block(side, body, repeats / 2) for side in blocks_of(branch))
        return work + (0.5 if is_uniform or exits_of([branch]) else _MISPREDICTION / 3)

    def _loop(self, loop: Loop, repeats: float) -> float:
        body, counts, width = self._bodies[loop], self.example.counts(loop), self._width
        trips: float = _UNKNOWN_TRIPS if counts is None else length(counts)
        overhead, is_ragged = 2.0, bool(self._lanes.escapes.get(loop))
        if is_ragged and (counts is None or leaves_early(loop)):
            self.notes[loop.location, _RAGGED] = None
            idle = self._unevenness(loop, body) * math.log2(width)
            overhead += _MISPREDICTION * (0.5 + idle)
            trips *= 1 + idle
        work = self._block(
            loop.body, body, min(repeats * trips, _MOST_CYCLES)
        ) * self._spill_factor(loop)
        work += 0.5 + body.stalls + _RAGGED_ITERATION * (is_ragged and width > 1)
        if width == 1 and body.simd_bits and trips * partial_sums(loop) >= 16:
            self.notes[loop.location, _LOOP_VECTORISED] = None
            lanes = min(self.features.vector_bits, 256) // body.simd_bits
            if any(access.op in WRITES for access in body.steps):
                return trips * work / lanes + 12
            # It tests no arrays for overlap, and runs four vectors at a time. The rest is slower.
            rest = 0.3 * work * (trips % (4 * lanes))
            return trips * max(work - 0.8, work / 2) / lanes + 8 + rest
        # The processor overlaps short loops with what follows them.
        chain = body.recurrence * min(max(trips * work / 100, 0.35), 1)
        if chain > work:
            self.notes[loop.location, _RECURRENCE] = None
        return trips * max(work, chain) + overhead

    def _unevenness(self, loop: Loop, body: BodySummary) -> float:
        """How much longer a ragged loop runs each time that the lanes are doubled."""
        own = [self._lanes.of(arg).is_varying for arg in loop.args]
        if loop.span and own[0]:
            return 0.4  # Ranges between loaded offsets may have any length.
        if loop.span:
            return 0.12 if own[1] else 0.06  # A table's rows are only so long.
        places = (is_own and v.type.is_integer for is_own, v in zip(own, loop.args, strict=True))
        # Neighbours mostly agree on when to stop, unless each starts at a place of its own.
        return 0.3 if body.gathers and any(places) else 0.06

    def _spill_factor(self, loop: Loop | None) -> float:
        """How much slower a body runs for keeping values on the stack."""
        body = self._bodies[loop]
        needed = max(body.live, self._registers(body.live_bits), 1) if self._width > 1 else 1
        spilled = max(0, 1 - (self.features.registers - 2) / needed)
        if spilled > 0.3 and loop:
            self.notes[loop.location, _SPILLS] = None
        return 1 + (0.7 if loop else 0.3) * spilled
