"""Which mapping a launch gets, and that none changes a result."""

import functools
import math
import re

import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.cpu import module
from cubelet.backends.cpu.mapping import Mapping
from cubelet.ir.program import LANE_COUNTS


@pytest.fixture(autouse=True)
def two_threads():
    cb.set_num_threads(2)
    yield
    cb.set_num_threads(None)


def mapping_of(launch, *args, target="cpu:haswell"):
    return Mapping(**launch.task(*args).compile(target).metadata["mapping"])


@cb.kernel
def multiply_rows(starts, columns, values, x, out):
    row = cb.ABSOLUTE_POS
    total = 0.0
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    out[row] = total


def smooth_rows(x, y):
    row = cb.ABSOLUTE_POS
    level = 0.0
    for t in range(x.shape[1]):
        level = 0.5 * level + x[row, t]
        y[row, t] = level


@cb.kernel
def difference(x, out):
    i, j = cb.grid_index()
    out[i, j] = x[i + 1, j] - x[i, j + 1]


def test_rows_whose_lengths_are_data_get_one_lane():
    index, x = np.zeros(9001, np.int32), np.zeros(9000)
    assert mapping_of(multiply_rows.forall(9000), index, index, x, x, x).lanes == 1


def test_a_few_long_units_get_one_lane_and_many_get_more():
    for rows, is_scalar in ((2, True), (512, False)):
        x = np.zeros((rows, 1000))
        assert (mapping_of(cb.kernel(smooth_rows).forall(rows), x, x).lanes == 1) == is_scalar


@pytest.mark.parametrize(("order", "axis"), [("C", 1), ("F", 0)])
def test_lanes_follow_the_axis_of_stride_one(order, axis):
    x = np.zeros((300, 300), order=order)
    assert mapping_of(difference.forall((299, 299)), x, x).axis == axis


def test_short_rows_get_no_more_lanes_than_they_fill():
    x = np.zeros((3000, 9), np.float32)
    assert mapping_of(difference.forall((2999, 8)), x, x).lanes == 8


def test_neon_gets_fewer_lanes_for_arithmetic_on_doubles():
    @cb.kernel
    def waves(x):
        x[cb.ABSOLUTE_POS] = math.sin(x[cb.ABSOLUTE_POS]) * math.exp(x[cb.ABSOLUTE_POS])

    assert 4 <= mapping_of(waves.forall(9000), np.zeros(9000), target="cpu:aarch64").lanes <= 16


def test_a_later_launch_of_another_shape_gets_its_own_mapping():
    kernel, client = cb.kernel(smooth_rows), cb.client("cpu")
    few, many = (cb.zeros((rows, 300), device=client) for rows in (1, 2000))
    assert "1 lane " in kernel.forall(1).explain(few, few).splitlines()[0]
    compiles = cb.cache_info().compiles
    assert " lanes " in kernel.forall(2000).explain(many, many).splitlines()[0]
    assert cb.cache_info().compiles == compiles


def test_an_explanation_names_the_line_and_the_other_mappings():
    index, x = np.zeros(9001, np.int32), np.zeros(9000)
    first, *rest = multiply_rows.forall(9000).explain(index, index, x, x, x).splitlines()
    assert first == "multiply_rows on cpu: 1 lane along axis 0, because the cost model chose it."
    line = multiply_rows.__wrapped__.__code__.co_firstlineno + 4
    assert any(f"test_mapping.py:{line}: units leave this loop" in text for text in rest)
    assert sum(bool(re.search(r"\d\.\d\d  \d+ lane", text)) for text in rest) == len(LANE_COUNTS)


