"""The hand-written gradients of the algorithms, beside differences of NumPy's functions."""

import numpy as np
import pytest
import scipy.special

import cubelet as cb
from tests.autodiff.reference import check, sample

TWINS = {
    "logsumexp": scipy.special.logsumexp,
    "max_abs": lambda x, *args, **kwargs: np.max(np.abs(x), *args, **kwargs),
    "cummin": np.minimum.accumulate,
    "cummax": np.maximum.accumulate,
}


def twin(name):
    return TWINS.get(name) or getattr(np, name)


def gradient(device, function, values, dtype=np.float32):
    return cb.grad(function)(cb.asarray(np.array(values, dtype), device=device)).numpy().tolist()


@pytest.mark.parametrize("name", ["max", "logsumexp"])
def test_a_reduction_along_an_axis(device, name):
    check(device, lambda x: getattr(cb, name)(x, 1), lambda x: twin(name)(x, 1), sample(5, 6))


@pytest.mark.parametrize(
    "name", ["sum", "mean", "prod", "min", "max", "max_abs", "logsumexp", "var", "std"]
)
@pytest.mark.parametrize("axis", [None, (0, -1), ()])
@pytest.mark.slow
def test_a_reduction_of_a_view_over_several_axes(name, axis):
    if axis == () and name == "std":
        axis = 1
    keepdims = axis is not None
    check(
        "sim",
        lambda x: getattr(cb, name)(x[::-1, 1:].T, axis, keepdims=keepdims),
        lambda x: twin(name)(x[::-1, 1:].T, axis, keepdims=keepdims),
        sample(2, 4, 3),
    )


@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanmin", "nanmax", "nanvar", "nanstd"])
def test_a_skipped_nan_gets_no_gradient(name):
    x = sample(3, 5)
    x[0, 1] = x[2, 0] = x[2, 4] = np.nan
    options = {"ddof": 1} if name in ("nanvar", "nanstd") else {}
    ours, theirs = getattr(cb, name), twin(name)
    check("sim", lambda x: ours(x, 1, **options), lambda x: theirs(x, 1, **options), x)


def test_a_scan_along_an_axis(device):
    check(device, lambda x: cb.cumprod(x, 0), lambda x: np.cumprod(x, 0), sample(6, 5))


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummin", "cummax"])
def test_a_scan_through_a_whole_view(name):
    ours, theirs = getattr(cb, name), twin(name)
    check("sim", lambda x: ours(x.T), lambda x: theirs(x.T.reshape(-1)), sample(3, 4))


@pytest.mark.parametrize("zeros", [[1], [1, 3]])
def test_products_with_zeros(zeros):
    x = sample(5)
    x[zeros] = 0
    check("sim", cb.prod, np.prod, x)
    check("sim", cb.cumprod, np.cumprod, x)


def product_by_label(x):
    return cb.reduce_by("prod", x, cb.zeros_like(x, cb.i32))[0]


@pytest.mark.parametrize("product", [cb.prod, product_by_label])
def test_each_derivative_of_a_product_is_the_exact_product_of_the_others(product):
    large, small = 2.0**100, 2.0**-100
    rows = [
        [small, 2.0**-90],
        [large, -large],
        [large, large, 3, small, small],
        [2.0**-149, large, 2.0**-140, large],
        [0, large, -large, small],
        [-np.inf, 2, -3],
        [np.inf, 0, 2],
        [np.nan, 2, 3],
    ]
    for row in rows:
        with np.errstate(all="ignore"):
            expected = np.float32([np.prod(np.delete(row, k)) for k in range(len(row))])
        np.testing.assert_array_equal(gradient("sim", product, row), expected, str(row))


def test_elements_that_dtype_makes_integers_carry_no_gradient_into_a_float_out():
    def loss(x):
        cb.sum(x, dtype=int, out=(total := cb.zeros_like(x[0])))
        return total + cb.cumsum(x, dtype=int, out=cb.zeros_like(x))[1] + x[0]

    assert gradient("sim", loss, [1.5, 2.5]) == [1, 0]


