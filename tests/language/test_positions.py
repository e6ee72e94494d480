"""Where each unit finds itself."""

import math

import numpy as np
import pytest

import cubelet as cb
from tests.support import run


@cb.kernel
def visit(out):
    cb.atomic_add(out, cb.grid_index(), cb.ABSOLUTE_POS + 1)


@pytest.mark.parametrize(
    "shapes",
    [
        [(0,), (1,), (257,)],
        pytest.param([(3, 5), (9, 32), (7, 33), (2, 300), (0, 9), (9, 0)], marks=pytest.mark.core),
        [(100, 1), (100, 3), (0, 3)],
        [(2, 3, 37), (3, 5, 4)],
    ],
    ids=str,
)
def test_forall_visits_each_index_once_in_numpys_order(device, shapes):
    for shape in shapes:
        out = run(device, visit.forall(shape), np.zeros(shape, np.int32))
        assert out.ravel().tolist() == list(range(1, math.prod(shape) + 1))


def test_a_position_has_no_value_outside_a_kernel():
    with pytest.raises(cb.KernelCompileError, match="only inside a kernel"):
        cb.UNIT_POS + 1
