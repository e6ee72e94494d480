"""Iterators are read as they are drawn, and NumPy's functions work element by element."""

import functools
import itertools

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import X, assert_writes_as_python, expand, kernel_of


def bump(o, j):
    o[j] += 1
    return o[j] > 0


def test_an_iterator_sees_what_its_loop_has_written():
    def through(make):
        def function(x, o, n):
            a = [1.0, 2.0, 3.0]
            for j, value in enumerate(make(a)):
                o[j] = value[-1] if isinstance(value, tuple) else value
                if x[0] > 0:
                    a[0], a[2] = 20.0 + j, 10.0 + j

        return function

    def dictionary(x, o, n):
        d = {"a": 1.0, "b": 2.0}
        for j, (_, value) in enumerate(d.items()):
            o[j], d["b"] = value, 10.0

    def chained(x, o, n):
        a = [1.0, 2.0]
        for j, value in enumerate(itertools.islice(itertools.chain(a, a), 4)):
            o[j], a[1] = value, 10.0 + j

    def pairs(x, o, n):
        a = [1.0, 2.0, 3.0]
        for j, (u, v) in enumerate(itertools.pairwise(a)):
            o[j] = u + v
            if x[0] > 0:
                a[2] = 10.0

    def running(x, o, n):
        a = [1.0, 2.0, 3.0]
        for j, total in enumerate(itertools.accumulate(filter(None, a))):
            o[j], a[2] = total, 10.0

    assert_writes_as_python("sim", through(reversed), dictionary, chained, pairs, running)


def test_a_consumer_draws_only_what_it_needs():
    def quantifiers(x, o, n):
        o[6] = any(map(lambda j: bump(o, j), (0, 1, 2)))  # noqa: C417
        o[7] = all(itertools.starmap(lambda j, k: not bump(o, j + k), ((3, 0), (3, 1))))

    def membership(x, o, n):
        o[6] = True in (bump(o, j) for j in (0, 1, 2))
        o[7] = 1 not in map(functools.partial(bump, o), (3, 4))

    def cut_short(x, o, n):
        o[6] = sum(a for a, _ in zip((1,), (bump(o, j) for j in (0, 1, 2)), strict=False))
        o[7] = sum(itertools.islice((bump(o, j) for j in (3, 4)), 1))

    def interleaved(x, o, n):
        o[1] = functools.reduce(lambda a, b: a + b + bump(o, 0), (o[0] for _ in (0, 1, 2)))
        a = [x[0]]
        a.extend(a[-1] * 2 for _ in (0, 1))
        a += (a[-1] + 1 for _ in (0, 1))
        o[2] = a[-1]

    def drained(x, o, n):
        o[6] = sum(bump(o, j) for j in (0, 1))
        o[7] = (lambda values: max(values))(x[j] for j in (0, 1))

    assert_writes_as_python("sim", quantifiers, membership, cut_short, interleaved, drained)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("(lambda g: any(g))(bump(x, j) for j in (0, 1))", "computed where it was made"),
        ("(lambda g: bump(x, 0) + sum(g))(x[j] for j in (0, 1))", "computed where it was made"),
        ("(lambda g: sum(g) + sum(g))(x[j] for j in (0, 1))", "walked already"),
    ],
)
def test_a_helper_that_could_tell_a_generator_from_a_tuple_gets_a_warning(body, problem):
    with pytest.warns(cb.KernelWarning, match=problem):
        expand(kernel_of(body, bump=bump), X)


def test_ufuncs_work_on_each_element_of_a_tuple_or_a_list():
    def arithmetic(x, o, n):
        o[0], o[1] = np.add((x[0], x[1]), (x[2], x[3]))
        o[2], o[3] = np.multiply([1.0, 2.0], 2)
        o[4], o[5] = np.square((2, n + 2))
        o[6], o[7] = np.sqrt([4.0, x[4]])

    def logic(x, o, n):
        o[0], o[1] = np.equal((1, 2), (n, 3))
        o[2], o[3] = np.less([x[0], 9.0], [4.0, 1.0])
        o[4], o[5] = np.logical_and((1, 0), (n, n))
        o[6], o[7] = np.add(True, x[0] > 0), np.invert(True)

    assert_writes_as_python("sim", arithmetic, logic)


def test_an_element_type_finds_numpys_as_a_key():
    tolerances = {np.dtype("f4"): 3.0, (np.dtype("f4"), 1): 4.0}

    def keys(x, o, n):
        o[0], o[1], o[2] = tolerances.get(x.dtype, 0), tolerances[x.dtype, 1], x.dtype in tolerances
        o[3], o[4] = {x.dtype: 2}.get(np.dtype("f4"), 7), x.dtype is np.dtype("f4")

    assert_writes_as_python("sim", keys)
