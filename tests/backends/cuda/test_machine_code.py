"""What NVRTC makes of the kernels that Cubelet's own algorithms launch on a large GPU."""

import re

import numpy as np
import pytest

pytest.importorskip("cuda.bindings")

from tests.backends.cuda.test_aliasing import two_steps
from tests.backends.cuda.test_compiler import ptx_of


def test_a_second_load_starts_before_the_first_ones_arithmetic():
    ptx = ptx_of(two_steps[1, 8].task(*np.ones((4, 8), np.float32)))
    order = re.findall(r"ld\.global\.\w+|sqrt\.rn|st\.global\.f32", ptx)
    assert order[:3] == ["ld.global.nc", "ld.global.nc", "sqrt.rn"]
