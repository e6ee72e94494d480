"""The GPU benchmarks run, small, on the emulator. Their times mean nothing there."""

import pytest

from benchmarks import gpu, harness

ROWS = {row.name: row for group in gpu.GROUPS for row in group.rows}


@pytest.mark.parametrize(
    "name",
    [
        "saxpy4",
        "softmax",
        "gate",
        "launch",
        "matmul-bf16",
        "argmax-f32-Nx16384-0",
        "sum-f32-Nx1001-1",
    ],
)
def test_cubelets_side_of_a_row_gives_the_right_result(emulate, monkeypatch, name):
    emulate()
    for setting, value in {"BYTES": 1 << 17, "CALLS": 1, "LAUNCHES": 3, "PRODUCT": 64}.items():
        monkeypatch.setattr(gpu, setting, value)
    gpu.random_input.cache_clear()
    assert harness.measure(ROWS[f"gpu-{name}"], 1, lambda peer: False).ours > 0