def test_every_device_explains_a_launch_without_running_it(device):
    x, out = (
        cb.asarray(np.eye(9, dtype=np.float32), device=device),
        cb.zeros((9, 9), cb.f32, device=device),
    )
    assert difference.forall((8, 8)).explain(x, out).startswith(f"difference on {device.device}: ")
    assert not out.numpy().any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fused_products_and_maths_have_the_same_bits_at_every_width(dtype):
    def mixed(x, y, out):
        i = cb.ABSOLUTE_POS
        a, b, total = x[i], y[i], 0.0
        for k in range(len(x) // 8):
            total += x[k] * b
        out[0, i] = a * b + total * a - b / 3
        out[1, i] = cb.rsqrt(abs(a)) * cb.rsqrt(y[0] ** 2) + math.exp(b) * math.log(abs(a) + 1)
        out[2, i] = min(a * 0, b * 0)
        out[3, i] = max(a * 0, -0.0) + math.tanh(a) ** 3

    x, y = np.random.default_rng(0).standard_normal((2, 301)).astype(dtype)
    found = set()
    for lanes in LANE_COUNTS:
        out = np.zeros((4, 301), dtype)
        cb.kernel(lanes=lanes)(mixed).forall(301)(x, y, out)
        found.add(out.tobytes())
    assert len(found) == 1
    a, b = x.astype(np.float64), y.astype(np.float64)
    np.testing.assert_allclose(out[0], a * b + a[:37].sum() * b * a - b / 3, 1e-4, 1e-4)


@pytest.mark.parametrize("shift", [0, 1, 3])
def test_tiles_allow_for_an_output_that_overlaps_the_input(shift):
    kernel = cb.kernel(lanes=8)(smooth_rows)
    x = np.random.default_rng(0).integers(0, 9, (19, 40)).astype(np.float64)
    for _ in range(4):  # The first is apart, and the others are repeats.
        source = x.copy()
        kernel.forall(19)(x[:, :37], source[:, :37])
        ours, theirs = x.copy(), x.copy()
        kernel.forall(19)(ours[:, :37], ours[:, shift : 37 + shift])
        level = np.zeros(19)
        for t in range(37):
            theirs[:, t + shift] = level = 0.5 * level + theirs[:, t]
        np.testing.assert_array_equal(ours, theirs)


def test_axes_are_merged_only_in_launches_whose_arrays_are_dense():
    @cb.kernel
    def number(x, out):
        out[cb.grid_index()] = x[cb.grid_index()] + cb.ABSOLUTE_POS

    whole = np.arange(6 * 7 * 9).reshape(6, 7, 9)
    for x in (whole[:, :5, :5].copy(), whole[:, :5, :5], whole[:, :, :5].copy(), whole[::-1]):
        out = np.zeros((6, 5, 5), int)
        number.forall(out.shape)(x, out)
        np.testing.assert_array_equal(out, x[:, :5, :5] + np.arange(150).reshape(6, 5, 5))
    with pytest.raises(cb.KernelIndexError, match=r"index \(5, 0, 0\) .* shape \(5, 5, 5\)"):
        number.forall(out.shape)(out[:5].copy(), out)


class Stopwatch:
    """Stands in for the clock, by which a launch takes `seconds[lanes]`."""

    def __init__(self, monkeypatch, seconds):
        self.now, self.widths = 0.0, []
        execute, run = module.CpuModule._execute, module.CpuModule.run

        def timed(inner, variant, *args):
            self.now += seconds[variant.mapping.lanes]
            self.widths.append(variant.mapping.lanes)
            execute(inner, variant, *args)

        def undecided(inner, *args):
            """The pool has the real clock, so it is left no launch to make by itself."""
            run(inner, *args)
            for size_class in inner._delegated:
                inner._code.choices[size_class].budget = 0
            inner._delegated.clear()

        monkeypatch.setattr(module, "time", self)
        monkeypatch.setattr(module.CpuModule, "_execute", timed)
        monkeypatch.setattr(module.CpuModule, "run", undecided)
        monkeypatch.setattr(type(difference.forall(1)), "_trace", lambda *_: None)

    def perf_counter(self):
        return self.now


def count_up(x, turns):
    for _ in range(turns):
        x[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] * 3 % 1000 + 1


def launch_often(times):
    kernel, x, expected = cb.kernel(count_up), np.zeros(5000, np.int32), 0
    for _ in range(times):
        kernel.forall(5000)(x, 1)
        expected = expected * 3 % 1000 + 1
    assert (x == expected).all()  # No unit ran twice.
    return kernel.forall(5000).explain(x, 1).splitlines()[0]


def test_measurement_corrects_the_model_and_is_kept_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path))
    clock = Stopwatch(monkeypatch, dict.fromkeys(LANE_COUNTS, 1.0) | {1: 0.5})
    assert re.search(r"1 lane .* measured at 2.00 times the speed of \d+ lanes", launch_often(150))
    assert clock.widths[0] != 1 and clock.widths.count(1) > 75

    clock.widths.clear()
    assert "1 lane " in launch_often(3)
    assert clock.widths == [1, 1, 1]

    clock.widths.clear()
    monkeypatch.setenv("CUBELET_AUTOTUNE", "off")
    assert "the cost model chose it" in launch_often(150)
    assert len(set(clock.widths)) == 1 and 1 not in clock.widths


