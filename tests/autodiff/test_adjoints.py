"""One launch's gradient, held to finite differences and to formulas."""

import numpy as np
import pytest

import cubelet as cb
from cubelet.autodiff import launches
from cubelet.ir import Form, Op
from cubelet.ir.ops import FLOAT
from tests.autodiff.launching import check, float_for, pull_back

on_sim = pytest.mark.parametrize("device", ["sim"], indirect=True)
"""For what the transform alone decides, where a compiler would add only time."""


def uniform(*shape, low=0.5, high=1.5):
    return np.random.default_rng(shape).uniform(low, high, shape)


def gradients(device, launch, *arrays, **options):
    """Of the sum of the last array, as it is after the launch."""
    arrays = [np.asarray(a, float_for(device)) for a in arrays]
    cotangents = [np.zeros(a.shape) for a in arrays[:-1]] + [np.ones(arrays[-1].shape)]
    return pull_back(device, launch, arrays, cotangents, **options)[1]


# What other libraries get wrong in silence


@cb.kernel
def power(x, out, n):
    i, product = cb.ABSOLUTE_POS, 1.0
    for _ in range(n):
        product *= x[i]
    out[i] = product


def test_a_product_carried_round_a_loop_of_run_time_length(device):
    for n, expected in ((5, [80, 0, 5]), (1, [1, 1, 1]), (0, [0, 0, 0])):
        found = gradients(
            device, power.forall(3), [2, 0, -1], np.zeros(3), arguments=lambda *a, n=n: (*a, n)
        )
        np.testing.assert_array_equal(found[0], expected)


def test_each_element_written_from_the_one_before_in_one_loop(device):
    @cb.kernel
    def squares(a):
        for i in range(len(a) - 1):
            a[i + 1] = a[i] * a[i]

    # The sum is x + x^2 + x^4 + x^8.
    (found,) = gradients(device, squares.forall(1), [2, 9, 9, 9])
    np.testing.assert_array_equal(found, [1 + 4 + 32 + 1024, 0, 0, 0])


@cb.kernel
def scale(y, x):
    x[cb.ABSOLUTE_POS] *= y[cb.ABSOLUTE_POS]


def test_multiplying_in_place(device):
    by_y, by_x = gradients(device, scale.forall(2), [5, 7], [2, 3])
    np.testing.assert_array_equal([by_y, by_x], [[2, 3], [5, 7]])


def test_the_same_array_passed_twice(device):
    (found,) = gradients(device, scale.forall(2), [2, 3], arguments=lambda x: (x, x))
    np.testing.assert_array_equal(found, [4, 6])


def test_break_and_continue(device):
    @cb.kernel
    def some(x, out):
        product = 1.0
        for k in range(len(x)):
            if x[k] < 0:
                continue
            if x[k] > 10:
                break
            product *= x[k]
        out[0] = product

    found, _ = gradients(device, some.forall(1), [2, -1, 3, 5, 11, 7], [0])
    np.testing.assert_array_equal(found, [15, 0, 10, 6, 0, 0])


def test_a_branch_that_is_not_taken_adds_exactly_zero(device):
    @cb.kernel
    def guarded(x, w, out):
        i = cb.ABSOLUTE_POS
        root = w[i] * cb.sqrt(x[i])
        out[i, 0] = cb.where(x[i] > 0, root, x[i])
        out[i, 1] = cb.log(x[i]) if x[i] > 0 else 0.0
        if x[i] > 0:
            out[i, 2] = root + w[i] / x[i]

    by_x, by_w, _ = gradients(device, guarded.forall(3), [4, 0, -1], [8, 8, 8], np.zeros((3, 3)))
    np.testing.assert_allclose([by_x, by_w], [[2 + 0.25 + 2 - 0.5, 1, 1], [4.25, 0, 0]], 1e-6)


# Operations

