"""The examples that use NumPy inside kernels, against plain NumPy in 64 bits."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.textbook import examples as in_numpy
from examples import lattice_boltzmann, mpm, newton


@pytest.mark.slow
def test_snow_moves_as_in_numpy(device):
    start = in_numpy.strained_snow(np.random.default_rng(0), 300)
    actual, expected = mpm.advance(start, 8, 3, device), in_numpy.snow_in_numpy(start, 8, 3)
    for name, ours, theirs in zip(start._fields, actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max(), err_msg=name)


def test_the_flow_is_numpys(device):
    expected = in_numpy.vortices_in_numpy(*lattice_boltzmann.channel(20, 45), 12)
    np.testing.assert_allclose(lattice_boltzmann.flow(20, 45, 12, device), expected, atol=1e-5)


def test_newtons_method_finds_the_roots_that_numpy_does(device):
    roots, counts = newton.fractal(60, 40, device)
    expected_roots, expected_counts = in_numpy.newton_in_numpy(60, 40)
    # Near the boundary, 32 and 64 bits may part ways.
    assert np.mean(abs(roots - expected_roots) < 1e-3) > 0.995
    assert np.mean(counts == expected_counts) > 0.99


@pytest.mark.parametrize(
    ("example", "options", "size"),
    [
        (mpm, "--particles 300 --grid 8 --steps 3", (400, 400)),
        (lattice_boltzmann, "--height 20 --steps 60", (80, 20)),
        (newton, "--size 60", (60, 60)),
    ],
    ids=["mpm", "lattice_boltzmann", "newton"],
)
def test_each_draws_a_picture(tmp_path, example, options, size):
    example.main([str(tmp_path / "out.png"), *options.split(), "--device", "cpu"])
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == size
        assert len(picture.getcolors(1 << 24)) > 30
