"""Loads that are merged, and elements that are kept in registers."""

import inspect
import random
import runpy

import numpy as np
import pytest

import cubelet as cb
from cubelet.backends.sim import server as sim_server
from cubelet.backends.sim.prepared import PreparedProgram
from cubelet.ir import ATOMICS, Access, Loop, Op, walk
from cubelet.passes.pipeline import run_early_passes
from tests.passes.test_pipeline import accesses, ops, optimized
from tests.support import run


def loads(statements):
    return [s.buffer.name for s in statements if isinstance(s, Access) and s.op is Op.LOAD]


def test_repeated_loads_and_their_checks_are_merged():
    @cb.kernel
    def hashed(p, out):
        i = cb.ABSOLUTE_POS
        out[i] = p[p[i] & 7] + p[(p[i] & 7) + 1] + (p[1 + (p[i] & 7)] if i > 3 else 0)
        out[i] *= 2

    p = np.zeros(9, np.int32)
    program = optimized(hashed.forall(9), p, p.copy())
    assert loads(accesses(program)) == ["p"] * 3 and Op.CHECK not in ops(program)


@pytest.mark.core
def test_a_load_sees_every_write_that_may_reach_its_element(device):
    @cb.kernel
    def probe(a, alias, where, seen):
        j = where[0]
        seen[0] = a[2]
        a[j] = 10
        seen[1] = a[2]
        alias[1] = 11
        seen[2] = a[2]
        cb.atomic_add(a, 2, 1)
        first = a[2]
        if j > 0:
            a[2] = 20
        second, third = a[2], 0
        for _ in range(j):
            third += a[2]
            alias[j - 1] += 1
        a[1] = 5
        a[2] = 6
        seen[3], seen[4], seen[5], seen[6] = first, second, third, a[1]

    a, seen = np.arange(4, dtype=np.int32), np.zeros(7, np.int32)
    run(device, probe[1, 1], a, a[1:], np.int32([2]), seen)
    assert seen.tolist() == [2, 10, 11, 12, 20, 41, 5]


@pytest.mark.core
def test_a_load_after_a_barrier_sees_the_other_units(device):
    @cb.kernel
    def rotate(x, turns):
        u, tile = cb.UNIT_POS, cb.shared(x.dtype, 70)
        tile[u] = x[u]
        for _ in range(turns):
            cb.sync_cube()
            value = tile[u]
            cb.sync_cube()
            tile[(u + 1) % 70] = value
        cb.sync_cube()
        x[u] = tile[u]

    x = np.arange(70, dtype=np.int32)
    np.testing.assert_array_equal(run(device, rotate[1, 70], x.copy(), 3), np.roll(x, 3))


def forces(x, f, limits):
    i = cb.ABSOLUTE_POS
    for j in range(limits[i]):
        if j == 7:
            continue
        for k in range(2):
            if x[j, k] > x[i, k]:
                f[i, k] += x[j, k] - x[i, k]
        if i > 0:
            f[i, 1] -= x[i - 1, 0]
        if f[i, 0] > 90:
            break


@pytest.mark.parametrize("order", "CF")
def test_a_loop_keeps_its_own_elements_in_registers(device, order, monkeypatch):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.integers(0, 20, (40, 2)), np.float32, order=order)
    f, limits = np.ones((38, 2), np.float32, order=order), rng.integers(0, 41, 40, np.int32)
    limits[38:] = 0  # These units have no row of `f`, and never reach for one.
    launch, expected = cb.kernel(forces).forall(40), f.copy()
    (loop,) = (s for s in optimized(launch, x, f, limits).statements() if isinstance(s, Loop))
    assert loads(walk(loop.body)) == ["x", "x"]
    run(device, launch, x, f, limits)

    limits[39] = 1
    with pytest.raises(cb.KernelIndexError, match=r"\(39, [01]\) is out of bounds for f"):
        run(device, launch, x, f.copy(order), limits)
    for i in range(38):
        monkeypatch.setattr(cb, "ABSOLUTE_POS", i)
        forces(x, expected, limits)
    np.testing.assert_array_equal(f, expected)


def test_an_element_that_another_argument_reaches_stays_in_memory(device):
    @cb.kernel
    def doubling(total, same, count):
        i = cb.ABSOLUTE_POS
        for _ in range(count):
            total[i] += same[i]

    for _ in range(3):
        total = np.ones(40, np.int32)
        run(device, doubling.forall(40), total, total, 5)
        assert (total == 32).all()
        run(device, doubling.forall(40), total, np.ones(40, np.int32), 5)
        assert (total == 37).all()


