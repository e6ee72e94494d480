"""Cut a product into blocks that stay in the caches, and pack those that lie badly in memory.

A block of `b` is packed into *panels*, each as wide as a tile, and stays in the second-level cache.
Six rows of `a` at a time stay in the first, and meet every panel. They are read where they lie if
that is dense enough, and so is a `b` that is small or is used only once.

Where a sum is cut depends on the depth alone, unless there are few rows. So a product gives the
same bits however its rows and columns are shared among cubes, if each has over `FEW_ROWS`.
"""

from __future__ import annotations

from cubelet.backends.cpu.codegen.text import LlvmValue, constant
from cubelet.backends.cpu.products.copies import ROWS_AHEAD, copy
from cubelet.backends.cpu.products.routines import MatrixView, Number, Routine
from cubelet.backends.cpu.products.tiles import HEIGHT, Tiles

FEW_ROWS = 2 * HEIGHT
DEPTH = 256
_STREAMS = 16
"""How many rows of `b` are read side by side when there are few of `a`."""
BAND = 8 * HEIGHT
"""How many rows of `a` are packed at once."""
_STRIP = 11 * BAND
"""How many rows of sums are kept aside at once, if `out` cannot hold them."""
_MANY_PANELS = 8
"""Rows of `a` that meet more than these are worth a copy."""
_NEAR_BYTES = 64 << 10
"""A block that spans at most this many bytes gains nothing from being packed."""

