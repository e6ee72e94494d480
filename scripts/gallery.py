"""Redraw docs/pictures by running the examples: python scripts/gallery.py [NAME...]

Needs scikit-image for its photograph, and Matplotlib.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import skimage.data
from PIL import Image

ROOT = Path(__file__).parents[1]
PHOTO = Path(skimage.data.__file__).with_name("chelsea.png")

ARGUMENTS = {
    "lattice_boltzmann": ["{out}", "--height", "200"],
    "mpm": ["{out}"],
    "mandelbrot": ["{out}"],
    "newton": ["{out}"],
    "edges": ["{photo}", "{out}"],
    "kmeans": ["{photo}", "{out}"],
    "cloth": ["{out}"],
}


def draw(name: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.png")
        arguments = [argument.format(out=out, photo=PHOTO) for argument in ARGUMENTS[name]]
        subprocess.run([sys.executable, ROOT / "examples" / f"{name}.py", *arguments], check=True)
        with Image.open(out) as picture:
            picture.thumbnail((800, 400), Image.Resampling.LANCZOS)
            picture.convert("RGB").save(ROOT / "docs" / "pictures" / f"{name}.webp", quality=88)


if __name__ == "__main__":
    for name in sys.argv[1:] or ARGUMENTS:
        draw(name)