UNARY = """sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh
tanh asinh atanh erf erfc gamma lgamma floor ceil trunc rint sign"""
FUNCTIONS = [
    *(lambda x, y, f=f: f(x) * y for f in map(vars(cb).get, UNARY.split())),
    *(cb.hypot, cb.atan2, cb.copysign, cb.minimum, cb.maximum, cb.fmod, cb.nextafter),
    lambda x, y: cb.acosh(x + 1) + cb.lgamma(y / 2 - 3.7) + cb.gamma(9 * x) / 999,
    lambda x, y: (x + y) * (x - y) / -y + x / 3,
    lambda x, y: (5 * x) % y + (5 * x) // y + cb.fmod(-5 * x, y),
    lambda x, y: x**y + x**2 + y**-1.5 + 2**x + (-x) ** 3,
    lambda x, y: abs(x - y) + cb.copysign(x, -y) + cb.fma(x, y, x),
    lambda x, y: cb.ldexp(x, 3) + cb.frexp(9 * y)[0],
]


@cb.kernel
def every_function(x, y, out):
    i = cb.ABSOLUTE_POS
    for k in cb.unroll(range(len(FUNCTIONS))):
        out[k, i] = FUNCTIONS[k](x[k, i], y[k, i])


@on_sim
def test_every_float_operation(device):
    shape = len(FUNCTIONS), 5
    x, y = uniform(2, *shape, low=0.1, high=0.9).astype(np.float32).astype(float)
    launch, h = every_function.forall(5), 1e-6
    text = str(launch.task(x, y, x.copy()).kernel_definition())
    maps = [op for op in Op if op.form is Form.MAP and op.pure and op.types >= FLOAT]
    assert [op for op in maps if f"= {op.name.lower()} " not in text] == [Op.MUL_ADD]

    def on_sim(x, y):
        out = cb.zeros(shape, cb.f64, device="sim")
        launch(cb.asarray(x, device="sim"), cb.asarray(y, device="sim"), out)
        return out.numpy()

    by_x, by_y, _ = gradients(device, launch, x, y, np.zeros(shape))
    for found, (dx, dy) in ((by_x, (h, 0)), (by_y, (0, h))):
        expected = (on_sim(x + dx, y + dy) - on_sim(x - dx, y - dy)) / (2 * h)
        np.testing.assert_allclose(found, expected, 1e-6, 1e-6)


@on_sim
def test_kinks_have_finite_subgradients(device):
    @cb.kernel
    def kinks(x, out):
        out[0] = cb.sqrt(x[0] * x[0] + x[1] ** 2) + cb.hypot(x[0], x[1]) + abs(x[0])
        out[1] = max(x[2], 0.0) + min(x[2], 0.0)
        out[2] = x[3] ** 2.5 + x[3] ** x[4] + cb.atan2(x[0], x[1])

    found, _ = gradients(device, kinks.forall(1), [0, 0, 0, 0, 2], np.zeros(3))
    np.testing.assert_array_equal(found, [0, 0, 1, 0, 0])


def test_halves_have_gradients_in_f32(device):
    if cb.f16 not in device.properties.element_types:
        pytest.skip("the device has no f16")

    @cb.kernel
    def weigh(w, x):
        x[cb.ABSOLUTE_POS] *= w[0]

    arrays = np.float16([3]), np.ones(4099, np.float16)
    _, (by_w, by_x), *_ = pull_back(device, weigh.forall(4099), arrays, [[0.0], np.ones(4099)])
    assert by_w[0] == 4099  # Which no f16 holds.
    np.testing.assert_array_equal(by_x, 3)


@on_sim
def test_small_arrays_vectors_and_linalg(device):
    @cb.kernel
    def mechanics(m, v, q, out):
        i = cb.ABSOLUTE_POS
        a = m[i] + 3 * np.eye(3)
        u = np.linalg.solve(a, v[i])
        out[i] = np.cross(u, v[i]) * np.linalg.det(a) + np.linalg.inv(a) @ u / np.linalg.norm(u)
        q[i] = q[i] * q[i] * u[i % 3]

    def arguments(m, v, q, out):
        return m, v, cb.vectorized(q, 4), out

    arrays = uniform(5, 3, 3), uniform(5, 3), uniform(20), np.zeros((5, 3))
    check(device, mechanics.forall(5), *arrays, arguments=arguments)


