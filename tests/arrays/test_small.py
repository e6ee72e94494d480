"""Small arrays give what NumPy's do."""

from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from tests.arrays.plain import assert_as_numpy, normal
from tests.frontend.snippets import expand, kernel_of
from tests.support import needs, run

M, V = normal(37, 3, 3), normal(37, 3, seed=1)
N = np.random.default_rng(2).integers(0, 3, (37, 3)).astype(np.int32)


def operators(m, v, n):
    return m + v, v[:, None] - m, 2 * v / (1 + v * v), -v, +v, abs(v) ** 1.5, v // 0.5, v % 0.75


def integers(m, v, n):
    flags = n > 0
    return n << 2, n & 1, ~n, n // 2, n / 2, flags + flags, flags * (v > 0), ~flags, n == (0, 1, 2)


def products(m, v, n):
    stack = np.stack([m, m.T])
    return m @ m.T, m @ v, v @ m, v @ v, np.dot(m, v), np.cross(v, m), np.outer(v, n), stack @ m


def maths(m, v, n):
    clipped = np.clip(m, -0.5, v), m.clip(max=0), np.maximum(v, (0, 1, -1)), np.round(v, 1)
    return np.sin(v), np.exp(v), np.hypot(m, v), np.where(m > 0, m, v), np.floor(v), clipped


def folds(m, v, n):
    wholes = m.sum(), m.prod(), m.mean(), m.min(), m.max(), m.argmin(), np.argmax(n), m.std()
    axes = m.sum(0), np.prod(m, axis=1), m.mean(-1, keepdims=True), np.min(m, 0), m.argmax(axis=1)
    flags = (m > 1).any(), (m > -1).all(axis=0), (n > 0).sum(), n.mean(), np.count_nonzero(n)
    return wholes, axes, flags, sum(v), max(v), any(v > 1), np.cumsum(v), np.trace(m), np.diag(m)


def norms(m, v, n):
    norm = np.linalg.norm
    return norm(v), norm(m), norm(m, axis=1), norm(v, 1), norm(v, np.inf), norm(m, 1), norm(n, 3)


def makers(m, v, n):
    blanks = np.zeros((2, 2)), np.ones(2, np.int32), np.full(3, v[0]), np.eye(2, 3, 1), np.diag(v)
    likes = np.zeros_like(m), np.ones_like(n), np.full_like(n, 2.5), np.empty_like(v).shape
    joined = np.array([[v[0], 1], [n[0], 2.5]]), np.stack([v, n], 1), np.concatenate([v, m[0]])
    return blanks, likes, joined, np.arange(1, 6, 2), np.linspace(0, v[0], 3), np.roll(v, 1)


def shapes(m, v, n):
    a = m.copy()
    (x, y, z), (first, *rest) = v, a
    cut = a[::-1, 1:], a[..., None, 0], a[-1], m[1:, :2], m.T[0], a.T.reshape(9), m.T.ravel()
    return cut, z, y, x, first, rest, m.reshape(-1)[2:7], v.astype(np.int32), len(a), a.size


TABLE = np.array([[1j, 2], [3, -4j]], np.complex64)


def counting():
    return np.arange(6.0).reshape(2, 3)


def from_python(m, v, n):
    made, named = counting(), {"total": np.zeros(3)}
    for k in range(2):
        made[k, n[k]] = 9
        named["total"] += m[k]
    pairs = sum(a * b for a, b in zip(v, m[0], strict=True)), [v[k] for k in range(len(v))]
    others = np.flip(m, 0), np.diff(m), m.mT, np.allclose(v, v + 1e-9), TABLE[n[0] % 2] @ TABLE
    return made, named["total"], pairs, others


def run_time_indices(m, v, n):
    a = m * 2
    a[n[0], n[1]] = 7
    a[:, n[2]] += v
    row = a[n[1]]
    row[n[0]] = -1
    return a, row, a[n[2], n[0]], a[n], m[n, 1], v[n], v[[2, 0]], m[tuple(n[:2])]


def views_and_aliases(m, v, n):
    row, a = m[1], np.array([1.0, 2.0, 3.0])
    b, tail, kept = a, a[1:], a.copy()
    m[1, 0] = 5
    b[0] = v[0]
    tail *= 2
    square = np.zeros((3, 3))
    square.T[0] = a
    square.reshape(9)[4] = 8
    m.reshape(9)[8] = 3
    return row, a, kept, square, b is a, kept is a


def ravelled(m, v, n):
    a, z = m * 1, v * 1j
    for k, array in enumerate((m[:, 0], v[::-1], m[1], m[:1, 2], m, a[:, 1], a[2], a.T, z.imag)):
        array.ravel()[0] = k
    v.conj()[1] = np.conj(v)[2] = 9
    return a, z, np.float32([n[0], 0.5]), np.size(m[:2], 0), np.ravel(v[0])