_ROW_BYTES, _PANEL_ROW_BYTES = 2048, 256
"""The most in a row of a block of `b`, and in a row of a panel."""
_AREAS = {
    "panels": DEPTH * _ROW_BYTES,
    "edge panel": DEPTH * _PANEL_ROW_BYTES,
    "edge tile": HEIGHT * _PANEL_ROW_BYTES,
    "band": BAND * (DEPTH + 16) * 8,
    "paired panels": DEPTH * _ROW_BYTES // 2,
    "paired band": BAND * (DEPTH // 2 + 16) * 4,
    "sums": _STRIP * _ROW_BYTES,
}
WORKSPACE_BYTES = sum(_AREAS.values())


class Blocking:
    def __init__(self, routine: Routine, tiles: Tiles, workspace: LlvmValue) -> None:
        self.r, self.tiles, self.workspace = routine, tiles, workspace
        self.dtype, self.width = tiles.dtype, tiles.width
        # Processors with narrower vectors tend to have smaller caches.
        row_bytes = _ROW_BYTES if tiles.features.vector_bits == 512 else _ROW_BYTES // 2
        self.block_columns = row_bytes // self.dtype.itemsize

    def area(self, name: str, stride: int) -> MatrixView:
        r, names = self.r, list(_AREAS)
        offset = sum(_AREAS[earlier] for earlier in names[: names.index(name)])
        start = r.address(self.workspace, "i8", offset)
        return MatrixView(start, self.dtype, r.number(stride), r.number(1))

    def copy(self, source: MatrixView, to: MatrixView, rows: Number, columns: Number) -> None:
        copy(self.r, source, to, rows, columns, self.tiles.lanes)

    def has_accumulator_type(self, view: MatrixView) -> bool:
        """Integers wrap, so their signs do not matter."""
        return (view.dtype.is_float, view.dtype.bits) == (self.dtype.is_float, self.dtype.bits)

    def is_dense(self, view: MatrixView) -> Number:
        return view.across.equals(1) & self.has_accumulator_type(view)

    def is_near(self, stride: Number, depth: Number) -> Number:
        return abs(stride) * depth.least(DEPTH) <= _NEAR_BYTES // self.dtype.itemsize

    def product(
        self, views: list[MatrixView], rows: Number, columns: Number, depth: Number, adds: Number
    ) -> None:
        r, (a, b, out) = self.r, views
        is_near, is_direct = self.is_near(b.down, depth), self.is_dense(out)
        packs_b = ~(self.is_dense(b) & (is_near | (rows <= FEW_ROWS)))
        streams = ~packs_b & ~is_near
        step = streams.choose(_STREAMS, DEPTH)
        strip = is_direct.choose(rows, _STRIP)
        block = (streams & is_direct).choose(columns, self.block_columns)
        with r.loop(rows, strip) as top, r.loop(columns, block) as left:
            m, n = strip.least(rows - top), block.least(columns - left)
            part, aside = out.at(top, left), self.area("sums", self.block_columns)
            sums = aside.unless(is_direct, part) if self.has_accumulator_type(out) else aside
            with r.when(~is_direct & adds):
                self.copy(part, aside, m, n)
            with r.loop(depth.greatest(1), step) as first:
                parts = [a.at(top, first), b.at(first, left), sums]
                self.block(parts, m, n, step.least(depth - first), adds | (first > 0), packs_b)
            with r.when(~is_direct):
                turns = part.down.equals(1) & ~part.across.equals(1)
                source, to = (view.unless(turns, view.transposed) for view in (aside, part))
                self.copy(source, to, turns.choose(n, m), turns.choose(m, n))

    def block(
        self,
        views: list[MatrixView],
        rows: Number,
        columns: Number,
        depth: Number,
        adds: Number,
        packs_b: Number,
    ) -> None:
        r, (a, b, out), width = self.r, views, self.width
        panels = self.area("panels", width)
        with r.when(packs_b):
            self.pack(b, panels, depth, columns)
        # A last panel that ends within a vector is padded, so that no tile needs a mask.
        is_ragged, edge = columns % self.tiles.lanes > 0, self.area("edge panel", width)
        last = columns - columns % width
        with r.when(is_ragged):
            zeros = constant(edge.element, 0, width)
            with r.loop(depth) as k:
                r.store(zeros, edge.at(k, 0).start)
            self.copy(b.at(0, last), edge, depth, columns - last)

        packs_a = ~(
            (a.across.equals(1) | self.is_near(a.across, depth)) & self.has_accumulator_type(a)
        )
        # Rows that lie far apart may share their sets in the first-level cache.
        is_reused = (columns > _MANY_PANELS * width) & (rows > FEW_ROWS)
        packs_a |= is_reused & ~self.is_near(a.down, r.number(BAND))
        band = self.area("band", DEPTH + 16)
        with r.loop(rows, HEIGHT) as i:
            with r.when(packs_a & (i % BAND).equals(0)):
                self.copy(a.at(i, 0), band, (rows - i).least(BAND), depth)
            left = a.at(i, 0).unless(packs_a, band.at(i % BAND, 0))
            m = (rows - i).least(HEIGHT)
            with r.loop(columns, width) as j:
                right = b.at(0, j).unless(packs_b, panels.skip(j * depth))
                is_edge = is_ragged & j.equals(last)
                parts = [left, right.unless(is_edge, edge), out.at(i, j)]
                self.tile(parts, m, (columns - j).least(width), depth, adds, is_edge)

    def pack(self, b: MatrixView, panels: MatrixView, depth: Number, columns: Number) -> None:
        """Either way round, this goes through memory in order. It leaves out a ragged panel."""
        r, width = self.r, self.width
        step = b.across.equals(1).choose(ROWS_AHEAD, DEPTH)
        stop = (columns % self.tiles.lanes > 0).choose(columns - columns % width, columns)
        with r.loop(depth, step) as k, r.loop(stop, width) as j:
            to = panels.skip(j * depth).at(k, 0)
            self.copy(b.at(k, j), to, step.least(depth - k), (columns - j).least(width))

    def tile(
        self,
        views: list[MatrixView],
        rows: Number,
        columns: Number,
        depth: Number,
        adds: Number,
        is_edge: Number,
    ) -> None:
        r, (a, b, out), lanes = self.r, views, self.tiles.lanes
        aside = self.area("edge tile", self.width)
        with r.when(is_edge & adds):
            self.copy(out, aside, rows, columns)
        vectors = (columns + (lanes - 1)) // lanes
        self.tiles.multiply(r, [a, b, out.unless(is_edge, aside)], rows, vectors, depth, adds)
        with r.when(is_edge):
            self.copy(aside, out, rows, columns)
