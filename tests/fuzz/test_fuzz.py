import functools
import runpy

import numpy as np
import pytest

from cubelet.backends.sim.arithmetic import OPERATIONS
from cubelet.ir import Op
from tests.devices import TEST_DEVICES
from tests.fuzz import __main__ as command
from tests.fuzz.cases import generate
from tests.fuzz.compare import Comparison
from tests.fuzz.plain import generate_plain
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Worker

COMPILING = [name for name in TEST_DEVICES if name != "sim"]
comparison = functools.cache(Comparison)


@pytest.mark.parametrize("name", COMPILING)
@pytest.mark.parametrize("number", range(5))
def test_random_kernels_agree_with_sim(name, number):
    compare, seed = comparison(name), 100 * COMPILING.index(name) + number
    finding = compare(generate(seed, compare.profile).source())
    assert finding is None, f"python -m tests.fuzz --device {name} --seed {seed} --count 1"


@pytest.mark.parametrize("name", ["cpu", "haswell"])
@pytest.mark.parametrize("number", range(10))
def test_random_kernels_give_the_same_bits_under_every_mapping(name, number):
    compare, seed = comparison(name, every_mapping=True), 100 * COMPILING.index(name) + number
    is_plain = number >= 1
    finding = compare((generate_plain if is_plain else generate)(seed, compare.profile).source())
    options = f"--device {name} --every-mapping{' --plain' * is_plain}"
    assert finding is None, f"python -m tests.fuzz {options} --seed {seed} --count 1"


@pytest.mark.slow
def test_random_kernels_are_valid_and_free_of_races(capsys):
    assert not command.main(["--device", "sim", "--count", "20"])
    assert "20 kernels on sim" in capsys.readouterr().out


@pytest.fixture
def broken(monkeypatch):
    """A comparison with a device on which `^` is `|`."""
    compare = Comparison("sim")
    launch = compare.device.launch

    def launch_wrongly(*args):
        with monkeypatch.context() as patch:
            patch.setitem(OPERATIONS, Op.XOR, np.bitwise_or)
            launch(*args)

    monkeypatch.setattr(compare.device, "launch", launch_wrongly)
    return compare


def test_a_wrong_operation_is_found_and_shrunk(broken):
    cases = (generate(seed, broken.profile) for seed in range(30))
    case = next(case for case in cases if broken(case.source()))

    def still_fails(source):
        return getattr(broken(source), "kind", None) == "wrong result"

    small = shrink(case, still_fails, 60).source()
    assert still_fails(small)
    assert "^" in small
    assert len(small) < 800


def test_a_saved_failure_is_a_script(broken, tmp_path, capsys):
    options = command.parse(["--device", "sim", "--shrink", "0", "--out", str(tmp_path)])
    cases = (generate(seed, broken.profile) for seed in range(30))
    case = next(case for case in cases if broken(case.source()))
    command.report(broken, options, 7, case, broken(case.source()))
    assert "seed 7: wrong result" in capsys.readouterr().out
    path = str(tmp_path / "fuzz_sim_7.py")
    with pytest.raises(SystemExit, match="wrong result"):
        runpy.run_path(path, run_name="__main__")


def test_the_worker_outlives_a_crash_and_a_hang():
    with Worker("sim", timeout=60) as worker:
        assert worker("import os; os._exit(3)").detail == "exit status 3"
        worker.timeout = 0.2
        assert worker("import time; time.sleep(60)").kind == "hang"
        worker.timeout = 60
        assert worker(generate(0, worker.profile).source()) is None
