"""What sorting, grouping and scanning share with the reductions: kinds, repeats and capture."""

import operator

import numpy as np
import pytest

import cubelet as cb
from cubelet.algorithms import graphs

CALLS = {
    "sort": (lambda x, k: cb.sort(x), lambda x, k: np.sort(x)),
    "argsort": (lambda x, k: cb.argsort(x), lambda x, k: np.argsort(x, kind="stable")),
    "searchsorted": (
        lambda x, k: cb.searchsorted(cb.sort(x), k),
        lambda x, k: np.searchsorted(np.sort(x), k),
    ),
    "bincount": (
        lambda x, k: cb.bincount(k, minlength=5),
        lambda x, k: np.bincount(k, minlength=5),
    ),
    "reduce_by": (lambda x, k: cb.reduce_by("sum", x, k, 5), lambda x, k: np.bincount(k, x, 5)),
    "scan": (lambda x, k: cb.scan(operator.add, x), lambda x, k: np.cumsum(x)),
    "initial": (
        lambda x, k: cb.max(x, where=cb.map(operator.gt, k, 2), initial=-len(x)),
        lambda x, k: np.max(x, where=k > 2, initial=-len(x)),
    ),
    "flatnonzero": (lambda x, k: cb.flatnonzero(k), lambda x, k: np.flatnonzero(k)),
}


def draw(rng, length):
    return rng.integers(-9, 9, length).astype(np.float32), rng.integers(0, 5, length, np.int32)


@pytest.mark.parametrize("name", CALLS)
def test_a_new_length_repeats_the_graph(name, monkeypatch, rng):
    ours, numpys = CALLS[name]
    for length in (40, 41, 42):
        ours(*draw(rng, length))
    monkeypatch.setattr(graphs, "run", None)
    for length in (43, 47):
        arrays = draw(rng, length)
        found = ours(*arrays)
        assert isinstance(found, (np.ndarray, np.generic))
        np.testing.assert_array_equal(found, numpys(*arrays))


@pytest.mark.parametrize("name", CALLS)
def test_tensors_give_tensors(name, rng):
    torch = pytest.importorskip("torch")
    ours, numpys = CALLS[name]
    for length in (40, 41, 42):
        arrays = draw(rng, length)
        found = ours(*map(torch.from_numpy, arrays))
        assert isinstance(found, torch.Tensor)
        np.testing.assert_array_equal(found.numpy(), numpys(*arrays))


def test_a_capture_records_each_but_flatnonzero(device, rng):
    given = [cb.asarray(array, device=device) for array in draw(rng, 40)]
    with cb.capture() as graph:
        results = {name: ours(*given) for name, (ours, _) in list(CALLS.items())[:-1]}
    for _ in range(2):
        arrays = draw(rng, 40)
        for target, array in zip(given, arrays, strict=True):
            target[...] = cb.asarray(array, device=device)
        graph.run()
        for name, result in results.items():
            np.testing.assert_array_equal(result.numpy(), CALLS[name][1](*arrays), name)
    given[1][0] = 5
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        graph.run()
        device.sync()
    with pytest.raises(cb.CubeletError, match="capture"), cb.capture():
        cb.flatnonzero(given[1])


def test_byte_swapped_and_read_only_arrays_are_read(rng):
    x, k = draw(rng, 40)
    swapped, frozen = x.astype(">f4"), np.broadcast_to(k, k.shape)
    for ours, numpys in CALLS.values():
        np.testing.assert_array_equal(ours(swapped, frozen), numpys(x, k))


def test_a_lazy_array_is_not_computed_unasked():
    da = pytest.importorskip("dask.array")
    for name in [name for name in CALLS if name != "initial"]:
        with pytest.raises(TypeError, match="does not take a lazy array"):
            CALLS[name][0](da.ones(3), da.ones(3, dtype=int))


def test_inputs_on_two_devices_are_refused():
    with pytest.raises(cb.DeviceError, match="move them"):
        cb.reduce_by("sum", np.ones(3), cb.zeros(3, cb.i32, device="sim"))
