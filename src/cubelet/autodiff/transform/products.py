"""The adjoint of `cube_matmul`, which is two more products.

They need the operands as they were. An argument that the kernel leaves alone is read again. Of a
tile in shared memory, each unit saves its share, and the adjoint puts a *copy* together from those.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from cubelet import language as cb
from cubelet.dtypes import bool_, f32
from cubelet.frontend import func
from cubelet.frontend.entry import calling
from cubelet.ir import (
    Access,
    Buffer,
    Builder,
    Const,
    Inst,
    Matrix,
    Op,
    Product,
    Program,
    Space,
    Statement,
    Value,
    const,
)
from cubelet.ir.rewrite import rewrite
from cubelet.language.array import Array
from cubelet.language.scalar import Scalar


def keep_tiles(program: Program, is_active: Callable[[Buffer], bool]) -> set[Access]:
    """Load each element of the tiles that an adjoint needs, after the product. Gives the loads."""
    loads: set[Access] = set()
    if not any(isinstance(s, Product) for s in program.statements()):
        return loads
    body = program.root.body  # `LaunchAnalysis` knows a position only by its one value here.
    units = [s.results[0] for s in body if isinstance(s, Inst) and s.op is Op.UNIT_POS]
    if not units:
        top = Builder(program, [])
        units.append(top.op(Op.UNIT_POS))
        body[:0] = top.block

    def rule(b: Builder, product: Statement) -> list[Value] | None:
        if not isinstance(product, Product) or not is_active(product.buffers[2]):
            return None
        b.block.append(product)
        (rows, columns, depth), (left, right, _) = product.sizes, product.matrices
        for tile, other, height, width in (
            (left, right, rows, depth),
            (right, left, depth, columns),
        ):
            if tile.buffer.space is Space.SHARED and is_active(other.buffer):
                b.effect(Op.SYNC_CUBE)
                size = b.op(Op.MUL, height, width)
                if _repeats_nothing(tile):  # This changes nothing, but bounds the loop for the log.
                    size = b.op(Op.MIN, size, b.index(tile.buffer.length))
                span = [units[0], size, b.index(program.units)]
                loop = b.loop([b.index(0)], span)
                assert loop.counter is not None
                with b.inside(loop.body):
                    row = b.op(Op.MUL, b.op(Op.FLOOR_DIV, loop.counter, width), tile.down)
                    column = b.op(Op.MUL, b.op(Op.MOD, loop.counter, width), tile.across)
                    offset = b.op(Op.ADD, tile.offset, b.op(Op.ADD, row, column))
                    loads.add(
                        load := Access(Op.LOAD, tile.buffer, [offset], 0, [Value(tile.buffer.type)])
                    )
                    b.block.append(load)
                    b.jump(loop.head, [b.op(Op.ADD, loop.head.values[0], b.index(1))])
        return []

    rewrite(program, rule)
    return loads


@func
def _add_product(a: Any, b: Any, out: Any) -> None:
    """Other cubes may be adding to `out` too, and it may repeat an element."""
    for k in range(cb.UNIT_POS, out.size, cb.CUBE_DIM):
        i, j = k // out.shape[1], k % out.shape[1]
        total = out.dtype(0)
        for n in range(a.shape[1]):
            total += out.dtype(a[i, n] * b[n, j])
        cb.atomic_add(out, (i, j), total)


@func
def _clear_unless(adds: Any, out: Any) -> None:
    if not adds:
        for k in range(cb.UNIT_POS, out.size, cb.CUBE_DIM):
            out[k // out.shape[1], k % out.shape[1]] = 0


def pull_back_product(
    b: Builder,
    product: Product,
    primal: Callable[[Value], Value],
    shadows: Mapping[Buffer, Buffer],
    copies: Mapping[Buffer, Buffer],
) -> None:
    """The product's own barriers stand before and after what this emits."""
    rows, columns, depth = map(primal, product.sizes)
    left, right, out = (Matrix(m.buffer, *map(primal, m[1:])) for m in product.matrices)
    adds = primal(product.adds)

    def within(matrix: Matrix, buffers: Mapping[Buffer, Buffer]) -> Matrix:
        return matrix._replace(buffer=buffers.get(matrix.buffer, matrix.buffer))

    def transposed(matrix: Matrix) -> Matrix:
        return Matrix(matrix.buffer, matrix.offset, matrix.across, matrix.down)

    g = within(out, shadows)
    if left.buffer in shadows:
        operands = g, transposed(within(right, copies)), within(left, shadows)
        _accumulate(b, operands, rows, depth, columns)
    if right.buffer in shadows:
        operands = transposed(within(left, copies)), g, within(right, shadows)
        _accumulate(b, operands, depth, columns, rows)
    b.effect(Op.SYNC_CUBE)
    _call(b, _clear_unless, Scalar(adds), _view(g, rows, columns))


def _accumulate(
    b: Builder, matrices: tuple[Matrix, Matrix, Matrix], rows: Value, columns: Value, depth: Value
) -> None:
    left, right, out = matrices
    b.effect(Op.SYNC_CUBE)
    if out.buffer.space is Space.SHARED and _repeats_nothing(out):
        args = [rows, columns, depth, *left[1:], *right[1:], *out[1:], const(bool_, True)]
        buffers = tuple(matrix.buffer for matrix in matrices)
        b.block.append(Product(Op.CUBE_MATMUL, args, [], b.location, buffers=buffers))
    else:
        views = _view(left, rows, depth), _view(right, depth, columns), _view(out, rows, columns)
        _call(b, _add_product, *views)


def _repeats_nothing(tile: Matrix) -> bool:
    """A view of shared memory can repeat elements only along an axis that was broadcast."""
    return all(isinstance(step, Const) and step.value for step in (tile.down, tile.across))


def _view(matrix: Matrix, *shape: Value) -> Array:
    steps = matrix.down, matrix.across
    return Array(matrix.buffer, matrix.buffer.name, shape, steps, offset=matrix.offset)


def _call(b: Builder, function: Callable[..., None], *args: Any) -> None:
    location = b.location
    with calling(b, f32) as emit:
        emit(function, args, {})
    b.location = location