def test_a_mask_may_be_a_list_of_integers():
    found = cb.grad(lambda x: cb.mean(x, where=[1, 0, 2]))(np.ones(3))
    assert found.tolist() == [0.5, 0, 0.5]


def test_kinks_get_a_subgradient_and_never_nan():
    assert gradient("sim", cb.max, [1, 3, 3, 2]) == [0, 0.5, 0.5, 0]
    assert gradient("sim", cb.std, [0.1, 0.1, 0.1]) == [0, 0, 0]
    assert gradient("sim", cb.logsumexp, [-np.inf, 1e4, 1e4]) == [0, 0.5, 0.5]
    assert gradient("sim", lambda x: cb.sum(cb.cummax(x)), [2, 2, 1, 3]) == [3, 0, 0, 1]


def test_a_row_that_is_not_used_adds_zero_even_if_it_holds_nan():
    rows = [[np.nan, np.inf], [1, 3]]
    assert gradient("sim", lambda x: cb.var(x, 1)[1], rows) == [[0, 0], [-1, 1]]
    assert gradient("sim", lambda x: cb.prod(x, 1)[1], rows) == [[0, 0], [3, 1]]


def test_topk_sends_each_cotangent_to_its_element(device):
    check(device, lambda x: cb.topk(x, 2, 0)[0], lambda x: np.sort(x, 0)[:-3:-1], sample(6, 5))


def test_indices_and_counts_carry_no_gradient_and_may_be_read():
    def loss(x):
        return x[cb.argmax(x).item()] * cb.count_nonzero(x).item() + x[cb.topk(x, 2)[1][1].item()]

    assert gradient("sim", loss, [0, 5, 2]) == [0, 2, 1]


def test_a_reduction_of_a_map_with_broadcast_and_constant_operands(device):
    weights = sample(4, 5, seed=1)
    constant = cb.asarray(weights, device=device)
    check(
        device,
        lambda x, y: cb.sum(cb.map(lambda a, b, w: w * (a - b) ** 2, x, y, constant), 1),
        lambda x, y: np.sum(weights * (x - y) ** 2, 1),
        sample(4, 5),
        sample(5),
    )


def test_out_may_be_the_input_or_an_array_that_carried_a_gradient():
    def program(library):
        def run(x, y):
            library.cumprod(x, 1, out=x)
            library.sum(x, 0, out=y[1])
            library.max(library.ones_like(x), 0, out=y[2])
            return y

        return run

    check("cpu", program(cb), program(np), sample(2, 5), sample(3, 5))


def test_a_users_reduction_is_differentiated_through_its_kernels(device):
    squares = cb.Reduction(0.0, lambda a, b: a + b, lambda x, i: x * x, lambda a, n: cb.sqrt(a))
    check(
        device, lambda x: cb.reduce(squares, x, 1), lambda x: np.sqrt((x * x).sum(1)), sample(3, 40)
    )


def test_a_matrix_product(device):
    check(device, cb.matmul, np.matmul, sample(6, 5), sample(5, 7))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 2)),
        ((2, 2, 3), (3,)),
        ((2, 1, 2, 3), (2, 3, 2)),
        ((2, 0), (0, 2)),
    ],
)
def test_products_of_vectors_and_of_broadcast_batches(a, b):
    check("sim", lambda a, b: a @ b, np.matmul, sample(*a), sample(*b, seed=1))


def test_a_product_whose_operands_broadcast_to_fill_out():
    def ours(a, b):
        return cb.matmul(a, b, cb.empty_like(a, shape=(4, 2, 2)))

    check("sim", ours, lambda a, b: np.stack([a @ b] * 4), sample(2, 3), sample(3, 2))


