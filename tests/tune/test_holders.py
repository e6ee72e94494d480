"""Tuning leaves the caller's data as one call would, whatever holds it and whoever writes it."""

import array
import collections
import contextvars
import ctypes
import functools
import multiprocessing
import queue
import random
import threading
import types
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import cubelet as cb
from tests.tune.kernels import add_to, lose_if, scale, winner

TWO = [{"variant": 0}, {"variant": 1}]
pytestmark = pytest.mark.filterwarnings("error::cubelet.KernelWarning")


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr("cubelet.tune.timing.FEWEST_ROUNDS", 2)


def tuned(change):
    """`change` as a tuned function, of which every config must be kept."""

    @cb.autotune(TWO)
    def function(*args, variant):
        return change(*args)

    def call(*args):
        result = function(*args)
        assert [o.reason for o in function.report().tunings[-1].outcomes] == [None, None]
        return result

    return call


def as_one_call(make, change, read=lambda data: np.asarray(data).tolist()):
    """`change` does to an argument, and to a captured value, what it does untuned."""
    plain, argument, captured = make(), make(), make()
    change(plain)
    tuned(change)(argument)
    assert read(argument) == read(plain)
    tuned(lambda: change(captured))()
    assert read(captured) == read(plain)


class Plain:
    def __init__(self, x):
        self.x = x


class Slotted:
    __slots__ = ("x",)
    __init__ = Plain.__init__


def boxed(x):
    box = np.empty(1, object)
    box[0] = x
    return box


def put_in(make, put):
    def hold(x):
        holder = make()
        put(holder, x)
        return holder

    return hold


def weakly(refer):
    def hold(x):
        KEPT.append(x)
        return refer(x)

    return hold


KEPT = []
HOLDERS = [
    (weakly(weakref.ref), lambda h: h()),
    (weakly(lambda x: weakref.WeakValueDictionary(x=x)), lambda h: h["x"]),
    (put_in(threading.local, Plain.__init__), lambda h: h.x),
    (put_in(lambda: contextvars.ContextVar("x"), contextvars.ContextVar.set), lambda h: h.get()),
    (put_in(queue.Queue, queue.Queue.put), lambda h: h.queue[0]),
    (put_in(Future, Future.set_result), lambda h: h.result()),
    (Plain, lambda h: h.x),
    (Slotted, lambda h: h.x),
    (lambda x: type("Settings", (), {"x": x}), lambda h: h.x),
    (lambda x: types.SimpleNamespace(inner=[Plain(x)]), lambda h: h.inner[0].x),
    (lambda x: collections.deque([x]), lambda h: h[0]),
    (lambda x: collections.defaultdict(list, x=[x]), lambda h: h["x"][0]),
    (lambda x: collections.UserDict(x=x), lambda h: h["x"]),
    (lambda x: types.MappingProxyType({"x": x}), lambda h: h["x"]),
    (lambda x: functools.partial(np.asarray, x), lambda h: h()),
    (lambda x: lambda: x, lambda h: h()),
    (lambda x: {"x": x}.get, lambda h: h("x")),
    (lambda x: functools.reduce(lambda h, _: [h], range(20), x), lambda h: innermost(h)),
    (boxed, lambda h: h[0]),
]


def innermost(holder):
    return innermost(holder[0]) if isinstance(holder, list) else holder


@pytest.mark.parametrize("number", range(len(HOLDERS)))
def test_an_array_changes_once_in_any_holder(number):
    hold, fetch = HOLDERS[number]

    def change(holder):
        x = fetch(holder)
        x += 1
        scale.forall(2)(x, 2.0)

    as_one_call(lambda: hold(np.ones(2, np.float32)), change, lambda h: fetch(h).tolist())


def increment(x):
    x[0] += 1


def read_only():
    x = np.zeros(2)
    x.flags.writeable = False
    return x


