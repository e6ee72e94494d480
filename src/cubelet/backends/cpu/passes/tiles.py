"""Unroll each loop in which every lane walks a row of its own, so that it moves whole tiles.

Needs `partition_loops`, which has taken the checks out. Afterwards the accesses of several
iterations stand together, for `coalesce_accesses` to merge.
"""

from __future__ import annotations

from cubelet.backends.cpu.codegen.windows import plan_windows
from cubelet.backends.cpu.passes.example import ExampleValues, length
from cubelet.ir import (
    Access,
    Block,
    Builder,
    Const,
    Loop,
    Op,
    Program,
    Space,
    blocks_of,
    exits_of,
    walk,
)
from cubelet.ir.rewrite import Copier
from cubelet.passes.invariants import Invariants
from cubelet.passes.lanes import Lanes

_TILE_BYTES = 32
_NARROWEST_TILE, _WIDEST_TILE = 4, 8
_MOST_STATEMENTS = 400
"""In the unrolled loop."""


def unroll_row_walks(program: Program, lanes: Lanes, example: ExampleValues) -> bool:
    """Says whether there were any."""
    found = False

    def visit(block: Block) -> None:
        nonlocal found
        statements = block[:]
        block.clear()
        for statement in statements:
            if isinstance(statement, Loop) and statement.is_edge:
                block.append(statement)
                continue
            for inner in blocks_of(statement):
                visit(inner)
            if isinstance(statement, Loop):
                walks = [a for a in row_walks(program, statement, lanes) if not a.rank]
                if walks and (size := tile_size(statement, walks, example)) > 1:
                    _unroll(Builder(program, block), statement, size)
                    found = True
            block.append(statement)

    visit(program.root.body)
    return found


def row_walks(program: Program, loop: Loop, lanes: Lanes) -> list[Access]:
    """The accesses that go along a row in each iteration of a loop that could be unrolled."""
    if loop.counter is None or loop.is_layout or not all(map(lanes.is_uniform, loop.span)):
        return []
    is_outer = any(isinstance(statement, Loop) for statement in walk(loop.body))
    if is_outer or getattr(loop.span[2], "value", None) not in (1, -1):
        return []
    if set(exits_of(loop.body)) - {loop.head}:
        return []
    invariants = Invariants(loop, Builder(program, []))
    return [
        access
        for access in loop.body  # Those under a condition could not be merged.
        if isinstance(access, Access)
        and access.op in (Op.LOAD, Op.STORE)
        and access.buffer.space is Space.GLOBAL
        and is_scattered(lanes, access)
        and invariants.step_of(access.offset, loop.counter) == access.width == 1
    ]


def is_scattered(lanes: Lanes, access: Access) -> bool:
    """Whether its lanes lie too far apart for plain vectors."""
    shape = lanes.of(access.offset)
    if shape.pattern is None:
        return True
    return not shape.is_uniform and not plan_windows(lanes.width, shape.pattern, shape.scaled, 1)


def tile_size(loop: Loop, walks: list[Access], example: ExampleValues) -> int:
    """How many iterations go together."""
    size = min(_WIDEST_TILE, _TILE_BYTES // min(access.buffer.type.itemsize for access in walks))
    room = _MOST_STATEMENTS // sum(1 for _ in walk(loop.body))
    if counts := example.counts(loop):
        room = min(room, max(length(counts), _NARROWEST_TILE))
    return min(size, 1 << max(room.bit_length() - 1, 0))


def _unroll(b: Builder, loop: Loop, size: int) -> None:
    """Emit the tiles. `loop` is left with the iterations after them."""
    assert loop.counter is not None
    b.location = loop.location
    (start, stop, step), types = loop.span, [value.type for value in loop.inits]
    assert isinstance(step, Const)
    low, high = (start, stop)[:: step.value]
    # The difference may wrap, but its last bits are right.
    spare = b.op(Op.MUL, b.op(Op.AND, b.op(Op.SUB, high, low), b.index(size - 1)), step)
    rest = b.op(Op.SELECT, b.op(Op.LT, low, high), b.op(Op.SUB, stop, spare), start)
    tiles = b.loop(loop.inits, [start, rest, b.index(size * step.value)])
    assert tiles.counter is not None
    carried = tiles.head.values
    with b.inside(tiles.body):
        for count in range(size):
            copier = Copier(dict(zip(loop.head.values, carried, strict=True)))
            copier.values[loop.counter] = b.op(Op.ADD, tiles.counter, b.index(count * step.value))
            iteration = b.scope(types)
            copier.labels[loop.head] = iteration.end
            iteration.body, carried = copier.block(loop.body), iteration.end.values
        b.jump(tiles.head, carried)
    loop.args, loop.is_edge = [rest, *loop.span[1:], *tiles.end.values], True
