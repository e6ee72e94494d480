"""The innermost loop of a product, which keeps a tile of sums in registers."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial

from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.backends.cpu.codegen.text import LlvmValue, constant
from cubelet.backends.cpu.products.routines import MatrixView, Number, Routine
from cubelet.dtypes import DType

HEIGHT = 6
"""With 2 or 4 vectors in a row, the sums take three quarters of the registers."""
_SHORTER = (2, 4)
_LINE_BYTES = 64


@dataclass(frozen=True)
class Tiles:
    dtype: DType
    features: CpuFeatures
    fuses: bool

    name = "plain"
    has_narrow_tiles = True

    @property
    def lanes(self) -> int:
        return self.features.vector_bits // self.dtype.bits

    @property
    def vectors(self) -> int:
        """In a row of a full tile."""
        return self.features.registers // 8

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def multiply(
        self,
        r: Routine,
        views: list[MatrixView],
        rows: Number,
        vectors: Number,
        depth: Number,
        adds: Number,
    ) -> None:
        """One tile, from `a`, `b` and `out`. The rows of the last two are dense whole vectors."""
        is_wide = vectors.equals(self.vectors)
        shapes = {(height, self.vectors): is_wide & (rows <= height) for height in _SHORTER}
        counts = range(self.vectors, 0, -1) if self.has_narrow_tiles else [self.vectors]
        shapes |= {(HEIGHT, n): vectors.equals(n) for n in counts}
        done = r.label("done")
        for (height, count), suits in shapes.items():
            with r.when(suits):
                name = f"{self.name}.tile.{self.dtype}.{height}x{count}"
                r.invoke(name, partial(self._write, height, count), *views, rows, depth, adds)
                r.jump(done)
                r.start(r.label("unreached"))
        r.jump(done)
        r.start(done)

    def _write(self, height: int, vectors: int, r: Routine) -> None:
        a, b, out = (r.view(self.dtype) for _ in range(3))
        rows, depth, adds = r.index(), r.index(), r.flag()
        element, lanes = a.element, self.lanes
        # A tile with too few rows repeats its last, and so needs no mask.
        picked = [(rows - 1).least(i) if i else r.number(0) for i in range(height)]
        lefts, targets = ([view.at(i, 0) for i in picked] for view in (a, out))
        places = list(itertools.product(range(height), range(vectors)))
        addresses = [targets[i].skip(v * lanes).start for i, v in places]
        for target in targets:
            for first in range(0, vectors * lanes, _LINE_BYTES // self.dtype.itemsize):
                r.prefetch(target.skip(first).start)

        cells = [r.variable(constant(element, 0, lanes)) for _ in places]

        def step(k: Number) -> None:
            row, along = b.at(k, 0), a.across * k
            ys = [r.load(row.skip(v * lanes).start, element, lanes) for v in range(vectors)]
            for (i, v), cell in zip(places, cells, strict=True):
                if v == 0:
                    x = r.splat(r.load(lefts[i].skip(along).start, element), lanes)
                r.store(self.add_product(r, r.load(cell, element, lanes), x, ys[v]), cell)

        # With only 12 sums, the loop's own instructions show.
        times = 4 if height == HEIGHT and vectors == self.vectors == 2 else 1
        rest = depth % times
        with r.loop(depth - rest, times) as k:
            for offset in range(times):
                step(k + offset)
        if times > 1:
            with r.loop(depth, 1, depth - rest) as k:
                step(k)

        # Every old value is read before any is written, since rows may repeat.
        with r.when(adds):
            for cell, address in zip(cells, addresses, strict=True):
                total, old = r.load(cell, element, lanes), r.load(address, element, lanes)
                r.store(r.binary("fadd" if total.is_float else "add", total, old), cell)
        for cell, address in zip(cells, addresses, strict=True):
            r.store(r.load(cell, element, lanes), address)

    def add_product(self, r: Routine, total: LlvmValue, x: LlvmValue, y: LlvmValue) -> LlvmValue:
        if not total.is_float:
            return r.binary("add", total, r.binary("mul", x, y))
        if self.fuses and self.features.has_fma:
            return r.intrinsic("fma", x, y, total)
        return r.binary("fadd", total, r.binary("fmul", x, y))
