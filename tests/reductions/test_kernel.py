"""`ReduceKernel`, blueprints, and how a problem is broken into launches."""

from dataclasses import dataclass

import numpy as np
import pytest

import cubelet as cb
from cubelet.reductions import (
    ReduceArgs,
    ReduceBlueprint,
    ReduceKernel,
    ReduceOperationConfig,
    ReduceSettings,
)
from cubelet.runtime import AddressType, KernelTask
from tests.reductions.cases import check, posing_sim, put
from tests.support import needs

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def kernel(device, x, out, axis, **options):
    defaults = {
        "blueprint": ReduceBlueprint("cube", cube_dim=64),
        "config": ReduceOperationConfig("sum"),
        "input_dtype": cb.f32,
        "accumulator_dtype": cb.f32,
        "output_dtype": cb.f32,
    }
    return ReduceKernel(
        client=cb.client(device), input=x, output=out, axis=axis, **defaults | options
    )


def test_one_kernel_writes_partial_results_and_another_finishes_them(device):
    x, mean = normal(5, 203), ReduceOperationConfig("mean")
    partials, out = cb.empty((5, 4), device=device), cb.empty((5, 1), device=device)
    first = ReduceArgs(function=abs, writes_accumulators=True)
    settings = ReduceSettings(run_length=64, runs_per_part=1)
    source = put(x, device)
    kernel(
        device, source, partials, 1, config=mean, args=first, settings=settings, input_vector_size=4
    ).launch()
    second = ReduceArgs(reads_accumulators=True, count=203)
    kernel(device, partials, out, -1, config=mean, args=second).launch()
    np.testing.assert_allclose(out.numpy(), abs(x).mean(1, keepdims=True), rtol=1e-5)


@dataclass(frozen=True)
class Gather(ReduceArgs):
    table: object

    def read(self, values, index):
        return self.table[values[0]]


@dataclass(frozen=True)
class Band(ReduceArgs):
    """It has no input arrays, and writes each result twice, to an array of its own."""

    width: int
    pairs: object

    def read(self, values, index):
        row, column = index
        return cb.f32(column) if abs(row - column) <= self.width else cb.f32(0)

    def write(self, results, index):
        self.pairs[index[0], 0], self.pairs[index[0], 1] = results[0], -results[0]
        return ()


@pytest.mark.parametrize("routine", ["unit", "cube"])
def test_a_users_args_read_the_input_and_write_the_output(device, routine):
    blueprint = ReduceBlueprint(routine, cube_dim=32)
    table, places = normal(50), RNG.integers(0, 50, (70, 6), np.int32)
    source, out = put(places, device), cb.empty((1, 6), device=device)
    for function, chosen in ((None, places), (lambda k: k // 2, places // 2)):
        args = Gather(put(table, device), function=function)
        kernel(device, source, out, 0, args=args, blueprint=blueprint).launch()
        np.testing.assert_allclose(out.numpy()[0], table[chosen].sum(0), atol=1e-4)

    pairs, (rows, columns) = cb.empty((9, 2), device=device), np.indices((9, 40))
    kernel(device, (), (), 1, shape=(9, 40), args=Band(3, pairs), blueprint=blueprint).launch()
    sums = (columns * (abs(rows - columns) <= 3)).sum(1)
    assert pairs.numpy().tolist() == np.stack([sums, -sums], 1).tolist()


def test_arrays_of_another_client_are_refused():
    x, out = normal(4, 8), cb.empty((4, 1), device="sim")
    with pytest.raises(cb.DeviceError, match="sim"):
        kernel("cpu", x, out, 1)


def test_the_id_holds_no_axis_and_no_length():
    def task(x, axis):
        return KernelTask(kernel("cpu", x, x.sum(axis, keepdims=True), axis))

    rows = task(normal(10, 20), 1)
    assert rows.id == task(normal(30, 70).T, 0).id
    assert rows.id != task(normal(10, 20), 0).id
    assert (rows.name, rows.address_type) == ("sum_by_cube", AddressType.U32)
    assert str(rows.kernel_definition()).startswith("# sum_by_cube")
    assert "@compute" in rows.compile("wgpu").source


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axis": 0}, r"must have shape \(1, 22\)"),
        ({"output_axis": 1}, "output_axis 1 is reduced"),
        ({"output_vector_size": 2}, "across the reduced axis need a stride of 1, not 22"),
        ({"input_vector_size": 2, "output_vector_size": 2}, "either along"),
        ({"input_vector_size": 4, "settings": ReduceSettings(6)}, "not a multiple"),
        ({"settings": ReduceSettings(strip=2)}, "wider than"),
        ({"blueprint": ReduceBlueprint("plane", cube_dim=8)}, "needs whole planes"),
        ({"config": ReduceOperationConfig("topk", k=2)}, "must be 4 arrays"),
        ({"output_dtype": cb.f64}, "output_dtype is f64"),
    ],
)
def test_a_kernel_that_does_not_fit_its_arrays_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kernel("cpu", normal(10, 22), normal(10, 1), **{"axis": 1} | options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ReduceBlueprint("warp"), "a routine is one of"),
        (lambda: ReduceBlueprint("cube", cube_dim=48), "power of two"),
        (lambda: ReduceBlueprint("unit", unroll=0), "power of two"),
        (lambda: ReduceBlueprint("unit", tile=100), "multiple of cube_dim"),
        (lambda: ReduceBlueprint("plane", tile=256), "needs the unit routine"),
        (lambda: ReduceBlueprint("plane", lanes=6), "lanes must be 0 or a power of two"),
        (lambda: ReduceBlueprint("cube", lanes=8), "needs the plane routine"),
        (lambda: ReduceSettings(run_length=0), "run_length must be"),
        (lambda: ReduceOperationConfig("median"), "no operation is named"),
    ],
)
def test_impossible_descriptions_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_plane_routine_is_refused_where_there_are_no_planes():
    with pytest.raises(ValueError, match="needs plane operations"):
        cb.sum(cb.zeros(100, device=posing_sim("small")), strategy="plane")


