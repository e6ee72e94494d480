import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import cubelet as cb
from examples import histogram, matmul, prefix_sum, softmax

BARRIERS = [
    pytest.param(path, number, id=f"{path.name}:{number + 1}")
    for path in sorted(Path(matmul.__file__).parent.glob("*.py"))
    if path.stem in ("histogram", "matmul", "prefix_sum")
    for number, line in enumerate(path.read_text().splitlines())
    if "cb.sync_cube()" in line
]


@pytest.mark.parametrize(("rows", "inner", "cols"), [(32, 32, 32), (37, 50, 19), (5, 0, 7)])
def test_matmul_agrees_with_numpy(device, rows, inner, cols):
    rng = np.random.default_rng(0)
    a, b = rng.random((rows, inner), np.float32), rng.random((inner, cols), np.float32)
    np.testing.assert_allclose(matmul.matmul(a, b, device), a.astype(float) @ b, rtol=1e-5)


@pytest.mark.parametrize("shape", [(9, 5), (10, 333)])
def test_softmax_agrees_with_scipy(device, shape):
    x = np.random.default_rng(0).normal(500, 3, shape).astype(np.float32)
    x[1, 2] = -np.inf
    expected = scipy.special.softmax(x.astype(float), axis=1)
    np.testing.assert_allclose(softmax.softmax(x, device), expected, rtol=1e-5)


@pytest.mark.parametrize("size", [0, 5, 70_001])
def test_histogram_agrees_with_numpy(device, size):
    data = np.random.default_rng(0).geometric(0.03, size).astype(np.uint8)
    expected = np.bincount(data, minlength=256)
    np.testing.assert_array_equal(histogram.histogram(data, device), expected)


@pytest.mark.parametrize("size", [0, 255, 257, 70_001])
def test_prefix_sum_agrees_with_numpy(device, size):
    x = np.random.default_rng(0).integers(-100, 100, size, np.int32)
    np.testing.assert_array_equal(prefix_sum.prefix_sum(x, device), np.cumsum(x))


@pytest.mark.parametrize("width", [4, 64, 128])
def test_softmax_and_prefix_sum_assume_no_plane_width(monkeypatch, width):
    monkeypatch.setenv("CUBELET_SIM_PLANE_DIM", str(width))
    client = cb.client("sim", shared=False)
    x = np.random.default_rng(0).random((11, 150), np.float32)
    np.testing.assert_allclose(softmax.softmax(x, client), scipy.special.softmax(x, 1), rtol=1e-5)
    np.testing.assert_allclose(prefix_sum.prefix_sum(x.ravel(), client), x.cumsum(), rtol=1e-4)


@pytest.mark.parametrize("example", [histogram, matmul, prefix_sum, softmax])
def test_each_script_accepts_its_result_and_rejects_a_wrong_one(capsys, monkeypatch, example):
    options = ["--size", "40", "--device", "sim"]
    example.main(options)
    assert "with NumPy" in capsys.readouterr().out

    name = example.__name__.removeprefix("examples.")
    compute = getattr(example, name)
    monkeypatch.setattr(example, name, lambda *args: compute(*args) + 1)
    with pytest.raises(AssertionError):
        example.main(options)


@pytest.mark.parametrize(("path", "number"), BARRIERS)
def test_sim_fails_without_any_one_barrier(tmp_path, path, number):
    lines = path.read_text().splitlines()
    lines[number] = lines[number].replace("cb.sync_cube()", "pass")
    (tmp_path / path.name).write_text("\n".join(lines))
    main = runpy.run_path(str(tmp_path / path.name))["main"]
    with pytest.raises(cb.SanitizerError, match="data race in shared memory"):
        main(["--size", "40", "--device", "sim"])
