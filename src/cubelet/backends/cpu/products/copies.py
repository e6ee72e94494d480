"""Copy a block of a matrix to other strides and another type."""

from __future__ import annotations

from cubelet.backends.cpu.codegen.plane import element_of
from cubelet.backends.cpu.codegen.text import LlvmValue, constant, constants
from cubelet.backends.cpu.codegen.transposes import load_rows
from cubelet.backends.cpu.products.routines import MatrixView, Number, Routine
from cubelet.dtypes import DType, bf16, f16, f32

ROWS_AHEAD = 8
"""How far ahead a copy prefetches. Rows are short, and far apart for the processor to guess."""
_SQUARE = 8
"""The side of what is transposed at once. More rows than this could share one set of a cache."""


def copy(
    routine: Routine, source: MatrixView, to: MatrixView, rows: Number, columns: Number, lanes: int
) -> None:
    """It is quickest if `to` is dense along its rows. `lanes` elements go at once."""

    def write(callee: Routine) -> None:
        views = callee.view(source.dtype), callee.view(to.dtype)
        _Copy(callee, *views, callee.index(), callee.index(), lanes).write()

    name = f"copy.{source.dtype}.{to.dtype}.{lanes}"
    routine.invoke(name, write, source, to, rows, columns)


class _Copy:
    def __init__(
        self,
        routine: Routine,
        source: MatrixView,
        to: MatrixView,
        rows: Number,
        columns: Number,
        lanes: int,
    ) -> None:
        self.routine, self.source, self.to = routine, source, to
        self.rows, self.columns, self.lanes = rows, columns, lanes

    def write(self) -> None:
        r, source, to = self.routine, self.source, self.to
        with r.when(to.across.equals(1) & source.across.equals(1), returns=True):
            self.by_rows()
        fills_a_square = self.rows.least(self.columns) >= _SQUARE
        with r.when(to.across.equals(1) & source.down.equals(1) & fills_a_square, returns=True):
            self.by_squares()
        with r.loop(self.rows) as i, r.loop(self.columns) as j:
            r.store(
                self.converted(r.load(source.at(i, j).start, source.element)), to.at(i, j).start
            )

    def by_rows(self) -> None:
        r, lanes, element = self.routine, self.lanes, self.source.element
        rest = self.columns % lanes
        whole = self.columns - rest
        count = r.splat(r.resize(rest.operand, "i32"), lanes)
        mask = r.compare("slt", constants("i32", range(lanes)), count)
        with r.loop(self.rows) as i:
            source, to = self.source.at(i, 0), self.to.at(i, 0)
            with r.loop(whole, lanes) as j:
                r.prefetch(source.at(ROWS_AHEAD, 0).skip(j).start)
                loaded = r.load(source.skip(j).start, element, lanes)
                r.store(self.converted(loaded), to.skip(j).start)
            with r.when(rest > 0):
                zeros, one = constant(element, 0, lanes), constant("i32", 1)
                name, start = f"llvm.masked.load.{zeros.suffix}.p0", source.skip(whole).start
                value = self.converted(r.call(name, zeros, start, one, mask, zeros))
                name = f"llvm.masked.store.{value.suffix}.p0"
                r.call(name, None, value, to.skip(whole).start, one, mask)

    def by_squares(self) -> None:
        """The last square on each axis overlaps the one before it."""
        r, lanes = self.routine, min(self.lanes, _SQUARE)
        with r.loop(self.columns, lanes) as j, r.loop(self.rows, _SQUARE) as i:
            corner = i.least(self.rows - _SQUARE), j.least(self.columns - lanes)
            source, to = self.source.at(*corner), self.to.at(*corner)
            starts = [source.at(0, lane).start for lane in range(lanes)]
            for k, row in enumerate(load_rows(r, starts, source.element, _SQUARE)):
                r.store(self.converted(row), to.at(k, 0).start)

    def converted(self, value: LlvmValue) -> LlvmValue:
        return _convert(self.routine, value, self.source.dtype, self.to.dtype)


def _convert(r: Routine, value: LlvmValue, source: DType, to: DType) -> LlvmValue:
    """As `CAST`, but never from a float to an integer, or from `f64` to a half."""
    if source is to:
        return value
    if source is f16:
        return r.convert("fpext", r.convert("bitcast", value, "half"), element_of(to))
    if source is bf16:
        word = r.binary("shl", r.resize(value, "i32", signed=False), 16)
        return _convert(r, r.convert("bitcast", word, "float"), f32, to)
    if to is f16:
        return r.convert("bitcast", r.convert("fptrunc", value, "half"), "i16")
    if to is bf16:
        word = r.convert("bitcast", value, "i32")
        high = r.binary("lshr", word, 16)
        even = r.binary("add", r.binary("add", word, 0x7FFF), r.binary("and", high, 1))
        # Rounding a NaN could carry it into the sign, or leave an infinity.
        quiet, is_nan = r.binary("or", high, 0x40), r.compare("uno", value, value)
        return r.resize(r.select(is_nan, quiet, r.binary("lshr", even, 16)), "i16")
    if source.is_float:
        return r.convert("fpext" if to.bits > source.bits else "fptrunc", value, element_of(to))
    if to.is_float:
        return r.convert("sitofp" if source.is_signed else "uitofp", value, element_of(to))
    return r.resize(value, element_of(to), source.is_signed)
