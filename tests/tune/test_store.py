"""Results outlive the process, lapse when they must, and can be shipped."""

import json
import os
import subprocess

import numpy as np
import pytest

import cubelet as cb
from cubelet.cli import main
from cubelet.tune import store
from tests.devices import open_device
from tests.support import run_script, script_command
from tests.tune.kernels import lose_if, scale, winner

CONFIGS = [{"slow": True}, {"slow": False}]


class Settings:
    """The tuner cannot see through an attribute, so only the IR shows that this has changed."""

    factor = 2


@cb.kernel
def multiply(x):
    x[cb.ABSOLUTE_POS] *= Settings.factor


def update(x, *, slow, tag=None):
    lose_if(slow)
    multiply.forall(x.size)(x)


def tunes(function=update, configs=CONFIGS, size=3):
    """Whether a function with no memory of its own, as in a new process, has to tune."""
    tuned, before = cb.autotune(configs)(function), cb.cache_info().tunes
    x = np.ones(size, np.float32)
    tuned(x)
    assert (x == Settings.factor).all() and not winner(tuned)["slow"]
    return cb.cache_info().tunes > before


def set_fingerprint(monkeypatch, fingerprint):
    monkeypatch.setattr(cb.client().runtime, "autotune_driver_fingerprint", lambda _: fingerprint)


def test_a_result_is_kept_by_value_and_lapses_with_its_config_list():
    assert tunes() and not tunes(size=4)
    assert not tunes(configs=CONFIGS[::-1])
    assert tunes(configs=[*CONFIGS, {"slow": False, "tag": cb.f16}])
    (path, _) = sorted(store.directory().iterdir(), key=lambda path: path.stat().st_size)
    document = json.loads(path.read_text())
    assert document["version"] == 1
    assert document["results"][0]["outcomes"][0]["config"] == {"slow": False}


def test_a_result_lapses_with_the_winners_kernel(monkeypatch):
    assert tunes()
    with monkeypatch.context() as patch:
        patch.setattr(Settings, "factor", 3)
        assert tunes() and not tunes()
    assert not tunes()


def test_a_result_lapses_with_a_losers_kernel():
    @cb.kernel
    def other(x, factor):
        x[cb.ABSOLUTE_POS] = factor

    def using(loser):
        def choose(x, *, slow):
            lose_if(slow)
            (loser if slow else scale).forall(x.size)(x, 2.0)

        return choose

    assert tunes(using(scale)) and not tunes(using(scale)) and tunes(using(other))


def test_a_global_that_shares_only_its_name_with_an_attribute_changes_nothing(monkeypatch):
    assert tunes()
    monkeypatch.setitem(globals(), "size", 7)
    assert not tunes()


def test_rebinding_a_closure_value_that_a_kernel_reads_tunes_again():
    factor = 2

    @cb.kernel
    def fill(x):
        x[cb.ABSOLUTE_POS] = factor

    @cb.autotune(CONFIGS)
    def tuned(x, *, slow):
        lose_if(slow)
        fill.forall(x.size)(x)

    x, before = np.zeros(3), cb.cache_info().tunes
    for value, count in ((2, 1), (2, 1), (3, 2)):
        factor = value
        tuned(x)
        assert (x == value).all() and cb.cache_info().tunes == before + count


def test_a_new_first_config_decides_anew_what_is_right():
    def put(x, *, value):
        x[0] = value

    x = np.zeros(1)
    for first, second in ((1, 2), (2, 1)):
        cb.autotune([{"value": first}, {"value": second}])(put)(x)
        assert x[0] == first


def test_a_result_lapses_with_the_fingerprint(monkeypatch):
    for fingerprint, expected in (("driver 1", True), ("driver 2", True), ("driver 1", False)):
        set_fingerprint(monkeypatch, fingerprint)
        assert tunes() == expected


def test_the_cpus_fingerprint_differs_between_targets(monkeypatch):
    haswell = open_device("haswell")
    monkeypatch.setenv("CUBELET_CPU_TARGET", "x86-64-v2")
    older = cb.client("cpu", shared=False)
    fingerprint = haswell.runtime.autotune_driver_fingerprint
    assert fingerprint(haswell) != fingerprint(older)


def test_nothing_is_stored_without_a_fingerprint_or_for_a_config_with_no_lasting_name(monkeypatch):
    assert tunes(configs=[{"slow": False, "tag": object()}])
    set_fingerprint(monkeypatch, None)
    assert tunes() and tunes()
    assert not store.directory().exists()


def test_a_damaged_or_unwritable_store_costs_only_time():
    store.directory().write_text("in the way")
    assert tunes() and tunes()
    store.directory().unlink()
    assert tunes()
    (path,) = store.directory().iterdir()
    path.write_bytes(path.read_bytes()[:200])
    assert tunes() and not tunes()


SCRIPT = """
    import time
    import numpy as np
    import cubelet as cb

    @cb.kernel
    def scale(x, factor):
        x[cb.ABSOLUTE_POS] *= factor

    @cb.autotune([{"pause": 0.1}, {"pause": 0}], key=lambda x: frozenset({"a", "b", "c"}))
    def double(x, *, pause):
        time.sleep(pause if "x" in {"x", "y", "z"} else 0)
        scale.forall(x.size)(x, 2.0)

    x = np.float32([1, 2, 3])
    double(x)
    print(x.tolist(), double.report().tunings[0].outcomes[0].config, cb.cache_info().tunes)
"""


def test_two_processes_tune_at_once_and_a_third_tunes_nothing(tmp_path):
    command = script_command(SCRIPT, tmp_path)
    env = {"CUBELET_CACHE_DIR": str(tmp_path), "PYTHONHASHSEED": "1"}
    pair = [
        subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    expected = "[2.0, 4.0, 6.0] {'pause': 0} "
    assert all(process.communicate(timeout=120)[0].startswith(expected) for process in pair)
    assert run_script(SCRIPT, env=env | {"PYTHONHASHSEED": 2}) == expected + "0\n"


def test_results_are_shipped_by_export_and_import(tmp_path, monkeypatch, capsys):
    shipped, own = tmp_path / "team.json", tmp_path / "kernels" / "00" / "notes.txt"
    assert tunes()
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path))
    own.parent.mkdir(parents=True)
    own.touch()
    for action in (["info"], ["export", str(shipped)], ["clear"], ["info"]):
        assert main(["cache", *action]) == 0
    printed = capsys.readouterr().out
    assert "tuning results: 1\n  update: 1 on " in printed
    assert printed.endswith("tuning results: 0\n") and own.exists()
    shipped.write_text(shipped.read_text(), encoding="utf-16", newline="\r\n")
    assert main(["cache", "import", str(shipped)]) == 0
    assert not tunes()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: text.replace("false", "true"), "do not match their checksum"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "format version 2"),
        (lambda text: '{"results": []}', "not from `cubelet cache export`"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "", "not JSON"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_by_name(spoil, message, tmp_path, capsys):
    shipped = tmp_path / "team.json"
    tunes(configs=CONFIGS[1:])
    main(["cache", "export", str(shipped)])
    next(store.directory().iterdir()).unlink()
    shipped.write_text(spoil(shipped.read_text()))
    with pytest.raises(SystemExit, match="1"):
        main(["cache", "import", str(shipped)])
    error = capsys.readouterr().err
    assert "team.json" in error and message in error
    assert not list(store.directory().iterdir())