def unlock_and_write(x):
    x.flags.writeable = True
    x += 1
    x.flags.writeable = False


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: np.zeros(3), lambda x: np.add.at(x, [0, 0, 1], 1)),
        (lambda: np.zeros(2, "f4,i1"), lambda x: increment(x["f1"])),
        (lambda: np.zeros((2, 3), ">c16").T[::-1], increment),
        (lambda: np.zeros(2, "m8[s]"), increment),
        (lambda: np.array([1, 2], object), increment),
        (lambda: np.array(["a"], "T"), lambda x: np.add(x, "b", out=x)),
        (lambda: np.array(1.0), lambda x: np.add(x, 1, out=x)),
        (lambda: bytearray(2), lambda x: (increment(x), x.append(7))[0]),
        (lambda: array.array("d", [1]), increment),
        (lambda: memoryview(bytearray(2)), increment),
        (lambda: (ctypes.c_int * 2)(), increment),
        (lambda: multiprocessing.Array("d", 2), increment),
        (lambda: np.zeros(2, "f4,i1")[1], increment),
        (lambda: [0.5], increment),
        (read_only, unlock_and_write),
    ],
)
def test_any_kind_of_array_changes_once(make, change):
    as_one_call(make, change)


def test_an_array_changes_once_in_a_module_that_is_passed():
    settings = types.ModuleType("settings")
    settings.x = np.zeros(1)
    tuned(lambda module: increment(module.x))(settings)
    assert settings.x[0] == 1


def test_a_tensor_that_no_kernel_can_take_changes_once():
    torch = pytest.importorskip("torch")

    def change(tensor):
        tensor.copy_(tensor * 2 if tensor.is_sparse else tensor.to(torch.complex64).real + 1)

    for make in (
        lambda: torch.ones(2, dtype=torch.complex64),
        lambda: torch.ones(2, dtype=torch.complex64).conj(),
        lambda: torch.ones(2, dtype=torch.float8_e4m3fn),
        lambda: torch.eye(2).to_sparse(),
    ):
        as_one_call(make, change, lambda tensor: tensor.to_dense().tolist())


def test_a_masked_array_and_its_mask_change_once():
    def change(x):
        x += 1
        x.mask[np.argmin(x.mask)] = True

    as_one_call(lambda: np.ma.array([1.0, 2, 3], mask=[0, 0, 0]), change, lambda x: x.tolist())


def test_a_frame_changes_once():
    pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")

    def change(frame):
        frame.iloc[0, 0] += 1
        frame["b"] += 1
        frame[f"c{len(frame.columns)}"] = frame["a"]

    plain, frame = (pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4]}) for _ in range(2))
    change(plain)
    tuned(change)(frame)
    pd.testing.assert_frame_equal(frame, plain)
    as_one_call(lambda: pd.Series([1.0, 2.0]), increment)
    as_one_call(lambda: xr.DataArray([1.0, 2.0]), increment)


def test_a_training_step_happens_once():
    torch = pytest.importorskip("torch")

    def make():
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 1)
        return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

    def step(model, optimizer):
        model(torch.rand(2)).sum().backward()
        optimizer.step()
        model.bias.data = model.bias.data + 1
        with torch.no_grad():
            scale.forall(2)(model.weight[0], 2.0)

    results = []
    for later_step in (step, tuned(step)):
        model, optimizer = make()
        step(model, optimizer)
        later_step(model, optimizer)
        step(model, optimizer)
        results.append([(p.tolist(), p.grad.tolist()) for p in model.parameters()])
    assert results[0] == results[1]


def test_the_objects_of_a_call_are_the_callers_own_and_change_once(device, tmp_path):
    @dataclass
    class State:
        u: object
        v: object

        def __post_init__(self):
            self.steps, self.history = 0, []

    def step(state, mapped):
        add_to.forall(2)(state.u, state.v, 1.0)
        state.u, state.v = state.v, state.u
        state.history.append(state.steps)
        state.steps += 1
        mapped += 1
        mapped.flush()

    u, v = (cb.zeros(2, device=device) for _ in range(2))
    state, mapped = State(u, v), np.memmap(tmp_path / "mapped", "f4", "w+", shape=1)
    tuned(step)(state, mapped)
    assert state.u is v and (v.numpy().tolist(), u.numpy().tolist()) == ([1, 1], [0, 0])
    assert (state.steps, state.history, np.fromfile(mapped.filename, "f4")[0]) == (1, [0], 1)


FIELD, PREVIOUS, TIME = np.zeros(1), np.zeros(1), 0.0


def advance():
    global FIELD, TIME
    FIELD = FIELD + PREVIOUS + 1
    PREVIOUS[:] = 5  # A second call would seem to write nothing.
    TIME += 0.5


def test_globals_that_a_helper_writes_or_rebinds_change_once():
    tuned(lambda: advance())()
    assert (FIELD[0], PREVIOUS[0], TIME) == (1, 5, 0.5)


