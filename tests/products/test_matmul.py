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
from tests.reductions.cases import posing_sim

SHAPES = [
    ((70, 33), (33, 150)),
    ((3, 9, 40), (40, 17)),
    ((2, 1, 7, 5), (3, 5, 6)),
    core(((37, 131), (131,))),
    ((131,), (2, 131, 45)),
    core(((3, 70), (70, 300))),
    ((200,), (200,)),
    ((300, 3, 4), (300, 4, 2)),
    ((700, 3), (3, 3)),
    ((6, 9000), (9000, 5)),
    ((0, 4), (4, 3)),
    ((2, 5, 0), (0, 3)),
    ((0, 5, 6), (6, 3)),
]


def on(device, *arrays):
    return [cb.asarray(x, device=device) for x in arrays]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_each_kind_of_shape_gives_numpys_product(device, shapes):
    rng = np.random.default_rng(0)
    a, b = (numbers(rng, cb.f32, shape) for shape in shapes)
    assert_is_product(cb.matmul(*on(device, a, b)).numpy(), a, b)


def random_case(rng):
    """Shapes with sizes on both sides of every threshold, and batch axes that broadcast."""
    m, n, k = rng.choice([0, 1, 2, 3, 4, 5, 13, 31, 64, 65, 130], 3, p=[0.02] + [0.098] * 10)
    batch = rng.integers(1, 4, rng.integers(3))
    ours = [np.where(rng.random(len(batch)) < 0.3, 1, batch)[rng.integers(2) :] for _ in "ab"]
    a = (k,) if rng.random() < 0.15 else (*ours[0], m, k)
    return a, (k,) if rng.random() < 0.15 else (*ours[1], k, n)


TYPES = [cb.f32, cb.f32, cb.f64, cb.f16, cb.i8, cb.u8, cb.i32, cb.i64, cb.bool_, cb.c64]


def check_random_products(device, seed, count, types):
    rng, layouts = np.random.default_rng(seed), list(LAYOUTS.values())
    for _ in range(count):
        first, second = (types[k] for k in rng.integers(len(types), size=2))
        dtypes = first, first if rng.random() < 0.6 else second
        a, b = map(numbers, [rng] * 2, dtypes, random_case(rng))
        expected = np.matmul(np.zeros_like(a), np.zeros_like(b))
        x, y = (laid_out(z, layouts[rng.integers(4)], device) for z in (a, b))
        out = None
        if expected.ndim and rng.random() < 0.4:
            out = laid_out(np.ones_like(expected), layouts[rng.integers(4)], device)
        found = cb.matmul(x, y, out)
        assert (out is None or found is out) and found.dtype == expected.dtype
        assert_is_product(found.numpy(), a, b)


@pytest.mark.parametrize(("seed", "kind"), [(0, "threads"), (1, "large GPU"), (2, "narrow planes")])
@pytest.mark.slow
def test_random_shapes_types_and_strides_agree_with_numpy_under_the_sanitizer(seed, kind):
    check_random_products(posing_sim(kind), seed, 15, TYPES)


def test_random_shapes_and_strides_agree_with_numpy(device):
    check_random_products(device, 2, 4, [cb.f32])


@pytest.mark.parametrize("dtype", [cb.f64, cb.bf16, cb.i8, cb.bool_, cb.c64], ids=str)
def test_each_type_gives_its_own(device, dtype):
    require_types(device, dtype.part)
    rng = np.random.default_rng(3)
    a, b = numbers(rng, dtype, (21, 150)), numbers(rng, dtype, (150, 35))
    found = cb.matmul(*on(device, a, b))
    assert found.dtype == dtype.dtype
    assert_is_product(found.numpy(), a, b)


@pytest.mark.parametrize(
    ("given", "asked"), [("i1", "i4"), ("f2", "f4"), ("f8", "f2"), ("i8", "i1"), ("?", "i2")]
)
def test_dtype_casts_the_operands_first(given, asked):
    rng = np.random.default_rng(4)
    a, b = (numbers(rng, cb.dtypes.as_dtype(given), shape) for shape in [(9, 70), (70, 11)])
    found = cb.matmul(*on("sim", a, b), dtype=asked).numpy()
    assert found.dtype == asked
    assert_is_product(found, a.astype(asked), b.astype(asked))


