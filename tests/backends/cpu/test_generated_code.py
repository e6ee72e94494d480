"""What the code generator makes of common kernels, read from the LLVM IR and the assembly."""

import itertools
import re
import runpy

import numpy as np
import pytest

import cubelet as cb
from cubelet import ir
from cubelet.backends.cpu.codegen.arithmetic import NativeOperations
from cubelet.backends.cpu.compiler import CpuCompiler
from cubelet.backends.cpu.machine import find_machine
from cubelet.backends.cpu.symbols import undefined_symbols
from cubelet.dtypes import ELEMENT_TYPES
from cubelet.ir import Op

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


@pytest.mark.parametrize("target", ["host", "haswell", "x86-64-v2", "aarch64"])
def test_no_native_operation_on_floats_calls_a_library(target):
    """Every other operation is written in terms of these, so no maths function calls one."""
    machine, program = find_machine(target), ir.Program("every", lanes=4)
    is_native, b = NativeOperations(machine.features), ir.Builder(program)
    buffers = {t: ir.Buffer("x", t, ir.Space.GLOBAL) for t in ELEMENT_TYPES}
    program.buffers, places = list(buffers.values()), itertools.count(0, 4)

    def load(dtype):
        return b.access(Op.LOAD, buffers[dtype], place())[0]

    def place():
        return b.op(Op.ADD, b.op(Op.UNIT_POS), b.index(next(places)))

    for op, dtype in itertools.product(Op, (cb.f16, cb.bf16, cb.f32, cb.f64)):
        results = []
        if op in (Op.CAST, Op.RAW_CAST) and dtype in op.types:
            pairs = [(dtype, to) for to in buffers if op is Op.CAST or to.is_integer]
            pairs += [(to, source) for source, to in pairs if op is Op.CAST]
            results = [b.op(op, load(s), to=to) for s, to in pairs if is_native(op, s, to)]
        elif op.pure and op.form in (ir.Form.MAP, ir.Form.TEST) and dtype in op.types:
            operands = [load(dtype) for _ in range(op.arity)]
            results = [b.op(op, *operands)] if is_native(op, dtype, dtype) else []
        for result in results:
            b.access(Op.STORE, buffers[result.type], place(), operands=[result])
    b.jump(program.root.end)
    program.cube_dim = 4, 1, 1
    compiled = CpuCompiler(machine).compile_program(program)
    assert "llvm.floor.v4f64" in compiled.source and "llvm.sqrt.v4f32" in compiled.source
    assert undefined_symbols(compiled.binary) == []


def loops_of(launch, *args):
    """The loops of haswell's assembly that are one block each, and so have no check or mask."""
    assembly = launch.task(*args).compile("cpu:haswell", {"source": "assembly"}).source
    return [
        m[0] for m in re.finditer(r"^(\.L\w+):.*\n(?:\s+[^j\s].*\n)+\s+j\w+\s+\1$", assembly, re.M)
    ]


@pytest.mark.parametrize("edge", ["guard", "clamp", "wrap"])
def test_a_stencil_has_no_tests_away_from_its_edges(edge):
    @cb.kernel
    def smooth(x, out, edge: cb.Comptime[str]):
        i, n = cb.ABSOLUTE_POS, len(x)
        if edge == "guard":
            if 0 < i < n - 1:
                out[i] = x[i - 1] - x[i + 1]
        elif edge == "clamp":
            out[i] = x[max(i - 1, 0)] - x[min(i + 1, n - 1)]
        else:
            out[i] = x[(i - 1) % n] - x[(i + 1) % n]

    steady = [loop for loop in loops_of(smooth.forall(1000), X, X, edge) if "vsubps" in loop]
    assert steady and not any(re.search("gather|mask|div", loop) for loop in steady)


def test_one_lane_leaves_a_units_own_loop_to_llvm():
    @cb.kernel
    def add_rows(x, out):
        for j in range(x.shape[1]):
            out[cb.ABSOLUTE_POS, j] = x[cb.ABSOLUTE_POS, j] + 1

    assert any(re.search("vaddps.*ymm", loop) for loop in loops_of(add_rows.forall(1), GRID, GRID))


def test_lanes_that_walk_their_own_rows_move_tiles():
    @cb.kernel(lanes=8)
    def running_sums(x, out):
        total = 0.0
        for j in range(x.shape[1]):
            total += x[cb.ABSOLUTE_POS, j]
            out[cb.ABSOLUTE_POS, j] = total

    tiles = [loop for loop in loops_of(running_sums.forall(50), GRID, GRID) if "unpck" in loop]
    assert tiles and not any("gather" in loop for loop in tiles)


def test_bytes_of_an_image_are_summed_in_16_bit_lanes():
    @cb.kernel
    def average(image, out):
        y, x, c = cb.grid_index()
        out[y, x, c] = (int(image[y, x, c]) + image[y, x + 1, c] + image[y + 1, x, c]) >> 2

    image = np.zeros((99, 99, 3), np.uint8)
    (steady,) = (
        loop for loop in loops_of(average.forall((98, 98, 3)), image, image) if "ymm" in loop
    )
    assert "vpaddw" in steady and not re.search("vpadd[dq]|vpmovzxb[dq]", steady)


