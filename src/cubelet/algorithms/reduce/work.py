"""A launch as the routines see it. Every method here is kernel code.

A *point* has a coordinate for each kept axis and then for each reduced axis. A *place* is a point
without the reduced axes. With output vectors, the last kept axis counts vectors.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.reduce.accumulation import Accumulation
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint
from cubelet.dtypes import DType


def unravel(flat: Any, extents: Any) -> Any:
    """The coordinates of a position in C order."""
    if len(extents) < 2:
        return tuple([flat for _ in extents])
    extent = max(extents[-1], 1)  # Shows the compiler that the division is of positive numbers.
    return (*unravel(flat // extent, extents[:-1]), flat % extent)


def _block(number: Any, size: Any, total: Any) -> Any:
    """The bounds of one block of a range. The clamps show that they fit wherever `total` does."""
    size, total = max(size, 1), max(total, 0)
    start = min(number * size, total)
    return start, min(start + size, total)


@dataclass(frozen=True)
class KernelArray:
    """An array with only the axes that it varies along, so that a broadcast is one load."""

    array: Any
    axes: cb.Comptime[tuple[int, ...]]
    """Which coordinate of a point indexes each of its axes."""
    is_vector: cb.Comptime[bool] = False
    steps: cb.Comptime[tuple[int, ...]] = ()
    """The strides of the last few axes, if they are compiled in. The array has one axis for those,
    on which the first element lies at `origin`."""
    origin: Any = None

    def _index(self, point: Any) -> Any:
        index = [point[axis] for axis in self.axes]
        if not self.steps:
            return tuple(index)
        outer, position = len(index) - len(self.steps), 0 if self.origin is None else self.origin
        for k, step in enumerate(self.steps):
            position = position + index[outer + k] * step
        return (*index[:outer], position)

    def load(self, point: Any) -> Any:
        return self.array[self._index(point)]

    def load_components(self, point: Any, size: int) -> Any:
        loaded = self.load(point)
        return [loaded[k] if self.is_vector else loaded for k in range(size)]

    def store(self, point: Any, value: Any) -> None:
        self.array[self._index(point)] = value


@dataclass(frozen=True)
class PeeledArray(KernelArray):
    """All of an array's memory as aligned vectors, for rows that may start inside one.

    A row's vector 0 is the one that holds its first element. `axes` leaves out the row's own.
    """

    strides: Any = ()
    size: cb.Comptime[int] = 1

    def row_start(self, point: Any) -> Any:
        """In elements from the first vector."""
        start = self.origin
        for k, axis in enumerate(self.axes):
            start = start + point[axis] * self.strides[k]
        return start

    def _index(self, point: Any) -> Any:
        return (self.row_start(point) // self.size + point[-1],)


def read(operands: Any, point: Any, size: int) -> Any:
    """For each of `size` neighbouring elements, the value of every operand."""
    loaded = [operand.load_components(point, size) for operand in operands]
    return [tuple([components[k] for components in loaded]) for k in range(size)]


@dataclass(frozen=True)
class Stage:
    """What one launch does to each element, and to each accumulator that it ends with."""

    accumulation: Accumulation
    casts: tuple[DType | tuple[DType, ...], ...]
    index_type: DType
    reads_accumulators: bool
    writes_accumulators: bool
    absorbs: bool
    """A unit meets the elements of a run in index order, so the cheaper `absorb` serves."""
    is_masked: bool
    """An element comes with one more item, which says whether it counts."""

    def element(self, element: Any) -> Any:
        for cast in self.casts:
            if isinstance(cast, tuple):
                element = tuple([dtype(element[k]) for k, dtype in enumerate(cast)])
            else:
                element = cast(element)
        return element

    def lift(self, values: Any, index: Any) -> Any:
        if self.reads_accumulators:
            return self.accumulation.form.unpack(values)
        if not self.is_masked:
            return self.accumulation.lift(self.element(values), self.index_type(index))
        element = self.element(values if isinstance(self.casts[0], tuple) else values[0])
        lifted = self.accumulation.lift(element, self.index_type(index))
        identity = self.accumulation.identity
        return tuple([cb.where(values[-1], lifted[k], identity[k]) for k in range(len(lifted))])

    def with_initial(self, accumulator: Any, parts: Any) -> Any:
        """Take in `initial=`. It skips the cast to the elements' type, which may not hold it."""
        if not self.accumulation.hints.lifts_initial:
            return self.accumulation.combine(self.accumulation.form.unpack(parts[0]), accumulator)
        wide = self.casts[-1]
        element = tuple([wide[0](p) for p in parts]) if isinstance(wide, tuple) else wide(parts[0])
        lifted = self.accumulation.lift(element, self.index_type(0))
        return self.accumulation.combine(lifted, accumulator)

    def take(self, accumulator: Any, items: Any) -> Any:
        """`accumulator` after some more `(values, index)`."""
        accumulation = self.accumulation
        if not self.absorbs:
            lifted = [self.lift(values, index) for values, index in items]
            return accumulation.combine(accumulator, accumulation.combine_all(lifted))
        for values, index in items:
            element = self.element(values)
            accumulator = accumulation.absorb(accumulator, element, self.index_type(index))
        return accumulator


