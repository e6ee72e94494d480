"""What the interpreter works out about a program once, before any launch."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from cubelet.backends.sim.lanes import Column, Grid
from cubelet.backends.sim.races import Shadow, racy_uses
from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Const,
    Inst,
    Op,
    Program,
    Space,
    Statement,
    Value,
    blocks_of,
    results_of,
)
from cubelet.ir.rewrite import copy_program
from cubelet.passes.forall import lay_over_cubes
from cubelet.passes.products import lower_products

_BATCH_LANES = 1 << 14
"""Enough to hide the cost of a NumPy call, and few enough for the values to stay in cache."""
_RETRYING_BATCH_LANES = 1 << 9
"""In lockstep only one contender wins each round of a compare-and-swap loop, so keep them few."""
_BATCH_ELEMENTS = 1 << 21
"""Of shared and local memory."""


class PreparedProgram:
    def __init__(self, program: Program) -> None:
        self.is_forall = program.forall is not None
        self.program = program = lay_over_cubes(lower_products(copy_program(program)))
        statements = list(program.statements())
        self.accesses = [s for s in statements if isinstance(s, Access)]
        self.access_numbers = {access: number for number, access in enumerate(self.accesses)}
        self.used = {arg for statement in statements for arg in statement.args}
        self.constants: dict[Value, Column] = {
            value: np.array([value.value], value.type.dtype)
            for value in self.used
            if isinstance(value, Const)
        }
        self.last_uses: dict[Statement, set[Value]] = {}
        """The values that can be dropped after each statement."""
        self._find_last_uses(program.root.body)
        self._ops = {s.op for s in statements if isinstance(s, (Inst, Access))}
        self._buffer_ops: dict[Buffer, set[Op]] = {buffer: set() for buffer in program.buffers}
        for access in self.accesses:
            if access.op is not Op.CHECK:
                self._buffer_ops[access.buffer].add(access.op)

    def cubes_per_batch(self, grid: Grid) -> int:
        lanes = _RETRYING_BATCH_LANES if Op.ATOMIC_CAS in self._ops else _BATCH_LANES
        shared, local = (
            sum(buffer.length for buffer in self.program.buffers_in(space))
            for space in (Space.SHARED, Space.LOCAL)
        )
        elements = shared * (1 + self._synced_lanes(grid)) + local * grid.cube_lanes
        return max(min(lanes // grid.cube_lanes, _BATCH_ELEMENTS // max(elements, 1)), 1)

    def shadow(self, buffers: Iterable[Buffer], cells: int, grid: Grid) -> Shadow | None:
        """A shadow for the memory that `buffers` share, unless no two of their uses can race."""
        uses = racy_uses(op for buffer in buffers for op in self._buffer_ops[buffer])
        return Shadow(cells, uses, self._synced_lanes(grid)) if uses else None

    def _synced_lanes(self, grid: Grid) -> int:
        return grid.plane_lanes if Op.SYNC_PLANE in self._ops else 0

    def _find_last_uses(self, block: Block) -> set[Value]:
        """Fill `last_uses` for `block`, and return the values that it uses at any depth."""
        defined = {value for statement in block for value in results_of(statement)}
        needed: set[Value] = set()
        for statement in reversed(block):
            uses = {*statement.args, *results_of(statement)}
            for inner in blocks_of(statement):
                uses |= self._find_last_uses(inner)
            self.last_uses[statement] = (uses - needed) & defined
            needed |= uses
        return needed - defined