# Loops, and what they save


@cb.kernel
def ragged(x, starts, out):
    i = cb.ABSOLUTE_POS
    state = x[i]
    for k in range(starts[i], starts[i + 1]):
        while state < 3:
            state = state * 1.05 + 0.01 * x[k]
        state = cb.sin(state) ** 2 + x[k]
        if k == 40:
            return
    out[i] += state


def test_loops_that_outgrow_the_log_are_launched_again(device):
    starts = np.int32([0, 0, 3, 33, 34, 45, 50])
    _, state = check(device, ragged.forall(6), uniform(50), starts, uniform(6))
    assert state.nbytes > 8 * 6 * launches.FIRST_HEAP_WORDS


@on_sim
def test_a_loop_that_few_units_run_takes_room_only_for_them(device, monkeypatch):
    @cb.kernel
    def first_only(x, out):
        if cb.ABSOLUTE_POS == 0:
            product = 1.0
            for k in range(len(x)):
                product = cb.cos(product) * x[k]
            out[0] = product

    monkeypatch.setattr(launches, "MOST_LOOSE_BYTES", 1 << 16)
    _, state = check(device, first_only.forall(1000), uniform(1000), np.zeros(1))
    assert state.nbytes < 1000 * 1000


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_log_with_64_bit_offsets(device, monkeypatch):
    monkeypatch.setattr(launches, "MOST_NARROW_WORDS", 100)
    kernel = cb.kernel(power.function.python)
    x = np.linspace(1, 2, 40)
    found, _ = gradients(device, kernel.forall(40), x, x, arguments=lambda *a: (*a, 5))
    np.testing.assert_allclose(found, 5 * x**4)


def test_a_log_that_outgrows_memory_is_refused_before_the_launch(device):
    def loss(x):
        out = cb.empty_like(x)
        power.forall(len(x))(x, out, 2**31 - 1)
        return cb.sum(out)

    with pytest.raises(cb.OutOfMemoryError, match=r"cb\.checkpoint"):
        cb.grad(loss)(cb.ones(4096, device=device))


@on_sim
def test_only_what_active_values_need_is_saved(device):
    @cb.kernel
    def mixed(x, c, weights, out, other):
        i = cb.ABSOLUTE_POS
        total, product = 0.0, 1.0
        for k in range(len(weights)):
            total += weights[k] * x[i]
            product *= cb.sin(product + c[i])
        out[i] = 2 * out[i] + total
        other[i] = product

    arrays = [uniform(8).astype(float_for(device)) for _ in range(5)]
    *_, derivative, state = pull_back(device, mixed.forall(8), arrays, arrays, constants=(1, 2, 4))
    assert (derivative.reads, derivative.gradients, state.nbytes) == ((2,), (0, 3), 0)
    assert {place: line.text.strip() for place, line in derivative.outputs.items()} == {
        3: "out[i] = 2 * out[i] + total"
    }


def test_a_grid_stride_loop_over_views_that_overlap(device):
    @cb.kernel
    def shift(a, b):
        for row in range(cb.ABSOLUTE_POS, len(a), cb.CUBE_COUNT * cb.CUBE_DIM):
            for k in range(a.shape[1]):
                a[row, k] = cb.sin(a[row, k] * b[row, k])

    check(device, shift[2, 8], uniform(37, 6), arguments=lambda x: (x[::-1, 1:], x[::-1, :-1]))


# Units that meet


def test_gathers_scatters_and_extrema(device):
    @cb.kernel
    def meet(x, where, sums, bounds, own):
        i = cb.ABSOLUTE_POS
        sums[where[i] % 3] += x[i] * x[where[i]]
        cb.atomic_sub(sums, 3, cb.sin(x[i]))
        cb.atomic_min(bounds, 0, x[i] ** 2)
        cb.atomic_max(bounds, 1 + i % 2, x[i] ** 2)
        own[i] *= cb.atomic_add(own, i, x[i])

    where, bounds = uniform(70, low=0, high=70).astype(np.int32), np.array([1.0, 1.0, 9.0])
    check(device, meet.forall(70), uniform(70), where, uniform(4), bounds, uniform(70) + 1)


