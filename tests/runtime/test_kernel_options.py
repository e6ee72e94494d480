"""The options `lanes`, `fastmath` and `fuse` of `@cb.kernel`."""

import pickle

import cloudpickle
import numpy as np
import pytest

import cubelet as cb
from tests.support import run

X = np.ones(64, np.float32)


def square(x):
    x[cb.ABSOLUTE_POS] *= x[cb.ABSOLUTE_POS]


def text(kernel):
    return str(kernel.forall(64).task(X).kernel_definition())


@pytest.mark.parametrize(
    ("options", "error"),
    [
        *(({"lanes": lanes}, ValueError) for lanes in (0, 2, -4, 64)),
        *(({"lanes": lanes}, TypeError) for lanes in (True, 8.0, "8")),
        ({"fastmath": {"reassoc"}}, TypeError),
        ({"fuse": None}, TypeError),
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(options, error):
    with pytest.raises(error, match=f"{next(iter(options))} must be"):
        cb.kernel(**options)


def test_each_option_shows_in_the_ir_and_survives_pickling():
    choices = [{}, {"lanes": np.int64(4)}, {"lanes": 8}, {"fastmath": True}, {"fuse": False}]
    kernels = [cb.kernel(**options)(square) for options in choices]
    texts = list(map(text, kernels))
    assert len(set(texts)) == len(choices)
    assert [text(pickle.loads(cloudpickle.dumps(kernel))) for kernel in kernels] == texts


@pytest.mark.parametrize(
    "look", [cb.plane_sum, cb.cube_max, lambda x: cb.PLANE_DIM, lambda x: cb.UNIT_POS_PLANE]
)
def test_a_kernel_that_sees_its_plane_takes_no_other_width(device, look):
    def peek(x):
        x[cb.UNIT_POS] = look(x[cb.UNIT_POS])

    with pytest.raises(
        cb.KernelCompileError, match=r"asks for lanes=8, but here it sees its plane"
    ):
        run(device, cb.kernel(lanes=8)(peek)[1, 64], X.copy())
    assert "lanes=32" in str(cb.kernel(lanes=32)(peek)[1, 64].task(X).kernel_definition())


def test_a_barrier_alone_allows_a_narrower_width(device):
    @cb.kernel(lanes=4)
    def reverse(x):
        value = x[cb.UNIT_POS]
        cb.sync_cube()
        x[63 - cb.UNIT_POS] = value

    x = np.arange(64, dtype=np.int32)
    np.testing.assert_array_equal(run(device, reverse[1, 64], x.copy()), x[::-1])
