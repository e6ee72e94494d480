"""A random walk changes one thing between calls, and dispatchers must do as the long way does."""

import contextlib
import dataclasses
import importlib.util
import random
import sys
from unittest import mock

import numpy as np
import pytest

import cubelet as cb
from cubelet.algorithms import graphs
from cubelet.algorithms.memo import Memo
from cubelet.runtime import ComputeClient

pytestmark = pytest.mark.filterwarnings("ignore:.*specialised 100 times")

SCALE = 2
CHOICES = {
    "dtype": ["f4", "i4"],
    "rank": [1, 2],
    "strides": ["dense", "stepped", "reversed", "transposed", "broadcast"],
    "start": [0, 4, 1],  # In bytes: aligned for vectors, for elements, and for neither.
    "length": [0, 1, 4, 8, 37, 300],
    "aliasing": ["apart", "same", "shifted"],
    "writable": [True, False],
    "kind": ["numpy", "device", "tensor"],
    "wrapper": ["none", "vectorized", "dataclass", "registered", "guarded"],
    "scale": [2, 3],
}


@dataclasses.dataclass
class Field:
    array: object


class Registered:
    def __init__(self, array):
        self.array = array


class Guarded(Registered):
    pass


@cb.launch_arg(Registered)
class RegisteredArg:
    def register(self, value, launcher):
        return launcher.register(value.array)

    def expand(self, part, builder):
        return builder.expand(part)


@cb.launch_arg(Guarded)
class GuardedArg(RegisteredArg):
    def guards(self, value):
        return ["array"], []


WRAPPERS = {
    "none": lambda array: array,
    "vectorized": lambda array: cb.vectorized(array, 4),
    "dataclass": Field,
    "registered": Registered,
    "guarded": Guarded,
}


def walk(device, seed, steps, **narrowed):
    """Cases that each differ from the last in one thing. What is refused is soon undone."""
    choices = CHOICES | narrowed
    if device.device != "cpu":
        choices |= {"kind": ["device"], "start": [0, 4]}
    elif not importlib.util.find_spec("torch"):
        choices |= {"kind": ["numpy", "device"]}
    rng = random.Random(seed)
    case = {name: values[0] for name, values in choices.items()} | {"length": 8}
    changeable = [name for name, values in choices.items() if len(values) > 1]
    for _ in range(steps):
        name = rng.choice(changeable)
        changed = case | {name: rng.choice([v for v in choices[name] if v != case[name]])}
        yield changed
        if changed["start"] == 1 or not changed["writable"]:
            yield case
        else:
            case = changed


def arrays(device, case):
    """A source and a target in one new block, and a function that reads all of that block."""
    n, start, dtype = case["length"], case["start"], np.dtype(case["dtype"])
    host = cb.empty(4 * 8000 + 8, cb.u8, device="cpu")
    block = np.from_dlpack(host)[start : start + 4 * 8000].view(dtype)
    block[:] = np.arange(8000) % 23
    if case["kind"] == "device":
        whole = cb.asarray(
            np.concatenate([block[:1], block]) if start == 4 else block, device=device
        )
        block = whole[1:] if start == 4 else whole
    shape = (n,) if case["rank"] == 1 else (5, n)

    def view(first):
        size = int(np.prod(shape))
        piece = block[first : first + 2 * size]
        match case["strides"]:
            case "stepped":
                return piece[::2].reshape(shape)
            case "reversed":
                return piece[:size].reshape(shape)[..., ::-1]
            case "transposed":
                return piece[:size].reshape(shape[::-1]).T
        return piece[:size].reshape(shape)

    source, target = view(0), view({"apart": 4000, "same": 0, "shifted": 4}[case["aliasing"]])
    if case["strides"] == "broadcast":
        if case["kind"] == "device":
            strides = (0,) * len(shape)
            source = cb.DeviceArray(device, dataclasses.replace(source._view, strides=strides))
        else:
            source = np.lib.stride_tricks.as_strided(source, shape, (0,) * len(shape))
    if case["kind"] == "tensor" and case["strides"] != "reversed":
        import torch

        source, target = torch.from_numpy(source), torch.from_numpy(target)
        if not case["writable"] and dtype.kind == "f":
            target.requires_grad_()
    elif not case["writable"] and case["kind"] == "device":
        target = cb.DeviceArray(device, dataclasses.replace(target._view, writable=False))
    elif not case["writable"]:
        target.flags.writeable = False
    return source, target, lambda: np.asarray(block).tobytes()


