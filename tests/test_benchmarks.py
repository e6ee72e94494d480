"""The programs that the benchmarks time give right answers, and no peer goes missing unseen."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks import best, everyday, harness, products, report, sorting, textbook, ufuncs
from benchmarks.best import native
from benchmarks.gradients import in_cubelet, problems

pytestmark = pytest.mark.filterwarnings("error::cubelet.KernelWarning")


@pytest.mark.parametrize(
    "race", everyday.RACES + best.RACES + textbook.RACES, ids=lambda race: race.name
)
@pytest.mark.slow
def test_a_timed_program_is_right_at_a_tiny_size(race):
    inputs, check = race.problem(np.random.default_rng(0), *race.tiny_sizes)
    check(race.workload()(*inputs)())


@pytest.mark.parametrize("row", ufuncs.ROWS, ids=lambda row: row.name)
@pytest.mark.slow
def test_a_timed_ufunc_is_right(row):
    case = row.case(np.random.default_rng(0))
    case.check(case.contenders[0].prepare()())


@pytest.mark.parametrize("name", ["pendulums", "cloth", "gathers"])
@pytest.mark.slow
def test_a_timed_gradient_is_right(name):
    data = getattr(problems, name)(np.random.default_rng(0), *([20, 8] if name == "cloth" else []))
    found = getattr(in_cubelet, name)(data, True)()
    for part, expected in zip(found, data.value_and_gradient(), strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("name", sorting.GROWING)
def test_a_timed_sort_or_grouping_is_right(name):
    case = sorting.GROWING[name](np.random.default_rng(0), 60)
    case.check(case.contenders[0].prepare()())


def test_a_missing_or_wrong_peer_is_named_under_the_table(monkeypatch, tmp_path):
    race = next(race for race in best.RACES if race.name == "best_stencil")

    def idle(*inputs):
        return lambda: np.zeros_like(inputs[-1])

    peers = {"ISPC": native.in_ispc, "Idle": lambda race: idle}
    row = replace(race, sizes=race.tiny_sizes).row(peers)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = harness.measure(row, rounds=1)
    text = "\n".join(report.markdown(best.GROUPS[0], [result]))
    assert "ISPC cannot run" in text and "Idle gave a wrong result" in text
    assert result.speedup() is None


@pytest.mark.parametrize(
    "case",
    [
        partial(products.dense, 20, 30, 40, np.float32, "a", ()),
        partial(products.bfloat, 64),
        partial(products.quantised, 64),
        partial(products.causal_attention, (2, 70, 64)),
    ],
    ids=lambda case: case.func.__name__,
)
def test_every_contender_gives_the_right_product(case):
    pytest.importorskip("torch")
    made = case(np.random.default_rng(0))
    for contender in made.contenders:
        made.check(contender.prepare()())
