"""What the code generator makes of common kernels, read from the LLVM IR and the assembly."""

import re

import numpy as np
import pytest

import cubelet as cb

TARGETS = ["cpu", "cpu:haswell", "cpu:x86-64-v2", "cpu:aarch64"]
X = np.zeros(1000, np.float32)
GRID = np.zeros((50, 70), np.float32)


def optimized(launch, *args, target="cpu:haswell"):
    return launch.task(*args).compile(target, {"source": "optimized"}).source


@cb.kernel
def saxpy(a, x, y):
    i = cb.ABSOLUTE_POS
    y[i] = a * x[i] + y[i]


@pytest.mark.parametrize("target", TARGETS)
def test_indexing_by_position_is_a_vector_load(target):
    source = saxpy.forall(1000).task(2.0, X, X).compile(target).source
    assert re.search(r"load <(16|32) x float>", source) and re.search(
        r"store <\d+ x float>", source
    )
    assert "gather" not in source and "scatter" not in source


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cpu:haswell", r"vfmadd\d+ps.*ymm"),
        ("cpu:x86-64-v2", "mulps"),
        ("cpu:aarch64", r"fmla.*4s"),
    ],
)
def test_arithmetic_uses_the_vector_unit(target, instruction):
    compiled = saxpy.forall(1000).task(2.0, X, X).compile(target, {"source": "assembly"})
    assert re.search(instruction, compiled.source)


def test_bounds_checks_on_positions_are_scalar():
    source = optimized(saxpy.forall(1000), 2.0, X, X)
    assert not re.search(r"icmp (ult|ugt|uge|ule) <32 x", source)


def test_rows_of_a_grid_and_their_neighbours_are_vector_loads():
    @cb.kernel
    def stencil(x, out):
        row, col = cb.grid_index()
        out[row, col] = x[row, col + 1] + x[row + 1, col] + x[row + 1, col + 2]

    source = optimized(stencil.forall((48, 68)), GRID, GRID)
    assert source.count("load <32 x float>") >= 3 and "gather" not in source


def test_a_short_dense_axis_is_loads_and_shuffles():
    @cb.kernel
    def lengths(points, out):
        i = cb.ABSOLUTE_POS
        out[i] = points[i, 0] + points[i, 1] + points[i, 2]

    source = optimized(lengths.forall(100), np.zeros((100, 3), np.float32), X)
    assert "shufflevector" in source and "gather" not in source


def test_square_cubes_read_their_tiles_without_gathers():
    @cb.kernel
    def tiles(x, out):
        tile = cb.shared(cb.f32, (16, 16))
        tile[cb.UNIT_POS_Y, cb.UNIT_POS_X] = x[cb.ABSOLUTE_POS_Y, cb.ABSOLUTE_POS_X]
        cb.sync_cube()
        total = 0.0
        for k in range(16):
            total += tile[cb.UNIT_POS_Y, k] * tile[k, cb.UNIT_POS_X]
        out[cb.ABSOLUTE_POS_Y, cb.ABSOLUTE_POS_X] = total

    source = optimized(tiles[(2, 2), (16, 16)], GRID, GRID)
    assert "gather" not in source and "scatter" not in source


def test_only_an_arbitrary_index_gathers():
    @cb.kernel
    def take(x, indices, out):
        out[cb.ABSOLUTE_POS] = x[indices[cb.ABSOLUTE_POS]]

    source = optimized(take.forall(10), X, np.zeros(10, np.int32), X)
    assert "gather" in source and "load <32 x i32>" in source


def test_a_loop_over_a_row_has_an_unmasked_body_and_one_masked_tail():
    @cb.kernel
    def row_sums(x, out):
        total = 0.0
        for col in range(cb.UNIT_POS_PLANE, x.shape[1], 32):
            total += x[cb.CUBE_POS, col]
        out[cb.CUBE_POS] = cb.plane_sum(total)

    source = optimized(row_sums[50, 32], GRID, X)
    assert source.count("= load <32 x float>") == 1
    assert len(re.findall(r"call .*@llvm.masked.load", source)) == 1


@pytest.mark.parametrize("target", TARGETS)
def test_maths_and_halves_call_no_library(target):
    @cb.kernel
    def mixed(x, halves, brains):
        i = cb.ABSOLUTE_POS
        v = cb.exp(x[i]) + cb.log(x[i]) + cb.erf(x[i]) + cb.floor(x[i])
        halves[i] = v + halves[i]
        brains[i] = v

    import ml_dtypes

    task = mixed.forall(10).task(X, X.astype(np.float16), X.astype(ml_dtypes.bfloat16))
    assembly = task.compile(target, {"source": "assembly"}).source
    assert not re.search(r"^\s*(callq?|bl)\s", assembly, re.MULTILINE)