@dataclass(frozen=True)
class WorkGrid:
    """A cube takes one part of the reduced axes, for one strip of *columns*."""

    outer: Any
    """The extents of the kept axes that are the same for a whole cube."""
    across: Any
    """The extents of the other kept axes. A column is a position among these."""
    columns: Any
    strip: Any
    strips: Any
    parts: Any
    rows: Any
    """The extents of the reduced axes before the last."""
    length: Any
    run_length: Any
    runs_per_row: Any
    runs_per_part: Any
    runs: Any
    has_one_run: cb.Comptime[bool]
    """Whether each part is a single run."""
    short_length: cb.Comptime[int]
    """If not 0, this is `length`, and a run is the whole row."""

    def claim(self) -> Any:
        """This cube's outer coordinates, its part, and the bounds of its columns."""
        *outer, part, strip = unravel(cb.CUBE_POS, (*self.outer, self.parts, self.strips))
        return tuple(outer), part, *_block(strip, self.strip, self.columns)

    def place(self, outer: Any, column: Any) -> Any:
        return (*outer, *unravel(column, self.across))

    def runs_of(self, part: Any) -> Any:
        return _block(part, self.runs_per_part, self.runs)

    def locate(self, run: Any) -> Any:
        """A run's row, and its bounds on the last axis."""
        *row, block = unravel(run, (*self.rows, self.runs_per_row))
        return tuple(row), *_block(block, self.run_length, self.length)


@dataclass(frozen=True)
class Indexing:
    """The index that `lift` is given is `first` plus the reduced coordinates times `strides`."""

    first: Any
    strides: Any
    """`None` stands for 1."""

    def at(self, coordinates: Any) -> Any:
        index = self.first
        for k, stride in enumerate(self.strides):
            index = index + (coordinates[k] if stride is None else coordinates[k] * stride)
        return index


