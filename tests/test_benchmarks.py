"""The programs that the benchmarks time give right answers."""

import numpy as np
import pytest

from benchmarks import best, everyday


@pytest.mark.parametrize("race", everyday.RACES + best.RACES, ids=lambda race: race.name)
def test_a_timed_program_is_right_at_a_tiny_size(race):
    inputs, check = race.problem(np.random.default_rng(0), *race.tiny_sizes)
    check(race.workload()(*inputs)())