def test_of_stores_that_collide_the_winner_gets_the_gradient(device):
    @cb.kernel
    def scatter(x, out):
        cb.atomic_store(out, cb.ABSOLUTE_POS % 2, x[cb.ABSOLUTE_POS])
        cb.atomic_store(out, 2, x[0])

    x = np.arange(1, 601, dtype=np.float32)
    cotangents = [np.zeros(600), [1, 10, 100, 1000]]
    arrays = [x, np.zeros(4, np.float32)]
    (_, out), (by_x, by_out), *_ = pull_back(device, scatter.forall(600), arrays, cotangents)
    np.testing.assert_array_equal(by_x, (x == out[0]) + 10 * (x == out[1]) + 100 * (x == 1))
    np.testing.assert_array_equal(by_out, [0, 0, 0, 1000])


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_slots_from_a_counter_are_those_of_the_forward_launch(device):
    @cb.kernel
    def compact(x, count, out):
        if x[cb.ABSOLUTE_POS] > 1:
            out[cb.atomic_add(count, 0, 1)] = x[cb.ABSOLUTE_POS] ** 2

    x, weights = np.arange(600, dtype=np.float32), np.arange(600.0)
    arrays = [x, np.zeros(1, np.int32), np.zeros(600, np.float32)]
    results, found, *_ = pull_back(device, compact.forall(600), arrays, [0 * x, None, weights])
    slots = np.argsort(results[2][:598])
    np.testing.assert_array_equal(found[0], [0, 0, *(2 * x[2:] * slots)])


def test_shared_and_local_memory_barriers_and_cube_collectives(device):
    @cb.kernel
    def relax(x, out):
        u, tile, peak = cb.UNIT_POS, cb.shared(x.dtype, 40), cb.shared(x.dtype, 1)
        history = cb.local(x.dtype, 3)
        tile[u], history[0], history[1], history[2] = x[cb.CUBE_POS, u], 1, 2, 3
        if u == 0:
            peak[0] = 0
        steps = 0
        while cb.cube_sum(tile[u]) < 90:  # Saved by each unit, and yet it decides on barriers.
            left = tile[(u + 39) % 40]
            cb.sync_cube()
            tile[u] += 0.3 * cb.sin(left * history[(steps + 1) % 3]) ** 2 + 0.1
            history[steps % 3] *= left
            steps += 1
        cb.atomic_max(peak, 0, tile[u])
        cb.sync_cube()
        scan = cb.cube_exclusive_sum(tile[u]) / cb.cube_min(tile[u])
        out[cb.CUBE_POS, u] = scan * peak[0] + history[u % 3]

    check(device, relax[2, 40], uniform(2, 40), np.zeros((2, 40)))


