"""Calls that Python runs once, but that change something or give a new result each time."""

import collections
import functools
import os
import random
from dataclasses import dataclass

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import assert_as_python, define, expand, kernel_of


class Tally:
    def __init__(self):
        self.count, self.seen = 0, []

    def add(self):
        self.count += 1

    def note(self):
        self.seen.append(1)

    def read(self):
        return self.count + self.ten

    @functools.cached_property
    def ten(self):
        return 10


@dataclass(slots=True)
class Cell:
    value: int

    def add(self):
        self.value += 1


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1

    return step


def bump(rows):
    rows[0][0] += 1


GENERATOR = np.random.default_rng(0)


def noise():
    return np.random.normal()


def through_another():
    return 2 * noise()


def from_a_generator():
    return sum(GENERATOR.random() for _ in range(2))


def coin():
    return random.random() < 0.5


def seeded():
    return np.random.default_rng(1).random()


@pytest.mark.parametrize("around", ["for _ in range(len(x))", "if x[0] > 0"])
@pytest.mark.parametrize(
    ("make", "change"),
    [
        ("Tally()", "thing.add()"),
        ("Tally()", "thing.note()"),
        ("Cell(1)", "thing.add()"),
        ("(Cell(1), 2)", "Cell.add(thing[0])"),
        ("deque([1, 2])", "thing.rotate()"),
        ("counter()", "thing()"),
    ],
)
def test_an_object_cannot_be_changed_under_run_time_control(make, change, around):
    names = {"Tally": Tally, "Cell": Cell, "deque": collections.deque, "counter": counter}
    kernel = kernel_of(f"thing = {make}\n{around}: {change}", "x", **names)
    with pytest.raises(cb.KernelCompileError, match="cannot be changed in a run-time branch"):
        expand(kernel, np.zeros(4))


def test_changes_to_lists_and_to_objects_made_in_the_loop_follow_python():
    def nested_list(a, b):
        rows = ([0],)
        for _ in range(a):
            bump(rows)
        return rows[0][0]

    def changed_outside_and_read_inside(a, b):
        tally, total = Tally(), 0
        tally.add()
        for _ in range(a):
            own = Tally()
            own.add()
            total += tally.read() + own.read()
        return total

    def constant(a, b):
        return seeded()

    assert_as_python("sim", nested_list, changed_outside_and_read_inside, constant)


@pytest.mark.parametrize("helper", [noise, through_another, from_a_generator, coin])
def test_a_helper_cannot_give_every_unit_one_random_number(helper):
    with pytest.raises(cb.KernelCompileError, match=r"Use cb\.random_uniform"):
        expand(kernel_of("x[0] = helper()", "x", helper=helper), np.zeros(4))


@pytest.mark.parametrize(
    "source",
    [
        "def draw(): return np.random.default_rng().random()",
        "def draw(): return np.random.default_rng().random() < 0.5",
        "def draw(): return tuple(np.random.default_rng().random(2))[0]",
        "def draw():\n import random\n return random.SystemRandom().random()",
        "def draw():\n import os\n return os.urandom(1)[0]",
        "import uuid\ndef draw(): return uuid.uuid4().int % 1000",
        "def make(rng): return lambda: rng.normal()\ndraw = make(np.random.default_rng(0))",
        "class Noise:\n rng = np.random.default_rng(0)\n def draw(self): return self.rng.random()"
        "\ndraw = Noise().draw",
        "import itertools\nids = itertools.count()\ndef draw(): return next(ids)",
        "def fill(v): v[0] = np.random.default_rng().random()\n"
        "@cb.func\ndef draw():\n v = [0.0]\n fill(v)\n return v[0]",
    ],
)
def test_a_helper_whose_result_varies_is_refused(source):
    with pytest.raises(cb.KernelCompileError, match=r"cb\.random_uniform"):
        expand(kernel_of("x[0] = draw()", draw=define(source)["draw"]), np.zeros(4))


@pytest.mark.parametrize(
    ("source", "body"),
    [
        ("state = [0]\ndef step():\n state[0] += 1\n return state[0]", "x[0] = step()"),
        ("state = [0]\ndef step(): state[0] += 1", "step(); x[0] = state[0]"),
    ],
)
def test_a_helper_that_keeps_a_state_gives_a_warning_and_takes_one_step(source, body):
    space = define(source)
    with pytest.warns(cb.KernelWarning, match="Python runs it once"):
        expand(kernel_of(body, step=space["step"], state=space["state"]), np.zeros(4))
    assert space["state"] == [1]


@pytest.mark.filterwarnings("error")
def test_a_call_that_gives_nothing_runs_once_whatever_the_units_do(tmp_path):
    with open(tmp_path / "log", "wb") as file:
        descriptor = file.fileno()

        def log():
            os.write(descriptor, b".")

        kernel, x = kernel_of("if x[0] > 0: log()", log=log), cb.zeros(1, device="sim")
        for _ in range(3):
            kernel.forall(5)(x)
    assert (tmp_path / "log").read_bytes() == b"."


@pytest.mark.filterwarnings("error")
def test_a_steady_helper_has_its_effects_once_and_no_warning(capsys):
    source = """
        calls, count, cache = [], 0, {}
        class Tally: n = 0
        def counted():
            global count
            calls.append(1)
            count += 1
            Tally.n += 1
            return 1
        def cached(k):
            if k not in cache:
                cache[k] = [k]
            return cache[k]
        def talks():
            print("compiling")
            return 4
        def generator(): return np.random.default_rng(1)
        def draw(rng): return rng.random()
        def k(x):
            rng = generator()
            x[0], x[1], x[2] = counted() + cached(2)[0] + talks(), draw(rng), draw(rng)
    """
    space, x = define(source), cb.zeros(3, cb.f64, device="sim")
    kernel = cb.kernel(space["k"])
    for _ in range(2):
        kernel.forall(1)(x)
    assert x.numpy().tolist() == [7, *np.random.default_rng(1).random(2)]
    assert (space["calls"], space["count"], space["Tally"].n) == ([1], 1, 1)
    assert capsys.readouterr().out == "compiling\n"
