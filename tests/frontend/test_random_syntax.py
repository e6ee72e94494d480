"""Whatever Python is given, the outcome is Python's answer or an error with a line.

For a longer run: python -m tests.frontend.test_random_syntax FIRST_SEED COUNT [DEVICE]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import GRID, define, tabulate
from tests.frontend.syntax import Writer
from tests.support import run

INPUTS = GRID[::3].astype(np.int64)
pytestmark = pytest.mark.filterwarnings("ignore:kernel 'tabulate' has been specialised")


def in_python(main):
    """The inputs for which `main` returns, and its results. An error may only be a bad index."""
    inputs, results, errors = [], [], []
    for a, b in INPUTS.tolist():
        try:
            results.append([float(number) for number in main(a, b)])
            inputs.append((a, b))
        except Exception as error:
            errors.append(error)
    return inputs, results, errors


def outcome(seed, device):
    source = Writer(seed).module()
    try:
        with warnings.catch_warnings(action="ignore"):
            main = define(source)["main"]
    except SyntaxError:
        return "not Python"
    inputs, results, errors = in_python(main)
    out = np.zeros((len(inputs), len(results[0]) if results else 16))
    try:
        if not inputs:
            tabulate.forall(1).task(main, INPUTS, out).kernel_definition()
        run(device, tabulate.forall(len(inputs)), main, np.array(inputs).reshape(-1, 2), out)
        assert not errors, f"it compiles, but Python raises {errors[0]!r}"
        assert out.tolist() == results
    except cb.KernelCompileError as error:
        assert error.location is not None, source
        assert error.location.text.strip() in str(error)
        return "refused"
    except Exception as error:
        error.add_note(f"seed {seed}:\n{source}")
        raise
    return "right"


@pytest.mark.parametrize("first", range(0, 200, 50))
@pytest.mark.slow
def test_random_python_gives_the_right_answer_or_an_error_with_a_line(first):
    outcomes = Counter(outcome(seed, "sim") for seed in range(first, first + 50))
    assert outcomes["right"] >= 20
    assert outcomes["refused"] >= 3


if __name__ == "__main__":
    first, count, device = int(sys.argv[1]), int(sys.argv[2]), [*sys.argv[3:], "sim"][0]
    print(Counter(outcome(seed, device) for seed in range(first, first + count)))