def test_floats_become_indices_in_32_bit_lanes():
    @cb.kernel(lanes=8)
    def look_up(x, table):
        x[cb.ABSOLUTE_POS] = table[int(x[cb.ABSOLUTE_POS])]

    assert "fptosi <8 x float> %" in (source := optimized(look_up.forall(1000), X, X))
    assert re.search(r"fptosi <8 x float> \S+ to <8 x i32>", source)


def test_a_thousand_unrolled_gathers_make_no_more_code_than_a_hundred():
    @cb.kernel
    def total(x, index, out, count: cb.Comptime[int]):
        value = 0.0
        for k in cb.unroll(range(count)):
            value += x[index[k, cb.ABSOLUTE_POS]] * (k * k % 7)
        out[cb.ABSOLUTE_POS] = value

    x, out = np.arange(50.0), np.zeros(70)
    index, sizes = np.random.default_rng(0).integers(0, 50, (1000, 70)), []
    for count in (100, 1000):
        total.forall(70)(x, index, out, count)
        np.testing.assert_array_equal(out, np.arange(count) ** 2 % 7 @ x[index[:count]])
        sizes.append(total.forall(70).task(x, index, out, count).compile("cpu").source.count("\n"))
    assert sizes[1] < 1.2 * sizes[0]


def test_a_fault_in_rerolled_lines_names_its_own_line(tmp_path):
    lines = [f"    total += x[cb.ABSOLUTE_POS + {k}]\n" for k in range(100)]
    path = tmp_path / "long.py"
    path.write_text(f"def long(x, out):\n    total = 0.0\n{''.join(lines)}    out[0, 0] = total\n")
    kernel = cb.kernel(runpy.run_path(str(path), {"cb": cb})["long"])
    with pytest.raises(cb.KernelIndexError, match=r"(?s)long.py:63,.*POS \+ 60.*index 60 "):
        kernel.forall(1)(X[:60], GRID)
    with pytest.raises(cb.KernelIndexError, match=r"long.py:103,"):
        kernel.forall(1)(X[:100], GRID[:0])


BYTES = np.zeros((300, 300), np.uint8)


def steady_loop(launch, *args):
    """The first loop that stores vectors and has no branch inside it."""
    for block in optimized(launch, *args).split("\n\n"):
        if "store <" in block and re.search(rf"label %{re.escape(block.split(':')[0])}\b", block):
            return block
    raise AssertionError("every loop has a branch")


def test_a_store_on_both_sides_of_a_branch_is_one_plain_store():
    @cb.kernel
    def threshold(image, out):
        y, x = cb.grid_index()
        if image[y, x] > 128:
            out[y, x] = 200
        elif image[y, x] > 9:
            out[y, x] = 50
        else:
            out[y, x] = 1

    block = steady_loop(threshold.forall(BYTES.shape), BYTES, BYTES)
    assert "load <32 x i8>" in block and "select <32 x i1>" in block


def test_clamped_neighbours_of_a_pixel_are_plain_loads_away_from_the_borders():
    @cb.kernel
    def smear(image, out):
        y, x, c = cb.grid_index()
        last = image.shape[1] - 1
        out[y, x, c] = image[y, max(x - 1, 0), c] + image[y, min(x + 1, last), c]

    image = np.zeros((300, 300, 3), np.uint8)
    block = steady_loop(smear.forall(image.shape), image, image)
    assert re.search(r"load <\d+ x i8>", block) and "gather" not in block


def test_what_a_whole_row_loads_alike_is_not_loaded_for_each_plane():
    @cb.kernel
    def scale_rows(x, factors, out):
        i, j = cb.grid_index()
        out[i, j] = x[i, j] * factors[i]

    x = np.zeros((300, 300), np.float32)
    assert "load float" not in steady_loop(scale_rows.forall(x.shape), x, X, x)


def test_a_running_sum_along_rows_reads_its_own_stores_from_registers():
    @cb.kernel(lanes=8)
    def running(x, out):
        i = cb.ABSOLUTE_POS
        for k in range(1, x.shape[1]):
            out[i, k] = out[i, k - 1] + x[i, k]

    block = steady_loop(running.forall(50), GRID, GRID)
    assert block.count("fadd <8 x float>") == 8 and block.count("gather") == 1


def test_a_long_chain_of_elifs_is_not_much_more_code_than_a_short_one():
    def lines(count):
        def pick(x, out, i, k):
            if k < count:
                if x[i] < k:
                    out[i + k] = x[i] / k
                else:
                    pick(x, out, i, k + 1)

        @cb.kernel(lanes=8)
        def chain(x, out):
            pick(x, out, cb.ABSOLUTE_POS, 1)

        return chain.forall(900).task(X, X).compile("cpu:haswell").source.count("\n")

    assert lines(16) < 5 * lines(5)


def test_a_long_run_of_stores_on_both_sides_of_a_branch_is_still_rolled_up():
    @cb.kernel(lanes=8)
    def fill(x, out, count: cb.Comptime[int]):
        i = cb.ABSOLUTE_POS
        if x[i] > 0:
            for k in cb.unroll(range(count)):
                out[k, i] = x[i] + k
        else:
            for k in cb.unroll(range(count)):
                out[k, i] = x[i] * k

    short, long = (
        fill.forall(70).task(X, GRID, n).compile("cpu:haswell").source for n in (100, 400)
    )
    assert long.count("\n") < 1.5 * short.count("\n")
