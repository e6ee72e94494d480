"""Give each thread of an elementwise `forall` several neighbouring units, for 16-byte accesses.

Needs `run_early_passes`, and arguments that are apart. Afterwards units are laid out, and one block
does the work of several cubes. A warp with a unit that is out of bounds, or whose vectors are not
aligned, takes its units one at a time, with every check.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

from cubelet.backends.cuda.dialect import WIDEST_ACCESS
from cubelet.dtypes import AddressType, bool_
from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Builder,
    Const,
    Form,
    Inst,
    Jump,
    Op,
    Program,
    Space,
    Value,
    const,
)
from cubelet.ir.program import Forall
from cubelet.ir.rewrite import Copier
from cubelet.passes.forall import SEGMENT, product, values_at_position

_MOST_UNITS = 8
_LONGEST_BODY = 100


class Coarsened(NamedTuple):
    units: int = 1
    """How many a thread takes."""
    aligned: tuple[int, ...] = ()
    """The places of the arguments that must start on a multiple of 16 bytes."""


def coarsen(program: Program) -> Coarsened:
    """Change `program` in place, if it is elementwise."""
    forall, body = program.forall, program.root.body[:-1]
    if forall is None or not forall.shape or isinstance(forall.shape[-1], Const):
        return Coarsened()
    if program.address_type is not AddressType.U32 or len(body) > _LONGEST_BODY:
        return Coarsened()
    if not isinstance(program.root.body[-1], Jump):  # A branch or a loop ends the kernel.
        return Coarsened()
    steps = _steps(forall, body)
    if steps is None or not _is_elementwise(forall, body, steps):
        return Coarsened()
    wide = {s.buffer for s in body if isinstance(s, Access) and steps.get(s.offset)}
    units = min(WIDEST_ACCESS // min(buffer.type.itemsize for buffer in wide), _MOST_UNITS)
    places = tuple(k for k, buffer in enumerate(program.arguments) if buffer in wide)
    _align(program, wide)
    _Coarsener(program, forall, body, steps, units).emit()
    return Coarsened(units, places)


def _steps(forall: Forall, body: Block) -> dict[Value, int | None] | None:
    """How much greater each value is in the next unit of a row, where that is not 0.

    `None` stands for a value that is loaded or irregular, and for a body that is not straight.
    """
    steps: dict[Value, int | None] = {forall.index[-1]: 1, forall.position: 1}
    for statement in body:
        if isinstance(statement, Access):
            steps.update(dict.fromkeys(statement.results))
        elif not isinstance(statement, Inst) or not _is_arithmetic(statement.op):
            return None
        elif any(moving := [steps.get(arg, 0) for arg in statement.args]) or None in moving:
            follows = statement.op is Op.ADD and moving in ([0, 1], [1, 0])
            steps.update(dict.fromkeys(statement.results, 1 if follows else None))
    return steps


def _is_arithmetic(op: Op) -> bool:
    return op.pure and not op.collective and op.form is not Form.POSITION


def _is_elementwise(forall: Forall, body: Block, steps: dict[Value, int | None]) -> bool:
    """Whether a row's units reach consecutive elements, or read one, and load nothing stored."""
    accesses = [s for s in body if isinstance(s, Access)]
    written, stored = {s.buffer for s in accesses if s.op is Op.STORE}, set[Buffer]()
    for access in accesses:
        buffer, step = access.buffer, steps.get(access.offset, 0)
        if access.op not in (Op.LOAD, Op.STORE) or access.width > 1:
            return False
        if buffer.space is not Space.GLOBAL or step is None or (buffer in written and not step):
            return False
        # An index such as `i + 1` would seldom be aligned.
        if any(steps.get(i, 0) != 0 and i not in forall.values for i, _ in access.bounds):
            return False
        if any(steps.get(extent, 0) != 0 for _, extent in access.bounds):
            return False
        if access.op is Op.STORE:
            stored.add(buffer)
        elif buffer in stored:
            return False
    return bool(written)


def _align(program: Program, buffers: set[Buffer]) -> None:
    """On copies, since a definition shares its buffers with every compilation of it."""
    copies = {buffer: dataclasses.replace(buffer, alignment=WIDEST_ACCESS) for buffer in buffers}
    program.buffers = [copies.get(buffer, buffer) for buffer in program.buffers]
    for statement in program.statements():
        if isinstance(statement, Access):
            statement.buffer = copies.get(statement.buffer, statement.buffer)


