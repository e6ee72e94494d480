"""What a port from Numba first writes: it works, or the message gives the way out."""

import warnings

import numpy as np
import pytest

import cubelet as cb
from tests.autodiff.reference import check, sample
from tests.support import run


def warnings_of(body, *sizes):
    """Of loading a kernel that calls `body`, for each size in turn. Nothing runs."""

    @cb.kernel
    def outer(x, s):
        body(x, s, cb.ABSOLUTE_POS)

    x, s = cb.ones(4, device="sim"), cb.zeros(4, device="sim")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in sizes:
            outer.forall(size).explain(x, s)
    return [str(warning.message) for warning in caught if warning.category is cb.KernelWarning]


def greatest(x, s, i):
    s[0] = max(s[0], x[i])


def chosen(x, s, i):
    s[0] = x[i] if x[i] > s[0] else s[0]


def totals(x, s, i):
    for j in range(len(s)):
        s[j] = s[j] + x[i]


def product(x, s, i):
    s[len(s) - 1] *= x[i]


@pytest.mark.parametrize("body", [greatest, chosen, totals, product])
def test_an_update_of_one_element_by_every_unit_is_warned_of(body):
    (text,) = warnings_of(body, 4, 3)
    assert all(part in text for part in ("x[i]", "+=", "cb.atomic_max", "cb.max(cb.map("))


def test_only_a_launch_of_several_units_is_warned_of():
    assert not warnings_of(greatest, 1, (1, 1))
    assert len(warnings_of(greatest, 1, 4)) == 1


def test_updates_that_need_not_race_are_silent():
    def body(x, s, i):
        s[i] = s[i] + x[i]
        s[0] += x[i]
        s[1] = 1
        s[2] = s[3]
        for _ in range(i, 1):
            s[0] = s[0] + 1
        if i == 0:
            s[0] = s[0] + 1
        if i > 0:
            return
        s[0] = s[0] + 1

    assert not warnings_of(body, 4)


def test_a_local_array_takes_each_extent_of_an_argument():
    @cb.kernel
    def reverse(x, out):
        work = cb.local(x.dtype, len(x))
        for k in range(len(x)):
            work[len(work) - 1 - k] = x[k] ** 2
        out[:] = work

    def f(x):
        out = cb.empty_like(x)
        reverse.forall(1)(x, out)
        return out

    for n in (70, 70, 70, 3, 80):
        assert np.array_equal(f(cb.asarray(sample(n), device="sim")), sample(n)[::-1] ** 2)
    check("sim", f, lambda x: x[::-1] ** 2, sample(5))


class Float:
    """Another library's type, which prints as NumPy's does."""

    def __repr__(self):
        return "float64"


FLOAT = Float()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: cb.local(cb.f32, x[0]), r"on the host and give each unit work\[i"),
        (lambda x: np.zeros((x[0], 3)), r"on the host and give each unit work\[i"),
        (lambda x: np.zeros(3, FLOAT), "float64 is a Float from .* np.float64 or cb.f64"),
        (lambda x: x[cb.grid_index() - 1], r"\(i,\) = cb.grid_index\(\)"),
    ],
)
def test_an_error_gives_the_way_out(mistake, advice):
    @cb.kernel
    def outer(x):
        mistake(x)

    with pytest.raises(cb.KernelCompileError, match=advice):
        run("sim", outer.forall(range(1, 2)), np.ones(2, np.int32))
