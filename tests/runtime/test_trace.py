"""A dispatcher computes what Python would for any numbers that pass its guards."""

import operator
import random

import pytest

import cubelet as cb
from cubelet.runtime.graph.dispatch import is_watched, make_dispatcher
from cubelet.runtime.graph.graph import Graph
from cubelet.runtime.trace import Trace, greatest, least

STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    least,
    greatest,
    min,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else -a,
    lambda a, b: abs(a),
    lambda a, b: a >> 2,
    lambda a, b: a.bit_length(),
    lambda a, b: a if a == b else b + 1,
    lambda a, b: a if a <= 2.5 else b,
]


def compute(seed, *numbers):
    rng, values = random.Random(seed), [*numbers, 0, 1, -3, 8]
    for _ in range(6):
        values.append(rng.choice(STEPS)(rng.choice(values[:3] + values[7:]), rng.choice(values)))
    return values[7:]


@pytest.mark.parametrize("device", ["cpu", "sim"])  # Native steps, and steps in Python.
def test_random_arithmetic_agrees_with_python_or_is_declined(device):
    rng, taken = random.Random(0), 0

    def draw():
        return [rng.choice([rng.randint(-9, 9)] * 9 + [rng.choice([-1, 1]) << 62]) for _ in "abc"]

    for seed in range(300):
        with Trace(*draw()) as trace:
            is_watched(trace)
            results = compute(seed, *[argument.integer() for argument in trace.arguments])
            listed = trace.call(lambda *values: list(values), *results)
            dispatcher = make_dispatcher(trace, Graph(cb.client(device)), (list, listed))
        for _ in range(40):
            if (found := dispatcher(*(numbers := draw()))) is not None:
                assert found == compute(seed, *numbers), (seed, numbers)
                taken += 1
    assert taken > 2000
