"""The kernels of `matmul`.

Each fills `out[*batch, part, row, column]`, where a *part* is the sum over one chunk of the depth.
An operand comes as a `OperandReader` and the arrays that it reads.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from cubelet import language as cb
from cubelet.algorithms.elementwise import Formula
from cubelet.dtypes import DType
from cubelet.frontend import func


@dataclass(frozen=True)
class OperandReader:
    function: Formula | None
    axes: tuple[tuple[int, ...] | None, ...]
    """Those that each array has. One that is broadcast is then the same in every lane, where a
    stride of 0 would make it a gather. `None` is for an array that `cube_matmul` reads itself."""
    dtype: DType
    """What an element is cast to first."""
    is_dense_along_rows: bool

    @func
    def element(self, arrays: Any, index: Any) -> Any:
        values = [
            x[tuple([index[axis] for axis in self.axes[k] or ()])] for k, x in enumerate(arrays)
        ]
        return self.dtype(values[0] if self.function is None else self.function(*values))

    @func
    def block(
        self, arrays: Any, batch: Any, rows: Any, columns: Any, shape: Any, dtype: Any
    ) -> Any:
        """A view of these rows and columns. If need be, it is of a copy in shared memory."""
        if self.axes[0] is None:
            return arrays[0][batch][rows.start : rows.stop, columns.start : columns.stop]
        order = 1 if self.is_dense_along_rows else -1
        outer, inner = (rows, columns)[::order]
        tile = cb.shared(dtype, shape[::order])[: outer.length, : inner.length]

        def element(i: Any, j: Any) -> Any:
            return self.element(arrays, (*batch, *(outer.start + i, inner.start + j)[::order]))

        _fill(tile, element)
        return tile if self.is_dense_along_rows else tile.T


class Span(NamedTuple):
    start: Any
    stop: Any

    @property
    def length(self) -> Any:
        return self.stop - self.start


class Tiling(NamedTuple):
    """What is compiled in of how a product is cut."""

    grain: tuple[int, int]
    """A tile is a whole number of these rows and columns, but for the last."""
    depth: int
    """How much is staged at once, or 0 if nothing is. A staged tile is one grain."""
    staged: DType
    accumulator: DType


@func
def _fill(tile: Any, element: Any) -> None:
    """Set each element of a tile to `element(i, j)`, with the whole cube."""
    for i in range(cb.UNIT_POS_Y, tile.shape[0], cb.CUBE_DIM_Y):
        for j in range(cb.UNIT_POS_X, tile.shape[1], cb.CUBE_DIM_X):
            tile[i, j] = tile.dtype(element(i, j))


@func
def _cube_index(counts: Any) -> Any:
    """This cube's index in a grid of the given shape."""
    index = [cb.CUBE_POS]
    for count in counts[:0:-1]:
        index = [*divmod(index[0], count), *index[1:]]
    return tuple(index)


