"""Gradients through programs of several launches: overwrites, views, aliases and constants."""

import dataclasses
import functools
import typing

import numpy as np
import pytest

import cubelet as cb
from cubelet.autodiff import saving
from tests.autodiff.reference import check, differences, sample


@cb.kernel
def multiply(a, b, out):
    i = cb.grid_index()
    out[i] = a[i] * b[i]


@cb.kernel
def scale(x, by):
    x[cb.ABSOLUTE_POS] *= by[cb.ABSOLUTE_POS]


@cb.kernel
def gather(table, indices, out):
    i = cb.ABSOLUTE_POS
    out[i] = cb.sin(table[indices[i]])


@cb.kernel
def accumulate(x, total):
    total[cb.ABSOLUTE_POS] += 2 * x[cb.ABSOLUTE_POS]


def product(a, b):
    out = cb.empty_like(a)
    multiply.forall(a.shape)(a, b, out)
    return out


@pytest.mark.core
def test_an_array_that_a_later_launch_overwrites(device):
    def ours(x, y):
        z = product(x, y)
        multiply.forall(5)(z, z, x)
        y[...] = 3
        multiply.forall(5)(x, y, z)
        return product(z, x)

    check(device, ours, lambda x, y: 3 * (x * y) ** 4, sample(5), sample(5, seed=1), tolerance=1e-3)


@pytest.mark.core
def test_updates_in_place_and_the_same_array_passed_twice(device):
    def ours(x, y):
        scale.forall(5)(x, y)
        scale.forall(5)(x, x)
        multiply.forall(5)(y, x, y)
        return y

    check(device, ours, lambda x, y: (x * y) ** 2 * y, sample(5), sample(5, seed=1))


@pytest.mark.core
def test_views_copies_and_fills_share_their_arrays_gradient(device):
    def program(x, y):
        x[0] = x[2, ::-1]
        x[:, 1:] = x[:, :-1]
        x[1, 2:4] = 7
        kept = x.T.reshape(-1).copy()
        x[1:] = y
        x[:, 0] = kept[3:6] * kept[:3]
        return x

    check(device, program, program, sample(3, 5), sample(5))


def test_operators_and_casts(device):
    def program(x, y):
        x /= abs(y) + 1
        z = (x - y[0]) ** 2 * -x + 2 / y
        return z.astype(np.float32) if isinstance(z, cb.DeviceArray) else z

    check(device, program, program, sample(3, 5), sample(5))


def test_a_python_float_goes_to_the_device_of_the_other_arguments(device):
    x = cb.asarray(sample(5), device=device)
    found = cb.grad(lambda factor, x: (x * factor)[3])(2.0, x)
    assert type(found) is float and found == sample(5)[3]


def test_casts_between_floats_pass_gradients_and_casts_to_integers_do_not():
    def loss(x):
        return cb.sum(x.astype(cb.f32).astype(cb.f64) * x.astype(cb.i32))

    assert cb.grad(loss)(cb.asarray([2.5, -3.5], device="sim")).numpy().tolist() == [2, -3]


def test_a_history_of_rows_or_columns_is_never_copied(monkeypatch):
    def ours(x, transposed):
        history = cb.empty((5, 7) if transposed else (7, 5), device="sim")
        history = history.T if transposed else history
        history[0] = x
        for t in range(6):
            multiply.forall(5)(history[t], x, history[t + 1])
        return cb.sum(history[6])

    monkeypatch.delattr(saving.Saver, "_copy")
    for transposed in (False, True):
        found = cb.grad(ours)(cb.asarray(sample(5), device="sim"), transposed)
        np.testing.assert_allclose(found.numpy(), 7 * sample(5) ** 6, 1e-5)