def outcome(device, case, call):
    """What a call gives or raises, and all that it may have written."""
    try:
        source, target, read = arrays(device, case)
    except ValueError as error:  # A DeviceArray cannot be misaligned.
        return str(error)
    try:
        result = call(source, target)
        device.sync()
    except (TypeError, ValueError, cb.CubeletError) as error:
        return type(error), str(error), read()
    values = None if result is None else np.asarray(result)
    described = values is not None and (values.dtype, values.shape, values.tobytes())
    return type(result), described, getattr(target, "_version", 0) > 0, read()


def compare(device, cases, call, without_dispatchers, monkeypatch):
    """The share of the cases for which a dispatcher was made, and then ran."""
    dispatched = []
    for case in cases:
        monkeypatch.setattr(sys.modules[__name__], "SCALE", case["scale"])
        run = lambda case=case: outcome(device, case, lambda *pair: call(case, *pair))  # noqa: E731
        found = [run(), run()]  # The first meets the dispatcher of the case before.
        real = ComputeClient.launch
        with mock.patch.object(
            ComputeClient, "launch", autospec=True, side_effect=real
        ) as long_way:
            found.append(run())
        with without_dispatchers():
            expected = run()
        assert found == [expected] * 3, case
        dispatched.append(not long_way.called and len(expected) == 4)
    return np.mean(dispatched)


@pytest.mark.slow
def test_a_launch_gives_the_long_ways_result_or_error(device, monkeypatch):
    @cb.kernel
    def add_scaled(source, target):
        array, index = target.array if isinstance(target, Field) else target, cb.grid_index()
        array[index] += SCALE * source[index]

    table = add_scaled._loaded

    def call(case, source, target):
        shape, wrap = tuple(source.shape), WRAPPERS[case["wrapper"]]
        if case["wrapper"] == "vectorized":
            source, shape = wrap(source), (*shape[:-1], shape[-1] // 4)
        table.repeats = 1  # Every call that goes the long way leaves a dispatcher.
        add_scaled.forall(shape)(source, wrap(target))

    def without_dispatchers():
        return mock.patch.object(table, "dispatchers", ())

    if device.device == "cpu":
        cases = walk(device, 1, 200)
    else:  # Shifted views race, and so have no one result.
        cases = walk(device, 1, 40, aliasing=["apart"])
    assert compare(device, cases, call, without_dispatchers, monkeypatch) > 0.5


@pytest.mark.parametrize("function", [cb.sum, cb.cumsum])
@pytest.mark.slow
def test_an_algorithm_gives_the_long_ways_result_or_error(device, function, monkeypatch):
    def call(case, source, target):
        if case["wrapper"] == "map":
            return function(cb.map(lambda a, b: SCALE * a + b, source, target), axis=-1)
        if case["wrapper"] == "out":
            out = target if function is cb.cumsum else target[..., 0] if case["length"] else None
            return function(source, axis=-1, out=out)
        return function(source, axis=-1)

    @contextlib.contextmanager
    def without_dispatchers():
        with mock.patch.object(graphs, "_dispatchers", Memo(16)):
            yield

    steps = 60 if device.device == "cpu" else 10
    cases = walk(device, 2, steps, wrapper=["none", "map", "out"])
    assert compare(device, cases, call, without_dispatchers, monkeypatch) > 0.5
