"""What a kernel says of its own gradient, and what is refused."""

from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from tests.autodiff.test_adjoints import gradients


class Pair(NamedTuple):
    first: float
    second: float


def test_stop_gradient_makes_any_value_a_constant(device):
    @cb.kernel
    def kernel(x, out):
        out[0] = x[0, 0] * cb.stop_gradient(x[0, 0])
        out[1] = np.sum(x[1] * cb.stop_gradient(x[1]))
        pair, count = cb.stop_gradient((Pair(x[2, 0], cb.Vector(x[2, 0], x[2, 1])), 2))
        out[2] = count * pair.first * pair.second[1] * x[2, 1]
        out[3] = cb.bitcast(cb.f32(cb.stop_gradient(x[0, 1])), cb.i32) % 2

    found, _ = gradients(device, kernel.forall(1), [[2, 3], [4, 5], [6, 7]], np.zeros(4))
    np.testing.assert_array_equal(found, [[2, 0], [4, 5], [0, 84]])


@cb.func
def newton_root(a, steps):
    root = cb.bitcast((cb.bitcast(cb.f32(a), cb.i32) >> 1) + 0x1FBD1DF5, cb.f32)
    for _ in range(steps):
        root = (root + a / root) / 2
    return root


@newton_root.defvjp
def _(args, result, cotangent):
    return cotangent / (2 * newton_root(*args)), None


@cb.func
def scaled(v, pair, table):
    return v * pair.first, pair.second * table[1], 7


@scaled.defvjp
def _(args, result, cotangent):
    by_table = 0.0
    for k in range(len(args[2])):
        by_table += args[2][k]
    return 10 * cotangent[0], Pair(np.sum(result[0]), by_table * cotangent[1]), None


def test_a_helper_s_rule_replaces_the_gradient_of_its_body(device):
    @cb.kernel
    def kernel(x, table, out):
        root = x[0]
        for _ in range(len(table) - 1):
            root = newton_root(root, 6)
        out[0] = root if x[0] > 0 else newton_root(-x[0], 6)
        v, s, n = scaled(np.array([x[1], x[2]]), Pair(x[3], x[4]), table)
        out[1] = v[0] + 2 * v[1] + n * s

    arrays = [16, 2, 3, 4, 5], [1, 2, 4], np.zeros(2)
    found, *_ = gradients(device, kernel.forall(1), *arrays, constants=(1,))
    np.testing.assert_allclose(found, [1 / 32, 10, 20, 20, 49], 1e-6)


def test_a_rule_that_comes_after_the_first_launch_is_used():
    @cb.func
    def rounded(x):
        return cb.rint(x)

    @cb.kernel
    def kernel(x, out):
        out[0] = 3 * rounded(x[0])

    assert gradients(cb.client("sim"), kernel.forall(1), [0.3], [0])[0] == 0
    rounded.defvjp(lambda args, result, cotangent: cotangent)
    assert gradients(cb.client("sim"), kernel.forall(1), [0.3], [0])[0] == 3


@pytest.mark.parametrize("decorator", [cb.func, cb.ufunc])
def test_a_helper_that_is_pickled_by_value_keeps_its_rule(decorator):
    cloudpickle = pytest.importorskip("cloudpickle")

    @decorator
    def rounded(x):
        return cb.rint(x)

    def gradient(helper):
        copy = cloudpickle.loads(cloudpickle.dumps(cloudpickle.loads(cloudpickle.dumps(helper))))
        assert copy is not helper
        return cb.grad(lambda x: cb.sum(cb.map(copy, x)))(cb.full(1, 2.25, device="sim")).item()

    assert gradient(rounded) == 0
    rounded.defvjp(lambda args, result, cotangent: 3 * cotangent)
    assert gradient(rounded) == 3
    rounded.defvjp(lambda args, result, cotangent: cotangent * rounded(*args))
    assert gradient(rounded) == 2


@cb.func
def reads(table, x):
    return table[0] * x


@cb.func
def writes(table, x):
    table[0] = x
    return x


@cb.func
def peeks(table, x):
    return x


@cb.func
def forgets(x, y):
    return x * y