def test_a_linear_program_saves_nothing_and_frees_its_temporaries():
    client, used = cb.client("sim", shared=False), []

    def loss(x):
        for _ in range(20):
            total = cb.zeros_like(x)
            accumulate.forall(len(x))(x, total)
            x = total
            used.append(client.memory_usage().allocations)
        return cb.sum(x)

    assert cb.grad(loss)(cb.ones(4, device=client)).numpy().tolist() == [2**20] * 4
    assert used[-1] == used[1]


def test_a_numpy_constant_may_change_between_launches_and_before_the_pullback():
    indices, weights = np.zeros(5, np.int64), np.ones(5)

    def ours(table):
        total, part = cb.zeros_like(table), cb.empty_like(table)
        for step in range(3):
            indices[:], weights[:] = (np.arange(5) * 2 + step) % 5, step // 2 + 1
            gather.forall(5)(table, indices, part)
            scale.forall(5)(part, cb.asarray(weights))
            total += part
        return total

    def theirs(table):
        return sum(np.sin(table[(np.arange(5) * 2 + s) % 5]) * (s // 2 + 1) for s in range(3))

    table, cotangent = sample(5).astype(float), sample(5, seed=1).astype(float)
    _, pullback = cb.vjp(ours, table)
    indices[:], weights[:] = 1 << 40, np.nan
    (expected,) = differences(lambda t: theirs(t) @ cotangent, table)
    np.testing.assert_allclose(pullback(cotangent)[0], expected, 1e-6)


def test_a_constant_may_change_through_memory_that_it_exports():
    def loss(x):
        weights = cb.full_like(x, 2)
        first = product(x, weights)
        shared = np.from_dlpack(weights)
        shared[:] = 3
        second = product(x, weights)
        shared[:] = 100
        return cb.sum(first + second)

    assert cb.grad(loss)(np.ones(5)).tolist() == [5] * 5


def test_a_pullback_repeats_whatever_is_written_since(device):
    constant = cb.full(5, 3.0, device=device)
    x = cb.asarray(sample(5), device=device).copy()
    result, pullback = cb.vjp(lambda x: product(product(x, x), constant), x)
    constant[...] = x[...] = result[...] = 0
    for factor in (1, 2):
        (found,) = pullback(np.full(5, factor, np.float32))
        np.testing.assert_allclose(found.numpy(), 6 * factor * sample(5), 1e-6)


def test_an_array_that_is_filled_whole_carries_no_gradient_and_may_be_read():
    def loss(x):
        y = x * x
        total = cb.sum(y)
        y[...] = 2
        return total * y.numpy().sum().item()

    assert cb.grad(loss)(np.array([1.0, 2.0])).tolist() == [8, 16]


def test_stop_gradient_on_the_host_and_in_a_kernel(device):
    @cb.kernel
    def half_seen(x, out):
        out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] * cb.stop_gradient(x[cb.ABSOLUTE_POS])

    def loss(x):
        out, (frozen,) = cb.empty_like(x), cb.stop_gradient([x])
        half_seen.forall(2)(x, out)
        return cb.sum(out * frozen) * frozen[0].item()

    assert cb.grad(loss)(cb.asarray([2.0, 3.0], cb.f32, device=device)).numpy().tolist() == [8, 18]


def test_a_tuned_function_and_a_captured_graph_inside_the_function():
    @cb.autotune(configs=[{"dim": 1}, {"dim": 2}], key=lambda x, by: len(x))
    def tuned(x, by, dim):
        scale[len(x) // dim, dim](x, by)

    def loss(x, by):
        tuned(x, by)
        with cb.capture() as graph:
            scale.forall(4)(x, by)
        graph.run(2)
        return cb.sum(x)

    found = cb.grad(loss, (0, 1))(np.ones(4), np.full(4, 2.0))
    assert [g.tolist() for g in found] == [[8] * 4, [12] * 4]


def test_a_profile_sees_both_passes():
    client = cb.client("sim", shared=False)
    with client.profile() as profile:
        cb.grad(lambda x: product(x, x)[0])(cb.ones(5, device=client))
    assert sum(k.count for name, k in profile.kernels.items() if "multiply" in name) == 2


@dataclasses.dataclass(frozen=True)
class Model:
    weights: typing.Any
    rest: dict

    @functools.cached_property
    def doubled(self):
        return self.weights * 2


class Pair(typing.NamedTuple):
    first: typing.Any
    second: typing.Any


def test_gradients_come_back_in_the_arguments_structure_and_kind():
    def loss(model, factor, label):
        first, second = model.rest["pair"]
        assert label == "text" and isinstance(second[0], cb.DeviceArray)
        model.weights[0, 0] = 0
        return cb.sum(model.doubled) * first + second[0] * factor

    weights = np.asfortranarray(np.ones((2, 3), np.float32))
    weights.flags.writeable = False
    model = Model(weights, {"pair": Pair(3.0, [np.float32(4), None]), "unused": cb.ones(2)})
    assert model.doubled.sum() == 12
    value, (found, by_factor) = cb.value_and_grad(loss, (0, -2))(model, 5.0, "text")
    assert (type(value), value, type(by_factor), by_factor) == (np.float64, 50, float, 4)
    assert found.weights.dtype == np.float32 and found.weights.tolist() == [[0, 6, 6], [6, 6, 6]]
    assert found.rest["pair"] == Pair(10.0, [5, None]) and type(found.rest["pair"]) is Pair
    assert type(found.rest["pair"].second[0]) is np.float32
    assert found.rest["unused"].numpy().tolist() == [0, 0]
    assert weights.min() == 1


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_other_libraries_arrays_come_back_as_theirs(library):
    x, total = pytest.importorskip(library).ones(3), cb.zeros(())

    def loss(x):
        return cb.sum(x * x, out=total)

    for _ in range(2):
        value, found = cb.value_and_grad(loss)(x)
        assert type(value) is type(found) is type(x)
        assert (value.item(), found.tolist()) == (3, [2, 2, 2])


def test_has_aux_and_a_result_that_depends_on_nothing():
    found, aux = cb.grad(lambda x: (x[0] * 3, {"x": x, "n": 1}), has_aux=True)(np.ones(2))
    assert (found.tolist(), aux["x"].tolist(), aux["n"]) == ([3, 0], [1, 1], 1)
    assert cb.value_and_grad(lambda x: 1.5)(2.0) == (1.5, 0.0)


def test_a_pullback_takes_the_results_structure():
    result, pullback = cb.vjp(lambda x: {"a": x, "b": (x, x * 2)}, np.ones(2))
    assert result["b"][1].tolist() == [2, 2]
    assert pullback({"a": np.ones(2), "b": [None, [1.0, 0.0]]})[0].tolist() == [3, 1]
    with pytest.raises(TypeError, match=r"the cotangent\['b'\] must have the parts \[0, 1\]"):
        pullback({"a": np.ones(2), "b": np.ones(2)})
    with pytest.raises(ValueError, match=r"shape \(3,\), but its result has \(2,\)"):
        pullback({"a": np.ones(3), "b": None})


def test_the_fields_of_records_and_vectorized_views(device):
    @cb.kernel
    def pack(x, records):
        records[cb.ABSOLUTE_POS].mass = x[cb.ABSOLUTE_POS] ** 2
        records[cb.ABSOLUTE_POS].count = 3

    @cb.kernel
    def unpack(records, out):
        out[cb.ABSOLUTE_POS] = records[cb.ABSOLUTE_POS].mass * records[cb.ABSOLUTE_POS].count

    def ours(x):
        records = cb.empty(8, np.dtype([("count", "i4"), ("mass", "f4")]), device=device)
        pack.forall(8)(x, records)
        unpack.forall(8)(records.copy(), x)
        wide = cb.vectorized(x[4:], 4)
        multiply.forall(1)(wide, wide, cb.vectorized(x[:4], 4))
        return x[:4]

    check(device, ours, lambda x: 9 * x[4:] ** 4, sample(8), tolerance=1e-3)
