"""Products of `bf16` on a processor that multiplies and adds two of them in each word at once.

That instruction takes subnormals for zero. So the numbers are looked at as they are paired, and a
block in which a subnormal could arise is multiplied as `f32` instead.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from cubelet.backends.cpu.codegen.text import LlvmValue, constant
from cubelet.backends.cpu.products.blocking import BAND, DEPTH, FEW_ROWS, Blocking
from cubelet.backends.cpu.products.copies import ROWS_AHEAD
from cubelet.backends.cpu.products.routines import MatrixView, Number, Routine
from cubelet.backends.cpu.products.tiles import HEIGHT, Tiles
from cubelet.dtypes import bf16, f32

_LEAST_EXPONENT = 127 - 55
"""A `bf16` of this exponent is a multiple of 2^-62, so a sum of products is one of 2^-124."""


class PairedTiles(Tiles):
    """Each word of `a` and `b` holds two `bf16`."""

    name = "pairs"
    has_narrow_tiles = False

    def add_product(self, r: Routine, total: LlvmValue, x: LlvmValue, y: LlvmValue) -> LlvmValue:
        halves = [r.convert("bitcast", words, "bfloat", 2 * words.lanes) for words in (x, y)]
        return r.call("llvm.x86.avx512bf16.dpbf16ps.512", total, total, *halves)


class PairedBlocking(Blocking):
    """The first half of a block's depth is paired with the second."""

    def block(
        self,
        views: list[MatrixView],
        rows: Number,
        columns: Number,
        depth: Number,
        adds: Number,
        packs_b: Number,
    ) -> None:
        r, (a, b, out), width, half = self.r, views, self.width, depth // 2
        tiles = PairedTiles(f32, self.tiles.features, True)
        panels, band = self.area("paired panels", width), self.area("paired band", DEPTH // 2 + 16)
        is_safe = r.alloca("i1")

        def paired(count: Number) -> Number:
            return Number(r, r.load(is_safe, "i1")).choose(count, 0)

        pays = (rows > FEW_ROWS) & (depth % (2 * tiles.lanes)).equals(0)
        full = pays.choose(columns - columns % width, 0)
        right = self.dense(b, "panels", self.block_columns, depth, full)
        r.store(constant("i1", True), is_safe)
        with r.loop(half, ROWS_AHEAD) as k, r.loop(full, width) as j:
            parts = right.at(k, j), right.at(k + half, j), panels.skip(j * half).at(k, 0)
            self.pair_up(*parts, r.number(ROWS_AHEAD), r.number(width), is_safe)
        full = paired(full)

        step = (full > 0).choose(BAND, rows)
        with r.loop(rows, step) as top:
            m = step.least(rows - top)
            with r.when(full > 0):
                left = self.dense(a.at(top, 0), "band", DEPTH + 32, m, depth)
                r.store(constant("i1", True), is_safe)
                self.pair_up(left, left.at(0, half), band, m, half, is_safe)
            done = paired(full)
            with r.loop(m, HEIGHT) as i, r.loop(done, width) as j:
                tile = [band.at(i, 0), panels.skip(j * half), out.at(top + i, j)]
                tiles.multiply(r, tile, (m - i).least(HEIGHT), r.number(tiles.vectors), half, adds)
            with r.when(columns > done):
                rest = [a.at(top, 0), b.at(0, done), out.at(top, done)]
                super().block(rest, m, columns - done, depth, adds, packs_b)

    def dense(
        self, view: MatrixView, area: str, stride: int, rows: Number, columns: Number
    ) -> MatrixView:
        """The view, or a copy of it whose rows are dense."""
        copy, is_needed = replace(self.area(area, stride), dtype=bf16), ~view.across.equals(1)
        with self.r.when(is_needed):
            self.copy(view, copy, rows, columns)
        return view.unless(is_needed, copy)

    def pair_up(
        self,
        low: MatrixView,
        high: MatrixView,
        to: MatrixView,
        rows: Number,
        columns: Number,
        is_safe: LlvmValue,
    ) -> None:
        """The rows are dense whole vectors. `is_safe` is cleared if a number is too small."""
        write = partial(_write_pair_up, self.tiles.lanes)
        self.r.invoke("pair_up", write, low, high, to, rows, columns, is_safe)


def _write_pair_up(lanes: int, r: Routine) -> None:
    low, high, to = r.view(bf16), r.view(bf16), r.view(f32)
    rows, columns, is_safe = r.index(), r.index(), r.pointer()
    least = r.variable(constant("i16", -1, 2 * lanes))
    with r.loop(rows) as i, r.loop(columns, lanes) as j:
        sides = [side.at(i, 0).skip(j) for side in (low, high)]
        for side in sides:
            r.prefetch(side.at(ROWS_AHEAD, 0).start)
        first, second = (r.load(side.start, "i16", lanes) for side in sides)
        pairs = r.shuffle(first, [k // 2 + k % 2 * lanes for k in range(2 * lanes)], second)
        r.store(pairs, to.at(i, 0).skip(j).start)
        # Without its sign and less one, a zero wraps round to the greatest of all.
        size = r.binary("sub", r.binary("shl", pairs, 1), 1)
        r.store(r.intrinsic("umin", r.load(least, "i16", 2 * lanes), size), least)
    small = r.compare("ult", r.load(least, "i16", 2 * lanes), (_LEAST_EXPONENT << 8) - 1)
    with r.when(Number(r, r.compare("ne", r.convert("bitcast", small, f"i{2 * lanes}", 0), 0))):
        r.store(constant("i1", False), is_safe)
