"""Every operation and strategy beside NumPy, on random shapes, strides, axes, types and values.

Each device draws cases of its own, so together they cover more than compile time would let one.
"""

import zlib

import numpy as np
import pytest

import cubelet as cb
from tests.reductions.cases import (
    OPERATIONS,
    STRATEGIES,
    assert_agrees,
    check_random_case,
    posing_sim,
    put,
    reference,
)


def generator(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.slow
def test_every_operation_agrees_with_numpy(device, name, request):
    rng = generator(request)
    # No routine knows an operation, so to compile less the operations take them in turn.
    strategies = [None, STRATEGIES[1 + OPERATIONS.index(name) % 4]]
    if not device.properties.uses_host_memory:
        strategies = [None]
    size = 100_000 if device.target.planes_run_in_turn else 2500
    for strategy in strategies:
        check_random_case(rng, name, device, strategy, size)


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name != "topk"])
def test_every_operation_treats_no_elements_and_no_axes_as_numpy_does(name):
    for shape, axis in (((), None), ((0,), None), ((3, 0), 1), ((3, 0), 0)):
        x = np.full(shape, 2, np.float32)
        try:
            reference(name, x, axis)
        except ValueError:
            with pytest.raises(ValueError, match=r"zero-size array|empty sequence"):
                getattr(cb, name)(put(x, "sim"), axis)
        else:
            assert_agrees(name, getattr(cb, name)(put(x, "sim"), axis), x, axis)


@pytest.mark.core
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_routine_runs_on_every_kind_of_device(device, strategy, request):
    rng = generator(request)
    for name in ("sum", rng.choice(["argmax", "var", "topk", "cumsum"])):
        check_random_case(rng, str(name), device, strategy, 3000)


@pytest.mark.parametrize("kind", ["threads", "narrow planes", "small"])
@pytest.mark.parametrize("name", ["sum", "argmax", "cumsum", "topk"])
@pytest.mark.slow
def test_routines_for_other_devices_have_no_races(kind, name, request):
    rng = generator(request)
    for strategy in (None, None, "split"):
        check_random_case(rng, name, posing_sim(kind), strategy, 4000)