def test_a_table_that_host_code_fills_on_first_use_stays_filled():
    table, filled = np.zeros(2, np.float32), []

    def look_up(out):
        if not filled:
            table[:] = 3
            filled.append(True)
        add_to.forall(2)(table, out, 1.0)

    out = np.zeros(2, np.float32)
    tuned(look_up)(out)
    assert (out.tolist(), table.tolist()) == ([4, 4], [3, 3])


def test_random_generators_advance_once():
    def draw(given):
        return given.random(), captured.random(), np.random.rand(), random.random()

    results = []
    for function in (draw, tuned(draw)):
        np.random.seed(1)
        random.seed(2)
        given, captured = np.random.default_rng(3), random.Random(4)
        results.append((function(given), draw(given)))
    assert results[0] == results[1]


def test_launches_by_other_threads_happen_once(device):
    def change(x, pool):
        list(pool.map(lambda row: scale.forall(2)(row, 2.0), x))

    x = cb.full((2, 2), 1, device=device)
    with ThreadPoolExecutor(1) as pool:
        tuned(change)(x, pool)
    assert (x.numpy() == 2).all()


def test_a_call_that_cannot_be_saved_runs_once_untuned(monkeypatch):
    @cb.autotune(TWO, key=lambda x: None)
    def first(x, *, variant):
        for part in x:
            part += 1 + variant

    x = np.zeros((2, 1 << 18))
    monkeypatch.setattr("cubelet.tune.snapshot.MOST_BYTES", x.nbytes - 1)
    for argument, reason in ((x, "`x` is the largest"), (iter(x), "use up the iterator in `x`")):
        with pytest.warns(cb.KernelWarning, match=f"untuned.*{reason}"):
            first(argument)
    assert (x == 2).all() and "not tuned" in first.report()


@pytest.mark.parametrize(
    "deliver",
    [
        lambda value, holder: Plain(np.full(2, value)),
        lambda value, holder: collections.deque([Slotted(value)]),
        lambda value, holder: np.array([(1, value)], "i4,f8"),
        lambda value, holder: np.float64(value).tobytes(),
        lambda value, holder: setattr(holder, "result", np.full(2, value)),
        lambda value, holder: setattr(holder, "total", value),
        lambda value, holder: holder.x.fill(value),
        lambda value, holder: PREVIOUS.fill(7) if value == 1 else None,
    ],
)
def test_a_wrong_config_is_dropped_wherever_its_result_goes(deliver):
    @cb.autotune([{"value": 1.0}, {"value": 2.0}])
    def give(holder, *, value):
        return deliver(value, holder)

    give(Plain(np.zeros(2)))
    PREVIOUS[:] = 0
    assert [o.wrong for o in give.report().tunings[0].outcomes] == [False, True]


def check(x, limit):
    if x[0] >= limit:
        raise ValueError("too large for this config")


def double(x):
    scale.forall(1)(x, 2.0)


def twice_by_kernel(x, limit):
    for _ in range(2):
        check(x, limit)
        double(x)


def twice_by_host(x, limit):
    left = [1, 1]
    while left:
        check(x, limit)
        x *= 2 * left.pop()


def only_if_small(x, limit):
    if x[0] < limit:
        double(x)
    check(x, limit)
    double(x)


@pytest.mark.parametrize("body", [twice_by_kernel, twice_by_host, only_if_small])
def test_a_winner_that_wrote_and_then_failed_on_the_data_does_not_give_way(body):
    @cb.autotune([{"limit": 10}, {"limit": 1000}])
    def quadruple(x, *, limit):
        lose_if(limit > 10)
        body(x, limit)

    quadruple(np.ones(1, np.float32))
    assert winner(quadruple) == {"limit": 10}
    x = np.full(1, 9, np.float32)
    with pytest.raises(ValueError, match="No other config was tried"):
        quadruple(x)
    x[:] = 9
    quadruple(x)  # From now on such calls can be undone.
    assert x[0] == 36


def test_a_winner_that_fails_in_a_loop_before_it_writes_gives_way():
    @cb.autotune([{"step": 4}, {"step": 1}])
    def quadruple(x, n, *, step):
        lose_if(step == 1)
        for _ in range(2):
            assert n % step == 0
            double(x)

    x = np.ones(1, np.float32)
    quadruple(x, 4)
    quadruple(x, 5)
    assert x[0] == 16