def overlapping_stores(m, v, n):
    a = v * 1
    a[1:] = a[:-1]
    v[:] = v[::-1]
    m += m.T
    m[0], m[1] = m[1].copy(), m[0].copy()
    m[2] = 0
    m[:, 0] = (1, 2, v[0])
    m @= np.eye(3, dtype=np.float32)[::-1]
    a[a < 0] = 0
    v[v > 1] = 1
    return a


def double(a):
    a *= 2
    return a


def branches(m, v, n):
    a = np.zeros(3)
    alias = a
    if v[0] > 0:
        a[1] = 4
        b = m[0] + 1
    else:
        double(a)[2] += 1
        b = m[1] * 2
    b /= 2
    limited = v
    if v @ v > 1:
        limited = v / np.linalg.norm(v)
    v[:] = limited
    return alias, b, limited, (b if n[0] else -b)


class State(NamedTuple):
    x: np.ndarray
    steps: int


def loops(m, v, n):
    total, power, s, x = np.zeros(3), np.eye(3), 0, v
    tail, state = total[1:], State(v * 0, 0)
    for k in range(n[0] + 1):
        total += m[k]
        power = power @ m
        power[0, 0] += 1
        s += m[k]
        x = x + 0.5 * np.sin(x)
        state = State(state.x + x, state.steps + 1)
        for j in range(3):
            total[j] *= 0.5
    a, b = v.copy(), np.zeros(3)
    while a[0] < 3:
        b[0] = a[0] + 1
        b[1:] = a[:2]
        a, b = b, a
    start = m[2]
    for _ in range(n[1]):
        start = start * 2
        m[2] = start
    return start, tail, power, s, x, tuple(state), a, b, [2 * e for e in total]


def early(a, k):
    if k == 0:
        a[0] = 1
        return a * 2
    fresh = a + 1
    if k == 1:
        fresh[1] = 9
        return fresh
    return fresh


def returns_and_lists(m, v, n):
    a = v.copy()
    weights = [0.5 * v, v * v, 1 - v]
    total = 0.0
    for i in range(3):
        for j in range(3):
            total += weights[i][0] * weights[j][1]
    return early(a, n[0]), a, total


@pytest.mark.parametrize(
    "functions",
    [
        pytest.param((operators, integers, products, maths), id="arithmetic"),
        pytest.param((folds, norms, makers, shapes), id="functions"),
        pytest.param(
            (from_python, run_time_indices, views_and_aliases, ravelled, overlapping_stores),
            id="views",
        ),
        pytest.param((branches, loops, returns_and_lists), id="control", marks=pytest.mark.core),
    ],
)
def test_small_arrays_follow_numpy(device, functions):
    assert_as_numpy(device, functions, M, V, N)


def test_any_layout_gives_the_same(device):
    assert_as_numpy(device, (shapes, overlapping_stores), M, V, N, order="F")


@cb.kernel
def normalise(x, out):
    i = cb.ABSOLUTE_POS
    out[i] = x[i] / np.linalg.norm(x[i])


def test_a_version_for_one_width_is_never_used_for_another(device):
    for width in (5, 5, 5, 7, 5, 100, 200, 7, 65):  # Repeats go through dispatchers.
        x = normal(9, width)
        out = run(device, normalise.forall(9), x, np.zeros_like(x))
        np.testing.assert_allclose(out, x / np.linalg.norm(x, axis=1)[:, None], rtol=1e-5)


def test_each_short_width_has_a_version_and_all_long_ones_share_one():
    kernel = kernel_of("out[0] = x[0].sum() + x[1, :2].sum()", "x, out")
    compiles = []
    for rows, width in [(2, 100), (50, 101), (3, 3000), (2, 3), (2, 5), (9, 3)]:
        x, out = (cb.ones(shape, cb.f32, device="sim") for shape in [(rows, width), 1])
        before = cb.cache_info()
        kernel.forall(1)(x, out)
        compiles.append(cb.cache_info() != before)
        assert out.item() == width + 2
    assert compiles == [True, False, False, True, True, False]


@cb.kernel
def deposit(cells, amounts, grid, atomic_grid):
    p = cb.ABSOLUTE_POS
    grid[tuple(cells[p])] += amounts[p]
    cb.atomic_add(atomic_grid, tuple(cells[p]), 2 * amounts[p])


@pytest.mark.core
def test_rows_that_units_share_lose_no_update(device):
    cells = np.random.default_rng(0).integers(0, 2, (500, 2)).astype(np.int32)
    amounts = np.random.default_rng(1).integers(-9, 9, (500, 5)).astype(np.float32)
    grid, twice, expected = np.zeros((3, 2, 2, 5), np.float32)
    np.add.at(expected, tuple(cells.T), amounts)
    run(device, deposit.forall(500), cells, amounts, grid, twice)
    np.testing.assert_array_equal([grid, twice / 2], [expected] * 2)