@func
def _share(k: Any, count: Any, extent: Any, grain: int) -> Span:
    """The `k`th of `count` nearly equal pieces."""
    each, extra = divmod((extent + grain - 1) // grain, count)
    start = (k * each + min(k, extra)) * grain
    return Span(start, min(start + (each + (k < extra)) * grain, extent))


@func
def _chunk(part: Any, chunk: Any, depth: Any) -> Span:
    return Span(part * chunk, part * chunk + min(chunk, depth - part * chunk))


@func
def _multiply(a: Any, b: Any, out: Any, add: Any) -> None:
    """`cube_matmul`, and complex numbers as four real products."""
    if out.dtype.is_complex:
        if add:
            _negate(out.real)
        cb.cube_matmul(a.imag, b.imag, out.real, add)
        _negate(out.real)
        cb.cube_matmul(a.real, b.real, out.real, True)
        cb.cube_matmul(a.real, b.imag, out.imag, add)
        cb.cube_matmul(a.imag, b.real, out.imag, True)
    else:
        cb.cube_matmul(a, b, out, add)


@func
def _negate(tile: Any) -> None:
    _fill(tile, lambda i, j: -tile[i, j])


@func
def _multiply_add(total: Any, x: Any, y: Any) -> Any:
    return total + total.dtype(x) * total.dtype(y)


def by_tiles(
    readers: cb.Comptime[Any],
    a: Any,
    b: Any,
    out: Any,
    depth: Any,
    chunk: Any,
    tiles: Any,
    tiling: cb.Comptime[Any],
) -> None:
    """A cube computes one tile with `cube_matmul`."""
    *index, part, i, j = _cube_index((*out.shape[:-2], *tiles))
    batch, (left, right), (height, width) = tuple(index), readers, tiling.grain
    rows = _share(i, tiles[0], out.shape[-2], height)
    columns = _share(j, tiles[1], out.shape[-1], width)
    target = out[batch][part, rows.start : rows.stop, columns.start : columns.stop]
    whole, step = _chunk(part, chunk, depth), tiling.depth
    if not step:
        x, y = (a[0][batch], b[0][batch])
        x = x[rows.start : rows.stop, whole.start : whole.stop]
        _multiply(x, y[whole.start : whole.stop, columns.start : columns.stop], target, False)
        return
    sums = cb.shared(tiling.accumulator, tiling.grain)[: rows.length, : columns.length]
    for first in range(whole.start, whole.stop, step):
        some = Span(first, first + min(step, whole.stop - first))
        x = left.block(a, batch, rows, some, (height, step), tiling.staged)
        y = right.block(b, batch, some, columns, (step, width), tiling.staged)
        _multiply(x, y, sums, first > whole.start)
    _fill(target, lambda row, column: sums[row, column])


def by_planes(
    readers: cb.Comptime[Any],
    a: Any,
    b: Any,
    out: Any,
    depth: Any,
    chunk: Any,
    groups: Any,
    block: cb.Comptime[Any],
    accumulator: cb.Comptime[Any],
) -> None:
    """For a few columns. A plane computes a block of rows, with its lanes along the depth.

    A cube has as many blocks as it would have planes of 32. A block's rows lie far apart, so that
    a thread that runs one cube after another reads a few long streams.
    """
    *index, part, group = _cube_index((*out.shape[:-2], groups))
    batch, (left, right), (height, width) = tuple(index), readers, block
    some, blocks, last = _chunk(part, chunk, depth), cb.CUBE_DIM // 32, out.shape[-2] - 1
    for own in range(cb.PLANE_POS, blocks, cb.CUBE_DIM // cb.PLANE_DIM):
        rows = [(r * groups + group) * blocks + own for r in range(height)]
        sums = [accumulator(0) for _ in range(height * width)]
        for k in range(some.start + cb.UNIT_POS_PLANE, some.stop, cb.PLANE_DIM):
            xs = [left.element(a, (*batch, min(row, last), k)) for row in rows]
            ys = [right.element(b, (*batch, k, c)) for c in range(width)]
            sums = [_multiply_add(s, xs[n // width], ys[n % width]) for n, s in enumerate(sums)]
        for n in cb.unroll(range(height * width)):
            total = cb.plane_sum(sums[n])
            if cb.UNIT_POS_PLANE == 0 and rows[n // width] <= last:
                out[batch][part, rows[n // width], n % width] = out.dtype(total)


def by_units(
    readers: cb.Comptime[Any],
    a: Any,
    b: Any,
    out: Any,
    depth: Any,
    chunk: Any,
    height: cb.Comptime[int],
    accumulator: cb.Comptime[Any],
) -> None:
    """For a few rows. A unit computes one column."""
    *index, part, column = cb.grid_index()
    batch, (left, right), some = tuple(index), readers, _chunk(part, chunk, depth)
    sums = [accumulator(0) for _ in range(height)]
    for k in range(some.start, some.stop):
        y = right.element(b, (*batch, k, column))
        sums = [_multiply_add(s, left.element(a, (*batch, r, k)), y) for r, s in enumerate(sums)]
    for r, total in enumerate(sums):
        out[batch][part, r, column] = out.dtype(total)


def unrolled(
    readers: cb.Comptime[Any],
    a: Any,
    b: Any,
    out: Any,
    sizes: cb.Comptime[Any],
    accumulator: cb.Comptime[Any],
) -> None:
    """For many products of a few numbers. A unit computes one matrix, or one row of a tall one."""
    index, (left, right), (height, width, depth) = cb.grid_index(), readers, sizes
    batch, top = (index, 0) if len(index) == out.ndim - 3 else (index[:-1], index[-1])
    xs = [[left.element(a, (*batch, top + r, k)) for k in range(depth)] for r in range(height)]
    ys = [[right.element(b, (*batch, k, c)) for c in range(width)] for k in range(depth)]
    for r in cb.unroll(range(height)):
        for c in cb.unroll(range(width)):
            total = accumulator(0)
            for k in cb.unroll(range(depth)):
                total = _multiply_add(total, xs[r][k], ys[k][c])
            out[batch][0, top + r, c] = out.dtype(total)


def gather_parts(parts: Any, out: Any, dtype: cb.Comptime[Any]) -> None:
    *index, row, column = cb.grid_index()
    own = parts[tuple(index)]
    total = own[0, row, column]
    for part in range(1, len(own)):
        total = own.dtype(total + own[part, row, column])
    out[cb.grid_index()] = out.dtype(dtype(total))


def fill_with_zeros(out: Any) -> None:
    out[cb.grid_index()] = out.dtype(0)
