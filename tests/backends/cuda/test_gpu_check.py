"""`scripts/gpu_check.sh` itself, with stand-ins for Python and for compute-sanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "scripts" / "gpu_check.sh"
STAND_INS = {
    "python": """
        trap 'echo FAILED early_test; exit 2' INT
        case "$*" in *tests.fuzz*) for _ in {1..300}; do sleep 0.1; done ;; *) echo fine ;; esac
        """,
    "compute-sanitizer": "echo 'Device not supported'; exit 1",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the script needs GNU's timeout and env")
def test_a_slow_stage_keeps_its_failures_and_a_refused_sanitizer_is_no_failure(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    settings = {"PYTHON": "python", "LIMIT": "2", "DEVICE": "cuda"}
    settings["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run([SCRIPT, tmp_path], env=os.environ | settings, capture_output=True)
    report = (tmp_path / "report.md").read_text()
    assert (done.returncode, report.count("**failed**")) == (1, 1)
    assert "| fuzzer | **failed**: not done in 2 s" in report
    assert "- FAILED early_test" in report
    assert "| compute-sanitizer | not run | | Device not supported |" in report
    for stage in ("webgpu", "machine-code", "products", "product-times", "graphs", "driver"):
        assert f"| {stage} | passed |" in report