def test_candidates_that_lose_cost_a_tenth_of_the_time_at_most(monkeypatch, tmp_path):
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path))
    first = mapping_of(cb.kernel(count_up).forall(5000), np.zeros(5000, np.int32), 1, target="cpu")
    clock = Stopwatch(monkeypatch, dict.fromkeys(LANE_COUNTS, 4.0) | {first.lanes: 1.0})
    assert f"{first}, because it was measured" in launch_often(300)
    assert len(set(clock.widths)) == 3 and clock.now <= 1.1 * 300


@pytest.mark.parametrize(
    "step", [lambda s: s * s, lambda s: max(s // 2, s - 3) + min(s, 5)], ids=["square", "extrema"]
)
def test_a_long_chain_that_reads_each_integer_twice_compiles(step):
    """An analysis that followed each read, or kept each digit, would take 2**32 steps."""

    @cb.kernel
    def flag(x, seed, varies: cb.Comptime[bool]):
        s = seed + cb.ABSOLUTE_POS if varies else seed
        for _ in cb.unroll(range(32)):
            s = step(s)
        if s > 7:
            x[cb.ABSOLUTE_POS] = 1

    def expected(s):
        for _ in range(32):
            s = (step(s) + 2**63) % 2**64 - 2**63
        return s > 7

    for varies in (False, True):
        x = np.zeros(500, np.int8)
        flag.forall(x.size)(x, 3, varies)
        assert x.tolist() == [expected(3 + i * varies) for i in range(x.size)]


@pytest.mark.parametrize("step", [max, lambda a, b: a * a * b + a / 4], ids=["max", "square"])
def test_a_long_chain_on_loads_that_all_units_share_compiles_at_one_lane(step):
    """LLVM's vectoriser would follow each of 2**60 paths through it."""

    @cb.kernel(lanes=1)
    def fold(x, out):
        value = 0.5
        for k in cb.unroll(range(60)):
            value = step(value, x[k * k % 61])
        out[cb.ABSOLUTE_POS] = value

    x, out = np.random.default_rng(0).random(61), np.zeros(5000)
    fold.forall(len(out))(x, out)
    expected = functools.reduce(step, [x[k * k % 61] for k in range(60)], 0.5)
    np.testing.assert_allclose(out, expected, 1e-9)


def test_a_very_long_kernel_does_not_get_the_widest_plane():
    @cb.kernel
    def invert_twice(a):
        a[cb.ABSOLUTE_POS] = np.linalg.inv(np.linalg.inv(a[cb.ABSOLUTE_POS]))

    task = invert_twice.forall(10_000).task(np.ones((10_000, 5, 5), np.float32))
    products = set(re.findall(r"fmul <(\d+) x float>", task.compile("cpu:haswell").source))
    assert products and "32" not in products


def test_many_short_rows_run_a_row_at_a_time_and_long_ones_do_not():
    for shape, is_whole in (((3000, 10), True), ((4, 9000), False), ((300, 900), False)):
        x = np.zeros(np.add(shape, 1))
        assert mapping_of(difference.forall(shape), x, x).whole_rows == is_whole


@pytest.mark.parametrize("lanes", [None, 8])
def test_a_kernel_compiled_for_short_rows_serves_every_other_shape(lanes):
    kernel, rng = cb.kernel(lanes=lanes)(difference.__wrapped__), np.random.default_rng(0)
    for shape in ((3000, 10), (3000, 9), (3000, 8), (3000, 1), (1, 3), (2, 9000), (3000, 0)):
        x, out = rng.random(np.add(shape, 1)), np.zeros(np.add(shape, 1))
        kernel.forall(shape)(x, out)
        np.testing.assert_array_equal(out[:-1, :-1], x[1:, :-1] - x[:-1, 1:])
        assert not out[-1].any() and not out[:, -1].any()
    x = np.zeros((3001, 11))
    assert "a row at a time" in kernel.forall((3000, 10)).explain(x, x).splitlines()[0]
    with pytest.raises(cb.KernelIndexError, match=r"index \(3000, 0\) .* shape \(3000, 11\)"):
        kernel.forall((3000, 10))(x[:3000], x.copy())
    x = np.zeros((3, 9001))
    assert "a row at a time" not in kernel.forall((2, 9000)).explain(x, x).splitlines()[0]


def test_a_lane_takes_all_the_channels_of_a_pixel_where_that_saves_gathers():
    @cb.kernel
    def mirror(image, gains, out):
        y, x, c = cb.grid_index()
        out[y, x, c] = image[y, image.shape[1] - 1 - x, c] * gains[c] + cb.ABSOLUTE_POS

    image, gains = np.random.default_rng(0).integers(0, 99, (20, 301, 3), "i4"), np.int32([1, 2, 3])
    out = np.zeros_like(image)
    assert mapping_of(mirror.forall(out.shape), image, gains, out).axis == 1
    mirror.forall(out.shape)(image, gains, out)
    positions = np.arange(out.size).reshape(out.shape)
    np.testing.assert_array_equal(out, image[:, ::-1] * gains + positions)


def test_a_load_that_a_row_shares_still_follows_the_units_own_store():
    @cb.kernel
    def relay(x, written, read, out):
        i, j = cb.grid_index()
        written[i] = x[i]
        out[i, j] = read[i]

    x, both, out = np.arange(1.0, 41), np.zeros(40), np.zeros((40, 70))
    relay.forall(out.shape)(x, both, both, out)
    assert (out == x[:, None]).all()


@pytest.mark.parametrize("taken", [0, 1])
def test_a_store_that_both_sides_share_faults_at_the_line_of_the_side_taken(taken):
    @cb.kernel
    def flag(x, out):
        i = cb.ABSOLUTE_POS
        if x[i] > 0:
            out[i] = 1
        else:
            out[i] = 2

    with pytest.raises(cb.KernelIndexError) as caught:
        flag.forall(100)(np.full(100, taken), np.zeros(99))
    line = flag.__wrapped__.__code__.co_firstlineno + (4 if taken else 6)
    assert caught.value.location.line == line


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32])
def test_integers_divide_as_in_python_on_both_sides_of_what_doubles_hold(dtype, lanes):
    @cb.kernel(lanes=lanes)
    def divide(x, y, out):
        i, j = cb.grid_index()
        a, b = out.dtype(x[j]), out.dtype(y[i])
        out[0, i, j], out[1, i, j] = a // b, a % b
        out[2, i, j], out[3, i, j] = b // a, b % a

    limits, wide = np.iinfo(dtype), np.uint64 if dtype is np.uint64 else np.int64
    sizes = [0, 1, 3, 1000003, *(2**k + d for k in (31, 49, 50, 51, 63) for d in (-3, -1, 0, 1))]
    numbers = [n for size in sizes for n in (size, -size) if limits.min <= n <= limits.max]
    # Each fills a plane, so that a large one does not take its neighbours to the slow path.
    y, x = np.array(numbers, dtype), np.repeat(np.array(numbers, dtype), 8)
    out = np.zeros((4, len(y), len(x)), wide)
    divide.forall(out.shape[1:])(x, y, out)
    pairs = [[(a, b) for a in x.tolist()] for b in numbers]
    for k, (swaps, part) in enumerate([(1, 0), (1, 1), (-1, 0), (-1, 1)]):
        expected = [
            [divmod(*pair[::swaps])[part] % 2**64 if pair[::swaps][1] else 0 for pair in row]
            for row in pairs
        ]
        assert out[k].view(np.uint64).tolist() == expected
