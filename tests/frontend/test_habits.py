"""What people bring from Numba and from plain Python either runs, or names the way out."""

import functools

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import X, expand, kernel_of
from tests.support import run


def double(v):
    return 2 * v


def test_a_helper_is_inlined_from_beneath_a_cache():
    body = "x[0] = a(x[0]) + b(x[0]) + a(10)"
    kernel = kernel_of(body, a=functools.lru_cache(double), b=functools.cache(double))
    assert run("sim", kernel.forall(1), np.ones(1)) == 24


def test_a_helper_is_inlined_from_beneath_numba():
    numba = pytest.importorskip("numba")
    kernel = kernel_of("x[0] = a(x[0]) + b(x[0])", a=numba.njit(double), b=numba.vectorize(double))
    assert run("sim", kernel.forall(1), np.ones(1)) == 4


def test_prange_points_to_forall():
    kernel = kernel_of("for i in prange(len(x)): pass", prange=pytest.importorskip("numba").prange)
    with pytest.raises(cb.KernelCompileError, match=r"numba\.prange.*\n.*forall"):
        expand(kernel, X)


@pytest.mark.parametrize("condition", ["len(stack)", "stack", "len(stack) > 0"])
def test_a_list_as_a_stack_points_to_local_memory(condition):
    with pytest.raises(cb.KernelCompileError, match=r"keep its length.*\n.*cb\.local"):
        expand(kernel_of(f"stack = [0]\nwhile {condition}:\n    stack.pop()"), X)


def test_a_kernel_may_be_a_wrapper_of_any_arguments(device):
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @cb.kernel
    @logged
    def add(out, n: cb.Comptime[int], scale=2.0):
        out[0] += sum(scale for _ in range(n))

    out = cb.zeros(1, cb.f32, device=device)
    for scale in range(5):  # Often enough for dispatchers to be made.
        add.forall(1)(out, 3)
        add.forall(1)(out, n=2, scale=float(scale))
    assert out.item() == 5 * 6 + 2 * 10


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("total += x[0]", r"total\[0\]"),
        ("total = max(total, x[0])", r"total\[0\]"),
        ("x = total", r"x\[i\]"),
    ],
)
def test_assigning_a_parameter_that_is_never_read_gives_a_warning(body, advice):
    with pytest.warns(cb.KernelWarning, match=advice) as caught:
        expand(kernel_of(body, "x, total"), X, 0.0)
    assert [body in str(warning.message) for warning in caught] == [True]


@pytest.mark.filterwarnings("error")
def test_assigning_a_parameter_that_is_read_gives_none():
    kernel = kernel_of("total += x[0]\nx = x[1:]\nx[0] = total", "total, x")
    assert run("sim", kernel.forall(1), 2.0, np.ones(2)).tolist() == [1, 3]


def test_a_grid_index_of_any_rank_is_a_counter(device):
    noise = kernel_of("x[cb.grid_index()] = cb.random_u32(1, cb.grid_index())")
    for shape in (2, 3, 4), (2, 2, 2, 2, 2):
        out, expected = np.zeros(shape, np.uint32), np.zeros(shape, np.uint32)
        run(device, noise.forall(shape), out)
        assert np.unique(out).size == out.size
        assert (out == run("sim", noise.forall(shape), expected)).all()


def test_a_race_under_forall_is_not_told_to_synchronise():
    with pytest.raises(cb.CubeletError, match="Nothing orders the units of a forall") as caught:
        run("sim", kernel_of("x[cb.ABSOLUTE_POS] = x[0] + 1").forall(4), np.zeros(4))
    assert "sync_cube" not in str(caught.value)
