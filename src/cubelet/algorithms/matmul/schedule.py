"""Choose the kernel of a product, and how to cut the product among cubes.

All of it runs under a trace, so a call whose sizes answer the same questions repeats the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cubelet.algorithms.graphs import GraphBuilder
from cubelet.algorithms.layout import restrided
from cubelet.algorithms.matmul import kernels
from cubelet.algorithms.matmul.kernels import OperandReader, Tiling
from cubelet.algorithms.matmul.problem import MatmulOperand, MatmulProblem
from cubelet.algorithms.promotion import result_type
from cubelet.algorithms.reduce.accumulation import kernel_of
from cubelet.array import DeviceArray
from cubelet.dtypes import DType
from cubelet.ir import accumulator_of
from cubelet.kernel import Kernel
from cubelet.runtime import BufferView
from cubelet.runtime.memory.overlap import are_apart
from cubelet.runtime.trace import greatest, least

_FEW = 4
"""A size up to this is compiled in."""
_MANY_TINY = 256
"""How many tiny products make a kernel of their own worth compiling."""
_SHORTEST_DOT = 64
_CHUNK_GRAIN = 64

_THREAD_GRAIN = 6, 64
"""The largest tile of registers."""
_THREAD_STAGE = (192, 128), 128
_SMALLEST_TO_SHARE = 1 << 18
"""A product of fewer multiplications takes a few microseconds, and stays on one thread."""
_LARGE_SIDE, _MOST_SHARES = 512, 4
"""A tile this large spends little on packing."""
_FEWEST_ROWS = 24
"""With fewer in a tile, `cpu` might cut its sums elsewhere."""
_SMALL_RESULT, _FEW_DOTS = 1 << 14, 32
"""A result of up to this many elements has too few tiles for the threads of a CPU."""
_THREAD_CHUNK, _GPU_CHUNK = 4096, 512
"""The least depth that is worth a part of its own."""
_MOST_PARTS = 64
_GPU_STAGE_DEPTH = 32


def _ceil(a: int, b: int) -> int:
    return (a + b - 1) // b


def _prime_factors(number: int) -> list[int]:
    """The prime factors, from the largest down."""
    least_factor = next((p for p in range(2, number + 1) if number % p == 0), None)
    return [*_prime_factors(number // least_factor), least_factor] if least_factor else []


class MatmulScheduler:
    def __init__(self, builder: GraphBuilder, dtype: DType, float_type: DType) -> None:
        self.builder, self.dtype, self.float_type = builder, dtype, float_type
        self.client = builder.graph.client
        self.properties = self.client.properties
        self.is_cpu = self.client.target.planes_run_in_turn
        self.accumulator = dtype if dtype.is_complex else accumulator_of(dtype)

    def add(self, problem: MatmulProblem) -> None:
        m, n, k = problem.sizes
        if k == 0:
            launch = self.kernel(kernels.fill_with_zeros).forall(problem.out.shape)
            return self.builder.add(launch, self.array(problem.out))
        if (
            greatest(least(m, n), k) <= _FEW
            and math.prod(problem.batch) * m * n >= _MANY_TINY * _FEW
        ):
            return self.unrolled(problem if n <= _FEW else problem.transposed)
        if least(m, n) > _FEW:
            down, across = problem.out.strides[-2:]
            return self.by_tiles(problem.transposed if abs(down) < abs(across) else problem)
        tall = problem if n <= m else problem.transposed
        has_dots = self.properties.has_plane_ops and not self.dtype.is_complex
        if has_dots and k >= _SHORTEST_DOT and tall.a.is_dense_along_rows:
            return self.by_planes(tall)
        if self.is_cpu:
            return self.by_tiles(problem if tall.a.is_dense_along_rows else tall.transposed)
        return self.by_units(tall.transposed)

    # The kernels.

    def unrolled(self, problem: MatmulProblem) -> None:
        m, n, k = problem.sizes
        shape, height = (problem.batch, int(m)) if m <= _FEW else ((*problem.batch, m), 1)
        out, finish = self.destination(problem, 1)
        launch = self.kernel(kernels.unrolled).forall(shape)
        sizes = height, int(n), int(k)
        self.builder.add(launch, *self.operands(problem), out, sizes, self.accumulator)
        finish()

    def by_units(self, problem: MatmulProblem) -> None:
        m, n, k = problem.sizes
        parts, chunk = self.chunks(problem, _ceil(math.prod(problem.batch) * n, 256))
        out, finish = self.destination(problem, parts)
        launch = self.kernel(kernels.by_units).forall((*problem.batch, parts, n))
        self.builder.add(launch, *self.operands(problem), out, k, chunk, int(m), self.accumulator)
        finish()

    def by_planes(self, problem: MatmulProblem) -> None:
        m, n, k = problem.sizes
        block = 1 if m < _FEW else _FEW // int(n), int(n)
        planes = 1 if self.is_cpu else 4
        groups = _ceil(m, block[0] * planes)
        cubes = math.prod(problem.batch) * groups
        parts, chunk = self.chunks(problem, cubes, are_dots=True)
        out, finish = self.destination(problem, parts)
        launch = self.kernel(kernels.by_planes)[cubes * parts, 32 * planes]
        arguments = out, k, chunk, groups, block, self.accumulator
        self.builder.add(launch, *self.operands(problem), *arguments)
        finish()

    def by_tiles(self, problem: MatmulProblem) -> None:
        (m, n, k), count = problem.sizes, math.prod(problem.batch)
        direct = [self.is_direct(x) for x in (problem.a, problem.b)]
        tiling, dim = self.tiling(problem, all(direct))
        tiles = _ceil(m, tiling.grain[0]), _ceil(n, tiling.grain[1])
        parts, chunk = self.chunks(problem, count * tiles[0] * tiles[1])
        if self.is_cpu and not tiling.depth:
            tiles = self.tiles_for_threads(count * parts, m, n, chunk)
        out, finish = self.destination(problem, parts)
        launch = self.kernel(kernels.by_tiles)[count * parts * tiles[0] * tiles[1], dim]
        self.builder.add(launch, *self.operands(problem, direct), out, k, chunk, tiles, tiling)
        finish()

    # How the work is cut.

    def is_direct(self, operand: MatmulOperand) -> bool:
        """Whether `cube_matmul` can read it as it lies, with no function and no cast."""
        element, dtype = operand.element, self.dtype
        if (
            operand.function is not None
            or element.is_bool
            or element.is_complex != dtype.is_complex
        ):
            return False
        has_f64 = self.client.target.has_f64
        return element is dtype or result_type(np.multiply, (element, dtype), has_f64) is dtype

    def tiling(self, problem: MatmulProblem, is_direct: bool) -> tuple[Tiling, tuple[int, int]]:
        """The tiling, and the cube dim that goes with it."""
        (m, n, _), accumulator = problem.sizes, self.accumulator
        if self.is_cpu:
            (height, width), depth = (_THREAD_GRAIN, 0) if is_direct else _THREAD_STAGE
            grain = height // (2 if accumulator.itemsize > 8 else 1), width
            return Tiling(grain, depth, accumulator, accumulator), (32, 1)
        element = problem.a.element
        has_hardware = (
            element is problem.b.element
            and element in self.properties.matrix_types
            and self.is_direct(replace(problem.a, function=None))
        )
        side = 32 if greatest(m, n) <= 32 else 64
        if is_direct:
            side = 128 if has_hardware and least(m, n) > 512 else side
            units = 128 if has_hardware and side == 64 else min(side * side // 16, 256)
            return Tiling((side, side), 0, accumulator, accumulator), (32, units // 32)
        depth, room = _GPU_STAGE_DEPTH, self.properties.max_shared_memory // 2
        while (side + 2 * depth) * side * accumulator.itemsize > room:
            side, depth = side // 2, min(depth, side // 2)
        tiling = Tiling((side, side), depth, element if has_hardware else accumulator, accumulator)
        return tiling, (32, 4 if has_hardware else max(side * side // 512, 1))

    def chunks(self, problem: MatmulProblem, cubes: int, are_dots: bool = False) -> tuple[int, int]:
        """Into how many parts the depth is cut, and the length of each.

        A small result has too few tiles to keep the device busy. On a CPU only the sizes decide, so
        that the number of threads changes no bit.
        """
        m, n, k = problem.sizes
        # A plane goes along the depth many steps at a time, and needs few rows to fill a cube.
        parts, longer, small = (1, 8, _FEW_DOTS) if are_dots else (1, 1, _SMALL_RESULT)
        if self.is_cpu:
            if math.prod(problem.batch) * m * n <= small:
                parts = least(k // (_THREAD_CHUNK * longer), _MOST_PARTS)
        else:
            parts = least(4 * self.properties.processors // cubes, k // (_GPU_CHUNK * longer))
        if limit := self.properties.max_loop_iterations:
            parts = greatest(parts, _ceil(k, limit // 8))
        if parts <= 1:
            return 1, k
        chunk = _ceil(k, parts * _CHUNK_GRAIN) * _CHUNK_GRAIN
        return _ceil(k, chunk), chunk

    def tiles_for_threads(self, count: int, m: int, n: int, k: int) -> tuple[int, int]:
        """Each of `count` products gets few tiles, and square ones, since each packs anew."""
        threads = self.properties.processors
        if count >= _MOST_SHARES * threads or count * greatest(m, 8) * n * k < _SMALLEST_TO_SHARE:
            return 1, 1
        # With several cubes for each thread, one that is held up leaves its work to the others.
        shares = greatest(least(count * m * n // (threads * _LARGE_SIDE**2), _MOST_SHARES), 1)
        down = across = 1
        for factor in _prime_factors(int(_ceil(threads * shares, count))):
            height, width = m // (down * factor), n // (across * factor)
            can_cut_rows = height >= _FEWEST_ROWS
            if width >= _THREAD_GRAIN[1] and (
                width >= least(height, _LARGE_SIDE) or not can_cut_rows
            ):
                across *= factor
            elif can_cut_rows:
                down *= factor
        return down, across

    # The arguments.

    def kernel(self, body: Callable[..., None]) -> Kernel:
        return kernel_of(body, self.float_type, True, "matmul")

    def array(self, view: BufferView) -> DeviceArray:
        return DeviceArray(self.client, view)

    def operands(self, problem: MatmulProblem, direct: Any = (False, False)) -> tuple[Any, ...]:
        """The readers, and the arrays of each."""
        readers, arrays = [], []
        for operand, is_direct in zip((problem.a, problem.b), direct, strict=True):
            views, axes = list(operand.views), []
            for place, view in enumerate([] if is_direct else views):
                kept = tuple(axis for axis, stride in enumerate(view.strides) if stride != 0)
                shape, strides = ([of[axis] for axis in kept] for of in (view.shape, view.strides))
                views[place] = restrided(view, shape, strides)
                axes.append(kept)
            is_dense = is_direct or operand.is_dense_along_rows
            readers.append(
                OperandReader(operand.function, tuple(axes) or (None,), self.dtype, is_dense)
            )
            arrays.append(tuple(map(self.array, views)))
        return tuple(readers), *arrays

    def destination(
        self, problem: MatmulProblem, parts: int
    ) -> tuple[DeviceArray, Callable[[], None]]:
        """Where a kernel writes its parts, and what adds the launch that takes them to `out`."""
        out, inputs = problem.out, (*problem.a.views, *problem.b.views)
        shape = *problem.batch, parts, *out.shape[-2:]
        is_apart = all(are_apart((view, out), [(0, 1)]) for view in inputs)
        if parts == 1 and out.dtype is self.dtype and is_apart:
            strides = *out.strides[:-2], 0, *out.strides[-2:]
            return self.array(restrided(out, shape, strides)), lambda: None
        (kept,) = self.builder.temporaries([self.dtype if parts == 1 else self.accumulator], shape)

        def finish() -> None:
            launch = self.kernel(kernels.gather_parts).forall(out.shape)
            self.builder.add(launch, self.array(kept), self.array(out), self.dtype)

        return self.array(kept), finish