def test_cube_matmul(device):
    @cb.kernel
    def layer(x, w, out):
        hidden = cb.shared(x.dtype, (5, 6))
        cb.cube_matmul(x[cb.CUBE_POS], w, hidden)
        for k in range(cb.UNIT_POS, 30, cb.CUBE_DIM):
            hidden[k // 6, k % 6] = cb.sin(hidden[k // 6, k % 6])
        cb.cube_matmul(hidden, w.T, out[cb.CUBE_POS], add=True)
        cb.cube_matmul(x[cb.CUBE_POS], w, hidden, add=True)
        cb.cube_matmul(hidden, hidden.T[:, :4], out[cb.CUBE_POS], add=cb.CUBE_POS == 0)

    arrays = uniform(3, 5, 4), uniform(4, 6), uniform(3, 5, 4)
    _, state = check(device, layer[3, 8], *arrays)
    assert state.nbytes < 3 * 8 * 32 * 8  # The tiles, and not each of their many reads.


def test_cube_matmul_of_an_argument_that_the_kernel_changes():
    @cb.kernel
    def powers(a, b):
        cb.cube_matmul(a, a, b)
        cb.cube_matmul(b, b.T, a)

    check(cb.client("sim"), powers[1, 4], uniform(3, 3), uniform(3, 3))


@on_sim
def test_rows_as_long_views(device):
    @cb.kernel
    def normalise(x, w, out):
        row = x[cb.ABSOLUTE_POS]
        out[cb.ABSOLUTE_POS] = row * cb.rsqrt(np.mean(row * row)) * w

    check(device, normalise.forall(3), uniform(3, 37), uniform(37), uniform(3, 37))


@on_sim
def test_an_output_that_had_no_gradient_and_is_stored_to_twice(device):
    @cb.kernel
    def twice(x, once, again):
        i = cb.ABSOLUTE_POS
        for k in range(x.shape[1]):
            once[i, k] = x[i, k] ** 2
            again[i, k // 2] = 10 * x[i, k]

    x = uniform(3, 6).astype(np.float32)
    arrays, cotangents = [x, x, x], [0 * x, 0 * x + 1, 0 * x + 1]
    found = pull_back(device, twice.forall(3), arrays, cotangents, constants=(1, 2))[1][0]
    np.testing.assert_allclose(found, 2 * x + [0, 10, 0, 10, 0, 10], 1e-6)


@cb.func
def across_the_plane(v):
    lane = cb.UNIT_POS_PLANE
    return (
        cb.plane_sum(v),
        cb.plane_prod(v),
        cb.plane_min(v) * cb.plane_max(v),
        cb.plane_inclusive_sum(v) * cb.plane_exclusive_sum(v),
        cb.plane_inclusive_prod(v) + 2 * cb.plane_exclusive_prod(v),
        cb.plane_broadcast(v, 1) + cb.plane_shuffle(v, lane % 2),
        cb.plane_shuffle_xor(v, 1) + 2 * cb.plane_shuffle_xor(v, lane & 1),
        cb.plane_shuffle_up(v, 4) + 2 * cb.plane_shuffle_up(v, 4 * (lane & 1)),
        cb.plane_shuffle_down(v, 4) + 2 * cb.plane_shuffle_down(v, 4 * (lane & 1)),
    )


def test_plane_operations_with_some_lanes_gone(device):
    @cb.kernel
    def planes(x, out):
        u = cb.UNIT_POS
        v = x[u]
        for k in range(3 if u % 4 < 2 else 1):  # Half of the lanes go round twice more.
            results = across_the_plane(v)
            for j in cb.unroll(range(9)):
                out[k, j, u] = results[j]
            v = 1 + 0.2 * cb.sin(v + results[0])

    if cb.f64 not in device.properties.element_types:
        pytest.skip("the differences need f64 on a device with planes of the same size")
    x = uniform(32, low=0.8, high=1.2)
    x[7] = 0
    check(device, planes[1, 32], x, np.zeros((3, 9, 32)), reference=device)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_fastmath_and_fused_decisions_are_taken_the_same_way_twice(device):
    @cb.kernel(fastmath=True)
    def step(x, out):
        i = cb.ABSOLUTE_POS
        if x[i] * x[i] - x[i] ** 2.0 * cb.exp(x[i] - x[i]) + x[i] * 0.1 - x[i] / 10 > 0:
            out[i] = cb.exp(x[i])
        else:
            out[i] = -x[i]

    x = uniform(256).astype(np.float32)
    (_, out), (found, _), *_ = pull_back(device, step.forall(256), [x, x], [0 * x, 0 * x + 1])
    np.testing.assert_allclose(found, np.where(out > 0, out, -1), 1e-4)


def test_hundreds_of_early_returns():
    @cb.kernel
    def ladder(x, out):
        for k in cb.unroll(range(200)):
            if x[0] < k:
                out[0] = x[0] * k
                return

    found, _ = gradients(cb.client("sim"), ladder.forall(1), [188.5], [0])
    assert found[0] == 189
