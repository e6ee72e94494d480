import re

import numpy as np
import pytest

import cubelet as cb
from tests.products.operands import (
    LAYOUTS,
    assert_is_product,
    core,
    laid_out,
    numbers,
    require_types,
)


@cb.kernel
def product(a, b, out, add):
    cb.cube_matmul(a, b, out, add)


@cb.kernel
def strided_product(a, b, out, m, n, k, steps, add):
    """The strides are run-time values, so one compile serves every layout."""
    cb.cube_matmul(
        a[:: steps[0], :: steps[1]][:m, :k],
        b[:: steps[2], :: steps[3]][:k, :n],
        out[:: steps[4], :: steps[5]][:m, :n],
        add,
    )


def run(device, kernel, units, *arguments, out=2):
    held = [cb.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments]
    kernel[1, units](*held)
    return held[out].numpy()


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        core(cb.f32, cb.f32, cb.f32),
        (cb.f64, cb.f64, cb.f64),
        (cb.f16, cb.f16, cb.f32),
        core(cb.bf16, cb.bf16, cb.bf16),
        (cb.i8, cb.i8, cb.i32),
        (cb.u8, cb.f16, cb.f16),
    ],
)
def test_any_sizes_and_steps_give_numpys_product(device, left, right, result):
    require_types(device, left, right, result)
    rng = np.random.default_rng(1)
    sizes = [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (13, 70, 41), (70, 16, 64), (5, 129, 7)]
    for case, (m, n, k) in enumerate(sizes + rng.integers(1, 40, (4, 3)).tolist()):
        steps = tuple(rng.choice([1, 1, 1, 2, -1], 6).tolist()) if case % 2 else (1,) * 6
        a, b = numbers(rng, left, (140, 144)), numbers(rng, right, (140, 272))
        out, add = numbers(rng, result, (140, 272)), case % 3 == 0
        found = run(device, strided_product, 64, a, b, out.copy(), m, n, k, steps, add).copy()
        x, y = a[:: steps[0], :: steps[1]][:m, :k], b[:: steps[2], :: steps[3]][:k, :n]
        old, new = (z[:: steps[4], :: steps[5]][:m, :n] for z in (out, found))
        assert_is_product(new, x, y, old if add else 0)
        new[...] = old
        np.testing.assert_array_equal(found, out)


@pytest.mark.parametrize(
    "dtypes",
    [core((cb.f32,) * 3), (cb.bf16,) * 3, (cb.i16, cb.u32, cb.i64)],
    ids=["f32", "bf16", "ints"],
)
def test_products_larger_than_every_block(device, dtypes):
    if not cb.client(device).target.planes_run_in_turn:
        pytest.skip("only this kind of device cuts a product into blocks")
    rng = np.random.default_rng(2)
    for m, n, k in [(541, 595, 326), (50, 128, 64), (3, 1100, 300), (11, 640, 77)]:
        for layouts in ["CCC", "FFF", "CFC"]:
            shapes = (m, k), (k, n), (m, n)
            a, b, old = (numbers(rng, *pair) for pair in zip(dtypes, shapes, strict=True))
            held = [
                laid_out(x, LAYOUTS[c], device) for x, c in zip((a, b, old), layouts, strict=True)
            ]
            product[1, 1](*held, m > 5)
            assert_is_product(held[2].numpy(), a, b, old if m > 5 else 0)


def test_subnormal_bfloats_are_not_taken_for_zero(device):
    client = cb.client(device)
    if not (client.target.planes_run_in_turn or client.properties.matrix_types):
        pytest.skip("the device has no instruction for products of bf16")
    rng = np.random.default_rng(4)
    for row, column in [(None, None), (50, None), (None, 70)]:
        a, b = numbers(rng, cb.bf16, (101, 288)), numbers(rng, cb.bf16, (288, 150))
        if row:
            a[row], b = a[row] * 2.0**-130, b * 2.0**100
        if column:
            b[:, column], a = b[:, column] * 2.0**-130, a * 2.0**100
        a, b = a.astype(cb.bf16.dtype), b.astype(cb.bf16.dtype)
        found = run(device, product, 64, a, b, np.zeros((101, 150), np.float32), False)
        assert_is_product(found, a, b)