def test_an_update_survives_a_return_from_its_loop(device):
    @cb.kernel
    def count_to(limits, total):
        i = cb.ABSOLUTE_POS
        while True:
            total[i] += 1
            if total[i] >= limits[i]:
                return

    limits = np.arange(1, 41, dtype=np.int32)
    np.testing.assert_array_equal(run(device, count_to.forall(40), limits, 0 * limits), limits)


def test_a_quotient_and_its_remainder_are_put_back_together(device):
    def shift(x, out, n):
        c = cb.ABSOLUTE_POS - n
        out[cb.ABSOLUTE_POS] = x[n + (c // 3 + 1) * 3 - 2 + c % 3] + 2 * (c % -5) - 10 * (c // -5)

    x, out = np.arange(50, dtype=np.int32) ** 2, np.zeros(40, np.int32)
    launch = cb.kernel(shift).forall(40)
    assert not {Op.MOD, Op.FLOOR_DIV, Op.QUOT, Op.REM} & ops(optimized(launch, x, out, 7))
    run(device, launch, x, out, 7)
    np.testing.assert_array_equal(out, x[1:41] + 2 * (np.arange(40) - 7))


def test_a_loop_adds_to_a_shared_element_once(device):
    @cb.kernel
    def pairs(x, forces, total):
        i = cb.ABSOLUTE_POS
        for j in range(i):
            if x[j] > 2:
                forces[i] += x[j]
                forces[j] -= x[j]
            total[0] -= 1

    x = np.random.default_rng(0).integers(0, 9, 70).astype(np.float32)
    arguments = x, np.zeros(70, np.float32), np.zeros(1, np.int16)
    (loop,) = (s for s in optimized(pairs.forall(70), *arguments).statements() if type(s) is Loop)
    assert sum(isinstance(s, Access) and s.op in ATOMICS for s in walk(loop.body)) == 1
    run(device, pairs.forall(70), *arguments)
    pulls = np.tril(np.tile(x * (x > 2), (70, 1)), -1)
    np.testing.assert_array_equal(arguments[1], pulls.sum(1) - pulls.sum(0))
    assert arguments[2] == -70 * 69 // 2


def random_block(rng, depth, counters):
    def element():
        column = rng.choice(["0", "1", "n", "n + 1", *counters, "b[i, 0] & 3"])
        return f"{rng.choice('aab')}[i, {column}]"

    lines = []
    for _ in range(rng.randint(1, 3)):
        kind, inner = rng.randrange(8 if depth else 5), counters
        if kind < 4:
            target = [element(), element(), "s", "c[n]"][kind]
            lines.append(
                f"{target} {rng.choice(['+=', '-=', '='][: 3 - kind // 3])} {element()} + s"
            )
        elif kind == 4:
            jump = rng.choice(["break", "continue", "break", "return"]) if counters else "s += 1"
            lines.append(f"if {element()} % 5 == 0: {jump}")
        else:
            head = f"if {element()} & 1:"
            if kind > 5:
                head, inner = f"for k{depth} in range(i % 4):", [*counters, f"k{depth}"]
            lines += [head, *(f"    {line}" for line in random_block(rng, depth - 1, inner))]
    return lines


def test_random_loops_over_memory_mean_what_they_do_in_python(tmp_path, monkeypatch):
    """The interpreter runs what the passes leave, which is far quicker than compiling it."""
    monkeypatch.setattr(
        sim_server,
        "PreparedProgram",
        lambda program: PreparedProgram(run_early_passes(program, lambda *_: False)),
    )
    rng, count = random.Random(0), 60
    source = ["import cubelet as cb"]
    for number in range(count):
        lines = ["i, s = cb.ABSOLUTE_POS, cb.i32(1)", "for k in range(i % 5):"]
        lines += [*(f"    {line}" for line in random_block(rng, 2, ["k"])), "a[i, 4] += s"]
        source += [f"def f{number}(a, b, c, n):", *(f"    {line}" for line in lines)]
    (tmp_path / "loops.py").write_text("\n".join(source))
    functions = runpy.run_path(str(tmp_path / "loops.py"))
    for number in range(count):
        function = functions[f"f{number}"]
        memory = np.stack([np.random.default_rng(number).integers(0, 99, (3, 20, 6), np.int32)] * 2)
        if number % 2:
            memory = memory.transpose(0, 1, 3, 2).copy().transpose(0, 1, 3, 2)
        actual, expected = (
            [m[0], m[0, :, 1:] if number % 3 == 0 else m[1], m[2, 0]] for m in memory
        )
        run("sim", cb.kernel(function).forall(20), *actual, 1)
        with monkeypatch.context() as patch, np.errstate(over="ignore"):
            for i in range(20):
                patch.setattr(cb, "ABSOLUTE_POS", i)
                function(*expected, 1)
        np.testing.assert_array_equal(*memory, inspect.getsource(function))
