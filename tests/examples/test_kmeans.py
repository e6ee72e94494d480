import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from benchmarks.kmeans import in_numpy
from examples import kmeans

PHOTO = Path(skimage.data.__file__).with_name("chelsea.png")


@pytest.mark.parametrize("order", "CF")
def test_a_photographs_patches_get_numpys_labels(order):
    points = np.asarray(kmeans.read_patches(PHOTO).reshape(-1, 64), order=order)
    labels, centres = kmeans.kmeans(points, 16, 10)
    expected_labels, expected_centres = in_numpy(points, 16, 10)
    assert len(set(labels)) == 16
    np.testing.assert_array_equal(labels, expected_labels)
    # Sums of grey levels are exact, in whatever order they are taken.
    np.testing.assert_array_equal(centres, expected_centres)


def test_it_runs_as_a_script_and_draws_the_photograph(tmp_path):
    out = tmp_path / "out.png"
    command = [sys.executable, kmeans.__file__, PHOTO, out, "--order", "F"]
    subprocess.run(command, check=True, timeout=120)
    with Image.open(out) as redrawn, Image.open(PHOTO) as photo:
        original = np.asarray(photo.convert("L"), float)[:296, :448]
        assert (np.asarray(redrawn) - original).std() < original.std() / 2


@pytest.mark.parametrize("level", [np.uint8(77), np.uint16(77 * 257)])
def test_a_flat_picture_is_redrawn_as_it_is_though_most_clusters_are_empty(tmp_path, level):
    photo, out = tmp_path / "flat.png", tmp_path / "out.png"
    Image.fromarray(np.full((32, 40), level)).save(photo)
    kmeans.main([str(photo), str(out)])
    with Image.open(out) as redrawn:
        np.testing.assert_array_equal(redrawn, np.full((32, 40), 77))


def test_a_bad_or_small_picture_is_named(tmp_path, capsys):
    bad, small, out = (tmp_path / name for name in ("bad.png", "small.png", "out.png"))
    bad.write_bytes(PHOTO.read_bytes()[:9000])
    Image.new("L", (7, 100)).save(small)
    for photo, message in {bad: f"cannot read {bad}", small: f"{small} has 0 patches"}.items():
        with pytest.raises(SystemExit):
            kmeans.main([str(photo), str(out)])
        assert message in capsys.readouterr().err
    assert not out.exists()