@cb.kernel
def cubed(x, out):
    """Each cube's matrix to the third power, plus one, by way of shared memory."""
    tile, square = cb.shared(cb.f32, (12, 12)), cb.shared(cb.f32, (12, 13))
    for k in range(cb.UNIT_POS, 144, cb.CUBE_DIM):
        tile[k // 12, k % 12] = x[cb.CUBE_POS, k // 12, k % 12]
    for half in range(2):
        rows = slice(6 * half, 6 * half + 6)
        cb.cube_matmul(tile[:, rows], tile[rows], square[:, 1:], add=half > 0)
    cb.cube_matmul(square[:, 1:], tile, out[cb.CUBE_POS])
    for k in range(cb.UNIT_POS, 144, cb.CUBE_DIM):
        out[cb.CUBE_POS, 11 - k // 12, k % 12] += 1


@pytest.mark.parametrize("units", [1, 20, core((8, 9))])
def test_it_is_a_barrier_for_shared_and_global_memory(device, units):
    x = np.random.default_rng(3).integers(-3, 4, (3, 12, 12)).astype(np.float32)
    out = cb.empty(x.shape, cb.f32, device=device)
    cubed[3, units](cb.asarray(x, device=device), out)
    np.testing.assert_array_equal(out.numpy(), x @ x @ x + 1)


@cb.kernel
def picked(x, y, out, i):
    cb.cube_matmul(x[i], y, out)


@pytest.mark.core
def test_a_bad_shape_or_index_raises_and_writes_nothing(device):
    x, y = cb.ones((2, 5, 6), cb.f32, device=device), cb.ones((7, 8), cb.f32, device=device)
    out = cb.zeros((5, 8), cb.f32, device=device)
    with pytest.raises(cb.KernelAssertionError, match="as many columns as `b` has rows"):
        picked[1, 32](x, y, out, 0)
        out.numpy()
    with pytest.raises(cb.KernelIndexError, match="index 9000000 is out of bounds"):
        picked[1, 32](x, y[:6], out, 9000000)
        out.numpy()
    assert not out.numpy().any()


def test_the_interpreter_finds_an_out_that_overlaps_an_operand():
    x = cb.ones((9, 9), cb.f32, device="sim")
    with pytest.raises(cb.SanitizerError, match="cube_matmul"):
        product[1, 32](x, x, x, False)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, n: cb.cube_matmul(x[cb.UNIT_POS :], x, x), "can differ from unit"),
        (lambda x, n: cb.cube_matmul(x, x, x, cb.UNIT_POS > 0), "can differ from unit"),
        (lambda x, n: cb.UNIT_POS > 0 and cb.cube_matmul(x, x, x) is None, "must reach this"),
        (lambda x, n: cb.cube_matmul(x[0], x, x), "`a` has 1 axis"),
        (lambda x, n: cb.cube_matmul(x, 2.0, x), "`b` is a"),
        (lambda x, n: cb.cube_matmul(x, x, cb.local(cb.f32, (8, 8))), "`out` is a local array"),
        (lambda x, n: cb.cube_matmul(x, x, n), "is a float, but `out` holds i32"),
        (
            lambda x, n: cb.cube_matmul(cb.shared(int, (8, 3)), cb.shared(int, (4, 8)), n),
            "3 against 4",
        ),
    ],
)
def test_misuse_is_named(body, message):
    arrays = np.ones((8, 8), np.float32), np.ones((8, 8), np.int32)
    with pytest.raises(cb.KernelCompileError, match=message):
        cb.kernel(body)[1, 32].task(*arrays).kernel_definition()


def test_forall_has_no_cube_to_share_it():
    with pytest.raises(cb.KernelCompileError, match="needs a cube of a known size"):
        product.forall(4).task(*np.ones((3, 8, 8)), False).kernel_definition()


@pytest.mark.parametrize(
    ("target", "instruction"), [("haswell", r"vfmadd\w+ps.*ymm"), ("aarch64", r"fmla\s+v\d+\.4s")]
)
def test_each_processor_gets_a_tile_of_its_own_vectors(target, instruction):
    task = product[1, 1].task(*np.ones((3, 8, 8), np.float32), False)
    code = task.compile(f"cpu:{target}", {"source": "assembly"}).source
    # Haswell's loop takes four steps at once, and has a second loop for the rest.
    name, sums = {"haswell": ("6x2", 12 * 5), "aarch64": ("6x4", 24)}[target]
    tile = re.search(rf"tile\.f32\.{name}\S*:.*?\bretq?\b", code, re.DOTALL)[0]
    assert len(re.findall(instruction, tile)) == sums
