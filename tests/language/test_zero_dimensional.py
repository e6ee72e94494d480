"""An array with no axes serves as a number, as it does in Python."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from tests.support import run


@cb.func
def halved(v: cb.f32):
    return v / 2


def uses(a, n, flag, x, other):
    total, power, chosen = 0, a, 0.0
    for k in range(n):
        total += k
        power = power * 2
    if x[1] > 0:
        chosen = a
    before, alias = float(other), other
    other += n
    x[n] = a
    return (
        *(a * 2 + n, -a, math.sqrt(a), math.floor(a), int(a), float(n), a.item(), halved(a)),
        *(min(a, 1.0), max(n, a, 7), 1 if flag else 2, not flag, 0 < n < 5, n in (1, 3)),
        *(x[n], x[:n].sum(), x[n:][1], (4, 5, 6, 7)[n], np.arange(4)[n], (a, 2.0)[int(x[0])]),
        *(total, power, chosen, a if x[1] < 0 else other, before, alias),
    )


def arguments():
    numbers = np.float32(2.5), np.int32(3), np.int32(1), np.arange(6, dtype="f4"), np.float32(4)
    return list(map(np.array, numbers))


@pytest.mark.core
def test_each_use_gives_what_python_gives(device):
    @cb.kernel
    def each(a, n, flag, x, other, out):
        for k, value in enumerate(uses(a, n, flag, x, other)):
            out[k] = value

    expected, given = np.array(uses(*arguments()), float), arguments()
    actual = run(device, each.forall(1), *given, np.zeros(len(expected), np.float32))
    assert_allclose(actual, expected, rtol=1e-6)
    assert given[-1] == 7


def test_cubelets_own_functions_take_one(capfd):
    @cb.kernel
    def each(a, n, out):
        cb.atomic_add(out, n, a)
        out[0] = cb.random_uniform(n, n) == cb.random_uniform(1, 1)
        out[2] = cb.Vector(a, a).sum()
        print(f"{a:.2f}")

    out = run("sim", each.forall(1), np.array(2.5), np.array(1), np.zeros(3))
    assert_array_equal(out, [1, 2.5, 5])
    assert capfd.readouterr().out == "2.50\n"


def test_a_scalar_annotation_takes_one_from_an_earlier_launch(device):
    @cb.kernel
    def scale(x, by: cb.f32, shift: float, count: int):
        for _ in range(count):
            x[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] / by + shift

    host = np.float32([1, 3])
    x, two = cb.asarray(host.copy(), device=device), cb.full((), 2, cb.i32, device=device)
    with cb.capture() as graph:
        scale.forall(2)(x, cb.sum(x), two, two)
    for _ in range(3):
        graph.run()
        host = (host / host.sum() + 2) / host.sum() + 2
    assert_allclose(x.numpy(), host, rtol=1e-5)
    with pytest.raises(TypeError, match="'count': expected isize, not an array of f32"):
        scale.forall(2)(x, 1, 1, cb.sum(x))
    with pytest.raises(TypeError, match="'by': expected a number"):
        scale.forall(2)(x, x, 1, 1)