def test_an_out_of_another_type_gets_the_result_after_it_has_wrapped():
    a = numbers(np.random.default_rng(5), cb.i8, (7, 7))
    out = cb.matmul(*on("sim", a, a), cb.empty((7, 7), cb.f32, device="sim"))
    np.testing.assert_array_equal(out.numpy(), np.matmul(a, a, np.empty((7, 7), np.float32)))


def test_nan_and_infinity_reach_only_their_own_rows_and_columns(device):
    if not cb.client(device).target.strict_floats:
        pytest.skip("the driver may assume that no value is NaN")
    a, b = np.ones((19, 33), np.float32), np.ones((33, 21), np.float32)
    a[18, 32], a[3, 0], b[5, 20], b[0, 1] = np.nan, np.inf, -np.inf, 0
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    np.testing.assert_array_equal(cb.matmul(*on(device, a, b)).numpy(), expected)


def dequantised(weight, scale, zero):
    return (weight - zero) * scale


@pytest.mark.parametrize("tokens", [(), core((45,))])
def test_weights_are_dequantised_as_they_are_read(device, tokens):
    rng = np.random.default_rng(6)
    weights, scales = numbers(rng, cb.i8, (203, 150)), numbers(rng, cb.f32, (203, 1))
    x, expected = numbers(rng, cb.f32, (*tokens, 150)), dequantised(weights, scales, np.float32(2))
    w, s, v = on(device, weights, scales, x)
    assert_is_product(cb.matmul(v, cb.map(dequantised, w.T, s.T, 2.0)).numpy(), x, expected.T)


def test_both_operands_may_be_maps(device):
    rng = np.random.default_rng(7)
    a, b, c = (numbers(rng, cb.f32, shape) for shape in [(2, 40, 1), (140,), (140, 33)])
    x, y, z = on(device, a, b, c)
    found = cb.matmul(cb.map(lambda p, q: p - q, x, y), cb.map(abs, z))
    assert_is_product(found.numpy(), a - b, abs(c))


def test_out_may_be_an_operand_or_overlap_one(device):
    original = np.random.default_rng(8).integers(-2, 3, (71, 70)).astype(np.float32)
    expected, (x,) = original.copy(), on(device, original)
    for a, b, out in [np.s_[:70, :70, :70], np.s_[1:, :70, :70], np.s_[:70, 1:, 1:]]:
        np.matmul(expected[a].copy(), np.sign(expected[b]), expected[out])
        cb.matmul(
            x[a], cb.map(cb.sign, x[b]) if a != b else cb.asarray(cb.map(cb.sign, x[b])), x[out]
        )
        np.testing.assert_allclose(x.numpy(), expected, rtol=1e-6)


def test_the_operands_broadcast_to_fill_out():
    a, out = np.arange(6.0).reshape(2, 3), np.empty((4, 2, 2))
    np.testing.assert_array_equal(cb.matmul(a, a.T, out), np.broadcast_to(a @ a.T, out.shape))


@pytest.mark.parametrize(
    ("a", "b", "out", "dtype"),
    [
        (np.ones((2, 3)), np.ones((4, 2)), np.ones((2, 2)), None),
        (np.ones(3), np.ones(4), None, None),
        (np.ones((2, 3)), 2.0, None, None),
        (np.ones(()), np.ones(3), None, None),
        (np.ones((2, 2, 3)), np.ones((3, 3, 2)), None, None),
        (np.ones((2, 3)), np.ones((3, 2)), np.ones((2, 3)), None),
        (np.ones((4, 2, 3)), np.ones((3, 2)), np.ones((2, 2)), None),
        (np.ones((2, 3)), np.ones((3, 2)), np.ones((2, 2), int), None),
        (np.ones((2, 3)), np.ones((3, 2)), np.ones((2, 2)), int),
        (np.ones((2, 3)), np.ones((3, 2)), np.broadcast_to(1.0, (2, 2)), None),
        (np.ones((2, 3)), np.ones((3, 2)), [[1, 1], [1, 1]], None),
    ],
)
def test_a_bad_call_raises_what_numpy_does_and_leaves_out_alone(a, b, out, dtype):
    with pytest.raises((TypeError, ValueError)) as theirs:
        np.matmul(a, b, out, dtype=dtype)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        cb.matmul(a, b, out, dtype=dtype)
    assert out is None or np.all(np.equal(out, 1))


