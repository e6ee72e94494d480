"""What an earlier release stored still opens whole, and its results are still used."""

import dataclasses
import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import cubelet as cb
from cubelet.cli import main
from cubelet.tune import store

STORED = Path(__file__).with_name("stored")
EXPORTED = STORED / "version1" / "exported.json"


@pytest.fixture(params=["store", "export"])
def results(request):
    """Puts the sample in the cache in either way, and gives its results as plain JSON."""
    if request.param == "store":
        shutil.copytree(
            STORED / "version1" / "tuning", store.directory(), copy_function=shutil.copyfile
        )
    else:
        assert main(["cache", "import", str(EXPORTED)]) == 0
    return json.loads(EXPORTED.read_bytes())["results"]


def test_every_result_opens_whole(results, tmp_path):
    assert len(results) == 3
    for result in results:
        assert [dataclasses.asdict(found) for found in store.find(result["problem"])] == [result]
    assert main(["cache", "export", str(tmp_path / "again.json")]) == 0
    assert json.loads((tmp_path / "again.json").read_bytes())["results"] == results


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="results name code by its bytecode")
def test_the_program_that_stored_them_tunes_nothing(results, monkeypatch):
    program = runpy.run_path(str(STORED / "program.py"))
    fingerprint = program["FINGERPRINT"]
    monkeypatch.setattr(cb.client().runtime, "autotune_driver_fingerprint", lambda _: fingerprint)
    assert program["run"]() == ([2.0 * k for k in range(50)], [1, 1, 1])
    for name in ("double", "advance"):
        (tuning,) = program[name].report().tunings
        (stored,) = (r["outcomes"] for r in results if r["problem"]["function"] == name)
        assert tuning.origin == "from the cache"
        assert [(o.seconds, o.wrong) for o in tuning.outcomes] == [
            (o["seconds"], o["wrong"]) for o in stored
        ]