@dataclass(frozen=True)
class Work:
    stage: cb.Comptime[Stage]
    blueprint: cb.Comptime[ReduceBlueprint]
    input_vector_size: cb.Comptime[int]
    output_vector_size: cb.Comptime[int]
    merges_planes: cb.Comptime[bool]
    """Whether the cube routine may use plane operations."""
    spreads_loads: cb.Comptime[bool]
    """Whether each load of a step follows a stretch of the run of its own."""
    has_vector_tail: cb.Comptime[bool]
    """Whether what is left of a run after its whole steps is read in vectors too."""
    peeled: cb.Comptime[int | None]
    """Which of `vectors` is a `PeeledArray`, if any is. Their rows all start alike."""
    axes: cb.Comptime[tuple[int, ...]]
    """Which coordinate of a point each of the caller's axes is, if `args` is to be told."""
    args: Any
    grid: WorkGrid
    inputs: Any
    vectors: Any
    """The inputs again, as vectors along the reduced axis, up to the last whole one."""
    outputs: Any
    indexing: Any
    count: Any
    initial: Any

    def index(self, row: Any, position: Any) -> Any:
        return 0 if self.indexing is None else self.indexing.at((*row, position))

    def shift(self, place: Any, row: Any) -> Any:
        """How many elements of a row's vector 0 lie before the row."""
        if self.peeled is None:
            return 0
        return self.vectors[self.peeled].row_start((*place, *row)) % self.input_vector_size

    def whole_vectors(self, start: Any, stop: Any, shift: Any) -> Any:
        """The bounds of the input vectors that lie wholly inside a run."""
        size = self.input_vector_size
        first = start // size + min(shift, 1)
        return first, max((stop + shift) // size, first)

    def load(self, operands: Any, point: Any, size: int, axis: int, shift: Any = 0) -> Any:
        """`size` elements or accumulators, from a point that counts vectors along `axis`."""
        loaded = read(operands, point, size)
        if self.stage.reads_accumulators:
            return loaded
        indices = [
            tuple([point[a] * size + k - shift if a == axis else point[a] for a in self.axes])
            for k in range(size)
        ]
        return [self.args.read(loaded[k], indices[k]) for k in range(size)]

    def identities(self) -> Any:
        """One accumulator for each component of an output vector."""
        return (self.stage.accumulation.identity,) * self.output_vector_size

    def combine(self, a: Any, b: Any) -> Any:
        return tuple([self.stage.accumulation.combine(a[k], b[k]) for k in range(len(a))])

    def take(self, accumulators: Any, place: Any, row: Any, positions: Any) -> Any:
        """`accumulators` after the elements at some positions of a row."""
        size = self.output_vector_size
        loads = [
            (self.load(self.inputs, (*place, *row, i), size, len(place) - 1), self.index(row, i))
            for i in positions
        ]
        items = [[(values[k], index) for values, index in loads] for k in range(size)]
        return tuple([self.stage.take(accumulators[k], items[k]) for k in range(size)])

    def take_vectors(self, accumulators: Any, place: Any, row: Any, positions: Any) -> Any:
        """As `take`, with positions that count input vectors."""
        size = self.input_vector_size
        if size == 1:
            return self.take(accumulators, place, row, positions)
        shift = self.shift(place, row)
        items = [
            (values, self.index(row, i * size + k - shift))
            for i in positions
            for k, values in enumerate(
                self.load(self.vectors, (*place, *row, i), size, len(place) + len(row), shift)
            )
        ]
        return (self.stage.take(accumulators[0], items),)

    def write(self, place: Any, reduced: Any, accumulators: Any) -> None:
        """Store at the output's point that has the coordinates `reduced` after `place`."""
        for k, accumulator in enumerate(accumulators):
            point = (*place[:-1], place[-1] * self.output_vector_size + k, *reduced)
            results = self.results(point, accumulator)
            for j, output in enumerate(self.outputs):
                output.store(point, results[j])

    def results(self, point: Any, accumulator: Any) -> Any:
        """What each output gets at a point."""
        if self.stage.writes_accumulators:
            return accumulator
        if self.initial:
            accumulator = self.stage.with_initial(accumulator, [x.load(()) for x in self.initial])
        results = self.stage.accumulation.finish(accumulator, self.count)
        return self.args.write(results, tuple([point[a] for a in self.axes]))

    def slots(self, count: int) -> Slots:
        """Shared memory for `count` units' accumulators."""
        dtypes = self.stage.accumulation.form.dtypes
        size = self.output_vector_size
        return Slots(tuple([tuple([cb.shared(t, count) for t in dtypes]) for _ in range(size)]))


@dataclass(frozen=True)
class Slots:
    arrays: Any

    def load(self, slot: Any) -> Any:
        return tuple([tuple([array[slot] for array in arrays]) for arrays in self.arrays])

    def store(self, slot: Any, accumulators: Any) -> None:
        for k, arrays in enumerate(self.arrays):
            for j, array in enumerate(arrays):
                array[slot] = accumulators[k][j]