@cb.func
def lazy(scale):
    return lambda x: scale * x


lazy.defvjp(lambda args, result, cotangent: None)
reads.defvjp(lambda args, result, cotangent: (None, cotangent))
writes.defvjp(lambda args, result, cotangent: (None, cotangent))
peeks.defvjp(lambda args, result, g: (None, g * args[0][1]))
forgets.defvjp(lambda args, result, cotangent: cotangent)


def bitcast(x, out):
    out[0] = cb.bitcast(x[0] * 2, cb.i64)


def compare_and_swap(x, out):
    cb.atomic_cas(out, 0, 0.0, x[0])


def complex_number(x, out):
    out[0] = abs(x[0] + 1j)


def old_value(x, out):
    x[cb.ABSOLUTE_POS] = cb.atomic_add(out, 0, x[cb.ABSOLUTE_POS])


def extremum_and_sum(x, out):
    cb.atomic_max(out, 0, x[0])
    cb.atomic_add(out, 1, x[1])


def rule_reads_an_array(x, out):
    out[0] = reads(x, x[1])


def rule_writes_an_array(x, out):
    writes(out, x[1])


def rule_reads_what_changes(x, out):
    out[0] = peeks(out, x[1])


def rule_returns_a_function(x, out):
    out[0] = lazy(x[0])(2.0)


REFUSED = [
    (rule_returns_a_function, "lazy(x[0])", "only where it is used", "one element at a time"),
    (bitcast, "cb.bitcast(x[0] * 2", "through a bitcast", "cb.stop_gradient"),
    (compare_and_swap, "cb.atomic_cas(", "compare-and-swap", "cb.atomic_add"),
    (complex_number, "x[0] + 1j", "complex number", "real and imaginary parts"),
    (old_value, "cb.atomic_add(out, 0", "order in which units", "later launch"),
    (extremum_and_sum, "cb.atomic_max(", "which unit won", "array of its own"),
    (rule_reads_an_array, "reads(x, x[1])", "from an array", "pass it as an argument"),
    (rule_writes_an_array, "writes(out", "writes to an array", "outside the helper"),
    (rule_reads_what_changes, "g * args[0][1]", "backward pass", "as arguments"),
]


@pytest.mark.parametrize(("body", "line", "cause", "way_out"), REFUSED)
def test_a_refusal_names_the_line_and_the_way_out(body, line, cause, way_out):
    launch, sim = cb.kernel(body).forall(2), cb.client("sim")
    with pytest.raises(cb.GradientError) as caught:
        gradients(sim, launch, [1, 2], [0, 0])
    assert line in caught.value.location.text
    assert cause in str(caught.value)
    assert way_out in str(caught.value)


@pytest.mark.parametrize("body", [bitcast, compare_and_swap, complex_number])
def test_values_with_no_gradient_may_go_anywhere(body):
    @cb.kernel
    def kernel(constants, other, x, out):
        body(constants, other)
        out[0] = x[0] * other[0]

    arrays, sim = ([2], [0], [1], [0]), cb.client("sim")
    found = gradients(sim, kernel.forall(1), *arrays, constants=(0, 1))[2]
    assert found[0] == {bitcast: 0x401 << 52, compare_and_swap: 2}.get(body, pytest.approx(5**0.5))


def test_a_rule_with_too_few_cotangents_is_refused():
    @cb.kernel
    def kernel(x):
        x[0] = forgets(x[0], x[1])

    with pytest.raises(cb.KernelCompileError, match="one cotangent for each argument"):
        kernel.forall(1)(cb.zeros(2, device="sim"))
    with pytest.raises(TypeError, match="defvjp takes a Python function"):
        forgets.defvjp(3)


def test_a_helper_with_a_rule_may_not_change_its_arguments():
    @cb.func
    def doubled(v):
        v[0] *= 2
        return v[0]

    doubled.defvjp(lambda args, result, cotangent: None)

    @cb.kernel
    def kernel(x):
        x[0] = doubled(np.array([x[0], x[1]]))

    with pytest.raises(cb.KernelCompileError, match="may not change its arguments"):
        kernel.forall(1)(cb.zeros(2, device="sim"))