@dataclasses.dataclass
class _Coarsener:
    program: Program
    forall: Forall
    body: Block
    steps: dict[Value, int | None]
    units: int

    def emit(self) -> None:
        program, root = self.program, self.program.root
        b = Builder(program, [])
        b.location = self.forall.location
        lane = b.op(Op.MOD, b.op(Op.UNIT_POS), b.index(SEGMENT))
        thread = b.op(Op.ADD, product(b, [b.op(Op.CUBE_POS), b.index(program.units)]), _warp(b))
        # The last block may reach past what 32 bits can number, where there is no unit.
        beyond = b.index(AddressType.U32.limit // program.units * program.units)
        start = b.op(Op.MIN, b.op(Op.MUL, thread, b.index(self.units)), beyond)
        is_idle, fits, *first = self._test(b, start, b.op(Op.MUL, lane, b.index(self.units)))
        branch = b.branch(b.op(Op.PLANE_ALL, fits))
        with b.inside(branch.then):
            idle = b.branch(is_idle)
            idle.then = [Jump(idle.end, [], b.location)]
            with b.inside(idle.orelse):
                self._together(b, dict(zip(self.forall.values, first, strict=True)))
                b.jump(idle.end)
            b.jump(branch.end)
        with b.inside(branch.orelse):
            self._in_turn(b, start, lane)
            b.jump(branch.end)
        b.jump(root.end)
        root.body, program.forall = b.block, None

    def _test(self, b: Builder, start: Value, unit: Value) -> list[Value]:
        """Whether the thread has no unit, whether vectors suit it, and its first unit's values."""
        yes, values, last = const(bool_, True), self.forall.values, b.index(self.units - 1)
        scope = b.scope([bool_, bool_, *[value.type for value in values]])
        with b.inside(scope.body):
            idle = [yes, yes, *[b.index(0) for _ in values]]
            first = values_at_position(
                b, self.forall, b.op(Op.ADD, start, unit), unit, scope.end, idle
            )
            copier = self._addresses(b, first)
            column = first[self.forall.index[-1]]
            tests = [b.op(Op.LT, b.op(Op.ADD, column, last), self.forall.shape[-1])]
            for access in self._accesses():
                for pair in access.bounds:
                    index, extent = (copier.values.get(value, value) for value in pair)
                    highest = b.op(Op.ADD, index, last) if self.steps.get(pair[0]) else index
                    tests += [b.op(Op.GE, index, b.index(0)), b.op(Op.LT, highest, extent)]
                if self.steps.get(access.offset):
                    spare = b.op(Op.AND, copier.values[access.offset], last)
                    tests.append(b.op(Op.EQ, spare, b.index(0)))
            fits = functools.reduce(functools.partial(b.op, Op.AND), tests)
            b.jump(scope.end, [const(bool_, False), fits, *[first[value] for value in values]])
        return scope.end.values

    def _accesses(self) -> list[Access]:
        return [statement for statement in self.body if isinstance(statement, Access)]

    def _addresses(self, b: Builder, unit: dict[Value, Value]) -> Copier:
        """Compute, for one unit, all that an offset or an index may be."""
        copier = Copier(dict(unit))
        for statement in self.body:
            if isinstance(statement, Inst) and self.steps.get(statement.results[0], 0) is not None:
                b.block.append(copier.statement(statement))
        return copier

    def _together(self, b: Builder, first: dict[Value, Value]) -> None:
        def of_unit(k: int) -> dict[Value, Value]:
            moved = {v: b.op(Op.ADD, first[v], b.index(k)) for v in first if self.steps.get(v)}
            return first | moved

        offsets = self._addresses(b, first).values
        copiers = [Copier(of_unit(k)) for k in range(self.units)]
        # Every load comes first, so that none waits for another's arithmetic.
        for load in (access for access in self._accesses() if access.op is Op.LOAD):
            b.location, width = load.location, self.units if self.steps.get(load.offset) else 1
            offset = offsets.get(load.offset, load.offset)
            loaded = b.access(Op.LOAD, load.buffer, offset, width=width)
            for k, copier in enumerate(copiers):
                copier.values[load.results[0]] = loaded[k % width]
        for statement in self.body:
            if isinstance(statement, Inst):
                b.block += [copier.statement(statement) for copier in copiers]
            elif isinstance(statement, Access) and statement.op is Op.STORE:
                b.location, (value,) = statement.location, statement.operands
                stored = [copier.values.get(value, value) for copier in copiers]
                b.access(Op.STORE, statement.buffer, offsets[statement.offset], (), stored)

    def _in_turn(self, b: Builder, start: Value, lane: Value) -> None:
        """The warp's lanes take neighbouring units, as they would with one unit each."""
        loop = b.loop([], [b.index(0), b.index(self.units * SEGMENT), b.index(SEGMENT)])
        assert loop.counter is not None
        with b.inside(loop.body):
            position = b.op(Op.ADD, start, b.op(Op.ADD, loop.counter, lane))
            scope = b.scope()
            with b.inside(scope.body):
                b.block += Copier(
                    values_at_position(b, self.forall, position, lane, scope.end)
                ).block(self.body)
                b.jump(scope.end)
            b.jump(loop.head)


def _warp(b: Builder) -> Value:
    """The position in its block of a warp's first thread."""
    return b.op(Op.AND, b.op(Op.UNIT_POS), b.index(-SEGMENT))