@pytest.mark.parametrize("routine", ["unit", "plane", "cube", "split"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.slow
def test_forced_vectors_handle_odd_lengths(device, routine, axis):
    needs(device, "has_plane_ops")
    blueprint = ReduceBlueprint(routine, axis == 0, cube_dim=128, unroll=1, vector_size=4)
    check("argmax", normal(11, 1031).round(), device, axis, blueprint)


@pytest.mark.parametrize("shape", [(9001, 3), (2, 4000, 5)])
def test_narrow_rows_are_folded(device, shape):
    check("mean", normal(*shape), device, -2)


@pytest.mark.parametrize(
    ("name", "axis", "options"),
    [
        ("var", None, {}),
        ("argmin", 0, {}),
        ("cummax", None, {}),
        ("cumsum", 0, {}),
        ("topk", 1, {"k": 10, "largest": True}),
    ],
)
def test_arrays_past_the_binding_limit_are_reduced_in_pieces(name, axis, options):
    check(
        name,
        normal(2, 4500) if name == "topk" else normal(90, 80),
        posing_sim("small"),
        axis,
        **options,
    )


@pytest.mark.parametrize("device", ["wgpu"], indirect=True)
def test_an_array_past_the_usual_binding_limit_is_reduced(device):
    limit = 128 << 20
    x = np.zeros(limit // 4 + 1000, np.float32)
    x[-3] = 1
    assert cb.argmax(cb.asarray(x, device=device)).item() == x.size - 3


@pytest.mark.parametrize("name", ["sum", "cumsum"])
@pytest.mark.slow
def test_tuning_happens_once_for_sizes_in_one_bucket(name):
    tunes = cb.cache_info().tunes
    for x in (
        np.ones((64, 8), np.int16),
        np.ones((64, 7), np.int16),
        np.ones((64, 9), np.int16)[:, 2:],
    ):
        out = np.zeros_like(getattr(np, name)(x, 1))
        getattr(cb, name)(x, 1, out=out, strategy="autotune")
        np.testing.assert_array_equal(out, getattr(np, name)(x, 1))
    assert cb.cache_info().tunes == tunes + 1


def test_a_tuned_winner_serves_an_input_with_another_alignment(device):
    x = cb.full((64 * 32 + 1,), 1, cb.f32, device=device)
    assert (cb.sum(x[:-1].reshape(64, 32), 1, strategy="autotune").numpy() == 32).all()
    assert (cb.sum(x[1:].reshape(64, 32)[:, :31], 1, strategy="autotune").numpy() == 31).all()
