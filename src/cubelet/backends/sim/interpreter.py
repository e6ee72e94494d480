"""Run a program's statements for a batch of cubes, in lockstep under masks.

Both sides of a branch run, each for its own lanes. A jump parks its lanes and their values at the
label, and the construct that owns the label collects them once everything inside it has run.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cubelet.backends.sim.accesses import AccessExecution
from cubelet.backends.sim.arithmetic import CONVERSIONS, OPERATIONS
from cubelet.backends.sim.lanes import ActiveLanes, Batch, Column, Grid
from cubelet.backends.sim.ordering import Clock
from cubelet.backends.sim.planes import plane_operation
from cubelet.backends.sim.prepared import PreparedProgram
from cubelet.backends.sim.storage import Storage, batch_storage, launch_storage
from cubelet.backends.sim.undefined import Allocation
from cubelet.errors import SanitizerError
from cubelet.ir import Access, Block, Buffer, If, Inst, Jump, Label, Loop, Op, Scope, Space, Value
from cubelet.runtime.memory.views import BufferView


def _cube_pos(batch: Batch) -> Column:
    return batch.first_cube + batch.cube


_POSITIONS: dict[Op, Callable[[Batch, Grid], Any]] = {
    Op.UNIT_POS: lambda batch, grid: batch.unit,
    Op.CUBE_POS: lambda batch, grid: _cube_pos(batch),
    Op.CUBE_POS_X: lambda batch, grid: _cube_pos(batch) % grid.cube_count[0],
    Op.CUBE_POS_Y: lambda batch, grid: _cube_pos(batch) // grid.cube_count[0] % grid.cube_count[1],
    Op.CUBE_POS_Z: lambda batch, grid: _cube_pos(batch) // grid.cube_count[0] // grid.cube_count[1],
    Op.CUBE_COUNT: lambda batch, grid: [grid.cubes],
    Op.CUBE_COUNT_X: lambda batch, grid: [grid.cube_count[0]],
    Op.CUBE_COUNT_Y: lambda batch, grid: [grid.cube_count[1]],
    Op.CUBE_COUNT_Z: lambda batch, grid: [grid.cube_count[2]],
    Op.PLANE_DIM: lambda batch, grid: [grid.plane_dim],
    Op.PLANE_POS: lambda batch, grid: batch.unit // grid.plane_dim,
    Op.UNIT_POS_PLANE: lambda batch, grid: batch.unit % grid.plane_dim,
}


def run(
    prepared: PreparedProgram,
    grid: Grid,
    arrays: Sequence[BufferView],
    scalars: Sequence[bool | int | float],
    allocations: Mapping[int, Allocation],
) -> None:
    """Run a whole launch. The first fault or finding ends it."""
    with np.errstate(all="ignore"):
        storages = launch_storage(prepared, grid, arrays, allocations)
        inputs = dict(prepared.constants)
        for parameter, scalar in zip(prepared.program.parameters, scalars, strict=True):
            inputs[parameter.value] = np.array([scalar], parameter.value.type.dtype)
        step = prepared.cubes_per_batch(grid)
        for first in range(0, grid.cubes, step):
            batch = Batch(grid, first, min(step, grid.cubes - first))
            _Interpreter(prepared, batch, inputs, storages).block(
                [prepared.program.root], batch.everyone
            )


class _Interpreter:
    def __init__(
        self,
        prepared: PreparedProgram,
        batch: Batch,
        inputs: Mapping[Value, Column],
        storages: Mapping[Buffer, Storage],
    ) -> None:
        self.prepared = prepared
        self.batch = batch
        self.clock = Clock(batch, prepared.accesses)
        self.values = dict(inputs)
        self.storages = dict(storages)
        for buffer in prepared.program.buffers:
            if buffer.space in (Space.SHARED, Space.LOCAL):
                self.storages[buffer] = batch_storage(prepared, buffer, batch)
        self.parked: dict[Label, tuple[ActiveLanes, list[Column]]] = {}

    def block(self, block: Block, lanes: ActiveLanes) -> None:
        values, last_uses = self.values, self.prepared.last_uses
        for statement in block:
            args = [values[arg] for arg in statement.args]
            if isinstance(statement, Inst):
                self.define(statement.results, self.inst(statement, lanes, args))
            elif isinstance(statement, Access):
                execution = AccessExecution(self.prepared, self.clock, statement, lanes, args)
                self.define(statement.results, execution.perform(self.storages[statement.buffer]))
            elif isinstance(statement, Jump):
                self.jump(statement.label, lanes, args)
            else:
                self.construct(statement, lanes, args)
                remaining = self.collect(statement.end, lanes)
                if remaining is None:
                    return
                lanes = remaining
            for value in last_uses.get(statement, ()):
                del values[value]

    def define(self, values: Sequence[Value], columns: Sequence[Column]) -> None:
        self.values.update(zip(values, columns, strict=True))

    def jump(self, label: Label, lanes: ActiveLanes, args: list[Column]) -> None:
        if label in self.parked:
            earlier, others = self.parked[label]
            args = [
                arg if arg is other else np.where(lanes.mask, arg, other)
                for arg, other in zip(args, others, strict=True)
            ]
            lanes = ActiveLanes(lanes.mask | earlier.mask)
        self.parked[label] = lanes, args

    def collect(self, label: Label, entered: ActiveLanes) -> ActiveLanes | None:
        """The lanes that have jumped to `label`, whose values this defines."""
        if label not in self.parked:
            return None
        lanes, columns = self.parked.pop(label)
        self.define(label.values, columns)
        return entered if lanes.count == entered.count else lanes

    def construct(
        self, construct: If | Loop | Scope, lanes: ActiveLanes, args: list[Column]
    ) -> None:
        match construct:
            case If(then=then, orelse=orelse):
                for block, side in zip((then, orelse), lanes.split(args[0]), strict=True):
                    if side is not None:
                        self.block(block, side)
            case Scope(body=body):
                self.block(body, lanes)
            case Loop():
                self.loop(construct, lanes, args)

    def loop(self, loop: Loop, lanes: ActiveLanes, args: list[Column]) -> None:
        span = args[: len(loop.span)]
        self.jump(loop.head, lanes, args[len(span) :])
        trips = _trip_count(*span) if span else None
        for iteration in itertools.count():
            running = self.collect(loop.head, lanes)
            if running is not None and trips is not None and loop.counter is not None:
                counter = self.values[loop.counter] + span[2] if iteration else span[0]
                self.values[loop.counter] = counter
                running, done = running.split(trips > iteration)
                if done is not None:
                    self.jump(loop.end, done, [self.values[value] for value in loop.head.values])
            if running is None:
                return
            lanes = running
            self.block(loop.body, lanes)

    def inst(self, inst: Inst, lanes: ActiveLanes, args: list[Column]) -> list[Column]:
        op, batch = inst.op, self.batch
        if op in OPERATIONS:
            return [OPERATIONS[op](*args)]
        if op in CONVERSIONS:
            return [CONVERSIONS[op](args[0], inst.results[0].type)]
        if op in _POSITIONS:
            return [np.asarray(_POSITIONS[op](batch, batch.grid), inst.results[0].type.dtype)]
        if inst.results:
            return plane_operation(op, batch, lanes, args)
        self.effect(inst, lanes, args)
        return []

    def effect(self, inst: Inst, lanes: ActiveLanes, args: list[Column]) -> None:
        program = self.prepared.program
        match inst.op:
            case Op.SYNC_CUBE:
                self.check_barrier(inst, lanes)
                self.clock.sync_cube(lanes)
            case Op.SYNC_PLANE:
                self.clock.sync_plane(lanes)
            case Op.ASSERT:
                if not lanes.pack(args[0]).all():
                    raise program.sites[inst.site].error(program.name)
            case Op.PRINT:
                site = program.sites[inst.site]
                rows = ([arg[lane % arg.size] for arg in args] for lane in lanes.numbers)
                print("".join(map(site.format, rows)), end="")

    def check_barrier(self, barrier: Inst, lanes: ActiveLanes) -> None:
        """The compiler has proved this already. Checking again tests that proof."""
        batch = self.batch
        if lanes.count == batch.everyone.count:
            return
        reached = np.isin(batch.cube, batch.cube[lanes.numbers])
        missing = np.flatnonzero(reached & batch.everyone.mask & ~lanes.mask)
        if missing.size:
            unit = batch.grid.describe(batch.first_lane + int(missing[0]))
            message = f"{unit} does not reach this barrier, and others of its cube do"
            raise SanitizerError(message, barrier.location, self.prepared.program.name)


def _trip_count(start: Column, stop: Column, step: Column) -> Column:
    """The length of `range(start, stop, step)`, unsigned so that nothing overflows."""
    unsigned = f"u{start.itemsize}"
    distance = np.where(step > 0, stop - start, start - stop).view(unsigned)
    runs = np.where(step > 0, start < stop, (start > stop) & (step != 0))
    return np.where(runs, (distance - 1) // abs(step).view(unsigned) + 1, 0)
