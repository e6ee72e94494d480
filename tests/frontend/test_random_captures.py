"""After any change to what a kernel captured, it gives Python's answer, a warning or an error.

For a longer run: python -m tests.frontend.test_random_captures FIRST_SEED COUNT [DEVICE]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import define
from tests.frontend.structures import PRELUDE, program

LAUNCHES = 4
"""Enough for the last to go through a dispatcher, which has guards of its own."""


def outcome(seed, device):
    source, change = program(seed)
    module = define(PRELUDE + source)
    kernel, x = cb.kernel(module["k"]), cb.zeros(1, cb.i32, device=device)

    def is_right(launches):
        expected = np.zeros(1, np.float32)
        module["k"]([0], expected)
        outs = [cb.zeros(1, cb.f32, device=device) for _ in range(launches)]
        for out in outs:
            kernel.forall(1)(x, out)
        return all(out.item() == expected[0] for out in outs)

    with warnings.catch_warnings(record=True, action="always", category=cb.KernelWarning) as caught:
        try:
            was_right = is_right(LAUNCHES)
            exec(change, module)
            if is_right(1) and was_right:
                return "right, with a warning" if caught else "right"
        except cb.KernelCompileError as error:
            assert error.location.text.strip() in str(error)
            return "refused"
    assert caught, f"seed {seed} gives a wrong answer in silence:\n{source}\n# Then: {change}"
    return "warned"


@pytest.mark.slow
def test_a_change_to_a_random_captured_structure_is_noticed():
    outcomes = Counter(outcome(seed, "sim") for seed in range(200))
    assert outcomes["right"] >= 175


def test_a_change_is_noticed_on_each_device(device):
    assert Counter(outcome(seed, device) for seed in range(400, 410))["right"] >= 7


if __name__ == "__main__":
    first, count, device = int(sys.argv[1]), int(sys.argv[2]), [*sys.argv[3:], "sim"][0]
    print(Counter(outcome(seed, device) for seed in range(first, first + count)))