def test_arrays_as_people_have_them_give_the_same_result(tmp_path):
    a = np.arange(30.0).reshape(5, 6)
    np.save(tmp_path / "a.npy", a)
    misaligned = np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape)
    for x in (np.load(tmp_path / "a.npy", "r"), a.astype(">f8"), misaligned, a.tolist()):
        np.testing.assert_array_equal(cb.matmul(x, a.T), a @ a.T, strict=True)
    swapped = np.empty((5, 5), ">f8")
    assert cb.matmul(a, a.T, swapped) is swapped and np.array_equal(swapped, a @ a.T)
    assert type(cb.matmul(a[0], a[1])) is np.float64


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")
    a = torch.arange(30.0).reshape(5, 6)
    for _ in range(3):
        assert torch.equal(cb.matmul(a, a.T), a @ a.T)
    out = torch.empty(5, 5)
    assert cb.matmul(a, a.T, out) is out and torch.equal(out, a @ a.T)


def test_jax_arrays_give_jax_arrays():
    jnp = pytest.importorskip("jax.numpy")
    a = jnp.arange(30.0).reshape(5, 6)
    found = cb.matmul(a, a.T)
    assert type(found) is type(a) and (found == a @ a.T).all()


def test_repeated_calls_follow_new_sizes_layouts_and_overlaps():
    rng = np.random.default_rng(9)
    for m, n, k in rng.choice([5, 6, 40, 47, 300], (40, 3)):
        a, b = numbers(rng, cb.f32, (m, k)), numbers(rng, cb.f32, (k, n))
        x = a.copy()
        assert_is_product(cb.matmul(x, b, x if n == k else np.empty((m, n), np.float32)), a, b)


def test_no_way_of_sharing_the_work_changes_a_bit():
    rng = np.random.default_rng(10)
    a, b = numbers(rng, cb.f32, (400, 700)), numbers(rng, cb.f32, (700, 600))
    whole = cb.matmul(a, b)
    np.testing.assert_array_equal(cb.matmul(a[31:50], b[:, 7:99]), whole[31:50, 7:99])
    before = cb.config.num_threads()
    try:
        for threads in (1, 5):
            cb.set_num_threads(threads)
            np.testing.assert_array_equal(cb.matmul(a, b), whole)
    finally:
        cb.set_num_threads(before)


@pytest.mark.core
def test_a_capture_records_it(device):
    start = np.random.default_rng(11).integers(-1, 2, (9, 9)).astype(np.float32)
    x, step = on(device, start.copy(), start)
    with cb.capture() as graph:
        cb.matmul(x, step, x)
    np.testing.assert_array_equal(x.numpy(), start)
    graph.run(2)
    np.testing.assert_array_equal(x.numpy(), start @ start @ start)


def test_dask_arrays_give_lazy_ones():
    da = pytest.importorskip("dask.array")
    rng = np.random.default_rng(12)
    for shapes in [((2, 1, 20, 30), (3, 30, 11)), ((30,), (30, 11)), ((20, 30), (30,))]:
        a, b = (numbers(rng, cb.f32, shape) for shape in shapes)
        found = cb.matmul(cb.map(abs, da.from_array(a, 12)), da.from_array(b, 7))
        assert isinstance(found, da.Array) and found.dtype == np.float32
        assert_is_product(found.compute(scheduler="synchronous"), abs(a), b)
    with pytest.raises(ValueError, match="do not line up"):
        cb.matmul(da.ones((3, 4)), np.ones((5, 3)))


def test_more_cubes_and_longer_loops_than_some_drivers_allow(device):
    if not cb.client(device).properties.max_loop_iterations:
        pytest.skip("the device has no such limits")
    a, b = np.ones((70_000, 5, 5), np.float32), np.ones((5, 70_000), np.float32)
    x, y = on(device, a, b)
    np.testing.assert_array_equal(cb.matmul(x, x).numpy(), 5)
    np.testing.assert_array_equal(cb.matmul(y, y.T).numpy(), 70_000)