def test_a_unit_updates_its_own_row_with_no_atomics():
    kernel = kernel_of("x[cb.ABSOLUTE_POS] += np.eye(3)")
    assert "atomic" not in str(kernel.forall(4).task(np.zeros((4, 3, 3))).kernel_definition())


@cb.kernel
def through_shared_memory(x, out):
    tile, own = cb.shared(x.dtype, (4, 3)), cb.local(x.dtype, (2, 3))
    own[:] = x[cb.UNIT_POS]
    tile[cb.UNIT_POS] = own.sum(0)
    cb.sync_cube()
    out[cb.UNIT_POS] = tile.mean(axis=0) - tile[3 - cb.UNIT_POS]


def test_shared_and_local_memory_are_arrays_too(device):
    out = run(device, through_shared_memory[1, 4], V[:4], np.zeros((4, 3), np.float32))
    np.testing.assert_allclose(out, 2 * (V[:4].mean(0) - V[3::-1]), atol=1e-6)


def test_floats_are_the_working_float_and_halves_sum_in_f32(device):
    needs(device, cb.f16)
    kernel = kernel_of(
        """
        assert np.zeros(2).dtype == np.array([1, 0.5]).dtype == (np.arange(2) / 2).dtype == cb.f32
        assert (x * 2).dtype == x.sum().dtype == cb.f16
        x[0] = x.sum()
        """
    )
    x = np.array([2048] + [1] * 8, np.float16)
    assert run(device, kernel.forall(1), x)[0] == 2056


def test_a_run_time_index_is_checked(device):
    kernel = kernel_of("x[0] = np.ones(3)[int(x[0])]")
    with pytest.raises(cb.KernelIndexError, match=r"index 3 is out of bounds .* shape \(3,\)"):
        run(device, kernel.forall(1), np.full(1, 3, np.float32))


def test_a_small_array_prints(capsys):
    kernel_of("print(x[0], np.eye(2, dtype=int))").forall(1)(np.array([[1.5, 2]]))
    assert capsys.readouterr().out == "[1.5 2.0] [[1 0] [0 1]]\n"


REFUSED = {
    "a = np.zeros((9, 8))": "over 64 elements.*\n.*cb.local",
    "a = np.zeros(int(x[0, 0]))": "must be known at compile time.*\n.*cb.Comptime",
    "a = x[0] + np.ones(4)": r"do not broadcast: they are \(3,\) and \(4,\)",
    "x[0] = np.ones((2, 3))": "does not broadcast to the shape of its target",
    "a = np.eye(3) @ np.ones(2)": "inner lengths of this product differ",
    "a = np.arange(3); a += 0.5": "does not cast to i64 in place",
    "a = x[0][x[0] > 0]": "A mask selects.*\n.*np.where",
    "x[[0, 1]] = 0": "cannot be assigned at once",
    "a = np.ones(3)[: int(x[0, 0])]": "bound of a small array's slice",
    "a = np.array([[1, 2], [3]])": "rows have the shapes",
    "if x[0] > 0: pass": "neither true nor false.*\n.*any",
    "a = np.linalg.svd(np.eye(4))": "up to 3x3",
    "a = np.linalg.inv(np.eye(7))": "up to 6x6",
    "a = np.linalg.eigh(x, 'X')": "'L' or 'U'",
    "a = x[0].reshape(-3, -1)": "only negative length",
    "a = x[0].reshape(-1, -1)": "only negative length",
    "a = np.linalg.det(x[:2])": "square matrix",
    "a = np.sort(x[0])": "`sort` cannot take run-time values",
    "a = np.ones(2) if x[0, 0] else np.ones(3)": r"shape \(2,\) on one path",
    "a = x[0] if x[0, 0] else np.ones(3); a[0] = 1": "view of x on some paths.*\n.*copy",
    "a = x[0] if x[0, 0] else np.ones(3); x[0, 1] = 2; x[1] = a": "chosen at run time.*\n.*copy",
    "a = np.ones(3); b = a if x[0, 0] else -a; b[0] = 2; x[0] = a": "may be the one",
    "a = np.ones(3); b = a if x[0, 0] else -a; a[0] = 2; x[0] = b": "might have seen the write",
    "a = b = np.ones(3)\nfor k in x:\n    x[1] = b\n    a[0] = 2\n    a = a + 1": "may be the one",
    "a, b = -x[0], -x[0]\nfor k in x:\n    a[0] = 2\n    x[0] = b\n    a = b = -a": "seen the",
}


@pytest.mark.parametrize("body", REFUSED)
def test_what_cannot_follow_numpy_is_refused_at_its_line(body):
    with pytest.raises(cb.KernelCompileError, match=REFUSED[body]) as error:
        expand(kernel_of(body), np.ones((3, 3)))
    assert error.value.location.text.strip() in body
