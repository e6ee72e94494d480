"""A repeated launch takes a dispatcher, and still does all that the first one would."""

import dataclasses
import functools
import gc
import os
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime import AddressType, ComputeClient
from cubelet.runtime.forks import SETUP_LOCK
from cubelet.runtime.memory import host
from tests.support import run

SCALE = 2
settings = types.ModuleType("settings")
settings.offset = 1


def is_dispatched(launch, *args, **kwargs):
    real = ComputeClient.launch
    with mock.patch.object(ComputeClient, "launch", autospec=True, side_effect=real) as long_way:
        launch(*args, **kwargs)
    return not long_way.called


def warm(launch, *args, **kwargs):
    assert any(is_dispatched(launch, *args, **kwargs) for _ in range(70))


def copier(**options):
    @cb.kernel(**options)
    def copy(source, target):
        index = cb.grid_index()
        target[index] = source[index]

    return copy


@pytest.fixture
def on(device):
    """`on(launch)` takes NumPy arrays, and launches on their like in the device's memory."""
    return lambda launch: functools.partial(run, device, launch)


def ones(shape, dtype=np.float32):
    return np.ones(shape, dtype)


def restyled(array, **changes):
    return cb.DeviceArray(array.client, dataclasses.replace(array._view, **changes))


@pytest.mark.core
def test_new_arrays_are_dispatched_and_unlike_ones_are_not(device, on):
    copy = copier()
    launch = on(copy.forall(8))
    warm(launch, ones(16)[::-2], ones(8))
    for length in (5, 257, 1000):
        source, target = np.arange(7 * length, dtype=np.float32)[::7], ones(length + 1)
        source.flags.writeable = False
        assert is_dispatched(on(copy.forall(length)), source, target[1:])
        assert np.array_equal(target[1:], source)
    source, target = ones(16)[::-2], 2 * ones(8)
    on(copy.forall(0))(source, target)
    assert target.tolist() == [2] * 8
    with pytest.raises(cb.KernelIndexError, match=r"index 7 .* \(7,\)"):
        launch(source[:7], target)
    launch(np.arange(8, dtype=np.int32)[::-1], target)
    assert target.tolist() == list(range(8))[::-1]
    for unlike in (ones(()), ones((8, 8, 1))):
        with pytest.raises(cb.KernelCompileError):
            launch(unlike, target)
    with pytest.raises(TypeError, match="argument"):
        launch(source)
    with device.profile() as profile:
        assert not is_dispatched(launch, source, target)
    assert "copy" in str(profile)
    target.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        launch(source, target)


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
def test_a_dispatcher_serves_only_its_own_client_and_keeps_no_array(device, on):
    launch, mine = copier().forall(8), cb.asarray(ones(8), device=device)
    warm(launch, mine, mine)
    other = cb.empty(8, device=cb.client(device, shared=False))
    for pair in [(mine, other), (other, mine)]:
        with pytest.raises(cb.DeviceError, match="separate instances"):
            launch(*pair)
    if not device.properties.uses_host_memory:
        with pytest.raises(cb.DeviceError, match="move them"):
            launch(ones(8), mine)
        if hasattr(os, "fork"):
            if not (child := os.fork()):
                try:
                    launch(mine, mine)
                except cb.DeviceError as error:
                    os._exit("belongs to the process" not in str(error))
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
    assert is_dispatched(launch, mine, mine)
    device.sync()
    reference = weakref.ref(mine)
    del mine, pair
    gc.collect()
    assert reference() is None


