"""`+=` and `-=` on an argument under `forall` lose no update, and are plain where they can be."""

import itertools
import random
import types

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import cubelet as cb
from cubelet.backends.wgpu.compiler import WgslCompiler
from cubelet.backends.wgpu.features import Features
from cubelet.dtypes import ELEMENT_TYPES
from cubelet.runtime.memory.host import view_of_numpy
from cubelet.runtime.memory.overlap import are_apart
from tests.support import needs, run

RNG = np.random.default_rng(0)
SLOTS = RNG.integers(0, 7, 600).astype(np.int32)
NARROW = [cb.i8, cb.u8, cb.i16, cb.u16, cb.f16, cb.bf16]


def in_python(kernel, shape, *args):
    """Run a kernel's own function, one unit after another."""
    python = kernel.function.python
    for position, index in enumerate(np.ndindex(shape)):
        here = types.SimpleNamespace(ABSOLUTE_POS=position, grid_index=lambda index=index: index)
        scope = python.__globals__ | {"cb": here}
        types.FunctionType(python.__code__, scope, closure=python.__closure__)(*args)


def check(device, kernel, shape, *args):
    expected = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    with np.errstate(over="ignore"):
        in_python(kernel, shape, *expected)
    run(device, kernel.forall(shape), *args)
    for got, wanted in zip(args, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def deposit(row, slot, value):
    row[slot] += value


@cb.kernel
def scatter(slots, values, totals):
    i = cb.ABSOLUTE_POS
    slot, value = slots[i], values[i]
    totals[0, slot] += value
    totals[1][slot] -= value
    totals.T[slot, 2] += 1
    totals[3, ::-1][1:][slot] += value
    deposit(totals[4], slot, value)
    if i % 8 == 0:
        totals[5, 0] += value


@pytest.mark.core
@pytest.mark.parametrize("dtype", [t for t in ELEMENT_TYPES if not t.is_bool], ids=str)
def test_no_update_is_lost(device, dtype):
    needs(device, dtype)
    # Sums of these are exact in any order, even in bf16; the integers wrap.
    values = RNG.integers(-2, 3, 600) if dtype.is_float else RNG.integers(0, 120, 600)
    check(device, scatter, 600, SLOTS, values.astype(dtype.dtype), np.ones((6, 9), dtype.dtype))


@pytest.mark.core
def test_mixed_types_give_what_one_unit_after_another_would(device):
    @cb.kernel
    def mixed(slots, halves, counts, small, flags, wide):
        i = cb.ABSOLUTE_POS
        slot = slots[i]
        counts[0, slot] += halves[i]  # Each store truncates.
        counts[1, slot] -= 1.5
        counts[2, slot] += i % 2 == 0
        small[0, slot] += 9.0  # A float saturates,
        small[1, slot] += i  # and an integer wraps.
        flags[0, slot] += i == 5
        flags[1, slot] -= True
        wide[slot] += i

    halves = np.full(600, 2.5, np.float32)
    counts, small = np.full((3, 7), 1000, np.int32), np.zeros((2, 7), np.uint8)
    flags, wide = np.zeros((2, 7), bool), np.zeros(7, np.float32)
    run(device, mixed.forall(600), SLOTS, halves, counts, small, flags, wide)
    units, sums = np.bincount(SLOTS), np.bincount(SLOTS, np.arange(600))
    evens = np.bincount(SLOTS[::2])
    np.testing.assert_array_equal(counts, [1000 + 2 * units, 1000 - 2 * units, 1000 + evens])
    np.testing.assert_array_equal(small, [[255] * 7, sums % 256])
    np.testing.assert_array_equal(flags, [np.arange(7) == SLOTS[5], units % 2])
    np.testing.assert_array_equal(wide, sums)


def test_vectors_and_their_components_lose_no_update(device):
    @cb.kernel
    def gather_points(slots, points, sums):
        i = cb.ABSOLUTE_POS
        sums[slots[i]] += points[i]
        sums[slots[i]] -= 1
        sums[7][1] += points[i][0]

    points, sums = RNG.integers(-9, 9, (600, 4)).astype(np.float32), np.zeros((8, 4), np.float32)
    vectors = [cb.vectorized(array.reshape(-1), 4) for array in (points, sums)]
    run(device, gather_points.forall(600), SLOTS, *vectors)
    expected = np.zeros((8, 4))
    np.add.at(expected, SLOTS, points - 1)
    expected[7, 1] = points[:, 0].sum()
    np.testing.assert_array_equal(sums, expected)


def test_a_unit_s_own_element_is_safe_from_the_updates_of_others(device):
    @cb.kernel
    def pairs(partners, forces):
        i = cb.ABSOLUTE_POS
        forces[i] += i
        forces[partners[i]] -= i

    @cb.kernel
    def beside_an_atomic(partners, forces):
        forces[cb.ABSOLUTE_POS] += 1
        cb.atomic_add(forces, partners[cb.ABSOLUTE_POS], 1)

    check(device, pairs, 600, SLOTS, np.zeros(600, np.int32))
    forces = run(device, beside_an_atomic.forall(600), SLOTS, np.zeros(600, np.int32))
    np.testing.assert_array_equal(forces, 1 + np.bincount(SLOTS, minlength=600))


def test_arrays_that_overlap_lose_no_update_however_often_they_were_apart(device):
    @cb.kernel
    def both(a, b):
        a[cb.ABSOLUTE_POS] += 1
        b[cb.ABSOLUTE_POS] += 10

    @cb.kernel
    def windows(a):
        a[cb.grid_index()] += 1

    for _ in range(5):
        apart = np.zeros((2, 600), np.int32)
        run(device, both.forall(600), *apart)
        run(device, windows.forall((60, 10)), apart[0].reshape(60, 10))
        assert (apart == [[2], [10]]).all()
    for _ in range(5):
        line = np.zeros(601, np.int32)
        run(device, both.forall(600), line[:-1], line[1:])
        assert line.tolist() == [1, *[11] * 599, 10]
        line = np.zeros(305, np.int32)
        run(device, windows.forall((60, 10)), as_strided(line, (60, 10), (20, 4)))
        assert line.tolist() == [1] * 5 + [2] * 295 + [1] * 5
    line = np.zeros(2, np.int32)
    run(device, both.forall(600), *as_strided(line, (2, 600), (4, 0)))
    assert line.tolist() == [600, 6000]


def test_a_bad_index_faults_and_touches_nothing(device):
    memory = np.zeros((6, 12), np.float32)
    with pytest.raises(cb.KernelIndexError, match=r"\(0, 6\) is out of bounds for totals"):
        run(device, scatter.forall(1), np.int32([6]), np.float32([1]), memory[:, :6])
    assert not memory[:, 6:].any()


@pytest.mark.core
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_atomics_give_each_old_value_once(device, dtype):
    @cb.kernel
    def tickets(counters, taken):
        u = cb.UNIT_POS
        tile = cb.shared(counters.dtype, 3)
        if u < 3:
            tile[u] = 100
        cb.sync_cube()
        taken[0, u] = cb.atomic_add(counters, u % 3, 1)
        taken[1, u] = cb.atomic_sub(tile, u % 3, 1)

    counters, taken = np.zeros(5, dtype.dtype), np.zeros((2, 90), np.float32)
    run(device, tickets[1, 90], counters[1:], taken)
    assert counters.tolist() == [0, 30, 30, 30, 0]
    np.testing.assert_array_equal(np.sort(taken[0]), np.arange(90) // 3)
    np.testing.assert_array_equal(np.sort(taken[1]), 71 + np.arange(90) // 3)


@pytest.mark.filterwarnings("error::cubelet.KernelWarning")
def test_an_adapter_without_wide_atomics_warns_only_where_an_update_may_be_lost():
    compiler = WgslCompiler(Features(int64=True, float64=True))
    with pytest.warns(cb.KernelWarning, match=r"totals\[0, slot\] \+= value[\s\S]*may be lost"):
        scatter.forall(600).task(SLOTS, np.ones(600), np.ones((6, 9))).compile(compiler)
    own_rows.forall(6).task(np.ones((6, 9)), 2).compile(compiler)


@cb.kernel
def own_rows(a, m):
    for k in range(m):
        a[cb.ABSOLUTE_POS, k] += k
        a[cb.ABSOLUTE_POS][-1] -= 1


@cb.kernel
def own_columns(a, m):
    i, j = cb.grid_index()
    a[1:].T[j, i] += m


@cb.kernel
def own_triples(a, m):
    i = cb.ABSOLUTE_POS
    a[0, 3 * i + 1] += 1
    for k in range(3):
        deposit(a[1], i * 3 + k, m)


@cb.kernel
def own_flat_rows(a, m):
    i = cb.ABSOLUTE_POS
    for k in range(m):
        a[0, i * m + k] += k
    for k in range(i * m, min((i + 1) * m, 40)):
        a[1, k] += 1


@cb.kernel
def own_by_division(a, m):
    row, column = divmod(cb.ABSOLUTE_POS, a.shape[1])
    a[row, column] += m


@cb.kernel
def own_backwards(a, m):
    a[0, a.shape[1] - 1 - cb.ABSOLUTE_POS] += m


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        (own_rows, 9),
        (own_columns, (8, 50)),
        (own_columns, (8, 3)),
        (own_triples, 16),
        (own_flat_rows, 16),
        (own_by_division, 450),
        (own_by_division, (9, 50)),
        (own_backwards, 50),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_element_that_is_the_unit_s_own_takes_no_atomic(device, kernel, shape):
    a = np.zeros((9, 50), np.int32)
    assert "atomic" not in str(kernel.forall(shape).task(a, 3).kernel_definition())
    check(device, kernel, shape, a, 3)


def test_an_index_that_is_the_unit_s_own_for_some_arguments_is_safe_for_all(device):
    @cb.kernel
    def flat(a, b, width):
        i, j = cb.grid_index()
        a[i * width + j] += j
        for k in range(3):
            b[k * width + i, j] += 1

    for width in (40, 41, 39, 5, 1, 0):
        check(device, flat, (6, 40), np.zeros(250, np.int32), np.zeros((90, 40), np.int32), width)


def test_random_indices_are_never_wrongly_taken_for_the_unit_s_own():
    """`sim` reports a race if two units make a plain update of one element."""
    rng = random.Random(0)
    makers = [
        lambda i, j, p, k, m: i,
        lambda i, j, p, k, m: j,
        lambda i, j, p, k, m: p,
        lambda i, j, p, k, m: k,
        lambda i, j, p, k, m: 1,
        lambda i, j, p, k, m: p // m,
        lambda i, j, p, k, m: p % m,
        lambda i, j, p, k, m: (i + k) & 1,
    ]

    @cb.kernel
    def update(a, m, indices: cb.Comptime):
        i, j = cb.grid_index()
        p = cb.ABSOLUTE_POS
        for k in range(2):
            for index in indices:
                row, column = (
                    sum(make(i, j, p, k, m) * scale * (m if by else 1) for make, scale, by in terms)
                    for terms in index
                )
                a[150 + row, 150 + column] += 1

    def terms():
        return tuple(
            (rng.choice(makers), rng.choice([1, 1, 1, 2, 3, 4, -1, -2]), rng.random() < 0.2)
            for _ in range(rng.randint(1, 2))
        )

    plain = 0
    for _ in range(90):
        first = terms(), terms()
        indices = (first, (first[0], first[1] + terms()[:1]))[: rng.randint(1, 2)]
        shape = 2, rng.choice([2, 3, 5])
        for m in range(4):
            a = np.zeros((400, 400), np.int8)
            run("sim", update.forall(shape), a, m, indices)
            assert a.sum() == 2 * len(indices) * np.prod(shape)
        plain += " store " in str(update.forall(shape).task(a, 1, indices).kernel_definition())
    assert 15 < plain < 75


def test_views_are_apart_only_if_they_share_no_byte():
    whole = np.zeros((6, 8), np.int32)
    parts = [slice(None), slice(3), slice(3, None), slice(0, None, 2), slice(None, None, -2), 1]
    views = [whole[i, j, ...] for i, j in itertools.product(parts, parts)]
    views += [whole.view(np.int16)[:, 1::4], whole.T[::2]]
    for a, b in itertools.combinations(views, 2):
        if are_apart([view_of_numpy(a), view_of_numpy(b)], [(0, 1)]):
            assert not np.shares_memory(a, b)
    assert all(are_apart([view_of_numpy(view)], [(0, 0)]) for view in views)
    assert are_apart([view_of_numpy(whole[:, :3]), view_of_numpy(whole[:, 3:])], [(0, 1)])