def test_a_product_with_a_constant_and_one_into_its_own_operand():
    weights = np.arange(9, dtype=np.int8).reshape(3, 3)

    def ours(x):
        x @= x
        return cb.matmul(cb.map(lambda w: cb.f32(w) / 8, cb.asarray(weights, device="sim")), x)

    check("sim", ours, lambda x: weights / 8 @ x @ x, sample(3, 3))


MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 1]], bool)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "nanmin", "mean", "std"])
def test_where_and_initial(name):
    x, options = sample(3, 4), {"initial": 0.75}
    x[1, 1] = np.nan
    axis, options = (0, {}) if name in ("mean", "std") else (1, options)
    mask = MASK | (name == "std") & np.array([[1], [0], [1]], bool)
    ours, theirs = getattr(cb, name), twin(name)
    check(
        "sim",
        lambda x: ours(x, axis, where=cb.asarray(mask, device="sim"), **options),
        lambda x: theirs(x, axis, where=mask, **options),
        x,
    )


@pytest.mark.parametrize(("axis", "descending"), [(0, False), (None, True)])
def test_sort_sends_each_cotangent_to_its_element(axis, descending):
    sign = -1 if descending else 1
    check(
        "sim",
        lambda x: cb.sort(x, axis, descending=descending),
        lambda x: sign * np.sort(sign * x, axis),
        sample(6, 5),
    )


def test_positions_of_active_values_carry_no_gradient_and_may_be_read():
    def loss(x):
        first, found = cb.argsort(x)[0].item(), cb.searchsorted(x[:2], x[2:])[0].item()
        return x[first] + 2 * x[found] + 4 * x[cb.flatnonzero(x)[1].item()]

    assert gradient("sim", loss, [0, 5, 2]) == [1, 2, 4]


LABELS = np.array([2, 0, -1, 2, 0, 2, 1, 1], np.int32)


def by_label(name, x):
    return np.stack([twin(name)(x[group == LABELS], 0) for group in range(3)])


def test_reduce_by(device):
    labels = cb.asarray(LABELS, device=device)
    check(
        device,
        lambda x: cb.reduce_by("mean", x, labels, 4)[:3],
        lambda x: by_label("mean", x),
        sample(8, 5),
    )


@pytest.mark.parametrize("name", ["sum", "nanmean", "prod", "max_abs", "logsumexp", "std"])
def test_the_other_operations_of_reduce_by(name):
    x, labels = sample(8, 3), cb.asarray(LABELS, device="sim")
    x[2] = np.nan
    x[0, :2] = x[3, 0] = 0 if name == "prod" else 2
    x[3, 0] *= 2
    check("sim", lambda x: cb.reduce_by(name, x, labels), lambda x: by_label(name, x), x)


def test_the_weights_of_bincount():
    labels = abs(LABELS).tolist()
    check("cpu", lambda x: cb.bincount(labels, x), lambda x: np.bincount(labels, x), sample(8))


def test_a_users_scan_and_grouping_are_differentiated_through_their_kernels(device):
    def recurrence(factors, terms):
        for i in range(1, len(terms)):
            terms[i] += factors[i] * terms[i - 1]
        return terms

    def compose(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    check(device, lambda *xs: cb.scan(compose, xs)[1], recurrence, sample(70) / 2, sample(70))
    squares = cb.Reduction(0.0, lambda a, b: a + b, lambda x, i: x * x)
    labels = cb.asarray(LABELS, device=device)
    check(
        device,
        lambda x: cb.reduce_by(squares, x, labels),
        lambda x: by_label("sum", x * x),
        sample(8),
    )


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
@pytest.mark.parametrize("name", ["sum", "prod", "cumsum", "cumprod"])
def test_arrays_with_no_axes_or_no_elements(name, shape):
    check("sim", getattr(cb, name), twin(name), sample(*shape))


def test_gradients_of_halves_are_added_up_in_f32():
    def loss(x):
        return cb.sum(cb.full_like(x, x[0], shape=4096), dtype=cb.f32)

    assert gradient("sim", loss, [1, 1], np.float16) == [4096, 0]