def test_sizes_are_still_checked(device, on):
    @cb.kernel(address_type=AddressType.U32)
    def measure(x, number, out):
        if cb.ABSOLUTE_POS == 0:
            out[0] = x.size + number

    out = cb.asarray(ones(1, np.int32), device=device)
    whole = cb.empty(64, cb.i32, device=device)
    row, table = (restyled(whole, shape=(5,) * n, strides=(7,) * n) for n in (1, 2))
    spread = restyled(table, strides=(0, 0))
    for x in (whole, row, table, spread):
        warm(measure[2, 32], x, 1, out)
    for grid, x, number in [
        ((2, 32), restyled(spread, shape=(1 << 16, 1 << 15)), 1),
        ((2, 32), restyled(table, strides=(-1 << 28, 1 << 28)), 1),
        ((2, 32), restyled(row, strides=(1 << 29,)), 1),
        ((2, 32), restyled(whole, shape=(1 << 31,)), 1),
        ((2, 32), row, 1 << 31),
        (((1 << 13, 1 << 13), 32), row, 1),
    ]:
        with pytest.raises(cb.LaunchError, match="U32"):
            measure[grid](x, number, out)
    if limit := device.properties.max_buffer_size:
        memory = dataclasses.replace(whole._view.memory, size=2 * limit)
        with pytest.raises(cb.LaunchError, match="bytes in array 'x'"):
            measure[2, 32](restyled(row, memory=memory, strides=(limit // 16,)), 1, out)
    assert out.item() == 26


@pytest.mark.core
def test_scalars_are_converted_and_checked(on):
    @cb.kernel
    def keep(out, count: cb.u32, single: cb.f32, plain, flag, typed):
        out[0], out[1], out[2], out[3], out[4] = count, single, plain, flag, typed

    launch, out = on(keep[1, 1]), ones(5)
    warm(launch, out, 1, 1, 1.0, False, np.int32(1))
    assert is_dispatched(launch, out, 1 << 31, 2**24 + 1, 0.1, True, np.int32(-3))
    assert out.tolist() == [2**31, 2**24, float(np.float32(0.1)), 1, -3]
    assert is_dispatched(launch, out, 0, 0, -np.inf, False, np.int32(0))
    assert out.tolist() == [0, 0, -np.inf, 0, 0]
    for count, single, plain in [
        (-1, 1, 1.0),
        (1 << 32, 1, 1.0),
        (1, 1 << 2000, 1.0),
        (1, 1, 1e39),
    ]:
        with pytest.raises(OverflowError):
            launch(out, count, single, plain, False, np.int32(1))
    with pytest.raises(TypeError, match="count"):
        launch(out, 1.5, 1, 1.0, False, np.int32(1))


@cb.kernel
def describe(x, out):
    out[0], out[1] = x.shape
    out[2] = x.ndim
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[3] = out[3] * 3 + x[i, j]


_axis = st.tuples(st.sampled_from([0, 1, 2, 3, 5, 6]), st.sampled_from([-7, -1, 0, 1, 2, 3, 5, 6]))


@hypothesis.settings(max_examples=150)
@hypothesis.given(_axis, _axis, st.booleans())
def test_a_dispatcher_never_takes_a_layout_for_another(device, on, rows, columns, in_place):
    shape, strides = zip(rows, columns, strict=True)
    x = np.ndarray(
        shape, np.int32, np.arange(400, dtype=np.int32), 800, [4 * stride for stride in strides]
    )
    expected = 0
    for element in x.flat:
        expected = (3 * expected + int(element)) % 2**32
    for _ in range(3):
        out = np.zeros(4, np.int32)
        describe._loaded.repeats = 1  # Each layout leaves a dispatcher, which later ones meet.
        launch = describe[1, 1]
        (launch if in_place and device.properties.uses_host_memory else on(launch))(x, out)
        assert out.view(np.uint32).tolist() == [*shape, 2, expected]


class Pair(NamedTuple):
    x: np.ndarray
    weights: tuple


@dataclasses.dataclass
class Options:
    step: int
    power: cb.Comptime[int] = 1


def test_structs_keywords_and_defaults(on):
    @cb.kernel
    def mix(pair, options, bias=None, *, last=7):
        total = sum(pair.weights) + options.step**options.power + last
        pair.x[0] = total if bias is None else total + bias

    x, launch, options = np.zeros(1, np.int32), on(mix[1, 1]), Options(3)
    warm(launch, Pair(x, (1, 2)), options=options)
    options.step = 4
    assert is_dispatched(launch, Pair(x, (10, 20)), options=options)
    assert x[0] == 41
    options.power = 2
    for weights, extra, expected in [
        ((10, 20), {}, 53),
        ((10, 20, 30), {}, 83),
        ((10, 20), {"last": 0}, 46),
        ((10, 20), {"bias": 100}, 153),
    ]:
        for _ in range(3):
            launch(Pair(x, weights), options=options, **extra)
            assert x[0] == expected


def test_compile_time_values_differ_by_type_and_bits(on):
    @cb.kernel
    def spell(out, value: cb.Comptime[object]):
        out[0] = len(repr(value))

    out = np.zeros(1, np.int32)
    for value in (1, True, 1.0, 0.0, -0.0, (1,), (1.0,), "a", "ab", 1 << 40):
        warm(on(spell[1, 1]), out, value)
        assert out[0] == len(repr(value))
    assert is_dispatched(on(spell[1, 1]), out, int(str(1 << 40)))


def test_rebinding_is_noticed_in_a_closure_that_shares_another_ones_code(on):
    @cb.kernel
    def call(function, out):
        out[0] = function(cb.ABSOLUTE_POS)

    def adder(amount):
        return lambda i: i + amount

    first, second, out = adder(2), adder(2), np.zeros(1)
    call.forall(1)(first, out)
    warm(call.forall(1), second, out)
    second.__closure__[0].cell_contents = 3
    call.forall(1)(second, out)
    assert out[0] == 3


def test_the_cube_dim_is_guarded(on):
    @cb.kernel
    def units(out):
        if cb.ABSOLUTE_POS == 0:
            out[0] = cb.CUBE_DIM_X * 100 + cb.CUBE_COUNT_Y

    out = np.zeros(1, np.int32)
    warm(on(units[1, 1]), out)
    assert is_dispatched(on(units[(1, 3), 1]), out) and out[0] == 103
    on(units[1, 2])(out)
    on(units[0, 1])(out)
    assert out[0] == 201


def test_rebinding_is_noticed(on, monkeypatch):
    factor, table = 10, [0]

    @cb.kernel
    def plain(out):
        out[0] = SCALE * factor + settings.offset + abs(-1)

    @cb.kernel
    def listed(out):
        out[0] = table[0]

    def after_change(kernel):
        out = np.zeros(1, np.int32)
        on(kernel[1, 1])(out)
        result = out[0]
        warm(on(kernel[1, 1]), out)
        return result

    assert after_change(plain) == 22
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3)
    assert after_change(plain) == 32
    factor = 100
    assert after_change(plain) == 302
    monkeypatch.setattr(settings, "offset", 5)
    assert after_change(plain) == 306
    monkeypatch.setitem(globals(), "abs", lambda value: 0)
    assert after_change(plain) == 305
    assert after_change(listed) == 0
    table[0] = 9
    assert after_change(listed) == 9


def test_a_type_that_is_registered_later_is_obeyed(on):
    class Metres(NamedTuple):
        value: int

    @cb.kernel
    def store(out, length):
        out[0] = length[0]

    out = np.zeros(1, np.int32)
    warm(on(store[1, 1]), out, Metres(2))

    @cb.launch_arg(Metres)
    class InMillimetres:
        def register(self, value, launcher):
            return launcher.register((1000 * value.value,))

        def expand(self, compilation_arg, builder):
            return builder.expand(compilation_arg)

    on(store[1, 1])(out, Metres(2))
    assert out[0] == 2000


def scaled_kind(parts):
    """A type whose `LaunchArg` names `parts` as its guards, and the calls of its `register`."""
    calls = []

    class Scaled:
        def __init__(self, x, factor):
            self.inner, self.factor = types.SimpleNamespace(x=x), factor

    @cb.launch_arg(Scaled)
    class ScaledArg:
        def register(self, value, launcher):
            calls.append(value)
            return launcher.register(value.inner.x), value.factor

        def guards(self, value):
            return parts, ["factor"]

        def expand(self, compilation_arg, builder):
            return builder.expand(compilation_arg[0]), compilation_arg[1]

    @cb.kernel
    def scale(scaled):
        x, factor = scaled
        x[0] *= factor

    return Scaled, scale[1, 1], calls


def test_a_users_guards_take_the_place_of_register(device):
    Scaled, launch, calls = scaled_kind(["inner.x"])
    warm(launch, Scaled(cb.zeros(1, device=device), 2))
    calls.clear()
    x = cb.full(1, 1, device=device)
    assert is_dispatched(launch, Scaled(x, 2)) and not calls
    launch(Scaled(x, 5))
    assert x.item() == 10


def test_guards_that_name_the_wrong_parts_are_ignored_with_a_warning():
    Scaled, launch, _ = scaled_kind([])
    with pytest.warns(cb.KernelWarning, match="does not name the parts"):
        warm(launch, Scaled(ones(1), 2))
    x = ones(1)
    assert is_dispatched(launch, Scaled(x, 2)) and x[0] == 2


def test_a_warm_launch_does_not_wait_for_another_threads_compile():
    launch, x = copier().forall(8), ones(8)
    launch(x, x)
    cb.sum(x)
    with ThreadPoolExecutor(1) as pool, SETUP_LOCK:
        for _ in range(4):
            pool.submit(launch, x, x).result(timeout=60)
            assert pool.submit(cb.sum, x).result(timeout=60) == 8


@pytest.mark.parametrize("kind", ["numpy", "device", "tensor", "map"])
def test_one_schedule_serves_a_reduction_of_lengths_that_it_has_not_seen(kind):
    convert = {
        "numpy": np.asarray,
        "device": cb.asarray,
        "tensor": lambda x: pytest.importorskip("torch").from_numpy(x),
        "map": lambda x: cb.map(lambda v: v + 0, x),
    }[kind]
    x = np.arange(1000, dtype=np.float32)
    warm(cb.sum, convert(x[:600]))
    for length in (601, 777, 1000):
        assert is_dispatched(cb.sum, convert(x[:length]))
        assert float(cb.sum(convert(x[:length]))) == length * (length - 1) // 2


def test_an_unknown_layout_of_numpys_arrays_is_never_read(monkeypatch):
    monkeypatch.setattr(host, "has_known_layout", lambda: False)
    monkeypatch.setattr(host, "NumpyArray", None)
    launch, source, target = copier().forall(8), np.arange(8, dtype=np.float32), ones(8)
    warm(launch, ones(8), ones(8))
    assert is_dispatched(launch, source, target) and np.array_equal(source, target)


@pytest.mark.parametrize("shape", [lambda k: (20, 40 + k), lambda k: (3001, 41 + 2 * k)])
def test_a_few_schedules_serve_columns_of_many_widths(shape):
    warm(cb.sum, ones(shape(0)), axis=0)
    scheduled = 0
    for k in range(1, 10):
        x = np.arange(np.prod(shape(k)), dtype=np.float32).reshape(shape(k)) % 7
        scheduled += not is_dispatched(cb.sum, x, axis=0)
        assert np.array_equal(cb.sum(x, axis=0), x.sum(0))
    assert scheduled <= 3
